"""What happens to runs when their tools, their spec's text or their journal change under them."""

import json
import shutil

import pytest

from interlock.contracts import Toolbox, verbs
from interlock.contracts.errors import InterlockError
from interlock.services.gateway import run_search
from interlock.services.host.open_runs import examine_runs, look_first_warnings
from tests.faults.payment_project import SPEC, TOOLS, PaymentProject
from tests.services.upgrade.test_upgrade import approve, start, upgrade
from tests.support.bank import Bank
from tests.support.engine import spec

PAY = "- {id: paid, effect: pay, with: {to: ann, amount: 1}, key: k, rollback: tool}\n- end: '${paid}'"
APPROVED = PAY.replace("rollback: tool", "rollback: tool, approval: {role: finance}")


def test_a_removed_tool_strands_no_run(shell, backend):
    project = PaymentProject(shell)
    worker = shell.start("serve", "all") if backend == "jetstream" else None
    tasks = {run: shell.json(*project.command(run), status=3)["tasks"][0] for run in ("large-1", "large-2")}
    if worker:
        worker.terminate()
        worker.wait()
    for name, text in (("tools.py", TOOLS), ("pay.yaml", SPEC), ("interlock.yaml", None)):
        text = text or (shell.folder / name).read_text()
        renamed = text.replace('"pay"', '"wire"').replace("[pay]", "[wire]").replace("effect: pay", "effect: wire")
        (shell.folder / name).write_text(renamed)
    if worker:
        shell.start("serve", "all")
    said = "pay is no longer among the tools, so these open runs may not finish: large-1, large-2"
    assert said in shell("doctor", status=None).out

    for task in tasks.values():
        run = shell.json("approve", task["id"], "--hash", task["hash"], "--as", "boss", status=3)
        assert (run["waiting_for"], run["effects"][0]["state"]) == (["a worker for commit pay"], "previewed")
    assert shell.json("cancel", "large-1")["effects"][0]["state"] == "not_applied"
    shell("publish", "pay.yaml")
    [task] = shell.json("upgrade", "large-2", "--to", "pay", status=3)["tasks"]
    shell("approve", task["id"], "--hash", task["hash"], "--as", "boss")
    assert (task["capability"], project.paid()) == ("wire", ["large-2"])


async def remove_the_tool_during_its_call(engine, bank):
    bank.script = ["hang"]
    await engine.run(PAY, id="r", detach=True)
    await engine.reaches("r", lambda _: bank.calls)
    await (await engine.client())._opened[0]._host.stop(0)
    await engine.close()
    engine.tools = Toolbox()
    engine.skip(3600)
    return await engine.client()


async def test_every_view_shows_a_run_whose_tool_is_removed_as_waiting(engine, bank, monkeypatch):
    monkeypatch.setattr(run_search, "_MAX_DOUBTS", 0)
    bot = await remove_the_tool_during_its_call(engine, bank)
    shown, details = await bot.wait("r"), await bot._ask(verbs.DETAILS, verbs.Inspect("r"))
    assert {shown.status, shown.steps[0].status, details.summary.status, details.statuses["paid"]} == {"waiting"}
    for filters in ({}, {"status": "waiting"}, {"status": "waiting", "workflow": "trial"}):
        assert [(each.run, each.status) for each in await bot.runs(**filters)] == [("r", "waiting")]
    assert not await bot.runs(status="running")


async def test_a_removed_tool_s_attempt_in_doubt_goes_to_a_person(engine, bank):
    bot = await remove_the_tool_during_its_call(engine, bank)
    assert (await bot.wait("r")).effects[0].state == "sending"
    [task] = (await bot.cancel("r")).tasks
    await bot.resolve(task.id, not_applied=True)
    run = await bot.cancel("r")
    assert (task.kind, run.status, run.effects[0].state, bank.moves) == ("reconcile", "cancelled", "not_applied", [])


async def test_a_tool_that_gains_an_argument_is_reported_and_its_run_upgraded(either):
    run = await start(either, APPROVED)
    await start(either, PAY.replace("key: k", "key: j").replace("- end", "- wait: {signal: go}\n- end"), run="past")
    await either.close()
    either.tools, sent = Toolbox(), []

    @either.tools.effect("pay")
    def pay(to: str, amount: int, memo: str) -> str:
        sent.append(memo)
        return memo

    await either.client()
    [found] = [each async for each in examine_runs(either.journal, either.project().catalog)]
    assert found.message == "pay now requires memo, so these open runs may not finish: r"
    assert (await approve(either, run, "boss")).status == "failed"
    fixed = APPROVED.replace("amount: 1", "amount: 1, memo: hi").replace("rollback: tool", "rollback: none")
    assert ((await approve(either, await upgrade(either, fixed), "boss")).output, sent) == ("hi", ["hi"])


