"""A thread as stored data: reading, following, forking, pruning and deleting it."""

import copy
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Generic, Self

import attrs
import trio

from actorgraph._actors.events import Change, S
from actorgraph._actors.groups import ungrouped
from actorgraph._actors.reader import Changes, View, look, read_unleased
from actorgraph._actors.writer import Pen, Place, new_summary
from actorgraph._core.entries import Question
from actorgraph._errors import BadType, BadValue, Lagged, StoreError, ThreadNotFound
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.classes import Classes
from actorgraph._journal.codec import Decoder
from actorgraph._journal.fit import require_fit
from actorgraph._journal.records import Line, Summary, ThreadStatus, unpack_summary
from actorgraph.stores import Head

_POLL_SECONDS = 1.0


@attrs.frozen(kw_only=True)
class ThreadInfo:
    """A thread as `Store.threads` lists it. `updated` is the Unix time when its status last changed."""

    id: str
    graph: str
    status: ThreadStatus
    metadata: Mapping[str, Any]
    error: str | None
    updated: float


@attrs.frozen(kw_only=True)
class Snapshot(ThreadInfo, Generic[S]):
    """A thread after the commit `seq`. `next` has the node of each outstanding turn, in graph order."""

    state: S
    seq: int
    next: tuple[str, ...]
    interrupts: tuple[Question, ...]


def info_of(head: Head, summary: Summary) -> ThreadInfo:
    return ThreadInfo(
        id=head.thread,
        graph=summary.graph,
        # Its writer never said how the run ended, and is gone.
        status="stopped" if summary.status == "running" and not head.leased_for else summary.status,
        metadata=metadata_of(summary),
        error=summary.error,
        updated=summary.updated,
    )


def metadata_of(summary: Summary, *, plain: bool = True) -> Mapping[str, Any]:
    metadata: Mapping[str, Any] = Decoder(Classes(()), plain).decode(summary.metadata)
    return metadata


def check_thread_id(id: object) -> str:
    if not isinstance(id, str):
        raise BadType(f"A thread id is a str, not {id!r}.")
    if not 0 < len(id) <= 512 or any(c < " " or "\ud800" <= c <= "\udfff" for c in id):
        raise BadValue(f"{id[:40]!r} cannot be a thread id. Give 1 to 512 characters, with no control characters.")
    return id


async def take_pen(place: Place) -> Pen:
    """Become the thread's one writer, or raise `ThreadBusy`."""
    pen = Pen(place, await place.backend.acquire(place.thread, place.lease_seconds), 0, None)
    try:
        if (head := await place.backend.head(place.thread)) is not None:
            pen.end, pen.summary = head.end, unpack_summary(head.summary) if head.summary else None
    except BaseException:
        await pen.release()
        raise
    return pen


