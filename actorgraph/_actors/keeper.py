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

from actorgraph._actors.mailbox import Reply
from actorgraph._actors.messages import Ask, Call, Errand, Message, Work
from actorgraph._actors.publish import Verdict, settle
from actorgraph._actors.scope import Scope
from actorgraph._core.commands import Outcome
from actorgraph._core.entries import Recorded
from actorgraph._core.order import digest
from actorgraph._errors import RunEnded, RunError

if TYPE_CHECKING:
    from actorgraph._actors.execution import Execution
    from actorgraph._actors.writer import Writer

T = TypeVar("T")


class Keeper:
    """Drives the cores of a run and its subgraphs. `asks` has the rules of the questions asked in this run.

    It is `broken` once a batch or a save is left half done, as when a reducer calls `sys.exit`. The ledger is then
    ahead of the journal, so nothing more may be decided or stored.
    """

    __slots__ = ("_batch", "_closed", "_run", "_subgraphs", "asks", "broken")

    def __init__(self, run: "Execution") -> None:
        self.asks: dict[str, Ask] = {}
        self.broken = False
        self._batch: Sequence[Message] = ()
        self._run = run
        self._closed = False
        self._subgraphs: dict[Scope, None] = {}

    async def call(self, decide: Callable[[], Callable[[], T]], *, outside: bool = True) -> T:
        """Run `decide` in the keeper; once its entries are saved, run what it returned and give the result."""
        if self._closed:
            raise self._run.ended()
        reply: Reply[T] = Reply()
        self._run.mailbox.post(Call(decide, reply, outside))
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
            return nothing

        await self.call_within(work, decide)

    async def serve(self) -> None:
        """Serve until the run has stopped and its last turn is settled. Cancellation comes only between batches."""
        run = self._run
        root, mailbox, feed, writer = run.root, run.mailbox, run.feed, run.writer
        while True:
            self._batch = batch = mailbox.messages
            mailbox.messages = []
            if writer is not None:
                await self._handle_with_save(batch, writer)
            else:
                # With nothing to save first, a wide batch need not hold all of its states at once.
                for message in batch:
                    if isinstance(message, Work):
                        settle(message, self._decide_turn(message))
                    else:
                        self._decide_call(message)()
            while self._subgraphs:
                # Not sooner: later in the batch an answer may have started one of its turns.
                self._subgraphs.popitem()[0].stop_if_idle()
            if feed.wants_changes:
                feed.end_burst(len(batch))
            batch.clear()
            if feed.pressed:
                await feed.relieve()
            if not (root.works or mailbox.messages):
                if not root.stopped:
                    await run.rest()
                if root.stopped:
                    return
            if not mailbox.messages:
                deadline = math.inf if writer is None else writer.deadline
                await (mailbox.sleep() if deadline == math.inf else mailbox.sleep_until(deadline))

    async def wind_down(self) -> None:
        """However `serve` ended: stop the run, see its last turns out, and refuse all calls from then on."""
        run = self._run
        try:
            run.root.stop()
            if (run.root.works or run.mailbox.messages) and not (self.broken or self._batch):
                with trio.CancelScope(shield=True):
                    await self.serve()
        finally:
            self._closed = True
            if self._batch:
                self.broken = True
            for message in (*self._batch, *run.mailbox.messages):
                if isinstance(message, Call):
                    message.reply.refuse(run.ended())

    async def _handle_with_save(self, batch: list[Message], writer: "Writer") -> None:
        errands = [
            partial(settle, message, self._decide_turn(message))
            if isinstance(message, Work)
            else self._decide_call(message)
            for message in batch
        ]
        if not writer.is_due() or await self._run.save():
            for errand in errands:
                errand()
            return
        # The store refused the batch, so none of it happened.
        assert self._run.store_error is not None
        for message in batch:
            if isinstance(message, Work):
                settle(message, None)
            elif isinstance(message, Call):
                message.reply.refuse(self._run.store_error)

    def _decide_call(self, call: Call | Errand) -> Errand:
        if not isinstance(call, Call):
            return call
        run = self._run
        if run.store_error is not None or (call.outside and run.root.stopped):
            call.reply.refuse(run.ended())
        elif not (call.outside and call.reply.abandoned):
            try:
                finish = call.decide()
            except Exception as error:
                call.reply.refuse(error)
            else:
                return lambda: call.reply.give(finish())
        return nothing

    def _decide_turn(self, work: Work) -> Verdict:
        end, scope, run = work.end, work.scope, self._run
        if scope.owner is not None:
            self._subgraphs[scope] = None
        if end is None or run.cancelled or run.store_error is not None or not work.is_outstanding():
            return None
        try:
            if isinstance(end, Outcome):
                return scope.core.commit(work.turn, end, work.seen, work.actor.instance is not None)
            if not isinstance(end, RunError):
                return self._ask(work, end) if isinstance(end, Ask) else end
        except RunError as error:
            work.error = end = error
        assert isinstance(end, RunError)
        end.node = end.node or work.turn.node
        scope.fail(end)
        return end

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


def nothing() -> None:
    """An errand that only makes the keeper look at the run again."""
