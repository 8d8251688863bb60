"""The keeper's mailbox, and the cheapest way for one trio task to wait for another."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

import attrs
import trio
from outcome import Outcome
from trio.lowlevel import Abort, Task, current_task, enable_ki_protection, reschedule, wait_task_rescheduled

from actorgraph._errors import RunEnded

T = TypeVar("T")


class _Woken(Outcome[None]):
    """Like `outcome.Value(None)`, but it can be used many times. Building one takes a fifth of a task switch."""

    def unwrap(self) -> None:
        return None

    def send(self, gen: Generator[T, None, object]) -> T:
        return gen.send(None)

    async def asend(self, agen: AsyncGenerator[T, None]) -> T:
        return await agen.asend(None)


_WOKEN = _Woken()


class Waiter:
    """Lets one task sleep until another wakes it. `task` is the sleeping task, if there is one."""

    __slots__ = ("task",)

    def __init__(self) -> None:
        self.task: Task | None = None

    def sleep(self) -> Awaitable[object]:
        """Wait to be woken, or for cancellation. The caller must be protected from Ctrl-C, or `task` may stay set."""
        self.task = current_task()
        return wait_task_rescheduled(self._abort)

    @enable_ki_protection
    def wake(self) -> None:
        task = self.task
        if task is not None:
            self.task = None
            reschedule(task, _WOKEN)

    def _abort(self, _: object) -> Abort:
        self.task = None
        return Abort.SUCCEEDED


class Reply:
    """The one answer to a request. It is `abandoned` if the sender was cancelled while it waited."""

    __slots__ = ("_done", "_error", "_value", "abandoned")

    def __init__(self) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None
        self.abandoned = False

    def give(self, value: Any) -> None:
        self._value = value
        self._done.set()

    def refuse(self, error: Exception) -> None:
        """Answer with an error, unless there is an answer already."""
        if not self._done.is_set():
            self._error = error
            self._done.set()

    async def wait(self) -> Any:
        try:
            await self._done.wait()
        except BaseException:
            self.abandoned = True
            raise
        if self._error is not None:
            raise self._error
        return self._value


@attrs.frozen
class Request(Generic[T]):
    """A message whose sender waits for a reply."""

    message: T
    reply: Reply


class Mailbox(Waiter, Generic[T]):
    """Many senders and one reader, who takes all `messages` at once and sleeps until there are more.

    Posting never waits. The size is bounded all the same, because each sender waits until its message is handled.
    A trio channel would cost a scheduling round for each send and each receive.

    While it sleeps, the reader may offer a `handler`. A sender can then `hand_over` a message, which is handled before
    the call returns, with no task switch. There is still one handler at a time, and it sees the reader's context
    variables.
    """

    __slots__ = ("closed", "handler", "messages")

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[T | Request[T]] = []
        self.handler: Callable[[Any], None] | None = None
        self.closed = False

    @enable_ki_protection
    def post(self, message: T | Request[T]) -> None:
        self.messages.append(message)
        self.wake()

    def hand_over(self, message: T) -> None:
        """Handle the message in the caller's task if the reader allows it, or else post it."""
        if self.task is None or self.handler is None:
            self.post(message)
        else:
            self.task.context.run(self.handler, message)

    async def request(self, message: T) -> Any:
        """Post a message, and wait for the reader's reply."""
        if self.closed:
            raise RunEnded("The run is over, and takes no more messages.")
        reply = Reply()
        self.post(Request(message, reply))
        return await reply.wait()

    def take_all(self) -> list[T | Request[T]]:
        messages, self.messages = self.messages, []
        return messages

    def close(self, refusal: Callable[[], Exception], unhandled: Iterable[T | Request[T]]) -> None:
        """Take no more requests. Answer the `unhandled` and the waiting ones with the error that `refusal` makes."""
        self.closed = True
        for message in (*unhandled, *self.messages):
            if isinstance(message, Request):
                message.reply.refuse(refusal())
