"""A scope: one graph at work within a run. The run has one, and each subgraph turn has another, nested in it."""

import time
from collections.abc import Awaitable, Iterable, Iterator
from contextvars import copy_context
from typing import Any

import trio

from actorgraph._actors import logs
from actorgraph._actors.blocking import ThreadPermit
from actorgraph._actors.emit_queue import EmitQueue
from actorgraph._actors.events import Change, Emitted, RunStatus, TurnStarted, describe
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.interface import OuterTurn
from actorgraph._actors.location import Location
from actorgraph._actors.mailbox import Waiter
from actorgraph._actors.messages import AttemptFailed, Ending, Message, Read, TurnEnded
from actorgraph._actors.middleware import Hooks, Middleware, run_info
from actorgraph._actors.nodes import WAVE, NodeActor, TaskPool
from actorgraph._actors.program import Node, Program, Subgraph
from actorgraph._actors.questions import Ask
from actorgraph._actors.services import Services
from actorgraph._actors.turn import RunningTurn
from actorgraph._bridge.loops import this_trio_loop
from actorgraph._core.core import Decision
from actorgraph._core.entries import Address
from actorgraph._core.ledger import Ledger, LedgerView
from actorgraph._core.live import Found
from actorgraph._core.work import Turn
from actorgraph._errors import NodeError, RunError, StepLimitError


