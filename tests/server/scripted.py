"""A graph whose nodes do as a test tells them, and what a stream's client saw of it."""

from collections import defaultdict
from collections.abc import Sequence

import trio

import actorgraph as ag
from tests.server.support import watching

ALL = {"ids": "all"}


@ag.state
class Chat:
    log: Sequence[str] = ag.field(reducer=ag.append)


class Script:
    """Nodes that do as the test tells them: emit a word, or `end`, `fail` or `ask`."""

    def __init__(self):
        self._channels = defaultdict(lambda: trio.open_memory_channel(0))

    async def node(self, state, ctx):
        while (word := await self._channels[ctx.node][1].receive()) != "end":
            if word == "fail":
                raise ConnectionError("down")
            await (ctx.interrupt("ok") if word == "ask" else ctx.emit(word, kind="token"))
        return {"log": [ctx.node]}

    async def say(self, node, *words):
        for word in words:
            await self._channels[node][0].send(word)
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()

    def graph(self, *branches, **options):
        graph = ag.Graph(Chat)
        for branch in branches:
            for before, name in zip([ag.START, *branch], branch, strict=False):
                graph.add_node(name, self.node, **options).add_edge(before, name)
        return graph.compile(name="work")


def story(*watchers):
    """The turn events, changes and gaps, each as a word."""
    words = {"turn_started": "<{node}", "emitted": "{data}", "turn_finished": "{node}>", "change": "#{seq}"}
    words |= {"gap": "gap", "subgraph_change": "#inner"}
    events = [event for watcher in watchers for event in watcher.events]
    return " ".join(words[event["type"]].format(**event) for event in events if event["type"] in words)


async def caught_up(client, **how):
    async with watching(client, **how) as watcher:
        await watcher.until("status")
    return watcher


def after(watcher, params=ALL):
    return {"params": params, "headers": {"Last-Event-ID": watcher.last_id}}
