"""Running a turn's code as an asyncio task, and serving the calls that it makes on its `Context`.

The trio task that waits for the code is its *link* to the run. Each call of the `Context` becomes a child of that
task, so it is cancelled with the turn and never outlives it. Only `emit` does not wait for trio: it joins a queue,
which the link publishes in batches.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import iscoroutine
from threading import get_ident
from typing import Any, NamedTuple

import trio

from actorgraph._actors.current import asyncio_link, running_turn
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._bridge.loops import AsyncioLoop, Outcome, TrioLoop, outcome_of
from actorgraph._bridge.to_asyncio import AsyncioJob
from actorgraph._bridge.to_trio import TrioJob, require_asyncio
from actorgraph._clock import hold_mock_clock, is_mock_clock
from actorgraph._errors import RunEnded

# `emit` waits once this many events are queued. A batch then fits in a subscriber's default buffer.
MOST_QUEUED = 1000

# Events are published at once until two come within this time. From then on they are published this often, for as long
# as they keep coming. So a slow stream sets no timer, and a quick one does not wake trio for each event.
_BATCH_SECONDS = 0.001

# A jumping mock clock would time out even an instant node. The hold is brief, so one that hangs still does.
_MOCK_HOLD_SECONDS = 0.5

_ancestors: ContextVar[tuple[object, ...]] = ContextVar("actorgraph.ancestors", default=())


async def on_asyncio(fn: Callable[[], Any], loop: AsyncioLoop | None = None) -> Any:
    """From trio, call `fn` in an asyncio task and await its result. Cancellation waits until the task has ended.

    As under trio, a function that returns or fails in spite of a cancellation gives its result or its error.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    with hold_mock_clock(_MOCK_HOLD_SECONDS):
        outcome = await Link(loop).run(fn)
    if isinstance(outcome.error, asyncio.CancelledError):
        await trio.lowlevel.checkpoint()
        raise RuntimeError("The call was cancelled by its asyncio loop, or the loop was closed.") from outcome.error
    return outcome.unwrap()


