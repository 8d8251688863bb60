"""A host's watch for the threads of one graph whose writer has died, and for queued input whose host has."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypedDict

import attrs
import trio

from actorgraph._errors import (
    BadType,
    Error,
    MigrationError,
    RunEnded,
    StoreError,
    ThreadBusy,
    ThreadNotFound,
    ThreadUnfinished,
)
from actorgraph._host.admission import CompiledGraph
from actorgraph._host.hosted import HostedRun
from actorgraph._host.request import log_failure
from actorgraph._threads.inbox import QUEUE
from actorgraph._threads.journal import Every
from actorgraph._threads.listing import find_flagged
from actorgraph._threads.store import Store, backend_of, lease_seconds
from actorgraph._threads.takeover import Takeover
from actorgraph._threads.thread import thread_settings


class RecoverOptions(TypedDict, total=False):
    """Those of a resume, without `metadata`: it would replace that of every thread that happens to stop."""

    deps: Any
    max_steps: int
    max_pending: int
    report_size: int
    save: Every | None


@attrs.define(eq=False)
class Recovery:
    """Resumes a graph's stopped threads through the host's `start`, and has it `adopt` the input that waits for any.

    One that does not fit the graph is tried again only if it has run since, as its `updated` time shows.
    """

    app: CompiledGraph[Any]
    options: Mapping[str, Any]
    store: Store
    start: Callable[..., Awaitable[HostedRun[Any]]]
    adopt: Callable[[CompiledGraph[Any], str, Mapping[str, Any]], Awaitable[list[HostedRun[Any]]]]
    _unfit: dict[str, float] = attrs.field(init=False, factory=dict)
    _scope: trio.CancelScope = attrs.field(init=False, factory=trio.CancelScope)

    def __attrs_post_init__(self) -> None:
        """Refuse a bad option now, rather than when the first thread stops."""
        for name in self.options.keys() & {"metadata", "discard"}:
            raise BadType(f"recover has no option {name!r}: each thread keeps its own metadata and work. Leave it out.")
        thread_settings(self.options)

    async def keep_looking(self) -> None:
        """Sweep twice per lease, until `stop`."""
        with self._scope:
            while True:
                await trio.sleep(lease_seconds(self.store) / 2)
                with suppress(StoreError):
                    await self.sweep()

    def stop(self) -> None:
        self._scope.cancel()

    async def sweep(self) -> list[HostedRun[Any]]:
        runs = await self._resume_stopped()
        for thread in await find_flagged(backend_of(self.store), QUEUE, self.app.name):
            try:
                runs += await self.adopt(self.app, thread, self.options)
            except StoreError as error:
                log_failure("queued input not recovered", self.app.name, thread, error)
        return runs

    async def _resume_stopped(self) -> list[HostedRun[Any]]:
        """Resume the threads that are stopped now, except forks that have not run yet."""
        runs = []
        for info in await self.store.threads(status="stopped", graph=self.app.name):
            if info.new_fork or self._unfit.get(info.id) == info.updated:
                continue
            try:
                # Waiting for a slot for the thread before this one may have taken long.
                if (await self.store.thread(info.id).info()).status == "stopped":
                    runs.append(await self.start(self.app, Takeover(), thread=info.id, **self.options))
            except (ThreadBusy, ThreadNotFound, ThreadUnfinished, RunEnded):
                continue
            except Error as error:
                if isinstance(error, MigrationError):
                    self._unfit[info.id] = info.updated
                log_failure("thread not recovered", self.app.name, info.id, error)
        return runs
