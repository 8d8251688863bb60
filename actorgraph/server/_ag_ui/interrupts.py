"""Questions as the protocol's interrupts, and its resume entries as answers."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ag_ui import core as ui

import actorgraph as ag
from actorgraph._values.json_view import to_json
from actorgraph.server._ag_ui.conversation import Message, ToolCall, unanswered

_JSON_TYPES = {
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "str": "string",
    "list": "array",
    "dict": "object",
}


def interrupts_for(questions: Sequence[ag.Question], messages: Sequence[Message]) -> list[ui.Interrupt]:
    calls, found = unanswered(messages), []
    for question in questions:
        call = next((call for call in reversed(calls.values()) if _is_about(question, call)), None)
        found.append(_interrupt(question, None if call is None else calls.pop(call.id)))
    return found


def answer_in(entry: ui.ResumeEntry, question: ag.Question) -> Any:
    """The payload. An approval may also come in the form that the protocol recommends."""
    payload = entry.payload
    takes_a_verdict = question.expects == "bool" or _is_approval(question)
    if not (takes_a_verdict and isinstance(payload, dict) and payload.keys() <= {"approved", "editedArgs"}):
        return payload
    is_edited = payload.get("approved") is True and payload.get("editedArgs") is not None
    return {"arguments": payload["editedArgs"]} if is_edited else payload.get("approved", payload)


def _interrupt(question: ag.Question, call: ToolCall | None) -> ui.Interrupt:
    plain = _JSON_TYPES.get(question.expects or "")
    return ui.Interrupt(
        id=question.id,
        reason="tool_call" if call else "confirmation" if question.expects == "bool" else "input_required",
        message=_prompt(question),
        tool_call_id=None if call is None else call.id,
        response_schema=to_json(question.schema) or (None if plain is None else {"type": plain}),
        expires_at=_as_date(question.expires),
        metadata={"actorgraph": to_json(question)},
    )


def _prompt(question: ag.Question) -> str:
    if _is_approval(question):
        return f"Run the tool {question.payload['tool']}?"
    return question.display or (question.payload if isinstance(question.payload, str) else question.name)


def _as_date(time: float | None) -> str | None:
    with suppress(OverflowError, ValueError):  # too far ahead for a date
        return None if time is None else datetime.fromtimestamp(time, UTC).isoformat()
    return None


def _is_approval(question: ag.Question) -> bool:
    """Whether this is what the policy of `create_agent` asks."""
    payload = question.payload
    return question.name == "approve" and isinstance(payload, Mapping) and payload.keys() == {"tool", "arguments"}


def _is_about(question: ag.Question, call: ToolCall) -> bool:
    with suppress(ValueError, RecursionError):
        asked = {"tool": call.name, "arguments": json.loads(call.arguments.strip() or "{}")}
        return _is_approval(question) and to_json(question.payload) == asked
    return False
