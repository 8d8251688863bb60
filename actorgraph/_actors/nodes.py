"""Nodes as actors: each has a mailbox of turns, and a pool of worker tasks runs them."""

from collections import deque
from contextvars import Context
from typing import Protocol

import trio
from trio.lowlevel import Task

from actorgraph._actors.actor import ActorInstance
from actorgraph._actors.current import running_turn
from actorgraph._actors.mailbox import Waiter
from actorgraph._actors.messages import TurnEnded
from actorgraph._actors.program import ActorFactory, Node
from actorgraph._core.work import Turn

# A fan-out gets at most this many new workers at a time. Turns that never wait then share workers, which costs far
# less than one each. Turns that do wait have doubled their workers by the next scheduling round.
WAVE = 256

# Waking a task is cheaper than starting one, so this many workers wait for the next turn.
_IDLE_WORKERS = 4

# A worker that goes straight from one turn to the next lets other tasks run after this many turns, or this long.
_MOST_IN_A_ROW = 32
_LONGEST_ROW_SECONDS = 0.00025


class TurnRunner(Protocol):
    """What the workers of a pool run turns with."""

    stopped: bool

    async def run_turn(self, actor: "NodeActor", turn: Turn) -> TurnEnded | None:
        """Run a turn and tell the keeper, or return its end if that is to go through `hand_over`."""

    def hand_over(self, end: TurnEnded) -> bool:
        """Give the keeper that end, in this task if possible. Returns whether the next turn may start at once."""

    def keeper_is_behind(self) -> bool:
        """Whether many messages wait for the keeper. A wide fan-out then slows down, so that they do not pile up."""

    def stop(self) -> None: ...


class SendLimiter:
    """Makes `run.send` wait while `size` messages for one node are waiting."""

    __slots__ = ("_reserved", "_senders", "_size", "_turns")

    def __init__(self, size: int) -> None:
        self._size = size
        self._turns: set[int] = set()
        self._reserved = 0
        self._senders = trio.lowlevel.ParkingLot()

    async def reserve(self) -> None:
        """Wait for room for one message. The sender holds it until `unreserve`, and its turn from `assign` on."""
        if len(self._turns) + self._reserved >= self._size:
            await self._senders.park()
        else:
            self._reserved += 1

    def assign(self, turn: Turn) -> None:
        self._turns.add(turn.id)

    def unreserve(self) -> None:
        self._reserved -= 1
        self._admit()

    def release(self, turn: Turn) -> None:
        """Free this turn's room, if it has any."""
        if turn.id in self._turns:
            self._turns.remove(turn.id)
            self._admit()

    def close(self) -> None:
        """The run has stopped: let the senders go on, to be refused."""
        self._reserved += len(self._senders.unpark_all())

    def _admit(self) -> None:
        if len(self._turns) + self._reserved < self._size:
            self._reserved += len(self._senders.unpark())


class NodeActor:
    """Starts a node's turns in mailbox order, at most `concurrency` at once, each in a copy of `context`.

    A turn counts toward that limit until the keeper has handled its end, so under a limit of one each turn sees the
    commit of the one before. Of the turns in the mailbox, `_over_limit` wait for the limit. The others only wait for a
    worker, and `_requested` workers are on their way.

    A message from `run.send` counts toward the mailbox's size until its turn starts. Without a limit each starts at
    once, so then it counts until its turn ends.
    """

    __slots__ = ("_active", "_limit", "_over_limit", "_pool", "_requested", "_sends", "context", "instance", "mailbox",
                 "node")  # fmt: skip

    def __init__(self, node: Node, pool: "TaskPool", context: Context) -> None:
        self.node, self.context, self._pool = node, context, pool
        # Even an empty deque takes 760 bytes, so it is a list until it gets long.
        self.mailbox: list[Turn] | deque[Turn] = []
        self.instance = ActorInstance(node.body.make) if type(node.body) is ActorFactory else None
        self._sends: SendLimiter | None = None
        self._limit = 1 if self.instance else node.concurrency
        self._active = self._over_limit = self._requested = 0

    @property
    def sends(self) -> SendLimiter:
        if self._sends is None:
            self._sends = SendLimiter(self.node.mailbox)
        return self._sends

    def deliver(self, turn: Turn) -> None:
        self.mailbox.append(turn)
        if len(self.mailbox) == WAVE and type(self.mailbox) is list:
            self.mailbox = deque(self.mailbox)
        if self._limit is not None:
            if self._active == self._limit:
                self._over_limit += 1
                return
            self._active += 1
        if self._requested < WAVE:
            self._requested += 1
            self._pool.request_worker(self)

    def take(self, runner: TurnRunner) -> Turn | None:
        """Pop the oldest turn for a requested worker. If others have none, request more: this one may block."""
        self._requested -= 1
        if len(self.mailbox) > 1:
            more = int(not self._requested) if runner.keeper_is_behind() else 2
            self._request_workers(min(len(self.mailbox) - 1 - self._over_limit - self._requested, more))
        return self._pop() if self.mailbox else None

    def take_another(self, runner: TurnRunner, context: Context) -> Turn | None:
        """Pop a turn that has no worker on its way, unless the last turn changed this worker's context variables."""
        if len(self.mailbox) - self._over_limit <= self._requested or runner.keeper_is_behind():
            return None
        return self._pop() if self.can_run_in(context) else None

    def can_run_in(self, context: Context) -> bool:
        """Whether a worker's context variables are those that this node's turns start with."""
        if len(context) != len(self.context) + (running_turn not in self.context):
            return False
        for variable, value in context.items():
            if variable is not running_turn and self.context.get(variable, self) is not value:
                return False
        return True

    def finished(self, turn: Turn) -> None:
        """The keeper has handled the end of `turn`, so the next one that waits for the limit may start."""
        if self._sends is not None:
            self._sends.release(turn)
        if self._over_limit:
            self._over_limit -= 1
            self._request_workers(self._requested < WAVE)
        elif self._limit is not None:
            self._active -= 1

    def close(self) -> list[Turn]:
        """Start no more turns, and return those that have not started."""
        unstarted, self.mailbox, self._over_limit = list(self.mailbox), [], 0
        if self._sends is not None:
            self._sends.close()
        return unstarted

    def _pop(self) -> Turn:
        turn = self.mailbox[0]
        del self.mailbox[0]
        if self._sends is not None and self._limit is not None:
            self._sends.release(turn)
        return turn

    def _request_workers(self, count: int) -> None:
        for _ in range(count):
            self._requested += 1
            self._pool.request_worker(self)


