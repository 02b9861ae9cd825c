"""`interlock run --each`, with what the provider saw as the count."""

import asyncio
import json
import signal
import subprocess
import time
from functools import partial

import pytest

from interlock.services.batch.checking import BadRows, read_batch
from interlock.services.batch.ids import IdTemplate
from interlock.services.batch.running import Runner
from interlock.services.cli.examples import copy_example
from interlock.services.host.local.children import INTERLOCK
from tests.support.engine import spec, until
from tests.support.servers import ROOT

EACH = ("--each", "rows.csv", "--id", "r-${item}-${round}")


def starter(shell, *rows):
    copy_example("starter", shell.folder)
    write_rows(shell, *rows)


def write_rows(shell, *rows):
    (shell.folder / "rows.csv").write_text("\n".join(["item,round", *rows]))


def ordered(shell):
    file = shell.folder / "orders.jsonl"
    return sorted(json.loads(line)["key"] for line in file.read_text().splitlines()) if file.exists() else []


def test_the_manuals_example_prints_what_the_manual_shows(shell):
    page = (ROOT / "docs/how-to/batches.md").read_text()
    rows, session = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("csv", "console"))
    starter(shell)
    command = ("run", "workflow.yaml", "--each", "-", "--id", "restock-${item}-${round}")
    assert shell(*command, stdin=rows, status=1).out == session.partition("\n")[2]
    assert ordered(shell) == ["restock:bolts:1"]


def test_a_bad_row_or_a_taken_id_starts_no_row(shell):
    starter(shell, "bolts,1", "bolts,two")
    command = ("run", "workflow.yaml", "--each", "rows.csv", "--id", "r-${round}")
    assert "rows.csv:3:7 (round)" in shell(*command, status=1).err
    write_rows(shell, "washers,2")
    assert shell.json(*command, "--detach")["counts"] == {"running": 1}
    write_rows(shell, "bolts,1", "bolts,2")
    refusal = shell.json(*command, status=1)
    assert [(each["code"], each["line"]) for each in refusal["diagnostics"]] == [("conflict", 3)]
    assert [each["run"] for each in shell.json("runs")["runs"]] == ["r-2"]
    assert ordered(shell) == []


def test_an_archived_row_is_reported_as_done_and_the_others_go_on(shell):
    starter(shell, "bolts,1")
    command = ("run", "workflow.yaml", *EACH)
    shell(*command)
    shell("archive", "--before", "0s", "--to", "old")
    write_rows(shell, "bolts,1", "bolts,2")
    file = shell.folder.resolve() / "old/r-bolts-1.jsonl"
    said = shell(*command).out
    assert "2 rows, 1 started now, 1 before" in said and f"line 2  r-bolts-1  succeeded  archived to {file}" in said
    assert ordered(shell) == ["restock:bolts:1", "restock:bolts:2"]


def test_a_workflow_in_a_folder_runs_by_name_with_its_labels_and_a_wrong_name_is_explained(shell):
    starter(shell, "bolts,1", "bolts,2")
    (shell.folder / "flows").mkdir()
    file = (shell.folder / "workflow.yaml").rename(shell.folder / "flows/shelves.yaml")
    file.write_text(file.read_text().replace("rollback: none", 'rollback: none\n    labels: {order: "${self.key}"}'))
    with (shell.folder / "interlock.yaml").open("a") as settings:
        settings.write("workflows: [flows]\n")
    runs = shell.json("run", "restock", *EACH)["runs"]
    assert [each["labels"] for each in runs] == [{"order": key} for key in ordered(shell)] != []
    assert [each["run"] for each in shell.json("runs", "--label", "order=restock:bolts:2")["runs"]] == ["r-bolts-2"]

    (shell.folder / "flows/broken.yaml").write_text("workflow: [")
    said = shell("run", "shelves", *EACH, status=1).err
    assert "flows/shelves.yaml names its workflow restock; flows/broken.yaml cannot be read" in said
    assert "--> flows/shelves.yaml:" in shell("run", "restock", *EACH, "--as", "manager", status=1).err
    assert "is a workbook" in shell("run", "restock", "--each", "Rows.XLSX", "--id", "r${round}", status=1).err


