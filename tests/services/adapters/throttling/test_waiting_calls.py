"""Throttles in one process, counted at the provider. A test moves the clock to end a rate's period."""

import asyncio
import threading

import pytest

from interlock.contracts import events as e
from interlock.contracts.values import canonical_digest
from interlock.journal.data_keys import DataKeys
from interlock.services.adapters.throttling import buckets, claims, lines
from interlock.services.host.observability.throttle_metrics import ThrottleMetrics
from tests.services.adapters.http_provider import serving
from tests.services.adapters.test_http_tools import FIND, notes
from tests.support.bank import Bank
from tests.support.engine import until
from tests.support.providers import Says

PAY = """
- {id: paid, effect: pay, with: {to: "${to}", amount: 1}, key: "${key}", rollback: none, timeout: 10m}
- end: "${paid}"
"""
LOOK = '- {id: seen, call: look, with: {at: "${at}"}, timeout: %s}\n- end: "${seen}"'
ONE_PER_PAYEE = {"capability": "pay", "concurrency": 1, "per": "args.to"}


@pytest.fixture(autouse=True)
def _lines_notice_the_moved_clock(monkeypatch):
    monkeypatch.setattr(lines, "_LONGEST_POLL_S", 0.02)


@pytest.fixture
def looks(engine):
    seen = []

    @engine.tools.read("look")
    async def look(at: str) -> str:
        seen.append(at)
        return at

    return seen


def pay(engine, to, key):
    return engine.run(PAY, {"to": to, "key": key}, id=key, detach=True)


def throttled(engine, run):
    return engine.reaches(run, lambda shown: any("throttle" in each for each in shown.waiting_for))


async def behind_a_payment(engine, *keys):
    """Leaves a payment to `a` running, and one for each key waiting behind it."""
    bank = Bank(engine.tools)
    bank.script = ["hang"]
    engine.settings["throttle"] = [ONE_PER_PAYEE]
    await pay(engine, "a", "first")
    await until(lambda: bank.calls)
    for key in keys:
        await pay(engine, "a", key)
        await throttled(engine, key)
    return bank


async def test_waiting_calls_are_shown_go_in_order_and_hold_up_nobody_else(engine):
    engine.settings["workers"] = {"concurrency": 2}
    keys = [f"k{n}" for n in range(5)]
    bank = await behind_a_payment(engine, *keys)
    shown = await throttled(engine, "k0")
    assert shown.waiting_for == ("the throttle pay 1 at a time per args.to (paid)",)
    assert (shown.status, shown.effects[0].state) == ("running", "previewed")

    await pay(engine, "b", "other")
    assert (await engine.ends("other")).status == "succeeded"
    metrics = ThrottleMetrics((await engine.client())._opened[0]._host.throttles, ["pay"])
    assert [family.samples[0].value for family in metrics.collect()] == [5, 0, 0]

    bank.release.set()
    for key in keys:
        shown = await engine.ends(key)
        assert (shown.status, shown.steps[0].attempts, shown.waiting_for) == ("succeeded", 1, ())
        assert (await (await engine.client()).audit(key)).ok
    assert [key for *_, key in bank.log] == ["other", "first", *keys]
    waiting, waits, seconds = (family.samples[0].value for family in metrics.collect())
    assert (waiting, waits, seconds > 0) == (0, 5, True)


async def test_a_waiting_call_that_is_cancelled_is_never_sent(engine):
    bank = await behind_a_payment(engine, "dropped", "next")
    cancelled = await (await engine.client()).cancel("dropped")
    assert (cancelled.status, cancelled.effects[0].state) == ("cancelled", "not_applied")
    bank.release.set()
    await engine.ends("next")
    assert [key for *_, key in bank.log] == ["first", "next"]


async def test_a_waiting_call_that_is_interrupted_is_never_sent(engine):
    bank = await behind_a_payment(engine)
    steps = """
    - try: [{id: paid, effect: pay, with: {to: a, amount: 1}, key: dropped, rollback: none}]
      interrupt: {signal: stop}
      catch: [{then: [{end: stopped}]}]
    - end: paid
    """
    await engine.run(steps, id="dropped", detach=True)
    await throttled(engine, "dropped")
    await pay(engine, "a", "next")
    await throttled(engine, "next")
    assert (await (await engine.client()).signal("dropped", "stop")).output == "stopped"
    bank.release.set()
    await engine.ends("next")
    assert [key for *_, key in bank.log] == ["first", "next"]


async def test_a_cancelled_holder_keeps_its_place_until_its_call_ends(engine):
    bank = await behind_a_payment(engine, "next")
    await (await engine.client()).cancel("first", detach=True)
    await pay(engine, "b", "other")
    await engine.ends("other")
    assert bank.calls == 2
    bank.release.set()
    assert (await engine.ends("next")).status == "succeeded"


