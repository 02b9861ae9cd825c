import gc
import os

import pytest
from hypothesis import settings

from tests.support import servers
from tests.support.commands import Shell
from tests.support.engine import Engine
from tests.support.providers import ModelServer
from tests.support.refund_project import RefundProject

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The tests must never reach the journal that a developer's shell points to.
for name in ("INTERLOCK_JOURNAL", "INTERLOCK_PRINCIPAL", "INTERLOCK_CRASH_AT", "REFUND_PROVIDER_KEY"):
    os.environ.pop(name, None)
# Without bytecode files, each of the hundreds of commands that the tests start would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    """Keeps the garbage collector from walking every imported SDK again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def nats(tmp_path):
    with servers.nats(tmp_path / "nats") as server:
        yield server


@pytest.fixture(scope="session")
def stripe_url():
    with servers.announced(servers.ROOT / "tests/support/run_localstripe.py") as url:
        yield url


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "project").mkdir()
    shell = Shell(tmp_path / "project")
    yield shell
    shell.close()


@pytest.fixture
def refund_project(shell, stripe_url):
    return RefundProject(shell, stripe_url)


@pytest.fixture(params=["sqlite", "jetstream"])
def backend(request, shell):
    if request.param == "jetstream":
        shell.env["INTERLOCK_JOURNAL"] = request.getfixturevalue("nats").url
    return request.param


@pytest.fixture
async def engine(tmp_path):
    engine = Engine(tmp_path)
    yield engine
    await engine.require_replays()


@pytest.fixture
def model(engine):
    """The capability `llm`, at a dollar per thousand tokens."""
    server = ModelServer()
    price = {"input": 1000, "output": 1000}
    engine.settings["models"] = {
        "llm": {"name": "openai:local", "base_url": server.url, "price": price, "max_tokens": 100}
    }
    yield server
    server.stop()
