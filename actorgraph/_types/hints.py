"""Resolve annotations, including strings that name things local to a function, and tell their kinds apart."""

import re
import sys
import types
import typing
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, get_args, get_origin

from actorgraph._errors import GraphError
from actorgraph._values.records import declared_fields, is_model_class, layout_of

SDKS = frozenset({"openai", "anthropic"})
"""These packages type their requests as TypedDicts, but their clients also take their response objects there."""

Kind = Literal["union", "literal", "text", "alias", "variable", "new_type", "class", "special"]

_QUALIFIERS = frozenset({"Required", "NotRequired", "ReadOnly", "Final"})


class Unresolved(GraphError):
    """An annotation names something that does not exist, or not yet."""


def classify(hint: Any) -> tuple[Kind, Any, tuple[Any, ...]]:
    """An annotation's kind, its origin (`list` for `list[int]`, or else itself) and its arguments.

    `Annotated` must have been taken off with `unwrap`. "text" is a forward reference, and "special" is whatever has no
    other kind: `None`, `Self`, `Never`, or something that is no type at all.
    """
    origin = get_origin(hint) or hint
    kind: Kind = "special"
    if origin is typing.Union or origin is types.UnionType:
        kind = "union"
    elif special_name(origin) == "Literal":
        kind = "literal"
    elif isinstance(origin, str | ForwardRef):
        kind = "text"
    elif type(origin).__name__ == "TypeAliasType":  # `typing` and `typing_extensions` may each have one
        kind = "alias"
    elif isinstance(origin, TypeVar):
        kind = "variable"
    elif isinstance(origin, type):
        kind = "class"
    elif hasattr(origin, "__supertype__"):
        kind = "new_type"
    return kind, origin, get_args(hint)


def forward_text(hint: str | ForwardRef, module: str) -> tuple[str, str]:
    """The text of a forward reference, and the module to resolve it in: its own, if it has one."""
    return hint if isinstance(hint, str) else hint.__forward_arg__, getattr(hint, "__forward_module__", None) or module


def package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def without_modules(text: str) -> str:
    """`"list[billing.Invoice]"` as `"list[Invoice]"`."""
    return re.sub(r"(?:[\w<>]+\.)+(?=\w)", "", text)


def is_annotation(value: object) -> bool:
    """Whether this is a class, or something that `typing` makes."""
    return isinstance(value, type) or type(value).__module__ in ("typing", "typing_extensions", "types")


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


def hints_of(
    cls: type, names: Mapping[str, Any], only: Container[str] | None = None, resolver: Callable[..., Any] = resolve
) -> dict[str, Any]:
    """The resolved annotations of a class and its bases."""
    return {
        name: resolver(hint, base.__module__, names)
        for base in reversed(cls.__mro__)
        for name, hint in own_annotations(base).items()
        if only is None or name in only
    }


def resolve_if_possible(hint: Any, module: str, names: Mapping[str, Any]) -> Any:
    try:
        return resolve(hint, module, names)
    except GraphError:
        return hint


def field_hints(cls: Any, names: Mapping[str, Any]) -> dict[str, Any]:
    """The annotations of all that an instance of `cls` holds. One that cannot be resolved stays as it was written."""
    found = {name: field.hint for name, field in declared_fields(cls).items()}
    # pydantic has resolved a model's fields, but not its private attributes.
    wanted = set(cls.__private_attributes__ if is_model_class(cls) else found) if layout_of(cls) else None
    return found | hints_of(cls, names, wanted, resolve_if_possible)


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
    kind, origin, members = classify(hint)
    if kind == "alias" and origin not in entered:
        members, entered = (origin.__value__,), (*entered, origin)
    elif kind != "union":
        return []
    return [extra for inner, extras, _ in map(unwrap, members) for extra in (*inner_extras(inner, entered), *extras)]


def bound_hints(declared: Any, hints: Mapping[str, Any]) -> dict[str, Any]:
    """The annotations of a generic class such as `State[int]`, with types for its own and its bases' variables."""
    cls, found = get_origin(declared) or declared, dict(hints)
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = get_origin(base) or base
        if isinstance(origin, type) and origin is not typing.Generic:
            # A TypedDict has its bases' annotations as its own.
            names = {name for each in origin.__mro__ for name in own_annotations(each)} & found.keys()
            names -= set() if is_typed_dict(cls) else own_annotations(cls).keys()
            found |= bound_hints(base, {name: found[name] for name in names})
    types_of = dict(zip(getattr(cls, "__parameters__", ()), get_args(declared), strict=False))
    return {name: _substituted(hint, types_of) for name, hint in found.items()} if types_of else found


def _substituted(hint: Any, types_of: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return types_of.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(types_of.get(variable, variable) for variable in variables)] if variables else hint


def required_keys(cls: Any, hints: Mapping[str, Any]) -> frozenset[str]:
    """The required keys of a TypedDict. Its own record misses qualifiers that are written in strings."""
    marks = {name: unwrap(hint)[2] for name, hint in hints.items()}
    return frozenset(
        name
        for name, mark in marks.items()
        if "Required" in mark or ("NotRequired" not in mark and name in cls.__required_keys__)
    )
