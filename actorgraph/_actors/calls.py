"""What the calls of a `Context` do, for one turn."""

from collections.abc import Callable
from typing import Any

import trio

from actorgraph._actors.alarms import Deadline
from actorgraph._actors.emit_queue import EmitQueue
from actorgraph._actors.events import Change, Emitted
from actorgraph._actors.interface import OuterTurn, TurnScope, Unrecorded
from actorgraph._actors.location import Location
from actorgraph._actors.messages import CommitLive, FromTurn, Receive, Record
from actorgraph._actors.nested import NestedCalls, result_of
from actorgraph._actors.program import Program
from actorgraph._actors.questions import Ask, Interrupt, Pause
from actorgraph._actors.report import Report, Result
from actorgraph._actors.waits import missed_slot
from actorgraph._core.entries import Declared, Waiting
from actorgraph._core.live import Found, require_live
from actorgraph._core.memos import Memo, deadline_slot
from actorgraph._core.work import Turn
from actorgraph._errors import BadCall, ValidationError, redacted, redacting
from actorgraph._state.incoming import detach
from actorgraph._state.schema import Schema
from actorgraph._values.freeze import freeze


class TurnCalls:
    """The `CurrentTurn` of a context. `ask` is set once a call has ended the turn, and says what it waits for.

    While it is `rehearsing`, the turn runs only as far as its question: it emits nothing and starts nothing new.
    Each list in `emitted` belongs to an `on_cancel`, of this node or of a subgraph around it, and gets its events.
    """

    __slots__ = ("_nested", "_queue", "_scope", "ask", "attempt", "emitted", "rehearsing", "turn", "unrecorded")

    def __init__(self, scope: TurnScope, turn: Turn, emitted: list[Emitted] | None, rehearsing: bool) -> None:
        self._scope, self.turn, self.rehearsing = scope, turn, rehearsing
        self.attempt = 1
        self._nested: NestedCalls | None = None
        self.ask: Ask | None = None
        self._queue: EmitQueue | None = None
        self.unrecorded: Unrecorded = {} if scope.outer is None else scope.outer.unrecorded
        self.emitted: tuple[list[Emitted], ...] = () if scope.outer is None else scope.outer.emitted
        if emitted is not None:
            self.emitted += (emitted,)

    def begin_attempt(self, attempt: int) -> None:
        self.attempt = attempt

    @property
    def location(self) -> Location:
        return self._scope.location

    @property
    def nursery(self) -> trio.Nursery | None:
        return None if self.rehearsing else self._scope.nursery

    @property
    def schema(self) -> Schema:
        return self._scope.program.schema

    @property
    def steps_left(self) -> int:
        return self._scope.max_steps - self.turn.depth - 1

    def freeze(self, value: Any, name: str) -> Any:
        return freeze(value, (name,), self._scope.program.schema.max_nesting)

    async def emit(self, data: Any, kind: str) -> None:
        data = self.freeze(data, "data")
        await trio.lowlevel.checkpoint()
        if self._queue is not None:
            await self._queue.publish(self.attempt)
        if not self.rehearsing:
            await self._scope.emit(self.turn, self.attempt, kind, data, self.emitted)

    def emit_queue(self) -> EmitQueue | None:
        """Where asyncio code puts what it emits. There is one for the turn, so that all its events keep their order."""
        if self._queue is None and not self.rehearsing:
            self._queue = self._scope.emit_queue(self.turn, self.emitted)
        return self._queue

    def recall(self, slot: str) -> Memo | None:
        memo = self._scope.ledger.memo(self.turn, slot)
        if memo is None:
            self._require_running()
            if slot in self.unrecorded:
                raise self.unrecorded[slot].with_traceback(None)
        return memo

    async def record(self, slot: str, name: str, value: Any, effect: Any) -> Any:
        try:
            value = self.freeze(value, name)
            await self._store(Record(self.location.address, self.turn, slot, Declared(value, effect)))
        except ValidationError as error:
            problem = f"The effect {name!r} has happened, but its result cannot be recorded."
            redacting(error, f"{problem} {redacted(error)}").args = (f"{problem} {error.args[0]}",)
            self.unrecorded[slot] = error
            raise
        return value

    async def commit(self, slot: str, update: Any) -> Change:
        scope, turn = self._scope, self.turn
        require_live(scope.program.schema, update)
        update = detach(scope.program.schema, update)
        if scope.program.schema.has_messages:
            update = scope.program.schema.with_ids(update, self.location.message_ids(turn, slot))
        await trio.lowlevel.checkpoint()
        found: Found | ValidationError | None = scope.recall_commit(turn, slot)
        if found is None:
            self._require_running()
            found = await self._store(CommitLive(self.location.address, turn, slot, update))
        if isinstance(found, ValidationError):
            found.node = turn.node
            raise found
        assert found is not None
        fields = self.location.event_fields(0, turn, self.attempt)
        return Change(**fields, seq=found.seq, before=found.before, after=found.after, update=found.update)

    def answer_or_pause(self, slot: str, call: Interrupt) -> Any:
        memo, anew = self._scope.ledger.memo(self.turn, slot), {}
        if memo is not None:
            answer, reason = call.answer(memo)
            if reason is None:
                return answer
            anew = {"replaces": memo.question, "reason": reason}
        if self.ask is None:
            where, turn = self.location, self.turn
            self.ask = call.ask((*where.path, turn.node), (*where.address, turn.id), slot, **anew)
        raise Pause

    async def sleep(self, slot: str, name: str, deadline: Deadline) -> None:
        await trio.lowlevel.checkpoint()
        fixed = self._scope.ledger.memo(self.turn, deadline_slot(slot))
        if (fixed is not None and fixed.expired) or self.recall(slot) is not None:
            return
        deadline = deadline if fixed is None else Deadline.at(fixed.value)
        if not deadline.has_passed():
            raise self._wait(slot, name, deadline, for_signal=False)
        await self._store(Record(self.location.address, self.turn, slot, None))

    async def receive(self, slot: str, name: str, deadline: Deadline | None, default: Any) -> Any:
        await trio.lowlevel.checkpoint()
        scope, turn, is_over = self._scope, self.turn, False
        if (fixed := scope.ledger.memo(turn, deadline_slot(slot))) is not None:
            deadline, is_over = None if fixed.value is None else Deadline.at(fixed.value), fixed.expired
        if scope.ledger.memo(turn, missed_slot(slot)) is None and self.recall(slot) is None:
            is_over = is_over or (deadline is not None and deadline.has_passed())
            await scope.read_inbox()
            await self._store(Receive(self.location.address, turn, slot, name, or_miss=is_over))
        if (memo := scope.ledger.memo(turn, slot)) is not None:
            return memo.value
        if scope.ledger.memo(turn, missed_slot(slot)) is not None:
            return default
        if deadline is None and not scope.can_be_signalled:
            raise BadCall(
                f"ctx.receive({name!r}) would wait for ever, since nobody can signal this run. Give it a timeout, or "
                "run the graph on a thread or with app.start."
            )
        raise self._wait(slot, name, deadline, for_signal=True)

    async def run(self, slot: str, name: str, program: Program, input: Any) -> Result[Any]:
        await trio.lowlevel.checkpoint()
        if (finished := self._scope.finished_run(self.turn, slot, program)) is not None:
            return result_of(finished, Report((), 0, 0.0))
        self._require_running()
        nested = self._nested = self._nested or NestedCalls(self._scope, self.turn, self._wait_for_runs)
        return await nested.run(slot, name, program, input, self.for_inner_turns(nested.wake))

    def for_inner_turns(self, on_wake: Callable[[], None] | None = None) -> OuterTurn:
        """What this turn shares with its subgraph or, given `on_wake`, with a nested run."""
        rows = () if self._scope.outer is None else self._scope.outer.rows
        return OuterTurn(self.unrecorded, self.emitted, [], rows if on_wake is None else (*rows, []), on_wake)

    def _wait_for_runs(self, runs: tuple[int, ...]) -> Pause:
        self.ask = self.ask or Ask(Waiting((*self.location.address, self.turn.id), "", "", None, False, runs))
        return Pause()

    def _wait(self, slot: str, name: str, deadline: Deadline | None, *, for_signal: bool) -> Pause:
        address, due = (*self.location.address, self.turn.id), None if deadline is None else deadline.due
        self.ask = self.ask or Ask(Waiting(address, slot, name, due, for_signal), deadline=deadline)
        return Pause()

    def _require_running(self) -> None:
        """A turn that is rehearsing, or has swallowed the exception that was to end it, may start nothing new."""
        if self.rehearsing or self.ask is not None:
            raise Pause

    async def _store(self, message: FromTurn) -> Any:
        """A retry after a timeout must find what this attempt did, however slow the store is."""
        with trio.CancelScope(shield=True):
            return await self._scope.request(message)
