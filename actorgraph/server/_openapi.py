"""What a route declares, and the OpenAPI document that is written from that."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from importlib import metadata
from typing import Any

import attrs
from starlette.types import ASGIApp

from actorgraph.server._call import Call
from actorgraph.server._guard import Action
from actorgraph.server._requests import Parameters

Json = dict[str, Any]


@attrs.frozen
class Route:
    """With no `action` it is open to all. `replies` has a schema's name or a media type for each status.

    A `query` of None is ignored, and a `body` of None is not read. With `thread_field`, the body is another
    protocol's: that field names the thread, and fields that are not declared are ignored.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[ASGIApp]]
    action: Action | None
    replies: Mapping[int, str | None]
    query: Parameters | None = attrs.field(factory=dict)
    body: Parameters | None = None
    required: tuple[str, ...] = ()
    thread_field: str | None = None


def _record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _optional(kind: str) -> Json:
    return {"type": [kind, "null"]}


STATUS = {"type": "string", "enum": ["running", "done", "paused", "cancelled", "failed", "stopped"]}
_TEXT, _WHOLE, _NUMBER, _OBJECT = {"type": "string"}, {"type": "integer"}, {"type": "number"}, {"type": "object"}
_ERROR, _QUESTIONS = _optional("string"), _list(_ref("Question"))
_INFO: dict[str, Json] = {"id": _TEXT, "graph": _TEXT, "status": STATUS, "metadata": _OBJECT, "error": _ERROR}
_INFO |= {"updated": _NUMBER, "due": _optional("number"), "new_fork": {"type": "boolean"}}
_PATCH = {**_list(_OBJECT), "type": ["array", "null"]}
_SCHEMAS = {
    "Error": _record(error=_TEXT, message=_TEXT),
    "Health": _record(status=_TEXT),
    "Graphs": _record(graphs=_list(_record(name=_TEXT))),
    "Graph": _record(name=_TEXT, topology=_OBJECT, input_schema=_OBJECT),
    "Threads": _record(threads=_list(_record(**_INFO)), next=_optional("string")),
    "Questions": _record(
        questions=_list(_record(thread=_record(**_INFO), question=_ref("Question"))), next=_optional("string")
    ),
    "Snapshot": _record(
        **_INFO,
        seq=_WHOLE,
        next=_list(_TEXT),
        interrupts=_QUESTIONS,
        waits=_list(_ref("Wait")),
        state=_OBJECT,
        value={},
        subgraphs=_list(_record(path=_list(_TEXT), next=_list(_TEXT), state=_optional("object"))),
    ),
    "Wait": _record(node=_TEXT, path=_list(_TEXT), name=_TEXT, due=_optional("number"), for_signal={"type": "boolean"}),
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
    "History": {
        **_record(changes=_list(_ref("Change")), next=_optional("integer"), state=_optional("object")),
        "required": ["changes", "next"],
    },
    "Change": {
        **_record(
            seq=_WHOLE,
            node=_TEXT,
            patch=_PATCH,
            time=_optional("number"),
            path=_list(_TEXT),
            turn=_optional("string"),
            thread_seq=_WHOLE,
        ),
        "required": ["seq", "node", "patch", "time"],
    },
    "Turns": _record(turns=_list(_ref("Turn")), next=_optional("integer")),
    "Turn": _record(
        number=_WHOLE,
        **dict.fromkeys(("turn", "node", "status"), _TEXT),
        path=_list(_TEXT),
        **dict.fromkeys(("run_id", "waits_for"), _optional("string")),
        **dict.fromkeys(("attempts", "seq", "seen"), _optional("integer")),
        **dict.fromkeys(("start", "duration"), _optional("number")),
        inputs=_optional("array"),
        patch=_PATCH,
        error={"anyOf": [_ref("TurnError"), {"type": "null"}]},
        failures=_list(_record(start=_NUMBER, duration=_NUMBER, wait=_optional("number"), error=_ref("TurnError"))),
    ),
    "TurnError": _record(
        type=_TEXT,
        message=_TEXT,
        frames={**_list(_record(file=_TEXT, line=_WHOLE, function=_TEXT)), "type": ["array", "null"]},
    ),
    "Signalled": _record(thread=_TEXT, name=_TEXT),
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


def document(routes: Iterable[Route], prefix: str) -> Json:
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
    if route.action:
        operation["x-action"] = route.action
    if route.body:
        is_open = route.thread_field is not None
        schema = {**_record(), "properties": route.body, "required": route.required, "additionalProperties": is_open}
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
