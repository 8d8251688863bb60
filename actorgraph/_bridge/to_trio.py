"""From asyncio to trio. A call carries context variables there, its outcome back, and cancellation both ways."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, Self, TypeVar

import trio

from actorgraph._bridge.background import background
from actorgraph._bridge.loops import AsyncioLoop, Outcome, TrioLoop, asyncio_origin, this_asyncio_loop, trio_origin
from actorgraph._clock import hold_mock_clock
from actorgraph._errors import BadCall

T = TypeVar("T")

# How many rounds of its loop a reader gets to show that it is reading, and how long trio waits for a busy loop.
_READER_ROUNDS = 32
_READER_SECONDS = 2.0


async def capture(fn: Callable[[], Any]) -> Outcome:
    try:
        value = fn()
        return Outcome(await value if inspect.isawaitable(value) else value)
    except BaseException as error:
        return Outcome(error=error)


def require_asyncio() -> AsyncioLoop:
    if trio.lowlevel.in_trio_task():
        raise BadCall("This call is for asyncio code. Under trio, use the app, thread or store directly.")
    if (loop := this_asyncio_loop()) is None:
        raise BadCall("actorgraph needs trio or asyncio. Make this call under trio.run or asyncio.run.")
    return loop


class TrioJob:
    """A trio task, awaited from asyncio. Once it is `done`, `outcome` is None if it was cancelled.

    Work that it sends back to asyncio goes to `origin`, or else to the caller's loop.
    """

    def __init__(self, fn: Callable[[], Any], origin: AsyncioLoop | None = None) -> None:
        self.caller, self._fn = require_asyncio(), fn
        self.context = copy_context()
        self.context.run(asyncio_origin.set, origin or self.caller)
        self.done = False
        self.outcome: Outcome | None = None
        self._scope = trio.CancelScope()
        self._waiter: asyncio.Future[None] | None = None

    def start(self, home: TrioLoop | None = None) -> Self:
        """Run it in the loop `home`, or the one that the caller's work came from, or the background's."""
        origin = trio_origin.get()
        for loop in (home, None if origin is None or origin.is_inherited else origin):
            if loop is not None and loop.post(self._spawn):
                return self.runs_in(loop)
        if not (loop := background.trio_loop()).post(self._spawn):
            raise BadCall("The interpreter is exiting, so actorgraph takes no more calls from asyncio.")
        return self.runs_in(loop)

    def runs_in(self, loop: TrioLoop) -> Self:
        self.loop = loop
        return self

    async def result(self) -> Any:
        try:
            while not self.done:
                await self.wait()
        except asyncio.CancelledError as cancelled:
            if (late := await self.stop()) is not None and late.error is not None:
                raise cancelled from late.error
            raise
        if self.outcome is None:
            raise RuntimeError("The trio loop that served this call has ended.")
        return self.outcome.unwrap()

    async def stop(self) -> Outcome | None:
        """Cancel it and wait, through any further cancellation, so that no task is left."""
        self.loop.post(self._scope.cancel)
        while not self.done:
            with suppress(asyncio.CancelledError):
                await self.wait()
        return self.outcome

    def wait(self) -> Awaitable[None]:
        """Wait for `wake`, or for the end."""
        self._waiter = self.caller.loop.create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _end(self, outcome: Outcome | None) -> None:
        self.done, self.outcome = True, outcome
        self.wake()

    # In the trio loop.

    async def run(self) -> Outcome | None:
        with self._scope:
            outcome = await capture(self._fn)
        return _without_cancellation(outcome)

    def finish(self, outcome: Outcome | None) -> None:
        self.caller.post(partial(self._end, outcome))

    def _spawn(self) -> None:
        try:
            trio.lowlevel.spawn_system_task(self._serve, name="actorgraph call from asyncio", context=self.context)
        except RuntimeError:  # the trio loop is ending
            self.finish(None)

    async def _serve(self) -> None:
        self.finish(await self.run())


def _without_cancellation(outcome: Outcome) -> Outcome | None:
    if isinstance(outcome.error, BaseExceptionGroup):
        cancelled, rest = outcome.error.split(trio.Cancelled)
        if cancelled is not None:
            return None if rest is None else Outcome(error=rest)
    return None if isinstance(outcome.error, trio.Cancelled) else outcome


@asynccontextmanager
async def holding(
    make: Callable[[], AbstractAsyncContextManager[T]], home: TrioLoop | None = None, origin: AsyncioLoop | None = None
) -> AsyncIterator[T]:
    """Hold a trio context manager open. One trio task enters and leaves it, since it may hold a nursery.

    Under trio, nothing else happens until the block first waits. A value that relies on that has a method
    `_hold_until`, which is given an event for that moment.
    """
    entered: list[T] = []
    waited, left, ending = trio.Event(), trio.Event(), Outcome()

    async def hold() -> None:
        async with make() as value:
            if hasattr(type(value), "_hold_until"):
                value._hold_until(waited)  # type: ignore[attr-defined]
            entered.append(value)
            job.caller.post(job.wake)
            await left.wait()
            ending.unwrap()

    job = TrioJob(hold, origin)
    job.start(home)
    try:
        await job.wait()
        if not entered:
            await job.result()
        if hasattr(type(entered[0]), "_hold_until"):
            job.caller.loop.call_soon(job.loop.post, waited.set)
        yield entered.pop()
    except asyncio.CancelledError:
        await job.stop()
        raise
    except BaseException as error:
        if job.done or job.loop.is_inherited:
            raise
        ending = Outcome(error=error)
    if not job.loop.is_inherited:
        job.loop.post(left.set)
        await job.result()


class Reader(Generic[T]):
    """Reads a trio iterator from asyncio. Cancelling a wait loses nothing.

    Each crossing waits for one item with `next`, and also brings those that `ready` gives at once.
    """

    def __init__(
        self, next: Callable[[], Awaitable[T]], ready: Callable[[], Iterable[T]] = tuple, home: TrioLoop | None = None
    ) -> None:
        self._next, self._ready, self._home = next, ready, home
        self._items: deque[T] = deque()
        self._error: Exception | None = None
        self._loop, self._crossing = require_asyncio(), asyncio.Lock()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._items:
            if trio.lowlevel.in_trio_task():
                await self._fetch()
            else:
                self._loop = require_asyncio()
                async with self._crossing:
                    if not self._items and self._error is None:
                        await TrioJob(self._fetch).start(self._home).result()
            if self._error is not None and not self._items:
                error, self._error = self._error, None
                raise error
        return self._items.popleft()

    def count_unread(self) -> int:
        return len(self._items)

    def clear(self) -> None:
        self._items.clear()

    async def _fetch(self) -> None:
        try:
            self._items.append(await self._next())
        except Exception as error:
            self._error = error
        else:
            self._items.extend(self._ready())

    async def is_reading(self) -> bool:
        """From trio, let the reader's loop make some rounds, and tell whether it takes an item in them."""
        loop, token, over = self._loop, trio.lowlevel.current_trio_token(), trio.Event()
        before, took = len(self._items), False

        def watch(rounds: int) -> None:
            nonlocal took
            took = len(self._items) != before or self._crossing.locked()
            if rounds and not took:
                loop.loop.call_soon(watch, rounds - 1)
            else:
                with suppress(trio.RunFinishedError):
                    token.run_sync_soon(over.set)

        if loop.loop.is_running():
            loop.post(partial(watch, _READER_ROUNDS))
            with hold_mock_clock(_READER_SECONDS), trio.move_on_after(_READER_SECONDS):
                await over.wait()
        return took
