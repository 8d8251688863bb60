"""A host wakes the threads that are due, or that wait for a signal which has come."""

from contextvars import ContextVar

import pytest
import trio

import actorgraph as ag
from tests.host.desk import DESK, Ticket, desk, handle, log_of
from tests.host.support import killed_host
from tests.threads.support import Watched

DAY = 86_400


def single(node, **options):
    return ag.Graph(Ticket).add_node("node", node).add_edge(ag.START, "node").compile(**options)


async def test_a_host_wakes_its_own_run_at_the_time_with_its_deps(host, store, autojump_clock):
    paused = await (await host.start(DESK, {"sleep": 100.2}, thread="t", deps="ann")).wait()
    assert (paused.status, host.get("t"), (await store.thread("t").info()).due) == ("paused", None, paused.due)
    await trio.sleep_until(100.1)
    assert await log_of(store) == []
    await trio.sleep_until(100.3)
    assert await log_of(store) == ["handled by ann"]


async def test_a_sleep_of_three_days_wakes_once_after_a_kill_and_an_early_resume(backend, store, autojump_clock):
    async with killed_host(backend) as first:
        await (await first.start(DESK, {"sleep": 3 * DAY}, thread="t", deps="first")).wait()
    async with ag.open_host(store) as one, ag.open_host(store) as two:
        assert await one.recover(DESK, deps="later") == await two.recover(DESK, deps="later") == []
        autojump_clock.jump(DAY)
        assert (await DESK.thread("t", store).resume()).status == "paused"
        autojump_clock.jump(2 * DAY - 10)
        await trio.sleep(9)
        assert await log_of(store) == []
        await trio.sleep(60)
    assert await log_of(store) == ["handled by later"]


async def test_recover_returns_the_runs_of_the_threads_that_are_overdue(host, store, autojump_clock):
    for n in range(40):
        await DESK.thread(f"t{n}", store).run({"sleep": 10 if n % 2 else DAY})
    await trio.sleep(11)
    assert sorted(run.thread_id for run in await host.recover(DESK)) == sorted(f"t{n}" for n in range(1, 40, 2))


async def test_a_host_wakes_nothing_that_it_neither_started_nor_recovers(host, store, autojump_clock):
    await DESK.thread("t", store).run({"sleep": 1})
    await DESK.thread("s", store).run({"wanted": 1})
    await host.start(DESK, {"sleep": 50}, thread="own")
    await host.recover(desk("other"))
    await host.signal(DESK, "s", "customer", "hello")
    await trio.sleep(60)
    assert [info.id for info in await store.threads(status="paused")] == ["s", "t"]


async def test_a_woken_run_does_not_see_the_context_variables_of_another_threads_caller(host, store, autojump_clock):
    tenant = ContextVar("tenant", default="none")

    async def nap(state, ctx):
        await ctx.sleep("nap", 5)
        return {"log": [tenant.get()]}

    for thread in "tu":
        tenant.set(thread)
        await (await host.start(single(nap), {}, thread=thread)).wait()
    await trio.sleep(10)
    assert await log_of(store, "u") == ["none"]


async def test_a_host_with_no_store_wakes_its_runs(autojump_clock):
    async with ag.open_host() as host:
        unnamed = await host.start(DESK, {"sleep": 5})
        await host.start(DESK, {"sleep": 1, "wanted": 1}, thread="t")
        await host.signal(DESK, "t", "customer", "hello")
        assert (await unnamed.wait()).state.log == ["handled"]
        assert await log_of(host.store) == ["hello", "handled"]


async def test_an_approval_that_nobody_answers_escalates(host, store, autojump_clock):
    async def approve(state, ctx):
        try:
            await ctx.interrupt("approve", expires=60, wake=ctx.thread_id == "t")
        except ag.Expired:
            return {"log": ["escalated"]}

    for thread in ("t", "unwoken"):
        await host.start(single(approve), {}, thread=thread)
    await trio.sleep(61)
    assert (await log_of(store), await log_of(store, "unwoken")) == (["escalated"], [])


async def test_a_quorum_of_paused_specialists_fires_when_its_time_is_up(host, store, autojump_clock):
    async def specialist(state, ctx):
        return ag.Command(value=await ctx.receive(ctx.node))

    async def count(state, ctx):
        return {"log": [str(len(ctx.inputs))]}

    graph = ag.Graph(Ticket).add_node("join", count, join=ag.Quorum(2, within=30))
    for name in "abc":
        graph.add_node(name, specialist).add_edge(ag.START, name).add_edge(name, "join")
    await host.start(app := graph.compile(), {}, thread="t")
    await host.signal(app, "t", "b", "opinion")
    await trio.sleep(29)
    assert await log_of(store) == []
    await trio.sleep(2)
    assert await log_of(store) == ["1"]


