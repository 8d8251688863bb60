"""Line up two sequences by the objects they share."""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any

# old[a:b] became new[c:d].
Gap = tuple[int, int, int, int]


def shared_prefix(old: Iterable[Any], new: Iterable[Any], most: int) -> int:
    """How many leading items, up to `most`, are the very same objects. `most` is at most the shorter length."""
    return min(next(compress(count(), map(is_not, old, new)), most), most)


def gaps(old: Sequence[Any], new: Sequence[Any]) -> list[Gap]:
    """What is left between shared objects, in linear time. Greedy, so repeated objects can leave more than needed."""
    found = []
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i] is new[j]:
            i, j = i + 1, j + 1
        else:
            next_i, next_j = _nearest_shared(old, new, i, j)
            found.append((i, next_i, j, next_j))
            i, j = next_i, next_j
    return found


def _nearest_shared(old: Sequence[Any], new: Sequence[Any], i: int, j: int) -> tuple[int, int]:
    in_old: dict[int, int] = {}
    in_new: dict[int, int] = {}
    while i < len(old) or j < len(new):
        if i < len(old):
            if id(old[i]) in in_new:
                return i, in_new[id(old[i])]
            in_old.setdefault(id(old[i]), i)
        if j < len(new):
            if id(new[j]) in in_old:
                return in_old[id(new[j])], j
            in_new.setdefault(id(new[j]), j)
        i, j = i + 1, j + 1
    return len(old), len(new)
