"""What a host keeps for each thread: the run that holds it, the runs that wait for it, and its recent events."""

import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import attrs
import trio

from actorgraph._actors.events import Event
from actorgraph._actors.execution import Execution
from actorgraph._actors.feed import Feed
from actorgraph._actors.subscription import Buffer, SubscribeOptions, Subscription
from actorgraph._errors import MigrationError, RunEnded, StoreError, ThreadBusy, ThreadUnfinished
from actorgraph._host import admission
from actorgraph._host.claims import RUN_ID_IN_LABEL, Claims, claim_in
from actorgraph._host.hosted import POLL_SECONDS, HostedRun, RunTask
from actorgraph._host.request import RunRequest, log_failure
from actorgraph._threads.inbox import MOST_QUEUED, Inbox, OthersAreQueued, queue_full
from actorgraph._threads.message_log import Listed
from actorgraph._threads.stored import StoredThread
from actorgraph._threads.thread import Thread, graph_thread_of

Adopt = Callable[[RunRequest], Awaitable[object]]
RunWatcher = Callable[[str, Feed], Callable[[], None]]
"""Is given a run's thread and feed before its first event, and returns what to call when the run has ended."""


class ThreadQueue:
    """Gives one thread to one run at a time, its `holder`. A run with no thread has a queue to itself.

    `feed` gets the events of all the thread's runs. `options` are those of the run that paused it, for the run that an
    answer starts. `slots` is the host's limit on runs at once.

    Waiting input is also in the thread's stored queue, if it can be. That queue has other hosts' input too, and its
    order is the one that counts.
    """

    def __init__(
        self,
        thread: str | None,
        slots: trio.CapacityLimiter,
        feed: Feed,
        options: Mapping[str, Any],
        claims: Claims,
        watchers: Sequence[RunWatcher] = (),
    ) -> None:
        self.thread, self.feed, self.options = thread, feed, options
        self.holder: RunTask | None = None
        self._slots, self._claims, self._watchers = slots, claims, watchers
        self._at_the_end: list[Callable[[], None]] = []
        self._requests: dict[RunTask, RunRequest] = {}
        self._waiting: deque[RunTask] = deque()
        self._changed = trio.Event()
        self._cancelling = trio.Lock()
        self._next_adoption = -math.inf

    def add(self, task: RunTask, request: RunRequest) -> None:
        """Take note of a run, which the caller must then `serve`."""
        self._requests[task] = request
        if request.adopted:
            task.mark_accepted()
            self._waiting.append(task)
            self._sort_stored()

    async def serve(self, task: RunTask, adopt: Adopt) -> None:
        """Take a run from its request to its end. `adopt` is called if stored input that is not here goes before it."""
        request = self._requests[task]
        try:
            await task.run(request, partial(self._admit, task, request, adopt))
            if task.execution is not None and task.error is None:
                self.options = admission.lasting(request.options) if task.execution.status == "paused" else {}
        finally:
            self._release(task)
            self._dequeue(task)
            del self._requests[task]
            self.notify()

    def notify(self) -> None:
        """Have the waiting runs look again."""
        self._changed.set()
        self._changed = trio.Event()

    def find(self, *, id: str | None = None, key: str | None = None) -> RunTask | None:
        """The run with this id, or one with this key that is neither accepted nor refused yet."""
        for task, request in self._requests.items():
            if task.id == id or (key is not None and request.key == key and not task.accepted.is_set()):
                return task
        return None

    async def _admit(self, task: RunTask, request: RunRequest, adopt: Adopt) -> Execution | None:
        """As `_wait_for_turn`. Input that is withdrawn or refused also leaves the stored queue."""
        refused = False
        try:
            return await self._wait_for_turn(task, request, adopt)
        except Exception as error:
            refused = isinstance(error, MigrationError) or not isinstance(error, StoreError)
            raise
        finally:
            if request.listed is not None and (refused or task.is_withdrawn):
                with trio.CancelScope(shield=True):
                    await request.inbox.withdraw([request.listed])

    async def _wait_for_turn(self, task: RunTask, request: RunRequest, adopt: Adopt) -> Execution | None:
        """Wait for the thread and for a slot, as `on_busy` allows, and prepare the run.

        Returns None if the host closes first, and leaves the input in the stored queue.
        """
        if request.on_busy == "queue" and not (request.is_resume or request.adopted):
            if len(self._waiting) >= MOST_QUEUED:
                raise queue_full()
            self._waiting.append(task)
        while True:
            changed, pause, displaces = self._changed, POLL_SECONDS, False
            try:
                return await self._take_thread(task, request)
            except ThreadBusy as busy:
                self._release(task)
                displaces = request.replaces and isinstance(busy, admission.ThreadBusyHere)
                if isinstance(busy, OthersAreQueued) and trio.current_time() >= self._next_adoption:
                    self._next_adoption = trio.current_time() + POLL_SECONDS
                    await adopt(request)
                if not (displaces or request.on_busy == "queue"):
                    raise
            except StoreError as error:
                self._release(task)
                pause = self._pause_after(error, task, request)
            if not task.accepted.is_set():
                await request.check_input(self.holder.execution if self.holder else None)
                await self._store(task, request)
            if displaces:
                await self._cancel_runs(request.inbox)
            elif not await self._wait(task, request, changed, pause):
                return None

    def _pause_after(self, error: StoreError, task: RunTask, request: RunRequest) -> float:
        """Stored input outlasts a fault of the store, and so its run goes on waiting. Any other run ends."""
        is_told = isinstance(error, MigrationError) and not request.adopted
        if request.listed is None or not task.accepted.is_set() or is_told:
            raise error
        log_failure("queued run delayed", request.program.plan.name, self.thread, error)
        return request.inbox.ref.lease_seconds / 2

    async def _take_thread(self, task: RunTask, request: RunRequest) -> Execution:
        """Become the holder and prepare the run, or raise `ThreadBusy`."""
        # A queued run has been checked once, and need not ask the store while it is plainly not its turn.
        if not (task.accepted.is_set() and self._is_behind_others(task, request)):
            await request.check_thread()
        if self._is_behind_others(task, request):
            raise admission.busy(self.thread, is_input=not request.is_resume)
        self.holder = task
        await self._slots.acquire_on_behalf_of(task)
        if request.thread_exists and not self.feed.last_id:
            # Another host may have given out event ids for this thread, so begin above any of those. The Unix time in
            # microseconds grows faster than a host's ids can, and is still exact as a JSON number.
            self.feed.number_from(now := time.time_ns() // 1000, now)
        settings = attrs.evolve(request.settings, id=task.id, parent_feed=self.feed, on_start=task.mark_started)
        try:
            execution = await request.prepare(settings)
        except ThreadUnfinished:
            await request.check_thread()  # it may have paused since we looked
            raise
        self._dequeue(task)
        self.feed.skip_to(execution.feed.state, execution.feed.seq)
        for watcher in self._watchers:
            self.show_run(watcher, execution)
        return execution

    def show_run(self, watcher: RunWatcher, execution: Execution) -> None:
        if self.thread is not None:
            self._at_the_end.append(watcher(self.thread, execution.feed))

    async def _wait(self, task: RunTask, request: RunRequest, changed: trio.Event, pause: float) -> bool:
        """Wait until the run should try again. Returns False if it should not, and stays in the stored queue."""
        task.mark_accepted()
        if task.leaving and not self._is_behind_others(task, request):
            if request.listed is not None:
                return False
            raise RunEnded("The host closed while this run was queued, and its input was not stored.")
        # Another process gives no signal when it is done with the thread.
        with trio.move_on_after(pause if self._is_next(task, request) else math.inf):
            await changed.wait()
        return True

    # The stored queue.

    async def _store(self, task: RunTask, request: RunRequest) -> None:
        if request.on_busy == "queue" and request.may_store and (message := request.message(task.id)) is not None:
            async with self._claims.lock:
                await request.store(task.id, await self._claims.own(request.inbox.ref), message)
            self._sort_stored()

    def _sort_stored(self) -> None:
        """Give the waiting runs with stored input the stored order, or two might each wait for the other."""
        stored = {task: listed for task in self._waiting if (listed := self._requests[task].listed) is not None}
        if list(stored) != (order := sorted(stored, key=stored.__getitem__)):
            ordered = iter(order)
            self._waiting = deque(next(ordered) if task in stored else task for task in self._waiting)
            self.notify()

    @asynccontextmanager
    async def adopting(self, inbox: Inbox) -> AsyncIterator[list[tuple[Listed, Any]]]:
        """Claim the stored input that no live host has, and give its messages. The block must `add` a run for each."""
        try:
            async with self._claims.lock:
                waiting = (await inbox.tidy_queue()).waiting
                here = {task.id[:RUN_ID_IN_LABEL] for task in self._requests}
                others = [(at, label) for at, label in waiting if label[-RUN_ID_IN_LABEL:] not in here]
                claims = {claim_in(label) for _, label in others}
                taken = {claim for claim in claims if await self._claims.take(inbox.ref, claim)}
                adopted = [listed for listed in others if claim_in(listed[1]) in taken]
                yield list(zip(adopted, await inbox.queue.messages(adopted), strict=True))
        finally:
            await self.release_claims()

    async def release_claims(self) -> None:
        """Give the claims up, unless stored input still waits here."""
        if self._claims:
            with trio.CancelScope(shield=True):
                async with self._claims.lock:
                    if not any(self._requests[task].listed for task in self._waiting):
                        await self._claims.release()

    # The order of the runs.

    def has_waiting(self) -> bool:
        return bool(self._waiting)

    async def wait_for_a_change(self) -> None:
        """Wait until a run here ends. Another process gives no such sign, so it waits only a short while."""
        with trio.move_on_after(POLL_SECONDS):
            await self._changed.wait()

    def _is_next(self, task: RunTask, request: RunRequest) -> bool:
        """A resume goes before the queued runs, which may be waiting for the very pause that it ends."""
        return request.is_resume or not self._waiting or self._waiting[0] is task

    def _is_behind_others(self, task: RunTask, request: RunRequest) -> bool:
        return self.holder is not None or not self._is_next(task, request)

    def _release(self, task: RunTask) -> None:
        if self.holder is task:
            self.holder = None
            while self._at_the_end:
                self._at_the_end.pop()()
            with suppress(RuntimeError):  # it may have been cancelled while it waited for the slot
                self._slots.release_on_behalf_of(task)

    def _dequeue(self, task: RunTask) -> None:
        if task in self._waiting:
            self._waiting.remove(task)

    async def answer(self, id: str, value: Any) -> HostedRun[Any] | None:
        """Give the answer to the holder. Returns None once there is no holder."""
        while (task := self.holder) is not None:
            # A holder that has not started may also go back to waiting, which sets no event.
            with trio.move_on_after(POLL_SECONDS):
                await task.started.wait()
            if task.started.is_set() and await task.offer(lambda run: run.answer(id, value)):
                return task.handle
        return None

    async def cancel(self, thread: Thread[Any]) -> None:
        """Cancel the holder and the waiting runs, and then void the stored work."""
        async with self._cancelling:
            await self._cancel_runs(Inbox(graph_thread_of(thread).ref))
            await thread.cancel()
        self.options = {}

    async def _cancel_runs(self, inbox: Inbox) -> None:
        # The stored queue first, or another host might start its input as soon as the thread is free.
        if (await inbox.queue.contents()).waiting and (self.holder is not None or not await inbox.is_running()):
            await inbox.withdraw()
        while tasks := [task for task in (*self._waiting, self.holder) if task is not None]:
            for task in tasks:
                task.cancel()
            await tasks[-1].ended.wait()

    async def delete(self, thread: StoredThread[Any]) -> None:
        """Delete the thread, the waiting runs and the events. Event ids go on, so `since=` meets a `Gap`."""
        if self.holder is not None:
            raise admission.busy(self.thread)
        self.holder = placeholder = RunTask(self.thread)  # so that no run begins meanwhile
        try:
            await thread.delete()
            while self._waiting:
                self._waiting.popleft().cancel(admission.deleted_while_queued(self.thread))
            self.options = {}
            self.feed.forget()
        finally:
            self.holder = None
            placeholder.mark_ended()
            self.notify()


class ThreadQueues:
    """A host's queues by thread, in bounded memory.

    A queue is kept while it is in use, and so are the most recent idle ones. Of older ones only the event ids and the
    options are remembered.
    """

    _MOST_IDLE, _MOST_REMEMBERED = 256, 100_000

    def __init__(self, nursery: trio.Nursery, max_runs: int, replay: int) -> None:
        self._nursery = nursery
        self._slots, self._replay, self._closed = trio.CapacityLimiter(max_runs), replay, False
        self._queues: dict[str, ThreadQueue] = {}
        self._watchers: list[RunWatcher] = []
        self._users: Counter[str] = Counter()
        self._idle: dict[str, None] = {}
        self._remembered: dict[str, tuple[int | None, int, Mapping[str, Any]]] = {}

    def holder(self, thread: str) -> RunTask | None:
        queue = self._queues.get(thread)
        return None if queue is None else queue.holder

    def watch_runs(self, watcher: RunWatcher) -> None:
        """Show the watcher each run on a thread, also those that are under way."""
        self._watchers.append(watcher)
        for queue in self._queues.values():
            if queue.holder is not None and queue.holder.execution is not None:
                queue.show_run(watcher, queue.holder.execution)

    def has_waiting(self, thread: str) -> bool:
        return thread in self._queues and self._queues[thread].has_waiting()

    def acquire(self, thread: str | None) -> ThreadQueue:
        """The thread's queue, which stays in memory until `release`."""
        if thread is None:
            return ThreadQueue(None, self._slots, Feed(None, 0, 0), {}, Claims(self._nursery))
        if (queue := self._queues.get(thread)) is None:
            base_id, last_id, options = self._remembered.pop(thread, (0, 0, {}))
            feed, claims = Feed(None, 0, self._replay), Claims(self._nursery)
            queue = self._queues[thread] = ThreadQueue(thread, self._slots, feed, options, claims, self._watchers)
            queue.feed.number_from(base_id or 0, last_id)
        if self._closed:
            queue.feed.set_idle()
        self._idle.pop(thread, None)
        self._users[thread] += 1
        return queue

    def release(self, thread: str | None) -> None:
        if thread is None:
            return
        self._users[thread] -= 1
        if not self._users[thread]:
            del self._users[thread]
            self._idle[thread] = None
        if len(self._idle) > self._MOST_IDLE:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            dropped = self._queues.pop(oldest)
            self._remembered[oldest] = (dropped.feed.base_id, dropped.feed.last_id, dropped.options)
        if len(self._remembered) > self._MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]

    @contextmanager
    def using(self, thread: str) -> Iterator[ThreadQueue]:
        try:
            yield self.acquire(thread)
        finally:
            self.release(thread)

    def subscribe(self, thread: str, options: SubscribeOptions) -> Subscription[Event]:
        with self.using(thread) as queue:
            subscription = Subscription[Event](Buffer(queue.feed, True, **options), partial(self.release, thread))
            self.acquire(thread)  # only now, since bad options raise
            return subscription

    def close(self) -> None:
        """End every subscription, and those yet to come."""
        self._closed = True
        for queue in self._queues.values():
            queue.feed.set_idle()
