"""A pydantic model, a dataclass or a generic `TypedDict` as the state."""

import dataclasses
import enum
import functools
import operator
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence, Set
from datetime import date
from pathlib import Path
from typing import Annotated, Generic, TypedDict, TypeVar

import pydantic
import pytest
import trio
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

import actorgraph as ag
from actorgraph.testing import run_node

T = TypeVar("T")


class Person(BaseModel):
    name: str


class Model(BaseModel):
    topic: str
    notes: Annotated[list[str], operator.add]
    count: Annotated[int, ag.add] = 0
    owner: Person | None = None
    tags: list[str] = Field(default_factory=lambda: ["new"])

    @functools.cached_property
    def summary(self):
        return f"{self.topic}: {len(self.notes)}"


@dataclasses.dataclass
class Data:
    topic: str
    notes: Annotated[list[str], operator.add]
    count: Annotated[int, ag.add] = 0
    owner: Person | None = None
    tags: list[str] = dataclasses.field(default_factory=lambda: ["new"])

    @functools.cached_property
    def summary(self):
        return f"{self.topic}: {len(self.notes)}"


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    topic: str
    notes: Annotated[Sequence[str], operator.add]
    count: Annotated[int, ag.add] = 0
    owner: Person | None = None
    tags: list[str] = dataclasses.field(default_factory=lambda: ["new"])

    @property
    def summary(self):
        return f"{self.topic}: {len(self.notes)}"


class Ruled(Model):
    @field_validator("topic")
    @classmethod
    def stripped(cls, topic):
        return topic.strip()


each_kind = pytest.mark.parametrize("cls", [Model, Data, Slotted, Ruled])


def chain(cls, *nodes, **options):
    named = [(f"n{index}", node) for index, node in enumerate(nodes)]
    return ag.Graph(cls, **options).add_sequence(named).add_edge(ag.START, "n0").compile()


async def note(state):
    return {"notes": [state.summary], "count": 1}


async def ask(state, ctx):
    return {"notes": [await ctx.interrupt("more")]}


async def start_of(cls, input=None):
    return (await chain(cls, lambda state: None).run(input)).state


@each_kind
async def test_nodes_get_a_read_only_instance_with_its_methods(cls):
    state = (await chain(cls, note, note).run({"topic": "t", "owner": {"name": "Ann"}})).state
    assert isinstance(state, cls)
    assert state == cls(topic="t", notes=["t: 0", "t: 1"], count=2, owner=Person(name="Ann"), tags=["new"])
    assert pickle.loads(pickle.dumps(state)) == state
    with pytest.raises(AttributeError, match="read-only"):
        state.topic = "other"
    with pytest.raises(TypeError, match="read-only"):
        state.tags.append("other")


@each_kind
async def test_bad_input_and_updates_are_refused_by_path(cls):
    for input, path in [({}, ("topic",)), ({"topic": "t", "topik": 1}, ("topik",)), ({"topic": 1}, ("topic",))]:
        with pytest.raises(ag.ValidationError) as caught:
            await start_of(cls, input)
        assert caught.value.path == path
    with pytest.raises(ag.ValidationError, match="tags"):
        ag.apply(cls(topic="t", notes=[]), {"tags": 3})


@each_kind
async def test_apply_and_run_node_take_an_ordinary_instance_and_leave_it_alone(cls):
    given = cls(topic="t", notes=["a"], tags=[])
    after = ag.apply(given, {"notes": ["b"], "tags": ag.DELETE})
    assert (after.notes, after.tags, given.notes) == (["a", "b"], ["new"], ["a"])
    assert [str(each) for each in ag.diff(after, ag.apply(after, {"count": 2}))] == ["count: 0 -> 2"]
    assert (await run_node(note, given)).state.notes == ["a", "t: 1"]
    assert (await run_node(note, after)).state.notes == ["a", "b", "t: 2"]
    assert (await run_node(note, {"topic": "x"}, schema=cls)).update == {"notes": ["x: 0"], "count": 1}


