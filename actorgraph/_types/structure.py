"""Build declared types from JSON-shaped data, strictly: only what JSON cannot express is converted."""

import contextlib
import enum
import functools
import inspect
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from actorgraph._errors import GraphError, ValidationError, pydantic_problems
from actorgraph._types.compile import shape_of
from actorgraph._types.hints import hints_of, local_names
from actorgraph._types.shapes import (
    ANY,
    CollectionOf,
    LiteralOf,
    MappingOf,
    Shape,
    TupleOf,
    TypedDictOf,
    UnionOf,
    missing_names,
    refusal,
    unknown_name,
)
from actorgraph._values import records
from actorgraph._values.compare import edits
from actorgraph._values.freeze import freeze, thaw
from actorgraph._values.json_view import to_json
from actorgraph._values.paths import Path
from actorgraph._values.records import RecordField, fields_of, is_model_class, is_named_tuple, layout_of
from actorgraph._values.scalars import SCALARS, Scalar, scalar_of
from actorgraph._values.vector import PVector

# Pydantic reads the JSON view of these back as another value.
_CHANGED_BY_JSON = ("bytes", "bytearray", "SecretStr", "SecretBytes")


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
        raise refusal(path, value, f"it matches several members of {shape.name}. Give each a Literal field of its own.")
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
        return functools.partial(_model, cls)
    if isinstance(value, Mapping) and (layout_of(cls) or is_named_tuple(cls)):
        return functools.partial(_record, cls, path)
    if isinstance(value, list) and is_named_tuple(cls) and len(value) <= len(cls._fields):
        return lambda items: _record(cls, path, dict(zip(cls._fields, items, strict=False)))
    if (type(value) is int and issubclass(cls, enum.Flag)) or (isinstance(value, str) and issubclass(cls, os.PathLike)):
        return lambda data: cls(data)
    return None


def _record(cls: Any, path: Path, value: Mapping[str, Any]) -> Any:
    fields, shapes = record_fields(cls)
    for name, item in value.items():
        if name not in fields:
            raise unknown_name(cls.__name__, fields, (*path, name), item)
    if missing := [name for name, field in fields.items() if field.required and name not in value]:
        raise missing_names(cls.__name__, missing, path)
    built = {name: build(item, shapes[name], (*path, name)) for name, item in value.items()}
    record = cls(**{argument: item for name, item in built.items() if (argument := fields[name].argument)})
    for name, item in built.items():
        if fields[name].argument is None:
            object.__setattr__(record, name, item)
    return record


@functools.lru_cache(maxsize=256)
def record_fields(cls: type) -> tuple[dict[str, RecordField], dict[str, Shape]]:
    """The fields of a record class or a named tuple, and their shapes."""
    fields, names = records.declared_fields(cls), local_names(cls)
    hints = hints_of(cls, names)
    return fields, {name: shape_of(hints.get(name, Any), cls, names) for name in fields}


# Pydantic models, built from JSON, from Python values, or from a model's own JSON view


def _model(cls: Any, value: Any) -> Any:
    """Raises what pydantic raises. Unknown keys are refused, unless the model allows extras."""
    value = thaw(value)
    allows_extras = cls.model_config.get("extra") == "allow"
    if not allows_extras:
        with contextlib.suppress(ValueError):
            return _validate_model(cls, value, forbid=True)
    reader = _ViewReader()
    value = reader.read(value, shape_of(cls).options)
    return _validate_model(cls, value, forbid=not (allows_extras or reader.met_extras))


def _validate_model(cls: Any, value: Any, *, forbid: bool) -> Any:
    accepted = _parameters(cls)
    options: dict[str, Any] = {"by_name": True} if "by_name" in accepted else {}
    if forbid and "extra" in accepted:
        options["extra"] = "forbid"
    if not _is_json(value):
        try:
            return cls.model_validate(value, **options)
        except ValueError:
            # A strict model takes a date as text only from JSON, whatever else the input holds.
            if not _survives_json(value):
                raise
        value = to_json(value)
    return cls.model_validate_json(json.dumps(value), strict=True, **options)


@functools.lru_cache(maxsize=256)
def _parameters(cls: Any) -> frozenset[str]:
    return frozenset(inspect.signature(cls.model_validate_json).parameters)


