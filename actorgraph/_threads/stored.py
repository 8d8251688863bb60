"""A thread as stored data: reading, following, forking, pruning and deleting it."""

from collections.abc import Mapping
from typing import Any, Generic, Self

import attrs

from actorgraph._actors.events import Change, S
from actorgraph._bridge.entry import Bridged
from actorgraph._codec.classes import Classes
from actorgraph._core.entries import Question, Wait
from actorgraph._errors import BadType, BadValue, StoreError, is_count
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.converter import Lost
from actorgraph._journal.migrations import require_resumable
from actorgraph._journal.records import reading
from actorgraph._journal.summary import Summary, ThreadStatus, dump_metadata, metadata_of
from actorgraph._threads.follower import Follower
from actorgraph._threads.forks import fork_of
from actorgraph._threads.inbox import Inbox, delete_thread
from actorgraph._threads.lease import LeasedWriter, ThreadRef, writing
from actorgraph._threads.reader import View, read_history, read_unleased, read_view, view_of
from actorgraph._threads.subgraphs import SubgraphSnapshot, next_nodes, read_all_changes, unfinished
from actorgraph._threads.turns import TurnRecord, read_turns


@attrs.frozen(kw_only=True)
class ThreadInfo:
    """A thread as `Store.threads` lists it. `updated` is the Unix time when its status last changed.

    `new_fork` is true of a fork that has not run yet, which recovery leaves alone. `due` is the Unix time when its
    next timer is due, if it has one.
    """

    id: str
    graph: str
    status: ThreadStatus
    metadata: Mapping[str, Any]
    error: str | None
    updated: float
    new_fork: bool = False
    due: float | None = None


@attrs.frozen(kw_only=True)
class Snapshot(ThreadInfo, Generic[S]):
    """A thread after the commit `seq`. `next` has the node of each outstanding turn, in graph order.

    `interrupts` are its open questions, and `waits` the turns that wait for a time or a signal. `subgraphs` has
    the `path`, `state` and `next` of each unfinished subgraph, at every depth. `value` is that of the last run's
    `Result`.
    """

    state: S
    seq: int
    next: tuple[str, ...]
    interrupts: tuple[Question, ...]
    waits: tuple[Wait, ...] = ()
    subgraphs: tuple[SubgraphSnapshot, ...] = ()
    value: Any = None


class ThreadExists(StoreError):
    """The id of a fork is taken."""


def info_of(id: str, summary: Summary, leased: bool) -> ThreadInfo:
    return ThreadInfo(
        id=id,
        graph=summary.graph,
        # With no lease, the writer of a running thread has died.
        status="stopped" if summary.status == "running" and not leased else summary.status,
        metadata=metadata_of(summary),
        error=summary.error,
        updated=summary.updated,
        new_fork=summary.new_fork,
        due=summary.due,
    )


async def has_asked(thread: "StoredThread[Any]", question: str) -> bool:
    """Whether the history that the thread has kept includes this question. It reads all of that history."""
    try:
        await read_unleased(thread._ref, lambda view: fork_of(view, None, question))
    except BadValue:
        return False
    return True


def check_thread_id(id: object) -> str:
    if not isinstance(id, str):
        raise BadType(f"A thread id is a str, not {id!r}.")
    if not 0 < len(id) <= 512 or any(c < " " or "\ud800" <= c <= "\udfff" for c in id):
        raise BadValue(f"{id[:40]!r} cannot be a thread id. Give 1 to 512 characters, with no control characters.")
    return id


def _check_page(since: object, limit: object) -> None:
    if not (is_count(since, 0) and (limit is None or is_count(limit, 0))):
        raise BadValue(f"since and limit must be whole numbers, 0 or more, not {since!r} and {limit!r}.")


