"""A host: runs that outlive the request that started them."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Unpack

import trio

from actorgraph._actors.events import Event, S
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.runner import Resume
from actorgraph._actors.subscription import SubscribeOptions, Subscription
from actorgraph._api.app import App
from actorgraph._errors import BadType, BadValue, RunEnded, is_count, is_number
from actorgraph._host.admission import OnBusy, ThreadBusyHere, check_on_busy, require_app
from actorgraph._host.hosted import HostedRun
from actorgraph._host.jobs import Job, own_info
from actorgraph._host.queues import POLL_SECONDS, Lines
from actorgraph._host.recovery import RecoverOptions, Recovery
from actorgraph._state.incoming import detach
from actorgraph._threads.store import Store, open_store
from actorgraph._threads.stored import Snapshot, check_thread_id
from actorgraph._threads.takeover import Takeover
from actorgraph._threads.thread import ResumeOptions, Thread, ThreadOptions, checked_policy


class Host:
    """Holds runs in the background. A run that fails harms no other, and its error waits in its `wait()`."""

    def __init__(self, nursery: trio.Nursery, store: Store, own_store: bool, max_runs: int, replay: int) -> None:
        self.store = store
        self._nursery, self._own_store, self._replay = nursery, own_store, replay
        self._slots = trio.CapacityLimiter(max_runs)
        self._lines = Lines(replay)
        self._jobs: set[Job] = set()
        self._recoveries: dict[str, Recovery] = {}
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

        A `Resume` goes to the thread's run in this host if that has paused or has an expired question, and returns it.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        require_app(app)
        check_on_busy(on_busy)
        self._require_open()
        if thread is None and not self._own_store:
            thread = os.urandom(16).hex()
        stored = None if thread is None else app.thread(thread, self.store)
        settings = (stored or app)._settings(options, keep_alive, self._replay)
        checked_policy(options.get("save"))  # before it waits in a queue, or costs another run its life
        may_join = isinstance(input, Resume) and not isinstance(input, Takeover) and not options.get("discard")
        if may_join and stored is not None and (run := await self._resume_live_run(app, stored, input)) is not None:
            return run
        if isinstance(input, Mapping):
            input = detach(app._program.schema, input)
        line = self._lines.use(thread)
        job = Job(HostedRun(thread), app, stored, line, input, settings, options, on_busy, self._slots)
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
        run = self._lines.holder(thread)
        return None if run is None or run.queued else run

    async def answer(
        self, app: App[S], thread: str, id: str, value: Any, **options: Unpack[ResumeOptions]
    ) -> HostedRun[S]:
        """Answer a question of a running or paused thread, and return the run that goes on with it.

        A paused thread resumes with `options`, or else those of the run that paused here, or those given to
        `recover`. Raises `AnswerError`, or `ThreadBusy` if another process is running it.
        """
        with self._lines.using(check_thread_id(thread)) as line:
            await own_info(app, self._thread(app, thread))
            while True:
                if (run := await line.answer(id, value)) is not None:
                    return run
                recovery = self._recoveries.get(app.name)
                remembered = line.options or (recovery.options if recovery else {})
                with suppress(ThreadBusyHere):
                    return await self.start(app, Resume({id: value}), thread=thread, **{**remembered, **options})

    async def cancel(self, app: App[Any], thread: str) -> None:
        """Cancel a thread's run and queue, void its turns and questions, and wait until that is stored.

        Raises `ThreadNotFound`, or `ThreadBusy` if another process is running it.
        """
        stored = self._thread(app, thread)
        with self._lines.using(thread) as line:
            await own_info(app, stored)
            async with line.cancelling:
                await line.clear()
                await stored.cancel()
            line.options = {}

    async def delete(self, thread: str) -> None:
        """Delete a thread, with its queued input and the events kept for `since=`. One that does not exist is no error.

        Raises `ThreadBusy`, and drops nothing, while any process is running it.
        """
        stored = self.store.thread(thread)
        with self._lines.using(thread) as line, line.held():
            await stored.delete()
            line.forget()

    async def wait(self, app: App[S], thread: str) -> Snapshot[S]:
        """Wait until no process is running the thread, and load it. Raises `ThreadNotFound`."""
        stored = self._thread(app, thread)
        while True:
            while (holder := self._lines.holder(thread)) is not None:
                await holder._over.wait()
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
        return self._lines.watch(check_thread_id(thread), options)

    async def recover(self, app: App[S], **options: Unpack[RecoverOptions]) -> list[HostedRun[S]]:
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

    async def _resume_live_run(self, app: App[S], stored: Thread[S], resume: Resume) -> HostedRun[S] | None:
        """Give a resume to the thread's run in this host, if it waits for one. Returns None if a new run is needed."""
        with self._lines.using(stored.id) as line:
            if line.holder is None or not line.holder._awaits_resume():
                return None
            await own_info(app, stored)
            if (run := await line.resume(resume.answers)) is None:
                self._require_open()
            return run

    def _require_open(self) -> None:
        if self._closing:
            raise RunEnded("The host is closing, and starts no more runs.")

    def _thread(self, app: App[S], thread: str) -> Thread[S]:
        require_app(app)
        return app.thread(thread, self.store)

    async def _serve(self, job: Job) -> None:
        try:
            await job.serve()
        finally:
            self._jobs.remove(job)
            self._lines.done_with(job.line)

    async def _drain(self, seconds: float) -> None:
        self._closing = True
        for recovery in self._recoveries.values():
            recovery.stop()
        for job in self._jobs:
            job.leave()
        with trio.move_on_after(seconds):
            while self._jobs:
                await next(iter(self._jobs)).run._over.wait()

    def _close(self) -> None:
        self._closing = True
        self._lines.close()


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
