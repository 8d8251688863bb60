"""`join=ag.Quorum(n, within=)`."""

import pytest
import trio

import actorgraph as ag
from tests.actors.support import Log, alone, build, gives, hangs, writes

pytestmark = pytest.mark.parametrize("isolation", ["shared", "branch"])


async def decide(state, ctx):
    return {"items": [(ctx.inputs, trio.current_time())]}


async def drops_out(state):
    await trio.sleep(7)
    return ag.Command(goto=ag.END)


def panel(isolation, *specialists, quorum=ag.Quorum(2, within=30)):  # noqa: B008
    nodes = {"intake": writes(100, x=1), **{f"s{index}": node for index, node in enumerate(specialists)}}
    edges = " ".join(f"intake>s{index} s{index}>decide" for index in range(len(specialists)))
    return build({**nodes, "decide": (decide, {"join": quorum})}, edges, isolation=isolation).compile()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("specialists", "inputs", "after"),
    [
        ([gives("a", 9), gives("b", 5), hangs], ["a", "b"], 9),
        ([hangs, gives("b", 5), hangs], ["b"], 30),
        ([hangs, hangs, hangs], [], 30),
        ([drops_out, gives("b", 5), drops_out], ["b"], 7),
        ([drops_out, drops_out], [], 7),
        ([hangs], [], 30),
        ([gives("a", 3)], ["a"], 3),
    ],
)
async def test_it_fires_with_enough_arrivals_or_no_more_time_or_no_more_to_come(
    isolation, nested, specialists, inputs, after, autojump_clock
):
    app = panel(isolation, *specialists)
    result = await (alone(app) if nested else app).run()
    assert result.state.items == [(inputs, 100 + after)]
    assert trio.current_time() == 100 + after


@pytest.mark.parametrize("nested", [False, True])
async def test_its_time_runs_while_the_racers_wait_for_answers(isolation, nested, autojump_clock):
    async def asks(state, ctx):
        return ag.Command(value=await ctx.interrupt("opinion"))

    app = panel(isolation, asks, asks, asks)
    async with (alone(app) if nested else app).start() as run:
        await run.answer((await run.wait()).interrupts[2].id, "c")
        await trio.sleep(60)
        result = await run.wait()
    assert (result.status, result.interrupts, result.state.items) == ("done", (), [(["c"], 130)])


async def test_it_takes_the_first_of_many_sends_in_graph_order(isolation, autojump_clock):
    async def vote(state, ctx):
        await trio.sleep(ctx.input)
        return ag.Command(value=ctx.input)

    graph = ag.Graph(Log, isolation=isolation).add_node("vote", vote).add_node("decide", decide, join=ag.Quorum(3))
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("vote", n) for n in (50, 3, 40, 1, 2)], ["vote"])
    assert (await graph.add_edge("vote", "decide").compile().run()).state.items == [([3, 1, 2], 3)]


async def test_each_lap_has_its_own_race_and_its_own_time(isolation, autojump_clock):
    async def sometimes(state):
        await trio.sleep(1 if len(state.items) == 1 else 1000)
        return ag.Command(value="a")

    nodes = {"head": writes(), "a": sometimes, "b": hangs, "decide": (decide, {"join": ag.Quorum(1, within=10)})}
    graph = build(nodes, "head>a head>b a>decide b>decide", isolation=isolation)
    graph.add_conditional_edges("decide", lambda state: "head" if len(state.items) < 3 else ag.END, ["head"])
    assert (await graph.compile().run()).state.items == [([], 10), (["a"], 11), ([], 21)]


async def test_with_no_arrival_it_still_follows_the_work_before_the_race(isolation, autojump_clock):
    async def after(state, ctx):
        with pytest.raises(ValueError, match="had no arrival"):
            _ = ctx.input
        return {"x": state.x + 1}

    nodes = {"side": writes(y=1), "intake": writes(x=1), "a": drops_out, "b": hangs}
    nodes["after"] = (after, {"join": ag.Quorum(1, within=30)})
    app = build(nodes, "intake>a intake>b a>after b>after", isolation=isolation).compile()
    assert (await app.run()).state.x == 2


async def test_it_reads_only_the_branches_that_it_took_if_they_are_isolated(isolation, autojump_clock):
    async def reads(state):
        return {"items": [list(state.log)]}

    nodes = {"a": gives("a", 1), "a2": hangs, "b": gives("b", 2), "j": (reads, {"join": ag.Quorum(2, within=5)})}
    result = await build(nodes, "a>a2 a2>j b>j", isolation=isolation).compile().run()
    assert (result.state.items, result.state.log) == ([["b"] if isolation == "branch" else ["a", "b"]], ["a", "b"])


async def test_it_does_not_fire_if_its_race_never_begins(isolation, autojump_clock):
    nodes = {"intake": drops_out, "a": hangs, "b": hangs, "decide": (decide, {"join": ag.Quorum(1, within=3)})}
    app = build(nodes, "intake>a intake>b a>decide b>decide", isolation=isolation).compile()
    assert (await app.run()).state.items == []


@pytest.mark.parametrize("quorum", [ag.Quorum(0), ag.Quorum(1.5), ag.Quorum(2, within=0), ag.Quorum(2, within="soon")])
def test_a_bad_quorum_is_refused(isolation, quorum):
    with pytest.raises(ag.GraphError, match=r"has join with (n|within)="):
        panel(isolation, hangs, hangs, quorum=quorum)
