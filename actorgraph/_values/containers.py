"""Changed copies of frozen containers, so that a reducer is written once for persistent and built-in ones.

Each function takes frozen items, and returns a container of the kind that it was given. A persistent one costs
O(log n) an item; a built-in one is copied once.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from actorgraph._values.freeze import depth_with
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.readonly import CONTAINERS
from actorgraph._values.vector import PVector


def _copy(collection: Any, added: Iterable[Any]) -> Any:
    """A copy for the caller to finish, through the methods of the built-in base, before anyone sees it."""
    cls = type(collection)
    made = cls(collection)
    if cls in CONTAINERS:
        made._depth = depth_with(collection, added)
    return made


def extend(seq: Any, items: Sequence[Any]) -> Any:
    """`seq` with `items` at its end."""
    if type(seq) is PVector:
        return seq._extended(tuple(items), depth_with(seq, items))
    return splice(seq, len(seq), 0, items)


def splice(seq: Any, index: int, remove: int, items: Sequence[Any]) -> Any:
    """`seq` with `items` in place of the `remove` items from `index` on. Raises IndexError if `index` is outside."""
    added = tuple(items)
    size = len(seq)
    if not 0 <= index <= size or remove < 0:
        raise IndexError(f"Cannot replace {remove} items at index {index} of a sequence of {size}.")
    stop = min(index + remove, size) if remove else index
    if not added and stop == index:
        return seq
    if type(seq) is PVector:
        return seq._spliced(index, stop, added, depth_with(seq, items))
    if isinstance(seq, tuple):
        return tuple.__new__(type(seq), seq[:index] + added + seq[stop:])
    made = _copy(seq, items)
    list.__setitem__(made, slice(index, stop), added)
    return made


def put(mapping: Any, pairs: Iterable[tuple[Any, Any]]) -> Any:
    """`mapping` with each key set. A key that is already there keeps its position."""
    entries = dict(pairs)
    if not entries:
        return mapping
    added = chain(entries, entries.values())
    if type(mapping) is PMap:
        return mapping._with(entries, depth_with(mapping, added))
    made = _copy(mapping, added)
    dict.update(made, entries)
    return made


def drop(mapping: Any, keys: Iterable[Any]) -> Any:
    """`mapping` without these keys, which need not be there."""
    present = [key for key in keys if key in mapping]
    if not present:
        return mapping
    if type(mapping) is PMap:
        return mapping._without(present)
    made = _copy(mapping, ())
    for key in present:
        dict.pop(made, key, None)
    return made


def include(members: Any, items: Iterable[Any]) -> Any:
    """The set with these items too."""
    added: Any = [item for item in items if item not in members]
    if not added:
        return members
    if type(members) is PSet:
        return members._with(set(added) if isinstance(items, set | frozenset) else added, depth_with(members, added))
    if isinstance(members, frozenset):
        return members.union(added)
    made = _copy(members, added)
    set.update(made, added)
    return made


def exclude(members: Any, items: Iterable[Any]) -> Any:
    """The set without these items, which need not be there."""
    present = [item for item in items if item in members]
    if not present:
        return members
    if isinstance(members, PSet | frozenset):
        return members.difference(present)
    made = _copy(members, ())
    set.difference_update(made, present)
    return made
