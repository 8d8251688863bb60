"""Follow annotations to every class that they name, and describe the types that were found.

A digest of the description is stored with each thread, so the text for a given schema must never change. It names no
module, so that a class can move.
"""

import enum
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from actorgraph._state.compile import MappingState, schema_of_class
from actorgraph._state.reducers import Reducer
from actorgraph._state.schema import Schema
from actorgraph._types import hints
from actorgraph._types.hints import SDKS, is_typed_dict, package_of
from actorgraph._values.records import is_named_tuple, layout_of
from actorgraph._values.scalars import scalar_of

_TOO_GENERAL = frozenset({"builtins", "typing", "typing_extensions", "abc", "collections"})


class Annotation(NamedTuple):
    """A type, with the module and the local names that any text in it refers to."""

    hint: Any
    module: str
    names: Mapping[str, Any]


def default_name(cls: type) -> str:
    """The stored name. Only an SDK's classes have their module in it, because many of them share a name."""
    head, bracket, arguments = cls.__qualname__.partition("[")
    name = head.rpartition("<locals>.")[2] + bracket + hints.without_modules(arguments)
    return f"{cls.__module__}.{name}" if package_of(cls) in SDKS else name


def kind_of(cls: Any) -> str | None:
    """The tag under which instances are stored part by part, or None if they cannot be."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, tuple):
        return "named" if is_named_tuple(cls) else None
    if issubclass(cls, MappingState):
        return "record"
    # What a built-in base holds, such as an exception's arguments, is in no field.
    if any(base.__module__ == "builtins" for base in cls.__mro__[:-1]):
        return None
    return None if layout_of(cls) is None else "record"


class ClassFinder:
    """Collects classes from schemas and annotations. Each method also returns a description of what it was given.

    `classes` can be stored. So can the subclasses of `bases`, and the response objects of `sdks`. `scalars` are the
    scalar types, and subclasses of them, that annotations name. `bodies` has the description of each named type.
    """

    def __init__(self) -> None:
        self.classes: dict[type, None] = {}
        self.bases: dict[type, None] = {}
        self.scalars: dict[type, None] = {}
        self.sdks: set[str] = set()
        self.bodies: dict[Any, str] = {}

    def schema(self, schema: Schema) -> str:
        if schema.cls is None or schema.fields is None:
            return "schemaless"
        self.classes[schema.state_type] = None
        names, lines = schema.names, []
        for name, field in sorted(schema.fields.items()):
            text = self.schema(field.channel) if field.channel else self.hint(field.type, schema.cls.__module__, names)
            # The reducer decides the family of the container.
            family = field.reducer.kind or field.reducer.name if isinstance(field.reducer, Reducer) else "function"
            lines.append(f"{name}:{text}/{family}{'/opaque' * field.opaque}")
        return f"{'mapping' if is_typed_dict(schema.cls) else 'state'}{schema.version}({','.join(lines)})"

    def hint(self, hint: Any, module: str, names: Mapping[str, Any]) -> str:
        kind, origin, arguments = hints.classify(hints.unwrap(hint)[0])
        if kind == "literal":
            return f"Literal[{','.join(sorted(self._literal(value, names) for value in arguments))}]"
        parts = [self.hint(argument, module, names) for argument in arguments]
        if kind == "union":
            return "|".join(sorted(parts))
        name = self._origin(kind, origin, module, names)
        return f"{name}[{','.join(parts)}]" if parts else name

    def _literal(self, value: Any, names: Mapping[str, Any]) -> str:
        return f"{self.cls(type(value), names)}.{value.name}" if isinstance(value, enum.Enum) else ascii(value)

    def _origin(self, kind: hints.Kind, hint: Any, module: str, names: Mapping[str, Any]) -> str:
        match kind:
            case "text":
                key = text, module = hints.forward_text(hint, module)
                return self._alias(key, text, [hints.resolve_if_possible(text, module, names)], module, names)
            case "alias":
                name = hint.__name__
                return self._alias(hint, name, [hint.__value__], hint.__module__, {**names, name: hint})
            case "variable":
                return self._alias(hint, hint.__name__, [hint.__bound__, *hint.__constraints__], module, names)
            case "new_type":
                return self.hint(hint.__supertype__, module, names)
            case "special":
                return "NoneType" if hint is None else hints.special_name(hint) or type(hint).__name__
        if scalar_of(hint) is not None and not kind_of(hint):
            self.scalars[hint] = None
        if package_of(hint) not in _TOO_GENERAL and not is_typed_dict(hint):
            self.bases[hint] = None
        return self.cls(hint, names)

    def _alias(self, key: Any, name: str, meanings: Iterable[Any], module: str, names: Mapping[str, Any]) -> str:
        if key not in self.bodies:
            self.bodies[key] = name
            self.bodies[key] = f"{name}={'|'.join(self.hint(meaning, module, names) for meaning in meanings)}"
        return name

    def cls(self, cls: Any, names: Mapping[str, Any]) -> str:
        name = default_name(cls)
        if cls not in self.bodies and (kind_of(cls) or is_typed_dict(cls)):
            self.bodies[cls] = name
            if kind_of(cls):
                self.classes[cls] = None
            self.bodies[cls] = f"{name}({self._body(cls, names)})"
        return name

    def _body(self, cls: Any, names: Mapping[str, Any]) -> str:
        if package_of(cls) in SDKS:
            self.sdks.add(package_of(cls))
            return ""
        if issubclass(cls, enum.Enum):
            return ",".join(sorted(cls.__members__))
        if (schema := schema_of_class(cls)) is not None:
            return self.schema(schema)
        # The names of a function that has returned are kept by the state class that was declared in it.
        names = {**(names if "<locals>" in cls.__qualname__ else {}), **hints.local_names(cls)}
        fields = hints.field_hints(cls, names)
        needed = hints.required_keys(cls, fields) if is_typed_dict(cls) else fields
        lines = [f"{k}{'?' * (k not in needed)}:{self.hint(hint, cls.__module__, names)}" for k, hint in fields.items()]
        return ",".join(lines if issubclass(cls, tuple) else sorted(lines))


_DESCRIPTIONS: "weakref.WeakKeyDictionary[Schema, str]" = weakref.WeakKeyDictionary()


def description(schema: Schema) -> str:
    """The declared shape of a schema, and of all that it reaches, as text."""
    if schema not in _DESCRIPTIONS:
        finder = ClassFinder()
        _DESCRIPTIONS[schema] = "\n".join([finder.schema(schema), *sorted(finder.bodies.values())])
    return _DESCRIPTIONS[schema]
