"""Stores that were written in format version 1 keep opening. They are never made again."""

import shutil
from pathlib import Path

import pytest

import actorgraph as ag
from tests.threads.support import Log, answering, build, chain, says

FIXTURES = Path(__file__).parent / "fixtures" / "v1"


def app(calls):
    """In the fixtures, j holds the arrival of a while the subgraph waits for an answer."""

    async def a(state):
        calls.append("a")
        return ag.Command(update={"log": ["a"], "n": 1}, value=("from", "a"))

    async def ask(state, ctx):
        await ctx.once("quote", calls.append, "quote")
        return ag.Command(value=await ctx.interrupt("approve", {"sum": 10}, expect=bool))

    async def j(state, ctx):
        return {"log": [f"j {ctx.inputs}"]}

    return build({"sub": chain(x=says("x", 0, calls), ask=ask), "a": a, "j": j}, ">sub >a sub>j a>j", name="fixture")


@pytest.mark.parametrize("url", ["sqlite:///{}/store.db", "file://{}/files"])
@pytest.mark.parametrize("id", ["entries", "snapshot"])
async def test_a_paused_thread_with_a_half_full_join_opens_and_resumes(url, id, tmp_path):
    calls = []
    async with ag.open_store(url.format(shutil.copytree(FIXTURES, tmp_path / "v1"))) as store:
        thread = app(calls).thread(id, store)
        snapshot = await thread.load()
        assert (snapshot.status, snapshot.metadata, snapshot.next) == ("paused", {"tenant": "x"}, ("sub",))
        assert snapshot.state == Log(log=["in", "a"], n=1, text="stored")
        result = await thread.resume(answering(snapshot))
        assert result.state.log == ["in", "x", "a", "j [True, ('from', 'a')]"]
        assert (result.status, calls, (await thread.load()).state) == ("done", [], result.state)
