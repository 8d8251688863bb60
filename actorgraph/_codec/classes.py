"""The classes that may be stored and built. A stored name only ever selects among them; nothing is imported."""

import enum
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MemberDescriptorType
from typing import Any, NamedTuple, TypeVar, overload

import attrs

from actorgraph._errors import GraphError, MigrationError
from actorgraph._state.compile import MappingState, schema_of_class
from actorgraph._state.messages import langchain
from actorgraph._state.options import takes
from actorgraph._state.reducers import Reducer
from actorgraph._state.schema import Schema
from actorgraph._types import hints
from actorgraph._types.hints import SDKS, is_typed_dict, package_of
from actorgraph._values.records import ReadOnly, is_named_tuple, layout_of
from actorgraph._values.scalars import ENCODERS, Scalar, scalar_of

C = TypeVar("C", bound=type)
Converter = Callable[[Any], Any]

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


@functools.lru_cache(maxsize=4096)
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
        if schema.has_messages:
            self.bases[langchain().BaseMessage] = None
        if schema.cls is None or schema.fields is None:
            return "schemaless"
        if issubclass(schema.state_type, ReadOnly):  # In a payload, such a state is stored as any other record is.
            self.cls(schema.cls, schema.names)
        else:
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
    """The types of a schema, and all that they reach, as text that names no module, so that a class can move.

    A digest of it is stored with each thread, so the text for a given schema must never change.
    """
    if schema not in _DESCRIPTIONS:
        finder = ClassFinder()
        _DESCRIPTIONS[schema] = "\n".join([finder.schema(schema), *sorted(finder.bodies.values())])
    return _DESCRIPTIONS[schema]


class Unstorable(Exception):
    """Why a value cannot be stored. On the way out, `steps` gathers its path, innermost first.

    `redacted` is the wording to store, where `problem` quotes a user's exception, which may show the value.
    """

    def __init__(self, problem: str, value: Any = None, *, redacted: str | None = None) -> None:
        self.problem, self.redacted = problem, redacted or problem
        self.steps: list[Any] = []
        self.value = value


@attrs.frozen
class Registration:
    cls: type
    name: str
    encode: Converter | None
    decode: Converter | None
    names: dict[str, Any]
    implied: bool = False  # by an annotation, with no call of `register`


# Only ever appended to, so its length tells whether anything has changed.
_REGISTRATIONS: list[Registration] = []


@overload
def register(
    cls: C, /, *, name: str | None = None, encode: Converter | None = None, decode: Converter | None = None
) -> C: ...
@overload
def register(
    *, name: str | None = None, encode: Converter | None = None, decode: Converter | None = None
) -> Callable[[C], C]: ...
def register(
    cls: Any = None, /, *, name: str | None = None, encode: Converter | None = None, decode: Converter | None = None
) -> Any:
    """Let this process store and load instances of a class that no schema names. Also a decorator.

    A dataclass, attrs class, pydantic model, named tuple or enum is stored by its fields, and brings in the classes
    that its annotations name. Any other class needs `encode(instance)`, which returns storable data, and
    `decode(data)`. `name` is what the store calls the class: by default its own name, without the module.
    Raises `GraphError` for a bad argument.
    """
    if cls is None:
        return functools.partial(register, name=name, encode=encode, decode=decode)
    if not isinstance(cls, type):
        raise GraphError(f"ag.register takes a class, not {cls!r}. Give its options by name.")
    if name is not None and (type(name) is not str or not name):
        raise GraphError(f"The name for {cls.__name__} must be a string that is not empty, not {name!r}.")
    if kind_of(cls) or is_typed_dict(cls):
        if encode is not None or decode is not None:
            raise GraphError(f"{cls.__name__} is stored by its fields, so it takes no encode= or decode=. Drop them.")
    elif not (callable(encode) and callable(decode) and takes(encode, 1) and takes(decode, 1)):
        raise GraphError(
            f"{cls.__name__} is not a dataclass, attrs class, pydantic model, named tuple or enum. Give both "
            "encode=, a function from an instance to plain data, and decode=, a function back."
        )
    names = {key: value for key, value in hints.local_names(cls).items() if isinstance(value, type)}
    _REGISTRATIONS.append(Registration(cls, name or default_name(cls), encode, decode, names))
    if encode is not None:
        ENCODERS[cls] = encode
    return cls


