"""The handlers of `runs`, `tasks` and `reindex`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import groupby
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import asdict

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.names import require_token
from interlock.contracts.views import ListedRun, RunSummary, Task
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.gateway import access, index, label_index, labels
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure, is_addressed_to
from interlock.services.gateway.label_index import LabelIndex
from interlock.services.gateway.run_search import Filter, RunSearch, Sieve, cursor_of, read_cursor
from interlock.services.gateway.stranded import Summaries

RowT = TypeVar("RowT")
ItemT = TypeVar("ItemT")

# The index lags a moment behind the journal. So for this many of the latest runs, tasks are read from the journal,
# and labels are indexed before a search.
_RECENT_RUNS = 10
# Each batch waits for a turn of the event loop, which is slow in a process that is also working off a backlog.
_READS_AT_ONCE = 100
LISTS_AT_ONCE = 4
# A client on NATS waits for 20 seconds, and the gateway is not told when one leaves.
TIME_LIMIT_S = 15.0


async def _collect(
    rows: AsyncIterator[RowT], read: Callable[[list[RowT]], Awaitable[list[ItemT]]], wanted: int
) -> list[ItemT]:
    """Reads rows, several at a time, until they have given `wanted` items. The items keep the rows' order."""
    found: list[ItemT] = []
    while len(found) < wanted:
        batch = []
        async for row in rows:
            batch.append(row)
            if len(batch) == min(wanted - len(found), _READS_AT_ONCE):
                break
        if not batch:
            break
        found += await read(batch)
    return found


