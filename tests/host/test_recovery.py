"""What recovery takes over, and when it stops trying."""

import threading
import time

import pytest
import trio

import actorgraph as ag
from tests.host.support import killed_host, shared_store

LEASE = 10


def chain(name="chain", **nodes):
    graph, last = ag.Graph(), ag.START
    for node, body in nodes.items():
        graph.add_node(node, body).add_edge(last, node)
        last = node
    return graph.compile(name=name)


def slow(calls):
    async def node(state, ctx):
        calls.append(ctx.node)
        await trio.sleep(2)

    return node


async def crash(backend, app, *, after=1, first=False):
    """Start or recover the thread in a host that then dies, and let its lease lapse."""
    async with killed_host(backend) as host:
        await (host.start(app, {}, thread="t") if first else host.recover(app))
        await trio.sleep(after)
    await trio.sleep(LEASE + 1)


@pytest.mark.parametrize("save", [None, ag.Every(commits=50)])
@pytest.mark.parametrize("nested", [False, True])
async def test_five_takeovers_with_no_commit_fail_the_thread_and_name_the_node(nested, save, autojump_clock):
    calls = []
    app = chain(sub=chain(crunch=slow(calls))) if nested else chain(crunch=slow(calls))
    async with shared_store() as (backend, store):
        for number in range(6):
            await crash(backend, app, first=not number)
        async with ag.open_host(store) as host, host.events("t") as events:
            (run,) = await host.recover(app, save=save)
            with pytest.raises(ag.NodeError, match=r"taken over 5 times.*crunch'.*blocks the event loop") as caught:
                await run.wait()
            assert (caught.value.node, caught.value.within) == ("crunch", ("sub",) * nested)
            assert [(await anext(events)).type, (await anext(events)).status] == ["run_started", "failed"]
            await trio.sleep(10 * LEASE)
            info = await store.thread("t").info()
            assert (info.status, "crunch" in info.error, len(calls)) == ("failed", True, 6)
            assert (await (await host.start(app, ag.Resume(), thread="t")).wait()).status == "done"


async def test_a_resume_that_somebody_asks_for_gets_five_takeovers_of_its_own(autojump_clock):
    calls = []
    app = chain(crunch=slow(calls))
    async with shared_store() as (backend, store):
        for number in range(6):
            await crash(backend, app, first=not number)
        async with killed_host(backend) as host:
            await host.start(app, ag.Resume({}), thread="t")
            await trio.sleep(1)
        await trio.sleep(LEASE + 1)
        for _ in range(8):
            await crash(backend, app)
        assert ((await store.thread("t").info()).status, len(calls)) == ("failed", 12)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_commit_at_any_depth_clears_the_count_of_takeovers(nested, autojump_clock):
    app = chain(**{f"n{number}": slow([]) for number in range(9)})
    app = chain(sub=app) if nested else app
    async with shared_store() as (backend, store):
        for number in range(9):
            await crash(backend, app, after=3, first=not number)
        assert (await store.thread("t").info()).status == "done"


async def test_an_orderly_stop_neither_adds_to_the_count_nor_clears_it(autojump_clock):
    calls = []
    app = chain(crunch=slow(calls))
    async with shared_store() as (backend, store):
        await crash(backend, app, first=True)
        for _ in range(5):
            for _ in range(3):
                async with ag.open_host(store, drain=1) as host:
                    await host.recover(app)
            await crash(backend, app)
        assert ((await store.thread("t").info()).status, len(calls)) == ("stopped", 21)
        await crash(backend, app)
        assert ((await store.thread("t").info()).status, len(calls)) == ("failed", 21)


async def test_a_node_that_waits_for_an_answer_is_not_blamed(autojump_clock):
    async def ask(state, ctx):
        await ctx.interrupt("ok")

    graph = ag.Graph().add_node("ask", ask).add_node("crunch", slow([]))
    app = graph.add_edge(ag.START, "ask").add_edge(ag.START, "crunch").compile()
    async with shared_store() as (backend, store):
        for number in range(7):
            await crash(backend, app, first=not number)
        failed = await store.thread("t").load()
        assert "running 'crunch'. " in failed.error and len(failed.interrupts) == 1


def test_two_hosts_do_not_take_a_blocking_node_from_each_other_for_ever(tmp_path):
    url, calls, over = f"sqlite:///{tmp_path}/runs.db", [], threading.Event()

    def is_failed():
        async def look():
            async with ag.open_store(url) as store:
                return (await store.thread("t").info()).status == "failed"

        return trio.run(look)

    async def block(state):
        """Hold the event loop until the other host has taken the thread."""
        calls.append(1)
        mine = len(calls)
        while len(calls) == mine and not over.is_set():
            time.sleep(0.01)

    app = chain(block=block)

    async def serve(starts):
        async with ag.open_store(url, lease=0.1) as store, ag.open_host(store, drain=0) as host:
            await host.recover(app)
            if starts:
                await host.start(app, {}, thread="t")
            await trio.to_thread.run_sync(over.wait)

    hosts = [threading.Thread(target=trio.run, args=(serve, starts)) for starts in (True, False)]
    try:
        hosts[0].start()
        while not calls:
            time.sleep(0.01)
        hosts[1].start()
        while len(calls) <= 6 and not is_failed():
            time.sleep(0.05)
    finally:
        over.set()
        for host in hosts:
            host.join()
    assert is_failed() and len(calls) <= 6


async def test_recovery_does_not_retry_a_thread_that_failed_while_it_waited_for_room(autojump_clock):
    calls = []

    async def fail(state):
        calls.append(1)
        await trio.sleep(1)
        raise OSError

    app = chain(fail=fail)
    async with shared_store() as (_, store), ag.open_host(store, max_runs=1) as host:
        with trio.move_on_after(0.5):
            await app.thread("t", store).run({})
        await host.start(chain("other", wait=slow([])), {})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(host.recover, app)
            await trio.sleep(0.5)
            with pytest.raises(ag.NodeError):
                await app.thread("t", store).resume()
        await trio.sleep(10 * LEASE)
    assert len(calls) == 2


async def test_a_fork_waits_until_somebody_resumes_it_and_is_recovered_from_then_on(autojump_clock):
    calls = []
    app = chain(pay=slow(calls))
    async with shared_store() as (backend, store), ag.open_host(store) as host:
        await host.recover(app)
        await app.thread("paid", store).run({})
        fork = await app.thread("paid", store).fork("t", at=0)
        await fork.update({"note": "edited"})
        await fork.prune(keep=0)
        await fork.fork("fork of a fork")
        await trio.sleep(10 * LEASE)
        assert (calls, (await fork.info()).status, (await fork.info()).new_fork) == (["pay"], "stopped", True)
        async with killed_host(backend) as other:
            await other.start(app, ag.Resume(), thread="t")
            await trio.sleep(1)
        await trio.sleep(10 * LEASE)
        assert (len(calls), (await fork.info()).status, (await fork.info()).new_fork) == (3, "done", False)


async def test_a_thread_that_did_not_fit_is_recovered_once_it_has_new_work(autojump_clock):
    calls = []
    old, new = chain(gone=slow(calls)), chain(kept=slow(calls))
    async with shared_store() as (backend, store), ag.open_host(store) as host:
        await crash(backend, old, first=True)
        assert await host.recover(new) == []
        async with killed_host(backend) as other:
            await other.start(new, {}, thread="t", discard=True)
            await trio.sleep(1)
        await trio.sleep(10 * LEASE)
        assert (calls, (await store.thread("t").info()).status) == (["gone", "kept", "kept"], "done")
