"""Compile annotations into strict shapes: a str is no sequence, a bool is no int, an int will do for a float."""

import sys
import types
import typing
from collections import abc
from typing import Any, ForwardRef, get_args

import attrs

from actorgraph._errors import GraphError
from actorgraph._types import hints
from actorgraph._types.shapes import ANY, CollectionOf, LiteralOf, MappingOf, Shape, TupleOf, TypedDictOf, UnionOf

_COLLECTIONS = frozenset(
    {list, set, frozenset, abc.Iterable, abc.Collection, abc.Reversible, abc.Container}
    | {abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet}
)
_NUMBERS: dict[type, tuple[type, ...]] = {int: (int,), float: (float, int), complex: (complex, float, int)}


@attrs.frozen
class _Scope:
    """Where an annotation was written. `seen` has the named shapes begun so far, for a recursive type to refer to."""

    module: str
    names: abc.Mapping[str, Any]
    owner: type | None
    variables: abc.Mapping[Any, Shape] = attrs.field(factory=dict)
    seen: dict[Any, Shape] = attrs.field(factory=dict)


def shape_of(hint: Any, owner: type | None = None, names: abc.Mapping[str, Any] | None = None) -> Shape:
    """Compile an annotation of the class `owner`. Raises `GraphError` if it is not a type."""
    return _compile(hint, _Scope(owner.__module__ if owner else "builtins", names or {}, owner))


def spell(hint: Any) -> str:
    """An annotation as its author wrote it, without module names."""
    if hint is None or hint is types.NoneType:
        return "None"
    text = hint.__name__ if isinstance(hint, type) else hints.without_modules(repr(hint))
    return text if len(text) <= 300 else f"{text[:297]}..."


def _compile(hint: Any, scope: _Scope) -> Shape:
    hint = hints.unwrap(hint)[0]
    if hint is Any or hint is object:
        return ANY
    kind, origin, arguments = hints.classify(hint)
    match kind:
        case "union":
            members = [_compile(member, scope) for member in arguments]
            return ANY if ANY in members else UnionOf(spell(hint), members)
        case "literal":
            return LiteralOf(spell(hint), arguments)
        case "text":
            return _forward(hint, scope)
        case "alias":
            return _alias(hint, origin, scope)
        case "variable":
            limit: Any = typing.Union[hint.__constraints__] if hint.__constraints__ else hint.__bound__  # noqa: UP007
            return scope.variables.get(hint) or _compile(limit or Any, scope)
        case "new_type":
            return _compile(hint.__supertype__, scope)
        case "class":
            return (_typed_dict if hints.is_typed_dict(origin) else _generic)(hint, origin, scope)
    return _special(hint, scope)


def _special(hint: Any, scope: _Scope) -> Shape:
    name = hints.special_name(hint)
    if hint is None:
        return _instance(types.NoneType)
    if name in ("Never", "NoReturn"):
        return Shape("Never", lambda value: False)
    if name in ("Self", "LiteralString", "Final"):
        return _compile({"Self": scope.owner or Any, "LiteralString": str, "Final": Any}[name], scope)
    raise GraphError(f"The annotation {hint!r} is not a type. Correct it, or use Any.")


def _forward(hint: str | ForwardRef, scope: _Scope) -> Shape:
    key = text, module = hints.forward_text(hint, scope.module)
    if key not in scope.seen:
        shape = scope.seen[key] = UnionOf(text, [])
        shape.members.append(_compile(hints.resolve(text, module, scope.names), scope))
    return scope.seen[key]


def _enter(hint: Any, origin: Any, scope: _Scope) -> tuple[Any, _Scope]:
    """For an alias or a TypedDict: its key in `seen`, and the scope for its body, with its type variables bound."""
    given = [_compile(argument, scope) for argument in get_args(hint)]
    variables = dict(zip(getattr(origin, "__parameters__", ()), given, strict=False))
    inner = attrs.evolve(scope, module=origin.__module__ or scope.module, variables=variables)
    return (origin, *((shape.name, shape.cls) for shape in given)), inner


