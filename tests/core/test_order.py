"""Graph order, epochs and limits."""

import pytest
import trio

import actorgraph as ag
from tests.core.support import fan_out, node, note_input, note_inputs, ran, sketch, starts


def named(delay=0):
    return node(lambda state, ctx: {"gathered": [ctx.node]}, delay)


def loop(laps):
    graph = sketch("START>a", a=node({"total": 1}))
    return graph.add_conditional_edges("a", lambda state: "a" if state.total < laps else ag.END, ["a"]).compile()


@pytest.mark.parametrize("delays", [(1, 2), (2, 1)])
async def test_gather_sorts_by_depth_then_by_the_order_nodes_were_added(delays, autojump_clock):
    graph = sketch("deep b a START>a>deep START>b", deep=named(), a=named(delays[0]), b=named(delays[1]))
    assert (await graph.compile().run({"gathered": ["input"]})).state.gathered == ["input", "b", "a", "deep"]


async def test_nested_sends_sort_by_their_senders(autojump_clock):
    async def outer(state, ctx):
        await trio.sleep(3 - ctx.input)
        return ag.Command(goto=[ag.Send("inner", (ctx.input, k)) for k in range(2)])

    inner = node(note_input, lambda ctx: 2 - ctx.input[1])
    graph = sketch("outer inner", outer=outer, inner=inner, options={"outer": {"destinations": ["inner"]}})
    result = await fan_out(graph, "outer", range(3)).compile().run()
    assert result.state.gathered == [(i, k) for i in range(3) for k in range(2)]


@pytest.mark.parametrize("width", [1, 3])
async def test_long_chains_of_sends_keep_their_order(width, autojump_clock):
    async def link(state, ctx):
        if ctx.input < width:
            await trio.sleep(width - ctx.input)
        after = ag.Send("link", ctx.input + width) if ctx.input < 1499 * width else ag.END
        return ag.Command(update={"gathered": [ctx.input]}, goto=after)

    graph = sketch("link", link=link, options={"link": {"destinations": ["link"]}})
    assert (await fan_out(graph, "link", range(width)).compile().run()).state.gathered == list(range(1500 * width))


async def test_overwrite_seals_the_items_before_it(autojump_clock):
    reset = node({"gathered": ag.overwrite(["reset"])}, 2)
    graph = sketch("START>a,b,reset,c", a=named(4), b=named(3), reset=reset, c=named(1))
    assert (await graph.compile().run()).state.gathered == ["reset", "a", "b"]


async def test_an_outside_update_seals_the_items_before_it(autojump_clock):
    async with sketch("START>a,b,c", a=named(4), b=named(3), c=named(1)).compile().start() as run:
        await trio.sleep(2)
        await run.update({"gathered": ["outside"]})
    assert run.state.gathered == ["c", "outside", "a", "b"]


async def test_messages_gather_in_the_order_sent(autojump_clock):
    graph = sketch("a", a=node(note_input, lambda ctx: ctx.input), options={"a": {"inbox": True}})
    async with graph.compile().start(keep_alive=True) as run:
        for seconds in (3, 1, 2):
            await run.send("a", seconds)
    assert (run.state.gathered, run.state.appended) == ([3, 1, 2], [1, 2, 3])


async def test_a_join_keeps_epochs_apart(autojump_clock):
    async def relay(state, ctx):
        await trio.sleep(ctx.input if ctx.node == "slow" else 0)
        return ag.Command(value=ctx.input)

    nodes = {"door": relay, "fast": relay, "slow": relay, "j": node(note_inputs)}
    app = sketch("door>fast,slow>j", options={"door": {"inbox": True}}, **nodes).compile()
    async with app.start(keep_alive=True) as run:
        await run.send("door", 5)
        await run.send("door", 1)
        result = await run.wait()
    assert (result.state.appended, starts(result, "j")) == ([[1, 1], [5, 5]], [1, 5])


async def test_a_loop_that_never_ends_stops_with_the_state_so_far(autojump_clock):
    with pytest.raises(ag.StepLimitError, match="max_steps") as caught:
        await loop(float("inf")).run()
    assert (caught.value.node, caught.value.state.total) == ("a", 10_000)


async def test_max_steps_is_the_longest_chain_allowed(autojump_clock):
    assert (await loop(5).run(max_steps=5)).status == "done"
    with pytest.raises(ag.StepLimitError):
        await loop(6).run(max_steps=5)


async def test_max_steps_does_not_bound_width(autojump_clock):
    assert len(ran(await fan_out(sketch("work>j"), "work", range(50)).compile().run(max_steps=2))) == 51


async def test_max_pending_refuses_a_fan_out_before_any_of_it_starts(autojump_clock):
    app = fan_out(sketch("START>a work>j", a=node({"count": 1})), "work", range(10), "a").compile()
    assert (await app.run(max_pending=10)).status == "done"
    with pytest.raises(ag.StepLimitError, match="max_pending") as caught:
        await app.run(max_pending=9)
    assert (caught.value.node, caught.value.state.count, ran(caught.value)) == ("a", 0, ["a"])


async def test_max_pending_stops_sends_that_multiply(autojump_clock):
    graph = fan_out(sketch("START>a"), "a", range(2), "a")
    with pytest.raises(ag.StepLimitError, match="max_pending"):
        await graph.compile().run(max_pending=100)
