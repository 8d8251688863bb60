"""Event loops, as other OS threads see them."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import trio

from actorgraph._errors import BadCall

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_trio_loop: trio.lowlevel.RunVar["TrioLoop | None"] = trio.lowlevel.RunVar("actorgraph.trio_loop", None)
_per_thread = threading.local()

# In the words of asyncio, aiohttp and trio.
_SIGNS_OF_ASYNCIO = ("no running event loop", "no current event loop", "used inside a task", "unrecognized yield")

# A forked child inherits the objects of its parent's loops, but not the OS threads that ran them.
_forks = 0


class Outcome(NamedTuple):
    """Travels as a plain value, since either loop treats some exceptions as its own."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def outcome_of(fn: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(fn(*args))
    except BaseException as error:
        return Outcome(error=error)


class _Loop:
    """Takes callbacks from any OS thread, and runs them in order."""

    def __init__(self) -> None:
        self._forks = _forks

    @property
    def is_inherited(self) -> bool:
        """Whether it belongs to the process that this one was forked from."""
        return self._forks != _forks


class TrioLoop(_Loop):
    """One call of `trio.run`."""

    def __init__(self) -> None:
        super().__init__()
        self.token, self._thread = trio.lowlevel.current_trio_token(), threading.get_ident()

    def post(self, callback: Callable[[], object]) -> bool:
        """Have the loop run `callback`, which must not raise. Returns False if the loop has ended and never will."""
        if self.is_inherited:
            raise BadCall(
                "This store, host or run was opened before the process forked, and only the parent can use it. "
                "Open another in the child."
            )
        try:
            self.token.run_sync_soon(callback)
        except trio.RunFinishedError:
            return False
        return True

    def call(self, fn: Callable[[], T]) -> T:
        """Run a quick function in the loop, and block until it has. Once the loop has ended, run it here."""
        if (self._thread == threading.get_ident() and not self.is_inherited) or sys.is_finalizing():
            return fn()
        outcomes, done, context = list[Outcome](), threading.Lock(), copy_context()

        def run() -> None:
            outcomes.append(outcome_of(context.run, fn))
            done.release()

        done.acquire()
        if not self.post(run):
            return fn()
        done.acquire()
        value: T = outcomes.pop().unwrap()
        return value


class AsyncioLoop(_Loop):
    """One asyncio event loop."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        super().__init__()
        self.loop = loop

    def post(self, callback: Callable[[], object]) -> None:
        """Have the loop run `callback`, which must not raise. A closed loop never will, and nobody waits there."""
        try:  # noqa: SIM105 - `suppress` would add three calls to every crossing
            self.loop.call_soon_threadsafe(callback, context=Context())
        except RuntimeError:
            pass


# The loops that the caller's work came from. A call goes back to them, since stores and clients are tied to a loop.
trio_origin: ContextVar[TrioLoop | None] = ContextVar("actorgraph.trio_origin", default=None)
asyncio_origin: ContextVar[AsyncioLoop | None] = ContextVar("actorgraph.asyncio_origin", default=None)


def this_trio_loop() -> TrioLoop:
    if (loop := _trio_loop.get()) is None:
        _trio_loop.set(loop := TrioLoop())
    return loop


def this_asyncio_loop() -> AsyncioLoop | None:
    """The asyncio loop that is running in this OS thread, if one is."""
    if "asyncio" not in sys.modules:
        return None
    try:
        running = sys.modules["asyncio"].get_running_loop()
    except RuntimeError:
        return None
    loop: AsyncioLoop | None = getattr(_per_thread, "loop", None)
    if loop is None or loop.loop is not running or loop.is_inherited:
        loop = _per_thread.loop = AsyncioLoop(running)
    return loop


def needs_asyncio(error: BaseException) -> bool:
    """Whether an error looks like that of asyncio code that was awaited under trio."""
    if any(frame.f_globals.get("__package__") == __package__ for frame, _ in traceback.walk_tb(error.__traceback__)):
        return False  # It was raised in the other loop.
    if isinstance(error, BaseExceptionGroup):
        return any(map(needs_asyncio, error.exceptions))
    return type(error) in (RuntimeError, TypeError) and any(sign in str(error) for sign in _SIGNS_OF_ASYNCIO)


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
