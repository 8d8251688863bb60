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
    Reserved,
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
    `receivers` the waits for each signal, oldest first. `waiting_in` has, by a graph's address, the ids of its turns
    that wait, except those that wait for nested runs.
    """

    __slots__ = ("_signals", "asked", "nested", "open", "receivers", "slots", "waiting", "waiting_in")

    def __init__(self) -> None:
        self.slots: dict[int, dict[str, Memo]] = {}
        self.open: dict[str, Asked] = {}
        self.waiting: dict[int, dict[Address, Asked | Waiting]] = {}
        self.receivers: dict[str, dict[Address, Waiting]] = {}
        self.waiting_in: dict[Address, set[int]] = {}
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
            case Reserved(address):
                self._end_wait(wait := self.waiting[address[0]][address])
                self.signals.reserve(address, wait.slot, wait.name)
            case Taken(address, slot, name):
                self.slots.setdefault(address[0], {})[slot] = Memo(self.signals.take(address, slot, name).value)
            case InboxRead(position):
                self.signals.inbox_read = position
            case Nested():
                self.slots.setdefault(entry.caller[0], {})
                self.nested = self.nested or NestedRuns()
                self.nested.add(entry)
            case Forked():
                self._signals = None

    def awaited_and_unread(self) -> list[str]:
        """The names that have both a turn that waits for a signal, and a signal."""
        return sorted(self.receivers.keys() & self.signals.unread.keys()) if self.receivers else []

    def start_afresh(self, address: Address) -> None:
        """The graph at `address` drops its work, and starts again. Its new turns will get the same signals."""
        self.withdraw(address, has_child=True)
        for slot in () if self._signals is None else self._signals.reserve_again(address):
            del self.slots[address[0]][slot]

    def withdraw(self, address: Address, *, has_child: bool) -> None:
        """Void the questions and waits of a turn and of the turns inside it, and their unfinished nested runs."""
        waiting = self.waiting.get(address[0], {})
        for inner in [inner for inner in waiting if inner[: len(address)] == address] if has_child else [address]:
            if inner in waiting:
                self._end_wait(waiting[inner])
        for run in () if self.nested is None else self.nested.within(address):
            if run.ledger is not None and not run.is_finished():
                self.start_afresh((run.id,))
                run.bind(None, None, None)

    def forget(self, address: Address, *, voided: bool, has_child: bool = True) -> None:
        """The turn is over. If it is `voided`, the signals that it took go back."""
        self.withdraw(address, has_child=has_child)
        if self.nested is not None and (voided or len(address) == 1):
            for run in self.nested.within(address):
                self.forget((run.id,), voided=voided)
                self.nested.remove(run)
        if self._signals is not None:
            self._signals.release(address)
            for slot in self._signals.give_back(address) if voided else ():
                del self.slots[address[0]][slot]
            if len(address) == 1:
                self._signals.spend(address[0])
        if len(address) == 1:
            self.slots.pop(address[0], None)
            self.waiting.pop(address[0], None)

    def _begin_wait(self, wait: Asked | Waiting) -> dict[str, Memo]:
        """Returns the memos of its outermost turn, as `_end_wait` does."""
        if self._signals is not None:
            self._signals.release(wait.address)
        self.waiting.setdefault(wait.address[0], {})[wait.address] = wait
        if isinstance(wait, Asked) or not wait.runs:
            self.waiting_in.setdefault(wait.address[:-1], set()).add(wait.address[-1])
        return self.slots.setdefault(wait.address[0], {})

    def _end_wait(self, wait: Asked | Waiting) -> dict[str, Memo]:
        del self.waiting[wait.address[0]][wait.address]
        if (ids := self.waiting_in.get(wait.address[:-1])) is not None:
            ids.discard(wait.address[-1])
            if not ids:
                del self.waiting_in[wait.address[:-1]]
        if isinstance(wait, Asked):
            del self.open[wait.question.id]
        elif wait.for_signal:
            del self.receivers[wait.name][wait.address]
            if not self.receivers[wait.name]:
                del self.receivers[wait.name]
        return self.slots[wait.address[0]]
