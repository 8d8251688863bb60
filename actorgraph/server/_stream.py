"""One client's stream of a thread.

The client is at a `seq`, with a state. A change is sent only if it is the next one and starts from that state;
where no such change can be had, a new snapshot is. The host's events are the quick source. The journal fills what
they leave out, and is watched whenever they fall silent, as another process may be writing.

The task that reads the host and the task that watches the journal never work at once: the first cancels the second,
and each changes the client's position only straight after `_wait_for_client`, where that cancellation lands.
"""

import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

import attrs
import trio

import actorgraph as ag
from actorgraph._actors.exception_groups import first_error
from actorgraph._values.json_view import to_json
from actorgraph.server._hosts import RunHost
from actorgraph.server._replies import dumps, refusal_for, snapshot_json, status_json
from actorgraph.server._served import ServedGraph

_FULL_BYTES = 2**18
_STALL_SECONDS = 1.0
_POLL_SECONDS = 1.0
_TIMED_EVENTS = 256
_SOON_SECONDS = 0.1
# How long the host's events may be silent in the middle of a run before the journal is asked.
_SILENCE_SECONDS = 2.0

CLOSING = {"type": "closing"}
DELETED = {"type": "deleted"}


class _Stalled(Exception):
    """The client has stopped reading, so its subscription is dropped until it reads again."""


class _Rewritten(Exception):
    """The thread's changes do not lead on from what the client has."""


class _TimedEvents:
    """The host's events with their times of arrival, noted by a separate task so that store reads add no delay."""

    def __init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[tuple[ag.Event, float]](_TIMED_EVENTS)

    async def fill(self, live: AsyncIterable[ag.Event]) -> None:
        async for event in live:
            timed = (event, time.time())
            try:
                self._send.send_nowait(timed)
            except trio.WouldBlock:
                await self._send.send(timed)
        self._send.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[ag.Event, float]:
        try:
            # Without yielding, as a node that emits in a tight loop does not yield either.
            return self._receive.receive_nowait()
        except (trio.WouldBlock, trio.EndOfChannel):
            return await anext(self._receive)


class _Outbox:
    """The frames that wait for one client. `put` never waits, so call `wait_until_not_full` first."""

    def __init__(self) -> None:
        # A comment, so that proxies pass the headers on while there is nothing else to send.
        self._data = bytearray(b": open\n\n")
        self._closed = False
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def is_full(self) -> bool:
        return len(self._data) >= _FULL_BYTES

    async def wait_until_not_full(self) -> None:
        while self.is_full:
            await self._changed.park()

    def put(self, event: Mapping[str, Any], *, seq: int | None = None, at: float | None = None) -> None:
        if not self._closed:
            data = dumps({**event, "time": at or time.time()})
            id = b"" if seq is None else b"id: %d\n" % seq
            self._data += b"event: %b\n%bdata: %b\n\n" % (event["type"].encode(), id, data)
            self._changed.unpark_all()

    def close(self, last: Mapping[str, Any]) -> None:
        self.put(last)
        self._closed = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._data:
            if self._closed:
                raise StopAsyncIteration
            await self._changed.park()
        data, self._data = bytes(self._data), bytearray()
        self._changed.unpark_all()
        return data


