"""Storing a payload, answer or `once` result whose class only `expect=` or a return annotation names.

Such a value is written apart from the others of its line, as `{"$": ["declared", name, data]}`, and stays unread until
the turn that recorded it names the class again. So loading a thread needs no class that its graph does not have.
"""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._codec.classes import Annotation, Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._core.entries import Declared
from actorgraph._errors import MigrationError, ValidationError
from actorgraph._types.hints import is_annotation


@attrs.frozen(eq=False)
class Unread(Declared):
    """A declared value as it is stored. `value` is its data, and `source` the name of the type that it was given as."""

    classes: Classes

    def build(self, source: Any) -> Any:
        """Raises `MigrationError` if `source` does not name the stored class any more."""
        return Decoder(_with_classes_of(source, self.classes)[1]).decode(self.value)

    def build_if_known(self, otherwise: Any) -> Any:
        """The value, if a turn in this process has named its type before."""
        with suppress(MigrationError, KeyError):
            return Decoder(self.classes.extensions[self.source]).decode(self.value)
        return otherwise


def dump_recorded(encoder: Encoder, value: Any, what: str) -> Any:
    """Encode a value that may be `Declared`. `what` names it in an error."""
    if isinstance(value, Unread):
        return {"$": ["declared", value.source, value.value]}
    if not isinstance(value, Declared):
        return encoder.encode(value, (what,))
    try:
        return encoder.encode(value.value, (what,))
    except ValidationError:
        name, classes = _with_classes_of(value.source, encoder.classes)
    return {"$": ["declared", name, Encoder(classes).encode(value.value, (what,))]}


def is_declared(data: Any) -> bool:
    return type(data) is dict and type(data.get("$")) is list and data["$"][0] == "declared"


def load_recorded(decode: Callable[[Any], Any], classes: Classes, data: Any) -> Any:
    return Unread(data["$"][2], data["$"][1], classes) if is_declared(data) else decode(data)


def _with_classes_of(source: Any, classes: Classes) -> tuple[str, Classes]:
    """The name of the type that `source` is or returns, and `classes` with those that the type names."""
    while isinstance(source, functools.partial):
        source = source.func
    if is_annotation(source) or not callable(source):
        return classes.extended(Annotation(source, "builtins", {}))
    fn = inspect.unwrap(source if inspect.isroutine(source) else source.__call__)
    hint, names = getattr(fn, "__annotations__", {}).get("return"), {}
    if isinstance(hint, str):
        with suppress(TypeError, ValueError):  # It is not a plain function, or one of its variables is not set yet.
            names = {k: v for k, v in inspect.getclosurevars(fn).nonlocals.items() if isinstance(v, type)}
    return classes.extended(Annotation(hint, getattr(fn, "__module__", None) or "builtins", names))
