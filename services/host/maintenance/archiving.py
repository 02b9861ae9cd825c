"""Archives ended runs.

For each run it writes the file, audits that, appends `Archived`, and then notes the run's leftovers. Nothing is deleted
here. A run that is interrupted before its `Archived` is whole, and one that is interrupted after it has its file.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from interlock.contracts import envelopes
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.events import Archived, Attested
from interlock.journal import catalog, export
from interlock.journal.audit.verify import audit
from interlock.journal.concurrency import each_at_once
from interlock.journal.export import Export
from interlock.journal.migration import leftovers
from interlock.journal.migration.copying import Progress
from interlock.journal.migration.leftovers import Leftover
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.snapshot_store import SnapshotStore
from interlock.journal.run.state import RunState
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.services.gateway import index
from interlock.services.host.maintenance import archive_files

_RUNS_AT_ONCE, _RUNS_IN_A_ROUND = 8, 200
_SNAPSHOT_TABLES = ("snapshots-plan", "snapshots-gateway", "snapshots-all")
_MAX_PROBLEMS = 100
# A row must fit in one message. Any further blobs stay in the journal.
_MAX_BLOBS = 3000


class Tally(Struct):
    """What became of the runs that ended long enough ago."""

    archived: int = 0
    bytes: int = 0
    """The size of their files."""
    reopenable: int = 0
    """The runs that were left because they can still be resumed or rolled back."""
    awaiting_erasure: int = 0
    """The runs that were left because their retention is not over."""
    changed: int = 0
    """The runs that were left because they gained a record while they were exported."""
    damaged: int = 0
    """The runs that were left because they cannot be read or fail their audit."""
    problems: dict[str, str] = {}
    """What is wrong with each of the first damaged runs."""


class Archiver:
    """Archives the runs that ended before the time `cutoff`. With no `folder` it only counts them."""

    def __init__(self, journal: Journal, folder: Path | None, cutoff: float, principal: str, reopenable: bool) -> None:
        """With `reopenable`, it also archives the runs that could still be resumed or rolled back."""
        self.tally = Tally()
        self._journal = journal
        self._folder = folder
        self._cutoff = cutoff
        self._principal = principal
        self._reopenable = reopenable
        self._runs = RunCache(journal, size=_RUNS_AT_ONCE)
        self._keys: list[str] = []

    async def run(self, progress: Progress) -> Tally:
        self._keys = await catalog.public_keys(self._journal)
        total = 0
        async for entry in index.newest(self._journal, index.ALL):
            total += self._may_be_due(entry)
        with progress("archiving", total) as advance:
            due: list[str] = []
            async for entry in index.newest(self._journal, index.ALL):
                if self._may_be_due(entry):
                    due.append(entry.summary.run)
                if len(due) == _RUNS_IN_A_ROUND:
                    await self._archive_each(due, advance)
                    due = []
            await self._archive_each(due, advance)
        return self.tally

    def _may_be_due(self, entry: index.Entry) -> bool:
        """A row's status may lag behind its run, so only its time is relied on."""
        return datetime.fromisoformat(entry.summary.submitted_at).timestamp() <= self._cutoff

    async def _archive_each(self, runs: list[str], advance: Callable[[], None]) -> None:
        async def archive(run: str) -> None:
            try:
                await self._archive(run)
            except Conflict:
                self.tally.changed += 1
            except InterlockError as error:
                if isinstance(error, Unavailable) or error.code == "invalid_request":
                    raise
                self.tally.damaged += 1
                if len(self.tally.problems) < _MAX_PROBLEMS:
                    self.tally.problems[run] = error.message
            advance()

        await each_at_once(archive, runs, _RUNS_AT_ONCE)

    async def _archive(self, run: str) -> None:
        if await self._journal.tables.get(leftovers.TABLE, run):
            return
        async with self._runs.hold(run) as cached:
            state = cached.state
            if isinstance(earlier := state.inbox.erased, Archived):
                if self._folder and cached.links[0][0] <= earlier.through:
                    await self._note_leftovers(run, earlier.through)
                return
            if not state.ended:
                return
            found = await export.gather(self._journal, run)
            if not await self._is_due(state, found):
                return
            if found.records[-1].sequence != cached.position:
                raise Conflict
            if file := await self._store(run, found):
                await self._mark_archived(cached, file)
                await self._note_leftovers(run, cached.position)
            self.tally.archived += 1
            self.tally.bytes += len(found.encode())

    async def _mark_archived(self, cached: CachedRun, file: Path) -> None:
        """Appends `Archived`, or raises `Conflict` if the run has been reopened since it was read."""
        journal, state = self._journal, cached.state
        # The deliveries that would finish an erasure, or list the run as ended, may be deleted with their records.
        if (is_erased := state.inbox.erased is not None) and state.inbox.key:
            await journal.data_keys.destroy(state.inbox.key)
        if (row := await index.entry_of(journal, state.run)) and row.summary.status != views.status(state):
            await index.update(journal, state)
        event = Archived(self._principal, views.summary(state), str(file), cached.position, is_erased)
        # On a cluster, only a write that names the same lane is sure to conflict with a `resume`.
        whole_run = journal.storage.lanes_exclude
        expect = cached.position if whole_run else cached.lanes["gateway"]
        await journal.append("gateway", None, Origin(state.run, key=state.inbox.key), [event], expect, whole_run)

    async def _is_due(self, state: RunState, found: Export) -> bool:
        ended_at = [each.envelope.at for each in found.messages() if isinstance(each.event, Attested)]
        if max(ended_at, default=0) > self._cutoff:
            return False
        if state.inbox.erased:
            return True
        # The timer that erases a run is set on one of its records.
        if state.ir and (await self._journal.ir(state.ir)).telemetry.retention_s is not None:
            self.tally.awaiting_erasure += 1
            return False
        if _can_reopen(state) and not self._reopenable:
            self.tally.reopenable += 1
            return False
        return True

    async def _store(self, run: str, found: Export) -> Path | None:
        """Writes a run's file and checks it. The data key stays in the journal, so that the run can still be erased."""
        if problems := audit(found, self._keys).problems:
            raise InterlockError("audit_failed", problems[0])
        found.keys.clear()
        if self._folder is None:
            return None
        file, stored = await asyncio.to_thread(archive_files.write, self._folder, run, found)
        if (stored.records, stored.blobs) != (found.records, found.blobs) or not audit(stored, self._keys).ok:
            raise InterlockError("audit_failed", f"{file} does not hold what was written to it")
        return file

    async def _note_leftovers(self, run: str, through: int) -> None:
        """Specs and IRs are not among the blobs. A new run may take one up at any time without writing it."""
        journal = self._journal
        records = await journal.read_fresh(journal.history(run))
        blobs = [blob for record in records for blob in envelopes.blobs_of(record.data)]
        for table in _SNAPSHOT_TABLES:
            if row := await journal.tables.get(table, run):
                snapshot = await SnapshotStore(journal, table).load(run)
                blobs += [*leftovers.digests_in(row), *(snapshot.saved.parts if snapshot else ())]
                await journal.tables.delete(table, run)
        leftover = Leftover(through, tuple(dict.fromkeys(blobs))[:_MAX_BLOBS])
        await journal.tables.put(leftovers.TABLE, run, msgspec.json.encode(leftover))


def _can_reopen(state: RunState) -> bool:
    """Whether `resume` or `cancel --rollback` could still do something for an ended run."""
    view = views.run_view(state, None)
    if view.status == "failed":
        return state.began is not None
    return view.status == "cancelled" and any(effect.state == "applied" for effect in view.effects)
