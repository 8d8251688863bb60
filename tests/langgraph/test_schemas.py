"""Pydantic and dataclass states on both libraries, and what is said of LangGraph's channels and methods."""

import dataclasses
import operator
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from langgraph import channels, managed
from pydantic import BaseModel, Field, field_validator, model_validator

import actorgraph as ag
from tests.langgraph.sides import Ours, Theirs


class Person(BaseModel):
    name: str


class Model(BaseModel):
    topic: str
    notes: Annotated[list[str], operator.add]
    best: Annotated[int, lambda old, new: max(old, new)] = 0
    owner: Person | None = None
    tags: list[str] = Field(default_factory=lambda: ["new"])
    size: int = Field(0, ge=0)

    @field_validator("topic")
    @classmethod
    def lowered(cls, topic):
        return topic.lower()

    @model_validator(mode="after")
    def sized(self):
        self.size = len(self.topic)
        return self


@dataclasses.dataclass
class Data:
    topic: str
    notes: Annotated[list[str], operator.add]
    best: Annotated[int, lambda old, new: max(old, new)] = 0
    owner: Person | None = None
    tags: list[str] = dataclasses.field(default_factory=lambda: ["new"])
    size: int = 0

    def __post_init__(self):
        self.topic = self.topic.lower()
        self.size = len(self.topic)


def states_read(side, cls, input, *updates):
    """What each node of a chain reads, on a thread that pauses in the middle."""
    seen = []

    def reading(update):
        return lambda state: seen.append(state) or update

    nodes = [(f"n{index}", reading(update)) for index, update in enumerate((*updates, None))]
    nodes.insert(1, ("ask", side.asking(lambda state: {"notes": [side.interrupt("more?")]})))
    side.converse(side.Graph(cls).add_sequence(nodes).add_edge(ag.START, "n0"), input, "answer")
    assert all(isinstance(state, cls) for state in seen)
    return seen


@pytest.mark.parametrize("cls", [Model, Data])
@pytest.mark.parametrize("as_instance", [False, True])
def test_nodes_read_the_same_instances(cls, as_instance):
    input = cls(topic="Cats", notes=["a"]) if as_instance else {"topic": "Cats"}
    updates = {"notes": ["b"], "best": 3}, {"topic": "BIG Dogs", "best": 2}, {"owner": Person(name="Ann"), "tags": []}
    if as_instance:  # `converse` takes only a dict as input
        read = [[], []]
        for side, seen in zip((Ours, Theirs), read, strict=True):
            side.run(side.Graph(cls).add_sequence([("n", seen.append)]).add_edge(ag.START, "n"), input)
        assert read[0] == read[1] == [input]
    else:
        ours = states_read(Ours, cls, input, *updates)
        assert ours == states_read(Theirs, cls, input, *updates)
        assert (ours[-1].topic, ours[-1].size, ours[-1].best, ours[-1].notes) == ("big dogs", 8, 3, ["b", "answer"])


def test_pydantic_converts_and_refuses_the_same_values():
    args = Model, {"topic": "t", "owner": {"name": "Ann"}}, {"owner": {"name": "Bo"}}, {"tags": ("x",)}
    assert states_read(Ours, *args) == states_read(Theirs, *args)
    for side in (Ours, Theirs):
        with pytest.raises((ValueError, ag.ValidationError), match="valid string"):
            states_read(side, Model, {"topic": "t"}, {"topic": 3})


def test_a_returned_copy_is_an_update_on_both():
    class Plain(BaseModel):
        a: int = 0
        b: str = ""

    for side in (Ours, Theirs):
        graph = side.Graph(Plain).add_sequence([("n", lambda state: state.model_copy(update={"a": 2}))])
        assert dict(side.run(graph.add_edge(ag.START, "n"), {"b": "x"})) == {"a": 2, "b": "x"}


def one_node(hint, node=lambda state: None):
    return ag.Graph(TypedDict("State", {"x": hint})).add_node("n", node).add_edge(ag.START, "n")


@pytest.mark.parametrize(
    ("hint", "remedy"),
    [
        (Annotated[list, channels.Topic(str, accumulate=True)], "ag.gather"),
        (Annotated[list, channels.Topic], "ag.gather"),
        (Annotated[int, channels.EphemeralValue], "ctx.input"),
        (Annotated[int, channels.EphemeralValue[int]], "ctx.input"),
        (Annotated[int, channels.UntrackedValue(int)], "deps="),
        (Annotated[int, channels.AnyValue], "on_conflict"),
        (Annotated[int, channels.LastValueAfterFinish], "on_conflict"),
        (Annotated[str, channels.NamedBarrierValue(str, {"a"})], "several edges"),
        (Annotated[str, channels.NamedBarrierValueAfterFinish(str, {"a"})], "several edges"),
        (Annotated[list, channels.DeltaChannel(operator.add)], "a reducer"),
        (Annotated[int, type("Own", (channels.LastValue,), {})], "a plain field"),
        (managed.RemainingSteps, "ctx.steps_left"),
        (NotRequired[managed.IsLastStep], "ctx.steps_left"),
    ],
)
def test_a_special_channel_is_refused_by_compile_with_what_to_use(hint, remedy):
    graph = one_node(hint)
    with pytest.raises(ag.GraphError, match=f"State.x: LangGraph's .* is not supported.*{remedy}"):
        graph.compile()


def test_a_special_channel_is_refused_in_a_pydantic_state_too():
    class State(BaseModel):
        left: managed.RemainingSteps = 25

    with pytest.raises(ag.GraphError, match="RemainingSteps is not supported"):
        ag.Graph(State).compile()


@pytest.mark.parametrize(
    ("channel", "expected"), [(channels.LastValue, 2), (channels.BinaryOperatorAggregate(int, operator.add), 3)]
)
def test_a_channel_with_an_exact_equivalent_works(channel, expected):
    assert Ours.run(one_node(Annotated[int, channel], lambda state: {"x": 2}), {"x": 1}) == {"x": expected}


async def test_langgraphs_methods_say_what_to_write():
    graph = one_node(int)
    app = graph.compile()
    for owner, name, remedy in [
        (app, "invoke", "app.run"),
        (app, "ainvoke", "app.run"),
        (graph, "set_entry_point", "START"),
    ]:
        with pytest.raises(AttributeError, match=remedy):
            getattr(owner, name)
    with pytest.raises(TypeError, match="open_store"):
        graph.compile(checkpointer=object())
    with pytest.raises(TypeError, match=r"result\.state"):
        (await app.run())["x"]


@pytest.mark.parametrize(
    "use", [lambda c: c["configurable"], lambda c: c.get("tags"), lambda c: "tags" in c, lambda c: c.items()]
)
async def test_a_context_that_is_used_as_a_config_says_what_to_write(use):
    with pytest.raises(ag.NodeError, match=r"not LangGraph's config.*ctx\.deps"):
        await one_node(int, lambda state, config: use(config)).compile().run()


async def test_a_subscripted_command_is_an_annotation():
    async def node(state) -> ag.Command[Literal["__end__"]]:
        return ag.Command(update={"x": 1}, goto=ag.END)

    assert (await one_node(int, node).compile().run()).state == {"x": 1}
