"""The hooks through which metrics, logs and traces observe a host. A watcher must never emit a run's values."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from interlock.contracts.events import Event
from interlock.contracts.ir import IR
from interlock.journal.storage import Record
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import Address, Queue

Ending = Literal["done", "postponed", "set_aside"]


class Handled(Struct, frozen=True, gc=False):
    """A description of one delivery that a stage has finished with."""

    queue: Queue
    message: OpenedRecord | None
    """The delivered record, or None if it could not be opened. For a fused call, it is the planner's."""
    event: Event | None
    """The event that the stage acted on."""
    ir: IR | None
    events: Sequence[Event]
    ending: Ending
    redelivered: bool
    started_at: float
    seconds: float


class Watcher(Protocol):
    """An observer that is called after each delivery is handled, and after each record is stored."""

    def handled(self, handled: Handled) -> None: ...

    def stored(self, origin: Origin, events: Sequence[Event]) -> None: ...


class WatchedJournal(Journal):
    """A journal that tells its watchers about every record that the journal stores."""

    watchers: Sequence[Watcher] = ()

    async def append_at(self, address: Address, origin: Origin, events: Sequence[Event], expect: int | None) -> Record:
        record = await super().append_at(address, origin, events, expect)
        for watcher in self.watchers:
            watcher.stored(origin, events)
        return record
