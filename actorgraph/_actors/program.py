"""What the actors run: a plan, with the code and options of each node."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs
import trio

from actorgraph._actors.middleware import Middleware
from actorgraph._errors import NodeError
from actorgraph._plan.plan import Plan
from actorgraph._state.schema import Schema


@attrs.frozen
class Retry:
    """Try a turn up to `attempts` times in all.

    The wait starts at `delay` seconds and grows by `factor` up to `max_delay`. `jitter`, from 0 to 1, is the share
    of each wait that may be cut at random. `on` is an exception class, a tuple of them, or a test of the exception.
    A class also matches a subgraph's `NodeError` by its cause, and a group in which it matches every error.
    """

    attempts: int = 3
    delay: float = attrs.field(default=0.5, kw_only=True)
    factor: float = attrs.field(default=2.0, kw_only=True)
    max_delay: float = attrs.field(default=60.0, kw_only=True)
    jitter: float = attrs.field(default=0.0, kw_only=True)
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = attrs.field(
        default=Exception, kw_only=True
    )


def backoff(retry: Retry, attempt: int, error: Exception) -> float | None:
    """The seconds to wait after a failed attempt, or None to give up."""
    if attempt >= retry.attempts or not _covers(retry, error):
        return None
    try:
        wait = min(retry.delay * float(retry.factor) ** (attempt - 1), retry.max_delay)
    except OverflowError:
        wait = retry.max_delay if retry.delay else 0.0
    return float(wait * (1 - retry.jitter * random.random()))


def _covers(retry: Retry, error: Exception) -> bool:
    return _matches(error, retry.on) if isinstance(retry.on, (type, tuple)) else retry.on(error)


def _matches(error: BaseException | None, kinds: type | tuple[type, ...]) -> bool:
    if isinstance(error, kinds):
        return True
    if isinstance(error, ExceptionGroup):
        return all(_matches(inner, kinds) for inner in error.exceptions)
    return isinstance(error, NodeError) and _matches(error.__cause__, kinds)


@attrs.frozen
class Function:
    """A user's callable, and how to call it."""

    fn: Callable[..., Any]
    is_async: bool
    takes_ctx: bool


@attrs.frozen
class ActorFactory:
    """Makes the `Actor` of a node."""

    make: Callable[[], Any]


@attrs.frozen
class Subgraph:
    """An app as a node. `shared` names the fields whose updates go back to the parent; None stands for all.

    `clashing` are fields of both graphs whose reducers differ, which only a node with `output` may have. Between
    two schemaless states, any entry stands for all keys.
    """

    program: "Program"
    input: Function | None
    output: Function | None
    shared: frozenset[str] | None
    clashing: frozenset[str]


@attrs.frozen(kw_only=True)
class Node:
    """A node's code and options. A `supervised` one is a `def`, or has a retry, timeout, on_error or limiter.

    One that `keeps_on_cancel` has an `on_cancel`, or is a subgraph with such a node.
    """

    name: str
    body: Function | ActorFactory | Subgraph
    retry: Retry | None = None
    timeout: float | None = None
    on_error: Literal["fail", "skip"] | Function = "fail"
    concurrency: int | None = None
    limiter: trio.CapacityLimiter | None = None
    abandon: bool = False
    mailbox: int = 1024
    asks_first: bool = False
    on_cancel: Callable[..., Any] | None = None
    supervised: bool = attrs.field(init=False)
    keeps_on_cancel: bool = attrs.field(init=False)

    @keeps_on_cancel.default
    def _keeps_on_cancel(self) -> bool:
        inner = self.body.program.nodes.values() if isinstance(self.body, Subgraph) else ()
        return self.on_cancel is not None or any(node.keeps_on_cancel for node in inner)

    @supervised.default
    def _is_supervised(self) -> bool:
        if isinstance(self.body, Function) and not self.body.is_async:
            return True
        return (self.retry, self.timeout, self.on_error, self.limiter) != (None, None, "fail", None)


@attrs.frozen(eq=False)
class Program:
    """A compiled graph."""

    plan: Plan
    schema: Schema
    nodes: Mapping[str, Node]
    middleware: tuple[Middleware, ...]
