"""Nodes and routers that were written for LangGraph."""

import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

import actorgraph as ag
from actorgraph._actors.context import schema_of, was_sent
from actorgraph._api.callables import Adapter, RouterAdapter, is_async
from actorgraph.langchain._config import Runtime, config_of, runtime_of, turn_config
from actorgraph.langchain._foreign import answer_of, destinations_in, is_a, route_of, runtime_misuse
from actorgraph.langchain._graphs import counting_calls

_INJECTED = ("config", "runtime", "store", "writer")


def node(fn: Callable[..., Any] | Runnable[Any, Any]) -> Callable[..., Any]:
    """Adapt a node that was written for LangGraph: a `def`, an asyncio `async def` or a `Runnable`.

    Its first argument is the state, or the payload of a `Send`. Parameters named `config`, `runtime`, `store` and
    `writer` are filled from the run's `deps`: `deps["config"]`, `deps["context"]` and `deps["store"]`. It may return
    LangGraph's `Command`, whose annotation gives the node's `destinations`. The models that it calls emit their tokens.
    """
    if isinstance(fn, ag.App):
        raise ag.GraphError("A compiled graph is a node as it is. Give it to add_node without langchain.node.")
    if is_a(fn, "prebuilt", "ToolNode"):
        raise ag.GraphError("A ToolNode needs LangGraph's own runtime. Use langchain.tools_node(tools) in its place.")
    if isinstance(fn, Runnable):
        return _on_asyncio(fn, ())
    names = _injected_parameters(fn)

    def call(input: Any, config: RunnableConfig) -> Any:
        return fn(input, **_arguments(names, config, runtime_of(ag.current_context().deps)))

    async def call_async(input: Any, config: RunnableConfig) -> Any:
        return await call(input, config)

    # As a runnable, it passes its config on to every call inside, and has a span of its own in a trace.
    if is_async(fn):
        return _on_asyncio(RunnableLambda(call_async), _destinations(fn))
    return _in_a_thread(RunnableLambda(call), _destinations(fn))


def router(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a router that was written for LangGraph: one that takes `config` or `runtime`, or returns its `Send`."""
    if is_async(fn) or isinstance(fn, Runnable):
        raise ag.GraphError("A router must be a quick `def`. Do the waiting in the node before it, which can goto.")
    names = _injected_parameters(fn)
    if "writer" in names:
        raise ag.GraphError("A router cannot emit, so it has no writer. Write from the node before it.")

    def route(state: Any, deps: Any, thread_id: str | None) -> Any:
        config = config_of(deps, thread_id) if "config" in names else {}
        return route_of(fn(state, **_arguments(names, config, runtime_of(deps))))

    return RouterAdapter(route)


def _on_asyncio(runnable: Runnable[Any, Any], destinations: tuple[str, ...]) -> Adapter:
    async def turn(state: Any, ctx: ag.Context) -> Any:
        with _adapting():
            return answer_of(await runnable.ainvoke(_input(state, ctx), _config(ctx)), state, schema_of(ctx))

    return Adapter(turn, {"loop": "asyncio", "destinations": destinations})


def _in_a_thread(runnable: Runnable[Any, Any], destinations: tuple[str, ...]) -> Adapter:
    def turn(state: Any, ctx: ag.Context) -> Any:
        with _adapting():
            return answer_of(runnable.invoke(_input(state, ctx), _config(ctx)), state, schema_of(ctx))

    return Adapter(turn, {"destinations": destinations})


@contextmanager
def _adapting() -> Iterator[None]:
    try:
        with counting_calls():
            yield
    except Exception as error:
        if (misuse := runtime_misuse(error)) is not None:
            raise misuse from error
        raise


def _input(state: Any, ctx: ag.Context) -> Any:
    return ctx.input if was_sent(ctx) and ctx.input is not None else state


def _config(ctx: ag.Context) -> RunnableConfig:
    return {**turn_config(ctx), "run_name": ctx.node}


def _injected_parameters(fn: Any) -> list[str]:
    if not callable(fn):
        raise ag.GraphError(f"{fn!r} is no function. Give a function of the state, or a Runnable.")
    parameters = list(inspect.signature(fn).parameters.values())
    if not parameters or parameters[0].kind.name in ("KEYWORD_ONLY", "VAR_KEYWORD"):
        raise ag.GraphError(f"{fn!r} must take the state as its first argument.")
    for parameter in parameters[1:]:
        is_optional = parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR_")
        if parameter.name not in _INJECTED and not is_optional:
            raise ag.GraphError(
                f"{fn!r} has the parameter {parameter.name!r}, and only {', '.join(_INJECTED)} can be filled. For the "
                "turn's context, call ag.current_context()."
            )
    return [parameter.name for parameter in parameters[1:] if parameter.name in _INJECTED]


def _arguments(names: list[str], config: RunnableConfig, runtime: Runtime) -> dict[str, Any]:
    known = {"config": config, "runtime": runtime, "store": runtime.store, "writer": runtime.stream_writer}
    return {name: known[name] for name in names}


def _destinations(fn: Any) -> tuple[str, ...]:
    """Only the return annotation is resolved, since the others may name what only a type checker imports."""
    holder = type("holder", (), {"__annotations__": {"hint": inspect.signature(fn).return_annotation}})
    try:
        hint = typing.get_type_hints(holder, getattr(inspect.unwrap(fn), "__globals__", {}), {})["hint"]
    except NameError:
        return ()
    return tuple(dict.fromkeys(destinations_in(hint)))
