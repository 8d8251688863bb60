"""A worker's hold on one thread: one lease across all its runs, so that nothing comes between a check and an act."""

from collections.abc import Mapping
from typing import Any, cast

import attrs
import trio

import actorgraph as ag
from actorgraph.distributed._giving_up import count_failure
from actorgraph.distributed._internals import first_error, ungrouped, warn
from actorgraph.distributed._logs import Inbox, Notes, NoteWriter, acquire_lease, release_lease
from actorgraph.distributed._processor import RequestProcessor
from actorgraph.stores import Backend, Lease


@attrs.frozen
class WorkerContext:
    """What one worker gives to all its threads."""

    apps: Mapping[str, ag.App[Any]]
    backend: Backend
    deps: Any
    lease: float
    max_update_bytes: int
    draining: trio.Event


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
        notes = NoteWriter(context.backend, thread)
        lease = await acquire_lease(context.backend, thread, context.lease)
        try:
            await notes.open()
            # Fails if this process slept since it took the lease, and the cursor is somebody else's.
            await context.backend.renew(thread, lease, context.lease)
            try:
                await _serve(context, thread, lease, inbox, notes)
            except Exception as error:
                if context.draining.is_set() or not await count_failure(thread, first_error(error), inbox, notes):
                    raise
                warn("thread given up", thread_id=thread, error=type(first_error(error)).__name__)
        finally:
            await release_lease(context.backend, thread, lease)
        # Only now, so that whoever hears that the run is over finds the thread free.
        await notes.flush()
        if await inbox.close(notes.cursor):
            return


async def _is_served(notes: Notes, inbox: Inbox) -> bool:
    """A wake outlives a request that was served in mid-run. To take the lease for it would make the thread busy."""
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
            ag.open_store(leased, max_update_bytes=context.max_update_bytes) as store,
            ag.open_host(store, replay=0) as host,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(keep_lease)
            await RequestProcessor(context.apps, context.deps, host, thread, inbox, notes).serve(
                nursery, context.draining
            )
            nursery.cancel_scope.cancel()
