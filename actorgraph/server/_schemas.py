"""The JSON Schema of a graph's input."""

import dataclasses
import enum
import os
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from actorgraph._state.compile import schema_for
from actorgraph._state.schema import Schema
from actorgraph._types.shapes import Choice, Either, Items, Keys, Pairs, Row, Shape
from actorgraph._types.structure import _members
from actorgraph._values.json_view import to_json
from actorgraph._values.scalars import scalar_of
from actorgraph._values.updates import ABSENT

Json = dict[str, Any]


def input_schema(cls: type | None) -> Json:
    """What a thread's first input looks like. Validators are not described, nor types that JSON cannot build."""
    writer = _Writer()
    root = writer.state(schema_for(cls))
    definitions = {"$defs": writer.definitions} if writer.definitions else {}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, **definitions}


class _Writer:
    """Named types go into `definitions`, so that one can contain itself."""

    def __init__(self) -> None:
        self.definitions: Json = {}
        self._names: dict[object, str] = {}

    def state(self, schema: Schema) -> Json:
        if schema.fields is None:
            return {"type": "object"}
        properties, required = {}, []
        for name, field in schema.fields.items():
            described = self.state(field.channel) if field.channel else self.shape(field.site.shape)
            # A factory's value is not shown, as making one may have effects.
            default = {} if field.channel or field.constant is ABSENT else {"default": to_json(field.constant)}
            properties[name] = {**described, **default}
            if field.required:
                required.append(name)
        return {"title": schema.name, **_object(properties, required)}

    def shape(self, shape: Shape) -> Json:
        if isinstance(shape, Choice):
            return {"enum": to_json(shape.values)}
        if isinstance(shape, Items):
            return {"type": "array", "items": self.shape(shape.item)}
        if isinstance(shape, Row):
            size = len(shape.members)
            items = {"prefixItems": [self.shape(member) for member in shape.members]} if size else {}
            return {"type": "array", **items, "minItems": size, "maxItems": size}
        if isinstance(shape, Pairs):
            return {"type": "object", "additionalProperties": self.shape(shape.value)}
        if isinstance(shape, Either) and len(shape.members) > 1:
            return {"anyOf": [self.shape(member) for member in shape.members]}
        if isinstance(shape, Either | Keys):
            return self._named(shape, shape.name)
        return {} if shape.cls is None else self._instance(shape.cls)

    def _instance(self, cls: Any) -> Json:
        if issubclass(cls, enum.Enum):
            return {"type": "integer"} if issubclass(cls, enum.Flag) else {"enum": to_json(list(cls))}
        if (scalar := scalar_of(cls)) is not None:
            return dict(scalar.json.schema)
        if issubclass(cls, os.PathLike):
            return {"type": "string"}
        is_record = attrs.has(cls) or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
        return self._named(cls, cls.__name__) if is_record or hasattr(cls, "model_json_schema") else {}

    def _named(self, thing: Any, title: str) -> Json:
        if thing not in self._names:
            name = "".join(c if c.isascii() and c.isalnum() else "_" for c in title)
            while name in self.definitions:
                name += "_"
            self._names[thing], self.definitions[name] = name, {}
            self.definitions[name] = self._define(thing, name)
        return {"$ref": f"#/$defs/{self._names[thing]}"}

    def _define(self, thing: Any, name: str) -> Json:
        if isinstance(thing, Either):
            return self.shape(thing.members[0])
        if isinstance(thing, Keys):
            extra = False if thing.extra is None else self.shape(thing.extra)
            return _object({key: self.shape(s) for key, s in thing.members.items()}, sorted(thing.required), extra)
        if hasattr(thing, "__ag_state__"):
            return self.state(schema_for(thing))
        if hasattr(thing, "model_json_schema"):
            try:
                described: Json = thing.model_json_schema(ref_template=f"#/$defs/{name}/$defs/{{model}}")
            except RuntimeError:  # pydantic's error for a field that has no JSON form
                return {"type": "object"}
            return described
        members = _members(thing)
        required = [key for key, (argument, needed, _) in members.items() if argument and needed]
        return _object({key: self.shape(member[2]) for key, member in members.items()}, required)


def _object(properties: Mapping[str, Json], required: Collection[str], extra: Json | bool = False) -> Json:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": extra}
