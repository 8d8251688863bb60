"""A scope: one graph at work within a run. Each subgraph turn has its own, nested in its parent's."""

from collections.abc import Iterable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import trio

from actorgraph._actors.crew import Crew
from actorgraph._actors.events import RunStatus, describe
from actorgraph._actors.groups import ungrouped
from actorgraph._actors.hooks import Hooks
from actorgraph._actors.messages import Work
from actorgraph._actors.middleware import Middleware
from actorgraph._actors.node import NodeActor
from actorgraph._actors.program import Program
from actorgraph._actors.sleeper import Sleeper
from actorgraph._core.core import Core, Decision
from actorgraph._core.ledger import Turn
from actorgraph._core.order import digest
from actorgraph._errors import NodeError, RunError, StepLimitError

if TYPE_CHECKING:
    from actorgraph._actors.execution import Execution


class Scope:
    """The node actors of one graph, the turns in hand, and the state that those read.

    `state` and `seq` trail the core's while a commit is being saved. `owner` is the subgraph turn around it.
    `middleware` is all that wraps its turns, outermost first, each with the hooks of the scope that owns it.
    """

    def __init__(self, run: "Execution", program: Program, core: Core, owner: Work | None = None) -> None:
        self.run = run
        self.program = program
        self.core = core
        self.owner = owner
        self.stopped = False
        self.error: RunError | None = None
        self.state = core.ledger.state
        self.seq = core.ledger.seq
        self.works: dict[int, Work] = {}
        self.actors: dict[str, NodeActor] = {}
        self.crew = Crew()
        self.context = copy_context()
        self.path: tuple[str, ...] = () if owner is None else (*owner.scope.path, owner.turn.node)
        self.name: str = "" if owner is None else digest(owner.scope.name, owner.turn.name)
        self.turn_prefix: str = "" if owner is None else f"{owner.scope.turn_prefix}{owner.turn.id}."
        self.middleware: tuple[tuple[Middleware, Hooks], ...] = () if owner is None else owner.scope.middleware
        self._host = run.mailbox if owner is None else Sleeper()
        self._hooks: Hooks | None = None
        if program.middleware:
            own = [new for new in program.middleware if not any(new is known for known, _ in self.middleware)]
            self._hooks = hooks = Hooks(self, own)
            self.middleware += tuple([(middleware, hooks) for middleware in own])

    def inside(self, owner: Work, program: Program, core: Core) -> "Scope":
        return Scope(self.run, program, core, owner)

    def open(self, nursery: trio.Nursery) -> None:
        """Run the turns in `nursery`. It must `stop` before the nursery's block ends, and `retire` after."""
        self.crew.nursery = nursery
        if self._hooks is not None:
            self._hooks.start()

    @trio.lowlevel.enable_ki_protection
    async def host(self, first: Decision) -> None:
        """Run a subgraph's turns until it stops. No task and no started `Actor` outlives the call."""
        self.context = copy_context()
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    try:
                        self.open(nursery)
                        self.deliver(first.began)
                        self.stop_if_idle()
                        await (trio.lowlevel.checkpoint() if self.stopped else self._host.sleep())
                    finally:
                        self.stop()
        finally:
            await self.retire()

    def deliver(self, turns: Iterable[Turn]) -> None:
        """Put each turn in its node's mailbox."""
        run = self.run
        for turn in turns:
            if self.stopped or turn.id not in self.core.ledger.turns:
                continue
            if turn.depth >= run.max_steps:
                self.fail(_too_deep(turn))
                return
            actor = self.actors.get(turn.node) or self.actor(turn.node)
            work = self.works[turn.id] = Work(self, actor, turn)
            run.feed.width += 1
            actor.deliver(work)

    def void(self, turns: Iterable[Turn]) -> None:
        """Cancel the turns that lost a race."""
        for turn in turns:
            work = self.works.get(turn.id)
            if work is not None and work.cancel_scope is not None:
                work.cancel_scope.cancel()

    def wake(self, address: tuple[int, ...]) -> None:
        """A question of the turn at `address` was closed: start it, or the subgraph turn that holds it."""
        work, turn = self.works.get(address[0]), self.core.ledger.turns.get(address[0])
        if work is None and turn is not None:
            self.deliver([turn])
        elif work is not None and work.child is not None and work.child.crew.nursery is not None:
            work.child.wake(address[1:])

    def actor(self, node: str) -> NodeActor:
        if node not in self.actors:
            if self._hooks is not None:
                # An outside message may come before `open`, and its actor must see the context that `on_start` sets.
                self._hooks.start()
            self.actors[node] = NodeActor(self, self.program.nodes[node])
        return self.actors[node]

    def bindings(self, node: str | None = None) -> dict[str, Any]:
        """What each log line carries."""
        run = self.run
        bound = {key: value for key, value in run.metadata.items() if key not in ("event", "self")}
        bound.update(graph=self.program.plan.name, run_id=run.id, thread_id=run.thread_id)
        return bound if node is None else {**bound, "node": node}

    def is_cancelled(self) -> bool:
        return self.stopped or (self.owner is not None and self.owner.scope.is_cancelled())

    def fail(self, error: RunError) -> None:
        if self.error is None:
            self.error = error
        else:
            self.error.others += (error,)
        self.stop()

    def stop_if_idle(self) -> None:
        if not self.works:
            self.stop()

    @trio.lowlevel.enable_ki_protection
    def stop(self) -> None:
        """Start no more turns, and cancel those in hand. Each of them still reaches the keeper."""
        if self.stopped:
            return
        self.stopped = True
        self._host.wake()
        self.crew.dismiss(cancel=bool(self.works))
        for actor in self.actors.values():
            actor.close()
        if self.works and self.owner is None:
            self.run.reporter.unbound()

    async def retire(self) -> None:
        """Stop each `Actor` that has started."""
        for actor in reversed(self.actors.values()):
            if actor.instance is None:
                continue
            try:
                await actor.stop()
            except Exception as error:
                failure = NodeError(f"{actor.node.name!r} failed in on_stop: {describe(error)}", node=actor.node.name)
                failure.__cause__ = error
                self.fail(failure)
        # The run and its root scope refer to each other, so these would wait for the cycle collector.
        self.actors.clear()

    def finish(self, status: RunStatus) -> None:
        """Tell this scope's middleware how it ended."""
        if self._hooks is not None:
            self._hooks.finish(status)


def _too_deep(turn: Turn) -> StepLimitError:
    return StepLimitError(
        f"{turn.node!r} would run after a chain of {turn.depth:,} turns, the most that max_steps allows. "
        "Check that each loop can end, or raise max_steps.",
        node=turn.node,
    )
