import signal
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from tests.actors.building import chain, drain, fan_out, forever, inbox, live_tasks, loop, one, tick


async def test_cancel_ends_the_run_and_keeps_what_was_committed(autojump_clock):
    async with chain(tick, tick, tick).start() as run:
        await trio.sleep(1.5)
        run.cancel()
        run.cancel()
        result = await run.wait()
    assert (result.status, result.state.n, trio.current_time()) == ("cancelled", 1, 1.5)
    assert [turn.status for turn in result.report.turns] == ["done", "cancelled"]


async def test_cancel_before_the_first_turn_runs_nothing():
    async with chain(one).start() as run:
        run.cancel()
    assert ((await run.wait()).status, run.state.n) == ("cancelled", 0)


async def test_cancel_after_the_end_changes_nothing():
    async with chain(one).start() as run:
        await run.wait()
        run.cancel()
    assert (await run.wait()).status == "done"


async def test_a_turn_that_outlasts_its_cancellation_commits_nothing(autojump_clock):
    async def stubborn(state):
        with trio.CancelScope(shield=True):
            await trio.sleep(5)
        return {"n": 1}

    async with chain(stubborn).start() as run:
        await trio.sleep(1)
        run.cancel()
    assert (run.state.n, trio.current_time()) == (0, 5)


async def test_a_run_stopped_from_outside_is_not_taken_for_paused(autojump_clock):
    async def watch():
        seen.extend(await drain(events))

    for _ in range(20):
        seen = []
        async with trio.open_nursery() as nursery:
            with trio.move_on_after(1):
                async with fan_out(3, forever, concurrency=2).start() as run:
                    events = run.events()
                    nursery.start_soon(watch)
        assert [event.status for event in seen if isinstance(event, ag.RunFinished)] == ["stopped"]
        assert (await run.wait()).status == "cancelled"


async def by_run(app):
    await app.run()


async def by_stream(app):
    async with app.stream() as changes:
        async for _ in changes:
            pass


async def by_start(app):
    async with app.start(keep_alive=True) as run:
        while True:
            await run.send("work" if "work" in app.mermaid() else "step")


@pytest.mark.parametrize("drive", [by_run, by_stream, by_start])
@pytest.mark.parametrize("app", [loop(10**6), fan_out(500, concurrency=3)], ids=["loop", "queue"])
async def test_cancelling_the_caller_at_any_moment_leaves_no_task(drive, app):
    before = live_tasks()
    for rounds in [*range(8)] * 15:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(drive, app)
            for _ in range(rounds):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert live_tasks() == before


async def test_nothing_runs_after_a_consumer_of_nested_subgraphs_is_cancelled(autojump_clock):
    ticks = []

    async def inner(state):
        ticks.append(trio.current_time())
        return await tick(state)

    before = live_tasks()
    with trio.move_on_after(2.5):
        await by_stream(chain(chain(loop(100, inner))))
    await trio.sleep(100)
    assert (ticks, live_tasks()) == ([0, 1, 2], before)


async def test_nobody_waits_for_ever_on_a_stopped_run(autojump_clock):
    async def send():
        with pytest.raises(ag.RunEnded):
            await run.send("work")

    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            with trio.move_on_after(1):
                async with inbox(forever, mailbox=1).start(keep_alive=True) as run:
                    await run.send("work")
                    nursery.start_soon(send)
                    nursery.start_soon(run.wait)
                    nursery.start_soon(drain, run.subscribe())
                    await trio.sleep_forever()
    assert trio.current_time() == 1


async def test_closing_a_generator_that_streams_ends_the_run():
    async def nodes():
        async with chain(one, forever).stream() as changes:
            async for change in changes:
                yield change.node

    before = live_tasks()
    async with aclosing(nodes()) as generator:
        assert await anext(generator) == "a"
    assert live_tasks() == before


PROGRAM = """
import signal, sys, trio
from tests.actors import building

async def node(state):
    if state.n == 50:
        print("ready", flush=True)
        if sys.argv[2] == "waiting":
            await trio.sleep_forever()
        while sys.argv[2] == "spinning":
            pass
    return {"n": 1}

async def main():
    app = building.loop(10**9, node)
    if sys.argv[1] == "run":
        await app.run(max_steps=10**9)
    async with getattr(app, sys.argv[1])(max_steps=10**9) as handle:
        if sys.argv[1] == "stream":
            async for _ in handle:
                pass

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    trio.run(main)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("how", ["run", "stream", "start"])
@pytest.mark.parametrize("doing", ["waiting", "spinning", "looping"])
def test_ctrl_c_comes_out_as_a_plain_keyboard_interrupt(how, doing):
    command, pipe = [sys.executable, "-c", PROGRAM, how, doing], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("interrupted\n", "")
        finally:
            process.kill()


AT_EVERY_CALL = """
import itertools, signal, sys, trio
from inspect import CO_COROUTINE
from tests.actors.building import chain, fan_out, one

app = chain(fan_out(2, concurrency=1), one)

def interrupt_at(calls):
    def profile(frame, event, arg):
        # Python runs signal handlers on entering a function and on coming back from C.
        handles_signals = event == "c_return" or (event == "call" and not frame.f_code.co_flags & CO_COROUTINE)
        if handles_signals and "_actors" in frame.f_code.co_filename and next(counter) == calls:
            sent.append(calls)
            signal.raise_signal(signal.SIGINT)

    counter = itertools.count()
    sys.setprofile(profile)

async def main(calls):
    interrupt_at(calls)
    try:
        if sys.argv[1] == "run":
            await app.run()
        else:
            async with app.stream() as changes:
                async for _ in changes:
                    pass
    finally:
        sys.setprofile(None)

signal.signal(signal.SIGINT, signal.default_int_handler)
sent, caught = [], []
for calls in itertools.count():
    try:
        trio.run(main, calls)
    except KeyboardInterrupt:
        caught.append(calls)
    if calls not in sent:
        break
assert caught == sent and len(sent) > 100
"""


@pytest.mark.parametrize("how", ["run", "stream"])
def test_ctrl_c_at_any_call_of_the_runtime_ends_the_run(how):
    command = [sys.executable, "-c", AT_EVERY_CALL, how]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True, timeout=120)
