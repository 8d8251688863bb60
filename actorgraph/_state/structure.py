"""Build declared types from JSON-shaped data, strictly: only what JSON cannot express is converted."""

import base64
import dataclasses
import datetime
import enum
import functools
import inspect
import json
import os
from collections.abc import Callable, Mapping, Set
from typing import Any

import attrs

from actorgraph._errors import GraphError, ValidationError
from actorgraph._state.freeze import freeze
from actorgraph._state.hints import hints_of, local_names
from actorgraph._state.jsonable import to_json
from actorgraph._state.paths import Path
from actorgraph._state.refusals import missing_names, refusal, unknown_name
from actorgraph._state.shapes import Choice, Either, Items, Keys, Pairs, Row, Shape
from actorgraph._state.types import shape_of
from actorgraph._state.vector import PVector

# By name, so that importing this module does not import theirs.
_FROM_TEXT = frozenset({"uuid", "decimal", "fractions", "zoneinfo", "ipaddress"})


def structure(value: Any, type: Any, path: Path = ()) -> Any:
    """Return `value` frozen and as the declared `type`, or raise `ValidationError`."""
    frozen = freeze(value, path)
    built = build(frozen, shape_of(type), path)
    return frozen if built is frozen else freeze(built, path)


def build(value: Any, shape: Shape, path: Path) -> Any:
    """Return `value` itself if it fits `shape`, or else a value built from it, which is not yet frozen."""
    if shape.test(value):
        return value
    if isinstance(shape, Either):
        return _either(value, shape, path)
    if isinstance(shape, Items | Row) and isinstance(value, list | PVector | Set):
        return _collection(value, shape, path)
    if isinstance(shape, Pairs | Keys) and isinstance(value, Mapping):
        return _mapping(value, shape, path)
    if isinstance(shape, Choice):
        return _member(value, shape.values, shape, path)
    if type(shape) is Shape and shape.cls is not None:
        return _instance(value, shape, path)
    raise shape.fault(value, path)


def _either(value: Any, shape: Either, path: Path) -> Any:
    built, errors = [], []
    for option in shape.options:
        try:
            built.append(build(value, option, path))
        except ValidationError as error:
            errors.append(error)
    if isinstance(value, Mapping) and any(other != built[0] for other in built[1:]):
        raise refusal(path, value, f"it fits several members of {shape.name}. Give each a Literal field of its own.")
    if built:
        return built[0]
    inner = [error for error in errors if len(error.path) > len(path)]
    raise inner[0] if len(inner) == 1 else shape.fault(value, path)


def _collection(value: Any, shape: Items | Row, path: Path) -> Any:
    is_set = issubclass(shape.cls, Set)
    if (isinstance(value, Set) and not is_set) or (isinstance(shape, Row) and len(value) != len(shape.members)):
        raise shape.fault(value, path)
    items = [build(item, inner, where) for where, item, inner in shape.parts(value, path)]
    if not is_set:
        return tuple(items) if shape.cls is tuple else items
    try:
        return frozenset(items) if shape.cls is frozenset else set(items)
    except TypeError as error:
        raise refusal(path, value, f"the members of a set must be hashable ({error}).") from error


def _mapping(value: Mapping[Any, Any], shape: Pairs | Keys, path: Path) -> Any:
    if isinstance(shape, Keys):
        built = dict(value)
        built.update({where[-1]: build(item, inner, where) for where, item, inner in shape.parts(built, path)})
        return shape.check(built, path)
    built = {build_key(key, shape, (*path, key)): build(item, shape.value, (*path, key)) for key, item in value.items()}
    if len(built) != len(value):
        raise refusal(path, value, f"two of its keys are the same {shape.key.name}. Drop one.")
    return built


def build_key(key: Any, shape: Pairs, path: Path) -> Any:
    """A key as its declared type. JSON spells every key as a string, even a number."""
    try:
        return build(key, shape.key, path)
    except ValidationError as error:
        try:
            return build(json.loads(key), shape.key, path)
        except (ValueError, TypeError, RecursionError, ValidationError):
            raise error from None


