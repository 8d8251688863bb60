"""What a fleet takes up by itself, and what it leaves until it is asked."""

import sys
import types

import pytest
import trio

import actorgraph as ag
from tests.distributed.graphs import counting, deadly, expiring
from tests.distributed.test_failed_attempts import working


async def test_a_turn_that_kills_its_workers_fails_the_thread_after_five_takeovers(fleet):
    async def replace_the_dead():
        while True:
            worker = fleet.command("worker", "--heartbeat", 1)
            while worker.child.poll() is None:
                await trio.sleep(0.05)

    async with fleet.client() as client, trio.open_nursery() as nursery:
        fleet.workers(1, "--heartbeat", 1)
        nursery.start_soon(replace_the_dead)
        run = await client.start(deadly, thread="t", metadata=fleet.metadata)
        with pytest.raises(ag.NodeError, match=r"taken over 5 times.*'die'.*kills the process") as caught:
            await run.wait()
        assert (caught.value.node, (await client.wait(deadly, "t")).status) == ("die", "failed")
        assert 1 < len(fleet.traces("died")) <= 6
        fleet.release()
        assert (await (await client.start(deadly, ag.Resume(), thread="t")).wait()).status == "done"
        nursery.cancel_scope.cancel()


async def test_deploys_in_the_middle_of_one_long_turn_do_not_fail_its_thread(fleet):
    async with fleet.client() as client:
        for deploy in range(1, 8):
            async with working(fleet):
                if deploy == 1:
                    run = await client.start(counting, {"hold_at": 0}, thread="t", metadata=fleet.metadata)
                await fleet.until("held", deploy)
        fleet.release()
        async with working(fleet):
            assert (await run.wait()).state.n == 5


async def test_a_fork_runs_when_it_is_resumed(client):
    await (await client.start(counting, thread="source")).wait()
    await client.store.thread("source").fork("t", at=2)
    assert (await client.wait(counting, "t")).status == "stopped"
    assert (await (await client.start(counting, ag.Resume(), thread="t")).wait()).state.n == 5


async def test_a_resume_delivers_expired_while_another_branch_runs(client, fleet):
    run = await client.start(expiring, {"hold_at": 0}, thread="t", metadata=fleet.metadata)
    while not (await client.store.thread("t").load()).interrupts:
        await trio.sleep(0.02)
    assert (await client.start(expiring, ag.Resume(), thread="t")).id == run.id
    await fleet.until("expired", 1)
    with pytest.raises(ag.ThreadBusy):
        await client.start(expiring, ag.Resume(), thread="t")
    fleet.release()
    assert (await run.wait()).status == "done"


async def test_a_worker_starts_without_compiling_the_modules_of_its_process(fleet, monkeypatch):
    compiled, module = [], types.ModuleType("with_no_pyc_file")
    module.__loader__ = types.SimpleNamespace(get_code=compiled.append)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr("temporalio.worker._worker._default_build_id", None)  # or the SDK hashes only once
    async with working(fleet):
        assert compiled == []
