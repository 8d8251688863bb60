"""One observer's bounded view of a feed.

Nobody can keep up with a fan-out, whose commits come together. So under `overflow="error"` a subscriber that is
reading may be behind by its buffer plus a credit in proportion to the widest fan-out since it last caught up. The
run has held that many turns anyway, so memory stays in proportion too. One that stalls loses the credit.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict, TypeVar

import attrs
import trio

from actorgraph._actors.events import Change, Emitted, Event, Gap
from actorgraph._actors.feed import Feed
from actorgraph._actors.mailbox import Waiter
from actorgraph._bridge.entry import Live, any_thread, bridged, reader_of
from actorgraph._errors import BadType, BadValue, Lagged, suggest

if TYPE_CHECKING:
    from actorgraph._bridge.to_trio import Reader

E = TypeVar("E", bound=Event)

Overflow = Literal["error", "block", "latest"]
BUFFER = 1024

# The credit covers this many turns for each branch of a fan-out; a turn makes one change, or three events.
_TURNS_PER_BRANCH = 4
_EVENTS_PER_TURN = 3
_STALL_SECONDS = 5.0


class SubscribeOptions(TypedDict, total=False):
    """The options of `subscribe` and `events`."""

    fields: Iterable[str] | None
    nodes: Iterable[str] | None
    buffer: int | None
    overflow: Overflow
    since: int | None


class Subscription(Live, Generic[E]):
    """Use it as `async with` around `async for`.

    Iteration ends when the run is done, paused or cancelled, and raises the run's error if it failed. It holds no
    nursery or cancel scope, and cancelling a wait loses nothing.
    """

    def __init__(self, buffer: "Buffer", on_close: Callable[[], None] | None = None) -> None:
        self._buffer, self._on_close = buffer, on_close

    @property
    def state(self) -> Any:
        """The state before the first change that it gives."""
        return self._buffer.first_state

    # From asyncio, neither entering nor leaving waits unless it would under trio, so the caller misses nothing.
    @any_thread
    async def __aenter__(self) -> Self:
        buffer = self._buffer
        try:
            if not trio.lowlevel.in_trio_task():
                self._asyncio_reader()
            await (buffer.enter() if buffer.enters_at_once() else self._enter())
        except BaseException:
            self.close()
            raise
        return self

    @any_thread
    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    @any_thread
    def __anext__(self) -> Coroutine[Any, Any, E]:
        reader = self._buffer.asyncio_reader
        if reader is None and trio.lowlevel.in_trio_task():
            return self._buffer.next()
        return (reader or self._asyncio_reader()).__anext__()

    def close(self) -> None:
        """Stop receiving, and drop what is buffered."""
        self._buffer.close()
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            on_close()

    @bridged
    async def _enter(self) -> None:
        await self._buffer.enter()

    def _asyncio_reader(self) -> "Reader[E]":
        return self._buffer.read_through(lambda: reader_of(self, self._buffer.next))

    def _take_ready(self) -> list[E]:
        return self._buffer.take_ready()


class Buffer:
    """The events that one subscriber has yet to read: the feed's side of a `Subscription`."""

    def __init__(
        self,
        feed: Feed,
        all_events: bool,
        *,
        fields: Iterable[str] | None = None,
        nodes: Iterable[str] | None = None,
        buffer: int | None = None,
        overflow: Overflow = "error",
        since: int | None = None,
        **unknown: object,
    ) -> None:
        for name in unknown:
            raise BadType(f"A subscription has no option {name!r}.{suggest(name, SubscribeOptions.__optional_keys__)}")
        if overflow not in ("error", "block", "latest"):
            raise BadValue(f'overflow must be "error", "block" or "latest", not {overflow!r}.')
        if buffer is None:
            buffer = 1 if overflow == "latest" and not all_events else BUFFER
        if type(buffer) is not int or buffer < 1:
            raise BadValue(f"buffer must be a whole number of at least 1, not {buffer!r}.")
        self.first_state: Any = feed.state
        self._feed, self._all_events, self._size, self._overflow = feed, all_events, buffer, overflow
        self._fields = None if fields is None else [path for name in names(fields) for path in _field_paths(name)]
        self._nodes = None if nodes is None else frozenset(names(nodes))
        self._items: deque[Any] = deque()
        self._past: deque[Any] = deque()
        self._fetch: Callable[[], Awaitable[list[Change]]] | None = None
        self._merged: Change | None = None
        self._gap: Gap | None = None
        self._reader = Waiter()
        self.asyncio_reader: Reader[Any] | None = None
        self._unread_there = 0
        self._other_readers: trio.lowlevel.ParkingLot | None = None
        self.reads = self._burst = self._credit = 0
        self._behind_since: float | None = None
        self._entered = self._demoted = self._reading = False
        self._over: Literal["closed", "lagged"] | None = None
        if since is not None:
            self._rewind(since)
        feed.add(self, blocks=overflow == "block", events=all_events)

    def enters_at_once(self) -> bool:
        """Whether `enter` only sets a flag, which any OS thread may do."""
        return not self._demoted and self._fetch is None

    async def enter(self) -> None:
        self._entered = True
        if self._demoted and not self._over:
            self._demoted, self._overflow = False, "block"
            self._feed.add(self, blocks=True, events=self._all_events)
        await self._load_past()

    def close(self) -> None:
        self._over = "closed"
        self._items.clear()
        self._past.clear()
        if self.asyncio_reader is not None:
            self.asyncio_reader.clear()
        self._merged = self._gap = self._fetch = None
        self._feed.remove(self)
        self.wake()

    @trio.lowlevel.enable_ki_protection
    async def next(self) -> Any:
        if self._items or self._past or self._over or self._feed.idle:
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._credit and len(self._items) > self._size:
                self._keep_credit()
        self._reading = True
        if self._fetch is not None:
            await self._load_past()
        while not (self._items or self._past):
            self._credit = self._burst = 0
            self._behind_since = None
            if self._over or self._feed.idle:
                raise self._ending()
            await (self._reader.sleep() if self._reader.task is None else self._wait_beside_another())
        if self._past:
            item = self._past.popleft()
        elif self._merged is not None or self._gap is not None:
            item = self._take_shed()
        else:
            self.reads += 1
            item = self._items.popleft()
            if self._feed.publishers_wait:
                self._feed.admit_publishers()
        return item

    def read_through(self, make: Callable[[], "Reader[Any]"]) -> "Reader[Any]":
        """The one reader for asyncio tasks. It holds the events that have crossed to them and are still unread."""
        if self.asyncio_reader is None:
            self.asyncio_reader = make()
        return self.asyncio_reader

    def take_ready(self) -> list[Any]:
        """What `next` would give without waiting, up to the buffer's size."""
        source = self._past or self._items
        if self._merged is not None or self._gap is not None:
            return []
        items = list(map(deque.popleft, repeat(source, min(len(source), self._size - 1))))
        self.reads += len(items)
        self._unread_there = len(items) + 1
        if self._feed.publishers_wait:
            self._feed.admit_publishers()
        return items

    async def is_read_from_asyncio(self) -> bool:
        return self.asyncio_reader is not None and await self.asyncio_reader.is_reading()

    def _ending(self) -> Exception:
        if self._over == "lagged":
            return Lagged(
                f"This subscriber fell more than {self._size} events behind and was dropped. Read faster, "
                'raise buffer=, choose overflow="block" or "latest", or subscribe again with since=.'
            )
        if not self._over:
            self._feed.raise_error()
        return StopAsyncIteration()

    def _take_shed(self) -> Any:
        """What stands for the events that `overflow="latest"` pushed out."""
        merged, gap = self._merged, self._gap
        if merged is None or (gap is not None and gap.id < merged.id):
            self._gap = None
            return gap
        self._merged = None
        return merged if gap or not _is_main(self._items[0]) else _merge(merged, self._items.popleft())

    def offer(self, event: Event, is_main_change: bool) -> bool:
        if not (is_main_change or self._all_events):
            return False
        if (self._nodes is not None or self._fields is not None) and not self._wants(event):
            return False
        self._items.append(event)
        self._burst += 1
        self.wake()
        if len(self._items) <= self._size:
            return False
        if self._overflow == "latest":
            self._shed(self._items.popleft())
        return self._overflow == "error"

    def offer_all(self, events: Sequence[Emitted]) -> bool:
        if not (self._all_events and self._wants(events[0])):
            return False
        self._items.extend(events)
        self._burst += len(events)
        self.wake()
        while self._overflow == "latest" and len(self._items) > self._size:
            self._shed(self._items.popleft())
        return self._overflow == "error" and len(self._items) > self._size

    def _shed(self, oldest: Any) -> None:
        if _is_main(oldest):
            self._merged = oldest if self._merged is None else _merge(self._merged, oldest)
        else:
            self._gap = Gap(id=oldest.id, count=1 + (self._gap.count if self._gap else 0))

    def _wants(self, event: Event) -> bool:
        if self._nodes is not None and event.node is not None and self._nodes.isdisjoint((*event.path, event.node)):
            return False
        if self._fields is None or not isinstance(event, Change):
            return True
        edited = (edit[1] for edit in event._effect)
        return any(path[: len(field)] == field[: len(path)] for path in edited for field in self._fields)

    def wake(self) -> None:
        self._reader.wake()
        if self._other_readers is not None:
            self._other_readers.unpark_all()

    async def _wait_beside_another(self) -> None:
        if self._other_readers is None:
            self._other_readers = trio.lowlevel.ParkingLot()
        await self._other_readers.park()

    def stop_blocking(self) -> bool:
        # One that another task has entered is in use, and will be closed when that task is done with it.
        if not self._entered:
            self._demoted, self._overflow = True, "error"
        return self._demoted

    def space(self) -> int:
        return self._size - len(self._items)

    def end_burst(self, width: int) -> None:
        if self._overflow != "error":
            return
        if width > 1:
            turns = (width - 1) * _TURNS_PER_BRANCH
            self._credit = max(self._credit, turns * _EVENTS_PER_TURN if self._all_events else turns)
        if len(self._items) <= self._size:
            self._behind_since = None
        elif self._behind_since is None or self._burst > self._size:
            # A big burst keeps the event loop busy, and that time is not the reader's.
            self._behind_since = trio.current_time()
        self._burst = 0

    def _has_stalled(self) -> bool:
        """Whether it has been over its buffer for a while without reading."""
        if self.asyncio_reader is not None and (unread := self.asyncio_reader.count_unread()) != self._unread_there:
            self._unread_there, self._behind_since = unread, trio.current_time()
        return self._behind_since is not None and trio.current_time() - self._behind_since > _STALL_SECONDS

    def _keep_credit(self) -> None:
        # While turns run, they may be what held the reader up. The feed judges then, after letting it read.
        if not self._feed.active_turns and self._has_stalled():
            self.drop()
        self._behind_since = trio.current_time()

    def is_too_far_behind(self) -> bool:
        excess = len(self._items) - self._size
        if self._overflow != "error" or excess <= 0:
            return False
        return excess > self._credit or not self._reading or self._has_stalled()

    def drop(self) -> None:
        self._over = self._over or "lagged"
        while len(self._items) > self._size:
            self._items.pop()
        self._feed.remove(self)

    def _rewind(self, since: int) -> None:
        feed = self._feed
        newest = feed.last_id if self._all_events else feed.seq
        foreign = False
        if self._all_events and feed.base_id is not None and type(since) is int and since >= 0:
            foreign = since > 0 and not feed.base_id <= since <= newest
            since = feed.base_id if foreign or not since else since
        if type(since) is not int or not 0 <= since <= newest:
            counter = "an event id" if self._all_events else "a seq"
            raise BadValue(f"since must be {counter} from 0 to {newest}, not {since!r}.")
        kept = list(feed.events if self._all_events else feed.changes)
        missing = newest - since - len(kept)
        if missing <= 0 and not foreign:
            self._replay(kept[-missing:])
        elif self._all_events:
            self._replay([Gap(id=since + missing, count=missing), *kept])
        elif (archive := feed.archive) is not None:

            async def fetch() -> list[Change]:
                return [*await archive(since, since + missing), *kept]  # type: ignore[list-item]

            self._fetch = fetch
        else:
            raise Lagged(
                f"The changes after {since} are gone: this run keeps the last {len(kept)}. Subscribe without since= "
                "and start from .state, raise replay=, or run on a thread."
            )

    async def _load_past(self) -> None:
        if self._fetch is not None:
            self._replay(await self._fetch())
            self._fetch = None

    def _replay(self, events: Iterable[Any]) -> None:
        events = list(events)
        self.first_state = next((event.before for event in events if _is_main(event)), self.first_state)
        self._past.extend(filter(self._wants, events))


def names(given: Iterable[str]) -> list[str]:
    """One name, or several."""
    return [given] if isinstance(given, str) else list(given)


def _field_paths(name: str) -> set[tuple[str, ...]]:
    """A dot leads into a channel or a map, but may also be part of a key."""
    return {(name,), tuple(name.split("."))}


def _is_main(event: Event) -> bool:
    return isinstance(event, Change) and not event.path


def _merge(first: Change, last: Change) -> Change:
    return attrs.evolve(last, before=first.before, update=None)
