"""Reading a thread's record of turns.

The journal is replayed, since only the ledger knows a turn's inputs, its path and what it changed.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from actorgraph._actors.events import TurnStatus
from actorgraph._core.entries import Address, Asked
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.converter import Lost, load
from actorgraph._journal.records import SnapshotLine, StoredLine, load_line, reading
from actorgraph._journal.replay import Replay
from actorgraph._journal.turns import (
    MICROSECONDS,
    Ended,
    ErrorRecord,
    Line,
    Retried,
    Tally,
    broken_notes,
    is_version_1_turn,
)
from actorgraph._threads.line_reader import LineReader
from actorgraph._threads.reader import View, decode
from actorgraph._values.diff import Diff, diff
from actorgraph._values.json_view import to_json


@attrs.frozen
class FailedAttempt:
    """An attempt that raised `error`. The next one began `wait` seconds after its end; None if it was the last."""

    start: float
    duration: float
    error: ErrorRecord
    wait: float | None = None


@attrs.frozen(kw_only=True)
class TurnRecord:
    """One turn of a stored thread, from its start until it committed, paused, failed, was cancelled or was broken.

    `number` rises in the order in which turns ended. `turn` is as in the turn's events, and stays the same when it
    starts again. `start` is a Unix time. `seq` is its commit and `seen` the last commit before it read the state; in
    a subgraph, both count that subgraph's commits. What was not stored is None.
    """

    number: int
    run_id: str | None
    turn: str
    node: str
    path: tuple[str, ...]
    status: TurnStatus | Literal["broken"]
    attempts: int | None = None
    start: float | None = None
    duration: float | None = None
    seq: int | None = None
    seen: int | None = None
    inputs: tuple[Any, ...] | None = None
    waits_for: str | None = None
    error: ErrorRecord | None = None
    failures: tuple[FailedAttempt, ...] = ()
    diff: Diff = attrs.Factory(Diff)

    def to_json(self) -> dict[str, Any]:
        """The record as JSON-ready data, with an RFC 6902 `patch` in place of `diff`."""
        names = [field.name for field in attrs.fields(TurnRecord) if field.name != "diff"]
        return {**{name: to_json(getattr(self, name)) for name in names}, "patch": self.diff.json_patch()}


async def read_turns(view: View, blueprint: Blueprint | None, since: int, limit: int | None) -> list[TurnRecord]:
    start = await view.find_mark(lambda mark: mark.tally().turns <= since)
    reader = await _read_from(view, start, TurnReader(blueprint, view.summary.floor, since, limit))
    if reader.began_too_late and start != view.summary.base:
        reader = await _read_from(view, view.summary.base, TurnReader(blueprint, view.summary.floor, since, limit))
    return reader.found


async def count_turns(view: View) -> int:
    """The `number` of the last stored turn. Those that a crash broke may follow it."""
    lines, _ = await view.lines(view.summary.snapshot, None)
    return await decode(lines, _count)


def _count(lines: Sequence[StoredLine]) -> int:
    """It parses the lines and applies none, which after a wide fan-out is ten times quicker."""
    tally, seq = Tally(), 0
    for line in lines:
        if isinstance(line, SnapshotLine):
            tally, seq = attrs.evolve(line.tally), line.seq
        else:
            with reading("an entry"):
                tally.count(entry := load_line(line), seq)
            seq += "effect" in entry and "in" not in entry
    return tally.turns


async def _read_from(view: View, position: int, reader: "TurnReader") -> "TurnReader":
    await reader.read(view, position)
    if view.summary.status == "running" and not view.leased:
        reader.take_crash()
    return reader


class TurnReader(LineReader):
    """Collects in `found` the records after the number `since`, from lines that begin with a snapshot.

    A turn's start is stored only with its end. For a broken turn it is taken to be the moment when the turn became
    ready. The reader `began_too_late` if that was before its first line.
    """

    def __init__(self, blueprint: Blueprint | None, floor: int, since: int, limit: int | None) -> None:
        super().__init__(blueprint)
        self.found: list[TurnRecord] = []
        self.began_too_late = False
        self._floor, self._since, self._limit = floor, since, limit
        self._time: int | None = None
        self._run_began: int | None = None
        # When each turn became ready in this run. None once it has ended without a commit.
        self._ready: dict[Address, int | None] = {}
        self._retried: dict[Address, list[Retried]] = {}

    @property
    def is_full(self) -> bool:
        return len(self.found) == self._limit

    def take_crash(self) -> None:
        """The last run's writer is gone. Take the notes that the next one will store."""
        if self._replay is not None and self._replay.tally.run is not None:
            for note in broken_notes(self._replay.ledger):
                if not self.is_full:
                    self._take(self._replay, note)

    def _take(self, root: Replay, line: Line) -> None:
        self._time = line.get("at", self._time)
        if "run" in line:
            self._run_began, self._ready, self._retried = line.get("at"), {}, {}
            root.apply_line(line)
        elif "retried" in line:
            self._retried.setdefault(tuple(line["retried"]), []).append(load(line["how"], Retried))
        elif "ended" in line:
            self._take_end(root, line)
        else:
            self._take_entry(root, line)

    def _take_entry(self, root: Replay, line: Line) -> None:
        around = tuple(line.get("in", ()))
        graph = root.find(around)
        assert graph is not None
        last_turn = graph.ledger.last_turn
        woken = _woken_by(root, line)
        if "ran" in line or is_version_1_turn(line):
            self._take_commit(root, graph, line)
        else:
            root.apply_line(line)
        for id in range(last_turn + 1, graph.ledger.last_turn + 1):
            self._ready[(*around, id)] = self._time
        for address in (woken[: depth + 1] for depth in range(len(woken))):
            if self._ready.get(address, 0) is None:
                self._ready[address] = self._time

    def _take_commit(self, root: Replay, graph: Replay, line: Line) -> None:
        address = (*graph.ledger.address, line["step"])
        number = root.tally.turns + 1 if "ran" in line else root.seq + 1
        retried = self._retried.pop(address, [])
        self._ready.pop(address, None)
        if number <= self._since or root.seq < self._floor:
            root.apply_line(line)
            return
        nodes, inputs, before = (
            [turn.node for turn in root.ledger.turns_at(address)],
            _inputs(root, address),
            graph.state(),
        )
        facts = _facts(line, retried) if "ran" in line else {"status": "done"}
        root.apply_line(line)
        self._add(root, address, nodes, seq=graph.seq, inputs=inputs, diff=diff(before, graph.state()), **facts)

    def _take_end(self, root: Replay, line: Line) -> None:
        address = tuple(line["ended"])
        retried, ready = self._retried.pop(address, []), self._ready.get(address, self._run_began)
        had_ended = self._ready.get(address, 0) is None
        self._ready[address] = None
        root.apply_line(line)
        if root.tally.turns <= self._since or root.seq < self._floor:
            return
        if "ran" in line:
            facts = _facts(line, retried)
        elif had_ended:
            return  # It had failed or been cancelled before the crash.
        else:
            self.began_too_late |= ready is None
            start = retried[0].start if retried else ready
            failures = tuple(map(_failed_attempt, retried))
            facts = {"status": "broken", "start": start and start / MICROSECONDS, "failures": failures}
        if facts["status"] == "paused":
            facts["waits_for"] = _waits_for(root, address)
        self._add(root, address, line["nodes"], inputs=_inputs(root, address), **facts)

    def _add(self, root: Replay, address: Address, nodes: Sequence[str], **facts: Any) -> None:
        tally, turn, path = root.tally, ".".join(map(str, address)), tuple(nodes[:-1])
        self.found.append(
            TurnRecord(number=tally.turns, run_id=tally.run, turn=turn, node=nodes[-1], path=path, **facts)
        )


