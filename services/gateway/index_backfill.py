"""Adds the runs that an earlier release stored to the index's `lists.*` tables, which that release did not have.

It is done once for each journal. Until then, lists read the table of all runs.
"""

import asyncio
import secrets
from collections.abc import Iterable, Iterator
from itertools import islice
from weakref import WeakSet

import msgspec

from interlock.journal.store import Journal
from interlock.services.gateway import index

# The row holds `_DONE`, or the token of the gateway that is doing the work.
_TABLE, _KEY, _DONE = "lists.state", "backfill", b"done"
_LEASE_S, _POLL_S, _TICK_S = 10.0, 0.05, 1e-6
_RUNS_AT_ONCE = 100
_COMPLETE: WeakSet[Journal] = WeakSet()


class Backfill:
    """Knows whether the index's tables are complete, and completes them."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = asyncio.Lock()

    async def is_done(self) -> bool:
        if self._journal not in _COMPLETE and await self._journal.tables.get(_TABLE, _KEY) == _DONE:
            _COMPLETE.add(self._journal)
        return self._journal in _COMPLETE

    async def ensure(self) -> None:
        """Returns once the tables are complete. Rows that were written meanwhile would end up behind older ones."""
        if self._journal in _COMPLETE:
            return
        async with self._lock:
            token = secrets.token_hex(8).encode()
            while not await self.is_done():
                page = await self._journal.tables.page(index.ALL, index.PAGE)
                if len(page) < index.PAGE and all(index.decode(row).written_at for _, row in page):
                    await self._journal.tables.put(_TABLE, _KEY, _DONE)  # No row is from an earlier release.
                elif not (await self._hold(None, token) and await self._copy_rows(token)):
                    await asyncio.sleep(_POLL_S)

    async def _hold(self, expected: bytes | None, token: bytes) -> bool:
        return await self._journal.tables.put_if_unchanged(_TABLE, _KEY, expected, token, _LEASE_S)

    async def _copy_rows(self, token: bytes) -> bool:
        """Copies each row to its new tables, oldest first. Returns False if another gateway has taken the work over."""
        rows = []
        async for _, row in index.rows(self._journal, index.ALL):
            rows.append(row)
            if len(rows) % _RUNS_AT_ONCE == 0 and not await self._hold(token, token):
                return False
        entries = _with_times(map(index.decode, reversed(rows)))
        while batch := list(islice(entries, _RUNS_AT_ONCE)):
            await asyncio.gather(*map(self._copy, batch))
            if not await self._hold(token, token):
                return False
        return await self._journal.tables.put_if_unchanged(_TABLE, _KEY, token, _DONE)

    async def _copy(self, entry: index.Entry) -> None:
        row = msgspec.json.encode(entry)
        values = {table: row for table in index.tables_of(entry) if table.startswith("lists.")}
        await self._journal.tables.put_rows(
            entry.summary.run, values | {index.RUNNING: row if entry.is_moving else None}
        )


def _with_times(entries: Iterable[index.Entry]) -> Iterator[index.Entry]:
    """Gives each old row a time that keeps it in its place, and leaves out the new runs that are only submitted."""
    latest = 0.0
    for entry in entries:
        latest = max(latest + _TICK_S, entry.position.at)
        if not entry.written_at:
            yield msgspec.structs.replace(entry, written_at=latest)
        elif entry.summary.status != "running" or entry.summary.workflow:
            yield entry
