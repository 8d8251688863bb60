"""What each route does."""

from collections.abc import Mapping
from typing import Any

import attrs
import trio
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

import actorgraph as ag
from actorgraph._actors.events import describe
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._threads.store import redact_of
from actorgraph._values.json_view import to_json
from actorgraph.server._guard import Action, Guard
from actorgraph.server._hosts import RunHandle, RunHost
from actorgraph.server._page import page_reply
from actorgraph.server._replies import Refusal, info_json, refusal_for, reply, snapshot_json
from actorgraph.server._requests import bad_request, checked, from_text
from actorgraph.server._served import ServedGraph
from actorgraph.server._stream import DELETED, Stream

SEQ = {"type": "integer", "minimum": 0}


@attrs.define
class Service:
    """What all requests share. `options` go to each run."""

    graphs: Mapping[str, ServedGraph]
    guard: Guard
    options: Mapping[str, Any]
    host: RunHost | None
    streams: set[Stream] = attrs.field(factory=set)
    closing: bool = False


@attrs.frozen
class Call:
    """A request that has passed the guard, with the names in its path and its checked query and body."""

    service: Service
    request: Request
    names: Mapping[str, str]
    query: Mapping[str, Any]
    body: Mapping[str, Any]

    @property
    def host(self) -> RunHost:
        if self.service.closing:
            raise Refusal(503, "closing", "The server is shutting down. Try again.", headers={"Retry-After": "1"})
        if self.service.host is None:
            raise Refusal(
                503,
                "not_started",
                "This app was never started: a mounted app gets no lifespan events. Pass lifespan=server.lifespan to "
                "the outer app, or serve it inside `async with server.lifespan():`.",
            )
        return self.service.host

    @property
    def graph(self) -> ServedGraph:
        name = self.names["graph"]
        if name not in self.service.graphs:
            raise Refusal(404, "graph_not_found", f"There is no graph {name[:100]!r}. GET /graphs lists them.")
        return self.service.graphs[name]

    @property
    def thread(self) -> ag.Thread[Any]:
        try:
            return self.graph.app.thread(self.names["thread"], self.host.store)
        except ValueError as error:
            raise bad_request(str(error)) from None

    @property
    def waits(self) -> bool:
        return bool(self.query["wait"] or self.body["wait"])

    async def existing_thread(self) -> ag.Thread[Any]:
        await self.graph.require(thread := self.thread)
        return thread

    async def require(self, action: Action, *, when: object) -> None:
        """Ask the hook about a second action that this request amounts to."""
        if when:
            await self.service.guard.check_action(self.request, self.names["graph"], self.names["thread"], action)


async def page(call: Call) -> Response:
    """The inspector page."""
    path = call.request.scope.get("raw_path") or call.request.scope["path"].encode()
    if not (path := path.partition(b"?")[0]).endswith(b"/"):
        # The page's URLs are relative to the prefix.
        return RedirectResponse(f"./{path.rpartition(b'/')[2].decode('latin-1')}/")
    return page_reply()


async def health(call: Call) -> Response:
    """Whether the server takes requests."""
    _ = call.host
    return reply({"status": "ok"})


async def list_graphs(call: Call) -> Response:
    """The names of the graphs."""
    return reply({"graphs": [{"name": name} for name in call.service.graphs]})


async def show_graph(call: Call) -> Response:
    """A graph's topology, and the JSON Schema of its input."""
    app, input_schema = call.graph.app, call.graph.exposure.input_schema()
    return reply({"name": call.graph.name, "topology": app.topology(), "input_schema": input_schema})


async def list_threads(call: Call) -> Response:
    """A page of a graph's threads, by id."""
    graph, limit = call.graph, call.query["limit"]
    try:
        found = await call.host.store.threads(graph=graph.app.name, **{**call.query, "limit": limit + 1})
    except ValueError as error:
        raise bad_request(str(error)) from None
    threads = [info_json(graph.name, info) for info in found[:limit]]
    return reply({"threads": threads, "next": found[limit - 1].id if len(found) > limit else None})


async def show_thread(call: Call) -> Response:
    """A thread as it is, or as it was after a commit."""
    thread = await call.existing_thread()
    try:
        snapshot = await thread.load(at=call.query["at"])
    except ValueError as error:
        raise Refusal(404, "seq_not_found", str(error)) from None
    return reply(snapshot_json(call.graph, snapshot))


