"""Tools, calls and results, whichever provider and wherever the tool lives."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import attrs

import actorgraph as ag

# Well under the limit of a state, inside which arguments are stored.
MAX_NESTING = 64


@attrs.frozen
class ToolResult:
    """What the model is told about a call, and the `Command` that the tool returned, if it did."""

    text: str
    failed: bool = False
    command: ag.Command | None = None


# A tool with its checked arguments, as a function of the state and the context.
Invocation = Callable[[Any, ag.Context], Awaitable[ToolResult]]


class ToolFault(Exception):
    """A call went wrong. The text is written for the model."""


def _check_name(tool: object, attribute: object, name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name)):
        raise ag.GraphError(
            f"{name!r} cannot name a tool. Providers take 1 to 64 ASCII letters, digits, '_' and '-'. "
            "Give it another with tool(fn, name=...)."
        )


@attrs.frozen
class Tool:
    """What `tool` and `mcp_tools` make. `parameters` is the JSON Schema of the arguments."""

    name: str = attrs.field(validator=_check_name)
    description: str
    parameters: Mapping[str, Any]
    # Checking is apart from running, so that nobody is asked to approve a call that cannot run.
    _bind: Callable[[Mapping[str, Any]], Invocation] = attrs.field(repr=False)
    # For each parameter that takes the state, the classes of which the state must be one.
    _states: tuple[tuple[type, ...], ...] = attrs.field(default=(), kw_only=True, repr=False)


@attrs.frozen
class ToolCall:
    """A model's request for a tool. If its arguments were no JSON object, they are empty and `error` says why."""

    id: str
    name: str
    arguments: Mapping[str, Any]
    error: str | None = None


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    tools = list(tools)
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise ag.GraphError(
                f"{count} tools are named {name!r}. Tell them apart with tool(fn, name=) or mcp_tools(client, prefix=)."
            )
    return {tool.name: tool for tool in tools}


def read_call(id: str, name: str, text: str) -> ToolCall:
    """A call whose arguments are JSON text. Models send no text at all for a tool without parameters."""
    try:
        arguments = json.loads(text.strip() or "{}")
        if not isinstance(arguments, dict):
            raise ValueError("it is another kind of value")
        if _is_too_deep(arguments):
            raise ValueError(f"it nests more than {MAX_NESTING} deep")
        # Python reads NaN and lone surrogates, which could not be sent back.
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        return ToolCall(id, name, {}, f"The arguments must be one JSON object ({error}). You sent: {text[:500]}")
    return ToolCall(id, name, arguments)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inside = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inside if isinstance(item, (dict, list))]
    return bool(level)


def list_problems(error: Any) -> str:
    """A pydantic `ValidationError` in few words, for a model."""
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors())