class StoredThread(Bridged, Generic[S]):
    """A thread in a store. With no graph, its states are plain read-only data.

    Every call raises `StoreError` if the store fails, and `ThreadNotFound` if there is no such thread. Those that
    write raise `ThreadBusy` while a run holds it, and if cancelled take effect whole or not at all.
    """

    def __init__(self, ref: ThreadRef, blueprint: Blueprint | None) -> None:
        self._ref = ref
        self._blueprint = blueprint

    def __repr__(self) -> str:
        return f"<Thread {self.id!r}>"

    @property
    def id(self) -> str:
        """The name that the thread was given."""
        return self._ref.id

    async def info(self) -> ThreadInfo:
        """The status and metadata, without reading the state."""
        view = await read_view(self._ref)
        return info_of(self.id, view.summary, view.leased)

    async def load(self, at: int | None = None) -> Snapshot[S]:
        """The thread as it is, or as it was after the commit `at`; 0 is the starting state.

        Raises `MigrationError` if it does not match the graph, and `ValueError` if there is no such commit.
        """
        return await read_unleased(self._ref, lambda view: self._load(view, at))

    async def _load(self, view: View, at: int | None) -> Snapshot[S]:
        loaded = await view.load(self._blueprint, at)
        ledger, info = loaded.ledger, info_of(self.id, view.summary, view.leased)
        if loaded.past:
            info = attrs.evolve(info, status=ledger.resting_status(), error=None, due=None)
        elif self._blueprint is not None:
            require_resumable(ledger, self._blueprint)
        with reading("its outstanding work"):
            subgraphs = tuple(unfinished(ledger, self._blueprint, ledger.state))
        return Snapshot(
            **attrs.asdict(info, recurse=False),
            state=ledger.state,
            seq=ledger.seq,
            next=next_nodes(ledger),
            subgraphs=subgraphs,
            value=None if isinstance(ledger.value, Lost) else ledger.value,
            interrupts=ledger.questions(),
            waits=tuple(wait for _, wait in ledger.waits()),
        )

    async def history(self, *, since: int = 0, limit: int | None = None, subgraphs: bool = False) -> list[Change[S]]:
        """The changes after the commit `since`, oldest first, at most `limit` of them. Pruned ones are left out.

        With `subgraphs`, the changes inside them come too, each with its `path`. They do not count toward `limit`.
        """
        _check_page(since, limit)
        if subgraphs:
            return await read_unleased(self._ref, lambda view: read_all_changes(view, self._blueprint, since, limit))
        return await read_history(self._ref, self._blueprint, since, limit)

    async def turns(self, *, since: int = 0, limit: int | None = None) -> list[TurnRecord]:
        """The turns of all runs, in the order they ended: at most `limit`, after the one whose `number` is `since`.

        Those inside subgraphs are included, and those that led to pruned changes are left out.
        """
        _check_page(since, limit)
        return await read_unleased(self._ref, lambda view: read_turns(view, self._blueprint, since, limit))

    def follow(self, *, since: int | None = None) -> Follower[S]:
        """Each stored change after the commit `since`, or from now, whichever process writes it."""
        if not (since is None or is_count(since, 0)):
            raise BadValue(f"since must be a whole number, 0 or more, not {since!r}.")
        return Follower(self._ref, self._blueprint, since)

    async def fork(self, id: str, *, at: int | None = None, question: str | None = None) -> Self:
        """A new thread with this one's history, outstanding work and questions up to the commit `at`.

        Or give the id of a `question`, however deep in subgraphs, to go back to the pause at which that was open. The
        fork waits until somebody resumes it. Raises `StoreError` if `id` is taken.
        """
        return await self._fork(id, at, question, None)

    async def _fork(self, id: str, at: int | None, question: str | None, metadata: Mapping[str, Any] | None) -> Self:
        """As `fork`. Any `metadata` replaces the source's."""
        if at is not None and question is not None:
            raise BadValue("A fork goes back to a commit or to a question. Give at= or question=, not both.")
        target = attrs.evolve(self._ref, id=check_thread_id(id))
        lines, summary = await read_unleased(self._ref, lambda view: fork_of(view, at, question))
        if metadata is not None:
            summary = attrs.evolve(summary, metadata=dump_metadata(metadata))
        async with writing(target) as writer:
            if writer.summary is not None:
                raise ThreadExists(f"The thread {id!r} exists already. Fork to another id, or delete it first.")
            await writer.copy(lines, summary)
        return self._at(target)

    async def signal(self, name: str, value: Any = None, *, key: str | None = None) -> None:
        """Store a message for `ctx.receive(name)`, as `Host.signal` does, even while a run holds the thread.

        It runs nothing. If the thread waits for the name, a host or a fleet wakes it, or else a resume.
        """
        classes = Classes(()) if self._blueprint is None else self._blueprint.classes
        await Inbox(self._ref).signal(name, value, key, classes, None)

    async def prune(self, *, keep: int) -> None:
        """Forget all but the last `keep` changes. The state and the outstanding work stay whole.

        Space is freed up to the last snapshot before those changes.
        """
        if not is_count(keep, 0):
            raise BadValue(f"keep must be a whole number, 0 or more, not {keep!r}.")
        async with writing(self._ref) as writer:
            seq = await self._before_pruning(writer)
            view = view_of(writer)
            floor = max(view.summary.floor, seq - keep)
            # A snapshot at `floor` itself may come after turns that led to the first change that is kept.
            base = await view.find_snapshot(floor - 1 if keep else floor)
            await writer.trim(attrs.evolve(view.summary, floor=floor, base=base))

    async def delete(self) -> None:
        """Remove the thread and its inbox, even if damaged. One that does not exist is no error."""
        await delete_thread(self._ref)

    def _at(self, ref: ThreadRef) -> Self:
        """Another thread, with the same graph if this has one."""
        return type(self)(ref, self._blueprint)

    async def _before_pruning(self, writer: LeasedWriter) -> int:
        """The `seq` of the last commit."""
        return (await view_of(writer).load(None)).ledger.seq
