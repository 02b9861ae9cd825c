"""A project whose tools are in the test's process, on any number of journals."""

from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace

import pytest

from interlock.journal.migration import moving
from interlock.services.client import Client
from interlock.services.client.embedded import Embedded
from interlock.services.host.maintenance.places import place
from tests.support.bank import Bank
from tests.support.engine import Engine, spec, until

PAY = """
- {id: paid, effect: pay, with: {to: "${to}", amount: 1}, key: "${to}", timeout: 20s, rollback: tool}
- switch:
    - {when: then == 'wait', then: [{wait: {signal: go}, timeout: 30d}]}
    - {when: then == 'fail', then: [{fail: no luck}]}
  default: []
- end: "${paid}"
"""


def no_progress(label, total):
    return nullcontext(lambda: None)


class Site:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.engine = folder, stack, Engine(folder)
        self.bank, self.settings = Bank(self.engine.tools, settles_within="1ms"), self.engine.settings

    def at(self, name):
        return name if "://" in name else str(self.folder / name)

    def project(self, journal):
        project = self.engine.project()
        moved = replace(project, settings=project.settings.model_copy(update={"journal": self.at(journal)}))
        moved.tools = project.tools
        return moved

    async def journal(self, journal):
        opened = await self.project(journal).open_journal()
        self.stack.push_async_callback(opened.storage.close)
        return opened

    async def client(self, journal, *, hosts=True):
        """A client with all the stages in this process, on either backend."""
        project = self.project(journal)
        transport = Embedded(project, await project.open_journal())
        client = await self.stack.enter_async_context(Client(project, principal="bot", transport=transport))
        if hosts:
            await transport.host()
        return client

    async def pay(self, client, to, then="end", *, id=None, note="", classified="internal", detach=False, **sections):
        inputs = {"to": {}, "then": {}, "note": {"classification": classified}}
        values = {"to": to, "then": then, "note": note}
        run = await client.run(spec(PAY, inputs=inputs, **sections), values, id=id or to, detach=detach)
        assert not run.diagnostics
        return run

    async def ends(self, client, run):
        async def ended():
            return (view := await client.show(run)).status not in ("running", "waiting") and view

        return await until(ended)

    async def copy(self, old, new, how=moving.migrate, *, dry_run=False, meddle=lambda source, target: None):
        async with place(self.project(old), None) as here, place(self.project(new), None) as there:
            source = await here.as_source()
            meddle(source.contents, there)
            return await how(source, there, no_progress, dry_run)


@pytest.fixture
async def site(tmp_path):
    async with AsyncExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture(params=["sqlite", "jetstream"])
def old(request):
    """The journal that a test starts with. Ask for it before `site`, so that its server stops last."""
    return "old.db" if request.param == "sqlite" else request.getfixturevalue("nats").url
