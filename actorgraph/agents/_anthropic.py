"""The Messages format."""

import json
from collections.abc import Iterator
from typing import Any

import actorgraph as ag
from actorgraph.agents._history import NO_RESULT, Message, paired
from actorgraph.agents._model import Model, Reader, Reply, Stop, usage_of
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


class AnthropicModel(Model):
    """A `Model` behind an `anthropic.AsyncAnthropic`. `max_tokens` is 4096 unless given."""

    _client_name = "anthropic.AsyncAnthropic"
    _resource = ("messages",)
    _pauses = True

    def _request(self, history: list[Message], system: str | None, tools: list[Tool], params: Message) -> Message:
        pieces = (piece for message in history for piece in _apart(message))
        messages = _together(paired(pieces, _calls_of, _answers, lambda id: self._result(id, NO_RESULT, True)))
        request = {"max_tokens": 4096, **params, "messages": messages}
        if system:
            request["system"] = system
        if tools:
            request["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in tools
            ]
        return request

    def _reader(self, ctx: ag.Context) -> Reader:
        return _Events()

    def _result(self, id: str, text: str, failed: bool) -> Message:
        block: Message = {"type": "tool_result", "tool_use_id": id, "content": text}
        return {"role": "user", "content": [{**block, "is_error": True} if failed else block]}


def _blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []


def _apart(message: Message) -> Iterator[Message]:
    """Each result as a message of its own, then the rest, unless it is empty, as a refusal may be."""
    for block in _blocks(message, "tool_result"):
        yield {"role": "user", "content": [block]}
    rest = message.get("content")
    if isinstance(rest, list):
        rest = [block for block in rest if block.get("type") != "tool_result" and block.get("text") != ""]
    if rest:
        yield {**message, "content": rest}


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
        elif event["type"] == "content_block_start":
            self._content[event["index"]] = {k: v for k, v in event["content_block"].items() if v is not None}
        elif delta.get("type") == "citations_delta":
            self._content[event["index"]].setdefault("citations", []).append(delta["citation"])
        elif (field := _TEXT_FIELDS.get(delta.get("type", ""))) and delta[field]:
            self._parts.setdefault((event["index"], field), []).append(delta[field])
            if field in _KINDS:
                yield _KINDS[field], delta[field]

    def reply(self) -> Reply | None:
        if self._stop not in _ENDS:
            return None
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