class Lists:
    """Lists runs and tasks from the index, a page at a time."""

    def __init__(self, journal: Journal, runs: RunCache, disclosure: Disclosure, label_search: LabelIndex) -> None:
        self._labels = label_search
        self._journal = journal
        self._runs = runs
        self._disclosure = disclosure
        self.search = RunSearch(journal)
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def limited(self, caller: Caller) -> AsyncIterator[None]:
        """Holds a list to its caller's share of the gateway, and stops it before a client would give up on it."""
        turns = self._turns.setdefault(caller.name, asyncio.Semaphore(LISTS_AT_ONCE))
        try:
            async with asyncio.timeout(TIME_LIMIT_S), turns:
                yield
        except TimeoutError:
            message = f"the list was not ready in {TIME_LIMIT_S:g}s; ask for fewer items, or for fewer lists at once"
            raise InterlockError("too_large", message) from None

    async def runs(self, caller: Caller, request: verbs.ListRuns) -> verbs.RunList:
        wanted = Filter.of(caller, request, self._journal.now())
        before = read_cursor(request.before)[0] if request.before else None
        async with self.limited(caller):
            tables = await self.search.tables(wanted)
            summaries = Summaries(self._journal)
            sieve = Sieve(self._runs, summaries, wanted, not await self.search.backfill.is_done())
            if wanted.labels:
                return verbs.RunList(await self._by_labels(wanted, tables, sieve, before))
            return verbs.RunList(await self._shown(self.search.entries(wanted, tables), wanted, sieve))

    async def _shown(
        self, entries: AsyncIterator[index.Entry], wanted: Filter, sieve: Sieve, terms: Sequence[str] = ()
    ) -> list[ListedRun]:
        """Returns a page of the entries' runs that pass the filter and have the labels' terms."""

        async def listed(entry: index.Entry) -> ListedRun | None:
            row = await label_index.row_of(self._journal, entry.summary.run) if terms else None
            has_terms = row is None or row.terms.issuperset(terms)
            return await self._listed(entry, wanted, sieve.summaries, row) if has_terms else None

        async def shown(batch: list[index.Entry]) -> list[ListedRun]:
            return list(filter(None, await asyncio.gather(*map(listed, batch))))

        return await _collect(
            (entry async for entry in entries if await sieve.passes(entry)), shown, wanted.request.limit
        )

    async def _by_labels(
        self, wanted: Filter, tables: Sequence[str], sieve: Sieve, before: str | None
    ) -> list[ListedRun]:
        """Lists the runs that have all of the wanted labels. `tables` hold the runs that pass the other filters."""
        if before is None:
            await asyncio.gather(*map(self._index_labels, await self._recent()))
        elif not ((last := await self._summary(before)) and access.may_see(wanted.caller, last)):
            return []  # Otherwise the answer would say whether a run that the caller may not see has the label.
        terms = await self._labels.terms(wanted.labels)
        [table] = await self.search.smallest([[label_index.table_of(term)] for term in terms])
        if index.ALL not in tables and await self.search.size([table]) == index.PAGE > await self.search.size(tables):
            return await self._shown(self.search.entries(wanted, tables), wanted, sieve, terms)
        return await self._shown(self._labelled(table, before, wanted.request.limit), wanted, sieve, terms)

    async def _labelled(self, table: str, before: str | None, limit: int) -> AsyncIterator[index.Entry]:
        """Yields the entries of the runs in a label's table, the one that was labelled last first."""

        async def read(rows: list[tuple[str, bytes]]) -> list[index.Entry]:
            return list(filter(None, await asyncio.gather(*(index.entry_of(self._journal, run) for run, _ in rows))))

        rows = index.rows(self._journal, table, before, limit)
        while entries := await _collect(rows, read, min(limit, _READS_AT_ONCE)):
            for entry in entries:
                yield entry

    async def _recent(self) -> list[str]:
        """Returns the latest runs whose rows may be behind their journals."""
        return [run for run, _ in await self._journal.tables.page(index.RUNNING, _RECENT_RUNS)]

    async def _listed(
        self, entry: index.Entry, wanted: Filter, summaries: Summaries, row: label_index.Row | None = None
    ) -> ListedRun | None:
        """Returns a run with its labels if it passes the filter. A live run's summary is read from its journal."""
        # An entry with no revision is from an earlier release, which did not say whether a run has labels.
        summary, has_labels = entry.summary, entry.has_labels or entry.summary.revision is None
        if wanted.request.search and has_labels and not (entry.is_moving or entry.waking):
            # A search passes over many runs, and reading their labels costs less than reading their journals.
            row = row or await label_index.row_of(self._journal, summary.run)
            if not wanted.matches(summary, labels.words(await label_index.shown(self._journal, summary.run, row))):
                return None
        if summary.status in index.LIVE_STATUSES:
            async with self._runs.hold(summary.run) as cached:
                if not cached.state.exists:
                    return None
                summary, has_labels = await summaries.of(cached.state), labels.has_labels(cached.state)
        if not wanted.matches(summary, None):
            return None
        if row is None and has_labels:
            row = await label_index.row_of(self._journal, summary.run)
        shown = await label_index.shown(self._journal, summary.run, row) if row else {}
        if not wanted.matches(summary, labels.words(shown)):
            return None
        return ListedRun(**asdict(summary), labels=shown, cursor=cursor_of(entry.position))

    async def _summary(self, run: str) -> RunSummary | None:
        async with self._runs.hold(run) as cached:
            return views.summary(cached.state) if cached.state.exists else None

    async def _index_labels(self, run: str, rewrite: bool = False) -> bool:
        """Indexes a run's labels, and returns whether it has any."""
        async with self._runs.hold(run) as cached:
            if cached.state.exists:
                await self._labels.update(cached.state, rewrite=rewrite)
            return cached.state.exists and labels.has_labels(cached.state)

    async def reindex(self, caller: Caller, request: verbs.Reindex) -> verbs.Reindexed:
        if not access.is_operator(caller):
            raise InterlockError("forbidden", f"{caller.name} may not index runs; the role {access.OPERATOR} may")
        runs = [require_token(run, "a run's id") for run in request.runs]
        return verbs.Reindexed(sum([await self._index_labels(run, rewrite=True) for run in runs]))

    async def tasks(self, caller: Caller, request: verbs.ListTasks) -> verbs.TaskList:
        """Lists the open tasks of the runs that the caller may see, newest run first."""
        if request.run is None:
            async with self.limited(caller):
                found = await self._newest(caller, request.limit)
        else:
            found = await self._open(caller, request.run)
        by_run = groupby(found[: request.limit], lambda task: task.run)
        shown = await asyncio.gather(*(self._disclose(caller, list(tasks), request.redact) for _, tasks in by_run))
        return verbs.TaskList([task for tasks in shown for task in tasks])

    async def _disclose(self, caller: Caller, tasks: list[Task], redact: bool) -> list[Task]:
        """Returns one run's tasks as the caller may see them.

        The record that opens a task already says who may decide the task. So a `Seen` event is written only for a
        caller to whom the task is not addressed.
        """
        if caller.name == tasks[0].submitter or all(is_addressed_to(caller, task) for task in tasks):
            return tasks
        async with self._runs.hold(tasks[0].run) as cached:
            if self._disclosure.hides_from(caller, tasks[0].submitter, redact):
                redaction = await self._disclosure.redaction(cached.state)
                if redaction.has_secrets:
                    return [task if is_addressed_to(caller, task) else redaction.task(task) for task in tasks]
            if cached.state.inbox.erased:
                return []
            await self._disclosure.record_seen(caller, cached.state)
        return tasks

    async def _newest(self, caller: Caller, limit: int) -> list[Task]:
        recent = await self._recent()
        found = await self._open_in(caller, recent)
        entries = self.search.with_tasks(caller, min(limit, index.PAGE) + len(recent))
        others = (entry.summary.run async for entry in entries if entry.summary.run not in recent)
        return found + await _collect(others, partial(self._open_in, caller), limit - len(found))

    async def _open_in(self, caller: Caller, runs: list[str]) -> list[Task]:
        return [task for tasks in await asyncio.gather(*(self._open(caller, run) for run in runs)) for task in tasks]

    async def _open(self, caller: Caller, run: str) -> list[Task]:
        async with self._runs.hold(run) as cached:
            state, now = cached.state, self._journal.now()
            if state.ir is None or not access.may_see(caller, views.summary(state)):
                return []
            ir = await self._journal.ir(state.ir)
            return [
                views.task_view(state, ir, task)
                for task in views.open_tasks(state)
                if now < (task.expires_at or now + 1)
            ]
