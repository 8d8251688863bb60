"""The ordinary API, called from asyncio."""

import asyncio
import inspect
import queue
import threading
import time
import traceback
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import trio

import actorgraph as ag
from actorgraph import distributed, server, testing
from tests.aio.support import Sleeper, app_of, ask, counter, on_asyncio


def test_a_call_that_is_made_before_any_loop_runs_works_under_either():
    assert asyncio.run(counter(3).run({"n": 0})).state == {"n": 3}

    async def read(block):
        async with block as changes:
            return [change.seq async for change in changes]

    assert asyncio.run(read(counter(2).stream({"n": 0}))) == trio.run(read, counter(2).stream({"n": 0})) == [1, 2]


def test_with_no_event_loop_the_error_names_both():
    with pytest.raises(RuntimeError, match="trio or asyncio"):
        counter(1).run({"n": 0}).send(None)


def test_every_public_async_function_works_from_asyncio():
    """Methods are covered by their base class. A new function needs `@bridged`."""
    for module in (ag, testing, distributed, server):
        for name in module.__all__:
            thing = getattr(module, name)
            inner = inspect.unwrap(thing) if inspect.isfunction(thing) else None
            if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
                assert hasattr(thing, "_is_bridged"), name


@on_asyncio
async def test_a_method_that_a_subclass_adds_is_covered_whatever_it_gives():
    @asynccontextmanager
    async def nursery():
        async with trio.open_nursery():
            yield trio.lowlevel.in_trio_task()

    class Wider(ag.App):
        async def awaited(self):
            return trio.lowlevel.in_trio_task()

        def returned(self):
            return trio.sleep(0)

        def block(self):
            return nursery()

    app = Wider(None)
    async with app.block() as entered:
        assert entered and await app.awaited() and await app.returned() is None


@on_asyncio
async def test_a_failure_keeps_its_cause_and_the_nodes_frames():
    async def boom(state):
        raise KeyError("boom")

    with pytest.raises(ag.NodeError) as caught:
        await app_of(boom).run({})
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "boom"
    with pytest.raises(ag.NodeError):
        async with app_of(boom).stream({}) as changes:
            [change async for change in changes]
    with pytest.raises(ag.NodeError):
        async with app_of(boom).start({}):
            pass


@pytest.mark.parametrize("how", ["run", "stream", "start"])
@on_asyncio
async def test_cancellation_waits_for_the_turns_and_leaves_the_thread_stopped(how):
    async def use(thread):
        if how == "run":
            await thread.run()
        async with getattr(thread, how)():
            await asyncio.Event().wait()

    sleeper = Sleeper()
    async with ag.open_store("memory://") as store:
        thread = app_of(sleeper.node).thread("t", store)
        task = asyncio.create_task(use(thread))
        await sleeper.started.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and sleeper.cleaned and (await thread.info()).status == "stopped"


@on_asyncio
async def test_an_error_before_the_blocks_first_wait_frees_the_thread():
    async with ag.open_store("memory://") as store:
        thread = counter(3).thread("t", store)
        with pytest.raises(KeyError):
            async with thread.start({"n": 0}):
                raise KeyError
        async with thread.start({"n": 0}, discard=True):
            pass
        assert (await thread.load()).state == {"n": 3}


@on_asyncio
async def test_nothing_happens_before_the_blocks_first_wait():
    async with counter(50).start({"n": 0}, replay=0) as run:
        time.sleep(0.05)
        assert run.state == {"n": 0} and run.statistics().seq == 0
        async with run.subscribe() as changes, run.events() as events:
            assert [change.seq async for change in changes] == list(range(1, 51))
            seen = [event async for event in events]
    assert [event.id for event in seen] == list(range(1, len(seen) + 1)) and seen[0].type == "run_started"


@on_asyncio
async def test_plain_calls_stay_plain_and_raise_at_once():
    async with app_of(ask).start(keep_alive=True) as run:
        await run.wait()
        assert run.statistics().paused == 1
        with pytest.raises(ValueError, match="overflow"):
            run.events(overflow="never")
        events = run.events(since=0)
        await anext(events)
        events.close()
        assert [event async for event in events] == [] and run.statistics().subscribers == 0
        await asyncio.to_thread(run.cancel)
        assert (await run.wait()).status == "cancelled"
    assert run.statistics().paused == 0


@on_asyncio
async def test_cancel_does_not_wait_for_a_busy_trio_loop():
    async def node(state):
        busy.set()
        assert free.wait(30)

    busy, free = threading.Event(), threading.Event()
    async with app_of(node).start() as run:
        await asyncio.to_thread(busy.wait)
        run.cancel()
        free.set()


