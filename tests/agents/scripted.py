"""A model server on loopback that plays a script, in the wire format of either provider.

As the providers do, it answers 400 to a history whose tool calls and results do not pair up.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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


@dataclass
class Raw:
    """The events of a stream, exactly."""

    events: list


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


def openai_fault(messages):
    owed = []
    for message in [*messages, {"role": "user", "content": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in owed:
                return "a result has no call"
            owed.remove(message["tool_call_id"])
            continue
        if owed:
            return f"no result follows {owed}"
        calls = message.get("tool_calls", [])
        if message.get("content") is None and not calls:
            return "a message has no content"
        try:
            owed = [call["id"] for call in calls if json.loads(call["function"]["arguments"]) is not None]
        except ValueError:
            return "a call's arguments are not JSON"
    return None


def anthropic_fault(messages):
    owed = []
    for message in [*messages, {"role": "user", "content": "end"}]:
        if not message["content"]:
            return "a message has no content"
        blocks = message["content"] if isinstance(message["content"], list) else []
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(owed) or any(block["type"] != "tool_result" for block in blocks[: len(owed)]):
            return f"the message after the calls {owed} must begin with their results, not {results}"
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
    return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        anthropic = self.path.endswith("/messages")
        step, number = self.server.take(request)
        if fault := (anthropic_fault if anthropic else openai_fault)(request["messages"]):
            self.refuse(400, fault)
        elif isinstance(step, Status):
            self.refuse(step.code, "as scripted")
        elif isinstance(step, Raw):
            self.stream(step.events, "done", anthropic)
        else:
            self.stream(list((anthropic_events if anthropic else openai_events)(step, number)), step.end, anthropic)

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def refuse(self, code, reason):
        body = json.dumps({"type": "error", "error": {"type": "error", "message": reason}}).encode()
        self.begin(code, {"Content-Type": "application/json", "Content-Length": len(body), "retry-after-ms": "1"})
        self.wfile.write(body)

    def stream(self, events, end, anthropic):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        whole = end not in ("cut", "early", "error", "hang")
        events = events if whole else events[: len(events) // 2]
        if end == "error":
            events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
        for event in events:
            self.send((f"event: {event['type']}\n" if anthropic else "") + f"data: {json.dumps(event)}\n\n")
        if whole and not anthropic:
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
