import pytest

from tests.agents.scripted import ScriptedServer
from tests.agents.support import Provider


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture(params=["openai", "anthropic", "responses"])
def provider(request, server):
    return Provider(request.param, server)


@pytest.fixture
def gpt(server):
    return Provider("openai", server)


@pytest.fixture
def responses(server):
    return Provider("responses", server)


@pytest.fixture
def claude(server):
    return Provider("anthropic", server)
