"""Functional edits. Each takes frozen items, and returns a collection of the kind that it was given.

A persistent collection costs O(log n) an item; a built-in one is copied once.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from actorgraph._errors import BadType
from actorgraph._state.freeze import CONTAINERS, depth_with
from actorgraph._state.maps import PMap, PSet
from actorgraph._state.records import fields_of, is_record, with_fields
from actorgraph._state.vector import PVector

__all__ = ["drop", "exclude", "extend", "fields_of", "get_in", "include", "is_record", "put", "splice", "with_fields"]

_ABSENT: Any = object()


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


def get_in(state: Any, path: str | Sequence[Hashable], default: Any = None) -> Any:
    """The value at `path`, through mappings, sequences and the fields of records, or `default` if there is none.

    `path` is a tuple or list of steps, or a dotted string such as `"messages.-1.content"`, in which a number also
    stands for an index or an integer key. Raises TypeError for any other path.
    """
    dotted = isinstance(path, str)
    if not dotted and not isinstance(path, tuple | list | PVector):
        raise BadType(f"A path is a tuple or list of steps, or a dotted string, not {type(path).__name__}.")
    for step in path.split(".") if isinstance(path, str) and path else path:
        child = _child(state, step)
        if child is _ABSENT and dotted and str(step).removeprefix("-").isdecimal():
            child = _child(state, int(str(step)))
        if child is _ABSENT:
            return default
        state = child
    return state


def _child(value: Any, step: Any) -> Any:
    if isinstance(value, Mapping):
        return value.get(step, _ABSENT)
    if isinstance(value, list | tuple | PVector):
        if isinstance(step, int):
            return value[step] if -len(value) <= step < len(value) else _ABSENT
        return getattr(value, step) if step in getattr(value, "_fields", ()) else _ABSENT
    return fields_of(value).get(step, _ABSENT) if is_record(value) else _ABSENT
