"""From trio to asyncio."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import sniffio
import trio

from actorgraph._bridge.background import background
from actorgraph._bridge.loops import AsyncioLoop, Outcome, asyncio_origin, this_trio_loop, trio_origin
from actorgraph._bridge.to_trio import capture


class AsyncioJob:
    """An asyncio task, awaited from trio. It has an `outcome` once it has ended, and is `cancelled` if trio asked.

    It runs on `loop`, or the one that the caller's work came from, or the background's. `on_end` is called there.
    """

    def __init__(self, on_end: Callable[[Outcome], None], loop: AsyncioLoop | None = None) -> None:
        loop = loop or asyncio_origin.get()
        self.loop = background.asyncio_loop() if loop is None or background.is_gone(loop) else loop
        self.home, self._on_end = this_trio_loop(), on_end
        self.outcome: Outcome | None = None
        self.cancelled = self._woken = False
        self._sleeper: trio.lowlevel.Task | None = None
        self._task: asyncio.Task[None] | None = None  # asyncio holds its tasks only weakly.

    def start(self, fn: Callable[[], Any]) -> None:
        context = copy_context()
        context.run(trio_origin.set, self.home)
        if sniffio.current_async_library_cvar.get() is not None:  # `anyio.run` sets it, and httpx goes by it.
            context.run(sniffio.current_async_library_cvar.set, None)
        background.watch(self.loop, self._give_up)
        self.loop.post(partial(self._start, fn, context))

    def cancel(self, then: Callable[[], None]) -> None:
        """Cancel the task, only once so that it can clean up, and call `then` in its loop."""
        if not self.cancelled:
            self.cancelled = True
            self.loop.post(partial(self._cancel, then))

    @trio.lowlevel.enable_ki_protection
    async def wait(self, seconds: float = math.inf) -> None:
        """Wait for `wake` or the end, or at most so long."""
        if not self._woken:
            self._sleeper = trio.lowlevel.current_task()
            if seconds == math.inf:
                await trio.lowlevel.wait_task_rescheduled(self._abort)
            else:
                with trio.move_on_after(seconds):
                    await trio.lowlevel.wait_task_rescheduled(self._abort)
        self._woken = False

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._sleeper = None
        return trio.lowlevel.Abort.SUCCEEDED

    def _wake(self, outcome: Outcome | None = None) -> None:
        sleeper, self._sleeper = self._sleeper, None
        self._woken = True
        if outcome is not None and self.outcome is None:
            self.outcome = outcome
            background.unwatch(self._give_up)
        if sleeper is not None:
            trio.lowlevel.reschedule(sleeper)

    def _give_up(self) -> None:
        self.home.post(partial(self._wake, Outcome(error=asyncio.CancelledError())))

    # In the asyncio loop.

    def wake(self) -> None:
        self.home.post(self._wake)

    def _start(self, fn: Callable[[], Any], context: Context) -> None:
        self._task = self.loop.loop.create_task(self._run(fn), context=context)
        self._task.add_done_callback(self._cancelled_early)

    async def _run(self, fn: Callable[[], Any]) -> None:
        outcome = await capture(fn)
        if isinstance(outcome.error, GeneratorExit) and self.loop.loop.is_closed():
            return
        if self._task is not None:  # An eager task factory runs this before `create_task` returns.
            self._task.remove_done_callback(self._cancelled_early)
        if isinstance(outcome.error, asyncio.CancelledError):
            # A loop that shuts down also cancels the run's caller. If trio hears that first, the run is only stopped.
            self.loop.loop.call_soon(self._end, outcome)
        else:
            self._end(outcome)

    def _cancelled_early(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._end(Outcome(error=asyncio.CancelledError()))

    def _cancel(self, then: Callable[[], None]) -> None:
        if self._task is not None:
            self._task.cancel()
        then()

    def _end(self, outcome: Outcome) -> None:
        self._on_end(outcome)
        del self._on_end  # Its owner holds this job, so both would wait for the cycle collector.
        self._task = None
        self.home.post(partial(self._wake, outcome))
