import pytest

from interlock.contracts.settings import Settings
from interlock.journal import export
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.client import Client
from interlock.services.client.embedded import Embedded
from interlock.services.project import Project
from tests.services.plan.conftest import only_listed_transitions  # noqa: F401
from tests.support.bank import Bank
from tests.support.engine import Engine


class EngineOnNats(Engine):
    """The stages in the test's own process, on a real JetStream journal. Its clock cannot be moved."""

    def __init__(self, folder, url):
        super().__init__(folder)
        self._url = url

    async def client(self, principal="bot"):
        if self._client is None:
            project = self.project()
            self.journal = await Project(Settings(journal=self._url), self.folder / "interlock.yaml").open_journal()
            self._client = Client(project, transport=Embedded(project, self.journal))
        return self._client.acting_as(principal)

    async def require_replays(self):
        for run in await (await self.client("admin")).runs():
            assert Replay(await export.gather(self.journal, run.run)).problem is None
        await self.close()


@pytest.fixture(params=["sqlite", "jetstream"])
async def either(request, tmp_path):
    """An engine on each kind of journal."""
    on_nats = request.param == "jetstream"
    engine = EngineOnNats(tmp_path, request.getfixturevalue("nats").url) if on_nats else Engine(tmp_path)
    engine.bank = Bank(engine.tools)
    yield engine
    await engine.require_replays()


@pytest.fixture
def bank(engine):
    return Bank(engine.tools)
