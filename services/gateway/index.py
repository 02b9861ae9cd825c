"""The index: tables that list runs, from which `runs` and `tasks` are served.

The index only says which runs to look at. What is shown of a live run comes from the run's journal.
"""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from interlock.contracts.views import RunStatus, RunSummary
from interlock.journal.run import views
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal
from interlock.services.gateway import labels

# The tables' names. `ALL` lists every run. The others list the runs that would be slow to find in `ALL`.
ALL, LIVE, FAILED, NEEDS_ATTENTION = "runs", "live", "failed", "needy"
LIVE_STATUSES = ("running", "waiting")
_PAGE = 100


class Entry(Struct, frozen=True, omit_defaults=True):
    """One run's row in a table of the index."""

    summary: RunSummary
    tasks: dict[str, tuple[str, float]] = {}
    """For each open task's id, the task's kind and the time when it was opened."""
    set_aside: int = 0
    has_labels: bool = False
    written_at: int = 0
    """When the row was written, in epoch seconds, or 0 if an earlier release wrote it."""


_DECODER = msgspec.json.Decoder(Entry)


async def add(journal: Journal, summary: RunSummary) -> None:
    """Adds a run that has just been submitted."""
    entry = msgspec.json.encode(Entry(summary, written_at=int(journal.now())))
    await journal.tables.put_rows(summary.run, {ALL: entry, LIVE: entry})


async def add_success(journal: Journal, summary: RunSummary) -> None:
    """Lists a run that has succeeded, and was only ever in `ALL` and `LIVE`."""
    entry = msgspec.json.encode(Entry(summary, written_at=int(journal.now())))
    await journal.tables.put_rows(summary.run, {ALL: entry, LIVE: None})


async def update(journal: Journal, state: RunState) -> None:
    """Writes a run's row to the tables that it now belongs in, and deletes it from the others."""
    row = await journal.tables.get(NEEDS_ATTENTION, state.run) if state.tasks or state.inbox.was_set_aside else None
    known = _DECODER.decode(row).tasks if row else {}
    tasks = {task.id: known.get(task.id, (task.kind, journal.now())) for task in views.open_tasks(state)}
    set_aside = 0 if state.ended else len(state.inbox.set_aside)
    entry = Entry(views.summary(state), tasks, set_aside, labels.has_labels(state), int(journal.now()))
    belongs = {ALL: True, LIVE: not state.ended}
    # Most runs never enter `FAILED` or `NEEDS_ATTENTION`, so a delete from those tables is usually skipped.
    if entry.summary.status == "failed" or state.inbox.round:
        belongs[FAILED] = entry.summary.status == "failed"
    if row or tasks or entry.set_aside:
        belongs[NEEDS_ATTENTION] = bool(tasks or entry.set_aside)
    data = msgspec.json.encode(entry)
    await journal.tables.put_rows(state.run, {table: data if wanted else None for table, wanted in belongs.items()})


def table_for(status: RunStatus | None) -> str:
    """Returns the smallest table that lists every run with this status."""
    return {"running": LIVE, "waiting": LIVE, "failed": FAILED}.get(status or "", ALL)


async def entry_of(journal: Journal, run: str) -> Entry | None:
    row = await journal.tables.get(ALL, run)
    return _DECODER.decode(row) if row else None


async def newest(
    journal: Journal, table: str, before: str | None = None, first_page: int = _PAGE
) -> AsyncIterator[Entry]:
    """Yields a table's entries, most recently changed first, starting after the run `before`."""
    async for _, row in rows(journal, table, before, first_page):
        yield _DECODER.decode(row)


async def rows(
    journal: Journal, table: str, before: str | None = None, first_page: int = _PAGE
) -> AsyncIterator[tuple[str, bytes]]:
    """Yields (run, row) from any table that is keyed by run, newest first, starting after the run `before`."""
    size = min(first_page, 1000)
    page = await journal.tables.page(table, size, before)
    while True:
        for row in page:
            yield row
        if len(page) < size or not page:
            return
        size = max(size, _PAGE)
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
