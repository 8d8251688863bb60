"""Declaring the three forms of state, and starting from input."""

import collections
import dataclasses
import functools
import json
import operator
import pickle
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NotRequired, TypedDict

import attrs
import pytest
import typing_extensions

import actorgraph as ag
from actorgraph._state.compile import schema_for, schema_of


@ag.state
class Routing:
    next_agent: str = ""
    visited: Sequence[str] = ag.field(reducer=ag.gather)


@ag.state
class Chat:
    topic: str = ag.field()
    log: list[str] = ag.field(reducer=ag.append)
    routing: Routing = ag.channel()
    later: "Later | None" = None
    kind: ClassVar[str] = "chat"


@dataclasses.dataclass
class Later:
    n: int


class Typed(TypedDict):
    topic: str
    notes: Annotated[list[str], operator.add]
    count: NotRequired[Annotated[int, operator.add]]
    tags: Annotated[set[str], operator.or_]
    seen: Annotated[dict[str, int], operator.or_]
    heat: Annotated[float, "a remark", ag.field(default=1.0, validator=ag.in_range(0, 2))]


def test_a_state_class_is_a_frozen_keyword_only_attrs_class():
    chat = Chat(topic="t")
    assert attrs.asdict(chat) == {"topic": "t", "log": [], "routing": attrs.asdict(Routing()), "later": None}
    with pytest.raises(TypeError):
        Chat("t")
    with pytest.raises(AttributeError, match="Return an update"):
        chat.topic = "u"
    with pytest.raises(AttributeError, match="Return an update"):
        del chat.topic


def test_building_or_evolving_a_state_freezes_and_checks_it():
    log = ["a"]
    chat = attrs.evolve(Chat(topic="t"), log=log)
    log.append("b")
    assert chat.log == ["a"]
    with pytest.raises(TypeError):
        chat.log.append("c")
    with pytest.raises(ag.ValidationError, match="topic"):
        attrs.evolve(chat, topic=3)


def test_input_sets_starting_values_without_reducers():
    @ag.state
    class Counter:
        n: int = ag.field(default=10, reducer=ag.add)

    assert schema_for(Counter).initial({"n": 5}).n == 5
    assert schema_for(Counter).initial(ag.update(Counter, n=6)).n == 6
    assert schema_for(Counter).initial(None).n == 10


@pytest.mark.parametrize(
    ("given", "path", "said"),
    [
        ({}, ("topic",), "requires 'topic'"),
        ({"topic": "t", "lgo": []}, ("lgo",), "Did you mean 'log'"),
        ({"topic": "t", "log": "abc"}, ("log",), r"expected list\[str\]"),
        ({"topic": "t", "routing": {"next_agent": 1}}, ("routing", "next_agent"), "expected str"),
        ({"topic": ag.DELETE}, ("topic",), "ag.DELETE works only"),
        ("topic", (), "expected a mapping"),
    ],
)
def test_bad_input_is_refused_by_path(given, path, said):
    with pytest.raises(ag.ValidationError, match=said) as caught:
        schema_for(Chat).initial(given)
    assert caught.value.path == path


def test_a_forward_reference_is_resolved_at_first_use():
    assert Chat(topic="t", later={"n": 1}).later == Later(1)


def test_string_annotations_see_the_names_of_the_defining_function():
    def define():
        @ag.state
        class Tree:
            children: "list[Tree]" = ag.field(reducer=ag.append)
            leaf: "Leaf | None" = None

        class Leaf(TypedDict):
            weight: "int"

        return Tree

    tree = define()
    assert tree(children=[{"leaf": {"weight": 1}}]).children[0].leaf == {"weight": 1}
    with pytest.raises(ag.ValidationError, match=r"leaf\.weight"):
        tree(leaf={"weight": "1"})


def test_a_name_that_never_appears_is_reported():
    @ag.state
    class Broken:
        x: "Nowhere" = None  # noqa: F821

    with pytest.raises(ag.GraphError, match="Nowhere"):
        schema_for(Broken)


