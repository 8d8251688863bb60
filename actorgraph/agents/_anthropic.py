"""The Messages format."""

import json
from collections.abc import Iterator
from typing import Any

import actorgraph as ag
from actorgraph.agents._history import NO_RESULT, Message, paired
from actorgraph.agents._model import Model, Reader, Reply, Stop, ended_early, ended_for, usage_of
from actorgraph.agents._schemas import accepted_schema
from actorgraph.agents._tools import Tool, read_call

_TEXT_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_KINDS = {"text": "token", "thinking": "thinking"}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}
_ENDS = {"end_turn", "stop_sequence", "tool_use", *_STOPS}
# The client has no argument for these, but the models that take them read them from the body.
_SAMPLING = ("temperature", "top_p", "top_k")
_MAX_TOKENS = 4096
_BLANK = "(empty)"


class AnthropicModel(Model):
    """A `Model` behind an `anthropic.AsyncAnthropic`. `max_tokens` is 4096 plus any thinking budget, unless given."""

    _client_name = "anthropic.AsyncAnthropic"
    _resource = ("messages",)
    _pauses = True

    def _request(self, history: list[Message], system: str | None, tools: list[Tool], params: Message) -> Message:
        pieces = (piece for message in history for piece in _apart(_from_chat_format(message)))
        messages = _together(paired(pieces, _calls_of, _answers, lambda id: self._result(id, NO_RESULT, True)))
        _trim_end(messages)
        budget = (params.get("thinking") or {}).get("budget_tokens") or 0
        request = {"max_tokens": _MAX_TOKENS + budget, **params, "messages": messages}
        if sampling := {name: request.pop(name) for name in _SAMPLING if name in request}:
            request["extra_body"] = {**sampling, **(request.get("extra_body") or {})}
        if system and not _is_blank(system):
            request["system"] = system
        return {**request, "tools": [_offer(tool) for tool in tools]} if tools else request

    def _reader(self, ctx: ag.Context, stream: Any) -> Reader:
        return _Events()

    def _result(self, id: str, text: str, failed: bool) -> Message:
        block: Message = {"type": "tool_result", "tool_use_id": id, "content": text}
        return {"role": "user", "content": [{**block, "is_error": True} if failed else block]}


def _offer(tool: Tool) -> Message:
    return {"name": tool.name, "description": tool.description, "input_schema": accepted_schema(tool.parameters)}


def _from_chat_format(message: Message) -> Message:
    """The message in this API's form, if it has the results, calls or attachments of Chat Completions."""
    content = message.get("content")
    if isinstance(content, list):
        content = [_attachment(part) for part in content]
    if message.get("role") == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    if not message.get("tool_calls"):
        return {**message, "content": content}
    calls = [
        read_call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in message["tool_calls"]
    ]
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
    said = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    return {"role": "assistant", "content": said + uses}


def _attachment(part: Message) -> Message:
    if part.get("type") == "image_url":
        kind, url = "image", part["image_url"]["url"]
    elif part.get("type") == "file" and "file_data" in part["file"]:
        kind, url = "document", part["file"]["file_data"]
    else:
        return part
    media, is_inline, data = url.removeprefix("data:").partition(";base64,")
    source = {"type": "base64", "media_type": media, "data": data} if is_inline else {"type": "url", "url": url}
    return {"type": kind, "source": source}


def _blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []


def _apart(message: Message) -> Iterator[Message]:
    """Each result as a message of its own, then the rest. Anthropic refuses blank text and empty messages."""
    results = _blocks(message, "tool_result")
    for block in results:
        content = _without_blanks(block.get("content")) or (_BLANK if block.get("is_error") else "")
        yield {"role": "user", "content": [{**block, "content": content}]}
    rest = _without_blanks(message.get("content"))
    if isinstance(rest, list):
        rest = [block for block in rest if block.get("type") != "tool_result"]
        while rest and rest[-1].get("type") in ("thinking", "redacted_thinking"):  # The reply was cut off there.
            rest.pop()
    if rest:
        yield {**message, "content": rest}
    elif message.get("role") == "user" and not results:  # Without it, the model would go on with its last reply.
        yield {**message, "content": _BLANK}


def _is_blank(text: Any) -> bool:
    return isinstance(text, str) and not text.strip()


def _without_blanks(content: Any) -> Any:
    if isinstance(content, list):
        return [block for block in content if not _is_blank(block.get("text"))]
    return None if _is_blank(content) else content


def _trim_end(messages: list[Message]) -> None:
    """A reply that the model is to go on with, as after a pause, may not end with whitespace."""
    if messages and (last := messages[-1]).get("role") == "assistant":
        holder, key = (last, "content") if isinstance(last["content"], str) else (last["content"][-1], "text")
        if key in holder:
            holder[key] = holder[key].rstrip()


def _together(messages: list[Message]) -> list[Message]:
    """All results of a reply go in the one message after it."""
    joined: list[Message] = []
    for message in messages:
        if joined and _answers(message) is not None and _answers(joined[-1]) is not None:
            joined[-1]["content"] += message["content"]
        else:
            joined.append(message)
    return joined


def _calls_of(message: Message) -> list[str]:
    return [block["id"] for block in _blocks(message, "tool_use")]


def _answers(message: Message) -> str | None:
    return next((block.get("tool_use_id", "") for block in _blocks(message, "tool_result")), None)


class _Events:
    """The client's own accumulator reads half a JSON object as a whole one, so a tool could run on half its input."""

    def __init__(self) -> None:
        self._content: dict[int, Message] = {}
        self._parts: dict[tuple[int, str], list[str]] = {}
        self._usage: dict[str, Any] = {}
        self._stop: str | None = None

    def feed(self, event: Message) -> Iterator[tuple[str, str]]:
        # The counts are totals so far, not increments.
        counts = event.get("message", event).get("usage") or {}
        self._usage.update({name: count for name, count in counts.items() if count is not None})
        delta = event.get("delta") or {}
        if event["type"] == "message_delta":
            self._stop = delta.get("stop_reason") or self._stop
        elif event["type"] == "message_stop":
            self._stop = self._stop or "end_turn"
        elif event["type"] == "content_block_start":
            self._content[event["index"]] = {k: v for k, v in event["content_block"].items() if v is not None}
        elif delta.get("type") == "citations_delta":
            self._content[event["index"]].setdefault("citations", []).append(delta["citation"])
        elif (field := _TEXT_FIELDS.get(delta.get("type", ""))) and delta[field]:
            self._parts.setdefault((event["index"], field), []).append(delta[field])
            if field in _KINDS:
                yield _KINDS[field], delta[field]

    def reply(self) -> Reply:
        if self._stop not in _ENDS:
            raise ended_early() if self._stop is None else ended_for(self._stop)
        for (index, field), parts in self._parts.items():
            self._content[index][field] = self._content[index].get(field, "") + "".join(parts)
        calls = []
        for block in self._content.values():
            if "input" in block:
                text = block.pop("partial_json", None) or json.dumps(block["input"])
                call = read_call(block["id"], block["name"], text)
                block["input"] = call.arguments
                calls += [call] if block["type"] == "tool_use" else []
        message = {"role": "assistant", "content": list(self._content.values())}
        cached = self._usage.get("cache_read_input_tokens", 0)
        fresh = self._usage.get("input_tokens", 0) + self._usage.get("cache_creation_input_tokens", 0)
        return Reply(
            message=message,
            text="".join(block["text"] for block in _blocks(message, "text")),
            calls=calls,
            stop=_STOPS.get(self._stop, "tools" if calls else "done"),
            usage=usage_of(fresh + cached, cached, self._usage.get("output_tokens")),
        )
