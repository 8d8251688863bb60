"""Keeping trio's `MockClock` from jumping while an OS thread works.

That clock jumps whenever every task is blocked, so a wait for an OS thread would last until the next timeout of the
program under test. One runnable task makes the wait take no virtual time.
"""

import math
import time

import trio


class ClockHold:
    """Counts the calls in progress, and holds a mock clock while there are any, for at most `seconds` of real time.

    A `with` block counts as one call.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self.calls = 0
        self._seconds = seconds
        self._may_jump = hasattr(trio.lowlevel.current_clock(), "autojump_threshold")

    def begin(self) -> None:
        self.calls += 1
        if self._may_jump:
            self._may_jump = False
            trio.lowlevel.spawn_system_task(self._stay_runnable)

    def end(self) -> None:
        self.calls -= 1

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, *_: object) -> None:
        self.end()

    async def _stay_runnable(self) -> None:
        until = time.monotonic() + self._seconds
        while self.calls and time.monotonic() < until:
            time.sleep(0.00005)  # Lets the OS thread have the GIL.
            await trio.lowlevel.checkpoint()
        self._may_jump = True
