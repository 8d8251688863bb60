"""One tool call: check it, ask the policy, run it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal

import actorgraph as ag
from actorgraph._errors import BadType
from actorgraph.agents._tools import Tool, ToolCall, ToolFault

Verdict = Literal["allow", "deny", "ask"]
Policy = Callable[[ToolCall, ag.Context], Verdict | Awaitable[Verdict]]


async def answer(call: ToolCall, tools: Mapping[str, Tool], policy: Policy | None, ctx: ag.Context) -> tuple[str, bool]:
    """The text of the result, and whether it tells of a failure. Only a fault of the policy raises."""
    if call.name not in tools:
        return f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}.", True
    if call.error is not None:
        return call.error, True
    try:
        invoke = tools[call.name]._bind(call.arguments)
    except Exception as error:
        return _describe(error), True
    if policy is not None and (denial := await _denial(policy, call, ctx)) is not None:
        return f"The call was denied, so the tool did not run. {denial}".strip(), True
    await ctx.emit({"id": call.id, "name": call.name, "arguments": call.arguments}, kind="tool_call")
    try:
        return await invoke(ctx), False
    except (Exception, SystemExit) as error:  # argparse and click exit over arguments that the model chose
        return _describe(error), True


async def _denial(policy: Policy, call: ToolCall, ctx: ag.Context) -> str | None:
    try:
        given = policy(call, ctx)
        verdict = await given if inspect.isawaitable(given) else given
    except PermissionError as error:
        return str(error)
    if verdict not in ("allow", "deny", "ask"):
        raise BadType(f'The policy returned {verdict!r} for {call.name!r}. Return "allow", "deny" or "ask".')
    if verdict == "deny":
        return ""

    async def asks() -> bool:
        return verdict == "ask"

    # The policy runs again after an answer. A person's no must stand even if the policy would now allow the call.
    if await ctx.once("policy asked", asks) or verdict == "ask":
        payload = {"tool": call.name, "arguments": call.arguments}
        return None if await ctx.interrupt("approve", payload, expect=bool) else "A person declined it."
    return None


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    return str(error) if isinstance(error, ToolFault) else f"{type(error).__name__}: {error}".removesuffix(": ")
