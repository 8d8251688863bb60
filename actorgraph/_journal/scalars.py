"""The stored forms of the standard library's value types. A module is imported only when one of its values is met."""

import base64
import binascii
import datetime
import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

import attrs

from actorgraph._journal.classes import Unstorable


@attrs.frozen
class Scalar:
    """`split` gives the arguments to store, which have the classes `takes`; `join` gets the class before them."""

    module: str
    name: str
    takes: tuple[type, ...]
    split: Callable[[Any], tuple[Any, ...]]
    join: Callable[..., Any] = lambda cls, *arguments: cls(*arguments)


def _as_text(value: Any) -> tuple[str]:
    return (str(value),)


def _to_base64(value: bytes) -> tuple[str]:
    return (binascii.b2a_base64(value, newline=False).decode(),)


def _from_base64(cls: Any, text: str) -> Any:
    return cls(base64.b64decode(text, validate=True))


def _split_time(value: Any) -> tuple[Any, ...]:
    if value.tzinfo is not None and tag_of(value.tzinfo.__class__) is None:
        raise Unstorable(
            f"has a time zone of the class {type(value.tzinfo).__name__}, which the store has no form for. "
            "Convert it to a zoneinfo.ZoneInfo or a datetime.timezone.",
            value,
        )
    return value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold


def _join_time(cls: Any, text: str, zone: Any, fold: int) -> Any:
    return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _split_offset(zone: datetime.timezone) -> tuple[Any, ...]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return offset // datetime.timedelta.resolution, None if name == datetime.timezone(offset).tzname(None) else name


def _join_offset(cls: Any, microseconds: int, name: str | None) -> Any:
    offset = datetime.timedelta(microseconds=microseconds)
    return cls(offset) if name is None else cls(offset, name)


def _split_zone(zone: Any) -> tuple[str]:
    if zone.key is None:
        raise Unstorable("has a time zone that was read from a file. Use ZoneInfo('Area/City').", zone)
    return (zone.key,)


_PATHS = ("PurePosixPath", "PureWindowsPath", "PosixPath", "WindowsPath")
_ADDRESSES = [f"IPv{version}{kind}" for version in (4, 6) for kind in ("Address", "Network", "Interface")]
_URLS = ("AnyUrl", "AnyHttpUrl", "HttpUrl", "AnyWebsocketUrl", "WebsocketUrl", "FileUrl", "FtpUrl")

# "int", "float" and "str" are used only for the values that JSON cannot be trusted with.
SCALARS: dict[str, Scalar] = {
    "int": Scalar("builtins", "int", (str,), lambda value: (hex(value),), lambda cls, text: int(text, 16)),
    "float": Scalar("builtins", "float", (str,), _as_text),
    "str": Scalar(
        "builtins",
        "str",
        (str,),
        lambda value: _to_base64(value.encode("utf-8", "surrogatepass")),
        lambda cls, text: _from_base64(bytes, text).decode("utf-8", "surrogatepass"),
    ),
    "bytes": Scalar("builtins", "bytes", (str,), _to_base64, _from_base64),
    "bytearray": Scalar("builtins", "bytearray", (str,), _to_base64, _from_base64),
    "complex": Scalar("builtins", "complex", (float, float), lambda value: (value.real, value.imag)),
    "range": Scalar("builtins", "range", (int, int, int), lambda value: (value.start, value.stop, value.step)),
    "ellipsis": Scalar("types", "EllipsisType", (), lambda value: ()),
    "date": Scalar("datetime", "date", (str,), _as_text, lambda cls, text: cls.fromisoformat(text)),
    "time": Scalar("datetime", "time", (str, object, int), _split_time, _join_time),
    "datetime": Scalar("datetime", "datetime", (str, object, int), _split_time, _join_time),
    "timedelta": Scalar("datetime", "timedelta", (int, int, int), lambda v: (v.days, v.seconds, v.microseconds)),
    "timezone": Scalar("datetime", "timezone", (int, object), _split_offset, _join_offset),
    "ZoneInfo": Scalar("zoneinfo", "ZoneInfo", (str,), _split_zone),
    "TzInfo": Scalar("pydantic_core", "TzInfo", (float,), lambda zone: (zone.utcoffset(None).total_seconds(),)),
    "Decimal": Scalar("decimal", "Decimal", (str,), _as_text),
    "Fraction": Scalar("fractions", "Fraction", (int, int), lambda value: (value.numerator, value.denominator)),
    "UUID": Scalar("uuid", "UUID", (str,), _as_text),
    "Pattern": Scalar(
        "re",
        "Pattern",
        (object, int),
        lambda value: (value.pattern, value.flags),
        lambda cls, pattern, flags: re.compile(pattern, flags & ~re.DEBUG.value),
    ),
    **{name: Scalar("pathlib", name, (str,), _as_text) for name in _PATHS},
    **{name: Scalar("ipaddress", name, (str,), _as_text) for name in _ADDRESSES},
    **{name: Scalar("pydantic.networks", name, (str,), _as_text) for name in _URLS},
}


@functools.lru_cache(maxsize=1024)
def tag_of(cls: type) -> str | None:
    """The tag for exactly this class. A subclass would not come back as itself."""
    found = (tag for tag, each in SCALARS.items() if getattr(sys.modules.get(each.module), each.name, None) is cls)
    return next(found, None)


def join(tag: str, arguments: list[Any], *, plain: bool) -> Any:
    """Raises whatever the class raises for bad arguments. Plain data can be read where pydantic is not installed."""
    scalar = SCALARS[tag]
    if len(arguments) != len(scalar.takes) or not all(map(isinstance, arguments, scalar.takes)):
        raise ValueError(f"wrong arguments for {tag}")
    if plain and tag == "TzInfo":
        return datetime.timezone(datetime.timedelta(seconds=arguments[0]))
    if plain and tag in _URLS:
        return arguments[0]
    return scalar.join(getattr(importlib.import_module(scalar.module), scalar.name), *arguments)
