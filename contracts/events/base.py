"""The base classes of events, and the events that several stages write."""

from msgspec import Struct

from interlock.contracts.errors import Failure
from interlock.contracts.values import Json

Expiry = tuple[float, str]
"""When a value goes stale, in epoch seconds, and the name of the input or step whose `fresh` sets that time."""


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    """One fact in a run's journal or in the effect ledger. Its `tag` is stored, and so never changes.

    An event holds only values, and so cannot be part of a cycle. The garbage collector therefore need not track it.
    """


class PlanEvent(Event, frozen=True):
    """An event that only the plan stage writes."""


class Report(Event, frozen=True):
    """An event that answers one of a step's commands. `turn` is that command's number within the step.

    A report goes to the verify stage, unless it is a `Result`.
    """

    step: str
    turn: int


class Result(Report, frozen=True):
    """A report that goes to the plan stage. Only the first result of each command counts."""


class Failed(Result, frozen=True, tag="failed"):
    """The failure of a command. The execute, verify or commit stage writes it in place of the usual answer.

    When the commit stage writes it, nothing that the step sent has taken effect, and nothing can take effect later.
    """

    failure: Failure
    retry_after_s: float | None = None
    """The shortest wait before a retry, if the provider named one."""
    candidate: Json = None
    """The value that the gate refused."""


class Throttled(Event, frozen=True, tag="throttled"):
    """A note that a command waits for a throttle. The execute or commit stage writes it, and only `show` reads it."""

    step: str
    turn: int
    by: str | None = None
    """The throttle, in words. It is None once the wait is over."""


class SetAside(Event, frozen=True, tag="set_aside"):
    """A note that a stage gave up on a record. The worker that hosts the stage writes it."""

    record: int
    """The sequence number of the record that the stage could not handle."""
    reason: str
    blocks: bool = True
    """Whether the run waits for `resume`. It is False for bytes that were never part of the run."""
    capability: str | None = None
    """The capability, if the record holds a command for one."""
    command: tuple[str, int] | None = None
    """The command's step and number, if stopping the step also ends the wait for `resume`."""
