"""What a host tells metrics, logs and traces. None of them may pass a run's values on."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from interlock.contracts.events import Event
from interlock.contracts.ir import IR
from interlock.journal.storage import Record
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import Address, Queue

Ending = Literal["done", "postponed", "set_aside"]


class Handled(NamedTuple):
    queue: Queue
    message: OpenedRecord | None
    """None if it could not be read."""
    ir: IR | None
    events: Sequence[Event]
    ending: Ending
    redelivered: bool
    started_at: float
    seconds: float


class Watcher(Protocol):
    def handled(self, handled: Handled) -> None: ...

    def stored(self, origin: Origin, events: Sequence[Event]) -> None: ...


class WatchedJournal(Journal):
    watchers: Sequence[Watcher] = ()

    async def append_at(self, address: Address, origin: Origin, events: Sequence[Event], expect: int | None) -> Record:
        record = await super().append_at(address, origin, events, expect)
        for watcher in self.watchers:
            watcher.stored(origin, events)
        return record
