"""Graphs written as text, whose nodes sleep and note their turns."""

from collections.abc import Mapping, Sequence
from typing import Any

import trio

import actorgraph as ag


@ag.state
class Board:
    count: int = 0
    other: int = 0
    total: int = ag.field(reducer=ag.add)
    gathered: Sequence[Any] = ag.field(reducer=ag.gather)
    appended: Sequence[Any] = ag.field(reducer=ag.append)
    flat: Mapping[Any, Any] = ag.field(reducer=ag.merge)
    deep: Mapping[str, Any] = ag.field(reducer=ag.deep_merge)
    rows: Sequence[Mapping[str, Any]] = ag.field(reducer=ag.upsert())
    latest: str = ag.field(default="", on_conflict="last")


def node(update=None, delay=0, **command):
    """A node that sleeps, then returns `update`, or what that makes of the snapshot and the context."""

    async def turn(state, ctx):
        if delay:
            await trio.sleep(delay(ctx) if callable(delay) else delay)
        return ag.Command(update=update(state, ctx) if callable(update) else update, **{"value": ctx.node, **command})

    return turn


def sketch(edges, *, graph=None, options=None, **nodes):
    """A graph from chains such as `"START>a,b>j"`. Nodes not given do nothing, and hand on their name."""
    graph = ag.Graph(Board) if graph is None else graph
    ends = {"START": ag.START, "END": ag.END}
    chains = [[stage.split(",") for stage in chain.split(">")] for chain in edges.split()]
    for name in dict.fromkeys([*(name for chain in chains for stage in chain for name in stage), *nodes]):
        if name not in ends:
            graph.add_node(name, nodes.get(name) or node(), **(options or {}).get(name, {}))
    for chain in chains:
        for index, stage in enumerate(chain[1:]):
            for target in stage:
                graph.add_edge([ends.get(source, source) for source in chain[index]], ends.get(target, target))
    return graph


def fan_out(graph, target, payloads, source=ag.START):
    return graph.add_conditional_edges(source, lambda state: [ag.Send(target, x) for x in payloads], [target])


def starts(result, name):
    return [round(turn.start, 6) for turn in result.report.turns if turn.node == name]


def ran(result):
    return [turn.node for turn in result.report.turns]


def note_inputs(state, ctx):
    return {"appended": [ctx.inputs]}


def note_input(state, ctx):
    return {"gathered": [ctx.input], "appended": [ctx.input]}
