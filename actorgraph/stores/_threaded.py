"""A `Backend` made of blocking drivers that run in OS threads."""

import math
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

import attrs
import trio
from trio.lowlevel import Abort

from actorgraph._clock import hold_mock_clock
from actorgraph._errors import StoreError
from actorgraph.stores import _rules
from actorgraph.stores._backend import Head, Lease
from actorgraph.stores._driver import (
    NOT_DONE,
    Acquire,
    Append,
    Driver,
    Job,
    Release,
    Request,
    Setup,
    T,
    Unreachable,
    Work,
)
from actorgraph.stores._index import Finder
from actorgraph.stores._query import Query
from actorgraph.stores._waiters import Waiters

# Seconds between two looks for the records of other processes: short while they keep coming, longer when not.
_POLL_FAST, _POLL_SLOW = 0.005, 0.1
# Keeps a caller's "no limit" within what every store can count.
_MAX_LIMIT = 1 << 30
# A larger record is sent by itself, so that those of other threads need not wait for it.
_MOST_BATCHED_BYTES = 64 << 10


class _Call(Job):
    """A job and the task that waits for it. `task` is None once that task has been cancelled."""

    __slots__ = ("task",)

    def __init__(self, work: Work[Any]) -> None:
        self.work, self.error = work, None
        self.task: trio.lowlevel.Task | None = trio.lowlevel.current_task()

    def abandon(self, _: object) -> Abort:
        self.task = None
        return Abort.SUCCEEDED


def _never_abort(_: object) -> Abort:
    return Abort.FAILED


async def run_blocking(fn: Callable[[], T]) -> T:
    """Call a blocking function that needs no driver, in an OS thread."""
    started = False

    def start() -> T:
        nonlocal started
        started = True
        return fn()

    try:
        with hold_mock_clock():
            # The default limiter may be used up by the user's own blocking calls.
            return await trio.to_thread.run_sync(start, limiter=trio.CapacityLimiter(1))
    except RuntimeError as error:
        if started:
            raise
        raise _rules.out_of_os_threads("The store") from error


