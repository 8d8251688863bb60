"""A thread that is taken over by workers that cannot load it."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import actorgraph as ag
from actorgraph.distributed import _activity
from actorgraph.stores import open_backend
from tests.distributed.graphs import Job, asking, beside, build, counting

WITHOUT_STEP = build("counting", beside)


class Garbling:
    """Reads the thread as a damaged disk would."""

    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        return getattr(self.backend, name)

    async def read(self, thread, start, limit):
        records = await self.backend.read(thread, start, limit)
        return [record[::-1] for record in records] if thread == "t" else records


@asynccontextmanager
async def working(fleet, **options):
    async with trio.open_nursery() as nursery:
        await nursery.start(partial(fleet.work, **options))
        yield
        nursery.cancel_scope.cancel()


async def left_in_mid_run(fleet, client):
    async with working(fleet):
        run = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        queued = await client.start(counting, {"inputs": ["later"]}, thread="t", on_busy="queue")
        await fleet.until("held", 1)
    return run, queued


@pytest.mark.parametrize(
    ("cause", "error", "message"),
    [("node", ag.MigrationError, "'step'"), ("graph", ag.GraphError, "lacks"), ("damage", ag.StoreError, "damaged")],
)
async def test_the_caller_is_told_and_nothing_is_lost(fleet, monkeypatch, cause, error, message):
    monkeypatch.setattr(_activity, "MOST_FAILURES", 3)
    async with fleet.client() as client, open_backend(fleet.url) as backend:
        run, queued = await left_in_mid_run(fleet, client)
        unfit = {"node": {"apps": [WITHOUT_STEP]}, "graph": {"apps": [asking]}, "damage": {"store": Garbling(backend)}}
        async with client.events("t") as events, working(fleet, **unfit[cause]):
            with pytest.raises(error, match=f"No worker could take up the thread 't' in 3 tries.*{message}"):
                await run.wait()
            finished = await anext(events)
            assert (finished.run_id, finished.status) == (run.id, "stopped")
            snapshot = await client.wait(counting, "t")
            assert (snapshot.status, snapshot.state.steps, snapshot.next) == ("stopped", [0, 1], ("step",))
        fleet.release()
        async with working(fleet):
            assert (await (await client.start(counting, ag.Resume(), thread="t")).wait()).state.n == 5
            assert (await queued.wait()).state == Job(inputs=["later"], n=10, steps=list(range(10)), hold_at=2)


async def test_a_worker_that_fits_takes_over_from_those_that_do_not(fleet):
    async with fleet.client() as client:
        run, queued = await left_in_mid_run(fleet, client)
        async with working(fleet, apps=[WITHOUT_STEP]):
            while '"failures":2' not in await fleet.stored():
                await trio.sleep(0.05)
        fleet.release()
        async with working(fleet):
            assert [(await each.wait()).state.n for each in (run, queued)] == [5, 10]


async def test_a_request_that_fails_on_every_worker_is_refused(fleet, monkeypatch):
    class Full(Garbling):
        async def append(self, thread, *args):
            if thread == "t":
                raise ag.StoreError("No room for this one.")
            await self.backend.append(thread, *args)

    monkeypatch.setattr(_activity, "MOST_FAILURES", 3)
    async with fleet.client() as client, open_backend(fleet.url) as backend:
        async with working(fleet, store=Full(backend)):
            with pytest.raises(ag.StoreError, match=r"may have taken effect.*No room"):
                await client.start(counting, thread="t")
        async with working(fleet):
            assert (await (await client.start(counting, thread="t")).wait()).state.n == 5