@each_kind
@pytest.mark.parametrize("isolation", ["shared", "branch"])
async def test_a_stored_subgraph_goes_on_after_a_pause_and_an_edit(cls, isolation, tmp_path):
    def app():
        return chain(cls, note, chain(cls, note, ask, note), note, isolation=isolation)

    async with ag.open_store(f"sqlite:///{tmp_path}/db") as store:
        paused = await app().thread("t", store).run(cls(topic="t", notes=[], owner=Person(name="Ann")))
        await app().thread("t", store).update({"topic": "u"})
        done = await app().thread("t", store).resume({paused.interrupts[0].id: "yes"})
        assert done.state.notes == ["t: 0", "t: 1", "yes", "u: 3", "u: 4"]
        assert (await app().thread("t", store).load()).state == done.state
        assert (await app().thread("t", store).history())[-1].after == done.state
        later = await app().thread("t", store).run({"owner": {"name": "Bo"}})
        assert later.state.owner == Person(name="Bo")
        assert await store.load(await store.save(done.state), cls) == done.state


@each_kind
async def test_a_state_can_be_sent_to_a_stored_subgraph(cls):
    graph = ag.Graph(cls).add_node("child", chain(cls, ask, note))
    graph.add_conditional_edges(ag.START, lambda state: ag.Send("child", cls(topic="sent", notes=[])), ["child"])
    async with ag.open_store("memory://") as store:
        thread = graph.compile().thread("t", store)
        paused = await thread.run({"topic": "t"})
        assert (await thread.resume({paused.interrupts[0].id: "a"})).state.notes == ["a", "sent: 1"]


async def test_a_node_may_return_a_changed_copy_unless_a_reducer_would_double_a_field():
    class Plain(BaseModel):
        a: int = 0
        b: list[int] = []

    app = chain(Plain, lambda state: state.model_copy(update={"a": 5}))
    async with app.stream({"b": [1]}) as changes:
        assert [(change.update, change.after) async for change in changes] == [({"a": 5}, Plain(a=5, b=[1]))]
    with pytest.raises(ag.ValidationError, match="Return only what changed"):
        await chain(Data, lambda state: dataclasses.replace(state, topic="u")).run({"topic": "t", "notes": ["a"]})


@pytest.mark.parametrize("cls", [Model, Ruled])
async def test_pydantic_converts_input_and_updates(cls):
    state = await start_of(cls, {"topic": "t", "count": "3"})
    state = ag.apply(state, {"notes": ["a"], "owner": {"name": "Ann"}, "tags": ("x",)})
    assert (state.count, state.notes, state.owner, state.tags) == (3, ["a"], Person(name="Ann"), ["x"])


async def test_what_a_validator_changes_is_part_of_the_update_in_every_view():
    async def rename(state):
        await trio.sleep(0.001)
        return {"topic": "  new "}

    graph = ag.Graph(Ruled, isolation="branch").add_node("rename", rename).add_node("note", note).add_node("join", note)
    graph.add_edge(ag.START, "rename").add_edge(ag.START, "note").add_edge(["rename", "note"], "join")
    async with ag.open_store("memory://") as store:
        thread = graph.compile().thread("t", store)
        assert (await thread.run({"topic": " old "})).state.notes == ["old: 0", "new: 1"]
        assert {"topic": "new"} in [change.update for change in await thread.history()]
        assert (await thread.update({"topic": " edited "})).after.topic == "edited"


class Budget(BaseModel):
    low: int = Field(0, ge=0)
    high: int = 10
    spent: Annotated[int, ag.add, Field(le=100)] = 0

    @model_validator(mode="after")
    def in_order(self):
        if self.low > self.high:
            raise ValueError(f"{self.low} is too high")
        return self


