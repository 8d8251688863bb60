"""What a thread's recent turns have emitted, kept for readers who come late or come back.

A *turn event* is a `TurnStarted`, an `Emitted`, a `TurnFinished` or a subgraph's `Change`. The process that runs the
turns numbers these from 1 in each run, so a reader can name its place to any process that has them. The thread's own
changes are not kept here, since the journal has them. Each entry tells the `seq` that the thread was at.

The events are kept by turn. A turn is forgotten some time after it, and the turn around it, have ended. When the
backlog is too large, ended turns go first, and then the older half of the largest.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import attrs

from actorgraph._actors.events import Change, Emitted, Event, TurnFinished, TurnStarted
from actorgraph._values.records import fields_of, layout_of
from actorgraph._values.vector import PVector

# Estimates of the memory that these take, apart from what they carry.
_TURN_BYTES, _ROW_BYTES, _EVENT_BYTES, _CHANGE_BYTES = 1000, 200, 400, 2000
_RUNS_REMEMBERED = _COMMITS_REMEMBERED = 256
_MOST_OUTER_TURNS = 16


class Entry(NamedTuple):
    """An event, the thread's `seq` once it had happened, and its Unix time. Only a turn event has a `number`."""

    event: Event
    seq: int
    time: float
    run: str = ""
    number: int = 0


@attrs.frozen(kw_only=True)
class Position:
    """What a reader has: the changes up to `seq`, and the turn events up to `number` in `run`.

    If it is `exact` the reader lacks all that follows that event, or with no `run` all that follows the change.
    Otherwise it lacks only the turns that its state does not show yet. `seq` is None for a reader that has nothing.
    """

    seq: int | None = None
    run: str = ""
    number: int = 0
    exact: bool = False

    def covers(self, entry: Entry) -> bool:
        """Whether the reader has this turn event already, from a process that was ahead of this one."""
        if self.run:
            return entry.run == self.run and entry.number <= self.number
        return self.exact and entry.seq < (self.seq or 0)


@attrs.frozen
class Missed:
    """The turn events that a reader lacks, in order. `has_gap` if some are gone.

    `commits` has the turn and attempt that made each recent change, by its `seq`. It is None if nothing is kept.
    `newest` is the run and number of the last turn event, whether the reader lacks it or not. Unless it
    `is_exact`, the entries are whole turns, and not all that follows a position.
    """

    entries: Sequence[Entry] = ()
    has_gap: bool = False
    commits: Mapping[int, tuple[str, int | None]] | None = None
    newest: tuple[str, int] = ("", 0)
    is_exact: bool = True


class _Turn:
    """One turn's events. `outer` has the turns of the outermost graph that it may be part of, if it is in a subgraph.

    A row is the number, seq, time, attempt, kind, data and size of an `Emitted`, as a tuple that the garbage collector
    can ignore. For any other event the kind is None and the data is the event. It `is_cut` if its last attempt has
    lost rows.
    """

    __slots__ = ("began", "commits", "emitted", "ended", "first", "is_cut", "outer", "rows", "run", "seq", "size")

    def __init__(self, run: tuple[int, str], first: Event, outer: "tuple[_Turn, ...]") -> None:
        self.run, self.outer = run, outer
        self.first = Event(node=first.node, path=first.path, turn=first.turn)
        self.rows: deque[tuple[int, int, float, int | None, str | None, Any, int]] = deque()
        self.commits: list[tuple[int, int | None]] = []
        self.size = _TURN_BYTES
        self.began = self.seq = 0  # the number of its last attempt's start, and the seq of its last row
        self.is_cut = not isinstance(first, TurnStarted | Change)
        self.emitted = False
        self.ended: float | None = None

    def is_ahead_of(self, seq: float) -> bool:
        """Whether the state at `seq` does not show what it has done."""
        return any(turn.ended is None or (turn.commits and turn.commits[-1][0] > seq) for turn in self.outer or (self,))

    def ended_before(self, moment: float) -> bool:
        if self.ended is None or self.ended > moment:
            return False
        return all(turn.ended_before(moment) for turn in self.outer)

    def entries(self, after: int) -> Iterator[Entry]:
        first, run = self.first, self.run[1]
        for number, seq, time, attempt, kind, data, _ in self.rows:
            if number > after:
                if kind is not None:
                    data = Emitted(
                        node=first.node, path=first.path, turn=first.turn, attempt=attempt, kind=kind, data=data
                    )
                yield Entry(data, seq, time, run, number)

    def last_attempt(self, after: int) -> list[Entry]:
        """Its last attempt's entries. They begin with a start even if that is gone, so a reader drops what it had."""
        entries = list(self.entries(max(after, self.began - 1)))
        if entries and not after and not isinstance(event := entries[0].event, TurnStarted | Change):
            start = TurnStarted(node=event.node, path=event.path, turn=event.turn, attempt=event.attempt)
            entries.insert(0, entries[0]._replace(event=start, number=entries[0].number - 1))
        return entries


