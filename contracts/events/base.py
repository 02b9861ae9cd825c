"""The base classes of events, and the two events that several stages write."""

from msgspec import Struct

from interlock.contracts.errors import Failure
from interlock.contracts.values import Json

Expiry = tuple[float, str]
"""When a value goes stale, and the name of the input or step whose `fresh` says so."""


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """One fact in a run's journal or in the effect ledger. Its `tag` is stored, and so never changes."""


class PlanEvent(Event, frozen=True):
    """An event that only plan writes."""


class Report(Event, frozen=True):
    """An event that answers the command numbered `turn` of a step. It goes to verify, unless it is a `Result`."""

    step: str
    turn: int


class Result(Report, frozen=True):
    """A report that goes to plan. Only the first result of each command counts."""


class Failed(Result, frozen=True, tag="failed"):
    """The failure of a command. Execute, verify or commit writes it in place of its usual answer.

    From commit, it also means that nothing the step sent has taken effect, or still might.
    """

    failure: Failure
    retry_after_s: float | None = None
    """The shortest wait before a retry, if the provider named one."""
    candidate: Json = None
    """The value that the gate refused."""


class SetAside(Event, frozen=True, tag="set_aside"):
    """A note that a stage gave up on a record. The host of any stage writes it when the record cannot be handled."""

    record: int
    """The sequence of that record."""
    reason: str
    blocks: bool = True
    """Whether the run waits for `resume`. It is False for bytes that were never part of the run."""
