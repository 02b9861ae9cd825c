"""The lists of runs and tasks. They say where to look: what is shown of a live run comes from its journal."""

import asyncio
from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from interlock.contracts.views import RunStatus, RunSummary
from interlock.journal.run import views
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal

# Every run; and the few kinds that would be slow to find among them.
ALL, LIVE, FAILED, NEEDS_ATTENTION = "runs", "live", "failed", "needy"
_PAGE = 100


class Entry(Struct, frozen=True, omit_defaults=True):
    summary: RunSummary
    tasks: dict[str, tuple[str, float]] = {}
    """The kind of each open task, and when it was opened."""
    set_aside: int = 0


_DECODER = msgspec.json.Decoder(Entry)


async def enter(journal: Journal, summary: RunSummary) -> None:
    entry = msgspec.json.encode(Entry(summary))
    await asyncio.gather(*(journal.tables.put(table, summary.run, entry) for table in (ALL, LIVE)))


async def update(journal: Journal, state: RunState) -> None:
    row = await journal.tables.get(NEEDS_ATTENTION, state.run)
    known = _DECODER.decode(row).tasks if row else {}
    tasks = {task.id: known.get(task.id, (task.kind, journal.now())) for task in views.open_tasks(state)}
    entry = Entry(views.summary(state), tasks, 0 if state.ended else len(state.inbox.set_aside))
    belongs = {ALL: True, LIVE: not state.ended}
    # Most runs never enter these two, and need not be deleted from them.
    if entry.summary.status == "failed" or state.inbox.round:
        belongs[FAILED] = entry.summary.status == "failed"
    if row or tasks or entry.set_aside:
        belongs[NEEDS_ATTENTION] = bool(tasks or entry.set_aside)
    tables, data = journal.tables, msgspec.json.encode(entry)
    await asyncio.gather(
        *(
            tables.put(table, state.run, data) if wanted else tables.delete(table, state.run)
            for table, wanted in belongs.items()
        )
    )


def table_for(status: RunStatus | None) -> str:
    return {"running": LIVE, "waiting": LIVE, "failed": FAILED}.get(status or "", ALL)


async def newest(
    journal: Journal, table: str, before: str | None = None, first_page: int = _PAGE
) -> AsyncIterator[Entry]:
    """Those that changed last come first."""
    size = min(first_page, 1000)
    page = await journal.tables.page(table, size, before)
    while True:
        for _, row in page:
            yield _DECODER.decode(row)
        if len(page) < size or not page:
            return
        size = max(size, _PAGE)
        page = await _following(journal, table, page, size)


async def _following(journal: Journal, table: str, page: list[tuple[str, bytes]], size: int) -> list[tuple[str, bytes]]:
    """A row that has changed since it was read is no longer in its place, so this goes on from one that has not."""
    for run, row in reversed(page):
        following = await journal.tables.page(table, size, run)
        if await journal.tables.get(table, run) == row:
            return following
    return []
