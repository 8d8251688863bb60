"""Tools from typed functions."""

import functools
import inspect
import math
import sys
import types
import typing
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal

import attrs
import trio

import actorgraph as ag
from actorgraph._api.callables import names_context
from actorgraph._bridge.loops import needs_asyncio
from actorgraph.agents._delegate import delegating_to
from actorgraph.agents._state import AgentState
from actorgraph.agents._tools import Invocation, Tool, ToolFault, ToolResult, by_name, list_problems

ToolLike = Tool | Callable[..., Any]


def tool(
    fn: Callable[..., Any] | ag.App[Any],
    *,
    name: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
    loop: Literal["trio", "asyncio"] | None = None,
) -> Tool:
    """Describe a function to a model, by its name, docstring and annotations. Raises `GraphError` if it cannot be.

    A parameter annotated `Context` receives the turn's context, and one annotated with `AgentState` or a subclass
    receives the state; so do `ctx` and `state` with no annotation. They are hidden from the model, as are the keywords
    that a `functools.partial` has bound. To update the state, return `Command(update=..., value=result)`.

    A `def` function runs in a worker thread, and cancellation waits for it, unless it has a `timeout`: then the thread
    is left to finish alone. With `loop="asyncio"`, an `async def` runs as an asyncio node does.

    An agent is a tool too, given a `description`. It takes a task in words, and runs with `ctx.run`: so its approvals
    reach the person, its tokens are among the run's events, and its usage is added to the caller's.
    """
    if isinstance(fn, ag.App):
        if loop == "asyncio":
            raise ag.GraphError('The tools of an agent choose their own loop. Give loop="asyncio" to those instead.')
        fn = delegating_to(fn, description)
    _check_arguments(fn, timeout, loop)
    inner = fn.func if isinstance(fn, functools.partial) else fn
    name = getattr(inner, "__name__", type(inner).__name__) if name is None else name
    try:
        contexts, states, parameters = _parameters(fn, inner)
        model = _model_of(name, parameters)
        schema = _schema_of(model)
    except Exception as error:
        raise ag.GraphError(f"The function {name!r} cannot be a tool: {error}") from error

    def bind(arguments: Mapping[str, Any]) -> Invocation:
        values = _checked(model, arguments)

        def invoke(state: Any, ctx: ag.Context) -> Awaitable[ToolResult]:
            hidden = dict.fromkeys(contexts, ctx) | dict.fromkeys(states, state)
            return _invoke(functools.partial(fn, **values, **hidden), timeout, loop == "asyncio")

        return invoke

    description = inspect.getdoc(inner) or "" if description is None else description
    return Tool(name, description, schema, bind, states=tuple(states.values()))


def _check_arguments(fn: Any, timeout: Any, loop: Any) -> None:
    if not callable(fn):
        raise ag.GraphError(f"{fn!r} is not a tool. Give a function, or what tool() or mcp_tools() returns.")
    if inspect.isasyncgenfunction(fn):
        raise ag.GraphError(f"{fn!r} yields, so it cannot be a tool. Return the result, and ctx.emit any progress.")
    if timeout is not None and not (type(timeout) in (int, float) and timeout > 0):
        raise ag.GraphError(f"A tool's timeout is a number of seconds above 0, not {timeout!r}.")
    if loop not in (None, "trio", "asyncio"):
        raise ag.GraphError(f'A tool\'s loop is "asyncio" or "trio" (the default), not {loop!r}.')


def toolbox(tools: Any) -> dict[str, Tool]:
    if not isinstance(tools, (list, tuple)):
        raise ag.GraphError(f"tools must be a list of functions and Tools, not {tools!r}.")
    return by_name(item if isinstance(item, Tool) else tool(item) for item in tools)


