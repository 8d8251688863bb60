"""What the server needs of a host. It is not public, so that it can grow."""

from collections.abc import AsyncIterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol

import actorgraph as ag


class RunHandle(Protocol):
    """A run that a host has accepted."""

    @property
    def id(self) -> str: ...

    @property
    def thread_id(self) -> str | None: ...

    @property
    def queued(self) -> bool:
        """Whether the run still waits for its thread."""

    def cancel(self) -> None:
        """Cancel the run, or take it out of the queue."""

    async def wait(self) -> ag.Result[Any] | ag.Snapshot[Any]:
        """Wait until the run ends or pauses. Raises `RunError` if it fails. Cancelling the wait leaves it running."""


class RunHost(Protocol):
    """`ag.Host` or a fleet's `Client`, whose calls raise the same errors."""

    @property
    def store(self) -> ag.Store:
        """Where the threads are. The server reads them here."""

    async def start(
        self,
        app: ag.App[Any],
        input: Any,
        /,
        *,
        thread: str,
        on_busy: Literal["reject", "queue", "cancel"] = ...,
        key: str | None = ...,
        metadata: Mapping[str, Any] | None = ...,
        discard: bool = ...,
    ) -> RunHandle:
        """Start a run from input or from `ag.Resume`."""

    async def answer(self, app: ag.App[Any], thread: str, id: str, value: Any, /) -> RunHandle:
        """Answer a question, and return the run that goes on with it."""

    async def signal(self, app: ag.App[Any], thread: str, name: str, value: Any, key: str | None, /) -> None:
        """Store a message for `ctx.receive`, and wake the thread if it waits for that name."""

    async def cancel(self, app: ag.App[Any], thread: str, /) -> None:
        """Void what the thread has in hand."""

    async def delete(self, thread: str, /) -> None:
        """Delete a thread that is not running, with its queued input and whatever else is kept of it."""

    async def wait(self, app: ag.App[Any], thread: str, /) -> ag.Snapshot[Any]:
        """Wait until nobody is running the thread."""

    def events(self, thread: str, /) -> AbstractAsyncContextManager[AsyncIterable[ag.Event]]:
        """The thread's events from now on, across runs, until the host closes. The thread need not exist yet.

        It may leave events out, or raise `Lagged`: the server takes from the journal any change that it lacks.
        """