class Scope:
    """The node actors of one graph, and the state that their turns read.

    The keeper gives it each new `state` once that is stored, and the turns to start. It only reads its `ledger`.
    `active` counts the turns that it was given and whose ends the keeper has not handled yet. Once `stopped`, it starts
    no more. `exited_in` is the path to the node that first raised `SystemExit` or the like.
    """

    def __init__(
        self,
        services: Services,
        location: Location,
        program: Program,
        ledger: LedgerView,
        parent: "Scope | None" = None,
        shares_live: bool = False,
    ) -> None:
        self.location, self.program, self.ledger = location, program, ledger
        self.state, self.seq = ledger.state, ledger.seq
        self.shares_live, self.stopped = shares_live, False
        self.error: RunError | None = None
        self.exited_in: tuple[str, ...] = ()
        self.context = copy_context()
        self.outer: OuterTurn | None = None
        self.run_cancelled = False
        self.actors: dict[str, NodeActor] = {}
        self.children: dict[int, Scope] = {}
        self.active: set[int] = set()
        self._services, self._parent = services, parent
        # A lone turn of this scope makes so many active in the run: itself, and one in each graph around it.
        self._depth: int = 1 if parent is None else parent._depth + 1
        self._mailbox, self._feed = services.mailbox, services.feed
        self._clock = trio.lowlevel.current_clock().current_time
        self.loop = this_trio_loop()
        self._pool = TaskPool()
        self._racing: dict[int, trio.CancelScope] = {}
        self._early_turns: list[Turn] | None = None if parent is None else []
        self._nested: dict[int, set[int]] | None = None
        self._waits_for_stop = services.mailbox if parent is None else Waiter()
        self.middleware: tuple[Middleware, ...] = () if parent is None else parent.middleware
        self._all_hooks: tuple[Hooks, ...] = () if parent is None else parent._all_hooks
        self._hooks: Hooks | None = None
        if program.middleware and (own := [m for m in program.middleware if id(m) not in map(id, self.middleware)]):
            self._hooks = Hooks(self, own, run_info(location))
            self.middleware += tuple(own)
            self._all_hooks += (self._hooks,)

    # Its life.

    def open(self, nursery: trio.Nursery) -> None:
        """Run the turns in `nursery`. The scope must `stop` before the nursery's block ends, and `retire` after."""
        if not self.stopped:
            self._pool.open(nursery, self)
        if self._hooks is not None:
            self._hooks.start()

    @trio.lowlevel.enable_ki_protection
    async def run_subgraph(self, outer: OuterTurn) -> None:
        """Run the turns until none can move, or raise the error of one. No task or `Actor` outlives the call."""
        self.context, self.outer = copy_context(), outer
        status: RunStatus = "stopped"
        try:
            try:
                with ungrouped():
                    async with trio.open_nursery() as nursery:
                        try:
                            self.open(nursery)
                            turns, self._early_turns = self._early_turns or [], None
                            self.deliver({turn.id: turn for turn in turns}.values())
                            self.stop_if_idle()
                            await (trio.lowlevel.checkpoint() if self.stopped else self._waits_for_stop.sleep())
                        finally:
                            self.stop()
            finally:
                await self.retire()
            status = "paused" if self.ledger.turns else "done"
        finally:
            self.finish(status)
        if self.error is not None:
            raise self.error

    def fail(self, error: RunError) -> None:
        if self.error is None:
            self.error = error
        else:
            self.error.others += (error,)
        self.stop()

    def cancel_run(self) -> None:
        """Stop, and have the turns that are cut short call their `on_cancel`."""
        self.run_cancelled = True
        self.stop()

    def stop_if_idle(self) -> None:
        if not self.active:
            self.stop()

    @trio.lowlevel.enable_ki_protection
    def stop(self) -> None:
        """Start no more turns, and cancel the active ones. The keeper still gets the end of each."""
        if self.stopped:
            return
        self.stopped = True
        self._waits_for_stop.wake()
        self._pool.close(cancel=bool(self.active))
        for actor in self.actors.values():
            for turn in actor.close():
                now = self._clock()
                self._mailbox.post(TurnEnded(self.location.address, turn, None, now, now))

    async def retire(self) -> None:
        """Stop each `Actor` that has started."""
        for actor in reversed(self.actors.values()):
            try:
                if actor.instance is not None:
                    await actor.instance.stop()
            except Exception as error:
                failure = NodeError(f"{actor.node.name!r} failed in on_stop: {describe(error)}", node=actor.node.name)
                failure.__cause__ = error
                self.fail(failure)

    def finish(self, status: RunStatus) -> None:
        """Tell this scope's own middleware how it ended."""
        if self._hooks is not None:
            self._hooks.finish(status)

    # For the keeper.

    def show(self, node: str, commit: Decision, turn: int | None, attempt: int | None) -> Change | None:
        """Publish a commit. Returns its `Change`, or None if a turn made it and nobody is watching."""
        feed, where, before, write = self._feed, self.location, self.state, commit.write
        self.state, self.seq = commit.state, commit.seq
        if not ((feed.wants_events if where.address else feed.wants_changes) or turn is None or self.middleware):
            if not where.address:
                feed.skip_to(commit.state, commit.seq)
            return None
        assert write is not None
        change = Change(
            id=feed.last_id + 1,
            node=node,
            path=where.path,
            turn=where.label(turn or 0) if turn or where.address else None,
            attempt=attempt,
            seq=commit.seq,
            before=before,
            after=commit.state,
            update=write.update,
            time=write.time or time.time(),
            effect=write.effect,
        )
        feed.publish(change)
        for hooks in self._all_hooks:
            hooks.commit(change)
        return change

    @property
    def has_ended(self) -> bool:
        """Whether it is a subgraph that has stopped. If its turn goes on, that will be in a new scope."""
        return self.stopped and self._parent is not None

    def deliver(self, turns: Iterable[Turn]) -> None:
        """Put each turn in its node's mailbox. A subgraph that is not running yet keeps them until it is."""
        if self._early_turns is not None:
            self._early_turns += turns
            return
        for turn in turns:
            if self.stopped or turn.id not in self.ledger.turns:
                continue
            if turn.depth >= self._services.settings.max_steps:
                self.fail(_too_deep(turn))
                return
            if turn.node in self.program.plan.racing:
                self._racing[turn.id] = trio.CancelScope()
            self.active.add(turn.id)
            self._feed.count_turns(1)
            (self.actors.get(turn.node) or self.actor(turn.node)).deliver(turn)

    def release(self, turn: Turn) -> None:
        """The keeper has handled the end of `turn`."""
        self.active.remove(turn.id)
        self._feed.count_turns(-1)
        if self.children:
            self.children.pop(turn.id, None)
        if self._nested:
            for id in self._nested.pop(turn.id, ()):
                del self._root().children[id]
        if self._racing:
            self._racing.pop(turn.id, None)
        self.actors[turn.node].finished(turn)

    def cancel(self, turns: Iterable[Turn]) -> None:
        """Cancel the turns that lost a race."""
        for turn in turns:
            if turn.id in self._racing:
                self._racing[turn.id].cancel()

    def wake(self, address: Address) -> None:
        """The wait of the turn at `address` is over: start that turn, or the one around it that has ended to wait."""
        turn, child = self.ledger.turns.get(address[0]), self.children.get(address[0])
        if turn is not None and turn.id not in self.active:
            self.deliver([] if self.ledger.is_paused(turn) else [turn])
        elif child is None:
            if (run := self.ledger.nested_run(address[0])) is not None:
                self.wake(run.caller)
        elif child.stopped and child.outer is not None and child.outer.on_wake is not None:
            child.outer.on_wake()
        elif len(address) > 1:
            child.wake(address[1:])

    def add_child(self, turn: Turn, ledger: LedgerView, first: Decision) -> "Scope":
        """Make the scope for the subgraph of `turn`, which will go on from the decision `first` when it is run."""
        child = self.children[turn.id] = self._inner(turn, ledger)
        return child._from(first)

    def add_nested(
        self, turn: Turn, slot: str, name: str, program: Program, ledger: Ledger, first: Decision
    ) -> "Scope":
        """As `add_child`, for a call of `ctx.run`. Its address makes it a child of the root."""
        location = self.location.nested(turn, slot, name, id := ledger.address[0], program.plan.name)
        child = self._root().children[id] = Scope(self._services, location, program, ledger, self)
        self._nested = self._nested or {}
        self._nested.setdefault(turn.id, set()).add(id)
        return child._from(first)

    def _from(self, first: Decision) -> "Scope":
        self.state, self.seq = first.state, first.seq
        self.deliver(first.began)
        return self

    def at(self, address: Address) -> "Scope":
        return self.children[address[0]].at(address[1:]) if address else self

    def find(self, address: Address) -> "Scope | None":
        """As `at`, but None for a subgraph that is not running."""
        child = self.children.get(address[0]) if address else self
        return child.find(address[1:]) if address and child is not None else child

    def actor(self, node: str) -> NodeActor:
        if node not in self.actors:
            if self._hooks is not None:
                # An outside message may come before `open`, and its actor must see the context that `on_start` sets.
                self._hooks.start()
            context = self.context
            if logs.is_imported():
                context = logs.with_bindings(context, self.location.log_bindings(node))
            self.actors[node] = NodeActor(self.program.nodes[node], self._pool, context)
        return self.actors[node]

    def all_scopes(self) -> "Iterator[Scope]":
        yield self
        for child in self.children.values():
            yield from child.all_scopes()

    async def rehearse(self, address: Address) -> Ask | None:
        """The question that the turn at `address` would ask now. Code is not stored, so only it has the rules."""
        if (turn := self.ledger.turns.get(address[0])) is None:
            return None  # It is in a nested run, so the real turn will judge the answer.
        if len(address) > 1:
            return await self._inner(turn, self.ledger.children[turn.id]).rehearse(address[1:])
        actor = NodeActor(self.program.nodes[turn.node], self._pool, self.context)
        return await RunningTurn(self, actor.node, actor.instance, turn).rehearse()

    def _inner(self, turn: Turn, ledger: LedgerView) -> "Scope":
        body = self.program.nodes[turn.node].body
        assert isinstance(body, Subgraph)
        child: Any = self.program.plan.vertices[turn.node].child
        return Scope(
            self._services, self.location.inside(turn, child.plan.name), body.program, ledger, self, bool(child.live)
        )

    # For its workers.

    async def run_turn(self, actor: NodeActor, turn: Turn) -> TurnEnded | None:
        """Run a turn, and post its end to the keeper, however it ends. Ctrl-C lands only inside `RunningTurn.run`.

        If it was the run's only turn and nobody is watching, its end is returned instead, and the caller must
        `hand_over` that at once. A reader must get its chance to cancel the run before the next commit.
        """
        running, started = RunningTurn(self, actor.node, actor.instance, turn), self._clock()
        ending: Ending = None
        ended, reserved, kept, is_alone = None, False, None, False
        try:
            race = self._racing.get(turn.id) if self._racing else None
            result = await (running.run() if race is None else running.race(race))
            ended = self._clock()
            if self._feed.blocking and result is not None and not isinstance(result, RunError):
                if not self._feed.try_reserve():
                    await self._feed.reserve()
                reserved = True
            # An OS thread cannot be interrupted, so a `def` node may return after it was cancelled.
            if not (self.stopped or (self._parent and self._parent._is_cancelled())) or isinstance(result, RunError):
                ending, is_alone = result, self._feed.active_turns == self._depth and not self._feed.wants_changes
            elif self._calls_on_cancel(actor.node, turn):
                kept = await running.run_on_cancel()
        except BaseException as error:
            # The scope is being torn down from outside. Unless it says so first, the keeper takes it for idle.
            self.stop()
            if BaseExceptionGroup("", [error]).split(trio.Cancelled)[1] is not None:
                self._note_exit((*self.location.path, turn.node))
            elif self._calls_on_cancel(actor.node, turn):
                kept = await running.run_on_cancel()
            raise
        finally:
            address, ended = self.location.address, self._clock() if ended is None else ended
            attempts, seen, raised, rescue = running.attempt, running.seen, running.error, running.rescue
            end = TurnEnded(address, turn, ending, started, ended, attempts, seen, raised, rescue, reserved, kept)
            if not is_alone:
                self._mailbox.post(end)
        return end if is_alone else None

    def hand_over(self, end: TurnEnded) -> bool:
        """Give the keeper a turn's end. Returns whether the next turn may start before any other task runs.

        It may not if it has siblings, or if cancellation or anything else has woken the task that waits for this scope.
        """
        self._mailbox.hand_over(end)
        return self._feed.active_turns == self._depth and self._waits_for_stop.task is not None

    def keeper_is_behind(self) -> bool:
        return len(self._mailbox.messages) >= WAVE

    def _calls_on_cancel(self, node: Node, turn: Turn) -> bool:
        """A turn that has lost a race is no longer in the ledger, though it may still be running."""
        return node.keeps_on_cancel and self._root().run_cancelled and turn.id in self.ledger.turns

    def _is_cancelled(self) -> bool:
        return self.stopped or (self._parent is not None and self._parent._is_cancelled())

    def _root(self) -> "Scope":
        return self if self._parent is None else self._parent._root()

    def _note_exit(self, path: tuple[str, ...]) -> None:
        self.exited_in = self.exited_in or path
        if self._parent is not None:
            self._parent._note_exit(path)

    # For its turns: see `TurnScope`.

    @property
    def nursery(self) -> trio.Nursery | None:
        return self._pool.nursery

    @property
    def max_steps(self) -> int:
        return self._services.settings.max_steps

    @property
    def can_be_signalled(self) -> bool:
        return self._services.inbox is not None or self._services.settings.open

    def fail_run(self, error: RunError) -> None:
        error.within = self.location.path
        self._root().fail(error)

    async def read_inbox(self) -> None:
        if self._services.inbox is not None:
            await self._services.inbox.read()

    def request(self, message: Message) -> Awaitable[Any]:
        return self._mailbox.request(message)

    async def read(self, turn: Turn) -> tuple[Any, int]:
        address = self.location.address
        if turn.id in self.ledger.turns and self.ledger.view_version(turn) <= self.seq and self._live_is_published():
            return self._services.core.read(address, turn), self.seq
        found: tuple[Any, int] = await self.request(Read(address, turn))
        return found

    def _live_is_published(self) -> bool:
        parent = self._parent if self.shares_live else None
        return parent is None or (parent.seq == parent.ledger.seq and parent._live_is_published())

    def recall_commit(self, turn: Turn, slot: str) -> Found | None:
        return self._services.core.recall_commit(self.location.address, turn, slot)

    def finished_run(self, turn: Turn, slot: str, program: Program) -> LedgerView | None:
        return self._services.finished_run((*self.location.address, turn.id), slot, program)

    def announce_attempt(self, turn: Turn, attempt: int, after_error: str | None) -> None:
        if self._feed.wants_events:
            fields = self.location.event_fields(self._feed.last_id + 1, turn, attempt)
            self._feed.publish(TurnStarted(**fields, error=after_error))

    def note_retry(self, turn: Turn, attempt: int, started: float, error: Exception, wait: float) -> None:
        if self.location.thread_id is not None:
            self._mailbox.post(AttemptFailed(self.location.address, turn, attempt, started, self._clock(), error, wait))

    async def emit(self, turn: Turn, attempt: int, kind: str, data: Any, copies: Iterable[list[Emitted]]) -> None:
        feed, event = self._feed, None
        if feed.wants_events:
            await feed.reserve()
            if not feed.idle:
                fields = self.location.event_fields(feed.last_id + 1, turn, attempt)
                feed.publish(event := Emitted(**fields, kind=kind, data=data))
            feed.release()
            feed.end_burst()
        for events in copies:
            events.append(event or Emitted(**self.location.event_fields(0, turn, attempt), kind=kind, data=data))
        if feed.overfull:
            await feed.let_readers_catch_up()

    def emit_queue(self, turn: Turn, copies: tuple[list[Emitted], ...]) -> EmitQueue:
        return EmitQueue(self._feed, self.location, turn, copies)

    def thread_permit(self, node: Node) -> Awaitable[ThreadPermit]:
        return self._services.thread_limits.acquire((*self.location.path, node.name), node.concurrency)


def _too_deep(turn: Turn) -> StepLimitError:
    return StepLimitError(
        f"{turn.node!r} would run after a chain of {turn.depth:,} turns, the most that max_steps allows. "
        "Check that each loop can end, or raise max_steps.",
        node=turn.node,
    )
