"""An index of a crowded epoch, so that a join test looks neither at unrelated nodes nor at every lap."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable

from actorgraph._core.entries import Spot
from actorgraph._plan.loops import Laps, Loops


class Frontier:
    """The laps with work at each node, in order: if work cannot reach a join in time, no later work there can.

    It is derived from `spots`, a live view. It must be told of each new spot, and finds out about emptied ones.
    """

    __slots__ = ("_busy", "_known", "_laps", "_loops", "_spots")

    def __init__(self, loops: Loops, spots: Collection[Spot]) -> None:
        self._loops, self._spots = loops, spots
        self._known: set[Spot] = set()
        self._laps: dict[str, list[Laps]] = {}
        self._busy = 0
        self.add(spots)

    def add(self, spots: Iterable[Spot]) -> None:
        for spot in spots:
            if spot not in self._known:
                self._known.add(spot)
                insort(self._laps.setdefault(spot[0], []), spot[1])
                self._busy |= 1 << self._loops.index[spot[0]]

    def is_stale(self) -> bool:
        """Whether most of the spots that it holds have emptied."""
        return len(self._known) > 2 * len(self._spots)

    def blocker(self, join: Spot) -> Spot | None:
        """A spot that holds up `join`, if any does."""
        candidates = self._busy & self._loops.behind[join[0]]
        while candidates:
            index = candidates.bit_length() - 1
            candidates ^= 1 << index
            node = self._loops.nodes[index]
            if (found := self._latest(node, join)) is not None:
                return found
            if not self._laps[node]:
                self._busy ^= 1 << index
        return None

    def _latest(self, node: str, join: Spot) -> Spot | None:
        """Joins on many laps must not all watch the earliest one, or each lap would wake them all."""
        laps = self._laps[node]
        end = bisect_left(laps, True, key=lambda lap: not self._loops.could_lead(node, lap, *join))
        for at in reversed(range(end)):
            if (node, laps[at]) in self._spots:
                return node, laps[at]
            self._known.remove((node, laps.pop(at)))
        return None
