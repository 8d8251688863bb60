"""A thread's run that is cancelled during a save, or whose keeper breaks down."""

import sys

import pytest
import trio

import actorgraph as ag
from tests.threads.support import Log, build, chain, says


async def test_no_turn_starts_after_a_cancellation_during_the_first_save(store, backend, autojump_clock):
    calls, backend.delay = [], 1
    for number in range(20):
        thread = chain(a=says("a", calls=calls)).thread(f"t{number}", store)
        with trio.move_on_after(0.5):
            await thread.run()
    assert calls == []
    assert (await thread.resume()).state.log == ["a"]


async def test_updates_that_keep_the_store_busy_do_not_put_off_a_cancellation(store, backend, autojump_clock):
    async def update(after):
        await trio.sleep(after)
        with pytest.raises(ag.RunEnded):
            for _ in range(100):
                await run.update({"n": 1})

    backend.delay = 1
    app = ag.Graph(Log).add_node("idle", says("idle"), inbox=True).compile()
    async with trio.open_nursery() as nursery:
        with trio.move_on_after(5.2):
            async with app.thread("t", store).start(keep_alive=True) as run:
                nursery.start_soon(update, 0.5)  # Not 0, or it might share the first save.
                nursery.start_soon(update, 1.5)
                await trio.sleep_forever()
    assert run.state.n == 5


async def test_nothing_is_stored_after_a_save_that_a_bug_in_the_backend_broke_off(store, backend, autojump_clock):
    async def append(*args):
        del backend.append
        await trio.sleep(1)
        raise OSError("not a StoreError")

    app = build({"a": says("a", 1), "b": says("b", 3.5)}, ">a >b")
    thread = app.thread("t", store, save=ag.Every(seconds=2))
    with pytest.raises(OSError, match="not a StoreError"):
        async with thread.start():
            await trio.sleep(0.5)
            backend.append = append
    assert (await thread.resume()).state.log == ["a", "b"]


async def test_waiters_are_let_go_when_a_bug_in_the_backend_breaks_off_the_release(store, backend, autojump_clock):
    async def release(*args):
        raise OSError("not a StoreError")

    backend.release = release
    with pytest.raises(OSError, match="not a StoreError"):
        async with chain(a=says("a")).thread("t", store).start() as run:
            pass
    with trio.fail_after(10):
        assert (await run.wait()).state.log == ["a"]


async def test_the_lease_is_released_when_a_reducer_exits(store, autojump_clock):
    exits = [3]

    def add(old, new):
        return sys.exit(exits.pop()) if exits else old + new

    @ag.state
    class Total:
        n: int = ag.field(default=0, reducer=add)

    async def one(state):
        return {"n": 1}

    thread = chain(Total, a=one).thread("t", store)
    with pytest.raises(SystemExit):
        await thread.run()
    assert (await thread.resume()).state.n == 1
