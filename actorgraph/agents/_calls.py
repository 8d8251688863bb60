"""One tool call: check it, have it approved, run it."""

from collections.abc import Mapping
from typing import Any

import attrs

import actorgraph as ag
from actorgraph.agents._approval import Denial, Policy, approved, edit_note
from actorgraph.agents._tools import Tool, ToolCall, ToolFault, ToolResult


async def run_call(
    call: ToolCall, tools: Mapping[str, Tool], policy: Policy | None, state: Any, ctx: ag.Context
) -> ToolResult:
    """The result of a call, also if it failed or did not run. Only a fault of the policy raises."""
    if call.name not in tools:
        known = ", ".join(tools) or "none"
        return ToolResult(f"There is no tool named {call.name!r}. The tools are: {known}.", failed=True)
    if call.error is not None:
        return ToolResult(call.error, failed=True)
    tool = tools[call.name]
    try:
        invoke = tool._bind(call.arguments)
    except Exception as error:
        return _failure(error)
    allowed = call if policy is None else await approved(call, tool, policy, ctx)
    if isinstance(allowed, Denial):
        return ToolResult(f"The call was denied, so the tool did not run. {allowed.reason}".strip(), failed=True)
    await ctx.emit({"id": call.id, "name": call.name, "arguments": allowed.arguments}, kind="tool_call")
    try:
        result = await (invoke if allowed is call else tool._bind(allowed.arguments))(state, ctx)
    except (Exception, SystemExit) as error:  # argparse and click exit over arguments that the model chose
        result = _failure(error)
    return result if allowed is call else attrs.evolve(result, text=f"{edit_note(allowed)}\n{result.text}")


def _failure(error: BaseException) -> ToolResult:
    return ToolResult(_describe(error), failed=True)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    return str(error) if isinstance(error, ToolFault) else f"{type(error).__name__}: {error}".removesuffix(": ")
