"""The index: tables that list runs, from which `runs` and `tasks` are served.

A run has the same row in every table that lists it, and each table holds its rows in the order in which they were
written. A run that has only been submitted is in `ALL` and `RUNNING` alone, so a list merges `RUNNING` with the tables
that fit its filter.

The index only says which runs to look at. What is shown of a live run comes from the run's journal.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts.views import RunSummary
from interlock.journal.run import views
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal
from interlock.services.gateway import labels

# The tables' names. `ALL` lists every run. The others list the runs that would be slow to find in `ALL`.
ALL, RUNNING, WAITING, FAILED, NEEDS_ATTENTION = "runs", "live", "lists.waiting", "failed", "needy"
LIVE = (RUNNING, WAITING)
OF_STATUS = {
    "running": RUNNING,
    "waiting": WAITING,
    "failed": FAILED,
    "succeeded": "lists.succeeded",
    "cancelled": "lists.cancelled",
}
LIVE_STATUSES = ("running", "waiting")
PAGE, _MAX_PAGE = 100, 1000
_TIMER_SKEW_S = 30


class Position(NamedTuple):
    """A place in a list of runs. It stays where it is when the run changes."""

    at: float
    run: str


class Entry(Struct, frozen=True, omit_defaults=True):
    """One run's row in a table of the index."""

    summary: RunSummary
    tasks: dict[str, tuple[str, float]] = {}
    """For each open task's id, the task's kind and the time when it was opened."""
    set_aside: int = 0
    has_labels: bool = False
    written_at: float = 0
    """When the row was written, in epoch seconds, or 0 if an earlier release wrote it."""
    waking: bool = False
    """Whether a request or a timer may have set the waiting run going. Such a run is in `RUNNING` too."""
    set_aside_calls: tuple[str, ...] = ()
    """The capability of each set-aside command."""

    @property
    def position(self) -> Position:
        at = self.written_at or datetime.fromisoformat(self.summary.submitted_at).timestamp()
        return Position(at, self.summary.run)

    @property
    def is_moving(self) -> bool:
        """Whether the run may have changed since the row was written."""
        return self.waking or self.summary.status == "running"


_DECODER = msgspec.json.Decoder(Entry)
decode = _DECODER.decode


@lru_cache(maxsize=4096)
def table_of(kind: str, name: str) -> str:
    """Returns the table of the runs with this principal, role, workflow or error. Names are hashed to fit a subject."""
    return f"lists.{kind}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}"


def viewer_tables(principal: str, roles: Sequence[str], with_tasks: bool = False) -> list[str]:
    """Returns the tables of a principal's own runs and of these roles' runs, or only of those that have open tasks."""
    suffix = "-tasks" if with_tasks else ""
    return [*(table_of(f"role{suffix}", role) for role in roles), table_of(f"principal{suffix}", principal)]


def tables_of(entry: Entry) -> list[str]:
    """Returns the tables that a row belongs in. The principal's table, from which `update` reads, is the last."""
    run = entry.summary
    return [
        ALL,
        OF_STATUS[run.status],
        *([RUNNING] if entry.waking else ()),
        *([NEEDS_ATTENTION] if entry.tasks or entry.set_aside else ()),
        *([table_of("workflow", run.workflow)] if run.workflow else ()),
        *([table_of("error", run.error)] if run.error else ()),
        *(viewer_tables(run.principal, run.roles, with_tasks=True) if entry.tasks else ()),
        *viewer_tables(run.principal, run.roles),
    ]


async def add(journal: Journal, summary: RunSummary, revision: str | None = None) -> None:
    """Adds a run that has just been submitted."""
    entry = msgspec.json.encode(Entry(replace(summary, revision=revision), written_at=journal.now()))
    await journal.tables.put_rows(summary.run, {ALL: entry, RUNNING: entry})


async def add_success(journal: Journal, summary: RunSummary) -> None:
    """Lists a run that has succeeded without ever waiting."""
    await _write(journal, Entry(summary, written_at=journal.now()), None)


async def update(journal: Journal, state: RunState, waking: bool = False) -> None:
    """Writes a run's row to the tables that it now belongs in, and deletes it from the others.

    With `waking`, a waiting run is listed among the running ones too, until the next update.
    """
    summary, inbox, old = views.summary(state), state.inbox, None
    # Most runs never wait or fail before they end, and so have no row to delete but the one in `RUNNING`.
    if state.stops > bool(state.finished) or state.tasks or inbox.was_set_aside or inbox.round or inbox.erased:
        own = await entry_of(journal, state.run, table_of("principal", summary.principal))
        old = own or await entry_of(journal, state.run)
    now, known = journal.now(), old.tasks if old else {}
    tasks = {task.id: known.get(task.id, (task.kind, now)) for task in views.open_tasks(state)}
    set_aside = [event for _, event in views.set_aside(state)]
    calls = tuple(event.capability for event in set_aside if event.capability)
    waking = summary.status == "waiting" and (waking or wakes_at(state) == 0)
    await _write(journal, Entry(summary, tasks, len(set_aside), labels.has_labels(state), now, waking, calls), old)


