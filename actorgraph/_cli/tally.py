"""Doing something to many threads, and showing how far that has come."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio

import actorgraph as ag
from actorgraph._actors.exception_groups import first_error
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line

T = TypeVar("T")

_AT_ONCE = 16
_NOTE_SECONDS = 5.0


class Tally:
    """Counts outcomes, and shows those that have a reason. A terminal gets a live count, a pipe one now and then."""

    def __init__(self, screen: Screen, doing: str, total: int, *, as_json: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._screen, self._doing, self._total, self._as_json = screen, doing, total, as_json
        self._done, self._noted = 0, time.monotonic()
        screen.set_footer(self._progress)

    def add(self, thread: str, outcome: str, reason: str | None = None) -> None:
        self.counts[outcome] += 1
        self._done += 1
        if self._as_json:
            self._screen.show_json({"thread": thread, "outcome": outcome, "reason": reason})
        elif reason is not None:
            self._screen.show([[(thread, "bold"), ": ", (reason, "red")]])
        if not self._screen.is_terminal and time.monotonic() > self._noted + _NOTE_SECONDS:
            self._noted = time.monotonic()
            self._screen.note(self._progress())

    def close(self) -> None:
        self._screen.set_footer(None)

    def _progress(self) -> list[Line]:
        return [[(f"{self._doing}: {self._done:,} of {self._total:,}", "dim")]]


async def for_each(
    items: Sequence[T], act: Callable[[T], Awaitable[None]], tally: Tally, *, stores: Sequence[ag.Store]
) -> None:
    """Call `act` for several items at once, so that a store can join their writes.

    After an item has failed, it raises `StoreError` if a whole store is gone, rather than fail for all the others.
    """
    waiting = iter(items)

    async def work() -> None:
        for item in waiting:
            failures = tally.counts["failed"]
            await act(item)
            for store in stores if tally.counts["failed"] > failures else ():
                await store.threads(limit=1)

    try:
        async with trio.open_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(work)
    except BaseExceptionGroup as group:
        raise first_error(group) from None
    finally:
        tally.close()
