"""Run migration steps on stored data in which instances are still stand-ins, and then build the declared types.

A record that a step has changed gets the note "loose". It is built as its stored class only if that still fits the
declared type. Otherwise the declared type is built from plain data: the note "returned", which is what a transform
function returned for the record, or else the record's fields.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from actorgraph._codec import instances
from actorgraph._codec.classes import Classes, kind_of
from actorgraph._codec.instances import Custom, Fields, Member, Named
from actorgraph._errors import GraphError, MigrationError, ValidationError, show_path
from actorgraph._state.compile import schema_of_class
from actorgraph._state.options import Migration
from actorgraph._state.schema import Schema
from actorgraph._types.compile import shape_of
from actorgraph._types.hints import SDKS, field_hints, local_names, package_of
from actorgraph._types.shapes import ANY, CollectionOf, MappingOf, Shape, TupleOf, TypedDictOf
from actorgraph._types.structure import build
from actorgraph._values.compare import edits
from actorgraph._values.freeze import ATOMS, freeze, thaw
from actorgraph._values.maps import PMap
from actorgraph._values.paths import Path
from actorgraph._values.readonly import CONTAINERS, FrozenDict
from actorgraph._values.records import is_model_class
from actorgraph._values.updates import ABSENT, Marker, Sentinel, Update
from actorgraph._values.vector import PVector

_EXACT = (bool, int, float, str, bytes, type(None))
_COLLECTIONS = {*CONTAINERS, list, tuple, set, frozenset, dict, Update}


class _LocatedError(MigrationError):
    """Its message has the path already."""


class Restorer:
    """One walk over stored data. Raises `MigrationError`, or `ValidationError` for a value that does not fit."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._shapes: dict[type, dict[str, Shape]] = {}
        # What was shared when stored stays shared, and takes no more time. The values are held for their ids.
        self._done: dict[tuple[int, Shape], tuple[Any, Any]] = {}

    def state(self, stored: Mapping[str, Any], version: int, schema: Schema, path: Path) -> Any:
        data = reshape(stored, version, schema)
        values = {name: self._field(schema, name, value, (*path, name)) for name, value in data.items()}
        if schema.fields is None:
            return PMap(values)
        state = instances.build_state(schema, values, schema.version)
        written = {step.names[-1].partition(".")[0] for _, step in steps_since(schema, version)}
        if written or (isinstance(stored, Fields) and stored.notes.get("loose")):
            schema.validate(state, [item for item in values.items() if item[0] in written or not written], path)
        return state

    def _field(self, schema: Schema, name: str, value: Any, path: Path) -> Any:
        if schema.fields is not None and name not in schema.fields:
            return value  # refused when the state is built
        field = schema.field(name, value, path[:-1])
        if field.channel is not None and isinstance(value, Mapping):
            version = value.notes.get("version") if isinstance(value, Fields) else None
            return self.state(value, version or field.channel.version, field.channel, path)
        return field.prepare(self.value(value, field.rules.shape, path), path, from_json=True)

    def value(self, value: Any, shape: Shape, path: Path) -> Any:
        """`value` without stand-ins. `shape` only guides; whether the result fits it is for the caller to check."""
        if type(value) in ATOMS and not isinstance(value, Member | Custom):
            return value
        key = id(value), shape
        if key not in self._done:
            try:
                self._done[key] = value, self._restore(value, shape, path)
            except _LocatedError:
                raise
            except MigrationError as error:
                raise _LocatedError(f"At {show_path(path)}: {error}" if path else str(error)) from error
        return self._done[key][1]

    def _restore(self, value: Any, shape: Shape, path: Path) -> Any:
        classes, cls = self._classes, type(value)
        if isinstance(value, Fields):
            return self._fields(value, shape, path)
        if isinstance(value, Member):
            return instances.build(value, classes)
        if isinstance(value, Custom):
            return instances.build(Custom(value.name, self.value(value.data, ANY, path)), classes)
        if isinstance(value, Named):
            cls = instances.class_for(classes, "named", value.name)
            return instances.build_named(cls, self._members(cls, value.entries(), path, frozen=True))
        if isinstance(value, Marker) and cls is not Sentinel:
            return cls(self.value(value.value, shape, path))
        if cls not in _COLLECTIONS:
            return value
        if isinstance(value, Mapping):
            return self._mapping(value, shape, path)
        option = _only(shape, CollectionOf | TupleOf)
        shapes = option.members if isinstance(option, TupleOf) else []
        rest = option.item if isinstance(option, CollectionOf) else ANY
        items = [self.value(item, shapes[i] if i < len(shapes) else rest, (*path, i)) for i, item in enumerate(value)]
        if isinstance(value, Set) and rest is not ANY:
            items = [build(item, rest, path) for item in items]
        return _require_size(cls(items), value)

    def _mapping(self, value: Any, shape: Shape, path: Path) -> Any:
        option = _only(shape, MappingOf | TypedDictOf)
        keys, rest = (option.key, option.value) if isinstance(option, MappingOf) else (ANY, ANY)
        shapes = option.members if isinstance(option, TypedDictOf) else {}
        records = [option.cls for option in shape.options if option.cls and kind_of(option.cls) in ("record", "named")]
        record = records[0] if len(records) == 1 and not shape.maps else None
        shapes = self._shapes_of(record) if record else shapes
        entries = {
            self.value(key, keys, path): self.value(item, shapes.get(key, rest), (*path, key))
            for key, item in value.items()
        }
        if record and is_model_class(record) and entries.keys() <= record.model_fields.keys():
            # The way through JSON, which is the fallback, would spell bytes and the like as text.
            with contextlib.suppress(ValueError, TypeError):
                return record.model_validate(thaw(entries), strict=True, by_name=True)
        return _require_size(type(value)(entries), value)

    def _fields(self, stored: Fields, shape: Shape, path: Path) -> Any:
        if stored.name and not stored.notes.get("loose"):
            return self._record(stored, path)
        if stored.name:
            try:
                if shape.test(record := self._record(stored, path)):
                    return record
            except (MigrationError, ValidationError):
                if shape is ANY and self._classes.knows(stored.name):
                    raise
        return self._mapping(FrozenDict(stored.notes.get("returned") or stored), shape, path)

    def _record(self, stored: Fields, path: Path) -> Any:
        cls = instances.class_for(self._classes, "record", stored.name, stored.notes.get("place"))
        if (schema := schema_of_class(cls)) is not None:
            return self.state(stored, stored.notes.get("version", 1), schema, path)
        notes = dict(stored.notes)
        if "hidden" in notes:
            notes["hidden"] = self.value(notes["hidden"], ANY, path)
        members = self._members(cls, stored, path, frozen=not notes.get("mutable"))
        return instances.build_record(cls, Fields(members, stored.name, notes))

    def _members(self, cls: type, stored: Mapping[str, Any], path: Path, *, frozen: bool) -> dict[str, Any]:
        members = {}
        for name, item in stored.items():
            shape, where = self._shapes_of(cls).get(name, ANY), (*path, name)
            item = self.value(item, shape, where)
            try:
                item = build(item, shape, where)
            except ValidationError:
                # Nothing checked a record's fields when it was stored, so only a plain contradiction is refused.
                if item is not None and all(_is_exact(option) for option in shape.options):
                    raise
            members[name] = freeze(item, where, 1 << 20) if frozen else item
        return members

    def _shapes_of(self, cls: type) -> dict[str, Shape]:
        if cls not in self._shapes:
            shapes = self._shapes[cls] = {}
            names = local_names(cls)
            for name, hint in ({} if package_of(cls) in SDKS else field_hints(cls, names)).items():
                with contextlib.suppress(GraphError):  # an annotation that cannot be resolved says nothing
                    shapes[name] = shape_of(hint, cls, names)
            if getattr(cls, "model_config", {}).get("use_enum_values"):
                shapes.clear()
        return self._shapes[cls]


def _only(shape: Shape, kinds: Any) -> Shape | None:
    found = [option for option in shape.options if isinstance(option, kinds)]
    return found[0] if len(found) == 1 else None


def _is_exact(shape: Shape) -> bool:
    return type(shape) is Shape and shape.cls is not None and (shape.cls in _EXACT or kind_of(shape.cls) == "record")


def _require_size(made: Any, stored: Any) -> Any:
    if len(made) != len(stored):
        raise MigrationError("Two stored keys or members of a set are now equal. Merge them with ag.transform_field.")
    return made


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
