"""Timers, signals, quorums and `on_cancel` on a stored thread."""

import pytest
import trio

import actorgraph as ag
from tests.actors.support import alone, build, gives, writes
from tests.actors.test_on_cancel import keep_words, speaks
from tests.actors.test_signals import receives
from tests.actors.test_timers import DAY, escalates, sleeps

pytestmark = pytest.mark.usefixtures("either_way")


def nest(app, depth):
    return nest(alone(app), depth - 1) if depth else app


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_sleeping_thread_pauses_and_only_its_time_wakes_it(autojump_clock, store, depth):
    thread = nest(alone(sleeps(3 * DAY)), depth).thread("t", store)
    paused = await thread.run()
    snapshot, (info,) = await thread.load(), await store.threads()
    assert (paused.status, paused.interrupts, snapshot.status) == ("paused", (), "paused")
    assert paused.due == snapshot.due == info.due == snapshot.waits[0].due
    assert [(wait.path, wait.node, wait.name) for wait in snapshot.waits] == [(("n",) * depth, "n", "nap")]

    await trio.sleep(DAY)
    await thread.update({"x": 1})
    assert (await thread.load()).due == paused.due
    early = await thread.resume()
    assert (early.status, early.due, early.report.turns) == ("paused", paused.due, ())

    await trio.sleep(2 * DAY)
    result = await thread.resume()
    assert (result.status, result.state.log, (await thread.load()).due) == ("done", [f"n@{3 * DAY}"], None)


async def test_a_timer_wakes_while_the_threads_run_is_live(autojump_clock, store):
    thread = build({"nap": sleeps(10), "busy": writes(20)}).compile().thread("t", store)
    assert (await thread.run()).state.log == ["nap@10"]
    async with alone(escalates).thread("u", store).start() as run:
        assert (await run.wait()).status == (await store.thread("u").load()).status == "paused"
        await trio.sleep(100)
        assert (await run.wait()).state.log == ["escalated@80"]


async def test_due_is_the_soonest_timer_and_a_thread_that_is_not_paused_has_none(autojump_clock, store):
    thread = build({"a": sleeps(500), "b": escalates}).compile().thread("t", store)
    paused = await thread.run()
    assert paused.due == paused.interrupts[0].expires
    answered = await thread.resume({paused.interrupts[0].id: "yes"})
    assert round((answered.due - paused.due) / 10) == 44
    await thread.cancel()
    assert (await thread.load()).due is None


@pytest.mark.parametrize("isolation", ["shared", "branch"])
@pytest.mark.parametrize("depth", [0, 1])
async def test_a_quorum_keeps_its_arrivals_and_its_deadline_across_runs(autojump_clock, store, depth, isolation):
    async def asks(state, ctx):
        return ag.Command(value=await ctx.interrupt("opinion"))

    async def decide(state, ctx):
        return {"items": [ctx.inputs]}

    nodes = {"a": asks, "b": gives("b"), "c": asks, "j": (decide, {"join": ag.Quorum(3, within=30)})}
    thread = nest(build(nodes, "a>j b>j c>j", isolation=isolation).compile(), depth).thread("t", store)
    paused = await thread.run()
    await trio.sleep(20)
    assert (await thread.resume({paused.interrupts[0].id: "a"})).due == paused.due
    await trio.sleep(10)
    result = await thread.resume()
    assert (result.status, result.state.items) == ("done", [["a", "b"]])
    assert (await thread.load()).state == result.state


async def test_signals_are_stored_and_unread_ones_outlast_the_run(autojump_clock, store):
    thread = alone(receives(2)).thread("t", store)
    assert (await thread.run()).status == "paused"
    assert [(wait.name, wait.due, wait.for_signal) for wait in (await thread.load()).waits] == [("note", None, True)]
    async with thread.start(ag.Resume()) as run:
        await run.signal("note", "one")
    async with thread.start(ag.Resume(), keep_alive=True) as run:
        for value in ("two", "three", "four"):
            await run.signal("note", value)
    assert (await thread.run()).state.log == ["one", "two", "three", "four"]


