"""Converts the journal's stored shapes to JSON data and back, with cattrs.

A shape is declared once, as an attrs class, and its annotations say how each field is stored:

- `bool`, `int`, `float` and `str` are stored as they are, and must have exactly that type when they are read.
- A `tuple` is a list, and a `dict` a list of pairs.
- `Any` is a payload, answer or result. It goes through the value codec.
- `Annotated[..., StoredAs(dump, load)]` is converted by those two functions.

The value codec numbers what it meets, in order to store a repeated value once. So fields are converted in the order
of their declaration, in both directions, and that order is part of the format.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from itertools import starmap
from operator import call
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import attrs
import cattrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder, Mode
from actorgraph._codec.declared import dump_recorded, load_recorded
from actorgraph._core.commands import Path
from actorgraph._errors import MigrationError

T = TypeVar("T")

_CONTAINERS = (Annotated, Union, UnionType, dict, list, tuple, Sequence)

# cattrs passes its hooks no context, so the `Encoders` or `Decoders` of the current call wait here.
_coders: ContextVar[Any] = ContextVar("coders")


@attrs.frozen
class Lost:
    """Stands for a value whose class is gone. That matters only if its turn is still outstanding at the end."""

    error: MigrationError


class Encoders:
    """Encodes the values of one shape: those that belong to the `state`, and apart from them all others.

    `texts` maps a string to an equal one that is to be stored in its place.
    """

    def __init__(self, classes: Classes, label: str = "payload") -> None:
        self.state, self._others, self._label = Encoder(classes), Encoder(classes), label
        self.texts: dict[Any, Any] = {}

    def value(self, value: Any, label: str | None = None) -> Any:
        """Encode a payload, answer or result. `label` says which it is, for the error if it cannot be stored."""
        return None if value is None else dump_recorded(self._others, value, label or self._label)


@attrs.frozen
class Decoding:
    """How to read values: the `Decoder`'s mode for those of the state, and whether the others stay plain data."""

    classes: Classes
    state_mode: Mode
    plain: bool


class Decoders:
    """Decodes what `Encoders` wrote."""

    def __init__(self, how: Decoding) -> None:
        self.state, self._others = Decoder(how.classes, how.state_mode), Decoder(how.classes, how.plain)
        self._classes = how.classes
        self._lost: Lost | None = None

    def path(self, data: Iterable[Any]) -> Path:
        return tuple(map(self.state.decode, data))

    def value(self, data: Any) -> Any:
        """Decode a payload, answer or result, or give `Lost` if its class is gone."""
        if not isinstance(data, (list, dict)):
            return data if data is None or self._lost else self._others.decode(data)
        try:
            # After one failure the back-references no longer line up.
            return self._lost or load_recorded(self._others.decode, self._classes, data)
        except MigrationError as error:
            self._lost = Lost(error)
            self._classes.note_unshareable()
            return self._lost


@attrs.frozen
class StoredAs:
    """How a field is converted: by `dump(encoders, value)` and `load(decoders, data)`."""

    dump: Callable[[Any, Any], Any]
    load: Callable[[Any, Any], Any]


def dump(value: Any, shape: Any, encoders: Encoders | None = None) -> Any:
    """The JSON data for `value`, which needs only the attributes that `shape` declares, not that class."""
    token = _coders.set(encoders)
    try:
        return _converter.get_unstructure_hook(shape)(value)
    finally:
        _coders.reset(token)


def load(data: Any, shape: type[T], decoders: Decoders | None = None) -> T:
    """Raises the first error that it meets, of any class, so call it under `records.reading`."""
    token = _coders.set(decoders)
    try:
        return _converter.get_structure_hook(shape)(data, shape)  # type: ignore[no-any-return]
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
    finally:
        _coders.reset(token)
    raise error


Json = Annotated[Any, StoredAs(lambda _, data: data, lambda _, data: data)]
"""Data that the shape's user converts itself."""

StatePath = Annotated[Path, StoredAs(lambda encoders, path: encoders.state.encode_path(path), Decoders.path)]


def _hook(hint: Any, *, loading: bool) -> Callable[..., Any]:
    """The function that loads or dumps a value with this annotation. It ignores the type that cattrs also passes.

    Containers are not left to cattrs, which calls no hook for an item of type `Any`, and so would leave it encoded.
    """
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any or origin is Annotated:
        stored_as = StoredAs(Encoders.value, Decoders.value) if hint is Any else args[1]
        convert = stored_as.load if loading else stored_as.dump
        return lambda value, _=None: convert(_coders.get(), value)
    if origin is dict:
        pair = _hook(GenericAlias(tuple, args), loading=loading)
        return lambda value, _=None: dict(map(pair, value)) if loading else list(map(pair, value.items()))
    if origin not in _CONTAINERS:
        structure = _converter.get_structure_hook(hint)
        return (lambda data: structure(data, hint)) if loading else _converter.get_unstructure_hook(hint)
    items = [_hook(arg, loading=loading) for arg in args if arg not in (..., NoneType)]
    if origin is tuple and ... not in args:
        return lambda row, _=None: tuple(starmap(call, zip(items, row, strict=True)))
    (item,) = items
    if NoneType in args:
        return lambda value, _=None: None if value is None else item(value)
    collect = list if origin is list else tuple
    return lambda values, _=None: collect(map(item, values))


def _has_hook(hint: Any) -> bool:
    return hint is Any or get_origin(hint) in _CONTAINERS


def _exactly(data: Any, cls: type) -> Any:
    if type(data) is not cls and not (cls is float and type(data) is int):
        raise TypeError(f"expected {cls.__name__}")
    return data


# Without detailed validation, cattrs would convert the fields that have defaults ahead of the others.
_converter = cattrs.Converter(forbid_extra_keys=True, detailed_validation=True)
_converter.register_unstructure_hook_factory(_has_hook, lambda hint: _hook(hint, loading=False))
_converter.register_structure_hook_factory(_has_hook, lambda hint: _hook(hint, loading=True))
for _scalar in (bool, int, float, str):
    _converter.register_structure_hook(_scalar, _exactly)
