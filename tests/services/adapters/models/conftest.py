import pytest

from interlock.contracts.model_settings import ModelSource
from interlock.services.adapters.models.adapter import HostedModel
from tests.support.providers import ModelServer


@pytest.fixture
def server():
    server = ModelServer()
    server.says("ok")
    yield server
    server.stop()


@pytest.fixture
def connect():
    async def connect(**settings):
        model = HostedModel("llm", ModelSource(**settings))
        await model.prepare()
        return lambda prompt: model.consult(prompt, None)

    return connect
