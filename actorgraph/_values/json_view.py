"""A JSON-ready view of any value, for people and other programs. `structure` builds a declared type back from it.

It hides what pydantic hides and forgets classes, so the journal has its own codec.
"""

import contextlib
import enum
import json
from collections.abc import Iterable, Mapping, Set
from typing import Any

from actorgraph._values.freeze import thaw
from actorgraph._values.maps import member_order
from actorgraph._values.records import fields_of, layout_of, with_fields
from actorgraph._values.scalars import scalar_of
from actorgraph._values.vector import PVector


def to_json(value: Any) -> Any:
    """Plain data that `json.dumps` takes, even with `allow_nan=False`.

    A pydantic model becomes what it dumps, other records objects, sets sorted lists, enums their values, and scalars
    what `scalars` says. Anything else becomes its repr. Raises ValueError for a value that contains itself.
    """
    try:
        return _convert(value)
    except RecursionError:
        raise ValueError("Cannot show a value that contains itself or nests far beyond max_nesting.") from None


def _convert(value: Any) -> Any:
    cls: type = type(value)
    if value is None or cls is str or cls is bool or (cls is int and value.bit_length() < 64):
        return value
    if isinstance(value, enum.Enum):
        return _convert(value.value)
    if (layout := layout_of(cls)) is not None:
        if layout.message_fields:
            return _with_messages(value, layout.message_fields)
        return _model(value) if layout.is_model else _record(value)
    if isinstance(value, list | tuple | PVector):
        return [_convert(item) for item in value]
    if (scalar := scalar_of(cls)) is not None:
        return scalar.json.show(value)
    if isinstance(value, Mapping):
        return {name: _convert(item) for name, item in zip(key_names(value), value.values(), strict=True)}
    if isinstance(value, Set):
        return [_convert(item) for item in sorted(value, key=member_order)]
    return repr(value)


def _record(record: Any) -> Any:
    fields = fields_of(record)
    for name, info in getattr(record.__class__, "__pydantic_fields__", {}).items():  # a pydantic dataclass
        if info.exclude or (name in fields and (test := getattr(info, "exclude_if", None)) and test(fields[name])):
            fields.pop(name, None)
    return {name: _convert(item) for name, item in fields.items()}


def _model(model: Any) -> Any:
    """Every attempt is a JSON dump by pydantic, since only that knows all that a model keeps to itself.

    `fallback` shows classes that pydantic does not know, and older versions lack it. `round_trip` leaves out computed
    fields, which may have raised, and which must not be computed from escaped bytes.
    """
    plain = thaw(model)
    for options in ({}, {"fallback": _convert}, {"round_trip": True}, {"round_trip": True, "fallback": _convert}):
        with contextlib.suppress(Exception):  # a user's serializer may raise anything
            source = _escape_bytes(plain) if "round_trip" in options else plain
            return _convert(source.model_dump(mode="json", warnings=False, **options))
    return f"<{plain.__class__.__name__}, which pydantic cannot serialize>"


def _with_messages(model: Any, names: Iterable[str]) -> Any:
    # Unless a computed field may read them, pydantic need not go through the messages at all.
    shown = _model(model if model.__class__.model_computed_fields else with_fields(model, {name: [] for name in names}))
    return shown | {name: _convert(getattr(model, name)) for name in names} if isinstance(shown, dict) else shown


def _escape_bytes(value: Any) -> Any:
    """Pydantic shows bytes as UTF-8, and fails on any others. Make those text, with a surrogate for each bad byte."""
    cls: type = type(value)
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return value if text == value.decode(errors="ignore") else text
    if (layout := layout_of(cls)) is not None:
        return layout.build(_escape_bytes(layout.read(value)), frozen=False)
    if cls is dict:
        return {_escape_bytes(key): _escape_bytes(item) for key, item in value.items()}
    return cls(map(_escape_bytes, value)) if cls in (list, tuple, set, frozenset) else value


def key_name(key: Any) -> str:
    """A key as text, regardless of the keys beside it."""
    plain = _convert(key)
    return plain if isinstance(plain, str) else json.dumps(plain)


def key_names(keys: Iterable[Any]) -> list[str]:
    """A distinct name for each key. Strings keep theirs, so beside `"1"` the key `1` is called `"1 (int)"`."""
    taken = {key for key in keys if type(key) is str}
    names = []
    for key in keys:
        name = key
        if type(key) is not str:
            name = key_name(key)
            while name in taken:
                name = f"{name} ({type(key).__name__})"
            taken.add(name)
        names.append(name)
    return names
