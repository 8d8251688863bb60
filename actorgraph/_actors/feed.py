"""The feed: one ordered stream of events, passed to each subscriber's buffer."""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import trio

from actorgraph._actors.events import Change, Emitted, Event

Archive = Callable[[int, int], Awaitable[list[Change]]]
"""Reads the stored changes after one `seq`, up to and including another."""

# How many scheduling rounds a subscriber that is too far behind may go without reading before it is dropped.
_MOST_IDLE_ROUNDS = 32

# Even an empty deque takes 760 bytes.
_KEEPS_NOTHING: deque[Any] = deque(maxlen=0)


class Subscriber(Protocol):
    """One observer's buffer. `reads` counts the events that it has taken out."""

    reads: int

    def offer(self, event: Event, is_main_change: bool) -> bool:
        """Take an event. Returns whether the buffer is now overfull."""

    def offer_all(self, events: Sequence[Emitted]) -> bool:
        """As `offer`, for events of one turn."""

    def wake(self) -> None: ...

    def space(self) -> int: ...

    def stop_blocking(self) -> bool:
        """If nobody uses it, turn `overflow="block"` into `"error"`, and return True."""

    def end_burst(self, width: int) -> None: ...

    def is_too_far_behind(self) -> bool: ...

    async def is_read_from_asyncio(self) -> bool:
        """If its reader is an asyncio task, give that loop some rounds, and tell whether it read in them."""

    def drop(self) -> None:
        """End it with `Lagged`."""


