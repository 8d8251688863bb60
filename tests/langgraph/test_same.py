"""Ordinary graphs end in the same state on both libraries. Each test runs on each, and expects one result."""

import operator
from typing import Annotated, TypedDict

import pytest

from tests.langgraph.sides import END, START, Ours, Theirs

pytestmark = pytest.mark.parametrize("lib", [Ours, Theirs])


class State(TypedDict, total=False):
    n: int
    text: str
    log: Annotated[list[str], operator.add]
    total: Annotated[int, operator.add]


def note(name):
    return lambda state: {"log": [name]}


def graph_of(lib, edges, schema=State, **nodes):
    """`edges` are such as "a>b". A node that is not given logs its name."""
    graph = lib.Graph(schema)
    pairs = [edge.split(">") for edge in edges.split()]
    for name in sorted({*nodes, *(name for pair in pairs for name in pair if name)}):
        node = nodes.get(name, note(name))
        graph.add_node(name, node[0], **node[1]) if isinstance(node, tuple) else graph.add_node(name, node)
    for source, target in pairs:
        graph.add_edge(source or START, target or END)
    return graph


def test_a_chain(lib):
    graph = lib.Graph(State)
    graph.add_sequence([("a", lambda s: {"n": s["n"] + 1}), ("b", lambda s: None), ("c", lambda s: {"n": s["n"] * 2})])
    graph.add_edge(START, "a")
    assert lib.run(graph, {"n": 1}) == {"n": 4, "log": [], "total": 0}


@pytest.mark.parametrize(("n", "log"), [(1, ["a", "odd"]), (2, ["a", "even"])])
def test_a_router_with_labels(lib, n, log):
    graph = graph_of(lib, ">a odd> even>")
    graph.add_conditional_edges("a", lambda s: s["n"] % 2 == 0, {True: "even", False: "odd"})
    assert lib.run(graph, {"n": n}) == {"n": n, "log": log, "total": 0}


def test_a_router_that_takes_several_branches(lib):
    graph = graph_of(lib, "a>j b>j c>j")
    graph.add_conditional_edges(START, lambda s: list(s["text"]), ["a", "b", "c"])
    assert lib.run(graph, {"text": "ac"}) == {"text": "ac", "log": ["a", "c", "j"], "total": 0}


def test_a_loop(lib):
    graph = graph_of(lib, ">step", step=lambda s: {"n": 3 * s["n"] + 1 if s["n"] % 2 else s["n"] // 2, "total": 1})
    graph.add_conditional_edges("step", lambda s: END if s["n"] == 1 else "step", ["step", END])
    assert lib.run(graph, {"n": 27}) == {"n": 1, "log": [], "total": 111}


def test_a_diamond_in_a_loop(lib):
    graph = graph_of(lib, ">a a>b a>c b>d c>d", d=lambda s: {"total": 1})
    graph.add_conditional_edges("d", lambda s: "a" if s["total"] < 2 else END, ["a", END])
    assert lib.run(graph, {"n": 0}) == {"n": 0, "log": list("abcabc"), "total": 2}


def test_a_declared_join_of_uneven_branches(lib):
    graph = graph_of(lib, ">a >b b>c j>").add_edge(["a", "c"], "j")
    assert lib.run(graph, {"n": 0}) == {"n": 0, "log": list("abcj"), "total": 0}


def test_map_reduce(lib):
    measure = lib.sent(lambda item: {"log": [item["word"].upper()], "total": len(item["word"])})
    graph = graph_of(lib, "measure>join", measure=measure, join=lambda s: {"text": " ".join(s["log"])})
    graph.add_conditional_edges(
        START, lambda s: [lib.Send("measure", {"word": w}) for w in s["text"].split()], ["measure"]
    )
    assert lib.run(graph, {"text": "to be or"}) == {"text": "TO BE OR", "log": ["TO", "BE", "OR"], "total": 6}


@pytest.mark.parametrize(("n", "log"), [(1, ["a"]), (20, ["a", "big"])])
def test_a_command(lib, n, log):
    def a(state):
        return lib.Command(update={"log": ["a"]}, goto="big" if state["n"] > 9 else END)

    graph = graph_of(lib, ">a big>", a=(a, {"destinations": ("big", END)}))
    assert lib.run(graph, {"n": n}) == {"n": n, "log": log, "total": 0}


def test_custom_reducers_and_an_overwrite(lib):
    class Scores(State):
        best: Annotated[int, lambda old, new: max(old, new)]
        seen: Annotated[dict[str, int], operator.or_]

    nodes = {
        "a": lambda s: {"best": 7, "seen": {"a": 7}, "log": ["a"]},
        "b": lambda s: {"best": 3, "seen": {"b": 3}},
        "c": lambda s: {"log": lib.overwrite(["c"])},
    }
    state = lib.run(graph_of(lib, ">a >b a>c b>c", Scores, **nodes), {"best": 0})
    assert state == {"best": 7, "seen": {"a": 7, "b": 3}, "log": ["c"], "total": 0}


def test_a_subgraph_with_a_field_of_its_own(lib):
    class Inner(TypedDict, total=False):
        n: int
        scratch: int

    inner = graph_of(lib, ">x x>y", Inner, x=lambda s: {"scratch": s["n"] * 10}, y=lambda s: {"n": s["scratch"] + 1})
    graph = graph_of(lib, ">a a>sub sub>z", sub=inner.compile())
    assert lib.run(graph, {"n": 4}) == {"n": 41, "log": ["a", "z"], "total": 0}


def test_a_retry(lib):
    faults = [ConnectionError(), ConnectionError()]

    def flaky(state):
        if faults:
            raise faults.pop()
        return {"total": 1}

    assert lib.run(graph_of(lib, ">a", a=(flaky, lib.retry(3))), {"n": 0}) == {"n": 0, "log": [], "total": 1}


def test_an_interrupt_in_a_loop(lib):
    graph = graph_of(lib, ">draft draft>ask", ask=lib.asking(lambda s: {"text": lib.interrupt(len(s["log"]))}))
    graph.add_conditional_edges("ask", lambda s: END if s["text"] == "yes" else "draft", ["draft", END])
    assert lib.converse(graph, {"text": ""}, "no", "yes") == [
        ({"text": "", "log": ["draft"], "total": 0}, [1]),
        ({"text": "no", "log": ["draft"] * 2, "total": 0}, [2]),
        ({"text": "yes", "log": ["draft"] * 2, "total": 0}, []),
    ]


def test_a_pause_before_a_node(lib):
    seen = lib.converse(graph_of(lib, ">a a>b"), {"n": 0}, None, interrupt_before=["b"])
    assert [state["log"] for state, _ in seen] == [["a"], ["a", "b"]]


def test_a_thread_over_two_runs(lib):
    *_, (state, _) = lib.converse(graph_of(lib, ">a"), {"log": ["one"], "n": 1}, {"log": ["two"]})
    assert state == {"n": 1, "log": ["one", "a", "two", "a"], "total": 0}