class Classes:
    """The storable classes: those that the schemas and an optional annotation name, and all that are registered.

    Later calls of `register` count too. `extensions` caches the results of `extended`, by the name of the type.
    """

    def __init__(
        self, schemas: Iterable[Schema], annotation: Annotation | None = None, base: "Classes | None" = None
    ) -> None:
        self.extensions: dict[str, Classes] = {}
        self._base, self._unshareable = base, 0
        self._schemas = tuple(schemas)
        self._annotation = annotation
        self._made: _Index | None = None

    @property
    def _index(self) -> "_Index":
        if self._made is None or self._made.count != len(_REGISTRATIONS):
            self._made = _Index(self._schemas, self._annotation)
        return self._made

    @property
    def registrations(self) -> int:
        return len(_REGISTRATIONS)

    @property
    def revision(self) -> tuple[int, int]:
        """While this stays the same, each value that was written or read can stand for what a later read would give."""
        return len(_REGISTRATIONS), self._unshareable

    def note_unshareable(self) -> None:
        """A value was written or read that may change in place, or that a later read may not give again."""
        self._unshareable += 1
        if self._base is not None:
            self._base.note_unshareable()

    def extended(self, annotation: Annotation) -> "tuple[str, Classes]":
        """The name of a type, and these classes with those that it names."""
        name = ClassFinder().hint(*annotation)
        if name not in self.extensions or self.extensions[name]._annotation != annotation:
            self.extensions[name] = Classes(self._schemas, annotation, self)
        return name, self.extensions[name]

    def registration(self, cls: type) -> Registration | None:
        return self._index.registered.get(cls)

    def declared(self, cls: type) -> type | None:
        """The nearest base of a scalar's class, or that class itself, that an annotation names."""
        return next((base for base in cls.__mro__ if base in self._index.scalars), None)

    def place_of(self, cls: type) -> str | None:
        """The dotted name of the channel that has this class, "" for a whole state, or None."""
        return self._index.places.get(cls)

    def name_of(self, cls: type) -> str:
        """The name to store. Raises `Unstorable` unless that name leads back to this class."""
        index = self._index
        if cls not in index.verified:
            name = index.name(cls)
            found = index.candidates(name, cls)
            if not found:
                options = "" if kind_of(cls) else ", encode=..., decode=..."
                why = "which no schema names" if kind_of(cls) else "which the store has no form for"
                raise Unstorable(
                    f"is of the class {cls.__name__}, {why}. Call ag.register({cls.__name__}{options}), or use plain "
                    "data."
                )
            if found != [cls]:
                raise Unstorable(f"is of a class whose name is not its own: {_clash(name, {cls, *found})}")
            index.verified[cls] = name
        return index.verified[cls]

    def knows(self, name: str) -> bool:
        return bool(self._index.candidates(name))

    def find(self, name: str, place: str | None = None) -> Any:
        """The class to build for a stored name, or else for a stored place. Raises `MigrationError`."""
        index = self._index
        found = index.candidates(name) or index.successors(name)
        if not found and place is not None:
            found = list(index.at.get(place, ()))
            found = found if len(found) == 1 else []
        if len(found) > 1:
            raise MigrationError(f"The stored class {name!r} cannot be told: {_clash(name, found)}")
        if not found:
            raise MigrationError(
                f"The stored class {name!r} is not known. Import it and name it in the schema, or call "
                f"ag.register(TheClass, name={name!r}); or convert its values with ag.transform_field."
            )
        return found[0]


def _clash(name: str, classes: Iterable[type]) -> str:
    listed = " and ".join(sorted(f"{cls.__module__}.{cls.__qualname__}" for cls in classes))
    return f"{listed} are each called {name!r}. Give one another name with ag.register(TheClass, name=...)."


def _by_base(cls: type, scalar: Scalar) -> Registration:
    """A subclass of a scalar type that an annotation names is stored as that type, and built from it again."""

    def encode(value: Any) -> Any:
        data = scalar.convert(value, scalar.cls)
        rebuilt = decode(data)
        if (value == value and rebuilt != value) or (type(value) is cls and attributes(rebuilt) != attributes(value)):
            raise ValueError(f"a {scalar.name} does not hold all of it")
        return data

    def decode(data: Any) -> Any:
        return scalar.convert(data, cls)

    return Registration(cls, default_name(cls), encode, decode, {}, implied=True)


def attributes(value: Any) -> dict[str, Any]:
    """What an instance of a scalar's subclass holds besides its value."""
    scalar: Any = scalar_of(value.__class__)
    own = [cls for cls in type(value).__mro__ if cls not in scalar.cls.__mro__]
    slots = [name for cls in own for name, member in vars(cls).items() if isinstance(member, MemberDescriptorType)]
    held = {} if scalar.cls.__dictoffset__ else getattr(value, "__dict__", {})
    return {**held, **{name: getattr(value, name) for name in slots if hasattr(value, name)}}


