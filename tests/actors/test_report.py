import gc

import pytest
import trio

import actorgraph as ag
from tests.actors.building import Tally, boom, chain, fan_out, inbox, loop, one, tick


async def test_each_turn_is_listed_with_its_times_error_and_diff(autojump_clock):
    await trio.sleep(100)
    with pytest.raises(ag.NodeError) as caught:
        await chain(tick, tick, boom).run()
    turns = caught.value.report.turns
    assert [(t.node, t.status, t.attempts, t.start, t.duration, str(t.diff)) for t in turns] == [
        ("a", "done", 1, 0, 1, "n: 0 -> 1"),
        ("b", "done", 1, 1, 1, "n: 1 -> 2"),
        ("c", "failed", 1, 2, 0, "no change"),
    ]
    assert [turn.error for turn in turns] == [None, None, caught.value.__cause__]


def tallies():
    gc.collect()
    return sum(type(thing) is Tally for thing in gc.get_objects())


async def test_a_result_holds_no_old_states():
    before = tallies()
    result = await loop(200).run()
    assert len(result.report.turns) == 200
    assert tallies() - before <= 1


async def test_skipped_errors_in_a_report_hold_no_old_states():
    graph = ag.Graph(Tally).add_node("a", one).add_node("b", boom, on_error="skip")
    graph.add_edge(ag.START, "a").add_edge("a", "b")
    app = graph.add_conditional_edges("b", lambda s: "a" if s.n < 100 else ag.END, ["a", ag.END]).compile()
    before = tallies()
    result = await app.run()
    assert sum(turn.status == "skipped" for turn in result.report.turns) == 100
    assert tallies() - before <= 2


async def test_the_report_keeps_the_newest_turns_and_counts_the_rest():
    report = (await loop(30).run(report_size=10)).report
    assert (len(report.turns), report.dropped, str(report.turns[-1].diff)) == (10, 20, "n: 29 -> 30")


async def test_cancelled_turns_do_not_push_the_failed_one_out_of_the_report():
    async def work(state, ctx):
        await (boom(state) if ctx.input == 0 else trio.sleep_forever())

    with pytest.raises(ag.NodeError) as caught:
        await fan_out(50, work).run(report_size=5)
    assert [turn.status for turn in caught.value.report.turns].count("failed") == 1


async def test_a_long_lived_run_keeps_a_bounded_report_and_flat_memory():
    counts = []
    async with inbox(one).start(keep_alive=True) as run:
        for _ in range(2):
            for _ in range(2000):
                await run.send("work")
            result = await run.wait()
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert (len(result.report.turns), result.report.dropped) == (1000, 3000)
    assert counts[1] - counts[0] < 1000
