"""An effect that is fused, or whose key is taken to be new, ends as one that goes through every queue would."""

import asyncio

import pytest

from interlock.contracts import NotApplied
from interlock.contracts import events as e
from interlock.journal import routing, subjects
from interlock.journal.audit.timeline import timeline
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Origin
from tests.support.engine import until

PAY = """
- {id: paid, effect: pay, with: {amount: AMOUNT}, key: one, rollback: none, MORE}
- end: "${paid}"
"""


def paying(more="", amount=5):
    return PAY.replace("AMOUNT", str(amount)).replace(", MORE", f", {more}" if more else "")


@pytest.fixture(params=[True, False], ids=["fused", "queued"])
def bank(engine, request):
    """An effect with no preview function, which lasts until `open` is set."""

    class Bank:
        open, sent, refuses, fused = asyncio.Event(), [], False, request.param

    @engine.tools.effect("pay")
    async def pay(amount: int) -> int:
        if Bank.refuses:
            raise NotApplied("closed today")
        Bank.sent.append(amount)
        await Bank.open.wait()
        return len(Bank.sent)

    engine.settings["workers"] = {"fuse": request.param}
    Bank.open.set()
    return Bank


async def written(engine, run):
    """Each of the run's events, with the stage under whose name it is stored."""
    messages = (await (await engine.client()).journal(run)).messages()
    return [(subjects.sender_of(each.record.subject), event) for each in messages for event in each.envelope.events]


async def test_the_receipt_is_never_plans_to_write(engine, bank):
    run = await engine.run(paying())
    events = await written(engine, run.run)
    assert (run.output, bank.sent) == (1, [5])
    assert [bool(event.lease) for _, event in events if isinstance(event, e.Apply)] == [bank.fused]
    assert [sender for sender, event in events if isinstance(event, e.ReceiptVerified)] == ["verify"]
    receipts = (e.ReceiptVerified("a", 1, 1), e.ReceiptReceived("a", 1, 1, {}), e.Unknown("a", 1, (), {}, ""))
    assert [event for event in receipts if routing.may_write("plan", event)] == []
    report = await (await engine.client()).audit(run.run)
    assert (report.ok, report.ledger_records) == (True, 2)


@pytest.mark.parametrize(
    "more", ["", "checks: {never: args.amount < 0}", "approval: {role: finance}"], ids=["plain", "check", "approval"]
)
async def test_an_applied_key_is_reused_with_no_check_and_no_approval(engine, bank, more):
    await engine.run(paying())
    again = await engine.run(paying(more))
    assert (again.status, again.effects[0].state, bank.sent) == ("succeeded", "reused", [5])


async def test_an_applied_key_is_reused_with_none_of_policys_approvals(engine, bank):
    await engine.run(paying())
    await engine.close()
    rule = {"name": "ask", "require_approval": ["pay"], "approvers": "finance"}
    engine.settings["policy"] = [*engine.settings["policy"], rule]
    assert ((await engine.run(paying())).effects[0].state, bank.sent) == ("reused", [5])


async def test_other_arguments_conflict(engine, bank):
    await engine.run(paying())
    assert ((await engine.run(paying(amount=6))).error.code, bank.sent) == ("effect_conflict", [5])


async def test_a_failed_check_sends_nothing(engine, bank):
    run = await engine.run(paying("checks: {never: args.amount < 0}"))
    assert (run.error.code, bank.sent) == ("verification_failed", [])


async def test_a_refusal_is_reported_in_commits_name(engine, bank):
    bank.refuses = True
    run = await engine.run(paying())
    assert (run.effects[0].state, "closed today" in run.error.message) == ("not_applied", True)
    assert [sender for sender, event in await written(engine, run.run) if isinstance(event, e.Failed)] == ["commit"]


async def test_a_cancel_during_the_call_keeps_the_receipt(engine, bank):
    bank.open.clear()
    await engine.run(paying("timeout: 1d"), id="r", detach=True)
    await until(lambda: bank.sent)
    await (await engine.client()).cancel("r", detach=True)

    async def withdrawn():
        return any(isinstance(event, e.Withdraw) for _, event in await written(engine, "r"))

    await until(withdrawn)
    bank.open.set()
    run = await engine.ends("r")
    assert (run.status, run.effects[0].state, run.effects[0].receipt, bank.sent) == ("cancelled", "applied", 1, [5])


async def test_racing_runs_send_once(engine, bank):
    runs = await asyncio.gather(*(engine.run(paying()) for _ in range(10)))
    assert (sorted(run.effects[0].state for run in runs), bank.sent) == (["applied", *["reused"] * 9], [5])


async def test_a_false_follows_hides_a_cancel_only_until_that_is_delivered(engine):
    await engine.run("[wait: {signal: go}, end: 1]", id="r")
    await (await engine.client()).show("r")
    await engine.journal.queues.drain(5)
    journal, runs = engine.journal, RunCache(engine.journal)
    position = (await runs.load("r")).position
    cancel = await journal.append("gateway", None, Origin("r"), [e.CancelRequested("bot", 0)])
    lie = await journal.append("verify", None, Origin("r", follows=position), [e.Verified("other", 1, 1)])
    runs.skip_to(await journal.open(lie))
    assert not (await runs.load("r", lie.sequence, or_later=True)).state.inbox.cancels
    runs.skip_to(await journal.open(cancel))
    assert (await runs.load("r", cancel.sequence, or_later=True)).state.inbox.cancels


async def test_an_effect_that_raises_is_released_once_and_its_task_says_why(engine, bank):
    @engine.tools.effect("wire")
    async def wire() -> int:
        bank.sent.append("wire")
        raise ValueError("reference ABC123")

    run = await engine.run("[{id: sent, effect: wire, key: one, rollback: none, timeout: 1s}, end: done]")
    assert ("wire raised ValueError: reference ABC123" in run.tasks[0].message, bank.sent) == (True, ["wire"])
    entries = timeline((await (await engine.client()).journal(run.run)).messages())
    assert [entry.kind for entry in entries].count("released") == 1


async def test_fused_and_queued_effects_share_one_limit(engine, bank):
    engine.settings["workers"]["concurrency"] = 2
    bank.open.clear()
    runs = [(await engine.run(paying().replace("key: one", f"key: k{n}"), detach=True)).run for n in range(6)]

    async def commanded():
        queued = [event for run in runs for _, event in await written(engine, run) if isinstance(event, e.Command)]
        return len(bank.sent) >= 2 and len(queued) >= 8

    await until(commanded)
    assert len(bank.sent) == 2
    bank.open.set()
    assert ([(await engine.ends(run)).status for run in runs], len(bank.sent)) == (["succeeded"] * 6, 6)
