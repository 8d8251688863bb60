"""Applying an update: all or nothing, and an exact account of what it did."""

import operator
import threading
from collections.abc import Mapping, Sequence, Set
from typing import Annotated, Any, TypedDict

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actorgraph as ag
from actorgraph._state.compile import schema_for
from actorgraph._state.incoming import detach
from actorgraph._values.patch import patch
from actorgraph._values.updates import TOUCH


@ag.state
class Routing:
    next_agent: str = ""
    visited: Sequence[str] = ag.field(reducer=ag.gather)


@ag.state
class State:
    n: int = 0
    data: Any = None
    log: list[Any] = ag.field(reducer=ag.append, validator=attrs.validators.max_len(100))
    notes: Sequence[str] = ag.field(reducer=ag.gather)
    tasks: Sequence[dict[str, Any]] = ag.field(reducer=ag.upsert())
    table: dict[str, Any] = ag.field(reducer=ag.merge)
    tree: Mapping[str, Any] = ag.field(reducer=ag.deep_merge)
    temperature: float = ag.field(default=1.0, validator=ag.in_range(0, 2), on_conflict="last")
    lock: Any = ag.field(default=None, opaque=True)
    routing: Routing = ag.channel()


def applied(update, state=None, **options):
    return schema_for(State, **options).apply(state or State(), update)


def test_a_state_cannot_be_changed_in_place_at_any_depth():
    source = {"a": [{"b": [1]}]}
    state = schema_for(State).initial({"data": source, "log": [source]})
    for items in (state.log, state.notes, state.data["a"], state.log[0]["a"][0]["b"]):
        with pytest.raises(TypeError, match="update"):
            items.append(2)
    assert state.data == source == {"a": [{"b": [1]}]}


def test_changing_an_input_or_an_update_later_changes_nothing():
    items = [1]
    update = {"tree": {"a": items}, "log": [items]}
    result = applied(update, State(data=items))
    items.append(2)
    update["tree"]["b"] = 1
    assert (result.state.data, result.state.tree, result.state.log) == ([1], {"a": [1]}, [[1]])
    assert result.update == {"tree": {"a": [1]}, "log": [[1]]}
    with pytest.raises(TypeError):
        result.update["tree"]["b"] = 1


def test_a_detached_update_shares_nothing_mutable_and_is_its_own_record():
    schema, items, lock = schema_for(State), [1], threading.Lock()
    update = {"n": 1, "data": items, "lock": lock, "routing": {"visited": ["a"]}}
    detached = detach(schema, update)
    items.append(2)
    update["routing"]["visited"].append("b")
    update["n"] = 2
    assert detached == {"n": 1, "data": [1], "lock": lock, "routing": {"visited": ["a"]}}
    assert schema.apply(State(), detached).update is detached
    with pytest.raises(TypeError):
        detached["routing"]["next_agent"] = "a"


def test_a_detached_update_is_still_checked_and_its_markers_are_frozen():
    schema, items = schema_for(State), [1]
    detached = detach(schema, {"tree": {"a": ag.overwrite(items), "b": ag.DELETE}})
    items.append(2)
    result = schema.apply(State(), detached)
    assert result.state.tree == {"a": [1]}
    with pytest.raises(TypeError):
        result.update["tree"]["c"] = 1
    for update in ({"n": True}, {"notes": ["a", 1]}, {"data": [threading.Lock()]}):
        with pytest.raises(ag.ValidationError):
            schema.apply(State(), detach(schema, update))


@pytest.mark.parametrize("on_conflict", ["error", "last"])
@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (1, 2, True),
        (1, True, True),
        (1, 1.0, True),
        (1.5, 2.5, True),
        (0.0, -0.0, True),
        (1.5, float("nan"), True),
        (float("nan"), 1.5, True),
        (float("nan"), float("nan"), False),
        (1.5, float("1.5"), False),
        (1000, int("1000"), False),
        (None, None, False),
    ],
)
def test_a_scalar_is_a_write_always_and_a_change_only_if_it_can_be_told_apart(old, new, changes, on_conflict):
    before = State(data=old)
    result = applied({"data": new}, before, on_conflict=on_conflict)
    assert result.places == ([("data",)] if on_conflict == "error" else [])
    assert result.effect == ([("replace", ("data",), old, new)] if changes else [])
    assert result.state.data is (new if changes else old)
    assert before.data is old


