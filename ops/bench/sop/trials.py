"""Runs a domain's rows through the pipeline."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from interlock.contracts.settings import Settings
from interlock.contracts.views import Run
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.client import Client
from interlock.services.project import Project
from ops.bench.sop.domains import Domain
from ops.bench.sop.rows import Row, cells
from ops.bench.sop.toolbox import build_toolbox

CONCURRENT_RUNS = 32
_SETTINGS = {
    "journal": ":memory:",
    "principals": {"benchmark": {"roles": ["clerk"]}, "supervisor": {"roles": ["supervisor"]}},
    "policy": [{"name": "lookups", "allow": ["sop.*"], "roles": ["clerk"]}],
}


def build_project(folder: Path, domain: Domain, rows: Sequence[Row]) -> Project:
    project = Project(Settings.model_validate(_SETTINGS), folder / "interlock.yaml")
    project.tools = {name: PythonAdapter(tool) for name, tool in build_toolbox(folder, domain, rows).tools.items()}
    return project


async def run_trial(project: Project, domain: Domain, rows: Sequence[Row]) -> list[Run]:
    """Runs every row once on a new journal, so that no trial can reuse another's work."""
    slots = asyncio.Semaphore(CONCURRENT_RUNS)
    async with Client(project) as client:
        workflow = (await client.publish(domain.spec)).workflow

        async def run_row(row: Row) -> Run:
            async with slots:
                return await client.run(workflow=workflow, inputs={"case": cells(row, domain.inputs)})

        return await asyncio.gather(*map(run_row, rows))
