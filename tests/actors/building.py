"""Small graphs and observers for the tests of running."""

from collections.abc import Sequence

import trio

import actorgraph as ag


@ag.state
class Tally:
    n: int = ag.field(reducer=ag.add)
    items: Sequence[object] = ag.field(reducer=ag.gather)
    last: object = None


async def one(state):
    return {"n": 1}


async def tick(state):
    await trio.sleep(1)
    return {"n": 1}


async def keep(state, ctx):
    return {"items": [ctx.input]}


async def forever(state):
    await trio.sleep_forever()


async def boom(state):
    raise ValueError("boom")


def chain(*fns, **options):
    """Nodes a, b, c and so on, one after another."""
    graph, previous = ag.Graph(Tally), ag.START
    for name, fn in zip("abcdefgh", fns, strict=False):
        graph.add_node(name, fn, **options).add_edge(previous, name)
        previous = name
    return graph.compile()


def parallel(**fns):
    graph = ag.Graph(Tally)
    for name, fn in fns.items():
        graph.add_node(name, fn).add_edge(ag.START, name)
    return graph.compile()


def loop(laps, fn=one):
    graph = ag.Graph(Tally).add_node("step", fn).add_edge(ag.START, "step")
    return graph.add_conditional_edges("step", lambda s: "step" if s.n < laps else ag.END, ["step", ag.END]).compile()


def fan_out(width, fn=keep, **options):
    graph = ag.Graph(Tally).add_node("work", fn, **options)
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("work", i) for i in range(width)], ["work"])
    return graph.compile()


def inbox(fn=keep, **options):
    """One node, `work`, fed only from outside."""
    return ag.Graph(Tally).add_node("work", fn, inbox=True, **options).compile()


async def drain(subscription):
    async with subscription:
        return [item async for item in subscription]


def live_tasks():
    found, pending = set(), [trio.lowlevel.current_root_task()]
    while pending:
        found.add(task := pending.pop())
        pending += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return found