class Caller(NamedTuple):
    """The asyncio task that makes a call. asyncio keeps no parents, so `ancestors` has only those that made one too."""

    loop: AsyncioLoop
    task: "asyncio.Task[Any] | None"
    ancestors: tuple[object, ...]
    link: "Link | None"

    def runs_beside(self, other: object) -> bool:
        """Whether `other` is still running, and is neither this task nor one that it descends from."""
        if not isinstance(other, Caller) or other.task is None or other.task in self.ancestors:
            return False
        return not other.task.done() and (other.link is None or other.link.is_open)

    def call(self, fn: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        """From trio, await a function that the caller gave."""
        return on_asyncio(partial(fn, *args), self.loop)


def current_caller(calls: object) -> Caller:
    loop, task, link = require_asyncio(), asyncio.current_task(), asyncio_link.get()
    if task not in (ancestors := _ancestors.get()):
        _ancestors.set(ancestors := (*ancestors, task))
    return Caller(loop, task, ancestors, link if link is not None and link.serves(calls) else None)


def call_from_asyncio(calls: object, home: TrioLoop, begin: Callable[[Caller], Awaitable[Any]]) -> Awaitable[Any]:
    """Make a call of the `Context` that has these `calls`. `begin` makes it under trio, and gives what to await."""
    caller = current_caller(calls)
    if caller.link is not None:
        return caller.link.call(partial(begin, caller))

    async def without_link() -> Any:
        """The context was handed to a task that the turn did not start."""
        return await TrioJob(partial(begin, caller)).start(home).result()

    return without_link()


class Link:
    """One call from trio into asyncio. `is_open` until the asyncio task has been cancelled or has ended."""

    def __init__(self, loop: AsyncioLoop | None) -> None:
        self._job = AsyncioJob(self._close, loop)
        self._turn = turn = running_turn.get()
        self._calls = calls = turn.calls if turn is not None and turn.is_running else None
        self._attempt = 0 if calls is None else calls.attempt
        self._queue = None if calls is None else calls.emit_queue()
        self._emitted: deque[tuple[str, Any]] = deque(maxlen=0) if self._queue is None else self._queue.items
        self._unsent: list[TrioJob | Callable[[], None]] = []
        self._requests: list[list[TrioJob | Callable[[], None]]] = []
        self._unawaited: dict[object, Outcome] = {}
        self._thread = 0
        self.is_open = True
        self._returned = self._watches_queue = False

    # In the asyncio loop.

    def serves(self, calls: object) -> bool:
        """Whether a call from here, on the context that has these `calls`, is this link's to make or refuse."""
        if calls is not self._calls or get_ident() != self._thread:
            return False
        # A task may outlive the function that started it, such as `on_start`, and still be part of the attempt.
        return not (self._returned and self._is_same_attempt())

    async def emit(self, data: Any, kind: str) -> None:
        if len(self._emitted) >= MOST_QUEUED:
            await self._request(_nothing)
        self.emit_now(data, kind)

    def emit_now(self, data: Any, kind: str) -> None:
        if not self.is_open:
            raise self._refusal()
        self._emitted.append((kind, data if type(data) is str else self._calls.freeze(data, "data")))  # type: ignore[union-attr]
        if not self._watches_queue:
            self._watches_queue = True
            self._job.wake()

    def call(self, begin: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """As under trio, calls begin in the order in which they are made, whenever they are awaited."""
        key, context = object(), copy_context()
        if self.is_open:
            self._send(lambda: self._unawaited.__setitem__(key, outcome_of(context.run, begin)))
        return self._request(lambda: self._unawaited.pop(key).unwrap())

    async def _request(self, fn: Callable[[], Any]) -> Any:
        if not self.is_open:
            raise self._refusal()
        self._send(job := TrioJob(fn).runs_in(self._job.home))
        return await job.result()

    def _send(self, request: TrioJob | Callable[[], None]) -> None:
        """What one round of the loop asks for goes together, so that trio sees all the calls of a `gather` at once."""
        if not self._unsent:
            self._job.loop.loop.call_soon(self._send_all)
        self._unsent.append(request)

    def _send_all(self) -> None:
        if self._unsent:
            self._requests.append(self._unsent)
            self._unsent = []
            self._job.wake()

    def _close(self, outcome: Outcome | None = None) -> None:
        if self.is_open:
            self.is_open, self._returned = False, outcome is not None and outcome.error is None
            self._send_all()

    def _refusal(self) -> BaseException:
        if self._returned:
            return RunEnded("The turn is over, so its context takes no more calls. Await its tasks before it returns.")
        return asyncio.CancelledError()

    def _is_same_attempt(self) -> bool:
        return self._turn is not None and self._turn.is_running and self._turn.calls.attempt == self._attempt

    def _enter(self, fn: Callable[[], Any]) -> Any:
        self._thread = get_ident()
        asyncio_link.set(self)
        return fn()

    # In the trio loop.

    @trio.lowlevel.enable_ki_protection
    async def run(self, fn: Callable[[], Any]) -> Outcome:
        """Run `fn` to its end, and give its outcome. It is a `CancelledError` only if trio did not cancel it."""
        job = self._job
        job.start(partial(self._enter, fn))
        try:
            # Most nodes make no call that needs a task, and so save the nursery.
            while await self._next_requests(wait_for_asyncio):
                await self._serve_requests()
        except BaseException as stop:
            with trio.CancelScope(shield=True):
                await self._cancel()
            assert job.outcome is not None
            if isinstance(job.outcome.error, asyncio.CancelledError) or not isinstance(stop, trio.Cancelled):
                raise
        finally:
            self._drop_requests()
        outcome, job.outcome = job.outcome, Outcome()  # The task's context may outlive the turn, and holds this link.
        assert outcome is not None
        return outcome

    async def _next_requests(self, wait: Callable[[AsyncioJob], Awaitable[None]]) -> bool:
        """Publish what is emitted until there are requests, or return False once the task has ended."""
        job, is_batching, last_published = self._job, False, -math.inf
        while True:
            has_ended, has_requests = job.outcome is not None, bool(self._requests)
            if has_emitted := bool(self._emitted):
                assert self._queue is not None
                await self._queue.publish(self._attempt)
            if has_ended or has_requests:
                return not has_ended
            if has_emitted and not is_mock_clock():
                previous, last_published = last_published, time.monotonic()
                is_batching = is_batching or last_published - previous < _BATCH_SECONDS
            else:
                is_batching = False
            if is_batching:
                await wait_for_asyncio(job, _BATCH_SECONDS)
            else:
                self._watches_queue = False
                if not self._emitted:
                    await wait(job)

    async def _serve_requests(self) -> None:
        """Serve requests until the task has ended, and then cancel those that are left."""

        def wait(job: AsyncioJob) -> Awaitable[None]:
            return job.wait() if nursery.child_tasks else wait_for_asyncio(job)

        with ungrouped():
            async with trio.open_nursery() as nursery:
                while await self._next_requests(wait):
                    for request in self._requests.pop(0):
                        if isinstance(request, TrioJob):
                            request.context.run(nursery.start_soon, self._serve, request)
                            # trio runs the tasks of one round in any order, but the first question should come first.
                            await trio.lowlevel.cancel_shielded_checkpoint()
                        else:
                            request()
                nursery.cancel_scope.cancel()

    async def _serve(self, request: TrioJob) -> None:
        outcome = await request.run()
        if outcome is None and trio.current_effective_deadline() == -math.inf and self._job.outcome is None:
            # The task's own cancellation must get there first, or it would come second and break off the cleanup.
            self._job.cancel(self._close)
        request.finish(outcome or Outcome(error=asyncio.CancelledError()))

    async def _cancel(self) -> None:
        job = self._job
        job.cancel(self._close)
        while job.outcome is None:
            self._drop_requests()
            await job.wait()
        if self._queue is not None:
            self._queue.publish_now(self._attempt)

    def _drop_requests(self) -> None:
        while self._requests:
            for request in self._requests.pop(0):
                if isinstance(request, TrioJob):
                    request.finish(Outcome(error=asyncio.CancelledError()))
        while self._unawaited:
            if iscoroutine(call := self._unawaited.popitem()[1].value):
                call.close()


async def wait_for_asyncio(job: AsyncioJob, seconds: float = math.inf) -> None:
    """A wait that no trio task has to end. `testing.explore` tells it from the others by this function."""
    await job.wait(seconds)


def _nothing() -> None:
    pass
