"""A server that is paused or cut off from its cluster, and a link that is cut again and again."""

import asyncio
import signal

import nats
import pytest

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream import api, names
from interlock.services.client import Client
from ops.chaos.cluster import NODES, Cluster
from ops.chaos.links import Link
from tests.support.engine import until
from tests.support.servers import nats_binary


async def pay_through_outages(site, client, order):
    while True:
        try:
            return (await site.pay(client, order)).status
        except Unavailable:
            await asyncio.sleep(0.05)


async def test_a_pause_that_outlasts_requests_and_leases(site, monkeypatch):
    site.start()
    site.hold.touch()
    async with site.serving() as client:
        orders = [f"o{n}" for n in range(4)]
        paying = asyncio.gather(*(pay_through_outages(site, client, order) for order in orders))
        await until(site.paid)
        with monkeypatch.context() as patch:
            patch.setattr(api, "TIMEOUT_S", 0.3)
            site.server.process.send_signal(signal.SIGSTOP)
            site.hold.unlink()
            await asyncio.sleep(1.2)
            with pytest.raises(Unavailable):
                await site.journal.tables.put("workers", "w", b"[]")
            assert "does not answer writes" in site.journal.storage.disk_fault
        site.server.process.send_signal(signal.SIGCONT)
        assert await paying == ["succeeded"] * 4
        assert [(await client.audit(order)).ok for order in orders] == [True] * 4
    assert site.paid() == orders


async def test_a_link_that_is_cut_eight_times(site, monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT_S", 1.0)
    site.start()
    link = Link(site.server.port)
    site.configure(journal=f"nats://127.0.0.1:{await link.open()}")
    async with site.serving() as client:
        connection, orders, paying = site.journal.storage.client, [f"o{n}" for n in range(8)], []
        for cuts, order in enumerate(orders):
            paying.append(asyncio.create_task(pay_through_outages(site, client, order)))
            await asyncio.sleep(0.005 * cuts)
            link.cut()
            link.mend()
            await until(lambda cuts=cuts: connection.stats["reconnects"] > cuts and connection.is_connected)
        assert await asyncio.gather(*paying) == ["succeeded"] * 8
        assert [(await client.audit(order)).ok for order in orders] == [True] * 8
    await link.close()
    assert site.paid() == orders


async def test_a_worker_and_a_client_leave_a_server_that_is_cut_off_from_its_cluster(site, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "FAILOVER_S", 0.3)
    cluster = Cluster(tmp_path / "cluster", nats_binary())
    try:
        await cluster.route_through_proxies()
        await cluster.start(*NODES)
        site.configure("replicas: 3", ",".join(cluster.urls))
        await (await site.project.open_journal()).storage.close()
        # The server that is cut off does not lead the tables, so that the test need not wait for an election.
        cut_off, other = set(NODES) - {await cluster.leader(names.TABLES)}
        gateway = await nats.connect(cluster.urls[other])
        await gateway.subscribe("interlock.api.bot.key", cb=answer_with_keys)
        site.configure(journal=cluster.urls[cut_off])
        storage = (await site.project.open_journal()).storage
        async with Client(site.project) as client:
            await client.keys()
            for link in cluster.links_of(cut_off):
                link.cut()
            await storage.put("workers", "w", b"[]")
            assert await client.keys() == ["a key"]
        assert storage.client.connected_url.geturl() != cluster.urls[cut_off]
        await storage.close()
        await gateway.close()
    finally:
        cluster.kill(*NODES)
        for link in cluster.links_of(*NODES):
            await link.close()


async def answer_with_keys(request):
    await request.respond(b'{"ok": true, "key": "a key", "keys": ["a key"]}')
