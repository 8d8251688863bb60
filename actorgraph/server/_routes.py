"""The table of routes, from which requests are checked and the OpenAPI document is written."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any

import attrs
from starlette.types import ASGIApp

from actorgraph.server import _handlers as handlers
from actorgraph.server._guard import Action
from actorgraph.server._handlers import SEQ, Call
from actorgraph.server._replies import Refusal, reply
from actorgraph.server._requests import Parameters

Json = dict[str, Any]


@attrs.frozen
class Route:
    """With no `action` it is open to all. `replies` has a schema's name or a media type for each status.

    A `query` of None is ignored, and a `body` of None is not read.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[ASGIApp]]
    action: Action | None
    replies: Mapping[int, str | None]
    query: Parameters | None = attrs.field(factory=dict)
    body: Parameters | None = None
    required: tuple[str, ...] = ()


def _record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _optional(kind: str) -> Json:
    return {"type": [kind, "null"]}


STATUS = {"type": "string", "enum": ["running", "done", "paused", "cancelled", "failed", "stopped"]}
_TEXT, _WHOLE, _OBJECT = {"type": "string"}, {"type": "integer"}, {"type": "object"}
_ERROR, _QUESTIONS = _optional("string"), _list(_ref("Question"))
_INFO: dict[str, Json] = {"id": _TEXT, "graph": _TEXT, "status": STATUS, "metadata": _OBJECT, "error": _ERROR}
_INFO |= {"updated": {"type": "number"}, "due": _optional("number")}
_SCHEMAS = {
    "Error": _record(error=_TEXT, message=_TEXT),
    "Health": _record(status=_TEXT),
    "Graphs": _record(graphs=_list(_record(name=_TEXT))),
    "Graph": _record(name=_TEXT, topology=_OBJECT, input_schema=_OBJECT),
    "Threads": _record(threads=_list(_record(**_INFO)), next=_optional("string")),
    "Snapshot": _record(**_INFO, seq=_WHOLE, next=_list(_TEXT), interrupts=_QUESTIONS, state=_OBJECT),
    "Question": _record(
        id=_TEXT,
        node=_TEXT,
        name=_TEXT,
        payload={},
        path=_list(_TEXT),
        expects=_optional("string"),
        expires=_optional("number"),
        display=_optional("string"),
        replaces=_optional("string"),
        reason=_optional("string"),
        schema=_optional("object"),
    ),
    "History": _record(changes=_list(_record(seq=_WHOLE, node=_TEXT, patch=_list(_OBJECT))), next=_optional("integer")),
    "Accepted": _record(run_id=_TEXT, thread=_TEXT, queued={"type": "boolean"}),
    "Outcome": _record(
        run_id=_TEXT,
        thread=_TEXT,
        status=STATUS,
        state=_optional("object"),
        value={},
        interrupts=_QUESTIONS,
        error=_ERROR,
    ),
    "Cancelled": _record(thread=_TEXT, status=STATUS),
}


def _document(routes: Iterable[Route], prefix: str) -> Json:
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "actorgraph", "version": metadata.version("actorgraph")},
        "servers": [{"url": prefix or "/"}],
        "paths": paths,
        "components": {"schemas": _SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route) -> Json:
    names = re.findall(r"{(\w+)}", route.path)
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": (route.handler.__doc__ or "").partition("\n")[0],
        "parameters": [
            *({"name": name, "in": "path", "required": True, "schema": _TEXT} for name in names),
            *(_query_parameter(name, schema) for name, schema in (route.query or {}).items()),
        ],
        "responses": {str(status): _response(kind) for status, kind in (*route.replies.items(), ("default", "Error"))},
        "security": [{"token": []}, {}] if route.action else [],
    }
    if route.body:
        schema = {**_record(), "properties": route.body, "required": route.required, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(route.required), "content": _as_json(schema)}
    return operation


def _query_parameter(name: str, schema: Mapping[str, Any]) -> Json:
    described = {"content": _as_json(schema)} if schema["type"] == "object" else {"schema": schema}
    return {"name": name, "in": "query", **described}


