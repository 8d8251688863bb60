"""Run migration steps on stored data in which instances are still stand-ins.

A record that a step has changed gets the note "loose". It is later built as its stored class only if that still fits
the declared type. Otherwise the declared type is built from plain data: the note "returned", which is what a transform
function returned for the record, or else the record's fields.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from actorgraph._codec.standins import Custom, Fields, Member
from actorgraph._errors import MigrationError
from actorgraph._state.options import Migration
from actorgraph._state.schema import Schema
from actorgraph._values.compare import edits
from actorgraph._values.maps import PMap
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import ABSENT
from actorgraph._values.vector import PVector


def steps_since(schema: Schema, stored: int) -> Iterator[tuple[int, Migration]]:
    if stored > schema.version:
        raise MigrationError(
            f"The stored {schema.name} has version {stored}, which is newer than this program's {schema.version}. "
            "Use the newer program."
        )
    for version in range(stored, schema.version):
        if version not in schema.migrations:
            raise MigrationError(
                f"The stored {schema.name} has version {stored}, and there is no migration from version {version} to "
                f"{version + 1}. Add migrations={{{version}: [...]}} to @ag.state; the list may be empty."
            )
    return ((version, step) for version in range(stored, schema.version) for step in schema.migrations[version])


def reshape(data: Mapping[str, Any], stored: int, schema: Schema) -> Mapping[str, Any]:
    """`data`, which is left as it is, after the steps from version `stored` on."""
    for version, step in steps_since(schema, stored):
        try:
            data = _run(step, data)
        except Exception as error:
            why = str(error) if isinstance(error, _Misfit) else f"it raised {error!r}. Correct the step."
            raise MigrationError(f"{step!r}, from version {version} of {schema.name}, failed: {why}") from error
    return data


class _Misfit(Exception):
    """A step does not fit the data."""


def _run(step: Migration, data: Any) -> Any:
    path = step.names[0].split(".")
    value = _get(data, path)
    if step.action == "add":
        return _put(data, path, step.argument) if value is ABSENT else data
    if step.action == "drop":
        return data if value is ABSENT else _put(data, path, ABSENT)
    if value is ABSENT:
        raise _Misfit(f"{step.names[0]!r} is not stored. Correct the name, or put ag.add_field before this step.")
    if step.action == "transform":
        return _put(data, path, _transform(value, step.argument))
    data, target = _put(data, path, ABSENT), step.names[1].split(".")
    if _get(data, target) is not ABSENT:
        raise _Misfit(f"{step.names[1]!r} is stored too, and would be lost. Drop or rename it first.")
    return _put(data, target, value)


def _get(data: Any, path: list[str]) -> Any:
    for depth, name in enumerate(path):
        if data is not ABSENT and not isinstance(data, Mapping):
            raise _Misfit(f"{'.'.join(path[:depth])!r} has no fields. Use ag.transform_field on it.")
        data = ABSENT if data is ABSENT else data.get(name, ABSENT)
    return data


def _put(data: Any, path: list[str], value: Any) -> Any:
    name, entries = path[0], dict(data.items())
    entries[name] = _put(entries.get(name, {}), path[1:], value) if path[1:] else value
    if entries[name] is ABSENT:
        del entries[name]
    if isinstance(data, Fields):
        return data._revised(entries, [name]).noting(loose=True, returned=None)
    return PMap(entries) if type(data) is PMap else FrozenDict(entries)


def _transform(value: Any, function: Callable[[Any], Any]) -> Any:
    records: dict[int, tuple[Any, Fields]] = {}
    return _recognize(function(_mutable(value, records)), records)


def _mutable(value: Any, records: dict[int, tuple[Any, Fields]], *, key: bool = False) -> Any:
    """A plain, mutable copy, though a `key` stays hashable. `records` maps each new dict's id to the record it was."""
    if isinstance(value, Member):
        return value.value
    if isinstance(value, tuple):
        return tuple(_mutable(item, records, key=key) for item in value)
    if key:
        return value.noting(loose=True) if isinstance(value, Fields) else value
    if isinstance(value, Custom):
        return _mutable(value.data, records)
    if isinstance(value, Mapping):
        made = {_mutable(name, records, key=True): _mutable(item, records) for name, item in value.items()}
        if len(made) != len(value):
            raise _Misfit("two of its keys are the same as plain data, so one would be lost.")
        if isinstance(value, Fields):
            records[id(made)] = made, value
        return made
    if isinstance(value, Set):
        members = [_mutable(item, records, key=True) for item in value]
        return frozenset(members) if type(value) is frozenset else set(members)
    return [_mutable(item, records) for item in value] if isinstance(value, list | PVector) else value


def _recognize(value: Any, records: dict[int, tuple[Any, Fields]]) -> Any:
    """In what a transform returned, turn the dicts that were records back into stand-ins, keeping untouched fields."""
    if type(value) in (list, tuple):
        return type(value)(_recognize(item, records) for item in value)
    if type(value) is not dict:
        return value
    returned = {name: _recognize(item, records) for name, item in value.items()}
    if id(value) not in records:
        return returned
    record = records[id(value)][1]
    same = [name for name, item in record.items() if name in value and _untouched(item, value[name])]
    entries = returned | {name: record[name] for name in same}
    return record._revised(entries, value.keys() - same).noting(loose=True, returned=returned)


def _untouched(stored: Any, returned: Any) -> bool:
    return not edits(_mutable(stored, {}), returned)
