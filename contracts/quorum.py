"""Counts approvals against an effect's requirements.

The plan stage uses the count to open tasks. The commit stage uses it to check that an effect has its approvals.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from interlock.contracts.events import GivenApproval
from interlock.contracts.ir import Requirement


class Shortfall(NamedTuple):
    """A requirement that is not met yet."""

    requirement: Requirement
    approved_by: tuple[str, ...]
    excluded: tuple[str, ...]
    """The people who may not give this approval, because they gave another and one of the two is `separate`."""


def merge(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """Joins requirements with the same roles, keeping the strictest terms. A `separate` one is never joined."""
    groups: dict[tuple[str, ...] | int, list[Requirement]] = {}
    for index, requirement in enumerate(requirements):
        groups.setdefault(index if requirement.separate else requirement.roles, []).append(requirement)
    return tuple(
        Requirement(
            group[0].roles,
            tuple(reason for each in group for reason in each.reasons),
            min((each.expires_s for each in group if each.expires_s is not None), default=None),
            max(each.count for each in group),
            group[0].separate,
        )
        for group in groups.values()
    )


def first_shortfall(requirements: Iterable[Requirement], grants: Sequence[GivenApproval]) -> Shortfall | None:
    """The first requirement that is not met, or None. `grants` must be in the order in which they were given."""
    counted: list[tuple[str, Requirement]] = []
    for requirement in merge(requirements):
        excluded = {person: None for person, other in counted if requirement.separate or other.separate}
        given = {grant.principal: None for grant in grants if grant.roles == requirement.roles}
        people = tuple(person for person in given if person not in excluded)[: requirement.count]
        if len(people) < requirement.count:
            return Shortfall(requirement, people, tuple(excluded))
        counted += [(person, requirement) for person in people]
    return None
