import msgspec
import pytest

from interlock.contracts.views import RunSummary
from interlock.services.gateway import index


def row(run, status="waiting"):
    summary = RunSummary(run=run, workflow="w", status=status, principal="bot", submitted_at="")
    return msgspec.json.encode(index.Entry(summary))


@pytest.mark.parametrize("moves", [True, False])
async def test_a_list_is_read_whole_though_the_row_that_ends_a_page_changes(shop, moves):
    await shop.client()
    port, found = shop.journal.port, []
    for run in map(str, range(9)):
        await port.put(index.NEEDY, run, row(run))
    async for entry in index.newest(shop.journal, index.NEEDY, first_page=3):
        found.append(run := entry.summary.run)
        if len(found) == 3:
            await (port.put(index.NEEDY, run, row(run, "running")) if moves else port.delete(index.NEEDY, run))
    assert found == list("876543210")
    await shop.close()
