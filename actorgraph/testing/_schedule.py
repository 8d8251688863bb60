"""A seeded order for the turns of one run.

Each turn stops at two gates: before it reads the state, and before it commits. One gate opens at a time, and only
when no task of the run is working or waiting for the clock, an OS thread or I/O. So the order depends on the seed, and
not on how long any node takes.
"""

import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

import attrs
import trio
from trio.lowlevel import Task

import actorgraph as ag
from actorgraph._actors.link import wait_for_asyncio

# The node and its turn's number there, after those of the subgraph turns around it. A node's turns start in mailbox
# order, so this does not depend on the order in which trio happens to run its tasks.
_Key = tuple[tuple[str, int], ...]
_enclosing: ContextVar[_Key] = ContextVar("actorgraph.testing.enclosing", default=())

# The functions with which a task waits for the clock, an OS thread or I/O. Any other wait is for another task. Trio has
# no hook that says what a task waits for, so we look for these public functions among the calls that it is in.
_IO_WAITS = ("wait_readable", "wait_writable", "wait_kevent", "wait_overlapped")  # The last two are not on Linux.
_SELF_ENDING_WAITS = {
    trio.sleep_until.__code__,
    trio.to_thread.run_sync.__code__,
    wait_for_asyncio.__code__,
    *(getattr(trio.lowlevel, name).__code__ for name in _IO_WAITS if hasattr(trio.lowlevel, name)),
}

# How often a gate may be passed over. A loop that runs until another branch writes must get to see that write.
_MOST_SKIPS = 200


@attrs.frozen
class _Gate:
    """A waiting turn: the step at which it arrived, and its seeded random number. The lowest goes first."""

    since: int
    draw: float
    opened: trio.Event = attrs.Factory(trio.Event)


class Schedule(ag.Middleware):
    """Holds the turns of one run, for `open_gates` to let through."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._step = 0
        self._started: Counter[tuple[_Key, str]] = Counter()
        self._gates: dict[Task, _Gate] = {}
        self._changed = trio.Event()

    async def around_turn(self, state: Any, ctx: ag.Context, call: Callable[[], Awaitable[ag.Command]]) -> Any:
        outer = _enclosing.get()
        self._started[outer, ctx.node] += 1
        key = (*outer, (ctx.node, self._started[outer, ctx.node]))
        _enclosing.set(key)
        await self._wait_at(key, "read")
        try:
            command = await call()
        except Exception:
            await self._wait_at(key, "commit")
            raise
        await self._wait_at(key, "commit")
        return command

    async def _wait_at(self, key: _Key, name: str) -> None:
        task = trio.lowlevel.current_task()
        gate = self._gates[task] = _Gate(self._step, random.Random(ascii((self._seed, key, name))).random())
        self._changed.set()
        try:
            await gate.opened.wait()
        finally:
            del self._gates[task]

    async def open_gates(self, runner: Task) -> None:
        """Open gates until cancelled. `runner` is the task that awaits the run."""
        from trio.testing import wait_all_tasks_blocked

        while True:
            await wait_all_tasks_blocked()
            moving = {task for task in _with_descendants(runner) if task not in self._gates and _wakes_by_itself(task)}
            if self._gates and not moving:
                min(self._gates.values(), key=self._rank).opened.set()
                self._step += 1
            else:
                await self._wait_for_a_step(moving)

    def _rank(self, gate: _Gate) -> tuple[int, int, float]:
        if self._step - gate.since > _MOST_SKIPS + 2 * len(self._gates):
            return 0, gate.since, gate.draw
        # By chance alone, a long branch would seldom run to its end before a short one begins. So odd seeds go deep.
        return 1, -gate.since if self._seed % 2 else 0, gate.draw

    async def _wait_for_a_step(self, tasks: set[Task]) -> None:
        self._changed = trio.Event()
        watch = _StepWatcher(tasks, self._changed)
        trio.lowlevel.add_instrument(watch)
        try:
            await self._changed.wait()
        finally:
            trio.lowlevel.remove_instrument(watch)


@attrs.frozen(eq=False)
class _StepWatcher(trio.abc.Instrument):
    """Sets `changed` when one of `tasks` runs. It may go on to wait for another task, and never reach a gate."""

    tasks: set[Task]
    changed: trio.Event

    def before_task_step(self, task: Task) -> None:
        if task in self.tasks:
            self.changed.set()


def _with_descendants(task: Task) -> Iterator[Task]:
    stack = [task]
    while stack:
        yield (task := stack.pop())
        for nursery in task.child_nurseries:
            stack += nursery.child_tasks


def _wakes_by_itself(task: Task) -> bool:
    for frame, _ in task.iter_await_frames():
        if frame.f_code in _SELF_ENDING_WAITS:
            return bool(frame.f_locals.get("deadline") != math.inf)
    return False
