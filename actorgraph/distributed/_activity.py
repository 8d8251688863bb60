"""What Temporal's activity does: hold one thread and serve its requests, or give up after too many failed attempts.

The worker keeps one lease across all of the thread's runs, so no other process can write between a check and an action.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, cast

import attrs
import trio

import actorgraph as ag
from actorgraph.distributed import _wire as wire
from actorgraph.distributed._internals import (
    SIGNALS,
    Inbox,
    ThreadRef,
    acquire_lease,
    find_flagged,
    first_error,
    leave_waking_to_others,
    now,
    release_lease,
    ungrouped,
    warn,
)
from actorgraph.distributed._logs import Notes, NoteWriter, Request, Requests
from actorgraph.distributed._processor import RequestProcessor, forget_key
from actorgraph.distributed._relay import Relay
from actorgraph.stores import Backend, Lease

# Temporal's retries spread these over about a minute, and over the workers: during a deploy, only some may fit.
MOST_FAILURES = 20


@attrs.frozen
class WorkerContext:
    """What one worker gives to all its threads."""

    apps: Mapping[str, ag.App[Any]]
    backend: Backend
    deps: Any
    lease: float
    max_update_bytes: int
    draining: trio.Event
    redact: Callable[[str], str] | None
    relay: Relay

    def inbox(self, thread: str) -> Inbox:
        return Inbox(ThreadRef(self.backend, thread, self.lease, self.max_update_bytes))


class _SharedLeaseBackend:
    """A backend on which every run of the thread gets the one lease that the worker holds."""

    def __init__(self, backend: Backend, thread: str, lease: Lease) -> None:
        self._backend, self._thread, self._lease = backend, thread, lease

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def acquire(self, thread: str, seconds: float) -> Lease:
        return self._lease if thread == self._thread else await self._backend.acquire(thread, seconds)

    async def renew(self, thread: str, lease: Lease, seconds: float) -> None:
        if thread != self._thread:
            await self._backend.renew(thread, lease, seconds)

    async def release(self, thread: str, lease: Lease) -> None:
        if thread != self._thread:
            await self._backend.release(thread, lease)


async def host_thread(context: WorkerContext, thread: str) -> float | None:
    """Return once the thread has no work and no request, with the seconds until it is due if it has a timer.

    After any error, another attempt can take over.
    """
    requests, inbox = Requests(context.backend, thread), context.inbox(thread)
    is_served = await _is_served(Notes(context.backend, thread), requests)
    while not is_served or (seconds := await _seconds_until_due(inbox)) == 0:
        notes = NoteWriter(context.backend, thread, context.redact)
        gave_up = await _hold(context, thread, requests, notes)
        # Only now, so that whoever hears that the run is over finds the thread free.
        await notes.flush()
        if (is_served := await requests.close(notes.cursor)) and gave_up:
            return None
    return seconds


async def _hold(context: WorkerContext, thread: str, requests: Requests, notes: NoteWriter) -> bool:
    """Serve the thread under its lease. Returns whether the fleet gave up on it."""
    lease = await acquire_lease(context.backend, thread, context.lease)
    try:
        await notes.open()
        # Fails if this process was frozen since it took the lease, and another worker has taken over.
        await context.backend.renew(thread, lease, context.lease)
        try:
            await _serve(context, thread, lease, requests, notes)
        except Exception as error:
            cause = first_error(error)
            if context.draining.is_set() or not await _count_failure(context.inbox(thread), cause, requests, notes):
                raise
            warn("thread given up", thread_id=thread, error=type(cause).__name__)
            return True
        return False
    finally:
        await release_lease(context.backend, thread, lease)


async def _seconds_until_due(inbox: Inbox) -> float | None:
    """0 if the thread should be woken now. So too if it cannot be read, so that the failed attempt is counted."""
    try:
        if (summary := await inbox.thread_summary()) is None or summary.status != "paused" or summary.new_fork:
            return None
        if summary.awaits:
            # A client wakes the workflow and then stores its signal, both under this lock.
            async with inbox.signals.locked():
                if await inbox.should_wake(summary):
                    return 0
    except ag.StoreError:
        return 0
    return None if summary.due is None else max(summary.due - now(), 0)


async def wake_signalled(context: WorkerContext, wake: Callable[[str], Awaitable[None]]) -> None:
    """Twice per lease, wake the fleet's threads whose signal was stored by somebody who had only the store."""

    async def check(inbox: Inbox) -> None:
        if (summary := await inbox.thread_summary()) is None or not await inbox.should_wake(summary):
            await inbox.tidy_signals()
        elif await Notes(context.backend, inbox.ref.id).end():
            await wake(inbox.ref.id)

    while True:
        await trio.sleep(context.lease / 2)
        for graph in context.apps:
            try:
                for thread in await find_flagged(context.backend, SIGNALS, graph):
                    with suppress(ag.StoreError):  # so that a damaged thread does not hide the others
                        await check(context.inbox(thread))
            except Exception as error:  # As in an activity, a fault must not end the worker and all its runs.
                warn("signals not looked for", graph=graph, error=type(error).__name__)


