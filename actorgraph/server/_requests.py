"""Reading a request: its path, query and body, each checked against what the route declares."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes

import attrs
import trio
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from actorgraph._errors import BadValue
from actorgraph._threads.bulk import in_thread_if_big
from actorgraph.server._replies import Refusal

Parameters = Mapping[str, Mapping[str, Any]]
"""A JSON Schema for each name. `type`, `enum`, `minimum`, `maximum` and `default` take effect."""

_KINDS = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}
_BODY_SECONDS = 120
_LINGER_SECONDS = 5
_FEW_ITEMS = 1000
_FAR_TOO_DEEP = 10_000


def segments_of(scope: Scope) -> list[str]:
    """The path below the mount prefix. It is split before it is decoded, as a thread id may hold a slash."""
    path, root = scope["path"], scope.get("root_path", "").rstrip("/")
    if path == root or path.startswith(f"{root}/"):
        path = path[len(root) :]
    raw = (scope.get("raw_path") or b"").partition(b"?")[0].split(b"/")
    tail = ""
    for count, segment in enumerate(reversed(raw), 1):
        tail = f"/{unquote(segment)}{tail}"
        if tail == path:
            try:
                return [unquote_to_bytes(segment).decode() for segment in raw[-count:]]
            except UnicodeDecodeError:
                raise bad_request("The path is not UTF-8. Percent-encode the UTF-8 bytes of each name.") from None
    return list(path.split("/")[1:])


def bad_request(message: str) -> Refusal:
    return Refusal(400, "bad_request", message)


@contextmanager
def bad_values() -> Iterator[None]:
    """For a block that passes a client's values to a call that checks them: its `ValueError` is the client's fault."""
    try:
        yield
    except BadValue as error:
        raise bad_request(str(error)) from None


def read_query(request: Request, declared: Parameters) -> dict[str, Any]:
    try:
        pairs = parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
        given = _unique(pairs)
    except ValueError as error:
        raise bad_request(f"The query cannot be read: {error}.") from None
    values = {name: from_text(text, declared.get(name, {})) for name, text in given.items()}
    return checked(values, declared, "query parameter")


def from_text(text: str, schema: Mapping[str, Any]) -> Any:
    """A parameter's value. Text that is not of its type stays text, for `checked` to refuse."""
    if schema.get("type") == "boolean":
        return {"true": True, "1": True, "": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return text if schema.get("type") == "string" else _parse(text)
    except Refusal:
        return text


def checked(given: Mapping[str, Any], declared: Parameters, what: str) -> dict[str, Any]:
    """A value for every declared name: the given one, or else its default, or else None."""
    for name in given.keys() - declared.keys():
        raise bad_request(f"There is no {what} {name[:100]!r} here. This route takes: {', '.join(declared) or 'none'}.")
    for name, value in given.items():
        if value is not None and (wanted := _unmet(value, declared[name])):
            raise bad_request(f"The {what} {name!r} must be {wanted}, not {_brief(value)}.")
    return {
        name: schema.get("default") if given.get(name) is None else given[name] for name, schema in declared.items()
    }


def _unmet(value: Any, schema: Mapping[str, Any]) -> str | None:
    kind = schema.get("type")
    if "enum" in schema:
        return None if value in schema["enum"] else f"one of {', '.join(schema['enum'])}"
    if kind == "integer":
        low, high = schema["minimum"], schema.get("maximum", math.inf)
        fits = type(value) is int and low <= value <= high
        return None if fits else f"a whole number from {low}" + (f" to {high}" if high < math.inf else "")
    if kind == "number":
        return None if type(value) in (int, float) else "a number"
    return None if kind is None or type(value) is _KINDS[kind] else f"a JSON {kind}"


def _brief(value: Any) -> str:
    return "an array" if isinstance(value, list) else "an object" if isinstance(value, dict) else json.dumps(value)[:80]


@attrs.frozen
class BodyLimits:
    """How large a body may be. Checking and storing its items takes time on the event loop, so they are limited too.

    Bodies with many items pass `one_at_a_time`, so that other tasks get their turn between any two of them.
    """

    max_bytes: int
    max_items: int
    one_at_a_time: trio.Lock = attrs.field(init=False, factory=trio.Lock)


async def read_body(request: Request, limits: BodyLimits) -> dict[str, Any]:
    """The JSON object in the body. An empty body is an empty object."""
    data = await _read_bytes(request, limits.max_bytes)
    if not data:
        return {}
    media = request.headers.get("content-type", "application/json").partition(";")[0].strip().lower()
    if media != "application/json":
        message = f"The body is sent as {media[:100]!r}. Send it with 'Content-Type: application/json'."
        raise Refusal(415, "unsupported_media_type", message)
    items = await in_thread_if_big(len(data), lambda: _count_items(data, limits.max_items))
    if items > limits.max_items:
        message = f"The body has over {limits.max_items} array items and object members. Send fewer"
        raise Refusal(413, "too_large", f"{message}, or raise max_body_items.")
    async with limits.one_at_a_time if items > _FEW_ITEMS else nullcontext():
        body = await in_thread_if_big(len(data), lambda: _parse(data))
    if not isinstance(body, dict):
        raise bad_request(f"The body must be a JSON object, not {_brief(body)}.")
    return body


async def _read_bytes(request: Request, limit: int) -> bytearray:
    too_large = f"The body is over {limit} bytes. Send less, or raise max_body_bytes."
    length = request.headers.get("content-length", "")
    if length.isdecimal() and (len(length) > 18 or int(length) > limit):
        raise Refusal(413, "too_large", too_large)
    data = bytearray()
    with trio.move_on_after(_BODY_SECONDS):
        async for chunk in request.stream():
            data += chunk
            if len(data) > limit:
                raise Refusal(413, "too_large", too_large)
        return data
    raise Refusal(408, "timeout", f"The body did not arrive within {_BODY_SECONDS} seconds.")


def _count_items(data: bytearray, limit: int) -> int:
    """The number of array items and object members in JSON, found without building them. Past `limit` it is rough."""
    text = data.decode(json.detect_encoding(data), "replace").replace("\\\\", "").replace('\\"', "")
    # An item has at most two strings, a key and a value.
    if (strings := text.count('"') // 2) > 2 * limit:
        return strings
    bare = "0".join(text.split('"')[::2]).translate(dict.fromkeys(b" \t\r\n"))
    # Depth alone can pass the limit, and then to raise the limit would be no remedy.
    start = bare[:limit]
    if sum(map(start.count, "[{")) - sum(map(start.count, "]}")) > _FAR_TOO_DEEP:
        raise _too_deep()
    return sum(map(bare.count, ",[{")) - bare.count("[]") - bare.count("{}")


def _too_deep() -> Refusal:
    return Refusal(400, "bad_json", "The JSON is nested far deeper than max_nesting allows. Flatten it.")


def _parse(text: str | bytearray) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Refusal(400, "bad_json", f"The body is not valid JSON: {error}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name[:100]!r} is given twice")
        found[name] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:100]} is not a finite number")
    return number


class Exchange:
    """A request's `receive` and `send`, which discard an unread body before they end the reply.

    Otherwise a client that is still sending sees a reset in place of its refusal, and Hypercorn waits for ever to
    hand over the rest.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._unread = True

    async def receive(self) -> Message:
        message = await self._receive()
        self._unread &= bool(message.get("more_body"))
        return message

    async def send(self, message: Message) -> None:
        if not self._unread or message["type"] != "http.response.body" or message.get("more_body"):
            await self._send(message)
            return
        await self._send({**message, "more_body": True})
        with trio.move_on_after(_LINGER_SECONDS):
            await self._discard()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._discard)
            await self._send({"type": "http.response.body"})
            nursery.cancel_scope.cancel()

    async def _discard(self) -> None:
        while self._unread:
            await self.receive()
