"""A read that the planner makes itself is bound by all that binds one from a queue."""

import asyncio

import pytest

from interlock.contracts import Context
from interlock.contracts.events import Finished, Invoke
from interlock.journal.runs import Runs
from interlock.services.commit.attest import Attest
from tests.support.workshop import until

TWO_READS = """
- {id: a, call: look, with: {n: 1}}
- {id: b, call: look, with: {n: "${a}"}}
- end: "${b}"
"""


@pytest.fixture
def look(shop):
    """A read that lasts until `open` is set."""

    class Look:
        open, inside, most, calls = asyncio.Event(), 0, 0, 0

    @shop.tools.read("look")
    async def _look(n: int) -> int:
        Look.calls, Look.inside = Look.calls + 1, Look.inside + 1
        Look.most = max(Look.most, Look.inside)
        try:
            await Look.open.wait()
        finally:
            Look.inside -= 1
        return n + 1

    return Look


async def fused(shop, run):
    events = [message.event for message in (await (await shop.client()).journal(run)).messages()]
    return [event.lease is not None for event in events if isinstance(event, Invoke)]


@pytest.mark.parametrize("fuse", [True, False])
async def test_fusion_changes_the_records_and_not_the_result(shop, look, fuse):
    shop.settings["workers"] = {"fuse": fuse}
    look.open.set()
    run = await shop.run(TWO_READS)
    assert (run.output, look.calls, await fused(shop, run.run)) == (3, 2, [fuse, fuse])
    assert (await (await shop.client()).audit(run.run)).ok


async def test_a_cancel_does_not_wait_for_the_read(shop, look):
    await shop.run(TWO_READS, id="r", detach=True)
    await until(lambda: look.inside)
    assert (await (await shop.client()).cancel("r")).status == "cancelled"
    look.open.set()
    await shop.close()
    assert (look.calls, await fused(shop, "r")) == (1, [True])


async def test_the_time_budget_ends_a_run_during_the_read(shop, look):
    await shop.run(
        TWO_READS.replace("{n: 1}", "{n: 1}, timeout: 1d"), id="r", detach=True, telemetry={"budget": {"time": "1h"}}
    )
    await until(lambda: look.inside)
    shop.skip(3601)
    assert (await shop.ends("r")).error.code == "budget_exceeded"
    look.open.set()
    await shop.close()
    assert (look.calls, await fused(shop, "r")) == (1, [True])


async def test_fused_and_queued_reads_share_one_limit(shop, look):
    shop.settings["workers"] = {"concurrency": 2}
    runs = [(await shop.run(TWO_READS, detach=True)).run for _ in range(8)]

    async def some_are_queued():
        return any([False in await fused(shop, run) for run in runs])

    await until(some_are_queued)
    look.open.set()
    assert [(await shop.ends(run)).output for run in runs] == [3] * 8
    assert (look.most, look.calls) == (2, 16)


async def test_long_fused_runs_leave_room_for_others(shop):
    shop.settings["workers"] = {"concurrency": 2}
    stop, begun = asyncio.Event(), set()

    @shop.tools.read("tick")
    async def tick(ctx: Context) -> bool:
        begun.add(ctx.run)
        await asyncio.sleep(0.005)
        return stop.is_set()

    endless = """
    - {id: done, call: tick}
    - {while: "!done", max: 10000, do: [{id: again, call: tick, writes: done}]}
    - end: 1
    """
    runs = [(await shop.run(endless, detach=True)).run for _ in range(4)]
    await until(lambda: len(begun) == 4)
    assert (await shop.run("- end: 2")).output == 2
    assert [(await (await shop.client()).show(run)).status for run in runs] == ["running"] * 4
    stop.set()
    assert [(await shop.ends(run)).output for run in runs] == [1] * 4


async def test_a_run_whose_end_is_delivered_again_is_attested_once(shop):
    await shop.run("- end: 1", id="r", detach=True)
    await shop.ends("r")
    messages = list((await (await shop.client()).journal("r")).messages())
    runs = Runs(shop.journal)
    runs.begin(messages[0])
    async with runs.hold("r", 1, or_later=True) as as_before_it:
        for message in messages[1:-1]:
            as_before_it.read(message.record, message)
    assert isinstance(messages[-2].event, Finished)
    assert not (await Attest(shop.journal, runs, None)(messages[-2], False)).events
