"""Encoding or decoding so much that it would hold up the event loop."""

from collections.abc import Callable
from typing import TypeVar

import trio

from actorgraph._clock import hold_mock_clock

T = TypeVar("T")

_BIG_BYTES = 256 * 2**10
_MOST_THREADS = 8
_limiter: trio.lowlevel.RunVar[trio.CapacityLimiter | None] = trio.lowlevel.RunVar("actorgraph.bulk", None)


async def in_thread_if_big(size: int, fn: Callable[[], T]) -> T:
    """Call `fn`, which works through about `size` bytes."""
    if size <= _BIG_BYTES:
        return fn()
    # The default limiter may be used up by `def` nodes that wait for the very keeper that is calling.
    if (limiter := _limiter.get()) is None:
        _limiter.set(limiter := trio.CapacityLimiter(_MOST_THREADS))
    with hold_mock_clock():
        return await trio.to_thread.run_sync(fn, limiter=limiter)
