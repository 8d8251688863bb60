import pytest
import trio

import actorgraph as ag
from tests.core.support import fan_out, node, note_input, note_inputs, ran, sketch, starts


async def test_a_turn_does_not_wait_for_a_round(autojump_clock):
    result = await sketch("START>fast>next START>slow", fast=node(delay=0.05), slow=node(delay=1)).compile().run()
    assert starts(result, "next") == [0.05]


async def test_uneven_branches_join_once(autojump_clock):
    result = await sketch("START>a>j START>b>b2>j", b2=node(delay=2), j=node(note_inputs)).compile().run()
    assert starts(result, "j") == [2]
    assert result.state.appended == [["a", "b2"]]


async def test_a_join_does_not_wait_for_a_branch_not_taken(autojump_clock):
    graph = sketch("a,b>j").add_conditional_edges(ag.START, lambda state: "a", ["a", "b"])
    assert ran(await graph.compile().run()) == ["a", "j"]


async def test_a_join_fires_when_its_last_branch_turns_away(autojump_clock):
    graph = sketch("START>a>j START>b", b=node(delay=3)).add_conditional_edges("b", lambda state: ag.END, ["j"])
    assert starts(await graph.compile().run(), "j") == [3]


async def test_a_join_waits_for_the_join_before_it(autojump_clock):
    graph = sketch("START>a>j1 START>b>b2>j1>j2 START>c>j2", b2=node(delay=1), j1=node(delay=1))
    result = await graph.compile().run()
    assert (starts(result, "j1"), starts(result, "j2")) == ([1], [2])


async def test_a_join_in_a_loop_runs_once_a_lap_with_that_laps_inputs(autojump_clock):
    async def stamp(state, ctx):
        return ag.Command(value=f"{ctx.node}{state.total}")

    graph = sketch("START>gate>a>j gate>b>b2>j", gate=node({"total": 1}), a=stamp, b2=stamp, j=node(note_inputs))
    graph.add_conditional_edges("j", lambda state: "gate" if state.total < 3 else ag.END, ["gate"])
    assert (await graph.compile().run()).state.appended == [["a1", "b21"], ["a2", "b22"], ["a3", "b23"]]


async def test_a_join_waits_for_a_branch_that_loops(autojump_clock):
    graph = sketch("START>a>j START>agent tools>agent", tools=node({"total": 1}, 1))
    graph.add_conditional_edges("agent", lambda state: "tools" if state.total < 3 else "j", ["tools", "j"])
    assert starts(await graph.compile().run(), "j") == [3]


async def test_an_agent_runs_once_after_all_its_tool_calls(autojump_clock):
    graph = sketch("START>agent tools>agent", tools=node({"total": 1}, lambda ctx: ctx.input))
    calls = [ag.Send("tools", seconds) for seconds in (1, 3, 2)]
    graph.add_conditional_edges("agent", lambda state: ag.END if state.total else calls, ["tools"])
    assert starts(await graph.compile().run(), "agent") == [0, 3]


@pytest.mark.parametrize(("after_c", "lap"), [("c2", 4), ("h", 2)])
async def test_a_hub_starts_its_branches_together_and_runs_once_a_lap(after_c, lap, autojump_clock):
    delays = {"a": node(delay=1), "b": node(delay=2), "c": node(delay=1), "c2": node(delay=3)}
    graph = sketch("START>h a,b,c2>h", h=node({"total": 1}), **delays)
    graph.add_conditional_edges("h", lambda state: ["a", "b", "c"] if state.total < 3 else ag.END, ["a", "b", "c"])
    graph.add_conditional_edges("c", lambda state: after_c, ["c2", "h"])
    result = await graph.compile().run()
    assert starts(result, "a") == starts(result, "b") == starts(result, "c") == [0, lap]
    assert starts(result, "h") == [0, lap, 2 * lap]


async def test_a_loop_with_two_heads_starts_both_and_is_joined_once(autojump_clock):
    graph = sketch("START>a,b>j", a=node(delay=1), b=node(delay=1))
    graph.add_conditional_edges("a", lambda state: "b" if trio.current_time() < 3 else ag.END, ["b"])
    graph.add_conditional_edges("b", lambda state: "a" if trio.current_time() < 3 else ag.END, ["a"])
    result = await graph.compile().run()
    assert starts(result, "a") == starts(result, "b") == [0, 1, 2]
    assert starts(result, "j") == [3]