async def test_discarded_work_gives_its_signals_back_and_a_fork_has_none(autojump_clock, store):
    thread = alone(receives(2, timeout=DAY, default="missed")).thread("t", store)
    async with thread.start() as run:
        await run.signal("note", "one")
    await thread.cancel()
    fork = await thread.fork("f")
    await fork.run()
    for _ in range(2):
        await trio.sleep(DAY)
        result = await fork.resume()
    assert result.state.log == ["missed", "missed"]
    await thread.run()
    await trio.sleep(DAY)
    assert (await thread.resume()).state.log == ["one", "missed"]


async def test_a_signal_that_cannot_be_stored_is_refused(autojump_clock, store):
    class Unknown(tuple):
        pass

    async with alone(receives()).thread("t", store).start() as run:
        with pytest.raises(ag.ValidationError):
            await run.signal("note", Unknown())
        await run.signal("note", "fine")
    assert (await run.wait()).state.log == ["fine"]


@pytest.mark.parametrize("depth", [0, 1])
async def test_after_stop_the_thread_holds_the_half_answer_and_takes_the_next_message(autojump_clock, store, depth):
    thread = nest(alone(speaks, on_cancel=keep_words), depth).thread("t", store)
    async with thread.start() as run:
        await trio.sleep(15)
        run.cancel()
    snapshot = await thread.load()
    assert (snapshot.status, snapshot.state.log, snapshot.next) == ("cancelled", ["one two"], ())
    assert (await thread.run({"log": ["go on"]})).state.log == ["one two", "go on", "one two three"]


async def test_a_resume_at_exactly_the_time_goes_on(autojump_clock, store):
    for tenths in range(1, 30):
        thread = alone(sleeps(tenths / 10)).thread(f"t{tenths}", store)
        await thread.run()
        await trio.sleep(tenths / 10)
        assert (await thread.resume()).status == "done"


async def test_a_fork_at_a_commit_has_no_signal_that_ended_a_later_wait(autojump_clock, store):
    thread = build({"a": writes(x=1), "b": receives(2)}, "a>b").compile().thread("t", store)
    async with thread.start() as run:
        for value in ("one", "two"):
            await run.wait()
            await run.signal("note", value)
    async with (await thread.fork("f", at=1)).start(ag.Resume()) as run:
        for value in ("other", "words"):
            await run.signal("note", value)
    assert (await run.wait()).state.log == ["other", "words"]


@pytest.mark.parametrize("closed", [0, 1])
async def test_a_signal_that_has_woken_a_turn_outlasts_a_stop_and_a_prune(autojump_clock, store, closed):
    async def slow(state, ctx):
        await trio.sleep(5)
        return {"log": ["closed" if state.x else await ctx.receive("note")]}

    thread = build({"a": slow, "b": receives(timeout=0, default="none")}, "a>b").compile().thread("t", store)
    with trio.move_on_after(8):
        async with thread.start() as run:
            await run.wait()
            await run.signal("note", "one")
    await thread.update({"x": closed})
    await thread.prune(keep=0)
    assert (await thread.resume()).state.log == (["closed", "one"] if closed else ["one", "none"])


@pytest.mark.parametrize("join", ["first", "each"])
async def test_an_open_quorum_is_not_resumed_as_another_kind_of_join(autojump_clock, store, join):
    def thread(join):
        nodes = {"a": sleeps(DAY), "b": sleeps(DAY), "j": (writes(), {"join": join})}
        return build(nodes, "a>j b>j").compile().thread("t", store)

    await thread(ag.Quorum(2)).run()
    with pytest.raises(ag.MigrationError, match="quorum at 'j'"):
        await thread(join).resume()
    assert (await thread(join).run(discard=True)).status == "paused"
