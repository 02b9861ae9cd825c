"""Runs that a release left waiting or failed can be upgraded, and then finish as they would have."""

from pathlib import Path

import pytest

from interlock.services.authoring.replay import Replay
from tests.golden.deployment import SPECS, has_ended, until
from tests.golden.test_releases import FINISHES, new_mutations, restored

ARCHIVES = sorted(Path(__file__).with_name("releases").glob("*/*"))
RUNS = (
    "second-approval",
    "encrypted",
    "review",
    "escalated",
    "question",
    "signal",
    "unknown-lost",
    "fan-out",
    "failed",
)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: f"{path.parent.name}-{path.name.partition('.')[0]}")
async def test_its_runs_are_upgraded(archive, tmp_path):
    with restored(archive, tmp_path) as deployment:
        deployment.shell.start("serve", "all")
        async with deployment.client() as client:
            for run in RUNS:
                before, (act, output, mutations) = await client.show(run), FINISHES[run]
                published = await client.publish(f"# Revised.\n{SPECS[before.workflow]}")
                await client.upgrade(run, before.workflow, detach=True)
                view = await until(client, run, lambda view: view.revision != before.revision)  # noqa: B023
                assert (view.revision, view.tasks) == (published.revision, before.tasks)
                await act(client, view)
                assert (await until(client, run, has_ended)).output == output
                assert sorted(new_mutations(deployment, run), key=lambda each: each["key"]) == mutations
                export = await client.journal(run)
                assert ((await client.audit(export)).problems, Replay(export).problem) == ((), None)
