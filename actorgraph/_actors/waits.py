"""The keeper's decisions about turns that wait: for an answer, a time or a signal."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import trio

from actorgraph._actors.alarms import Alarms, Deadline
from actorgraph._actors.inbox import InboxReader
from actorgraph._actors.mailbox import Mailbox
from actorgraph._actors.messages import Due, Message, Signal
from actorgraph._actors.questions import Ask, Rules, closing_entries
from actorgraph._actors.storage import Rest
from actorgraph._core.core import Core, Decision
from actorgraph._core.entries import (
    Address,
    Answered,
    Asked,
    InboxRead,
    Recorded,
    Reserved,
    Signalled,
    Taken,
    Waiting,
    Woken,
)
from actorgraph._core.timers import QuorumDeadline, Timer, due_of, is_pending, timers_of
from actorgraph._errors import AnswerError, BadCall, RunEnded, StoreError, ValidationError

MOST_UNREAD_SIGNALS = 10_000


@attrs.define
class Wakes:
    """The turns that may start again, and what each quorum whose time was up has led to in its graph."""

    turns: list[Address] = attrs.Factory(list)
    quorums: list[tuple[Address, Decision]] = attrs.Factory(list)

    def __bool__(self) -> bool:
        return bool(self.turns or self.quorums)


class Waits:
    """Part of the keeper: only it calls the methods that decide. Two tasks watch the clock and the thread's inbox.

    It is made when a run first needs it. `on_lost` is told if the inbox cannot be read.
    """

    def __init__(
        self, core: Core, mailbox: Mailbox[Message], inbox: InboxReader | None, on_lost: Callable[[StoreError], None]
    ) -> None:
        self._core, self._memos, self._mailbox, self._inbox = core, core.ledger.memos, mailbox, inbox
        self._on_lost = on_lost
        self._rules: dict[str, Rules] = {}
        self._overdue: dict[int, list[QuorumDeadline]] = {}
        self._alarms = Alarms(partial(is_pending, core.ledger), partial(mailbox.post, Due()))
        self._watching = trio.CancelScope()
        self._receiver_came = trio.Event()

    # Deciding.

    def begin(self, core: Core, ask: Ask, salt: str) -> Ask:
        """Note what a turn of `core` waits for. A question gets its id here."""
        if isinstance(entry := ask.entry, Asked):
            entry, still_open = core.ask(entry, salt), self._memos.open
            if len(self._rules) > 2 * len(still_open):
                self._rules = {id: rules for id, rules in self._rules.items() if id in still_open}
            self._rules[entry.question.id] = ask.rules
        else:
            core.note(entry)
            if entry.for_signal:
                self._receiver_came.set()
        if ask.deadline is not None:
            self._alarms.add(entry, ask.deadline)
        return attrs.evolve(ask, entry=entry)

    def watch_quorums(self, decision: Decision) -> None:
        for timer, seconds in decision.deadlines:
            self._alarms.add(timer, Deadline(timer.due, trio.current_time() + seconds))

    def take_up(self) -> None:
        """Watch the timers of a ledger that was loaded."""
        for timer in timers_of(self._core.ledger):
            self._alarms.add(timer, Deadline.at(due_of(timer) or 0))
        self._mailbox.post(Due())

    def close_questions(self, answers: Sequence[Answered], *, expire: bool, release: bool) -> Wakes:
        entries = closing_entries(self._memos.open, answers, expire=expire, release=release)
        addresses = [self._memos.open[entry.id].address for entry in entries]
        try:
            self._core.note(*entries)
        except ValidationError as error:
            raise AnswerError(f"The answer cannot be stored, so the question is still open. {error}") from None
        return Wakes(addresses)

    def end_due_waits(self) -> Wakes:
        wakes = Wakes()
        while (timer := self._alarms.pop_due()) is not None:
            self._time_out(timer, wakes)
        wakes.turns += self.hand_out_signals().turns
        return wakes

    def skip_all(self) -> Wakes:
        wakes = Wakes()
        for wait in [wait for waits in self._memos.waiting.values() for wait in waits.values()]:
            self._time_out(wait, wakes)
        return wakes

    def _time_out(self, timer: Timer, wakes: Wakes) -> None:
        if isinstance(timer, QuorumDeadline):
            if (core := self._core.at(timer.address)) is None:
                self._wake_to_bind(timer, wakes)
                return
            wakes.quorums.append((timer.address, decision := core.time_out(timer.epoch, timer.spot)))
            self.watch_quorums(decision)
        else:
            self._core.note(
                Woken(timer.address) if isinstance(timer, Waiting) else Answered(timer.question.id, None, True)
            )
            wakes.turns.append(timer.address)

    def _wake_to_bind(self, timer: QuorumDeadline, wakes: Wakes) -> None:
        """The quorum is in a nested run that is unbound, so its time is up only once the caller has named the graph."""
        run: Any = self._core.ledger.nested_run(timer.address[0])
        self._overdue.setdefault(run.id, []).append(timer)
        if isinstance(wait := self._memos.wait_of(run.caller), Waiting) and wait.runs:
            self._core.note(Woken(run.caller))
            wakes.turns.append(run.caller)

    def bound(self, id: int) -> None:
        """The nested run of this id has its graph."""
        for timer in self._overdue.pop(id, ()):
            self._alarms.add(timer, Deadline.after(0))
            self._mailbox.post(Due())

    def add_signals(self, message: Signal) -> Wakes:
        entries = [Signalled(name, value) for name, value in message.signals]
        if message.inbox_read is not None:
            self._core.note(*entries, InboxRead(message.inbox_read))
        elif self._is_full() and not all(name in self._memos.receivers for name, _ in message.signals):
            raise BadCall(
                f"The run holds {MOST_UNREAD_SIGNALS:,} unread signals, which is the limit. Check that a node "
                "receives each name that is sent."
            )
        else:
            self._core.note(*entries)
        return self.hand_out_signals()

    def _is_full(self) -> bool:
        return self._memos.signals.count_unread() >= MOST_UNREAD_SIGNALS

    def hand_out_signals(self) -> Wakes:
        """Reserve each unread signal for the turn that has waited longest for its name."""
        wakes, receivers = Wakes(), self._memos.receivers
        for name in self._memos.awaited_and_unread():
            while name in receivers and name in self._memos.signals.unread:
                wait = next(iter(receivers[name].values()))
                self._core.note(Reserved(wait.address))
                wakes.turns.append(wait.address)
        return wakes

    def receive(self, address: Address, slot: str, name: str, *, or_miss: bool) -> None:
        """Record the oldest signal of a name for a running turn. If there is none, record that only with `or_miss`."""
        if self._memos.signals.can_take(address, slot, name):
            self._core.note(Taken(address, slot, name))
        elif or_miss:
            self._core.note(Recorded(address[0], missed_slot(slot), None))

    # Asking.

    def rules_of(self, question: str) -> Rules | None:
        """What an answer must pass, if the question was asked in this run."""
        return self._rules.get(question)

    def due(self) -> float | None:
        """The Unix time at which the run next goes on by itself."""
        timer = self._alarms.soonest()
        return None if timer is None else due_of(timer)

    def needs_a_caller(self) -> bool:
        """Whether a question is open, or a turn waits for a signal with no timeout."""
        receivers = (wait for waits in self._memos.receivers.values() for wait in waits.values())
        return bool(self._memos.open) or any(wait.due is None for wait in receivers)

    def rest(self) -> Rest:
        return Rest(self.due(), tuple(sorted(self._memos.receivers)))

    # Watching.

    async def watch(self) -> None:
        """Tell the keeper of timers that are due and of signals that are stored, until `stop`."""
        with self._watching:
            async with trio.open_nursery() as nursery:
                if self._inbox is not None:
                    nursery.start_soon(self._watch_inbox, self._inbox, name="actorgraph inbox")
                await self._alarms.run()

    def stop(self) -> None:
        self._watching.cancel()

    def check_signals(self) -> None:
        """Have signals handed out that went back, or that came between a turn's last look and the start of its wait."""
        if self._memos.awaited_and_unread():
            self._mailbox.post(Due())

    def has_receivers(self) -> bool:
        return bool(self._memos.receivers)

    async def _watch_inbox(self, inbox: InboxReader) -> None:
        try:
            while True:
                while not self._memos.receivers:
                    self._receiver_came = trio.Event()
                    await self._receiver_came.wait()
                await inbox.wait_and_read()
        except StoreError as error:
            self._on_lost(error)
        except RunEnded:
            pass


def missed_slot(slot: str) -> str:
    """Where it is recorded that a `ctx.receive` found no signal."""
    return f"{slot}!"