async def wake(journal: Journal, state: RunState) -> None:
    """Lists a waiting run among the running ones. Call it before a request is stored, so that later news undoes it."""
    if views.status(state) == "waiting":
        await update(journal, state, waking=True)


async def wake_if_due(journal: Journal, state: RunState) -> None:
    """Lists a run among the running ones if its wait is over. Only a timer tells the gateway of that."""
    due_at = wakes_at(state)
    is_due = due_at is not None and due_at < journal.now() + _TIMER_SKEW_S
    if not state.ended and (is_due or views.status(state) == "running"):
        await update(journal, state, waking=True)


async def _write(journal: Journal, entry: Entry, old: Entry | None) -> None:
    tables = tables_of(entry)
    values: dict[str, bytes | None] = {
        table: None for table in (RUNNING, *(tables_of(old) if old else ())) if table not in tables
    }
    await journal.tables.put_rows(entry.summary.run, values | dict.fromkeys(tables, msgspec.json.encode(entry)))


def wakes_at(state: RunState) -> float | None:
    """Returns when a waiting run next goes on by itself: 0 if that may be at any moment, and None if never."""
    paused = [state.steps[name] for name in state.paused]
    if any((step.name, step.turn) in state.inbox.blocked for step in paused):
        return 0
    watches = (watch for name in state.watching for watch in state.threads[name].watches.values())
    times = (
        *(step.until for step in paused),
        *(task.expires_at for task in views.open_tasks(state)),
        *(watch.armed.until for watch in watches if watch.fired_at is None),
    )
    return min(filter(None, times), default=None)


async def entry_of(journal: Journal, run: str, table: str = ALL) -> Entry | None:
    row = await journal.tables.get(table, run)
    return decode(row) if row else None


async def newest(
    journal: Journal,
    tables: str | Sequence[str],
    after: Position | None = None,
    first_page: int = PAGE,
    skims: str | None = None,
) -> AsyncIterator[Entry]:
    """Yields the entries of a table, or of several, most recently changed first, starting after a position.

    If `skims` names one of several tables, only the newest page of that one is read.
    """
    if isinstance(tables, str):
        async for entry in _from(journal, tables, after, first_page):
            yield entry
        return
    sources = [
        _skim(journal, table, after) if table == skims else _from(journal, table, after, first_page)
        for table in dict.fromkeys(tables)
    ]
    firsts = await asyncio.gather(*(anext(source, None) for source in sources))
    heads = {source: entry for source, entry in zip(sources, firsts, strict=True) if entry}
    seen = set()
    while heads:
        source = max(heads, key=lambda each: heads[each].position)
        if (entry := heads.pop(source)).summary.run not in seen:
            seen.add(entry.summary.run)
            yield entry
        if following := await anext(source, None):
            heads[source] = following


async def _skim(journal: Journal, table: str, after: Position | None) -> AsyncIterator[Entry]:
    for _, row in await journal.tables.page(table, PAGE):
        entry = decode(row)
        if after is None or entry.position < after:
            yield entry


async def _from(journal: Journal, table: str, after: Position | None, first_page: int) -> AsyncIterator[Entry]:
    """Yields one table's entries. If the table no longer has the row at `after`, it is read from its newest row."""
    anchor = await entry_of(journal, after.run, table) if after else None
    before = after.run if after and anchor and anchor.written_at in (after.at, 0) else None
    async for _, row in rows(journal, table, before, first_page):
        entry = decode(row)
        if before or after is None or entry.position < after:
            yield entry


async def rows(
    journal: Journal, table: str, before: str | None = None, first_page: int = PAGE
) -> AsyncIterator[tuple[str, bytes]]:
    """Yields (run, row) from any table that is keyed by run, newest first, starting after the run `before`."""
    size = min(first_page, _MAX_PAGE)
    page = await journal.tables.page(table, size, before)
    while True:
        for row in page:
            yield row
        if len(page) < size or not page:
            return
        size = min(max(2 * size, PAGE), _MAX_PAGE)
        page = await _following(journal, table, page, size)


async def _following(journal: Journal, table: str, page: list[tuple[str, bytes]], size: int) -> list[tuple[str, bytes]]:
    """Returns the page after `page`.

    A row moves to the front of its table when it changes, so paging continues from the last row of `page` that has not
    changed.
    """
    for run, row in reversed(page):
        following = await journal.tables.page(table, size, run)
        if await journal.tables.get(table, run) == row:
            return following
    return []
