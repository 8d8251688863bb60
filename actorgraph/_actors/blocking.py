"""Running `def` nodes in OS threads, and letting those threads call back into the event loop."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import outcome
import trio

from actorgraph._errors import RunEnded

T = TypeVar("T")

THREADS_PER_NODE = 64


class _NoLimit:
    """A limiter for `trio.to_thread`, for a caller that has a permit. trio's own would cost a round of the loop."""

    async def acquire_on_behalf_of(self, borrower: object) -> None:
        pass

    def release_on_behalf_of(self, borrower: object) -> None:
        pass


_NO_LIMIT: Any = _NoLimit()


class ThreadLimits:
    """How many OS threads each node of one run may use at once.

    trio's own limit is shared by the whole program, so one wide fan-out would hold up every other run.
    """

    __slots__ = ("_limits",)

    def __init__(self) -> None:
        self._limits: dict[tuple[str, ...], trio.Semaphore] = {}

    async def acquire(self, node: tuple[str, ...], concurrency: int | None) -> "ThreadPermit":
        """Wait until the node at this path may use one more."""
        if (limit := self._limits.get(node)) is None:
            # A program that has raised trio's limit wants that many.
            shared = trio.to_thread.current_default_thread_limiter().total_tokens
            limit = self._limits[node] = trio.Semaphore(
                int(min(max(THREADS_PER_NODE, concurrency or 0, shared), 2**31))
            )
        try:
            limit.acquire_nowait()
        except trio.WouldBlock:
            await limit.acquire()
        return ThreadPermit(limit)


class ThreadPermit:
    """The right to make one call in an OS thread."""

    __slots__ = ("_limit",)

    def __init__(self, limit: trio.Semaphore) -> None:
        self._limit = limit

    async def call(self, fn: Callable[..., Any], args: tuple[Any, ...], *, abandon: bool) -> Any:
        """Call `fn` and give the permit back. An abandoned thread no longer counts, or hung ones would use up all."""
        try:
            # A lambda around an async function looks like a plain one until it is called, and trio would refuse the
            # bare coroutine as a thread's result.
            (answer,) = await trio.to_thread.run_sync(
                lambda: (fn(*args),), abandon_on_cancel=abandon, limiter=_NO_LIMIT, thread_name="actorgraph node"
            )
        finally:
            self._limit.release()
        return await answer if inspect.iscoroutine(answer) else answer


def is_trio_thread() -> bool:
    """Whether trio started this OS thread, and so can tie its calls to the task that waits for it."""
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:
        return False
    except trio.Cancelled:
        pass
    return True


def run_in_nursery(token: trio.lowlevel.TrioToken, nursery: trio.Nursery, fn: Callable[[], Awaitable[T]]) -> T:
    """From an OS thread that trio did not start, await `fn()` as a task of `nursery`, and so be cancelled with it."""
    results: list[outcome.Outcome[T]] = []

    async def work(done: trio.Event) -> None:
        results.append(await outcome.acapture(fn))
        done.set()

    async def start() -> None:
        nursery.start_soon(work, done := trio.Event())
        await done.wait()

    try:
        trio.from_thread.run(start, trio_token=token)
    except RuntimeError:  # The nursery is closed, or the event loop is gone.
        raise RunEnded("The turn is over, so its context takes no more calls. Wait for its OS threads in it.") from None
    return results[0].unwrap()
