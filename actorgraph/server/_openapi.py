"""What a route declares, and the OpenAPI document of them all."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from importlib import metadata
from typing import Any

import attrs
from starlette.types import ASGIApp

from actorgraph.server._guard import Action
from actorgraph.server._handlers import Call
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
_INFO["updated"] = {"type": "number"}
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
