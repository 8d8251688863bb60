"""What each reducer does."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from typing import Any, TypedDict

import attrs
import pytest

import actorgraph as ag


def holder(hint, reducer, **options):
    return ag.state(type("Holder", (), {"__annotations__": {"x": hint}, "x": ag.field(reducer=reducer, **options)}))


def reduced(hint, reducer, *updates, **options):
    state = holder(hint, reducer, **options)()
    for update in updates:
        state = ag.apply(state, {"x": update})
    return state.x


lists = pytest.mark.parametrize("family", [list, Sequence])
maps = pytest.mark.parametrize("family", [dict, Mapping])


def test_add_starts_from_the_default_or_from_zero():
    assert reduced(int, ag.add, 5, default=10) == 15
    assert reduced(int, ag.add, 5) == 5
    assert reduced(Decimal, ag.add, Decimal("0.1")) == Decimal("0.1")
    with pytest.raises(ag.ValidationError, match="got bool"):
        reduced(int, ag.add, True)


def test_minimum_and_maximum_take_the_first_value_in_place_of_none():
    assert reduced(int | None, ag.minimum, 5, 3, 4, default=None) == 3
    assert reduced(int | None, ag.maximum, -5, -3, -4, default=None) == -3


@lists
@pytest.mark.parametrize("reducer", [ag.append, ag.gather])
@pytest.mark.parametrize(
    ("new", "result"), [("abc", ["abc"]), ([], []), ([[1]], [[1]]), ((1, 2), [(1, 2)]), (None, [None])]
)
def test_anything_but_a_list_is_one_item(family, reducer, new, result):
    assert reduced(family, reducer, new) == result


@lists
def test_append_last_keeps_the_newest(family):
    assert reduced(family[int], ag.append_last(3), [1, 2], 3, 4) == [2, 3, 4]
    assert reduced(family[int], ag.append_last(3), 0, [1, 2, 3, 4, 5]) == [3, 4, 5]


def test_an_optional_collection_starts_at_the_first_update():
    assert reduced(list[int] | None, ag.append, 1, 2, default=None) == [1, 2]
    assert reduced(dict[str, int] | None, ag.merge, {"a": 1}, default=None) == {"a": 1}


@pytest.mark.parametrize("family", [set, frozenset, Set])
def test_union_takes_a_set_a_list_or_one_member(family):
    result = reduced(family[str], ag.union, {"a"}, ["b", "a"], "cd")
    assert result == {"a", "b", "cd"}
    assert isinstance(result, family)
    with pytest.raises(ag.ValidationError, match="hashable"):
        reduced(family, ag.union, [[1]])


@lists
def test_upsert_replaces_adds_and_removes_by_key(family):
    a, b, c, b2 = {"id": "a"}, {"id": "b"}, {"id": "c"}, {"id": "b", "done": True}
    assert reduced(family, ag.upsert, [a, b], [c, ag.remove("a"), b2], ag.remove("gone"), a) == [b2, c, a]


def test_upsert_reads_the_attribute_of_a_record():
    task = attrs.make_class("Task", ["name", "done"])
    assert reduced(list[task], ag.upsert(key="name"), task("a", False), task("a", True)) == [task("a", True)]


def test_upsert_refuses_an_item_with_no_id_and_a_start_with_one_id_twice():
    for item in ({"name": "a"}, {"id": None}, {"id": []}):
        with pytest.raises(ag.ValidationError, match="upsert"):
            reduced(list, ag.upsert(), item)
    with pytest.raises(ag.ValidationError, match=r"x\[1\].*earlier item"):
        holder(list, ag.upsert())(x=[{"id": 1}, {"id": 1}])


def test_upsert_looks_at_each_item_once_and_leaves_old_states_usable():
    calls = []
    states = [holder(Sequence, ag.upsert(key=lambda item: calls.append(item) or item[0]))()]
    for number in range(2000):
        states.append(ag.apply(states[-1], {"x": [(number, "new"), ag.remove(number - 3 if number % 2 else -9)]}))
    assert len(calls) < 3000
    assert states[-1].x == [(number, "new") for number in range(2000) if number % 2 or number > 1996]
    assert ag.apply(states[1000], {"x": (999, "again")}).x == [*states[1000].x[:-1], (999, "again")]


@maps
def test_merge_replaces_whole_values_by_key(family):
    updates = {"a": {"x": 1}, "b": 1}, {"a": {"y": 2}, "b": ag.DELETE, "gone": ag.DELETE}
    assert reduced(family, ag.merge, *updates) == {"a": {"y": 2}}
    with pytest.raises(ag.ValidationError, match="merge takes a mapping"):
        reduced(family, ag.merge, 5)


def test_deep_merge_leaves_the_old_state_and_shows_in_the_diff():
    before = ag.apply({}, {"n": {"x": 1}, "k": 1}, ag.deep_merge)
    after = ag.apply(before, {"n": {"y": 2}, "k": 2}, ag.deep_merge)
    assert after == {"n": {"x": 1, "y": 2}, "k": 2}
    assert before == {"n": {"x": 1}, "k": 1}
    assert {step.path for step in ag.diff(before, after)} == {("n", "y"), ("k",)}


@maps
@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ({"x": 1}, 5, 5),
        ({"x": 1}, None, None),
        ({"x": 1}, [1], [1]),
        ({"x": 1}, {}, {"x": 1}),
        ({"x": 1}, {"x": ag.DELETE}, {}),
        ({"x": 1}, ag.overwrite({"y": 2}), {"y": 2}),
        ([1], [2], [2]),
        (5, {"x": 1, "y": ag.DELETE}, {"x": 1}),
    ],
)
def test_deep_merge_recurses_only_where_both_sides_are_maps(family, old, new, result):
    assert reduced(family, ag.deep_merge, {"k": old}, {"k": new}) == {"k": result}
    assert ag.apply({"k": old}, {"k": new}, ag.deep_merge) == {"k": result}


@maps
def test_updates_are_never_combined_beforehand(family):
    assert reduced(family, ag.deep_merge, {"k": {"x": 1}}, {"k": 0}, {"k": {"y": 2}}) == {"k": {"y": 2}}


def test_deep_merge_checks_part_of_a_typed_dict():
    class Stats(TypedDict):
        hits: int
        misses: int

    hint, start = Mapping[str, Stats], {"a": {"hits": 0, "misses": 0}}
    assert reduced(hint, ag.deep_merge, start, {"a": {"hits": 1}}) == {"a": {"hits": 1, "misses": 0}}
    for wrong, path in [
        ({"a": {"hits": "1"}}, ("a", "hits")),
        ({"a": {"hist": 1}}, ("a", "hist")),
        ({"a": {"hits": ag.DELETE}}, ("a", "hits")),
        ({"b": {"hits": 1}}, ("b", "misses")),
        ({3: start["a"]}, (3,)),
    ]:
        with pytest.raises(ag.ValidationError) as caught:
            reduced(hint, ag.deep_merge, start, wrong)
        assert caught.value.path == ("x", *path)


@pytest.mark.parametrize("seed", ["1", "2"])
def test_keys_keep_their_order_under_any_hash_seed(seed):
    program = "import actorgraph as ag, functools; print(*functools.reduce(ag.apply, [{k: 1} for k in 'cab'], {}))"
    env = {**os.environ, "PYTHONHASHSEED": seed}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True).split() == ["c", "a", "b"]


@lists
def test_a_reducer_that_changes_its_argument_is_refused_by_name(family):
    def extend_in_place(old, new):
        old.extend(new)
        return old

    state = holder(family[int], extend_in_place, default=[1])()
    with pytest.raises(ag.ValidationError, match="extend_in_place") as caught:
        ag.apply(state, {"x": [2]})
    assert isinstance(caught.value.__cause__, TypeError)
    assert state.x == [1]


@lists
def test_what_a_custom_reducer_returns_is_frozen_and_checked(family):
    def concatenate(old, new):
        return old + new

    with pytest.raises(TypeError):
        reduced(family[list[int]], concatenate, [[1]], default=[])[0].append(2)
    with pytest.raises(ag.ValidationError, match=r"x\[1\].*concatenate"):
        reduced(family[int], concatenate, [1], ["2"], default=[])


def test_a_custom_reducer_can_hand_markers_to_a_built_in():
    assert reduced(dict, lambda old, new: ag.merge(old, new), {"a": ag.DELETE}, default={"a": 1}) == {}
    with pytest.raises(ag.ValidationError, match=r"ag\.DELETE works only"):
        reduced(dict[str, Any], lambda old, new: new, {"a": ag.DELETE}, default={})


@pytest.mark.parametrize(
    ("reducer", "old", "new", "result"),
    [
        (ag.replace, 1, 2, 2),
        (ag.append, [1], 2, [1, 2]),
        (ag.gather, [1], [2], [1, 2]),
        (ag.append_last(1), [1], [2], [2]),
        (ag.upsert(), [{"id": 1}], ag.remove(1), []),
        (ag.merge, {"a": 1}, {"b": 2}, {"a": 1, "b": 2}),
        (ag.deep_merge, {"a": {"x": 1}}, {"a": {"y": 2}}, {"a": {"x": 1, "y": 2}}),
        (ag.deep_merge, {"a": 1}, 5, 5),
        (ag.union, {1}, {2}, {1, 2}),
        (ag.add, 1, 2, 3),
        (ag.minimum, 1, 2, 1),
        (ag.maximum, 1, 2, 2),
    ],
)
def test_each_built_in_is_also_a_plain_function(reducer, old, new, result):
    before = repr(old)
    assert reducer(old, new) == result
    assert isinstance(reducer(old, new), type(result))
    assert repr(old) == before


def test_reducers_and_markers_compare_and_print_as_they_are_written():
    assert ag.append_last(3) == ag.append_last(3) != ag.append_last(4)
    assert ag.upsert(key="id") == ag.upsert() != ag.upsert(key="name")
    assert ag.append != ag.gather
    assert ag.overwrite(1) == ag.overwrite(1) != ag.remove(1)
    written = [ag.append_last(3), ag.overwrite([1]), ag.remove("a"), ag.DELETE]
    assert repr(written) == "[append_last(3), overwrite([1]), remove('a'), DELETE]"
