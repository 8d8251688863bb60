import functools

import pytest

import actorgraph as ag


async def ok(state):
    return None


def one(fn=ok, **options):
    return ag.Graph().add_node("a", fn, **options).add_edge(ag.START, "a")


def problems(graph, **options):
    with pytest.raises(ag.GraphError) as caught:
        graph.compile(**options)
    return caught.value.problems


def test_one_error_lists_every_problem():
    graph = one(retyr=3).add_node("island", ok).add_node("bad", lambda a, b, c: None).add_edge("a", "bda")
    with pytest.raises(ag.GraphError, match="5 problems") as caught:
        graph.compile()
    for part in ("mean 'retry'", "'bad' has the wrong signature", "mean 'bad'", "'island' is unreachable"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("graph", "cause", "remedy"),
    [
        (ag.Graph(), "no entry", "Add an edge from START"),
        (one().add_node("b", ok), "'b' is unreachable", "inbox=True"),
        (one().add_node("a", ok), "added twice", "own name"),
        (one().add_node(ag.END, ok), "cannot name a node", "Give"),
        (one().add_node(ok, ok), "cannot name a node", "Give"),
        (one().add_edge("a", "b"), "unknown node 'b'", "add_node"),
        (one().add_edge("b", "a"), "unknown node 'b'", "add_node"),
        (one().add_edge("a", ag.START), "leads to START", "first node"),
        (one().add_edge(ag.END, "a"), "starts at END", "Start it"),
        (one().add_edge("a", ["a"]), "add_edge", "one name"),
        (one().add_edge([], "a"), "add_edge", "one name"),
        (one().add_sequence([ok]), "add_sequence", "Give"),
        (one().add_conditional_edges("a", ok, ["a"]), "router after 'a'", "`def`"),
        (one().add_conditional_edges("a", lambda: 1, ["a"]), "router after 'a'", "(state)"),
        (one().add_conditional_edges("a", lambda s: 1, "a"), "unusable targets", "list"),
        (one().add_conditional_edges("a", lambda s: 1, {1: "b"}), "unknown node 'b'", "add_node"),
        (one().add_conditional_edges("a", lambda s: 1, [], "b"), "unknown node 'b'", "add_node"),
        (one(destinations=["b"]), "unknown node 'b'", "add_node"),
        (one(destinations="a"), "destinations='a'", "list"),
        (one(join="any"), "join='any'", '"each"'),
        (one(concurrency=0), "concurrency=0", "at least 1"),
        (one(lambda state: None, timeout=1), "timeout", "abandon=True"),
        (one(one()), "is a Graph", "compile()"),
    ],
)
def test_each_problem_names_its_cause_and_remedy(graph, cause, remedy):
    (problem,) = problems(graph)
    assert cause in problem
    assert remedy in problem


@pytest.mark.parametrize(
    "options",
    [{"name": ""}, {"middleware": ok}, {"defaults": 3}, {"defaults": {"join": "each"}}, {"interrupt_before": [["a"]]}],
)
def test_a_bad_argument_of_compile_is_a_problem(options):
    assert len(problems(one(), **options)) == 1


def generator(state):
    yield


def no_arguments() -> dict:
    return dict(a=ok)  # noqa: C408


@pytest.mark.parametrize("fn", [None, "a", generator, no_arguments, lambda: None, lambda state, *, needed: None])
def test_a_bad_signature_is_a_problem(fn):
    assert "signature" in problems(one(fn))[0]


async def with_ctx(prefix, state, ctx):
    return {"got": prefix + ctx.node}


def annotated(state, c: ag.Context | None = None):
    return {"got": c.node}


class Callable:
    async def __call__(self, state, ctx):
        return {"got": ctx.node}

    def method(self, state):
        return {"got": "a"}


class Worker(ag.Actor):
    def __init__(self, got):
        self.got = got

    async def receive(self, state, ctx):
        return {"got": self.got}


@pytest.mark.parametrize(
    "fn",
    [
        functools.partial(with_ctx, ""),
        functools.partial(lambda state, got: {"got": got}, got="a"),
        Callable(),
        Callable().method,
        annotated,
        lambda state, ctx: with_ctx("", state, ctx),
        lambda state, ctx=None: {"got": ctx.node},
        lambda state, context=None: {"got": context.node},
        lambda state, got="a": {"got": got},
        lambda state, value="a": {"got": value},
        lambda state=None: {"got": str(state)[:0] + "a"},
        lambda got="a": Worker(got),
    ],
)
async def test_any_callable_gets_the_arguments_it_asks_for(fn):
    assert (await one(fn).compile().run()).state == {"got": "a"}


async def test_a_compiled_app_ignores_later_changes_to_its_graph():
    graph = ag.Graph().add_sequence([("a", ok), ("b", ok)]).add_edge(ag.START, "a")
    app = graph.compile()
    graph.add_node("c", ok).add_edge("b", "c")
    assert [turn.node for turn in (await app.run()).report.turns] == ["a", "b"]


async def test_a_loop_of_thousands_of_nodes_compiles_and_runs():
    graph = ag.Graph().add_sequence([(f"n{i}", ok) for i in range(3000)]).add_edge(ag.START, "n0")
    graph.add_conditional_edges("n2999", lambda state: ag.END, ["n0"])
    assert len((await graph.compile().run()).report.turns) == 3000
