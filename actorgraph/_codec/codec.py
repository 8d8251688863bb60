"""Values to JSON-ready data and back, with equal value and type. docs/format-values.md specifies the data.

What JSON cannot express is `{"$": [tag, *arguments]}`, where each argument is a value again. Every array, object and
long string takes the next number when it is complete, and `{"$": number}` stands for it from then on. So the writer
and the reader must meet the same data in the same order.
"""

import datetime
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, Literal

from actorgraph._codec import instances
from actorgraph._codec.classes import Classes, Unstorable, attributes, kind_of
from actorgraph._codec.instances import Custom, Fields, Member, Named, named_class
from actorgraph._errors import MigrationError, StoreError, ValidationError, redacting, show_path
from actorgraph._state.schema import Schema
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._values.records import ReadOnly
from actorgraph._values.scalars import SCALARS, Scalar, exact_scalar, scalar_of
from actorgraph._values.updates import ABSENT, DELETE, TOUCH, Overwrite, Remove, Sentinel, Update
from actorgraph._values.vector import PVector

Mode = bool | Literal["named"]

_SHORT = 32
_BIG = 1 << 63
_INFINITY = float("inf")
_NO_STEP: Any = object()

_COLLECTIONS: dict[str, Any] = {
    "tuple": tuple,
    "vector": PVector,
    "set": FrozenSet,
    "frozenset": frozenset,
    "pset": PSet,
    "mutable-list": list,
    "mutable-set": set,
}
_MAPPINGS: dict[str, Any] = {"pmap": PMap, "update": Update, "mutable-dict": dict}
_MARKERS: dict[str, Any] = {"overwrite": Overwrite, "remove": Remove}
_SENTINELS = {"DELETE": DELETE, "TOUCH": TOUCH, "ABSENT": ABSENT}
_TAGS = {cls: tag for tag, cls in (_COLLECTIONS | _MAPPINGS | _MARKERS).items()}
_READ_ONLY = {list: FrozenList, set: FrozenSet, dict: FrozenDict}
_MUTABLE = frozenset({"mutable-list", "mutable-set", "mutable-dict", "bytearray"})
_NOTES = {"version": int, "place": str, "extra": tuple, "set": tuple, "unset": tuple, "hidden": dict, "mutable": bool}


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _join(scalar: Scalar, arguments: list[Any], *, plain: bool) -> Any:
    """Raises whatever the class raises for bad arguments."""
    form = scalar.stored
    if form is None or len(arguments) != len(form.takes) or not all(map(isinstance, arguments, form.takes)):
        raise ValueError(f"wrong arguments for {scalar.tag}")
    return form.plain(*arguments) if plain and form.plain else form.join(scalar.cls, *arguments)


