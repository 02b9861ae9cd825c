"""Which notices a webhook gets, and what happens when it does not take them."""

import asyncio
import json
import logging

import pytest

from interlock.contracts.notices import NOTICE_TYPES
from interlock.journal import routing, subjects
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.storage import Delivery
from interlock.services.client import Client
from interlock.services.gateway.notices import outbox
from tests.support.engine import PRINCIPALS, spec, until
from tests.support.receivers import HANG, KEY

DAY_S = 86_400
ASK = "[{id: q, ask: {question: 'Ship it?', role: finance}, schema: {type: boolean}}, {end: 1}]"
FAIL = "[{fail: it went wrong}]"
PAY = """
    - id: pay
      effect: bank.pay
      with: {cents: 900}
      key: k
      rollback: none
      approval: {role: finance, title: "Pay ${args.cents}", remind: 2d, escalate: {after: 3d, role: cfo}}
    - end: paid
"""


def types(notices):
    return [notice["type"] for notice in notices]


def host_of(engine):
    return engine._client._opened[0]._host


async def test_each_endpoint_gets_what_it_asks_for_once(engine, hooks):
    @engine.tools.effect("bank.pay")
    def pay(cents: int) -> int:
        return cents

    engine.settings |= {
        "principals": PRINCIPALS | {"chief": {"roles": ["cfo"]}},
        "console_url": "https://interlock.example.com/",
        "notify": [
            hooks.entry("/all", *NOTICE_TYPES),
            hooks.entry("/all", "task_opened", role="finance"),
            hooks.entry("/cfo", "task_opened", role="cfo"),
            hooks.entry("/legal", *NOTICE_TYPES, role="legal"),
            hooks.entry("/finance", "run_succeeded", "run_failed", role="finance"),
        ],
    }
    [task] = (await engine.run(PAY, id="r")).tasks
    [opened] = await until(lambda: hooks.taken("/all"))
    assert opened == {
        "id": opened["id"],
        "type": "task_opened",
        "timestamp": opened["timestamp"],
        "link": "https://interlock.example.com/tasks/r.1",
        "run": "r",
        "workflow": "trial",
        "submitter": "bot",
        "error": None,
        "task": task.id,
        "kind": "approval",
        "roles": ["finance"],
        "title": "Pay 900",
        "message": "bank.pay needs approval",
        "expires_at": task.expires_at,
        "open": True,
    }
    for days, count in ((2.01, 2), (1, 3), (1, 4)):
        engine.skip(days * DAY_S)
        await until(lambda count=count: len(hooks.taken("/all")) == count)
    await (await engine.client("chief")).approve(task.id, task.hash)
    await until(lambda: len(hooks.taken("/all")) == 5)
    await engine.run(FAIL, id="bad")
    await until(lambda: len(hooks.taken("/all")) == 6)
    await engine.run("[{id: w, wait: {signal: go}}, {end: 1}]", id="idle")
    await (await engine.client()).cancel("idle")
    await until(lambda: len(hooks.taken("/all")) == 7)
    await engine.settles()
    await engine.close()

    told = hooks.tried("/all")
    assert types(told) == [
        *("task_opened", "task_reminded", "task_escalated", "task_reminded"),
        *("run_succeeded", "run_failed", "run_cancelled", "run_succeeded"),
    ]
    assert len({notice["id"] for notice in told}) == 8
    assert (told[5]["error"], told[5]["link"]) == ("workflow_failed", "https://interlock.example.com/runs/bad")
    assert hooks.tried("/cfo") == [told[2]] and told[2]["roles"] == ["finance", "cfo"]
    assert hooks.tried("/finance") == [told[4]]
    assert hooks.tried("/legal") == []


