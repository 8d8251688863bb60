"""Reading a thread from a store: its ledger at some commit, or its changes."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import attrs
import trio

from actorgraph._actors.events import Change
from actorgraph._core.entries import Step
from actorgraph._errors import BadValue, StoreError, ThreadNotFound
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.history_cutoff import HistoryCutoff
from actorgraph._journal.migrations import require_resumable
from actorgraph._journal.records import (
    GroupReader,
    SnapshotLine,
    SnapshotMark,
    StoredLine,
    damaged,
    read_snapshot_mark,
    size_of,
)
from actorgraph._journal.replay import Loaded, Replay
from actorgraph._journal.summary import Summary
from actorgraph._threads.bulk import in_thread_if_big
from actorgraph._threads.lease import LeasedWriter, ThreadRef

T = TypeVar("T")

_PAGE = 256


@attrs.frozen
class View:
    """A thread at one moment: its summary, and its records up to the position `end`.

    Records never change, so all that is read through one view agrees, whatever is appended meanwhile.
    """

    ref: ThreadRef
    end: int
    summary: Summary
    leased: bool

    async def load(self, blueprint: Blueprint | None, at: int | None = None) -> Loaded:
        """The ledger as it is, or as it was after the commit `at`."""
        start = self.summary.snapshot if at is None else await self.find_snapshot(self._require_kept(at) - 1)
        lines, past = await self.lines(start, at)
        return await decode(lines, partial(rebuild, blueprint, past))

    async def load_latest(self, blueprint: Blueprint) -> Loaded:
        """As `load`, but from the store's cache if that has the thread as it is in this view."""
        return self.ref.cache.find(self.ref.id, self.end, self.summary, blueprint) or await self.load(blueprint)

    def is_cached(self, blueprint: Blueprint) -> bool:
        return self.ref.cache.has(self.ref.id, self.end, self.summary, blueprint)

    async def lines(self, start: int, at: int | None) -> tuple[list[StoredLine], bool]:
        """The lines from the snapshot at `start` to the moment after the commit `at`, and whether commits follow."""
        groups = GroupReader(self.summary.salt, start)
        if at is None:
            lines: list[StoredLine] = []
            while groups.position < self.end:
                lines += await self.page(groups)
            return lines, False
        cutoff = HistoryCutoff(self._require_kept(at))
        while groups.position < self.end and not cutoff.reached:
            await decode(await self.page(groups), cutoff.take)
        if cutoff.seq < at:
            raise BadValue(f"{at} is no seq of this thread, whose last commit is {cutoff.seq}.")
        return cutoff.lines, cutoff.reached

    async def page(self, groups: GroupReader) -> list[StoredLine]:
        """The lines that the next few records complete."""
        start = groups.position
        records = await self.ref.backend.read(self.ref.id, start, min(_PAGE, self.end - start))
        if not records:
            raise damaged(f"record {start} is missing")
        return [line for record in records for line in groups.add(record)]

    async def find_snapshot(self, seq: int) -> int:
        """The position of the newest snapshot that holds no commit after `seq`, or else of the oldest."""
        return await self.find_mark(lambda mark: mark.seq <= seq)

    async def find_mark(self, fits: Callable[[SnapshotMark], bool]) -> int:
        """The position of the newest snapshot whose mark `fits`, or else of the oldest."""
        summary = self.summary
        position = summary.snapshot
        while position > summary.base:
            records = await self.ref.backend.read(self.ref.id, position, 1)
            mark = read_snapshot_mark(records[0] if records else b"", summary.salt, position)
            if fits(mark):
                break
            if mark.back is None or not 0 < mark.back <= position - summary.base:
                raise damaged(f"the snapshot at record {position} leads nowhere")
            position -= mark.back
        return position

    async def changes(self, blueprint: Blueprint | None, since: int, limit: int | None = None) -> "ChangeReader":
        return ChangeReader(blueprint, GroupReader(self.summary.salt, await self.find_snapshot(since)), since, limit)

    def has_same_records(self, other: "View") -> bool:
        """Whether the thread was neither pruned nor made anew between the two views."""
        return (self.summary.salt, self.summary.base) == (other.summary.salt, other.summary.base)

    def _require_kept(self, seq: object) -> int:
        floor = self.summary.floor
        if type(seq) is not int or seq < floor:
            reason = ", as the commits before it were pruned" if floor else ""
            raise BadValue(f"{seq!r} is no seq of this thread. Give a whole number from {floor}{reason}.")
        return seq


