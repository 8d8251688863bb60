"""Going through a thread's stored lines beside a replay of them, to collect what only the ledger can tell."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.records import GroupReader, SnapshotLine, StoredLine, damaged, load_line, reading
from actorgraph._journal.replay import Replay
from actorgraph._journal.turns import Line
from actorgraph._threads.reader import View, decode


class LineReader(ABC):
    """Starts the replay from each snapshot that it needs, and gives every other line to `_take`."""

    def __init__(self, blueprint: Blueprint | None) -> None:
        self._blueprint = blueprint
        self._replay: Replay | None = None

    @property
    @abstractmethod
    def is_full(self) -> bool:
        """Whether it has found all that was asked for."""

    @abstractmethod
    def _take(self, root: Replay, line: Line) -> None:
        """Apply a line to the replay, and collect what it shows."""

    async def read(self, view: View, position: int) -> None:
        """Read from the snapshot at `position`, until it is full or the view ends."""
        groups = GroupReader(view.summary.salt, position)
        while groups.position < view.end and not self.is_full:
            await decode(await view.page(groups), self._take_page)

    def _take_page(self, lines: Sequence[StoredLine]) -> None:
        for line in lines:
            if self.is_full:
                return
            if isinstance(line, SnapshotLine):
                if self._replay is None or line.resets:
                    self._replay = Replay.from_snapshot(self._blueprint, line)
            elif self._replay is None:
                raise damaged("it has no snapshot")
            else:
                with reading("an entry"):
                    self._take(self._replay, load_line(line))
