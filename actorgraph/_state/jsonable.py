"""A JSON-ready view of any value, for people and other programs. It is lossy: the journal has its own codec."""

import base64
import enum
import json
import math
import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

from actorgraph._state.maps import member_order
from actorgraph._state.records import fields_of, is_record
from actorgraph._state.vector import PVector

_AS_TEXT = {
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "ipaddress": ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"),
    "pathlib": ("PurePath",),
    "pydantic.networks": ("AnyUrl",),
    "pydantic_core": ("Url",),
    "uuid": ("UUID",),
}
_AS_ISO = {"datetime": ("date", "time")}


def to_json(value: Any) -> Any:
    """Plain data that `json.dumps` takes, even with `allow_nan=False`.

    Records become objects, sets sorted lists, enums their values, bytes base64, dates and times ISO 8601, and other
    well-known scalars text. Anything else becomes its repr. Raises ValueError for a value that contains itself.
    """
    try:
        return _convert(value)
    except RecursionError:
        raise ValueError("Cannot show a value that contains itself or nests far beyond max_nesting.") from None


def _convert(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, enum.Enum):
        return _convert(value.value)
    if is_record(value):
        return {name: _convert(item) for name, item in fields_of(value).items()}
    if isinstance(value, list | tuple | PVector):
        return [_convert(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _convert(item) for name, item in zip(key_names(value), value.values(), strict=True)}
    if isinstance(value, Set):
        return [_convert(item) for item in sorted(value, key=member_order)]
    return _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, loaded_classes(_AS_ISO)):
        return value.isoformat()
    return str(value) if isinstance(value, loaded_classes(_AS_TEXT)) else repr(value)


def loaded_classes(names: Mapping[str, Iterable[str]]) -> tuple[Any, ...]:
    """The named classes of each module that is loaded. No instance of the others can exist, so none is imported."""
    return tuple(getattr(sys.modules.get(module), name, ()) for module, listed in names.items() for name in listed)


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
