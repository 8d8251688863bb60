"""One run: how it begins, rests and ends, and what a caller may ask of it meanwhile."""

import os
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import trio

from actorgraph._actors import binding
from actorgraph._actors.alarms import now
from actorgraph._actors.blocking import ThreadLimits
from actorgraph._actors.events import Change, RunStatus
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.feed import Feed
from actorgraph._actors.inbox import InboxReader
from actorgraph._actors.keeper import StateKeeper
from actorgraph._actors.location import Location
from actorgraph._actors.mailbox import Mailbox, Reply
from actorgraph._actors.messages import (
    Answer,
    Continue,
    Discard,
    Leave,
    Message,
    Signal,
    SkipWaits,
    Start,
    StartTurn,
    Update,
)
from actorgraph._actors.program import Program
from actorgraph._actors.questions import checked_signal_name, has_expired, rehearsed_rules, require_open, stored_rules
from actorgraph._actors.report import Result, Statistics
from actorgraph._actors.scope import Scope
from actorgraph._actors.services import Services
from actorgraph._actors.settings import Settings
from actorgraph._actors.storage import Journal
from actorgraph._core.core import Core, StateReader
from actorgraph._core.entries import Address, Answered, Wait
from actorgraph._core.ledger import Ledger
from actorgraph._core.routing import require_node
from actorgraph._errors import BadCall, BadType, Error, RunError, StoreError, ValidationError
from actorgraph._plan.plan import START
from actorgraph._state.incoming import detach
from actorgraph._values.freeze import freeze


