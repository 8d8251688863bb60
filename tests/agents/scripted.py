"""A model server on loopback that plays a script, as Chat Completions, Responses or Anthropic's Messages.

It answers 400 to a request that breaks one of the providers' rules in `rules.py`.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agents import rules


@dataclass
class Say:
    """A reply. `calls` are (name, arguments), where a string goes out as it is.

    `end` is "length", "refusal", or how the stream stops halfway: "cut" (the connection drops), "early" (the body
    ends cleanly), "error" (an error event) or "hang".
    """

    text: str = ""
    calls: list = field(default_factory=list)
    end: str = "done"


@dataclass
class Status:
    code: int
    reason: str = "as scripted"


@dataclass
class Raw:
    """The events of a stream, exactly. Unless it is `whole`, the body ends with no `[DONE]`."""

    events: list
    whole: bool = True


def fragments(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def chunk(delta, finish=None):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def openai_events(say, number):
    yield chunk({"role": "assistant", "content": ""})
    for text in fragments(say.text):
        yield chunk({"refusal" if say.end == "refusal" else "content": text})
    for index, (name, _) in enumerate(say.calls):
        call = {"index": index, "id": f"call_{number}_{index}", "type": "function", "function": {"name": name}}
        yield chunk({"tool_calls": [call]})
    parts = [(n, index, part) for index, (_, a) in enumerate(say.calls) for n, part in enumerate(fragments(as_json(a)))]
    for _, index, part in sorted(parts):
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
    yield chunk({}, "length" if say.end == "length" else "tool_calls" if say.calls else "stop")
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4}}
    yield {"object": "chat.completion.chunk", "choices": [], "usage": usage}


def block_events(index, block, deltas=()):
    yield {"type": "content_block_start", "index": index, "content_block": block}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def message_events(blocks, stop):
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 1}
    yield {"type": "message_start", "message": {"id": "msg", "role": "assistant", "content": [], "usage": usage}}
    for index, (block, deltas) in enumerate(blocks):
        yield from block_events(index, block, deltas)
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def anthropic_events(say, number):
    texts = [{"type": "text_delta", "text": text} for text in fragments(say.text)]
    blocks = [({"type": "text", "text": ""}, texts)] if texts else []
    for index, (name, arguments) in enumerate(say.calls):
        parts = [{"type": "input_json_delta", "partial_json": part} for part in ["", *fragments(as_json(arguments))]]
        blocks.append(({"type": "tool_use", "id": f"call_{number}_{index}", "name": name, "input": {}}, parts))
    stops = {"length": "max_tokens", "refusal": "refusal"}
    return message_events(blocks, stops.get(say.end, "tool_use" if say.calls else "end_turn"))


def response_events(items, deltas=(), incomplete=None):
    yield {"type": "response.created", "response": {"id": "resp", "status": "in_progress", "output": []}}
    for kind, text in deltas:
        yield {"type": f"response.{kind}.delta", "delta": text}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    status = "incomplete" if incomplete else "completed"
    usage = {"input_tokens": 10, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 4}}
    details = {"reason": incomplete} if incomplete else None
    response = {"id": "resp", "status": status, "output": items, "usage": usage, "incomplete_details": details}
    yield {"type": f"response.{status}", "response": {**response, "error": None}}


def reasoning_item(number):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": f"sealed rs_{number}"}


def message_item(number, text, refusal=False):
    part = {"type": "refusal", "refusal": text} if refusal else {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [part]}


def responses_events(say, number):
    """A reasoning model's reply."""
    refusal = say.end == "refusal"
    items = [reasoning_item(number), *([message_item(number, say.text, refusal)] if say.text or refusal else [])]
    for index, (name, arguments) in enumerate(say.calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        items.append({"type": "function_call", **ids, "name": name, "arguments": as_json(arguments)})
    deltas = [("refusal" if refusal else "output_text", text) for text in fragments(say.text)]
    return response_events(items, deltas, "max_output_tokens" if say.end == "length" else None)


FORMATS = {
    "completions": (rules.chat_fault, openai_events),
    "messages": (rules.anthropic_fault, anthropic_events),
    "responses": (rules.responses_fault, responses_events),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault_of, events_of = FORMATS[self.path.rpartition("/")[2]]
        step, number = self.server.take(request)
        if fault := fault_of(request):
            self.refuse(400, fault)
        elif isinstance(step, Status):
            self.refuse(step.code, step.reason)
        elif isinstance(step, Raw):
            self.stream(step.events, "done" if step.whole else "no end")
        else:
            self.stream(list(events_of(step, number)), step.end)

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def refuse(self, code, reason):
        body = json.dumps({"type": "error", "error": {"type": "error", "message": reason}}).encode()
        self.begin(code, {"Content-Type": "application/json", "Content-Length": len(body), "retry-after-ms": "1"})
        self.wfile.write(body)

    def stream(self, events, end):
        chat = self.path.endswith("/completions")
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        whole = end not in ("cut", "early", "error", "hang")
        events = events if whole else events[: len(events) // 2]
        if end == "error":
            events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
        for event in events:
            self.send((f"event: {event['type']}\n" if not chat else "") + f"data: {json.dumps(event)}\n\n")
        if whole and chat and end != "no end":
            self.send("data: [DONE]\n\n")
        if end == "hang":
            self.server.hanging.set()
            try:
                self.rfile.read(1)
            finally:
                self.server.hung_up.set()
        elif end != "cut":
            self.send("")

    def send(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))


class ScriptedServer(ThreadingHTTPServer):
    """`script` is a list of steps, or a function from a request to a step. `requests` holds all that came."""

    request_queue_size = 64

    def __init__(self, script=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def take(self, request):
        with self._lock:
            number = len(self.requests)
            self.requests.append(request)
        if callable(self.script):
            return self.script(request), number
        return (self.script[number] if number < len(self.script) else Status(418)), number

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()
