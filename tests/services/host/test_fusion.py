"""A fused read obeys the same cancels, budgets and limits as a read from a queue."""

import asyncio

import pytest

from interlock.contracts import Context
from interlock.contracts.errors import Unavailable
from interlock.contracts.events import Finished, Invoke, Signalled, Verified
from interlock.journal import attestation
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Origin
from interlock.services.commit.attest import Attest
from interlock.services.gateway import index
from tests.support.engine import until

TWO_READS = """
- {id: a, call: look, with: {n: 1}}
- {id: b, call: look, with: {n: "${a}"}}
- end: "${b}"
"""


@pytest.fixture
def look(engine):
    """A read that lasts until `open` is set."""

    class Look:
        open, inside, most, calls = asyncio.Event(), 0, 0, 0

    @engine.tools.read("look")
    async def _look(n: int) -> int:
        Look.calls, Look.inside = Look.calls + 1, Look.inside + 1
        Look.most = max(Look.most, Look.inside)
        try:
            await Look.open.wait()
        finally:
            Look.inside -= 1
        return n + 1

    return Look


async def fused(engine, run):
    events = [message.event for message in (await (await engine.client()).journal(run)).messages()]
    return [event.lease is not None for event in events if isinstance(event, Invoke)]


@pytest.mark.parametrize("fuse", [True, False])
async def test_fusion_changes_the_records_and_not_the_result(engine, look, fuse):
    engine.settings["workers"] = {"fuse": fuse}
    look.open.set()
    run = await engine.run(TWO_READS)
    assert (run.output, look.calls, await fused(engine, run.run)) == (3, 2, [fuse, fuse])
    assert (await (await engine.client()).audit(run.run)).ok


async def test_a_cancel_does_not_wait_for_the_read(engine, look):
    await engine.run(TWO_READS, id="r", detach=True)
    await until(lambda: look.inside)
    assert (await (await engine.client()).cancel("r")).status == "cancelled"
    look.open.set()
    await engine.close()
    assert (look.calls, await fused(engine, "r")) == (1, [True])


@pytest.mark.parametrize("lanes_exclude", [True, False])
async def test_a_signal_that_another_planner_let_go_still_wakes_the_run(engine, look, lanes_exclude):
    await engine.client()
    journal, append = engine.journal, engine.journal.append

    async def signal_first(sender, queue, origin, events, *args, **options):
        """Stores a signal just before the read's answer. This process gets no delivery of it."""
        if any(isinstance(event, Verified) for event in events):
            journal.append = append
            submitted, *_ = await journal.read_fresh(journal.history("r"))
            await append("gateway", None, Origin("r"), [Signalled("bot", "go", 7, "s")], submitted.sequence)
        return await append(sender, queue, origin, events, *args, **options)

    journal.append, journal.storage.lanes_exclude = signal_first, lanes_exclude
    look.open.set()
    steps = "[{id: a, call: look, with: {n: 1}}, {id: w, wait: {signal: go}}, {end: '${w}'}]"
    await engine.run(steps, id="r", detach=True)
    assert (await engine.ends("r")).output == 7
    assert (await fused(engine, "r"))[0]


async def test_the_time_budget_ends_a_run_during_the_read(engine, look):
    await engine.run(
        TWO_READS.replace("{n: 1}", "{n: 1}, timeout: 1d"), id="r", detach=True, telemetry={"budget": {"time": "1h"}}
    )
    await until(lambda: look.inside)
    engine.skip(3601)
    assert (await engine.ends("r")).error.code == "budget_exceeded"
    look.open.set()
    await engine.close()
    assert (look.calls, await fused(engine, "r")) == (1, [True])


async def test_fused_and_queued_reads_share_one_limit(engine, look):
    engine.settings["workers"] = {"concurrency": 2}
    runs = [(await engine.run(TWO_READS, detach=True)).run for _ in range(8)]

    async def some_are_queued():
        return any([False in await fused(engine, run) for run in runs])

    await until(some_are_queued)
    look.open.set()
    assert [(await engine.ends(run)).output for run in runs] == [3] * 8
    assert (look.most, look.calls) == (2, 16)


async def test_long_fused_runs_leave_room_for_others(engine):
    engine.settings["workers"] = {"concurrency": 2}
    stop, begun = asyncio.Event(), set()

    @engine.tools.read("tick")
    async def tick(ctx: Context) -> bool:
        begun.add(ctx.run)
        await asyncio.sleep(0.005)
        return stop.is_set()

    endless = """
    - {id: done, call: tick}
    - {while: "!done", max: 10000, do: [{id: again, call: tick, writes: done}]}
    - end: 1
    """
    runs = [(await engine.run(endless, detach=True)).run for _ in range(4)]
    await until(lambda: len(begun) == 4)
    assert (await engine.run("- end: 2")).output == 2
    assert [(await (await engine.client()).show(run)).status for run in runs] == ["running"] * 4
    stop.set()
    assert [(await engine.ends(run)).output for run in runs] == [1] * 4


async def test_a_run_whose_end_is_delivered_again_is_attested_once(engine):
    await engine.run("- end: 1", id="r", detach=True)
    await engine.ends("r")
    messages = list((await (await engine.client()).journal("r")).messages())
    runs = RunCache(engine.journal)
    runs.begin(messages[0])
    async with runs.hold("r", 1, or_later=True) as cached:
        for message in messages[1:-1]:
            cached.read(message.record, message)
    assert isinstance(messages[-2].event, Finished)
    assert not (await Attest(engine.journal, runs, None)(messages[-2], False)).events
    assert len(await engine.journal.read_fresh(engine.journal.history("r"))) == len(messages)


@pytest.mark.parametrize(
    ("steps", "sections", "is_fused"),
    [("- end: 1", {}, True), ("- fail: no", {}, False), ("- end: 1", {"telemetry": {"retention": "1d"}}, False)],
)
async def test_only_the_end_of_a_success_with_no_retention_is_fused(engine, steps, sections, is_fused):
    await engine.run(steps, id="r", **sections)
    *_, finished, _ = (await (await engine.client()).journal("r")).messages()
    assert (finished.event.lease is not None) == is_fused


@pytest.mark.parametrize(("owner", "function"), [(attestation, "sign"), (index, "update")])
async def test_a_fused_end_that_meets_a_fault_goes_to_its_queue(engine, monkeypatch, owner, function):
    def fail_once(*_):
        monkeypatch.undo()
        raise Unavailable("not now")

    await engine.client()
    monkeypatch.setattr(owner, function, fail_once)
    assert (await engine.run("- end: 1", id="r")).output == 1
    await until(lambda: index.entry_of(engine.journal, "r", index.OF_STATUS["succeeded"]))
    assert getattr(owner, function) is not fail_once
    report = await (await engine.client()).audit("r")
    assert (report.ok, report.unattested) == (True, 0)