@asynccontextmanager
async def renewing(pen: Pen) -> AsyncIterator[None]:
    """Keep the lease from lapsing. If it is lost all the same, that shows at the next write."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pen.hold_lease, lambda _: None)
            yield
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def writing(place: Place) -> AsyncIterator[Pen]:
    pen = await take_pen(place)
    try:
        async with renewing(pen):
            yield pen
    finally:
        await pen.release()


class StoredThread(Generic[S]):
    """A thread in a store. With no graph, its states are plain read-only data.

    Every call raises `StoreError` if the store fails, and `ThreadNotFound` if there is no such thread. Those that
    write raise `ThreadBusy` while a run holds it, and if cancelled take effect whole or not at all.
    """

    def __init__(self, place: Place, blueprint: Blueprint | None) -> None:
        self._place = place
        self._blueprint = blueprint

    def __repr__(self) -> str:
        return f"<Thread {self.id!r}>"

    @property
    def id(self) -> str:
        """The name that the thread was given."""
        return self._place.thread

    async def info(self) -> ThreadInfo:
        """The status and metadata, without reading the state."""
        view = await look(self._place)
        return info_of(view.head, view.summary)

    async def load(self, at: int | None = None) -> Snapshot[S]:
        """The thread as it is, or as it was after the commit `at`; 0 is the starting state.

        Raises `MigrationError` if it does not fit the graph, and `ValueError` if there is no such commit.
        """
        return await read_unleased(self._place, lambda view: self._load(view, at))

    async def _load(self, view: View, at: int | None) -> Snapshot[S]:
        loaded = await view.load(self._blueprint, at)
        ledger, info = loaded.ledger, info_of(view.head, view.summary)
        if loaded.past:
            info = attrs.evolve(info, status=ledger.resting_status(), error=None)
        elif self._blueprint is not None:
            require_fit(ledger, self._blueprint)
        return Snapshot(
            **attrs.asdict(info, recurse=False),
            state=ledger.state,
            seq=ledger.seq,
            next=tuple(turn.node for turn in sorted(ledger.turns.values(), key=lambda turn: turn.order)),
            interrupts=ledger.questions(),
        )

    async def history(self, *, since: int = 0, limit: int | None = None) -> list[Change[S]]:
        """The changes after the commit `since`, oldest first, at most `limit` of them. Pruned ones are left out."""
        if type(since) is not int or since < 0 or not (limit is None or (type(limit) is int and limit >= 0)):
            raise BadValue(f"since and limit must be whole numbers, 0 or more, not {since!r} and {limit!r}.")

        async def read(view: View) -> list[Change[S]]:
            changes = await view.changes(self._blueprint, max(since, view.summary.floor), limit)
            found: list[Change[S]] = []
            while changes.has_more(view):
                found += await changes.page(view)
            return found

        return await read_unleased(self._place, read)

    def follow(self, *, since: int | None = None) -> "Follower[S]":
        """Each stored change after the commit `since`, or from now, whichever process writes it."""
        if not (since is None or (type(since) is int and since >= 0)):
            raise BadValue(f"since must be a whole number, 0 or more, not {since!r}.")
        return Follower(self._place, self._blueprint, since)

    async def fork(self, id: str, *, at: int | None = None) -> Self:
        """A new thread with this one's history, outstanding work and questions up to the commit `at`.

        Raises `StoreError` if `id` is taken.
        """
        target = attrs.evolve(self._place, thread=check_thread_id(id))
        lines, summary = await read_unleased(self._place, lambda view: _forked(view, at))
        async with writing(target) as pen:
            if pen.summary is not None:
                raise StoreError(f"The thread {id!r} exists already. Fork to another id, or delete it first.")
            await pen.copy(lines, summary)
        return self._at(target)

    async def prune(self, *, keep: int) -> None:
        """Forget all but the last `keep` changes. The state and the outstanding work stay whole.

        Space is freed up to the last snapshot before those changes.
        """
        if type(keep) is not int or keep < 0:
            raise BadValue(f"keep must be a whole number, 0 or more, not {keep!r}.")
        async with writing(self._place) as pen:
            seq = await self._before_pruning(pen)
            view = await look(self._place)
            floor = max(view.summary.floor, seq - keep)
            base = await view.find_snapshot(floor)
            await pen.append((), attrs.evolve(view.summary, floor=floor, base=base))
            await self._place.backend.trim(self.id, pen.lease, base)

    async def delete(self) -> None:
        """Remove the thread, even a damaged one. One that does not exist is no error."""
        place = self._place
        pen = Pen(place, await place.backend.acquire(self.id, place.lease_seconds), 0, None)
        try:
            await place.backend.delete(self.id, pen.lease)
        except BaseException:
            await pen.release()
            raise

    async def _before_pruning(self, pen: Pen) -> int:
        return (await (await look(self._place)).load(None)).ledger.seq

    def _at(self, place: Place) -> Self:
        other = copy.copy(self)
        other._place = place
        return other


async def _forked(view: View, at: int | None) -> tuple[list[Line], Summary]:
    """The lines and the summary of a fork."""
    source, loaded = view.summary, await view.load(None, at)
    status: ThreadStatus = source.status
    error = source.error
    if loaded.past or status == "running":
        status, error = loaded.ledger.resting_status(), None
    lines, _ = await view.lines(source.base, at)
    fresh = new_summary(source.graph, status, {})
    return lines, attrs.evolve(fresh, metadata=source.metadata, floor=source.floor, error=error)


class Follower(Generic[S]):
    """A subscription to a stored thread, for `async with` around `async for`.

    It goes on across runs until the caller leaves, and waits for a thread that does not exist yet. It reads only as
    fast as the caller does, so it never lags or slows a run. `state` is the snapshot that it starts from, or None if
    the thread does not exist yet. Iteration raises `ThreadNotFound` if the thread is deleted, and `Lagged` if
    changes that it has not read are pruned. It holds no nursery or cancel scope, and cancelling a wait loses nothing.
    """

    def __init__(self, place: Place, blueprint: Blueprint | None, since: int | None) -> None:
        self.state: Any = None
        self._place, self._blueprint, self._seq = place, blueprint, since
        self._salt: str | None = None
        self._changes: Changes | None = None
        self._ready: deque[Change[S]] = deque()
        self._closed = False

    async def __aenter__(self) -> Self:
        await self._advance()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._changes, self._closed = None, True
        self._ready.clear()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change[S]:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if self._closed:
                raise StopAsyncIteration
            if (position := await self._advance()) is not None and not self._ready:
                await self._place.backend.wait(self._place.thread, position, _POLL_SECONDS)
        return self._ready.popleft()

    async def _advance(self) -> int | None:
        """Read a page. Returns the position to wait for, if there is no more to read."""
        try:
            return await read_unleased(self._place, self._read)
        except ThreadNotFound:
            if self._salt is not None:
                raise
            self._seq = self._seq or 0
            # A fork or a big first save may be under way, and have written records already.
            head = await self._place.backend.head(self._place.thread)
            return 0 if head is None or head.summary else head.end

    async def _read(self, view: View) -> int | None:
        if self._salt not in (None, view.summary.salt):
            raise ThreadNotFound(
                f"The thread {view.head.thread!r} was deleted and made anew. Follow it from the start."
            )
        if self._changes is None or self._changes.position < view.summary.base:
            self._changes = await self._begin(view)
        changes = self._changes
        if changes.has_more(view):
            try:
                self._ready += await changes.page(view)
            except StoreError:
                self._changes = None
                raise
            self._seq = changes.seq
        return None if changes.has_more(view) else view.head.end

    async def _begin(self, view: View) -> Changes:
        if self._seq is not None and self._seq < view.summary.floor:
            raise Lagged(
                f"The changes after {self._seq} were pruned, up to {view.summary.floor}. Follow without since=, and "
                "start from .state."
            )
        if self._salt is None or self._seq is None:
            ledger = (await view.load(self._blueprint, self._seq)).ledger
            self.state, self._seq, self._salt = ledger.state, ledger.seq, view.summary.salt
        return await view.changes(self._blueprint, self._seq)
