"""The one table of scalar types: values that have no parts for a path to lead into.

Freezing, the JSON view, input, JSON Schema and storage all read it, so a type that one of them knows is known to all.
Classes are listed by name, and a module is imported only to load one of its values.
"""

import base64
import binascii
import datetime
import functools
import importlib
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import attrs

PRIMITIVES: frozenset[type] = frozenset({int, str, bool, bytes, type(None)})
"""Classes whose instances need no freezing, and which `==` tells apart exactly."""

_MASK = "**********"
_ALWAYS_PRINTABLE_BITS = 2000  # Python's limit on the digits of an integer cannot be set below 640
_LARGEST_EXPONENT = 4300  # a Fraction works out every digit, so that "1e99999999" would take minutes
_MICROSECOND = datetime.timedelta(microseconds=1)
_INLINE_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


def _construct(cls: Any, *arguments: Any) -> Any:
    return cls(*arguments)


@attrs.frozen
class Json:
    """How a scalar is shown as JSON, and built from it.

    `read(cls, data)` takes data of the classes in `takes`, and may raise anything. `hint` tells people what to write.
    """

    hint: str
    show: Callable[[Any], Any] = str
    read: Callable[[Any, Any], Any] = _construct
    takes: tuple[type, ...] = (str,)
    schema: Mapping[str, Any] = {"type": "string"}


@attrs.frozen
class Stored:
    """How a scalar is stored: `split` gives arguments of the classes in `takes`, and `join(cls, *arguments)` the value.

    `plain` stands in for `join` in a reader that has no graph, and so may lack the package.
    """

    takes: tuple[type, ...] = (str,)
    split: Callable[[Any], tuple[Any, ...]] = lambda value: (str(value),)
    join: Callable[..., Any] = _construct
    plain: Callable[..., Any] | None = None


@attrs.frozen
class Scalar:
    """One scalar type.

    `stored`: None if the class has no stored form of its own, as for an abstract base.
    `exact`: copies an instance of a subclass into this class, where `split` and `join` would not.
    `sums`: `ag.add` starts from `cls()`.
    `overridable`: `ag.register` can give the class another stored form.
    `family`: the stored form names the subclass, so that each comes back as itself.
    """

    module: str
    name: str
    json: Json
    stored: Stored | None = Stored()
    exact: Callable[[Any], Any] | None = None
    sums: bool = False
    mutable: bool = False
    overridable: bool = False
    family: bool = False

    @property
    def tag(self) -> str:
        """What storage calls it."""
        if self.family:
            return f"{self.module}.{self.name}"
        return "ellipsis" if self.name == "EllipsisType" else self.name

    @property
    def cls(self) -> Any:
        return getattr(sys.modules.get(self.module) or importlib.import_module(self.module), self.name)

    def convert(self, value: Any, cls: Any) -> Any:
        """`value` as an instance of exactly `cls`, which is this class or a subclass. It may raise anything."""
        if self.exact is not None:
            return cls(self.exact(value))
        assert self.stored is not None
        return self.stored.join(cls, *self.stored.split(value))


# Numbers


def _show_int(value: int) -> int | str:
    """Python refuses to print or parse very long integers in decimal, so those are hexadecimal text."""
    number = int.__int__(value)
    if number.bit_length() > _ALWAYS_PRINTABLE_BITS:
        try:
            str(number)
        except ValueError:
            return hex(number)
    return number


def _long_int(text: str) -> int:
    """Only what `_show_int` would write as text is read from text: "3" is no number."""
    number = int(text, 16) if text.startswith(("0x", "-0x")) else 0
    if number.bit_length() <= _ALWAYS_PRINTABLE_BITS:
        raise ValueError("it is text")
    return number


def _show_float(value: float) -> float | str:
    return float(value) if math.isfinite(value) else json.dumps(float(value))


def _read_float(cls: Any, data: Any) -> Any:
    if isinstance(data, str) and data not in ("NaN", "Infinity", "-Infinity"):
        return _long_int(data)
    return cls(data)


def _read_complex(cls: Any, text: str) -> Any:
    return cls(text) if "j" in text else _read_float(float, text)


