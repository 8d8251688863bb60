"""A compiled graph as a `Runnable`, for a node that calls it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

import actorgraph as ag
from actorgraph._actors.context import schema_of
from actorgraph._actors.runner import program_of
from actorgraph._core.order import digest
from actorgraph._errors import BadCall
from actorgraph._values.json_view import to_json
from actorgraph.langchain._config import run_settings


@attrs.define
class _Calls:
    """The graphs that one attempt at a turn has called. Calls that are alike get a number, to tell them apart."""

    _apps: dict[str, ag.App[Any]] = attrs.Factory(dict)
    _counts: Counter[str] = attrs.Factory(Counter)

    def numbered(self, name: str, app: ag.App[Any]) -> str:
        if self._apps.setdefault(name, app) is not app:
            raise BadCall(
                f"Two graphs named {app.name!r} were called with the same input, so after a retry or a resume they "
                "could get each other's results. Give each its own compile(name=...)."
            )
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name} {self._counts[name]}"


_calls: ContextVar[_Calls | None] = ContextVar("actorgraph.langchain.calls", default=None)


def runnable(app: ag.App[Any]) -> Runnable[Any, dict[str, Any]]:
    """Let a node call a compiled graph with `invoke` or `ainvoke`, and get a copy of its last state as a dict.

    The call is a `ctx.run`, so the graph is stored with the thread and its questions reach the person. It is identified
    by its input, apart from the ids of messages, and by what it sets in `configurable`: a turn that starts again finds
    a call that has the same, and starts any other afresh. The exception of a node that fails is raised in the caller.
    """
    if not isinstance(app, ag.App):
        raise ag.GraphError(f"langchain.runnable takes a compiled graph, not a {type(app).__name__}.")
    values = program_of(app).schema.values

    def invoke(input: Any, config: RunnableConfig) -> Any:
        ctx, name, input = _prepare(app, input, config)
        with _unwrapping():
            return ag.thaw(dict(values(ctx.sync.run(name, app, input).state)))

    async def ainvoke(input: Any, config: RunnableConfig) -> Any:
        ctx, name, input = _prepare(app, input, config)
        with _unwrapping():
            return ag.thaw(dict(values((await ctx.run(name, app, input)).state)))

    return RunnableLambda(invoke, ainvoke, name=app.name)


@contextmanager
def counting_calls() -> Iterator[None]:
    """Around one attempt at a turn or at a tool call, so that its calls with equal inputs get names of their own."""
    token = _calls.set(_Calls())
    try:
        yield
    finally:
        _calls.reset(token)


def fingerprint(value: Any) -> str:
    """A short name for a value. It leaves out the ids of messages, which LangChain draws at random."""
    return digest(json.dumps(_without_message_ids(to_json(value)), sort_keys=True))[:12]


def _without_message_ids(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_message_ids(item) for item in data]
    if not isinstance(data, dict):
        return data
    is_message = "content" in data and "additional_kwargs" in data
    return {key: _without_message_ids(item) for key, item in data.items() if key != "id" or not is_message}


def _prepare(app: ag.App[Any], input: Any, config: RunnableConfig) -> tuple[ag.Context, str, Any]:
    try:
        ctx = ag.current_context()
    except RuntimeError:
        raise BadCall(
            f"The runnable of {app.name!r} is for calls from a node. Elsewhere, await app.run(input)."
        ) from None
    input = _without_callers_fields(input, ctx, app)
    name = f"{app.name} {fingerprint([input, _settings(config, ctx)])}"
    calls = _calls.get()
    return ctx, name if calls is None else calls.numbered(name, app), input


def _without_callers_fields(input: Any, ctx: ag.Context, app: ag.App[Any]) -> Any:
    """A node may pass its whole state on. The graph takes the fields that it has, and still refuses a misspelt one."""
    outer, inner = schema_of(ctx), program_of(app).schema
    if outer.fields is None or inner.fields is None:
        return input
    if type(input) is outer.state_type:
        input = outer.values(input)
    if not isinstance(input, Mapping):
        return input
    return {name: value for name, value in input.items() if name in inner.fields or name not in outer.fields}


def _settings(config: RunnableConfig, ctx: ag.Context) -> dict[str, Any]:
    """The plain values that this call sets in `configurable`. Those of the whole run may differ after a resume."""
    shared = run_settings(ctx.deps, ctx.thread_id)
    given = config.get("configurable", {})
    return {k: v for k, v in given.items() if isinstance(v, str | int | float) and v != shared.get(k)}


@contextmanager
def _unwrapping() -> Iterator[None]:
    """Code for LangGraph catches what a node raised, such as a model's rate limit, and not our `NodeError`."""
    try:
        yield
    except ag.NodeError as error:
        if not isinstance(cause := error.__cause__, Exception):
            raise
        cause.add_note(f"In the node {error.node!r} of a graph that this node called.")
        raise cause from cause.__cause__
