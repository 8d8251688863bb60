"""What a turn's asyncio code has emitted, on its way to the feed."""

from collections import deque
from collections.abc import Iterable
from itertools import count, repeat
from typing import Any

import attrs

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
        feed, take = self._feed, self.items.popleft
        items = [take() for _ in range(int(min(most, len(self.items))))]
        is_heard = feed.wants_events and not feed.idle
        if items and (is_heard or self._copies):
            first = Emitted(**self._where.event_fields(0, self._turn, attempt), kind="", data=None)
            kinds, data = zip(*items, strict=True)
            events = _copies_of(
                first, len(items), id=count(feed.last_id + 1) if is_heard else repeat(0), kind=kinds, data=data
            )
            for copy in self._copies:
                copy += events
            if is_heard:
                feed.publish_emitted(events)
                feed.end_burst()
        return len(items)


def _copies_of(event: Emitted, size: int, **differences: Iterable[Any]) -> list[Emitted]:
    """Filling one field of all the copies at a time takes a third as long as building each."""
    copies = list(map(object.__new__, repeat(Emitted, size)))
    for field in attrs.fields(Emitted):
        values = differences.get(field.name) or repeat(getattr(event, field.name))
        deque(map(getattr(Emitted, field.name).__set__, copies, values), maxlen=0)
    return copies
