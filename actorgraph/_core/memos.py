"""What a turn finds again when it starts over, and what it waits for meanwhile: an answer, a time or a signal."""

from typing import Any

import attrs

from actorgraph._core.entries import (
    Address,
    Answered,
    Asked,
    Forked,
    InboxRead,
    MemoEntry,
    Nested,
    Recorded,
    Signalled,
    Taken,
    Waiting,
    Woken,
)
from actorgraph._core.nested import NestedRuns
from actorgraph._core.signals import Signals


@attrs.frozen
class Memo:
    """A recorded result, or the answer to the `question` of that id, which had this `payload`.

    It is `expired` if the time was up first.
    """

    value: Any
    payload: Any = None
    expired: bool = False
    question: str | None = None


def deadline_slot(slot: str) -> str:
    """Where the deadline of a `ctx.sleep` or `ctx.receive` is kept. That memo is `expired` once the time has come."""
    return f"{slot}@"


class Memos:
    """The memos of a run and all its subgraphs.

    They are filed under the outermost turn and live until it commits, so that a subgraph that is retried from
    its start repeats no side effect. `open` has the questions by id, `waiting` what each paused turn waits for, and
    `receivers` the waits for each signal, oldest first.
    """

    __slots__ = ("_signals", "asked", "nested", "open", "receivers", "slots", "waiting")

    def __init__(self) -> None:
        self.slots: dict[int, dict[str, Memo]] = {}
        self.open: dict[str, Asked] = {}
        self.waiting: dict[int, dict[Address, Asked | Waiting]] = {}
        self.receivers: dict[str, dict[Address, Waiting]] = {}
        self.asked = 0
        self.nested: NestedRuns | None = None
        self._signals: Signals | None = None

    @property
    def signals(self) -> Signals:
        if self._signals is None:
            self._signals = Signals()
        return self._signals

    def wait_of(self, address: Address) -> Asked | Waiting | None:
        return self.waiting[address[0]].get(address) if address[0] in self.waiting else None

    def apply(self, entry: MemoEntry) -> None:
        match entry:
            case Recorded(turn, slot, value):
                self.slots.setdefault(turn, {})[slot] = Memo(value)
            case Asked():
                self.asked += 1
                self.open[entry.question.id] = entry
                # An answer to an earlier form of the question is spent.
                self._begin_wait(entry).pop(entry.slot, None)
            case Answered(id, value, expired):
                asked = self.open[id]
                self._end_wait(asked)[asked.slot] = Memo(value, asked.payload, expired, id)
            case Waiting():
                self._begin_wait(entry)[deadline_slot(entry.slot)] = Memo(entry.due)
                if entry.for_signal:
                    self.receivers.setdefault(entry.name, {})[entry.address] = entry
            case Woken(address):
                wait: Any = self.waiting[address[0]][address]
                self._end_wait(wait)[deadline_slot(wait.slot)] = Memo(wait.due, expired=True)
            case Signalled(name, value):
                self.signals.add(name, value)
            case Taken(address, slot, name):
                if (receiver := self.wait_of(address)) is not None:
                    self._end_wait(receiver)
                self.slots.setdefault(address[0], {})[slot] = Memo(self.signals.take(address, slot, name).value)
            case InboxRead(position):
                self.signals.inbox_read = position
            case Nested():
                self.slots.setdefault(entry.caller[0], {})
                self.nested = self.nested or NestedRuns()
                self.nested.add(entry)
            case Forked():
                self._signals = None

    def withdraw(self, address: Address) -> None:
        """Void the questions and waits of a turn and of the turns inside it, and their unfinished nested runs."""
        waiting = self.waiting.get(address[0], {})
        for inner in [inner for inner in waiting if inner[: len(address)] == address]:
            self._end_wait(waiting[inner])
        for run in () if self.nested is None else self.nested.within(address):
            if run.ledger is not None and not run.is_finished():
                self.withdraw((run.id,))
                run.bind(None, None, None)

    def forget(self, address: Address, *, voided: bool) -> None:
        """The turn is over. If it is `voided`, the signals that it took go back."""
        self.withdraw(address)
        if self.nested is not None and (voided or len(address) == 1):
            for run in self.nested.within(address):
                self.forget((run.id,), voided=voided)
                self.nested.remove(run)
        if self._signals is not None:
            for slot in self._signals.give_back(address) if voided else ():
                del self.slots[address[0]][slot]
            if len(address) == 1:
                self._signals.taken.pop(address[0], None)
        if len(address) == 1:
            self.slots.pop(address[0], None)
            self.waiting.pop(address[0], None)

    def _begin_wait(self, wait: Asked | Waiting) -> dict[str, Memo]:
        """Returns the memos of its outermost turn, as `_end_wait` does."""
        self.waiting.setdefault(wait.address[0], {})[wait.address] = wait
        return self.slots.setdefault(wait.address[0], {})

    def _end_wait(self, wait: Asked | Waiting) -> dict[str, Memo]:
        del self.waiting[wait.address[0]][wait.address]
        if isinstance(wait, Asked):
            del self.open[wait.question.id]
        elif wait.for_signal:
            del self.receivers[wait.name][wait.address]
            if not self.receivers[wait.name]:
                del self.receivers[wait.name]
        return self.slots[wait.address[0]]
