import json
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from interlock.services.client import Client
from interlock.services.host.doctor.checks import examine
from interlock.services.host.host import Host
from interlock.services.host.nats.bus import Bus
from interlock.services.project import Project
from tests.faults.payment_project import SETTINGS, SPEC, PaymentProject
from tests.support.servers import NatsServer


class Site(PaymentProject):
    """The payment project on a server that the test configures, with its services in the test's process."""

    server = None

    def start(self, extra="", jetstream="", account=None, limits=""):
        """`jetstream` goes in the server's block of that name, and `account` in the account's."""
        self.stop()
        folder, port = self.folder / "nats", self.server.port if self.server else 0
        if jetstream:
            extra += f"\njetstream {{store_dir: {json.dumps(str(folder))}, {jetstream}}}\n"
        if account is not None:
            block = f"jetstream: {{{account}}}, limits: {{{limits}}}, users: [{{user: u, password: p}}]"
            extra += f"\naccounts {{A: {{{block}}}}}\nno_auth_user: u\n"
        self.server = NatsServer(folder, extra)
        self.server.port = port
        self.server.start()
        self.configure()

    def stop(self):
        if self.server:
            self.server.kill()

    def configure(self, more="", journal=None):
        address = journal or f"nats://127.0.0.1:{self.server.port}"
        (self.folder / "interlock.yaml").write_text(f"{SETTINGS}journal: {json.dumps(address)}\n{more}\n")

    @property
    def project(self):
        return Project.load(self.folder)

    @asynccontextmanager
    async def serving(self, *processes):
        """Runs each (login, parts), by default all parts under one login, and yields a client."""
        async with AsyncExitStack() as stack:
            for login, parts in processes or [("service.all", None)]:
                project = self.project
                self.journal = await project.open_journal(login)
                stack.push_async_callback(self.journal.storage.close)
                bus = Bus(self.journal.storage)
                host = Host(project, self.journal, bus.publish, **({"parts": parts} if parts else {}))
                stack.push_async_callback(host.stop, 1)
                await host.start()
                if parts is None or "gateway" in parts:
                    stack.push_async_callback(bus.stop, 1)
                    await bus.provide()
                    await bus.listen(host.gateway)
            yield await stack.enter_async_context(Client(project))

    async def pay(self, client, order, size=0, **options):
        return await client.run(SPEC, {"order": order, "size": size}, id=order, **options)

    async def pays(self, order="a", size=0):
        async with self.serving() as client:
            assert (await self.pay(client, order, size)).status == "succeeded"
        assert self.paid().count(order) == 1

    async def diagnoses(self):
        return {each.check: f"{each.status}: {each.message}" async for each in examine(self.folder)}


@pytest.fixture
def site(shell):
    site = Site(shell)
    yield site
    site.stop()