@on_asyncio
async def test_a_stream_can_be_read_in_parts_and_a_cancelled_wait_loses_nothing():
    seen = []
    async with counter(3000).stream({"n": 0}) as changes:
        async for change in changes:
            seen.append(change.seq)
            break
        while len(seen) < 2000:
            waiting = asyncio.ensure_future(anext(changes))
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
            seen.append((await anext(changes) if waiting.cancelled() else waiting.result()).seq)
        seen += [change.seq async for change in changes]
    assert seen == list(range(1, 3001)) and changes.result.status == "done"


@on_asyncio
async def test_two_tasks_that_read_one_subscription_share_its_events():
    async def read(changes):
        return [change.seq async for change in changes if not await asyncio.sleep(0)]

    async with counter(500).stream({"n": 0}) as changes:
        first, second = await asyncio.gather(read(changes), read(changes))
    assert sorted(first + second) == list(range(1, 501))


@pytest.mark.parametrize("yields", [False, True])
@on_asyncio
async def test_a_subscriber_that_keeps_reading_is_not_dropped(yields):
    async with counter(600).start({"n": 0}) as run, run.subscribe(buffer=4) as changes:
        seen = [change.seq async for change in changes if not (yields and await asyncio.sleep(0))]
    assert seen == list(range(1, 601))


@on_asyncio
async def test_a_subscriber_that_does_not_read_is_dropped_and_holds_nothing_up():
    async with counter(100).start({"n": 0}) as run, run.subscribe(buffer=4) as changes:
        await run.wait()
        with pytest.raises(ag.Lagged):
            [change async for change in changes]


@on_asyncio
async def test_a_keeper_takes_updates_and_merges_changes_for_a_slow_reader():
    async with ag.open_keeper({"n": 0}, ag.add) as keeper, keeper.subscribe(overflow="latest") as changes:
        await asyncio.gather(*(keeper.update({"n": 1}) for _ in range(20)))
        _, before, after = await anext(changes)
        assert (before, after, keeper.state) == ({"n": 0}, {"n": 20}, {"n": 20})


@on_asyncio
async def test_threads_and_a_host_work(sqlite_url):
    app = app_of(ask)
    async with ag.open_store(sqlite_url) as store, ag.open_host(store) as host:
        async with host.events("t") as events, store.thread("t").follow() as changes:
            run = await host.start(app, {}, thread="t")
            (question,) = (await run.wait()).interrupts
            assert (await anext(events)).type == "run_started"
            await (await host.answer(app, "t", question.id, True)).wait()
            assert (await anext(changes)).after == {"ok": True}
        assert [change async for change in changes] == [] and host.get("t") is None
        fork = await app.thread("t", store).fork("u")
        assert [turn.node for turn in await store.thread("t").turns()] == ["node", "node"]
        assert (await fork.load()).state == {"ok": True} and [info.id for info in await store.threads()] == ["t", "u"]


async def test_what_was_opened_under_trio_is_served_by_that_loop_for_any_asyncio_thread():
    async def node(state):
        return {"here": trio.lowlevel.current_trio_token() is token}

    async def from_asyncio():
        hosted = await (await host.start(app_of(node), {})).wait()
        return hosted.state, (await app_of(node).thread("t", store).run({})).state

    token = trio.lowlevel.current_trio_token()
    async with ag.open_store("memory://") as store, ag.open_host(store) as host:
        assert await trio.to_thread.run_sync(lambda: asyncio.run(from_asyncio())) == ({"here": True},) * 2


@on_asyncio
async def test_the_testing_helpers_work():
    async def node(state, ctx):
        await asyncio.sleep(0)
        await ctx.emit("hi")
        return {"ok": await ctx.interrupt("ok")}

    tried = await testing.run_node(node, {}, loop="asyncio", answers={"ok": 1})
    assert tried.update == {"ok": 1} and [event.data for event in tried.emitted] == ["hi", "hi"]
    assert (await testing.explore(counter(2), {"n": 0}, seeds=2)).ok


@on_asyncio
async def test_the_server_serves_asyncio_nodes_on_the_callers_loop_until_it_is_cancelled():
    async def node(state):
        return {"here": asyncio.get_running_loop() is loop}

    loop, urls = asyncio.get_running_loop(), queue.Queue()
    app = app_of(node, loop="asyncio")
    serving = asyncio.create_task(server.serve([app], port=0, task_status=SimpleNamespace(started=urls.put)))
    async with aiohttp.ClientSession(await asyncio.to_thread(urls.get, timeout=30)) as session:
        reply = await (await session.post("/graphs/one/threads/t/runs", json={"input": {}, "wait": True})).json()
    serving.cancel()
    await asyncio.wait([serving])
    assert reply["state"] == {"here": True} and serving.cancelled()