def test_a_subclass_inherits_fields_reducers_and_checks():
    @ag.state(check=lambda state: state.n < 10)
    class Base:
        n: int = ag.field(reducer=ag.add)

    @ag.state
    class Child(Base):
        _name: str = "x"

    child = ag.apply(Child(n=1, _name="y"), {"n": 2})
    assert (type(child), child.n, child._name) == (Child, 3, "y")
    with pytest.raises(ag.ValidationError, match="check"):
        ag.apply(child, {"n": 7})


def test_a_typed_dict_gives_a_read_only_mapping_that_knows_its_reducers():
    state = schema_for(Typed).initial({"notes": ["a"]})
    assert state == {"notes": ["a"], "count": 0, "tags": set(), "seen": {}, "heat": 1.0}
    state = ag.apply(state, {"topic": "t", "notes": ["b"], "count": 2, "tags": {"x"}, "seen": {"k": 1}})
    assert state == {"topic": "t", "notes": ["a", "b"], "count": 2, "tags": {"x"}, "seen": {"k": 1}, "heat": 1.0}
    assert "topic" not in ag.apply(state, {"topic": ag.DELETE})
    with pytest.raises(TypeError, match="update"):
        state["topic"] = "u"
    with pytest.raises(ag.ValidationError, match="in_range"):
        ag.apply(state, {"heat": 2.5})


def test_operators_stand_for_built_in_reducers():
    reducers = [schema_for(Typed).field(name).reducer for name in ("notes", "count", "tags", "seen")]
    assert reducers == [ag.gather, ag.add, ag.union, ag.merge]


def test_a_typed_dict_with_a_custom_reducer_starts_empty_or_from_the_first_value():
    class Custom(typing_extensions.TypedDict, total=False):
        items: Annotated[list[int], lambda old, new: [*old, new]]
        best: typing_extensions.Required[Annotated[int, max]]

    assert ag.apply(schema_for(Custom).initial({}), {"items": 1, "best": -5}) == {"items": [1], "best": -5}


def test_a_custom_reducer_runs_on_the_first_write_only_if_there_is_a_default():
    def count_letters(old, word):
        return old + len(word)

    class Custom(typing_extensions.TypedDict):
        bare: Annotated[int, count_letters]
        started: Annotated[int, ag.field(default=0, reducer=count_letters)]

    state = schema_for(Custom).initial({})
    assert ag.apply(state, {"started": "abc"}) == {"started": 3}
    with pytest.raises(ag.ValidationError, match=r"count_letters did not run\. Give it a default"):
        ag.apply(state, {"bare": "abc"})


def test_a_typed_dict_can_hold_channels_and_be_one():
    @ag.state
    class Job:
        name: str
        tries: int = ag.field(reducer=ag.add)

    class Outer(TypedDict):
        typed: Annotated[Typed, ag.channel()]
        job: Annotated[Job, ag.channel()]

    state = ag.apply(schema_for(Outer).initial({}), {"typed": {"count": 1}, "job": {"name": "j", "tries": 1}})
    assert (state["typed"]["count"], state["job"]) == (1, Job(name="j", tries=1))


def test_states_survive_pickling():
    chat, typed = Chat(topic="t", log=["a"]), schema_for(Typed).initial({"count": 1})
    assert pickle.loads(pickle.dumps(chat)) == chat
    assert ag.apply(pickle.loads(pickle.dumps(typed)), {"count": 1})["count"] == 2


def test_the_annotation_chooses_the_container():
    @ag.state
    class Both:
        plain: list[int] = ag.field(reducer=ag.append)
        shared: Sequence[int] = ag.field(default=(1,), reducer=ag.append)
        fixed: tuple[int, ...] = ag.field(reducer=ag.append)
        table: dict[str, Any] = ag.field(reducer=ag.deep_merge)
        index: Mapping[str, dict[str, int]] = ag.field(reducer=ag.deep_merge)

    nested = {"a": {"b": 1}}
    state = ag.apply(Both(), {"plain": [1], "shared": [2], "fixed": (1, 2), "table": nested, "index": nested})
    assert json.loads(json.dumps([state.plain, state.table, state.index["a"]])) == [[1], nested, {"b": 1}]
    assert (state.shared, state.fixed, state.index) == ([1, 2], (1, 2), nested)
    assert not isinstance(state.shared, list)
    assert not isinstance(state.index, dict)
    swapped = ag.apply(state, {"plain": ag.overwrite(state.shared), "shared": ag.overwrite(state.plain)})
    assert (type(swapped.plain), type(swapped.shared)) == (type(state.plain), type(state.shared))


