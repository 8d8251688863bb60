"""The keeper's mailbox, and the replies that callers wait for."""

import math
from collections.abc import Awaitable
from typing import Generic, TypeVar

import trio

from actorgraph._actors.sleepers import Sleepers

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Many senders and one reader, who takes everything at once.

    Posting never waits. The size is bounded all the same, since each sender waits for its message to be handled.
    A trio channel would cost a scheduling round for each send and each receive.
    """

    __slots__ = ("_reader", "messages")

    def __init__(self) -> None:
        self.messages: list[T] = []
        self._reader = Sleepers()

    @trio.lowlevel.enable_ki_protection
    def post(self, message: T) -> None:
        self.messages.append(message)
        if self._reader:
            self._reader.wake_one()

    def wait(self, deadline: float) -> Awaitable[object]:
        """Wait for the next message, or until the deadline."""
        return self._reader.sleep() if deadline == math.inf else self._wait_until(deadline)

    async def _wait_until(self, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await self._reader.sleep()


class Reply(Generic[T]):
    """The one answer to a message. `abandoned` says that the caller was cancelled while waiting."""

    __slots__ = ("_done", "_error", "_value", "abandoned")
    _value: T

    def __init__(self) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None
        self.abandoned = False

    def give(self, value: T) -> None:
        self._value = value
        self._done.set()

    def refuse(self, error: Exception) -> None:
        """Answer with an error, unless there is an answer already."""
        if not self._done.is_set():
            self._error = error
            self._done.set()

    async def wait(self) -> T:
        try:
            await self._done.wait()
        except BaseException:
            self.abandoned = True
            raise
        if self._error is not None:
            raise self._error
        return self._value