async def test_a_crawler_reports_once_at_the_end(autojump_clock):
    async def crawl(state, ctx):
        await trio.sleep(1)
        return ag.Command(update={"gathered": [ctx.input]}, value=ctx.input)

    graph = fan_out(sketch("crawl>report", crawl=crawl), "crawl", [1])
    graph.add_conditional_edges(
        "crawl", lambda state, page: [ag.Send("crawl", 2 * page + k) for k in (0, 1) if page < 8], ["crawl"], ag.END
    )
    result = await graph.compile().run()
    assert starts(result, "report") == [4]
    assert result.state.gathered == list(range(1, 16))


async def test_a_join_ignores_a_branch_that_cannot_reach_it(autojump_clock):
    result = await sketch("START>a,b>j START>slow", a=node(delay=1), slow=node(delay=9)).compile().run()
    assert starts(result, "j") == [1]


async def test_sends_commit_as_they_finish_but_gather_in_the_order_sent(autojump_clock):
    async def work(state, ctx):
        await trio.sleep([2, 3, 1][ctx.input])
        return ag.Command(update=note_input(state, ctx), value=ctx.input)

    async def join(state, ctx):
        return ag.Command(value=ctx.inputs)

    async with fan_out(sketch("work>j", work=work, j=join), "work", range(3)).compile().stream() as changes:
        seen = [(trio.current_time(), after.gathered) async for name, _, after in changes if name == "work"]
    assert seen == [(1, [2]), (2, [0, 2]), (3, [0, 1, 2])]
    assert (changes.result.value, changes.result.state.appended) == ([0, 1, 2], [2, 0, 1])


async def test_a_send_and_an_edge_to_one_node_are_two_turns(autojump_clock):
    graph = fan_out(sketch("START>a>b", b=node(note_input)), "b", ["sent"], "a")
    assert (await graph.compile().run()).state.gathered == ["a", "sent"]


async def test_each_moves_every_item_on_without_waiting_for_the_others(autojump_clock):
    async def fetch(state, ctx):
        await trio.sleep(ctx.input)
        return ag.Command(value=ctx.input)

    graph = sketch("fetch>parse>j", fetch=fetch, parse=node(note_input), options={"parse": {"join": "each"}})
    result = await fan_out(graph, "fetch", [3, 1, 2]).compile().run()
    assert (starts(result, "parse"), starts(result, "j")) == ([1, 2, 3], [3])
    assert result.state.gathered == [3, 1, 2]


@pytest.mark.parametrize(("join", "expected"), [("all", [3]), ("each", [1, 2, 3])])
async def test_a_side_branch_runs_after_the_loop_or_on_each_lap(join, expected, autojump_clock):
    graph = sketch("START>step>side", step=node({"total": 1}, 1), options={"side": {"join": join}})
    graph.add_conditional_edges("step", lambda state: "step" if state.total < 3 else ag.END, ["step"])
    assert starts(await graph.compile().run(), "side") == expected


async def test_a_node_after_sends_waits_for_all_of_them_and_for_the_edge(autojump_clock):
    graph = sketch("START>work>after", work=node(delay=lambda ctx: ctx.input or 1))
    assert starts(await fan_out(graph, "work", [2, 3]).compile().run(), "after") == [3]


async def test_a_join_waits_for_turns_queued_behind_a_concurrency_limit(autojump_clock):
    graph = sketch("work>j", work=node(delay=1), options={"work": {"concurrency": 2}})
    assert starts(await fan_out(graph, "work", range(6)).compile().run(), "j") == [3]


async def test_a_turn_reads_the_newest_state_when_it_starts(autojump_clock):
    reader = node(lambda state, ctx: {"other": state.count}, 5)
    graph = sketch("START>a>read START>b", a=node(delay=2), b=node({"count": 7}, 1), read=reader)
    assert (await graph.compile().run()).state.other == 7


async def test_input_with_several_arrivals_points_to_inputs_and_each(autojump_clock):
    with pytest.raises(ag.NodeError, match=r'ctx\.inputs.*join="each"'):
        await sketch("START>a,b>j", j=node(note_input)).compile().run()