async def test_every_task_of_a_fan_out_is_told_and_so_is_each_failure_of_a_resumed_run(engine, hooks):
    @engine.tools.read("shaky")
    def shaky() -> int:
        raise ValueError("no")

    engine.settings["notify"] = [hooks.entry("/", "task_opened", "run_failed")]
    steps = """
        - id: each
          for_each: "${items}"
          concurrency: 120
          do: [{id: q, ask: {question: "${item}?", role: finance}, schema: {}}]
        - end: 1
    """
    run = await engine.run(steps, {"items": list(range(120))})
    assert len(tasks := run.tasks) == 120, run.error
    await engine.run("[{id: a, call: shaky}, {end: 1}]", id="bad")
    await (await engine.client()).resume("bad")
    await until(lambda: len(hooks.taken("/")) == 122)
    assert {notice["task"] for notice in hooks.taken("/")} == {None, *(task.id for task in tasks)}
    assert len({notice["id"] for notice in hooks.taken("/")}) == 122


async def test_a_refused_notice_is_tried_less_and_less_often_with_one_id_and_at_last_given_up(engine, hooks, caplog):
    caplog.set_level(logging.DEBUG)
    path = "/path-that-is-secret"
    hooks.answers[path] = 500
    engine.settings["notify"] = [hooks.entry(path, "run_failed")]
    await engine.run(FAIL)

    async def after_try(number):
        async def row():
            rows = [json.loads(each) for each in (await engine.journal.tables.scan(outbox.TABLE)).values()][1:]
            return rows and rows[0]["tries"] == number and rows[0]

        return (await until(row))["due_at"]

    for number, pause_s in enumerate((1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 900), 1):
        due_at = await after_try(number)
        assert pause_s - 60 < due_at - engine.now() <= pause_s
        if number == 5:
            await engine.close()
        engine.skip(pause_s if number < 11 else 3 * DAY_S)
        await engine.settles() if number == 5 else None
    [endpoint] = host_of(engine).outbox.endpoints
    await until(lambda: host_of(engine).outbox.counts[endpoint, "abandoned"])
    assert len(hooks.tried(path)) == 12 and len({notice["id"] for notice in hooks.tried(path)}) == 1
    assert "it answered HTTP 500" in caplog.text and "given up" in caplog.text
    assert path not in caplog.text and KEY not in caplog.text


async def test_a_redirect_is_not_followed_and_retry_after_is_kept_to(engine, hooks):
    hooks.answers["/"], hooks.reply_headers = 307, {"location": "/elsewhere", "retry-after": "600"}
    engine.settings["notify"] = [hooks.entry("/", "run_failed")]
    await engine.run(FAIL)
    await until(lambda: host_of(engine).outbox.counts)
    hooks.answers.clear()
    engine.skip(500)
    await engine.close()
    assert len(hooks.requests) == 1
    engine.skip(100)
    await engine.settles()
    await engine.close()
    assert [(path, status) for path, status, _ in hooks.requests] == [("/", 307), ("/", 204)]


async def test_an_endpoint_that_hangs_holds_up_no_run_no_other_endpoint_and_no_exit(engine, hooks, monkeypatch):
    monkeypatch.setattr(outbox, "_EXIT_GRACE_S", 0.05)
    monkeypatch.setattr(outbox, "_TIMEOUT_S", 3600)
    hooks.answers["/slow"] = HANG
    engine.settings |= {
        "workers": {"concurrency": 2},
        "notify": [hooks.entry(path, "run_failed") for path in ("/slow", "/")],
    }
    for _ in range(20):
        assert (await engine.run(FAIL)).status == "failed"
    await until(lambda: len(hooks.taken("/")) == 20)
    await engine.close()
    hooks.answers.clear()
    engine.skip(10)
    await engine.settles()
    await until(lambda: len(hooks.taken("/slow")) == 20)
    assert {each["id"] for each in hooks.taken("/slow")} == {each["id"] for each in hooks.taken("/")}


@pytest.mark.parametrize("fuse", [True, False])
async def test_a_process_that_exits_as_its_run_ends_sends_the_notice_first(engine, hooks, monkeypatch, fuse):
    add = outbox.Outbox.add

    async def add_late(*args):
        await asyncio.sleep(0.3)
        await add(*args)

    monkeypatch.setattr(outbox.Outbox, "add", add_late)
    monkeypatch.setattr(outbox, "_EXIT_GRACE_S", 60)
    engine.settings |= {"workers": {"fuse": fuse}, "notify": [hooks.entry("/", "run_succeeded")]}
    await engine.settles()
    await engine.close()
    assert types(hooks.taken("/")) == ["run_succeeded"]


