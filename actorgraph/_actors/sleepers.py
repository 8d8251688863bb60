"""The cheapest way for a trio task to wait for another."""

from collections.abc import Awaitable

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled


class Sleepers(list[Task]):
    """A few waiting tasks. Every commit wakes some, and a `ParkingLot` would cost twice as much."""

    __slots__ = ()

    def sleep(self) -> Awaitable[object]:
        """Wait to be woken, or for cancellation."""
        task = current_task()
        self.append(task)

        def abort(_: object) -> Abort:
            self.remove(task)
            return Abort.SUCCEEDED

        return wait_task_rescheduled(abort)

    def wake_one(self) -> Task:
        task = self.pop()
        reschedule(task)
        return task

    def wake_all(self) -> None:
        while self:
            reschedule(self.pop())
