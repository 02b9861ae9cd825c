"""Classified values: encrypted at rest, absent from logs and attestations, and gone once erased."""

import base64
import json
import sqlite3
from contextlib import closing

import pytest

from interlock.contracts import ToolError
from interlock.contracts.errors import InterlockError
from interlock.services.cli.examples import copy_example
from tests.support.bank import Bank
from tests.support.engine import spec

SECRET = "patient-7731"
CLASSIFIED = {"declared": {"who": {"classification": "restricted"}}}
PAYING = """
- {id: derived, set: "${who.upperAscii()}"}
- {id: paid, effect: pay, with: {to: "${derived}", amount: 1}, key: "${who.substring(0, 12)}", rollback: tool}
- end: "${paid.to}"
"""


def on_disk(*folders):
    return b"".join(file.read_bytes() for folder in folders for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("padding", [0, 300_000])
async def test_a_classified_value_and_what_derives_from_it_are_not_stored_in_the_clear(engine, padding):
    Bank(engine.tools)
    run = await engine.run(PAYING, {"who": SECRET + "x" * padding}, **CLASSIFIED)
    assert run.output.startswith(SECRET.upper())
    client = await engine.client()
    exported, attested = (await client.journal(run.run)).encode(), await client.attestation(run.run)
    assert SECRET.encode() not in (on_disk(engine.folder) + exported + base64.b64decode(attested["payload"])).lower()
    await engine.run("- end: 1", {"who": SECRET})
    assert SECRET.encode() in on_disk(engine.folder)


@pytest.mark.parametrize(
    "sections",
    [
        {"inputs": {"who": {"classification": "confidental"}}},
        {"inputs": {"who": {"clasification": "confidential"}}},
        {"inputs": {"who": {}}, "telemetry": {"redact": ["who"]}},
        {"inputs": "who"},
    ],
)
async def test_a_spec_that_is_mistaken_or_only_redacts_is_encrypted_too(engine, sections):
    await (await engine.client()).run(spec("- end: 1", **sections), {"who": SECRET})
    assert SECRET.encode() not in on_disk(engine.folder)


async def test_after_erasure_the_audit_passes_and_the_effect_cannot_repeat(engine):
    bank = Bank(engine.tools)
    run = await engine.run(PAYING, {"who": SECRET}, id="r", **CLASSIFIED)
    bot, admin = await engine.client(), await engine.client("admin")
    [key] = (await bot.journal("r")).keys.values()
    assert base64.b64encode(key) in on_disk(engine.folder)
    with pytest.raises(InterlockError, match="may not erase"):
        await bot.erase("r")

    erased = await admin.erase("r")
    assert (erased.status, erased.erased, erased.output, erased.effects) == ("succeeded", True, None, ())
    assert base64.b64encode(key) not in on_disk(engine.folder)
    again = await engine.run(PAYING, {"who": SECRET}, **CLASSIFIED)
    assert (again.error.code, "erased" in again.error.message, bank.calls) == ("effect_conflict", True, 1)
    await engine.close()
    bot, admin = await engine.client(), await engine.client("admin")
    assert (await bot.show("r"), await admin.erase("r")) == (erased, erased)
    report, export = await bot.audit("r"), await bot.journal("r")
    assert (report.ok, report.ledger_records, export.keys) == (True, 2, {})
    assert [m.event.principal for m in export.messages() if type(m.event).__name__ == "Erased"] == ["admin"]
    assert [each.run for each in await bot.runs(status="succeeded")] == [run.run]
    for attempt in (bot.resume("r"), engine.run(PAYING, {"who": SECRET}, id="r", **CLASSIFIED)):
        with pytest.raises(InterlockError, match="erased"):
            await attempt


async def test_only_an_ended_and_encrypted_run_can_be_erased(engine):
    waiting = await engine.run("- wait: {signal: go}\n- end: 1", {"who": SECRET}, **CLASSIFIED)
    plain = await engine.run("- end: 1")
    for run, words in [(waiting, "has not ended"), (plain, "not encrypted")]:
        with pytest.raises(InterlockError, match=words):
            await (await engine.client("admin")).erase(run.run)
    await engine.close()
    engine.settings["encrypt"] = "all"
    assert (await (await engine.client("admin")).erase((await engine.run("- end: 1")).run)).erased


async def test_retention_counts_from_the_last_end_and_outlives_a_restart(engine):
    replies = [ToolError("no"), None]

    @engine.tools.read("get")
    def get() -> int:
        if error := replies.pop(0):
            raise error
        return 1

    await engine.run("- {id: got, call: get}\n- end: 1", id="r", telemetry={"retention": "30d"})
    engine.skip(20 * 86_400)
    await (await engine.client()).resume("r")
    await engine.close()
    engine.skip(20 * 86_400)
    await engine.run("- wait: {for: 200ms}\n- end: 1")
    assert not (await (await engine.client()).show("r")).erased
    engine.skip(11 * 86_400)
    await engine.reaches("r", lambda run: run.erased)
    assert (await (await engine.client()).audit("r")).ok


async def test_the_first_look_by_each_other_principal_is_journaled(engine):
    run = await engine.run("- end: 1", escalation={"role": "finance"})
    for principal in ("bot", "boss", "boss", "admin"):
        await (await engine.client(principal)).show(run.run)
    export = await (await engine.client()).journal(run.run)
    assert [m.event.principal for m in export.messages() if type(m.event).__name__ == "Seen"] == ["boss", "admin"]


def classify(shell):
    copy_example("starter", shell.folder)
    workflow = shell.folder / "workflow.yaml"
    workflow.write_text(workflow.read_text().replace("{type: string}}", "{type: string}, classification: restricted}"))
    return ("run", "workflow.yaml", "--input", "-", "--id", "r")


def test_a_secret_that_a_tool_echoes_is_in_no_log_and_erasure_reaches_the_servers_disk(shell, backend, tmp_path, capfd):
    run, tools = classify(shell), shell.folder / "tools.py"
    tools.write_text(tools.read_text().replace("    if item not in", "    raise KeyError(item)\n    if item not in"))
    with (shell.folder / "interlock.yaml").open("a") as settings:
        settings.write("encrypt: all\n")
    (shell.folder / "interlock.yaml").write_text(
        (shell.folder / "interlock.yaml").read_text().replace("[purchasing]", "[operator]")
    )
    shell.start("serve", "all")
    assert SECRET in shell.json(*run, stdin=json.dumps({"item": SECRET}), status=1)["error"]["message"]
    [key] = [line["base64"].encode() for line in shell.json("journal", "r")["journal"] if line["kind"] == "key"]
    assert '"kind":"key"' not in shell("journal", "r", "--sealed").out
    assert key in on_disk(tmp_path)
    shell("erase", "r", "--as", "manager")
    assert shell.json("audit", "r")["ok"]
    assert [found for found in (key, SECRET.encode()) if found in on_disk(tmp_path)] == []
    assert SECRET not in "".join(capfd.readouterr())


def test_under_a_master_key_the_file_alone_opens_nothing(shell):
    run = classify(shell)
    with (shell.folder / "interlock.yaml").open("a") as settings:
        settings.write("master_key_env: MASTER\n")
    assert "MASTER must hold" in shell(*run, stdin='{"item": "bolts"}', status=2).err
    shell(*run, stdin='{"item": "bolts"}', env={"MASTER": "a" * 32})
    with closing(sqlite3.connect(shell.folder / ".interlock/journal.db")) as db:
        assert db.execute("SELECT value FROM secrets").fetchone()[0].startswith(b"wrapped:")
    assert "master key" in shell("show", "r", env={"MASTER": "b" * 32}, status=2).err
    assert shell.json("show", "r", env={"MASTER": "a" * 32})["output"] == {"ordered": 30}
