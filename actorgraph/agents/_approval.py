"""Whether a call may run, and with which arguments: the policy's verdict, and a person's answer."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, get_args

import attrs

import actorgraph as ag
from actorgraph._errors import BadType
from actorgraph.agents._tools import Tool, ToolCall, read_call

Verdict = Literal["allow", "deny", "ask", "review"]
Policy = Callable[[ToolCall, ag.Context], Verdict | Awaitable[Verdict]]

_FORMS = 'Answer true, false, {"arguments": {...}} to run the call with those, or {"refuse": "the reason"}.'


@attrs.frozen
class Denial:
    """A call may not run. `reason` is for the model, and may be empty."""

    reason: str = ""


async def approved(call: ToolCall, tool: Tool, policy: Policy, ctx: ag.Context) -> ToolCall | Denial:
    """The call as it may run, with any edit that a person made, or why it may not."""
    verdict = await _verdict(policy, call, ctx)
    if isinstance(verdict, Denial):
        return verdict
    answer = await _answer(verdict, call, tool, ctx)
    if isinstance(answer, bool):
        return call if answer else Denial("A person declined it.")
    if "refuse" in answer:
        return Denial(f"A person declined it. {answer['refuse']}")
    edited = _edited(call, answer["arguments"])
    # An edit must not get round the policy. If that would only ask, the person who wrote the arguments has answered.
    verdict = await _verdict(policy, edited, ctx)
    return Denial(f"{edit_note(edited)} {verdict.reason}") if isinstance(verdict, Denial) else edited


def edit_note(call: ToolCall) -> str:
    """The model's own message keeps the arguments that it wrote, so the result must tell it of an edit."""
    return f"A person changed the arguments to {json.dumps(call.arguments, ensure_ascii=False)}."


async def _verdict(policy: Policy, call: ToolCall, ctx: ag.Context) -> Verdict | Denial:
    try:
        given = policy(call, ctx)
        verdict = await given if inspect.isawaitable(given) else given
    except PermissionError as error:
        return Denial(str(error))
    if verdict not in get_args(Verdict):
        raise BadType(f'The policy returned {verdict!r} for {call.name!r}. Return "allow", "deny", "ask" or "review".')
    return Denial() if verdict == "deny" else verdict


async def _answer(verdict: Verdict, call: ToolCall, tool: Tool, ctx: ag.Context) -> Any:
    """A person's answer, or True if nobody need be asked."""

    async def record() -> bool | str:
        return verdict if verdict == "review" else verdict == "ask"  # Stored threads hold a bool for the others.

    # The policy runs again after an answer. A person's no or edit must stand even if it would now allow the call.
    first = await ctx.once("policy asked", record)
    if verdict == "allow":
        if not first:
            return True
        verdict = "review" if first == "review" else "ask"
    payload = {"tool": call.name, "arguments": call.arguments}
    if verdict == "ask":
        return await ctx.interrupt("approve", payload, expect=bool)
    return await ctx.interrupt(
        "approve", payload, expect=bool | dict, check=lambda answer: _check(answer, call, tool), display=_FORMS
    )


def _check(answer: Any, call: ToolCall, tool: Tool) -> None:
    """Raise unless the answer can be acted on. The question then stays open, so the person can correct it."""
    if isinstance(answer, bool):
        return
    if not (isinstance(answer, Mapping) and len(answer) == 1):
        raise ValueError(_FORMS)
    if isinstance(answer.get("arguments"), Mapping):
        tool._bind(_edited(call, answer["arguments"]).arguments)
    elif not isinstance(answer.get("refuse"), str):
        raise ValueError(_FORMS)


def _edited(call: ToolCall, arguments: Mapping[str, Any]) -> ToolCall:
    edited = read_call(call.id, call.name, json.dumps(ag.thaw(arguments)))
    if edited.error is not None:
        raise ValueError(edited.error)
    return edited
