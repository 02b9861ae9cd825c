"""Requests and deliveries that arrive after what they were meant for."""

from interlock.contracts import events as e
from interlock.journal import routing
from interlock.journal.store import Origin
from interlock.services.commit.stage import Commit
from tests.support.bank import Bank

PAY = "- {id: paid, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool}\n"


async def test_a_rollback_that_was_accepted_just_before_the_run_failed_is_carried_out(engine):
    bank = Bank(engine.tools)
    await engine.run(PAY + "- {if: paid.amount > 0, then: [fail: later]}\n- end: done", id="r")
    # A gateway that read the run before it ended would store this.
    await engine.journal.append("gateway", routing.PLAN, Origin("r"), [e.CancelRequested("bot", 0, True)])
    client = await engine.client()
    assert ((await client.wait("r")).status, bank.moves) == ("cancelled", ["pay a", "undo a"])
    assert (await client.audit("r")).status == "cancelled"


async def test_a_repeated_delivery_does_not_make_a_failed_run_reuse_a_later_payment(engine):
    bank = Bank(engine.tools)
    bank.script = ["refuse"]
    engine.settings["workers"] = {"fuse": False}  # A fused command is on no queue, so it cannot be delivered again.
    assert (await engine.run(PAY + "- end: done", id="failed")).status == "failed"
    await engine.run(PAY + "- wait: {signal: never}\n- end: done", id="payer")
    journal, project = engine.journal, engine.project()
    messages = [await journal.open(record) for record in await journal.read_fresh(journal.history("failed"))]
    [prepare] = [each for each in messages if isinstance(each.event, e.Prepare)]
    assert (await Commit(journal, project.settings, project.tools)(prepare, False)).events == ()
    assert (await (await engine.client()).cancel("payer", rollback=True)).effects[0].state == "undone"