async def test_a_call_with_no_answer_keeps_its_place_while_the_provider_could_be_working(engine):
    bank = Bank(engine.tools, settles_within="10m")
    bank.script = ["lose reply"]
    engine.settings["throttle"] = [ONE_PER_PAYEE]
    await pay(engine, "a", "first")
    await engine.ends("first")
    engine.skip(15 * 60)
    await pay(engine, "a", "next")
    await throttled(engine, "next")
    assert bank.calls == 1
    engine.skip(6 * 60)
    assert (await engine.ends("next")).status == "succeeded"


async def test_the_permit_that_a_killed_worker_would_leave_outlasts_its_call(engine):
    bank = Bank(engine.tools, settles_within="5m")
    bank.script = ["hang"]
    engine.settings["throttle"] = [ONE_PER_PAYEE]
    await pay(engine, "a", "first")
    await until(lambda: bank.calls)
    [row], now = (await engine.journal.tables.scan(lines.TABLE)).values(), engine.now()
    bank.release.set()
    rival = buckets.Share("rival", {}, (), [buckets.Request(0, now, now + 3600)])
    assert [buckets.take(buckets.decode(row), 1, rival, now + minutes * 60)[1] for minutes in (14.9, 15.2)] == [0, 1]


async def test_a_thread_that_outlives_its_timeout_keeps_its_place(engine):
    release, seen = threading.Event(), []

    @engine.tools.read("look")
    def look(at: str) -> str:
        seen.append(at)
        release.wait(60)
        return at

    engine.settings["throttle"] = [{"capability": "look", "concurrency": 1}]
    try:
        assert (await engine.run(LOOK % "50ms, retry: {attempts: 1}", {"at": "slow"})).status == "failed"
        await engine.run(LOOK % "1m", {"at": "next"}, id="next", detach=True)
        await throttled(engine, "next")
        assert seen == ["slow"]
    finally:
        release.set()
    assert (await engine.ends("next")).output == "next"


async def test_a_wait_outlasts_the_steps_timeout_and_a_restart(engine, looks):
    engine.settings["throttle"] = [{"capability": "lo*", "rate": "1/h"}]
    await engine.run(LOOK % "5s", {"at": "first"})
    for name in ("dropped", "next"):
        await engine.run(LOOK % "5s", {"at": name}, id=name, detach=True)
        await throttled(engine, name)
    await (await engine.client()).cancel("dropped")
    await engine.close()
    engine.skip(1800)
    await engine.run(LOOK % "5s", {"at": "last"}, id="last", detach=True)
    await throttled(engine, "last")
    assert looks == ["first"]
    engine.skip(1801)
    shown = await engine.ends("next")
    assert (shown.output, shown.steps[0].attempts, looks) == ("next", 1, ["first", "next"])


