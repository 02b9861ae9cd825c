"""On a real cluster, a record that is stored at the same moment as a fused one is never passed over."""

import asyncio

import pytest

from interlock.contracts.events import Seen
from interlock.journal.audit.verify import audit
from interlock.journal.catalog import public_keys
from interlock.journal.export import gather
from interlock.journal.routing import STAGES
from interlock.journal.store import Journal, Origin
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.host.host import Host
from interlock.services.host.serve import parts_of
from ops.bench.speed import ours
from ops.bench.speed.workload import ORDER
from ops.chaos.cluster import NODES, Cluster
from tests.support.servers import nats_binary


class Crowded:
    """A storage on which every one of a run's records is sent just after a `Seen`, without waiting for that."""

    def __init__(self, storage):
        self._storage, self._journal = storage, Journal(storage)

    def __getattr__(self, name):
        return getattr(self._storage, name)

    async def append(self, address, data, expect=None):
        _, kind, *_ = tokens = address.subject.split(".")
        if kind == "ledger" or tokens[4] == "gateway" or address.queue == ("gateway", "_"):
            return await self._storage.append(address, data, expect)
        rival = self._journal.append("gateway", None, Origin(tokens[3]), [Seen("onlooker")])
        return (await asyncio.gather(rival, self._storage.append(address, data, expect)))[1]


@pytest.mark.parametrize("stages", [["all"], STAGES], ids=["one process", "six processes"])
async def test_the_attestation_covers_every_record_and_the_run_replays(tmp_path, stages):
    cluster, hosts, ended = Cluster(tmp_path, nats_binary()), [], asyncio.Queue()
    try:
        await cluster.start(*NODES)
        project = ours.project_in(tmp_path / "project", cluster.urls[0])
        project.settings = project.settings.model_copy(update={"replicas": 3})
        for stage in stages:
            journal = Journal(Crowded((await project.open_journal()).storage))
            hosts.append(Host(project, journal, lambda _, view: ended.put(view), parts=parts_of([stage], True)))
            await hosts[-1].start()
        gateway, journal = hosts[0].gateway, hosts[0].journal
        for effects in (False, True):
            request = {
                "spec": ours.chain(3, effects),
                "inputs": {"order0": ORDER} | ({"ticket": "t"} if effects else {}),
            }
            await gateway.handle(gateway.caller("bench"), "submit", request)
            run = await asyncio.wait_for(ended.get(), 90)
            export = await gather(journal, run.run)
            assert run.output == ORDER | {"n": 3}
            assert (audit(export, await public_keys(journal)).problems, Replay(export).problem) == ((), None)
    finally:
        for host in hosts:
            await host.stop(5)
            await host.journal.storage.close()
        cluster.kill(*NODES)
