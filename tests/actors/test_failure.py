import asyncio
import sys

import pytest
import trio

import actorgraph as ag
from tests.actors.building import Tally, boom, chain, drain, fan_out, forever, live_tasks, loop, one, parallel, tick


async def test_one_of_200_branches_raises(autojump_clock):
    async def work(state, ctx):
        await trio.sleep(1 if ctx.input == 77 else 100)
        raise KeyError(ctx.input)

    before = live_tasks()
    with pytest.raises(ag.NodeError) as caught:
        await fan_out(200, work).run()
    error = caught.value
    assert (error.node, error.others, error.__cause__.args, trio.current_time()) == ("work", (), (77,), 1)
    assert sorted(turn.status for turn in error.report.turns) == ["cancelled"] * 199 + ["failed"]
    assert live_tasks() == before


async def test_simultaneous_failures_come_as_one_error_with_others():
    with pytest.raises(ag.NodeError) as caught:
        await parallel(a=boom, b=boom, c=boom).run()
    errors = [caught.value, *caught.value.others]
    assert sorted(error.node for error in errors) == ["a", "b", "c"]
    assert all(error.state == Tally() and len(error.report.turns) == 3 for error in errors)


async def mistyped(state):
    return {"n": "3"}


async def write(state):
    return {"last": 1}


def misrouted():
    graph = ag.Graph(Tally).add_node("a", one).add_edge(ag.START, "a")
    return graph.add_conditional_edges("a", lambda s: "nowhere", [ag.END]).compile()


@pytest.mark.parametrize(
    ("app", "kind", "nodes", "state"),
    [
        (chain(one, boom), ag.NodeError, "b", Tally(n=1)),
        (chain(one, mistyped), ag.ValidationError, "b", Tally(n=1)),
        (chain(lambda state: 5), ag.NodeError, "a", Tally()),
        (parallel(a=write, b=write), ag.ConflictError, "ab", Tally(last=1)),
        (misrouted(), ag.RoutingError, "a", Tally()),
        (loop(100), ag.StepLimitError, ["step"], Tally(n=5)),
    ],
)
async def test_every_kind_of_failure_has_node_state_and_report(app, kind, nodes, state):
    with pytest.raises(kind) as caught:
        await app.run(max_steps=5)
    assert isinstance(caught.value, ag.RunError) and isinstance(caught.value, ag.Error)
    assert caught.value.node in nodes
    assert caught.value.state == state
    assert caught.value.report.turns


async def test_a_failure_never_cancels_the_block_and_is_raised_on_leaving(autojump_clock):
    with pytest.raises(ag.NodeError, match="boom"):
        async with chain(boom).start():
            await trio.sleep(10)
    assert trio.current_time() == 10


async def test_a_failure_seen_by_waiting_is_not_raised_again():
    async with chain(boom).start() as run:
        with pytest.raises(ag.NodeError):
            await run.wait()
        with pytest.raises(ag.RunEnded, match="has failed"):
            await run.update({"n": 1})


async def test_iteration_gives_the_commits_before_a_failure_and_then_raises_it():
    seen = []
    async with chain(one, one, boom).stream() as changes:
        with pytest.raises(ag.NodeError):
            async for change in changes:
                seen.append(change.node)
    assert seen == ["a", "b"]
    async with chain(boom).start() as run:
        with pytest.raises(ag.NodeError):
            await drain(run.subscribe())


async def test_a_failure_that_a_stream_reader_did_not_reach_is_raised_on_leaving(autojump_clock):
    with pytest.raises(ag.NodeError):
        async with chain(one, boom).stream() as changes:
            await anext(changes)
            await trio.sleep(1)


@pytest.mark.parametrize("how", ["stream", "start"])
@pytest.mark.parametrize("node", [forever, boom])
@pytest.mark.parametrize("mine", [KeyError("mine"), SystemExit(3)], ids=repr)
async def test_an_exception_from_the_block_comes_out_as_itself(how, node, mine, autojump_clock):
    before = live_tasks()
    with pytest.raises(type(mine)) as caught:
        async with getattr(chain(node), how)():
            await trio.sleep(1)
            raise mine
    assert caught.value is mine and mine.__context__ is None
    assert live_tasks() == before


