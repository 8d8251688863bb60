"""The table of routes, from which requests are checked and the OpenAPI document is written."""

from collections.abc import Sequence

from starlette.types import ASGIApp

from actorgraph.server import _ag_ui as ag_ui
from actorgraph.server import _editing as editing
from actorgraph.server import _handlers as handlers
from actorgraph.server import _reading as reading
from actorgraph.server import _runs as runs
from actorgraph.server._call import Call
from actorgraph.server._openapi import STATUS, Route, document
from actorgraph.server._replies import Refusal, reply
from actorgraph.server._requests import Parameters

_THREAD = "/graphs/{graph}/threads/{thread}"
_TEXT, _OBJECT, _TIME = {"type": "string"}, {"type": "object"}, {"type": "number"}
_FLAG = {"type": "boolean", "default": False}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}
_WAIT = {"wait": _FLAG}
_RUN = {200: "Outcome", 202: "Accepted"}
_LISTING: Parameters = {"metadata": _OBJECT, "after": _TEXT, "limit": _LIMIT}
_FILTERS: Parameters = {
    "status": STATUS,
    **dict.fromkeys(("updated_since", "updated_before", "due_before"), _TIME),
    "order": {"type": "string", "enum": ["id", "newest", "due"], "default": "id"},
    "damaged": _FLAG,
    **_LISTING,
}
SEQ = {"type": "integer", "minimum": 0}
_PAGE: Parameters = {"since": {**SEQ, "default": 0}, "limit": _LIMIT}
_HISTORY: Parameters = {**_PAGE, "subgraphs": _FLAG, "state": _FLAG}
_TURN_ORDER = {"type": "string", "enum": ["oldest", "newest"], "default": "oldest"}
_TURNS: Parameters = {**_PAGE, "before": SEQ, "order": _TURN_ORDER, "frames": _FLAG}
_ON_BUSY = {"type": "string", "enum": ["reject", "queue", "cancel"], "default": "reject"}
_START: Parameters = {
    "input": _OBJECT,
    "metadata": _OBJECT,
    "on_busy": _ON_BUSY,
    "discard": _FLAG,
    "key": _TEXT,
    **_WAIT,
}
_RESUME: Parameters = {"answers": _OBJECT, **_WAIT}
_ANSWER: Parameters = {"id": _TEXT, "value": {}, **_WAIT}
_SIGNAL: Parameters = {"name": _TEXT, "value": {}, "key": _TEXT}
_UPDATE: Parameters = {"update": _OBJECT, "overwrite": _OBJECT}
_EVENTS: Parameters = {"since": SEQ, "ids": {"type": "string", "enum": ["changes", "all"], "default": "changes"}}
_FORK: Parameters = {"id": _TEXT, "at": SEQ, "question": _TEXT}


async def openapi(call: Call) -> ASGIApp:
    """This document."""
    return reply(document(ROUTES, call.request.scope.get("root_path", "")))


ROUTES = (
    Route("GET", "/", handlers.page, None, {200: "text/html"}, query=None),
    Route("GET", "/healthz", handlers.health, None, {200: "Health"}),
    Route("GET", "/openapi.json", openapi, None, {200: "application/json"}),
    Route("GET", "/graphs", handlers.list_graphs, "list", {200: "Graphs"}),
    Route("GET", "/graphs/{graph}", handlers.show_graph, "read", {200: "Graph"}),
    Route("GET", "/graphs/{graph}/threads", reading.list_threads, "list", {200: "Threads"}, _FILTERS),
    Route("GET", "/graphs/{graph}/questions", reading.list_questions, "list", {200: "Questions"}, _LISTING),
    Route("GET", _THREAD, reading.show_thread, "read", {200: "Snapshot"}, {"at": SEQ}),
    Route("DELETE", _THREAD, editing.delete, "delete", {204: None}),
    Route("GET", f"{_THREAD}/history", reading.history, "read", {200: "History"}, _HISTORY),
    Route("GET", f"{_THREAD}/turns", reading.turns, "read", {200: "Turns"}, _TURNS),
    Route(
        "GET",
        f"{_THREAD}/events",
        handlers.events,
        "read",
        {200: "text/event-stream"},
        _EVENTS,
    ),
    Route("POST", f"{_THREAD}/runs", runs.start, "run", _RUN, _WAIT, _START),
    Route("POST", f"{_THREAD}/resume", runs.resume, "resume", _RUN, _WAIT, _RESUME),
    Route("POST", f"{_THREAD}/answers", runs.answer, "answer", _RUN, _WAIT, _ANSWER, ("id", "value")),
    Route("POST", f"{_THREAD}/cancel", runs.cancel, "cancel", {200: "Cancelled"}, body={}),
    Route("POST", f"{_THREAD}/signals", editing.signal, "signal", {202: "Signalled"}, {}, _SIGNAL, ("name",)),
    Route("POST", f"{_THREAD}/update", editing.update, "update", {200: "Change"}, body=_UPDATE),
    Route("POST", f"{_THREAD}/fork", editing.fork, "fork", {201: "Snapshot"}, body=_FORK),
    Route("POST", "/graphs/{graph}/ag-ui", ag_ui.run_agent, "read", {200: "text/event-stream"}, **ag_ui.DECLARED),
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