def _parameters(fn: Any, inner: Any) -> tuple[list[str], dict[str, tuple[type, ...]], list[inspect.Parameter]]:
    """The names that take the context, those that take the state with its classes, and what the model fills in."""
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    contexts, shown = [], []
    states: dict[str, tuple[type, ...]] = {}
    for parameter in inspect.signature(fn).parameters.values():
        if parameter.name in bound:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model passes each argument by its name, which {parameter} cannot take.")
        bare_ctx = parameter.name == "ctx" and parameter.annotation is parameter.empty
        if bare_ctx or names_context(parameter.annotation, fn):
            contexts.append(parameter.name)
        elif parameter.name == "state" and parameter.annotation is parameter.empty:
            states[parameter.name] = (AgentState,)
        elif parameter.annotation is parameter.empty:
            raise TypeError(f"its parameter {parameter.name!r} has no type. Annotate it.")
        elif classes := _state_classes(hint := _resolved(parameter.annotation, inner)):
            states[parameter.name] = classes
        else:
            shown.append(parameter.replace(annotation=hint))
    return contexts, states, shown


def _state_classes(hint: Any) -> tuple[type, ...]:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _state_classes(members[0])
    if origin in (typing.Union, types.UnionType):
        return tuple(found for member in members for found in _state_classes(member))
    return (hint,) if isinstance(hint, type) and issubclass(hint, AgentState) else ()


def _resolved(hint: Any, fn: Any) -> Any:
    """One at a time, because the return type and hidden parameters may name what only a type checker imports."""
    fn = inspect.unwrap(fn)
    names = getattr(fn, "__globals__", None) or vars(sys.modules[fn.__module__])
    holder = type("holder", (), {"__annotations__": {"hint": hint}})
    return typing.get_type_hints(holder, names, {}, include_extras=True)["hint"]


def _model_of(name: str, parameters: list[inspect.Parameter]) -> Any:
    import pydantic

    # Aliases, because a parameter may be named like an attribute of every pydantic model: `json`, `schema`, `copy`.
    fields: dict[str, Any] = {
        f"field {p.name}": (
            Annotated[p.annotation, pydantic.Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for p in parameters
    }
    return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)


def _schema_of(model: Any) -> dict[str, Any]:
    schema: dict[str, Any] = model.model_json_schema()
    # Titles repeat the names, and cost tokens in every request.
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    return schema


def _checked(model: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    import pydantic
    import pydantic_core

    try:
        # Strict, so that the function gets what the policy saw: a lax check would turn "no" into False.
        values = model.model_validate_json(pydantic_core.to_json(ag.thaw(arguments)), strict=True)
    except pydantic.ValidationError as error:
        raise ToolFault(f"Invalid arguments, so the tool did not run. {list_problems(error)}") from None
    return {field.removeprefix("field "): value for field, value in values}


async def _invoke(call: "functools.partial[Any]", timeout: float | None, on_asyncio: bool) -> ToolResult:
    with trio.move_on_after(math.inf if timeout is None else timeout):
        if inspect.iscoroutinefunction(call):
            result = call()
        else:
            result = await trio.to_thread.run_sync(lambda: [call()], abandon_on_cancel=timeout is not None)
            # In a list, because trio refuses a coroutine from a thread, and a wrapper may return one.
            result = result[0]
        return _result_of(await _awaited(result, on_asyncio) if inspect.isawaitable(result) else result)
    raise ToolFault(f"The tool timed out after {timeout:g} seconds. It may have taken effect.")


async def _awaited(call: Awaitable[Any], on_asyncio: bool) -> Any:
    if on_asyncio:
        from actorgraph._actors import link

        return await link.on_asyncio(lambda: call)
    try:
        return await call
    except Exception as error:
        if needs_asyncio(error):
            raise ToolFault(f'The tool is asyncio code, and needs tool(fn, loop="asyncio"): {error}') from error
        raise


def _result_of(returned: Any) -> ToolResult:
    if isinstance(returned, ToolResult):  # An agent's, whose text is yet to be made from its command's value.
        result = _result_of(returned.command)
        return attrs.evolve(result, failed=result.failed or returned.failed)
    command = returned if isinstance(returned, ag.Command) else None
    try:
        return ToolResult(_as_text(returned if command is None else command.value), command=command)
    except ValueError as error:  # The tool ran to its end, so its update stands.
        return ToolResult(f"The tool ran, but its result is neither text nor JSON: {error}", True, command)


def _as_text(result: Any) -> str:
    import pydantic_core

    return result if isinstance(result, str) else pydantic_core.to_json(result, fallback=_plain).decode()


def _plain(value: Any) -> Any:
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if type(thawed := ag.thaw(value)) is type(value):
        raise TypeError(f"it holds a {type(value).__name__}")
    return thawed
