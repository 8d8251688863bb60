import asyncio
import contextvars
import time

import pytest
import trio

import actorgraph as ag
from actorgraph import aio
from tests.aio.support import Sleeper, app_of, ask, counter, on_asyncio

tenant = contextvars.ContextVar("tenant")


async def boom(state):
    raise KeyError("boom")


@on_asyncio
async def test_concurrent_runs_each_see_their_callers_contextvars():
    async def node(state):
        await trio.lowlevel.checkpoint()
        return {"tenant": tenant.get()}

    async def as_tenant(name):
        tenant.set(name)
        return (await aio.run(app_of(node))).state["tenant"]

    assert await asyncio.gather(*map(as_tenant, range(100))) == list(range(100))


@on_asyncio
async def test_a_failure_comes_out_as_itself_with_its_cause():
    with pytest.raises(ag.NodeError) as caught:
        await aio.run(app_of(boom))
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(ag.NodeError):
        async with aio.stream(app_of(boom)) as changes:
            [change async for change in changes]
    with pytest.raises(ag.NodeError):
        async with aio.start(app_of(boom)):
            pass


@pytest.mark.parametrize("how", ["run", "stream", "start"])
@on_asyncio
async def test_cancellation_even_repeated_waits_for_the_turns_and_leaves_the_thread_stopped(how):
    async def use(thread):
        if how == "run":
            await aio.run(thread)
        async with getattr(aio, how)(thread):
            await asyncio.Event().wait()

    sleeper = Sleeper()
    async with aio.open_store("memory://") as store:
        thread = app_of(sleeper.node).thread("t", store)
        task = asyncio.create_task(use(thread))
        await sleeper.started.wait()
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.001)
        assert task.cancelled() and sleeper.cleaned
        assert (await aio.call(thread.info)).status == "stopped"


@on_asyncio
async def test_an_error_in_the_block_stops_the_run_and_comes_out_as_itself():
    sleeper, mine = Sleeper(), ValueError("mine")
    with pytest.raises(ValueError) as caught:
        async with aio.start(app_of(sleeper.node)):
            await sleeper.started.wait()
            raise mine
    assert caught.value is mine and sleeper.cleaned


@on_asyncio
async def test_a_stream_gives_every_change_and_leaving_early_cancels():
    async with aio.stream(counter(300), {"n": 0}) as changes:
        assert [after["n"] async for _, _, after in changes] == list(range(1, 301))
    assert changes.result.status == "done"
    async with aio.stream(counter(9000), {"n": 0}) as changes:
        await anext(changes)
    assert changes.result.status == "cancelled"


@on_asyncio
async def test_a_cancelled_wait_loses_no_change():
    seen = []
    async with aio.stream(counter(20), {"n": 0}) as changes:
        while len(seen) < 20:
            waiting = asyncio.ensure_future(anext(changes))
            await asyncio.sleep(0)
            time.sleep(0.002)  # trio takes the change while asyncio cannot hear of it
            assert waiting.cancel()
            await asyncio.wait([waiting])
            seen.append((await anext(changes)).seq)
    assert seen == list(range(1, 21))


@on_asyncio
async def test_a_subscription_before_the_first_await_misses_nothing_however_slow_the_block():
    async with aio.open_store("memory://") as store:
        thread = counter(500).thread("t", store)
        await aio.run(thread, {"n": 499})
        async with aio.start(thread, {"n": 0}, replay=16) as run:
            time.sleep(0.2)
            events, changes = run.events(buffer=10_000), run.subscribe()
            async with events as events, changes as changes:
                assert changes.state == {"n": 500}
                assert [change.seq async for change in changes] == list(range(2, 503))
                seen = [event async for event in events]
    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    assert (seen[0].type, seen[-1].type) == ("run_started", "run_finished")


@on_asyncio
async def test_a_started_run_takes_answers_updates_messages_and_a_cancel():
    async with aio.start(app_of(ask), keep_alive=True) as run:
        (question,) = (await run.wait()).interrupts
        await run.answer(question.id, True)
        assert (await run.wait()).state == {"ok": True}
        assert (await run.update({"x": 1})).after == run.state == {"ok": True, "x": 1}
        await run.send("node")
        await run.wait()
        assert (await run.statistics()).paused == 1
        with pytest.raises(ValueError, match="overflow"):
            async with run.events(overflow="never"):
                pass
        run.cancel()
        assert (await run.wait()).status == "cancelled"


def test_a_thread_pauses_in_one_event_loop_and_resumes_in_the_next(sqlite_url):
    async def go(input):
        async with aio.open_store(sqlite_url) as store:
            return await aio.run(app_of(ask).thread("t", store), input)

    (question,) = asyncio.run(go({})).interrupts
    assert asyncio.run(go(ag.Resume({question.id: True}))).state == {"ok": True}


@on_asyncio
async def test_a_host_and_a_follower_work_through_enter_call_and_watch():
    app = counter(3)
    async with aio.enter(ag.open_host) as host, aio.watch(app.thread("t", host.store).follow) as changes:
        run = await aio.call(host.start, app, {"n": 0}, thread="t")
        assert [(await anext(changes)).seq for _ in range(3)] == [1, 2, 3]
        assert (await aio.call(run.wait)).status == "done"


@on_asyncio
async def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"graph\.compile"):
        await aio.run(ag.Graph())
    with pytest.raises(TypeError, match="function and its arguments"):
        await aio.call(trio.sleep(0))
    with pytest.raises(RuntimeError, match="await the function"):
        await aio.to_asyncio(asyncio.sleep, 0)
    with pytest.raises(ag.StoreError):
        async with aio.open_store("nowhere://"):
            pass


async def test_under_trio_it_points_to_the_direct_call():
    with pytest.raises(RuntimeError, match="directly"):
        await aio.run(counter(1), {"n": 0})