def test_a_misspelt_field_is_refused_with_a_suggestion():
    with pytest.raises(ag.ValidationError, match="no field 'lgo'. Did you mean 'log'") as caught:  # noqa: RUF043
        ag.apply(State(), {"lgo": ["a"]})
    assert (caught.value.path, caught.value.value) == (("lgo",), ["a"])


def test_one_bad_field_keeps_the_good_one_out_too():
    state = State()
    with pytest.raises(ag.ValidationError, match="n cannot take '3'"):
        ag.apply(state, {"log": ["a"], "n": "3"})
    assert state == State()


def test_validators_see_the_reduced_value():
    full = State(log=list(range(100)))
    with pytest.raises(ag.ValidationError, match="max_len") as caught:
        ag.apply(full, {"log": [100]})
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(ag.ValidationError, match=r"temperature cannot take 2\.5.*in_range\(0, 2\)"):
        ag.apply(full, {"temperature": 2.5})
    assert (len(full.log), full.temperature) == (100, 1.0)


def test_validators_run_for_changed_fields_only():
    seen = []

    @ag.state
    class Watched:
        a: int = ag.field(default=0, validator=lambda state, attribute, value: seen.append((attribute.name, state.b)))
        b: int = 0

    ag.apply(ag.apply(Watched(), {"a": 0, "b": 1}), {"a": 1, "b": 2})
    assert seen == [("a", 0), ("a", 2)]


def test_a_check_sees_the_whole_update():
    def ordered(state):
        if state.low > state.high:
            raise ValueError("low is above high")

    @ag.state(check=ordered)
    class Span:
        low: int = 0
        high: int = 1

    assert ag.apply(Span(), {"low": 5, "high": 6}).low == 5
    with pytest.raises(ag.ValidationError, match=r"ordered.*'low': 5.*low is above high"):
        ag.apply(Span(), {"low": 5})


def test_a_channel_is_updated_field_by_field():
    state = State(routing={"visited": ["a"]})
    after = ag.apply(state, ag.update(State, routing=ag.part(Routing, next_agent="b")))
    assert after.routing == Routing(next_agent="b", visited=["a"])
    assert ag.apply(after, {"routing": ag.overwrite(Routing(next_agent="c"))}).routing == Routing(next_agent="c")
    with pytest.raises(ag.ValidationError, match=r"ag\.part\(Routing"):
        ag.apply(state, {"routing": Routing()})


def test_markers_bypass_the_reducer_and_none_is_a_value():
    state = State(n=3, data=1, log=[1], notes=["a"])
    assert ag.apply(state, {"n": ag.DELETE, "data": None, "log": ag.overwrite([2]), "notes": ag.DELETE}) == State(
        log=[2]
    )
    assert ag.apply({"a": 1, "b": 2}, {"a": ag.DELETE, "b": ag.overwrite(5), "c": 1}, ag.add) == {"b": 5, "c": 1}


@pytest.mark.parametrize(
    ("update", "path"),
    [
        ({"data": {"a": ag.DELETE}}, ("data", "a")),
        ({"data": ag.remove(1)}, ("data",)),
        ({"data": ag.overwrite(ag.DELETE)}, ("data",)),
        ({"log": [ag.overwrite(1)]}, ("log", 0)),
        ({"log": ag.remove(1)}, ("log",)),
        ({"tasks": [ag.DELETE]}, ("tasks", 0)),
        ({"table": {"a": {"b": ag.DELETE}}}, ("table", "a", "b")),
        ({"tree": {"a": [ag.DELETE]}}, ("tree", "a", 0)),
        ({"lock": ag.remove(1)}, ("lock",)),
    ],
)
def test_a_marker_that_means_nothing_there_is_refused(update, path):
    with pytest.raises(ag.ValidationError, match="works only") as caught:
        ag.apply(State(), update)
    assert caught.value.path == path


def test_a_recorded_update_cannot_carry_a_marker_into_a_state():
    with pytest.raises(ag.ValidationError, match="works only"):
        ag.apply(State(), {"data": applied({"tree": {"a": ag.DELETE}}).update})


