"""Which classes a function's annotation names, even if it is a string and parts of it cannot be resolved."""

import ast
import builtins
import contextlib
import functools
import inspect
import sys
import types
import typing
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ForwardRef, get_args, get_origin

_UNIONS = (typing.Union, typing.Optional, types.UnionType)


def named_types(annotation: Any, fn: Any) -> list[type | str]:
    """The class of each alternative in an annotation of `fn`, without its type arguments.

    Each name is resolved by itself, so that `Context[Deps]` is known even if only a type checker imports `Deps`. A
    name that cannot be resolved is given as it was written.
    """
    return list(_from_value(annotation, _names_seen_by(fn), frozenset()))


def without_partials(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def _names_seen_by(fn: Any) -> Mapping[str, Any]:
    fn = inspect.unwrap(without_partials(fn))
    if not inspect.isroutine(fn):
        fn = inspect.unwrap(fn.__init__ if isinstance(fn, type) else type(fn).__call__)  # type: ignore[misc]
    enclosed = {}
    if cells := getattr(fn, "__closure__", None):
        for name, cell in zip(fn.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # not yet assigned
                enclosed[name] = cell.cell_contents
    return ChainMap(enclosed, getattr(fn, "__globals__", {}), vars(builtins), vars(typing), sys.modules)


def _from_value(hint: Any, names: Mapping[str, Any], entered: frozenset[int]) -> Iterator[type | str]:
    if id(hint) in entered:  # an alias that contains itself
        return
    origin, entered = get_origin(hint) or hint, entered | {id(hint)}
    if isinstance(hint, str | ForwardRef):
        with contextlib.suppress(SyntaxError):
            tree = ast.parse(hint if isinstance(hint, str) else hint.__forward_arg__, mode="eval")
            yield from _from_syntax(tree.body, names, entered)
    elif origin is Annotated or any(origin is union for union in _UNIONS):
        for member in get_args(hint)[: 1 if origin is Annotated else None]:
            yield from _from_value(member, names, entered)
    elif type(origin).__name__ == "TypeAliasType":
        with contextlib.suppress(NameError):
            yield from _from_value(origin.__value__, names, entered)
    elif hint is None or isinstance(origin, type):
        yield types.NoneType if hint is None else origin


def _from_syntax(node: ast.expr, names: Mapping[str, Any], entered: frozenset[int]) -> Iterator[type | str]:
    members: list[ast.expr] = []
    if isinstance(node, ast.Constant):
        yield from _from_value(node.value, names, entered)
    elif isinstance(node, ast.BinOp):
        members = [node.left, node.right]
    else:
        dotted = ast.unparse(node.value if isinstance(node, ast.Subscript) else node)
        first, *rest = dotted.split(".")
        try:
            found = functools.reduce(getattr, rest, names[first])
        except (KeyError, AttributeError):
            yield dotted
            return
        if isinstance(node, ast.Subscript) and any(found is form for form in (Annotated, *_UNIONS)):
            members = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            members = members[: 1 if found is Annotated else None]
        else:
            yield from _from_value(found, names, entered)
    for member in members:
        yield from _from_syntax(member, names, entered)
