"""`replay`. Every run that any test makes with the `shop` fixture is replayed too, as that fixture closes."""

import pytest

from interlock.journal.export import Export
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.authoring.replay.revision import divergences
from interlock.services.gateway.submissions import spec_text
from tests.support.bank import Bank
from tests.support.engine import spec
from tests.support.providers import Says

STEPS = """
- {id: price, call: quote, with: {item: bolts}}
- {id: note, agent: {model: llm, prompt: Describe it, tools: [quote]}}
- if: price.cents > 500
  then: [{end: dear}]
- {id: paid, effect: pay, with: {to: a, amount: "${price.cents}"}, key: "${run.id}", rollback: tool,
   approval: {role: finance, when: price.cents > 100}}
- end: "${price.label}"
"""


@pytest.fixture
async def recorded(engine, model):
    bank, quotes = Bank(engine.tools), []

    @engine.tools.read("quote")
    def quote(item: str) -> dict:
        quotes.append(item)
        return {"cents": 400, "label": "${not an expression}"}

    model.says(Says(calls=[("quote", {"item": "nuts"})]), "Shiny.")
    [task] = (await engine.run(STEPS)).tasks
    boss = await engine.client("boss")
    await boss.approve(task.id, task.hash)
    yield await boss.journal(task.run)
    assert (len(quotes), len(model.requests), bank.calls) == (2, 2, 1)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        ("> 500", "> 300", ["not have got through paid", "paid would not have been sent", 'succeeded ("dear"), not']),
        ('"${price.cents}"', '"${price.cents + 1}"', ['paid would have sent {"amount": 401, "to": "a"}']),
        ("> 100", "> 1000", ["paid would have been sent with no approval"]),
        ("item: bolts", "item: nails", ["it would have called quote (step price)"]),
        ("Describe it", "Praise it", ["it would have called note (a model call)"]),
    ],
)
async def test_a_revised_spec_is_compared_without_calling_anything(engine, recorded, old, new, expected):
    found = await divergences(Replay(recorded), engine.project(), spec_text(spec(STEPS.replace(old, new))))
    found = [each for each in found if "would have taken" not in each]
    assert len(found) == len(expected), found
    assert all(words in each for words, each in zip(expected, found, strict=True)), found


@pytest.mark.parametrize(
    ("old", "new"),
    [('"arm":1', '"arm":0'), ('"amount":400', '"amount":4000'), ('"verdict":"approved"', '"verdict":"rejected"')],
)
async def test_a_decision_that_the_planner_would_not_make_is_named(recorded, old, new):
    text = recorded.encode().decode()
    assert (old in text, Replay(Export.decode(text)).problem) == (True, None)
    assert "the planner would not have decided" in Replay(Export.decode(text.replace(old, new, 1))).problem


@pytest.mark.parametrize("wording", ["needs approval", "Objective: ", "<data>"])
async def test_interlocks_own_wording_is_no_decision(recorded, wording):
    text = recorded.encode().decode()
    assert (wording in text, Replay(Export.decode(text.replace(wording, "in other words"))).problem) == (True, None)


@pytest.mark.parametrize("approval", ["", ", approval: {role: finance}"])
async def test_a_key_that_another_run_applied_is_still_applied(engine, approval):
    bank, boss = Bank(engine.tools), await engine.client("boss")
    step = f"effect: pay, with: {{to: a, amount: 1}}, key: k, rollback: tool{approval}"
    same = f"[{{id: paid, {step}}}, {{id: again, {step}}}, end: '${{paid}}']"
    other, new_key = same.replace("amount: 1", "amount: 2"), same.replace("key: k", "key: new")
    first, rival = await engine.run(same), await engine.run(same)
    for task in (*first.tasks, *rival.tasks):
        await boss.approve(task.id, task.hash)
    reused, refused = await engine.run(same), await engine.run(other)
    assert (reused.status, refused.error.code, bank.calls) == ("succeeded", "effect_conflict", 1)

    async def differences(run, steps):
        replay = Replay(await (await engine.client()).journal(run.run))
        return await divergences(replay, engine.project(), spec_text(spec(steps)))

    for run, steps in [(first, same), (rival, same), (reused, same), (refused, other)]:
        assert await differences(run, steps) == []
    assert "failed (effect_conflict), not succeeded" in (await differences(reused, other))[-1]
    assert ("waited for a person" if approval else "paid would have sent") in str(await differences(reused, new_key))


async def test_nor_is_the_wording_of_a_failure(engine):
    Bank(engine.tools)
    paying = (
        "[{id: paid, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool, approval: {role: finance}}, end: 1]"
    )
    [task] = (await engine.run(paying)).tasks
    boss = await engine.client("boss")
    await boss.reject(task.id)
    text = (await boss.journal(task.run)).encode().decode()
    assert "rejected the approval" in text
    assert Replay(Export.decode(text.replace("rejected the approval", "said no"))).problem is None
    assert Replay(Export.decode(text.replace('"approval_denied"', '"tool_error"'))).problem is not None


def test_an_exported_refund_tells_its_story_with_no_project(refund_project, tmp_path):
    shell = refund_project.shell
    [task] = shell.json("run", "refund.yaml", "--input", "large.json", "--id", "r", status=3)["tasks"]
    refund = shell.json("approve", task["id"], "--hash", task["hash"], "--as", "finance-lead")["output"]["refund"]
    assert "would have gone the same way" in shell("replay", "r", "--spec", "refund.yaml").out
    (tmp_path / "r.jsonl").write_text(shell("journal", "r").out)
    shell.folder = tmp_path
    lines = shell("replay", "r.jsonl").out.splitlines()
    for words in [
        ("submitted by support-bot",),
        ("read", "orders.get"),
        ("owned_by_requester",),
        ("approved by finance-lead", task["hash"]),
        ("receipt", refund),
    ]:
        assert any(all(word in line for word in words) for line in lines), words
    assert refund_project.amounts("o-2") == [48000]
