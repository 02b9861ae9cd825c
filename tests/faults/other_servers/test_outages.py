"""A server that is paused, and a link that is cut again and again. Each payment is still made once."""

import asyncio
import signal

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream import api
from ops.chaos.links import Link
from tests.support.engine import until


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
            await asyncio.sleep(1.5)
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
    link.close()
    assert site.paid() == orders
