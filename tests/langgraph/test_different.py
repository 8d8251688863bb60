"""Each difference that docs/langgraph.md lists, shown on both libraries."""

import threading

import pytest
from langgraph.errors import InvalidUpdateError

import actorgraph as ag
from tests.langgraph.sides import END, START, Ours, Theirs
from tests.langgraph.test_same import State, graph_of, note

INPUT = {"n": 0}


def both(build, field, input=INPUT):
    """The field's final value on LangGraph, and here."""
    return tuple(lib.run(build(lib), input).get(field) for lib in (Theirs, Ours))


def test_a_turn_does_not_wait_for_an_unrelated_branch():
    def build(lib):
        began = threading.Event()
        patience = 60 if lib is Ours else 0.2
        return graph_of(
            lib, ">a a>b >slow", b=lambda s: began.set(), slow=lambda s: {"text": str(began.wait(patience))}
        )

    assert both(build, "text") == ("False", "True")


def test_uneven_branches_join_once():
    assert both(lambda lib: graph_of(lib, ">a >b b>c a>j c>j"), "log") == (list("abcjj"), list("abcj"))


def test_a_declared_join_does_not_wait_for_a_branch_that_was_not_taken():
    def build(lib):
        graph = graph_of(lib, "j>", a=note("a"), b=note("b")).add_edge(["a", "b"], "j")
        return graph.add_conditional_edges(START, lambda s: "a", ["a", "b"])

    assert both(build, "log") == (["a"], ["a", "j"])


def test_a_branch_out_of_a_loop_runs_once_after_it_unless_it_joins_each():
    def build(lib, **options):
        graph = graph_of(lib, ">a a>side", a=lambda s: {"n": s["n"] + 1}, side=(lambda s: {"total": 1}, options))
        return graph.add_conditional_edges("a", lambda s: "a" if s["n"] < 3 else END, ["a", END])

    assert both(build, "total") == (3, 1)
    assert Ours.run(build(Ours, join="each"), INPUT)["total"] == 3


def test_parallel_items_are_in_the_order_that_their_nodes_were_added():
    def build(lib):
        graph = lib.Graph(State).add_node("z", note("z")).add_node("a", note("a"))
        return graph.add_edge(START, "z").add_edge(START, "a")

    assert both(build, "log") == (["a", "z"], ["z", "a"])


def test_a_write_race_is_an_error_also_between_branches_of_different_lengths():
    writers = {"a": lambda s: {"n": 1}, "c": lambda s: {"n": 2}}
    with pytest.raises(InvalidUpdateError):
        Theirs.run(graph_of(Theirs, ">a >c", **writers), INPUT)
    assert Theirs.run(graph_of(Theirs, ">a >b b>c", **writers), INPUT)["n"] == 2
    with pytest.raises(ag.ConflictError):
        Ours.run(graph_of(Ours, ">a >b b>c", **writers), INPUT)


@pytest.mark.parametrize(("update", "theirs"), [({"lgo": ["x"]}, 0), ({"n": "three"}, "three")])
def test_an_unknown_key_or_a_wrong_type_is_refused(update, theirs):
    assert Theirs.run(graph_of(Theirs, ">a", a=lambda s: update), INPUT) == {"n": theirs, "log": [], "total": 0}
    with pytest.raises(ag.ValidationError):
        Ours.run(graph_of(Ours, ">a", a=lambda s: update), INPUT)


def test_state_cannot_be_changed_in_place():
    def build(lib):
        return graph_of(lib, ">a", a=lambda s: s["log"].append("x"))

    assert Theirs.run(build(Theirs), INPUT)["log"] == ["x"]
    with pytest.raises(ag.NodeError, match="update"):
        Ours.run(build(Ours), INPUT)


def test_an_empty_fan_out_is_an_error_unless_there_is_an_otherwise():
    def build(lib, **options):
        return graph_of(lib, ">a b>j").add_conditional_edges("a", lambda s: [], ["b"], **options)

    assert Theirs.run(build(Theirs), INPUT)["log"] == ["a"]
    with pytest.raises(ag.RoutingError):
        Ours.run(build(Ours), INPUT)
    assert Ours.run(build(Ours, otherwise="j"), INPUT)["log"] == ["a", "j"]


def test_the_target_of_a_send_gets_the_state_and_not_the_payload():
    def build(lib):
        graph = graph_of(lib, "a>", a=lambda s: {"total": s["n"]})
        return graph.add_conditional_edges(START, lambda s: [lib.Send("a", {"n": 5})], ["a"])

    assert both(build, "total", {"n": 1}) == (5, 1)


def test_goto_replaces_the_edges():
    def build(lib):
        return graph_of(lib, ">a a>b c>", a=(lambda s: lib.Command(goto="c"), {"destinations": ("c",)}))

    assert both(build, "log") == (["b", "c"], ["c"])


def test_a_subgraph_hands_back_its_updates_and_not_its_state():
    def build(lib):
        return graph_of(lib, ">a a>sub", sub=graph_of(lib, ">c").compile())

    assert both(build, "log") == (["a", "a", "c"], ["a", "c"])


def test_an_unreachable_node_is_refused():
    assert Theirs.run(graph_of(Theirs, ">a b>"), INPUT)["log"] == ["a"]
    with pytest.raises(ag.GraphError, match="'b'"):
        graph_of(Ours, ">a b>").compile()


def test_a_nodes_exception_is_wrapped():
    with pytest.raises(ZeroDivisionError):
        Theirs.run(graph_of(Theirs, ">a", a=lambda s: 1 / 0), INPUT)
    with pytest.raises(ag.NodeError) as caught:
        Ours.run(graph_of(Ours, ">a", a=lambda s: 1 / 0), INPUT)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_retry_covers_every_exception_by_default():
    def build(lib):
        faults = [ValueError()]

        def flaky(state):
            if faults:
                raise faults.pop()

        return graph_of(lib, ">a a>b", a=(flaky, lib.retry(2)))

    with pytest.raises(ValueError):
        Theirs.run(build(Theirs), INPUT)
    assert Ours.run(build(Ours), INPUT)["log"] == ["b"]


def test_an_answer_counts_only_for_the_payload_that_was_shown():
    def last_step(lib):
        amounts = iter([10, 1000])

        def refund(state):
            amount = next(amounts)
            return {"total": amount} if lib.interrupt(amount) == "yes" else None

        state, questions = lib.converse(graph_of(lib, ">a", a=lib.asking(refund)), INPUT, "yes")[-1]
        return state["total"], questions

    assert (last_step(Theirs), last_step(Ours)) == ((1000, []), (0, [1000]))


def test_a_question_passes_except_exception():
    def questions(lib):
        def careless(state):
            try:
                lib.interrupt("sure?")
            except Exception:
                return {"text": "went on"}

        return lib.converse(graph_of(lib, ">a", a=lib.asking(careless)), INPUT)[-1][1]

    assert (questions(Theirs), questions(Ours)) == ([], ["sure?"])


def test_new_input_does_not_void_an_open_question():
    def build(lib):
        return graph_of(lib, ">a", a=lib.asking(lambda s: {"text": lib.interrupt(s["n"])}))

    assert [questions for _, questions in Theirs.converse(build(Theirs), {"n": 1}, {"n": 2})] == [[1], [2]]
    with pytest.raises(ag.ThreadUnfinished):
        Ours.converse(build(Ours), {"n": 1}, {"n": 2})
