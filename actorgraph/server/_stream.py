"""One client's stream of a thread.

The client is at a `seq`, with a state. A change is sent only if it is the next one and starts from that state;
where no such change can be had, a new snapshot is. The host's events are the quick source. The journal fills what
they leave out, and is watched whenever they fall silent, as another process may be writing.

Turn events come from a `Tail`: first those that the client has missed, and then the live ones. Each goes after the
change that it followed and before the next, so that a change's id also tells which turn events the client has.

Watching the journal is cancelled when the tail has something. So the client's position changes only straight after
`_wait_for_client`, where that cancellation lands, and an entry leaves the tail only once it has been sent.
"""

import math
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import attrs
import trio
from starlette.requests import Request
from starlette.responses import Response

import actorgraph as ag
from actorgraph._actors.exception_groups import first_error
from actorgraph._host.backlog import Entry, Missed, Position
from actorgraph._host.tails import Tail
from actorgraph._threads.store import ref_in
from actorgraph._values.json_view import to_json
from actorgraph.server._frames import Outbox, Pace, event_id
from actorgraph.server._hosts import RunHost
from actorgraph.server._live import Fleet, open_tail
from actorgraph.server._replies import Refusal, dumps, refusal_for, snapshot_json, status_json
from actorgraph.server._served import ServedGraph
from actorgraph.stores import Head

_STALL_SECONDS = 1.0
_POLL_SECONDS = 1.0
_SOON_SECONDS = 0.1
# How long the host's events may be silent in the middle of a run before the journal is asked.
_SILENCE_SECONDS = 2.0
# How long a change that the journal has may wait for the turn events that came before it.
_ORDER_SECONDS = 2.0

CLOSING = {"type": "closing"}
DELETED = {"type": "deleted"}
_GAP = {"type": "gap"}


class _Stalled(Exception):
    """The client has stopped reading, so its subscription is dropped until it reads again."""


class _Rewritten(Exception):
    """The thread's changes do not lead on from what the client has."""


def refuse(request: Request, refusal: Refusal) -> Response:
    """An `EventSource` gives up for good at any status but 200, so it is told of a passing fault in a stream."""
    wants_stream = request.method == "GET" and request.headers.get("accept") == "text/event-stream"
    if refusal.status != 503 or not wants_stream:
        return refusal.reply()
    frame = b"event: error\nretry: 1000\ndata: %b\n\n" % dumps({"type": "error", **refusal.body, "time": time.time()})
    return Response(frame, headers={"Cache-Control": "no-store"}, media_type="text/event-stream")


def _checked(missed: Missed, now: ag.Snapshot[Any], *, is_back: bool) -> Missed:
    """What the backlog says that a client has missed, corrected by the thread as it was loaded afterwards."""
    if now.status == "running" or missed.commits is None:
        return missed
    if any(entry.seq > now.seq for entry in missed.entries):  # They wait for changes that this thread does not have.
        return attrs.evolve(missed, entries=(), commits={}, has_gap=True)
    if is_back and now.status != "done" and not missed.newest[0]:  # Nothing is kept of the turns that did not commit.
        return attrs.evolve(missed, has_gap=True)
    return missed


