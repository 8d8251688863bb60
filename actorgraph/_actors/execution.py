"""One run: how it begins, rests and ends."""

import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.answers import record, vet
from actorgraph._actors.blocking import ThreadLimits
from actorgraph._actors.events import RunFinished, RunStarted, RunStatus, describe
from actorgraph._actors.feed import Feed
from actorgraph._actors.groups import ungrouped
from actorgraph._actors.keeper import Keeper, nothing
from actorgraph._actors.mailbox import Mailbox
from actorgraph._actors.messages import Errand, Message
from actorgraph._actors.program import Program
from actorgraph._actors.publish import publish
from actorgraph._actors.questions import BREAKPOINT, has_expired
from actorgraph._actors.report import Reporter, Result
from actorgraph._actors.scope import Scope
from actorgraph._core.core import Core, Decision
from actorgraph._core.entries import Answered, Cleared
from actorgraph._core.ledger import Ledger
from actorgraph._errors import BadCall, Error, RunEnded, RunError, StoreError
from actorgraph._plan.plan import START
from actorgraph._state.readonly import FrozenDict

if TYPE_CHECKING:
    from actorgraph._actors.writer import Writer


@attrs.frozen(kw_only=True)
class Settings:
    """A run's options. One that is `open` has a caller who may still answer it; `upstream` is a host's feed."""

    metadata: Mapping[str, Any] = attrs.Factory(FrozenDict)
    deps: Any = None
    max_steps: int = 10_000
    max_pending: int = 1_000_000
    report_size: int = 10_000
    replay: int = 0
    open: bool = False
    keep_alive: bool = False
    upstream: Feed | None = None


