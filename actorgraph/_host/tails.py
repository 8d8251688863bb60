"""Catching up with a thread's events, and then following them.

    with threads.tail("t1", position) as tail:
        for entry in tail.missed.entries: ...  # what came before
        async for event in tail: ...  # what comes after, with nothing between the two

A `Recorder` numbers the events of a run. A `LiveThread` keeps the turn events in its `Backlog`, and gives every event
to each open `Tail`. On a fleet the first is in a worker, and the others are in a front end.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, Self

import trio

from actorgraph._actors.events import Change, Emitted, Event, Gap, Interrupted, RunFinished, RunStarted
from actorgraph._actors.feed import Feed
from actorgraph._errors import Lagged
from actorgraph._host.backlog import Backlog, Entry, Missed, Position

KEPT_SECONDS = 30.0
THREAD_BYTES = 4 * 2**20
TOTAL_BYTES = 256 * 2**20

_MOST_UNREAD = 4096
_TIDIED_AT_ONCE = 50
_NOT_TURN_EVENTS = frozenset({RunStarted, RunFinished, Interrupted})


class Tail:
    """A thread's events from the moment that it was opened. It is iterable, or `entries` can be taken from the left.

    `is_dropped` once its reader has fallen too far behind, and `is_closed` once no more will come.
    """

    def __init__(self, missed: Missed) -> None:
        self.missed = missed
        self.entries: deque[Entry] = deque()
        self.is_dropped = self.is_closed = False
        self._shortcut: Callable[[Entry], bool] | None = None
        self._readers = trio.lowlevel.ParkingLot()

    @property
    def is_behind(self) -> bool:
        return len(self.entries) > _MOST_UNREAD and not self.is_dropped

    def take_missed(self) -> Missed:
        """`missed`, which the tail then lets go of."""
        missed, self.missed = self.missed, Missed()
        return missed

    def put(self, entry: Entry) -> None:
        if not self.is_dropped and (self.entries or self._shortcut is None or not self._shortcut(entry)):
            self.entries.append(entry)
            if self._readers:
                self._readers.unpark_all()

    def drop(self) -> None:
        self.is_dropped = True
        self._readers.unpark_all()

    def close(self) -> None:
        self.is_closed = True
        self._readers.unpark_all()

    async def wait(self) -> None:
        """Wait until there is an entry, or none will come."""
        while not (self.entries or self.is_dropped or self.is_closed):
            await self._readers.park()

    async def wait_with(self, shortcut: Callable[[Entry], bool]) -> None:
        """As `wait`, but offer each entry to `shortcut` first, which returns whether it took it. That wakes no task."""
        self._shortcut = shortcut
        try:
            await self.wait()
        finally:
            self._shortcut = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self.wait()
        if self.entries:
            return self.entries.popleft().event
        if self.is_dropped:
            raise Lagged(f"This reader fell more than {_MOST_UNREAD} events behind and was dropped. Read faster.")
        raise StopAsyncIteration


class LiveThread:
    """One thread's backlog and tails. `limit` is the bytes that the backlog may have."""

    def __init__(self, limit: int) -> None:
        self.backlog = Backlog()
        self._limit = self._shrinks_at = limit
        self.tails: list[Tail] = []
        self.users = 0
        self.used_at = trio.current_time()
        self._clock = trio.lowlevel.current_clock().current_time

    def add(self, entry: Entry) -> bool:
        """Take an event. Returns whether a tail is too far behind."""
        event, backlog = entry.event, self.backlog
        if entry.number:
            if backlog.add(entry, self._clock()):
                self._put(Entry(Gap(count=1), entry.seq, entry.time))
            if backlog.size > self._shrinks_at:
                self.set_limit(self._limit)
        elif isinstance(event, Change):
            self.note_commit(entry)
        elif isinstance(event, RunFinished):
            self.end_run()
        elif isinstance(event, Gap):
            backlog.note_loss(entry.seq)
        return self._put(entry)

    def note_commit(self, entry: Entry) -> None:
        self.backlog.note_commit(entry.seq, entry.event.turn, entry.event.attempt)

    def end_run(self) -> None:
        self.backlog.end_run(self._clock())

    def restart(self) -> None:
        """Its source has ended. Its readers must open new tails, which begin with whatever the next source has."""
        self.backlog.clear()
        for tail in self.tails:
            if not tail.is_closed:
                tail.drop()

    def set_limit(self, limit: int) -> None:
        self._limit = self._shrinks_at = limit
        if self.backlog.size > limit:
            self.backlog.shrink_to(limit * 3 // 4)
            # The running turns of a wide fan-out take room even with no events, so it may still be too large.
            self._shrinks_at = max(limit, self.backlog.size * 5 // 4)

    def hold(self) -> None:
        self.users += 1

    def release(self) -> None:
        self.users -= 1
        self.used_at = self._clock()

    def _put(self, entry: Entry) -> bool:
        is_behind = False
        for tail in self.tails:
            tail.put(entry)
            is_behind |= tail.is_behind
        return is_behind

    def unread(self) -> int:
        """The entries that wait in the tails that are too far behind."""
        return sum(len(tail.entries) for tail in self.tails if tail.is_behind)

    def drop_slow_tails(self) -> None:
        for tail in self.tails:
            if tail.is_behind:
                tail.drop()


class LiveThreads:
    """The threads that run or are read now, or were a short while ago. Together they stay within `TOTAL_BYTES`."""

    def __init__(self, start_soon: Callable[..., None]) -> None:
        self._start_soon = start_soon
        self._threads: dict[str, LiveThread] = {}
        self._limit = THREAD_BYTES
        self._is_tidying = self._is_closed = False

    def acquire(self, thread: str) -> LiveThread:
        """The thread, which is kept until some time after its `release`."""
        if (live := self._threads.get(thread)) is None:
            live = self._threads[thread] = LiveThread(self._limit)
        live.hold()
        if not (self._is_tidying or self._is_closed):
            self._is_tidying = True
            self._start_soon(self._tidy)
        return live

    def record(self, thread: str, feed: Feed) -> Callable[[], None]:
        """Keep the events of the run that has this feed. Call what it returns when the run has ended."""
        live = self.acquire(thread)
        Recorder(feed, live)
        return live.release

    @contextmanager
    def tail(self, thread: str, position: Position) -> Iterator[Tail]:
        live = self.acquire(thread)
        live.tails.append(tail := Tail(live.backlog.missed(position)))
        if self._is_closed:
            tail.close()
        try:
            yield tail
        finally:
            live.tails.remove(tail)
            live.release()

    def forget(self, thread: str) -> None:
        """The thread is deleted."""
        if (live := self._threads.get(thread)) is not None:
            live.backlog.clear()

    def close(self) -> None:
        self._is_closed = True
        for live in self._threads.values():
            for tail in live.tails:
                tail.close()

    async def _tidy(self) -> None:
        while self._threads:
            await trio.sleep(KEPT_SECONDS / 10)
            moment = trio.current_time() - KEPT_SECONDS
            for at, (thread, live) in enumerate(list(self._threads.items()), 1):
                if at % _TIDIED_AT_ONCE == 0:
                    await trio.lowlevel.checkpoint()
                live.backlog.forget_before(moment)
                if not live.users and live.used_at <= moment:
                    del self._threads[thread]
            self._limit = _largest_share(sorted(live.backlog.size for live in self._threads.values()))
            for live in self._threads.values():
                live.set_limit(self._limit)
        self._is_tidying = False


def _largest_share(sizes: Sequence[int]) -> int:
    """The limit for each thread that keeps these sizes, smallest first, within the total."""
    left = TOTAL_BYTES
    for at, size in enumerate(sizes):
        if size * (len(sizes) - at) > left:
            return left // (len(sizes) - at)
        left -= size
    return min(THREAD_BYTES, max(sizes, default=0) + left)


class Sink(Protocol):
    """Where a `Recorder` sends a run's entries."""

    def add(self, entry: Entry) -> bool:
        """Returns whether a reader is too far behind."""

    def unread(self) -> int: ...

    def drop_slow_tails(self) -> None: ...


class Recorder:
    """A subscriber to one run's feed. `run` names the run in its entries, and `count` is its last number."""

    def __init__(self, feed: Feed, sink: Sink) -> None:
        self.run, self.count, self.reads = os.urandom(6).hex(), 0, 0
        self._seq, self._sink = feed.seq, sink
        feed.add(self, blocks=False, events=True)

    def offer(self, event: Event, is_main_change: bool) -> bool:
        if type(event) is Change and is_main_change:
            self._seq = event.seq
        if is_main_change or type(event) in _NOT_TURN_EVENTS:
            return self._sink.add(Entry(event, self._seq, time.time()))
        self.count += 1
        return self._sink.add(Entry(event, self._seq, time.time(), self.run, self.count))

    def offer_all(self, events: Sequence[Emitted]) -> bool:
        return [self.offer(event, False) for event in events][-1]

    def is_too_far_behind(self) -> bool:
        self.reads = -self._sink.unread()  # The feed only looks at whether this changes.
        return bool(self.reads)

    def drop(self) -> None:
        self._sink.drop_slow_tails()

    # The rest of `Subscriber` is for readers that a run may wait for.

    def wake(self) -> None: ...

    def end_burst(self, width: int) -> None: ...

    def space(self) -> int:
        return 0

    def stop_blocking(self) -> bool:
        return True

    async def is_read_from_asyncio(self) -> bool:
        return False