async def _is_served(notes: Notes, requests: Requests) -> bool:
    """Whether nothing is left to do, as when the request that woke the workflow was served by the last activity.

    This takes no lease, which would make an idle thread look busy.
    """
    await notes.seek()
    cursor = notes.cursor
    return not (cursor.run or cursor.queue) and await requests.end() <= cursor.seen and await requests.close(cursor)


async def _serve(context: WorkerContext, thread: str, lease: Lease, requests: Requests, notes: NoteWriter) -> None:
    async def keep_lease() -> None:
        while True:
            await trio.sleep(context.lease / 3)
            await context.backend.renew(thread, lease, context.lease)

    leased = cast(Backend, _SharedLeaseBackend(context.backend, thread, lease))
    with ungrouped():
        async with (
            ag.open_store(leased, max_update_bytes=context.max_update_bytes, redact=context.redact) as store,
            ag.open_host(store, replay=0) as host,
            trio.open_nursery() as nursery,
        ):
            leave_waking_to_others(host)
            nursery.start_soon(keep_lease)
            processor = RequestProcessor(context.apps, context.deps, host, thread, requests, notes, context.relay)
            await processor.serve(nursery, context.draining)
            nursery.cancel_scope.cancel()


async def _count_failure(inbox: Inbox, error: Exception, requests: Requests, notes: NoteWriter) -> bool:
    """Count a failed attempt, and after too many in a row end the current run and the open requests with `error`.

    The thread and its queue stay as they are. The count is in the store, so an outage of the store adds nothing.
    Returns whether it gave up, in which case the caller must flush the notes.
    """
    await notes.rewind()
    cursor, thread = notes.cursor, inbox.ref.id
    cursor.failures += 1
    if cursor.failures < MOST_FAILURES:
        await notes.flush()
        return False
    cursor.failures = 0
    if cursor.intent is not None:
        doubt = "The request may have taken effect, so load the thread before you repeat it."
        await _refuse(cursor.intent["at"], _error_for_caller(thread, error, doubt), requests, notes)
    for at in range(cursor.seen, await requests.end()):
        told = _error_for_caller(thread, error, "Mend the cause, and repeat the request.")
        await forget_key(inbox, await _refuse(at, told, requests, notes))
    if cursor.run is not None:
        told = _error_for_caller(
            thread, error, "Its work and its queued input are kept. Mend the cause, and resume it."
        )
        notes.add("finished", run=cursor.run, status="stopped", seq=0, questions=[], error=told)
        cursor.run = None
    return True


async def _refuse(at: int, error: dict[str, Any], requests: Requests, notes: NoteWriter) -> Request:
    request = await requests.read(at)
    assert request is not None
    notes.reply(request, at, "refused", error=error)
    return request


def _error_for_caller(thread: str, error: Exception, remedy: str) -> dict[str, Any]:
    dumped = wire.dump_error(error)
    lead = f"No worker could take up the thread {thread!r} in {MOST_FAILURES} tries."
    return {**dumped, "message": f"{lead} {remedy} The last try met this: {dumped['message']}"}
