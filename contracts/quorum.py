"""Counts approvals against an effect's requirements.

The plan stage uses the count to open tasks. The commit stage uses it to check that an effect has its approvals.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts.events import GivenApproval
from interlock.contracts.ir import Requirement


class Shortfall(NamedTuple):
    """A requirement that is not met yet."""

    requirement: Requirement
    approved_by: tuple[str, ...]
    excluded: tuple[str, ...]
    """The people who may not give this approval, because they gave another and one of the two is `separate`."""


def merge(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """Joins requirements with the same roles, keeping the strictest terms. A `separate` one is never joined.

    Nor are two that escalate to different roles, so a spec cannot add a role to an approval that policy requires.
    """
    groups: dict[object, list[Requirement]] = {}
    for index, each in enumerate(requirements):
        groups.setdefault(index if each.separate else (each.roles, _added_role(each)), []).append(each)
    return tuple(
        Requirement(
            group[0].roles,
            tuple(reason for each in group for reason in each.reasons),
            _shortest(each.expires_s for each in group),
            max(each.count for each in group),
            group[0].separate,
            _shortest(each.remind_s for each in group),
            max((each.escalate for each in group if each.escalate), key=lambda each: each.after_s, default=None),
        )
        for group in groups.values()
    )


def _shortest(lengths_s: Iterable[float | None]) -> float | None:
    return min((each for each in lengths_s if each is not None), default=None)


def _added_role(requirement: Requirement) -> str | None:
    return requirement.escalate.role if requirement.escalate else None


def first_shortfall(requirements: Iterable[Requirement], grants: Sequence[GivenApproval]) -> Shortfall | None:
    """The first requirement that is not met, or None. `grants` must be in the order in which they were given."""
    counted: list[tuple[str, Requirement]] = []
    merged = merge(requirements)
    for index, requirement in enumerate(merged):
        excluded = {person: None for person, other in counted if requirement.separate or other.separate}
        given = {grant.principal: None for grant in grants if _counts_for(grant, requirement)}
        people = tuple(person for person in given if person not in excluded)[: requirement.count]
        if len(people) < requirement.count:
            return Shortfall(_with_terms_of(merged[index:]), people, tuple(excluded))
        counted += [(person, requirement) for person in people]
    return None


def _counts_for(grant: GivenApproval, requirement: Requirement) -> bool:
    return grant.roles == requirement.roles and grant.escalated_to in (None, _added_role(requirement))


def _with_terms_of(unmet: Sequence[Requirement]) -> Requirement:
    """The first of these requirements, with the expiry and reminders of those that its approvals also count for."""
    first = unmet[0]
    peers = [first, *(each for each in unmet if each.roles == first.roles and not (each.separate or first.separate))]
    expires_s, remind_s = _shortest(each.expires_s for each in peers), _shortest(each.remind_s for each in peers)
    return replace(first, expires_s=expires_s, remind_s=remind_s)
