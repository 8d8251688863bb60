"""The Chat Completions format."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

import actorgraph as ag
from actorgraph.agents._deltas import text_of, texts_in, whole_calls, whole_fields
from actorgraph.agents._history import NO_RESULT, Message, paired
from actorgraph.agents._model import Model, Reader, Reply, Stop, ended_early, ended_for, usage_of
from actorgraph.agents._schemas import accepted_schema
from actorgraph.agents._tools import Tool, ToolCall, read_call

# OpenAI's finish reasons, and those of compatible servers. They also send "error" and "abort", for no whole reply.
_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_ENDS = {
    "",
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "stop_sequence",
    "end_turn",
    "tool_use",
    *_STOPS,
}
_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")


class OpenAIModel(Model):
    """A `Model` behind an `openai.AsyncOpenAI`, and so behind any endpoint that speaks Chat Completions."""

    _client_name = "openai.AsyncOpenAI"
    _resource = ("chat", "completions")

    def _request(self, history: list[Message], system: str | None, tools: list[Tool], params: Message) -> Message:
        opening = [{"role": "system", "content": system}] if system else []
        request = {"stream_options": {"include_usage": True}, **params, "messages": opening + _mended(history)}
        offers = [{"type": "function", "function": function_of(tool)} for tool in tools]
        return {**request, "tools": offers} if tools else request

    def _reader(self, ctx: ag.Context, stream: Any) -> Reader:
        return _Chunks(ctx, _DoneWatcher(stream))

    def _result(self, id: str, text: str, failed: bool) -> Message:
        return result_message(id, text, failed)


def result_message(id: str, text: str, failed: bool) -> Message:
    return {"role": "tool", "tool_call_id": id, "content": f"Error: {text}" if failed else text}


def function_of(tool: Tool) -> Message:
    return {"name": tool.name, "description": tool.description, "parameters": accepted_schema(tool.parameters)}


def _mended(history: list[Message]) -> list[Message]:
    """`history` with a result after each call, and with arguments that are JSON."""
    messages = paired(history, _calls_of, answered_call, lambda id: result_message(id, NO_RESULT, True))
    for call in (call for message in messages for call in message.get("tool_calls") or ()):
        if function := call.get("function"):
            function["arguments"] = sendable_arguments(function["arguments"])
    return messages


def sendable_arguments(text: str) -> str:
    """Servers that parse past calls for their chat template refuse the whole request over a broken one."""
    return "{}" if not text.strip() or read_call("", "", text).error else text


def _calls_of(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls") or ()]


def answered_call(message: Message) -> str | None:
    return message.get("tool_call_id", "") if message.get("role") == "tool" else None


def _read(call: Message) -> ToolCall:
    return read_call(call["id"], call["function"]["name"], call["function"]["arguments"])


class _DoneWatcher:
    """Notes whether the body of `stream` has the closing `[DONE]`.

    From a server that gives no finish reason, only that tells a whole reply from one that a proxy cut short. The
    client ends its stream in the same way for both, so this looks at the bytes as the client reads them.
    """

    def __init__(self, stream: Any) -> None:
        self.seen = False
        if (response := getattr(stream, "response", None)) is not None:  # A tracing wrapper may hide it.
            self._read = response.aiter_bytes
            response.aiter_bytes = self._watch

    async def _watch(self, *args: Any, **options: Any) -> AsyncIterator[bytes]:
        tail = b""
        async with contextlib.aclosing(self._read(*args, **options)) as body:
            async for data in body:
                tail = tail[-16:] + data
                self.seen = self.seen or _DONE.search(tail) is not None
                yield data


class _Chunks:
    def __init__(self, ctx: ag.Context, done: _DoneWatcher) -> None:
        self._ctx = ctx
        self._done = done
        self._deltas: list[Message] = []
        self._finish = ""
        self._usage: Message = {}

    def feed(self, event: Message) -> Iterator[tuple[str, str]]:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            self._finish = choice.get("finish_reason") or self._finish
            self._deltas.append(choice.get("delta") or {})
            yield from texts_in(self._deltas[-1])

    def reply(self) -> Reply:
        if not self._finish and not (self._deltas and self._done.seen):
            raise ended_early()
        if (finish := self._finish.lower()) not in _ENDS:
            raise ended_for(self._finish)
        calls = list(self._with_own_ids(whole_calls(self._deltas)))
        message = {"role": "assistant", "content": None if calls else "", **whole_fields(self._deltas)}
        usual: Stop = "refusal" if "refusal" in message else "tools" if calls else "done"
        cached = (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return Reply(
            message={**message, "tool_calls": calls} if calls else message,
            text=text_of(message["content"]) + text_of(message.get("refusal")),
            calls=[_read(call) for call in calls],
            stop=_STOPS.get(finish, usual),
            usage=usage_of(self._usage.get("prompt_tokens"), cached, self._usage.get("completion_tokens")),
        )

    def _with_own_ids(self, calls: list[Message]) -> Iterator[Message]:
        ids = {""}
        for call in calls:
            id = f"call_{self._ctx.idempotency_key('tool call id')[:24]}" if call["id"] in ids else call["id"]
            ids.add(id)
            yield {**call, "id": id}
