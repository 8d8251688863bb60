"""Wrapping nodes in subgraphs, at any depth, changes nothing under questions, edits, retries and resumes.

The one thing left out of the comparison is the order of accumulated items, which docs/subgraphs.md explains.
"""

import random
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

import actorgraph as ag
from tests.threads.support import answering, chain


@ag.state
class Wallet:
    cash: int = 0
    spent: int = ag.field(reducer=ag.add)


@ag.state
class Shared:
    plain: int = 0
    total: int = ag.field(reducer=ag.add)
    log: Sequence[int] = ag.field(reducer=ag.append)
    found: Sequence[int] = ag.field(reducer=ag.gather)
    tags: Mapping[str, int] = ag.field(reducer=ag.merge)
    tree: Mapping[str, Any] = ag.field(reducer=ag.deep_merge)
    rows: Sequence[Mapping[str, int]] = ag.field(reducer=ag.upsert("id"))
    best: int = ag.field(default=0, reducer=max)
    joined: Mapping[str, int] = ag.field(factory=dict, reducer=lambda old, new: {**old, **new})
    wallet: Wallet = ag.channel()


@ag.state
class Wider(Shared):
    private: int = 0


def view(state):
    lists = [sorted(state.log), sorted(state.found), sorted((row["id"], row["n"]) for row in state.rows)]
    tree = sorted((key, sorted(branch.items())) for key, branch in state.tree.items())
    maps = [sorted(state.tags.items()), sorted(state.joined.items()), tree]
    return repr([state.plain, state.total, state.best, state.wallet.cash, state.wallet.spent, lists, maps])


def some_update(rng):
    n, key, leaf = rng.randrange(100), rng.choice("ab"), rng.choice("xy")
    row = {"id": rng.randrange(2), "n": n}
    choices = {
        "plain": [n],
        "total": [n, n, ag.overwrite(n)],
        "log": [[n], [n], ag.overwrite([n])],
        "found": [[n], [n], ag.overwrite([])],
        "tags": [{key: n}, {key: n}, {key: ag.DELETE}, ag.overwrite({key: n})],
        "tree": [{key: {leaf: n}}, {key: {leaf: n}}, {key: ag.DELETE}, {key: ag.overwrite({leaf: n})}],
        "rows": [[row], [row], ag.overwrite([row])],
        "best": [n, n, ag.overwrite(n)],
        "joined": [{key: n}],
        "wallet": [{"cash": n}, {"spent": n}, ag.overwrite(Wallet(cash=n))],
    }
    return {name: rng.choice(choices[name]) for name in rng.sample(sorted(choices), rng.randrange(1, 7))}


def node(name, habits, trace):
    """Its update depends on all that it reads, and on its answer."""
    failed = set()

    async def run(state, ctx):
        trace.append((name, view(state)))
        await ctx.once("effect", trace.append, (name, "effect"))
        if "asks" in habits:
            await ctx.interrupt("ok", view(state) if "about the state" in habits else None)
        for habit, error in (("is retried", ConnectionError), ("fails the run", ValueError)):
            if habit in habits and habit not in failed:
                failed.add(habit)
                raise error
        return some_update(random.Random(zlib.crc32(f"{name}{view(state)}".encode())))

    return run


def graph_of(seed, trace, *, wrapped):
    rng = random.Random(seed)
    odds = {"asks": 0.6, "about the state": 0.5, "is retried": 0.2, "fails the run": 0.15}
    names = [f"n{i}" for i in range(rng.randrange(2, 6))]
    nodes = {name: node(name, {h for h, p in odds.items() if rng.random() < p}, trace) for name in names}
    options = {name: {"retry": ag.Retry(2, delay=0, on=ConnectionError)} for name in names}
    for level in range(rng.randrange(1, 5) if wrapped else 0):
        items = list(nodes.items())
        start = rng.randrange(len(items))
        end = rng.randrange(start, len(items)) + 1
        child = chain(rng.choice([Shared, Wider]), options, **dict(items[start:end]))
        nodes = dict([*items[:start], (f"sub{level}", child), *items[end:]])
    return chain(Shared, options, **nodes)


async def on_a_thread(app, seed, store, id):
    rng, thread, asked = random.Random(seed), app.thread(id, store), []
    step = thread.run
    while True:
        try:
            result = await step()
        except ag.NodeError:
            result = await thread.load()
        if result.status == "done":
            assert (await thread.load()).state == result.state
            return view(result.state), asked
        asked += [(q.node, q.payload, q.replaces is None) for q in result.interrupts]
        for _ in range(rng.choice([0, 0, 1, 2])):
            await thread.update(some_update(rng))
        step = lambda result=result: thread.resume(answering(result))  # noqa: E731


async def live(app, seed):
    rng, asked = random.Random(seed), []
    try:
        async with app.start() as run:
            while (result := await run.wait()).interrupts:
                (question,) = result.interrupts
                asked.append((question.node, question.payload))
                for _ in range(rng.choice([0, 0, 1, 2])):
                    await run.update(some_update(rng))
                await run.answer(question.id, True)
    except ag.NodeError as error:
        return error.node, asked
    return view(result.state), asked


@pytest.mark.parametrize("first", range(0, 120, 40))
async def test_on_a_thread(first, store, either_way):
    for seed in range(first, first + 40):
        traces = {False: [], True: []}
        plain, wrapped = [
            await on_a_thread(graph_of(seed, trace, wrapped=wrapped), seed, store, f"{seed} {wrapped}")
            for wrapped, trace in traces.items()
        ]
        assert (wrapped, traces[True]) == (plain, traces[False]), f"seed {seed}"
        assert set(Counter(name for name, what in traces[True] if what == "effect").values()) == {1}


async def test_in_a_live_run():
    for seed in range(1000, 1150):
        traces = {False: [], True: []}
        plain, wrapped = [await live(graph_of(seed, trace, wrapped=w), seed) for w, trace in traces.items()]
        assert (wrapped, traces[True]) == (plain, traces[False]), f"seed {seed}"
