import pytest
import trio

import actorgraph as ag
from tests.core.support import Board, fan_out, node, sketch

any_timing = pytest.mark.parametrize("delays", [(0, 0), (1, 9), (9, 1)])


def increment(state, ctx):
    return {"count": state.count + 1}


def parallel(a, b, delays, graph=None):
    edges = "START>before_a>a START>before_b>longer>b"
    waits = {"before_a": node(delay=delays[0]), "before_b": node(delay=delays[1])}
    return sketch(edges, graph=graph, a=node(a), b=node(b), **waits).compile()


class Counter(ag.Actor):
    async def receive(self, state, ctx):
        return increment(state, ctx)


@any_timing
async def test_parallel_increments_conflict_on_every_timing(delays, autojump_clock):
    with pytest.raises(ag.ConflictError, match=r"reducer.*edge.*on_conflict") as caught:
        await parallel(increment, increment, delays).run()
    error = caught.value
    assert (error.field, error.path, sorted(error.nodes), error.state.count) == ("count", ("count",), ["a", "b"], 1)
    assert (await parallel({"total": 1}, {"total": 1}, delays).run()).state.total == 2


@any_timing
@pytest.mark.parametrize(
    ("a", "b", "path"),
    [
        ({"count": 0}, {"count": 0}, ("count",)),
        ({"count": ag.DELETE}, {"count": 1}, ("count",)),
        ({"total": ag.overwrite(1)}, {"total": ag.overwrite(1)}, ("total",)),
        ({"flat": {"k": {"x": 1}}}, {"flat": {"k": {"y": 1}}}, ("flat", "k")),
        ({"flat": {"k": ag.DELETE}}, {"flat": {"k": 1}}, ("flat", "k")),
        ({"flat": ag.overwrite({})}, {"flat": {"k": 1}}, ("flat",)),
        ({"deep": {"k": {"x": 1}}}, {"deep": {"k": {"x": 2}}}, ("deep", "k", "x")),
        ({"deep": {"k": 0}}, {"deep": {"k": {"x": {"y": 1}}}}, ("deep", "k")),
        ({"deep": {"k": 0}}, {"deep": {"k": {}}}, ("deep", "k")),
        ({"rows": [{"id": 1}]}, {"rows": [ag.remove(1)]}, ("rows", 1)),
    ],
)
async def test_writes_to_overlapping_places_conflict(a, b, path, delays, autojump_clock):
    with pytest.raises(ag.ConflictError) as caught:
        await parallel(a, b, delays).run()
    assert caught.value.path == path


@any_timing
async def test_writes_to_different_places_are_all_kept(delays, autojump_clock):
    a = {"count": 1, "flat": {"a": 1}, "deep": {"k": {"a": 1}, "e": {}, "f": {}}, "rows": [{"id": 1}]}
    b = {"other": 1, "flat": {"b": 1}, "deep": {"k": {"b": 1}, "e": {}, "f": {"x": 1}}, "rows": [{"id": 2}]}
    state = (await parallel(a, b, delays).run()).state
    assert (state.count, state.other, state.flat, len(state.rows)) == (1, 1, {"a": 1, "b": 1}, 2)
    assert state.deep == {"k": {"a": 1, "b": 1}, "e": {}, "f": {"x": 1}}


@pytest.mark.parametrize(("delays", "later"), [((1, 2), "b"), ((2, 1), "a")])
async def test_on_conflict_last_lets_the_later_commit_win(delays, later, autojump_clock):
    assert (await parallel({"latest": "a"}, {"latest": "b"}, delays).run()).state.latest == later
    app = parallel({"flat": {"k": "a"}}, {"flat": {"k": "b"}}, delays, ag.Graph(Board, on_conflict="last"))
    assert (await app.run()).state.flat == {"k": later}


async def test_writes_before_a_fork_in_one_branch_and_after_the_join_do_not_conflict(autojump_clock):
    graph = sketch("START>first>a,b>j", first=node(increment), a=node(increment), j=node(increment))
    assert (await graph.compile().run()).state.count == 3


async def test_a_branch_that_ended_long_ago_still_conflicts(autojump_clock):
    graph = sketch("START>side START>a,b>j", side=node(increment), a=node(delay=9), j=node(increment))
    with pytest.raises(ag.ConflictError, match="'side' and 'j'"):
        await graph.compile().run()


async def test_sends_to_one_node_conflict_even_one_at_a_time(autojump_clock):
    graph = sketch("work", work=node(increment), options={"work": {"concurrency": 1}})
    with pytest.raises(ag.ConflictError, match="two turns of 'work'"):
        await fan_out(graph, "work", range(2)).compile().run()


async def test_turns_of_one_actor_do_not_conflict(autojump_clock):
    graph = fan_out(sketch("work>j", work=Counter, j=node(increment)), "work", range(5))
    assert (await graph.compile().run()).state.count == 6


@any_timing
async def test_an_actors_turn_does_not_hide_an_earlier_write_from_its_next_turn(delays, autojump_clock):
    nodes = {"write": node(increment, delays[0]), "idle": node(delay=delays[1]), "actor": Counter}
    graph = sketch("START>write,idle>actor", options={"actor": {"join": "each"}}, **nodes)
    with pytest.raises(ag.ConflictError) as caught:
        await graph.compile().run()
    assert sorted(caught.value.nodes) == ["actor", "write"]


def inbox(update, delay=0, **options):
    return sketch("a", a=node(update, delay), options={"a": {"inbox": True, **options}}).compile()


async def test_messages_that_overlap_conflict(autojump_clock):
    with pytest.raises(ag.ConflictError, match="concurrency=1") as caught:
        async with inbox(increment, 2).start(keep_alive=True) as run:
            await run.send("a")
            await trio.sleep(1)
            await run.send("a")
    assert caught.value.state.count == 1


async def test_messages_taken_one_at_a_time_do_not_conflict(autojump_clock):
    async with inbox(increment, 1, concurrency=1).start(keep_alive=True) as run:
        for _ in range(5):
            await run.send("a")
    assert run.state.count == 5


@pytest.mark.parametrize("outside", [{"k": {"x": 0}}, {"k": 0}, ag.overwrite({})])
async def test_a_turn_may_not_overwrite_an_outside_update_that_it_did_not_see(outside, autojump_clock):
    with pytest.raises(ag.ConflictError) as caught:
        async with sketch("START>a", a=node({"deep": {"k": {"x": 1}}}, 2)).compile().start() as run:
            await trio.sleep(1)
            await run.update({"deep": outside}, node="operator")
            for key in range(600):
                await run.update({"flat": {key: 1}})
    assert caught.value.nodes == ("operator", "a")


async def test_a_turn_may_overwrite_an_outside_update_that_it_saw(autojump_clock):
    async with sketch("START>a>b", a=node({"count": 1, "other": 1}), b=node(delay=2)).compile().start() as run:
        await trio.sleep(1)
        await run.update({"count": 5})
    assert run.state.count == 5
    async with sketch("START>a>b", a=node(delay=2), b=node(increment)).compile().start() as run:
        await trio.sleep(1)
        await run.update({"count": 5})
    assert run.state.count == 6
