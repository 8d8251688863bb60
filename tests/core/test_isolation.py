"""Nothing outside the keeper can change a state."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pytest
import trio

import actorgraph as ag
from tests.core.support import fan_out, node, note_input, sketch


@ag.state
class Tools:
    client: Any = ag.field(default=None, opaque=True)
    tags: list[int] = ag.field(factory=list)


@ag.state
class Holder:
    handles: Sequence[Any] = ag.field(reducer=ag.gather, opaque=True)
    tools: Tools = ag.channel()


@pytest.mark.parametrize(
    "mutate",
    [
        lambda state: state["log"].append(1),
        lambda state: state["log"][0]["inner"].append(1),
        lambda state: state["log"][0].update(x=1),
    ],
)
async def test_a_node_cannot_change_the_state_in_place(mutate, autojump_clock):
    given = {"log": [{"inner": []}]}
    graph = sketch("START>bad", graph=ag.Graph(), bad=node(lambda state, ctx: mutate(state)))
    with pytest.raises(ag.NodeError, match="update") as caught:
        await graph.compile().run(given)
    assert isinstance(caught.value.__cause__, TypeError | AttributeError)
    assert caught.value.state == given == {"log": [{"inner": []}]}


async def test_a_dict_changed_after_it_was_returned_leaves_the_state_alone(autojump_clock):
    kept = {"deep": {"k": [1]}}
    graph = sketch("START>a>b", a=node(kept), b=node(lambda state, ctx: kept["deep"]["k"].append(2)))
    assert (await graph.compile().run()).state.deep == {"k": [1]}


async def shared_by_parallel_turns(graph, shared, fill):
    async def work(state, ctx):
        fill(ctx.input)
        return shared

    return (await fan_out(sketch("work", graph=graph, work=work), "work", range(5)).compile().run()).state


async def test_parallel_turns_may_return_one_dict(autojump_clock):
    shared = {"gathered": [None]}
    state = await shared_by_parallel_turns(None, shared, lambda i: shared["gathered"].__setitem__(0, i))
    assert state.gathered == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", [dict, defaultdict])
async def test_parallel_turns_may_return_one_dict_that_holds_markers(kind, autojump_clock):
    inner = kind()

    def fill(i):
        inner.clear()
        inner.update({f"gone{i}": ag.DELETE, f"k{i}": ag.overwrite([i])})

    state = await shared_by_parallel_turns(None, {"deep": inner}, fill)
    assert state.deep == {f"k{i}": [i] for i in range(5)}


async def test_parallel_turns_may_return_one_list_of_opaque_items(autojump_clock):
    handles, shared = [bytearray([i]) for i in range(5)], [None]
    state = await shared_by_parallel_turns(
        ag.Graph(Holder), {"handles": shared}, lambda i: shared.__setitem__(0, handles[i])
    )
    assert list(map(id, state.handles)) == list(map(id, handles))


@pytest.mark.parametrize("wrap", [dict, ag.overwrite, lambda values: ag.overwrite(Tools(**values))])
async def test_an_opaque_value_in_a_channel_is_kept_as_it_is(wrap, autojump_clock):
    client = {"calls": []}
    graph = sketch("START>a", graph=ag.Graph(Holder), a=node({"tools": wrap({"client": client, "tags": [1]})}))
    tools = (await graph.compile().run()).state.tools
    assert tools.client is client
    assert tools.tags == [1]


async def test_an_update_that_holds_a_marker_and_itself_is_refused_at_once(autojump_clock):
    knot = {"gone": ag.DELETE}
    knot.update(left=knot, right=knot)
    with pytest.raises(ag.ValidationError, match="itself"):
        await sketch("START>a", a=node({"deep": knot})).compile().run()


async def test_the_caller_may_change_its_input_after_starting(autojump_clock):
    given = {"deep": {"k": [1]}}
    async with sketch("START>a", a=node(delay=1)).compile().start(given) as run:
        given["deep"]["k"].append(2)
        assert (await run.wait()).state.deep == {"k": [1]}


async def test_a_payload_is_frozen_when_it_is_sent(autojump_clock):
    payload = [1]

    async def work(state, ctx):
        payload.append(2)
        await trio.sleep(1)
        with pytest.raises((TypeError, AttributeError)):
            ctx.input.append(3)
        return note_input(state, ctx)

    result = await fan_out(sketch("work", work=work), "work", [payload, payload]).compile().run()
    assert result.state.gathered == [[1], [1]]


async def test_a_misspelt_field_names_node_and_key_and_nothing_is_applied(autojump_clock):
    with pytest.raises(ag.ValidationError, match=r"'a'.*cuont.*Did you mean 'count'") as caught:
        await sketch("START>a", a=node({"total": 1, "cuont": 1})).compile().run()
    assert (caught.value.node, caught.value.path, caught.value.state.total) == ("a", ("cuont",), 0)


async def test_updates_in_one_batch_are_applied_one_by_one(autojump_clock):
    updates = [{"k": {"x": 1}}, {"k": 0}, {"k": {"y": 2}}]
    finished = []

    async def work(state):
        finished.append(state)
        return updates[len(finished) - 1]

    graph = sketch("work", graph=ag.Graph(reducer=ag.deep_merge, on_conflict="last"), work=work)
    async with fan_out(graph, "work", range(3)).compile().stream() as changes:
        assert [change.after async for change in changes] == updates
    assert finished == [{}] * 3


async def test_one_app_serves_concurrent_runs(autojump_clock):
    app = sketch("START>a,b>j", a=node(delay=1), j=node(lambda state, ctx: {"other": state.count})).compile()
    results = {}

    async def run(number):
        results[number] = (await app.run({"count": number})).state.other

    async with trio.open_nursery() as nursery:
        for number in range(20):
            nursery.start_soon(run, number)
    assert results == {number: number for number in range(20)}
