"""Causal ancestry within an epoch.

A strand is a stretch of turns with no fork or join in it. Each turn of a strand descends from the earlier ones
and from all turns of the strands before it. So ancestry is a question about strands, and a plain loop, however
long, is a single one.
"""

from collections.abc import Iterable
from itertools import count

from rpds import HashTrieSet

_ids = count()
_NOTHING: "HashTrieSet[int]" = HashTrieSet()


class Strand:
    """A node of the ancestry graph. Its `id` is greater than those of its ancestors."""

    __slots__ = ("_past", "id", "parents", "weight")

    def __init__(self, parents: "tuple[Strand, ...]" = ()) -> None:
        self.id = next(_ids)
        self.parents = parents
        # A lower bound on the size of the past, to pick the parent whose past is worth reusing.
        self.weight: int = len(parents) + (parents[0].weight if len(parents) == 1 else _heaviest_weight(parents))
        self._past: HashTrieSet[int] | None = None

    def follows(self, other: "Strand") -> bool:
        """Whether the current turn of this strand descends from the committed turns of `other`."""
        if other is self:
            return True
        # The branches of a fork ask their parent, so that they share one set.
        owner = self.parents[0] if len(self.parents) == 1 else self
        return other is owner or other.id in owner._known_past()

    def _known_past(self) -> "HashTrieSet[int]":
        """The ids of this strand and its ancestors. A join adds only the strands made since the fork."""
        unknown = []
        strand = self
        while strand._past is None and strand.parents:
            unknown.append(strand)
            strand = max(strand.parents, key=lambda parent: parent.weight)
        past = _NOTHING.insert(strand.id) if strand._past is None else strand._past
        for strand in reversed(unknown):
            stack = [strand]
            while stack:
                ancestor = stack.pop()
                if ancestor.id not in past:
                    past = past.insert(ancestor.id)
                    stack.extend(ancestor.parents)
            strand._past = past
        return past


def shrink(wanted: Iterable[Strand]) -> list[Strand]:
    """Link the wanted strands past those that nothing refers to any more. Returns what is left, ancestors first.

    The ancestry graph then grows with the work in hand, and not with history.
    Ancestry among them is unchanged. An unwanted strand stays only as a root, or where it joins several others.
    """
    kept = set(wanted)
    found, stack = set(kept), list(kept)
    while stack:
        for parent in stack.pop().parents:
            if parent not in found:
                found.add(parent)
                stack.append(parent)
    stand_in: dict[Strand, Strand] = {}
    left = []
    for strand in sorted(found, key=lambda strand: strand.id):
        parents = tuple(dict.fromkeys(stand_in[parent] for parent in strand.parents))
        if len(parents) == 1 and strand not in kept:
            stand_in[strand] = parents[0]
        else:
            stand_in[strand], strand.parents = strand, parents
            left.append(strand)
    return left


def _heaviest_weight(strands: tuple[Strand, ...]) -> int:
    return max([strand.weight for strand in strands], default=0)
