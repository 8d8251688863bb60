"""Short text for values and functions."""

import reprlib
from collections.abc import Iterator, Mapping, Set
from typing import Any

from actorgraph._values.readonly import CONTAINERS, FrozenDict, FrozenList, FrozenSet
from actorgraph._values.records import fields_of, is_record, layout_of
from actorgraph._values.vector import PVector


class _Short(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 2000 else f"<an int of {x.bit_length():,} bits>"


_short = _Short()
_short.maxstring = _short.maxother = 80
_short.maxlevel = 3


def show(value: object) -> str:
    """For an error: the value's own repr, shortened."""
    text = _short.repr(value)
    return text if len(text) <= 200 else f"{text[:197]}..."


def type_name(value: object) -> str:
    """A value's class as users know it. NumPy's classes have their module, since they are named like built-in ones."""
    cls = value.__class__
    if cls in (FrozenList, FrozenDict, FrozenSet):
        return CONTAINERS[cls].__name__
    return f"numpy.{cls.__name__}" if cls.__module__ == "numpy" else cls.__name__


def show_type(value: object) -> str:
    """What stands for a value in an error that is stored."""
    return f"a value of type {type_name(value)}"


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or repr(function)


def brief(value: Any, width: int = 60) -> str:
    """For a log: one printable line of at most `width` characters, which visits no more of the value than it shows."""
    text = ""
    for piece in _pieces(value, width):
        text += piece
        if len(text) > width:
            break
    return clip(text, width)


def clip(text: str, width: int) -> str:
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[: width + 1])
    return text if len(text) <= width else text[: width - 3] + "..."


def _pieces(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{brief(key, width)}: "
            yield from _pieces(item, width)
        yield "}"
    elif isinstance(value, list | tuple | PVector | Set) and value:
        ends = "()" if isinstance(value, tuple) else "{}" if isinstance(value, Set) else "[]"
        for index, item in enumerate(value):
            yield ", " if index else ends[0]
            yield from _pieces(item, width)
        yield ",)" if ends == "()" and len(value) == 1 else ends[1]
    elif is_record(value):
        yield f"{type(value).__name__}("
        for index, (name, item) in enumerate(_shown_fields(value)):
            yield f"{', ' if index else ''}{name}="
            yield from _pieces(item, width)
        yield ")"
    else:
        yield _safe_repr(value[:width] if type(value) in (str, bytes) else value)


def _shown_fields(record: Any) -> list[tuple[str, Any]]:
    """The fields, less those that the class keeps out of its own repr."""
    layout: Any = layout_of(record.__class__)
    declared = layout.fields
    return [(name, item) for name, item in fields_of(record).items() if name not in declared or declared[name].in_repr]


def _safe_repr(value: Any) -> str:
    try:
        return repr(value)
    except Exception:  # a huge int, or an opaque object with a broken repr
        return f"<{type(value).__name__}>"
