"""A `Backend` made of blocking drivers that run in OS threads."""

import math
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import attrs
import trio

from actorgraph._errors import StoreError
from actorgraph.stores import _rules
from actorgraph.stores._backend import Head, Lease
from actorgraph.stores._driver import Driver
from actorgraph.stores._waiters import Waiters
from actorgraph.stores._workers import Workers, run_blocking

# Seconds between two looks for the records of other processes: short while they keep coming, longer when not.
_POLL_FAST, _POLL_SLOW = 0.005, 0.1
# Keeps a caller's "no limit" within what every store can count.
_MAX_LIMIT = 1 << 30


@attrs.frozen
class Setup:
    """How to run one store. `label` names it in messages, and holds no password."""

    label: str
    connect: Callable[[], Driver]
    writers: int
    readers: int
    group_commit: bool = False
    cleanup: Callable[[], None] = lambda: None


class _Poller:
    """One OS thread that asks the store about all awaited threads at once, and only while there are any."""

    def __init__(self, connect: Callable[[], Driver], waiters: Waiters) -> None:
        self._connect, self._waiters = connect, waiters
        self._trio = trio.lowlevel.current_trio_token()
        self._threads: list[threading.Thread] = []
        self._wanted, self._stopped = threading.Event(), threading.Event()

    def want(self) -> None:
        self._wanted.set()
        if not self._threads:
            thread = threading.Thread(target=self._serve, name="actorgraph store poller", daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                raise _rules.out_of_os_threads("The store") from error
            self._threads.append(thread)

    def _serve(self) -> None:
        driver = self._connect()
        pause, seen = _POLL_FAST, dict[str, float]()
        try:
            while not self._stopped.wait(pause):
                self._wanted.clear()
                if threads := self._waiters.threads():
                    began = time.monotonic()
                    ends = self._read_ends(driver, threads)
                    moving = ends != seen and math.inf not in ends.values()
                    pause, seen = _POLL_FAST if moving else min(pause * 1.5, _POLL_SLOW), ends
                    # However many threads are awaited, looking takes at most about a tenth of the time.
                    pause = max(pause, min(10 * (time.monotonic() - began), 1.0))
                    with suppress(trio.RunFinishedError):
                        self._trio.run_sync_soon(self._wake, ends)
                elif not self._stopped.is_set():
                    self._wanted.wait()
        finally:
            driver.close()

    @staticmethod
    def _read_ends(driver: Driver, threads: list[str]) -> dict[str, float]:
        try:
            return dict(driver.run(lambda driver: driver.ends(threads)))
        except Exception:
            # Everybody returns early, and meets the failure again in a call that can raise.
            return dict.fromkeys(threads, math.inf)

    def _wake(self, ends: dict[str, float]) -> None:
        for thread, end in ends.items():
            self._waiters.wake(thread, end)

    def stop(self) -> list[threading.Thread]:
        self._stopped.set()
        self._wanted.set()
        return self._threads


class ThreadedBackend:
    """Writes are seen through once begun, and reads are abandoned when cancelled."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._writers = Workers(setup.label, setup.connect, setup.writers, write=True, batch=setup.group_commit)
        self._readers = Workers(setup.label, setup.connect, setup.readers, write=False, batch=False)
        self._waiters = Waiters()
        self._poller = _Poller(setup.connect, self._waiters)

    def __repr__(self) -> str:
        return f"<Backend {self._setup.label}>"

    async def acquire(self, thread: str, seconds: float) -> Lease:
        attempt = os.urandom(16).hex()
        return Lease(await self._writers.call(lambda driver: driver.acquire(thread, seconds, attempt)))

    async def renew(self, thread: str, lease: Lease, seconds: float) -> None:
        await self._writers.call(lambda driver: driver.renew(thread, lease.token, seconds))

    async def release(self, thread: str, lease: Lease) -> None:
        with trio.CancelScope(shield=True):
            await self._writers.call(lambda driver: driver.release(thread, lease.token))

    async def append(self, thread: str, lease: Lease, position: int, record: bytes, summary: bytes | None) -> None:
        await self._writers.call(lambda driver: driver.append(thread, lease.token, position, record, summary))
        self._waiters.wake(thread, position + 1)

    async def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        return await self._readers.call(lambda driver: driver.read(thread, start, min(limit, _MAX_LIMIT)))

    async def head(self, thread: str) -> Head | None:
        return await self._readers.call(lambda driver: driver.head(thread))

    async def heads(self, after: str | None, limit: int) -> list[Head]:
        return await self._readers.call(lambda driver: driver.heads(after or "", min(limit, _MAX_LIMIT)))

    async def wait(self, thread: str, position: int, seconds: float) -> None:
        with trio.move_on_after(max(seconds, 0)), self._waiters.watch(thread, position) as written:
            ends = await self._readers.call(lambda driver: driver.ends([thread]))
            if ends.get(thread, 0) <= position:
                self._poller.want()
                await written.wait()

    async def trim(self, thread: str, lease: Lease, first: int) -> None:
        await self._writers.call(lambda driver: driver.trim(thread, lease.token, first))

    async def delete(self, thread: str, lease: Lease) -> None:
        await self._writers.call(lambda driver: driver.delete(thread, lease.token))

    async def _close(self) -> None:
        if self._writers.inherited:  # Its locks and connections are still in use by the parent.
            return
        threads = [*self._poller.stop(), *self._readers.stop(), *self._writers.stop()]
        for thread in self._waiters.threads():
            self._waiters.wake(thread, math.inf)

        def finish() -> None:
            for thread in threads:
                thread.join()
            self._setup.cleanup()

        with trio.CancelScope(shield=True):
            try:
                await run_blocking(finish)
            finally:
                await self._writers.close()


@asynccontextmanager
async def open_threaded(setup: Setup) -> AsyncIterator[ThreadedBackend]:
    try:
        backend = ThreadedBackend(setup)
    except OSError as error:
        if _rules.is_out_of_descriptors(error):
            raise _rules.out_of_descriptors(f"The store {setup.label}") from error
        raise StoreError(f"The store {setup.label} needs a pair of local sockets: {error}. Allow them.") from error
    try:
        await backend._writers.call(lambda driver: driver.prepare())
        yield backend
    finally:
        await backend._close()
