"""Small graphs and nodes for these tests."""

from collections.abc import Sequence

import pytest
import trio

import actorgraph as ag


@ag.state
class Log:
    log: Sequence[str] = ag.field(reducer=ag.append)
    items: Sequence[object] = ag.field(reducer=ag.gather)
    total: int = ag.field(reducer=ag.add)
    x: int = 0
    y: int = 0


def writes(after=0, **update):
    async def node(state):
        await trio.sleep(after)
        return update

    return node


def gives(value, after=0):
    async def node(state):
        await trio.sleep(after)
        return ag.Command(update={"log": [value]}, value=value)

    return node


def fails(error, after=0):
    async def node(state):
        await trio.sleep(after)
        raise error

    return node


async def hangs(state, *_):
    await trio.sleep_forever()


def build(nodes, edges="", schema=Log, **settings):
    """`nodes` maps names to code or to (code, options). `edges` reads "a>b b>c"; the other nodes are entries."""
    graph = ag.Graph(schema, **settings)
    pairs = [edge.split(">") for edge in edges.split()]
    for name, node in nodes.items():
        fn, options = node if isinstance(node, tuple) else (node, {})
        graph.add_node(name, fn, **options)
        if all(target != name for _, target in pairs):
            graph.add_edge(ag.START, name)
    for source, target in pairs:
        graph.add_edge(source, target)
    return graph


def alone(fn, **options):
    return build({"n": (fn, options)}).compile()


def fan_out(fn, payloads, **options):
    graph = ag.Graph(Log).add_node("n", fn, **options)
    return graph.add_conditional_edges(ag.START, lambda _: [ag.Send("n", p) for p in payloads], ["n"])


async def failure(app, kind=ag.NodeError, input=None):
    with pytest.raises(kind) as caught:
        await app.run(input)
    return caught.value


async def events_of(app, input=None):
    async with app.start(input) as run, run.events() as events:
        return [event async for event in events]


def statuses(report):
    return {"/".join((*turn.path, turn.node)): turn.status for turn in report.turns}
