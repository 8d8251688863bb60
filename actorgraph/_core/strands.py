"""Causal ancestry within an epoch.

A strand is a stretch of turns with no fork or join in it. Each turn of a strand descends from the earlier ones
and from all turns of the strands before it. So ancestry is a question about strands, and a plain loop, however
long, is a single one.
"""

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


def _heaviest_weight(strands: tuple[Strand, ...]) -> int:
    return max([strand.weight for strand in strands], default=0)
