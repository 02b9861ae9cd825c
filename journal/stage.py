"""The interface between a stage and its host."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from interlock.contracts.events import Event
from interlock.journal.store import OpenedRecord


class Outcome(NamedTuple):
    """A stage's answer to a message.

    The host stores the events and sets the timer before it acknowledges the message.
    """

    events: Sequence[Event] = ()
    again_at: float | None = None
    """The time at which to deliver the same message again, in epoch seconds. None sets no timer."""


class Stage(Protocol):
    """A handler for the messages of one queue."""

    async def __call__(self, message: OpenedRecord, timer: bool, /) -> Outcome:
        """Handles a message, which may be a repeat. `timer` is true if an earlier `again_at` caused the delivery."""
