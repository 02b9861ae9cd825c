"""The handlers of `runs`, `tasks` and `reindex`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict

from interlock.contracts import run_filters, verbs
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

RowT = TypeVar("RowT")
ItemT = TypeVar("ItemT")

# The index lags a moment behind the journal. So for this many of the latest runs, tasks are read from the journal,
# and labels are indexed before a search.
_RECENT_RUNS = 10
_FIRST_PAGE = 100
_READS_AT_ONCE = 25
_MAX_LABELS = 20
# How far apart the clocks of two gateways may be, without `since` missing a run.
_CLOCK_SKEW_S = 300


class _Filter(NamedTuple):
    """Which runs a caller has asked for."""

    caller: Caller
    request: verbs.ListRuns
    labels: list[tuple[str, str]]
    since: float

    @staticmethod
    def of(caller: Caller, request: verbs.ListRuns, now: float) -> "_Filter":
        """Reads a request's filters, or raises `invalid_request`."""
        pairs = list(run_filters.label_pairs(request.labels or {}))
        if len(pairs) > _MAX_LABELS or [] in (request.labels or {}).values():
            raise InterlockError("invalid_request", f"give each label a value, and at most {_MAX_LABELS} in all")
        if request.error is not None:
            run_filters.require_error_code(request.error)
        return _Filter(
            caller, request, pairs, 0 if request.since is None else run_filters.parse_since(request.since, now)
        )

    def matches(self, run: RunSummary) -> bool:
        """Applies every filter but `labels`."""
        return (
            self.request.status in (None, run.status)
            and self.request.workflow in (None, run.workflow)
            and self.request.error in (None, run.error)
            and (not self.since or datetime.fromisoformat(run.submitted_at).timestamp() >= self.since)
            and access.may_see(self.caller, run)
        )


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
    """Lists runs and tasks from the index, a page at a time. A filter may read many rows to fill one page."""

    def __init__(self, journal: Journal, runs: RunCache, disclosure: Disclosure, label_search: LabelIndex) -> None:
        self._labels = label_search
        self._journal = journal
        self._runs = runs
        self._disclosure = disclosure

    async def runs(self, caller: Caller, request: verbs.ListRuns) -> verbs.RunList:
        wanted = _Filter.of(caller, request, self._journal.now())
        if request.before:
            require_token(request.before, "a run's id")
        if wanted.labels:
            return verbs.RunList(await self._search(wanted))

        async def shown(entries: list[index.Entry]) -> list[ListedRun]:
            return list(filter(None, await asyncio.gather(*(self._listed(entry, wanted) for entry in entries))))

        return verbs.RunList(await _collect(self._entries(wanted), shown, request.limit))

    async def _entries(self, wanted: _Filter) -> AsyncIterator[index.Entry]:
        """Yields the index's entries that may match, and stops at the first that was written before `since`."""
        request = wanted.request
        async for entry in index.newest(self._journal, index.table_for(request.status), request.before, request.limit):
            if 0 < entry.written_at < wanted.since - _CLOCK_SKEW_S:
                return
            if entry.summary.status in index.LIVE_STATUSES or wanted.matches(entry.summary):
                yield entry

    async def _search(self, wanted: _Filter) -> list[ListedRun]:
        """Lists the runs that have all of the wanted labels, the one that was labelled last first."""
        before, limit = wanted.request.before or None, wanted.request.limit
        if before is None:
            recent = await self._journal.tables.page(index.LIVE, _RECENT_RUNS)
            await asyncio.gather(*(self._index_labels(run) for run, _ in recent))
        elif not ((last := await self._summary(before)) and access.may_see(wanted.caller, last)):
            return []  # Otherwise the answer would say whether a run that the caller may not see has the label.
        terms = await self._labels.terms(wanted.labels)

        async def listed(run: str) -> ListedRun | None:
            row, entry = await asyncio.gather(
                label_index.row_of(self._journal, run), index.entry_of(self._journal, run)
            )
            return await self._listed(entry, wanted, row) if entry and row.terms.issuperset(terms) else None

        async def shown(rows: list[tuple[str, bytes]]) -> list[ListedRun]:
            return list(filter(None, await asyncio.gather(*(listed(run) for run, _ in rows))))

        table = await self._smallest([label_index.table_of(term) for term in terms])
        return await _collect(index.rows(self._journal, table, before, limit), shown, limit)

    async def _smallest(self, tables: list[str]) -> str:
        """Returns the table with the fewest rows, or the first if each has more than a page of them."""
        if len(tables) == 1:
            return tables[0]
        pages = await asyncio.gather(*(self._journal.tables.page(table, _FIRST_PAGE) for table in tables))
        return min(zip(tables, pages, strict=True), key=lambda each: len(each[1]))[0]

    async def _listed(
        self, entry: index.Entry, wanted: _Filter, row: label_index.Row | None = None
    ) -> ListedRun | None:
        """Returns a run with its labels if it passes the filter. A live run's summary is read from its journal."""
        # An entry with no revision is from an earlier release, which did not say whether a run has labels.
        summary, has_labels = entry.summary, entry.has_labels or entry.summary.revision is None
        if summary.status in index.LIVE_STATUSES:
            async with self._runs.hold(summary.run) as cached:
                if not cached.state.exists:
                    return None
                summary, has_labels = views.summary(cached.state), labels.has_labels(cached.state)
        if not wanted.matches(summary):
            return None
        if row is None and has_labels:
            row = await label_index.row_of(self._journal, summary.run)
        return ListedRun(
            **asdict(summary), labels=await label_index.shown(self._journal, summary.run, row) if row else {}
        )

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
        found = await (self._newest(caller, request.limit) if request.run is None else self._open(caller, request.run))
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
        recent = [run for run, _ in await self._journal.tables.page(index.LIVE, _RECENT_RUNS)]
        found = await self._open_in(caller, recent)
        first_page = min(limit, _FIRST_PAGE) + len(recent)
        others = (
            entry.summary.run
            async for entry in index.newest(self._journal, index.NEEDS_ATTENTION, first_page=first_page)
            if entry.summary.run not in recent and access.may_see(caller, entry.summary)
        )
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
