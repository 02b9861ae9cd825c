import pytest

from tests.services.console.console_project import ConsoleProject
from tests.services.console.in_process import Site
from tests.support.commands import Shell
from tests.support.providers import ModelServer


@pytest.fixture(scope="session")
def console(tmp_path_factory, stripe_url):
    shell, model = Shell(tmp_path_factory.mktemp("console")), ModelServer()
    try:
        yield ConsoleProject(shell, stripe_url, model)
    finally:
        shell.close()
        model.stop()


@pytest.fixture
async def site(engine):
    site = Site(engine)
    yield site
    await site.close()
