"""A host: runs that outlive the request that started them."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Unpack

import trio

from actorgraph._actors.events import Event, S
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.runner import Resume, RunOptions, checked_settings
from actorgraph._actors.subscription import SubscribeOptions, Subscription
from actorgraph._bridge.entry import Live, bridged
from actorgraph._errors import BadType, BadValue, RunEnded, is_count, is_number
from actorgraph._host.admission import CompiledGraph, OnBusy, ThreadBusyHere, check_on_busy, owned_info, require_app
from actorgraph._host.hosted import HostedRun, RunTask
from actorgraph._host.queues import POLL_SECONDS, ThreadQueue, ThreadQueues
from actorgraph._host.recovery import RecoverOptions, Recovery
from actorgraph._host.request import RunRequest
from actorgraph._state.incoming import detach
from actorgraph._threads.store import Store, open_store
from actorgraph._threads.stored import Snapshot, check_thread_id
from actorgraph._threads.takeover import Takeover
from actorgraph._threads.thread import ResumeOptions, Thread, ThreadOptions, graph_thread_of, thread_settings


class Host(Live):
    """Holds runs in the background. A run that fails harms no other, and its error waits in its `wait()`."""

    def __init__(self, nursery: trio.Nursery, store: Store, own_store: bool, max_runs: int, replay: int) -> None:
        self.store = store
        self._nursery, self._own_store, self._replay = nursery, own_store, replay
        self._queues = ThreadQueues(max_runs, replay)
        self._tasks: dict[RunTask, ThreadQueue] = {}
        self._recoveries: dict[str, Recovery] = {}
        self._closing = False

    async def start(
        self,
        app: CompiledGraph[S],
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

        A `Resume` goes to the thread's run in this host if that has paused or has an expired question, and returns it.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        program = require_app(app)
        check_on_busy(on_busy)
        self._require_open()
        if thread is None and not self._own_store:
            thread = os.urandom(16).hex()
        if thread is None:
            target, settings = None, checked_settings(options, RunOptions.__optional_keys__, keep_alive, self._replay)
        else:
            target = graph_thread_of(app.thread(thread, self.store))
            settings = thread_settings(options, keep_alive, self._replay)
            may_join = isinstance(input, Resume) and not isinstance(input, Takeover) and not options.get("discard")
            if may_join and (run := await self._resume_live_run(app, thread, input)) is not None:
                return run
        if isinstance(input, Mapping):
            input = detach(program.schema, input)
        return await self._launch(thread, RunRequest(program, target, input, settings, options, on_busy))

    async def _launch(self, thread: str | None, request: RunRequest) -> HostedRun[Any]:
        """Give the run a task of its own, and wait until it is queued, started or refused."""
        task = RunTask(thread)
        self._tasks[task] = self._queues.acquire(thread)
        self._nursery.start_soon(self._serve, task, request, name="actorgraph hosted run")
        try:
            await task.accepted.wait()
        except BaseException:
            task.withdraw()
            raise
        task.raise_error()
        return task.handle

    async def _serve(self, task: RunTask, request: RunRequest) -> None:
        try:
            await self._tasks[task].serve(task, request)
        finally:
            self._queues.release(self._tasks.pop(task).thread)

    def get(self, thread: str) -> HostedRun[Any] | None:
        """The run that is going on in this host on a thread, if any."""
        task = self._queues.holder(thread)
        return task.handle if task is not None and task.started.is_set() else None

    async def answer(
        self, app: CompiledGraph[S], thread: str, id: str, value: Any, **options: Unpack[ResumeOptions]
    ) -> HostedRun[S]:
        """Answer a question of a running or paused thread, and return the run that goes on with it.

        A paused thread resumes with `options`, or else those of the run that paused here, or those given to
        `recover`. Raises `AnswerError`, or `ThreadBusy` if another process is running it.
        """
        stored = self._thread(app, thread)
        with self._queues.using(thread) as queue:
            await owned_info(app.name, stored)
            while True:
                if (run := await queue.answer(id, value)) is not None:
                    return run
                recovery = self._recoveries.get(app.name)
                remembered = queue.options or (recovery.options if recovery else {})
                with suppress(ThreadBusyHere):
                    return await self.start(app, Resume({id: value}), thread=thread, **{**remembered, **options})

    async def cancel(self, app: CompiledGraph[Any], thread: str) -> None:
        """Cancel a thread's run and queue, void its turns and questions, and wait until that is stored.

        Raises `ThreadNotFound`, or `ThreadBusy` if another process is running it.
        """
        stored = self._thread(app, thread)
        with self._queues.using(thread) as queue:
            await owned_info(app.name, stored)
            await queue.cancel(stored)

    async def delete(self, thread: str) -> None:
        """Delete a thread, with its queued input and the events kept for `since=`. One that does not exist is no error.

        Raises `ThreadBusy`, and drops nothing, while any process is running it.
        """
        stored = self.store.thread(thread)
        with self._queues.using(thread) as queue:
            await queue.delete(stored)

    async def wait(self, app: CompiledGraph[S], thread: str) -> Snapshot[S]:
        """Wait until no process is running the thread, and load it. Raises `ThreadNotFound`."""
        stored = self._thread(app, thread)
        while True:
            while (holder := self._queues.holder(thread)) is not None:
                await holder.ended.wait()
            if (await stored.info()).status != "running":
                if (snapshot := await stored.load()).status != "running":
                    return snapshot
            elif self.get(thread) is None:
                await trio.sleep(POLL_SECONDS)

    def events(self, thread: str, **options: Unpack[SubscribeOptions]) -> Subscription[Event]:
        """The events of a thread's runs in this host, from now or after the event id `since`, until the host closes.

        Ids go on across runs. One from another host, or from before a restart, gives a `Gap` and then all that this
        host has kept. It can never slow a run, so `overflow="block"` is refused.
        """
        if options.get("overflow") == "block":
            raise BadValue('A host lets no subscriber slow a run. Choose overflow="error" or "latest".')
        return self._queues.subscribe(check_thread_id(thread), options)

    async def recover(self, app: CompiledGraph[S], **options: Unpack[RecoverOptions]) -> list[HostedRun[S]]:
        """Resume the stopped threads of this graph, and return their runs.

        Until the host closes it goes on looking, twice per lease, for threads whose writer has died. One that does
        not fit the graph is logged and left alone, and one that was taken over five times with no commit is failed.
        A fork waits until somebody resumes it. Waits while `max_runs` are running; cancelling the call leaves the
        remaining threads to those later looks.
        """
        require_app(app)
        recovery = Recovery(app, options, self.store, self.start)
        if not self._closing:
            if app.name in self._recoveries:
                self._recoveries[app.name].stop()
            self._recoveries[app.name] = recovery
            self._nursery.start_soon(recovery.keep_looking, name="actorgraph recovery")
        return await recovery.sweep()

    async def _resume_live_run(self, app: CompiledGraph[S], thread: str, resume: Resume) -> HostedRun[S] | None:
        """Give a resume to the thread's run in this host, if it waits for one. Returns None if a new run is needed."""
        if (task := self._queues.holder(thread)) is None or not task.awaits_resume():
            return None
        await owned_info(app.name, self._thread(app, thread))
        # Another resume may have set it going while the store was read.
        if task.awaits_resume() and await task.offer(lambda run: run.resume(resume.answers)):
            return task.handle
        self._require_open()
        return None

    def _require_open(self) -> None:
        if self._closing:
            raise RunEnded("The host is closing, and starts no more runs.")

    def _thread(self, app: CompiledGraph[S], thread: str) -> Thread[S]:
        require_app(app)
        return app.thread(thread, self.store)

    async def _drain(self, seconds: float) -> None:
        """Start no more runs, and give those in hand this long to end."""
        self._closing = True
        for recovery in self._recoveries.values():
            recovery.stop()
        for task, queue in self._tasks.items():
            task.leave()
            queue.notify()
        with trio.move_on_after(seconds):
            while self._tasks:
                await next(iter(self._tasks)).ended.wait()

    def _close(self) -> None:
        self._closing = True
        self._queues.close()


@bridged
@asynccontextmanager
async def open_host(
    store: Store | None = None, *, max_runs: int = 10_000, drain: float = 60, replay: int = 256
) -> AsyncIterator[Host]:
    """Open a host. With no `store`, named threads are kept in memory.

    Leaving the block waits up to `drain` seconds for the runs in hand, and then stops them, as an error or a
    cancellation does at once. Stopped threads can be resumed. The last `replay` events of each thread are kept for
    `since=`.
    """
    if not (is_count(max_runs) and is_number(drain, 0) and is_count(replay, 0)):
        raise BadValue("max_runs must be a whole number of at least 1, and drain and replay 0 or more.")
    if not isinstance(store, Store | None):
        raise BadType(f"A host takes what `async with ag.open_store(url)` gives, not a {type(store).__name__}.")
    async with AsyncExitStack() as stack:
        opened = store or await stack.enter_async_context(open_store("memory://"))
        with ungrouped():
            async with trio.open_nursery() as nursery:
                host = Host(nursery, opened, store is None, max_runs, replay)
                stack.callback(host._close)
                yield host
                await host._drain(drain)
                nursery.cancel_scope.cancel()
