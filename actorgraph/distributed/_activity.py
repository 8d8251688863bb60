"""What Temporal's activity does: hold one thread and serve its requests, or give up after too many failed attempts.

The worker keeps one lease across all of the thread's runs, so no other process can write between a check and an action.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

import attrs
import trio

import actorgraph as ag
from actorgraph.distributed import _wire as wire
from actorgraph.distributed._internals import first_error, ungrouped, warn
from actorgraph.distributed._logs import Inbox, Notes, NoteWriter, acquire_lease, release_lease
from actorgraph.distributed._processor import RequestProcessor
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


class _SharedLeaseBackend:
    """A backend on which every run gets the one lease that the worker holds."""

    def __init__(self, backend: Backend, lease: Lease) -> None:
        self._backend, self._lease = backend, lease

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def acquire(self, thread: str, seconds: float) -> Lease:
        return self._lease

    async def renew(self, thread: str, lease: Lease, seconds: float) -> None:
        pass

    async def release(self, thread: str, lease: Lease) -> None:
        pass


async def host_thread(context: WorkerContext, thread: str) -> None:
    """Return once the thread has no work and no request. After any error, another attempt can take over."""
    inbox = Inbox(context.backend, thread)
    if await _is_served(Notes(context.backend, thread), inbox):
        return
    while True:
        notes = NoteWriter(context.backend, thread, context.redact)
        lease = await acquire_lease(context.backend, thread, context.lease)
        try:
            await notes.open()
            # Fails if this process was frozen since it took the lease, and another worker has taken over.
            await context.backend.renew(thread, lease, context.lease)
            try:
                await _serve(context, thread, lease, inbox, notes)
            except Exception as error:
                if context.draining.is_set() or not await _count_failure(thread, first_error(error), inbox, notes):
                    raise
                warn("thread given up", thread_id=thread, error=type(first_error(error)).__name__)
        finally:
            await release_lease(context.backend, thread, lease)
        # Only now, so that whoever hears that the run is over finds the thread free.
        await notes.flush()
        if await inbox.close(notes.cursor):
            return


async def _is_served(notes: Notes, inbox: Inbox) -> bool:
    """Whether nothing is left to do, as when the request that woke the workflow was served by the last activity.

    This takes no lease, which would make an idle thread look busy.
    """
    await notes.seek()
    cursor = notes.cursor
    return not (cursor.run or cursor.queue) and await inbox.end() <= cursor.seen and await inbox.close(cursor)


async def _serve(context: WorkerContext, thread: str, lease: Lease, inbox: Inbox, notes: NoteWriter) -> None:
    async def keep_lease() -> None:
        while True:
            await trio.sleep(context.lease / 3)
            await context.backend.renew(thread, lease, context.lease)

    leased = cast(Backend, _SharedLeaseBackend(context.backend, lease))
    with ungrouped():
        async with (
            ag.open_store(leased, max_update_bytes=context.max_update_bytes, redact=context.redact) as store,
            ag.open_host(store, replay=0) as host,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(keep_lease)
            await RequestProcessor(context.apps, context.deps, host, thread, inbox, notes).serve(
                nursery, context.draining
            )
            nursery.cancel_scope.cancel()


async def _count_failure(thread: str, error: Exception, inbox: Inbox, notes: NoteWriter) -> bool:
    """Count a failed attempt, and after too many in a row end the current run and the open requests with `error`.

    The thread and its queue stay as they are. The count is in the store, so an outage of the store adds nothing.
    Returns whether it gave up, in which case the caller must flush the notes.
    """
    await notes.rewind()
    cursor = notes.cursor
    cursor.failures += 1
    if cursor.failures < MOST_FAILURES:
        await notes.flush()
        return False
    cursor.failures = 0
    if cursor.intent is not None:
        doubt = "The request may have taken effect, so load the thread before you repeat it."
        await _refuse(cursor.intent["at"], _error_for_caller(thread, error, doubt), inbox, notes)
    for at in range(cursor.seen, await inbox.end()):
        await _refuse(at, _error_for_caller(thread, error, "Mend the cause, and repeat the request."), inbox, notes)
    if cursor.run is not None:
        told = _error_for_caller(
            thread, error, "Its work and its queued input are kept. Mend the cause, and resume it."
        )
        notes.add("finished", run=cursor.run, status="stopped", seq=0, questions=[], error=told)
        cursor.run = None
    return True


async def _refuse(at: int, error: dict[str, Any], inbox: Inbox, notes: NoteWriter) -> None:
    request = await inbox.read(at)
    assert request is not None
    notes.reply(request, at, "refused", error=error)


def _error_for_caller(thread: str, error: Exception, remedy: str) -> dict[str, Any]:
    dumped = wire.dump_error(error)
    lead = f"No worker could take up the thread {thread!r} in {MOST_FAILURES} tries."
    return {**dumped, "message": f"{lead} {remedy} The last try met this: {dumped['message']}"}
