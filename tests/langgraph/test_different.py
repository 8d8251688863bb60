"""Each difference that docs/langgraph.md lists, shown on both libraries."""

import contextlib
import dataclasses
import threading
from typing import Annotated, TypedDict

import pytest
import trio
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.managed import IsLastStep
from pydantic import BaseModel

import actorgraph as ag
from actorgraph import langchain
from tests.langgraph.sides import END, START, Ours, Theirs
from tests.langgraph.test_same import State, graph_of, note

INPUT = {"n": 0}
CONFIG = {"configurable": {"thread_id": "t"}}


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


def test_an_error_handlers_update_goes_on_along_the_nodes_edges():
    def build(lib):
        option = "on_error" if lib is Ours else "error_handler"
        handler = (lambda s, error: {"log": ["handled"]}) if lib is Ours else note("handled")
        return graph_of(lib, ">a a>b", a=(lambda s: 1 / 0, {option: handler}))

    assert both(build, "log") == (["handled"], ["handled", "b"])


async def test_an_edit_at_a_pause_does_not_run_the_router_again():
    def build(lib):
        return graph_of(lib, ">a b> c>").add_conditional_edges("a", lambda s: "c" if s["n"] else "b", ["b", "c"])

    app = build(Theirs).compile(checkpointer=InMemorySaver(), interrupt_before=["b"])
    app.invoke(INPUT, CONFIG)
    app.update_state(CONFIG, {"n": 1})
    assert app.invoke(None, CONFIG)["log"] == ["a", "c"]
    async with ag.open_store("memory://") as store:
        thread = build(Ours).compile(interrupt_before=["b"]).thread("t", store)
        await thread.run(INPUT)
        await thread.update({"n": 1})
        assert (await thread.resume()).state["log"] == ["a", "b"]


def test_the_first_input_skips_a_custom_reducer():
    class Tags(TypedDict):
        tags: Annotated[list[str], lambda old, new: sorted({*old, *new})]

    def build(lib):
        return graph_of(lib, ">a", Tags, a=lambda s: None)

    assert both(build, "tags", {"tags": ["b", "a", "b"]}) == (["a", "b"], ["b", "a", "b"])


def test_a_graph_that_a_node_runs_by_itself_neither_pauses_nor_resumes_with_its_parent():
    def converse(lib, call, *steps):
        began = []
        nodes = {"a": began.append, "b": lib.asking(lambda s: {"text": lib.interrupt("sure?")})}
        child = graph_of(lib, ">a a>b", **nodes).compile()
        seen = lib.converse(graph_of(lib, ">a", a=lambda s: {"text": call(child).get("text", "none")}), INPUT, *steps)
        return [(state.get("text"), questions) for state, questions in seen], len(began)

    expected = [(None, ["sure?"]), ("yes", [])], 1
    assert converse(Theirs, lambda child: child.invoke(INPUT), "yes") == expected
    assert converse(Ours, lambda child: trio.from_thread.run(child.run, INPUT).state) == ([("none", [])], 1)
    assert converse(Ours, lambda child: langchain.runnable(child).invoke(INPUT), "yes") == expected


def test_a_called_graph_starts_afresh_if_its_input_has_changed():
    def last_step(lib):
        numbers = iter([1, 2])
        child = graph_of(lib, ">a", a=lib.asking(lambda s: {"text": f"{lib.interrupt('sure?')} {s['n']}"})).compile()
        child = langchain.runnable(child) if lib is Ours else child
        parent = graph_of(lib, ">a", a=lambda s: {"text": child.invoke({"n": next(numbers)})["text"]})
        state, questions = lib.converse(parent, INPUT, "yes")[-1]
        return state.get("text"), questions

    assert (last_step(Theirs), last_step(Ours)) == (("yes 1", []), (None, ["sure?"]))


async def test_a_fork_keeps_its_old_question():
    def build(lib):
        return graph_of(lib, ">a", a=lib.asking(lambda s: {"text": lib.interrupt(s["n"])}))

    app = build(Theirs).compile(checkpointer=InMemorySaver())
    app.invoke(INPUT, CONFIG)
    fork = app.update_state(app.get_state(CONFIG).config, {"n": 1})
    assert app.get_state(fork).interrupts == ()
    assert [question.value for question in app.invoke(None, fork)["__interrupt__"]] == [1]
    async with ag.open_store("memory://") as store:
        thread = build(Ours).compile().thread("t", store)
        (old,) = (await thread.run(INPUT)).interrupts
        fork = await thread.fork("f")
        await fork.update({"n": 1})
        assert (await fork.resume()).interrupts == (old,)
        assert [question.payload for question in (await fork.resume({old.id: "yes"})).interrupts] == [1]


def test_a_config_with_a_default_stays_none_unless_the_node_is_adapted():
    def node(state, config=None):
        return {"text": type(config).__name__}

    assert both(lambda lib: graph_of(lib, ">a", a=node), "text") == ("dict", "NoneType")
    assert Ours.run(graph_of(Ours, ">a", a=langchain.node(node)), INPUT)["text"] == "dict"


