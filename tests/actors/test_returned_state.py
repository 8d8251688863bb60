"""A node that returns the state that it was given must not double a field."""

import operator
from typing import Annotated, TypedDict

import pytest

import actorgraph as ag


class Chat(TypedDict):
    messages: Annotated[list[str], operator.add]
    seen: Annotated[set[str], operator.or_]
    n: int


def app(node, **options):
    return ag.Graph(Chat).add_node("n", node, **options).add_edge(ag.START, "n").compile()


async def the_state(state):
    return state


async def a_copy(state):
    return {**state, "n": 2}


async def in_a_command(state):
    return ag.Command(update=state)


@pytest.mark.parametrize(
    "graph",
    [
        app(the_state),
        app(a_copy),
        app(in_a_command),
        app(lambda state: state),
        app(the_state).using(ag.Middleware()),
        app(app(the_state)),
        app(app(lambda state: None), output=lambda state: state),
        app(lambda state: 1 / 0, on_error=lambda state, error: state),
    ],
)
async def test_it_is_refused_where_a_field_would_be_added_to_itself(graph):
    with pytest.raises(ag.ValidationError, match="Return only what changed") as caught:
        await graph.run({"messages": ["hi"], "n": 1})
    assert (caught.value.node, caught.value.path, caught.value.state["messages"]) == ("n", ("messages",), ["hi"])


@pytest.mark.parametrize(("node", "n"), [(the_state, 1), (a_copy, 2)])
async def test_it_is_accepted_where_nothing_would_accumulate(node, n):
    assert (await app(node).run({"seen": {"a"}, "n": 1})).state == {"messages": [], "seen": {"a"}, "n": n}


async def test_a_node_may_still_add_a_field_to_itself_on_purpose():
    assert (await app(lambda s: {"messages": s["messages"]}).run({"messages": ["a"]})).state["messages"] == ["a", "a"]
