"""What a step, an effect and a run cost the storage in each deployment. Nothing here is timed.

A change that raises one of these counts adds a round trip to every run. docs/reference/benchmarks.md has the table.
"""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from interlock.journal.routing import STAGES
from interlock.journal.store import Journal
from interlock.services.host.host import Host
from interlock.services.host.serve import parts_of
from ops.bench.speed import ours
from ops.bench.speed.workload import ORDER
from tests.support.counting import Counting

FUSED = {
    "step": {"appends": 1},
    "effect": {"appends": 4},
    "run": {"appends": 3, "deliveries": 1, "table reads": 1, "table writes": 7},
    "bytes": {"step": 1070, "effect": 3880},
}
APART = {
    "step": {"appends": 3, "deliveries": 3, "records read": 3},
    "effect": {"appends": 8, "deliveries": 6, "records read": 6},
    "run": {"appends": 7, "deliveries": 7, "reads": 4, "records read": 13, "table reads": 1, "table writes": 7},
    "bytes": {"step": 2450, "effect": 7390},
}
DEPLOYMENTS = {"embedded": (["all"], FUSED), "one process": (["all"], FUSED), "six processes": (STAGES, APART)}


class Deployment:
    """A host for each process, each with its own connection and caches."""

    def __init__(self, project, stack):
        self.project, self.stack, self.counting, self.hosts = project, stack, Counting(), []
        self.ended = asyncio.Queue()

    async def start(self, stage):
        storage = (await self.project.open_journal()).storage
        self.stack.push_async_callback(storage.close)
        journal = Journal(self.counting.wrap(storage))
        host = Host(self.project, journal, lambda _, view: self.ended.put(view), parts=parts_of([stage], True))
        self.stack.push_async_callback(host.stop, 10)
        await host.start()
        self.hosts.append(host)

    async def cost(self, steps, effects):
        """Returns the counts of one run, once the caches hold its spec."""
        gateway = self.hosts[0].gateway
        caller = gateway.caller("bench")
        await gateway.handle(caller, "publish", {"spec": ours.chain(steps, effects)})
        for turn in range(2):
            self.counting.counts.clear()
            inputs = {"order0": ORDER, **({"ticket": f"{steps:02}-{turn}"} if effects else {})}
            await gateway.handle(caller, "submit", {"workflow": "orders", "inputs": inputs})
            assert (await asyncio.wait_for(self.ended.get(), 60)).output == ORDER | {"n": steps}
            await self.counting.idle()
        return +self.counting.counts


@pytest.mark.parametrize("name", DEPLOYMENTS)
async def test_the_round_trips_and_bytes_of_a_step_an_effect_and_a_run(name, tmp_path, request):
    stages, expected = DEPLOYMENTS[name]
    url = None if name == "embedded" else request.getfixturevalue("nats").url
    async with AsyncExitStack() as stack:
        deployment = Deployment(ours.project_in(tmp_path / "project", url), stack)
        for stage in stages:
            await deployment.start(stage)
        found = {"bytes": {}}
        for kind in ("step", "effect"):
            short, long = [await deployment.cost(steps, kind == "effect") for steps in (2, 12)]
            found["bytes"][kind] = (long.pop("record bytes") - short.pop("record bytes")) / 10
            found[kind] = {count: added / 10 for count, added in (long - short).items()}
            fixed = dict(short - Counter({count: 2 * each for count, each in found[kind].items()}))
            assert found.setdefault("run", fixed) == fixed
    assert found == expected | {"bytes": pytest.approx(expected["bytes"], rel=0.03)}
