"""Stores runs' snapshots: each head and part as a blob, and the latest head's digest in a table.

A snapshot is believed without being checked against the records. So each table of snapshots has its own NATS
permission, and a process reads only a table that no login with fewer rights than its own can write.
"""

import logging
import sys
import zlib

import msgspec
from msgspec import Struct

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import encryption
from interlock.journal.run import snapshots
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.store import Journal

log = logging.getLogger("interlock")

_PAUSE_AFTER_FAILURE_S = 600.0


class _Row(Struct):
    layout: str
    head: str
    key: str | None
    """The name of the run's data key, if it has one. Erasing the run then makes its snapshots unreadable too."""


class SnapshotStore:
    """The snapshots in one table."""

    def __init__(self, journal: Journal, table: str) -> None:
        self._journal = journal
        self._table = table
        self._paused_until = 0.0

    async def save(self, cached: CachedRun) -> None:
        """Saves the run as it is cached. A failure costs the run nothing but time, and so is only logged."""
        if self._journal.now() < self._paused_until:
            return
        run, key = cached.state.run, cached.state.inbox.key
        part = snapshots.next_part(cached)
        # A snapshot would hold a copy of a shared value for each step that still has its command or its mutation.
        if self._journal.shares_values(run) and sum(bool(step.command or step.mutation) for step in part.steps) > 2:
            cached.bytes_until_snapshot = sys.maxsize
            return
        try:
            head = snapshots.next_head(cached, part, await self._put(run, key, snapshots.encode(part)))
            row = _Row(snapshots.LAYOUT, await self._put(run, key, data := snapshots.encode(head)), key)
            await self._journal.tables.put(self._table, run, msgspec.json.encode(row))
        except encryption.KeyGone:
            return
        except Unavailable as error:
            # A login that may not write the table finds out only by a timeout, so it should not try often.
            self._paused_until = self._journal.now() + _PAUSE_AFTER_FAILURE_S
            log.warning("a snapshot was not saved", extra={"run": run, "reason": error.message})
            return
        cached.saved, cached.bytes_until_snapshot = head.saved, snapshots.RECORD_BYTES_PER_HEAD_BYTE * len(data)

    async def load(self, run: str) -> CachedRun | None:
        """Returns the run as of its latest snapshot, or None if it has none that can be used."""
        stored = await self._journal.tables.get(self._table, run)
        try:
            if stored is None or (row := msgspec.json.decode(stored, type=_Row)).layout != snapshots.LAYOUT:
                return None
            head = snapshots.decode_head(await self._get(run, row.key, row.head))
            parts = [snapshots.decode_part(await self._get(run, row.key, part)) for part in head.saved.parts]
        except Unavailable:
            raise
        except (InterlockError, msgspec.MsgspecError, zlib.error):
            return None
        cached = snapshots.restored(head, parts)
        # After a restore from backup, the table may be newer than the journal.
        last = await self._journal.storage.read(self._journal.history(run), cached.position - 1, 1)
        return cached if [(record.sequence, record.hash) for record in last] == cached.links[-1:] else None

    async def _put(self, run: str, key: str | None, data: bytes) -> str:
        data = zlib.compress(data, 1)
        if key:
            data = encryption.encrypt(await self._data_key(key), data, f"{run}/snapshot")
        return await self._journal.blobs.put_blob(data)

    async def _get(self, run: str, key: str | None, blob: str) -> bytes:
        data = await self._journal.get_blob(blob)
        if key:
            data = encryption.decrypt(await self._data_key(key), data, f"{run}/snapshot") or b""
        return zlib.decompress(data)

    async def _data_key(self, name: str) -> bytes:
        if (key := await self._journal.data_keys.get(name)) is None:
            raise encryption.KeyGone
        return key
