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
async def store(backend, request):
    options = {"cache_bytes": 0} if "either_way" in request.fixturenames else {}
    async with ag.open_store(backend, **options) as store:
        yield store


@pytest.fixture(params=["entries", "snapshots"])
def either_way(request, monkeypatch):
    """Runs a test twice: with no cache: loading from the entries, and from a snapshot that follows every save."""
    if request.param == "snapshots":
        monkeypatch.setattr(journal, "_SNAPSHOT_RATIO", 0)
        monkeypatch.setattr(journal, "_SNAPSHOT_AFTER_BYTES", 0)
