"""Detached runs on an embedded journal."""

import asyncio

from interlock.journal import catalog, routing
from interlock.services.client import Client
from tests.support.engine import spec, until

ASKS = spec("""
    - {id: sure, ask: {role: finance, question: "Sure?"}, schema: {type: boolean}}
    - end: "${sure}"
    """)


async def reaches(client, run, status):
    async def there():
        return (await client.show(run)).status == status

    await until(there, 20)


async def test_a_detached_run_moves_while_its_client_is_open(engine):
    async with Client(engine.project(), principal="bot") as client:
        assert (await client.run(ASKS, id="r", detach=True)).status == "running"
        await reaches(client, "r", "waiting")
    async with Client(engine.project(), principal="boss") as client:
        await client.answer("r.1", True, detach=True)
        await reaches(client, "r", "succeeded")


async def test_runs_move_though_more_keep_coming(engine):
    async with Client(engine.project(), principal="bot") as client, asyncio.timeout(20):
        await client.run(ASKS, id="r", detach=True)
        while (await client.show("r")).status == "running":
            await client.run(ASKS, detach=True)
            await asyncio.sleep(0.05)
        assert (await client.show("r")).status == "waiting"


async def test_a_client_that_is_closed_at_once_or_told_not_to_host_starts_nothing(engine):
    async with Client(engine.project(), principal="bot") as client:
        await client.run(ASKS, id="r", detach=True)
    async with Client(engine.project(), principal="bot", host_detached=False) as client:
        await client.run(ASKS, detach=True)
        await asyncio.sleep(0.6)
        assert len((await client.journal("r")).records) == 1


async def test_a_client_leaves_its_detached_runs_to_a_live_worker_and_takes_over_when_that_goes(engine):
    journal = await engine.project().open_journal()
    await catalog.announce_presence(journal, "other", [routing.PLAN])
    async with Client(engine.project(), principal="bot") as client:
        await client.run(ASKS, id="r", detach=True)
        await asyncio.sleep(0.6)
        assert len((await client.journal("r")).records) == 1
        await catalog.withdraw_presence(journal, "other")
        await reaches(client, "r", "waiting")
    await journal.storage.close()
