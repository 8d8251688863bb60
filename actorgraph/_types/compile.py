"""Compile annotations into strict shapes: a str is no sequence, a bool is no int, an int will do for a float."""

import re
import types
import typing
from collections import abc
from typing import Any, ForwardRef, TypeVar, get_args, get_origin

import attrs

from actorgraph._errors import GraphError
from actorgraph._types.hints import hints_of, is_typed_dict, local_names, required_keys, resolve, special_name, unwrap
from actorgraph._types.shapes import ANY, Choice, Either, Items, Keys, Pairs, Row, Shape

# These packages type their requests as TypedDicts, but their clients take, and their users pass, rather more.
_WIRE_PACKAGES = frozenset({"openai", "anthropic"})
_COLLECTIONS = frozenset(
    {list, set, frozenset, abc.Iterable, abc.Collection, abc.Reversible, abc.Container}
    | {abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet}
)
_NUMBERS: dict[type, tuple[type, ...]] = {int: (int,), float: (float, int), complex: (complex, float, int)}


@attrs.frozen
class _Scope:
    """Where an annotation was written, and the shapes that are under way, by which recursive types end."""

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
    text = hint.__name__ if isinstance(hint, type) else re.sub(r"(?:[\w<>]+\.)+(?=\w)", "", repr(hint))
    return text if len(text) <= 300 else f"{text[:297]}..."


def _compile(hint: Any, scope: _Scope) -> Shape:
    hint = unwrap(hint)[0]
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any or hint is object:
        return ANY
    if isinstance(hint, str | ForwardRef):
        return _forward(hint, scope)
    if origin is typing.Union or origin is types.UnionType:
        members = [_compile(member, scope) for member in arguments]
        return ANY if ANY in members else Either(spell(hint), members)
    if special_name(origin) == "Literal":
        return Choice(spell(hint), arguments)
    if type(origin).__name__ == "TypeAliasType":
        return _alias(hint, origin, scope)
    if is_typed_dict(origin):
        return _typed_dict(hint, origin, scope)
    if isinstance(origin, type):
        return _generic(hint, origin, scope)
    return _special(hint, scope)


def _special(hint: Any, scope: _Scope) -> Shape:
    name = special_name(hint)
    if hint is None:
        return _instance(types.NoneType)
    if isinstance(hint, TypeVar):
        limit: Any = typing.Union[hint.__constraints__] if hint.__constraints__ else hint.__bound__  # noqa: UP007
        return scope.variables.get(hint) or _compile(limit or Any, scope)
    if hasattr(hint, "__supertype__"):
        return _compile(hint.__supertype__, scope)
    if name in ("Never", "NoReturn"):
        return Shape("Never", lambda value: False)
    if name in ("Self", "LiteralString", "Final"):
        return _compile({"Self": scope.owner or Any, "LiteralString": str, "Final": Any}[name], scope)
    raise GraphError(f"The annotation {hint!r} is not a type. Correct it, or use Any.")


def _forward(hint: str | ForwardRef, scope: _Scope) -> Shape:
    text = hint if isinstance(hint, str) else hint.__forward_arg__
    module = getattr(hint, "__forward_module__", None) or scope.module
    key = (module, text)
    if key not in scope.seen:
        shape = scope.seen[key] = Either(text, [])
        shape.members.append(_compile(resolve(text, module, scope.names), scope))
    return scope.seen[key]


def _enter(hint: Any, origin: Any, scope: _Scope) -> tuple[Any, _Scope]:
    """The key of a named, perhaps generic, type and the scope of its body."""
    given = [_compile(argument, scope) for argument in get_args(hint)]
    variables = dict(zip(getattr(origin, "__parameters__", ()), given, strict=False))
    inner = attrs.evolve(scope, module=origin.__module__ or scope.module, variables=variables)
    return (origin, *((shape.name, shape.cls) for shape in given)), inner


def _alias(hint: Any, origin: Any, scope: _Scope) -> Shape:
    key, inner = _enter(hint, origin, scope)
    if key not in scope.seen:
        shape = scope.seen[key] = Either(spell(hint), [])
        inner = attrs.evolve(inner, names={**scope.names, origin.__name__: origin})
        shape.members.append(_compile(origin.__value__, inner))
    return scope.seen[key]


def _typed_dict(hint: Any, origin: Any, scope: _Scope) -> Shape:
    key, inner = _enter(hint, origin, scope)
    if key not in scope.seen:
        shape = scope.seen[key] = Keys(spell(hint), wire=origin.__module__.partition(".")[0] in _WIRE_PACKAGES)
        shared = scope.names if origin.__module__ == scope.module else {}
        inner = attrs.evolve(inner, names={**shared, **local_names(origin)}, owner=origin)
        hints = hints_of(origin, inner.names)
        shape.required = required_keys(origin, hints)
        shape.members.update({name: _compile(member, inner) for name, member in hints.items()})
        extra = getattr(origin, "__extra_items__", None)
        if extra is not None and "NoExtraItems" not in repr(extra):
            shape.extra = _compile(extra, inner)
    return scope.seen[key]


def _generic(hint: Any, origin: type, scope: _Scope) -> Shape:
    arguments, name = get_args(hint), spell(hint)
    if origin is tuple:
        if hint in (tuple, typing.Tuple) or arguments[1:] == (...,):  # noqa: UP006
            return Items(name, tuple, _compile(arguments[0], scope) if arguments else ANY)
        return Row(name, [_compile(argument, scope) for argument in arguments])
    if origin in _COLLECTIONS:
        return Items(name, origin, _compile(arguments[0], scope) if arguments else ANY)
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        if len(arguments) not in (0, 2):
            raise GraphError(f"The annotation {name} needs a key type and a value type, as in dict[str, int].")
        key, value = (_compile(argument, scope) for argument in arguments or (Any, Any))
        return Pairs(name, origin, key, value)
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
