"""`migrate` and `archive` as commands, and the trial in its smallest form."""

import json
import os

import msgspec
import pytest

from interlock.journal.migration import marks
from interlock.services.host.maintenance import left_behind
from interlock.services.host.maintenance.places import place
from ops.migration import fill, trial
from tests.faults.payment_project import SETTINGS, PaymentProject
from tests.support import forked, servers


async def test_the_trial_on_a_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERLOCK_NATS_SERVER", servers.nats_binary())
    started = []

    def start(arguments):
        started.append(forked.start(arguments, tmp_path, dict(os.environ)))
        return started[-1]

    assert await trial.Trial(trial.Options(6, 2, "30d", None), tmp_path, start).run() == []
    for process in started:
        process.stdout.close()


async def test_a_project_with_logins_moves_to_the_server_of_up_and_is_archived_from_there(shell):
    trial.make_project(shell.folder, "30d")
    settings = shell.folder / "interlock.yaml"
    settings.write_text(f"{settings.read_text()}encrypt: all\nnats: {{logins: logins}}\n")
    await fill.fill(shell.folder, 2, 3)
    shell.env["INTERLOCK_NATS_SERVER"] = servers.nats_binary()
    assert "a journal is a file's path" in shell("migrate", "--to", "127.0.0.1:4222", status=2).err
    assert shell.json("migrate", "--to", "up", "--as", "clerk", status=1)["error"]["code"] == "forbidden"

    copied = shell.json("migrate", "--to", "up")["copied"]
    assert (copied["runs"], copied["timers"] > 0) == (5, True)
    [closed] = [each for each in shell.json("doctor", status=1)["checks"] if each["status"] == "error"]
    assert "moved it to the server of `interlock up`" in closed["message"]
    assert "name the journal that is in use" in closed["fix"]

    done = shell.json("archive", "--from", "up", "--before", "0s", "--to", "archive", "--move-to", "small.db")
    assert (done["archived"], done["freed"], done["migration"]["copied"]["timers"]) == (2, True, copied["timers"])
    assert "moved it to" in shell("up", "--port", "0", status=2).err
    shell.env["INTERLOCK_JOURNAL"] = "small.db"
    assert "archived to" in shell("show", "inv-0").out
    assert shell.json("audit", "archive/inv-0.jsonl", "--key", "public.pem")["ok"]
    assert shell.json("replay", "archive/inv-0.jsonl")["ok"]


async def test_doctor_points_to_migrate_when_an_embedded_journal_would_be_left_behind(shell, nats):
    trial.make_project(shell.folder, "30d")
    await fill.fill(shell.folder, 1, 0)
    checks = shell.json("doctor", status=1, env={"INTERLOCK_JOURNAL": nats.url})["checks"]
    assert "interlock migrate --from .interlock/journal.db" in json.dumps(checks)


@pytest.mark.parametrize("command", ["migrate --to new.db", "archive --before 0s --to old", "rotate-master-key"])
def test_a_principal_who_is_named_must_be_an_operator(shell, command):
    (shell.folder / "interlock.yaml").write_text("principals: {eve: {roles: []}}")
    assert "eve may not" in shell(*command.split(), "--as", "eve", status=1).err
    assert "eve may not" in shell(*command.split(), env={"INTERLOCK_PRINCIPAL": "eve"}, status=1).err


async def test_doctor_says_to_repeat_a_migration_that_did_not_finish(site):
    await site.pay(await site.client("old.db"), "ann")
    async with place(project := site.project("old.db"), None) as here:
        mark = msgspec.json.encode(marks.Departure("id", "new.db"))
        assert await (await here.existing()).swap_mark(marks.DEPARTURE, None, mark)
    assert "repeat it with the same --to" in (await left_behind.closed_error(project)).fix


def test_replay_says_why_an_archived_file_stays_sealed(shell):
    project = PaymentProject(shell)
    (shell.folder / "interlock.yaml").write_text(f"{SETTINGS}encrypt: all")
    shell(*project.command("r"))
    shell("archive", "--before", "0s", "--to", "old")
    assert "boss has no role that may see the run r" in shell("replay", "old/r.jsonl", "--as", "boss", status=1).err
    shell("erase", "r")
    assert "it has been erased" in shell("replay", "old/r.jsonl", status=1).err