def _member(value: Any, members: Any, shape: Shape, path: Path) -> Any:
    for member in members:
        if isinstance(member, enum.Enum) and type(member.value) is type(value) and member.value == value:
            return member
    raise shape.fault(value, path)


def _instance(value: Any, shape: Shape, path: Path) -> Any:
    cls = shape.cls
    if issubclass(cls, enum.Enum) and not issubclass(cls, enum.Flag):
        return _member(value, cls, shape, path)
    if hasattr(cls, "__ag_state__") and isinstance(value, Mapping):
        return cls.__ag_state__.schema().build(value, path)
    make = _maker(cls, value, path)
    if make is None:
        raise shape.fault(value, path)
    try:
        return make(value)
    except (ValidationError, GraphError):
        raise
    except Exception as error:  # the class's own constructor may raise anything
        raise refusal(path, value, f"it is not a valid {shape.name} ({error}).") from error


def _maker(cls: Any, value: Any, path: Path) -> Callable[[Any], Any] | None:
    """How to make a `cls` from this kind of JSON value, if it can be done."""
    if hasattr(cls, "model_validate_json"):
        return functools.partial(_model, cls)
    if isinstance(value, Mapping) and (attrs.has(cls) or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")):
        return functools.partial(_record, cls, path)
    if isinstance(value, list) and hasattr(cls, "_fields") and len(value) <= len(cls._fields):
        return lambda items: _record(cls, path, dict(zip(cls._fields, items, strict=False)))
    if type(value) in (int, float) and cls is datetime.timedelta:
        return lambda seconds: datetime.timedelta(seconds=seconds)
    if type(value) is int and (cls.__module__ == "decimal" or issubclass(cls, enum.Flag)):
        return lambda number: cls(number)
    if not isinstance(value, str):
        return None
    if cls is bytes:
        return functools.partial(base64.b64decode, validate=True)
    if issubclass(cls, datetime.date | datetime.time):
        return lambda text: cls.fromisoformat(text)
    return cls if cls.__module__ in _FROM_TEXT or issubclass(cls, os.PathLike) else None


def _model(cls: Any, value: Any) -> Any:
    options: dict[str, Any] = {"strict": True}
    accepted = inspect.signature(cls.model_validate_json).parameters
    if "extra" in accepted and cls.model_config.get("extra") != "allow":
        options["extra"] = "forbid"
    if "by_name" in accepted:
        options["by_name"] = True
    return cls.model_validate_json(json.dumps(to_json(value)), **options)


@functools.lru_cache(maxsize=256)
def _members(cls: Any) -> dict[str, tuple[str | None, bool, Shape]]:
    """For each field of a record: its argument (None if it takes none), whether it is required, and its shape."""
    found: dict[str, tuple[str | None, bool]]
    if attrs.has(cls):
        found = {a.name: (a.alias if a.init else None, a.default is attrs.NOTHING) for a in attrs.fields(cls)}
    elif dataclasses.is_dataclass(cls):
        found = {
            f.name: (f.name if f.init else None, f.default is f.default_factory is dataclasses.MISSING)
            for f in dataclasses.fields(cls)
        }
    else:
        found = {name: (name, name not in cls._field_defaults) for name in cls._fields}
    names = local_names(cls)
    hints = hints_of(cls, names)
    return {name: (*details, shape_of(hints.get(name, Any), cls, names)) for name, details in found.items()}


def _record(cls: Any, path: Path, value: Mapping[str, Any]) -> Any:
    members = _members(cls)
    for name, item in value.items():
        if name not in members:
            raise unknown_name(cls.__name__, members, (*path, name), item)
    if missing := [name for name, (alias, needed, _) in members.items() if alias and needed and name not in value]:
        raise missing_names(cls.__name__, missing, path)
    built = {name: build(item, members[name][2], (*path, name)) for name, item in value.items()}
    record = cls(**{alias: item for name, item in built.items() if (alias := members[name][0])})
    for name, item in built.items():
        if members[name][0] is None:
            object.__setattr__(record, name, item)
    return record
