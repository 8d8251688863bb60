"""What a host knows of each thread: who holds it, who waits for it, and its recent events."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import trio

from actorgraph._actors.events import Event
from actorgraph._actors.feed import Feed
from actorgraph._actors.subscription import Buffer, SubscribeOptions, Subscription
from actorgraph._errors import RunEnded
from actorgraph._host.admission import busy, deleted_while_queued
from actorgraph._host.hosted import HostedRun

POLL_SECONDS = 0.5


class Line:
    """One thread on a host: the run that holds it, those that wait for it, and the events of them all.

    `options` are those of the run that paused it, for the run that an answer starts. A run with no thread has a
    line to itself.
    """

    def __init__(self, thread: str | None, replay: int = 0) -> None:
        self.thread = thread
        self.feed = Feed(None, 0, replay)
        self.holder: HostedRun[Any] | None = None
        self.queue: deque[HostedRun[Any]] = deque()
        self.options: Mapping[str, Any] = {}
        self.users = 0
        self.changed = trio.Event()
        self.cancelling = trio.Lock()

    def notify(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    def number_after_other_hosts(self) -> None:
        """The thread exists already, so another host may have given out its event ids. Begin above any of those.

        The Unix time in microseconds grows faster than a host's ids can, and is still exact as a JSON number.
        """
        if not self.feed.last_id:
            self.feed.number_from(now := time.time_ns() // 1000, now)

    async def resume(self, answers: Mapping[str, Any] | None) -> HostedRun[Any] | None:
        """Resume the run that holds the thread, if it waits for that. Returns None if a new run is needed."""
        if (run := self.holder) is None or not run._awaits_resume():
            return None
        with suppress(RunEnded):
            await run.resume(answers)
            return run
        await run._over.wait()
        return None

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
    def held(self) -> Iterator[None]:
        """Let no run begin, as if one were about to. Raises `ThreadBusy` if one has the thread."""
        if self.holder is not None:
            raise busy(self.thread)
        self.holder = stand_in = HostedRun[Any](self.thread)
        try:
            yield
        finally:
            self.holder = None
            stand_in._over.set()
            self.notify()

    def forget(self) -> None:
        """The thread is deleted: drop its queue, and all its data. Event ids go on, so `since=` meets a `Gap`."""
        while self.queue:
            run = self.queue.popleft()
            run._refusal = deleted_while_queued(self.thread)
            run.cancel()
        self.options = {}
        self.feed.forget()


class Lines:
    """The lines in use, and a bounded memory of the others: recent ones whole, older ones by their last event id."""

    _WHOLE, _NUMBERED = 256, 100_000

    def __init__(self, replay: int) -> None:
        self._whole: dict[str, Line] = {}
        self._replay = replay
        self._closed = False
        self._idle: dict[str, None] = {}
        self._numbered: dict[str, tuple[int | None, int, Mapping[str, Any]]] = {}

    def holder(self, thread: str) -> HostedRun[Any] | None:
        line = self._whole.get(thread)
        return None if line is None else line.holder

    def use(self, thread: str | None) -> Line:
        """The thread's line, which stays in memory until `done_with`."""
        if thread is None:
            return Line(None)
        if (line := self._whole.get(thread)) is None:
            line = self._whole[thread] = Line(thread, self._replay)
            base_id, last_id, line.options = self._numbered.pop(thread, (0, 0, {}))
            line.feed.number_from(base_id or 0, last_id)
        if self._closed:
            line.feed.set_idle()
        self._idle.pop(thread, None)
        line.users += 1
        return line

    def done_with(self, line: Line) -> None:
        if line.thread is None:
            return
        line.users -= 1
        if not line.users:
            self._idle[line.thread] = None
        if len(self._idle) > self._WHOLE:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            dropped = self._whole.pop(oldest)
            self._numbered[oldest] = (dropped.feed.base_id, dropped.feed.last_id, dropped.options)
        if len(self._numbered) > self._NUMBERED:
            del self._numbered[next(iter(self._numbered))]

    @contextmanager
    def using(self, thread: str) -> Iterator[Line]:
        line = self.use(thread)
        try:
            yield line
        finally:
            self.done_with(line)

    def watch(self, thread: str, options: SubscribeOptions) -> Subscription[Event]:
        with self.using(thread) as line:
            watching = Subscription[Event](Buffer(line.feed, True, **options), lambda: self.done_with(line))
            self.use(thread)
            return watching

    def close(self) -> None:
        """End every subscription, and those yet to come."""
        self._closed = True
        for line in self._whole.values():
            line.feed.set_idle()
