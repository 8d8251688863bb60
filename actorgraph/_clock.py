"""The one hook for tests in the runtime: work in an OS thread takes no time on trio's `MockClock`.

That clock jumps whenever every task is blocked, and trio counts a task that waits for an OS thread as blocked. So each
call to a store would last until the next timeout of the program under test. The hook cannot live in
`actorgraph.testing`, because such tests need not import it. On any other clock it does nothing.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import trio

# For each hold, the real time at which it gives up. None while no task is holding the clock.
_holds: trio.lowlevel.RunVar[dict[object, float] | None] = trio.lowlevel.RunVar("actorgraph.clock", None)
_NO_HOLD = nullcontext()


def hold_mock_clock(seconds: float = math.inf) -> AbstractContextManager[None]:
    """Keep a mock clock from jumping inside a `with` block, for at most `seconds` of real time."""
    return _hold(seconds) if is_mock_clock() else _NO_HOLD


def is_mock_clock() -> bool:
    return hasattr(trio.lowlevel.current_clock(), "autojump_threshold")


@contextmanager
def _hold(seconds: float) -> Iterator[None]:
    if (holds := _holds.get()) is None:
        _holds.set(holds := {})
        trio.lowlevel.spawn_system_task(_stay_runnable, holds)
    holds[key := object()] = time.monotonic() + seconds
    try:
        yield
    finally:
        del holds[key]


async def _stay_runnable(holds: dict[object, float]) -> None:
    while any(time.monotonic() < until for until in holds.values()):
        time.sleep(0.00005)  # Lets the OS thread have the GIL.
        await trio.lowlevel.checkpoint()
    _holds.set(None)
