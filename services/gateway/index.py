"""The list of runs. It only says where to look: what is shown of a run that may still move comes from its journal."""

import asyncio

import msgspec

from interlock.contracts.views import RunSummary
from interlock.journal import views
from interlock.journal.state import RunState
from interlock.journal.store import Journal

_LIVE, _ENDED = "live", "runs"


async def enter(journal: Journal, summary: RunSummary) -> None:
    await journal.port.put(_LIVE, summary.run, msgspec.json.encode(summary))


async def update(journal: Journal, state: RunState) -> None:
    summary = views.summary(state)
    if not state.ended:
        await enter(journal, summary)
        return
    await journal.port.put(_ENDED, state.run, msgspec.json.encode(summary))
    await journal.port.delete(_LIVE, state.run)


async def live(journal: Journal) -> list[RunSummary]:
    """Oldest first."""
    return _sorted(await journal.port.scan(_LIVE))


async def everything(journal: Journal) -> list[RunSummary]:
    # In this order, a run that ends between the two reads is in both, not in neither.
    moving, ended = await asyncio.gather(journal.port.scan(_LIVE), journal.port.scan(_ENDED))
    return _sorted(ended | moving)


def _sorted(rows: dict[str, bytes]) -> list[RunSummary]:
    summaries = (msgspec.json.decode(row, type=RunSummary) for row in rows.values())
    return sorted(summaries, key=lambda each: (each.submitted_at, each.run))
