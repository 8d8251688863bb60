import pytest

import actorgraph as ag
from actorgraph._threads import journal
from actorgraph.stores import open_backend
from tests.threads.support import Watched


@pytest.fixture
async def backend():
    async with open_backend("memory://") as inner:
        yield Watched(inner)


@pytest.fixture
async def store(backend):
    async with ag.open_store(backend) as store:
        yield store


@pytest.fixture(params=["entries", "snapshots"])
def either_way(request, monkeypatch):
    """Runs a test twice: loading from the entries, and from a snapshot that follows every save."""
    if request.param == "snapshots":
        monkeypatch.setattr(journal, "_SNAPSHOT_RATIO", 0)
        monkeypatch.setattr(journal, "_SNAPSHOT_AFTER_BYTES", 0)
