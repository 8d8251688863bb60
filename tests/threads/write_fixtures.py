"""Writes the stores in `fixtures/v2`: `python -m tests.threads.write_fixtures`.

Run it after a change to the format, for as long as version 2 is unreleased, and never after that.
"""

import operator
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypedDict

import trio

import actorgraph as ag

FOLDER = Path(__file__).parent / "fixtures" / "v2"
URLS = ["sqlite:///{}/store.db", "file://{}/files"]
DUE = datetime(2200, 1, 1, tzinfo=UTC)
TEXT = "a long text " * 60


class Ticket(TypedDict):
    log: Annotated[Sequence[str], operator.add]
    text: str


def dial():
    raise OSError("down")


# A stored frame names its file, which must not be a path on the writer's machine.
dial.__code__ = dial.__code__.replace(co_filename="dial.py")


def app(calls):
    """In the fixtures, j holds the arrival of a. The others wait: for an answer, for a time and for a signal."""

    async def a(state, ctx):
        calls.append("a")
        if ctx.attempt == 1:
            dial()
        return {"log": ["a"]}

    async def x(state):
        calls.append("x")
        return {"log": ["x"], "text": state["text"] + "and more"}

    async def ask(state, ctx):
        await ctx.once("quote", calls.append, "quote")
        return {"log": [f"approved={await ctx.interrupt('approve', {'sum': 10}, expect=bool)}"]}

    async def nap(state, ctx):
        await ctx.sleep("nap", DUE)
        return {"log": [f"woke to {await ctx.receive('unread')}"]}

    async def listen(state, ctx):
        return {"log": [await ctx.receive("mail"), await ctx.receive("mail", timeout=DUE, default="no more")]}

    a.__code__ = a.__code__.replace(co_filename="nodes.py")
    inner = ag.Graph(Ticket).add_node("x", x).add_node("ask", ask).add_edge(ag.START, "x").add_edge("x", "ask")
    graph = ag.Graph(Ticket, isolation="branch").add_node("a", a, retry=ag.Retry(2, delay=0))
    graph.add_node("sub", inner.compile()).add_node("nap", nap).add_node("listen", listen)
    graph.add_node("j", lambda state: {"log": ["j"]})
    for node in ("a", "sub", "nap", "listen"):
        graph.add_edge(ag.START, node).add_edge(node, "j")
    return graph.compile(name="fixture")


async def write(url):
    async with ag.open_store(url) as store:
        for id in ("entries", "snapshot"):
            thread = app([]).thread(id, store)
            async with thread.start({"log": ["in"], "text": TEXT}, metadata={"tenant": "x"}) as run:
                await run.signal("mail", "taken")
                await run.signal("unread", "a note")
                await run.wait()
        await thread.prune(keep=0)


def write_all(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for url in URLS:
        trio.run(write, url.format(folder))
    for leftover in (folder / "store.db-holders", folder / "files/holders", folder / "files/leases"):
        shutil.rmtree(leftover, ignore_errors=True)


if __name__ == "__main__":
    write_all(FOLDER)
