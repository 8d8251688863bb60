"""A compiled graph as a `Runnable`, for a node that calls it."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda

import actorgraph as ag
from actorgraph._actors.runner import program_of
from actorgraph._core.order import digest
from actorgraph._errors import BadCall
from actorgraph._values.json_view import to_json

_calls: ContextVar[Counter[str] | None] = ContextVar("actorgraph.langchain.calls", default=None)


def runnable(app: ag.App[Any]) -> Runnable[Any, dict[str, Any]]:
    """Let a node call a compiled graph with `invoke` or `ainvoke`, and get its last state as a dict.

    The call is a `ctx.run`, so the graph is stored with the thread and its questions reach the person. It is identified
    by its input: a turn that starts again finds a call that has the same input, and starts any other afresh.
    """
    if not isinstance(app, ag.App):
        raise ag.GraphError(f"langchain.runnable takes a compiled graph, not a {type(app).__name__}.")
    values = program_of(app).schema.values

    def invoke(input: Any) -> dict[str, Any]:
        return dict(values(_context(app).sync.run(_name(app, input), app, input).state))

    async def ainvoke(input: Any) -> dict[str, Any]:
        return dict(values((await _context(app).run(_name(app, input), app, input)).state))

    return RunnableLambda(invoke, ainvoke, name=app.name)


@contextmanager
def counting_calls() -> Iterator[None]:
    """Around one attempt at a turn, so that its calls with equal inputs get names of their own."""
    token = _calls.set(Counter())
    try:
        yield
    finally:
        _calls.reset(token)


def _name(app: ag.App[Any], input: Any) -> str:
    name = f"{app.name} {digest(json.dumps(to_json(input), sort_keys=True))[:12]}"
    if (calls := _calls.get()) is None:
        return name
    calls[name] += 1
    return name if calls[name] == 1 else f"{name} {calls[name]}"


def _context(app: ag.App[Any]) -> ag.Context:
    try:
        return ag.current_context()
    except RuntimeError:
        raise BadCall(
            f"The runnable of {app.name!r} is for calls from a node. Elsewhere, await app.run(input)."
        ) from None
