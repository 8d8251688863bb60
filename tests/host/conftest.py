import pytest

import actorgraph as ag
from actorgraph.stores import open_backend


@pytest.fixture
async def backend():
    async with open_backend("memory://") as backend:
        yield backend


@pytest.fixture
async def store(backend):
    async with ag.open_store(backend) as store:
        yield store


@pytest.fixture
async def host(store):
    async with ag.open_host(store) as host:
        yield host
