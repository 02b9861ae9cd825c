"""Lets a copied record keep its sequence, subject and bytes, whatever the backend that now stores it assigns.

Records and attestations name sequences, and a record's hash covers its subject, which names a shard. So a copied record
is stored inside a *wrapper* that holds its old sequence and subject, and `Renumbered` takes the wrapper off again.
Records that are added later are numbered above all the copied ones. A *position* is the backend's own number.
"""

from bisect import bisect_right
from typing import Any, cast

import msgspec

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import subjects
from interlock.journal.lru import LruCache
from interlock.journal.migration import marks
from interlock.journal.migration.marks import Arrival
from interlock.journal.storage import Conflict, Delivery, Handler, Record, Storage
from interlock.journal.subjects import Address, Queue

LEDGER = "ledger"
# To a version that knows no wrappers, this is an envelope of a newer format, which it leaves alone.
_WRAPPER_FORMAT = 100
_BEFORE_RECORD = b',"record":'


class _Wrapper(msgspec.Struct):
    v: int
    sequence: int
    subject: str


def wrapped(record: Record) -> bytes:
    """Returns the bytes under which a copy of the record is stored."""
    fields = msgspec.json.encode(_Wrapper(_WRAPPER_FORMAT, record.sequence, record.subject))
    return b"%b%b%b}" % (fields[:-1], _BEFORE_RECORD, record.data)


def unwrapped(stored: Record) -> Record:
    fields, _, data = stored.data.partition(_BEFORE_RECORD)
    try:
        wrapper = msgspec.json.decode(fields + b"}", type=_Wrapper)
    except (msgspec.MsgspecError, UnicodeError):
        message = f"the record at position {stored.sequence} was not written by `migrate`, or has been changed"
        raise InterlockError("damaged_journal", message) from None
    return Record(wrapper.sequence, wrapper.subject, data[:-1])


def part_of(subject: str) -> str:
    """Returns the part of the log that holds a subject or a history: the ledger, or a shard's number."""
    _, kind, shard, *_ = subject.split(".", 3)
    return LEDGER if kind == LEDGER else shard


def history_of(subject: str, shards: int) -> str:
    """Returns the history in which a journal with this many shards keeps a record that has this subject."""
    if part_of(subject) == LEDGER:
        return ".".join(subject.split(".")[:3])
    return subjects.run_history(subjects.run_of(subject), shards)


def is_copied(arrival: Arrival, subject: str, position: int) -> bool:
    """Whether the record is a copy. Its position decides, since any stage could write a wrapper's bytes."""
    return position <= arrival.last_copied.get(part_of(subject), 0)


def as_seen(arrival: Arrival | None, stored: Record) -> Record:
    """Returns a stored record as every reader sees it."""
    if arrival is None:
        return stored
    if is_copied(arrival, stored.subject, stored.sequence):
        return unwrapped(stored)
    return Record(stored.sequence + arrival.offset, stored.subject, stored.data)


async def renumbered(backend: Storage) -> Storage:
    """Returns the storage through which a journal must use this backend. If that fails, the backend is closed."""
    try:
        arrival = marks.arrival_in(await backend.get(marks.TABLE, marks.ARRIVAL))
        marks.require_complete(arrival)
    except BaseException:
        await backend.close()
        raise
    return cast("Storage", Renumbered(backend, arrival)) if arrival else backend


class Renumbered:
    """The `Storage` of a journal that began as a copy. Whatever involves no sequence is left to the backend."""

    def __init__(self, backend: Storage, arrival: Arrival) -> None:
        self.backend = backend
        self._arrival = arrival
        self._copied: LruCache[str, list[tuple[int, int]]] = LruCache(1024)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    async def append(self, address: Address, data: bytes, expect: int | None = None) -> int:
        if expect:
            sequence, position = await self._at_or_before(address.history, expect)
            if sequence != expect:
                raise Conflict
            expect = position
        return await self.backend.append(address, data, expect) + self._arrival.offset

    async def read(self, history: str, after: int = 0, limit: int | None = None) -> list[Record]:
        _, position = await self._at_or_before(history, after)
        return [as_seen(self._arrival, stored) for stored in await self.backend.read(history, position, limit)]

    async def head(self, history: str) -> int:
        position = await self.backend.head(history)
        if not is_copied(self._arrival, history, position):
            return position + self._arrival.offset
        return (await self._copies_in(history))[-1][0] if position else 0

    async def schedule(self, queue: Queue, record: Record, at: float) -> None:
        history = history_of(record.subject, self.backend.shards)
        sequence, position = await self._at_or_before(history, record.sequence)
        if sequence == record.sequence:  # Otherwise the record has just been archived.
            subject = ".".join([history, *record.subject.split(".")[4:]])
            await self.backend.schedule(queue, Record(position, subject, record.data), at)

    async def consume(self, queue: Queue, handler: Handler, concurrency: int) -> None:
        async def deliver(delivery: Delivery) -> bool:
            return await handler(delivery._replace(record=as_seen(self._arrival, delivery.record)))

        await self.backend.consume(queue, deliver, concurrency)

    async def _at_or_before(self, history: str, sequence: int) -> tuple[int, int]:
        """Returns the highest sequence up to `sequence` that the history may have, and its position."""
        if not sequence:
            return 0, 0
        if sequence > self._arrival.offset:
            position = sequence - self._arrival.offset
            if not is_copied(self._arrival, history, position):
                return sequence, position
        copies = await self._copies_in(history)
        return copies[bisect_right(copies, sequence, key=lambda copy: copy[0]) - 1]

    async def _copies_in(self, history: str) -> list[tuple[int, int]]:
        """Returns (0, 0), and then the sequence and position of each of the history's copied records."""
        if known := self._copied.get(history):
            return known
        head = await self.backend.head(history)
        stored = await self.backend.read(history)
        if head and (not stored or stored[-1].sequence < head):
            raise Unavailable("the journal's replica is behind")
        copies = (each for each in stored if is_copied(self._arrival, history, each.sequence))
        return self._copied.put(history, [(0, 0), *((unwrapped(each).sequence, each.sequence) for each in copies)])
