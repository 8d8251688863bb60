"""Build declared types from JSON-shaped data, strictly: only what JSON cannot express is converted."""

import enum
import functools
import json
import os
from collections.abc import Callable, Mapping, Set
from typing import Any

import attrs

from actorgraph._errors import GraphError, ValidationError, pydantic_problems
from actorgraph._types.compile import shape_of
from actorgraph._types.errors import missing_names, refusal, unknown_name
from actorgraph._types.hints import hints_of, local_names
from actorgraph._types.pydantic_models import build_model
from actorgraph._types.shapes import CollectionOf, LiteralOf, MappingOf, Shape, TupleOf, TypedDictOf, UnionOf
from actorgraph._values.compare import edits
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json
from actorgraph._values.paths import Path
from actorgraph._values.records import declared_fields, is_model_class, is_named_tuple, layout_of
from actorgraph._values.scalars import Scalar, scalar_of
from actorgraph._values.vector import PVector


def structure(value: Any, type: Any, path: Path = ()) -> Any:
    """Return `value` frozen and as the declared `type`, or raise `ValidationError`."""
    frozen = freeze(value, path)
    built = build(frozen, shape_of(type), path)
    return frozen if built is frozen else freeze(built, path)


def build(value: Any, shape: Shape, path: Path) -> Any:
    """Return `value` itself if it fits `shape`, or else a value built from it, which is not yet frozen."""
    if shape.test(value):
        return value
    if isinstance(shape, UnionOf):
        return _either(value, shape, path)
    if isinstance(shape, CollectionOf | TupleOf) and isinstance(value, list | PVector | Set):
        return _collection(value, shape, path)
    if isinstance(shape, MappingOf | TypedDictOf) and isinstance(value, Mapping):
        return _mapping(value, shape, path)
    if isinstance(shape, LiteralOf):
        return _member(value, shape.values, shape, path)
    if type(shape) is Shape and shape.cls is not None:
        return _instance(value, shape, path)
    raise shape.mismatch(value, path)


def _either(value: Any, shape: UnionOf, path: Path) -> Any:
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
    # An error that lies deeper, or that a constructor gave, says more than that no member fits.
    inner = [error for error in errors if len(error.path) > len(path)] or [e for e in errors if e.__cause__]
    raise inner[0] if len(inner) == 1 else shape.mismatch(value, path)


def _collection(value: Any, shape: CollectionOf | TupleOf, path: Path) -> Any:
    is_set = issubclass(shape.cls, Set)
    if (isinstance(value, Set) and not is_set) or (isinstance(shape, TupleOf) and len(value) != len(shape.members)):
        raise shape.mismatch(value, path)
    items = [build(item, inner, where) for where, item, inner in shape.parts(value, path)]
    if not is_set:
        return tuple(items) if shape.cls is tuple else items
    try:
        return frozenset(items) if shape.cls is frozenset else set(items)
    except TypeError as error:
        raise refusal(path, value, f"the members of a set must be hashable ({error}).") from error


def _mapping(value: Mapping[Any, Any], shape: MappingOf | TypedDictOf, path: Path) -> Any:
    if isinstance(shape, TypedDictOf):
        built = dict(value)
        built.update({where[-1]: build(item, inner, where) for where, item, inner in shape.parts(built, path)})
        return shape.check(built, path)
    built = {build_key(key, shape, (*path, key)): build(item, shape.value, (*path, key)) for key, item in value.items()}
    if len(built) != len(value):
        raise refusal(path, value, f"two of its keys are the same {shape.key.name}. Drop one.")
    return built


def build_key(key: Any, shape: MappingOf, path: Path) -> Any:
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
    # A member whose value JSON cannot express, such as a tuple or a date, is given as it is shown.
    if isinstance(value, str | float | list | dict):
        shown = to_json(value)
        for member in members:
            if not edits(to_json(member), shown):
                return member
    raise shape.mismatch(value, path)


def _instance(value: Any, shape: Shape, path: Path) -> Any:
    cls = shape.cls
    if issubclass(cls, enum.Enum) and not issubclass(cls, enum.Flag):
        return _member(value, cls, shape, path)
    if hasattr(cls, "__ag_state__") and isinstance(value, Mapping):
        return cls.__ag_state__.schema().build(value, path)
    scalar = None if issubclass(cls, enum.Enum) else scalar_of(cls)
    if scalar is not None and not (isinstance(value, Mapping) and layout_of(cls)):
        return _scalar(value, scalar, shape, path)
    make = _maker(cls, value, path)
    if make is None:
        raise shape.mismatch(value, path)
    try:
        return make(value)
    except (ValidationError, GraphError):
        raise
    except Exception as error:  # the class's own constructor may raise anything
        reason, why = f"it is not a valid {shape.name}", pydantic_problems(error) or type(error).__name__
        raise refusal(path, value, f"{reason} ({error}).", f"{reason} ({why}).") from error


def _scalar(value: Any, scalar: Scalar, shape: Shape, path: Path) -> Any:
    form = scalar.json
    if not isinstance(value, form.takes) or (type(value) is bool and bool not in form.takes):
        raise shape.mismatch(value, path)
    try:
        built = form.read(shape.cls, value)
    except Exception as error:  # the class's own constructor may raise anything
        if shape.cls in (int, float):
            raise shape.mismatch(value, path) from None
        reason, remedy = f"it is not a valid {shape.name}", f"Give {form.hint}."
        raise refusal(path, value, f"{reason} ({error}). {remedy}", f"{reason}. {remedy}") from error
    return shape.check(built, path)


def _maker(cls: Any, value: Any, path: Path) -> Callable[[Any], Any] | None:
    """How to make a `cls` from this kind of JSON value, if it can be done."""
    if is_model_class(cls):
        return functools.partial(build_model, cls)
    if isinstance(value, Mapping) and (layout_of(cls) or is_named_tuple(cls)):
        return functools.partial(_record, cls, path)
    if isinstance(value, list) and is_named_tuple(cls) and len(value) <= len(cls._fields):
        return lambda items: _record(cls, path, dict(zip(cls._fields, items, strict=False)))
    if (type(value) is int and issubclass(cls, enum.Flag)) or (isinstance(value, str) and issubclass(cls, os.PathLike)):
        return lambda data: cls(data)
    return None


def _record(cls: Any, path: Path, value: Mapping[str, Any]) -> Any:
    inputs = record_inputs(cls)
    for name, item in value.items():
        if name not in inputs.shapes:
            raise unknown_name(cls.__name__, inputs.shapes, (*path, name), item)
    if missing := [name for name in inputs.required if name not in value]:
        raise missing_names(cls.__name__, missing, path)
    built = {name: build(item, inputs.shapes[name], (*path, name)) for name, item in value.items()}
    record = cls(**{inputs.arguments[name]: item for name, item in built.items() if name in inputs.arguments})
    for name, item in built.items():
        if name not in inputs.arguments:
            object.__setattr__(record, name, item)
    return record


@attrs.frozen
class RecordInputs:
    """What it takes to build a record: each field's shape, the constructor's name for it, and which must be given."""

    shapes: Mapping[str, Shape]
    arguments: Mapping[str, str]
    required: tuple[str, ...]


@functools.lru_cache(maxsize=256)
def record_inputs(cls: type) -> RecordInputs:
    fields, names = declared_fields(cls), local_names(cls)
    hints = hints_of(cls, names)
    return RecordInputs(
        {name: shape_of(hints.get(name, Any), cls, names) for name in fields},
        {name: field.argument for name, field in fields.items() if field.argument},
        tuple(name for name, field in fields.items() if field.argument and field.default is None),
    )
