"""A scope: one graph at work within a run. Each subgraph turn has its own, nested in its parent's."""

from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

import trio
from trio.lowlevel import Task, current_task

from actorgraph._actors.events import RunStatus, describe
from actorgraph._actors.groups import ungrouped
from actorgraph._actors.messages import Work
from actorgraph._actors.middleware import Middleware, RunInfo
from actorgraph._actors.node import NodeActor
from actorgraph._actors.program import Program
from actorgraph._actors.sleepers import Sleepers
from actorgraph._core.core import Core, Decision
from actorgraph._core.ledger import Turn
from actorgraph._core.order import digest
from actorgraph._errors import NodeError, RunError, StepLimitError

if TYPE_CHECKING:
    from actorgraph._actors.execution import Execution

# Waking a task is cheaper than starting one, so a few wait for the next turn.
_IDLE_TASKS = 4


class Scope:
    """The node actors of one graph, their tasks, and the state that their turns read.

    `state` and `seq` trail the core's while a commit is being saved. `owner` is the subgraph turn around it.
    """

    def __init__(self, run: "Execution", program: Program, core: Core, owner: Work | None = None) -> None:
        self.run = run
        self.program = program
        self.core = core
        self.owner = owner
        self._nursery: trio.Nursery | None = None
        self._begun = self._finished = self.stopped = False
        self.error: RunError | None = None
        self.state = core.ledger.state
        self.seq = core.ledger.seq
        self.works: dict[int, Work] = {}
        self.actors: dict[str, NodeActor] = {}
        self.path: tuple[str, ...] = () if owner is None else (*owner.scope.path, owner.turn.node)
        self.name: str = "" if owner is None else digest(owner.scope.name, owner.turn.name)
        self.turn_prefix: str = "" if owner is None else f"{owner.scope.turn_prefix}{owner.turn.id}."
        self.context = copy_context()
        self.middleware: list[tuple[Middleware, Scope]] = [] if owner is None else [*owner.scope.middleware]
        inherited = [id(middleware) for middleware, _ in self.middleware]
        self.middleware += [(m, self) for m in program.middleware if id(m) not in inherited]
        self._started: list[Middleware] = []
        self._idle = Sleepers()
        self._next: dict[Task, NodeActor] = {}
        self._host = Sleepers()

    def inside(self, owner: Work, program: Program, core: Core) -> "Scope":
        return Scope(self.run, program, core, owner)

    async def serve(self, first: Decision | None) -> None:
        """Host this graph's turns until the scope stops. No task and no started `Actor` outlives the call."""
        if self.owner is not None:
            self.context = copy_context()
        self._start_middleware()
        try:
            with ungrouped():
                async with trio.open_nursery() as self._nursery:
                    try:
                        if first is not None:
                            self.dispatch(first)
                            self.stop_if_idle()
                        await (trio.lowlevel.checkpoint() if self.stopped else self._host.sleep())
                    finally:
                        # Cancellation does not reach the keeper, which must start no turn in a closing nursery.
                        self.stop()
        finally:
            await self._retire_actors()

    def dispatch(self, decision: Decision) -> None:
        for turn in decision.voided:
            work = self.works.get(turn.id)
            if work is not None and work.cancel_scope is not None:
                work.cancel_scope.cancel()
        for turn in decision.began:
            self.deliver(turn)

    def deliver(self, turn: Turn) -> None:
        if self.stopped or turn.id not in self.core.ledger.turns:
            return
        if turn.depth >= self.run.max_steps:
            message = (
                f"{turn.node!r} would run after a chain of {turn.depth:,} turns, the most that max_steps allows. "
                "Check that each loop can end, or raise max_steps."
            )
            self.fail(StepLimitError(message, node=turn.node))
            return
        actor = self.actors.get(turn.node) or self.actor(turn.node)
        work = self.works[turn.id] = Work(self, actor, turn)
        actor.deliver(work)

    def wake(self, address: tuple[int, ...]) -> None:
        """A question of the turn at `address` was closed: start it, or the subgraph turn that holds it."""
        work, turn = self.works.get(address[0]), self.core.ledger.turns.get(address[0])
        if work is None and turn is not None:
            self.deliver(turn)
        elif work is not None and work.child is not None:
            work.child.wake(address[1:])

    def actor(self, node: str) -> NodeActor:
        if node not in self.actors:
            # An outside message may come before `serve`, and its actor must see the context that `on_start` sets.
            self._start_middleware()
            self.actors[node] = self.new_actor(node)
        return self.actors[node]

    def new_actor(self, node: str) -> NodeActor:
        return NodeActor(self, self.program.nodes[node])

    def employ(self, actor: NodeActor, context: Context) -> None:
        """Have a task serve `actor`, in a copy of `context` so that turns leak nothing to each other."""
        if self._idle:
            task = self._idle.wake_one()
            task.context = context.copy()
            self._next[task] = actor
        else:
            context.run(self._spawn, actor)

    def _spawn(self, actor: NodeActor) -> None:
        assert self._nursery is not None
        self._nursery.start_soon(self._work, actor, name="actorgraph turn")

    async def _work(self, actor: NodeActor | None) -> None:
        task = current_task()
        while actor is not None:
            await actor.serve(actor.arrive())
            while actor.mailbox and (work := actor.next_for(task.context)) is not None:
                await actor.serve(work)
            if self.stopped or len(self._idle) >= _IDLE_TASKS:
                return
            await self._idle.sleep()
            actor = self._next.pop(task, None)

    def stop_if_idle(self) -> None:
        if not self.works:
            self.stop()

    def stop(self) -> None:
        """Start no more turns, and cancel those that are running."""
        if self.stopped:
            return
        self.stopped = True
        self._host.wake_all()
        self._idle.wake_all()
        for actor in self.actors.values():
            actor.release_senders()
        if self.works and self._nursery is not None:
            self._nursery.cancel_scope.cancel()
        if self.works and self.owner is None:
            self.run.reporter.unbound()

    def is_cancelled(self) -> bool:
        return self.stopped or (self.owner is not None and self.owner.scope.is_cancelled())

    def fail(self, error: RunError) -> None:
        if self.error is None:
            self.error = error
        else:
            self.error.others += (error,)
        self.stop()

    async def _retire_actors(self) -> None:
        for actor in reversed(self.actors.values()):
            while actor.mailbox:
                work = actor.mailbox.popleft()
                work.started = work.ended = self.run.clock()
                self.run.keeper.mailbox.post(work)
            try:
                await actor.stop()
            except Exception as error:
                failure = NodeError(f"{actor.node.name!r} failed in on_stop: {describe(error)}", node=actor.node.name)
                failure.__cause__ = error
                self.fail(failure)
        # They refer back to this scope, and would otherwise wait for the cycle collector.
        self.actors.clear()

    def bindings(self, node: str | None = None) -> dict[str, Any]:
        """What each log line carries."""
        run = self.run
        bound = {key: value for key, value in run.metadata.items() if key not in ("event", "self")}
        bound.update(graph=self.program.plan.name, run_id=run.id, thread_id=run.thread_id)
        return bound if node is None else {**bound, "node": node}

    def tell(self, hook: Callable[..., object], *args: object) -> bool:
        """Call a hook of middleware that this scope owns. Returns whether it succeeded."""
        if self._finished:
            # The keeper may still hold a commit of a subgraph that was cancelled.
            return False
        run = self.run
        info = RunInfo(
            run_id=run.id, graph=self.program.plan.name, thread_id=run.thread_id, metadata=run.metadata, path=self.path
        )
        try:
            self.context.run(hook, info, *args)
        except Exception as error:
            failure = RunError(f"The middleware hook {hook.__qualname__} failed: {describe(error)}")
            failure.__cause__ = error
            self.fail(failure)
            return False
        return True

    def _start_middleware(self) -> None:
        if self._begun:
            return
        self._begun = True
        for middleware, scope in self.middleware:
            if scope is self and self.error is None and self.tell(middleware.on_start):
                self._started.append(middleware)

    def finish(self, status: RunStatus) -> None:
        """Tell this scope's middleware how it ended."""
        while self._started:
            self.tell(self._started.pop().on_finish, "failed" if self.error else status, self.error)
        self._finished = True
