"""The tasks of a scope. Each takes a turn from a node's mailbox, runs it, and posts it to the keeper."""

import trio

from actorgraph._actors.messages import Ending, Work
from actorgraph._actors.node import NodeActor
from actorgraph._actors.sleeper import Sleeper
from actorgraph._actors.turn import take_turn
from actorgraph._errors import RunError

# Waking a task is cheaper than starting one, so a few wait for the next turn.
_IDLE_TASKS = 4


class _Hand(Sleeper):
    """An idle task, which is woken to serve `actor`."""

    __slots__ = ("actor",)
    actor: NodeActor


class Crew:
    """Its tasks live in `nursery`, which the scope gives it before the first turn."""

    __slots__ = ("_idle", "nursery")

    def __init__(self) -> None:
        self.nursery: trio.Nursery | None = None
        self._idle: list[_Hand] = []

    def employ(self, actor: NodeActor) -> None:
        """Have a task serve `actor`, in a copy of its context so that turns leak nothing to each other."""
        if self._idle and (hand := self._idle.pop()).task is not None:
            hand.actor = actor
            hand.task.context = actor.context.copy()
            hand.wake()
        else:
            actor.context.run(self._hire, actor)

    def dismiss(self, *, cancel: bool) -> None:
        """Let the idle tasks end, and with `cancel` the others too."""
        while self._idle:
            self._idle.pop().wake()
        if cancel and self.nursery is not None:
            self.nursery.cancel_scope.cancel()

    def _hire(self, actor: NodeActor) -> None:
        assert self.nursery is not None
        self.nursery.start_soon(self._serve, actor, name="actorgraph turn")

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, actor: NodeActor) -> None:
        """Every turn that it takes reaches the keeper once, however it ends. Ctrl-C lands only in `take_turn`."""
        if (work := actor.take()) is None:
            return
        scope, run, hand = work.scope, work.scope.run, _Hand()
        try:
            while work is not None:
                work.started = run.clock()
                end = await (take_turn(work) if work.cancel_scope is None else _race(work, work.cancel_scope))
                work.ended = run.clock()
                if run.feed.blocking and end is not None and not isinstance(end, RunError):
                    if not run.feed.try_reserve():
                        await run.feed.reserve()
                    work.reserved = True
                # A thread cannot be interrupted, so a `def` node may return after it was cancelled.
                if not scope.is_cancelled() or isinstance(end, RunError):
                    work.end = end
                run.mailbox.post(work)
                work = end = None
                if actor.mailbox:
                    work = actor.take_another(trio.lowlevel.current_task().context)
                if work is None and not scope.stopped and len(self._idle) < _IDLE_TASKS:
                    self._idle.append(hand)
                    await hand.sleep()
                    if not scope.stopped:
                        actor = hand.actor
                        work = actor.take()
        except BaseException as error:
            # The scope is being torn down from outside. Unless it says so first, the keeper takes it for idle.
            scope.stop()
            if work is not None:
                work.ended = work.ended or run.clock()
                run.mailbox.post(work)
                if BaseExceptionGroup("", [error]).split(trio.Cancelled)[1] is not None:
                    run.exited_in = run.exited_in or (*scope.path, work.turn.node)
            raise


async def _race(work: Work, cancel_scope: trio.CancelScope) -> Ending | None:
    """A turn that a `join="first"` node may cancel."""
    with cancel_scope:
        if not cancel_scope.cancel_called:
            return await take_turn(work)
    return None
