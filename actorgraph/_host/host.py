"""A host: runs that outlive the request that started them."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Unpack

import trio

from actorgraph._actors.events import Event, S
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.runner import Resume, RunOptions, checked_settings
from actorgraph._actors.subscription import SubscribeOptions, Subscription
from actorgraph._bridge.entry import Live, bridged
from actorgraph._errors import (
    BadType,
    BadValue,
    MigrationError,
    RunEnded,
    ThreadBusy,
    ThreadNotFound,
    is_count,
    is_number,
)
from actorgraph._host.admission import (
    CompiledGraph,
    OnBusy,
    ThreadBusyHere,
    check_on_busy,
    checked_key,
    lasting,
    owned_info,
    require_app,
)
from actorgraph._host.earlier import EarlierRun
from actorgraph._host.hosted import HostedRun, RunTask
from actorgraph._host.queues import RunWatcher, ThreadQueue, ThreadQueues
from actorgraph._host.recovery import RecoverOptions, Recovery
from actorgraph._host.request import RunRequest, adopted_request, log_failure
from actorgraph._host.tails import LiveThreads
from actorgraph._host.waking import Waker
from actorgraph._state.incoming import detach
from actorgraph._threads.graph_thread import GraphThread
from actorgraph._threads.inbox import Inbox
from actorgraph._threads.keys import KeySeen, SeenKey
from actorgraph._threads.store import Store, open_store
from actorgraph._threads.stored import Snapshot, check_thread_id
from actorgraph._threads.takeover import Takeover
from actorgraph._threads.thread import ResumeOptions, Thread, ThreadOptions, graph_thread_of, thread_settings


class Host(Live):
    """Holds runs in the background. A run that fails harms no other, and its error waits in its `wait()`."""

    def __init__(self, nursery: trio.Nursery, store: Store, own_store: bool, max_runs: int, replay: int) -> None:
        self.store = store
        self._nursery, self._own_store, self._replay = nursery, own_store, replay
        self._queues = ThreadQueues(nursery, max_runs, replay)
        self._tasks: dict[RunTask, ThreadQueue] = {}
        self._recoveries: dict[str, Recovery] = {}
        self._wakers: dict[str, Waker] = {}
        self._spawn_in_context = partial(copy_context().run, nursery.start_soon, name="actorgraph waker")
        self._live: LiveThreads | None = None
        self._closing, self._wakes = False, True

    async def start(
        self,
        app: CompiledGraph[S],
        input: Any = None,
        *,
        thread: str | None = None,
        on_busy: OnBusy = "reject",
        key: str | None = None,
        keep_alive: bool = False,
        **options: Unpack[ThreadOptions],
    ) -> HostedRun[S]:
        """Start a run, and return once its input is stored. Waits while `max_runs` are running.

        If the thread is running or paused, `on_busy` decides. `"reject"` raises `ThreadBusy`. `"queue"` returns
        a queued run once its input is in the thread's inbox. `"cancel"` drops the thread's unfinished work and
        what is queued; a run in another process cannot be cancelled, and is `ThreadBusy`. Otherwise it raises as
        `Thread.run` does before it begins, and `GraphError` if the thread belongs to a graph of another name.
        Cancelling the call withdraws a run that has not begun, unless it has a `key`.

        With a `key` that the thread has seen before, in any process, it starts nothing and returns the first run.

        A `Resume` goes to the thread's run in this host if that has paused or has an expired question, and returns it.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        program = require_app(app)
        check_on_busy(on_busy)
        self._require_open()
        key = checked_key(key, thread, input)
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
        may_store = on_busy == "queue" and not isinstance(input, Resume) and (key is not None or not self._own_store)
        request = RunRequest(program, target, input, settings, options, on_busy, key, may_store)
        if target is not None and key is not None:
            return await self._launch_once(app, target, key, request)
        return await self._launch(app, thread, request)

    async def _launch(self, app: CompiledGraph[Any], thread: str | None, request: RunRequest) -> HostedRun[Any]:
        """Give the run a task of its own, and wait until it is queued, started or refused."""
        task = self._spawn(app, RunTask(thread), request)
        try:
            await task.accepted.wait()
        except BaseException:
            if request.key is None:  # The key may be stored, and then the caller's retry would start nothing.
                task.withdraw()
            raise
        task.raise_error()
        return task.handle

    async def _launch_once(
        self, app: CompiledGraph[S], thread: GraphThread, key: str, request: RunRequest
    ) -> HostedRun[S]:
        """As `_launch`, but return the run that the key has started, if it has."""
        with self._queues.using(thread.ref.id) as queue:
            while (seen := await request.inbox.find_key(key)) is None:
                if (twin := queue.find(key=key)) is not None:
                    await twin.accepted.wait()
                    continue
                self._require_open()
                try:
                    return await self._launch(app, thread.ref.id, request)
                except (KeySeen, ThreadBusy):  # Another process may have been given the key at the same moment.
                    if await request.inbox.find_key(key) is None:
                        raise
            return await self._run_of_key(app, thread, seen, request)

    async def _run_of_key(
        self, app: CompiledGraph[S], thread: GraphThread, seen: SeenKey, retry: RunRequest
    ) -> HostedRun[S]:
        await owned_info(app.name, app.thread(thread.ref.id, self.store))
        await self._adopt_for(app, retry)
        with self._queues.using(thread.ref.id) as queue:
            if (task := queue.find(id=seen.run)) is not None:
                await task.accepted.wait()
                return task.handle
        await (earlier := EarlierRun[S](thread, seen)).look()
        return earlier

    def _spawn(self, app: CompiledGraph[Any], task: RunTask, request: RunRequest) -> RunTask:
        queue = self._tasks[task] = self._queues.acquire(task.handle.thread_id)
        queue.add(task, request)
        if self._closing:
            task.leave()
        self._nursery.start_soon(self._serve, app, task, request, name="actorgraph hosted run")
        return task

    async def _serve(self, app: CompiledGraph[Any], task: RunTask, request: RunRequest) -> None:
        queue = self._tasks[task]
        try:
            await queue.serve(task, partial(self._adopt_for, app))
            if queue.thread is not None and task.execution is not None and request.summary is not None:
                self._waker(app).run_ended(app, queue.thread, request.summary, lasting(request.options))
        finally:
            del self._tasks[task]
            await queue.release_claims()
            self._queues.release(queue.thread)

    async def _adopt(self, app: CompiledGraph[S], thread: str, defaults: Mapping[str, Any]) -> list[HostedRun[S]]:
        """Queue a run for each input in the thread's inbox whose host has died or closed."""
        target, runs = graph_thread_of(app.thread(thread, self.store)), []
        with self._queues.using(thread) as queue:
            async with queue.adopting(Inbox(target.ref)) as messages:
                for listed, message in messages:
                    try:
                        request = adopted_request(target, listed, message, defaults)
                    except MigrationError as error:
                        log_failure("queued input not recovered", app.name, thread, error)
                        break
                    runs.append(self._spawn(app, RunTask(thread, message["run"]), request).handle)
        return runs

    async def _adopt_for(self, app: CompiledGraph[Any], behind: RunRequest) -> None:
        """Adopt the input that holds a request up. It gets the `deps` given to `recover`, or else the request's."""
        recovery = self._recoveries.get(app.name)
        defaults = recovery.options if recovery else {"deps": behind.options.get("deps")}
        await self._adopt(app, behind.inbox.ref.id, defaults)

    def _waker(self, app: CompiledGraph[Any]) -> Waker:
        if app.name not in self._wakers:
            self._wakers[app.name] = Waker(app, self.store, self._spawn_in_context, self.start)
            if self._closing or not self._wakes:
                self._wakers[app.name].stop()
        return self._wakers[app.name]

    async def signal(
        self, app: CompiledGraph[Any], thread: str, name: str, value: Any = None, key: str | None = None
    ) -> None:
        """Store a message for `ctx.receive(name)` in a thread of any status, whichever process has it.

        A thread that waits for the name goes on. With a `key` that the thread has seen before, this does nothing.
        Raises `ThreadNotFound`, `ValidationError` for a value that cannot be stored, and `ThreadBusy` if the thread's
        inbox is full.
        """
        stored = self._thread(app, thread)
        await owned_info(app.name, stored)
        await stored.signal(name, value, key=key)
        self._waker(app).check_soon(thread)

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
        """Cancel a thread's run and queue, drop its turns and questions, and wait until that is stored.

        Raises `ThreadNotFound`, or `ThreadBusy` if another process is running it.
        """
        stored = self._thread(app, thread)
        with self._queues.using(thread) as queue:
            await owned_info(app.name, stored)
            await queue.cancel(stored)
        self._waker(app).forget(thread)

    async def delete(self, thread: str) -> None:
        """Delete a thread, with its inbox and the events kept for `since=`. One that does not exist is no error.

        Raises `ThreadBusy`, and drops nothing, while any process is running it.
        """
        stored = self.store.thread(thread)
        with self._queues.using(thread) as queue:
            await queue.delete(stored)
        if self._live is not None:
            self._live.forget(thread)
        for waker in self._wakers.values():
            waker.forget(thread)

    async def wait(self, app: CompiledGraph[S], thread: str) -> Snapshot[S]:
        """Wait until no process is running the thread, and this host is not about to, and load it.

        Raises `ThreadNotFound`.
        """
        stored, waker = self._thread(app, thread), self._waker(app)
        while True:
            if (holder := self._queues.holder(thread)) is not None:
                await holder.ended.wait()
            elif checks := waker.pending_checks(thread):
                await checks[0].wait()
            elif (snapshot := await self._load_at_rest(stored)) is not None:
                return snapshot
            elif self._queues.holder(thread) is None:
                with self._queues.using(thread) as queue:
                    await queue.wait_for_a_change()

    async def _load_at_rest(self, thread: Thread[S]) -> Snapshot[S] | None:
        """None if the thread is running, or this host is about to run it."""
        try:
            if self._is_about_to_run(thread.id, (await thread.info()).status):
                return None
            snapshot = await thread.load()
        except ThreadNotFound:
            if self._is_about_to_run(thread.id, "done"):  # Its first input may be queued.
                return None
            raise
        return None if self._is_about_to_run(thread.id, snapshot.status) else snapshot

    def _is_about_to_run(self, thread: str, status: str) -> bool:
        if status == "running" or self._queues.holder(thread) is not None:
            return True
        return status in ("done", "cancelled") and self._queues.has_waiting(thread)

    def events(self, thread: str, **options: Unpack[SubscribeOptions]) -> Subscription[Event]:
        """The events of a thread's runs in this host, from now or after the event id `since`, until the host closes.

        Ids go on across runs. One from another host, or from before a restart, gives a `Gap` and then all that this
        host has kept. It can never slow a run, so `overflow="block"` is refused.
        """
        if options.get("overflow") == "block":
            raise BadValue('A host lets no subscriber slow a run. Choose overflow="error" or "latest".')
        return self._queues.subscribe(check_thread_id(thread), options)

    async def recover(self, app: CompiledGraph[S], **options: Unpack[RecoverOptions]) -> list[HostedRun[S]]:
        """Resume this graph's threads that are stopped or due, queue the input that others left, and return the runs.

        Until the host closes it goes on looking, twice per lease for threads whose writer has died. One that does
        not match the graph is logged and left alone, and one that was taken over five times with no commit is failed.
        A fork waits until somebody resumes it. Waits while `max_runs` are running; cancelling the call leaves the
        remaining threads to those later looks.
        """
        require_app(app)
        recovery = Recovery(app, options, self.store, self.start, self._adopt)
        if not self._closing:
            if app.name in self._recoveries:
                self._recoveries[app.name].stop()
            self._recoveries[app.name] = recovery
            self._nursery.start_soon(recovery.keep_looking, name="actorgraph recovery")
        waker = self._waker(app)
        waker.wake_all(app, options)
        return [] if self._closing else [*await recovery.sweep(), *await waker.look()]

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
        deadline, wakers = trio.current_time() + seconds, list(self._wakers.values())
        for recovery in self._recoveries.values():
            recovery.stop()
        for waker in wakers:
            waker.stop()
        if checks := [done for waker in wakers for done in waker.pending_checks()]:
            with trio.move_on_at(deadline):  # A thread that has just been signalled is in hand too.
                for done in checks:
                    await done.wait()
        self._closing = True
        for task, queue in self._tasks.items():
            task.leave()
            queue.notify()
        with trio.move_on_at(deadline):
            while self._tasks:
                await next(iter(self._tasks)).ended.wait()

    def _close(self) -> None:
        self._closing = True
        self._queues.close()
        self._live = self._live or LiveThreads(self._nursery.start_soon)
        self._live.close()


def watch_runs(host: Host, watcher: RunWatcher) -> None:
    host._queues.watch_runs(watcher)


def live_threads_of(host: Host) -> LiveThreads:
    """What the host's turns have emitted. It is kept only from the first call on, so other hosts pay nothing."""
    if host._live is None:
        host._live = LiveThreads(host._nursery.start_soon)
        watch_runs(host, host._live.record)
    return host._live


def leave_waking_to_others(host: Host) -> None:
    """For the host inside a fleet's worker, whose threads Temporal wakes."""
    host._wakes = False


@bridged
@asynccontextmanager
async def open_host(
    store: Store | None = None, *, max_runs: int = 10_000, drain: float = 60, replay: int = 256
) -> AsyncIterator[Host]:
    """Open a host. With no `store`, named threads are kept in memory.

    Leaving the block waits up to `drain` seconds for unfinished runs, and then stops them, as an error or a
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
