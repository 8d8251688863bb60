"""What the conformance checks of a backend share."""

import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import trio

from actorgraph import StoreError, ThreadBusy
from actorgraph.stores import Backend, Head, Lease

LONG = 120.0  # A lease that outlasts a check, in seconds.


class Trial:
    """A backend, and thread ids that nobody else uses."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.thread = f"check-{os.urandom(8).hex()}"
        self.leases: dict[str, Lease] = {}

    async def acquire(self, thread: str | None = None, seconds: float = LONG) -> Lease:
        lease = self.leases[thread or self.thread] = await self.backend.acquire(thread or self.thread, seconds)
        return lease

    async def fill(self, count: int, thread: str | None = None, seconds: float = LONG) -> Lease:
        lease = await self.acquire(thread, seconds)
        for position, record in enumerate(sample_records(count)):
            await self.backend.append(thread or self.thread, lease, position, record, None if position else b"summary")
        return lease

    async def take_over(self) -> Lease:
        # By tries, not by time: under a mock clock, sleeping does not move a real store's clock.
        for _ in range(10_000):
            with suppress(ThreadBusy):
                return await self.acquire()
            await trio.sleep(0.001)
        raise AssertionError("a lease did not lapse")

    async def read(self, start: int = 0, thread: str | None = None) -> list[bytes]:
        records: list[bytes] = []
        while page := await self.backend.read(thread or self.thread, start + len(records), 50):
            records += page
            require(len(records) < 10_000, "read never reached the end")
        return records

    async def head(self) -> Head:
        head = await self.backend.head(self.thread)
        if head is None:
            raise AssertionError("head returned None for a thread with records")
        return head

    async def holds(self, records: list[bytes], summary: bytes = b"summary", first: int = 0) -> None:
        head = await self.head()
        expected = (self.thread, first, first + len(records), summary)
        equal((head.thread, head.first, head.end, head.summary), expected, "head's (thread, first, end, summary)")
        equal(await self.read(first), records, "the records")

    async def listed(self, page_size: int) -> list[str]:
        threads: list[str] = []
        while page := await self.backend.heads(threads[-1] if threads else None, page_size):
            require(len(page) <= page_size, "heads returned more than its limit")
            threads += [head.thread for head in page]
            require(len(set(threads)) == len(threads), "heads listed a thread twice")
        return [thread for thread in threads if thread in self.leases]

    async def check_refused(self, lease: Lease, end: int) -> None:
        backend, thread = self.backend, self.thread
        await refused(backend.append(thread, lease, end, b"late", b"late"), "append with an old lease")
        await refused(backend.renew(thread, lease, LONG), "renew with an old lease")
        await refused(backend.trim(thread, lease, end), "trim with an old lease")
        await refused(backend.delete(thread, lease), "delete with an old lease")

    async def clean_up(self) -> None:
        for thread, lease in self.leases.items():
            await self.backend.release(thread, lease)
            await self.backend.delete(thread, await self.backend.acquire(thread, LONG))


def sample_records(count: int) -> list[bytes]:
    return [b"record %d" % position for position in range(count)]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def equal(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r:.200}, found {found!r:.200}")


async def refused(call: Awaitable[object], what: str, kind: type[Exception] = StoreError) -> Any:
    try:
        await call
    except kind as error:
        return error
    raise AssertionError(f"{what} did not raise {kind.__name__}")
