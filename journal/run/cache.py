"""A cache of folded runs, each of which is brought up to date with one read."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from interlock.contracts.envelopes import Malformed
from interlock.contracts.events import Event
from interlock.journal import subjects
from interlock.journal.attestation import Link
from interlock.journal.lru import LruCache
from interlock.journal.run.fold import fold
from interlock.journal.run.references import References
from interlock.journal.run.state import RunState
from interlock.journal.storage import Record
from interlock.journal.store import Journal, OpenedRecord

_MAX_CAUSES = 64


@dataclass(eq=False)
class CachedRun:
    """A run's state, with how much of the journal it reflects."""

    state: RunState
    position: int = 0
    """The sequence up to which every record of the run has been applied."""
    lanes: dict[str, int] = field(default_factory=dict)
    """For each sender, the sequence of its last record in the run. The sender's next compare-and-set expects that."""
    applied: set[int] = field(default_factory=set)
    """The sequences of the records after `position` that the planner wrote and has already applied to `state`."""
    causes: list[str] = field(default_factory=list)
    """The hashes of the plan stage's last record and of later records. Only the newest `_MAX_CAUSES` are kept."""
    links: list[Link] = field(default_factory=list)
    """The sequence and hash of every record up to `position`."""
    references: References = field(default_factory=References)

    def planned(self, record: Record, events: Sequence[Event], follows: bool) -> None:
        """Notes a record that the planner has stored, and whose events it has already applied to `state`.

        `follows` means that no other record of the run lies between `position` and this record.
        """
        self.lanes["plan"], self.causes = record.sequence, [record.hash]
        self.references.add(record, events)
        if follows:
            self.position = record.sequence
            self.links.append((record.sequence, self.causes[0]))
        else:
            self.applied.add(record.sequence)

    def has_read(self, sequence: int) -> bool:
        at = bisect_left(self.links, (sequence, ""))
        return at < len(self.links) and self.links[at][0] == sequence

    def read(self, record: Record, message: OpenedRecord | None) -> None:
        """Applies the run's next record. `message` is None if the record is malformed or has been applied already."""
        self.position, record_hash = record.sequence, record.hash
        self.links.append((record.sequence, record_hash))
        if record.sequence in self.applied:
            self.applied.remove(record.sequence)
            return
        sender = subjects.sender_of(record.subject)
        self.lanes[sender] = max(self.lanes.get(sender, 0), record.sequence)
        self.causes = [record_hash] if sender == "plan" else [*self.causes[1 - _MAX_CAUSES :], record_hash]
        self.references.add(record, message.envelope.events if message else ())
        if message:
            fold(self.state, message)


class RunCache:
    """The runs that a process has used most recently, each with a lock."""

    def __init__(self, journal: Journal, size: int = 1024) -> None:
        self._journal = journal
        self._cache: LruCache[str, CachedRun] = LruCache(size)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, run: str) -> asyncio.Lock:
        """Returns the lock that guards the run's cached state."""
        return self._locks.get(run) or self._locks.setdefault(run, asyncio.Lock())

    @asynccontextmanager
    async def hold(self, run: str, through: int = 0, *, or_later: bool = False) -> AsyncIterator[CachedRun]:
        """Locks the run, and yields what `load` returns."""
        async with self.lock(run):
            yield await self.load(run, through, or_later=or_later)

    async def load(self, run: str, through: int = 0, *, or_later: bool = False) -> CachedRun:
        """Brings the run's cached state up to date, and returns it. The caller must hold the run's lock.

        The journal is read at least as far as the sequence `through`. If the cache has already reached `through`, the
        journal is read to the run's end instead.

        With `or_later`, nothing is read if the cache has already reached `through`, so later records may be missing.
        """
        cached = self._cache.get(run) or CachedRun(RunState(run))
        if not (or_later and 0 < through <= cached.position):
            self._cache.drop(run)
            await self._catch_up(cached, through)
            self._cache.put(run, cached)
        return cached

    def peek(self, run: str) -> CachedRun | None:
        """Returns the run's cached state, which may be behind the journal. The caller must hold the run's lock."""
        return self._cache.get(run)

    def begin(self, submission: OpenedRecord) -> None:
        """Caches a new run without reading the journal. This is safe, as a submission is a run's first record."""
        run = submission.envelope.run
        if run not in self._locks and self._cache.get(run) is None:
            self._cache.put(run, CachedRun(RunState(run))).read(submission.record, submission)

    def add_after(self, position: int, message: OpenedRecord) -> None:
        """Applies the record that comes next after `position`, if the cache is there. The caller must hold the lock."""
        cached = self._cache.get(message.envelope.run)
        if cached and cached.position == position and not cached.applied:
            cached.read(message.record, message)

    def skip_to(self, result: OpenedRecord) -> None:
        """Applies a delivered result without reading the journal, if only reports lie between it and the cached state.

        The cache then lacks those reports' hashes, and has taken another stage's word for what they are. So only a
        cache that serves the plan stage alone may do this. If a record turns out to have been passed over, as it would
        be after a false word, the run is forgotten and so read again. The caller must hold the run's lock.
        """
        run, sequence = result.envelope.run, result.record.sequence
        if (cached := self._cache.get(run)) and sequence <= cached.position and not cached.has_read(sequence):
            self.forget(run)
        elif 0 < result.envelope.follows < sequence:
            self.add_after(result.envelope.follows, result)

    def forget(self, run: str) -> None:
        self._cache.drop(run)

    async def _catch_up(self, cached: CachedRun, through: int) -> None:
        history = self._journal.history(cached.state.run)
        if through > cached.position:
            records = await self._journal.read(history, cached.position, through)
        else:
            records = await self._journal.read_fresh(history, cached.position)
        for record in records:
            try:
                message = None if record.sequence in cached.applied else await self._journal.open(record)
            except Malformed:
                message = None
            cached.read(record, message)
