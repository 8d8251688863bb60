"""Decorators that let asyncio code await the calls of a `Context`, which are written for trio."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import trio

from actorgraph._bridge.loops import this_asyncio_loop

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def from_asyncio_too(method: F) -> F:
    """From asyncio, make the call under trio, and give what asyncio can await."""

    @wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if trio.lowlevel.in_trio_task() or this_asyncio_loop() is None:
            return method(self, *args, **kwargs)
        from actorgraph._actors.link import call_from_asyncio

        begin = partial(self._call_for, partial(method, self, *args, **kwargs))
        return call_from_asyncio(self._turn, self._loop, begin)

    return cast(F, call)


def async_calls_from_asyncio_too(cls: type[T]) -> type[T]:
    """Apply `from_asyncio_too` to each public method that gives an awaitable. `emit` has a quicker way."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_") and name != "emit":
            returns = str(member.__annotations__.get("return"))
            if inspect.iscoroutinefunction(member) or "Awaitable[" in returns or "Coroutine[" in returns:
                setattr(cls, name, from_asyncio_too(member))
    return cls
