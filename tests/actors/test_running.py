import pytest
import trio

import actorgraph as ag
from tests.actors.building import Tally, chain, drain, fan_out, forever, live_tasks, loop, one, parallel, tick


async def test_run_gives_state_status_value_and_report():
    async def last(state):
        return ag.Command(update={"n": 1}, value="answer")

    result = await chain(one, last).run({"n": 10})
    assert (result.state, result.status, result.value, result.interrupts) == (Tally(n=12), "done", "answer", ())
    assert [turn.node for turn in result.report.turns] == ["a", "b"]


async def test_metadata_is_a_read_only_copy_and_deps_pass_as_they_are():
    deps, metadata = object(), {"tenant": ["t"]}

    async def node(state, ctx):
        metadata["tenant"].append("later")
        assert (ctx.deps, ctx.metadata, ctx.node, ctx.thread_id) == (deps, {"tenant": ["t"]}, "a", None)
        with pytest.raises(TypeError):
            ctx.metadata["tenant"] = "other"

    assert (await chain(node).run(metadata=metadata, deps=deps)).status == "done"


async def test_one_app_serves_concurrent_runs(autojump_clock):
    app, totals = chain(tick, tick), {}

    async def run(n):
        totals[n] = (await app.run({"n": n})).state.n

    async with trio.open_nursery() as nursery:
        for n in range(50):
            nursery.start_soon(run, n)
    assert totals == {n: n + 2 for n in range(50)}
    assert trio.current_time() == 2


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [({"max_step": 3}, TypeError, "max_steps"), ({"max_steps": 0}, ValueError, "at least 1"),
     ({"metadata": [1]}, TypeError, "mapping")],
)  # fmt: skip
async def test_a_bad_option_is_refused_by_name(options, error, text):
    with pytest.raises(error, match=text):
        await chain(one).run(**options)


async def test_bad_input_is_refused_before_the_block_begins():
    for enter in (chain(one).stream, chain(one).start):
        with pytest.raises(ag.ValidationError, match="Did you mean 'items'"):
            async with enter({"itmes": []}):
                pytest.fail("the block began")


async def test_a_stream_gives_one_change_per_commit_in_an_unbroken_chain():
    async def nothing(state):
        return None

    async with chain(one, nothing, one).stream({"n": 5}) as changes:
        seen = [change async for change in changes]
    assert [(node, before.n, after.n) for node, before, after in seen] == [("a", 5, 6), ("b", 6, 6), ("c", 6, 7)]
    assert [(change.seq, change.update) for change in seen] == [(1, {"n": 1}), (2, {}), (3, {"n": 1})]
    assert [str(change.diff) for change in seen] == ["n: 5 -> 6", "no change", "n: 6 -> 7"]
    assert seen[1].before is seen[0].after
    assert (changes.result.status, changes.result.state) == ("done", seen[-1].after)


async def test_a_change_arrives_when_it_is_committed(autojump_clock):
    async with chain(tick, tick).stream() as changes:
        assert [trio.current_time() async for _ in changes] == [1, 2]


@pytest.mark.parametrize("app", [loop(3000), fan_out(3000)], ids=["loop", "fan-out"])
async def test_a_stream_loses_nothing_for_a_slow_reader(app, autojump_clock):
    seqs = []
    async with app.stream() as changes:
        async for change in changes:
            seqs.append(change.seq)
            await trio.sleep(60)
    assert seqs == list(range(1, 3001))


async def test_a_stream_has_no_result_until_it_is_over(autojump_clock):
    async with chain(tick).stream() as changes:
        with pytest.raises(RuntimeError, match="no result yet"):
            _ = changes.result
        assert len([change async for change in changes]) == 1
        assert changes.result.state.n == 1


async def test_leaving_a_stream_early_cancels_the_run():
    async with chain(one, forever).stream() as changes:
        async for _ in changes:
            break
    assert (changes.result.status, changes.result.state.n) == ("cancelled", 1)


async def test_a_stream_that_is_never_read_cancels_the_run():
    async with loop(5000).stream() as changes:
        pass
    assert changes.result.status == "cancelled"


async def test_leaving_start_waits_for_the_work_in_hand(autojump_clock):
    async with chain(tick, tick, tick).start() as run:
        await trio.sleep(1.5)
        assert run.state.n == 1
    assert (run.state.n, (await run.wait()).status) == (3, "done")


async def test_every_waiter_gets_the_result_and_giving_up_does_not_cancel(autojump_clock):
    results = []

    async def wait():
        results.append(await run.wait())

    async with chain(tick).start() as run, trio.open_nursery() as nursery:
        nursery.start_soon(wait)
        nursery.start_soon(wait)
        with trio.move_on_after(0.5):
            await run.wait()
    assert [result.state.n for result in results] == [1, 1]


async def test_statistics_count_running_queued_and_joining_turns(autojump_clock):
    graph = ag.Graph(Tally).add_node("work", tick, concurrency=2).add_node("join", one).add_edge("work", "join")
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("work", i) for i in range(7)], ["work"])
    async with graph.compile().start() as run, run.subscribe():
        await trio.sleep(1.5)
        now = run.statistics()
    assert (now.seq, now.running, now.queued, now.joining, now.finished, now.subscribers) == (2, 2, 3, 1, 2, 1)
    assert now.mailboxes["work"] == 3
    end = run.statistics()
    assert (end.running, end.queued, end.joining, end.finished, end.subscribers) == (0, 0, 0, 8, 0)


async def test_no_task_is_left_when_a_call_returns():
    app, before = parallel(a=one, b=one), live_tasks()
    await app.run()
    assert live_tasks() == before
    async with app.stream() as changes:
        await anext(changes)
    assert live_tasks() == before
    async with app.start(keep_alive=True) as run:
        await run.wait()
    assert live_tasks() == before


async def ask(state, ctx):
    return {"last": await ctx.interrupt("ok?")}


async def test_a_run_that_pauses_inside_start_stays_answerable():
    async with chain(ask, one).start() as run:
        paused = await run.wait()
        assert (paused.status, run.statistics().paused) == ("paused", 1)
        await run.answer(paused.interrupts[0].id, "yes")
        assert (await run.wait()).state == Tally(n=1, last="yes")


async def test_a_pause_is_announced_once_whatever_happens_before_the_block_ends():
    async with chain(ask).start() as run:
        await run.wait()
        await run.update({"n": 1})
    result = await run.wait()
    assert (result.status, result.state.n) == ("paused", 1)
    assert [e.status for e in await drain(run.events(since=0)) if isinstance(e, ag.RunFinished)] == ["paused"]
    with pytest.raises(ag.RunEnded):
        await run.answer(result.interrupts[0].id, "late")
