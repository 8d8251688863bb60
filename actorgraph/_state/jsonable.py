"""A JSON-ready view of any value, for people and other programs. `structure` builds a declared type back from it.

It hides what pydantic hides and forgets classes, so the journal has its own codec.
"""

import enum
import json
from collections.abc import Iterable, Mapping, Set
from typing import Any

from actorgraph._state.freeze import thaw
from actorgraph._state.maps import member_order
from actorgraph._state.records import fields_of, layout_of
from actorgraph._state.scalars import scalar_of
from actorgraph._state.vector import PVector

# Pydantic has no JSON for bytes that are not UTF-8, and a computed field may raise. `round_trip` leaves those out.
_DUMPS = ({"mode": "json"}, {"mode": "python"}, {"mode": "json", "round_trip": True}, {"round_trip": True})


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
    """Every attempt goes through pydantic, since only it knows what a model keeps to itself."""
    plain = thaw(model)
    for options in _DUMPS:
        try:
            dumped = plain.model_dump(warnings=False, **options)
        except Exception:  # a user's serializer may raise anything
            continue
        return _convert(dumped)
    return f"<{plain.__class__.__name__}, which pydantic cannot serialize>"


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
