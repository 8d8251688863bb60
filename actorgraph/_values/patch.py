"""Changed copies of frozen values: single operations for reducers, and `patch` for a list of edits.

Each operation takes frozen items, and returns a container of the kind that it was given, so that a reducer is written
once for all kinds. A persistent container costs O(log n) an item; a built-in one is copied once.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

from actorgraph._errors import show_path
from actorgraph._values.compare import Edit
from actorgraph._values.freeze import depth_with
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.readonly import CONTAINERS, FrozenList
from actorgraph._values.records import fields_of, is_record, with_fields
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
    if type(seq) is FrozenList and items:
        made = _copy(seq, items)
        list.extend(made, items)
        return made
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


def patch(value: Any, edits: Iterable[Edit]) -> Any:
    """`value` after the edits, whose new values are already frozen. Their old values are used only by "exclude".

    A stored effect may also have ("tail", path, n, text), which keeps the first n items of a string and adds `text`.
    Consecutive edits under one container rebuild it once. Raises ValueError for an edit that does not fit.
    """
    return _patch(value, edits, 0)


def _misfit(edit: Edit) -> ValueError:
    return ValueError(f"Cannot {edit[0]} at {show_path(edit[1]) or 'the root'}: the value has no such place.")


def _patch(value: Any, edits: Iterable[Edit], level: int) -> Any:
    """Apply edits whose paths all lead to `value` in `level` steps."""
    for op, group in groupby(edits, lambda edit: edit[0] if len(edit[1]) == level else None):
        run = list(group)
        if op == "replace":
            value = run[-1][3]
        elif op == "tail" and isinstance(value, str | bytes):
            value = _with_tails(value, run)
        elif op == "include" and hasattr(value, "issubset"):
            value = include(value, [edit[3] for edit in run])
        elif op == "exclude" and hasattr(value, "issubset"):
            value = exclude(value, [edit[2] for edit in run])
        elif op is None and isinstance(value, list | tuple | PVector):
            value = _patch_sequence(value, run, level)
        elif op is None and isinstance(value, Mapping):
            value = _patch_mapping(value, run, level)
        elif op is None and is_record(value):
            value = _patch_record(value, run, level)
        else:
            raise _misfit(run[0])
    return value


def _with_tails(text: Any, edits: Sequence[Edit]) -> Any:
    pieces = [(0, text, len(text))]  # where each begins, and how much of it is kept
    for edit in edits:
        _, _, keep, tail = edit
        while pieces[-1][0] > keep >= 0:
            pieces.pop()
        start, piece, length = pieces.pop()
        if not 0 <= keep - start <= length:
            raise _misfit(edit)
        pieces += (start, piece, keep - start), (keep, tail, len(tail))
    return text[:0].join([piece[:length] for _, piece, length in pieces])


def _runs(edits: Sequence[Edit], level: int) -> Iterator[tuple[str, Any, list[Edit]]]:
    """Group edits as (action, step, edits): "add" or "remove" a child, or "change" one. Adds at any steps group.

    Changes to different children are independent, so each child gets all of its own at once.
    """

    def action(edit: Edit) -> str:
        return edit[0] if len(edit[1]) == level + 1 and edit[0] in ("add", "remove") else "change"

    for op, run in groupby(edits, action):
        by_step: dict[Any, list[Edit]] = {}
        for edit in run:
            by_step.setdefault(edit[1][level] if op == "change" else None, []).append(edit)
        for step, own in by_step.items():
            yield op, step, own


def _patch_sequence(original: Any, edits: Sequence[Edit], level: int) -> Any:
    seq: Any = original if type(original) is PVector else list(original)
    for op, step, run in _runs(edits, level):
        for index, block in [(step, run)] if op == "change" else _blocks(run, level):
            removed = {"add": 0, "remove": len(block), "change": 1}[op]
            if type(index) is not int or not 0 <= index <= len(seq) - removed:
                raise _misfit(block[0])
            if op == "change":
                items = [_patch(seq[index], block, level + 1)]
            else:
                items = [edit[3] for edit in block] if op == "add" else []
            if type(seq) is PVector:
                seq = splice(seq, index, removed, items)
            else:
                seq[index : index + removed] = items
    if type(seq) is PVector:
        return seq
    return tuple.__new__(type(original), seq) if isinstance(original, tuple) else type(original)(seq)


def _blocks(run: list[Edit], level: int) -> list[tuple[Any, list[Edit]]]:
    """Split adds, or removes, into blocks of adjacent items, each with the index it starts at."""
    blocks: list[tuple[Any, list[Edit]]] = []
    expected = None
    for edit in run:
        index = edit[1][level]
        if type(index) is not int:
            raise _misfit(edit)
        if index != expected:
            blocks.append((index, []))
        blocks[-1][1].append(edit)
        expected = index + 1 if edit[0] == "add" else index
    return blocks


def _patch_mapping(original: Any, edits: Sequence[Edit], level: int) -> Any:
    persistent = type(original) is PMap
    mapping = original if persistent else dict(original)
    for op, step, run in _runs(edits, level):
        for edit in run:
            if op != "add" and edit[1][level] not in mapping:
                raise _misfit(edit)
        if op == "change":
            pairs = [(step, _patch(mapping[step], run, level + 1))]
        else:
            pairs = [(edit[1][level], edit[3]) for edit in run]
        if persistent:
            mapping = drop(mapping, dict(pairs)) if op == "remove" else put(mapping, pairs)
        elif op == "remove":
            for key in dict(pairs):
                del mapping[key]
        else:
            mapping.update(pairs)
    if hasattr(original, "_revised"):  # it stands for a stored record, and has to keep what it knows of that
        return original._revised(mapping, [edit[1][level] for edit in edits])
    return mapping if persistent else type(original)(mapping)


def _patch_record(record: Any, edits: Sequence[Edit], level: int) -> Any:
    fields = fields_of(record)
    changes = {}
    for op, name, run in _runs(edits, level):
        if op != "change" or name not in fields:
            raise _misfit(run[0])
        changes[name] = fields[name] = _patch(fields[name], run, level + 1)
    return with_fields(record, changes)