async def test_constraints_judge_the_reduced_value_and_model_validators_the_whole_update():
    state = ag.apply(Budget(spent=60), {"low": 20, "high": 30})
    with pytest.raises(ag.ValidationError, match="spent cannot take 120: Input should be less than or equal to 100"):
        ag.apply(state, {"spent": 60})
    async with ag.open_store("memory://") as store:
        thread = chain(Budget, lambda state: {"low": 4242}).thread("t", store)
        with pytest.raises(ag.ValidationError, match="4242 is too high"):
            await thread.run({})
        assert "4242" not in (await thread.load()).error


async def test_the_sum_of_isolated_branches_is_judged():
    graph = ag.Graph(Budget, isolation="branch")
    for name in "ab":
        graph.add_node(name, lambda state: {"spent": 60}).add_edge(ag.START, name)
    with pytest.raises(ag.ValidationError, match="less than or equal to 100"):
        await graph.compile().run()


async def test_branches_accumulate_into_any_container_of_a_model_with_rules():
    class Totals(BaseModel):
        cost: Annotated[float, operator.add, Field(ge=0)] = 0
        people: Annotated[Sequence[Person], operator.add]
        scores: Annotated[Mapping[str, float], operator.or_]
        seen: Annotated[Set[str], ag.union]

    def branch(name):
        return lambda state: {"cost": 1, "people": [{"name": name}], "scores": {name: 1}, "seen": name}

    graph = ag.Graph(Totals, isolation="branch")
    for name in "ab":
        graph.add_node(name, chain(Totals, branch(name), lambda state: {"cost": 0.5})).add_edge(ag.START, name)
    people = [Person(name="a"), Person(name="b")]
    assert (await graph.compile().run()).state == Totals(
        cost=3, people=people, scores={"a": 1, "b": 1}, seen={"a", "b"}
    )


def test_the_command_runs_a_model(tmp_path):
    target = tmp_path / "graph.py"
    target.write_text("from tests.state.test_models import *\napp = chain(Ruled, note)\n")
    command = [sys.executable, "-m", "actorgraph", "run", f"{target}:app", "--input", '{"topic": " t "}']
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0 and '"t: 0"' in done.stdout, done.stderr


async def test_post_init_derives_and_refuses_after_each_update():
    @dataclasses.dataclass
    class Cart:
        prices: Annotated[list[int], operator.add]
        total: int = dataclasses.field(init=False)
        note: str = None

        def __post_init__(self):
            self.total = sum(self.prices)
            assert self.total < 100

    state = await start_of(Cart, {"prices": [1]})
    assert (state.total, state.note, ag.apply(state, {"prices": [2]}).total) == (1, None, 3)
    with pytest.raises(ag.ValidationError, match="Cart refused the state"):
        ag.apply(state, {"prices": [99]})


async def test_a_rule_that_changes_its_own_result_is_refused():
    class Doubling(BaseModel):
        n: Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]

    with pytest.raises(ag.ValidationError, match="would change n from 2 to 4"):
        await start_of(Doubling, {"n": 1})


async def test_input_takes_an_alias_or_the_name_and_extra_keys_are_refused():
    class Aliased(BaseModel):
        model_config = ConfigDict(extra="allow")
        user_id: int = Field(0, alias="userId")

    assert [(await start_of(Aliased, {key: 7})).user_id for key in ("userId", "user_id")] == [7, 7]
    assert ag.apply(Aliased(), {"user_id": 3}) == Aliased(userId=3)
    for input, said in [({"userId": 1, "user_id": 2}, "given twice"), ({"other": 1}, "has no field 'other'")]:
        with pytest.raises(ag.ValidationError, match=said):
            await start_of(Aliased, input)


async def test_pydantic_types_defaults_and_settings_hold():
    class Colour(enum.Enum):
        RED = "red"

    class Varied(BaseModel):
        model_config = ConfigDict(use_enum_values=True)
        colour: Colour
        day: date = Field(date(2020, 1, 1), strict=True)
        key: pydantic.SecretStr = pydantic.SecretStr("")
        name: str = None
        rate: float = 0
        slug: str = Field(default_factory=lambda values: f"{values['colour']}-1")

    async with ag.open_store("memory://") as store:
        thread = chain(Varied, lambda state: {"rate": 2, "key": "k"}).thread("t", store)
        await thread.run({"colour": "red", "day": "2021-02-03"})
        state = (await thread.load()).state
    assert state == Varied(colour="red", day=date(2021, 2, 3), key="k", rate=2)
    assert state.slug == "red-1"


