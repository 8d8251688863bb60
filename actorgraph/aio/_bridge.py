"""Calls from asyncio to trio and back. Each carries contextvars there, its outcome back, and cancellation both ways."""

import asyncio
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, overload

import attrs
import trio

from actorgraph._errors import BadCall, BadType
from actorgraph.aio._loops import asyncio_origin, background, trio_origin

P = ParamSpec("P")
T = TypeVar("T")

# A loop that is closed with tasks pending tells nobody.
_CLOSED_POLL_SECONDS = 0.5


@attrs.frozen
class Outcome:
    """Travels as a plain value, since either loop treats some exceptions as its own."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


async def _capture(fn: Callable[[], Any]) -> Outcome:
    try:
        value = fn()
        return Outcome(await value if inspect.isawaitable(value) else value)
    except BaseException as error:
        return Outcome(error=error)


def _post(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: Any) -> None:
    with suppress(RuntimeError):  # the loop is closed, so nobody waits
        loop.call_soon_threadsafe(fn, *args)


class TrioJob(Generic[T]):
    """A trio task, started and awaited from asyncio. `outcome` holds None if it was cancelled."""

    def __init__(self, fn: Callable[[], Any]) -> None:
        if trio.lowlevel.in_trio_task():
            raise BadCall("This call is for asyncio code. Under trio, use the app, thread or store directly.")
        self._loop = asyncio.get_running_loop()
        self._scope = trio.CancelScope()
        self.outcome: asyncio.Future[Outcome | None] = self._loop.create_future()
        context = copy_context()
        context.run(asyncio_origin.set, self._loop)
        spawn = partial(self._spawn, fn, context)
        self._token = trio_origin.get() or background.trio_token()
        try:
            self._token.run_sync_soon(spawn)
        except trio.RunFinishedError:
            self._token = background.trio_token()
            self._token.run_sync_soon(spawn)

    def soon(self, fn: Callable[[], object]) -> None:
        """Run `fn`, which must not raise, in the job's trio loop. Calls keep their order."""
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(fn)

    async def result(self) -> T:
        try:
            await asyncio.wait([self.outcome])
        except asyncio.CancelledError as cancelled:
            if (late := await self.stop()) is not None and late.error is not None:
                raise cancelled from late.error
            raise
        if (outcome := self.outcome.result()) is None:
            raise RuntimeError("The trio loop that served this call has ended.")
        value: T = outcome.unwrap()
        return value

    async def stop(self) -> Outcome | None:
        """Cancel it and wait, through any further cancellation, so that no task is left."""
        self.soon(self._scope.cancel)
        while not self.outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([self.outcome])
        return self.outcome.result()

    def _spawn(self, fn: Callable[[], Any], context: Any) -> None:
        try:
            trio.lowlevel.spawn_system_task(self._serve, fn, name="actorgraph call from asyncio", context=context)
        except RuntimeError:  # the trio loop is ending
            _post(self._loop, self.outcome.set_result, None)

    async def _serve(self, fn: Callable[[], Any]) -> None:
        with self._scope:
            outcome = await _capture(fn)
        _post(self._loop, self.outcome.set_result, _without_cancellation(outcome))


def _without_cancellation(outcome: Outcome) -> Outcome | None:
    if isinstance(outcome.error, BaseExceptionGroup):
        cancelled, rest = outcome.error.split(trio.Cancelled)
        if cancelled is not None:
            return None if rest is None else Outcome(error=rest)
    return None if isinstance(outcome.error, trio.Cancelled) else outcome


@overload
async def call(fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
@overload
async def call(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
async def call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """From asyncio, call a function or method under trio, and give its result or raise its error.

    Cancelling the call cancels the function, and waits until it has ended.
    """
    return await TrioJob(_bound(fn, args, kwargs)).result()


@asynccontextmanager
async def enter(
    fn: Callable[P, AbstractAsyncContextManager[T]], /, *args: P.args, **kwargs: P.kwargs
) -> AsyncIterator[T]:
    """From asyncio, hold a trio context manager open, as in `enter(ag.open_host, store)`. Use its value with `call`.

    An error or a cancellation in the block reaches the context manager as it would under trio.
    """
    async with holding(_bound(fn, args, kwargs)) as (value, _):
        yield value


@asynccontextmanager
async def holding(make: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[tuple[T, TrioJob[None]]]:
    """One trio task enters and leaves the context manager, since it may hold a nursery."""
    loop = asyncio.get_running_loop()
    entered: asyncio.Future[T] = loop.create_future()
    left, ending = trio.Event(), Outcome()

    async def hold() -> None:
        async with make() as value:
            _post(loop, entered.set_result, value)
            await left.wait()
            ending.unwrap()

    job: TrioJob[None] = TrioJob(hold)
    try:
        either: list[asyncio.Future[Any]] = [entered, job.outcome]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            await job.result()
        yield entered.result(), job
    except asyncio.CancelledError:
        await job.stop()
        raise
    except BaseException as error:
        if job.outcome.done():
            raise
        ending = Outcome(error=error)
    job.soon(left.set)
    await job.result()


async def to_asyncio(fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """From a node or any trio task, await an asyncio function, and give its result or raise its error.

    It runs on the loop that started the run, or if there is none on one shared loop in the background. Cancelling
    the call cancels the function, and waits until it has ended. Raises `RuntimeError` if asyncio cancels it.
    """
    if not trio.lowlevel.in_trio_task():
        raise BadCall("to_asyncio is for async nodes and other trio code. Under asyncio, await the function.")
    await trio.lowlevel.checkpoint_if_cancelled()
    job = _AsyncioJob(_bound(fn, args, kwargs))
    try:
        outcome = await job.wait()
    except BaseException:
        job.cancel()
        with trio.CancelScope(shield=True):
            await job.wait()
        raise
    if isinstance(outcome.error, asyncio.CancelledError):
        # A loop that shuts down cancels both this and the caller of the run, which is then stopped and not failed.
        await trio.lowlevel.checkpoint()
        raise RuntimeError("The call was cancelled by its asyncio loop, or the loop was closed.") from outcome.error
    value: T = outcome.unwrap()
    return value


class _AsyncioJob:
    """An asyncio task, started and awaited from trio."""

    # asyncio holds its tasks only weakly; a waiting trio task holds this.
    _task: asyncio.Task[Outcome]

    def __init__(self, fn: Callable[[], Any]) -> None:
        origin = asyncio_origin.get()
        self._loop = background.asyncio_loop() if origin is None or origin.is_closed() else origin
        self._token = trio.lowlevel.current_trio_token()
        self._done = trio.Event()
        self._outcome = Outcome(error=asyncio.CancelledError())
        _post(self._loop, self._start, fn)

    def cancel(self) -> None:
        _post(self._loop, lambda: self._task.cancel())

    async def wait(self) -> Outcome:
        while not (self._done.is_set() or self._loop.is_closed()):
            with trio.move_on_after(math.inf if self._loop is background.loop else _CLOSED_POLL_SECONDS):
                await self._done.wait()
        return self._outcome

    def _start(self, fn: Callable[[], Any]) -> None:
        # asyncio runs this in a copy of the trio task's context.
        trio_origin.set(self._token)
        self._task = self._loop.create_task(_capture(fn))
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[Outcome]) -> None:
        if not task.cancelled():
            self._outcome = task.result()
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._done.set)


def _bound(fn: Callable[..., T], args: Any, kwargs: Any) -> Callable[[], T]:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise BadType(f"Give the function and its arguments, as in (fn, x), not the {type(fn).__name__} from fn(x).")
    return partial(fn, *args, **kwargs)
