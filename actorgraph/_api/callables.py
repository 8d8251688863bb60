"""How users' functions want to be called."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorgraph._actors.actor import Actor
from actorgraph._actors.context import Context
from actorgraph._actors.program import Function
from actorgraph._api.annotations import named_types, without_partials
from actorgraph._core.commands import Command
from actorgraph._state.options import takes


@attrs.frozen
class Adapter:
    """A node made from another library's code, with the `options` that it brings. `add_node` can override them."""

    fn: Callable[..., Any]
    options: Mapping[str, Any]

    def __call__(self, state: Any, ctx: Context) -> Any:
        return self.fn(state, ctx)


@attrs.frozen
class RouterAdapter:
    """A router of the state, the run's `deps` and its thread's id. Called with the state alone, it has neither."""

    fn: Callable[[Any, Any, str | None], Any]

    def __call__(self, state: Any) -> Any:
        return self.fn(state, None, None)


def read_function(fn: Any, second: tuple[str, ...] = ("ctx", "context")) -> Function | None:
    """`fn` as a function of one or two arguments, or None if it is not one.

    It gets the second only if it asks: by a parameter with no default, with a name in `second`, or annotated
    `Context`. So `lambda state, i=i: ...` keeps its `i`.
    """
    if not callable(fn) or _any_layer(fn, inspect.isgeneratorfunction) or _any_layer(fn, inspect.isasyncgenfunction):
        return None
    one, two = takes(fn, 1), takes(fn, 2)
    if not (one or two):
        return None
    return Function(fn, is_async(fn), two and (not one or _asks(fn, second)))


def is_async(fn: Any) -> bool:
    return _any_layer(fn, inspect.iscoroutinefunction)


def makes_actors(fn: Any) -> bool:
    """Whether `fn` is an `Actor` class, or could be a factory of them. It is not called to find out."""
    target = without_partials(fn)
    if isinstance(target, type):
        return issubclass(target, Actor)
    if not callable(fn) or is_async(fn) or not takes(fn, 0):
        return False
    returns = named_types(getattr(target, "__annotations__", {}).get("return", Any), target)
    if any("Actor" in named if isinstance(named, str) else issubclass(named, Actor) for named in returns):
        return True
    if returns == [type(None)] or any(map(_is_update, returns)):
        return False
    if takes(fn, 1):
        return _mentions_actor(target)
    code = getattr(target, "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars or code.co_argcount)


def actor_fault(fn: Any) -> str | None:
    """What is wrong with an `Actor` class."""
    cls = without_partials(fn)
    if not isinstance(cls, type):
        return None
    if not takes(fn, 0):
        return f"{cls.__name__} needs arguments. Give a factory, such as lambda: {cls.__name__}(...)."
    for name, count, form in (("on_start", 1, "self"), ("receive", 3, "self, state, ctx"), ("on_stop", 1, "self")):
        method = getattr(cls, name)
        if method is Actor.receive or not (is_async(method) and takes(method, count)):
            return f"{cls.__name__} must define `async def {name}({form})`."
    return None


def _any_layer(fn: Any, test: Callable[[Any], bool]) -> bool:
    fn = without_partials(fn)
    return test(fn) or (not isinstance(fn, type) and callable(fn) and test(type(fn).__call__))


def _asks(fn: Any, names: tuple[str, ...]) -> bool:
    try:
        parameter = list(inspect.signature(fn).parameters.values())[1]
    except (ValueError, IndexError):
        return False
    return parameter.name in names or names_context(parameter.annotation, fn)


def names_context(annotation: Any, fn: Any) -> bool:
    """Whether an annotation of `fn` means our `Context`. One that only a type checker imports goes by its name."""
    return any(
        named.rpartition(".")[2] == "Context" if isinstance(named, str) else issubclass(named, Context)
        for named in named_types(annotation, fn)
    )


def _is_update(named: type | str) -> bool:
    if isinstance(named, str):
        return named.rpartition(".")[2] in ("Mapping", "Update", "Command")
    return issubclass(named, Mapping | Command)


def _mentions_actor(fn: Any) -> bool:
    """Tells `lambda i=i: Worker(i)` from a node whose state parameter has a default."""
    if not inspect.isfunction(fn):
        return False
    try:
        found = inspect.getclosurevars(fn)
    except ValueError:
        return False
    values = (*found.nonlocals.values(), *found.globals.values())
    return any(isinstance(value, type) and issubclass(value, Actor) for value in values)
