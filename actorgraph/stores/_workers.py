"""Long-lived OS threads, each with its own driver, and a hand-off that is cheaper than `trio.to_thread`."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, cast

import trio
from trio.lowlevel import Abort

from actorgraph._errors import StoreError
from actorgraph.stores._clock import ClockHold
from actorgraph.stores._driver import Driver, Outcome, T, Unreachable, Work


class _Job:
    __slots__ = ("outcome", "task", "work")
    outcome: Outcome

    def __init__(self, work: Work[Any]) -> None:
        self.work = work
        self.task: trio.lowlevel.Task | None = trio.lowlevel.current_task()

    def abandon(self, _: object) -> Abort:
        self.task = None
        return Abort.SUCCEEDED


def _see_through(_: object) -> Abort:
    return Abort.FAILED


async def outside(fn: Callable[[], T]) -> T:
    """Run something blocking that needs no driver."""
    with ClockHold():
        # The default limiter may be used up by the user's own blocking calls.
        return await trio.to_thread.run_sync(fn, limiter=trio.CapacityLimiter(1))


class Workers:
    """Up to `size` OS threads, started on demand. With `batch`, one takes all queued jobs at a time."""

    def __init__(self, place: str, connect: Callable[[], Driver], size: int, *, batch: bool = False) -> None:
        self._place, self._connect, self._size, self._batch = place, connect, size, batch
        self._trio = trio.lowlevel.current_trio_token()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._hold = ClockHold()
        self._closed = False

    async def call(self, work: Work[T], *, abandon: bool = False) -> T:
        """Run `work` on a worker. Once it is queued, cancellation waits for it, unless `abandon` is set."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._closed:
            raise StoreError(f"The store {self._place} is closed. Use it inside the `async with` block that opens it.")
        if len(self._threads) < min(self._hold.calls + 1, self._size):
            thread = threading.Thread(target=self._serve, name="actorgraph store", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._hold.begin()
        job = _Job(work)
        self._jobs.put(job)
        await trio.lowlevel.wait_task_rescheduled(job.abandon if abandon else _see_through)
        value, error = job.outcome
        if error is not None:
            raise error
        return cast(T, value)

    def _serve(self) -> None:
        driver = self._connect()
        try:
            while self._serve_once(driver):
                pass
        finally:
            driver.close()

    def _serve_once(self, driver: Driver) -> bool:
        job = self._jobs.get()
        if job is None:
            self._jobs.put(None)
            return False
        jobs = [job, *self._drain()] if self._batch else [job]
        outcomes = driver.run_all([job.work for job in jobs]) if job.task or self._batch else [Outcome()]
        if isinstance(error := outcomes[0].error, Unreachable):
            jobs += self._drain()
            outcomes = [Outcome(error=StoreError(*error.args)) for _ in jobs]
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._deliver, jobs, outcomes)
        return True

    def _drain(self) -> list[_Job]:
        jobs = []
        with suppress(Empty):
            while not self._jobs.empty():
                if (job := self._jobs.get_nowait()) is None:
                    self._jobs.put(None)
                    break
                jobs.append(job)
        return jobs

    def _deliver(self, jobs: list[_Job], outcomes: list[Outcome]) -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            self._hold.end()
            if job.task is not None:
                job.outcome = outcome
                trio.lowlevel.reschedule(job.task)

    def stop(self) -> list[threading.Thread]:
        """Take no more jobs. The OS threads returned end once the queued ones are done."""
        self._closed = True
        self._jobs.put(None)
        return self._threads
