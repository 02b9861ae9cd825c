"""The handlers of `runs` and `tasks`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from itertools import groupby
from typing import TypeVar

from interlock.contracts import verbs
from interlock.contracts.views import RunSummary, Task
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.gateway import access, index
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure, is_addressed_to

RowT = TypeVar("RowT")
ItemT = TypeVar("ItemT")

# The index lags a moment behind the journal. So for this many of the latest runs, tasks are read from the journal.
_RECENT_RUNS = 10
_FIRST_PAGE = 100
_READS_AT_ONCE = 25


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

    def __init__(self, journal: Journal, runs: RunCache, disclosure: Disclosure) -> None:
        self._journal = journal
        self._runs = runs
        self._disclosure = disclosure

    async def runs(self, caller: Caller, request: verbs.ListRuns) -> verbs.RunList:
        async def shown(entries: list[index.Entry]) -> list[RunSummary]:
            live = [entry.summary.run for entry in entries if entry.summary.status in ("running", "waiting")]
            current = dict(zip(live, await asyncio.gather(*map(self._summary, live)), strict=True))
            return [
                summary
                for entry in entries
                if (summary := current.get(entry.summary.run, entry.summary))
                and request.status in (None, summary.status)
                and request.workflow in (None, summary.workflow)
                and access.may_see(caller, summary)
            ]

        entries = index.newest(self._journal, index.table_for(request.status), request.before, request.limit)
        return verbs.RunList(await _collect(entries, shown, request.limit))

    async def _summary(self, run: str) -> RunSummary | None:
        async with self._runs.hold(run) as cached:
            return views.summary(cached.state) if cached.state.exists else None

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