def test_a_batch_that_is_killed_and_then_interrupted_is_finished_by_repeating_it(shell):
    starter(shell, *(f"bolts,{round}" for round in range(12)))
    # An attempt that the kill leaves open is settled only after its timeout.
    file = shell.folder / "workflow.yaml"
    file.write_text(file.read_text().replace("rollback: none", "rollback: none\n    timeout: 2s"))
    command = ("run", "workflow.yaml", *EACH, "--concurrency", "3")
    shell(*command, env={"INTERLOCK_CRASH_AT": "after_provider"}, status=-signal.SIGKILL)
    assert 1 <= len(ordered(shell)) <= 3

    tools = shell.folder / "tools.py"
    held = "    while Path('hold').exists() and len(ORDERS.read_text().splitlines()) >= 6:\n        time.sleep(0.01)\n"
    tools.write_text(
        tools.read_text().replace("import json", "import json, time").replace("    if item", held + "    if item")
    )
    (shell.folder / "hold").touch()
    # A suite that is started in the background inherits an ignored SIGINT.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = shell._options(None) | {"stderr": subprocess.PIPE, "preexec_fn": heed_interrupts}
    process = subprocess.Popen([*INTERLOCK, *command], **options)
    while len(ordered(shell)) < 6 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    (shell.folder / "hold").unlink()
    assert "Repeat the command" in process.communicate(timeout=60)[1]
    assert process.returncode == 130

    report = shell.json(*command)
    assert report["counts"] == {"succeeded": 12}
    assert 0 < report["started"] <= 6
    assert ordered(shell) == sorted(f"restock:bolts:{round}" for round in range(12))


def test_a_client_with_only_an_address_runs_a_published_workflow_on_nats(shell, nats, tmp_path):
    starter(shell)
    shell.env["INTERLOCK_JOURNAL"] = nats.url
    shell.start("serve", "all")
    shell("publish", "workflow.yaml")
    (shell.folder / "interlock.yaml").rename(tmp_path / "interlock.yaml")
    command = ("run", "restock", *EACH, "--as", "clerk")
    write_rows(shell, "bolts,1", "nuts,x")
    assert shell.json(*command, status=1)["diagnostics"][0]["line"] == 3
    write_rows(shell, "bolts,1", "nuts,1")
    assert shell.json(*command, status=3)["runs"][1]["tasks"] == ["r-nuts-1.1"]
    write_rows(shell, "bolts,1", "nuts,1", "bolts,2")
    assert [each["started"] for each in shell.json(*command, status=3)["runs"]] == [False, False, True]
    assert ordered(shell) == ["restock:bolts:1", "restock:bolts:2"]


async def run_rows(engine, steps, rows, concurrency, principal="bot", **sections):
    file = engine.folder / "w.json"
    file.write_text(json.dumps(spec(steps, inputs={"n": {"schema": {"type": "integer"}}}, **sections)))
    client = await engine.client(principal)
    runner = Runner(client, await client._transport(), file)
    text = "\n".join(["n", *map(str, range(rows))])
    batch = read_batch(text, "f", ir := await runner.compile(), IdTemplate("r${n}"), {})
    await runner.find_existing(batch, ir.workflow, lambda: None)
    return await runner.run(batch, ir.workflow, concurrency, False, lambda: None, lambda run: None)


async def test_an_erased_run_is_a_rows_own_only_if_its_workflow_and_principal_are(engine):
    engine.settings["encrypt"], steps = "all", '[end: "${n}"]'
    await run_rows(engine, steps, 1, 1)
    await (await engine.client("admin")).erase("r0")
    for other in ({"principal": "admin"}, {"workflow": "other"}):
        with pytest.raises(BadRows):
            await run_rows(engine, steps, 2, 1, **other)
    runs = (await run_rows(engine, steps, 2, 1)).runs
    assert [(each.erased, each.started, each.output) for each in runs] == [(True, False, None), (False, True, 1)]


async def test_only_so_many_runs_work_at_once(engine):
    working, most = set(), []

    @engine.tools.read("work")
    async def work(n: int) -> int:
        working.add(n)
        most.append(len(working))
        await until(lambda: max(most) >= 3)
        await asyncio.sleep(0.02)
        working.remove(n)
        return n

    report = await run_rows(engine, '[{id: a, call: work, with: {n: "${n}"}}, end: "${a}"]', 10, 3)
    assert ([each.output for each in report.runs], max(most)) == ([*range(10)], 3)


async def test_a_run_in_a_short_pause_frees_its_place(engine):
    @engine.tools.read("arrive")
    async def arrive(n: int) -> int:
        if n == 1:
            engine.skip(50)
        return n

    steps = '[{id: a, call: arrive, with: {n: "${n}"}}, {if: n == 0, then: [{id: w, wait: {for: 50s}}]}, end: "${a}"]'
    async with asyncio.timeout(30):
        assert (await run_rows(engine, steps, 2, 1)).counts == {"succeeded": 2}
