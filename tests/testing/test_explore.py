import dataclasses
import itertools
import random
import time
from collections.abc import Mapping, Set
from typing import Annotated, TypedDict

import pytest
import trio

import actorgraph as ag
from actorgraph.testing import explore
from tests.actors.support import alone, build, fan_out, gives, hangs, writes


def values(report, name):
    return sorted(ag.thaw(variant.value) for variant in report.fields[name])


async def copy(state):
    return {"y": state.x}


async def test_it_finds_an_append_from_two_branches_and_passes_with_gather(autojump_clock):
    report = await explore(build({"a": writes(log=["a"]), "b": writes(100, log=["b"])}).compile())
    assert not report and list(report.fields) == ["log"]
    assert values(report, "log") == [["a", "b"], ["b", "a"]]
    assert "'log' depends on the order" in str(report) and "['b', 'a'] with seeds" in str(report)
    mended = await explore(build({"a": writes(items=["a"]), "b": writes(100, items=["b"])}).compile())
    assert mended.ok and str(mended) == "No result depends on the order, in 32 seeded runs."


async def test_it_finds_a_read_of_what_a_sibling_writes_and_passes_with_an_edge(autojump_clock):
    nodes = {"writer": writes(100, x=1), "reader": copy}
    assert values(await explore(build(nodes).compile()), "y") == [0, 1]
    assert await explore(build(nodes, "writer>reader").compile())
    assert trio.current_time() == 2 * 32 * 100


async def test_it_finds_a_read_of_what_the_end_of_a_long_branch_writes():
    chain = {f"n{i}": writes() for i in range(30)} | {"n30": writes(x=1)}
    edges = " ".join(f"{a}>{b}" for a, b in itertools.pairwise(chain))
    assert values(await explore(build({**chain, "reader": copy}, edges).compile(), seeds=12), "y") == [0, 1]


async def test_every_order_of_reads_and_commits_of_two_turns_comes_up():
    async def count(state, ctx):
        return {"log": [f"{ctx.input}{len(state.log)}"]}

    report = await explore(fan_out(count, "ab").compile(), seeds=64)
    assert values(report, "log") == [["a0", "b0"], ["a0", "b1"], ["b0", "a0"], ["b0", "a1"]]


def tangle(pause):
    async def step(state, ctx):
        await trio.sleep(pause())
        return {"log": [f"{ctx.input}{len(state.log)}"]}

    def blocking(state):
        time.sleep(pause())
        return {"log": ["thread"]}

    graph = fan_out(fan_out(step, "abc", concurrency=2).compile(), range(3), limiter=trio.CapacityLimiter(2))
    return graph.add_node("thread", blocking).add_edge(ag.START, "thread").compile()


async def logs(pause, seeds):
    report = await explore(tangle(pause), seeds=seeds)
    return [result.state.log for result in report.results.values()]


def test_a_seed_replays_its_order_on_either_clock_whatever_the_nodes_sleep():
    def jitter():
        return random.random() / 1000

    expected = trio.run(logs, lambda: 0, 8)
    assert len({tuple(log) for log in expected}) == 8
    assert trio.run(logs, jitter, 8) == expected
    assert trio.run(logs, jitter, iter([5, 2]), clock=trio.testing.MockClock(autojump_threshold=0)) == [
        expected[5],
        expected[2],
    ]


async def wait_for_a_socket():
    ours, theirs = trio.socket.socketpair()
    with ours, theirs:
        trio.lowlevel.spawn_system_task(send_later, theirs)
        await ours.recv(1)


async def send_later(socket):
    await trio.sleep(0.005)
    await socket.send(b"!")


@pytest.mark.parametrize(
    "wait", [lambda: trio.sleep(0.005), lambda: trio.to_thread.run_sync(time.sleep, 0.005), wait_for_a_socket]
)
async def test_a_turn_that_waits_for_the_clock_a_thread_or_io_is_not_passed_over(wait):
    """This fails if trio stops waiting through the public functions that `explore` looks for."""

    async def slow(state):
        await wait()
        return {"log": ["a"]}

    async def orders(first):
        report = await explore(build({"a": first, "b": writes(log=["b"])}).compile(), seeds=8)
        return [result.state.log for result in report.results.values()]

    assert await orders(slow) == await orders(writes(log=["a"]))


async def test_it_needs_no_time_to_pass(mock_clock):
    assert len(set(map(tuple, await logs(lambda: 0, 4)))) == 4


async def test_it_looks_inside_subgraphs():
    report = await explore(alone(alone(build({"writer": writes(x=1), "reader": copy}).compile())))
    assert list(report.fields) == ["y"]


