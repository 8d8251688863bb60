"""The keeper's mailbox, and the replies that callers wait for."""

from typing import Generic, TypeVar

import trio

from actorgraph._actors.sleeper import Sleeper

T = TypeVar("T")


class Mailbox(Sleeper, Generic[T]):
    """Many senders and one reader, who takes everything at once and sleeps until there is more.

    Posting never waits. The size is bounded all the same, since each sender waits for its message to be handled.
    A trio channel would cost a scheduling round for each send and each receive.
    """

    __slots__ = ("messages",)

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[T] = []

    @trio.lowlevel.enable_ki_protection
    def post(self, message: T) -> None:
        self.messages.append(message)
        self.wake()

    async def sleep_until(self, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await self.sleep()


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
