"""What a stage is to its host."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from interlock.contracts.events import Event
from interlock.journal.store import OpenedRecord


class Outcome(NamedTuple):
    """The host stores the events and sets the timer, and only then acknowledges the message."""

    events: Sequence[Event] = ()
    again_at: float | None = None


class Stage(Protocol):
    async def __call__(self, message: OpenedRecord, timer: bool, /) -> Outcome:
        """Must tolerate a message that it has already handled. `timer` says that `again_at` brought this one."""