def _alias(hint: Any, origin: Any, scope: _Scope) -> Shape:
    key, inner = _enter(hint, origin, scope)
    if key not in scope.seen:
        shape = scope.seen[key] = UnionOf(spell(hint), [])
        inner = attrs.evolve(inner, names={**scope.names, origin.__name__: origin})
        shape.members.append(_compile(origin.__value__, inner))
    return scope.seen[key]


def _typed_dict(hint: Any, origin: Any, scope: _Scope) -> Shape:
    key, inner = _enter(hint, origin, scope)
    if key not in scope.seen:
        shape = scope.seen[key] = TypedDictOf(spell(hint), from_sdk=hints.package_of(origin) in hints.SDKS)
        shared = scope.names if origin.__module__ == scope.module else {}
        inner = attrs.evolve(inner, names={**shared, **hints.local_names(origin)}, owner=origin)
        members = hints.hints_of(origin, inner.names)
        shape.required = hints.required_keys(origin, members)
        shape.members.update({name: _compile(member, inner) for name, member in members.items()})
        extra = getattr(origin, "__extra_items__", None)
        unset = [getattr(sys.modules.get(module), "NoExtraItems", None) for module in ("typing", "typing_extensions")]
        if extra is not None and extra not in unset:
            shape.extra = _compile(extra, inner)
    return scope.seen[key]


def _generic(hint: Any, origin: type, scope: _Scope) -> Shape:
    arguments, name = get_args(hint), spell(hint)
    if origin is tuple:
        if hint in (tuple, typing.Tuple) or arguments[1:] == (...,):  # noqa: UP006
            return CollectionOf(name, tuple, _compile(arguments[0], scope) if arguments else ANY)
        return TupleOf(name, [_compile(argument, scope) for argument in arguments])
    if origin in _COLLECTIONS:
        return CollectionOf(name, origin, _compile(arguments[0], scope) if arguments else ANY)
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        if len(arguments) not in (0, 2):
            raise GraphError(f"The annotation {name} needs a key type and a value type, as in dict[str, int].")
        key, value = (_compile(argument, scope) for argument in arguments or (Any, Any))
        return MappingOf(name, origin, key, value)
    if origin is type and arguments:
        bases = tuple(option.cls or object for option in _compile(arguments[0], scope).options)
        bases = tuple(object if getattr(base, "_is_protocol", False) else base for base in bases)
        return Shape(name, lambda value: isinstance(value, type) and issubclass(value, bases))
    return _protocol(origin) if getattr(origin, "_is_protocol", False) else _instance(origin)


def _instance(cls: type) -> Shape:
    if cls in _NUMBERS:
        kinds = _NUMBERS[cls]
        return Shape(cls.__name__, lambda v: type(v) is cls or (isinstance(v, kinds) and type(v) is not bool), cls)
    if type(cls) is type:
        return Shape(spell(cls), type.__instancecheck__.__get__(cls), cls)  # isinstance, with no Python frame
    return Shape(spell(cls), lambda value: isinstance(value, cls), cls)


def _protocol(cls: type) -> Shape:
    """Test for the members of a protocol, which `isinstance` does only for one marked runtime-checkable."""
    bases = [base for base in cls.__mro__ if getattr(base, "_is_protocol", False) and base.__name__ != "Protocol"]
    members = {name for base in bases for name in vars(base).get("__annotations__", ())}
    for base in bases:
        for name, member in vars(base).items():
            written_here = isinstance(member, types.FunctionType) and member.__qualname__.endswith(
                f"{base.__name__}.{name}"
            )
            if written_here or isinstance(member, property):
                members.add(name)
    return Shape(cls.__name__, lambda value: all(hasattr(value, name) for name in members), cls)
