"""A graph to serve, servers on loopback, and a client that keeps the state from a stream."""

import json
from collections.abc import Sequence
from contextlib import asynccontextmanager
from functools import partial

import httpx
import hypercorn.trio
import jsonpatch
import trio
from hypercorn.config import Config

import actorgraph as ag
from actorgraph.server import serve

T = "/graphs/work/threads/t"


@ag.state
class Work:
    log: Sequence[str] = ag.field(reducer=ag.append)
    mode: str = ""
    left: int = 1
    pause: float = 0
    size: int = 0
    blob: str = ""
    extra: dict = ag.field(factory=dict)


async def step(state, ctx):
    await ctx.emit("tick", kind="token")
    if state.pause:
        await trio.sleep(state.pause)
    if state.mode == "hang":
        await trio.sleep_forever()
    if state.mode == "fail":
        raise OSError("down")
    entry = str(state.left)
    if state.mode == "ask":
        entry = f"{await ctx.interrupt('ok', {'n': 1}, expect=bool)} {ctx.deps}"
    return {"log": [entry], "left": state.left - 1, "blob": f"{state.left:<{state.size}}"}


def work(name="work"):
    graph = ag.Graph(Work).add_node("step", step).add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda s: "step" if s.left > 0 else ag.END, ["step", ag.END])
    return graph.compile(name=name)


APP = work()


def client_for(url):
    # With verify on, each client would spend tens of milliseconds loading certificates that plain HTTP never uses.
    return httpx.AsyncClient(base_url=url, trust_env=False, timeout=60, verify=False)


@asynccontextmanager
async def serving(apps=(APP,), **options):
    async with trio.open_nursery() as nursery:
        async with client_for(await nursery.start(partial(serve, apps, port=0, **options))) as client:
            yield client
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def hosting(asgi):
    """Any ASGI app under plain Hypercorn."""
    config, stop = Config.from_mapping(bind=["127.0.0.1:0"], errorlog=None), trio.Event()
    async with trio.open_nursery() as nursery:
        (url,) = await nursery.start(partial(hypercorn.trio.serve, asgi, config, shutdown_trigger=stop.wait))
        async with client_for(url) as client:
            yield client
        stop.set()


async def run(client, path=T, **input):
    reply = await client.post(f"{path}/runs", json={"input": input, "wait": True})
    assert reply.status_code == 200, reply.text
    return reply.json()


def refusal(reply):
    assert "Traceback" not in reply.text
    return reply.status_code, reply.json()["error"]


class Watcher:
    def __init__(self, lines, all_ids=False):
        self._all_ids = all_ids
        self._lines, self.events, self.state, self.seq = lines, [], None, None
        self.last_id = None

    async def next(self):
        """The next event, or None at the end. Each change must be the next one."""
        fields = {}
        async for line in self._lines:
            if line and not line.startswith(":"):
                fields.update([line.split(": ", 1)])
            elif fields:
                return self._take(fields)
        return None

    def _take(self, fields):
        event = json.loads(fields["data"])
        assert fields["event"] == event["type"] and event["time"] > 0
        numbered = event["type"] == "change" or (event["type"] == "snapshot" and "id" in fields)
        if event["type"] == "change" or not self._all_ids:
            assert fields.get("id") == (str(event["seq"]) if numbered else None)
        self.last_id = fields.get("id", self.last_id)
        if event["type"] == "snapshot":
            self.state, self.seq = event["state"], event["seq"]
        elif event["type"] == "change":
            assert event["seq"] == self.seq + 1
            self.state, self.seq = jsonpatch.apply_patch(self.state, event["patch"]), event["seq"]
        self.events.append(event)
        return event

    async def until(self, type, **fields):
        with trio.fail_after(60):
            while (event := await self.next()) is not None:
                if event["type"] == type and fields.items() <= event.items():
                    return event
        raise AssertionError(f"The stream ended with {self.events[-3:]}")

    def of(self, type, field="seq"):
        return [event[field] for event in self.events if event["type"] == type]


@asynccontextmanager
async def watching(client, path=T, **options):
    async with client.stream("GET", f"{path}/events", **options) as reply:
        assert reply.status_code == 200 and reply.headers["content-type"].startswith("text/event-stream")
        lines = reply.aiter_lines()
        try:
            yield Watcher(lines, options.get("params", {}).get("ids") == "all")
        finally:
            await lines.aclose()


@asynccontextmanager
async def stalled(client, path=T):
    """A connection that asks for a stream, and reads only its first bytes."""
    async with await trio.open_tcp_stream(client.base_url.host, client.base_url.port) as stream:
        await stream.send_all(f"GET {path}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        await stream.receive_some()
        yield stream
