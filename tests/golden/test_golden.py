"""Journals as earlier versions wrote them. Every version must open, audit, replay and finish them all."""

import shutil
from pathlib import Path

import pytest

from interlock.journal.audit import audit
from interlock.journal.export import Export
from interlock.services.authoring.replay import Replay
from interlock.services.client import Client

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("golden", FORMATS, ids=lambda folder: folder.name)
async def test_a_stored_journal(golden, tmp_path):
    folder, key = shutil.copytree(golden, tmp_path / "project"), (golden / "key.pem").read_text()
    async with Client(folder, principal="lead") as client:
        listed = {run.run: run.status for run in await client.runs()}
        assert listed == {
            "plain": "succeeded",
            "sealed": "succeeded",
            "erased": "succeeded",
            "failed": "failed",
            "parked": "waiting",
        }
        assert (await client.show("sealed")).output == ["receipt for nut"]
        assert (await client.show("erased")).erased
        assert [(await client.audit(run, key)).problems for run in ("plain", "sealed", "erased", "failed")] == [()] * 4

        [task] = await client.tasks()
        finished = await client.approve(task.id, task.hash)
        assert finished.output == ["receipt for nut", "receipt for washers"]
        assert (await client.audit("parked")).ok
        for run in ("plain", "sealed", "failed", "parked"):
            assert Replay(await client.journal(run)).problem is None
        assert (await client.run(workflow="buy", inputs={"items": ["pin"]})).effects[0].state == "reused"
        assert (await client.run(workflow="buy", inputs={"items": ["cog"]})).error.code == "effect_conflict"
    assert (folder / "payments").read_text() == "washers 700\n"


@pytest.mark.parametrize(
    "file", [file for golden in FORMATS for file in golden.glob("*.jsonl")], ids=lambda file: file.stem
)
def test_an_exported_run(file):
    export = Export.decode(file.read_text())
    assert audit(export, [file.with_name("key.pem").read_text()]).problems == ()
    replayed = Replay(export)
    assert (replayed.problem, replayed.state.ended) == (None, True)
