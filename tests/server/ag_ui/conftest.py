import pytest

from tests.server.ag_ui.support import node_process


@pytest.fixture(scope="session")
def node():
    with node_process() as process:
        yield process
