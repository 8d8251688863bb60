"""JSON Schema for shapes: what `structure` takes. Validators are not described, nor types that JSON cannot build."""

import enum
import os
from collections.abc import Collection, Mapping
from typing import Any

from actorgraph._types.shapes import CollectionOf, LiteralOf, MappingOf, Shape, TupleOf, TypedDictOf, UnionOf
from actorgraph._types.structure import record_fields
from actorgraph._values.json_view import to_json
from actorgraph._values.records import is_model_class, is_named_tuple, layout_of
from actorgraph._values.scalars import scalar_of

Json = dict[str, Any]


class JsonSchemaWriter:
    """Writes one document. Named types go into its definitions, so that one can contain itself."""

    def __init__(self) -> None:
        self._definitions: Json = {}
        self._names: dict[object, str] = {}

    def document(self, root: Json) -> Json:
        """`root` with the definitions that it refers to."""
        definitions = {"$defs": self._definitions} if self._definitions else {}
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, **definitions}

    def shape(self, shape: Shape) -> Json:
        if isinstance(shape, LiteralOf):
            return {"enum": to_json(shape.values)}
        if isinstance(shape, CollectionOf):
            return {"type": "array", "items": self.shape(shape.item)}
        if isinstance(shape, TupleOf):
            size = len(shape.members)
            items = {"prefixItems": [self.shape(member) for member in shape.members]} if size else {}
            return {"type": "array", **items, "minItems": size, "maxItems": size}
        if isinstance(shape, MappingOf):
            return {"type": "object", "additionalProperties": self.shape(shape.value)}
        if isinstance(shape, UnionOf) and len(shape.members) > 1:
            return {"anyOf": [self.shape(member) for member in shape.members]}
        if isinstance(shape, UnionOf | TypedDictOf):
            return self._named(shape, shape.name)
        return {} if shape.cls is None else self._instance(shape.cls)

    def _instance(self, cls: Any) -> Json:
        if issubclass(cls, enum.Enum):
            return {"type": "integer"} if issubclass(cls, enum.Flag) else {"enum": to_json(list(cls))}
        if (scalar := scalar_of(cls)) is not None:
            return dict(scalar.json.schema)
        if issubclass(cls, os.PathLike):
            return {"type": "string"}
        return self._named(cls, cls.__name__) if layout_of(cls) or is_named_tuple(cls) else {}

    def _named(self, thing: Any, title: str) -> Json:
        if thing not in self._names:
            name = "".join(c if c.isascii() and c.isalnum() else "_" for c in title)
            while name in self._definitions:
                name += "_"
            self._names[thing], self._definitions[name] = name, {}
            self._definitions[name] = self._define(thing, name)
        return {"$ref": f"#/$defs/{self._names[thing]}"}

    def _define(self, thing: Any, name: str) -> Json:
        if isinstance(thing, UnionOf):
            return self.shape(thing.members[0])
        if isinstance(thing, TypedDictOf):
            extra = False if thing.extra is None else self.shape(thing.extra)
            return json_object({key: self.shape(s) for key, s in thing.members.items()}, sorted(thing.required), extra)
        if hasattr(thing, "__ag_state__"):
            return dict(thing.__ag_state__.schema().describe(self))
        if is_model_class(thing):
            try:
                described: Json = thing.model_json_schema(ref_template=f"#/$defs/{name}/$defs/{{model}}")
            except RuntimeError:  # pydantic's error for a field that has no JSON form
                return {"type": "object"}
            return described
        fields, shapes = record_fields(thing)
        required = [key for key, field in fields.items() if field.required]
        return json_object({key: self.shape(shape) for key, shape in shapes.items()}, required)


def json_object(properties: Mapping[str, Json], required: Collection[str], extra: Json | bool = False) -> Json:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": extra}
