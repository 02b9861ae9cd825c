"""`resume`, `cancel` and `upgrade` on the runs that filters choose."""

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.client import steering
from tests.faults.payment_project import SPEC, TOOLS, PaymentProject
from tests.services.upgrade.test_upgrade import FIXED, FLOW, publish, start

PAY = """
- {id: team, set: "${price % 2}", labels: {team: "${self}"}}
- {id: paid, effect: pay, with: {to: "${run.id}", amount: 1}, key: "${run.id}", rollback: tool}
- end: done
"""


async def test_runs_that_failed_in_an_outage_are_resumed_once(either, monkeypatch):
    monkeypatch.setattr(steering, "_PAGE", 2)
    bank, bot, progress = either.bank, await either.client(), []
    bank.script = ["refuse"] * 5
    for number in range(5):
        await start(either, PAY, number, f"r{number}")
    await start(either, PAY, "free", "rejected")
    assert (await bot.resume_many(error="tool_error", dry_run=True)).counts == {"failed": 5}
    assert bank.moves == []

    report = await bot.resume_many(labels={"team": 1}, on_progress=lambda *counts: progress.append(counts))
    assert (report.ok, sorted(bank.moves), progress[-1]) == (True, ["pay r1", "pay r3"], (4, 4))
    report = await bot.resume_many(workflow="trial", since="1h")
    assert (report.ok, report.counts) == (False, {"succeeded": 3, "refused": 1})
    assert (await bot.resume_many(error="tool_error")).runs == []
    assert sorted(bank.moves) == [f"pay r{number}" for number in range(5)]


async def test_those_that_can_be_upgraded_are_and_the_rest_can_be_cancelled(either):
    for price in (10, 20, 100):
        await start(either, FLOW, price, f"r{price}")
    bot = await either.client()
    published = await publish(either, FIXED.replace("total > 100", "total > 500"))
    for dry_run in (True, False, False):
        report = await bot.upgrade_many("trial", status="waiting", dry_run=dry_run)
        assert report.counts == {"waiting": 2, "refused": 1}
        assert "would not have sent fee" in next(each.error.message for each in report.runs if each.run == "r100")
        assert sum(each.revision == published.revision for each in await bot.runs()) == (0 if dry_run else 2)
    assert (await bot.acting_as("stranger").cancel_many(workflow="trial")).runs == []
    assert (await bot.acting_as("boss").cancel_many(workflow="trial")).counts == {"refused": 3}
    report = await bot.cancel_many(workflow="trial", rollback=True)
    assert (report.ok, report.counts, either.bank.moves) == (True, {"cancelled": 3}, ["pay tax", "undo tax"])


async def test_a_dry_run_refuses_what_the_command_would_and_stores_nothing(engine, bank):
    await start(engine, FLOW, 10, "waits")
    await start(engine, PAY, "free", "rejected")
    await publish(engine, FIXED)
    bot, boss, admin = [await engine.client(name) for name in ("bot", "boss", "admin")]
    before = (await bot.journal("waits")).records
    for report, code in [
        (await boss.cancel_many(status="waiting", dry_run=True), "forbidden"),
        (await boss.resume_many(status="waiting", dry_run=True), "forbidden"),
        (await boss.upgrade_many("trial", status="waiting", dry_run=True), "forbidden"),
        (await bot.cancel_many(status="waiting", rollback=True, overrule_reuse=True, dry_run=True), "forbidden"),
        (await bot.resume_many(status="failed", dry_run=True), "conflict"),
    ]:
        assert (report.ok, [(each.status, each.error.code) for each in report.runs]) == (False, [("refused", code)])
    for act in (admin.cancel_many, admin.resume_many):
        assert (await act(status="waiting", dry_run=True)).counts == {"waiting": 1}
    assert (await bot.journal("waits")).records == before


def test_a_command_that_is_killed_is_finished_by_the_next(shell):
    project, tools, runs = PaymentProject(shell), shell.folder / "tools.py", ["a", "b", "c"]
    (shell.folder / "pay.yaml").write_text(SPEC.replace("120s", "500ms"))
    outage = TOOLS.replace("import Toolbox", "import NotApplied, Toolbox")
    tools.write_text(outage.replace("    with (HERE", "    raise NotApplied('down')\n    with (HERE"))
    (shell.folder / "rows.csv").write_text("order,size\na,0\nb,0\nc,0\n")
    shell("run", "pay.yaml", "--each", "rows.csv", "--id", "${order}", status=1)
    tools.write_text(TOOLS)
    shell("resume", "--error", "tool_error", env={"INTERLOCK_CRASH_AT": "after_provider"}, status=-9)
    shell("resume", "--error", "tool_error")
    assert ([each["status"] for each in shell.json("runs")["runs"]], project.paid()) == (["succeeded"] * 3, runs)


@pytest.mark.parametrize("filters", [{}, {"labels": {}}, {"workflow": "", "since": "1h"}])
async def test_no_filter_does_not_mean_every_run(engine, filters):
    with pytest.raises(InterlockError) as refusal:
        await (await engine.client()).cancel_many(**filters)
    assert refusal.value.code == "invalid_request"


def test_the_commands_print_a_summary_and_exit_accordingly(shell):
    project = PaymentProject(shell)
    for run in ("large-1", "large-2"):
        shell(*project.command(run), status=3)
    (shell.folder / "pay.yaml").write_text(SPEC.replace("steps:", "steps:\n  - {id: first, set: 1}"))
    shell("publish", "pay.yaml")
    assert "it would have taken first" in shell("upgrade", "large-1", "--to", "pay", status=1).err
    assert "2 runs, 2 refused" in shell("upgrade", "--to", "pay", "--status", "waiting", status=1).out
    assert "not both" in shell("cancel", "large-1", "--workflow", "pay", status=2).err
    assert shell("cancel", "--workflow", "pay", "--dry-run").out.endswith("would cancel 2 runs\n")
    assert "waiting  large-2  task large-2.1\n" in shell("resume", "--status", "waiting", status=3).out
    assert shell.json("cancel", "--workflow", "pay")["counts"] == {"cancelled": 2}
    assert (shell("resume", "--since", "1h").out, project.paid()) == ("resume: 0 runs matched\n", [])
