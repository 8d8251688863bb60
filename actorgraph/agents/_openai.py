"""The Chat Completions format."""

from collections.abc import Iterator
from typing import Any

import actorgraph as ag
from actorgraph.agents._history import NO_RESULT, Message, paired
from actorgraph.agents._model import Model, Reader, Reply, Stop, usage_of
from actorgraph.agents._tools import Tool, ToolCall, read_call

# The last two are not OpenAI's, but compatible servers send them, and some want them back.
_KINDS = {"content": "token", "refusal": "token", "reasoning_content": "thinking", "reasoning": "thinking"}
_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refusal"}
_ENDS = {"stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", *_STOPS}


class OpenAIModel(Model):
    """A `Model` behind an `openai.AsyncOpenAI`, and so behind any endpoint that speaks Chat Completions."""

    _client_name = "openai.AsyncOpenAI"
    _resource = ("chat", "completions")

    def _request(self, history: list[Message], system: str | None, tools: list[Tool], params: Message) -> Message:
        messages = paired(history, _calls_of, _answers, lambda id: self._result(id, NO_RESULT, True))
        for call in (call for message in messages for call in message.get("tool_calls") or ()):
            # Servers that parse past calls for their chat template refuse the whole request over a broken one.
            if (function := call.get("function")) and (not function["arguments"].strip() or _read(call).error):
                function["arguments"] = "{}"
        opening = [{"role": "system", "content": system}] if system else []
        request = {"stream_options": {"include_usage": True}, **params, "messages": opening + messages}
        return {**request, "tools": [_offer(tool) for tool in tools]} if tools else request

    def _reader(self, ctx: ag.Context) -> Reader:
        return _Chunks(ctx)

    def _result(self, id: str, text: str, failed: bool) -> Message:
        return {"role": "tool", "tool_call_id": id, "content": f"Error: {text}" if failed else text}


def _offer(tool: Tool) -> Message:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _calls_of(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls") or ()]


def _answers(message: Message) -> str | None:
    return message.get("tool_call_id", "") if message.get("role") == "tool" else None


def _read(call: Message) -> ToolCall:
    return read_call(call["id"], call["function"]["name"], call["function"]["arguments"])


class _Chunks:
    def __init__(self, ctx: ag.Context) -> None:
        self._ctx = ctx
        self._texts: dict[str, list[str]] = {}
        self._calls: list[Message] = []
        self._at_index: dict[Any, Message] = {}
        self._finish: str | None = None
        self._usage: Message = {}

    def feed(self, event: Message) -> Iterator[tuple[str, str]]:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice.get("delta") or {}
            for fragment in delta.get("tool_calls") or ():
                self._add(fragment)
            for field, kind in _KINDS.items():
                if (text := delta.get(field)) and isinstance(text, str):
                    self._texts.setdefault(field, []).append(text)
                    yield kind, text

    def _add(self, fragment: Message) -> None:
        index, id, function = (
            fragment.pop("index", None),
            fragment.pop("id", None),
            fragment.pop("function", None) or {},
        )
        call = self._at_index.get(index)
        # Some servers give every call the same index, or none, and tell them apart by id.
        if call is None or (id and call["id"] and id != call["id"] and function.get("name")):
            call = self._at_index[index] = {"id": id, "type": "function", "function": {"name": "", "arguments": []}}
            self._calls.append(call)
        call["id"] = call["id"] or id
        call.update({key: value for key, value in fragment.items() if value})
        if (name := function.get("name")) and name != call["function"]["name"]:
            call["function"]["name"] += name
        call["function"]["arguments"].append(function.get("arguments") or "")

    def reply(self) -> Reply | None:
        # Compatible servers also end with reasons such as "error" and "abort", which are no whole reply.
        if self._finish not in _ENDS:
            return None
        texts = {field: "".join(parts) for field, parts in self._texts.items()}
        message: Message = {"role": "assistant", "content": None if self._calls else "", **texts}
        if self._calls:
            message["tool_calls"] = list(self._whole_calls())
        usual: Stop = "refusal" if "refusal" in texts else "tools" if self._calls else "done"
        cached = (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return Reply(
            message=message,
            text=texts.get("content", "") + texts.get("refusal", ""),
            calls=[_read(call) for call in self._calls],
            stop=_STOPS.get(self._finish, usual),
            usage=usage_of(self._usage.get("prompt_tokens"), cached, self._usage.get("completion_tokens")),
        )

    def _whole_calls(self) -> Iterator[Message]:
        ids = set()
        for call in self._calls:
            if not call["id"] or call["id"] in ids:
                call["id"] = f"call_{self._ctx.idempotency_key('tool call id')[:24]}"
            ids.add(call["id"])
            call["function"]["arguments"] = "".join(call["function"]["arguments"])
            yield call
