"""Build a pydantic model from input: from JSON, from Python values, or from the model's own JSON view."""

import contextlib
import enum
import functools
import inspect
import json
import math
from collections.abc import Iterator, Mapping, Set
from typing import Any

from actorgraph._errors import GraphError
from actorgraph._types.compile import shape_of
from actorgraph._types.shapes import ANY, CollectionOf, MappingOf, Shape, TupleOf, TypedDictOf
from actorgraph._values.freeze import thaw
from actorgraph._values.json_view import to_json
from actorgraph._values.records import fields_of, is_model_class, is_record
from actorgraph._values.scalars import SCALARS, scalar_of

# Pydantic reads the JSON view of these back as another value.
_CHANGED_BY_JSON = ("bytes", "bytearray", "SecretStr", "SecretBytes")


def build_model(cls: Any, value: Any) -> Any:
    """Raises what pydantic raises. Unknown keys are refused, unless the model allows extras."""
    value = thaw(value)
    allows_extras = cls.model_config.get("extra") == "allow"
    if not allows_extras:
        with contextlib.suppress(ValueError):
            return _validate(cls, value, forbid=True)
    reader = _ViewReader()
    value = reader.read(value, shape_of(cls).options)
    return _validate(cls, value, forbid=not (allows_extras or reader.met_extras))


def _validate(cls: Any, value: Any, *, forbid: bool) -> Any:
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
    if is_record(value):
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
            fields = [_fields(model)[key] for model in models if key in _fields(model)]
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
        yield from _fields(shape.cls)["root"][1].options if is_root else (shape,)


@functools.lru_cache(maxsize=256)
def _fields(model: Any) -> dict[str, tuple[str, Shape]]:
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
