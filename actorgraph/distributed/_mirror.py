"""A front end's copy of a thread's live events, shared by all of its clients that stream the thread.

Changes, questions and the beginning and end of runs come from `Events`, and turn events from the run's relay. Both
come in order, and the relay marks the place of each change. So a turn event waits for the change before it, and a
change, or the end of a run, for the turn events before it. That wait is short, since the worker may be dead.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import attrs
import trio

import actorgraph as ag
from actorgraph.distributed._events import EventsWithPointers, Relayed
from actorgraph.distributed._internals import Entry, LiveThread, LiveThreads, Position, Tail, first_error, tails
from actorgraph.distributed._relay import Committed, Pointer
from actorgraph.distributed._relay_reader import FollowedRun, RelayReaders

_PATIENCE_SECONDS = 1.0
# What has not come by the end of a run is lost, and its worker was alive just now, so this wait is longer.
_TIMES_AS_PATIENT_AT_THE_END = 10


class _Mirror:
    """Fills one `LiveThread`. It is `ready` once it has caught up, or has met an `error` on the way there."""

    def __init__(self, live: LiveThread, events: EventsWithPointers, readers: RelayReaders) -> None:
        self.ready = trio.Event()
        self.scope = trio.CancelScope()
        self.error: BaseException | None = None
        self._live, self._events, self._readers = live, events, readers
        self._run: FollowedRun | None = None
        self._seq = self._awaited = self._count = 0
        self._is_late = self._is_joining = False
        self._moved = trio.lowlevel.ParkingLot()
        self._reading = trio.CancelScope()

    async def fill(self) -> None:
        try:
            async with self._events as events:
                self._seq, pointer = events.starting_point()
                if pointer is not None:
                    await self._follow(pointer, is_history=True)
                self.ready.set()
                while True:
                    # Cancelling the wait has it read the store at once, which the relay has shown to have a change.
                    with trio.CancelScope() as self._reading:
                        event = await anext(events)
                    if self._reading.cancelled_caught:
                        continue
                    if isinstance(event, ag.RunStarted) and await self.is_deleted():
                        return
                    await self._take(event)
        except StopAsyncIteration:
            pass
        except Exception as error:
            if not self.ready.is_set():  # After that, its readers only open a new mirror.
                self.error = first_error(error)
        finally:
            self._leave()
            self.ready.set()

    async def is_deleted(self) -> bool:
        """Whether another process has deleted the thread. What it has is then not for a new thread with that id."""
        return await self._events.is_deleted()

    async def _take(self, event: ag.Event) -> None:
        if isinstance(event, Relayed):
            await self._follow(event.pointer)
            return
        if isinstance(event, ag.Change):
            if (run := self._run) is not None and not self._is_late:
                # Once the relay has been too late, no change waits for it until it has brought something.
                self._is_late = not await self._wait_until(lambda: bool(run.entries), _PATIENCE_SECONDS)
            mark = self._run.entries[0] if self._run and self._run.entries else None
            if mark is not None and isinstance(mark.event, Committed) and mark.seq == event.seq:
                event = attrs.evolve(event, turn=mark.event.turn, attempt=mark.event.attempt)
            self._seq = event.seq
        elif isinstance(event, ag.RunFinished) and self._run is not None:  # Its worker died.
            self._abandon()
        self._live.add(Entry(event, self._seq, time.time()))
        self._pass_on()

    async def _follow(self, pointer: Pointer, *, is_history: bool = False) -> None:
        if self._run is None or self._run.pointer.run != pointer.run:
            if self._run is not None:
                self._abandon()
            self._run, self._count, self._is_late = FollowedRun(pointer, self._pass_on), 0, False
            self._is_joining = True
            await self._readers.join(self._run)
            self._is_joining = False
            self._pass_on()
        if (count := pointer.total) is not None:
            seconds = _PATIENCE_SECONDS * (1 if is_history else _TIMES_AS_PATIENT_AT_THE_END)
            is_long_gone = is_history and not self._count
            if not (is_long_gone or await self._wait_until(lambda: self._count >= count, seconds)):
                self._abandon()
            self._leave()

    async def _wait_until(self, is_reached: Callable[[], bool], seconds: float) -> bool:
        with trio.move_on_after(seconds):
            while not is_reached():
                await self._moved.park()
        return is_reached()

    def _pass_on(self) -> None:
        """Pass on the relay's entries, up to the first that must wait for a change."""
        if self._run is None or self._is_joining or not (entries := self._run.entries):
            return
        self._is_late = False
        self._live.drop_slow_tails()
        while entries and entries[0].seq <= self._seq:
            if (entry := entries.popleft()).number:
                self._count = entry.number
                if entry.seq < self._seq and self.ready.is_set():  # A client that has the change may still lack it.
                    entry = entry._replace(seq=self._seq)
                self._live.add(entry)
            else:
                self._live.note_commit(entry)
        if entries and entries[0].seq > self._awaited:
            self._awaited = entries[0].seq
            self._reading.cancel()
        self._moved.unpark_all()

    def _abandon(self) -> None:
        """The rest of the run's turn events will not come."""
        self._leave()
        self._live.add(Entry(ag.Gap(count=1), self._seq, time.time()))

    def _leave(self) -> None:
        if self._run is not None:
            self._readers.leave(self._run)
            self._live.end_run()
            self._run = None


class Mirrors:
    """A client's mirrors. Each outlives its last reader for a while, since that one may only be reconnecting."""

    def __init__(
        self, events: Callable[[str], EventsWithPointers], readers: RelayReaders, nursery: trio.Nursery
    ) -> None:
        self._events, self._readers, self._nursery = events, readers, nursery
        self._threads = LiveThreads(nursery.start_soon)
        self._mirrors: dict[str, _Mirror] = {}
        self._is_closed = False

    @asynccontextmanager
    async def tail(self, thread: str, position: Position) -> AsyncIterator[Tail]:
        live = self._threads.acquire(thread)
        try:
            while not self._is_closed:
                if is_new := thread not in self._mirrors:
                    self._mirrors[thread] = _Mirror(live, self._events(thread), self._readers)
                    self._nursery.start_soon(self._keep, thread, live, self._mirrors[thread], name="actorgraph mirror")
                mirror = self._mirrors[thread]
                await mirror.ready.wait()
                if mirror.error is not None:
                    raise mirror.error
                if not (is_new or mirror.scope.cancel_called) and await mirror.is_deleted():
                    mirror.scope.cancel()
                if not mirror.scope.cancel_called:
                    break
                await trio.lowlevel.checkpoint()
            with self._threads.tail(thread, position) as tail:
                yield tail
        finally:
            live.release()

    async def _keep(self, thread: str, live: LiveThread, mirror: _Mirror) -> None:
        async def end_when_unused() -> None:
            while live.users or trio.current_time() < live.used_at + tails.KEPT_SECONDS:
                await trio.sleep(tails.KEPT_SECONDS / 10)
            mirror.scope.cancel()

        try:
            with mirror.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(end_when_unused)
                    await mirror.fill()
                    mirror.scope.cancel()
        finally:
            del self._mirrors[thread]
            live.restart()

    def forget(self, thread: str) -> None:
        """The thread is deleted."""
        if (mirror := self._mirrors.get(thread)) is not None:
            mirror.scope.cancel()

    def close(self) -> None:
        self._is_closed = True
        self._threads.close()
        self._nursery.cancel_scope.cancel()
