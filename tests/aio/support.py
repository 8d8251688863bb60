import asyncio
import functools

import trio

import actorgraph as ag


def on_asyncio(test):
    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 60))

    return wrapper


def app_of(node, **options):
    graph = ag.Graph()
    graph.add_node("node", node, **options)
    graph.add_edge(ag.START, "node")
    return graph.compile(name="one")


def counter(laps):
    async def count(state):
        return {"n": state["n"] + 1}

    graph = ag.Graph()
    graph.add_node("count", count)
    graph.add_edge(ag.START, "count")
    graph.add_conditional_edges("count", lambda s: "count" if s["n"] % laps else ag.END, ["count", ag.END])
    return graph.compile(name="counter")


async def ask(state, ctx):
    return {"ok": await ctx.interrupt("ok", "Go on?", expect=bool)}


class Sleeper:
    """A node that waits for ever, and takes a while to clean up."""

    def __init__(self):
        self.loop, self.started, self.cleaned = asyncio.get_running_loop(), asyncio.Event(), False

    async def node(self, state):
        self.loop.call_soon_threadsafe(self.started.set)
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.05)
            self.cleaned = True
