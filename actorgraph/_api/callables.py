"""How users' functions want to be called."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from actorgraph._actors.actor import Actor
from actorgraph._actors.program import Function
from actorgraph._state.fields import takes


def read_function(fn: Any) -> Function | None:
    """`fn` as a function of one or two arguments, or None if it is not one.

    It gets the second only if it asks: by a parameter with no default, or one named `ctx` or `value`. So
    `lambda state, i=i: ...` keeps its `i`.
    """
    if not callable(fn) or _any_layer(fn, inspect.isgeneratorfunction) or _any_layer(fn, inspect.isasyncgenfunction):
        return None
    one, two = takes(fn, 1), takes(fn, 2)
    if not (one or two):
        return None
    return Function(fn, is_async(fn), two and (not one or _second_parameter(fn) in ("ctx", "value")))


def is_async(fn: Any) -> bool:
    return _any_layer(fn, inspect.iscoroutinefunction)


def makes_actors(fn: Any) -> bool:
    """Whether `fn` is an `Actor` class, or could be a factory of them. It is not called to find out."""
    target = _unwrapped(fn)
    if isinstance(target, type):
        return issubclass(target, Actor)
    if not callable(fn) or is_async(fn) or not takes(fn, 0):
        return False
    if takes(fn, 1) and "Actor" not in str(getattr(target, "__annotations__", {}).get("return")):
        return False
    code = getattr(target, "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars or code.co_argcount)


def actor_fault(fn: Any) -> str | None:
    """What is wrong with an `Actor` class."""
    cls = _unwrapped(fn)
    if not isinstance(cls, type):
        return None
    if not takes(fn, 0):
        return f"{cls.__name__} needs arguments. Give a factory, such as lambda: {cls.__name__}(...)."
    for name, count, form in (("on_start", 1, "self"), ("receive", 3, "self, state, ctx"), ("on_stop", 1, "self")):
        method = getattr(cls, name)
        if method is Actor.receive or not (is_async(method) and takes(method, count)):
            return f"{cls.__name__} must define `async def {name}({form})`."
    return None


def _unwrapped(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def _any_layer(fn: Any, test: Callable[[Any], bool]) -> bool:
    fn = _unwrapped(fn)
    return test(fn) or (not isinstance(fn, type) and callable(fn) and test(type(fn).__call__))


def _second_parameter(fn: Any) -> str | None:
    try:
        return [*inspect.signature(fn).parameters, None, None][1]
    except ValueError:
        return None