def test_only_an_opaque_field_takes_a_mutable_object():
    lock = threading.Lock()
    assert ag.apply(State(), {"lock": lock}).lock is lock
    with pytest.raises(ag.ValidationError, match="opaque=True"):
        ag.apply(State(), {"data": lock})


@pytest.mark.parametrize("name", ["data", "log", "table", "tree"])
def test_a_cyclic_or_very_deep_value_is_refused_by_path(name):
    cyclic, deep = {}, {}
    cyclic["a"] = cyclic
    for _ in range(10_000):
        deep = {"a": deep}
    for value in (cyclic, deep):
        with pytest.raises(ag.ValidationError, match="max_nesting") as caught:
            ag.apply(State(), {name: value})
        assert caught.value.path[:2] == (name, "a")


def test_max_nesting_is_an_option():
    with pytest.raises(ag.ValidationError, match="max_nesting"):
        applied({"data": [[[1]]]}, max_nesting=2)


@pytest.mark.parametrize(
    ("update", "places"),
    [
        ({"n": 0, "log": [1], "notes": ["a"], "temperature": 2}, [("n",)]),
        ({"log": ag.overwrite([]), "notes": ag.DELETE}, [("log",), ("notes",)]),
        ({"table": {"a": {"b": 1}, "c": ag.DELETE}}, [("table", "a"), ("table", "c")]),
        ({"tree": {"a": {"b": 1, "c": {}}}}, [("tree", "a", "b"), ("tree", "a", "c", TOUCH)]),
        ({"tasks": [{"id": 1}, ag.remove(2)]}, [("tasks", 1), ("tasks", 2)]),
        ({"routing": {"next_agent": "a", "visited": "a"}}, [("routing", "next_agent")]),
        ({"routing": ag.DELETE}, [("routing",)]),
    ],
)
def test_the_places_written_do_not_depend_on_the_state(update, places):
    first = applied(update)
    assert first.places == applied(update, first.state).places == places
    assert applied(update, on_conflict="last").places == []


def test_a_field_can_insist_on_conflicts():
    class Strict(TypedDict):
        a: Annotated[int, ag.field(on_conflict="error")]
        b: int

    schema = schema_for(Strict, on_conflict="last")
    assert schema.apply(schema.initial(None), {"a": 1, "b": 1}).places == [("a",)]


@pytest.mark.parametrize(("reducer", "place"), [(None, ("a",)), (ag.merge, ("a",)), (ag.deep_merge, ("a", "b"))])
def test_each_key_of_a_schemaless_state_is_a_field(reducer, place):
    schema = schema_for(None, reducer=reducer)
    assert schema.apply(schema.initial(None), {"a": {"b": 1}, "n": 1}).places == [place, ("n",)]


def test_gathered_items_go_where_they_are_told():
    update = {"notes": ["b", "c"], "log": [1], "routing": {"visited": []}}
    result = schema_for(State).apply(State(notes=["a", "d"]), update, {("notes",): 1}.__getitem__)
    assert (result.state.notes, result.gathered) == (["a", "b", "c", "d"], [(("notes",), 2)])
    sealed = applied({"notes": ag.overwrite([]), "routing": ag.DELETE})
    assert sealed.gathered == [(("notes",), None), (("routing", "visited"), None)]


def test_the_effect_holds_only_what_changed_and_shares_it_with_the_update():
    state = State(log=[0], tree={"a": {"b": 1}})
    result = applied({"n": 0, "log": [{"k": 1}], "tree": {"a": {"b": 1, "c": 2}}}, state)
    assert result.effect == [("add", ("log", 1), None, {"k": 1}), ("add", ("tree", "a", "c"), None, 2)]
    assert result.effect[0][3] is result.update["log"][0] is result.state.log[1]
    assert applied({"n": 0, "log": []}, state).state is state


def test_a_type_check_looks_only_at_what_is_new():
    looks = []

    class Counting(type):
        def __instancecheck__(cls, value):
            looks.append(value)
            return True

    item = Counting("Item", (), {})

    @ag.state
    class Long:
        built_in: Sequence[item] = ag.field(reducer=ag.append)
        custom: Sequence[item] = ag.field(reducer=lambda old, new: old + new)

    state = Long(built_in=list(range(500)), custom=list(range(500)))
    looks.clear()
    ag.apply(state, {"built_in": [-1], "custom": [-2]})
    assert looks == [-1, -2]