async def history(call: Call) -> Response:
    """A page of a thread's changes."""
    thread, limit = await call.existing_thread(), call.query["limit"]
    found = await thread.history(since=call.query["since"], limit=limit + 1)
    patch = call.graph.exposure.patch
    changes = [{"seq": change.seq, "node": change.node, "patch": patch(change)} for change in found[:limit]]
    return reply({"changes": changes, "next": found[limit - 1].seq if len(found) > limit else None})


async def delete(call: Call) -> Response:
    """Delete a thread that is not running."""
    thread = await call.existing_thread()
    streams = [stream for stream in call.service.streams if stream.thread.id == thread.id]
    await call.host.delete(thread.id)
    for stream in streams:
        stream.end(DELETED)
    return Response(status_code=204)


async def start(call: Call) -> Response:
    """Start a run."""
    body = call.body
    call.graph.exposure.check_input(body["input"])
    await call.require("cancel", when=body["discard"] or body["on_busy"] == "cancel")
    await call.require("read", when=call.waits)
    options = {name: body[name] for name in ("on_busy", "metadata", "discard")}
    return await _start(call, body["input"], options)


async def resume(call: Call) -> Response:
    """Go on with a thread's unfinished work."""
    await call.require("answer", when=call.body["answers"])
    await call.require("read", when=call.waits)
    await call.existing_thread()
    options = {"on_busy": "reject", "metadata": None, "discard": False}
    return await _start(call, ag.Resume(call.body["answers"] or None), options)


async def _start(call: Call, input: Any, options: Mapping[str, Any]) -> Response:
    run = await call.host.start(call.graph.app, input, thread=call.thread.id, **options, **call.service.options)
    return await _accepted(call, run)


async def answer(call: Call) -> Response:
    """Answer a question."""
    await call.require("read", when=call.waits)
    thread, body = await call.existing_thread(), call.body
    run = await call.host.answer(call.graph.app, thread.id, body["id"], body["value"], **call.service.options)
    return await _accepted(call, run)


async def cancel(call: Call) -> Response:
    """Void what a thread has in hand."""
    thread, host = await call.existing_thread(), call.host
    await host.cancel(call.graph.app, thread.id)
    snapshot = await host.wait(call.graph.app, thread.id)
    return reply({"thread": thread.id, "status": snapshot.status})


async def _accepted(call: Call, run: RunHandle) -> Response:
    named = {"run_id": run.id, "thread": call.names["thread"]}
    if not call.waits:
        return reply({**named, "queued": run.queued}, 202)
    outcome = None
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on_disconnect, call.request, nursery.cancel_scope)
            outcome = await _outcome(run, call.graph, call.host.store)
            nursery.cancel_scope.cancel()
    if outcome is None:
        raise ClientDisconnect
    return reply({**named, **outcome})


async def _cancel_on_disconnect(request: Request, scope: trio.CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


async def _outcome(run: RunHandle, graph: ServedGraph, store: ag.Store) -> dict[str, Any]:
    try:
        result = await run.wait()
    except ag.RunError as error:
        state, failure = graph.exposure.state(error.state), describe(error, redact_of(store))
        return {"status": "failed", "state": state, "value": None, "interrupts": [], "error": failure}
    return {
        "status": result.status,
        "state": graph.exposure.state(result.state),
        "value": to_json(getattr(result, "value", None)),
        "interrupts": to_json(result.interrupts),
        "error": getattr(result, "error", None),
    }


async def events(call: Call) -> ASGIApp:
    """A snapshot, and then changes and other events as they happen."""
    since = call.query["since"]
    # A browser reconnects to the URL that it began with, so the header is the newer of the two.
    if last := call.request.headers.get("last-event-id"):
        since = checked({"Last-Event-ID": from_text(last, SEQ)}, {"Last-Event-ID": SEQ}, "header")["Last-Event-ID"]
    stream = Stream(call.host, call.graph, call.thread, since)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        call.service.streams.add(stream)
        try:
            async with trio.open_nursery() as nursery:
                response: Response = EventSourceResponse(stream.outbox, sep="\n")
                try:
                    await nursery.start(stream.run)
                except Exception as error:
                    response = refusal_for(error, call.host.store, call.graph).reply()
                await response(scope, receive, send)
                nursery.cancel_scope.cancel()
        finally:
            call.service.streams.remove(stream)

    return respond
