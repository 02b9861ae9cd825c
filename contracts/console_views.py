"""The views that only the console asks for. Their form may change between releases."""

from typing import Literal

from msgspec import Struct

from interlock.contracts.errors import Failure
from interlock.contracts.values import Json
from interlock.contracts.views import EffectState, RunSummary, Task

INBOX_PAGE = 50
InboxOrder = Literal["oldest", "newest", "amount", "expiry"]


class Amount(Struct, frozen=True):
    """The sum that a task is about, as its tool states it. `name` is the argument's name, and so may be the unit."""

    name: str
    value: str
    currency: str | None = None


class InboxRow(Struct, frozen=True, kw_only=True):
    """An open task in brief."""

    task: Task
    """The task without its values, and with its message cut short."""
    workflow: str | None = None
    opened_at: str | None = None
    amount: Amount | None = None
    facts: dict[str, str] = {}
    """The first few of the task's other arguments, or of its evidence, cut short."""


class InboxList(Struct, frozen=True):
    """One page of a list of tasks, with the length of the whole list."""

    rows: list[InboxRow]
    total: int
    page: int


class Inbox(Struct, frozen=True):
    """The reply to `inbox`."""

    own: InboxList
    """The tasks that the caller may decide."""
    others: InboxList
    approvals: int
    """How many of the caller's own tasks are approvals."""
    following: str | None
    """The caller's task that comes after the request's `after`, or else their first one."""


class Clause(Struct, frozen=True):
    """A condition, or one part of it, as it evaluates now. `holds` is None if it cannot be evaluated."""

    text: str
    holds: bool | None
    joined_by: Literal["||", "&&"] | None = None
    parts: tuple["Clause", ...] = ()
    values: dict[str, Json] = {}
    """For a clause with no parts, the value of each expression that it compares or reads."""


class Reason(Struct, frozen=True):
    """Who asked for an approval: a policy `rule`, or else the spec."""

    rule: str | None
    condition: Clause | None = None
    is_unconditional: bool = False


class Amendment(Struct, frozen=True):
    """One person's change to an effect's arguments. `changes` has each argument's old and new value."""

    principal: str
    changes: dict[str, tuple[Json, Json]]


class Decision(Struct, frozen=True):
    """The decision that closed a task."""

    principal: str
    verdict: str
    reason: str | None = None
    value: Json = None


class KeyUse(Struct, frozen=True):
    """An attempt by another step that has applied the key of an effect, or that may have."""

    state: Literal["applied", "undone", "unknown"]
    at: str
    has_same_args: bool
    run: str | None
    """The run that made the attempt, if the caller may see it."""


class Outcome(Struct, frozen=True):
    """What has become of the effect that a closed task was about."""

    state: EffectState
    failure: Failure | None = None
    will_retry: bool = False


class TaskDetails(Struct, frozen=True, kw_only=True):
    """The reply to `task`: everything that the console shows of one task, open or closed."""

    task: Task
    run: RunSummary
    is_open: bool
    labels: dict[str, Json] = {}
    arguments: Json = None
    """The schema of the tool's arguments."""
    reasons: tuple[Reason, ...] = ()
    amendments: tuple[Amendment, ...] = ()
    sent_at: tuple[str, ...] = ()
    """For an unknown effect, when each attempt in doubt was sent."""
    key_use: KeyUse | None = None
    decision: Decision | None = None
    outcome: Outcome | None = None
    successor: str | None = None
    """The open task of the same step that has taken this one's place."""


class NamedWorkflow(Struct, frozen=True):
    """A workflow that can be run by name."""

    name: str
    objective: str


class WorkflowList(Struct, frozen=True):
    """The reply to `workflows`."""

    workflows: list[NamedWorkflow]