def _show_fraction(value: Any) -> str:
    numerator, denominator = _show_int(value.numerator), _show_int(value.denominator)
    return str(numerator) if denominator == 1 else f"{numerator}/{denominator}"


def _read_fraction(cls: Any, text: str) -> Any:
    if "0x" in text:
        return cls(*(int(part, 0) for part in text.split("/")))
    exponent = text.lower().partition("e")[2]
    if exponent and abs(int(exponent)) > _LARGEST_EXPONENT:
        raise ValueError(f"its exponent is beyond {_LARGEST_EXPONENT}")
    return cls(text)


def _read_range(cls: Any, parts: list[Any]) -> Any:
    return cls(*(_long_int(part) if isinstance(part, str) else part for part in parts))


def _show_numpy(value: Any) -> Any:
    item = value.item()
    if value.dtype.kind in "mM" or type(item) not in (bool, int, float, complex):
        return str(value)
    return SCALARS[type(item).__name__].json.show(item)


def _read_numpy(cls: Any, data: Any) -> Any:
    with sys.modules["numpy"].errstate(over="raise"):
        value = cls(data)
    if value.dtype.kind in "biu" and (type(value.item()), value.item()) != (type(data), data):
        raise ValueError("it would be changed")
    if value.dtype.kind in "fc" and type(data) is bool:
        raise ValueError("it is no number")
    return value


_NUMPY = Stored(
    (str, bytes),
    lambda value: (value.dtype.str, value.tobytes()),
    lambda cls, dtype, data: sys.modules["numpy"].frombuffer(data, dtype)[0],
)


# Text and bytes


def _to_base64(value: bytes) -> str:
    return binascii.b2a_base64(value, newline=False).decode()


def _from_base64(cls: Any, text: str) -> Any:
    return cls(base64.b64decode(text, validate=True))


def _show_pattern(value: re.Pattern[Any]) -> str:
    text = value.pattern if isinstance(value.pattern, str) else value.pattern.decode("latin-1")
    inline = "".join(re.findall(r"^\(\?([a-zA-Z]+)\)", text))
    flags = "".join(letter for letter, flag in _INLINE_FLAGS.items() if value.flags & flag and letter not in inline)
    return f"(?{flags}){text}" if flags else text


def _show_secret(value: Any) -> str:
    return _MASK if value.get_secret_value() else ""


def _secret(name: str, holds: type, read: Callable[[Any, str], Any]) -> Scalar:
    stored = Stored((holds,), lambda value: (value.get_secret_value(),))
    return Scalar("pydantic.types", name, Json("text", _show_secret, read), stored, overridable=True)


_BASE64 = Json("base64 text", _to_base64, _from_base64, schema={"type": "string", "contentEncoding": "base64"})
_BYTES = Stored(split=lambda value: (_to_base64(value),), join=_from_base64)
_ANY_TEXT = Stored(
    split=lambda value: (_to_base64(value.encode("utf-8", "surrogatepass")),),
    join=lambda cls, text: _from_base64(bytes, text).decode("utf-8", "surrogatepass"),
)


# Dates and times


def _from_iso(cls: Any, text: str) -> Any:
    return cls.fromisoformat(text)


def _iso(example: str, format: str) -> Json:
    schema = {"type": "string", "format": format}
    return Json(f'ISO 8601 text, such as "{example}"', lambda value: value.isoformat(), _from_iso, schema=schema)