class Backlog:
    """One thread's recent turn events. Times named `now` are those of any steady clock."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.size = 0
        self._turns: dict[_Turn, None] = {}
        self._running: dict[str | None, _Turn] = {}
        self._outermost: dict[str | None, dict[_Turn, None]] = {}  # the running turns of each node
        self._runs: dict[str, int] = {}  # their order
        self._run, self._number = (0, ""), 0
        self._lost, self._lost_seq = (0, 0), -1  # the newest event that is gone
        self._unseen_seq = -1  # of the newest turn that is gone, and had emitted and ended with no commit
        self._seq = 0

    def add(self, entry: Entry, now: float) -> bool:
        """Keep a turn event. Returns whether events before it never came."""
        event, seq, time, run, number = entry
        has_gap = (run != self._run[1] or number != self._number + 1) and self._jump(entry, now)
        self._number, self._seq = number, seq
        turn = self._running.get(event.turn) or self._begin(event, now)
        if type(event) is Emitted:
            size = _ROW_BYTES + (len(event.data) if type(event.data) is str else _size_of(event.data))
            turn.rows.append((number, seq, time, event.attempt, event.kind, event.data, size))
            turn.emitted = True
        else:
            size = _CHANGE_BYTES + _size_of(event.update) if isinstance(event, Change) else _EVENT_BYTES
            turn.rows.append((number, seq, time, event.attempt, None, event, size))
            if isinstance(event, TurnStarted):
                turn.began, turn.is_cut = number, False
            elif isinstance(event, TurnFinished):
                self._end(turn, now)
        turn.seq = seq
        turn.size += size
        self.size += size
        return has_gap

    def note_commit(self, seq: int, turn: str | None, attempt: int | None) -> None:
        if (running := self._running.get(turn)) is not None:
            running.commits = [*running.commits[-_COMMITS_REMEMBERED:], (seq, attempt)]

    def note_loss(self, seq: int) -> None:
        """Events that followed the last one will never come."""
        self._lose((self._run[0], self._number + 1), seq)
        for turn in self._running.values():
            turn.is_cut = True

    def end_run(self, now: float) -> None:
        for turn in list(self._running.values()):
            self._end(turn, now)

    def _jump(self, entry: Entry, now: float) -> bool:
        if entry.run != self._run[1]:
            if entry.seq < self._seq:  # Another process has deleted the thread, or unsaved commits were lost.
                self.clear()
            self.end_run(now)
            self._run, self._number = (self._run[0] + 1, entry.run), 0
            self._runs[entry.run] = self._run[0]
            if len(self._runs) > _RUNS_REMEMBERED:
                del self._runs[next(iter(self._runs))]
        if entry.number == self._number + 1:
            return False
        self._number = entry.number - 2
        self.note_loss(entry.seq)
        return True

    def _begin(self, event: Event, now: float) -> _Turn:
        turn = _Turn(self._run, event, self._outer_turns(event))
        self._turns[turn] = None
        self.size += turn.size
        if isinstance(event, Change):  # No running turn made it.
            turn.ended = now
        else:
            self._running[event.turn] = turn
            if not event.path:
                self._outermost.setdefault(event.node, {})[turn] = None
        return turn

    def _outer_turns(self, event: Event) -> tuple[_Turn, ...]:
        """A subgraph's turns are named after the turn around them. Those of `ctx.run` tell only its node."""
        if not event.path:
            return ()
        candidates = self._outermost.get(event.path[0], {})
        if (named := self._running.get((event.turn or "").partition(".")[0])) in candidates:
            return (named,)
        return tuple(islice(candidates, _MOST_OUTER_TURNS))

    def _end(self, turn: _Turn, now: float) -> None:
        turn.ended = now
        del self._running[turn.first.turn]
        self._outermost.get(turn.first.node, {}).pop(turn, None)

    # Forgetting.

    def forget_before(self, moment: float) -> None:
        for turn in [turn for turn in self._turns if turn.ended_before(moment)]:
            self._forget(turn)

    def shrink_to(self, size: int) -> None:
        """Forget the turns that are over, then the older events of the largest, and then whole turns."""
        for turn in [turn for turn in self._turns if turn.ended_before(math.inf)]:
            if self.size > size:
                self._forget(turn)
        for turn in sorted(self._turns, key=lambda turn: -turn.size):
            if self.size > size and turn.ended is None:
                self._cut(turn, max(turn.size - (self.size - size), turn.size // 2))
        for turn in list(self._turns):
            if self.size > size:
                self._cut(turn, 0) if turn.ended is None else self._forget(turn)

    def _forget(self, turn: _Turn) -> None:
        if _ended_unseen(turn, 0):
            self._unseen_seq = max(self._unseen_seq, turn.seq)
        self._cut(turn, 0)
        self.size -= turn.size
        del self._turns[turn]
        for outer in turn.outer:
            outer.is_cut = True

    def _cut(self, turn: _Turn, size: int) -> None:
        while turn.rows and turn.size > size:
            number, seq, *_, freed = turn.rows.popleft()
            turn.size -= freed
            self.size -= freed
            turn.is_cut |= number >= turn.began
            self._lose((turn.run[0], number), seq)

    def _lose(self, place: tuple[int, int], seq: int) -> None:
        self._lost, self._lost_seq = max(self._lost, place), max(self._lost_seq, seq)

    # Reading.

    def missed(self, position: Position) -> Missed:
        seq = math.inf if position.seq is None else position.seq
        is_known = not position.run or position.run in self._runs
        place = (self._runs.get(position.run, 0), position.number if is_known else 0)
        turns = [(turn, place[1] if turn.run[0] == place[0] else 0) for turn in self._turns if turn.run[0] >= place[0]]
        if is_exact := position.exact and is_known:
            entries = [entry for turn, after in turns for entry in turn.entries(after) if not position.covers(entry)]
            has_gap = self._lost > place if position.run else self._lost_seq >= seq
        else:
            ahead = [(turn, after) for turn, after in turns if turn.is_ahead_of(seq)]
            entries = [entry for turn, after in ahead for entry in turn.last_attempt(after)]
            has_gap = not is_known or any(turn.is_cut for turn, _ in ahead)
            has_gap |= self._unseen_seq >= seq or any(_ended_unseen(turn, seq) for turn, _ in turns)
        entries.sort(key=lambda entry: (self._runs.get(entry.run, 0), entry.number))
        commits = {at: (turn.first.turn or "", attempt) for turn in self._turns for at, attempt in turn.commits}
        return Missed(entries, has_gap, commits, (self._run[1], self._number), is_exact)


def _ended_unseen(turn: _Turn, seq: float) -> bool:
    """Whether it emitted and then ended with no commit, which a reader at `seq` may or may not have seen."""
    is_committed = any(outer.commits for outer in turn.outer or (turn,))
    return turn.emitted and turn.seq >= seq and not (is_committed or turn.is_ahead_of(seq))


def _size_of(value: Any, depth: int = 6) -> int:
    """Roughly the bytes of a value. Of a long container only the first items are looked at."""
    if isinstance(value, str | bytes):
        return 50 + len(value)
    if not depth or value is None or isinstance(value, int | float):
        return 30
    cls: type = type(value)
    if layout_of(cls) is not None:
        value = fields_of(value)
    if not isinstance(value, Mapping | list | tuple | set | frozenset | PVector):
        return int(getattr(value, "nbytes", 100))
    sample = [_size_of(item, depth - 1) for item in islice(value.values() if isinstance(value, Mapping) else value, 16)]
    return 100 + sum(sample) * len(value) // max(len(sample), 1)
