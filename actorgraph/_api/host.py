"""A host: runs that outlive the request that started them."""

import math
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Literal, Unpack

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.events import Event, S
from actorgraph._actors.execution import Execution, Settings
from actorgraph._actors.groups import ungrouped
from actorgraph._actors.subscription import SubscribeOptions, Subscription
from actorgraph._api.app import App
from actorgraph._api.hosted import HostedRun, Line, Lines
from actorgraph._api.options import is_count, is_number
from actorgraph._api.runner import Resume
from actorgraph._api.store import Store, open_store
from actorgraph._api.stored import Snapshot, ThreadInfo, check_thread_id
from actorgraph._api.thread import Thread, ThreadOptions
from actorgraph._errors import (
    Error,
    GraphError,
    MigrationError,
    RunEnded,
    StoreError,
    ThreadBusy,
    ThreadNotFound,
    ThreadUnfinished,
)
from actorgraph._state.detach import detach

OnBusy = Literal["reject", "queue", "cancel"]

_POLL_SECONDS = 0.5
_MOST_QUEUED = 1000


class _ThreadPaused(ThreadBusy, ThreadUnfinished):
    """To a host a paused thread is busy."""


@attrs.define(eq=False)
class _Job:
    """A call of `start`, on its way to being a run."""

    run: HostedRun[Any]
    app: App[Any]
    thread: Thread[Any] | None
    line: Line
    input: Any
    settings: Settings
    options: Mapping[str, Any]
    on_busy: OnBusy