async def test_it_reports_the_value_and_passes_over_a_racer_that_never_ends():
    async def echo(state, ctx):
        return ag.Command(value=ctx.input)

    nodes = {
        "a": gives("a"),
        "b": gives("b"),
        "never": hangs,
        "inf": writes(float("inf")),
        "j": (echo, {"join": "first"}),
    }
    assert values(await explore(build(nodes, "a>j b>j never>j inf>j").compile()), "result.value") == ["a", "b"]


async def test_it_reports_failing_in_some_orders_with_a_seed_that_fails_again():
    async def divide(state):
        return {"y": 1 // state.x}

    app = build({"writer": writes(x=1), "reader": divide}).compile()
    report = await explore(app)
    assert values(report, "result.status") == ["done", "failed"] and "ZeroDivisionError" in str(report)
    seed = next(iter(report.failures))
    assert (await explore(app, seeds=[seed])).failures[seed].node == "reader"


async def test_failing_in_every_order_is_not_ok():
    report = await explore(build({"a": writes(x=1), "b": writes(x=2)}).compile(), seeds=4)
    assert not report.ok and not report.fields and "4 of 4 runs failed" in str(report)


async def test_it_tells_an_absent_key_from_none_and_takes_nan_for_itself():
    async def maybe(state):
        return {"seen": None} if "nan" in state else None

    async def nan(state):
        return {"nan": float("nan")}

    report = await explore(build({"a": nan, "b": maybe}, schema=None).compile())
    assert list(report.fields) == ["seen"] and "absent with seed" in str(report)


async def test_turns_may_wait_for_each_other(autojump_clock):
    async def meet(state, ctx):
        ready = ctx.deps.setdefault(ctx.run_id, {"a": trio.Event(), "b": trio.Event()})
        await trio.sleep(1)
        ready[ctx.node].set()
        for event in ready.values():
            await event.wait()

    assert await explore(build({"a": meet, "b": meet}).compile(), seeds=8, deps={})


async def test_a_loop_that_waits_for_a_siblings_write_is_not_starved_of_it():
    graph = build({"writer": writes(x=1), "poll": writes()})
    graph.add_conditional_edges("poll", lambda state: ag.END if state.x else "poll", ["poll"])
    assert await explore(graph.compile(), seeds=6, max_steps=500)


async def test_it_can_be_cancelled_and_its_errors_are_not_grouped(autojump_clock):
    with trio.move_on_after(1) as scope:
        await explore(alone(hangs))
    assert scope.cancelled_caught
    with pytest.raises(TypeError, match="max_steps"):
        await explore(alone(hangs), max_step=1)


@pytest.mark.parametrize("seeds", [0, -1, [], "12", 1.5, True])
async def test_seeds_that_would_try_nothing_are_refused(seeds):
    with pytest.raises(ValueError, match="seeds must be"):
        await explore(alone(hangs), seeds=seeds)


@pytest.mark.parametrize("kind", [dict[str, int], Mapping[str, int]])
@pytest.mark.parametrize("reducer", [ag.merge, ag.deep_merge])
async def test_it_reports_the_order_of_a_maps_keys(kind, reducer):
    class Scores(TypedDict):
        scores: Annotated[kind, reducer]

    nodes = {"a": writes(scores={"a": 1}), "b": writes(scores={"b": 1})}
    report = await explore(build(nodes, schema=Scores).compile())
    assert sorted(list(variant.value) for variant in report.fields["scores"]) == [["a", "b"], ["b", "a"]]
    assert "{'b': 1, 'a': 1} with seed" in str(report)
    assert await explore(build(nodes, "a>b", schema=Scores).compile())


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (0, x), lambda x: {"in": x}, Box])
async def test_it_reports_key_order_deep_in_a_field_a_value_and_a_payload(wrap):
    def ordered(state):
        return wrap(dict.fromkeys("ab" if state.x else "ba"))

    async def give(state):
        return ag.Command(update={"items": [ordered(state)]}, value=ordered(state), goto=ag.END)

    async def ask(state, ctx):
        await ctx.interrupt("look", ordered(state))

    report = await explore(build({"writer": writes(x=1), "give": give}).compile())
    assert list(report.fields) == ["items", "result.value"]
    report = await explore(build({"writer": writes(x=1), "ask": ask}).compile())
    assert list(report.fields) == ["questions.ask.look"]


async def test_the_order_of_a_sets_members_and_of_the_states_own_fields_is_no_difference():
    class Tags(TypedDict, total=False):
        tags: Annotated[Set[str], ag.union]
        a: int
        b: int

    assert await explore(build({"a": writes(tags={"a"}, a=1), "b": writes(tags={"b"}, b=1)}, schema=Tags).compile())


async def test_it_says_that_it_stopped_at_a_receive():
    async def listens(state, ctx):
        await ctx.receive("note")

    app = ag.Graph().add_node("listens", listens).add_edge(ag.START, "listens").compile()
    assert "Nothing was tried past a ctx.receive" in str(await explore(app, seeds=2))
