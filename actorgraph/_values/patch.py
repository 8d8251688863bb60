"""Apply edits to a frozen value. Consecutive edits under one container rebuild it once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from actorgraph._errors import show_path
from actorgraph._values.compare import Edit
from actorgraph._values.containers import drop, exclude, include, put, splice
from actorgraph._values.maps import PMap
from actorgraph._values.records import fields_of, is_record, with_fields
from actorgraph._values.vector import PVector


def patch(value: Any, edits: Iterable[Edit]) -> Any:
    """`value` after the edits, whose new values are already frozen. Their old values are used only by "exclude".

    Raises ValueError, naming the place, for an edit that does not fit.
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


def _runs(edits: Sequence[Edit], level: int) -> Iterator[tuple[str, Any, list[Edit]]]:
    """Group edits as (action, step, edits): "add" or "remove" a child, or "change" one. Adds at any steps group."""

    def action(edit: Edit) -> tuple[str, Any]:
        op, path = edit[:2]
        return (op, None) if len(path) == level + 1 and op in ("add", "remove") else ("change", path[level])

    return ((op, step, list(run)) for (op, step), run in groupby(edits, action))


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