class Execution:
    """A run, from `begin` or `resume` through `drive`. `mailbox` is its keeper's."""

    def __init__(self, program: Program, ledger: Ledger, settings: Settings, writer: "Writer | None" = None) -> None:
        self.id = os.urandom(16).hex()
        self.writer = writer
        self.cancelled = False
        self.store_error: StoreError | None = None
        self.status: RunStatus = "running"
        self.exited_in: tuple[str, ...] = ()  # the path to the node that first raised a `SystemExit` or the like
        self.thread_id = None if writer is None else writer.thread
        self.salt = self.id if writer is None else writer.salt
        self.metadata, self.deps, self.max_steps = settings.metadata, settings.deps, settings.max_steps
        self.clock: Callable[[], float] = trio.lowlevel.current_clock().current_time
        self.logged = logs.is_configured()
        self.feed = Feed(ledger.state, ledger.seq, settings.replay, settings.upstream)
        self.reporter = Reporter(settings.report_size, self.clock)
        self.mailbox: Mailbox[Message] = Mailbox()
        self.keeper = Keeper(self)
        self.thread_limits = ThreadLimits()
        core = Core(program.plan, program.schema, ledger, None if writer is None else writer.log, settings.max_pending)
        self.root = Scope(self, program, core)
        self._settings = settings
        self._left = self._finished = self._end_announced = False
        self._result: Result | None = None
        self._rested: trio.Event | None = None

    def begin(self, update: Mapping[str, Any] | None) -> None:
        """Route from `START`. `update` is a thread's later input. Raises before anything has happened."""
        try:
            self.mailbox.post(partial(self._start, self.root.core.start(update)))
        except RunError as error:
            error.node = error.node or START
            error.state, error.report = self.root.state, self.reporter.report()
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
            record(core, entry)
        self.mailbox.post(partial(self._start, core.resume()))

    def _start(self, decision: Decision) -> None:
        self._announce_start()
        publish(self.root, START, decision)

    def drive(self) -> Awaitable[None]:
        """Run to the end. A failure is left for `result`. If this is cancelled, the run is stopped."""
        return self._keep() if self.writer is None else self._keep_under_lease(self.writer)

    @trio.lowlevel.enable_ki_protection
    async def _keep(self) -> None:
        """This task is the keeper's, and the turns' tasks are its children."""
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    try:
                        self.root.open(nursery)
                        await trio.lowlevel.checkpoint_if_cancelled()
                        await (self.keeper.serve() if self.writer is None else _shielded(self.keeper.serve))
                    finally:
                        await self.keeper.wind_down()
        finally:
            try:
                await self.root.retire()
            finally:
                await self._close()

    @trio.lowlevel.enable_ki_protection
    async def _keep_under_lease(self, writer: "Writer") -> None:
        # The caller may be trio's main task, where no shield would keep Ctrl-C out of a save.
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep, name="actorgraph keeper")
                try:
                    await writer.hold_lease(self._lose_store)
                finally:
                    # This is how the shielded keeper hears of a cancellation.
                    self.root.stop()

    # For the caller.

    def cancel(self) -> None:
        if not self.root.stopped:
            self.cancelled = True
            self.root.stop()

    def leave(self) -> None:
        """No caller will send or answer any more: end once the work in hand is done."""
        self._left = True
        self.mailbox.post(nothing)

    def is_left(self) -> bool:
        """Whether the run was kept alive for a block that is over."""
        return self._left and self._settings.keep_alive

    async def wait(self) -> Result:
        await trio.lowlevel.checkpoint()
        while not self._finished and (self._result is None or self.root.stopped):
            if self._rested is None:
                self._rested = trio.Event()
            await self._rested.wait()
        return self.result()

    def result(self) -> Result:
        self.feed.raise_error()
        if self._result is None:
            raise BadCall("The run has no result yet. Read its changes to the end, or leave the block, first.")
        return self._result

    def ended(self) -> Error:
        how = "has failed" if self.root.error or self.store_error else "was cancelled" if self.cancelled else "is over"
        could_stay = how == "is over" and not self._settings.keep_alive
        hint = " Pass keep_alive=True to keep an idle run open." if could_stay else ""
        error = RunEnded(f"The run {how}, and takes no more messages.{hint}")
        error.__cause__ = self.store_error or self.root.error
        return error

    # In the keeper's task.

    async def save(self) -> bool:
        """Write what has been logged. If the store refuses, the run fails. Only call it under a shield."""
        assert self.writer is not None
        if self.store_error is None:
            try:
                await self.writer.save()
            except StoreError as error:
                self._lose_store(error)
            except BaseException:
                self.keeper.broken = True
                raise
        return self.store_error is None

    async def rest(self) -> None:
        """No turn is in hand and no message is waiting: stop, unless a caller may set the run going again."""
        ledger, settings = self.root.core.ledger, self._settings
        paused = bool(ledger.turns)
        if self._left or not (settings.keep_alive or (paused and settings.open)):
            self.status = ledger.resting_status()
            self.root.stop()
            return
        if paused and self.status == "running":
            self.status = "paused"
            if self.writer is not None:
                self.writer.set_status("paused")
                if not await self.save():
                    return
            self._announce_end()
        self._set_result("paused" if paused else "done")
        if self._left or not settings.keep_alive:
            self.feed.rest()

    def forget_result(self) -> None:
        """It is out of date, so `wait` must wait for the next."""
        self._result = None

    def go_on(self, errand: Errand) -> Callable[[], None]:
        """A resting run has work again. Returns what to do once that is saved: say so, then `errand`."""
        restarts = self.status != "running"
        self._result, self.feed.resting, self.status = None, False, "running"
        if restarts and self.writer is not None:
            self.writer.set_status("running")

        def finish() -> None:
            if restarts:
                self._announce_start()
            errand()

        return finish

    async def _close(self) -> None:
        """Every turn has ended: settle the status, store it, and let everyone go."""
        root, writer = self.root, self.writer
        sound = not self.keeper.broken
        if self.cancelled and sound:
            root.core.note(Cleared())
        self.status = "stopped" if not sound else "cancelled" if self.cancelled else root.core.ledger.resting_status()
        try:
            root.finish("failed" if self.store_error else self.status)
            if root.error is not None and not self.cancelled:
                self.status = "failed"
            if writer is not None and sound:
                writer.set_status(self.status, describe(root.error))
                await _shielded(self.save)
        finally:
            try:
                if writer is not None:
                    await writer.release()
            finally:
                if self.store_error is not None:
                    self.status = "failed"
                self._finish(self.store_error or root.error)

    def _finish(self, error: Error | None) -> None:
        result = self._set_result(self.status if self.status in ("done", "paused") else "cancelled")
        if isinstance(error, RunError):
            for failure in (error, *error.others):
                failure.state, failure.report = result.state, result.report
        self._finished = True
        if not (self._end_announced and self.status == "paused"):
            self._announce_end(error)
        self.feed.rest(error)

    def _set_result(self, status: Any) -> Result:
        ledger, report = self.root.core.ledger, self.reporter.report()
        state, questions = self.root.state, ledger.questions()
        self._result = Result(state=state, status=status, value=ledger.value, interrupts=questions, report=report)
        if self._rested is not None:
            self._rested.set()
            self._rested = None
        return self._result

    def _lose_store(self, error: StoreError) -> None:
        self.store_error = self.store_error or error
        self.root.stop()

    def _announce_start(self) -> None:
        self._end_announced = False
        if self.feed.wants_events:
            self.feed.publish(RunStarted(id=self.feed.last_id + 1, run_id=self.id))
        if self.logged:
            logs.logger(self.root.bindings()).info("run started")

    def _announce_end(self, error: BaseException | None = None) -> None:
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


async def _shielded(fn: Callable[[], Awaitable[object]]) -> None:
    """For whatever saves, so that no write is left in doubt."""
    with trio.CancelScope(shield=True):
        await fn()
