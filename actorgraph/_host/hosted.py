"""What the caller holds of a run on a host. The run's `Job` sets its private attributes as it goes."""

import os
from collections.abc import Mapping
from typing import Any

import trio

from actorgraph._actors.events import Change, S
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import Run
from actorgraph._actors.report import Result
from actorgraph._errors import BadCall, RunEnded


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
        """Whether the run still waits for its thread."""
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
            if self._execution.is_stopping or self._execution.status == "stopped":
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

    async def resume(self, answers: Mapping[str, Any] | None = None) -> None:
        await self._until_started()
        await super().resume(answers)

    def _awaits_resume(self) -> bool:
        return not self.queued and self._begun is not None and self._begun.awaits_resume()

    async def _until_started(self) -> None:
        if self.queued or self._refusal is not None:
            await self.started()

    def _accept(self) -> None:
        self._started.set()
        self._answered.set()

    def _raise_refusal(self) -> None:
        if self._refusal is not None:
            raise self._refusal
