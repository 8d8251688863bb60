"""The JSON that the server sends, and the status that each error gets."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

import actorgraph as ag
from actorgraph._threads.store import redact_of
from actorgraph._values.json_view import to_json
from actorgraph.server._served import ServedGraph

_LONGEST_MESSAGE = 4000

# The first that fits is taken.
_STATUSES: tuple[tuple[type[ag.Error], int, str], ...] = (
    (ag.ThreadNotFound, 404, "thread_not_found"),
    (ag.ThreadBusy, 409, "thread_busy"),
    (ag.ThreadUnfinished, 409, "thread_unfinished"),
    (ag.GraphError, 409, "wrong_graph"),
    (ag.MigrationError, 409, "migration_needed"),
    (ag.AnswerError, 422, "invalid_answer"),
    (ag.RunError, 422, "invalid_input"),
    (ag.RunEnded, 503, "run_ended"),
    (ag.StoreError, 503, "store_error"),
    (ag.Error, 503, "unavailable"),
)


class Refusal(Exception):
    """A request that is not carried out. Its message goes to the client."""

    def __init__(
        self, status: int, code: str, message: str, *, headers: Mapping[str, str] | None = None, **details: Any
    ) -> None:
        if len(message) > _LONGEST_MESSAGE:  # It quotes a huge input. The cause comes first, and the remedy last.
            message = f"{message[: _LONGEST_MESSAGE // 2]}…{message[-_LONGEST_MESSAGE // 2 :]}"
        super().__init__(message)
        self.status, self.headers = status, headers
        self.body = {"error": code, "message": message, **details}

    def reply(self) -> Response:
        return reply(self.body, self.status, self.headers)


def refusal_for(error: Exception, store: ag.Store | None, graph: ServedGraph | None = None) -> Refusal:
    """What the client is told of an error. One that nobody expected is logged, and its text withheld."""
    if isinstance(error, Refusal):
        return error
    # Requests are checked first, so misuse of a call is a fault of this process, which no retry will mend.
    for kind, status, code in _STATUSES:
        if isinstance(error, kind) and not isinstance(error, (ValueError, TypeError, RuntimeError)):
            redact = store and redact_of(store)
            message = str(error) if graph is None else graph.exposure.message(error)
            return _explained(error, status, code, redact(message) if redact else message)
    import logging

    logging.getLogger("actorgraph.server").error("A request failed.", exc_info=error)
    return Refusal(500, "internal", "The server failed to handle this request. Its log has the cause.")


def _explained(error: ag.Error, status: int, code: str, message: str) -> Refusal:
    if isinstance(error, ag.ThreadBusy):
        return Refusal(status, code, message, headers={"Retry-After": str(max(1, round(error.retry_after)))})
    if isinstance(error, ag.ValidationError):
        return Refusal(status, code, message, path=to_json(error.path))
    return Refusal(status, code, message)


# ASCII only, so that a lone surrogate can be sent and no character can end a line of a stream.
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def dumps(data: Any) -> bytes:
    return _ENCODER.encode(data).encode()


def reply(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    fixed = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(dumps(data), status, {**fixed, **(headers or {})}, "application/json")


def info_json(graph: str, info: ag.ThreadInfo) -> dict[str, Any]:
    return {
        "id": info.id,
        "graph": graph,
        "status": info.status,
        "metadata": to_json(info.metadata),
        "error": info.error,
        "updated": info.updated,
        "due": info.due,
        "new_fork": info.new_fork,
    }


def change_json(graph: ServedGraph, change: ag.Change[Any]) -> dict[str, Any]:
    return {"seq": change.seq, "node": change.node, "patch": graph.exposure.stored_patch(change), "time": change.time}


def status_json(snapshot: ag.Snapshot[Any]) -> dict[str, Any]:
    return {
        "seq": snapshot.seq,
        "status": snapshot.status,
        "error": snapshot.error,
        "next": list(snapshot.next),
        "interrupts": to_json(snapshot.interrupts),
        "waits": to_json(snapshot.waits),
    }


def snapshot_json(graph: ServedGraph, snapshot: ag.Snapshot[Any]) -> dict[str, Any]:
    exposure = graph.exposure
    subgraphs = [
        {"path": list(inner.path), "next": list(inner.next), "state": exposure.stored_state(inner.state, inner.path)}
        for inner in snapshot.subgraphs
    ]
    states = {"state": exposure.state(snapshot.state), "subgraphs": subgraphs, "value": to_json(snapshot.value)}
    return {**info_json(graph.name, snapshot), **status_json(snapshot), **states}