class Host:
    """Holds runs in the background. A run that fails harms no other, and its error waits in its `wait()`."""

    def __init__(self, nursery: trio.Nursery, store: Store, own_store: bool, max_runs: int, replay: int) -> None:
        self.store = store
        self._nursery, self._own_store, self._replay = nursery, own_store, replay
        self._slots = trio.CapacityLimiter(max_runs)
        self._lines = Lines(replay)
        self._jobs: set[_Job] = set()
        self._recovering: dict[str, tuple[trio.CancelScope, Mapping[str, Any]]] = {}
        self._closing = False

    async def start(
        self,
        app: App[S],
        input: Any = None,
        *,
        thread: str | None = None,
        on_busy: OnBusy = "reject",
        keep_alive: bool = False,
        **options: Unpack[ThreadOptions],
    ) -> HostedRun[S]:
        """Start a run, and return once its input is stored. Waits while `max_runs` are running.

        If the thread is running or paused, `on_busy` decides. `"reject"` raises `ThreadBusy`. `"queue"` returns at
        once with a queued run, whose input is held in memory only. `"cancel"` voids what the thread has in hand and
        what is queued; a run in another process cannot be cancelled, and is `ThreadBusy`. Otherwise it raises as
        `Thread.run` does before it begins, and `GraphError` if the thread belongs to a graph of another name.
        Cancelling the call withdraws a run that has not begun.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        if on_busy not in ("reject", "queue", "cancel"):
            raise ValueError(f'on_busy must be "reject", "queue" or "cancel", not {on_busy!r}.')
        if self._closing:
            raise RunEnded("The host is closing, and starts no more runs.")
        if thread is None and not self._own_store:
            thread = os.urandom(16).hex()
        stored = None if thread is None else app.thread(thread, self.store)
        settings = (stored or app)._settings(options, keep_alive, self._replay)
        if isinstance(input, Mapping):
            input = detach(app._program.schema, input)
        line = Line(0, 0) if thread is None else self._lines.use(thread)
        job = _Job(HostedRun(thread), app, stored, line, input, settings, options, on_busy)
        self._jobs.add(job)
        self._nursery.start_soon(self._serve, job, name="actorgraph hosted run")
        try:
            await job.run._answered.wait()
        except BaseException:
            job.run._admission.cancel()
            raise
        job.run._raise_refusal()
        return job.run

    def get(self, thread: str) -> HostedRun[Any] | None:
        """The run that is going on in this host on a thread, if any."""
        line = self._lines.all.get(thread)
        run = None if line is None else line.holder
        return None if run is None or run.queued else run

    async def answer(
        self, app: App[S], thread: str, id: str, value: Any, **options: Unpack[ThreadOptions]
    ) -> HostedRun[S]:
        """Answer a question of a running or paused thread, and return the run that goes on with it.

        A paused thread resumes with `options`, or else those of the run that paused here, or those given to
        `recover`. Raises `AnswerError`, or `ThreadBusy` if another process is running it.
        """
        line = self._lines.use(check_thread_id(thread))
        try:
            await self._info(app, app.thread(thread, self.store))
            while True:
                if (run := await _answer_live(line, id, value)) is not None:
                    return run
                remembered = line.options or self._recovering.get(app.name, (None, {}))[1]
                try:
                    return await self.start(app, Resume({id: value}), thread=thread, **{**remembered, **options})
                except ThreadBusy:
                    if line.holder is None:
                        raise
        finally:
            self._lines.done_with(thread)

    async def cancel(self, app: App[Any], thread: str) -> None:
        """Cancel a thread's run and queue, void its turns and questions, and wait until that is stored.

        Raises `ThreadNotFound`, or `ThreadBusy` if another process is running it.
        """
        stored, line = app.thread(thread, self.store), self._lines.use(thread)
        try:
            await self._info(app, stored)
            await _clear(line, None)
            await stored.cancel()
            line.options = {}
        finally:
            self._lines.done_with(thread)

    async def wait(self, app: App[S], thread: str) -> Snapshot[S]:
        """Wait until no process is running the thread, and load it. Raises `ThreadNotFound`."""
        stored = app.thread(thread, self.store)
        while True:
            while (line := self._lines.all.get(thread)) is not None and line.holder is not None:
                await line.holder._over.wait()
            if (await stored.info()).status != "running":
                if (snapshot := await stored.load()).status != "running":
                    return snapshot
            elif self.get(thread) is None:
                await trio.sleep(_POLL_SECONDS)

    def events(self, thread: str, **options: Unpack[SubscribeOptions]) -> Subscription[Event]:
        """The events of a thread's runs in this host, from now or after the event id `since`, until the host closes.

        Ids go on across runs, but not across hosts. It can never slow a run, so `overflow="block"` is refused.
        """
        if options.get("overflow") == "block":
            raise ValueError('A host lets no subscriber slow a run. Choose overflow="error" or "latest".')
        line = self._lines.use(check_thread_id(thread))
        try:
            return _Watching(line.feed, lambda: self._lines.done_with(thread), options)
        except BaseException:
            self._lines.done_with(thread)
            raise

    async def recover(self, app: App[S], **options: Unpack[ThreadOptions]) -> list[HostedRun[S]]:
        """Resume the stopped threads of this graph, and return their runs.

        Until the host closes it goes on looking, twice per lease, for threads whose writer has died. One that does
        not fit the graph is logged and left alone.
        """
        unfit: set[str] = set()
        runs = await self._sweep(app, options, unfit)
        if app.name in self._recovering:
            self._recovering[app.name][0].cancel()
        if not self._closing:
            scope = trio.CancelScope()
            self._recovering[app.name] = (scope, options)
            self._nursery.start_soon(self._keep_recovering, app, options, unfit, scope, name="actorgraph recovery")
        return runs

    async def _keep_recovering(self, app: App[Any], options: Any, unfit: set[str], scope: trio.CancelScope) -> None:
        with scope:
            while True:
                await trio.sleep(self.store._lease / 2)
                with suppress(StoreError):
                    await self._sweep(app, options, unfit)

    async def _sweep(self, app: App[S], options: Any, unfit: set[str]) -> list[HostedRun[S]]:
        runs = []
        for info in await self.store.threads(status="stopped", graph=app.name):
            try:
                # Waiting for a slot may have taken long, and a thread that has failed meanwhile must stay failed.
                if info.id not in unfit and (await self.store.thread(info.id).info()).status == "stopped":
                    runs.append(await self.start(app, Resume({}), thread=info.id, **options))
            except (ThreadBusy, ThreadNotFound, RunEnded):
                continue
            except Error as error:
                if isinstance(error, MigrationError):
                    unfit.add(info.id)
                if logs.is_configured():
                    log = logs.logger({"graph": app.name, "thread_id": info.id})
                    log.error("thread not recovered", error=type(error).__name__)
        return runs

    async def _serve(self, job: _Job) -> None:
        run, line = job.run, job.line
        try:
            with run._admission:
                run._begun = await self._admit(job)
            if run._begun is not None:
                await self._drive(job, run._begun)
        except Exception as error:
            if not run.queued:
                raise
            run._refusal = error
        finally:
            if run.queued:
                failure = run._begun and run._begun.store_error
                run._refusal = run._refusal or failure or RunEnded("The run was withdrawn before it began.")
            self._let_go(job)
            if run in line.queue:
                line.queue.remove(run)
            if run.thread_id is not None:
                self._lines.done_with(run.thread_id)
            self._jobs.remove(job)
            line.notify()
            run._accept()
            run._over.set()

    async def _drive(self, job: _Job, execution: Execution) -> None:
        execution.id = job.run.id
        job.line.feed.state, job.line.feed.seq = execution.feed.state, execution.feed.seq
        execution.keeper.stage(job.run._accept)
        if self._closing:
            execution.leave()
        await execution.drive()
        carried = {key: value for key, value in job.options.items() if key not in ("metadata", "discard")}
        job.line.options = carried if execution.status == "paused" else {}

    async def _admit(self, job: _Job) -> Execution:
        """Wait for the thread and for a slot, as `on_busy` allows, and prepare the run."""
        run, line = job.run, job.line
        if job.on_busy == "cancel" and job.thread is not None and await self._is_busy(job):
            await _try_input(job)
            await _clear(line, run)
        if job.on_busy == "queue" and not isinstance(job.input, Resume):
            if len(line.queue) >= _MOST_QUEUED:
                raise ThreadBusy(f"{_MOST_QUEUED} runs are queued on this thread. Try again later.", retry_after=1.0)
            line.queue.append(run)
        while True:
            changed = line.changed
            try:
                return await self._begin(job)
            except ThreadBusy:
                self._let_go(job)
                if job.on_busy != "queue":
                    raise
            if not run._waiting:
                await _try_input(job)
                run._waiting = True
                run._answered.set()
            if self._closing and line.holder is None and (run not in line.queue or line.queue[0] is run):
                raise RunEnded("The host closed while this run was queued, and its input was not stored.")
            # Another process gives no signal when it is done with the thread.
            with trio.move_on_after(_POLL_SECONDS if line.holder is None else math.inf):
                await changed.wait()

    async def _begin(self, job: _Job) -> Execution:
        run, line, options = job.run, job.line, job.options
        resuming = isinstance(job.input, Resume)
        if job.on_busy == "cancel" and not resuming:
            options = {**options, "discard": True}
        info = None if job.thread is None else await self._info(job.app, job.thread)
        if line.holder is not None or (not resuming and line.queue and line.queue[0] is not run):
            raise ThreadBusy(f"The thread {run.thread_id!r} has a run in hand. {_BUSY_REMEDY}", retry_after=1.0)
        if info is not None and info.status == "paused" and not (resuming or options.get("discard")):
            raise _ThreadPaused(f"The thread {info.id!r} waits for an answer. {_BUSY_REMEDY}", retry_after=1.0)
        line.holder = run
        await self._slots.acquire_on_behalf_of(job)
        settings = attrs.evolve(job.settings, upstream=line.feed)
        execution = await (job.thread or job.app)._prepare(job.input, settings, options)
        if run in line.queue:
            line.queue.remove(run)
        return execution

    def _let_go(self, job: _Job) -> None:
        if job.line.holder is job.run:
            job.line.holder = None
            with suppress(RuntimeError):  # it may have been cancelled while it waited for the slot
                self._slots.release_on_behalf_of(job)

    async def _is_busy(self, job: _Job) -> bool:
        assert job.thread is not None
        await self._info(job.app, job.thread)
        return not isinstance(job.input, Resume) and (job.line.holder is not None or bool(job.line.queue))

    async def _info(self, app: App[Any], thread: Thread[Any]) -> ThreadInfo | None:
        try:
            info = await thread.info()
        except ThreadNotFound:
            return None
        if info.graph != app.name:
            raise GraphError(
                f"The thread {info.id!r} belongs to the graph {info.graph!r}, not {app.name!r}. Use another thread id."
            )
        return info

    async def _drain(self, seconds: float) -> None:
        self._closing = True
        for scope, _ in self._recovering.values():
            scope.cancel()
        for job in self._jobs:
            job.line.notify()
            if job.run._begun is not None:
                job.run._begun.leave()
        with trio.move_on_after(seconds):
            while self._jobs:
                await next(iter(self._jobs)).run._over.wait()

    def _close(self) -> None:
        self._closing = True
        for line in self._lines.all.values():
            line.feed.rest()


_BUSY_REMEDY = 'Wait for it, or pass on_busy="queue" or "cancel".'


class _Watching(Subscription[Event]):
    """Keeps its thread's line in memory until it is closed."""

    def __init__(self, feed: Any, on_close: Any, options: SubscribeOptions) -> None:
        super().__init__(feed, True, **options)
        self._on_close = on_close

    def close(self) -> None:
        super().close()
        on_close, self._on_close = self._on_close, lambda: None
        on_close()


