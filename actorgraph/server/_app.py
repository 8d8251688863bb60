"""The ASGI app: its startup and shutdown, and the path of a request."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import trio
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

import actorgraph as ag
from actorgraph._actors.tracing import remote_trace
from actorgraph._errors import BadCall, BadType, BadValue
from actorgraph.server._call import Call, RunOptionsHook, Service
from actorgraph.server._guard import Authorize, ExtraAction, Guard
from actorgraph.server._hosts import RunHost
from actorgraph.server._live import keep_turn_events
from actorgraph.server._replies import Refusal, refusal_for
from actorgraph.server._requests import BodyLimits, Exchange, bad_request, checked, read_body, read_query, segments_of
from actorgraph.server._routes import find_route
from actorgraph.server._served import Apps, by_name
from actorgraph.server._stream import CLOSING, refuse

DRAIN = 20.0
MAX_RUNS = 10_000
MAX_BODY_BYTES = 16 * 2**20
MAX_BODY_ITEMS = 250_000

_FLUSH_SECONDS = 1.0
_RECOVER_SECONDS = 3.0
_NEEDS_TRIO = "actorgraph.server runs on trio. Use actorgraph.server.serve, or hypercorn --worker-class trio."


class Server:
    """The ASGI app that `create_app` returns."""

    def __init__(
        self, service: Service, store: str | ag.Store, drain: float, max_runs: int, body_limits: BodyLimits
    ) -> None:
        self._service, self._store = service, store
        self._drain, self._max_runs, self._body_limits = drain, max_runs, body_limits
        self._given_host = service.host
        self._open = False
        self._with_cors = CORSMiddleware(
            self._respond,
            allow_origin_regex=".*",  # Only requests from a listed origin come this way.
            allow_methods=("GET", "HEAD", "POST", "DELETE"),
            allow_headers=("*",),
            allow_credentials=True,
            allow_private_network=True,
            expose_headers=("Retry-After",),
        )

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Open the store and the host, and resume stopped threads. Leaving drains the runs and closes the streams.

        An ASGI server does this by itself. A mounted app needs it done: pass this method as the outer app's
        `lifespan=`, or serve inside `async with server.lifespan():`. Raises `StoreError` if the store cannot be
        opened. Cancellation stops the runs at once, ready to resume.
        """
        if not trio.lowlevel.in_trio_task():
            raise BadCall(_NEEDS_TRIO)
        if self._open:
            yield
            return
        service = self._service
        async with AsyncExitStack() as stack:
            self._open, service.closing = True, False
            stack.callback(self._close)
            if self._given_host is None:
                await self._open_host(stack)
            else:
                keep_turn_events(self._given_host)
            yield
            service.closing = True

    async def _open_host(self, stack: AsyncExitStack) -> None:
        store = self._store
        if not isinstance(store, ag.Store):
            store = await stack.enter_async_context(ag.open_store(store))
        stack.push_async_callback(self._flush)
        host = await stack.enter_async_context(
            ag.open_host(store, max_runs=self._max_runs, drain=self._drain, replay=0)
        )
        keep_turn_events(host)
        # With more stopped threads than `max_runs`, this would wait for runs that only a request can cancel.
        deadline = trio.current_time() + _RECOVER_SECONDS
        for graph in self._service.graphs.values():
            with trio.move_on_at(deadline):
                await host.recover(graph.app, **self._service.options)
        self._service.host = host

    async def _flush(self) -> None:
        """The host has closed. Let the streams pass on its last events before the store closes under them."""
        with trio.move_on_after(_FLUSH_SECONDS):
            for stream in list(self._service.streams):
                await stream.ended.wait()
        self._end_streams()

    def _end_streams(self) -> None:
        for stream in self._service.streams:
            stream.end(CLOSING)

    def _close(self) -> None:
        self._open, self._service.closing, self._service.host = False, True, self._given_host
        self._end_streams()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan)(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif not trio.lowlevel.in_trio_task():
            await Refusal(500, "needs_trio", _NEEDS_TRIO).reply()(scope, receive, send)
        else:
            exchange = Exchange(receive, send)
            respond = self._with_cors if self._service.guard.is_listed_origin(Request(scope)) else self._respond
            await respond(scope, exchange.receive, exchange.send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, host = Request(scope, receive), self._service.host
        with remote_trace(request.headers):
            try:
                response = await self._handle(request)
            except ClientDisconnect:
                return
            except Exception as error:
                response = refuse(Request(scope), refusal_for(error, None if host is None else host.store))
            await response(scope, receive, send)

    async def _handle(self, request: Request) -> ASGIApp:
        guard, segments = self._service.guard, segments_of(request.scope)
        if segments != ["healthz"]:  # A probe names the pod or its address, and learns nothing of the graphs.
            guard.check_source(request)
        route, names = find_route(request.method, segments)
        if route.action is not None:
            guard.check_token(request)
        if route.action is not None and route.thread_field is None:
            await guard.check_action(request, names.get("graph"), names.get("thread"), route.action)
        query = {} if route.query is None else read_query(request, route.query)
        given = {} if route.body is None else await read_body(request, self._body_limits)
        if route.thread_field is not None:
            given = {name: value for name, value in given.items() if name in (route.body or {})}
        body = checked(given, route.body or {}, "field")
        for name in route.required:
            if name not in given or (body[name] is None and (route.body or {})[name]):
                raise bad_request(f"The body needs the field {name!r}.")
        if route.action is not None and route.thread_field is not None:
            names["thread"] = body[route.thread_field]
            await guard.check_action(request, names["graph"], names["thread"], route.action)
        host, graph = self._service.host, self._service.graphs.get(names.get("graph", ""))
        try:
            return await route.handler(Call(self._service, request, names, query, body))
        except ag.Error as error:  # What it may show depends on the graph.
            raise refusal_for(error, None if host is None else host.store, graph) from None


def create_app(
    apps: Apps,
    *,
    store: str | ag.Store | None = None,
    token: str | None = None,
    authorize: Authorize | None = None,
    extra_actions: Iterable[ExtraAction] = (),
    deps: Any = None,
    run_options: RunOptionsHook | None = None,
    host: RunHost | None = None,
    drain: float = DRAIN,
    max_runs: int = MAX_RUNS,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_body_items: int = MAX_BODY_ITEMS,
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
) -> Server:
    """An ASGI app, for trio, that serves these graphs. It opens nothing until its lifespan begins.

    `store` is a URL, an open store, or None for memory. In its place `host` may be an open `ag.Host`, which its owner
    recovers and drains, or a fleet's `Client`. With neither `token` nor `authorize(request, graph, thread, action)`,
    only this machine is answered. `run_options`, with the same arguments, returns a run's `metadata` and `deps`.
    Raises `ValueError` or `TypeError` for a bad option.
    """
    if host is not None and store is not None:
        raise BadValue("A host has its own store. Give store= or host=, not both.")
    if deps is not None and not isinstance(host, ag.Host | None):
        raise BadValue("This host runs graphs elsewhere, where deps cannot follow. Give deps to its workers.")
    if not isinstance(store, str | ag.Store | None):
        raise BadType(f"store is a URL or what `async with ag.open_store(url)` gives, not a {type(store).__name__}.")
    for name, count in (("max_runs", max_runs), ("max_body_bytes", max_body_bytes), ("max_body_items", max_body_items)):
        if type(count) is not int or count < 1:
            raise BadValue(f"{name} must be a whole number of at least 1, not {count!r}.")
    if type(drain) not in (int, float) or not drain >= 0:
        raise BadValue(f"drain must be a number of seconds, 0 or more, not {drain!r}.")
    if run_options is not None and not callable(run_options):
        raise BadType("run_options must be a function of (request, graph, thread, action), or None.")
    guard = Guard(token, authorize, allowed_hosts, allowed_origins, extra_actions)
    options = {} if deps is None else {"deps": deps}
    if host is None:
        options["report_size"] = 1  # nobody can read these runs' reports, which would grow with each turn
    service = Service(by_name(apps), guard, options, host, run_options)
    body_limits = BodyLimits(max_body_bytes, max_body_items)
    return Server(service, "memory://" if store is None else store, drain, max_runs, body_limits)
