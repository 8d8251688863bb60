"""What a turn's asyncio code has emitted, on its way to the feed."""

from collections import deque
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from actorgraph._actors.events import Emitted
from actorgraph._actors.feed import Feed
from actorgraph._actors.location import Location
from actorgraph._core.work import Turn


class EmitQueue:
    """Another OS thread appends each kind and its frozen data to `items`, and trio publishes them in batches.

    Each list in `copies` belongs to an `on_cancel`, and gets the events too.
    """

    __slots__ = ("_copies", "_feed", "_turn", "_where", "items")

    def __init__(self, feed: Feed, where: Location, turn: Turn, copies: tuple[list[Emitted], ...]) -> None:
        self.items: deque[tuple[str, Any]] = deque()
        self._feed, self._where, self._turn, self._copies = feed, where, turn, copies

    async def publish(self, attempt: int) -> None:
        """Publish the items that have come so far. Waits while a `"block"` subscriber is full."""
        feed, left = self._feed, len(self.items)
        while left > 0 and self.items:
            await feed.reserve()
            left -= self._publish(attempt, min(left, 1 + feed.room()))
            feed.release()
            if feed.overfull:
                await feed.let_readers_catch_up()

    def publish_now(self, attempt: int) -> None:
        """The turn is cancelled and cannot wait, but the calls that emitted these have returned."""
        self._publish(attempt, len(self.items))

    def _publish(self, attempt: int, most: float) -> int:
        feed, size = self._feed, int(min(most, len(self.items)))
        is_heard = feed.wants_events and not feed.idle
        if not (size and (is_heard or self._copies)):
            for _ in range(size):
                self.items.popleft()
            return size
        events = self._take(range(feed.last_id + 1, feed.last_id + 1 + size) if is_heard else repeat(0, size), attempt)
        for copy in self._copies:
            copy += events
        if is_heard:
            feed.publish_emitted(events)
            feed.end_burst()
        return size

    def _take(self, ids: Iterable[int], attempt: int) -> list[Emitted]:
        """Turn the oldest items into events, one for each id."""
        node, path, turn = self._turn.node, self._where.path, self._where.label(self._turn.id)
        events, take = [], self.items.popleft
        for id in ids:
            event: Any = _Unfinished()
            event.id, event.node, event.path = id, node, path
            event.turn, event.attempt = turn, attempt
            event.kind, event.data = take()
            event.__class__ = Emitted
            events.append(event)
        return events


class _Unfinished(Emitted):
    """An event whose fields can still be set. That is several times as quick as a frozen class's `__init__`."""

    __slots__ = ()
    __init__, __setattr__, __delattr__ = object.__init__, object.__setattr__, object.__delattr__
