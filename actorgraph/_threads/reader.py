"""Reading a thread from a store: its ledger at some commit, or its changes."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import attrs
import trio

from actorgraph._actors.events import Change
from actorgraph._core.entries import Step
from actorgraph._core.ledger import Ledger
from actorgraph._errors import BadValue, StoreError, ThreadNotFound
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.damage import damaged
from actorgraph._journal.history_cutoff import HistoryCutoff
from actorgraph._journal.records import (
    GroupReader,
    SnapshotLine,
    StoredLine,
    implies_summary,
    read_snapshot_mark,
    size_of,
)
from actorgraph._journal.replay import Replay
from actorgraph._journal.summary import Summary, unpack_summary
from actorgraph._threads.bulk import in_thread_if_big
from actorgraph._threads.place import Place
from actorgraph.stores import Head

T = TypeVar("T")

_PAGE = 256


@attrs.frozen
class Loaded:
    """A thread's ledger under today's schemas, and the bytes that it was rebuilt from.

    It is `stale` if any part was stored under another schema, and `past` if the thread has later commits.
    """

    ledger: Ledger
    stale: bool
    past: bool
    snapshot_bytes: int
    entry_bytes: int


@attrs.frozen
class View:
    """A thread as one look at its head found it. Records never change, so all that is read through it agrees."""

    place: Place
    head: Head
    summary: Summary

    async def load(self, blueprint: Blueprint | None, at: int | None = None) -> Loaded:
        """The ledger as it is, or as it was after the commit `at`."""
        start = self.summary.snapshot if at is None else await self.find_snapshot(self._require_kept(at) - 1)
        lines, past = await self.lines(start, at)
        return await _decode(lines, partial(_rebuild, blueprint, past))

    async def lines(self, start: int, at: int | None) -> tuple[list[StoredLine], bool]:
        """The lines from the snapshot at `start` to the moment after the commit `at`, and whether commits follow."""
        groups = GroupReader(self.summary.salt, start)
        if at is None:
            lines: list[StoredLine] = []
            while groups.position < self.head.end:
                lines += await self.page(groups)
            return lines, False
        cutoff = HistoryCutoff(self._require_kept(at))
        while groups.position < self.head.end and not cutoff.reached:
            await _decode(await self.page(groups), cutoff.take)
        if cutoff.seq < at:
            raise BadValue(f"{at} is no seq of this thread, whose last commit is {cutoff.seq}.")
        return cutoff.lines, cutoff.reached

    async def page(self, groups: GroupReader) -> list[StoredLine]:
        """The lines that the next few records complete."""
        start = groups.position
        records = await self.place.backend.read(self.place.thread, start, min(_PAGE, self.head.end - start))
        if not records:
            raise damaged(f"record {start} is missing")
        return [line for record in records for line in groups.add(record)]

    async def find_snapshot(self, seq: int) -> int:
        """The position of the newest snapshot that holds no commit after `seq`, or else of the oldest."""
        summary = self.summary
        position = summary.snapshot
        while position > summary.base:
            records = await self.place.backend.read(self.place.thread, position, 1)
            mark = read_snapshot_mark(records[0] if records else b"", summary.salt, position)
            if mark.seq <= seq:
                break
            if mark.back is None or not 0 < mark.back <= position - summary.base:
                raise damaged(f"the snapshot at record {position} leads nowhere")
            position -= mark.back
        return position

    async def changes(self, blueprint: Blueprint | None, since: int, limit: int | None = None) -> "Changes":
        return Changes(blueprint, GroupReader(self.summary.salt, await self.find_snapshot(since)), since, limit)

    def has_same_records(self, other: "View") -> bool:
        """Whether the thread was neither pruned nor made anew between the two looks."""
        return (self.summary.salt, self.summary.base) == (other.summary.salt, other.summary.base)

    def _require_kept(self, seq: object) -> int:
        floor = self.summary.floor
        if type(seq) is not int or seq < floor:
            reason = ", as the commits before it were pruned" if floor else ""
            raise BadValue(f"{seq!r} is no seq of this thread. Give a whole number from {floor}{reason}.")
        return seq


async def summary_of(place: Place, head: Head) -> Summary | None:
    """The summary comes with the last record of a thread's first save, so None means that it was never made."""
    if head.summary:
        return unpack_summary(head.summary)
    if await has_lost_summary(place, head):
        raise damaged("its summary is missing")
    return None


async def has_lost_summary(place: Place, head: Head) -> bool:
    """Whether a thread with no summary once had one, judging by its last record."""
    last = await place.backend.read(place.thread, head.end - 1, 1) if head.first < head.end else []
    return any(map(implies_summary, last))


async def look(place: Place) -> View:
    head = await place.backend.head(place.thread)
    if head is None or (summary := await summary_of(place, head)) is None:
        raise ThreadNotFound(f"The store has no thread {place.thread!r}. Check the id and the store, or run it first.")
    return View(place, head, summary)


async def read_unleased(place: Place, read: Callable[[View], Awaitable[T]]) -> T:
    """Call `read`, and again if a prune or a delete took records from under it."""
    view = await look(place)
    while True:
        try:
            return await read(view)
        except StoreError:
            earlier, view = view, await look(place)
            if view.has_same_records(earlier):
                raise


class Changes:
    """The changes after the commit `seq`, which moves on as they are read: at most `limit` of them."""

    def __init__(self, blueprint: Blueprint | None, groups: GroupReader, seq: int, limit: int | None) -> None:
        self.seq = seq
        self._blueprint, self._groups = blueprint, groups
        self._last = None if limit is None else seq + limit
        self._replay: Replay | None = None
        self._state: Any = None

    @property
    def position(self) -> int:
        return self._groups.position

    def has_more(self, view: View) -> bool:
        return self.position < view.head.end and self.seq != self._last

    async def page(self, view: View) -> list[Change]:
        """Cancellation loses nothing. After an error, read no more."""
        lines = await view.page(self._groups)
        found: list[Change] = []
        with trio.CancelScope(shield=True):
            found += await _decode(lines, self._take)
        return found

    def _take(self, lines: Sequence[StoredLine]) -> list[Change]:
        found = []
        for line in lines:
            if self.seq == self._last:
                break
            if isinstance(line, SnapshotLine):
                if self._replay is None or line.resets:
                    self._replay = Replay(self._blueprint, line.text)
                continue
            if (replay := self._replay) is None:
                raise damaged("it has no snapshot")
            if self._state is None and replay.seq == self.seq:
                self._state = replay.state()
            if (step := replay.apply(line)) is not None and replay.seq > self.seq:
                found.append(self._change(replay, step))
        return found

    def _change(self, replay: Replay, step: Step) -> Change:
        assert step.write is not None
        before, after, seq = self._state, replay.state(), replay.seq
        self._state, self.seq = after, seq
        update, effect = replay.update(step.write), step.write.effect
        return Change(id=seq, node=step.node, seq=seq, before=before, after=after, update=update, effect=effect)


def _rebuild(blueprint: Blueprint | None, past: bool, lines: Sequence[StoredLine]) -> Loaded:
    entries: list[bytes] = []
    for line in reversed(lines):
        if isinstance(line, SnapshotLine):
            replay = Replay(blueprint, line.text)
            for entry in reversed(entries):
                replay.apply(entry)
            return Loaded(*replay.finish(), past, len(line.text), size_of(entries))
        entries.append(line)
    raise damaged("it has no snapshot")


async def _decode(lines: Sequence[StoredLine], take: Callable[[Sequence[StoredLine]], T]) -> T:
    return await in_thread_if_big(size_of(lines), partial(take, lines))
