"""Work is counted in function calls, and memory in live objects, so that no test depends on the clock."""

import gc
import sys

import pytest
import trio

import actorgraph as ag
from tests.core.support import fan_out, node, sketch


def own_keys(size):
    graph = sketch("START>gate work>gate", graph=ag.Graph(), work=node(lambda s, ctx: {f"k{ctx.input}": s["lap"]}),
                   gate=node(lambda s, ctx: {"lap": s.get("lap", 0) + 1}))  # fmt: skip
    sends = [ag.Send("work", index) for index in range(size // 3)]
    return graph.add_conditional_edges("gate", lambda state: sends if state["lap"] <= 3 else ag.END, ["work"])


def fork_join_laps(size):
    graph = sketch("START>h a,b>h", h=node({"total": 3}), a=node({"count": 1}), b=node({"other": 1}))
    return graph.add_conditional_edges("h", lambda state: ["a", "b"] if state.total < size else ag.END, ["a", "b"])


async def visit(state, ctx):
    await trio.sleep(ctx.input * 7 % 5)
    return ag.Command(update={"gathered": [ctx.input], "flat": {(ctx.node, ctx.input): 1}}, value=ctx.input)


def crawler(size):
    def links(state, page):
        return [ag.Send("visit", link) for link in (2 * page, 2 * page + 1) if link < size]

    graph = fan_out(sketch("visit>report", visit=visit), "visit", [1])
    return graph.add_conditional_edges("visit", links, ["visit"], ag.END)


def pipeline(size):
    return fan_out(sketch("a>b>j", a=visit, b=visit, options={"b": {"join": "each"}}), "a", range(size // 2))


def joins_waiting_on_many_laps(size):
    graph = sketch("START>page>j", page=node({"total": 2}), j=node(delay=1), options={"j": {"destinations": ["page"]}})
    return graph.add_conditional_edges("page", lambda s: ag.Send("page") if s.total < size else ag.END, ["page"])


def parallel_diamonds(size):
    return sketch(" ".join(f"START>a{i},b{i}>j{i}" for i in range(size // 3)))


def serial_diamonds(size):
    return sketch("START>" + ">".join(f"a{i},b{i}>j{i}" for i in range(size // 3)))


def wide_hub(size):
    spokes = [f"s{i}" for i in range(size // 2)]
    graph = sketch(f"START>h {','.join(spokes)}>h", h=node({"total": 1}))
    return graph.add_conditional_edges("h", lambda state: spokes if state.total < 3 else ag.END, spokes)


async def calls_to_run(graph):
    calls = 0

    def count(frame, event, arg):
        nonlocal calls
        calls += event == "call"

    sys.setprofile(count)
    try:
        assert (await graph.compile().run()).status == "done"
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(
    "shape",
    [own_keys, fork_join_laps, crawler, pipeline, joins_waiting_on_many_laps, parallel_diamonds, serial_diamonds,
     wide_hub],
)  # fmt: skip
async def test_ten_times_the_turns_take_about_ten_times_the_work(shape, autojump_clock):
    await shape(12).compile().run()
    assert await calls_to_run(shape(1500)) < 14 * await calls_to_run(shape(150))


async def test_ten_thousand_branches_write_their_own_keys_for_three_laps():
    assert (await own_keys(30_000).compile().run()).state == {"lap": 4, **{f"k{i}": 3 for i in range(10_000)}}


async def test_twenty_thousand_messages_each_alert_once_in_flat_memory():
    nodes = {"detect": node(lambda state, ctx: {"count": ctx.input}), "alert": node({"total": 1})}
    app = sketch("detect>alert", options={"detect": {"inbox": True}}, **nodes).compile()
    alive = []
    async with app.start(keep_alive=True, max_steps=2) as run:
        for number in range(1, 20_001):
            await run.send("detect", number)
            if number in (5_000, 20_000):
                gc.collect()
                alive.append(len(gc.get_objects()))
    assert (run.state.count, run.state.total) == (20_000, 20_000)
    assert alive[1] - alive[0] < 1_000