async def test_a_group_from_the_block_is_neither_wrapped_nor_unwrapped():
    mine = KeyError()
    with pytest.raises(ExceptionGroup, match="mine") as caught:
        async with chain(forever).start():
            raise ExceptionGroup("mine", [mine])
    assert caught.value.exceptions == (mine,)


async def test_an_exception_from_a_block_that_is_being_cancelled_comes_out_as_itself(autojump_clock):
    with pytest.raises(KeyError), trio.move_on_after(1):
        async with chain(forever).start():
            try:
                await trio.sleep_forever()
            finally:
                raise KeyError("cleanup")


async def test_a_node_with_its_own_nursery_fails_as_a_node_error():
    async def node(state):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(boom, state)

    with pytest.raises(ag.NodeError) as caught:
        await chain(node).run()
    assert isinstance(caught.value.__cause__, ExceptionGroup)


async def bad_cleanup(state):
    try:
        await trio.sleep_forever()
    finally:
        raise OSError("cleanup")


async def bad_cleanup_in_a_nursery(state):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bad_cleanup, state)
        await trio.sleep_forever()


@pytest.mark.parametrize("sibling", [bad_cleanup, bad_cleanup_in_a_nursery])
async def test_an_error_in_the_cleanup_of_a_cancelled_turn_joins_the_others(sibling):
    with pytest.raises(ag.NodeError) as caught:
        await parallel(a=boom, b=sibling).run()
    assert [error.node for error in (caught.value, *caught.value.others)] == ["a", "b"]


async def test_a_handled_error_beside_a_running_sibling_stays_handled(autojump_clock):
    graph = ag.Graph(Tally).add_node("a", boom, on_error=lambda state, error: {"last": str(error)}).add_node("b", tick)
    result = await graph.add_edge(ag.START, "a").add_edge(ag.START, "b").compile().run()
    assert (result.status, result.state) == ("done", Tally(n=1, last="boom"))


async def test_a_handler_that_hangs_times_out_too(autojump_clock):
    async def handler(state, error):
        await trio.sleep_forever()

    with pytest.raises(ag.NodeError, match="handler timed out"):
        await chain(forever, timeout=2, on_error=handler).run()
    assert trio.current_time() == 4


async def test_turns_that_exit_the_program_are_not_wrapped():
    async def leave(state):
        sys.exit(3)

    with pytest.raises(SystemExit):
        await parallel(a=leave, b=leave, c=forever).run()


async def test_nobody_waits_for_a_keeper_that_died(autojump_clock):
    outcomes = []

    async def attempt(call, *args):
        try:
            outcomes.append(await call(*args))
        except ag.RunEnded:
            outcomes.append("refused")

    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            with pytest.raises(SystemExit):
                async with ag.open_keeper({"n": 0}, lambda old, new: sys.exit(1)) as keeper:
                    nursery.start_soon(attempt, drain, keeper.subscribe())
                    nursery.start_soon(attempt, keeper.update, {"n": 1})
                    await trio.sleep_forever()
    assert sorted(outcomes, key=str) == [[], "refused"]


async def test_an_error_from_a_nodes_own_nursery_is_named_in_the_message():
    async def boom():
        raise OSError("disk on fire")

    async def node(state):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(boom)

    with pytest.raises(ag.NodeError, match=r"'node' failed: OSError: disk on fire$"):
        await ag.Graph().add_node("node", node).add_edge(ag.START, "node").compile().run({})


async def test_awaiting_asyncio_in_a_node_points_to_the_bridge():
    async def node(state):
        await asyncio.sleep(1)

    with pytest.raises(ag.NodeError, match=r'loop="asyncio".*to_asyncio'):
        await ag.Graph().add_node("node", node).add_edge(ag.START, "node").compile().run({})
