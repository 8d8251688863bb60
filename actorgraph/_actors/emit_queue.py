"""What a turn's asyncio code has emitted, on its way to the feed."""

from collections import deque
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
        feed, take = self._feed, self.items.popleft
        items = [take() for _ in range(int(min(most, len(self.items))))]
        is_heard = feed.wants_events and not feed.idle
        if items and (is_heard or self._copies):
            node, path, label = self._turn.node, self._where.path, self._where.label(self._turn.id)
            events = [
                Emitted(
                    id=id if is_heard else 0, node=node, path=path, turn=label, attempt=attempt, kind=kind, data=data
                )
                for id, (kind, data) in enumerate(items, feed.last_id + 1)
            ]
            for copy in self._copies:
                copy += events
            if is_heard:
                for event in events:
                    feed.publish(event)
                feed.end_burst()
        return len(items)