def _show_seconds(value: datetime.timedelta) -> float | str:
    """A float loses microseconds beyond 270 years or so, and the seconds are then text."""
    seconds = value.total_seconds()
    if abs(value.days) < 999_999_999 and datetime.timedelta(seconds=seconds) == value:
        return seconds
    whole, part = divmod(abs(value // _MICROSECOND), 10**6)
    return f"{'-' * (value.days < 0)}{whole}.{part:06}"


def _read_seconds(cls: Any, data: Any) -> Any:
    if not isinstance(data, str):
        return cls(seconds=data)
    if not re.fullmatch(r"-?\d{10,}\.\d{6}", data):
        raise ValueError("it is text")
    return cls(microseconds=int(data.replace(".", "")))


def _show_zone(zone: Any) -> str:
    offset = zone.utcoffset(None)
    if getattr(zone, "key", None) or offset is None:
        return getattr(zone, "key", None) or repr(zone)
    return datetime.time(tzinfo=datetime.timezone(offset)).isoformat().removeprefix("00:00:00")


def _read_zone(cls: Any, text: str) -> Any:
    if text.startswith(("+", "-")):
        return datetime.time.fromisoformat(f"00:00{text}").tzinfo
    return SCALARS["ZoneInfo"].cls(text)


def _split_offset(zone: datetime.timezone) -> tuple[Any, ...]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return offset // _MICROSECOND, None if name == datetime.timezone(offset).tzname(None) else name


def _join_offset(cls: Any, microseconds: int, name: str | None) -> Any:
    offset = datetime.timedelta(microseconds=microseconds)
    return cls(offset) if name is None else cls(offset, name)


def _split_zone(zone: Any) -> tuple[str]:
    if zone.key is None:
        raise ValueError("has a time zone that was read from a file. Use ZoneInfo('Area/City').")
    return (zone.key,)


_ZONE = Json('an offset such as "+01:00", or a name such as "Europe/Oslo"', _show_zone, _read_zone)
_CLOCK = Stored(
    (str, object, int),
    lambda value: (value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold),
    lambda cls, text, zone, fold: cls.fromisoformat(text).replace(tzinfo=zone, fold=fold),
)


# The table

_PATH, _ADDRESS, _URL = Json("a path as text"), Json("an IP address as text"), Json("a URL as text")
_URL_TEXT = Stored(plain=str)
_NUMBER = Json("a number", _show_numpy, _read_numpy, (bool, int, float, str), {})
_PATHS = ("PurePath", "Path", "PurePosixPath", "PureWindowsPath", "PosixPath", "WindowsPath")
_ADDRESSES = [f"IPv{version}{kind}" for version in (4, 6) for kind in ("Address", "Network", "Interface")]
_URLS = ("AnyUrl", "AnyHttpUrl", "HttpUrl", "AnyWebsocketUrl", "WebsocketUrl", "FileUrl", "FtpUrl")
_DSNS = ("Amqp", "ClickHouse", "Cockroach", "Kafka", "MariaDB", "Mongo", "MySQL", "Nats", "Postgres", "Redis")

# JSON carries None, booleans and most integers, floats and strings itself. Their stored forms here are for the rest.
_TABLE = (
    Scalar("types", "NoneType", Json("null", lambda value: None, takes=(), schema={"type": "null"}), None),
    Scalar("builtins", "bool", Json("true or false", bool, takes=(), schema={"type": "boolean"}), None),
    Scalar(
        "builtins",
        "int",
        Json(
            "a whole number, with no quotes",
            _show_int,
            lambda cls, data: cls(_long_int(data) if isinstance(data, str) else data),
            (int, str),
            {"type": "integer"},
        ),
        Stored(split=lambda value: (hex(value),), join=lambda cls, text: int(text, 16)),
        exact=int.__int__,
        sums=True,
    ),
    Scalar(
        "builtins",
        "float",
        Json("a number, with no quotes", _show_float, _read_float, (int, float, str), {"type": "number"}),
        exact=float.__float__,
        sums=True,
    ),
    Scalar("builtins", "str", Json("text", str.__str__), _ANY_TEXT, exact=str.__str__, sums=True),
    Scalar("builtins", "bytes", _BASE64, _BYTES, sums=True),
    Scalar("builtins", "bytearray", _BASE64, _BYTES, mutable=True),
    Scalar(
        "builtins",
        "complex",
        Json('a number, or text such as "1+2j"', complex.__repr__, _read_complex, schema={}),
        Stored((float, float), lambda value: (value.real, value.imag)),
        sums=True,
    ),
    Scalar(
        "builtins",
        "range",
        Json(
            "[start, stop, step]",
            lambda value: [_show_int(part) for part in (value.start, value.stop, value.step)],
            _read_range,
            (list,),
            {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 3},
        ),
        Stored((int, int, int), lambda value: (value.start, value.stop, value.step)),
    ),
    Scalar(
        "types",
        "EllipsisType",
        Json('"Ellipsis"', read=lambda cls, text: {"Ellipsis": ...}[text]),
        Stored((), lambda value: ()),
    ),
    Scalar(
        "datetime",
        "date",
        _iso("2030-01-31", "date"),
        Stored(split=lambda value: (datetime.date.isoformat(value),), join=_from_iso),
    ),
    Scalar("datetime", "time", _iso("09:30:00", "time"), _CLOCK),
    Scalar("datetime", "datetime", _iso("2030-01-31T09:30:00Z", "date-time"), _CLOCK),
    Scalar(
        "datetime",
        "timedelta",
        Json(
            "a number of seconds",
            _show_seconds,
            _read_seconds,
            (int, float, str),
            {"type": "number", "description": "seconds"},
        ),
        Stored((int, int, int), lambda value: (value.days, value.seconds, value.microseconds)),
        sums=True,
    ),
    Scalar("datetime", "tzinfo", _ZONE, None),
    Scalar("datetime", "timezone", _ZONE, Stored((int, object), _split_offset, _join_offset)),
    Scalar("zoneinfo", "ZoneInfo", Json('a name such as "Europe/Oslo"', _show_zone), Stored(split=_split_zone)),
    Scalar(
        "pydantic_core",
        "TzInfo",
        _ZONE,
        Stored(
            (float,),
            lambda zone: (zone.utcoffset(None).total_seconds(),),
            plain=lambda seconds: datetime.timezone(datetime.timedelta(seconds=seconds)),
        ),
    ),
    Scalar("decimal", "Decimal", Json('a number as text, such as "9.90"', takes=(str, int)), sums=True),
    Scalar(
        "fractions",
        "Fraction",
        Json('text such as "1/3"', _show_fraction, _read_fraction),
        Stored((int, int), lambda value: (value.numerator, value.denominator)),
        sums=True,
    ),
    Scalar("uuid", "UUID", Json("32 hexadecimal digits as text")),
    Scalar(
        "re",
        "Pattern",
        Json("a regular expression as text", _show_pattern, lambda cls, text: re.compile(text)),
        Stored(
            (object, int),
            lambda value: (value.pattern, value.flags),
            lambda cls, pattern, flags: re.compile(pattern, flags & ~re.DEBUG.value),
        ),
    ),
    *(Scalar("pathlib", name, _PATH) for name in _PATHS),
    *(Scalar("ipaddress", name, _ADDRESS) for name in _ADDRESSES),
    *(Scalar("pydantic.networks", name, _URL, _URL_TEXT) for name in _URLS),
    *(Scalar("pydantic.networks", f"{name}Dsn", _URL, _URL_TEXT, overridable=True) for name in (*_DSNS, "Snowflake")),
    Scalar("pydantic.networks", "_BaseMultiHostUrl", _URL, None),
    *(Scalar("pydantic_core", name, _URL, _URL_TEXT, overridable=True) for name in ("Url", "MultiHostUrl")),
    _secret("SecretStr", str, _construct),
    _secret("SecretBytes", bytes, lambda cls, text: cls(text.encode())),
    *(
        Scalar("numpy", name, _NUMBER, _NUMPY, overridable=True, family=True)
        for name in ("number", "bool_", "datetime64")
    ),
)

SCALARS: dict[str, Scalar] = {scalar.tag: scalar for scalar in _TABLE}
"""The table, by tag."""


@functools.lru_cache(maxsize=4096)
def scalar_of(cls: type) -> Scalar | None:
    """The entry for this class, or else for its nearest base that has one. NumPy's `float64` counts as a `float`."""
    loaded = {getattr(sys.modules.get(scalar.module), scalar.name, None): scalar for scalar in _TABLE}
    found = [loaded[base] for base in cls.__mro__ if base in loaded]
    return min(found, key=lambda scalar: scalar.family, default=None)


@functools.lru_cache(maxsize=1024)
def exact_scalar(cls: type) -> Scalar | None:
    """The entry whose stored form comes back as exactly this class."""
    scalar = scalar_of(cls)
    if scalar is None or scalar.stored is None:
        return None
    return scalar if cls is scalar.cls or (scalar.family and cls.__module__ == scalar.module) else None


ENCODERS: dict[type, Callable[[Any], Any]] = {}
"""The classes that users have added with `ag.register(cls, encode=...)`, each with that function."""
