"""A node that runs the tool calls of the last AI message."""

import asyncio
import typing
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import pydantic
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId
from langchain_core.tools import tool as tool_of

import actorgraph as ag
from actorgraph._actors.questions import Pause
from actorgraph._errors import BadValue
from actorgraph.langchain._config import Runtime, runtime_of
from actorgraph.langchain._foreign import is_a, public, runtime_misuse
from actorgraph.langchain._graphs import counting_calls, fingerprint
from actorgraph.langchain._nodes import node

OnError = bool | str | type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], str] | None


def tools_node(
    tools: Sequence[BaseTool | Callable[..., Any]],
    *,
    messages_key: str = "messages",
    handle_tool_errors: OnError = None,
) -> Callable[..., Any]:
    """In place of LangGraph's `ToolNode`: run the last AI message's calls side by side, and add their results.

    The model is told of an unknown tool and of bad arguments. Any other error fails the turn, unless
    `handle_tool_errors` has the model told of that too: True, the classes to catch, a text, or a function from the
    error to a text. With False, bad arguments fail the turn as well.

    Each call's message is recorded, so a turn that starts again, as after an approval, does not repeat the call.
    """
    if not isinstance(tools, list | tuple):
        raise ag.GraphError(f"tools_node takes a list of tools or functions, not a {type(tools).__name__}.")
    made = [each if isinstance(each, BaseTool) else tool_of(each) for each in tools]
    hidden = {tool.name: dict(_hidden_parameters(tool)) for tool in made}
    return node(_Tools({tool.name: tool for tool in made}, hidden, messages_key, handle_tool_errors).run)


@attrs.frozen
class _Tools:
    by_name: Mapping[str, BaseTool]
    hidden: Mapping[str, Mapping[str, Any]]
    key: str
    on_error: OnError

    async def run(self, state: Any, config: RunnableConfig) -> list[Any]:
        runtime = runtime_of(ag.current_context().deps)
        tasks = [
            asyncio.create_task(_once(index, call, partial(self._call, call, state, config, runtime)))
            for index, call in enumerate(self._calls(state))
        ]
        try:
            results = [each for found in await asyncio.gather(*tasks) for each in _listed(found)]
        except Pause:
            await asyncio.wait(tasks)  # A call that is cut short would be made again after the answer.
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if all(isinstance(each, ToolMessage) for each in results):
            return [{self.key: results}]
        return [{self.key: [each]} if isinstance(each, ToolMessage) else each for each in results]

    def _calls(self, state: Any) -> Sequence[ToolCall]:
        """The calls of the last AI message, or those that a `Send` has brought."""
        if isinstance(state, list):
            return state
        messages = ag.get_in(state, (self.key,), ())
        last = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
        if last is None:
            raise BadValue(f"The field {self.key!r} has no AIMessage whose calls to run. Check messages_key=.")
        return last.tool_calls

    async def _call(self, call: ToolCall, state: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        if (tool := self.by_name.get(call["name"])) is None:
            return _failure(
                call, f"Error: there is no tool {call['name']!r}. The tools are: {', '.join(self.by_name)}."
            )
        hidden = self.hidden[tool.name]
        # A model cannot set what is hidden from it. The tool gets a copy, which it may change.
        arguments = {name: value for name, value in ag.thaw(call["args"]).items() if name not in hidden}
        for name, marker in hidden.items():
            arguments.update(self._injected(name, marker, call, state, config, runtime))
        try:
            return await tool.ainvoke({**call, "args": arguments, "type": "tool_call"}, config)
        except Exception as error:
            if (text := self._told(error, hidden)) is None or runtime_misuse(error) is not None:
                raise
            return _failure(call, text)

    def _injected(
        self, name: str, marker: Any, call: ToolCall, state: Any, config: RunnableConfig, runtime: Runtime
    ) -> dict[str, Any]:
        if marker is public("prebuilt", "ToolRuntime"):
            parts = {"state": state, "config": config, "tool_call_id": call["id"], "tools": list(self.by_name.values())}
            return {name: marker(**attrs.asdict(runtime, recurse=False), **parts)}
        if _is(marker, "InjectedStore"):
            if runtime.store is None:
                raise BadValue(f'The tool {call["name"]!r} needs a store. Run the graph with deps={{"store": ...}}.')
            return {name: runtime.store}
        if not _is(marker, "InjectedState"):
            return {}
        field = getattr(marker, "field", None)
        value = state if field is None else ag.get_in(state, (field,), marker)
        return {} if value is marker else {name: value}

    def _told(self, error: Exception, hidden: Mapping[str, Any]) -> str | None:
        """What the model is told of an error, or None if it fails the turn."""
        on_error = self.on_error
        problems = error.errors() if isinstance(error, pydantic.ValidationError) else []
        own = [f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems if not hidden.keys() & p["loc"][:1]]
        text = f"Error: invalid arguments. {'; '.join(own)}" if own else f"Error: {error!r}"
        if on_error is None or isinstance(on_error, bool):
            return text if on_error or (on_error is None and own) else None
        if isinstance(on_error, type | tuple):
            return text if isinstance(error, on_error) else None
        return on_error if isinstance(on_error, str) else on_error(error)


class _NotRecorded(Exception):
    """Carries a result out of `ctx.once`, which records nothing of a function that raises."""


async def _once(index: int, call: ToolCall, run: Callable[[], Awaitable[Any]]) -> Any:
    """Make a call, unless this turn has its message from before a pause, a retry or a crash.

    A `Command` may hold LangGraph's own objects, which cannot be stored, so a tool that returns one is called again.
    """

    async def effect() -> ToolMessage:
        with counting_calls():
            result = await run()
        if not isinstance(result, ToolMessage):
            raise _NotRecorded(result)
        return result

    try:
        return await ag.current_context().once(f"{call['name']} {index} {fingerprint(call)}", effect)
    except _NotRecorded as carried:
        return carried.args[0]


def _hidden_parameters(tool: BaseTool) -> Iterator[tuple[str, Any]]:
    """The parameters that the program fills, each with the marker or class that says how."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    hints = typing.get_type_hints(function, include_extras=True) if function else {}
    markers = {name: typing.get_args(hint)[1:] for name, hint in hints.items()}
    markers |= {name: tuple(f.metadata) for name, f in _fields(tool).items() if f.metadata}
    for name, found in markers.items():
        runtime = public("prebuilt", "ToolRuntime")
        if runtime is not None and runtime in (hints.get(name), typing.get_origin(hints.get(name))):
            yield name, runtime
        for marker in found:
            cls = marker if isinstance(marker, type) else type(marker)
            if issubclass(cls, InjectedToolArg) and not issubclass(cls, InjectedToolCallId):
                yield name, marker


def _fields(tool: BaseTool) -> Mapping[str, Any]:
    return getattr(tool.args_schema, "model_fields", {})


def _is(marker: Any, name: str) -> bool:
    return marker is public("prebuilt", name) or is_a(marker, "prebuilt", name)


def _listed(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]


def _failure(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
