"""A host's watch for the paused threads of one graph that are due, or that wait for a signal which has come.

It asks the store's index twice a second, so it also finds what other processes have stored, and pays nothing for the
threads that sleep on. Two hosts may find the same thread. The one that gets its lease checks again, and wakes it.
"""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import trio

from actorgraph._actors.alarms import now
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._errors import Error, MigrationError, RunEnded, StoreError, ThreadBusy, ThreadNotFound, ThreadUnfinished
from actorgraph._host.admission import CompiledGraph
from actorgraph._host.hosted import POLL_SECONDS, HostedRun
from actorgraph._host.request import log_failure
from actorgraph._journal.summary import Summary
from actorgraph._threads.inbox import SIGNALS, Inbox
from actorgraph._threads.listing import Search, find_flagged, find_logs
from actorgraph._threads.reader import read_view
from actorgraph._threads.store import Store, backend_of, lease_seconds, ref_in
from actorgraph._threads.takeover import Wake

_AT_ONCE = 16
# A store with no index is scanned. The pause after a search is this many times as long, up to half a lease.
_PAUSE_RATIO = 10


class Waker:
    """Wakes threads through the host's `start`: those whose runs paused in this host, or after `wake_all` any.

    `spawn` starts its tasks. They must not get the context variables of whichever caller first needed them.
    """

    def __init__(
        self,
        app: CompiledGraph[Any],
        store: Store,
        spawn: Callable[..., None],
        start: Callable[..., Awaitable[HostedRun[Any]]],
    ) -> None:
        self._app, self._store, self._spawn, self._start = app, store, spawn, start
        self._recovery_options: Mapping[str, Any] | None = None
        self._paused_here: dict[str, tuple[CompiledGraph[Any], Mapping[str, Any]]] = {}
        # For a thread that could not be woken: its `updated` time, and when to try again if that stays the same.
        self._failed: dict[str, tuple[float, float]] = {}
        self._checks: dict[str, set[trio.Event]] = {}
        self._next_look = math.inf
        self._pause, self._looking = trio.CancelScope(), trio.CancelScope()
        self._is_looking = False

    def wake_all(self, app: CompiledGraph[Any], options: Mapping[str, Any]) -> None:
        """From now on wake every thread of the graph, with these options unless its run paused here."""
        self._app, self._recovery_options = app, options
        self._failed.clear()
        self._look_by(trio.current_time() + POLL_SECONDS)

    def run_ended(self, app: CompiledGraph[Any], thread: str, summary: Summary, options: Mapping[str, Any]) -> None:
        """A run of this host has left a thread with this summary. `options` are for the run that wakes it."""
        if summary.status != "paused" or (summary.due is None and not summary.awaits):
            return self.forget(thread)
        self._paused_here[thread] = app, options
        self._look_by(trio.current_time() + min(POLL_SECONDS, math.inf if summary.due is None else summary.due - now()))
        if summary.awaits:  # One may have come just as the run paused.
            self.check_soon(thread)
        return None

    def forget(self, thread: str) -> None:
        self._paused_here.pop(thread, None)
        self._failed.pop(thread, None)

    def check_soon(self, thread: str) -> None:
        """Wake the thread if it should be, without waiting for the next look."""

        async def check(done: trio.Event) -> None:
            try:
                await self._check(thread)
            finally:
                done.set()
                self._checks[thread].remove(done)
                if not self._checks[thread]:
                    del self._checks[thread]

        if self._is_mine(thread) and not self._looking.cancel_called:
            self._checks.setdefault(thread, set()).add(done := trio.Event())
            self._spawn(check, done)

    def pending_checks(self, thread: str | None = None) -> list[trio.Event]:
        """An event for the end of each `check_soon` that is under way, for one thread or for all."""
        groups = self._checks.values() if thread is None else [self._checks.get(thread, set())]
        return [done for group in groups for done in group]

    def stop(self) -> None:
        self._looking.cancel()

    def _is_mine(self, thread: str) -> bool:
        return self._recovery_options is not None or thread in self._paused_here

    def _look_by(self, deadline: float) -> None:
        self._next_look = self._pause.deadline = min(self._next_look, deadline)
        if not (self._is_looking or self._looking.cancel_called):
            self._is_looking = True
            self._spawn(self._keep_looking)

    async def _keep_looking(self) -> None:
        with self._looking:
            while True:
                with trio.CancelScope(deadline=self._next_look) as self._pause:
                    await trio.sleep_forever()
                self._next_look = math.inf
                if self._recovery_options is not None or self._paused_here:
                    try:
                        await self.look()
                    except StoreError:
                        self._look_by(trio.current_time() + POLL_SECONDS)

    async def look(self) -> list[HostedRun[Any]]:
        """Wake the threads that should be woken now, and plan the next look."""
        backend, graph, began = backend_of(self._store), self._app.name, time.perf_counter()
        soon = await find_logs(backend, Search(graph=graph, due_before=now() + POLL_SECONDS, order="due"))
        signalled = await find_flagged(backend, SIGNALS, graph)
        pause = min(_PAUSE_RATIO * (time.perf_counter() - began), lease_seconds(self._store) / 2)
        waits = {info.id: (info.due or 0) - now() for info in soon if self._is_mine(info.id)}
        # The millisecond keeps rounding from making a look that is just too early.
        later = [wait + 0.001 for wait in waits.values() if wait > 0]
        self._look_by(trio.current_time() + min([max(pause, POLL_SECONDS), *later]))
        due = [thread for thread, wait in waits.items() if wait <= 0]
        return await self._check_all(list(dict.fromkeys([*due, *filter(self._is_mine, signalled)])))

    async def _check_all(self, threads: list[str]) -> list[HostedRun[Any]]:
        runs, remaining = [], iter(threads)

        async def check_some() -> None:
            for thread in remaining:
                if (run := await self._check(thread)) is not None:
                    runs.append(run)

        if threads:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    for _ in threads[:_AT_ONCE]:
                        nursery.start_soon(check_some)
        return runs

    async def _check(self, thread: str) -> HostedRun[Any] | None:
        inbox = Inbox(ref_in(self._store, thread))
        with suppress(StoreError, ThreadNotFound):  # The next look tries again.
            view = await read_view(inbox.ref)
            if not await inbox.should_wake(view.summary):
                await inbox.tidy_signals()
            elif not view.leased:  # Otherwise its run is live, and wakes by itself.
                return await self._wake(thread, view.summary.updated)
        return None

    async def _wake(self, thread: str, updated: float) -> HostedRun[Any] | None:
        failed_at, retry = self._failed.get(thread, (None, 0.0))
        if failed_at == updated and trio.current_time() < retry:
            return None
        app, options = self._paused_here.get(thread) or (self._app, self._recovery_options)
        try:
            return None if options is None else await self._start(app, Wake(), thread=thread, **options)
        except (ThreadBusy, ThreadNotFound, ThreadUnfinished, RunEnded):
            return None
        except Error as error:
            pause = math.inf if isinstance(error, MigrationError) else lease_seconds(self._store) / 2
            self._failed[thread] = updated, trio.current_time() + pause
            log_failure("thread not woken", app.name, thread, error)
            return None
