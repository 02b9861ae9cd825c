import msgspec
import pytest

from interlock.contracts.views import RunSummary
from interlock.services.gateway import index


def row(run, status="waiting"):
    summary = RunSummary(run=run, workflow="w", status=status, principal="bot", submitted_at="")
    return msgspec.json.encode(index.Entry(summary))


@pytest.mark.parametrize("moves", [True, False])
async def test_a_list_is_read_whole_though_the_row_that_ends_a_page_changes(engine, moves):
    await engine.client()
    storage, found = engine.journal.storage, []
    for run in map(str, range(9)):
        await storage.put(index.NEEDS_ATTENTION, run, row(run))
    async for entry in index.newest(engine.journal, index.NEEDS_ATTENTION, first_page=3):
        found.append(run := entry.summary.run)
        if len(found) == 3:
            await (
                storage.put(index.NEEDS_ATTENTION, run, row(run, "running"))
                if moves
                else storage.delete(index.NEEDS_ATTENTION, run)
            )
    assert found == list("876543210")
    await engine.close()