keys = st.sampled_from("abc")
scalars = st.sampled_from([None, 0, 1, True, 1.0, -0.0, 0.0, "", "a"])
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v) | st.tuples(v), max_leaves=5
)
leaves = values | st.just(ag.DELETE) | values.map(ag.overwrite)
trees = st.dictionaries(keys, st.recursive(leaves, lambda tree: st.dictionaries(keys, tree), max_leaves=5))
items = st.lists(values, max_size=4)
tasks = st.lists(st.fixed_dictionaries({"id": keys, "v": values}) | keys.map(ag.remove), max_size=4)
members = st.sets(st.integers(0, 5))
FIELDS = [
    (Any, ag.replace, None, values),
    (int, ag.add, 0, st.integers(0, 2)),
    *[
        (cls, r, [], items | items.map(ag.overwrite))
        for cls in (list, Sequence)
        for r in (ag.gather, ag.append_last(3))
    ],
    *[(cls, lambda old, new: [*new, *old[1:]], [], items) for cls in (list, Sequence)],
    *[(cls, ag.upsert(), [], tasks) for cls in (list, Sequence)],
    *[(cls, ag.merge, {}, st.dictionaries(keys, leaves)) for cls in (dict, Mapping)],
    *[(cls, ag.deep_merge, {}, trees | st.dictionaries(keys, values).map(ag.overwrite)) for cls in (dict, Mapping)],
    *[(cls, ag.union, set(), members | members.map(ag.overwrite)) for cls in (set, frozenset, Set)],
    (tuple, ag.append, (), items),
    (list | None, ag.append, None, items),
]
HINTS = {f"f{i}": Annotated[hint, ag.field(reducer=r, default=start)] for i, (hint, r, start, _) in enumerate(FIELDS)}
CHANGES = {f"f{i}": field[3] | st.just(ag.DELETE) for i, field in enumerate(FIELDS)}


def spelled_out(value):
    """A value with its types and key order, which `==` ignores."""
    if attrs.has(type(value)):
        return type(value), spelled_out(vars(value))
    if isinstance(value, Mapping):
        return type(value), [(key, spelled_out(item)) for key, item in value.items()]
    if isinstance(value, Sequence) and not isinstance(value, str):
        return type(value), [spelled_out(item) for item in value]
    return type(value), sorted(value) if isinstance(value, Set) else repr(value)


def replay(schema, updates):
    state = schema.initial(None)
    for update in updates:
        before = spelled_out(state)
        result = schema.apply(state, update)
        assert spelled_out(state) == before
        assert spelled_out(patch(state, result.effect)) == spelled_out(result.state)
        again = schema.apply(state, result.update)
        assert (spelled_out(again.state), again.places) == (spelled_out(result.state), result.places)
        state = result.state


@pytest.mark.parametrize("name", HINTS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(data=st.data())
def test_the_effect_and_the_recorded_update_each_reproduce_the_state(name, data):
    record = ag.state(type("Record", (), {"__annotations__": {name: HINTS[name]}}))
    mapping = TypedDict("Mapped", {name: HINTS[name]})
    outer = TypedDict("Outer", {"a": Annotated[record, ag.channel()], "b": Annotated[mapping, ag.channel()]})  # noqa: UP013
    updates = [{name: change} for change in data.draw(st.lists(CHANGES[name], min_size=2, max_size=6))]
    replay(schema_for(record), updates)
    replay(schema_for(mapping), updates)
    nested = [{"a": update, "b": update} for update in updates]
    replay(schema_for(outer), [*nested, {"a": ag.DELETE, "b": ag.DELETE}])


@pytest.mark.parametrize(
    ("reducer", "change"),
    [(None, leaves), (ag.deep_merge, leaves | trees), (ag.upsert(), tasks), (ag.union, members), (operator.add, items)],
)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(data=st.data())
def test_the_effect_reproduces_a_schemaless_state(reducer, change, data):
    replay(schema_for(None, reducer=reducer), data.draw(st.lists(st.dictionaries(keys, change), max_size=6)))
