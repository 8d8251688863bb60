"""The keeper: the actor that owns the state of a run, and the only code that changes it.

It takes all the messages in its mailbox as one batch, and each batch goes through three steps:

1. **Decide.** The core works out what each message does, and changes the ledger. A message that it refuses changes
   nothing. On a thread, the journal is given an entry for each change.
2. **Save.** The journal writes the batch's entries to the store, all in one write.
3. **Publish.** The new state becomes visible, subscribers get the change, and the next turns go to their nodes.
   `publisher.py` has this step.

So nobody sees a commit, and no turn follows from it, before it is stored.

The keeper's own task does this, with one shortcut. If there is nothing to save, nobody is watching, and the run's only
turn ends while the keeper sleeps, that turn's task handles the message as a batch of one: see `_handle_alone`.
"""

import math
from typing import Any

import trio

from actorgraph._actors import binding
from actorgraph._actors.announcer import Announcer
from actorgraph._actors.events import RunStatus, describe
from actorgraph._actors.feed import Feed
from actorgraph._actors.inbox import InboxReader
from actorgraph._actors.mailbox import Mailbox, Reply, Request
from actorgraph._actors.messages import (
    Answer,
    AttemptFailed,
    CommitLive,
    Continue,
    Discard,
    Due,
    Ending,
    EnterNested,
    EnterSubgraph,
    FromOutside,
    FromTurn,
    Leave,
    Message,
    Read,
    Receive,
    Record,
    Signal,
    SkipWaits,
    Start,
    StartTurn,
    TurnEnded,
    Update,
)
from actorgraph._actors.publisher import Publisher, status_and_error
from actorgraph._actors.questions import Ask
from actorgraph._actors.scope import Scope
from actorgraph._actors.settings import Settings
from actorgraph._actors.storage import Journal, Rest
from actorgraph._actors.waits import Waits, Wakes
from actorgraph._core.commands import Outcome
from actorgraph._core.core import Core, Decision
from actorgraph._core.entries import Recorded
from actorgraph._errors import Error, RunEnded, RunError, StoreError
from actorgraph._plan.plan import END

Mail = Message | Request[Message]

_SKIPPED = object()


