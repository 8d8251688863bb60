"""A run on a host: the task that carries it, and the handle that its caller holds."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from actorgraph._actors.events import S
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import Run
from actorgraph._actors.report import Result
from actorgraph._bridge.entry import without_waiting
from actorgraph._errors import BadCall, NodeError, RunEnded, ThreadBusy, ThreadNotFound
from actorgraph._host.request import LeftTheQueue, RunRequest, log_failure

POLL_SECONDS = 0.5

_NOT_THE_RUNS = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)
_WITHDRAWN = "The run was withdrawn before it began, by a cancel or as the host closed. Its input was not stored."
_LEFT_IN_INBOX = (
    "The host closed while this run was queued. Its input was not stored in the thread's state, but waits in its "
    "inbox, and runs once a host recovers the graph. Do not repeat it."
)


class RunTask:
    """The life of one hosted run, marked by three events. When it ends, all of them are set.

    - `accepted`: it is in its thread's queue, or has started. `Host.start` returns.
    - `started`: it has its thread, and its input is stored.
    - `ended`: it has given up its thread.

    `error` is why it never started, or what broke it off. A run that merely fails keeps its error in `execution`.
    """

    def __init__(self, thread: str | None, id: str | None = None) -> None:
        self.id = id or os.urandom(16).hex()
        self.handle = HostedRun[Any](self, thread)
        self.execution: Execution | None = None
        self.error: Exception | None = None
        self.accepted, self.started, self.ended = trio.Event(), trio.Event(), trio.Event()
        self.leaving = self._cancelled = False
        self._waiting = trio.CancelScope()

    async def run(self, request: RunRequest, admit: Callable[[], Awaitable[Execution | None]]) -> None:
        """Wait for `admit` to prepare the run, and drive it. Whatever goes wrong is left for those who wait for it."""
        try:
            with self._waiting:
                self.execution = await admit()
            if self.execution is not None:
                await self._drive(self.execution, request)
        except Exception as error:
            self.error = error
            if self.accepted.is_set() and not isinstance(error, LeftTheQueue):
                log_failure("run dropped", request.program.plan.name, self.handle.thread_id, error)
        finally:
            if request.listed is not None and not (self.execution or self.is_withdrawn):
                self.error = self.error or RunEnded(_LEFT_IN_INBOX)
            self.mark_ended()

    async def _drive(self, execution: Execution, request: RunRequest) -> None:
        if self._cancelled:
            execution.cancel()
        if self.leaving:
            execution.leave()
        try:
            await execution.drive()
        except BaseException as exit:
            if isinstance(exit, Exception) or BaseExceptionGroup("", [exit]).subgroup(_NOT_THE_RUNS):
                raise
            # A `sys.exit` must not end the host, nor leave a stopped thread that recovery would run again and again.
            error = NodeError(f"The graph's own code raised {exit!r}, which ended the run. Catch it there, and resume.")
            execution.explain(error)
            if request.thread is not None:
                with suppress(ThreadBusy, ThreadNotFound):
                    await request.thread.fail_if_stopped(error)
            raise error from exit

    def mark_accepted(self) -> None:
        self.accepted.set()

    def mark_started(self) -> None:
        self.accepted.set()
        self.started.set()

    def mark_ended(self) -> None:
        if not self.started.is_set():
            self.error = self.error or (self.execution and self.execution.store_error) or RunEnded(_WITHDRAWN)
        self.mark_started()
        self.ended.set()

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error

    @property
    def is_withdrawn(self) -> bool:
        return self._waiting.cancel_called

    def withdraw(self) -> None:
        """Stop waiting for the thread. A run that has it already goes on."""
        self._waiting.cancel()

    def cancel(self, reason: Exception | None = None) -> None:
        """Cancel the run, or withdraw it. Those who wait for it get the `reason`, if there is one."""
        self._cancelled, self.error = True, reason or self.error
        if self.execution is None:
            self.withdraw()
        else:
            self.execution.cancel()

    def leave(self) -> None:
        """The host is closing: end with the work in hand, and wait for no answer and no other process."""
        self.leaving = True
        if self.execution is not None:
            self.execution.leave()

    def awaits_resume(self) -> bool:
        is_live = self.started.is_set() and not self.ended.is_set()
        return is_live and self.execution is not None and self.execution.awaits_resume()

    async def offer(self, message: Callable[["HostedRun[Any]"], Awaitable[None]]) -> bool:
        """Send a message through the handle. If the run is past taking it, wait for its end and return False."""
        if self.error is None:
            with suppress(RunEnded):
                await message(self.handle)
                return True
        await self.ended.wait()
        return False


class HostedRun(Run[S]):
    """A run on a host. `thread_id` is None only on a host with no store, when no thread was named.

    While it is `queued` it has no state, subscriptions or statistics, and its async calls wait for it to start. If
    it never starts they raise the reason: `RunEnded` if it was cancelled or the host closed, and `ThreadNotFound`
    if its thread was deleted.
    """

    def __init__(self, task: RunTask, thread_id: str | None) -> None:
        self.thread_id = thread_id
        self._task = task

    @property
    def _execution(self) -> Execution:  # type: ignore[override]
        if self._task.execution is None:
            self._task.raise_error()
            raise BadCall("The run is still queued. Await run.started(), or watch host.events(thread).")
        return self._task.execution

    @property
    def id(self) -> str:
        return self._task.id

    @property
    def queued(self) -> bool:
        """Whether the run still waits for its thread."""
        return not self._task.started.is_set()

    async def started(self) -> None:
        """Wait until the run has its thread and its input is stored."""
        await self._task.started.wait()
        self._task.raise_error()

    @without_waiting
    def cancel(self) -> None:
        """Cancel the run, or take it out of the queue. Does not block."""
        self._task.cancel()

    async def wait(self) -> Result[S]:
        """As `Run.wait`. Raises `RunEnded` if the host closed and stopped the run."""
        await self.started()
        try:
            result = await super().wait()
        finally:
            # So that the caller can start the thread's next run at once.
            if self._execution.is_stopping or self._execution.status == "stopped":
                await self._task.ended.wait()
        self._task.raise_error()
        if self._execution.status == "stopped":
            raise RunEnded("The host closed before the run had ended. A stored thread is stopped, and can be resumed.")
        return result

    def _hold_until(self, event: trio.Event) -> None:
        """It belongs to its host, and to no caller's block."""

    async def _ready(self) -> Execution:
        if self.queued or self._task.error is not None:
            await self.started()
        return self._execution
