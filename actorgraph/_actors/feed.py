"""The feed: one ordered stream of events, fanned out to subscriptions."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import trio

from actorgraph._actors.events import Change, Event

if TYPE_CHECKING:
    from actorgraph._actors.subscription import Subscription

Archive = Callable[[int, int], Awaitable[list[Change]]]
"""Reads the stored changes after one `seq`, up to and including another."""

# How many scheduling rounds a subscriber over its allowance may go without reading before it is dropped.
_PATIENCE = 32

# Even an empty deque takes 760 bytes.
_KEEPS_NOTHING: deque[Any] = deque(maxlen=0)


class Feed:
    """Publishing never waits. Publishers apply back-pressure around it, with `reserve` and `relieve`.

    `state` and `seq` are those of the newest published change. The last `replay` events, and apart from them
    the last `replay` changes, are kept for `since=`. `width` counts the turns in hand, and `held` says that
    publishers may be waiting for room. A feed with a `parent` passes everything on to it.

    On a host, the ids after `base_id` are its own, and any other was given out by another host. Elsewhere it is None.
    """

    def __init__(self, state: Any, seq: int, replay: int, parent: "Feed | None" = None) -> None:
        self.state = state
        self.seq = seq
        self.parent = parent
        self.last_id: int = 0 if parent is None else parent.last_id
        self.base_id: int | None = None if parent is None else parent.base_id
        self.events: deque[Event] = deque(maxlen=replay) if replay else _KEEPS_NOTHING
        self.changes: deque[Change] = deque(maxlen=replay) if replay else _KEEPS_NOTHING
        self.archive: Archive | None = None
        self.subscriptions: list[Subscription[Any]] = []
        self.blocking: list[Subscription[Any]] = []
        self.wants_events = self.wants_changes = bool(replay) or parent is not None
        self.width = 0
        self.held = self.pressed = False
        self.resting = False
        self.error: BaseException | None = None
        self.error_seen = False
        self._reserved = 0
        self._room: trio.lowlevel.ParkingLot | None = None
        self._relief: trio.Event | None = None

    def add(self, subscription: "Subscription[Any]", *, blocks: bool, events: bool) -> None:
        self.subscriptions.append(subscription)
        if blocks:
            self.blocking.append(subscription)
        self.wants_changes = True
        self.wants_events |= events

    def remove(self, subscription: "Subscription[Any]") -> None:
        for group in (self.subscriptions, self.blocking):
            if subscription in group:
                group.remove(subscription)
        self.admit()

    def publish(self, event: Event) -> None:
        """Deliver an event whose id is `last_id + 1`."""
        self.last_id = event.id
        self.events.append(event)
        main = False
        if type(event) is Change and not event.path:
            main = True
            self.changes.append(event)
            self.state, self.seq = event.after, event.seq
        for subscription in self.subscriptions:
            subscription._offer(event, main)
        if self.parent is not None:
            self.parent.publish(event)
            self.pressed |= self.parent.pressed

    def rest(self, error: BaseException | None = None) -> None:
        """Nothing more is coming unless a caller sets the run going again: let iteration end."""
        self.resting, self.error = True, error
        for subscription in self.subscriptions:
            subscription._wake()

    def raise_error(self) -> None:
        if self.error is not None:
            self.error_seen = True
            raise self.error

    def try_reserve(self) -> bool:
        """As `reserve`, if that would not wait."""
        if self.held and self._room:
            return False
        for subscription in self.blocking:
            if subscription._space() <= self._reserved:
                return False
        self._reserved += 1
        return True

    async def reserve(self) -> None:
        """Wait for room for one event with every `"block"` subscriber, and hold it until `release`."""
        if not self.try_reserve():
            if self._room is None:
                self._room = trio.lowlevel.ParkingLot()
            self.held = True
            await self._room.park()

    def unblock(self) -> None:
        """The caller's block is over. A `"block"` subscriber that has stopped reading must not hold the run up."""
        for subscription in self.blocking:
            subscription._stop_blocking()
        self.blocking = [subscription for subscription in self.blocking if not subscription._demoted]
        self.admit()

    def release(self) -> None:
        self._reserved -= 1
        if self.held:
            self.admit()

    def admit(self) -> None:
        if self._room:
            space = min([subscription._space() for subscription in self.blocking], default=math.inf)
            self._reserved += len(self._room.unpark(count=max(space - self._reserved, 0)))
        self.held = bool(self._room)

    def end_burst(self, width: int = 0) -> None:
        """What was published since the last call came at once, from `width` messages or from the turns in hand."""
        if width < self.width:
            width = self.width
        if len(self.subscriptions) > len(self.blocking):
            for subscription in self.subscriptions:
                subscription._end_burst(width)
        if self.parent is not None:
            self.parent.end_burst(width)

    async def relieve(self) -> None:
        """Give overfull `"error"` subscribers the processor while they keep reading, and drop those that do not.

        Only scheduling rounds pass here, never clock time, so a subscriber that waits on I/O delays no run.
        """
        if self._relief is not None:
            await self._relief.wait()
            return
        self._relief = trio.Event()
        try:
            self.pressed = False
            await _catch_up([s for s in self.subscriptions if s._over_allowance()])
        finally:
            self._relief.set()
            self._relief = None
        if self.parent is not None and self.parent.pressed:
            await self.parent.relieve()


async def _catch_up(behind: "list[Subscription[Any]]") -> None:
    idle_rounds, reads = 0, 0
    while behind and idle_rounds < _PATIENCE:
        await trio.lowlevel.checkpoint()
        behind = [subscription for subscription in behind if subscription._over_allowance()]
        previous, reads = reads, sum(subscription._reads for subscription in behind)
        idle_rounds = idle_rounds + 1 if reads == previous else 0
    for subscription in behind:
        subscription._lag()
