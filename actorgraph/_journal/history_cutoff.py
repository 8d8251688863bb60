"""Where a journal is cut, to show a thread as it was after some commit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actorgraph._journal.damage import reading
from actorgraph._journal.records import SnapshotLine, StoredLine, load_line


class HistoryCutoff:
    """Collects `lines`, from a snapshot up to the moment after the commit `stop`.

    `reached` says that a later commit was met. Until then nothing is left out, so the moment after a thread's last
    commit is the present.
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
                    del self.lines[len(self.lines) - len(self._tail) + _belonging(self._tail) :]
                    self.reached = True
                    return
                self._tail.append(entry)
            self.lines.append(line)
            self.seq = line.seq if isinstance(line, SnapshotLine) else self.seq + commits


def _belonging(tail: Sequence[Mapping[str, Any]]) -> int:
    """How many of the lines between two commits belong to the moment after the first.

    The joins that it fired do. So does all that led up to a question, until someone outside stepped in.
    """
    count = 0
    for index, entry in enumerate(tail):
        outer = "in" not in entry
        if "answered" in entry or "cleared" in entry or (outer and "step" in entry):
            break
        if "asked" in entry or (index == count and outer and ("fired" in entry or "voided" in entry)):
            count = index + 1
    return count