async def test_a_private_attribute_keeps_its_default_and_cannot_be_set():
    class Fixed(BaseModel):
        n: int = 0
        _unit: str = PrivateAttr("kg")

    class Derived(Fixed):
        def model_post_init(self, context):
            self._unit = "g" if self.n else "kg"

    assert ag.apply(Fixed(), {"n": 1})._unit == "kg"
    with pytest.raises(ag.ValidationError, match="sets the attribute '_unit', which is no field"):
        ag.apply(Derived(), {"n": 1})


def test_a_class_that_cannot_be_a_state_is_refused_with_a_remedy():
    class Locked(BaseModel):
        _lock = PrivateAttr(default_factory=threading.Lock)

    @dataclasses.dataclass
    class Seeded:
        seed: dataclasses.InitVar[int]

    @dataclasses.dataclass
    class Misplaced:
        n: int = ag.field(reducer=ag.add)

    @pydantic.dataclasses.dataclass
    class Mixed:
        n: int

    cases = {Locked: "deps", Seeded: "Make it a field", Misplaced: "Annotated", Mixed: "BaseModel"}
    for cls, remedy in {**cases, pydantic.RootModel[int]: "BaseModel"}.items():
        with pytest.raises(ag.GraphError, match=remedy):
            ag.Graph(cls)


@pytest.mark.parametrize("record", [lambda cls: cls, dataclasses.dataclass], ids=["pydantic", "dataclass"])
async def test_a_paused_thread_is_migrated(record):
    base = object if record is dataclasses.dataclass else BaseModel

    @record
    class Old(base):
        title: str
        notes: Annotated[list[str], operator.add]

    @ag.state(version=2, migrations={1: [ag.rename_field("title", "topic")]}, check=lambda state: state.size > 0)
    @record
    class New(base):
        topic: str
        notes: Annotated[list[str], operator.add]
        size: int = 3

    async with ag.open_store("memory://") as store:
        paused = await chain(Old, ask).thread("t", store).run({"title": "t"})
        thread = chain(New, ask).thread("t", store)
        assert (await thread.resume({paused.interrupts[0].id: "a"})).state == New(topic="t", notes=["a"], size=3)
        with pytest.raises(ag.ValidationError, match="check"):
            await thread.update({"size": 0})


class Batch(TypedDict, Generic[T]):
    items: Annotated[list[T], operator.add]
    best: T | None


class People(Batch[Person]):
    size: int


@dataclasses.dataclass
class Box(Generic[T]):
    items: Annotated[list[T], operator.add]


class ModelBox(BaseModel, Generic[T]):
    items: Annotated[list[T], operator.add]


@pytest.mark.parametrize("cls", [Batch[Person], People, Box[Person], ModelBox[Person]])
async def test_the_type_arguments_of_a_generic_state_are_built_checked_and_stored(cls):
    async with ag.open_store("memory://") as store:
        thread = chain(cls, lambda state: {"items": [Person(name="Bo")]}).thread("t", store)
        await thread.run({"items": [{"name": "Ann"}]})
        assert ag.get_in((await thread.load()).state, "items") == [Person(name="Ann"), Person(name="Bo")]
        with pytest.raises(ag.ValidationError, match="items"):
            await thread.update({"items": [1]})


async def test_each_parametrisation_is_a_schema_of_its_own():
    state = pickle.loads(pickle.dumps(await start_of(Batch[int], {"items": [1]})))
    assert (await start_of(Batch[str], {"items": ["a"]}))["items"] == ["a"]
    with pytest.raises(ag.ValidationError, match="expected int"):
        ag.apply(state, {"items": ["a"]})
