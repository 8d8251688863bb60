"""Resolve annotations, including string ones that name things local to a function."""

import sys
import types
import typing
from collections.abc import Container, Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin

from actorgraph._errors import GraphError

_QUALIFIERS = frozenset({"Required", "NotRequired", "ReadOnly", "Final"})


class Unresolved(GraphError):
    """An annotation names something that does not exist, or not yet."""


def special_name(hint: object) -> str | None:
    """The name of a special form, which `typing` and `typing_extensions` may each define."""
    if type(hint).__module__ in ("typing", "typing_extensions"):
        return getattr(hint, "_name", None)
    return None


def is_typed_dict(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def defining_frames(cls: type) -> Iterator[types.FrameType]:
    """The running calls of the functions inside which `cls` was defined, innermost first."""
    frame: types.FrameType | None = sys._getframe(1) if "<locals>" in cls.__qualname__ else None
    while frame is not None:
        inside = cls.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if inside and frame.f_globals.get("__name__") == cls.__module__:
            yield frame
        frame = frame.f_back


def local_names(cls: type, frames: tuple[types.FrameType, ...] = ()) -> dict[str, Any]:
    """The names that the annotations of `cls` can see, besides its module's."""
    names: dict[str, Any] = {"typing": typing}  # make_dataclass writes "typing.Any" without importing it
    for frame in reversed(frames or tuple(defining_frames(cls))):
        names.update(frame.f_locals)
    names.update({name: value for name, value in vars(cls).items() if isinstance(value, type)})
    names.update({parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())})
    names[cls.__name__] = cls
    return names


def resolve(hint: Any, module: str, names: Mapping[str, Any]) -> Any:
    """Evaluate the strings in one annotation. Raises `Unresolved` for an unknown name."""
    # A class, because only there does typing allow Final and ClassVar.
    holder = type("holder", (), {"__annotations__": {"hint": hint}})
    scope = getattr(sys.modules.get(module), "__dict__", {})
    try:
        return typing.get_type_hints(holder, scope, dict(names), include_extras=True)["hint"]
    except NameError as error:
        raise Unresolved(
            f"The annotation {hint!r} cannot be resolved: {error}. Define or import that name in {module}, "
            "at module level and not under TYPE_CHECKING."
        ) from error
    except (TypeError, SyntaxError, AttributeError) as error:
        raise GraphError(f"The annotation {hint!r} is not a type: {error}. Correct it, or use Any.") from error


def hints_of(cls: type, names: Mapping[str, Any], only: Container[str] | None = None) -> dict[str, Any]:
    """The resolved annotations of a class and its bases."""
    return {
        name: resolve(hint, base.__module__, names)
        for base in reversed(cls.__mro__)
        for name, hint in own_annotations(base).items()
        if only is None or name in only
    }


def own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return dict(vars(cls).get("__annotations__", {}))


def unwrap(hint: Any) -> tuple[Any, list[Any], set[str]]:
    """Split an annotation into its type, its `Annotated` extras and the names of its qualifiers."""
    extras: list[Any] = []
    qualifiers: set[str] = set()
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            extras[:0] = hint.__metadata__
        elif (name := special_name(origin)) in _QUALIFIERS:
            qualifiers.add(str(name))
        else:
            return hint, extras, qualifiers
        hint = get_args(hint)[0]


def inner_extras(hint: Any, entered: tuple[Any, ...] = ()) -> list[Any]:
    """The `Annotated` extras behind an alias or on the members of a union, which are about the whole value too."""
    origin = get_origin(hint) or hint
    if origin is typing.Union or origin is types.UnionType:
        members = get_args(hint)
    elif type(origin).__name__ == "TypeAliasType" and origin not in entered:
        members, entered = (origin.__value__,), (*entered, origin)
    else:
        return []
    return [extra for inner, extras, _ in map(unwrap, members) for extra in (*inner_extras(inner, entered), *extras)]


def required_keys(cls: Any, hints: Mapping[str, Any]) -> frozenset[str]:
    """The required keys of a TypedDict. Its own record misses qualifiers that are written in strings."""
    marks = {name: unwrap(hint)[2] for name, hint in hints.items()}
    return frozenset(
        name
        for name, mark in marks.items()
        if "Required" in mark or ("NotRequired" not in mark and name in cls.__required_keys__)
    )
