"""Write races. A place is a path into the state, and it overlaps its prefixes and its extensions.

Within an epoch, two writes to overlapping places race unless one turn descends from the other. Every write that
stands has passed that test, so a new one is tested only against the last writers. Across epochs, a turn races
with the writes that its snapshot did not include.
"""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from actorgraph._core.commands import Path, Seen
from actorgraph._core.strands import Strand
from actorgraph._errors import ConflictError, show_path
from actorgraph._values.updates import TOUCH

T = TypeVar("T")


class Places(Generic[T]):
    """A map from places to their writes that finds overlapping places quickly."""

    __slots__ = ("_under", "writes")

    def __init__(self) -> None:
        self.writes: dict[Path, T] = {}
        self._under: dict[Path, dict[Path, None]] = {}

    def overlapping(self, place: Path) -> list[Path]:
        found = [place[:end] for end in range(1, len(place) + 1) if place[:end] in self.writes]
        return [*found, *self._under[place]] if place in self._under else found

    def remove_under(self, place: Path) -> None:
        for covered in list(self._under.get(place, ())):
            self.remove(covered)

    def put(self, place: Path, write: T) -> None:
        if place not in self.writes:
            for end in range(1, len(place)):
                self._under.setdefault(place[:end], {})[place] = None
        self.writes[place] = write

    def remove(self, place: Path) -> None:
        del self.writes[place]
        for end in range(1, len(place)):
            below = self._under[place[:end]]
            del below[place]
            if not below:
                del self._under[place[:end]]


class Claims(Places[list[tuple[Strand, str]]]):
    """The last writers of each place in one epoch.

    A place has several only where they may overlap freely: empty maps that `deep_merge` met, or the turns of one
    `Actor`. Those turns are not tested against each other, so the writers that they replaced stay ahead of them.
    """

    __slots__ = ()

    def check(self, places: Iterable[Path], strand: Strand, node: str, serial: bool) -> None:
        for place in places:
            for other in self.overlapping(place):
                if _both_touch(place, other):
                    continue
                writers = self.writes[other]
                for earlier, writer in writers:
                    if serial and writer == node:
                        if writers[-1][1] == node and other[-1] is not TOUCH:
                            break
                    elif not strand.follows(earlier):
                        raise _conflict(
                            place, other, writer, node, "which run in parallel", "order the two with an edge"
                        )

    def record(self, places: Iterable[Path], strand: Strand, node: str, serial: bool) -> None:
        for place in places:
            writers = self.writes.get(place)
            if not writers or not (serial or place[-1] is TOUCH):
                writers = []
            elif not serial or writers[-1][1] == node:
                if strand.follows(writers[-1][0]):
                    writers.pop()
            elif place[-1] is not TOUCH:
                writers = [writer for writer in writers if writer[1] == writers[-1][1]]
            if not serial:
                self.remove_under(place)
            writers.append((strand, node))
            self.put(place, writers)


class Recent(Places[tuple[int, str, bool]]):
    """For the last write to each place, while epochs overlap: its `seq`, its node, and whether it came from outside."""

    __slots__ = ("_prune_at",)

    def __init__(self) -> None:
        super().__init__()
        self._prune_at = 256

    def check(self, places: Iterable[Path], seen: Callable[[Any], Seen], node: str) -> None:
        """`seen` tells what the write of a field was made in view of."""
        for place in places:
            for other in self.overlapping(place):
                (seq, writer, is_edit), known = self.writes[other], seen(place[0])
                if seq > known.seq and not (is_edit and seq <= known.edits) and not _both_touch(place, other):
                    why = f"and the turn of {node!r} began before the other write and would overwrite it unseen"
                    raise _conflict(place, other, writer, node, why, "give a node that races itself concurrency=1")

    def record(self, places: Iterable[Path], seq: int, node: str, is_edit: bool) -> None:
        for place in places:
            self.remove_under(place)
            self.put(place, (seq, node, is_edit))

    def crowded(self) -> bool:
        return len(self.writes) > self._prune_at

    def prune(self, seen_by_all: int, outstanding: int) -> None:
        for place in [place for place, (seq, _, _) in self.writes.items() if seq <= seen_by_all]:
            self.remove(place)
        self._prune_at = 2 * len(self.writes) + outstanding + 256


def _both_touch(place: Path, other: Path) -> bool:
    return place[-1] is TOUCH and other[-1] is TOUCH


def overwrite_conflict(path: Path, first: str, second: str) -> ConflictError:
    return _conflict(path, path, first, second, "which run in parallel", "order the two with an edge")


def _conflict(place: Path, other: Path, first: str, second: str, why: str, remedy: str) -> ConflictError:
    path = min(place, other, key=len)
    writers = f"two turns of {first!r}" if first == second else f"{first!r} and {second!r}"
    return ConflictError(
        f"'{show_path(path)}' was written by {writers}, {why}. Give it a reducer that combines the values "
        f'(such as add or gather), {remedy}, or set on_conflict="last" to let the later commit win.',
        field=str(path[0]),
        path=path,
        nodes=(first, second),
    )
