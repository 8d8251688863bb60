"""A worker dies at each of its writes in turn, just before the write and just after."""

from collections import Counter
from functools import partial

import pytest
import trio
from temporalio import activity

import actorgraph as ag
from actorgraph.distributed import open_client
from actorgraph.stores import open_backend
from tests.distributed.graphs import Job, asking, counting, gated
from tests.host.desk import DESK

MOST_WRITES = 9


class Mortal:
    """Each first attempt at the thread `N-before` or `N-after` loses the store for good at its Nth append."""

    def __init__(self, backend):
        self.backend, self.appends, self.dead, self.killed = backend, Counter(), set(), set()

    def __getattr__(self, name):
        return partial(self.call, name)

    async def call(self, name, *args):
        info = activity.info()
        thread, attempt = info.workflow_id.rpartition("/")[2], (info.workflow_run_id, info.attempt)
        if name == "append" and info.attempt == 1 and attempt not in self.dead:
            self.appends[attempt] += 1
            count, when = thread.split("-")
            if self.appends[attempt] == int(count):
                self.dead.add(attempt)
                self.killed.add(thread)
                if when == "after":
                    await self.backend.append(*args)
        if attempt in self.dead:
            raise ag.StoreError("This worker is dead.")
        return await getattr(self.backend, name)(*args)


async def inputs_and_answers(client, fleet, thread):
    (question,) = (await (await client.start(asking, {"inputs": ["a"]}, thread=thread)).wait()).interrupts
    queued = await client.start(asking, {"inputs": ["b"]}, thread=thread, on_busy="queue")
    assert (await (await client.answer(asking, thread, question.id, 7)).wait()).status == "done"
    result = await queued.wait()
    assert (result.status, result.state) == ("paused", Job(inputs=["a", "b"], answers={"0": 7}))
    history = await client.store.thread(thread).history()
    assert [change.node for change in history] == ["beside", "ask", ag.START, "beside"]


async def breakpoints(client, fleet, thread):
    for expected, input in enumerate([{}, ag.Resume()]):
        result = await (await client.start(gated, input, thread=thread)).wait()
        assert (result.status, result.state.n) == ("paused", expected)
    result = await (await client.start(gated, {"inputs": ["anew"]}, thread=thread, on_busy="cancel")).wait()
    assert (result.status, result.state) == ("paused", Job(inputs=["anew"], n=1, steps=[0]))


async def failures(client, fleet, thread):
    run = await client.start(counting, {"fail": True}, thread=thread, metadata=fleet.metadata)
    with pytest.raises(ag.NodeError, match="no such thing"):
        await run.wait()
    # The turn runs again only if the worker died before it could store the failure, which is its third write or fourth.
    times = [name for name, _ in fleet.traces("failed")].count(thread)
    assert times == 1 or (times == 2 and thread in ("3-before", "3-after", "4-before"))


async def timers_signals_and_keys(client, fleet, thread):
    for _ in range(2):
        await client.start(DESK, {"log": ["a"], "sleep": 0.2, "wanted": 1}, thread=thread, key="first")
        queued = await client.start(DESK, {"log": ["b"], "wanted": 0}, thread=thread, on_busy="queue", key="second")
        await client.signal(DESK, thread, "customer", "hello", key="third")
    await queued.wait()
    while (now := await client.wait(DESK, thread)).status != "done":
        await trio.sleep(0.2)
    assert now.state.log == ["a", "hello", "handled", "b", "handled"]


@pytest.mark.parametrize("story", [inputs_and_answers, breakpoints, failures, timers_signals_and_keys])
async def test_each_request_takes_effect_exactly_once(story, fleet):
    threads = {f"{count}-{when}" for count in range(1, MOST_WRITES + 1) for when in ("before", "after")}
    async with open_backend(fleet.url) as backend, trio.open_nursery() as workers:
        mortal = Mortal(backend)
        await workers.start(partial(fleet.work, store=mortal, lease=0.5))
        async with fleet.client() as client, trio.open_nursery() as nursery:
            for thread in threads:
                nursery.start_soon(story, client, fleet, thread)
        workers.cancel_scope.cancel()
    assert {"1-before", "5-after"} <= mortal.killed


async def test_a_stored_request_is_served_though_its_client_dies_at_once(fleet, nursery):
    class Dying:
        def __getattr__(self, name):
            return getattr(backend, name)

        async def append(self, *args):
            await backend.append(*args)
            life.cancel()

    await nursery.start(fleet.work)
    async with open_backend(fleet.url) as backend, ag.open_store(Dying()) as store:
        with trio.CancelScope() as life:
            async with open_client(fleet.temporal, store=store, queue=fleet.queue) as doomed:
                await doomed.start(counting, {"inputs": ["a"]}, thread="t")
    assert life.cancelled_caught
    async with fleet.client() as client, client.store.thread("t").follow(since=0) as changes:
        await anext(changes)
        assert (await client.wait(counting, "t")).state == Job(inputs=["a"], n=5, steps=[0, 1, 2, 3, 4])
