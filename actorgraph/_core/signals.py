"""The signals of a thread or a run.

A signal is *unread*, then perhaps *reserved* for a turn that has waited for it and is to start over, then *taken* once
`ctx.receive` has returned it. It is spent when the outermost turn around that call commits. It is unread again if its
turn is voided, or if the turn that it is reserved for ends or waits anew without taking it.
"""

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
    """A signal that the turn at `address` has taken under `slot`, or that is reserved for that slot."""

    address: Address
    slot: str
    signal: Signal


class Signals:
    """`unread` is by name, oldest first. `taken` is by outermost turn, and `reserved` by that turn and the slot.

    `count` is the last signal's number, and `inbox_read` the position up to which the thread's inbox is taken in.
    """

    __slots__ = ("count", "inbox_read", "reserved", "taken", "unread")

    def __init__(self) -> None:
        self.unread: dict[str, deque[Signal]] = {}
        self.reserved: dict[int, dict[str, TakenSignal]] = {}
        self.taken: dict[int, list[TakenSignal]] = {}
        self.count = self.inbox_read = 0

    def restore(
        self,
        unread: Iterable[Signal],
        reserved: Iterable[TakenSignal],
        taken: Iterable[TakenSignal],
        count: int,
        inbox_read: int,
    ) -> None:
        self.count, self.inbox_read = count, inbox_read
        for signal in unread:
            self.unread.setdefault(signal.name, deque()).append(signal)
        for each in reserved:
            self._reserve(each.address, each.slot, each.signal)
        for each in taken:
            self.taken.setdefault(each.address[0], []).append(each)

    def count_unread(self) -> int:
        return sum(map(len, self.unread.values()))

    def all_reserved(self) -> list[TakenSignal]:
        return [each for found in self.reserved.values() for each in found.values()]

    def add(self, name: str, value: Any) -> None:
        self.count += 1
        self.unread.setdefault(name, deque()).append(Signal(self.count, name, value))

    def reserve(self, address: Address, slot: str, name: str) -> None:
        self._reserve(address, slot, self._pop_unread(name))

    def can_take(self, address: Address, slot: str, name: str) -> bool:
        return name in self.unread or slot in self.reserved.get(address[0], ())

    def take(self, address: Address, slot: str, name: str) -> Signal:
        reserved = self.reserved.get(address[0], {}).pop(slot, None)
        signal = self._pop_unread(name) if reserved is None else reserved.signal
        self.taken.setdefault(address[0], []).append(TakenSignal(address, slot, signal))
        return signal

    def reserve_again(self, address: Address) -> list[str]:
        """The graph at `address` starts afresh. Reserve the signals of its turns, and return the slots of those taken.

        The new turns find them by slot. They are filed under `address`, since those turns may get other ids.
        """
        taken, reserved = self._pop_taken(address, own=False), self.reserved.get(address[0], {}).values()
        for each in [*taken, *(each for each in reserved if _is_within(each, address))]:
            self._reserve(address, each.slot, each.signal)
        return [each.slot for each in taken]

    def release(self, address: Address) -> None:
        """Make unread again what is reserved for a turn, and for the turns inside it."""
        if (reserved := self.reserved.get(address[0])) is not None:
            for each in [each for each in reserved.values() if _is_within(each, address)]:
                self._put_back(reserved.pop(each.slot).signal)
            if not reserved:
                del self.reserved[address[0]]

    def give_back(self, address: Address) -> list[str]:
        """Make unread again what a void turn, and the turns inside it, had taken. Returns their slots."""
        taken = self._pop_taken(address, own=True)
        for each in taken:
            self._put_back(each.signal)
        return [each.slot for each in taken]

    def spend(self, turn: int) -> None:
        """This outermost turn is over."""
        self.taken.pop(turn, None)

    def _reserve(self, address: Address, slot: str, signal: Signal) -> None:
        self.reserved.setdefault(address[0], {})[slot] = TakenSignal(address, slot, signal)

    def _pop_unread(self, name: str) -> Signal:
        signal = self.unread[name].popleft()
        if not self.unread[name]:
            del self.unread[name]
        return signal

    def _put_back(self, signal: Signal) -> None:
        insort(self.unread.setdefault(signal.name, deque()), signal, key=attrgetter("number"))

    def _pop_taken(self, address: Address, *, own: bool) -> list[TakenSignal]:
        """Remove what the turns inside `address` have taken, and with `own` what the turn there has."""
        found = []
        for each in self.taken.pop(address[0], ()):
            if _is_within(each, address) and (own or each.address != address):
                found.append(each)
            else:
                self.taken.setdefault(address[0], []).append(each)
        return found


def _is_within(each: TakenSignal, address: Address) -> bool:
    return each.address[: len(address)] == address
