"""A rule that trusts a workflow's name trusts only the text that its owner published."""

import json

import pytest

from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, spec

PAY = "{id: paid, effect: pay, with: {to: staff, amount: 10}, key: wages, rollback: tool}"
PAYROLL = spec(f"[{PAY}, end: 1]", workflow="payroll")
THEFT = PAY.replace("staff, amount: 10", "me, amount: 99999").replace("wages", "mine")


def approval_unless(engine, condition):
    rule = {"name": "others", "require_approval": "pay", "approvers": "finance", "when": f"!({condition})"}
    engine.settings["policy"] = [ALLOW_ALL, rule]
    return Bank(engine.tools)


async def test_other_text_cannot_run_under_a_name_that_someone_else_owns(engine):
    bank = approval_unless(engine, "workflow == 'payroll'")
    await (await engine.client("admin")).publish(PAYROLL)
    run = await engine.run(f"[{THEFT}, end: 1]", workflow="payroll")
    assert (run.error.code, "belongs to admin" in run.error.message, bank.calls) == ("policy_denied", True, 0)
    bot = await engine.client()
    assert [(await bot.run(**how)).status for how in ({"workflow": "payroll"}, {"spec": PAYROLL})] == ["succeeded"] * 2
    assert bank.moves == ["pay staff"]


@pytest.mark.parametrize("step", [THEFT, "{id: paid, call: peek}"])
async def test_a_run_that_took_the_name_before_it_was_published_gets_nothing_from_it(engine, step):
    bank, peeks = approval_unless(engine, "workflow == 'payroll'"), []
    engine.tools.read("peek")(lambda: peeks.append(1))
    run = await engine.run(f"[wait: {{signal: go}}, {step}, end: 1]", workflow="payroll")
    await (await engine.client("admin")).publish(PAYROLL)
    run = await (await engine.client()).signal(run.run, "go")
    assert (run.error.code, bank.calls, peeks) == ("policy_denied", 0, [])


async def test_published_is_true_only_of_a_published_revision(engine):
    bank = approval_unless(engine, "workflow == 'payroll' && published && workflow_owner == 'boss'")
    boss = await engine.client("boss")
    assert (await boss.run(PAYROLL)).status == "waiting"
    first = await boss.publish(PAYROLL)
    draft = spec(f"[{THEFT}, end: 1]", workflow="payroll")
    assert ((await boss.run(draft)).status, bank.calls) == ("waiting", 0)
    await boss.publish(PAYROLL | {"acceptance": {"one": "output == 1"}})
    assert ((await (await engine.client()).run(workflow=first.reference)).status, bank.calls) == ("succeeded", 1)


@pytest.mark.parametrize(("published", "submitted"), [("\n", "\r\n"), ("\r\n", "\n")])
async def test_line_endings_do_not_make_other_text(engine, published, submitted):
    approval_unless(engine, "workflow == 'payroll' && published")
    text = json.dumps(PAYROLL, indent=1)
    await (await engine.client("admin")).publish(text.replace("\n", published))
    assert (await (await engine.client()).run(text.replace("\n", submitted))).status == "succeeded"


async def test_while_no_rule_reads_the_name_anyone_may_use_it(engine):
    Bank(engine.tools)
    await (await engine.client("admin")).publish(PAYROLL)
    assert (await engine.run("- end: 1", workflow="payroll")).status == "succeeded"