async def test_a_recursion_limit_in_the_config_is_not_read():
    def build(lib, adapt):
        graph = graph_of(lib, ">a", a=adapt(lambda s: {"n": s["n"] + 1}))
        return graph.add_conditional_edges("a", lambda s: "a" if s["n"] < 5 else END, ["a", END]).compile()

    with pytest.raises(GraphRecursionError):
        build(Theirs, lambda fn: fn).invoke(INPUT, {"recursion_limit": 3})
    app = build(Ours, langchain.node)
    assert (await app.run(INPUT, deps={"config": {"recursion_limit": 3}})).state["n"] == 5
    with pytest.raises(ag.RunError, match="max_steps"):
        await app.run(INPUT, max_steps=3)


def test_a_change_in_place_raises_an_error_that_the_node_may_swallow():
    def careless(state):
        with contextlib.suppress(Exception):
            state["log"].append("x")
            return {"text": "went on"}

    assert both(lambda lib: graph_of(lib, ">a", a=careless), "text") == ("went on", None)


async def test_a_failed_thread_refuses_new_input():
    def build(lib):
        return graph_of(lib, ">a", a=lambda s: {"total": 1 // s["n"]})

    app = build(Theirs).compile(checkpointer=InMemorySaver())
    with pytest.raises(ZeroDivisionError):
        app.invoke(INPUT, CONFIG)
    assert app.invoke({"n": 1}, CONFIG)["total"] == 1
    async with ag.open_store("memory://") as store:
        thread = build(Ours).compile().thread("t", store)
        with pytest.raises(ag.NodeError):
            await thread.run(INPUT)
        with pytest.raises(ag.ThreadUnfinished):
            await thread.run({"n": 1})
        assert (await thread.run({"n": 1}, discard=True)).state["total"] == 1


async def test_a_thread_whose_reader_has_left_refuses_new_input():
    app = graph_of(Theirs, ">a a>b").compile(checkpointer=InMemorySaver())
    with contextlib.closing(app.stream(INPUT, CONFIG)) as updates:
        next(updates)
    assert app.invoke(INPUT, CONFIG)["log"][-2:] == ["a", "b"]

    async def slow(state):
        await trio.sleep_forever()

    async with ag.open_store("memory://") as store:
        thread = graph_of(Ours, ">a a>b", b=slow).compile().thread("t", store)
        with trio.CancelScope() as request:
            async with thread.stream(INPUT) as changes:
                async for _ in changes:
                    request.cancel()
        assert (await thread.load()).status == "stopped"
        with pytest.raises(ag.ThreadUnfinished):
            await thread.run(INPUT)


def test_a_nodes_own_schema_adds_no_field():
    class Private(TypedDict):
        secret: str

    def reads(state: Private):
        return {"text": state["secret"]}

    def build(lib):
        return graph_of(lib, ">a a>b", a=lambda s: {"secret": "x"}, b=reads)

    assert Theirs.run(build(Theirs), INPUT)["text"] == "x"
    with pytest.raises(ag.ValidationError, match="secret"):
        Ours.run(build(Ours), INPUT)


def test_a_class_in_a_stored_payload_must_be_known():
    class Part(BaseModel):
        name: str

    def build(lib):
        graph = graph_of(lib, "a>", a=lib.sent(lambda part: {"text": part.name}))
        return graph.add_conditional_edges(START, lambda s: [lib.Send("a", Part(name="x"))], ["a"])

    assert Theirs.converse(build(Theirs), INPUT)[0][0]["text"] == "x"
    with pytest.raises(ag.ValidationError, match=r"ag\.register"):
        Ours.converse(build(Ours), INPUT)


async def test_one_step_left_is_langgraphs_last_step():
    class Limited(State):
        is_last_step: IsLastStep

    def build(lib, schema, is_last):
        def node(state):
            seen.append(is_last(state))

        return graph_of(lib, ">a", schema, a=node).add_conditional_edges("a", lambda s: "a", ["a", END]).compile()

    seen = []
    with pytest.raises(GraphRecursionError):
        build(Theirs, Limited, lambda s: s["is_last_step"]).invoke(INPUT, {"recursion_limit": 4})
    with pytest.raises(ag.RunError, match="max_steps"):
        await build(Ours, State, lambda s: ag.current_context().steps_left == 1).run(INPUT, max_steps=4)
    assert seen[:4] == seen[4:] == [False, False, True, False]


@pytest.mark.parametrize("kind", ["dataclass", "pydantic"])
async def test_a_property_in_place_of_is_last_step_leaves_the_node_as_it_is(kind):
    base, decorate = (object, dataclasses.dataclass) if kind == "dataclass" else (BaseModel, lambda cls: cls)

    @decorate
    class Before(base):
        n: int = 0
        is_last_step: IsLastStep = False

    @decorate
    class After(base):
        n: int = 0

        @property
        def is_last_step(self):
            return ag.current_context().steps_left == 1

    def node(state):
        return {"n": -state.n if state.is_last_step else state.n + 1}

    def build(lib, schema, node, route=lambda state: END if state.n < 0 else "a"):
        return graph_of(lib, ">a", schema, a=node).add_conditional_edges("a", route, ["a", END]).compile()

    with pytest.raises(ag.GraphError, match=r"a property that returns ag.current_context\(\).steps_left == 1"):
        build(Ours, Before, langchain.node(node))
    ours = await build(Ours, After, langchain.node(node)).run(INPUT, max_steps=6)
    assert ours.state.n == build(Theirs, Before, node).invoke(INPUT, {"recursion_limit": 6})["n"] == -4
    with pytest.raises(ag.RunError, match="current_context"):
        await build(Ours, After, langchain.node(node), lambda state: END if state.is_last_step else "a").run(INPUT)
