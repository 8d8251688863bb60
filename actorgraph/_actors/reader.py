"""Reading a thread from a store: its ledger at some commit, or its changes."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import attrs
import trio

from actorgraph._actors.events import Change
from actorgraph._actors.writer import BIG_BYTES, Place
from actorgraph._core.ledger import Ledger
from actorgraph._errors import StoreError, ThreadNotFound
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.records import (
    Assembler,
    Group,
    Summary,
    damaged,
    load_line,
    peek_mark,
    reading,
    unpack_summary,
)
from actorgraph._journal.replay import Replay, belonging, is_commit
from actorgraph.stores import Head

T = TypeVar("T")

_PAGE = 256


async def read_head(place: Place) -> tuple[Head, Summary]:
    head = await place.backend.head(place.thread)
    # The summary comes with the last record of a thread's first save, so without one it was never made.
    if head is None or not head.summary:
        raise ThreadNotFound(f"The store has no thread {place.thread!r}. Check the id and the store, or run it first.")
    return head, unpack_summary(head.summary)


async def find_snapshot(place: Place, summary: Summary, seq: int) -> int:
    """The position of the newest snapshot from before the commit `seq`, or else of the oldest."""
    position = summary.snapshot
    while position > summary.base:
        records = await place.backend.read(place.thread, position, 1)
        mark = peek_mark(records[0] if records else b"", position)
        if mark.seq < seq:
            break
        if mark.back is None or not 0 < mark.back <= position - summary.base:
            raise damaged(f"the snapshot at record {position} leads nowhere")
        position -= mark.back
    return position


class Groups:
    """A thread's groups, page by page."""

    def __init__(self, place: Place, position: int) -> None:
        self._place = place
        self._assembler = Assembler(position)

    @property
    def position(self) -> int:
        return self._assembler.position

    async def page(self, end: int) -> list[Group]:
        """The groups that the next records before `end` complete."""
        records = await self._place.backend.read(self._place.thread, self.position, min(_PAGE, end - self.position))
        if not records:
            raise StoreError(f"The thread {self._place.thread!r} ends early. It is damaged, or was just deleted.")
        return [group for record in records if (group := self._assembler.add(record)) is not None]


async def digest_page(groups: list[Group], take: Callable[[list[Group]], T]) -> T:
    """Call `take`, in a thread if there is much to decode."""
    size = sum(len(group.snapshot or b"") + sum(map(len, group.entries)) for group in groups)
    return await trio.to_thread.run_sync(take, groups) if size > BIG_BYTES else take(groups)


class Cursor:
    """A replay that moves through groups, up to the moment after the commit `stop`.

    `reached` says that it got there and the thread goes on. `on_commit` is called after each commit.
    """

    def __init__(self, blueprint: Blueprint | None, stop: int | None = None) -> None:
        self.reached = False
        self.snapshot_bytes = self.entry_bytes = 0
        self.taken: list[tuple[Group, int]] | None = None
        self.on_commit: Callable[[Any], None] | None = None
        self._blueprint, self._stop = blueprint, stop
        self._replay: Replay | None = None
        self._tail: list[tuple[Group, int, Any]] = []

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            raise damaged("it has no snapshot")
        return self._replay

    def take(self, groups: list[Group]) -> None:
        for group in groups:
            if self.reached:
                return
            if self._replay is not None and self._replay.seq == self._stop:
                self._hold(group, 0)
            else:
                self._take_group(group)

    def finish(self) -> None:
        """The records are at an end, so whatever followed the last commit belongs to it."""
        if not self.reached:
            self._release(len(self._tail))

    def _take_group(self, group: Group) -> None:
        self._begin(group)
        for index, text in enumerate(group.entries):
            if self.replay.seq == self._stop:
                self._hold(group, index, begun=True)
                return
            self._apply(group, index, _parse(text))

    def _begin(self, group: Group) -> None:
        if group.mark is not None and group.snapshot is not None:
            if self._replay is None or group.mark.resets:
                self._replay = Replay(self._blueprint, group.snapshot)
            self.snapshot_bytes, self.entry_bytes = len(group.snapshot), 0
        if self.taken is not None:
            self.taken.append((group, 0))

    def _apply(self, group: Group, index: int, line: Any) -> None:
        step = self.replay.apply(line)
        self.entry_bytes += len(group.entries[index])
        if self.taken is not None:
            self.taken[-1] = (group, index + 1)
        if step is not None and self.on_commit is not None:
            self.on_commit(step)

    def _hold(self, group: Group, start: int, *, begun: bool = False) -> None:
        """Look ahead to the next commit, to learn how much of what lies between belongs to the last one."""
        if not begun:
            self._tail.append((group, -1, {}))
        for index in range(start, len(group.entries)):
            line = _parse(group.entries[index])
            if is_commit(line):
                entries = [at for at, (_, index, _) in enumerate(self._tail) if index >= 0]
                count = belonging([self._tail[at][2] for at in entries])
                self._release(entries[count - 1] + 1 if count else 0)
                self.reached = True
                return
            self._tail.append((group, index, line))

    def _release(self, count: int) -> None:
        for group, index, line in self._tail[:count]:
            if index < 0:
                self._begin(group)
            else:
                self._apply(group, index, line)
        self._tail = []