class StateKeeper:
    """Handles the messages of one run, subgraphs included. `root` is the outermost graph's scope.

    It is `resting` from the moment that the run is found idle until a message changes something. It is `broken` once a
    batch is left half done, as when a reducer calls `sys.exit`. The ledger is then ahead of the journal, so nothing
    more may be decided or stored.
    """

    def __init__(
        self,
        root: Scope,
        core: Core,
        mailbox: Mailbox[Message],
        feed: Feed,
        journal: Journal | None,
        inbox: InboxReader | None,
        settings: Settings,
    ) -> None:
        self._root, self._core = root, core
        self.status: RunStatus = "running"
        self.store_error: StoreError | None = None
        self.cancelled = self.resting = self.broken = False
        self.announcer = Announcer(feed, root.location, settings.report_size)
        self._mailbox, self._feed, self._journal, self._settings = mailbox, feed, journal, settings
        self._batch: list[Mail] = []
        self._decided: list[tuple[Mail, Any]] = []
        self._raised_alone: BaseException | None = None
        self._inbox = inbox
        self._waits: Waits | None = None
        self._publisher = Publisher(root, feed, self.announcer, settings.on_start)

    @property
    def waits(self) -> Waits:
        if self._waits is None:
            self._waits = Waits(self._core, self._mailbox, self._inbox, self.lose_store)
            self.start_watching()
        return self._waits

    @property
    def due(self) -> float | None:
        """The Unix time at which the run next goes on by itself."""
        return None if self._waits is None else self._waits.due()

    def start_watching(self) -> None:
        """Start the task that watches timers and the inbox. Does nothing until the run is driven and needs `waits`."""
        if self._waits is not None and self._root.nursery is not None and not self._root.stopped:
            self._root.nursery.start_soon(self._waits.watch, name="actorgraph timers")

    def accept(self, message: FromOutside, reply: Reply | None = None) -> None:
        """Decide a message before `serve` is running, so that a refusal comes before anything has happened."""
        self._decided.append((message if reply is None else Request(message, reply), self._decide(message)))

    async def serve(self) -> None:
        """Handle batches until no turn is active and no message waits. It can be cancelled only between batches."""
        root, mailbox, feed = self._root, self._mailbox, self._feed
        while True:
            self._batch = batch = mailbox.take_all()
            if self._journal is None:
                # With nothing to save, each message is published at once, so a wide batch does not hold all its states.
                while self._decided:
                    self._publish_mail(*self._decided.pop(0))
                for mail in batch:
                    if type(mail) is TurnEnded:
                        self._publisher.publish_turn(mail, self._decide_turn(mail))
                    else:
                        self._publish_mail(mail, self._decide_mail(mail))
            else:
                self._decided += [(mail, self._decide_mail(mail)) for mail in batch]
                await self._save_and_publish(self._journal)
            self._end_batch()
            if feed.overfull:
                await feed.let_readers_catch_up()
            if not mailbox.messages:
                if not root.active:
                    return
                await (self._sleep_offering_handler() if self._journal is None else self.wait_for_mail())

    def _end_batch(self) -> None:
        if self._publisher.subgraphs_to_check:
            self._publisher.stop_idle_subgraphs()
        if self._waits is not None and not self._root.stopped:
            self._waits.check_signals()
        if self._feed.wants_changes:
            self._feed.end_burst(len(self._batch))
        self._batch.clear()

    async def _sleep_offering_handler(self) -> None:
        self._mailbox.handler = self._handle_alone
        try:
            await self._mailbox.sleep()
        finally:
            self._mailbox.handler = None
            if self._raised_alone is not None:
                raise self._raised_alone

    def _handle_alone(self, message: TurnEnded) -> None:
        """Handle a batch of one in the sender's task, and wake the keeper's own only for what needs a task."""
        self._batch.append(message)
        try:
            self._publisher.publish_turn(message, self._decide_turn(message))
            self._end_batch()
        except BaseException as error:  # such as a reducer's `sys.exit`, which is no fault of the sender's
            self._raised_alone = error
        if self._batch or self._feed.overfull or not self._root.active:
            self._mailbox.wake()

    async def wait_for_mail(self) -> None:
        """Sleep until a message comes, the run is stopped, or a save is due."""
        deadline = math.inf if self._journal is None else self._journal.deadline
        if deadline == math.inf:
            await self._mailbox.sleep()
        else:
            with trio.move_on_at(deadline):
                await self._mailbox.sleep()

    # Step 1: decide.

    def _decide(self, message: Message) -> Any:
        """Change the ledger as the message asks, and return what `_publish` needs. Raises to refuse the message."""
        core = self._core
        match message:
            case TurnEnded():
                ending = self._decide_turn(message)
                if self._journal is not None:
                    path = self._root.at(message.address).location.path
                    self._journal.log_turn(path, message, *status_and_error(message, ending))
                return ending
            case AttemptFailed():
                assert self._journal is not None
                self._journal.log_attempt(message)
                return None
            case Record() | Read() | CommitLive() | Receive() | EnterSubgraph() | EnterNested():
                return self._decide_call(message)
            case Start(update):
                return self._watching_quorums(core.start(update))
            case Continue(answers, release):
                self.waits.close_questions(answers, expire=True, release=release)
                self.waits.take_up()
                return self._watching_quorums(core.resume())
            case Answer(answers, expire, release):
                release = release and self.status == "paused"
                return self._woken(self.waits.close_questions(answers, expire=expire, release=release))
            case Signal():
                return self._woken(self.waits.add_signals(message))
            case Due():
                return None if self._root.stopped else self._woken(self.waits.end_due_waits())
            case SkipWaits():
                return self._woken(self.waits.skip_all())
            case Update(update, node):
                decision, self.resting = core.update(update, node), False
                return decision
            case StartTurn(node, payload):
                decision = self._watching_quorums(core.send(node, payload))
                self._mark_running()
                return decision
            case Discard():
                return core.clear()
            case Leave():
                return None

    def _decide_call(self, message: FromTurn) -> Any:
        """As `_decide`, for what a running turn asks."""
        core = self._core
        match message:
            case Record(address, turn, slot, value):
                return core.of_turn(address, turn).note(Recorded((*address, turn.id)[0], slot, value))
            case Read(address, turn):
                return core.read(address, turn), core.of_turn(address, turn).ledger.seq
            case CommitLive(address, turn, slot, update):
                decision = core.of_turn(address, turn).commit_live(turn, slot, update, self._root.location.redact)
                return decision, decision.refusal or core.recall_commit(address, turn, slot)
            case Receive(address, turn, slot, name, or_miss):
                core.of_turn(address, turn)
                return self.waits.receive((*address, turn.id), slot, name, or_miss=or_miss)
            case EnterSubgraph(address, turn, state, seen):
                ledger, first = core.of_turn(address, turn).enter(turn, state, seen)
                return ledger, self._watching_quorums(first)
            case EnterNested():
                ledger, first = binding.enter(core, self._journal, message)
                self.waits.bound(ledger.address[0])
                return ledger, self._watching_quorums(first)

    def _decide_mail(self, mail: Mail) -> Any:
        """As `_decide`. A request that is refused gets its reply at once, and has `_SKIPPED` as its decision."""
        if not isinstance(mail, Request):
            return self._decide(mail)
        from_turn = isinstance(mail.message, FromTurn)
        if self.store_error is not None or (self._root.stopped and not from_turn):
            mail.reply.refuse(self.ended())
        elif from_turn or not mail.reply.abandoned:
            try:
                return self._decide(mail.message)
            except Exception as error:
                mail.reply.refuse(error)
        return _SKIPPED

    def _decide_turn(self, message: TurnEnded) -> Decision | Ending:
        """Commit the turn, or note its question, or fail its graph. A turn that is void counts as cancelled."""
        ending, turn, address = message.ending, message.turn, message.address
        core = self._core.at(address) if address else self._core
        if core is None or turn.id not in core.ledger.turns or self.store_error:
            return None
        if self.cancelled:
            return None if address else self._decide_kept(message)
        try:
            if type(ending) is Outcome:
                decision = core.commit(turn, ending, message.seen)
                return self._watching_quorums(decision) if decision.deadlines else decision
            if isinstance(ending, Ask):
                return self.waits.begin(core, ending, self._root.location.salt)
        except RunError as error:
            ending = error
        if isinstance(ending, RunError):
            ending.node = ending.node or turn.node
            self._root.at(address).fail(ending)
        return ending

    def _decide_kept(self, message: TurnEnded) -> Decision | Ending:
        """The run is cancelled. Commit what the turn's `on_cancel` gave, and follow no edge.

        If the node returned just before the cancel, its `on_cancel` was not called, and its own update is kept.
        """
        outcome, turn = message.kept, message.turn
        if type(message.ending) is Outcome and self._root.program.nodes[turn.node].keeps_on_cancel:
            outcome = message.ending
        try:
            return outcome and self._core.commit(turn, outcome._replace(goto=END, value=None), message.seen)
        except RunError as error:
            error.node = error.node or turn.node
            self._root.fail(error)
            return error

    def _watching_quorums(self, decision: Decision) -> Decision:
        """Watch the deadlines of the quorums that a decision has opened."""
        if decision.deadlines:
            self.waits.watch_quorums(decision)
        return decision

    def _woken(self, wakes: Wakes) -> Wakes:
        if wakes:
            self._mark_running()
        return wakes

    def _mark_running(self) -> None:
        """Mark the run as running, since a message has given it work."""
        if self.status != "running" and self._journal is not None:
            self._journal.set_status("running")
        self.status, self.resting = "running", False
        self._feed.set_busy()

    # Step 2: save.

    async def _save_and_publish(self, journal: Journal) -> None:
        if not journal.is_due() or await self._save(journal):
            for mail, decision in self._decided:
                self._publish_mail(mail, decision)
        else:
            # The store refused the batch, so none of it happened.
            for mail, _ in self._decided:
                if isinstance(mail, TurnEnded):
                    self._publisher.publish_turn(mail, None)
                elif isinstance(mail, Request) and self.store_error is not None:
                    mail.reply.refuse(self.store_error)
        self._decided = []

    async def _save(self, journal: Journal, last: bool = False) -> bool:
        """Write what has been logged. If the store refuses, the run fails. Only call it under a shield."""
        if self.store_error is None:
            try:
                await journal.save(last=last)
            except StoreError as error:
                self.lose_store(error)
            except BaseException:
                self.broken = True
                raise
        return self.store_error is None

    async def _save_shielded(self, journal: Journal, last: bool = False) -> bool:
        with trio.CancelScope(shield=True):
            await self._save(journal, last)
        return self.store_error is None

    # Step 3: publish.

    def _publish_mail(self, mail: Mail, decision: Any) -> None:
        if not isinstance(mail, Request):
            self._publisher.publish(mail, decision)
        elif decision is not _SKIPPED:
            mail.reply.give(self._publisher.publish(mail.message, decision))

    # Resting and ending.

    async def rest(self) -> None:
        """The run is idle, and stays open for its caller. If turns are waiting, store and announce the pause."""
        if self._core.ledger.turns and self.status == "running":
            self.status = "paused"
            if self._journal is not None:
                self._journal.set_status("paused", None, self.waits.rest())
                if not await self._save(self._journal):
                    return
            self.announcer.run_finished("paused")
        self.resting = True

    def cancel(self) -> None:
        if not self._root.stopped:
            self.cancelled = True
            self._root.cancel_run()

    def lose_store(self, error: StoreError) -> None:
        self.store_error = self.store_error or error
        self._root.stop()

    def ended(self) -> Error:
        """The error for a message that comes too late."""
        cause = self.store_error or self._root.error
        how = "has failed" if cause else "was cancelled" if self.cancelled else "is over"
        could_stay = how == "is over" and not self._settings.keep_alive
        hint = " Pass keep_alive=True to keep an idle run open." if could_stay else ""
        error = RunEnded(f"The run {how}, and takes no more messages.{hint}")
        error.__cause__ = cause
        return error

    async def drain(self) -> None:
        """Stop the run, handle the ends of its last turns, and refuse all requests from then on."""
        try:
            self._root.stop()
            if self._waits is not None:
                self._waits.stop()
            if (self._root.active or self._mailbox.messages or self._decided) and not (self.broken or self._batch):
                with trio.CancelScope(shield=True):
                    await self.serve()
        finally:
            self.broken = self.broken or bool(self._batch)
            self._mailbox.close(self.ended, self._batch)

    async def close(self) -> None:
        """Every turn has ended: work out the run's last status, store it, and give up the thread."""
        root, journal = self._root, self._journal
        discarded = self._decide(Discard()) if self.cancelled and not self.broken else None
        if discarded is not None and discarded.others and (journal is None or await self._save_shielded(journal)):
            self._publisher.publish(Discard(), discarded)
        ending: RunStatus = "cancelled" if self.cancelled else self._core.ledger.resting_status()
        self.status = "stopped" if self.broken else ending
        try:
            root.finish("failed" if self.store_error else self.status)
            if root.error is not None and not self.cancelled:
                self.status = "failed"
            if journal is not None and not self.broken:
                rest = self.waits.rest() if self.status == "paused" else Rest()
                journal.set_status(self.status, describe(root.error, journal.redact), rest)
                await self._save_shielded(journal, last=True)
        finally:
            try:
                if journal is not None:
                    await journal.release()
            finally:
                if self.store_error is not None:
                    self.status = "failed"
