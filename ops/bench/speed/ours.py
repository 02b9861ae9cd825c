"""Runs the workload on Interlock as users do: with the typed client, policy, the gate, attestation and metrics."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from interlock.journal.routing import STAGES
from interlock.services.client import Client
from interlock.services.client.embedded import Embedded
from interlock.services.host.local import up
from interlock.services.host.observability.metrics import Metrics
from interlock.services.project import Project
from ops.bench.speed.workload import IN_FLIGHT, ORDER, STEPS, Order, Runner

SERVED = {"one": ("all",), "six": STAGES}
_FIELDS = {name: {"type": "integer" if isinstance(value, int) else "string"} for name, value in ORDER.items()}
SCHEMA = {"type": "object", "required": list(ORDER), "properties": _FIELDS}


def chain(steps: int = STEPS, effects: bool = False) -> dict[str, Any]:
    def step(n: int) -> dict[str, Any]:
        effect = {"effect": "orders.book", "key": f"${{ticket}}-{n}", "rollback": "none"}
        return {
            "id": f"order{n}",
            **(effect if effects else {"call": "orders.advance"}),
            "with": {"order": f"${{order{n - 1}}}"},
            "schema": SCHEMA,
            "confirm" if effects else "checks": {"advanced": f"self.n == {n}"},
        }

    return {
        "version": 1,
        "workflow": "orders",
        "intent": {"owner": "bench", "objective": "Pass an order down a chain."},
        "inputs": {"order0": {"schema": SCHEMA}, **({"ticket": {"schema": {"type": "string"}}} if effects else {})},
        "capabilities": ["orders.book" if effects else "orders.advance"],
        "steps": [*map(step, range(1, steps + 1)), {"end": f"${{order{steps}}}"}],
        "acceptance": {"advanced": f"output.n == {steps}"},
    }


def project_in(folder: Path, journal: str | None = None) -> Project:
    settings = {
        "tools": [{"python": str(Path(__file__).with_name("tools.py"))}],
        "principals": {"bench": {"roles": ["clerk"]}, "clerk": {"roles": ["clerk"]}},
        "policy": [{"name": "clerks", "allow": ["orders.*"], "roles": ["clerk"]}],
        "workers": {"concurrency": IN_FLIGHT},
    }
    folder.mkdir(exist_ok=True)
    (folder / "interlock.yaml").write_text(json.dumps(settings))
    return Project.load(folder, journal)


@asynccontextmanager
async def deployed(deployment: str, folder: Path) -> AsyncIterator[Client]:
    project = project_in(folder)
    if deployment in SERVED:
        async with (
            up.running(project, 0, True, SERVED[deployment], ("--http", "127.0.0.1:0")) as services,
            Client(folder, journal=services.url) as client,
        ):
            yield client
    else:
        journal = await project.open_journal()
        journal.watchers = [Metrics()]
        async with Client(project, transport=Embedded(project, journal, journal.watchers)) as client:
            yield client


async def runner(client: Client, steps: int = STEPS, effects: bool = False) -> Runner:
    """Returns a function that starts a run, and waits until the run is attested."""
    workflow = (await client.publish(chain(steps, effects))).workflow

    async def run(id: str) -> Order:
        inputs = {"order0": ORDER, **({"ticket": id} if effects else {})}
        ended = await client.run(workflow=workflow, inputs=inputs, id=id)
        if ended.status != "succeeded":
            raise RuntimeError(f"a run did not succeed: {ended.error}")
        return dict(ended.output)

    return run


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    deployment, _, effects = variant.partition("-")
    async with deployed(deployment, folder) as client:
        run = await runner(client, effects=bool(effects))
        yield run
        await run("audited")
        if not (await client.audit("audited")).ok:
            raise RuntimeError("a run failed its audit")
