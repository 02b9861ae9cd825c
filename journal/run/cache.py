"""A cache of folded runs, each of which is brought up to date with one read."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from interlock.contracts.envelopes import Malformed
from interlock.journal.lru import LruCache
from interlock.journal.run import snapshots
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.snapshot_store import SnapshotStore
from interlock.journal.run.state import RunState
from interlock.journal.storage import Record
from interlock.journal.store import Journal, OpenedRecord


class RunCache:
    """The runs that a process has used most recently, each with a lock."""

    def __init__(self, journal: Journal, size: int = 1024, snapshot_table: str | None = None) -> None:
        """With a `snapshot_table`, long runs are saved there now and then, and restored from there."""
        self._journal = journal
        self._snapshots = SnapshotStore(journal, snapshot_table) if snapshot_table else None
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
            cached = self._cache.put(run, await self._catch_up(cached, through))
        if self._snapshots and snapshots.is_due(cached):
            await self._snapshots.save(cached)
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

    async def _catch_up(self, cached: CachedRun, through: int) -> CachedRun:
        history = self._journal.history(cached.state.run)
        if self._snapshots and not cached.position:
            # A short run is read whole by this first read, and so never costs a look for its snapshot.
            first = await self._journal.storage.read(history, 0, snapshots.EVERY_RECORDS)
            if len(first) == snapshots.EVERY_RECORDS and (restored := await self._snapshots.load(cached.state.run)):
                cached = restored
            else:
                await self._apply(cached, first)
                if 0 < through <= cached.position and len(first) < snapshots.EVERY_RECORDS:
                    return cached
        if through > cached.position:
            await self._apply(cached, await self._journal.read(history, cached.position, through))
        else:
            await self._apply(cached, await self._journal.read_fresh(history, cached.position))
        return cached

    async def _apply(self, cached: CachedRun, records: list[Record]) -> None:
        for record in records:
            try:
                message = None if record.sequence in cached.applied else await self._journal.open(record)
            except Malformed:
                message = None
            cached.read(record, message)