async def test_calls_for_which_a_line_has_no_room_come_back(engine, looks, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LENGTH", 1)
    engine.settings["throttle"] = [{"capability": "look", "rate": "1/h"}]
    for name in "abcd":
        await engine.run(LOOK % "5s", {"at": name}, id=name, detach=True)
        await (engine.ends(name) if name == "a" else throttled(engine, name))
    for count in (2, 3, 4):
        engine.skip(3601)
        await until(lambda count=count: len(looks) == count)
        await engine.ends(looks[-1])
    assert sorted(looks) == list("abcd")


async def test_a_model_and_an_agents_tool_calls_wait(engine, model, looks):
    engine.settings["throttle"] = [{"capability": "look", "rate": "1/h"}, {"capability": "llm", "rate": "1/d"}]
    model.says(Says(calls=[("look", {"at": "x"}), ("look", {"at": "y"})]), "done")
    steps = '- {id: said, agent: {model: llm, prompt: Look, tools: [look]}}\n- end: "${said}"'
    await engine.run(steps, id="r", detach=True)
    assert (await throttled(engine, "r")).waiting_for == ("the throttle look 1/h (said)",)
    assert looks == ["x"]
    engine.skip(3601)
    await engine.reaches("r", lambda shown: shown.waiting_for == ("the throttle llm 1/d (said)",))
    assert (looks, len(model.requests)) == (["x", "y"], 1)
    engine.skip(86400)
    assert ((await engine.ends("r")).output, len(model.requests)) == ("done", 2)


@pytest.mark.parametrize(("previews", "sent"), [(True, 0), (False, 1)])
async def test_a_rate_counts_previews_unless_told_not_to(engine, previews, sent):
    bank = Bank(engine.tools)
    engine.settings["throttle"] = [{"capability": "pay", "rate": "2/h", "previews": previews}]
    await pay(engine, "a", "r")
    await (engine.ends("r") if sent else throttled(engine, "r"))
    assert bank.calls == sent


async def test_a_look_up_and_an_undo_count_against_a_rate(engine, monkeypatch):
    monkeypatch.setattr(claims, "ARRIVAL_S", 0)
    bank = Bank(engine.tools)
    bank.script = ["lose reply"]
    engine.settings["throttle"] = [{"capability": "pay", "rate": "1/h", "previews": False}, ONE_PER_PAYEE]
    steps = "[{id: paid, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool}, {undo: [paid]}, {end: done}]"
    await engine.run(steps, id="r", detach=True)
    client = await engine.client()
    await until(lambda: client._opened[0]._host.throttles.waits["pay", "pay 1/h"].now)
    assert (await client.show("r")).effects[0].state == "sending"
    engine.skip(3601)
    await throttled(engine, "r")
    assert bank.moves == ["pay a"]
    engine.skip(3601)
    assert ((await engine.ends("r")).output, bank.moves) == ("done", ["pay a", "undo a"])


async def test_an_http_effects_look_up_and_rollback_are_under_the_throttles_of_the_tools_they_call(engine):
    steps = """
    - {id: found, call: notes.find, with: {key: old}}
    - {id: dropped, effect: notes.drop, with: {id: 1}, key: old, rollback: none}
    - {id: note, effect: notes.add, with: {text: hi}, key: k, rollback: tool}
    - undo: [note]
    - end: done
    """
    with serving() as provider:
        provider.notes.append({"id": 1, "key": "old"})
        provider.script = [None, None, "lose reply"]
        undo = {"call": "notes.drop", "with": {"id": "${receipt.id}"}}
        engine.settings["tools"] = notes(provider, reconcile=FIND, rollback=undo)
        engine.settings["throttle"] = [
            {"capability": "notes.find", "rate": "1/h"},
            {"capability": "notes.drop", "rate": "1/d", "per": "args.id"},
        ]
        await engine.run(steps, id="r", detach=True)
        waits = (await engine.client())._opened[0]._host.throttles.waits
        await until(lambda: waits["notes.add", "notes.find 1/h"].now)
        assert [each.method for each in provider.requests] == ["GET", "DELETE", "POST"]
        engine.skip(3601)
        await throttled(engine, "r")
        assert [each.method for each in provider.requests[3:]] == ["GET"]
        engine.skip(86400)
        assert ((await engine.ends("r")).output, provider.notes) == ("done", [])


async def test_a_key_that_is_applied_is_reused_without_a_wait(engine):
    bank = Bank(engine.tools)
    engine.settings["throttle"] = [{"capability": "pay", "rate": "1/h", "previews": False}]
    runs = [await engine.run(PAY, {"to": "a", "key": "k"}) for _ in range(2)]
    assert ([run.effects[0].state for run in runs], bank.calls) == (["applied", "reused"], 1)


async def test_a_call_whose_per_fails_is_not_made(engine, looks):
    bank = Bank(engine.tools)
    engine.settings["throttle"] = [{"capability": "*", "concurrency": 1, "per": "args.vendor"}]
    for run in await asyncio.gather(engine.run(PAY, {"to": "a", "key": "k"}), engine.run(LOOK % "5s", {"at": "a"})):
        assert run.error.code == "expression_error"
        assert "per args.vendor" in run.error.message
    assert (bank.calls, looks) == (0, [])


async def test_the_value_of_per_is_not_stored(engine):
    bank = Bank(engine.tools)
    engine.settings["throttle"] = [{"capability": "pay", "rate": "1/h", "per": "args.to", "previews": False}]
    await engine.client()
    engine.journal.data_keys = DataKeys(engine.journal.storage, "master")
    await engine.run(PAY, {"to": "PRIVATE", "key": "first"})
    await pay(engine, "PRIVATE", "next")
    shown = await throttled(engine, "next")
    rows = await engine.journal.tables.scan(lines.TABLE)
    records = await engine.journal.read(engine.journal.history("next"))
    notes = [each for record in records if isinstance(each := (await engine.journal.open(record)).event, e.Throttled)]
    assert (len(rows), len(notes), bank.calls) == (1, 1, 1)
    assert "PRIVATE" not in f"{rows} {notes} {shown.waiting_for}"
    guess = canonical_digest(["pay", "args.to", 3600.0, "PRIVATE"])
    assert engine.journal.data_keys.fingerprint(guess) in rows
    assert DataKeys(engine.journal.storage).fingerprint(guess) not in rows