class _Index:
    """The classes by stored name. It is out of date once there are more than `count` registrations."""

    def __init__(self, schemas: tuple[Schema, ...], annotation: Annotation | None) -> None:
        self.count = len(_REGISTRATIONS)
        # A class that is defined and registered again, as in a notebook, takes the place of the earlier one.
        by_class = {each.cls: each for each in _REGISTRATIONS}.values()
        latest = {(each.cls.__module__, each.cls.__qualname__, each.name): each for each in by_class}.values()
        self.registered = {each.cls: each for each in latest}
        self.places: dict[type, str] = {}
        self.at: dict[str, set[type]] = {}
        self.verified: dict[type, str] = {}
        self._finder = ClassFinder()
        for schema in schemas:
            self._finder.schema(schema)
            self._place(schema, ())
        if annotation is not None:
            self._finder.hint(*annotation)
        # A registration is for the whole process, so the `str` in its class must not loosen what this graph stores.
        self.scalars = set(self._finder.scalars)
        for each in latest:
            self._finder.cls(each.cls, each.names)
        self._named = self._by_name([*self._finder.classes, *(each.cls for each in latest if each.encode)])
        for cls in self._finder.scalars:
            scalar: Any = scalar_of(cls)
            if cls is not scalar.cls:
                self.scalars.add(cls)
            if cls not in self.registered and cls is not scalar.cls and scalar.stored and not scalar.family:
                self.registered[cls] = _by_base(cls, scalar)
                self._named.setdefault(self.name(cls), [cls])
        self._derived: dict[str, list[type]] = {}
        self._successors: dict[str, list[type]] = {}

    def _place(self, schema: Schema, path: tuple[str, ...]) -> None:
        if schema.fields is not None:
            cls: Any = schema.cls if issubclass(schema.state_type, ReadOnly) else schema.state_type
            self.places.setdefault(cls, ".".join(path))
            self.at.setdefault(".".join(path), set()).add(cls)
            for name, field in schema.fields.items():
                if field.channel is not None:
                    self._place(field.channel, (*path, name))

    def name(self, cls: type) -> str:
        return self.registered[cls].name if cls in self.registered else default_name(cls)

    def _by_name(self, classes: Iterable[type]) -> dict[str, list[type]]:
        found: dict[str, list[type]] = {}
        for cls in classes:
            found.setdefault(self.name(cls), []).append(cls)
        return found

    def candidates(self, name: str, expected: type | None = None) -> list[type]:
        if name in self._named:
            return self._named[name]
        known = self._derived.get(name)
        if not (known or name in self._successors) or (expected is not None and expected not in (known or ())):
            self._derived = self._by_name(self._subclasses())
        return self._derived.get(name, [])

    def successors(self, name: str) -> list[type]:
        """The classes to use for a pydantic generic that is not yet subscripted here, or an SDK class that moved."""
        if name not in self._successors:
            bare = name.partition("[")[0]
            found = self._named.get(bare) or self._derived.get(bare, [])
            package, own = bare.partition(".")[0], bare.rpartition(".")[2]
            if not found and package in SDKS:
                found = [
                    c for cs in self._derived.values() for c in cs if (package_of(c), c.__name__) == (package, own)
                ]
            if not found:
                return []
            self._successors[name] = found
        return self._successors[name]

    def _subclasses(self) -> Iterable[type]:
        """The subclasses, imported by now, of the classes that annotations name, and what they reach in turn."""
        finder = self._finder
        extent = None
        while extent != (extent := (len(finder.bases), len(finder.sdks))):
            models = [sys.modules[f"{sdk}._models"].BaseModel for sdk in finder.sdks if f"{sdk}._models" in sys.modules]
            for cls in _descendants([*finder.bases, *models]):
                if kind_of(cls):
                    finder.cls(cls, {})
        # `slots=True` leaves the class that it replaced among the subclasses until that is collected.
        return {(cls.__module__, cls.__qualname__): cls for cls in finder.classes}.values()


def _descendants(bases: list[type]) -> Iterator[type]:
    seen = set(bases)
    for base in bases:
        subclasses: list[type] = type.__subclasses__(base)
        for cls in subclasses:
            if cls not in seen and ReadOnly not in cls.__mro__:
                seen.add(cls)
                bases.append(cls)
                yield cls