def _start_thread(target: Callable[[], None], name: str, label: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise _rules.out_of_os_threads(f"The store {label}") from error
    return thread


_Run = Callable[[Driver, Sequence[Job]], None]


def _run_all(driver: Driver, jobs: Sequence[Job]) -> None:
    driver.run_all(jobs)


def _run_batch(driver: Driver, jobs: Sequence[Job]) -> None:
    driver.run_batch(jobs)


class _Workers:
    """Up to `size` long-lived OS threads, each with its own driver. Calling one is cheaper than `trio.to_thread`.

    With `write`, a cancelled caller waits until its call is done; otherwise the call is abandoned. With `batch`, an
    OS thread takes all the queued calls at once. `run` has a driver do them.
    """

    def __init__(self, setup: Setup, size: int, *, write: bool, batch: bool, run: _Run = _run_all) -> None:
        self._run = run
        self._setup, self._size, self._write, self._batch = setup, size, write, batch
        self._trio = trio.lowlevel.current_trio_token()
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._pending = 0
        self._closed = False
        self._pid = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is a copy in a forked process, which has none of the OS threads."""
        return self._pid != os.getpid()

    @trio.lowlevel.enable_ki_protection
    async def call(self, work: Work[T]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.inherited:
            raise StoreError(
                f"The store {self._setup.label} was opened before this process was forked, and belongs to the parent. "
                "Open the store again in this process."
            )
        if self._closed:
            raise StoreError(
                f"The store {self._setup.label} is closed. Use it inside the `async with` block that opens it."
            )
        if len(self._threads) <= self._pending and len(self._threads) < self._size:
            self._add_thread()
        self._pending += 1
        self._queue.put(call := _Call(work))
        with hold_mock_clock():
            await trio.lowlevel.wait_task_rescheduled(_never_abort if self._write else call.abandon)
        if call.error is not None:
            raise call.error
        value: T = call.value
        return value

    def _add_thread(self) -> None:
        """If the system allows no more OS threads, those that exist do the work."""
        try:
            self._threads.append(_start_thread(self._serve, "actorgraph store", self._setup.label))
        except StoreError:
            if not self._threads:
                raise

    def _serve(self) -> None:
        with closing(self._setup.connect()) as driver:
            while self._serve_once(driver):
                pass

    def _serve_once(self, driver: Driver) -> bool:
        """Do the next call or batch. Returns False once `stop` has been called and the queue is empty."""
        first = self._queue.get()
        if first is None:
            self._queue.put(None)  # The other OS threads must see it too.
            return False
        calls = [first, *self._drain()] if self._batch and not self._queue.empty() else [first]
        if self._write or first.task:
            self._run(driver, calls)
        if unreachable := [call for call in calls if type(call.error) is Unreachable]:
            error, queued = unreachable[0].error, self._drain()
            assert error is not None
            for call in unreachable + queued:
                call.error = StoreError(*error.args)
            calls += queued
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._wake_callers, calls)
        return True

    def _drain(self) -> list[_Call]:
        calls = []
        with suppress(Empty):
            while (call := self._queue.get_nowait()) is not None:
                calls.append(call)
            self._queue.put(None)
        return calls

    def _wake_callers(self, calls: list[_Call]) -> None:
        self._pending -= len(calls)
        for call in calls:
            if call.task is not None:
                trio.lowlevel.reschedule(call.task)

    def stop(self) -> list[threading.Thread]:
        """Take no more calls. The OS threads returned end once the queued ones are done."""
        self._closed = True
        self._queue.put(None)
        return self._threads


class _Poller:
    """One OS thread that asks the store about all awaited threads at once, and only while there are any."""

    def __init__(self, setup: Setup, waiters: Waiters) -> None:
        self._setup, self._waiters = setup, waiters
        self._trio = trio.lowlevel.current_trio_token()
        self._threads: list[threading.Thread] = []
        self._wanted, self._stopped = threading.Event(), threading.Event()

    def start(self) -> None:
        """Poll until nobody waits any more."""
        self._wanted.set()
        if not self._threads:
            self._threads.append(_start_thread(self._serve, "actorgraph store poller", self._setup.label))

    def _serve(self) -> None:
        pause, seen = _POLL_FAST, dict[str, float]()
        with closing(self._setup.connect()) as driver:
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

    @staticmethod
    def _read_ends(driver: Driver, threads: list[str]) -> dict[str, float]:
        try:
            return dict(driver.run(lambda driver: driver.ends(threads)))
        except Exception:
            # Wake every waiter. Its next read then raises the error.
            return dict.fromkeys(threads, math.inf)

    def _wake(self, ends: dict[str, float]) -> None:
        for thread, end in ends.items():
            self._waiters.wake(thread, end)

    def stop(self) -> list[threading.Thread]:
        self._stopped.set()
        self._wanted.set()
        return self._threads


class ThreadedBackend:
    """A write that has been queued finishes even if its caller is cancelled. A read is abandoned."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self.is_local = setup, setup.is_local
        self._writers = _Workers(setup, setup.writers, write=True, batch=setup.group_commit)
        self._batcher = _Workers(setup, 1, write=True, batch=True, run=_run_batch)
        self._readers = _Workers(setup, setup.readers, write=False, batch=False)
        self._waiters = Waiters()
        self._poller = _Poller(setup, self._waiters)
        self._finder = Finder(self._readers.call, self._writers.call)

    def __repr__(self) -> str:
        return f"<Backend {self._setup.label}>"

    async def acquire(self, thread: str, seconds: float) -> Lease:
        return (await self.acquire_with_head(thread, seconds))[0]

    async def acquire_with_head(self, thread: str, seconds: float) -> tuple[Lease, Head | None]:
        """As `acquire`, with where the records stand if the same request could tell. A new thread's end is 0."""
        token, head = await self._request(Acquire(thread, seconds, os.urandom(16).hex()))
        return Lease(token), head

    def _request(self, request: Request) -> Awaitable[Any]:
        is_large = type(request) is Append and len(request.record) > _MOST_BATCHED_BYTES
        return self._in_batch(request) if self._setup.batches and not is_large else self._writers.call(request)

    async def _in_batch(self, request: Request) -> Any:
        if (value := await self._batcher.call(request)) is not NOT_DONE:
            return value
        with trio.CancelScope(shield=True):  # It may have taken effect after all, in a try whose reply was lost.
            return await self._writers.call(request)

    async def renew(self, thread: str, lease: Lease, seconds: float) -> None:
        await self._writers.call(lambda driver: driver.renew(thread, lease.token, seconds))

    async def release(self, thread: str, lease: Lease) -> None:
        with trio.CancelScope(shield=True):
            await self._request(Release(thread, lease.token))

    async def append(self, thread: str, lease: Lease, position: int, record: bytes, summary: bytes | None) -> None:
        await self._request(Append(thread, lease.token, position, record, summary))
        self._waiters.wake(thread, position + 1)

    async def append_last(self, thread: str, lease: Lease, position: int, record: bytes, summary: bytes | None) -> bool:
        """As `append`, and release the lease too if the store has a transaction for both. Returns whether it did."""
        if not self._setup.group_commit:
            await self.append(thread, lease, position, record, summary)
            return False

        def both(driver: Driver) -> None:
            driver.append(thread, lease.token, position, record, summary)
            driver.release(thread, lease.token)

        await self._writers.call(both)
        self._waiters.wake(thread, position + 1)
        return True

    async def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        return await self._readers.call(lambda driver: driver.read(thread, start, min(limit, _MAX_LIMIT)))

    async def head(self, thread: str) -> Head | None:
        return await self._readers.call(lambda driver: driver.head(thread))

    async def heads(self, after: str | None, limit: int) -> list[Head]:
        return await self._readers.call(lambda driver: driver.heads(after or "", min(limit, _MAX_LIMIT)))

    async def find_heads(self, query: Query) -> list[Head]:
        return await self._finder.find(attrs.evolve(query, limit=min(query.limit, _MAX_LIMIT)))

    async def wait(self, thread: str, position: int, seconds: float) -> None:
        with trio.move_on_after(max(seconds, 0)), self._waiters.watch(thread, position) as written:
            ends = await self._readers.call(lambda driver: driver.ends([thread]))
            if ends.get(thread, 0) <= position:
                self._poller.start()
                await written.wait()

    async def trim(self, thread: str, lease: Lease, first: int) -> None:
        await self._writers.call(lambda driver: driver.trim(thread, lease.token, first))

    async def delete(self, thread: str, lease: Lease) -> None:
        await self._writers.call(lambda driver: driver.delete(thread, lease.token))

    async def _close(self) -> None:
        if self._writers.inherited:  # Its locks and connections are still in use by the parent.
            return
        threads = [*self._poller.stop(), *self._readers.stop(), *self._batcher.stop(), *self._writers.stop()]
        for thread in self._waiters.threads():
            self._waiters.wake(thread, math.inf)

        def finish() -> None:
            for thread in threads:
                thread.join()
            self._setup.cleanup()

        with trio.CancelScope(shield=True):
            await run_blocking(finish)


@asynccontextmanager
async def open_threaded(setup: Setup) -> AsyncIterator[ThreadedBackend]:
    backend = ThreadedBackend(setup)
    try:
        await backend._writers.call(lambda driver: driver.prepare())
        yield backend
    finally:
        await backend._close()