def _parse(text: bytes) -> Any:
    with reading("an entry"):
        return {**load_line(text)}


async def run_cursor(place: Place, cursor: Cursor, start: int, end: int) -> None:
    groups = Groups(place, start)
    while groups.position < end and not cursor.reached:
        await digest_page(await groups.page(end), cursor.take)
    cursor.finish()


@attrs.frozen
class Loaded:
    """A thread's ledger under today's schemas. It is `stale` if any part was stored under another."""

    ledger: Ledger
    stale: bool
    cursor: Cursor


async def load(
    place: Place, blueprint: Blueprint | None, head: Head, summary: Summary, at: int | None = None
) -> Loaded:
    cursor = Cursor(blueprint, at)
    start = summary.snapshot if at is None else await find_snapshot(place, summary, require_kept(summary, at))
    await run_cursor(place, cursor, start, head.end)
    require_reached(cursor, at)
    big = cursor.snapshot_bytes + cursor.entry_bytes > BIG_BYTES
    finish = cursor.replay.finish
    return Loaded(*(await trio.to_thread.run_sync(finish) if big else finish()), cursor)


def require_kept(summary: Summary, seq: object) -> int:
    if type(seq) is not int or seq < summary.floor:
        reason = ", as the commits before it were pruned" if summary.floor else ""
        raise ValueError(f"{seq!r} is no seq of this thread. Give a whole number from {summary.floor}{reason}.")
    return seq


def require_reached(cursor: Cursor, seq: int | None) -> None:
    if seq is not None and cursor.replay.seq < seq:
        raise ValueError(f"{seq} is no seq of this thread, whose last commit is {cursor.replay.seq}.")


class Changes:
    """The changes after the commit `since`, read as they are asked for."""

    def __init__(self, place: Place, blueprint: Blueprint | None, start: int, since: int, stop: int | None) -> None:
        self.groups = Groups(place, start)
        self.cursor = Cursor(blueprint, stop)
        self.cursor.on_commit = self._on_commit
        self._since = since
        self._before: Any = None
        self._found: list[Change] = []

    async def page(self, end: int) -> list[Change]:
        await digest_page(await self.groups.page(end), self._take)
        found, self._found = self._found, []
        return found

    def _take(self, groups: list[Group]) -> None:
        for group in groups:
            # The state before the first change may be that of the snapshot itself.
            if self._before is None and group.mark is not None and group.mark.seq == self._since:
                self.cursor.take([attrs.evolve(group, entries=())])
                self._before = self.cursor.replay.state()
                group = attrs.evolve(group, mark=None, snapshot=None)
            self.cursor.take([group])

    def _on_commit(self, step: Any) -> None:
        replay = self.cursor.replay
        if replay.seq < self._since:
            return
        before, self._before = self._before, replay.state()
        if replay.seq > self._since:
            make = partial(Change, id=replay.seq, node=step.node, seq=replay.seq, before=before, after=self._before)
            self._found.append(make(update=replay.update(step.write), effect=step.write.effect))
