"""A store on which a writer can be cut off, as if its process had died or its event loop were blocked."""

from contextlib import asynccontextmanager

import actorgraph as ag
from actorgraph.stores import open_backend


class Connection:
    """One process's way to a shared backend. Once it is `cut`, no call gets through."""

    def __init__(self, backend):
        self.backend, self.cut = backend, False

    def __getattr__(self, name):
        async def call(*args):
            if self.cut:
                raise ag.StoreError("The connection is gone.")
            return await getattr(self.backend, name)(*args)

        return call


@asynccontextmanager
async def shared_store():
    async with open_backend("memory://") as backend, ag.open_store(backend) as store:
        yield backend, store


@asynccontextmanager
async def killed_host(backend, **options):
    """A host that stores nothing more once the block ends."""
    connection = Connection(backend)
    async with ag.open_store(connection, **options) as store, ag.open_host(store, drain=0) as host:
        yield host
        connection.cut = True
