"""The signals of a thread or a run: those that nobody has read, and those that an unfinished turn has taken."""

from bisect import insort
from collections import deque
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import attrs

from actorgraph._core.entries import Address


@attrs.frozen
class Signal:
    """Signals are numbered in the order in which they came."""

    number: int
    name: str
    value: Any


@attrs.frozen
class TakenSignal:
    """A signal that the turn at `address` has recorded under `slot`."""

    address: Address
    slot: str
    signal: Signal


class Signals:
    """`unread` is by name, oldest first. `taken` is by outermost turn, since a signal is spent only when that commits.

    `count` is the last signal's number, and `inbox_read` the position up to which the thread's inbox is taken in.
    """

    __slots__ = ("count", "inbox_read", "taken", "unread")

    def __init__(self) -> None:
        self.unread: dict[str, deque[Signal]] = {}
        self.taken: dict[int, list[TakenSignal]] = {}
        self.count = self.inbox_read = 0

    def restore(self, unread: Iterable[Signal], taken: Iterable[TakenSignal], count: int, inbox_read: int) -> None:
        self.count, self.inbox_read = count, inbox_read
        for signal in unread:
            self.unread.setdefault(signal.name, deque()).append(signal)
        for each in taken:
            self.taken.setdefault(each.address[0], []).append(each)

    def count_unread(self) -> int:
        return sum(map(len, self.unread.values()))

    def add(self, name: str, value: Any) -> None:
        self.count += 1
        self.unread.setdefault(name, deque()).append(Signal(self.count, name, value))

    def take(self, address: Address, slot: str, name: str) -> Signal:
        signal = self.unread[name].popleft()
        if not self.unread[name]:
            del self.unread[name]
        self.taken.setdefault(address[0], []).append(TakenSignal(address, slot, signal))
        return signal

    def give_back(self, address: Address) -> list[str]:
        """Make unread again what a void turn, and the turns inside it, had taken. Returns their slots."""
        kept, slots = [], []
        for each in self.taken.pop(address[0], ()):
            if each.address[: len(address)] == address:
                insort(self.unread.setdefault(each.signal.name, deque()), each.signal, key=attrgetter("number"))
                slots.append(each.slot)
            else:
                kept.append(each)
        if kept:
            self.taken[address[0]] = kept
        return slots