class Stream:
    """`run` fills `outbox`, and closes it with an event that says why."""

    def __init__(self, host: RunHost, graph: ServedGraph, thread: ag.Thread[Any], since: int | None) -> None:
        self.outbox = _Outbox()
        self.thread = thread
        self.ended = trio.Event()
        self._host, self._graph, self._since = host, graph, since
        self._was_missing = False
        self._seq: int | None = None
        self._state: Any = None
        self._status: dict[str, Any] | None = None
        self._last_polled: tuple[str, float] | None = None
        self._quiet_at = 0.0
        self._running, self._waiting, self._watching = trio.CancelScope(), trio.CancelScope(), trio.CancelScope()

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
                    self.outbox.put({"type": "gap"})
                    self._status = None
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
        """Serve from one subscription. Returns whether the host has closed, and not just left the client behind."""
        closed = False
        try:
            async with self._host.events(self.thread.id) as live, trio.open_nursery() as nursery:
                arrivals = _TimedEvents()
                nursery.start_soon(arrivals.fill, live)
                await self._sync()
                await self._relay(arrivals)
                closed = True
        except* (_Stalled, ag.Lagged):
            pass
        return closed

    async def _relay(self, live: _TimedEvents) -> None:
        async with trio.open_nursery() as nursery:
            self._watch_after(_SOON_SECONDS)
            nursery.start_soon(self._watch_when_quiet)
            async for event, at in live:
                self._watching.cancel()
                self._watch_after(math.inf)
                await self._take(event, at)
                self._watch_after(_SOON_SECONDS if isinstance(event, ag.RunFinished) else _SILENCE_SECONDS)
            nursery.cancel_scope.cancel()

    async def _take(self, event: ag.Event, at: float) -> None:
        if self._seq is None:
            await self._begin()
        elif isinstance(event, ag.RunStarted):
            await self._info()
        if self._seq is None:
            return
        if not isinstance(event, ag.Change) or event.path:
            await self._wait_for_client()
            data = self._graph.exposure.event(event)
            data.pop("id", None)
            self.outbox.put({**data, "type": "subgraph_change"} if isinstance(event, ag.Change) else data, at=at)
            return
        try:
            await self._catch_up(event.seq - 1)
            await self._send_change(event, at)
        except _Rewritten:
            await self._sync(reset=True)

    def _watch_after(self, seconds: float) -> None:
        self._waiting.deadline = self._quiet_at = trio.current_time() + seconds

    async def _quiet(self) -> None:
        while True:
            if trio.current_time() >= self._quiet_at:
                # While a run in this host holds the thread, nobody else can write.
                if not (isinstance(self._host, ag.Host) and self._host.get(self.thread.id) and self._seq is not None):
                    return
                self._watch_after(_SILENCE_SECONDS)
            with trio.CancelScope(deadline=self._quiet_at) as self._waiting:
                await trio.sleep_forever()

    async def _watch_when_quiet(self) -> None:
        while True:
            await self._quiet()
            with trio.CancelScope() as self._watching:
                while self._seq is None:
                    await trio.sleep(_POLL_SECONDS / 4)
                    await self._sync()
                try:
                    await self._watch()
                except _Rewritten:
                    await self._sync(reset=True)

    async def _watch(self) -> None:
        """Send what others write. A status changes with no commit, so that is polled."""
        async with self._follow() as changes:
            poll_at = -math.inf
            while True:
                change = None
                with trio.move_on_at(poll_at):
                    change = await anext(changes)
                if change is not None:
                    await self._send_change(change)
                    poll_at = min(poll_at, trio.current_time() + _SOON_SECONDS)
                    continue
                if (info := await self._info()) is not None and (info.status, info.updated) != self._last_polled:
                    await self._sync()
                poll_at = trio.current_time() + _POLL_SECONDS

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
                return await self.thread.load()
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
        now = await (self._begin() if self._seq is None else self._load())
        self._started()
        if now is None:
            return
        try:
            if reset or self._seq is None or now.seq < self._seq:
                raise _Rewritten
            await self._catch_up(now.seq)
        except _Rewritten:
            await self._send_snapshot(now, reset=True)
        await self._wait_for_client()
        self._last_polled = (now.status, now.updated)
        if (status := status_json(now)) != self._status:
            self._status = status
            self.outbox.put({"type": "status", **status})

    async def _catch_up(self, seq: int) -> None:
        if self._seq is not None and self._seq < seq:
            async with self._follow() as changes:
                while self._seq < seq:
                    await self._send_change(await anext(changes))

    async def _send_snapshot(self, snapshot: ag.Snapshot[Any], *, reset: bool = False) -> None:
        await self._wait_for_client()
        self._seq, self._state, self._status = snapshot.seq, snapshot.state, status_json(snapshot)
        # An EventSource comes back with the last id that it saw, even if no change has followed the snapshot.
        seq = snapshot.seq if reset or self._since is None else None
        self.outbox.put({"type": "snapshot", **snapshot_json(self._graph, snapshot), "reset": reset}, seq=seq)

    async def _send_change(self, change: ag.Change[Any], at: float | None = None) -> None:
        await self._wait_for_client()
        if self._seq is None or change.seq <= self._seq:
            return
        if change.seq != self._seq + 1 or not self._has(change.before):
            raise _Rewritten
        self._seq, self._state = change.seq, change.after
        data = self._graph.exposure.event(change)
        del data["id"]
        self.outbox.put(data, seq=change.seq, at=at)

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