def _response(kind: str | None) -> Json:
    if kind is None:
        return {"description": "No content"}
    return {"description": kind, "content": _as_json(_ref(kind)) if kind in _SCHEMAS else {kind: {}}}


def _as_json(schema: Mapping[str, Any]) -> Json:
    return {"application/json": {"schema": schema}}


_THREAD = "/graphs/{graph}/threads/{thread}"
_FLAG = {"type": "boolean", "default": False}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}
_WAIT = {"wait": _FLAG}
_RUN = {200: "Outcome", 202: "Accepted"}
_FILTERS: Parameters = {"status": STATUS, "metadata": _OBJECT, "after": {"type": "string"}, "limit": _LIMIT}
_PAGE = {"since": {**SEQ, "default": 0}, "limit": _LIMIT}
_ON_BUSY = {"type": "string", "enum": ["reject", "queue", "cancel"], "default": "reject"}
_START: Parameters = {"input": _OBJECT, "metadata": _OBJECT, "on_busy": _ON_BUSY, "discard": _FLAG, **_WAIT}
_RESUME: Parameters = {"answers": _OBJECT, **_WAIT}
_ANSWER: Parameters = {"id": {"type": "string"}, "value": {}, **_WAIT}


async def openapi(call: Call) -> ASGIApp:
    """This document."""
    return reply(_document(ROUTES, call.request.scope.get("root_path", "")))


ROUTES = (
    Route("GET", "/", handlers.page, None, {200: "text/html"}, query=None),
    Route("GET", "/healthz", handlers.health, None, {200: "Health"}),
    Route("GET", "/openapi.json", openapi, None, {200: "application/json"}),
    Route("GET", "/graphs", handlers.list_graphs, "list", {200: "Graphs"}),
    Route("GET", "/graphs/{graph}", handlers.show_graph, "read", {200: "Graph"}),
    Route("GET", "/graphs/{graph}/threads", handlers.list_threads, "list", {200: "Threads"}, _FILTERS),
    Route("GET", _THREAD, handlers.show_thread, "read", {200: "Snapshot"}, {"at": SEQ}),
    Route("DELETE", _THREAD, handlers.delete, "delete", {204: None}),
    Route("GET", f"{_THREAD}/history", handlers.history, "read", {200: "History"}, _PAGE),
    Route("GET", f"{_THREAD}/events", handlers.events, "read", {200: "text/event-stream"}, {"since": SEQ}),
    Route("POST", f"{_THREAD}/runs", handlers.start, "run", _RUN, _WAIT, _START),
    Route("POST", f"{_THREAD}/resume", handlers.resume, "resume", _RUN, _WAIT, _RESUME),
    Route("POST", f"{_THREAD}/answers", handlers.answer, "answer", _RUN, _WAIT, _ANSWER, ("id", "value")),
    Route("POST", f"{_THREAD}/cancel", handlers.cancel, "cancel", {200: "Cancelled"}, body={}),
)


def find_route(method: str, segments: Sequence[str]) -> tuple[Route, dict[str, str]]:
    """The route for a request, and the names in its path."""
    found = {route.method: (route, names) for route in ROUTES if (names := _match(route, segments or [""])) is not None}
    if not found:
        raise Refusal(404, "not_found", "There is no such route. GET /openapi.json lists them.")
    if "GET" in found:
        found["HEAD"] = found["GET"]
    if method not in found:
        allowed = ", ".join(found)
        raise Refusal(405, "method_not_allowed", f"This path takes {allowed}.", headers={"Allow": allowed})
    return found[method]


def _match(route: Route, segments: Sequence[str]) -> dict[str, str] | None:
    parts = route.path.split("/")[1:]
    if len(parts) != len(segments):
        return None
    pairs = list(zip(parts, segments, strict=True))
    if any(part != segment and not part.startswith("{") for part, segment in pairs):
        return None
    return {part[1:-1]: segment for part, segment in pairs if part.startswith("{")}
