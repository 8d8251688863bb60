"""The keeper's mailbox, and the replies that callers wait for."""

import math
from typing import Generic, TypeVar

import trio
from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Many senders and one reader, who takes everything at once.

    Posting never waits. The size is bounded all the same, since each sender waits for its message to be handled.
    A trio channel would cost a scheduling round for each send and each receive.
    """

    __slots__ = ("_reader", "messages")

    def __init__(self) -> None:
        self.messages: list[T] = []
        self._reader: Task | None = None

    @trio.lowlevel.enable_ki_protection
    def post(self, message: T) -> None:
        self.messages.append(message)
        if self._reader is not None:
            reschedule(self._reader)
            self._reader = None

    async def drain(self, deadline: float = math.inf) -> list[T]:
        """Wait for messages. The batch is empty only if the deadline passed."""
        if not self.messages:
            self._reader = current_task()
            if deadline == math.inf:
                await wait_task_rescheduled(self._abort)
            else:
                with trio.move_on_at(deadline):
                    await wait_task_rescheduled(self._abort)
        batch, self.messages = self.messages, []
        return batch

    def _abort(self, _: object) -> Abort:
        self._reader = None
        return Abort.SUCCEEDED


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
