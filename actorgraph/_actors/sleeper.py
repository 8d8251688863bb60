"""The cheapest way for a trio task to wait for another. Each commit wakes two or three."""

from collections.abc import AsyncGenerator, Awaitable, Generator
from typing import TypeVar

from outcome import Outcome
from trio.lowlevel import Abort, Task, current_task, enable_ki_protection, reschedule, wait_task_rescheduled

T = TypeVar("T")


class _Woken(Outcome[None]):
    """`outcome.Value(None)`, but good for any number of uses. Building one takes a fifth of a task switch."""

    def unwrap(self) -> None:
        return None

    def send(self, gen: Generator[T, None, object]) -> T:
        return gen.send(None)

    async def asend(self, agen: AsyncGenerator[T, None]) -> T:
        return await agen.asend(None)


_WOKEN = _Woken()


class Sleeper:
    """A place for one task to wait. `task` is that task, while it does."""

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
