"""What is approved is what is sent, defaults included; and no receipt is lost."""

import uuid
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from interlock.contracts import Toolbox
from interlock.services.commit.receipts import receipt_of
from tests.support.engine import ALLOW_ALL

PAYING = "[{id: paid, effect: pay, with: {amount: 5}, key: k, rollback: none, approval: {role: finance}}, end: 1]"


def declare(engine, sent, currency):
    engine.tools = Toolbox()

    @engine.tools.effect("pay")
    def pay(amount: int, currency: str = currency) -> str:
        sent.append((amount, currency))
        return "done"


async def approve(engine, run):
    return await (await engine.client("boss")).approve(run.tasks[0].id, run.tasks[0].hash)


async def test_a_default_that_changes_after_the_preview_is_not_sent(engine):
    declare(engine, sent := [], "JPY")
    run = await engine.run(PAYING)
    assert run.tasks[0].args == run.tasks[0].preview == {"amount": 5, "currency": "JPY"}
    await engine.close()
    declare(engine, sent, "USD")
    assert (await engine.run(PAYING)).tasks[0].hash != run.tasks[0].hash
    assert ((await approve(engine, run)).status, sent) == ("succeeded", [(5, "JPY")])


@pytest.mark.parametrize(
    ("written", "state"),
    [("amount: 5", "reused"), ("amount: 5, currency: JPY", "reused"), ("amount: 5, currency: USD", "not_applied")],
)
async def test_a_key_is_reused_with_the_same_arguments_as_written_or_as_sent(engine, written, state):
    declare(engine, sent := [], "JPY")
    await approve(engine, await engine.run(PAYING))
    await engine.close()
    declare(engine, sent, "USD")
    assert ((await engine.run(PAYING.replace("amount: 5", written))).effects[0].state, sent) == (state, [(5, "JPY")])


async def test_an_argument_that_the_tool_gains_needs_a_new_approval(engine):
    sent = []
    engine.tools.effect("pay")(lambda amount: sent.append(amount))
    run = await engine.run(PAYING)
    await engine.close()
    declare(engine, sent, "USD")
    run = await approve(engine, run)
    assert (run.tasks[0].args, sent) == ({"amount": 5, "currency": "USD"}, [])


async def test_policy_reads_a_default(engine):
    declare(engine, sent := [], "USD")
    engine.settings["policy"] = [ALLOW_ALL, {"name": "yen", "deny": "pay", "when": "args.currency != 'JPY'"}]
    for steps in (PAYING, PAYING.replace("amount: 5", 'amount: "${2 + 3}"')):
        assert ((await engine.run(steps)).error.message, sent) == ("the rule 'yen' denies pay to bot", [])


@pytest.mark.parametrize(
    ("amount", "ref", "state"),
    [("9.50", "1.0", "reused"), ("9.51", "1.0", "not_applied"), ("9.5", "1.00", "not_applied")],
)
async def test_an_amount_with_another_scale_is_the_same_argument_and_plain_text_is_not(engine, amount, ref, state):
    sent = []

    @engine.tools.effect("pay")
    def pay(amount: Decimal, ref: str) -> None:
        sent.append(amount)

    steps = "[{id: paid, effect: pay, with: {amount: '%s', ref: '%s'}, key: k, rollback: none}, end: 1]"
    await engine.run(steps % ("9.5", "1.0"))
    assert ((await engine.run(steps % (amount, ref))).effects[0].state, sent) == (state, [Decimal("9.5")])


class Line(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


async def test_a_generated_default_is_sent_as_it_was_shown(engine):
    sent = []

    @engine.tools.effect("pay")
    def pay(line: Line) -> None:
        sent.append(str(line.id))

    run = await engine.run(PAYING.replace("amount: 5", "line: {}"))
    assert ((await approve(engine, run)).status, sent) == ("succeeded", [run.tasks[0].args["line"]["id"]])


class Changes(BaseModel):
    name: str | None = None
    iban: str | None = None


async def test_a_tool_can_tell_a_default_from_what_was_written(engine):
    seen = []

    def patch(changes: Changes) -> int:
        seen.append(changes.model_dump(exclude_unset=True))
        return 1

    engine.tools.effect("pay")(patch)
    engine.tools.read("try")(patch)
    steps = PAYING.replace("[", "[{id: tried, call: try, with: {amount: 5}}, ").replace(
        "amount: 5", "changes: {name: n}"
    )
    assert ((await approve(engine, await engine.run(steps))).status, seen) == ("succeeded", [{"name": "n"}] * 2)


async def test_a_receipt_that_cannot_be_stored_goes_to_a_person_and_is_not_sent_again(engine):
    calls = []

    @engine.tools.effect("pay")
    def pay(amount: int):
        calls.append(amount)
        return {"id": "tr-1", "socket": object()}

    for _ in range(2):
        run = await engine.run(PAYING.replace(", approval: {role: finance}", ""))
        [task] = run.tasks
        assert (task.kind, task.candidate["id"], "could not be stored exactly" in task.message) == (
            "review",
            "tr-1",
            True,
        )
        assert "object at 0x" not in str(task.candidate)
        assert (await (await engine.client()).approve(task.id)).status == "succeeded"
    assert calls == [5]


def test_a_long_id_loses_no_digit_and_needs_no_person():
    assert receipt_of({"id": 2**63 - 1}) == ({"id": "9223372036854775807"}, None)
    assert receipt_of({"id": "a\x00b", "n": 1}) == (
        {"id": "a\ufffdb", "n": 1},
        "receipt.id holds a NUL character or a lone surrogate",
    )