class _Worker(Waiter):
    """`actor` is the node whose turn it is to take next. `in_a_row` counts its turns since it last gave way."""

    __slots__ = ("actor", "give_way_at", "in_a_row")

    def __init__(self) -> None:
        self.task, self.in_a_row, self.give_way_at = None, 0, 0.0
        self.actor: NodeActor | None = None

    def may_go_on_after(self, end: TurnEnded, context: Context) -> bool:
        """Count a turn, and tell whether the worker has a next one that it may start without giving way."""
        if self.actor is None:
            return False
        if not self.in_a_row:
            self.give_way_at = end.started + _LONGEST_ROW_SECONDS
        self.in_a_row += 1
        return self.in_a_row < _MOST_IN_A_ROW and end.ended < self.give_way_at and self.actor.can_run_in(context)


class TaskPool:
    """The worker tasks of one graph. They live in `nursery`, from `open` on.

    While a worker hands a turn's end to the keeper, it is `_handing_over`, and gets the first turn that follows.
    """

    __slots__ = ("_handing_over", "_idle", "_runner", "nursery")

    def __init__(self) -> None:
        self.nursery: trio.Nursery | None = None
        self._runner: TurnRunner | None = None
        self._idle: list[_Worker] = []
        self._handing_over: _Worker | None = None

    def open(self, nursery: trio.Nursery, runner: TurnRunner) -> None:
        self.nursery, self._runner = nursery, runner

    def request_worker(self, actor: NodeActor) -> None:
        """Have a worker take a turn from `actor`, in a copy of its context so that turns leak nothing to each other."""
        if self._handing_over is not None:
            self._handing_over.actor, self._handing_over = actor, None
        elif self._idle and (task := (worker := self._idle.pop()).task) is not None:
            worker.actor, task.context = actor, actor.context.copy()
            worker.wake()
        else:
            actor.context.run(self._spawn, actor)

    def close(self, *, cancel: bool) -> None:
        """Let the idle workers end, and with `cancel` the busy ones too."""
        self._runner = None  # It refers to this pool, so both would wait for the cycle collector.
        while self._idle:
            self._idle.pop().wake()
        if cancel and self.nursery is not None:
            self.nursery.cancel_scope.cancel()

    def _spawn(self, actor: NodeActor) -> None:
        assert self.nursery is not None and self._runner is not None
        self.nursery.start_soon(self._work, self._runner, actor, name="actorgraph turn")

    @trio.lowlevel.enable_ki_protection
    async def _work(self, runner: TurnRunner, actor: NodeActor) -> None:
        worker, task, turn = _Worker(), trio.lowlevel.current_task(), actor.take(runner)
        while turn is not None:
            at_once = self._end_turn(runner, worker, task, await runner.run_turn(actor, turn))
            turn = actor.take_another(runner, task.context) if worker.actor is None and actor.mailbox else None
            if turn is None and (at_once or await self._wait_for_work(runner, worker, task)):
                assert worker.actor is not None
                actor = worker.actor
                turn = actor.take(runner)

    def _end_turn(self, runner: TurnRunner, worker: _Worker, task: Task, end: TurnEnded | None) -> bool:
        """Hand over a lone turn's end, which may set `worker.actor`. Returns whether its turn may start at once."""
        worker.actor = None
        if end is None:
            return False
        self._handing_over = worker
        at_once = runner.hand_over(end)
        self._handing_over = None
        return at_once and worker.may_go_on_after(end, task.context)

    async def _wait_for_work(self, runner: TurnRunner, worker: _Worker, task: Task) -> bool:
        """Let other tasks run, and sleep if the worker has no node to go to. Returns False if the worker should end."""
        if runner.stopped or (worker.actor is None and len(self._idle) >= _IDLE_WORKERS):
            return False
        worker.in_a_row = 0
        try:
            if worker.actor is None:
                self._idle.append(worker)
                await worker.sleep()
            else:
                task.context = worker.actor.context.copy()
                await trio.lowlevel.checkpoint()
        except BaseException:
            runner.stop()
            raise
        return not runner.stopped
