"""Stored threads hold laps, so the loops of a graph must stay exactly as `_plan/loops.py` defines them."""

import random

from actorgraph._plan.digraph import reachable
from actorgraph._plan.loops import Loops


def defined_loops(graph, inboxes, edges):
    """The nodes and heads of each loop, outer ones first, straight from the definition."""
    ahead = {node: reachable(edges, edges[node]) for node in edges}
    for loop in {frozenset(b for b in ahead[a] if a in ahead[b]) for a in edges} - {frozenset()}:
        heads = {b for a in graph if a not in loop for b in graph[a] if b in loop} or loop & set(inboxes)
        yield loop, heads
        yield from defined_loops(graph, inboxes, {a: [b for b in edges[a] if b in loop - heads] for a in loop})


def random_graph(seed):
    """A chain with some steps back and some jumps, cut down to what its entries reach."""
    rng = random.Random(seed)
    names = [f"n{i}" for i in range(rng.randint(2, 12))]
    jump = rng.choice([0, 0.05, 0.2])
    graph = {
        a: [b for j, b in enumerate(names) if rng.random() < (0.8 if abs(i - j) == 1 else jump)]
        for i, a in enumerate(names)
    }
    graph["start"], inboxes = rng.sample(names, rng.randint(0, 2)), rng.sample(names, rng.randint(0, 2))
    kept = reachable(graph, ["start", *inboxes])
    return {node: targets for node, targets in graph.items() if node in kept}, inboxes


def test_the_laps_of_every_hop_follow_the_definition():
    for seed in range(500):
        graph, inboxes = random_graph(seed)
        loops, defined = Loops(graph, inboxes), list(defined_loops(graph, inboxes, graph))
        for a in graph:
            assert loops.first_laps(a) == tuple(0 for loop, _ in defined if a in loop), seed
            laps = tuple(5 for _ in loops.first_laps(a))
            for b in graph[a]:
                expected = tuple(5 + (b in heads) if a in loop else 0 for loop, heads in defined if b in loop)
                assert loops.follow(a, laps, b) == expected, seed


def test_loops_may_nest_deeper_than_python_recurses():
    last = 1100
    chain = {f"n{i}": [f"n{j}" for j in (i + 1, i - 1) if 0 <= j <= last] for i in range(last + 1)}
    loops = Loops({"start": ["n0"], **chain}, ())
    assert loops.first_laps(f"n{last}") == (0,) * last
    assert loops.follow("n2", (4, 5, 6), "n1") == (4, 6)
