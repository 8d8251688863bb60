"""What a route's handler is given."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import attrs
import trio
from starlette.requests import Request

import actorgraph as ag
from actorgraph._threads.keys import key_digest
from actorgraph.server._frames import Pace
from actorgraph.server._guard import Action, Guard
from actorgraph.server._hosts import RunHost
from actorgraph.server._replies import Refusal
from actorgraph.server._requests import bad_values
from actorgraph.server._served import ServedGraph

RunOptionsHook = Callable[[Request, str, str, Action], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


class OpenStream(Protocol):
    """A reply that goes on until the server closes or its thread is deleted."""

    thread: ag.Thread[Any]
    ended: trio.Event

    def end(self, last: dict[str, Any]) -> None:
        """End it now. The `type` of `last` says why."""


@attrs.define
class Service:
    """What all requests share. `options` go to each run, unless `run_options` gives others for its request."""

    graphs: Mapping[str, ServedGraph]
    guard: Guard
    options: Mapping[str, Any]
    host: RunHost | None
    run_options: RunOptionsHook | None = None
    streams: set[OpenStream] = attrs.field(factory=set)
    closing: bool = False
    pace: Pace = attrs.field(factory=Pace)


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
        with bad_values():
            return self.graph.app.thread(self.names["thread"], self.host.store)

    @property
    def waits(self) -> bool:
        return bool(self.query["wait"] or self.body["wait"])

    async def existing_thread(self) -> ag.Thread[Any]:
        await self.graph.require(thread := self.thread)
        return thread

    @property
    def key(self) -> str | None:
        """What makes a repeat of this request do nothing: the body's `key`, or else the header `Idempotency-Key`."""
        given: str | None = self.body["key"]
        key = self.request.headers.get("idempotency-key") if given is None else given
        with bad_values():
            key_digest(key)
        return key

    async def require_without_graph(self, action: Action, thread: str) -> None:
        """Ask the hook about a damaged thread, which may be of any graph and not the one in the path."""
        await self.service.guard.check_action(self.request, None, thread, action)

    async def require(self, action: Action, *, when: object = True, thread: str | None = None) -> None:
        """Ask the hook about a second action that this request amounts to, on its own thread or on another."""
        if when:
            thread = self.names["thread"] if thread is None else thread
            await self.service.guard.check_action(self.request, self.names["graph"], thread, action)