async def read_view(ref: ThreadRef) -> View:
    head = await ref.backend.head(ref.id)
    if head is None or (summary := await ref.summary_in(head)) is None:
        raise _not_found(ref)
    return View(ref, head.end, summary, bool(head.leased_for))


def view_of(writer: LeasedWriter) -> View:
    """Nobody else can change a thread under a writer, so it need not ask the store."""
    if writer.summary is None:
        raise _not_found(writer.ref)
    return View(writer.ref, writer.end, writer.summary, leased=True)


def _not_found(ref: ThreadRef) -> ThreadNotFound:
    return ThreadNotFound(f"The store has no thread {ref.id!r}. Check the id and the store, or run it first.")


async def read_unleased(ref: ThreadRef, read: Callable[[View], Awaitable[T]]) -> T:
    """Call `read` with no lease, and again if a prune or a delete removed the records that it was reading."""
    view = await read_view(ref)
    while True:
        try:
            return await read(view)
        except StoreError:
            earlier, view = view, await read_view(ref)
            if view.has_same_records(earlier):
                raise


async def read_state(ref: ThreadRef, blueprint: Blueprint) -> Any:
    """The state that the next run would begin with. Raises `MigrationError` if the thread does not fit the graph."""
    ledger = (await read_unleased(ref, lambda view: view.load_latest(blueprint))).ledger
    require_resumable(ledger, blueprint)
    return ledger.state


async def read_history(ref: ThreadRef, blueprint: Blueprint | None, since: int, limit: int | None) -> list[Change]:
    async def read(view: View) -> list[Change]:
        changes = await view.changes(blueprint, max(since, view.summary.floor), limit)
        found: list[Change] = []
        while changes.has_more(view):
            found += await changes.page(view)
        return found

    return await read_unleased(ref, read)


class ChangeReader:
    """Reads at most `limit` changes, a page at a time. The next one is that after the commit `seq`."""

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
        return self.position < view.end and self.seq != self._last

    async def page(self, view: View) -> list[Change]:
        """The next few changes. A call that is cancelled loses none, but after an error the reader is unusable."""
        lines = await view.page(self._groups)
        found: list[Change] = []
        with trio.CancelScope(shield=True):
            found += await decode(lines, self._take)
        return found

    def _take(self, lines: Sequence[StoredLine]) -> list[Change]:
        found = []
        for line in lines:
            if self.seq == self._last:
                break
            if isinstance(line, SnapshotLine):
                if self._replay is None or line.resets:
                    self._replay = Replay.from_snapshot(self._blueprint, line)
                continue
            if (replay := self._replay) is None:
                raise damaged("it has no snapshot")
            if self._state is None and replay.seq == self.seq:
                self._state = replay.state()
            if (step := replay.apply(line, updates=replay.seq >= self.seq)) is not None and replay.seq > self.seq:
                found.append(self._change(replay, step))
        return found

    def _change(self, replay: Replay, step: Step) -> Change:
        assert step.write is not None
        before, after, seq = self._state, replay.state(), replay.seq
        self._state, self.seq = after, seq
        update, time, effect = replay.update(step.write), step.write.time, step.write.effect
        return Change(
            id=seq, node=step.node, seq=seq, before=before, after=after, update=update, time=time, effect=effect
        )


def rebuild(blueprint: Blueprint | None, past: bool, lines: Sequence[StoredLine]) -> Loaded:
    entries: list[bytes] = []
    for line in reversed(lines):
        if isinstance(line, SnapshotLine):
            replay = Replay.from_snapshot(blueprint, line)
            for entry in reversed(entries):
                replay.apply(entry)
            return Loaded(*replay.finish(), past, (len(line.text), size_of(entries)), replay.tally)
        entries.append(line)
    raise damaged("it has no snapshot")


async def decode(lines: Sequence[StoredLine], take: Callable[[Sequence[StoredLine]], T]) -> T:
    return await in_thread_if_big(size_of(lines), partial(take, lines))