class Feed:
    """Publishing never waits. Publishers slow down for readers with `reserve` and `let_readers_catch_up`.

    `state` and `seq` are those of the newest change. The last `replay` events, and apart from them the last `replay`
    changes, are kept for `since=`. `blocking` are the subscribers with `overflow="block"`, and `overfull` says that one
    with `"error"` is past its buffer. It is `idle` while the run is paused or over.

    A run on a host passes everything on to the `parent` feed of its thread. There, the event ids after `base_id` are
    this host's, and any other was given out by another host.
    """

    def __init__(
        self, state: Any, seq: int, replay: int, parent: "Feed | None" = None, archive: Archive | None = None
    ) -> None:
        self.state, self.seq, self.archive, self._parent = state, seq, archive, parent
        self.last_id: int = 0 if parent is None else parent.last_id
        self.base_id: int | None = None if parent is None else parent.base_id
        self.events: deque[Event] = deque(maxlen=replay) if replay else _KEEPS_NOTHING
        self.changes: deque[Change] = deque(maxlen=replay) if replay else _KEEPS_NOTHING
        self.subscribers: list[Subscriber] = []
        self.blocking: list[Subscriber] = []
        self.wants_events = self.wants_changes = bool(replay) or parent is not None
        self.active_turns = self._reserved = 0
        self.publishers_wait = self.overfull = self.idle = self.error_seen = False
        self._error: BaseException | None = None
        self._publishers: trio.lowlevel.ParkingLot | None = None
        self._caught_up: trio.Event | None = None

    def add(self, subscriber: Subscriber, *, blocks: bool, events: bool) -> None:
        """Add a subscriber, or make one block again."""
        if subscriber not in self.subscribers:
            self.subscribers.append(subscriber)
        if blocks:
            self.blocking.append(subscriber)
        self.wants_changes = True
        self.wants_events |= events

    def remove(self, subscriber: Subscriber) -> None:
        for group in (self.subscribers, self.blocking):
            if subscriber in group:
                group.remove(subscriber)
        self.admit_publishers()

    def publish(self, event: Event) -> None:
        """Deliver an event whose id is `last_id + 1`."""
        self.last_id = event.id
        self.events.append(event)
        is_main_change = False
        if type(event) is Change and not event.path:
            is_main_change = True
            self.changes.append(event)
            self.state, self.seq = event.after, event.seq
        for subscriber in self.subscribers:
            if subscriber.offer(event, is_main_change):
                self.overfull = True
        if self._parent is not None:
            self._parent.publish(event)
            self.overfull |= self._parent.overfull

    def publish_emitted(self, events: Sequence[Emitted]) -> None:
        """As `publish`, for a batch of one turn's events."""
        self.last_id = events[-1].id
        self.events.extend(events)
        for subscriber in self.subscribers:
            if subscriber.offer_all(events):
                self.overfull = True
        if self._parent is not None:
            self._parent.publish_emitted(events)
            self.overfull |= self._parent.overfull

    def skip_to(self, state: Any, seq: int) -> None:
        """Take a new state with no event."""
        self.state, self.seq = state, seq

    def number_from(self, base_id: int, last_id: int) -> None:
        self.base_id, self.last_id = base_id, last_id

    def forget(self) -> None:
        """Drop the state and the kept events. Ids go on."""
        self.skip_to(None, 0)
        self.events.clear()
        self.changes.clear()

    def count_turns(self, more: int) -> None:
        self.active_turns += more

    def set_busy(self) -> None:
        self.idle = False

    def set_idle(self, error: BaseException | None = None) -> None:
        """Nothing more is coming unless a caller sets the run going again, so iteration may end."""
        self.idle, self._error = True, error
        for subscriber in self.subscribers:
            subscriber.wake()

    def raise_error(self) -> None:
        if self._error is not None:
            self.error_seen = True
            raise self._error

    # Waiting for subscribers with `overflow="block"`.

    def try_reserve(self) -> bool:
        """As `reserve`, if that would not wait."""
        if self.publishers_wait and self._publishers:
            return False
        for subscriber in self.blocking:
            if subscriber.space() <= self._reserved:
                return False
        self._reserved += 1
        return True

    async def reserve(self) -> None:
        """Wait for room for one event with every blocking subscriber, and hold it until `release`."""
        if not self.try_reserve():
            if self._publishers is None:
                self._publishers = trio.lowlevel.ParkingLot()
            self.publishers_wait = True
            await self._publishers.park()

    def room(self) -> float:
        """How many more events every blocking subscriber has room for, beyond what is reserved."""
        return max(min([subscriber.space() for subscriber in self.blocking], default=math.inf) - self._reserved, 0)

    def release(self) -> None:
        self._reserved -= 1
        if self.publishers_wait:
            self.admit_publishers()

    def unblock(self) -> None:
        """The caller's block is over. A blocking subscriber that has stopped reading must not hold the run up."""
        self.blocking = [subscriber for subscriber in self.blocking if not subscriber.stop_blocking()]
        self.admit_publishers()

    def admit_publishers(self) -> None:
        """Let as many waiting publishers go on as there is room for."""
        if self._publishers:
            self._reserved += len(self._publishers.unpark(count=self.room()))
        self.publishers_wait = bool(self._publishers)

    # Giving way to subscribers with `overflow="error"`.

    def end_burst(self, width: int = 0) -> None:
        """What was published since the last call came at once, from `width` messages or from the active turns."""
        if width < self.active_turns:
            width = self.active_turns
        if len(self.subscribers) > len(self.blocking):
            for subscriber in self.subscribers:
                subscriber.end_burst(width)
        if self._parent is not None:
            self._parent.end_burst(width)

    async def let_readers_catch_up(self) -> None:
        """Give overfull subscribers the processor while they keep reading, and drop those that do not.

        Only scheduling rounds pass here, never clock time, so a subscriber that waits on I/O delays no run.
        """
        if self._caught_up is not None:
            await self._caught_up.wait()
            return
        self._caught_up = trio.Event()
        try:
            self.overfull = False
            await _catch_up([subscriber for subscriber in self.subscribers if subscriber.is_too_far_behind()])
        finally:
            self._caught_up.set()
            self._caught_up = None
        if self._parent is not None and self._parent.overfull:
            await self._parent.let_readers_catch_up()


async def _catch_up(behind: list[Subscriber]) -> None:
    idle_rounds, reads = 0, 0
    while behind and idle_rounds < _MOST_IDLE_ROUNDS:
        await trio.lowlevel.checkpoint()
        behind = [subscriber for subscriber in behind if subscriber.is_too_far_behind()]
        previous, reads = reads, sum(subscriber.reads for subscriber in behind)
        idle_rounds = idle_rounds + 1 if reads == previous else 0
    for subscriber in behind:
        while await subscriber.is_read_from_asyncio() and subscriber.is_too_far_behind():
            pass
        if subscriber.is_too_far_behind():
            subscriber.drop()
