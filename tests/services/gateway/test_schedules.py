"""Gateways that fire schedules on one journal, by a clock that the test moves."""

import asyncio
import logging
import time

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.gateway.schedule_timer import ScheduleTimer
from tests.support.engine import spec

HOUR = 3600
ECHO = spec("- end: ${n}", inputs={"n": {"schema": {"type": "integer"}}})
WAITS = spec("[{id: go, wait: {signal: go}}, {end: 1}]", inputs={"n": {}})


class Gateways:
    def __init__(self, engine, connect):
        self.engine, self.connect, self.now = engine, connect, time.time() // HOUR * HOUR + 60

    async def start(self, **options):
        """Returns a client whose gateway has this definition of the schedule, and has seen it."""
        entry = {"workflow": "trial", "cron": "0 * * * *", "as": "bot", "inputs": {"n": 1}} | options
        self.engine.settings["schedules"] = {"hourly": entry}
        client = await self.connect("admin")
        client.gateway = client._opened[0].gateway
        client.gateway.schedules.journal.now = lambda: self.now
        self.now += 1
        client.timer = ScheduleTimer(client.gateway.schedules)
        await self.fire(client)
        return client

    async def fire(self, *clients, after_s=0):
        async def until_idle(client):
            while not await client.timer.fire_due():
                pass

        self.now += after_s
        await asyncio.gather(*map(until_idle, clients))


@pytest.fixture
def gateways(engine, connect):
    return Gateways(engine, connect)


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("interlock"), "propagate", True)
    caplog.set_level(logging.INFO, "interlock")
    return caplog


async def outcomes(client):
    [view] = await client.schedules()
    return [tick.outcome for tick in reversed(view.recent)]


async def test_three_gateways_start_one_run_for_each_tick(gateways):
    clients = [await gateways.start(overlap="allow") for _ in range(3)]
    client = clients[0]
    await client.publish(ECHO)
    for _ in range(4):
        await gateways.fire(*clients, after_s=HOUR)
    [view] = await client.schedules()
    runs = [run.run for run in await client.runs(labels={"schedule": "hourly"})]
    assert runs == [tick.run for tick in view.recent]
    assert len(runs) == len(await client.runs()) == 4
    assert (view.served, view.last.at[13:]) == (True, ":00:00.000Z")
    done = await client.wait(runs[0])
    assert (done.output, done.principal, done.labels) == (1, "bot", {"schedule": "hourly"})
    assert (await client.schedules())[0].last.status == "succeeded"


@pytest.mark.parametrize(
    ("has_submitted", "down_s", "outcome"), [(False, 3, "started"), (True, 900, "started"), (False, 900, "missed")]
)
async def test_another_gateway_finishes_the_claim_of_one_that_died(gateways, has_submitted, down_s, outcome):
    dying, other = [await gateways.start(catch_up="10m") for _ in range(2)]
    await other.publish(ECHO)
    submit = dying.gateway.schedules._submit

    async def die(caller, request):
        if has_submitted:
            await submit(caller, request)
        raise asyncio.CancelledError

    dying.gateway.schedules._submit = die
    with pytest.raises(asyncio.CancelledError):
        await gateways.fire(dying, after_s=HOUR)
    assert await outcomes(other) == []
    await gateways.fire(other, after_s=down_s)
    assert await outcomes(other) == [outcome]
    assert len(await other.runs()) == (outcome == "started")


async def test_during_a_rollout_only_the_newest_definition_fires(gateways):
    old, new = await gateways.start(overlap="allow"), await gateways.start(cron="30 * * * *", inputs={"n": 2})
    await old.publish(ECHO)
    for _ in range(2):
        await gateways.fire(new, old, after_s=HOUR / 2)
    [run] = await old.runs()
    assert (run.run[-5:], (await old.wait(run.run)).output) == ("3000Z", 2)
    await new.timer.withdraw()
    await gateways.fire(old)
    await gateways.fire(old, after_s=HOUR)
    assert sorted(each.run[-5:] for each in await old.runs()) == ["0000Z", "3000Z"]


async def test_a_refused_tick_and_bad_inputs_are_shown_and_logged(gateways, logged):
    client = await gateways.start(inputs={"n": "one"})
    assert "there is no workflow 'trial'; publish it" in (await client.schedules())[0].problem
    async with client.timer.running():
        assert "a schedule cannot start runs" in logged.messages
    await gateways.fire(client, after_s=HOUR)
    last = (await client.schedules())[0].last
    assert (last.outcome, last.error, last.run) == ("refused", "not_found", None)
    assert "trial" in last.reason
    [record] = [each for each in logged.records if each.levelname == "ERROR"]
    assert (record.schedule, record.code, record.reason) == ("hourly", "not_found", last.reason)
    with pytest.raises(InterlockError, match="trial"):
        await client.run_schedule("hourly")

    await client.publish(ECHO)
    assert (await client.schedules())[0].problem is None
    await gateways.fire(client, after_s=HOUR)
    await client.wait((await client.schedules())[0].last.run)
    last = (await client.schedules())[0].last
    assert (last.status, last.error) == ("failed", "invalid_input")


async def test_overlap_pause_and_run_now(gateways):
    client = await gateways.start()
    await client.publish(WAITS)
    paused = await client.pause_schedule("hourly")
    assert (paused.paused_by, paused.next) == ("admin", None)
    await gateways.fire(client, after_s=HOUR)
    first = await client.run_schedule("hourly", id="once")
    assert (first.status, first.principal) == ("waiting", "bot")
    assert (await client.run_schedule("hourly", id="once")).run == first.run
    with pytest.raises(InterlockError, match="has not ended"):
        await client.run_schedule("hourly")
    assert (await client.resume_schedule("hourly")).last.by == "admin"
    await gateways.fire(client)
    await gateways.fire(client, after_s=HOUR)
    await client.signal(first.run, "go")
    await gateways.fire(client, after_s=HOUR)
    assert await outcomes(client) == ["started", "skipped", "started"]


async def test_who_may_see_and_control_a_schedule(gateways):
    admin = await gateways.start()
    bot, rival, examiner = map(admin.acting_as, ("bot", "rival", "examiner"))
    assert [len(await each.schedules()) for each in (admin, bot, examiner, rival)] == [1, 1, 1, 0]

    async def refusal(request):
        with pytest.raises(InterlockError) as refused:
            await request
        return refused.value.code

    for client in (rival, examiner):
        for method in (client.pause_schedule, client.resume_schedule, client.run_schedule):
            assert await refusal(method("hourly")) == "forbidden"
    await bot.pause_schedule("hourly")
    assert (await bot.resume_schedule("hourly")).paused_by is None
    await admin.pause_schedule("hourly")
    assert (await bot.pause_schedule("hourly")).paused_by == "admin"
    assert await refusal(bot.resume_schedule("hourly")) == "forbidden"
    assert await refusal(admin.pause_schedule("hourly.*")) == "not_found"
    assert await refusal(rival.run(ECHO, {"n": 1}, id="hourly--20990101T000000Z")) == "invalid_request"


async def test_a_lasting_fault_is_logged_once_a_minute(gateways, logged, monkeypatch):
    client = await gateways.start()

    async def refuse(*_):
        raise InterlockError("unavailable", "this journal is closed")

    monkeypatch.setattr(client.gateway.schedules, "fire", refuse)
    for _ in range(7):
        await gateways.fire(client, after_s=10)
    assert logged.messages.count("schedules must wait") == 2
