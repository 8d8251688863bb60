"""Timers, signals and keys on a fleet."""

import pytest
import trio

import actorgraph as ag
from tests.host.desk import DESK, desk, log_of, until

BOTH_STORES = pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)


@BOTH_STORES
async def test_a_timer_wakes_a_thread_as_a_run_of_its_own(client):
    async with client.events("t") as events:
        paused = await (await client.start(DESK, {"sleep": 1.5}, thread="t")).wait()
        assert (paused.status, paused.due) == ("paused", (await client.store.thread("t").info()).due)
        seen = [await anext(events) for _ in range(5)]
    assert [event.type for event in seen] == ["run_started", "run_finished", "run_started", "change", "run_finished"]
    assert (seen[3].after["log"], seen[4].status) == (["handled"], "done")


@BOTH_STORES
async def test_messages_before_during_and_after_a_pause_are_each_received_once(client):
    await (await client.start(DESK, {}, thread="t")).wait()
    await client.signal(DESK, "t", "customer", "before")
    run = await client.start(DESK, {"wanted": 3, "work": 0.3}, thread="t")
    for _ in range(2):
        await client.signal(DESK, "t", "customer", "running", key="event")
    assert (await run.wait()).status == "paused"
    queued = await client.start(DESK, {"log": ["next"], "wanted": 0}, thread="t", on_busy="queue")
    await client.signal(DESK, "t", "customer", "paused")
    assert (await client.wait(DESK, "t")).status == "done"
    assert (await queued.wait()).state.log == ["handled", "before", "running", "paused", "handled", "next", "handled"]


async def test_a_signal_that_is_stored_without_temporal_wakes_the_thread(fleet, nursery):
    await nursery.start(lambda task_status: fleet.work(task_status, lease=1))
    async with fleet.client() as client:
        await (await client.start(DESK, {"wanted": 1}, thread="t")).wait()
        await trio.sleep(0.5)
        await client.store.thread("t").signal("customer", "hello")
        assert await until(client.store, 2) == ["hello", "handled"]


async def test_a_signal_or_a_cancel_cuts_a_long_timer_short(client):
    for thread in "tu":
        await (await client.start(DESK, {"wanted": 1, "timeout": 10**10}, thread=thread)).wait()
    await client.signal(DESK, "t", "customer", "hello")
    await client.cancel(DESK, "u")
    assert (await client.wait(DESK, "t")).state.log == ["hello", "handled"]
    for thread in "tu":
        while not await client._temporal.has_ended(thread):
            await trio.sleep(0.1)


async def test_a_wake_releases_no_breakpoint_however_often_it_comes(fleet, nursery):
    async def naps(state, ctx):
        for n in range(25):  # enough for the workflow to continue as new
            await ctx.sleep(f"nap {n}", 0.1)
        return {"log": ["awake"]}

    graph = ag.Graph(DESK.schema).add_node("naps", naps).add_node("pay", naps)
    app = graph.add_edge(ag.START, "naps").add_edge(ag.START, "pay").compile(interrupt_before=["pay"])
    await nursery.start(lambda task_status: fleet.work(task_status, [app]))
    async with fleet.client() as client:
        await client.start(app, {}, thread="t")
        assert await until(client.store, 1) == ["awake"]
        assert [question.node for question in (await client.wait(app, "t")).interrupts] == ["pay"]


async def test_timers_and_signals_outlive_a_killed_worker(fleet):
    (first,) = fleet.workers(1).values()
    async with fleet.client() as client:
        await (await client.start(DESK, {"sleep": 3}, thread="t")).wait()
        await (await client.start(DESK, {"wanted": 1}, thread="u")).wait()
        first.child.kill()
        await client.signal(DESK, "u", "customer", "hello")
        await trio.to_thread.run_sync(fleet.workers, 2)
        assert (await until(client.store, 1), await until(client.store, 2, "u")) == (["handled"], ["hello", "handled"])


async def test_a_bad_signal_is_refused_at_the_call(client):
    with pytest.raises(ag.ThreadNotFound):
        await client.signal(DESK, "t", "customer")
    await (await client.start(DESK, {}, thread="t")).wait()
    with pytest.raises(ag.GraphError, match="belongs to"):
        await client.signal(desk("other"), "t", "customer")
    with pytest.raises(ag.ValidationError):
        await client.signal(DESK, "t", "customer", object())


@pytest.mark.parametrize("on_busy", ["reject", "queue", "cancel"])
async def test_a_key_that_two_clients_post_at_once_gives_both_the_first_run(fleet, client, on_busy):
    async def post(client, key="event"):
        runs.append(await client.start(DESK, {"log": [key], "work": 0.3}, thread="t", on_busy=on_busy, key=key))

    runs = []
    async with fleet.client() as other:
        async with trio.open_nursery() as nursery:
            for each in (client, other) * 2:
                nursery.start_soon(post, each)
        await runs[0].wait()
        await post(other, "later")
        await runs.pop().wait()
        await post(other)
        assert [(await run.wait()).state.log for run in runs] == [["event", "handled"]] * 5
    assert (len({run.id for run in runs}), len(await log_of(client.store))) == (1, 4)


async def test_a_refused_start_does_not_use_its_key_up_and_delete_forgets_all(fleet, client):
    await (await client.start(DESK, {"wanted": 1}, thread="t", key="first")).wait()
    with pytest.raises(ag.ThreadBusy):
        await client.start(DESK, {"log": ["a"], "wanted": 0}, thread="t", key="event")
    await client.signal(DESK, "t", "customer", "repeat", key="first")
    await client.signal(DESK, "t", "customer", "hello", key="signal")
    await client.wait(DESK, "t")
    with pytest.raises(ag.RunEnded, match="came with a signal"):
        await (await client.start(DESK, {}, thread="t", key="signal")).wait()
    run = await client.start(DESK, {"log": ["a"], "wanted": 0}, thread="t", key="event")
    assert (await run.wait()).state.log == ["hello", "handled", "a", "handled"]
    await client.signal(DESK, "t", "customer", "a secret")
    await client.delete("t")
    assert "secret" not in await fleet.stored()
    assert (await (await client.start(DESK, {}, thread="t", key="event")).wait()).state.log == ["handled"]
