"""The stored record of turns: what a journal says of its runs, besides the entries that move the ledger.

A turn that commits has its facts in the line of its step, so it needs no write of its own. Every other fact is a
*note*, a line that a load only counts. Times are whole microseconds.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from actorgraph._core.entries import Address
from actorgraph._core.ledger import Ledger
from actorgraph._journal.converter import dump

MICROSECONDS = 1_000_000

Line = dict[str, Any]


@attrs.frozen
class Frame:
    """A call that an error passed through."""

    file: str
    line: int
    function: str


@attrs.frozen
class ErrorRecord:
    """An error as a thread keeps it. `frames` end where it was raised, and leave out those of the runtime."""

    type: str
    message: str
    frames: tuple[Frame, ...]

    def __str__(self) -> str:
        return f"{self.type}: {self.message}".removesuffix(": ")


@attrs.frozen
class Retried:
    """An attempt that failed, after which the turn would `wait` before the next."""

    attempt: int
    start: int
    duration: int
    wait: int
    error: ErrorRecord


@attrs.frozen
class Ended:
    """How a turn ended, unless it simply succeeded. `retried` repeats the notes that a snapshot has come after."""

    status: str = "done"
    attempts: int = 1
    error: ErrorRecord | None = None
    retried: Sequence[Retried] = ()


@attrs.define
class Tally:
    """How many `turns` are on record, and the id of the last `run`, until that is noted as broken."""

    turns: int = 0
    run: str | None = None

    def count(self, line: Mapping[str, Any], seq: int) -> None:
        """Take in the line that follows the commit `seq`."""
        if "ran" in line or "ended" in line:
            self.turns += 1
        elif "run" in line:
            self.run = line["run"]
        elif is_version_1_turn(line):
            self.turns = seq + 1

    def add(self, committed_turns: int, notes: Sequence[Line]) -> None:
        self.turns += committed_turns
        for note in notes:
            self.count(note, 0)


def is_note(line: Mapping[str, Any]) -> bool:
    return "ended" in line or "retried" in line or "run" in line


def is_version_1_turn(line: Mapping[str, Any]) -> bool:
    """Whether it is the commit of a turn of the outermost graph, from before times were stored."""
    return "at" not in line and "in" not in line and bool(line.get("step"))


def run_note(id: str, at: int) -> Line:
    return {"run": id, "at": at}


def retried_note(address: Address, retried: Retried) -> Line:
    return {"retried": address, "how": dump(retried, Retried)}


def ended_note(address: Address, nodes: Sequence[str], how: Ended) -> Line:
    """`nodes` has the node of each turn in the `address`, since the ledger may have voided them by now."""
    return {"ended": address, "nodes": nodes, "how": dump_ended(how)}


def dump_ended(how: Ended) -> Line:
    usual = dump(Ended(), Ended)
    return {key: data for key, data in dump(how, Ended).items() if data != usual[key]}


def broken_notes(ledger: Ledger) -> list[Line]:
    """The notes for a run that never stored how it ended: one for each turn that was not waiting."""
    return [*(ended_note(*turn, Ended("broken")) for turn in _runnable(ledger, ())), {"run": None}]


def _runnable(ledger: Ledger, path: tuple[str, ...]) -> Iterator[tuple[Address, tuple[str, ...]]]:
    for turn in ledger.turns.values():
        if not ledger.is_paused(turn):
            if turn.id in ledger.children:
                yield from _runnable(ledger.children[turn.id], (*path, turn.node))
            address, nested = (*ledger.address, turn.id), ledger.memos.nested
            for run in () if nested is None else nested.within(address):
                if run.caller == address and run.ledger is not None:
                    yield from _runnable(run.ledger, (*path, turn.node, run.name))
            yield address, (*path, turn.node)
