"""Turns that never wait follow each other with no task switch. Other tasks still run, and can still stop them."""

import sys
from contextvars import ContextVar
from typing import Annotated, TypedDict

import pytest
import trio

import actorgraph as ag

owner = ContextVar("owner", default="nobody")


class Count(TypedDict):
    count: int


def loop(step, steps, state=Count, **options):
    graph = ag.Graph(state, isolation="branch").add_node("step", step).add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["count"] < steps else ag.END, ["step", ag.END])
    return graph.compile(**options)


def nested(app, depth, state=Count, **options):
    for _ in range(depth):
        app = ag.Graph(state).add_node("inner", app, **options).add_edge(ag.START, "inner").compile()
    return app


depths = pytest.mark.parametrize("depth", [0, 2])


async def turns_between_ticks(step, depth):
    """How many turns of a loop ran between each two chances that another task got."""
    turns, gaps = [], []

    async def counted(state):
        turns.append(step())
        return {"count": state["count"] + 1}

    async def tick():
        while True:
            gaps.append(len(turns))
            turns.clear()
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        await nested(loop(counted, 500), depth).run({"count": 0})
        nursery.cancel_scope.cancel()
    return gaps


# Trio shuffles each round, so a task may run first in one and last in the next: two rows of turns fit between.


@depths
async def test_a_loop_that_never_waits_lets_other_tasks_run(mock_clock, depth):
    assert 16 <= max(await turns_between_ticks(lambda: None, depth)) <= 2 * 32


@depths
async def test_other_tasks_run_after_each_turn_that_takes_time(mock_clock, depth):
    assert max(await turns_between_ticks(lambda: mock_clock.jump(0.001), depth)) <= 2


@depths
@pytest.mark.parametrize("how", ["cancel", "deadline"])
async def test_no_turn_starts_once_the_caller_is_cancelled(mock_clock, depth, how):
    ran = []

    async def step(state):
        ran.append(state["count"])
        if state["count"] == 3:
            scope.cancel() if how == "cancel" else mock_clock.jump(2)
        return {"count": state["count"] + 1}

    with trio.move_on_after(1) as scope:
        await nested(loop(step, 100), depth).run({"count": 0})
    assert scope.cancelled_caught
    assert ran == [0, 1, 2, 3]


async def test_no_turn_of_a_subgraph_starts_once_middleware_has_cancelled_it(mock_clock):
    ran, scope = [], trio.CancelScope()

    class Cancellable(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            if ctx.node != "inner":
                return await call()
            with scope:
                return await call()

    async def step(state):
        ran.append(state["count"])
        if state["count"] == 3:
            scope.cancel()
        return {"count": state["count"] + 1}

    graph = ag.Graph(Count).add_node("inner", loop(step, 100)).add_edge(ag.START, "inner")
    await graph.compile(middleware=[Cancellable()]).run({"count": 0})
    assert ran == [0, 1, 2, 3]


async def add_one(state):
    return {"count": state["count"] + 1}


# Which of the reader and the next turn runs first is up to trio, so these try many times.


async def test_nothing_commits_after_the_change_at_which_a_reader_leaves(mock_clock):
    for _ in range(30):
        async with loop(add_one, 100).stream({"count": 0}) as changes:
            async for change in changes:
                if change.after["count"] == 3:
                    break
        assert changes.result.state["count"] == 3
        assert len(changes.result.report.turns) <= 4


async def test_nothing_commits_after_the_change_at_which_a_subscriber_cancels(mock_clock):
    for _ in range(30):
        async with loop(add_one, 100).start({"count": 0}) as run, run.subscribe() as changes:
            async for change in changes:
                if change.after["count"] == 3:
                    run.cancel()
        assert run.state["count"] == 3


async def test_a_subscriber_that_keeps_reading_is_not_dropped_by_a_loop(mock_clock):
    counts = []
    async with loop(add_one, 50).start({"count": 0}) as run, run.subscribe(buffer=2) as changes:
        async for change in changes:
            counts.append(change.after["count"])
            for _ in range(10):
                await trio.lowlevel.checkpoint()
    assert counts == list(range(1, 51))


@depths
async def test_a_turn_has_context_variables_of_its_own(mock_clock, depth):
    found = []

    async def step(state):
        found.append(owner.get())
        if state["count"] % 3 == 2:
            owner.set("turn")
            await trio.sleep(0)
            assert owner.get() == "turn"
        return {"count": state["count"] + 1}

    owner.set("caller")
    await nested(loop(step, 10), depth).run({"count": 0})
    assert found == ["caller"] * 10


@depths
async def test_a_reducer_has_the_context_variables_of_the_caller(mock_clock, depth):
    found = set()

    def add(old, new):
        found.add(owner.get())
        with pytest.raises(ag.Error):
            ag.current_context()
        return old + new

    class Total(TypedDict):
        count: Annotated[int, add]

    async def step(state):
        owner.set("turn")
        return {"count": 1}

    owner.set("caller")
    assert (await nested(loop(step, 5, Total), depth, Total).run({"count": 0})).state["count"] == 5
    assert found == {"caller"}


@depths
async def test_a_reducer_that_exits_ends_the_run_and_no_more_is_committed(mock_clock, depth):
    reduced = []

    def add(old, new):
        reduced.append(old)
        return sys.exit(3) if old == 2 else old + new

    class Total(TypedDict):
        count: Annotated[int, add]

    async def step(state):
        return {"count": 1}

    with pytest.raises(SystemExit, match="3"):
        await nested(loop(step, 5, Total), depth, Total, on_error="skip").run({"count": 0})
    assert reduced[-3:] == [0, 1, 2]