async def test_a_resend_after_an_edit_to_comments_is_the_same_run(either):
    bot, text = await either.client(), json.dumps(spec(PAY), indent=2)
    first = await bot.run(text, id="r")
    assert await bot.run(f"# Pays Ann.\n{text}\n".replace("\n", "\r\n"), id="r") == first
    for attempt in (bot.run(text.replace("ann", "bea"), id="r"), bot.acting_as("boss").run(f"# Mine\n{text}", id="r")):
        with pytest.raises(InterlockError, match="another principal, spec or inputs"):
            await attempt
    assert either.bank.moves == ["pay ann"]


@pytest.mark.parametrize("undoes", ["- wait: {signal: go}", "- undo: [paid]"])
async def test_an_undo_whose_review_was_rejected_is_tried_again(either, undoes):
    bot, either.bank.script = await either.client(), ["pay", "refuse", "refuse"]
    run = await either.run(PAY.replace("- end", f"{undoes}\n- end"), id="r")
    run = run if run.tasks else await bot.cancel("r", rollback=True)
    for _ in range(2):
        assert (await bot.reject(run.tasks[0].id)).error
        assert either.bank.moves == ["pay ann"]
        run = await bot.cancel("r", rollback=True)
    assert (run.status, run.error, either.bank.moves) == ("cancelled", None, ["pay ann", "undo ann"])


@pytest.mark.parametrize(
    "block", ["{parallel: {a: [STEPS], b: [{id: other, set: 1}]}}", "{id: each, for_each: [1], as: n, do: [STEPS]}"]
)
async def test_an_undo_in_a_branch_or_an_item_that_a_rollback_gave_up_is_tried_again(engine, bank, block):
    steps = "{id: paid, effect: pay, with: {to: ann, amount: 1}, key: KEY, rollback: tool}, {undo: [paid]}"
    steps = steps.replace("KEY", "'k${n}'" if "for_each" in block else "k")
    bot, bank.script = await engine.client(), ["pay", "refuse", "refuse"]
    assert (await engine.run(f"- {block.replace('STEPS', steps)}\n- end: 1", id="r")).tasks
    [task] = (await bot.cancel("r", rollback=True)).tasks
    assert (await bot.reject(task.id)).error
    assert bank.moves == ["pay ann"]
    run = await bot.cancel("r", rollback=True)
    assert (run.status, run.error, bank.moves) == ("cancelled", None, ["pay ann", "undo ann"])
    assert (await bot.audit("r")).ok


@pytest.mark.parametrize("fuse", [True, False])
async def test_look_first_takes_the_receipt_of_what_the_journal_never_saw(either, fuse):
    either.settings |= {"look_first": ["p*"], "workers": {"fuse": fuse}}
    either.bank.log.append(("pay", "ann", 1, "k"))
    found, new = await either.run(PAY), await either.run(PAY.replace("ann", "bea").replace("key: k", "key: j"))
    assert (found.output, found.effects[0].state, new.status) == ({"to": "ann", "amount": 1}, "applied", "succeeded")
    assert (either.bank.moves, either.bank.calls) == (["pay ann", "pay bea"], 1)
    assert (await (await either.client()).audit(found.run)).ok


@pytest.mark.parametrize(("look_first", "payments"), [([], 2), (["pay"], 1)])
async def test_a_restored_run_pays_again_unless_it_looks_first(engine, bank, look_first, payments):
    run = await start(engine, APPROVED)
    await engine.close()
    shutil.copy(engine.folder / "journal.db", engine.folder / "backup")
    await approve(engine, run, "boss")
    await engine.close()
    shutil.copy(engine.folder / "backup", engine.folder / "journal.db")
    engine.settings["look_first"] = look_first
    assert ((await approve(engine, run, "boss")).status, len(bank.log)) == ("succeeded", payments)


async def test_nothing_is_sent_while_the_first_look_fails(engine):
    engine.settings["look_first"], sent, answers = ["pay"], [], [None]

    @engine.tools.effect("pay")
    async def pay(to: str, amount: int) -> int:
        sent.append(to)
        return amount

    @pay.reconcile
    async def find() -> int | None:
        return answers.pop(1)

    run = await engine.run(PAY.replace("rollback: tool", "rollback: none, retry: {attempts: 2, backoff: 1ms}"))
    assert (run.error.code, sent) == ("transient_tool_error", [])
    answers.append(None)
    assert ((await (await engine.client()).resume(run.run)).output, sent) == (1, ["ann"])


@pytest.mark.parametrize(("name", "moves", "said"), [("pay", [], "never sent"), ("*", ["pay ann"], "without a look")])
async def test_look_first_with_no_reconcile_function(engine, name, moves, said):
    bank, engine.settings["look_first"] = Bank(engine.tools, reconcile=False), [name]
    run = await engine.run(PAY)
    assert (bank.moves, run.error and run.error.code) == (moves, None if moves else "invalid_settings")
    [warning] = look_first_warnings(engine.project().settings, engine.project().catalog)
    assert said in warning.message