async def test_a_process_without_the_key_leaves_the_notice_for_one_that_has_it(engine, hooks, monkeypatch, caplog):
    monkeypatch.delenv("HOOK_SECRET")
    engine.settings["notify"] = [hooks.entry("/", "task_opened")]
    [task] = (await engine.run(ASK)).tasks
    await (await engine.client("boss")).answer(task.id, True)
    await engine.close()
    assert "HOOK_SECRET is not set" in caplog.text and hooks.requests == []
    monkeypatch.setenv("HOOK_SECRET", KEY)
    engine.skip(30 * DAY_S)
    await engine.settles()
    await engine.close()
    assert [(each["task"], each["open"]) for each in hooks.taken("/")] == [(task.id, False)]


@pytest.mark.parametrize("days_later", [0, 8])
async def test_history_gives_no_notice_even_if_the_queue_is_delivered_again(engine, hooks, days_later):
    await engine.run(ASK, id="old")
    await engine.run(FAIL, id="older")
    assert await engine.journal.tables.scan(outbox.TABLE) == {}
    await engine.close()
    engine.skip(1)
    engine.settings["notify"] = [hooks.entry("/", *NOTICE_TYPES)]
    await engine.run(FAIL, id="new")
    await until(lambda: host_of(engine).outbox.counts)
    await until(lambda: nothing_is_due(engine))
    engine.skip(days_later * DAY_S)
    handler = engine.journal.storage._consumers[routing.GATEWAY.token].handler
    for run in ("old", "older", "new"):
        for record in await engine.journal.read(subjects.run_history(run, 1)):
            if record.subject.endswith(routing.GATEWAY.token):
                assert await handler(Delivery(record))
    await engine.close()
    assert [(each["type"], each["run"]) for each in hooks.tried("/")] == [("run_failed", "new")]


async def nothing_is_due(engine):
    return not await host_of(engine).outbox._has_backlog()


async def test_a_notice_holds_no_secret_and_outlives_the_erasure_of_its_run(engine, hooks):
    engine.settings["notify"] = [hooks.entry("/", "task_opened", "run_failed"), hooks.entry("/late", "task_opened")]
    hooks.answers["/late"] = 503
    steps = """
        - {id: q, ask: {question: "Is ${iban} right?", title: "Check ${iban}", role: finance}, schema: {}}
        - fail: "${iban} is wrong"
    """
    run = await engine.run(steps, {"iban": "DE02-1234"}, declared={"iban": {"classification": "confidential"}})
    assert run.tasks[0].title == "Check DE02-1234"
    await until(lambda: hooks.taken("/"))
    await (await engine.client("boss")).answer(run.tasks[0].id, 1)
    await until(lambda: len(hooks.taken("/")) == 2)
    await (await engine.client("admin")).erase(run.run)
    hooks.answers.clear()
    engine.skip(900)
    [late] = await until(lambda: hooks.taken("/late"))
    assert late["id"] == hooks.taken("/")[0]["id"]
    assert "DE02" not in repr(hooks.requests) + repr(await engine.journal.tables.scan(outbox.TABLE))


async def test_a_run_that_a_stage_sets_aside_is_told(engine, hooks, monkeypatch):
    async def broken(self, message, timer):
        raise RuntimeError

    monkeypatch.setattr("interlock.services.parse.stage.Parse.__call__", broken)
    engine.settings |= {"workers": {"fuse": False}, "notify": [hooks.entry("/", "run_set_aside")]}
    await engine.run("[{end: 1}]", id="r")
    await engine.close()
    assert [(each["type"], each["run"]) for each in hooks.taken("/")] == [("run_set_aside", "r")]


async def test_a_run_on_an_in_memory_journal_tells_nobody(engine, hooks):
    engine.settings |= {"journal": MEMORY, "notify": [hooks.entry("/", "run_failed")]}
    async with Client(engine.project()) as client:
        assert (await client.run(spec(FAIL))).status == "failed"
    assert hooks.requests == []
