"""Makes the public API, which is written for trio, work from asyncio too.

Under trio a call goes straight through. From anywhere else, what happens depends on what the function gives:

- an awaitable is awaited by a task in the trio loop;
- an async context manager is entered and left by one task there;
- an async iterator is read from there, in batches if it has a method `_take_ready`.

The choice is made when the result is awaited or entered, since `asyncio.run(app.run(x))` calls before any loop runs.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from trio.lowlevel import in_trio_task

from actorgraph._bridge.loops import AsyncioLoop, TrioLoop, asyncio_origin, this_trio_loop

if TYPE_CHECKING:
    from actorgraph._bridge.to_trio import Reader

F = TypeVar("F", bound=Callable[..., Any])


class Bridged:
    """A class whose public methods work from asyncio, in all its subclasses. Plain ones run in the caller's thread.

    `_home` is the trio loop that the object was made in, or that what it was made from belongs to. Calls go there.
    """

    _home: TrioLoop | None = None
    _origin: AsyncioLoop | None = None
    _reader: "Reader[Any] | None" = None

    if not TYPE_CHECKING:  # Or it would hide the signature of each `__init__`.

        def __new__(cls, *args: Any, **kwargs: Any) -> Self:
            self = super().__new__(cls)
            if in_trio_task():
                self._home = this_trio_loop()
                if isinstance(self, Live):
                    self._origin = asyncio_origin.get()
            return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if not inspect.isfunction(member) or hasattr(member, "_is_bridged"):
                continue
            if name == "__anext__":
                setattr(cls, name, _bridged_next(member))
            elif name == "__aexit__":
                setattr(cls, name, _bridged_exit(bridged(member)))
            elif name == "__aenter__" or not name.startswith("_"):
                setattr(cls, name, bridged(member))


class Live(Bridged):
    """A `Bridged` class with state that its trio loop changes. So plain methods run there too, while the caller blocks.

    The asyncio nodes of what it starts run on `_origin`, the loop that opened it, which outlasts any one caller's.
    """


def any_thread(method: F) -> F:
    """Leave a method of a `Bridged` class as it is written."""
    method._is_bridged = True  # type: ignore[attr-defined]
    return method


def without_waiting(method: F) -> F:
    """For a method of a `Live` class that returns and raises nothing: a caller in another thread does not block."""

    @wraps(method)
    def call(self: Live) -> None:
        if in_trio_task() or self._home is None or not self._home.post(partial(method, self)):
            method(self)

    return any_thread(cast(F, call))


def bridged(fn: F) -> F:
    """Make a function or method work from asyncio."""

    @wraps(fn)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        if in_trio_task():
            return await fn(*args, **kwargs)
        return await _await_in_trio(partial(fn, *args, **kwargs), _owner(args, kwargs))

    @wraps(fn)
    def called(*args: Any, **kwargs: Any) -> Any:
        if in_trio_task():
            return fn(*args, **kwargs)
        owner = _owner(args, kwargs)
        if args and isinstance(args[0], Live) and args[0]._home is not None:
            return _portable(args[0]._home.call(partial(fn, *args, **kwargs)), owner)
        return _portable(fn(*args, **kwargs), owner)

    return any_thread(cast(F, awaited if inspect.iscoroutinefunction(fn) else called))


def reader_of(source: Bridged, next: Callable[[], Awaitable[Any]]) -> "Reader[Any]":
    from actorgraph._bridge.to_trio import Reader

    return Reader(next, getattr(source, "_take_ready", tuple), source._home)


def _bridged_next(next: Callable[[Any], Awaitable[Any]]) -> Callable[[Any], Awaitable[Any]]:
    @wraps(next)
    def __anext__(self: Bridged) -> Awaitable[Any]:
        if self._reader is None:
            if in_trio_task():
                return next(self)
            self._reader = reader_of(self, partial(next, self))
        return self._reader.__anext__()

    return __anext__


def _bridged_exit(exit: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @wraps(exit)
    async def __aexit__(self: Bridged, *error: Any) -> Any:
        self._reader = None
        return await exit(self, *error)

    return __aexit__


def _owner(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bridged:
    """The first argument that belongs to a trio loop."""
    given = (*args, *kwargs.values())
    return next((value for value in given if isinstance(value, Bridged) and value._home is not None), _NOBODY)


def _portable(value: Any, owner: Bridged) -> Any:
    """What a plain function gave outside trio, in a form that works under either library."""
    if isinstance(value, Bridged):
        value._home = value._home or owner._home
    elif inspect.iscoroutine(value):
        return _await_in_trio(lambda: value, owner)
    elif isinstance(value, AbstractAsyncContextManager):
        return _Block(value, owner)
    return value


async def _await_in_trio(fn: Callable[[], Any], owner: Bridged) -> Any:
    if in_trio_task():
        return await fn()
    from actorgraph._bridge.to_trio import TrioJob

    return await TrioJob(fn, owner._origin).start(owner._home).result()


class _Block:
    """A trio context manager that was made outside trio."""

    def __init__(self, manager: AbstractAsyncContextManager[Any], owner: Bridged) -> None:
        self._manager, self._owner = manager, owner

    def __call__(self, fn: Any) -> Any:
        """What `asynccontextmanager` gives is also a decorator of trio functions."""
        return cast(Any, self._manager)(fn)

    def __aenter__(self) -> Awaitable[Any]:
        if not in_trio_task():
            from actorgraph._bridge.to_trio import holding

            manager = self._manager
            self._manager = holding(lambda: manager, self._owner._home, self._owner._origin)
        return self._manager.__aenter__()

    def __aexit__(self, *error: Any) -> Awaitable[Any]:
        return self._manager.__aexit__(*error)


_NOBODY = Bridged()
