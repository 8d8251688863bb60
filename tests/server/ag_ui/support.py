"""The official AG-UI client, driven in one Node process, and graphs for it to talk to."""

import itertools
import json
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import attrs
import pytest
import trio

import actorgraph as ag
from tests.server.support import serving

PACKAGES = Path(__file__).parents[3] / ".venv-node"
IDS = itertools.count()


@contextmanager
def node_process():
    if shutil.which("node") is None or not (PACKAGES / "node_modules/@ag-ui/client").exists():
        pytest.skip("node or the AG-UI client is not installed (npm install --prefix .venv-node @ag-ui/client)")
    command = ["node", Path(__file__).with_name("client.mjs"), f"{PACKAGES}/"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


@attrs.frozen
class Seen:
    """What the client saw of one run. `live` and `live_state` are what it had built before the closing snapshots."""

    events: list
    failure: str | None
    live: list
    live_state: dict

    def of(self, type, field=None):
        return [event if field is None else event.get(field) for event in self.events if event["type"] == type]

    @property
    def last(self):
        return self.events[-1]

    @property
    def outcome(self):
        return self.last["outcome"]["type"] if self.last["type"] == "RUN_FINISHED" else self.last["code"]


@attrs.define
class FrontEnd:
    """What an `HttpAgent` keeps between runs."""

    node: Any
    http: Any
    graph: str = "chat"
    thread: str = "t"
    query: str = ""
    headers: dict = attrs.field(factory=dict)
    messages: list = attrs.field(factory=list)
    state: dict = attrs.field(factory=dict)
    pending: list = attrs.field(factory=list)

    def copy(self, **changes):
        return attrs.evolve(self, **{"messages": list(self.messages), "state": dict(self.state), **changes})

    def add(self, content, role="user", **more):
        self.messages.append({"id": f"m{next(IDS)}", "role": role, "content": content, **more})

    async def say(self, text, **options):
        self.add(text)
        return await self.run(**options)

    async def answer(self, *payloads, **options):
        pairs = zip(self.pending, payloads, strict=True)
        resume = [{"interruptId": each["id"], "status": "resolved", "payload": payload} for each, payload in pairs]
        return await self.run(resume=resume, **options)

    async def dismiss(self):
        return await self.run(resume=[{"interruptId": each["id"], "status": "cancelled"} for each in self.pending])

    async def run(self, abort_at=None, refused=False, **parameters):
        """Fails if the client rejects an event, or has to warn about one."""
        url = f"{str(self.http.base_url).rstrip('/')}/graphs/{self.graph}/ag-ui{self.query}"
        config = {"url": url, "threadId": self.thread, "headers": self.headers}
        config |= {"initialMessages": self.messages, "initialState": self.state}
        request = {"config": config, "pending": self.pending, "parameters": parameters, "abortAt": abort_at}
        try:
            with trio.fail_after(60):
                seen = await trio.to_thread.run_sync(self._ask, request, abandon_on_cancel=True)
        except BaseException:
            self.node.kill()  # It is still busy with this run, so each later test would wait a minute too.
            raise
        self.messages, self.state, self.pending = seen["messages"], seen["state"], seen["pending"]
        assert seen["warnings"] == []
        assert (seen["failure"] is not None) == refused, (seen["failure"], seen["events"][-3:])
        assert len({message["id"] for message in self.messages}) == len(self.messages)
        return Seen(seen["events"], seen["failure"], seen["beforeLastSnapshot"], seen["stateBeforeLastSnapshot"])

    def _ask(self, request):
        print(json.dumps(request), file=self.node.stdin, flush=True)
        return json.loads(self.node.stdout.readline())

    @property
    def said(self):
        return said(self.messages)

    async def stored(self):
        return (await self.http.get(f"/graphs/{self.graph}/threads/{self.thread}", headers=self.headers)).json()

    async def until(self, status):
        with trio.fail_after(60):
            while (await self.stored()).get("status") != status:
                await trio.sleep(0.01)


def said(messages):
    return [f"{message['role']}: {message.get('content') or ''}" for message in messages]


def essence(messages):
    return [(m["id"], m["role"], m.get("content") or "", m.get("toolCalls"), m.get("toolCallId")) for m in messages]


@asynccontextmanager
async def front_end(node, app, **options):
    async with serving([app], **options) as http:
        yield FrontEnd(node, http, app.name)


@ag.state
class Chat:
    messages: Sequence[Mapping[str, Any]] = ag.field(reducer=ag.gather)
    replies: int = ag.field(reducer=ag.add)
    topic: str = ""


async def speak(ctx, text):
    """Stream a reply word by word, and give the update that stores it."""
    for word in text.replace(" ", "\0 ").split("\0"):
        await ctx.emit(word, kind="token")
    return {"messages": [{"role": "assistant", "content": text}]}


async def echo(state, ctx):
    return await speak(ctx, f"you said {state.messages[-1]['content']}") | {"replies": 1}


def alone(fn=echo, schema=Chat, name="chat", **options):
    graph = ag.Graph(schema, isolation="branch").add_node("reply", fn, **options)
    return graph.add_edge(ag.START, "reply").compile(name=name)
