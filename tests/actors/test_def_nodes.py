import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
import trio.testing

import actorgraph as ag
from tests.actors.building import chain, drain, fan_out

PATIENCE = 30


async def test_def_nodes_run_side_by_side_in_worker_threads():
    barrier = threading.Barrier(4, timeout=PATIENCE)

    def meet(state):
        barrier.wait()
        return {"items": [threading.get_ident()]}

    assert len(set((await fan_out(4, meet).run()).state.items) - {threading.get_ident()}) == 4


async def test_an_exception_in_a_thread_is_a_node_error():
    with pytest.raises(ag.NodeError) as caught:
        await chain(lambda state: 1 / 0).run()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


class Held:
    """A `def` node that blocks until it is let go."""

    def __init__(self):
        self.started, self.go, self.finished = trio.Event(), threading.Event(), threading.Event()

    def __call__(self, state):
        trio.from_thread.run_sync(self.started.set)
        self.go.wait(PATIENCE)
        self.finished.set()
        return {"n": 1}


@pytest.mark.parametrize("by", ["cancel", "scope"])
async def test_cancellation_waits_for_a_thread_and_discards_its_update(by):
    node = Held()

    async def let_go():
        await trio.testing.wait_all_tasks_blocked()
        node.go.set()

    async with trio.open_nursery() as nursery:
        with trio.CancelScope() as scope:
            async with chain(node).start() as run:
                await node.started.wait()
                (run if by == "cancel" else scope).cancel()
                nursery.start_soon(let_go)
        assert node.finished.is_set()
    assert (run.state.n, (await run.wait()).status) == (0, "cancelled")


async def test_an_abandoned_thread_is_not_waited_for():
    node = Held()
    async with chain(node, abandon=True).start() as run:
        await node.started.wait()
        run.cancel()
    assert not node.finished.is_set()
    node.go.set()
    await trio.to_thread.run_sync(node.finished.wait)
    assert run.state.n == 0


def test_a_timeout_on_a_def_node_requires_abandon():
    with pytest.raises(ag.GraphError, match="abandon=True"):
        chain(lambda state: None, timeout=1)


@pytest.mark.parametrize(("call", "args"), [("emit", [1]), ("once", ["x", int]), ("interrupt", ["x"])])
async def test_the_async_calls_point_to_their_blocking_forms(call, args):
    with pytest.raises(ag.NodeError, match=f"ctx.sync.{call}"):
        await chain(lambda state, ctx: getattr(ctx, call)(*args)).run()


async def test_ctx_sync_emits_records_and_asks():
    effects = []

    def node(state, ctx):
        ctx.sync.emit("working")
        ctx.sync.once("effect", effects.append, 1)
        return {"last": ctx.sync.interrupt("ok?")}

    async with chain(node).start() as run:
        await run.answer((await run.wait()).interrupts[0].id, "yes")
    emitted = [event.data for event in await drain(run.events(since=0)) if isinstance(event, ag.Emitted)]
    assert (emitted, effects, run.state.last) == (["working", "working"], [1], "yes")


async def test_a_thread_that_waits_to_emit_is_freed_by_cancellation():
    def chatter(state, ctx):
        while True:
            ctx.sync.emit("token")

    async with chain(chatter).start() as run, run.events(buffer=4, overflow="block") as events:
        while not isinstance(await anext(events), ag.Emitted):
            pass
        run.cancel()
        assert (await run.wait()).status == "cancelled"


async def test_ctx_sync_is_refused_in_an_async_node():
    async def node(state, ctx):
        ctx.sync.emit(1)

    with pytest.raises(ag.NodeError, match="would block the event loop"):
        await chain(node).run()


async def test_a_node_gets_as_many_threads_as_its_concurrency():
    barrier = threading.Barrier(200, timeout=PATIENCE)
    result = await fan_out(200, lambda state: {"items": [barrier.wait()]}, concurrency=200).run()
    assert sorted(result.state.items) == list(range(200))


async def test_waiting_for_a_thread_is_not_counted_in_the_timeout(mock_clock):
    """The first 64 turns time out while they hold the node's threads. The rest start after that."""
    started, go = threading.Semaphore(0), threading.Event()

    def work(state):
        started.release()
        go.wait(PATIENCE)
        return {"n": 1}

    async with fan_out(70, work, timeout=10, on_error="skip", abandon=True).start() as run:
        for count in (64, 6):
            for _ in range(count):
                assert await trio.to_thread.run_sync(started.acquire, True, PATIENCE)
            mock_clock.jump(11 if count == 64 else 9)
        go.set()
        assert (await run.wait()).state.n == 6


async def test_a_run_that_blocks_all_its_threads_holds_up_no_other():
    go = threading.Event()
    async with fan_out(500, lambda state: {"n": int(go.wait(PATIENCE))}).start() as wide:
        await trio.testing.wait_all_tasks_blocked()
        await chain(lambda state: go.set()).run()
        assert (await wide.wait()).state.n == 500


async def test_ctx_sync_works_from_a_nodes_own_thread_pool():
    effects = []

    def work(state, ctx):
        def one(n):
            ctx.sync.emit(n)
            return ctx.sync.once(f"effect {n}", lambda: effects.append(n) or n)

        with ThreadPoolExecutor(3) as pool:
            items = list(pool.map(one, range(3)))
            return {"items": [*items, pool.submit(ctx.sync.interrupt, "more", expect=int).result()]}

    async with chain(work).start() as run, run.events() as events:
        emitted = [event.data async for event in events if isinstance(event, ag.Emitted)]
        await run.answer((await run.wait()).interrupts[0].id, 3)
        assert ((await run.wait()).state.items, sorted(emitted), sorted(effects)) == (
            [0, 1, 2, 3],
            [0, 1, 2],
            [0, 1, 2],
        )


async def test_two_threads_of_a_nodes_pool_cannot_share_the_name_of_an_effect():
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def work(state, ctx):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda n: ctx.sync.once("same", int, barrier.wait()), range(2)))

    with pytest.raises(ag.NodeError, match="Give each its own"):
        await chain(work).run()
