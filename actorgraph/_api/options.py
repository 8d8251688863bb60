"""The options of nodes, and their checks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

import trio

from actorgraph._actors.events import Emitted
from actorgraph._actors.program import Retry
from actorgraph._api.callables import is_async
from actorgraph._errors import is_count, is_number, suggest
from actorgraph._plan.plan import JoinMode, Quorum
from actorgraph._state.options import takes


class Defaults(TypedDict, total=False):
    """The options that `compile(defaults=)` may set for every node. A node switches one off with None."""

    retry: Retry | None
    timeout: float | None
    on_error: Literal["fail", "skip"] | Callable[[Any, Exception], Any] | None
    concurrency: int | None
    limiter: trio.CapacityLimiter | None
    abandon: bool | None
    mailbox: int | None
    loop: Literal["trio", "asyncio"] | None


class NodeOptions(Defaults, total=False):
    """The options of `add_node`."""

    join: JoinMode | Quorum
    on_cancel: Callable[[Any, Sequence[Emitted]], Any] | None
    destinations: Sequence[str]
    inbox: bool
    input: Callable[..., Any] | None
    output: Callable[..., Any] | None


def is_names(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(name, str) for name in value)


def _is_catchable(on: Any) -> bool:
    if isinstance(on, tuple):
        return all(isinstance(kind, type) and issubclass(kind, Exception) for kind in on)
    return issubclass(on, Exception) if isinstance(on, type) else callable(on) and not is_async(on)


_Rules = Mapping[str, tuple[Callable[[Any], bool], str]]
_COUNT = (is_count, "a whole number of at least 1")
_FLAG = (lambda value: type(value) is bool, "True or False")
_DEFAULTS: _Rules = {
    "retry": (lambda value: isinstance(value, Retry), "an ag.Retry, such as ag.Retry(attempts=3)"),
    "timeout": (lambda value: is_number(value, 0) and value > 0, "a number of seconds above 0"),
    "on_error": (lambda value: callable(value) or value in ("fail", "skip"), '"fail", "skip" or fn(state, error)'),
    "concurrency": _COUNT,
    "limiter": (lambda value: isinstance(value, trio.CapacityLimiter), "a trio.CapacityLimiter"),
    "abandon": _FLAG,
    "mailbox": _COUNT,
    "loop": (
        lambda value: isinstance(value, str) and value in ("trio", "asyncio"),
        '"asyncio" or "trio" (the default)',
    ),
}
_NODE: _Rules = {
    **_DEFAULTS,
    "join": (
        lambda value: isinstance(value, Quorum) or value in ("all", "each", "first"),
        '"all" (the default), "each" or "first", or an ag.Quorum',
    ),
    "on_cancel": (lambda value: callable(value) and takes(value, 2), "a function of (state, emitted)"),
    "destinations": (is_names, "a list of node names"),
    "inbox": _FLAG,
    "input": (callable, "a function of (state) or (state, ctx)"),
    "output": (callable, "a function of (state) or (state, ctx)"),
}
_QUORUM: _Rules = {
    "n": _COUNT,
    "within": (
        lambda value: value is None or (is_number(value, 0) and 0 < value < 1e11),
        "a number of seconds above 0",
    ),
}
_RETRY: _Rules = {
    "attempts": _COUNT,
    "delay": (lambda value: is_number(value, 0) and math.isfinite(value), "a number of seconds, 0 or more"),
    "factor": (lambda value: is_number(value, 1), "a number of at least 1"),
    "max_delay": (lambda value: is_number(value, 0), "a number of seconds, 0 or more"),
    "jitter": (lambda value: type(value) is bool or (is_number(value, 0) and value <= 1), "a share from 0 to 1"),
    "on": (_is_catchable, "an Exception class, a tuple of them, or a quick `def` that tests the exception"),
}


def sound_options(owner: str, options: Mapping[str, Any], problems: list[str], *, node: bool) -> dict[str, Any]:
    """The options that are right. A problem is noted for each of the others."""
    sound = {}
    for name, value in options.items():
        found = list(_faults(owner, name, value, _NODE if node else _DEFAULTS))
        problems += found
        if not found:
            sound[name] = value
    return sound


def _faults(owner: str, name: str, value: Any, rules: _Rules) -> Iterator[str]:
    if name not in rules:
        remedy = suggest(name, rules) or f" The options are: {', '.join(rules)}."
        yield f"{owner} has the unknown option {name!r}.{remedy}"
    elif value is not None and not rules[name][0](value):
        yield f"{owner} has {name}={value!r}. Give {rules[name][1]}."
    elif isinstance(value, Retry | Quorum):
        for part, (test, wanted) in (_RETRY if isinstance(value, Retry) else _QUORUM).items():
            if not test(getattr(value, part)):
                yield f"{owner} has {name} with {part}={getattr(value, part)!r}. Give {wanted}."
