"""Finds the lines that show a thread as it was after some commit, for `load(at=)` and `fork(at=)`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actorgraph._journal.records import SnapshotLine, StoredLine, load_line, reading

_ENDS_A_WAIT = ("answered", "woken", "reserved", "timed_out", "cleared")


class HistoryCutoff:
    """Collects `lines`, from a snapshot up to the commit `stop` and the entries that belong to it.

    `reached` turns true at the next commit. If there is none, every line is kept, so that a thread at its last commit
    is the thread as it is now.
    """

    def __init__(self, stop: int) -> None:
        self.lines: list[StoredLine] = []
        self.seq = 0
        self.reached = False
        self._stop = stop
        self._tail: list[Mapping[str, Any]] = []

    def take(self, lines: Iterable[StoredLine]) -> None:
        for line in lines:
            with reading("an entry"):
                entry = {} if isinstance(line, SnapshotLine) else {**load_line(line)}
            commits = "effect" in entry and "in" not in entry
            if self.lines and self.seq == self._stop:
                if commits:
                    del self.lines[len(self.lines) - len(self._tail) + _count_belonging(self._tail) :]
                    self.reached = True
                    return
                self._tail.append(entry)
            self.lines.append(line)
            self.seq = line.seq if isinstance(line, SnapshotLine) else self.seq + commits


def _count_belonging(tail: Sequence[Mapping[str, Any]]) -> int:
    """How many of the lines between two commits belong to the first.

    The joins that it fired belong to it. So does everything up to a question or a wait, unless an answer, a timer, a
    signal, a discard or another step of the outermost graph came before that.
    """
    count = 0
    for index, entry in enumerate(tail):
        outer = "in" not in entry
        if not entry.keys().isdisjoint(_ENDS_A_WAIT) or (outer and "step" in entry):
            break
        follows_commit = index == count and outer and not entry.keys().isdisjoint(("fired", "voided", "quorum"))
        if follows_commit or "asked" in entry or "waiting" in entry:
            count = index + 1
        elif index == count and "ended" in entry and entry["how"]["status"] in ("paused", "cancelled"):
            count += 1
    return count
