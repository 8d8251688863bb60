"""Real processes, killed with SIGKILL at the worst moments, on each store that outlives one."""

import signal
import sys

import pytest
import trio

import actorgraph as ag
from tests.distributed.fleet import Process
from tests.host.desk import DESK, LEASE, log_of, until


def program(url, action, when="never", log=""):
    return Process(sys.executable, "-m", "tests.host.desk", url, action, when, log)


async def killed(*arguments):
    with program(*arguments) as process:
        assert await trio.to_thread.run_sync(process.child.wait, 60) == -signal.SIGKILL, process.output()


@pytest.fixture
async def store(persistent_url):
    async with ag.open_store(persistent_url, lease=LEASE) as store:
        yield store


@pytest.fixture
async def host(store):
    async with ag.open_host(store) as host:
        yield host


async def test_a_signal_whose_sender_is_killed_as_it_is_stored_is_received_once(persistent_url, store, host):
    await (await host.start(DESK, {"wanted": 1}, thread="t")).wait()
    await killed(persistent_url, "signal", "after", "signals")
    assert await until(store, 2) == ["hello", "handled"]
    await host.signal(DESK, "t", "customer", "hello", key="event")
    assert (await DESK.thread("t", store).run({"timeout": 0})).state.log[2:] == ["nothing", "handled"]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("input", [{"wanted": 1}, {"sleep": 0.2, "wanted": 1}], ids=["signal", "timer"])
async def test_a_host_killed_as_it_wakes_a_thread_leaves_that_to_the_next(persistent_url, store, host, input, when):
    await DESK.thread("t", store).run(input)
    await store.thread("t").signal("customer", "hello")
    await killed(persistent_url, "recover", when, "t")
    await host.recover(DESK)
    assert await until(store, 2) == ["hello", "handled"]
    again = await (await host.start(DESK, {"sleep": 0, "timeout": 0}, thread="t", on_busy="queue")).wait()
    assert again.state.log == ["hello", "handled", "nothing", "handled"]


@pytest.mark.parametrize(("when", "log"), [("after", "queue"), ("after", "t")], ids=["queued", "taken"])
async def test_input_whose_host_is_killed_runs_once_though_it_is_posted_again(persistent_url, store, host, when, log):
    await DESK.thread("t", store).run({})
    await killed(persistent_url, "start", when, log)
    await host.recover(DESK, deps="later")
    assert await until(store, 3) == ["handled", "next", "handled by later"]
    run = await host.start(DESK, {"log": ["next"]}, thread="t", on_busy="queue", key="event")
    assert (await run.wait()).state.log == await log_of(store) == ["handled", "next", "handled by later"]


async def test_a_follow_up_that_waits_behind_a_pause_outlives_its_host(persistent_url, store, host):
    (question,) = (await DESK.thread("t", store).run({"ask": True})).interrupts
    with program(persistent_url, "start") as process:
        await trio.to_thread.run_sync(process.expect, "ready")
    await host.recover(DESK)
    await host.answer(DESK, "t", question.id, True)
    assert await until(store, 3) == ["handled", "next", "handled"]


async def test_two_hosts_on_one_store_wake_each_thread_once_though_one_is_killed(persistent_url, store):
    threads = [f"t{n}" for n in range(12)]
    with program(persistent_url, "recover") as one, program(persistent_url, "recover") as two:
        for process in (one, two):
            await trio.to_thread.run_sync(process.expect, "ready")
        for thread in threads:
            await DESK.thread(thread, store).run({"sleep": 0.5, "wanted": 1})
        for thread in threads:
            await store.thread(thread).signal("customer", thread)
        await until(store, 2, threads[0])
        one.child.kill()
        assert [await until(store, 2, thread) for thread in threads] == [[thread, "handled"] for thread in threads]
