"""OpenAI's Responses format.

That API takes a flat list of items, and refuses a reasoning item that is parted from the items that came with it. So a
reply is stored as one message, with all its items under `output`, where neither `history` nor a new message can part
them. The rest of a conversation is stored as for Chat Completions, and each request turns it into items.
"""

from collections.abc import Iterator
from typing import Any

import actorgraph as ag
from actorgraph.agents._history import NO_RESULT, Message, paired
from actorgraph.agents._model import IncompleteReply, Model, Reader, Reply, Stop, ended_early, usage_of
from actorgraph.agents._openai import answered_call, function_of, result_message, sendable_arguments
from actorgraph.agents._tools import Tool, read_call

_KINDS = {
    "response.output_text.delta": "token",
    "response.refusal.delta": "token",
    "response.reasoning_text.delta": "thinking",
    "response.reasoning_summary_text.delta": "thinking",
}


class OpenAIResponsesModel(Model):
    """A `Model` behind the Responses API of an `openai.AsyncOpenAI`. `store` is false unless given."""

    _client_name = "openai.AsyncOpenAI"
    _resource = ("responses",)
    _reserved = (*Model._reserved, "input", "previous_response_id", "conversation")

    def _request(self, history: list[Message], system: str | None, tools: list[Tool], params: Message) -> Message:
        request = {"store": False, **params}
        messages = paired(history, _calls_of, answered_call, lambda id: result_message(id, NO_RESULT, True))
        request["input"] = [item for message in messages for item in _items(message, request["store"] is not False)]
        if system:
            request["instructions"] = system
        if tools:
            # Left unsaid, this API makes a schema strict, and so every optional parameter required.
            request["tools"] = [{"type": "function", **function_of(tool), "strict": False} for tool in tools]
        return request

    def _reader(self, ctx: ag.Context, stream: Any) -> Reader:
        return _Events()

    def _result(self, id: str, text: str, failed: bool) -> Message:
        return result_message(id, text, failed)


def _calls_in(message: Message) -> list[Message]:
    """The message's calls as items, whichever of the two APIs it came from."""
    if "output" in message:
        return [item for item in message["output"] if item.get("type") == "function_call"]
    calls = message.get("tool_calls") or ()
    return [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]


def _calls_of(message: Message) -> list[str]:
    return [call["call_id"] for call in _calls_in(message)]


def _items(message: Message, stored: bool) -> Iterator[Message]:
    role = message["role"]
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = [_part(part, role) for part in content]
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
        return
    if "output" in message:
        items = _sendable_output(message["output"], stored)
    else:
        said = [{"role": role, "content": content}] if content or role != "assistant" else []
        items = said + _calls_in(message)
    for item in items:
        yield (
            {**item, "arguments": sendable_arguments(item["arguments"])}
            if item.get("type") == "function_call"
            else item
        )


def _part(part: Message, role: str) -> Message:
    """A part in this API's form, if it is in that of Chat Completions."""
    if part.get("type") == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    if part.get("type") == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_file", **part["file"]} if part.get("type") == "file" else part


def _sendable_output(output: list[Message], stored: bool) -> list[Message]:
    items = list(output)
    while items and _is_reasoning(items[-1]):  # The reply was cut off, and reasoning may not come last.
        items.pop()
    if stored or all(item.get("encrypted_content") or item.get("content") for item in filter(_is_reasoning, items)):
        return items
    # This reasoning is only an id, which the provider cannot look up. The other ids would make it ask for that item.
    return [{key: item[key] for key in item if key != "id"} for item in items if not _is_reasoning(item)]


def _is_reasoning(item: Message) -> bool:
    return item.get("type") == "reasoning"


class _Events:
    def __init__(self) -> None:
        self._items: dict[int, Message] = {}
        self._response: Message | None = None
        self._incomplete = False

    def feed(self, event: Message) -> Iterator[tuple[str, str]]:
        kind = event.get("type", "")
        if kind in _KINDS and event.get("delta"):
            yield _KINDS[kind], event["delta"]
        elif kind == "response.output_item.done":
            self._items[event["output_index"]] = event["item"]
        elif kind in ("response.completed", "response.incomplete"):
            self._response = event["response"]
            self._incomplete = kind == "response.incomplete" or event["response"].get("status") == "incomplete"
        elif kind in ("response.failed", "error"):
            error = event.get("response", {}).get("error") or event
            raise IncompleteReply(f"The model's reply failed: {error.get('code')}: {error.get('message')}")

    def reply(self) -> Reply:
        if self._response is None:
            raise ended_early()
        # Some servers leave the last event's list empty, and an item that was cut off has no event of its own.
        whole = {**dict(enumerate(self._response.get("output") or ())), **self._items}
        items = [{key: value for key, value in whole[index].items() if value is not None} for index in sorted(whole)]
        said = [item for item in items if item["type"] == "message"]
        answers = [item for item in said if item.get("phase") != "commentary"] or said
        parts = [part for item in answers for part in item.get("content", ())]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        message = {"role": "assistant", "content": text, "output": items}
        calls = [read_call(call["call_id"], call["name"], call["arguments"]) for call in _calls_in(message)]
        stop: Stop = "refusal" if any(part["type"] == "refusal" for part in parts) else "tools" if calls else "done"
        if self._incomplete:
            reason = (self._response.get("incomplete_details") or {}).get("reason")
            stop = "refusal" if reason == "content_filter" else "length"
        counts = self._response.get("usage") or {}
        cached = (counts.get("input_tokens_details") or {}).get("cached_tokens")
        usage = usage_of(counts.get("input_tokens"), cached, counts.get("output_tokens"))
        return Reply(message=message, text=text, calls=calls, stop=stop, usage=usage)
