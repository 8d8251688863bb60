"""Long-lived OS threads, each with its own driver, and a hand-off that is cheaper than `trio.to_thread`."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import trio
from trio.lowlevel import Abort

from actorgraph._clock import ClockHold
from actorgraph._errors import StoreError
from actorgraph.stores import _rules
from actorgraph.stores._bell import Bell
from actorgraph.stores._driver import Driver, Job, T, Unreachable, Work


class _Call(Job):
    """A job and the task that sleeps until it is done, if one does. A caller that waits at a `bell` has none."""

    __slots__ = ("bell", "task")

    def __init__(self, work: Work[Any], bell: Bell | None) -> None:
        self.work, self.error, self.bell = work, None, bell
        self.task = None if bell else trio.lowlevel.current_task()

    def abandon(self, _: object) -> Abort:
        self.task = None
        return Abort.SUCCEEDED


def _never_abort(_: object) -> Abort:
    return Abort.FAILED


async def run_blocking(fn: Callable[[], T]) -> T:
    """Run something blocking that needs no driver."""
    started = False

    def start() -> T:
        nonlocal started
        started = True
        return fn()

    try:
        with ClockHold():
            # The default limiter may be used up by the user's own blocking calls.
            return await trio.to_thread.run_sync(start, limiter=trio.CapacityLimiter(1))
    except RuntimeError as error:
        if started:
            raise
        raise _rules.out_of_os_threads("The store") from error


class Workers:
    """Up to `size` OS threads, started on demand.

    Cancellation waits for a queued call if they `write`, and otherwise abandons it. With `batch`, a thread takes all
    queued calls at a time.
    """

    def __init__(self, label: str, connect: Callable[[], Driver], size: int, *, write: bool, batch: bool) -> None:
        self._label, self._connect, self._size, self._write, self._batch = label, connect, size, write, batch
        self._trio = trio.lowlevel.current_trio_token()
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._hold = ClockHold()
        self._bell = Bell() if write else None
        self._rung_for: list[_Call] = []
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
                f"The store {self._label} was opened before this process was forked, and belongs to the parent. "
                "Open the store again in this process."
            )
        if self._closed:
            raise StoreError(f"The store {self._label} is closed. Use it inside the `async with` block that opens it.")
        busy = self._hold.calls
        if len(self._threads) <= busy and len(self._threads) < self._size:
            self._add_thread()
        self._hold.begin()
        # A call that finds no other in progress gets the bell. It is then the first of its batch, and ends them all.
        call = _Call(work, None if busy else self._bell)
        self._queue.put(call)
        if call.bell:
            await call.bell.wait()
            self._end(self._rung_for)
        else:
            await trio.lowlevel.wait_task_rescheduled(_never_abort if self._write else call.abandon)
        if call.error is not None:
            raise call.error
        value: T = call.value
        return value

    def _add_thread(self) -> None:
        """If the system allows no more OS threads, those that exist do the work."""
        thread = threading.Thread(target=self._serve, name="actorgraph store", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            if not self._threads:
                raise _rules.out_of_os_threads(f"The store {self._label}") from error
        else:
            self._threads.append(thread)

    def _serve(self) -> None:
        driver = self._connect()
        try:
            while self._serve_once(driver):
                pass
        finally:
            driver.close()

    def _serve_once(self, driver: Driver) -> bool:
        first = self._queue.get()
        if first is None:
            self._queue.put(None)
            return False
        calls = [first, *self._drain()] if self._batch and not self._queue.empty() else [first]
        if self._write or first.task:
            driver.run_all(calls)
        if isinstance(error := first.error, Unreachable):
            calls += self._drain()
            for call in calls:
                call.error = StoreError(*error.args)
        if first.bell:
            self._rung_for = calls
            first.bell.ring()
        else:
            with suppress(trio.RunFinishedError):
                self._trio.run_sync_soon(self._end, calls)
        return True

    def _drain(self) -> list[_Call]:
        calls = []
        with suppress(Empty):
            while (call := self._queue.get_nowait()) is not None:
                calls.append(call)
            self._queue.put(None)
        return calls

    def _end(self, calls: list[_Call]) -> None:
        for call in calls:
            self._hold.end()
            if call.task is not None:
                trio.lowlevel.reschedule(call.task)
        calls.clear()  # Or the last record would be kept until the next.

    def stop(self) -> list[threading.Thread]:
        """Take no more calls. The OS threads returned end once the queued ones are done."""
        self._closed = True
        self._queue.put(None)
        return self._threads

    async def close(self) -> None:
        """Call this once the OS threads have ended. A caller may not have heard the bell yet."""
        if self._bell:
            while self._hold.calls:
                await trio.lowlevel.checkpoint()
            self._bell.close()
