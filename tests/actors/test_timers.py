"""`ctx.sleep` and `wake=True`, with no thread."""

from datetime import UTC, datetime, timedelta

import pytest
import trio

import actorgraph as ag
from tests.actors.support import alone, build, failure, fan_out, writes

DAY = 86_400


def sleeps(when, **update):
    async def node(state, ctx):
        await ctx.sleep("nap", when)
        return {"log": [f"{ctx.node}@{trio.current_time():g}"], **update}

    return node


@pytest.mark.parametrize("when", [3 * DAY, timedelta(days=3)])
async def test_a_run_with_no_thread_waits_for_its_timers(when, autojump_clock):
    result = await alone(sleeps(when)).run()
    assert (result.status, result.state.log, result.due) == ("done", [f"n@{3 * DAY}"], None)
    assert [turn.status for turn in result.report.turns] == ["paused", "done"]


async def test_a_sleep_can_end_at_a_date(autojump_clock):
    await alone(sleeps(datetime.now(UTC) + timedelta(days=2))).run()
    assert round(trio.current_time() / DAY, 2) == 2


async def test_the_turn_starts_again_and_each_deadline_is_fixed_at_its_first_call(autojump_clock):
    starts, effects = [], []

    async def node(state, ctx):
        starts.append(trio.current_time())
        await ctx.once("mail", lambda: effects.append(1))
        await ctx.sleep("nap", 10 * len(starts))
        await ctx.sleep("nap", 5)

    await alone(node).run()
    assert (starts, effects) == ([0, 10, 15], [1])


async def test_a_time_that_has_passed_does_not_end_the_turn_now_or_later(autojump_clock):
    waits = iter([0, 100])

    async def node(state, ctx):
        await ctx.sleep("first", next(waits))
        await ctx.sleep("second", 1)

    assert len((await alone(node).run()).report.turns) == 2
    assert trio.current_time() == 1


async def test_other_branches_go_on_and_timers_wake_in_order(autojump_clock):
    app = build({"late": sleeps(20), "soon": sleeps(10), "busy": writes(15, log=["busy"])}).compile()
    assert (await app.run()).state.log == ["soon@10", "busy", "late@20"]


async def test_a_sleeping_turn_frees_its_nodes_concurrency_and_is_outside_its_timeout(autojump_clock):
    result = await fan_out(sleeps(50), range(3), concurrency=1, timeout=1).compile().run()
    assert result.state.log == ["n@50"] * 3


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_sleep_in_a_subgraph_keeps_its_deadline_across_a_retry(depth, autojump_clock):
    failures = [ValueError("once")]

    async def flaky(state):
        await trio.sleep(4)
        if failures:
            raise failures.pop()

    app = build({"nap": sleeps(10), "flaky": flaky}).compile()
    for _ in range(depth):
        app = alone(app, retry=ag.Retry(delay=0))
    assert (await app.run()).state.log == ["nap@10"]


async def test_a_def_node_sleeps(autojump_clock):
    def node(state, ctx):
        ctx.sync.sleep("nap", DAY)
        return {"x": 1}

    assert (await alone(node).run()).state.x == 1
    assert trio.current_time() == DAY


async def test_a_sleep_is_no_question_and_no_resume_ends_it(autojump_clock):
    async def asks(state, ctx):
        await ctx.interrupt("ok")

    async with build({"nap": sleeps(100), "asks": asks}).compile().start() as run:
        paused = await run.wait()
        assert [question.name for question in paused.interrupts] == ["ok"]
        assert (paused.due is not None, run.statistics().paused) == (True, 2)
        await run.resume({paused.interrupts[0].id: True})
        await run.resume()
        assert (await run.wait()).state.log == ["nap@100"]


async def test_cancel_ends_a_sleep_and_a_lost_race_does_too(autojump_clock):
    async with alone(sleeps(DAY)).start() as run:
        await trio.sleep(1)
        run.cancel()
        assert (await run.wait()).status == "cancelled"
    race = build({"slow": sleeps(DAY), "quick": writes(2), "j": (writes(), {"join": "first"})}, "slow>j quick>j")
    assert (await race.compile().run()).state.log == []
    assert trio.current_time() == 3


async def escalates(state, ctx):
    try:
        return {"log": [await ctx.interrupt("approve", expires=60, wake=True)]}
    except ag.Expired:
        return {"log": [f"escalated@{trio.current_time():g}"]}


@pytest.mark.parametrize("nested", [False, True])
async def test_a_question_with_wake_expires_with_no_call_from_outside(nested, autojump_clock):
    app = alone(alone(escalates)) if nested else alone(escalates)
    assert (await app.run()).state.log == ["escalated@60"]


async def test_a_question_with_wake_can_be_answered_first(autojump_clock):
    async with alone(escalates).start() as run:
        await run.answer((await run.wait()).interrupts[0].id, "yes")
    assert ((await run.wait()).state.log, trio.current_time()) == (["yes"], 0)


async def test_a_paused_run_that_is_still_held_wakes_by_itself(autojump_clock):
    async with alone(escalates).start() as run:
        assert (await run.wait()).status == "paused"
        await trio.sleep(61)
        assert (await run.wait()).state.log == ["escalated@60"]


@pytest.mark.parametrize("when", [None, "soon", True, float("nan"), float("inf"), datetime(2030, 1, 1), 1e15, 10**400])
async def test_a_bad_time_is_refused_at_the_call(when):
    error = await failure(alone(sleeps(when)))
    assert isinstance(error.__cause__, TypeError | ValueError) and "when " in str(error)


async def test_wake_needs_an_expiry():
    async def node(state, ctx):
        await ctx.interrupt("approve", wake=True)

    assert "give expires=" in str(await failure(alone(node)))


async def test_steps_left_counts_down_to_the_limit():
    async def node(state, ctx):
        return {"items": [ctx.steps_left]}

    app = build({"a": node, "b": node, "c": node}, "a>b b>c").compile()
    assert (await app.run(max_steps=3)).state.items == [2, 1, 0]


async def test_an_expiry_that_wakes_must_be_a_date():
    async def node(state, ctx):
        await ctx.interrupt("approve", expires=1e15, wake=True)

    assert "expires is in the year 9999" in str(await failure(alone(node)))
