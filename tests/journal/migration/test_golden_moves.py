"""The released journals, which hold every kind of record and of unfinished run, moved through both backends."""

import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from interlock.journal import export
from interlock.journal.migration import marks
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.host.maintenance.places import place
from interlock.services.project import Project
from tests.golden.deployment import SPECS, deployed, has_ended, until
from tests.golden.test_releases import FINISHES, nothing
from tests.support import servers
from tests.support.commands import Shell

RELEASE = Path(__file__).parents[2] / "golden/releases/41bd8ac"


@contextmanager
def released(backend, folder):
    with tarfile.open(RELEASE / f"{backend}.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    with deployed(folder, backend) as deployment:
        yield deployment


async def survey(folder, journal, runs):
    """Each run's export, and the pending records, timers and tables of the whole journal."""
    project = Project.load(folder, journal)
    opened = await project.open_journal()
    exports = {run: (await export.gather(opened, run)).encode() for run in runs}
    await opened.storage.close()
    async with place(project, None) as here:
        contents = await here.existing()
        await contents.begin(marks.arrival_in(await contents.mark(marks.ARRIVAL)))
        tables = {}
        for row in [row async for page in contents.rows() for row in page if row.value]:
            if row.table not in (marks.TABLE, "workers"):
                tables.setdefault(row.table, []).append((row.key, row.value))
        timers = [timer async for page in contents.timers() for timer in page]
        pending = {entry.record async for page in contents.records() for entry in page if entry.is_pending}
    return exports, tables, pending, {(timer.queue, timer.record) for timer in timers}, max(each.at for each in timers)


@pytest.mark.parametrize("backend", ["sqlite", "jetstream"])
async def test_a_released_journal_is_moved_twice_and_every_run_finishes(backend, tmp_path):
    folder = tmp_path / "project"
    with released(backend, folder) as deployment, servers.nats(tmp_path / "nats") as server:
        shell, runs = Shell(folder), json.loads((folder / "runs.json").read_text())
        shell.env = deployment.shell.env
        first = deployment.nats.url if deployment.nats else str(folder / "journal.db")
        file = str(folder / "moved.db")
        second, third = (server.url, file) if deployment.nats else (file, server.url)
        *before, last_timer_at = await survey(folder, first, runs)
        earlier = deployment.mutations()

        assert shell.json("migrate", "--to", second, "--shards", 2)["copied"]["runs"] == len(runs)
        assert shell.json("migrate", "--from", second, "--to", third, "--shards", 3)["copied"]["pending"] > 0
        *after, moved_timer_at = await survey(folder, third, runs)
        assert after == before
        assert moved_timer_at == pytest.approx(last_timer_at, abs=0.01)
        refusal = shell.json("migrate", "--to", "elsewhere.db", status=1)["error"]["message"]
        assert f"moved it to {second}" in refusal

        deployment.nats, shell.env["INTERLOCK_JOURNAL"] = (server if third == server.url else None), third
        settings = folder / "interlock.yaml"
        settings.write_text(settings.read_text().replace("journal.db", third))
        deployment.shell.start("serve", "all")
        async with deployment.client() as client:
            for run, (act, *_) in FINISHES.items():
                if act is not nothing:
                    await act(client, await client.show(run))
            for run, (_, output, _) in FINISHES.items():
                assert (await until(client, run, has_ended)).output == output, run
            again = await client.run(SPECS["secret"], {"order": "sealed"}, detach=True)
            assert (await until(client, again.run)).effects[0].state == "reused"
            assert (await client.show("dormant")).status == "waiting"
            key = (folder / "key.pem").read_text()
            ended = [run for run, shown in runs.items() if shown["status"] not in ("running", "waiting")]
            assert {
                run: found
                for run in ended
                if (found := (await client.audit(run, None if run in FINISHES else key)).problems)
            } == {}
            assert [run for run in FINISHES if not (await client.audit(run)).ok] == []
            assert [run for run in FINISHES if Replay(await client.journal(run)).problem] == []
        due = [each for *_, mutations in FINISHES.values() for each in mutations]
        assert sorted(deployment.mutations()[len(earlier) :], key=str) == sorted(due, key=str)
        assert [request["messages"][-1]["role"] for request in deployment.model.requests] == ["tool"]
