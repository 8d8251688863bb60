"""A log that stands beside a thread in the store, and that any process may add to while another holds the thread."""

import hashlib
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

import trio

from actorgraph._errors import StoreError, ThreadBusy
from actorgraph.stores import Backend, Head, Lease

RELAY = "\x1brelay"

# The prefix of the log in which a fleet notes what became of a thread's requests and runs.
FLEET_NOTES = "\x1enotes"
"""The prefix of a fleet's relays. They belong to workers and not to threads, and hold nothing that must last."""

# How long a process that dies with a log's lock holds the others up.
_LOCK_SECONDS = 5.0

# The tasks of one process queue up here, so that they keep their order and only the first asks the store.
_local_locks: WeakValueDictionary[tuple[int, str], trio.Lock] = WeakValueDictionary()


class SideLog:
    """`prefix` begins with a control character, which no thread's id may hold, and says what the log is for."""

    def __init__(self, backend: Backend, prefix: str, thread: str) -> None:
        self.backend, self.id = backend, f"{prefix}:{digest(thread)}"

    async def head(self) -> Head:
        return await self.backend.head(self.id) or Head(self.id, 0, 0, b"", 0.0)

    async def end(self) -> int:
        return (await self.head()).end

    async def wait(self, position: int, seconds: float) -> None:
        await self.backend.wait(self.id, position, seconds)

    async def records(self, start: int, end: int) -> list[bytes]:
        """The records from `start` up to `end`, or fewer if the log has been deleted."""
        found: list[bytes] = []
        while (at := start + len(found)) < end and (page := await self.backend.read(self.id, at, end - at)):
            found += page
        return found

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[Lease]:
        """Wait to be the log's one writer. The lock is a short lease, so the store refuses a holder that froze."""
        async with _local_locks.setdefault((id(self.backend), self.id), trio.Lock()):
            lease = await acquire_lease(self.backend, self.id, _LOCK_SECONDS)
            try:
                yield lease
            finally:
                await release_lease(self.backend, self.id, lease)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:40]


async def acquire_lease(backend: Backend, id: str, seconds: float) -> Lease:
    """Wait for a lease."""
    pause = 0.004
    while True:
        with suppress(ThreadBusy):
            return await backend.acquire(id, seconds)
        await trio.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, 0.2)


async def release_lease(backend: Backend, id: str, lease: Lease) -> None:
    """Never fails, since a lease that cannot be released lapses."""
    with trio.CancelScope(shield=True), suppress(StoreError):
        await backend.release(id, lease)
