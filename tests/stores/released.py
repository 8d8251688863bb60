"""A process of the released version, which wrote format 1 and kept no index. Run as a script, this is that process."""

import json
import operator
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
import trio

import actorgraph as ag
from actorgraph.stores import open_backend

RELEASE = "d0256a12030fc2ca96e87ffbcadbf6debdbcf27e"


class Order(TypedDict):
    log: Annotated[list[str], operator.add]


async def ask(state, ctx):
    return {"log": [await ctx.interrupt("approve", 1)]}


def order_graph():
    """It pauses inside a subgraph, while the join holds the arrival of `a`."""
    child = ag.Graph(Order).add_node("ask", ask).add_edge(ag.START, "ask")
    graph = ag.Graph(Order).add_node("a", lambda state: {"log": ["a"]}).add_node("child", child.compile())
    graph.add_node("join", lambda state: {"log": ["join"]})
    for node in ("a", "child"):
        graph.add_edge(ag.START, node).add_edge(node, "join")
    return graph.compile(name="order")


async def finish(store, id):
    thread = order_graph().thread(id, store)
    return await thread.resume({question.id: "yes" for question in (await thread.load()).interrupts})


def unpack(folder):
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "actorgraph"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip("the released commit is not in this checkout")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@contextmanager
def released_process(source, url):
    """Gives a function that has the process do one of the commands below, and returns its reply."""
    environment = {**os.environ, "PYTHONPATH": str(source)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", __file__, url], env=environment, **pipes) as process:

        def tell(*command):
            print(json.dumps(command), file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        assert process.stdout.readline().startswith(str(source))
        yield tell
    assert process.returncode == 0


class Commands:
    def __init__(self, backend, store):
        self.backend, self.store, self.leases = backend, store, {}

    async def pause(self, id):
        return (await order_graph().thread(id, self.store).run({})).status

    async def finish(self, id):
        return (await finish(self.store, id)).status

    async def delete(self, id):
        await self.store.thread(id).delete()

    async def list(self, status=None):
        return len(await self.store.threads(status=status))

    async def hold(self, id):
        self.leases[id] = await self.backend.acquire(id, 60)

    async def become(self, id, model):
        """Under the lease that `hold` took, give a thread the summary of another, and let go."""
        head, lease = await self.backend.head(id), self.leases.pop(id)
        await self.backend.append(id, lease, head.end if head else 0, b"", (await self.backend.head(model)).summary)
        await self.backend.release(id, lease)

    async def drop(self, id):
        await self.backend.delete(id, self.leases.pop(id))


async def serve(url):
    async with open_backend(url) as backend, ag.open_store(backend) as store:
        commands = Commands(backend, store)
        print(ag.__file__, flush=True)
        for name, *arguments in map(json.loads, sys.stdin):
            try:
                print(await getattr(commands, name)(*arguments), flush=True)
            except ag.Error as error:
                print(f"{type(error).__name__}: {error}", flush=True)


if __name__ == "__main__":
    trio.run(serve, sys.argv[1])