class Encoder:
    """Writes the values of one journal entry."""

    __slots__ = ("_held", "_numbers", "classes")

    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self._numbers: dict[int, int] = {}
        self._held: list[Any] = []  # by number; held so that no id is reused

    def encode(self, value: Any, path: Sequence[Hashable] = ()) -> Any:
        """Raises `ValidationError`, with `path` leading the place. A refused value takes up no numbers."""
        count = len(self._held)
        try:
            # Reading takes two frames a level, and must succeed from a deeper stack than this one.
            return self._value(value, sys.getrecursionlimit() // 3)
        except Unstorable as error:
            refusal = error
        except RecursionError:
            refusal = Unstorable("contains itself, or nests too deeply. Flatten it.", value)
        while len(self._held) > count:
            del self._numbers[id(self._held.pop())]
        where = (*path, *reversed(refusal.steps))
        lead = f"The value at {show_path(where)} cannot be stored: it" if where else "The value cannot be stored: it"
        refused = ValidationError(f"{lead} {refusal.problem}", path=where, value=refusal.value)
        raise redacting(refused, f"{lead} {refusal.redacted}")

    def has_number(self, value: Any) -> bool:
        return id(value) in self._numbers

    def number(self, value: Any) -> None:
        """Give the next number to a value that is not written, because the reader can work it out."""
        self._numbers[id(value)] = len(self._held)
        self._held.append(value)

    def encode_path(self, path: Sequence[Hashable]) -> list[Any]:
        """Each step by itself. Every commit has several paths, and nearly all are field names and indexes."""
        for step in path:
            is_name = type(step) is str and len(step) <= _SHORT and step.isascii()
            if not (is_name or (type(step) is int and 0 <= step < _BIG)):
                return [self.encode(step, path) for step in path]
        return list(path)

    def encode_state(self, state: Any, schema: Schema) -> Any:
        """A whole state, with no name for its class or its channels' classes."""
        return self.encode(_unnamed(state, schema))

    def _value(self, value: Any, levels_left: int) -> Any:
        cls: type = type(value)
        if cls is str:
            is_json = value.isascii() or _is_utf8(value)
            if is_json and len(value) <= _SHORT:
                return value
        elif (
            (cls is int and -_BIG <= value < _BIG)
            or value is None
            or cls is bool
            or (cls is float and -_INFINITY < value < _INFINITY)
        ):
            return value
        identity = id(value)
        if identity in self._numbers:
            return {"$": self._numbers[identity]}
        if not levels_left:
            raise RecursionError
        data: Any
        if cls is FrozenDict:
            data = self._object(value, levels_left - 1) if value else {}
        elif cls is FrozenList:
            data = self._items([], value, None, levels_left - 1) if value else []
        elif cls is str and is_json:
            data = value
        elif (parts := self._model_parts(value)) is not None:
            data = {"$": self._items(["record"], parts, repeat(_NO_STEP), levels_left - 1)}
        elif (scalar := exact_scalar(cls)) and not (scalar.overridable and self.classes.registration(cls)):
            data = {"$": self._scalar(scalar, value, levels_left - 1)}
        elif (base := self._as_base(value)) is not value:
            self.classes.note_unshareable()
            return self._value(base, levels_left - 1)
        else:
            data = {"$": self._items(*self._split(value), levels_left - 1)}
        self._numbers[identity] = len(self._held)
        self._held.append(value)
        return data

    def _model_parts(self, value: Any) -> Any:
        try:
            return instances.plain_model(value, self.classes) if isinstance(value, ReadOnly) else None
        except Unstorable as refusal:
            refusal.value = value
            raise

    def _scalar(self, scalar: Any, value: Any, levels_left: int) -> list[Any]:
        if scalar.mutable:
            self.classes.note_unshareable()
        try:
            arguments = scalar.stored.split(value)
        except ValueError as error:
            raise Unstorable(str(error), value) from None
        data = [scalar.tag]
        for argument in arguments:
            data.append(self._value(argument, levels_left))
        return data

    def _as_base(self, value: Any) -> Any:
        """An instance of an unknown subclass of a scalar type, as the type that is declared. Else `value` itself.

        Attributes of its own are dropped only if an annotation says that the base is all that is wanted.
        """
        cls: type = type(value)
        scalar = scalar_of(cls)
        if scalar is None or kind_of(cls) or self.classes.registration(cls):
            return value
        if scalar.stored is None and isinstance(value, datetime.tzinfo):
            raise Unstorable(
                f"has a time zone of the class {cls.__name__}, which the store has no form for. Convert it to a "
                "zoneinfo.ZoneInfo or a datetime.timezone, or give that class to ag.register.",
                value,
            )
        declared = self.classes.declared(cls)
        if scalar.stored is None or (declared is None and attributes(value)):
            return value
        try:
            base = scalar.convert(value, declared if declared and issubclass(declared, scalar.cls) else scalar.cls)
            return base if base == value or value != value else value
        except Exception:  # a subclass may override anything; it is then refused as an unknown class
            return value

    def _object(self, value: dict[Any, Any], levels_left: int) -> Any:
        for key in value:
            if type(key) is not str or key == "$" or not (key.isascii() or _is_utf8(key)):
                steps = chain.from_iterable(zip(value, value, strict=True))
                return {"$": self._items(["map"], chain.from_iterable(value.items()), steps, levels_left)}
        data = {**value}
        try:
            for key, item in value.items():
                if item is not None and (type(item) is not str or len(item) > _SHORT or not item.isascii()):
                    data[key] = self._value(item, levels_left)
        except Unstorable as refusal:
            refusal.steps.append(key)
            raise
        return data

    def _items(self, data: list[Any], items: Iterable[Any], steps: Iterable[Any] | None, levels_left: int) -> list[Any]:
        """Add the items to `data`. `steps` has the step of a path to each; None stands for their indexes."""
        start = len(data)
        try:
            for item in items:
                data.append(self._value(item, levels_left))
        except Unstorable as refusal:
            index = len(data) - start
            step = index if steps is None else next(step for at, step in enumerate(steps) if at == index)
            if step is not _NO_STEP:
                refusal.steps.append(step)
            raise
        return data

    def _split(self, value: Any) -> tuple[list[Any], Iterable[Any], Iterable[Any] | None]:
        """The tag of a value in a list, its arguments, and the steps to them."""
        tag = _TAGS.get(type(value))
        if tag in _MUTABLE:
            self.classes.note_unshareable()
        if tag in _COLLECTIONS:
            return [tag], value, None if isinstance(value, Sequence) else repeat(_NO_STEP)
        if tag in _MAPPINGS:
            return [tag], (FrozenDict(value.items()),), repeat(_NO_STEP)
        try:
            tag, *arguments = (tag, value.value) if tag else self._arguments(value)
        except Unstorable as refusal:
            refusal.value = value
            raise
        return [tag], arguments, repeat(_NO_STEP)

    def _arguments(self, value: Any) -> tuple[Any, ...]:
        if type(value) is Sentinel:
            return (value.value,)
        if not isinstance(value, Fields | Member | Named | Custom):
            value = instances.stand_in(value, self.classes)
        if isinstance(value, Member):
            return "enum", value.name, value.member, value.value
        if isinstance(value, Named):
            return "named", value.name, FrozenDict(value.entries())
        if isinstance(value, Custom):
            return "custom", value.name, value.data
        if not value.name:
            return "state", value.notes.get("version", 1), FrozenDict(value)
        return "record", value.name, FrozenDict(value), *([FrozenDict(value.notes)] if value.notes else [])


def _unnamed(state: Any, schema: Schema) -> Any:
    """A state and its channels as stand-ins with no class name, so that their classes can be renamed."""
    if schema.fields is None:
        return state
    values = dict(schema.values(state))
    for name, field in schema.fields.items():
        if field.channel is not None and name in values:
            values[name] = _unnamed(values[name], field.channel)
    return Fields(values, "", {"version": schema.version})


def _as_state(stored: Any, schema: Schema | None) -> Any:
    """The reverse of `_unnamed`. With no schema, the state stays a mapping."""
    if schema is None:
        if not isinstance(stored, Mapping):
            raise ValueError("a state is not a mapping")
        return stored
    if schema.fields is None and type(stored) is PMap:
        return stored
    if schema.fields is None or type(stored) is not Fields:
        raise MigrationError(f"What is stored for {schema.name} is not a state of that kind. Use the earlier schema.")
    values = dict(stored)
    for name, value in stored.items():
        channel = schema.fields[name].channel if name in schema.fields else None
        if channel is not None and type(value) is not channel.state_type:
            values[name] = _as_state(value, channel)
        elif type(value) is Fields and name in schema.fields:
            raise MigrationError(f"{schema.name}.{name} was stored as a channel. Add a migration for it.")
    return instances.build_state(schema, values, stored.notes["version"])


class Decoder:
    """Reads the values of one journal entry, in the order in which they were written.

    With `plain=True` it builds no user class. `plain="named"` builds none either, but gives stand-ins that remember
    their classes, through `patch` too: `migrations.upgrade` builds them, and an `Encoder` writes them as they were.

    Raises `StoreError` or `MigrationError`. Its numbering is then off, so read no more with it.
    """

    __slots__ = ("_classes", "_mode", "_values")

    def __init__(self, classes: Classes, plain: Mode = False) -> None:
        self._classes = classes
        self._mode = plain
        self._values: list[Any] = []  # by number

    def decode(self, data: Any) -> Any:
        return _reading(self._value, data)

    def number(self, value: Any) -> None:
        """The counterpart of `Encoder.number`."""
        self._values.append(value)

    def decode_state(self, data: Any, schema: Schema | None) -> Any:
        """A whole state of this schema, with no validator run. A `plain` decoder takes None, and gives a mapping."""
        return _reading(lambda stored: _as_state(stored, schema), self.decode(data))

    def _value(self, data: Any) -> Any:
        cls = type(data)
        value: Any
        if cls is str:
            if len(data) <= _SHORT:
                return data
            value = data
        elif cls is dict:
            if "$" not in data:
                value = self._object(data)
            elif len(data) != 1 or type(body := data["$"]) not in (int, list):
                raise ValueError("malformed tag")
            elif type(body) is int:
                return self._earlier(body)
            else:
                value = self._build(body[0], self._items(body[1:]))
        elif cls is list:
            value = FrozenList(self._items(data))
        elif cls is int or data is None or cls is bool or cls is float:
            return data
        else:
            raise ValueError(f"{cls.__name__} is not JSON")
        self._values.append(value)
        return value

    def _object(self, data: dict[str, Any]) -> Any:
        value = FrozenDict(data)
        for key, item in data.items():
            if item is not None and (type(item) is not str or len(item) > _SHORT):
                dict.__setitem__(value, key, self._value(item))
        return value

    def _items(self, data: list[Any]) -> list[Any]:
        return list(map(self._value, data))

    def _earlier(self, number: int) -> Any:
        if not 0 <= number < len(self._values):
            raise ValueError(f"reference to value {number}, which has not been read")
        return self._values[number]

    def _build(self, tag: str, arguments: list[Any]) -> Any:
        plain = self._mode is True
        if tag in _MUTABLE:
            self._classes.note_unshareable()
        if tag in _COLLECTIONS:
            cls = _COLLECTIONS[tag]
            value = (_READ_ONLY.get(cls, cls) if plain else cls)(arguments)
            return value if plain else _require_size(value, len(arguments))
        if tag in SCALARS:
            return _join(SCALARS[tag], arguments, plain=plain)
        if tag == "map":
            return _require_size(FrozenDict(zip(arguments[::2], arguments[1::2], strict=True)), len(arguments) // 2)
        match tag, arguments:
            case _, [FrozenDict() as entries] if tag in _MAPPINGS:
                return entries if plain and tag == "mutable-dict" else _MAPPINGS[tag](entries)
            case _, [value] if tag in _MARKERS:
                return _MARKERS[tag](value)
            case _, [] if tag in _SENTINELS:
                return _SENTINELS[tag]
            case "state", [int(version), FrozenDict() as fields]:
                return Fields(fields, "", {"version": version})
        return self._instance(tag, arguments)

    def _instance(self, tag: str, arguments: list[Any]) -> Any:
        """An instance of a user's class. Depending on the mode, it is built, left as a stand-in, or made plain."""
        stored: Fields | Member | Named | Custom
        plain: Any
        match tag, arguments:
            case "record", [str(name), FrozenDict() as fields, *rest] if name and len(rest) < 2:
                stored = plain = Fields(fields, name, *rest)
                if not all(isinstance(note, _NOTES[key]) for key, note in stored.notes.items()):
                    raise ValueError("malformed notes")
            case "enum", [str(name), str() | None as member, plain]:
                stored = Member(name, member, plain)
            case "named", [str(name), FrozenDict() as fields]:
                plain = tuple(fields.values())
                stored = named_class(name, tuple(fields))(plain)
            case "custom", [str(name), plain]:
                stored = Custom(name, plain)
            case _:
                raise ValueError(f"unknown tag {tag!r}, or wrong arguments for it")
        if self._mode:
            return plain if self._mode is True else stored
        return instances.build(stored, self._classes)


def _require_size(collection: Any, size: int) -> Any:
    if len(collection) != size:
        raise MigrationError(
            "Two stored keys or members of a set are equal when read this way, so one would be lost. Read the thread "
            "through its graph, with classes that compare as they did when it was written."
        )
    return collection


def _reading(read: Callable[[Any], Any], data: Any) -> Any:
    """`read(data)`, with any error as a `StoreError`."""
    try:
        return read(data)
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(
            f"A stored value cannot be read ({type(error).__name__}: {str(error)[:200]}). It is damaged, or needs "
            "something that this machine lacks. Restore the store from a backup, or read it where it was written."
        ) from error