def _facts(line: Mapping[str, Any], noted: Sequence[Retried]) -> dict[str, Any]:
    """The fields of a record that its own line holds. `noted` are the turn's failed attempts that the reader met."""
    (ago, duration, seen), how = line["ran"], load(line["how"], Ended) if "how" in line else Ended()
    start = last_start = line["at"] - ago
    retried = [*how.retried, *(each for each in noted if each not in how.retried)]
    failures = list(map(_failed_attempt, retried))
    if retried:
        last_start = retried[-1].start + retried[-1].duration + retried[-1].wait
    if how.error is not None:
        lasted = max(start + duration - last_start, 0)
        failures.append(FailedAttempt(last_start / MICROSECONDS, lasted / MICROSECONDS, how.error))
    return {
        "status": how.status,
        "attempts": how.attempts,
        "start": start / MICROSECONDS,
        "duration": duration / MICROSECONDS,
        "seen": seen if how.attempts else None,
        "error": how.error,
        "failures": tuple(failures),
    }


def _failed_attempt(stored: Retried) -> FailedAttempt:
    start, duration, wait = (time / MICROSECONDS for time in (stored.start, stored.duration, stored.wait))
    return FailedAttempt(start, duration, stored.error, wait)


def _inputs(root: Replay, address: Address) -> tuple[Any, ...] | None:
    """None if the turn was voided before it ended, or if an input's class is gone."""
    graph = root.find(address[:-1])
    turn = None if graph is None else graph.ledger.turns.get(address[-1])
    return None if turn is None or any(isinstance(value, Lost) for value in turn.inputs) else turn.inputs


def _waits_for(root: Replay, address: Address) -> str | None:
    wait = root.ledger.memos.wait_of(address)
    return None if wait is None else wait.question.name if isinstance(wait, Asked) else wait.name or None


def _woken_by(root: Replay, line: Line) -> Address:
    """The turn whose wait this entry ends, if any."""
    if "answered" in line:
        return root.ledger.open_questions[line["answered"]].address
    return tuple(line.get("woken") or line.get("taken") or ())
