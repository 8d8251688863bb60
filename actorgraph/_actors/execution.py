"""One run: its settings, its tasks, and how it rests and ends."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.answers import require_open, vet
from actorgraph._actors.events import Change, RunFinished, RunStarted, RunStatus, describe
from actorgraph._actors.feed import Feed
from actorgraph._actors.groups import ungrouped
from actorgraph._actors.keeper import Keeper
from actorgraph._actors.program import Program
from actorgraph._actors.questions import BREAKPOINT, has_expired
from actorgraph._actors.report import Reporter, Result, Statistics
from actorgraph._actors.scope import Scope
from actorgraph._core.core import Core, Decision
from actorgraph._core.entries import Answered, Cleared
from actorgraph._core.ledger import Ledger
from actorgraph._errors import AnswerError, BadCall, Error, RunEnded, RunError, StoreError, ValidationError
from actorgraph._plan.plan import START
from actorgraph._state.detach import detach
from actorgraph._state.freeze import freeze

if TYPE_CHECKING:
    from actorgraph._actors.writer import Writer


@attrs.frozen(kw_only=True)
class Settings:
    """A run's options. One that is `open` has a caller who may still answer it; `upstream` is a host's feed."""

    metadata: Mapping[str, Any]
    deps: Any
    max_steps: int
    max_pending: int
    report_size: int
    replay: int = 0
    open: bool = False
    keep_alive: bool = False
    upstream: Feed | None = None


class Execution:
    """A run, from `begin` or `resume` through `drive`."""

    def __init__(self, program: Program, ledger: Ledger, settings: Settings, writer: "Writer | None" = None) -> None:
        self.id = os.urandom(16).hex()
        self.writer = writer
        self.cancelled = False
        self.store_error: StoreError | None = None
        self.status: RunStatus = "running"
        self._finished = False
        self._end_announced = False
        self.thread_id = None if writer is None else writer.thread
        self.salt = self.id if writer is None else writer.salt
        self.metadata, self.deps, self.max_steps = settings.metadata, settings.deps, settings.max_steps
        self.clock: Callable[[], float] = trio.lowlevel.current_clock().current_time
        self.started = self.clock()
        self.logged = logs.is_configured()
        self.feed = Feed(ledger.state, ledger.seq, settings.replay, settings.upstream)
        self.reporter = Reporter(settings.report_size)
        self.keeper = Keeper(self)
        core = Core(program.plan, program.schema, ledger, None if writer is None else writer.log, settings.max_pending)
        self.root = Scope(self, program, core)
        self._open, self._keep_alive = settings.open, settings.keep_alive
        self._until_left = settings.keep_alive
        self._result: Result | None = None
        self._waiters = trio.lowlevel.ParkingLot()

    def begin(self, update: Mapping[str, Any] | None) -> None:
        """Route from `START`. `update` is a thread's later input. Raises before anything has happened."""
        try:
            self._stage_first(self.root.core.start(update))
        except RunError as error:
            error.node = error.node or START
            error.state, error.report = self.root.state, self.reporter.report(0.0)
            raise

    async def resume(self, answers: Mapping[str, Any], *, release: bool) -> None:
        """Take up the ledger's work. With `release`, turns held by `interrupt_before` go on."""
        core = self.root.core
        entries = await vet(self.root, answers)
        for id, asked in core.ledger.memos.open.items():
            if id not in answers and has_expired(asked.question):
                entries.append(Answered(id, None, expired=True))
            elif release and asked.question.name == BREAKPOINT:
                entries.append(Answered(id, None))
        for entry in entries:
            self._record_answer(entry)
        self._stage_first(core.resume())

    def _stage_first(self, decision: Decision) -> None:
        self.keeper.stage(self._announce)
        self.keeper.stage(partial(self.keeper.publish, self.root, START, decision))

    @trio.lowlevel.enable_ki_protection
    async def drive(self) -> None:
        """Run to the end. A failure is left for `result`. If this is cancelled, the run is stopped."""
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self.keeper.serve, name="actorgraph keeper")
                    if self.writer is not None:
                        nursery.start_soon(self.writer.hold_lease, self._lose_store, name="actorgraph lease")
                    try:
                        await self.root.serve(None)
                    finally:
                        self.keeper.mailbox.post("close")
        finally:
            if not self._finished:
                # The keeper itself died, as when a reducer calls sys.exit. Nobody may wait for it.
                self.status = "stopped"
                self._finish(self.root.error)

    # What callers outside the run ask for.

    async def update(self, update: Mapping[str, Any], node: str) -> Change:
        root = self.root

        def decide() -> Callable[[], Any]:
            decision = root.core.update(frozen, node)
            self._result = None
            return partial(self.keeper.publish, root, node, decision)

        await trio.lowlevel.checkpoint_if_cancelled()
        frozen = detach(root.program.schema, update) if isinstance(update, Mapping) else update
        try:
            change: Change = await self.keeper.call(decide)
        except ValidationError as error:
            error.node, error.state = node, root.state
            raise
        return change

    async def send(self, node: str, payload: Any) -> None:
        root = self.root
        root.core.require_node(node)
        payload = freeze(payload, ("payload",), root.program.schema.max_nesting)
        accepted = False

        def decide() -> Callable[[], Any]:
            nonlocal accepted
            decision = root.core.send(node, payload)
            actor.take_letter(decision.began[0].id)
            accepted = True
            self._go_on()
            return partial(self.keeper.publish, root, node, decision)

        await trio.lowlevel.checkpoint_if_cancelled()
        if root.stopped:
            raise self.ended()
        actor = root.actor(node)
        await actor.promise_room()
        try:
            if self._until_left and not self._keep_alive:
                # Otherwise a sender that never pauses would keep the block from ending.
                raise self.ended()
            await self.keeper.call(decide)
        finally:
            if not accepted:
                actor.withdraw()

    async def answer(self, id: str, value: Any) -> None:
        def decide() -> Callable[[], None]:
            asked = require_open(self.root.core.ledger.memos, id)
            self._record_answer(entry)
            self._go_on()
            return partial(self.root.wake, asked.address)

        await trio.lowlevel.checkpoint_if_cancelled()
        (entry,) = await vet(self.root, {id: value})
        await self.keeper.call(decide)

    def _record_answer(self, entry: Answered) -> None:
        try:
            self.root.core.note(entry)
        except ValidationError as error:
            raise AnswerError(f"The answer cannot be stored, so the question is still open. {error}") from None

    def cancel(self) -> None:
        if not self.root.stopped:
            self.cancelled = True
            self.root.stop()

    def leave(self) -> None:
        """No caller will send or answer any more: end once the work in hand is done."""
        self._open = self._keep_alive = False
        self.keeper.mailbox.post("nudge")

    async def wait(self) -> Result:
        await trio.lowlevel.checkpoint()
        while not self._finished and (self._result is None or self.root.stopped):
            await self._waiters.park()
        return self.result()

    def result(self) -> Result:
        self.feed.raise_error()
        if self._result is None:
            raise BadCall("The run has no result yet. Read its changes to the end, or leave the block, first.")
        return self._result

    def ended(self) -> Error:
        how = "has failed" if self.root.error or self.store_error else "was cancelled" if self.cancelled else "is over"
        hint = " Pass keep_alive=True to keep an idle run open." if how == "is over" and not self._until_left else ""
        error = RunEnded(f"The run {how}, and takes no more messages.{hint}")
        error.__cause__ = self.store_error or self.root.error
        return error

    def statistics(self) -> Statistics:
        scopes = list(_scopes(self.root))
        queued = sum(len(actor.mailbox) for scope in scopes for actor in scope.actors.values())
        return Statistics(
            seq=self.root.seq,
            running=sum(len(scope.works) for scope in scopes) - queued,
            queued=queued,
            paused=len(self.root.core.ledger.memos.open),
            joining=sum(len(epoch.joins) for scope in scopes for epoch in scope.core.ledger.epochs.values()),
            finished=self.reporter.count,
            subscribers=len(self.feed.subscriptions),
            mailboxes={name: len(actor.mailbox) for name, actor in self.root.actors.items()},
        )

    # What the keeper asks for.

    async def save(self) -> bool:
        """Write what has been logged. If the store refuses, the run fails."""
        assert self.writer is not None
        if self.store_error is None:
            try:
                await self.writer.save()
            except StoreError as error:
                self._lose_store(error)
        return self.store_error is None

    async def on_idle(self) -> None:
        """No turn is in hand and no message is waiting."""
        paused = bool(self.root.core.ledger.turns)
        if not (self._keep_alive or (paused and self._open)):
            self.status = self.root.core.ledger.resting_status()
            self.root.stop()
            return
        if paused and self.status == "running":
            self.status = "paused"
            if self.writer is not None:
                self.writer.set_status("paused")
                if not await self.save():
                    return
            self._report_end()
        self._result = self._make_result("paused" if paused else "done")
        self._waiters.unpark_all()
        if not self._keep_alive:
            self.feed.rest()

    async def close(self) -> None:
        """Every turn has ended: settle the status, store it, and let everyone go."""
        if self.cancelled:
            self.root.core.note(Cleared())
        self.status = "cancelled" if self.cancelled else self.root.core.ledger.resting_status()
        self.root.finish("failed" if self.store_error else self.status)
        error: Error | None = self.root.error
        if error is not None and not self.cancelled:
            self.status = "failed"
        if self.writer is not None:
            self.writer.set_status(self.status, describe(error))
            await self.save()
            await self.writer.release()
        if self.store_error is not None:
            self.status, error = "failed", self.store_error
        self._finish(error)

    def _finish(self, error: Error | None) -> None:
        self._result = self._make_result(self.status if self.status in ("done", "paused") else "cancelled")
        if isinstance(error, RunError):
            for failure in (error, *error.others):
                failure.state, failure.report = self.root.state, self._result.report
        if not (self._end_announced and self.status == "paused"):
            self._report_end(error)
        self._finished = True
        self.feed.rest(error)
        self._waiters.unpark_all()

    def _make_result(self, status: Any) -> Result:
        ledger = self.root.core.ledger
        return Result(
            state=self.root.state,
            status=status,
            value=ledger.value,
            interrupts=ledger.questions(),
            report=self.reporter.report(self.clock() - self.started),
        )

    def _go_on(self) -> None:
        self._result, self.feed.resting = None, False
        if self.status != "running":
            self.status = "running"
            self.keeper.stage(self._announce)
            if self.writer is not None:
                self.writer.set_status("running")

    def _lose_store(self, error: StoreError) -> None:
        self.store_error = self.store_error or error
        self.root.stop()

    def _announce(self) -> None:
        self._end_announced = False
        if self.feed.wants_events:
            self.feed.publish(RunStarted(id=self.feed.last_id + 1, run_id=self.id))
        if self.logged:
            logs.logger(self.root.bindings()).info("run started")

    def _report_end(self, error: BaseException | None = None) -> None:
        self._end_announced = True
        if self.feed.wants_events:
            event = RunFinished(id=self.feed.last_id + 1, run_id=self.id, status=self.status, error=describe(error))
            self.feed.publish(event)
        if self.logged:
            log = logs.logger(self.root.bindings())
            failure = {} if error is None else {"error": type(error).__name__}
            (log.error if failure else log.info)(
                "run finished", status=self.status, turns=self.reporter.count, **failure
            )


def _scopes(scope: Scope) -> Iterator[Scope]:
    yield scope
    for work in scope.works.values():
        if work.child is not None:
            yield from _scopes(work.child)