class Execution:
    """A run. Call `begin` or `take_up`, then `drive`. It hands the ledger to its keeper, and changes it by messages."""

    def __init__(self, program: Program, ledger: Ledger, settings: Settings, journal: Journal | None = None) -> None:
        self.id = id = settings.id or os.urandom(16).hex()
        self.schema = program.schema
        self.feed = Feed(ledger.state, ledger.seq, settings.replay, settings.parent_feed, settings.archive)
        self._mailbox: Mailbox[Message] = Mailbox()
        thread, salt, redact = (None, id, None) if journal is None else (journal.thread, journal.salt, journal.redact)
        self.location = Location(id, thread, salt, settings.metadata, settings.deps, program.plan.name, redact)
        log = None if journal is None else journal.log
        core = Core(
            program.plan,
            program.schema,
            ledger,
            log=log,
            max_pending=settings.max_pending,
            now=now,
            run=(settings.deps, thread),
        )
        self._core: StateReader = core
        self._inbox = None if journal is None else InboxReader(journal, self._mailbox, ledger.memos.signals.inbox_read)
        finished = partial(binding.finished, ledger, journal)
        services = Services(self._mailbox, core, self.feed, settings, ThreadLimits(), self._inbox, finished)
        self._root = Scope(services, self.location, program, ledger)
        self._keeper = StateKeeper(self._root, core, self._mailbox, self.feed, journal, self._inbox, settings)
        self._settings, self._journal = settings, journal
        self._left = self._finished = False
        self._result: Result | None = None
        self._has_result: trio.Event | None = None
        self._hold: trio.Event | None = None

    @property
    def state(self) -> Any:
        """The newest published state."""
        return self._root.state

    def ordered_state(self) -> Any:
        """The state of a run that is at rest, with what half-done isolated branches have written in graph order."""
        return self._core.ordered_state()

    @property
    def status(self) -> RunStatus:
        return self._keeper.status

    @property
    def is_stopping(self) -> bool:
        """Whether it starts no more turns and takes no more messages."""
        return self._root.stopped

    @property
    def due(self) -> float | None:
        """The Unix time of its next timer."""
        return self._keeper.due

    @property
    def store_error(self) -> StoreError | None:
        return self._keeper.store_error

    # Before it is driven. These raise before anything has been stored or published.

    def begin(self, update: Mapping[str, Any] | None) -> None:
        """Route from `START`. `update` is a thread's later input."""
        try:
            self._keeper.accept(Start(update))
        except RunError as error:
            error.node = error.node or START
            self.explain(error)
            raise

    async def take_up(self, answers: Mapping[str, Any], *, release: bool) -> None:
        """Go on with the ledger's unfinished work. With `release`, turns held by `interrupt_before` go on too."""
        entries, waits = await self._judge(answers), self._keeper.waits
        signals = await self._inbox.take_new() if self._inbox and waits.has_receivers() else None
        self._keeper.accept(Continue(entries, release))
        if signals is not None:
            self._keeper.accept(signals)

    def preload(self, signals: Iterable[tuple[str, Any]]) -> None:
        """Give the run signals, each a name and a value, that come before its first turn."""
        self._keeper.accept(self._signal_message(signals))

    def hold_until(self, event: trio.Event) -> None:
        """Store and publish nothing until the event is set."""
        self._hold = event

    def discard(self) -> None:
        """Void the ledger's unfinished work."""
        self._keeper.accept(Discard())

    async def update_alone(self, update: Mapping[str, Any], node: str) -> Change:
        """Instead of driving the run, commit and store one update. If cancelled, it does both or neither."""
        reply = Reply()
        with self._refusing(node):
            self._keeper.accept(self._update_message(update, node), reply)
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):
            await self._keeper.serve()
            change: Change = await reply.wait()
        return change

    # Driving it.

    def drive(self) -> Awaitable[None]:
        """Run to the end. A failure is left for `result`. If this is cancelled, the run is stopped."""
        return self._drive() if self._journal is None else self._drive_under_lease(self._journal)

    @trio.lowlevel.enable_ki_protection
    async def _drive_under_lease(self, journal: Journal) -> None:
        # The caller may be trio's main task, where no shield would keep Ctrl-C out of a save.
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._drive, name="actorgraph keeper")
                try:
                    await journal.hold_lease(self._keeper.lose_store)
                finally:
                    self._root.stop()  # This is how the shielded keeper hears of a cancellation.

    @trio.lowlevel.enable_ki_protection
    async def _drive(self) -> None:
        """This task is the keeper's, and the turns' tasks are its children."""
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    try:
                        self._root.open(nursery)
                        self._keeper.start_watching()
                        await (trio.lowlevel.checkpoint_if_cancelled() if self._hold is None else self._hold.wait())
                        if self._journal is None:
                            await self._serve()
                        else:
                            with trio.CancelScope(shield=True):  # so that no write is left in doubt
                                await self._serve()
                    finally:
                        await self._keeper.drain()
        finally:
            try:
                await self._root.retire()
            finally:
                try:
                    await self._keeper.close()
                finally:
                    self._finish(self.store_error or self._root.error)

    async def _serve(self) -> None:
        """Serve until the run is idle. Go on after that only if a timer or a caller may give it more work."""
        keeper, root, settings = self._keeper, self._root, self._settings
        while True:
            await keeper.serve()
            paused = bool(root.ledger.turns)
            if paused and not root.stopped and self._waits_for_a_timer():
                await keeper.wait_for_mail()
                continue
            if root.stopped or self._left or not (settings.keep_alive or (paused and settings.open)):
                return
            await keeper.rest()
            if keeper.resting:
                self._set_result("paused" if paused else "done")
                if self._left or not settings.keep_alive:
                    self.feed.set_idle()
            if not (root.stopped or self._mailbox.messages):
                await keeper.wait_for_mail()

    def _waits_for_a_timer(self) -> bool:
        """With no thread to resume it, an idle run waits for its timers, unless it has something to ask its caller."""
        has_caller = self._settings.open and not self._left
        if self._journal is not None or self._settings.pauses_for_timers or self._keeper.due is None:
            return False
        return not (has_caller and self._keeper.waits.needs_a_caller())

    def _finish(self, error: Error | None) -> None:
        status = self._keeper.status
        result = self._set_result(status if status in ("done", "paused") else "cancelled")
        if isinstance(error, RunError):
            for failure in (error, *error.others):
                failure.state, failure.report = result.state, result.report
        self._finished = True
        self._keeper.announcer.run_finished(status, error)
        self.feed.set_idle(error)

    def _set_result(self, status: Any) -> Result:
        ledger, report = self._root.ledger, self._keeper.announcer.report()
        asked, due = ledger.questions(), self._keeper.due if status == "paused" else None
        self._result = Result(
            state=self.state, status=status, value=ledger.value, interrupts=asked, report=report, due=due
        )
        if self._has_result is not None:
            self._has_result.set()
            self._has_result = None
        return self._result

    # For the caller, while it runs.

    async def update(self, update: Mapping[str, Any], node: str) -> Change:
        await trio.lowlevel.checkpoint_if_cancelled()
        with self._refusing(node):
            change: Change = await self._request(self._update_message(update, node))
        return change

    async def send(self, node: str, payload: Any) -> None:
        require_node(self._root.program.plan, node)
        payload = freeze(payload, ("payload",), self.schema.max_nesting)
        await trio.lowlevel.checkpoint_if_cancelled()
        actor = None if self.is_stopping else self._root.actor(node)
        if actor is None or self.is_stopping:
            raise self._keeper.ended()
        await actor.sends.reserve()
        try:
            if self._left and self._settings.keep_alive:
                # Otherwise a sender that never pauses would keep the block from ending.
                raise self._keeper.ended()
            await self._request(StartTurn(node, payload))
        finally:
            actor.sends.unreserve()

    async def signal(self, name: str, value: Any) -> None:
        message = self._signal_message([(name, value)])
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._request(message)

    async def answer(self, answers: Mapping[str, Any], *, expire: bool = False, release: bool = False) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._request(Answer(await self._judge(answers), expire, release))

    async def skip_waits(self) -> None:
        """For a test: end every wait and question now, as if its time had come."""
        await self._request(SkipWaits())

    def waits(self) -> list[tuple[Address, Wait]]:
        return self._root.ledger.waits()

    def awaits_resume(self) -> bool:
        """Whether it has paused, or has a turn that waits only to be told that its question has expired."""
        return self.status == "paused" or any(map(has_expired, self._root.ledger.questions()))

    def cancel(self) -> None:
        self._keeper.cancel()

    def fail(self, error: RunError) -> None:
        self._root.fail(error)

    def leave(self) -> None:
        """No caller will send or answer any more, so the run ends once it is idle."""
        self._left = True
        self._mailbox.post(Leave())

    async def wait(self) -> Result:
        await trio.lowlevel.checkpoint()
        while not self._finished and (not self._keeper.resting or self.is_stopping):
            if self._has_result is None:
                self._has_result = trio.Event()
            await self._has_result.wait()
        return self.result()

    def result(self) -> Result:
        self.feed.raise_error()
        if self._result is None or not (self._finished or self._keeper.resting):
            raise BadCall("The run has no result yet. Read its changes to the end, or leave the block, first.")
        return self._result

    def explain(self, error: RunError) -> None:
        """Give an error the run's state and report, and the node that raised `SystemExit` or the like, if one did."""
        error.state, error.report = self.state, self._keeper.announcer.report()
        if path := self._root.exited_in:
            error.within, error.node = path[:-1], path[-1]

    def statistics(self) -> Statistics:
        root, scopes = self._root, list(self._root.all_scopes())
        queued = sum(len(actor.mailbox) for scope in scopes for actor in scope.actors.values())
        return Statistics(
            seq=root.seq,
            running=sum(len(scope.active) for scope in scopes) - queued,
            queued=queued,
            paused=root.ledger.count_waits(),
            joining=sum(scope.ledger.count_joins() for scope in scopes),
            finished=self._keeper.announcer.turns,
            subscribers=len(self.feed.subscribers),
            mailboxes={name: len(actor.mailbox) for name, actor in root.actors.items()},
        )

    def _request(self, message: Message) -> Awaitable[Any]:
        if self._mailbox.closed:
            raise self._keeper.ended()
        return self._mailbox.request(message)

    def _signal_message(self, signals: Iterable[tuple[str, Any]]) -> Signal:
        limit = self.schema.max_nesting
        return Signal(tuple((checked_signal_name(name), freeze(value, ("value",), limit)) for name, value in signals))

    def _update_message(self, update: Any, node: str) -> Update:
        if not isinstance(node, str):
            raise BadType(f"node names the writer and must be a str, not {node!r}.")
        return Update(detach(self.schema, update) if isinstance(update, Mapping) else update, node)

    @contextmanager
    def _refusing(self, node: str) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            error.node, error.state = node, self.state
            raise

    async def _judge(self, answers: Mapping[str, Any]) -> tuple[Answered, ...]:
        """The entries for these answers. Raises `AnswerError` if any one of them is unknown, used, late or invalid."""
        entries = []
        for asked, value in [(require_open(self._root.ledger.open_questions, id), v) for id, v in answers.items()]:
            rules = self._keeper.waits.rules_of(asked.question.id) or stored_rules(asked)
            rules = rules or rehearsed_rules(asked, await self._root.rehearse(asked.address))
            entries.append(rules.entry(asked.question, value))
        return tuple(entries)
