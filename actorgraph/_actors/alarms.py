"""The time of day, and the task that tells the keeper when a timer is due."""

import heapq
import math
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import count
from typing import Any, NamedTuple

import trio

from actorgraph._core.timers import Timer
from actorgraph._errors import BadType, BadValue

_clock_offset: trio.lowlevel.RunVar[float] = trio.lowlevel.RunVar("actorgraph.clock_offset", -math.inf)

# The start of the year 9999, so that any deadline can be shown as a date.
_LAST_TIME = 253_370_764_800


def now() -> float:
    """Unix time. It also moves with trio's clock, so that a mock clock lets questions expire and timers come due."""
    real, elapsed = time.time(), trio.current_time()
    if (offset := _clock_offset.get()) < real - elapsed:
        _clock_offset.set(offset := real - elapsed)
    return offset + elapsed


class Deadline(NamedTuple):
    """One moment: as the Unix time that is stored, and on trio's clock, where a mock clock reaches it exactly."""

    due: float
    on_trio_clock: float

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(now() + seconds, trio.current_time() + seconds)

    @classmethod
    def at(cls, due: float) -> "Deadline":
        # A Unix time has too few bits to be exact below a microsecond, and the error could make a due timer wait.
        return cls(due, trio.current_time() + round(due - now(), 6))

    @classmethod
    def of(cls, when: Any, argument: str) -> "Deadline":
        """The deadline that a user's `argument` gives."""
        if isinstance(when, datetime) and when.utcoffset() is not None:
            return cls.at(when.timestamp())
        seconds = when.total_seconds() if isinstance(when, timedelta) else when
        if type(seconds) is bool or not isinstance(seconds, int | float) or not -math.inf < seconds < math.inf:
            raise BadType(f"{argument} takes seconds, a timedelta or a datetime with a time zone, not {when!r}.")
        return cls.after(float(max(min(seconds, _LAST_TIME), -_LAST_TIME)))

    def has_passed(self) -> bool:
        return self.on_trio_clock <= trio.current_time()

    def require_a_date(self, argument: str) -> "Deadline":
        if self.due >= _LAST_TIME:
            raise BadValue(f"{argument} is in the year 9999 or later. Give it in seconds from now, not milliseconds.")
        return self


class Alarms:
    """The timers of one run, soonest first. Those that are no longer pending are dropped as they come to the front."""

    def __init__(self, is_pending: Callable[[Timer], bool], on_due: Callable[[], None]) -> None:
        self._is_pending, self._on_due = is_pending, on_due
        self._heap: list[tuple[float, int, Timer]] = []
        self._numbers = count()
        self._sleep = trio.CancelScope()
        self._sweep_at = 64

    def add(self, timer: Timer, deadline: Deadline) -> None:
        if len(self._heap) > self._sweep_at:
            self._heap = sorted(entry for entry in self._heap if self._is_pending(entry[2]))
            self._sweep_at = 2 * len(self._heap) + 64
        heapq.heappush(self._heap, (deadline.on_trio_clock, next(self._numbers), timer))
        self._sleep.deadline = min(self._sleep.deadline, deadline.on_trio_clock)

    def soonest(self) -> Timer | None:
        while self._heap and not self._is_pending(self._heap[0][2]):
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    def pop_due(self) -> Timer | None:
        """Take out a pending timer whose time has come. If there is none, `on_due` will be called for the next."""
        if self.soonest() is not None and self._heap[0][0] <= trio.current_time():
            return heapq.heappop(self._heap)[2]
        self._sleep.deadline = self._heap[0][0] if self._heap else math.inf
        return None

    async def run(self) -> None:
        """Call `on_due` each time that a timer may be due, until cancelled."""
        while True:
            with self._sleep:
                await trio.sleep_forever()
            self._sleep = trio.CancelScope()
            self._on_due()
