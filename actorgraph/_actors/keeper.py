"""The keeper: the only task that moves a ledger.

It takes its mailbox in batches, and each batch goes one way: decide in the core, save, then publish. So nobody
sees a commit, and no turn follows from it, before it is stored, and concurrent commits share one write.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.events import Change, Interrupted, TurnFinished, TurnStatus, describe
from actorgraph._actors.mailbox import Mailbox, Reply
from actorgraph._actors.messages import Ask, Call, Message, Parked, Work
from actorgraph._actors.scope import Scope
from actorgraph._core.commands import Outcome
from actorgraph._core.core import Decision
from actorgraph._core.entries import Recorded
from actorgraph._core.order import digest
from actorgraph._errors import RunEnded, RunError
from actorgraph._state.diff import Edit

if TYPE_CHECKING:
    from actorgraph._actors.execution import Execution

T = TypeVar("T")


class Keeper:
    """Drives the cores of a run and its subgraphs. `asks` has the rules of the questions asked in this run."""

    def __init__(self, run: "Execution") -> None:
        self.mailbox: Mailbox[Message] = Mailbox()
        self.asks: dict[str, Ask] = {}
        self._run = run
        self._closed = False
        self._staged: list[Callable[[], object]] = []
        self._batch: list[Message] = []
        self._quiet: list[Scope] = []

    async def call(self, decide: Callable[[], Callable[[], T]], *, outside: bool = True) -> T:
        """Run `decide` in the keeper; once its entries are saved, run what it returned and give the result."""
        if self._closed:
            raise self._run.ended()
        reply: Reply[T] = Reply()
        self.mailbox.post(Call(decide, reply, outside))
        return await reply.wait()

    async def call_within(self, work: Work, decide: Callable[[], Callable[[], T]]) -> T:
        """As `call`, for a turn, which may have been voided by the time the keeper gets to it."""

        def guarded() -> Callable[[], T]:
            if not work.is_outstanding():
                raise RunEnded(f"The turn of {work.turn.node!r} is over, so its context can record nothing more.")
            return decide()

        return await self.call(guarded, outside=False)

    async def remember(self, work: Work, entry: Recorded) -> None:
        def decide() -> Callable[[], None]:
            work.scope.core.note(entry)
            return lambda: None

        await self.call_within(work, decide)

    def stage(self, publish: Callable[[], object]) -> None:
        """Run `publish` after the next save."""
        self._staged.append(publish)

    @trio.lowlevel.enable_ki_protection
    async def serve(self) -> None:
        """Serve until told to close. Cancellation does not reach it, so a write is never left in doubt."""
        run, mailbox = self._run, self.mailbox
        try:
            with trio.CancelScope(shield=True):
                while not self._closed:
                    self._decide_batch()
                    if run.writer is not None and run.writer.is_due() and not await run.save():
                        self._abandon_batch()
                    self._end_batch()
                    if run.feed.pressed:
                        await run.feed.relieve()
                    if not (run.root.works or mailbox.messages or run.root.stopped):
                        await run.on_idle()
                    if not (mailbox.messages or self._closed):
                        await mailbox.wait(math.inf if run.writer is None else run.writer.deadline)
                    self._batch, mailbox.messages = mailbox.messages, []
                await run.close()
        finally:
            self._closed = True
            for message in (*self._batch, *self.mailbox.messages):
                if isinstance(message, Call):
                    message.reply.refuse(run.ended())

    def _decide_batch(self) -> None:
        for message in self._batch:
            if isinstance(message, Work):
                self._end_turn(message)
            elif isinstance(message, Call):
                self._decide_call(message)
            elif message == "close":
                self._closed = True
            if self._run.writer is None:
                # With nothing to save first, a wide batch need not hold all of its states at once.
                self._publish_staged()

    def _publish_staged(self) -> None:
        for publish in self._staged:
            publish()
        self._staged.clear()

    def _end_batch(self) -> None:
        if self._staged:
            self._publish_staged()
        while self._quiet:
            self._quiet.pop().stop_if_idle()
        if self._run.feed.wants_changes:
            self._run.feed.end_burst(len(self._batch))
        self._batch = []

    def _abandon_batch(self) -> None:
        """The store refused it, so none of it happened."""
        self._staged.clear()
        for message in self._batch:
            if isinstance(message, Work):
                self._settle(message, "cancelled")
            elif isinstance(message, Call):
                assert self._run.store_error is not None
                message.reply.refuse(self._run.store_error)

    def _decide_call(self, call: Call) -> None:
        run = self._run
        if run.store_error is not None or (call.outside and run.root.stopped):
            call.reply.refuse(run.ended())
        elif not (call.outside and call.reply.abandoned):
            try:
                finish = call.decide()
            except Exception as error:
                call.reply.refuse(error)
            else:
                self._staged.append(lambda: call.reply.give(finish()))

    def _end_turn(self, work: Work) -> None:
        end, scope, run = work.end, work.scope, self._run
        if end is None or run.cancelled or run.store_error is not None or not work.is_outstanding():
            self._staged.append(partial(self._settle, work, "cancelled"))
            return
        try:
            if isinstance(end, Outcome):
                decision = scope.core.commit(work.turn, end, work.seen, work.actor.instance is not None)
                self._staged.append(partial(self._committed, work, decision))
            elif isinstance(end, (Ask, Parked)):
                self._staged.append(partial(self._paused, work, self._ask(work, end) if isinstance(end, Ask) else None))
            else:
                self._fail(work, end)
        except RunError as error:
            work.error = error
            self._fail(work, error)

    def _fail(self, work: Work, error: RunError) -> None:
        if error.node is None:
            error.node = work.turn.node
        work.scope.fail(error)
        self._staged.append(partial(self._settle, work, "failed"))

    def _ask(self, work: Work, ask: Ask) -> Ask:
        core = work.scope.core
        memos = core.ledger.memos
        question = attrs.evolve(ask.entry.question, id=digest(self._run.salt, ask.entry.slot, memos.asked)[:16])
        ask = attrs.evolve(ask, entry=attrs.evolve(ask.entry, question=question))
        core.note(ask.entry)
        if len(self.asks) > 2 * len(memos.open):
            self.asks = {id: known for id, known in self.asks.items() if id in memos.open}
        self.asks[question.id] = ask
        return ask

    def _committed(self, work: Work, decision: Decision) -> None:
        assert decision.write is not None
        self.publish(work.scope, work.turn.node, decision, work)
        self._settle(work, work.rescue or "done", decision.write.effect)

    def _paused(self, work: Work, ask: Ask | None) -> None:
        scope, feed = work.scope, self._run.feed
        if ask is not None and feed.wants_events:
            feed.publish(Interrupted(**work.where(), question=ask.entry.question))
        self._settle(work, "paused")
        # An answer may have come while a subgraph was winding down.
        if not scope.core.ledger.is_paused(work.turn):
            scope.deliver(work.turn)

    def publish(self, scope: Scope, node: str, decision: Decision, work: Work | None = None) -> Change | None:
        """Make a decision visible, and start the turns that follow from it."""
        feed, write, change = self._run.feed, decision.write, None
        if write is not None:
            before, scope.state, scope.seq = scope.state, decision.state, decision.seq
            observed = feed.wants_changes if scope.owner is None else feed.wants_events
            if observed or work is None or scope.middleware:
                change = Change(
                    id=feed.last_id + 1,
                    node=node,
                    path=scope.path,
                    turn=None if work is None else work.label,
                    attempt=None if work is None else work.attempt,
                    seq=scope.seq,
                    before=before,
                    after=scope.state,
                    update=write.update,
                    effect=write.effect,
                )
                feed.publish(change)
                for middleware, owner in scope.middleware:
                    owner.tell(middleware.on_commit, change)
            elif scope.owner is None:
                feed.state, feed.seq = scope.state, scope.seq
        scope.dispatch(decision)
        return change

    def _settle(self, work: Work, status: TurnStatus, effect: Sequence[Edit] = ()) -> None:
        run, scope, node = self._run, work.scope, work.turn.node
        duration = work.ended - work.started
        error = None if status in ("done", "paused", "cancelled") else work.error
        run.reporter.add((node, scope.path, status, work.attempt, work.started - run.started, duration, error, effect))
        if run.feed.wants_events and work.attempt:
            run.feed.publish(TurnFinished(**work.where(), status=status, duration=duration, error=describe(error)))
        if run.logged:
            log = logs.logger(scope.bindings(node))
            failure = {} if error is None else {"error": type(error).__name__}
            (log.warning if failure else log.debug)("turn finished", status=status, attempts=work.attempt, **failure)
        if work.reserved:
            run.feed.release()
        work.end = None
        del scope.works[work.turn.id]
        work.actor.settled(work)
        if scope.owner is not None and not scope.works:
            # Later in this batch an answer may still start one of its turns.
            self._quiet.append(scope)
