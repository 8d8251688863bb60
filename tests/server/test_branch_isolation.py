"""Isolated branches and live fields over HTTP."""

import pytest
import trio

from tests.actors.branching import app_of, signs, try_to_spend
from tests.server.support import T, run, serving, watching


def out_of_order():
    """`b` commits before `a`, and the work pauses before it is joined."""
    b_is_done = trio.Event()

    async def a(state, ctx):
        await b_is_done.wait()
        return {"log": ["a"], "text": await try_to_spend(ctx, 60)}

    async def b2(state, ctx):
        await try_to_spend(ctx, 60)
        b_is_done.set()
        await ctx.interrupt("ok")
        return {"log": [f"b2 read {','.join(state.log)}"]}

    return {"work": app_of({"a": a, "b": signs(), "b2": b2}, "b>b2")}


@pytest.fixture
async def client():
    async with serving(out_of_order()) as client:
        yield client


async def test_the_patches_of_a_stream_give_the_state_in_graph_order(client):
    async with watching(client) as watcher:
        paused = await run(client)
        assert paused["state"]["log"] == ["b", "a"]
        answers = {paused["interrupts"][0]["id"]: True}
        done = (await client.post(f"{T}/resume", json={"answers": answers, "wait": True})).json()
        await watcher.until("change", seq=4)
    assert watcher.state == done["state"] == (await client.get(T)).json()["state"]
    assert done["state"].items() >= {"log": ["a", "b", "b2 read b"], "text": "refused", "spent": 60}.items()


async def test_a_stream_gets_the_change_by_which_a_cancel_orders_the_state(client):
    async with watching(client) as watcher:
        await run(client)
        await client.post(f"{T}/cancel")
        await watcher.until("change", seq=4)
    assert watcher.state["log"] == (await client.get(T)).json()["state"]["log"] == ["a", "b"]