def test_input_from_a_like_schema_is_shared():
    @ag.state
    class Child:
        visited: Sequence[str] = ag.field(reducer=ag.gather)

    parent = Routing(visited=["a"])
    child = schema_for(Child).initial({"visited": parent.visited}, checked_by=schema_of(parent))
    assert child.visited is parent.visited


@pytest.mark.parametrize(
    ("hint", "value", "said"),
    [
        (int, lambda: ag.field(reducer=ag.append), "list or Sequence"),
        (list[int], lambda: ag.field(reducer=ag.merge), "dict or Mapping"),
        (list[int], lambda: ag.field(reducer=ag.append_last), r"append_last\(10\)"),
        (list[int], lambda: ag.field(reducer=ag.append_last(0)), "at least 1"),
        (int, lambda: ag.field(reducer="add"), r"\(old, new\)"),
        (int, lambda: ag.field(reducer=lambda new: new), r"\(old, new\)"),
        (int, lambda: ag.field(validator=lambda value: True), "state, attribute, value"),
        (int, lambda: ag.field(default=1, factory=int), "Keep one"),
        (int, lambda: ag.field(on_conflict="first"), "'error' or 'last'"),
        (int, lambda: ag.field(validator=ag.in_range(2, 0)), "empty"),
        (int, lambda: None, r"Bad\.x: The default does not fit"),
        (int, ag.channel, "must be a state class"),
        (int, lambda: attrs.field(converter=int), "ag.field"),
        (int, lambda: functools.cached_property(len), "@property"),
        (3, lambda: 0, "not a type"),
        (Annotated[int, ag.add], lambda: ag.field(reducer=ag.maximum), "two reducers"),
    ],
)
def test_a_faulty_field_is_reported_with_its_remedy(hint, value, said):
    with pytest.raises(ag.GraphError, match=said):
        ag.state(type("Bad", (), {"__annotations__": {"x": hint}, "x": value()}))


def test_what_is_no_schema_is_reported_with_its_remedy():
    class Undecorated(Routing):
        extra: int = 0

    for wrong in (int, Undecorated, dict, Routing()):
        with pytest.raises(ag.GraphError, match=r"@ag\.state"):
            schema_for(wrong)
    with pytest.raises(ag.GraphError, match="no schema"):
        schema_for(Routing, reducer=ag.merge)
    with pytest.raises(ag.GraphError, match="Annotate it"):
        ag.state(type("Bad", (), {"x": ag.field()}))


def test_a_typed_dict_state_thaws_and_diffs_as_a_dict():
    state = schema_for(Typed).initial({})
    assert type(ag.thaw(state)) is dict
    assert ag.diff(state, ag.apply(state, {"count": 1})).json_patch() == [
        {"op": "replace", "path": "/count", "value": 1}
    ]


Items = typing_extensions.TypeAliasType("Items", Annotated[list[int], operator.add])


@pytest.mark.parametrize("hint", [Annotated[list[int], operator.add] | None, Items, NotRequired[Items | None]])
def test_a_reducer_counts_inside_an_optional_or_an_alias(hint):
    state = schema_for(TypedDict("Held", {"items": hint})).initial({"items": [1]})
    assert ag.apply(state, {"items": [2]}) == {"items": [1, 2]}


@pytest.mark.parametrize("kind", [collections.Counter, collections.OrderedDict, collections.defaultdict])
def test_a_kind_of_dict_that_freezing_loses_is_refused_unless_opaque(kind):
    with pytest.raises(ag.GraphError, match=r"Lost\.counts.*Declare it as a dict"):

        @ag.state
        class Lost:
            counts: kind = ag.field(factory=kind)

    @ag.state
    class Kept:
        counts: kind = ag.field(factory=kind, opaque=True)

    assert type(Kept().counts) is kind


def test_a_check_refuses_by_any_false_value_but_none():
    @ag.state(check=lambda state: state.name and state.age >= 0)
    class Person:
        name: str = "a"
        age: int = 0

    with pytest.raises(ag.ValidationError, match="it returned ''"):
        ag.apply(Person(), {"name": "", "age": -1})
