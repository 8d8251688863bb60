"""A thread's live events, from any kind of host. Every route that streams begins here."""

import time
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Protocol, runtime_checkable

import trio

import actorgraph as ag
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._host.backlog import Entry, Missed, Position
from actorgraph._host.host import live_threads_of
from actorgraph._host.tails import Tail
from actorgraph.server._hosts import RunHost


@runtime_checkable
class Fleet(Protocol):
    """A fleet's client. Its tails bring every change of the thread, whoever made it."""

    def _tail(self, thread: str, position: Position) -> AbstractAsyncContextManager[Tail]: ...


def keep_turn_events(host: RunHost) -> None:
    """Have a host keep what its turns emit from now on, for clients that come later. A fleet always does."""
    if isinstance(host, ag.Host):
        live_threads_of(host)


@asynccontextmanager
async def open_tail(host: RunHost, thread: str, position: Position | None = None) -> AsyncIterator[Tail]:
    """As `host.events(thread)`, but through a fleet too it has tokens and turn events.

    The tail's `missed` has those from before it was opened that a client at `position` lacks. With no position,
    those are the events of the turns that are running.
    """
    position = position or Position()
    if isinstance(host, ag.Host):
        with live_threads_of(host).tail(thread, position) as tail:
            yield tail
    elif isinstance(host, Fleet):
        async with host._tail(thread, position) as tail:
            yield tail
    else:
        with ungrouped():
            async with host.events(thread) as events, trio.open_nursery() as nursery:
                tail = Tail(Missed())
                nursery.start_soon(_fill, tail, events)
                yield tail
                nursery.cancel_scope.cancel()


def running_turns_so_far(tail: Tail) -> list[ag.Event]:
    """What a new tail has missed of the turns that still run. Nothing, if a part is gone."""
    missed = tail.take_missed()
    events = [entry.event for entry in (*missed.entries, *tail.entries)]
    ended = {event.turn for event in events if isinstance(event, ag.TurnFinished)}
    earlier = [] if missed.has_gap else events[: len(missed.entries)]
    return [event for event in earlier if event.turn not in ended and not isinstance(event, ag.Change)]


async def _fill(tail: Tail, events: AsyncIterable[ag.Event]) -> None:
    with suppress(ag.Lagged):
        async for event in events:
            tail.put(Entry(event, 0, time.time()))
            if tail.is_behind:
                await trio.lowlevel.checkpoint()
            if tail.is_behind:
                break
        else:
            tail.close()
            return
    tail.drop()
