"""Which of a client's messages are new, and how they are stored: in the format of Chat Completions, with an `id`."""

from collections.abc import Iterable, Sequence
from typing import Any

from ag_ui import core as ui

from actorgraph._state.messages import FRONT_END
from actorgraph.server._ag_ui.conversation import Message, ToolCall, unanswered
from actorgraph.server._replies import Refusal

Json = dict[str, Any]


def new_messages(
    sent: Sequence[ui.Message], stored: Sequence[Message] | None, earlier: Iterable[str], *, for_langchain: bool
) -> list[Json]:
    """What to add to the conversation. `stored` is None for a new thread, which takes the whole history.

    Otherwise the thread is the truth about all up to the last reply. It may have dropped or summarised those messages,
    so an id that it lacks does not make one of them new. `earlier` are ids that it is known to have had.
    """
    known, calls = {*earlier, *(message.id for message in stored or ())}, unanswered(stored or ())
    old = [at for at, each in enumerate(sent) if each.role == "assistant" or (each.role == "user" and each.id in known)]
    mark = {"response_metadata": {FRONT_END: "ag-ui"}} if for_langchain else {}
    found = []
    for message in sent if stored is None else sent[max(old, default=-1) + 1 :]:
        if message.id in known:
            continue
        known.add(message.id)
        if isinstance(message, ui.UserMessage):
            found.append({"id": message.id, "role": "user", "content": _content(message.content), **mark})
        elif isinstance(message, ui.AssistantMessage):
            found.append(_reply(message))
        elif isinstance(message, ui.ToolMessage) and (stored is None or message.tool_call_id in calls):
            found.append(_result(message, calls.pop(message.tool_call_id, None)))
    return found


def refuse_an_edit(sent: Sequence[ui.Message], stored: Sequence[Message]) -> None:
    """A front end edits a message by sending it last, with another text. That must not pass for a repeat."""
    if sent and (last := sent[-1]).role == "user" and any(m.id == last.id and m.text != text_of(last) for m in stored):
        problem = f"The thread has the message {last.id[:100]!r} with another text, and a message cannot be edited."
        raise Refusal(422, "invalid_input", f"{problem} Send it with a new id, or fork the thread.")


def text_of(message: ui.Message) -> str:
    if isinstance(message.content, list):
        return "".join(part.text for part in message.content if isinstance(part, ui.TextPart))
    return message.content if isinstance(message.content, str) else ""


def _reply(message: ui.AssistantMessage) -> Json:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.function.name, "arguments": call.function.arguments or "{}"},
        }
        for call in message.tool_calls or ()
    ]
    said = {"id": message.id, "role": "assistant", "content": message.content or ""}
    return {**said, "tool_calls": calls} if calls else said


def _result(message: ui.ToolMessage, call: ToolCall | None) -> Json:
    content = f"Error: {message.error} {text_of(message)}".strip() if message.error else _content(message.content)
    answers = message.tool_call_id if call is None else call.stored_id
    return {"id": message.id, "role": "tool", "tool_call_id": answers, "content": content}


def _content(content: str | Sequence[ui.ContentPart]) -> str | list[Json]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: ui.ContentPart) -> Json:
    """A URL is stored as it is. Only a model's provider ever fetches it."""
    if isinstance(part, ui.TextPart):
        return {"type": "text", "text": part.text}
    source = part.source
    url = f"data:{source.mime_type};base64,{source.value}" if isinstance(source, ui.DataSource) else source.value
    if isinstance(part, ui.ImagePart) and not isinstance(source, ui.FileSource):
        return {"type": "image_url", "image_url": {"url": url}}
    if isinstance(part, ui.DocumentPart) and isinstance(source, ui.DataSource):
        name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
        return {"type": "file", "file": {"filename": str(name or "document.pdf"), "file_data": url}}
    problem = (
        f"A message has a part of type {part.type!r} with a source of type {source.type!r}, which is not supported."
    )
    raise Refusal(422, "invalid_input", f"{problem} Send text, an image as data or a URL, or a document as data.")
