"""The routes for the page, the server's health, the graphs and a thread's stream."""

import trio
from sse_starlette import EventSourceResponse
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from actorgraph._host.backlog import Position
from actorgraph.server._call import Call
from actorgraph.server._frames import position_in
from actorgraph.server._page import page_reply
from actorgraph.server._replies import refusal_for, reply
from actorgraph.server._stream import Stream, refuse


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


async def events(call: Call) -> ASGIApp:
    """A snapshot, and then changes and other events as they happen."""
    position, all_ids = Position(seq=call.query["since"]), call.query["ids"] == "all"
    # A browser reconnects to the URL that it began with, so the header is the newer of the two.
    if last := call.request.headers.get("last-event-id"):
        position = position_in(last, all_ids)
    stream = Stream(call.host, call.graph, call.thread, position, all_ids, call.service.pace)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        call.service.streams.add(stream)
        try:
            async with trio.open_nursery() as nursery:
                response: Response = EventSourceResponse(stream.outbox, sep="\n")
                try:
                    await nursery.start(stream.run)
                except Exception as error:
                    response = refuse(call.request, refusal_for(error, call.host.store, call.graph))
                await response(scope, receive, send)
                nursery.cancel_scope.cancel()
        finally:
            call.service.streams.remove(stream)

    return respond
