"""The notice that a gateway sends on the planner's word, without reading the run."""

import asyncio
from contextlib import AsyncExitStack

import msgspec

from interlock.contracts import events as e
from interlock.contracts.envelopes import Success
from interlock.journal import routing
from interlock.journal.run import views
from interlock.journal.store import Origin
from interlock.services.gateway import index
from ops.bench.speed import ours
from ops.bench.speed.workload import ORDER
from tests.services.host.test_costs import Deployment


async def test_it_agrees_with_the_journal_and_only_the_planner_can_give_it(tmp_path, nats):
    async with AsyncExitStack() as stack:
        deployment = Deployment(ours.project_in(tmp_path / "project", nats.url), stack)
        for stage in routing.STAGES:
            await deployment.start(stage)
        host = deployment.hosts[0]
        inputs = {"order0": ORDER, "ticket": "1"}
        await host.gateway.handle(
            host.gateway.caller("bench"), "submit", {"spec": ours.chain(2, True), "inputs": inputs}
        )
        notice = await asyncio.wait_for(deployment.ended.get(), 60)
        await deployment.counting.idle()
        assert host.runs.peek(notice.run) is None
        state = (await host.runs.load(notice.run)).state
        assert notice == views.run_view(state, await host.journal.ir(state.ir))
        assert [row.summary async for row in index.newest(host.journal, index.ALL)] == [views.summary(state)]
        assert [row async for row in index.newest(host.journal, index.LIVE)] == []

        false = Success(msgspec.structs.replace(notice, output="forged"), views.summary(state))
        attested = state.inbox.attestations[0]
        for events in ([attested], [e.Finished(0)]):
            claim = await host.journal.append("commit", None, Origin(notice.run, success=false), events)
            await host.journal.append("commit", routing.GATEWAY, Origin(notice.run, follows=claim.sequence), [attested])
            assert await asyncio.wait_for(deployment.ended.get(), 60) == notice
