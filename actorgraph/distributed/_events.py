"""A thread's events, from any process: its journal's changes and its workers' notes, merged by `seq`."""

import math
from functools import partial
from typing import Any, Self

import attrs
import trio

import actorgraph as ag
from actorgraph._bridge.entry import Bridged
from actorgraph.distributed import _internals as internals
from actorgraph.distributed import _wire as wire
from actorgraph.distributed._logs import Note, Notes, first_of
from actorgraph.distributed._relay import Pointer

_WAIT_SECONDS = 30.0


@attrs.frozen(kw_only=True)
class Relayed(ag.Event):
    """Tells where the current run's turn events are relayed, and at the run's end also how many there were."""

    type = "relayed"

    pointer: Pointer


class Events(Bridged):
    """Use it as `async with` around `async for`. It starts at `async with`, and ends when the client closes.

    It reads only as fast as the caller does, holds no nursery or cancel scope, and cancelling a wait loses nothing.
    """

    def __init__(self, thread: ag.StoredThread[Any], notes: Notes, closed: trio.Event) -> None:
        self._thread, self._notes, self._closed = thread, notes, closed
        self._change: ag.Change[Any] | None = None
        self._notes_read = False
        self._id = self._seq = 0

    async def __aenter__(self) -> Self:
        await self._notes.seek()
        self._changes = await self._thread.follow().__aenter__()
        self._seq = internals.seq_of(self._changes)
        self.state: Any = self._changes.state
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._changes.__aexit__()
        self._closed = trio.Event()
        self._closed.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ag.Event:
        await trio.lowlevel.checkpoint()
        notes = self._notes
        while not self._closed.is_set():
            if (event := self._take()) is not None:
                self._id += 1
                return attrs.evolve(event, id=self._id)
            if self._change is not None and not self._notes_read:
                # A note that belongs before this change is stored by now, unless the cursor shows an intent.
                self._notes_read = not await notes.read()
                continue
            waits = [self._closed.wait] if self._change is not None else [self._closed.wait, self._pull]
            await first_of(*waits, partial(notes.wait, notes.position, _WAIT_SECONDS))
            if self._change is None or self._notes_read:
                await notes.read()
        raise StopAsyncIteration

    async def _pull(self) -> None:
        self._change, self._notes_read = await anext(self._changes), False

    def _event_of(self, note: Note) -> ag.Event | None:
        return _event_of(note)

    def _take(self) -> ag.Event | None:
        unread, change = self._notes.unread, self._change
        while unread and unread[0].get("seq", 0) <= self._seq:
            if (event := self._event_of(unread.popleft())) is not None:
                return event
        intent = self._notes.cursor.intent
        known_until = math.inf if intent is None else intent["seq"] or 0
        if change is None or not (unread or (self._notes_read and change.seq <= known_until)):
            return None
        self._change, self._seq = None, change.seq
        return change


class EventsWithPointers(Events):
    """Also gives `Relayed` events."""

    def starting_point(self) -> tuple[int, Pointer | None]:
        """Straight after `async with`: the thread's `seq`, and where its current or last run is relayed."""
        return self._seq, None if self.state is None else self._notes.pointer

    async def is_deleted(self) -> bool:
        """Whether the thread is gone. Its notes go on regardless, with those of the next thread that has its id."""
        return await internals.is_deleted(self._changes)

    def _event_of(self, note: Note) -> ag.Event | None:
        return Relayed(pointer=Pointer(*note["pointer"])) if note["type"] == "relayed" else _event_of(note)


def _event_of(note: Note) -> ag.Event | None:
    if note["type"] == "started":
        return ag.RunStarted(run_id=note["run"])
    if note["type"] == "question":
        question = wire.load_question(None, note["question"])
        return ag.Interrupted(node=question.node, path=question.path, question=question)
    if note["type"] != "finished":
        return None
    error = wire.load_error(note["error"]) if "error" in note else None
    text = None if error is None else f"{type(error).__name__}: {error}"
    return ag.RunFinished(run_id=note["run"], status=note["status"], error=text)
