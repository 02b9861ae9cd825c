import pytest

from tests.support import receivers


@pytest.fixture
def hooks(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", receivers.KEY)
    with receivers.receiver() as server:
        server.entry = lambda path, *on, **more: (
            {"on": list(on), "webhook": server.url + path, "secret_env": "HOOK_SECRET"} | more
        )
        yield server


@pytest.fixture
def box(monkeypatch):
    with receivers.mailbox() as box:
        monkeypatch.setenv("FINANCE_MAIL", box.url)
        yield box
