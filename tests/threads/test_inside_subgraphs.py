"""Reading and forking a thread inside its subgraphs and nested runs."""

from itertools import pairwise

import pytest

import actorgraph as ag
from tests.actors.support import Log, alone, build, writes

pytestmark = pytest.mark.usefixtures("either_way")


async def ask(state, ctx):
    return {"log": [await ctx.interrupt("word")]}


INNER = build({"first": writes(x=1), "ask": ask, "again": ask}, "first>ask ask>again").compile()


async def runs_inner(state, ctx):
    return {"log": (await ctx.run("call", INNER)).state.log}


def outer(middle):
    return build({"start": writes(y=5), "mid": middle, "side": writes(3, total=1)}, "start>mid").compile()


async def test_a_snapshot_has_each_unfinished_subgraph(autojump_clock, store):
    thread = outer(build({"deep": INNER, "code": runs_inner}).compile()).thread("t", store)
    await thread.run()
    mid, deep, call = (await thread.load()).subgraphs
    assert (mid.path, mid.next, mid.state) == (("mid",), ("deep", "code"), Log(y=5))
    assert (deep.path, deep.next, deep.state) == (("mid", "deep"), ("ask",), Log(x=1, y=5))
    assert (call.path, call.next, call.state["x"]) == (("mid", "code", "call"), ("ask",), 1)
    assert [each.state["x"] for each in (await store.thread("t").load()).subgraphs] == [0, 1, 1]
    await thread.cancel()
    assert (await thread.load()).subgraphs == ()


@pytest.mark.parametrize("middle", [alone(INNER), runs_inner])
async def test_the_history_with_subgraphs_is_what_the_runs_events_showed(autojump_clock, store, middle):
    thread = outer(middle).thread("t", store)
    async with thread.start() as run, run.events() as events:
        await run.wait()
        await run.update({"y": 6})
        for word in "ab":
            await run.answer((await run.wait()).interrupts[0].id, word)
        await run.wait()
        live = [event async for event in events if isinstance(event, ag.Change)]
    stored = await thread.history(subgraphs=True)
    shown = [change for change in stored if not (change.path and change.node == "outside")]  # It was paused then.
    assert [(c.path, c.node, c.seq, c.diff.json_patch()) for c in shown] == [
        (c.path, c.node, c.seq, c.diff.json_patch()) for c in live
    ]
    assert [change for change in stored if not change.path] == await thread.history()
    inner = [change for change in stored if len(change.path) == 2]
    assert len(inner) >= 3 and all(a.after == b.before for a, b in pairwise(inner))
    pages = [await thread.history(since=seq, limit=1, subgraphs=True) for seq in range(4)]
    assert [change for page in pages for change in page] == stored
    assert {turn.path for turn in await thread.turns()} >= {(), inner[0].path}


@pytest.mark.parametrize("middle", [ask, alone(INNER), runs_inner])
async def test_a_fork_goes_back_to_any_question(autojump_clock, store, middle):
    thread = outer(middle).thread("t", store)
    result, asked = await thread.run(), []
    while result.interrupts:
        asked.append(result.interrupts[0])
        result = await thread.resume({asked[-1].id: "old"})
    for index, question in enumerate(asked):
        fork = await thread.fork(f"f{index}", question=question.id)
        snapshot = await fork.load()
        assert (snapshot.status, snapshot.interrupts, snapshot.state.total) == ("paused", (question,), 1)
        result = await fork.resume({question.id: "new"})
        while result.interrupts:
            result = await fork.resume({result.interrupts[0].id: "later"})
        assert result.state.log == ["old"] * index + ["new"] + ["later"] * (len(asked) - index - 1)


async def test_a_fork_at_a_question_that_is_open_or_unknown(autojump_clock, store):
    thread = outer(INNER).thread("t", store)
    (question,) = (await thread.run()).interrupts
    assert (await (await thread.fork("f", question=question.id)).load()).interrupts == (question,)
    with pytest.raises(ValueError, match="not its name"):
        await thread.fork("g", question="word")
    with pytest.raises(ValueError, match="not both"):
        await thread.fork("g", at=1, question=question.id)
