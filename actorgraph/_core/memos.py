"""What a turn finds again when it starts over: results of side effects, and questions with their answers."""

from typing import Any

import attrs

from actorgraph._core.entries import Address, Answered, Asked, Recorded


@attrs.frozen
class Memo:
    """A recorded result, or the answer to the `question` of that id, which had this `payload`."""

    value: Any
    payload: Any = None
    expired: bool = False
    question: str | None = None


class Memos:
    """The memos of a run and all its subgraphs.

    They are filed under the outermost turn and live until it commits, so that a subgraph that is retried from
    its start repeats no side effect.
    """

    __slots__ = ("asked", "open", "slots", "waiting")

    def __init__(self) -> None:
        self.slots: dict[int, dict[str, Memo]] = {}
        self.open: dict[str, Asked] = {}
        self.waiting: dict[int, dict[Address, str]] = {}
        self.asked = 0

    def is_waiting(self, address: Address) -> bool:
        return address in self.waiting.get(address[0], ())

    def record(self, entry: Recorded) -> None:
        self.slots.setdefault(entry.turn, {})[entry.slot] = Memo(entry.value)

    def ask(self, entry: Asked) -> None:
        self.asked += 1
        self.open[entry.question.id] = entry
        self.waiting.setdefault(entry.address[0], {})[entry.address] = entry.question.id
        # An answer to an earlier form of the question is spent.
        self.slots.setdefault(entry.address[0], {}).pop(entry.slot, None)

    def answer(self, entry: Answered) -> None:
        asked = self.open.pop(entry.id)
        del self.waiting[asked.address[0]][asked.address]
        self.slots[asked.address[0]][asked.slot] = Memo(entry.value, asked.payload, entry.expired, entry.id)

    def withdraw(self, address: Address) -> None:
        """Void the questions of a turn and of the turns inside it."""
        waiting = self.waiting.get(address[0], {})
        for inner in [inner for inner in waiting if inner[: len(address)] == address]:
            del self.open[waiting.pop(inner)]

    def forget(self, address: Address) -> None:
        """The turn is over."""
        self.withdraw(address)
        if len(address) == 1:
            self.slots.pop(address[0], None)
            self.waiting.pop(address[0], None)