async def test_a_receive_in_a_subgraph_times_out_or_is_signalled(host, store, autojump_clock):
    app = single(DESK)
    for thread in "tu":
        await (await host.start(app, {"wanted": 1, "timeout": 30}, thread=thread)).wait()
    await host.signal(app, "u", "customer", "hello")
    await trio.sleep(31)
    assert (await log_of(store), await log_of(store, "u")) == (["nothing", "handled"], ["hello", "handled"])


async def test_a_wake_releases_no_breakpoint_and_is_no_takeover(host, store, autojump_clock):
    async def naps(state, ctx):
        for n in range(10):
            await ctx.sleep(f"nap {n}", 1)
        return {"log": ["awake"]}

    graph = ag.Graph(Ticket).add_node("naps", naps).add_node("pay", handle)
    app = graph.add_edge(ag.START, "naps").add_edge(ag.START, "pay").compile(interrupt_before=["pay"])
    await host.start(app, {}, thread="t")
    await trio.sleep(60)
    now = await host.wait(app, "t")
    assert (now.state.log, now.status, [question.node for question in now.interrupts]) == (["awake"], "paused", ["pay"])


async def test_a_fork_is_woken_only_once_it_has_been_resumed(host, store, autojump_clock):
    await host.recover(DESK)
    await DESK.thread("t", store).run({"wanted": 2, "timeout": 10})
    await host.signal(DESK, "t", "other", "unread")
    fork = await DESK.thread("t", store).fork("fork")
    await host.signal(DESK, "fork", "customer", "for the fork")
    await trio.sleep(60)
    assert (await log_of(store), await log_of(store, "fork")) == (["nothing", "nothing", "handled"], [])
    await fork.resume()
    await trio.sleep(60)
    assert "for the fork" in await log_of(store, "fork")


async def test_a_thread_that_no_longer_fits_is_tried_once_and_others_wake(backend, store, autojump_clock):
    await single(handle, name="desk").thread("old", store).run({"sleep": 1})
    await DESK.thread("t", store).run({"sleep": 2})
    async with ag.open_store(watched := Watched(backend)) as own, ag.open_host(own) as host:
        await host.recover(DESK)
        await trio.sleep(60)
    assert [thread for thread, _ in watched.leases] == ["old", "t"]
    assert await log_of(store) == ["handled"]


async def test_wait_and_a_drain_include_the_run_that_a_signal_wakes(store, autojump_clock):
    async with ag.open_host(store) as host:
        for thread in "tu":
            await (await host.start(DESK, {"wanted": 1, "work": 1}, thread=thread)).wait()
        await host.signal(DESK, "t", "customer", "hello")
        assert (await host.wait(DESK, "t")).state.log == ["hello", "handled"]
        await host.signal(DESK, "u", "customer", "goodbye")
    assert await log_of(store, "u") == ["goodbye", "handled"]


async def test_a_signal_wakes_only_a_thread_that_waits_for_its_name(host, store, autojump_clock):
    await (await host.start(DESK, {"wanted": 1}, thread="t")).wait()
    paused = await store.thread("t").info()
    await host.signal(DESK, "t", "billing", 1)
    await trio.sleep(60)
    assert await store.thread("t").info() == paused


@pytest.mark.parametrize("keep_alive", [False, True])
@pytest.mark.parametrize("tenths", range(0, 60, 3))
async def test_a_signal_is_noticed_whenever_it_comes_around_a_pause(backend, store, tenths, keep_alive, autojump_clock):
    slow = Watched(backend)
    slow.delay = 1
    async with ag.open_store(slow) as own, ag.open_host(own) as host:
        await host.start(DESK, {"wanted": 1, "work": 1}, thread="t", keep_alive=keep_alive)
        await trio.sleep(tenths / 10)
        await store.thread("t").signal("customer", "hello")
        await trio.sleep(30)
        assert await log_of(store) == ["hello", "handled"]


async def test_a_cancelled_or_deleted_thread_does_not_wake(host, store, autojump_clock):
    for thread in "tu":
        await (await host.start(DESK, {"sleep": 5}, thread=thread)).wait()
    await host.cancel(DESK, "t")
    await store.thread("u").delete()
    await trio.sleep(60)
    assert [(info.id, info.status, info.due) for info in await store.threads()] == [("t", "cancelled", None)]


async def test_waking_outlasts_an_outage_of_the_store(backend, store, autojump_clock):
    async with ag.open_store(watched := Watched(backend)) as own, ag.open_host(own) as host:
        await (await host.start(DESK, {"sleep": 5}, thread="t")).wait()
        watched.dies_at = 0
        await trio.sleep(60)
        await watched.revive()
        await trio.sleep(1)
        assert await log_of(store) == ["handled"]
