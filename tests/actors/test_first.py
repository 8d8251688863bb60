import pytest
import trio

import actorgraph as ag
from tests.actors.support import Log, alone, build, fails, failure, fan_out, gives, hangs, statuses, writes


async def winner(state, ctx):
    return {"log": [f"won: {ctx.input}"]}


FIRST = (winner, {"join": "first"})


async def test_the_first_arrival_fires_and_the_losers_are_cancelled(autojump_clock):
    nodes = {"fast": gives("fast", 1), "b": gives("b"), "b2": gives("b2", 9), "j": FIRST}
    result = await build(nodes, "fast>j b>b2 b2>j").compile().run()
    assert (result.state.log, trio.current_time()) == (["b", "fast", "won: fast"], 1)
    assert statuses(result.report)["b2"] == "cancelled"


async def test_of_arrivals_at_the_same_moment_only_one_commits(autojump_clock):
    result = await build({"a": writes(1, x=1), "b": writes(1, x=2), "j": FIRST}, "a>j b>j").compile().run()
    assert sorted(turn.status for turn in result.report.turns) == ["cancelled", "done", "done"]


async def test_an_unrelated_branch_is_left_alone(autojump_clock):
    nodes = {"a": gives("a", 1), "b": hangs, "other": gives("other", 5), "j": FIRST}
    assert (await build(nodes, "a>j b>j").compile().run()).state.log == ["a", "won: a", "other"]


@pytest.mark.parametrize(("concurrency", "won"), [(None, 1), (2, 2)])
async def test_sends_race_each_other_and_queued_ones_never_start(concurrency, won, autojump_clock):
    started = []

    async def mirror(state, ctx):
        started.append(ctx.input)
        await trio.sleep(ctx.input)
        return ag.Command(update={"total": 1}, value=ctx.input)

    graph = fan_out(mirror, [3, 2, 1, 4], concurrency=concurrency).add_node("j", winner, join="first")
    state = (await graph.add_edge("n", "j").compile().run()).state
    assert (state.log, state.total, len(started)) == ([f"won: {won}"], 1, concurrency or 4)


async def test_each_lap_of_a_loop_has_its_own_race(autojump_clock):
    def racer(name, parity):
        async def node(state):
            await trio.sleep(1 if state.total % 2 == parity else 9)
            return ag.Command(value=name)

        return node

    nodes = {"gate": writes(total=1), "a": racer("a", 1), "b": racer("b", 0), "j": FIRST}
    graph = build(nodes, "gate>a gate>b a>j b>j")
    graph.add_conditional_edges("j", lambda state: "gate" if state.total < 3 else ag.END, ["gate"])
    assert (await graph.compile().run()).state.log == ["won: a", "won: b", "won: a"]
    assert trio.current_time() == 3


async def test_a_branch_that_loops_is_cancelled(autojump_clock):
    graph = build({"deadline": gives("deadline", 3.5), "poll": writes(1, total=1), "j": FIRST}, "deadline>j")
    graph.add_conditional_edges("poll", lambda state: "poll", ["poll", "j"])
    state = (await graph.compile().run()).state
    assert (state.total, state.log[-1]) == (3, "won: deadline")


async def test_a_losing_subgraph_hands_nothing_back(autojump_clock):
    slow = build({"early": writes(x=1), "late": alone(hangs)}, "early>late").compile()
    nodes = {"slow": slow, "fast": alone(gives("fast", 1)), "j": FIRST}
    result = await build(nodes, "slow>j fast>j").compile().run()
    assert (result.state.x, result.state.log) == (0, ["fast", "won: fast"])
    assert statuses(result.report)["slow/late/n"] == "cancelled"


async def test_a_losers_question_and_retries_are_void(autojump_clock):
    async def ask(state, ctx):
        await ctx.interrupt("ok?")

    nodes = {"ask": ask, "flaky": (fails(OSError()), {"retry": ag.Retry(delay=9)}), "a": gives("a", 1), "j": FIRST}
    result = await build(nodes, "ask>j flaky>j a>j").compile().run()
    assert (result.status, result.interrupts, trio.current_time()) == ("done", (), 1)


async def test_a_racer_that_fails_first_fails_the_run(autojump_clock):
    graph = build({"a": fails(OSError()), "b": gives("b", 1), "j": FIRST}, "a>j b>j")
    assert (await failure(graph.compile())).node == "a"


async def test_a_handler_lets_a_failed_racer_drop_out(autojump_clock):
    racer = (fails(OSError()), {"on_error": lambda state, error: ag.Command(goto=ag.END)})
    graph = build({"a": racer, "b": gives("b", 1), "j": FIRST}, "a>j b>j")
    assert (await graph.compile().run()).state.log == ["b", "won: b"]


async def test_outside_messages_race_apart(autojump_clock):
    async def echo(state, ctx):
        await trio.sleep(ctx.input)
        return ag.Command(value=ctx.input)

    graph = ag.Graph(Log).add_node("in", echo, inbox=True).add_node("j", winner, join="first")
    graph.add_node("a", echo).add_node("b", hangs).add_edge("in", "a").add_edge("in", "b").add_edge(["a", "b"], "j")
    async with graph.compile().start(keep_alive=True) as run:
        await run.send("in", 3)
        await run.send("in", 2)
    assert run.state.log == ["won: 2", "won: 3"]


def test_compile_refuses_a_racer_that_also_leads_elsewhere():
    graph = build({"a": hangs, "b": hangs, "audit": hangs, "j": FIRST}, "a>j b>j b>audit")
    with pytest.raises(ag.GraphError, match="'b' also leads to 'audit'"):
        graph.compile()
