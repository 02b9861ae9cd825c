"""Folded runs, cached, and brought up to date with one read."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from interlock.contracts.envelopes import Malformed
from interlock.journal import subjects
from interlock.journal.fold import fold
from interlock.journal.port import Record
from interlock.journal.recent import Recent
from interlock.journal.state import RunState
from interlock.journal.store import Journal

_MAX_CAUSES = 64


@dataclass(eq=False)
class Folded:
    state: RunState
    position: int = 0
    """The sequence of the last record read."""
    lanes: dict[str, int] = field(default_factory=dict)
    """Per sender, the sequence of its last record: what a compare-and-set expects."""
    applied: set[int] = field(default_factory=set)
    """Records after `position` that their writer has already applied to `state`."""
    causes: list[str] = field(default_factory=list)
    """The hashes of the latest records since plan's last."""

    def wrote(self, sender: str, record: Record) -> None:
        self.lanes[sender] = record.sequence
        self.applied.add(record.sequence)


class Runs:
    def __init__(self, journal: Journal, size: int = 1024) -> None:
        self._journal = journal
        self._cache: Recent[str, Folded] = Recent(size)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, run: str, through: int = 0) -> AsyncIterator[Folded]:
        """The run, for one holder at a time, read `through` a sequence that is new here, or else to its very end."""
        async with self._locks.setdefault(run, asyncio.Lock()):
            folded = self._cache.get(run) or Folded(RunState(run))
            self._cache.drop(run)
            await self._catch_up(folded, through)
            yield self._cache.put(run, folded)

    def forget(self, run: str) -> None:
        self._cache.drop(run)

    async def _catch_up(self, folded: Folded, through: int) -> None:
        history = self._journal.history(folded.state.run)
        if through > folded.position:
            records = await self._journal.read(history, folded.position, through)
        else:
            records = await self._journal.read_fresh(history, folded.position)
        for record in records:
            folded.position = record.sequence
            if record.sequence in folded.applied:
                folded.applied.remove(record.sequence)
                continue
            sender = subjects.sender_of(record.subject)
            folded.lanes[sender] = max(folded.lanes.get(sender, 0), record.sequence)
            if sender == "plan":
                folded.causes.clear()
            else:
                folded.causes = [*folded.causes[1 - _MAX_CAUSES :], record.hash]
            with suppress(Malformed):
                fold(folded.state, await self._journal.open(record))
