import pytest

from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.store import Journal
from interlock.services.client import Client
from interlock.services.client.embedded import Embedded


@pytest.fixture(params=["sqlite", "jetstream"])
async def connect(request, engine):
    """Each call gives a client with its own gateway and connection to one journal, and the engine's settings."""
    url, opened = request.getfixturevalue("nats").url if request.param == "jetstream" else None, []

    async def connect(principal="bot", **options):
        storage = await (JetStreamStorage.open(url) if url else SqliteStorage.open(str(engine.folder / "journal.db")))
        project = engine.project()
        opened.append(Client(project, principal=principal, transport=Embedded(project, Journal(storage)), **options))
        return opened[-1]

    engine.settings["principals"] = engine.settings["principals"] | {
        "examiner": {"roles": ["auditor"]},
        "counsel": {"roles": ["legal"]},
        "rival": {"roles": ["worker"]},
    }
    yield connect
    for client in opened:
        await client.close()