async def _answer_live(line: Line, id: str, value: Any) -> HostedRun[Any] | None:
    """Give the answer to the run that holds the thread. Returns None once nobody in this host does."""
    while (run := line.holder) is not None:
        # A holder that has not started may also go back to its queue, which sets no event.
        with trio.move_on_after(_POLL_SECONDS):
            await run._started.wait()
        if not run.queued:
            if run._refusal is None:
                with suppress(RunEnded):
                    await run.answer(id, value)
                    return run
            await run._over.wait()
    return None


async def _clear(line: Line, sparing: HostedRun[Any] | None) -> None:
    while runs := [run for run in (*line.queue, line.holder) if run is not None and run is not sparing]:
        for run in runs:
            run.cancel()
        with trio.move_on_after(_POLL_SECONDS):
            await runs[-1]._over.wait()


async def _try_input(job: _Job) -> None:
    """Refuse bad input now, before it waits in a queue or costs another run its life."""
    if job.thread is None or isinstance(job.input, Resume):
        return
    schema, holder = job.app._program.schema, job.line.holder
    update = schema.structure(job.input)
    with suppress(ThreadNotFound):
        live = holder is not None and holder._begun is not None
        schema.apply(holder.state if holder is not None and live else (await job.thread.load()).state, update)


@asynccontextmanager
async def open_host(
    store: Store | None = None, *, max_runs: int = 10_000, drain: float = 60, replay: int = 256
) -> AsyncIterator[Host]:
    """Open a host. With no `store`, named threads are kept in memory.

    Leaving the block waits up to `drain` seconds for the runs in hand, and then stops them, as an error or a
    cancellation does at once. Stopped threads can be resumed. The last `replay` events of each thread are kept for
    `since=`.
    """
    if not (is_count(max_runs) and is_number(drain, 0) and type(replay) is int and replay >= 0):
        raise ValueError("max_runs must be a whole number of at least 1, and drain and replay 0 or more.")
    if not isinstance(store, Store | None):
        raise TypeError(f"A host takes what `async with ag.open_store(url)` gives, not a {type(store).__name__}.")
    async with AsyncExitStack() as stack:
        opened = store or await stack.enter_async_context(open_store("memory://"))
        with ungrouped():
            async with trio.open_nursery() as nursery:
                host = Host(nursery, opened, store is None, max_runs, replay)
                stack.callback(host._close)
                yield host
                await host._drain(drain)
                nursery.cancel_scope.cancel()
