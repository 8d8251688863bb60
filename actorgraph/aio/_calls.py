"""Any function, context manager or iterator of one library, from the other."""

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

import trio

from actorgraph._actors.link import on_asyncio
from actorgraph._bridge.entry import Bridged
from actorgraph._bridge.to_trio import Reader, TrioJob, holding
from actorgraph._errors import BadCall, BadType

P = ParamSpec("P")
T = TypeVar("T")


@overload
async def call(fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
@overload
async def call(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
async def call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """From asyncio, call a function or method under trio, and give its result or raise its error.

    Cancelling the call cancels the function, and waits until it has ended.
    """
    return await TrioJob(_bound(fn, args, kwargs)).start().result()


@asynccontextmanager
async def enter(
    fn: Callable[P, AbstractAsyncContextManager[T]], /, *args: P.args, **kwargs: P.kwargs
) -> AsyncIterator[T]:
    """From asyncio, hold a trio context manager open, as in `enter(trio.open_nursery)`. Use its value with `call`.

    An error or a cancellation in the block reaches the context manager as it would under trio.
    """
    async with holding(_bound(fn, args, kwargs)) as value:
        yield value


class Subscription(Generic[T]):
    """For `async for`. Other tasks get to run before each item. Cancelling a wait loses nothing."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._items: Any = source if isinstance(source, Bridged) else Reader(source.__anext__)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        await asyncio.sleep(0)
        item: T = await anext(self._items)
        return item

    @property
    def state(self) -> Any:
        """The snapshot that it starts from."""
        return self._source.state


@asynccontextmanager
async def watch(
    fn: Callable[P, AbstractAsyncContextManager[AsyncIterable[T]]], /, *args: P.args, **kwargs: P.kwargs
) -> AsyncIterator[Subscription[T]]:
    """As `enter`, for a trio context manager that gives an async iterator."""
    async with enter(fn, *args, **kwargs) as source:
        yield Subscription(source)


async def to_asyncio(fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """From a trio node, middleware or any trio task, await an asyncio function, and give its result or raise its error.

    It runs as an asyncio node does: on the same loop, and in the turn's `Context`. Cancelling the call
    cancels the function, and waits until it has ended. Raises `RuntimeError` if asyncio cancels it.
    """
    if not trio.lowlevel.in_trio_task():
        raise BadCall("to_asyncio is for trio nodes and other trio code. Under asyncio, await the function.")
    try:
        value: T = await on_asyncio(_bound(fn, args, kwargs))
    finally:
        await trio.lowlevel.checkpoint_if_cancelled()
    return value


def _bound(fn: Callable[..., T], args: Any, kwargs: Any) -> Callable[[], T]:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise BadType(f"Give the function and its arguments, as in (fn, x), not the {type(fn).__name__} from fn(x).")
    return partial(fn, *args, **kwargs)
