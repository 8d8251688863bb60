"""A run that a host holds, and what the host knows of its thread."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import trio

from actorgraph._actors.events import Change, Event, S
from actorgraph._actors.execution import Execution
from actorgraph._actors.feed import Feed
from actorgraph._actors.report import Result
from actorgraph._actors.subscription import SubscribeOptions, Subscription
from actorgraph._api.handles import Run
from actorgraph._errors import BadCall, RunEnded, ThreadBusy, ThreadNotFound

POLL_SECONDS = 0.5


class HostedRun(Run[S]):
    """A run on a host. `thread_id` is None only on a host with no store, when no thread was named.

    While it is `queued` it has no state, subscriptions or statistics, and its async calls wait for it to start. If
    it never starts they raise the reason: `RunEnded` if it was cancelled or the host closed, and `ThreadNotFound`
    if its thread was deleted.
    """

    def __init__(self, thread_id: str | None) -> None:
        self.thread_id = thread_id
        self._id = os.urandom(16).hex()
        self._begun: Execution | None = None
        self._refusal: Exception | None = None
        self._admission = trio.CancelScope()
        self._cancelled = False
        self._answered = trio.Event()
        self._started = trio.Event()
        self._over = trio.Event()

    @property
    def _execution(self) -> Execution:  # type: ignore[override]
        if self._begun is None:
            raise self._refusal or BadCall(
                "The run is still queued. Await run.started(), or watch host.events(thread)."
            )
        return self._begun

    @property
    def id(self) -> str:
        return self._id

    @property
    def queued(self) -> bool:
        return not self._started.is_set()

    async def started(self) -> None:
        """Wait until the run has its thread and its input is stored."""
        await self._started.wait()
        self._raise_refusal()

    def cancel(self) -> None:
        """Cancel the run, or take it out of the queue. Does not block."""
        self._cancelled = True
        if self._begun is None:
            self._admission.cancel()
        else:
            self._begun.cancel()

    async def wait(self) -> Result[S]:
        """As `Run.wait`. Raises `RunEnded` if the host closed and stopped the run."""
        await self.started()
        try:
            result = await super().wait()
        finally:
            # So that the caller can start the thread's next run at once.
            if self._execution.root.stopped or self._execution.status == "stopped":
                await self._over.wait()
        self._raise_refusal()
        if self._execution.status == "stopped":
            raise RunEnded("The host closed before the run had ended. A stored thread is stopped, and can be resumed.")
        return result

    async def update(self, update: Mapping[str, Any], *, node: str = "outside") -> Change[S]:
        await self._until_started()
        return await super().update(update, node=node)

    async def send(self, node: str, payload: Any = None) -> None:
        await self._until_started()
        await super().send(node, payload)

    async def answer(self, id: str, value: Any) -> None:
        await self._until_started()
        await super().answer(id, value)

    async def _until_started(self) -> None:
        if self.queued or self._refusal is not None:
            await self.started()

    def _accept(self) -> None:
        self._started.set()
        self._answered.set()

    def _raise_refusal(self) -> None:
        if self._refusal is not None:
            raise self._refusal


class Line:
    """One thread on a host: the run that holds it, those that wait for it, and the events of them all.

    `options` are those of the run that paused it, for the run that an answer starts.
    """

    def __init__(self, replay: int, last_id: int) -> None:
        self.feed = Feed(None, 0, replay)
        self.feed.last_id = last_id
        self.holder: HostedRun[Any] | None = None
        self.queue: deque[HostedRun[Any]] = deque()
        self.options: Mapping[str, Any] = {}
        self.users = 0
        self.changed = trio.Event()
        self.cancelling = trio.Lock()

    def notify(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    async def answer(self, id: str, value: Any) -> HostedRun[Any] | None:
        """Give the answer to the run that holds the thread. Returns None once nobody in this host does."""
        while (run := self.holder) is not None:
            # A holder that has not started may also go back to its queue, which sets no event.
            with trio.move_on_after(POLL_SECONDS):
                await run._started.wait()
            if not run.queued:
                if run._refusal is None:
                    with suppress(RunEnded):
                        await run.answer(id, value)
                        return run
                await run._over.wait()
        return None

    async def clear(self) -> None:
        """Cancel the holder and the queue, and wait until they have gone."""
        while runs := [run for run in (*self.queue, self.holder) if run is not None]:
            for run in runs:
                run.cancel()
            await runs[-1]._over.wait()

    @contextmanager
    def held(self, thread: str) -> Iterator[None]:
        """Let no run begin, as if one were about to. Raises `ThreadBusy` if one has the thread."""
        if self.holder is not None:
            raise ThreadBusy(f"The thread {thread!r} has a run in hand. Wait for it, or cancel it.", retry_after=1.0)
        self.holder = stand_in = HostedRun[Any](thread)
        try:
            yield
        finally:
            self.holder = None
            stand_in._over.set()
            self.notify()

    def drop_queue(self, thread: str) -> None:
        while self.queue:
            run = self.queue.popleft()
            run._refusal = deleted_while_queued(thread)
            run.cancel()


def deleted_while_queued(thread: str | None) -> ThreadNotFound:
    return ThreadNotFound(f"The thread {thread!r} was deleted while this run was queued on it.")


class Watching(Subscription[Event]):
    """Keeps its thread's line in memory until it is closed."""

    def __init__(self, feed: Feed, on_close: Callable[[], None], options: SubscribeOptions) -> None:
        super().__init__(feed, True, **options)
        self._on_close = on_close

    def close(self) -> None:
        super().close()
        on_close, self._on_close = self._on_close, lambda: None
        on_close()


class Lines:
    """The lines in use, and a bounded memory of the others: recent ones whole, older ones by their last event id."""

    _WHOLE, _NUMBERED = 256, 100_000

    def __init__(self, replay: int) -> None:
        self.all: dict[str, Line] = {}
        self._replay = replay
        self._closed = False
        self._idle: dict[str, None] = {}
        self._numbered: dict[str, tuple[int, Mapping[str, Any]]] = {}

    def use(self, thread: str) -> Line:
        if thread not in self.all:
            last_id, options = self._numbered.pop(thread, (0, {}))
            self.all[thread] = Line(self._replay, last_id)
            self.all[thread].options = options
        if self._closed:
            self.all[thread].feed.rest()
        self._idle.pop(thread, None)
        self.all[thread].users += 1
        return self.all[thread]

    def close(self) -> None:
        """End every subscription, and those yet to come."""
        self._closed = True
        for line in self.all.values():
            line.feed.rest()

    def done_with(self, thread: str) -> None:
        line = self.all[thread]
        line.users -= 1
        if line.users:
            return
        self._idle[thread] = None
        if len(self._idle) > self._WHOLE:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            line = self.all.pop(oldest)
            self._numbered[oldest] = (line.feed.last_id, line.options)
        if len(self._numbered) > self._NUMBERED:
            del self._numbered[next(iter(self._numbered))]
