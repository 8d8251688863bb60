import threading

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
