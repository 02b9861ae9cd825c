"""`replay` of runs with calls, interrupts, amendments and `now()`."""

import json

import pytest

from interlock.journal.audit.timeline import timeline
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.authoring.replay.revision import divergences
from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, spec

PRICE = "- end: ${400 * count}"
STEPS = """
- {id: price, workflow: price, with: {count: 1}, labels: {price: "${self}"}}
- try:
    - parallel:
        legal: [{id: terms, ask: {role: finance, question: Agreed}}]
        money:
          - id: paid
            effect: pay
            with: {to: "a ${now()}", amount: "${price}"}
            key: k
            rollback: tool
            approval: {role: finance, amend: {amount: self < args.amount}}
  interrupt: {signal: cancel, after: 5d}
  catch: [{codes: [interrupted], then: [{end: ["${error.reason}", "${error.value}", "${error.applied}"]}]}]
- {id: news, wait: {signal: [good, bad], about: "${price}"}, timeout: 9d}
- end: ["${news.name}", "${now()}"]
"""
DAY = 86_400


def source(old="", new=""):
    return spec(STEPS.replace(old, new), capabilities=["pay"])


@pytest.fixture
async def run(engine):
    """A run whose terms were agreed after a day, and whose payment waits for approval."""
    Bank(engine.tools)
    engine.define("price", PRICE, inputs={"count": {}})
    started = await (await engine.client()).run(source())
    engine.skip(DAY)
    return await (await engine.client("boss")).answer(started.tasks[0].id, "yes")


async def compared(engine, run, old="", new=""):
    replay = Replay(await (await engine.client()).journal(run.run))
    return await divergences(replay, engine.project(), json.dumps(source(old, new)))


async def entries(engine, run):
    return list(timeline((await (await engine.client()).journal(run.run)).messages()))


async def test_an_amended_payment_and_its_signal_are_repeated_with_their_timing(engine, run):
    assert await compared(engine, run) == []
    boss = await engine.client("boss")
    [task] = (await boss.amend(run.tasks[0].id, {"amount": 300})).tasks
    engine.skip(2 * DAY)
    await boss.approve(task.id, task.hash)
    assert await compared(engine, run) == []
    engine.skip(4 * DAY)
    assert (await (await engine.client()).signal(run.run, "bad", about="400")).output[0] == "bad"

    assert await compared(engine, run) == []
    assert "paid would not have been sent" in await compared(engine, run, "after: 5d", "after: 2d")
    assert "failed (budget_exceeded)" in (await compared(engine, run, "timeout: 9d", "timeout: 3d"))[-1]
    assert "out of bounds" in (await compared(engine, run, "self < args.amount", "self > 350"))[-1]
    assert "paid would have sent" in " ".join(await compared(engine, run, "a ${now()}", "a ${now() + duration('1h')}"))
    told = {(each.kind, each.step): each.detail for each in await entries(engine, run)}
    assert (told["called", "price"], told["amended", "paid"]["value"]) == ({"inputs": {"count": 1}}, {"amount": 300})


@pytest.mark.parametrize("cause", ["signal", "timeout"])
async def test_an_interrupt_is_repeated_and_a_called_workflow_is_today_s_or_the_recorded_one(engine, run, cause):
    engine.skip(DAY if cause == "signal" else 5 * DAY)
    if cause == "signal":
        await (await engine.client()).signal(run.run, "cancel", "mistake")
    assert (await engine.ends(run.run)).output[0] == cause
    assert [each.step for each in await entries(engine, run) if each.kind == "interrupted"] == ["paid"]

    assert await compared(engine, run) == []
    assert "it would have been waiting" in " ".join(
        await compared(engine, run, "{signal: cancel, after: 5d}", "{signal: x}")
    )
    engine.define("price", PRICE.replace("400", "500"), inputs={"count": {}})
    assert await compared(engine, run) == ["the label price would have been 500, not 400"]
    (engine.folder / "flows/price.json").unlink()
    assert await compared(engine, run) == []


async def test_a_revision_of_a_folder_s_workflow_counts_as_published(engine):
    Bank(engine.tools)
    engine.settings["policy"] = [ALLOW_ALL, {"name": "drafts", "deny": "pay", "when": "!published"}]
    steps = "[{id: paid, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool}, end: 1]"
    engine.define("trial", steps)
    client = await engine.client()
    replay = Replay(await client.journal((await client.run(workflow="trial")).run))
    revised = json.dumps(spec(steps.replace("end: 1", "end: 2")))
    assert await divergences(replay, engine.project(), revised) == [
        "it would have been succeeded (2), not succeeded (1)"
    ]