class Stream:
    """`run` fills `outbox`, and closes it with an event that says why. With `all_ids`, turn events have ids too."""

    def __init__(
        self, host: RunHost, graph: ServedGraph, thread: ag.Thread[Any], position: Position, all_ids: bool, pace: Pace
    ) -> None:
        self.outbox = Outbox(pace)
        self.thread = thread
        self.ended = trio.Event()
        self._host, self._graph, self._all_ids = host, graph, all_ids
        self._is_fleet = isinstance(host, Fleet)
        self._since, self._opened_at = position.seq, position
        self._run, self._number, self._is_exact = position.run, position.number, position.exact
        self._was_missing = self._told_of_gap = False
        self._tokens = 0
        self._seq: int | None = None
        self._state: Any = None
        self._status: dict[str, Any] | None = None
        self._commits: Mapping[int, tuple[str, int | None]] | None = None
        self._last_polled: tuple[str, float] | None = None
        self._loaded: tuple[Head | None, int] | None = None  # the log's head just before the last load, and its seq
        self._running = trio.CancelScope()

    def end(self, last: dict[str, Any]) -> None:
        self.outbox.close(last)
        self._running.cancel()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """It has started once it is listening, so a client that has the headers misses nothing of its next run."""
        self._starting: trio.TaskStatus[None] | None = task_status
        try:
            with self._running:
                while not await self._listen():
                    await self.outbox.wait_until_not_full()
                    self._status, self._told_of_gap = None, False
                    self._send_gap()
                    seq = self._since if self._seq is None else self._seq
                    self._opened_at = Position(seq=seq, run=self._run, number=self._number, exact=self._is_exact)
                self.end(CLOSING)
        except Exception as error:
            if self._starting is not None:
                raise first_error(error) from None
            self.end({"type": "error", **refusal_for(first_error(error), self._host.store, self._graph).body})
        finally:
            self.ended.set()
        self._started()

    def _started(self) -> None:
        if self._starting is not None:
            self._starting.started()
            self._starting = None

    async def _listen(self) -> bool:
        """Serve from one tail. Returns whether the host has closed, and not just left the client behind."""
        closed = False
        try:
            async with open_tail(self._host, self.thread.id, self._opened_at) as self._tail:
                await self._open()
                await self._relay(self._tail)
                closed = not self._tail.is_dropped
        except* (_Stalled, ag.Lagged):
            pass
        return closed

    async def _open(self) -> None:
        """Send what the client has missed. `_commits` is set only meanwhile."""
        missed = self._tail.take_missed()
        now = await (self._begin() if self._seq is None else self._load())
        self._started()
        if now is not None:
            missed = _checked(missed, now, is_back=self._opened_at.seq is not None)
            self._commits, self._is_exact = missed.commits, missed.is_exact
            if missed.has_gap:
                self._send_gap()
            if now.seq < (self._seq or 0):  # It was made anew, and its turns must not be shown beside the old state.
                await self._send_snapshot(now, reset=True)
            await self._replay(deque(missed.entries))
            if not self._is_exact:
                (self._run, self._number), self._is_exact = missed.newest, True
            if now.status == "running" or self._all_ids:  # A status then marks the end of what was missed.
                self._status = None
            await self._sync_to(now)
        self._is_exact, self._commits = True, None

    async def _replay(self, entries: deque[Entry]) -> None:
        """One follower gives all the changes between these entries, since each new one replays the thread."""
        if entries and entries[-1].seq > (self._seq or 0):
            with suppress(_Rewritten):  # `_take` then meets it too, and sends a reset.
                async with self._follow() as changes:
                    while entries:
                        await self._send_changes(changes, entries[0].seq)
                        await self._take(entries.popleft(), replayed=not self._is_exact)
        for entry in entries:
            await self._take(entry, replayed=not self._is_exact)

    async def _relay(self, tail: Tail) -> None:
        entries, quiet_after = tail.entries, _SOON_SECONDS
        while entries or not (tail.is_closed or tail.is_dropped):
            if not entries:
                tokens = self._tokens
                with trio.move_on_after(quiet_after):
                    await tail.wait_with(self._send_text)
                if not entries and tokens == self._tokens:
                    await self._watch_while_quiet()
                quiet_after = _SILENCE_SECONDS
            while entries:
                if not self._send_token(entry := entries[0]):
                    await self._take(entry)
                entries.popleft()
                quiet_after = _SOON_SECONDS if type(entry.event) is ag.RunFinished else _SILENCE_SECONDS

    def _send_text(self, entry: Entry) -> bool:
        """This runs within the node's `emit`, so it takes only text, which cannot fail to be encoded."""
        return type(entry.event) is ag.Emitted and type(entry.event.data) is str and self._send_token(entry)

    def _send_token(self, entry: Entry) -> bool:
        """What `_take` does for most entries, if that needs no waiting."""
        event = entry.event
        if type(event) is not ag.Emitted or self._seq is None or self._seq < entry.seq or self.outbox.is_full:
            return False
        self._tokens += 1
        if not (entry.number and self._opened_at.covers(entry)):
            self.outbox.put_emitted(event, self._move_to(entry), entry.time)
        return True

    async def _take(self, entry: Entry, *, replayed: bool = False) -> None:
        event = entry.event
        if self._seq is None:
            await self._begin()
        elif isinstance(event, ag.RunStarted):
            await self._info()
        if self._seq is None or (entry.number and self._opened_at.covers(entry)):
            return
        try:
            if isinstance(event, ag.Change) and not event.path:
                await self._catch_up(event.seq - 1)
                await self._send_change(event, entry.time)
                return
            await self._catch_up(entry.seq)
        except _Rewritten:
            await self._sync(reset=True)
            if isinstance(event, ag.Change) and not event.path:
                return
        await self._wait_for_client()
        data = _GAP if isinstance(event, ag.Gap) else self._graph.exposure.event(event)
        data = {name: value for name, value in data.items() if name != "id"}
        if isinstance(event, ag.Change):
            data["type"] = "subgraph_change"
        self.outbox.put({**data, "replayed": True} if replayed else data, id=self._move_to(entry), at=entry.time)

    def _move_to(self, entry: Entry) -> str | None:
        """Note that the client has a turn event, and return its id."""
        if not entry.number:
            return None
        self._run, self._number = entry.run, entry.number
        return self._id()

    def _id(self) -> str | None:
        return event_id(self._seq or 0, self._run, self._number, self._is_exact) if self._all_ids else None

    def _send_gap(self) -> None:
        """Once is enough for all that was lost before one tail."""
        if not self._told_of_gap:
            self._told_of_gap = True
            self.outbox.put(_GAP)

    def _runs_here(self) -> bool:
        return isinstance(self._host, ag.Host) and self._host.get(self.thread.id) is not None

    async def _let_tail_reach(self, seq: int) -> None:
        """If the tail will bring the changes up to `seq`, take them from there, with the turn events between them."""
        tail, deadline = self._tail, trio.current_time() + _ORDER_SECONDS
        while self._seq is not None and self._seq < seq:
            if not tail.entries and (self._is_fleet or self._runs_here()):
                with trio.move_on_at(deadline):
                    await tail.wait()
            if not tail.entries:
                return
            await self._take(tail.entries[0])
            tail.entries.popleft()

    async def _watch_while_quiet(self) -> None:
        async def watch() -> None:
            while True:
                # While a run in this host holds the thread, nobody else can write.
                while self._seq is not None and self._runs_here():
                    await trio.sleep(_SILENCE_SECONDS)
                while self._seq is None:
                    await trio.sleep(_POLL_SECONDS if self._is_fleet else _POLL_SECONDS / 4)
                    await self._sync()
                try:
                    await (self._poll() if self._is_fleet else self._watch())
                except _Rewritten:
                    await self._sync(reset=True)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            await self._tail.wait()
            nursery.cancel_scope.cancel()

    async def _poll(self) -> None:
        await self._check_status()
        await trio.sleep(_POLL_SECONDS)

    async def _check_status(self) -> None:
        """A status changes with no commit, so it is polled."""
        if (info := await self._info()) is not None and (info.status, info.updated) != self._last_polled:
            await self._sync()

    async def _watch(self) -> None:
        """Send what others write."""
        await self._poll_until_written()
        async with self._follow() as changes:
            poll_at = -math.inf
            while True:
                change = None
                with trio.move_on_at(poll_at):
                    change = await anext(changes)
                if change is not None:
                    await self._let_tail_reach(change.seq)
                    await self._send_change(change)
                    poll_at = min(poll_at, trio.current_time() + _SOON_SECONDS)
                    continue
                await self._check_status()
                poll_at = trio.current_time() + _POLL_SECONDS

    async def _poll_until_written(self) -> None:
        """Following replays the thread. Put that off while its log is as it was when the client's state was loaded."""
        if self._loaded is None or (was := self._loaded[0]) is None or self._loaded[1] != self._seq:
            return
        backend = ref_in(self._host.store, self.thread.id).backend
        while (head := await backend.head(self.thread.id)) and (head.end, head.summary) == (was.end, was.summary):
            await self._check_status()
            await backend.wait(self.thread.id, head.end, _POLL_SECONDS)

    @asynccontextmanager
    async def _follow(self) -> AsyncIterator[AsyncIterator[ag.Change[Any]]]:
        try:
            async with AsyncExitStack() as stack:
                try:
                    changes = await stack.enter_async_context(self.thread.follow(since=self._seq))
                except ValueError:  # the thread is shorter than it was
                    raise _Rewritten from None
                if changes.state is None or not self._has(changes.state):
                    raise _Rewritten
                yield changes
        except (ag.Lagged, ag.ThreadNotFound):
            raise _Rewritten from None

    async def _info(self) -> ag.ThreadInfo | None:
        """The thread, if it exists. Raises if it is another graph's, and ends the stream if it has gone."""
        info = await self._graph.find(self.thread)
        if info is None and self._seq is not None:
            self.end(DELETED)
            await trio.lowlevel.checkpoint()
        return info

    async def _load(self) -> ag.Snapshot[Any] | None:
        while await self._info() is not None:
            with suppress(ag.ThreadNotFound):
                head = await ref_in(self._host.store, self.thread.id).backend.head(self.thread.id)
                now = await self.thread.load()
                self._loaded = (head, now.seq)
                return now
        self._was_missing = True
        return None

    async def _begin(self) -> ag.Snapshot[Any] | None:
        """Send the first snapshot, if the thread exists. Returns the thread as it is now."""
        if (now := await self._load()) is None:
            return None
        at = 0 if self._was_missing else self._since
        try:
            then = now if at in (None, now.seq) else await self.thread.load(at=at)
        except (ValueError, ag.ThreadNotFound):
            await self._send_snapshot(now, reset=True)
        else:
            # A client may stop reading at any other status, and would miss the changes that follow.
            first = then if then is now else attrs.evolve(then, status="running", interrupts=())
            await self._send_snapshot(first, reset=self._was_missing and bool(self._since))
        return now

    async def _sync(self, *, reset: bool = False) -> None:
        """Bring the client to where the journal is now, with the status there."""
        if (now := await (self._begin() if self._seq is None else self._load())) is not None:
            await self._sync_to(now, reset=reset)

    async def _sync_to(self, now: ag.Snapshot[Any], *, reset: bool = False) -> None:
        try:
            if reset or self._seq is None or now.seq < self._seq:
                raise _Rewritten
            await self._let_tail_reach(now.seq)
            await self._catch_up(now.seq)
        except _Rewritten:
            await self._send_snapshot(now, reset=True)
        await self._wait_for_client()
        self._last_polled = (now.status, now.updated)
        if (status := status_json(now)) != self._status:
            self._status = status
            self.outbox.put({"type": "status", **status}, id=self._id())

    async def _catch_up(self, seq: int) -> None:
        if self._seq is not None and self._seq < seq:
            async with self._follow() as changes:
                await self._send_changes(changes, seq)

    async def _send_changes(self, changes: AsyncIterator[ag.Change[Any]], until: int) -> None:
        while self._seq is not None and self._seq < until:
            await self._send_change(self._with_its_turn(await anext(changes)))

    def _with_its_turn(self, change: ag.Change[Any]) -> ag.Change[Any]:
        """The journal does not name a change's turn. If the backlog cannot either, that turn's events are gone."""
        if self._commits is None or change.node in (ag.START, ag.END):
            return change
        if change.seq not in self._commits:
            self._send_gap()
            return change
        turn, attempt = self._commits[change.seq]
        return attrs.evolve(change, turn=turn, attempt=attempt)

    async def _send_snapshot(self, snapshot: ag.Snapshot[Any], *, reset: bool = False) -> None:
        await self._wait_for_client()
        self._seq, self._state, self._status = snapshot.seq, snapshot.state, status_json(snapshot)
        # An EventSource comes back with the last id that it saw, even if no change has followed the snapshot.
        id = event_id(snapshot.seq, "", 0, False) if self._all_ids else snapshot.seq
        data = {"type": "snapshot", **snapshot_json(self._graph, snapshot), "reset": reset}
        self.outbox.put(data, id=id if reset or self._since is None else None)
        if reset:  # The position that the client came with was one in another history.
            self._opened_at = Position()

    async def _send_change(self, change: ag.Change[Any], at: float | None = None) -> None:
        await self._wait_for_client()
        if self._seq is None or change.seq <= self._seq:
            return
        if change.seq != self._seq + 1 or not self._has(change.before):
            raise _Rewritten
        self._seq, self._state = change.seq, change.after
        data = self._graph.exposure.event(change)
        del data["id"]
        self.outbox.put(data, id=change.seq, at=at)

    def _has(self, state: Any) -> bool:
        """Whether the client has this state. Only a switch between sources costs a comparison."""
        return state is self._state or bool(to_json(state) == to_json(self._state))

    async def _wait_for_client(self) -> None:
        if self.outbox.is_full:
            with trio.move_on_after(_STALL_SECONDS):
                await self.outbox.wait_until_not_full()
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.outbox.is_full:
            raise _Stalled
