import enum

import pytest

import actorgraph as ag
from tests.core.support import fan_out, node, note_input, ran, sketch


class Way(enum.StrEnum):
    LEFT = "left"


def routed(router, targets=("left", "right"), otherwise=None):
    graph = sketch("START>a", a=node({"count": 1}), left=node(note_input), right=node(note_input))
    return graph.add_conditional_edges("a", router, targets, otherwise).compile()


def going(goto):
    options = {"a": {"destinations": ["b", "c"]}}
    return sketch("START>a>usual", a=node(goto=goto), b=node(note_input), c=node(), options=options).compile()


async def test_a_router_sees_the_commit_and_the_value(autojump_clock):
    app = routed(lambda state, value: "left" if (state.count, value) == (1, "a") else "right")
    assert ran(await app.run()) == ["a", "left"]


@pytest.mark.parametrize("label", ["yes", True, 0, None, (), ("a", "b"), Way.LEFT])
async def test_any_hashable_label_picks_its_target(label, autojump_clock):
    assert ran(await routed(lambda state: label, {label: "left", "no": "right"}).run()) == ["a", "left"]


async def test_a_send_names_a_node_even_where_a_label_is_spelled_alike(autojump_clock):
    app = routed(lambda state: ag.Send("left", 1), {"left": "right", "right": "left"})
    assert ran(await app.run()) == ["a", "left"]


async def test_a_send_to_an_enum_member_runs_under_the_plain_name(autojump_clock):
    result = await routed(lambda state: ag.Send(Way.LEFT, 1)).run()
    assert [type(name) for name in ran(result)] == [str, str]


async def test_a_list_may_mix_names_sends_and_end(autojump_clock):
    result = await routed(lambda state: ["left", ag.Send("right", 1), ag.Send("right", 1), ag.END, "left"]).run()
    assert result.state.gathered == ["a", 1, 1]


@pytest.mark.parametrize("nothing", [[], (), None])
async def test_an_empty_fan_out_goes_to_otherwise_or_fails(nothing, autojump_clock):
    assert ran(await routed(lambda state: nothing, ["left"], "right").run()) == ["a", "right"]
    with pytest.raises(ag.RoutingError, match="otherwise") as caught:
        await routed(lambda state: nothing).run()
    assert (caught.value.node, caught.value.state.count) == ("a", 0)


async def test_an_empty_fan_out_from_start_fails(autojump_clock):
    with pytest.raises(ag.RoutingError, match="otherwise") as caught:
        await fan_out(sketch("a"), "a", []).compile().run()
    assert caught.value.node == ag.START


@pytest.mark.parametrize(
    "answer", ["a", "", 0, False, {}, {"left"}, [["left"]], [None], ag.START, ag.Send("a"), ag.Send(ag.END)]
)
async def test_an_answer_that_is_no_target_is_a_routing_error(answer, autojump_clock):
    with pytest.raises(ag.RoutingError, match="router of 'a'"):
        await routed(lambda state: answer).run()


async def test_a_misspelt_target_is_suggested(autojump_clock):
    with pytest.raises(ag.RoutingError, match="Did you mean 'left'"):
        await routed(lambda state: "lfet").run()


async def test_a_router_that_raises_commits_nothing(autojump_clock):
    with pytest.raises(ag.RoutingError) as caught:
        await routed(lambda state: 1 / 0).run()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.value.state.count == 0


async def test_edges_and_several_routers_all_count(autojump_clock):
    graph = sketch("START>a>b c d")
    graph.add_conditional_edges("a", lambda state: "c", ["c"]).add_conditional_edges("a", lambda state: "d", ["d"])
    assert sorted(ran(await graph.compile().run())) == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("goto", "after"),
    [(None, ["usual"]), ("b", ["b"]), (["b", "c"], ["b", "c"]), ([ag.Send("b", 1)] * 2, ["b", "b"]), (ag.END, [])],
)
async def test_goto_replaces_the_edges(goto, after, autojump_clock):
    assert sorted(ran(await going(goto).run())) == ["a", *after]


@pytest.mark.parametrize("goto", ["usual", "nowhere", ag.Send("usual"), [], "", 0])
async def test_goto_must_be_among_the_destinations(goto, autojump_clock):
    with pytest.raises(ag.RoutingError, match=r"destinations|empty goto"):
        await going(goto).run()


async def test_a_value_reaches_the_successors_and_the_result(autojump_clock):
    result = await sketch("START>a>b", a=node(value={"k": [1]}), b=node(note_input, value=0)).compile().run()
    assert (result.state.gathered, result.value) == ([{"k": [1]}], 0)


async def test_a_value_that_does_not_reach_end_is_not_the_result(autojump_clock):
    assert (await sketch("START>a>b", b=node(value=None)).compile().run()).value is None


@pytest.mark.parametrize("delays", [(1, 2), (2, 1)])
async def test_of_several_values_the_last_in_graph_order_is_the_result(delays, autojump_clock):
    assert (await sketch("START>a,b", a=node(delay=delays[0]), b=node(delay=delays[1])).compile().run()).value == "b"


async def test_a_graph_with_no_nodes_returns_its_input(autojump_clock):
    result = await sketch("START>END").compile().run({"count": 3})
    assert (result.status, result.state.count) == ("done", 3)


@pytest.mark.parametrize("answer", ["text", 3, [{"count": 1}], ag.Send("a"), False, ag.Command(update=[1])])
async def test_a_node_that_returns_no_update_fails(answer, autojump_clock):
    async def a(state):
        return answer

    with pytest.raises(ag.NodeError, match=r"'a' returned .*ag\.Command"):
        await sketch("START>a", a=a).compile().run()


async def test_a_payload_that_cannot_be_frozen_names_the_sender(autojump_clock):
    with pytest.raises(ag.ValidationError, match=r"'a'.*payload\.lock"):
        await routed(lambda state: ag.Send("left", {"lock": bytearray()})).run()