def _is_json(value: Any) -> bool:
    """Whether JSON text carries this value to pydantic as it is."""
    cls = type(value)
    if cls is dict:
        return all(type(key) is str and _is_json(key) and _is_json(item) for key, item in value.items())
    if cls is list:
        return all(map(_is_json, value))
    if cls is str:
        return bool(value.isascii() or value.encode(errors="ignore").decode() == value)
    if cls is int:
        return type(to_json(value)) is int
    return value is None or cls is bool or (cls is float and math.isfinite(value))


def _survives_json(value: Any) -> bool:
    if records.is_record(value):
        # A model's view may leave fields out.
        return to_json(value) == to_json(fields_of(value)) and _survives_json(fields_of(value))
    if isinstance(value, Mapping):
        return all(map(_survives_json, (*value, *value.values())))
    if isinstance(value, list | tuple | Set):
        return all(map(_survives_json, value))
    scalar = scalar_of(value.__class__)
    return isinstance(value, enum.Enum) or (scalar is not None and scalar.name not in _CHANGED_BY_JSON)


class _ViewReader:
    """Undoes what a model's JSON view adds: computed fields, serialization aliases, and text for numbers and bytes.

    It walks the data beside the annotations: `options` are the types that a value may have. Afterwards, `met_extras`
    tells whether it kept an unknown key for a model that allows extras.
    """

    def __init__(self) -> None:
        self.met_extras = False

    def read(self, value: Any, options: tuple[Shape, ...]) -> Any:
        options = tuple(_without_roots(options))
        if type(value) is dict:
            return self._object(value, options)
        if type(value) is list:
            inner = [shape.item for shape in options if isinstance(shape, CollectionOf)]
            inner += [member for shape in options if isinstance(shape, TupleOf) for member in shape.members]
            options = _options(inner)
            return [self.read(item, options) for item in value]
        classes = {shape.cls for shape in options} - {type(None)}
        if type(value) is str and classes and classes <= {int, float}:
            with contextlib.suppress(ValueError):
                return SCALARS["float"].json.read(float, value)
        if type(value) is str and classes == {bytes} and not _is_json(value):
            return value.encode(errors="surrogateescape")
        return value

    def _object(self, value: dict[Any, Any], options: tuple[Shape, ...]) -> dict[Any, Any]:
        models = [shape.cls for shape in options if is_model_class(shape.cls)]
        entries = {}
        for key, item in value.items():
            inner = [shape.value for shape in options if isinstance(shape, MappingOf)]
            inner += [
                shape.members[key] for shape in options if isinstance(shape, TypedDictOf) and key in shape.members
            ]
            inner += [ANY] * (ANY in options)
            fields = [_model_keys(model)[key] for model in models if key in _model_keys(model)]
            if not (inner or fields):
                if any(key in (name, info.alias) for m in models for name, info in m.model_computed_fields.items()):
                    continue
                self.met_extras |= any(model.model_config.get("extra") == "allow" for model in models)
            names = {name for name, _ in fields}
            name = names.pop() if len(names) == 1 and not inner and names.isdisjoint(value) else key
            entries[name] = self.read(item, _options([*inner, *(shape for _, shape in fields)]))
        return entries


def _options(shapes: list[Shape]) -> tuple[Shape, ...]:
    return tuple(option for shape in shapes for option in shape.options)


def _without_roots(options: tuple[Shape, ...]) -> Iterator[Shape]:
    for shape in options:
        is_root = getattr(shape.cls, "__pydantic_root_model__", False)
        yield from _model_keys(shape.cls)["root"][1].options if is_root else (shape,)


@functools.lru_cache(maxsize=256)
def _model_keys(model: Any) -> dict[str, tuple[str, Shape]]:
    """For each key that stands for a field: the key under which pydantic reads that field, and its shape."""
    shown, read = {}, {}
    for name, info in model.model_fields.items():
        try:
            shape = shape_of(info.annotation, model)
        except GraphError:  # pydantic takes annotations that are no types
            shape = ANY
        read[name] = name, shape
        if isinstance(info.validation_alias, str):
            read[info.validation_alias] = info.validation_alias, shape
        if info.serialization_alias and model.model_config.get("serialize_by_alias"):
            shown[info.serialization_alias] = name, shape
    return shown | read
