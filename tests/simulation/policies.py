"""The simulated roles and policy. Workers get them as settings, and the checkers read them from here."""

from functools import cache
from typing import NamedTuple

from interlock.contracts.settings import Settings
from interlock.journal.backends.sqlite.database import MEMORY
from tests.simulation.storage import LEASE_S

ROLES = {
    "bot": ("worker",),
    "mallory": ("worker",),
    "clerk": ("worker", "auditor"),
    "boss": ("finance",),
    "deputy": ("finance",),
    "teller": ("finance",),
    "chief": ("finance", "operator"),
    "admin": ("operator",),
    "director": ("director",),
}
# These people lie about other runs' attempts. The clerk may see every run, and mallory only her own.
DISHONEST = ("mallory", "clerk")


class Need(NamedTuple):
    """An approval that a payment needs."""

    role: str
    count: int = 1
    separate: bool = False


class Policy(NamedTuple):
    denied_over: int = 150
    operator_over: int = 120
    operator: Need = Need("operator")
    """The approval that a total above `operator_over` needs."""
    finance: Need | None = None
    """The approval that every payment needs."""
    confined: bool = False
    """Whether a receipt is kept from other principals."""
    barred: tuple[str, str] | None = None
    """A principal, and a key that they may not use."""
    taken: tuple[str, str] | None = None
    """A person, and a role that they no longer have."""
    concurrency: int | None = None
    """How many requests a throttle lets the provider have at once."""

    def roles_of(self, person):
        return [role for role in ROLES[person] if (person, role) != self.taken]

    def needs(self, total):
        return [need for need in (total > self.operator_over and self.operator, self.finance) if need]


def _approval(need):
    terms = {"approvers": need.role, "count": need.count, "separate": need.separate}
    return {"name": need.role, "require_approval": "pay.*"} | terms


def _rules(policy):
    yield {"name": "all", "allow": "*", "roles": ["worker", "finance"]}
    yield {"name": "cap", "deny": "pay.*", "when": f"preview.total > {policy.denied_over}"}
    yield _approval(policy.operator) | {"when": f"preview.total > {policy.operator_over}"}
    if policy.finance:
        yield _approval(policy.finance)
    if policy.confined:
        yield {"name": "confined", "deny": "pay.*", "when": "key_owner != principal"}
    if policy.barred:
        yield {"name": "barred", "deny": "pay.*", "when": "principal == '{}' && key == '{}'".format(*policy.barred)}


@cache
def settings_for(policy, encrypted=False, fuse=True):
    return Settings.model_validate(
        {
            "journal": MEMORY,
            "principals": {person: {"roles": policy.roles_of(person)} for person in ROLES},
            "policy": list(_rules(policy)),
            "encrypt": "all" if encrypted else "classified",
            "throttle": [{"capability": "pay.*", "concurrency": policy.concurrency}] if policy.concurrency else [],
            "workers": {"fuse": fuse} | ({"lease": f"{LEASE_S:g}s"} if policy.concurrency else {}),
        }
    )
