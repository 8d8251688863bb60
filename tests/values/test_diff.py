import collections
import dataclasses
import datetime
import enum
import json
import math
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

import jsonpatch
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorgraph._values.compare import edits
from actorgraph._values.diff import Diff, Difference, diff
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.patch import drop, exclude, include, patch, put, splice
from actorgraph._values.vector import PVector

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Box:
    item: Any


class Model(pydantic.BaseModel, extra="allow"):
    a: Any = 0


seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
SAME_MOMENT = NOON.astimezone(datetime.timezone(datetime.timedelta(hours=1)))
SCALARS = [None, 0, 1, True, 1.0, 0.0, -0.0, math.nan, "a", b"a", Decimal("1.0"), Decimal("1.00"), NOON, SAME_MOMENT]
keys = st.sampled_from(["a", "b", "a/~b", "", "-", "1", 1, True, None, (1,), (True,)])


def containers(inner):
    lists, dicts = st.lists(inner, max_size=4), st.dictionaries(keys, inner, max_size=4)
    return [
        *(lists, lists.map(PVector), lists.map(tuple), dicts, dicts.map(PMap)),
        *(st.sets(keys, max_size=3), st.lists(keys, max_size=3).map(PSet), st.frozensets(keys, max_size=3)),
        *(st.builds(Box, inner), st.builds(Pair, inner, inner)),
        st.dictionaries(st.sampled_from("abc"), inner).map(lambda fields: Model(**fields)),
    ]


values = st.recursive(st.sampled_from(SCALARS), lambda inner: st.one_of(containers(inner)), max_leaves=6)


def spelled(value):
    """Everything about a value that an exact patch has to reproduce."""
    if isinstance(value, pydantic.BaseModel):
        return type(value), sorted(value.model_fields_set), spelled(dict(value))
    if isinstance(value, Box):
        return type(value), spelled(value.item)
    if isinstance(value, Mapping):
        return type(value), [(repr(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | PVector | PSet):
        return type(value), [spelled(item) for item in value]
    return type(value), sorted(map(repr, value)) if isinstance(value, Set) else repr(value)


def check_round_trips(old, new):
    assert spelled(patch(old, edits(old, new, exact=True))) == spelled(new)
    operations = json.loads(json.dumps(diff(old, new).json_patch(), allow_nan=False))
    patched = jsonpatch.apply_patch(to_json(old), operations)
    assert json.dumps(patched, sort_keys=True) == json.dumps(to_json(new), sort_keys=True)


@seeded
@given(st.one_of(st.tuples(kind, kind) for kind in [values, *containers(values)]))
def test_patches_turn_any_value_into_any_other(pair):
    check_round_trips(*freeze(({"v": pair[0]}, {"v": pair[1]})))


@pytest.mark.parametrize("old", SCALARS, ids=repr)
def test_scalars_differ_whenever_they_can_be_told_apart(old):
    assert [new for new in SCALARS if not diff([old], [new])] == [old]
    assert not diff(float("nan"), float("nan"))


@seeded
@given(values)
def test_equal_copies_do_not_differ(value):
    assert edits(freeze(value), freeze(value), exact=True) == [] and not diff(value, freeze(value))


@settings(seeded, max_examples=40)
@given(
    st.sampled_from([20, 64, 1050]),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 40]), st.sampled_from([0, 1, 40])), max_size=5),
)
def test_patches_follow_edits_to_shared_structure(size, steps):
    old = new = PVector(n % 3 for n in range(size)), PMap(dict.fromkeys(range(size))), PSet(range(size))
    for where, remove, add in steps:
        vector, mapping, members = new
        at = int(where * len(vector))
        gone, come = range(at, at + remove), range(at, at + add)
        new = (
            splice(vector, at, remove, come),
            put(drop(mapping, gone), [(key, where) for key in come]),
            include(exclude(members, gone), come),
        )
    for before, after in zip(old, new, strict=True):
        check_round_trips((before,), (after,))
        assert spelled(patch(after, edits(after, before, exact=True))) == spelled(before)


@pytest.mark.parametrize("kind", [list, PVector])
@pytest.mark.parametrize("exact", [False, True])
def test_small_changes_to_a_long_list_are_small_edits(kind, exact):
    old = freeze(kind({"n": n} for n in range(5000)))
    assert edits(old, splice(old, 2500, 0, ["x"]), ("f",), exact=exact) == [("add", ("f", 2500), None, "x")]
    slid = splice(splice(old, 5000, 0, ["x"]), 0, 1, [])
    assert edits(old, slid, exact=exact) == [("remove", (0,), {"n": 0}, None), ("add", (4999,), None, "x")]


def test_an_insertion_among_equal_copies_is_one_add():
    assert edits([[1], [2], [3]], [[1], [9], [2], [3]]) == [("add", (1,), None, [9])]


def test_shared_nodes_that_moved_among_equal_items_are_no_change():
    old = PVector([0] * 320)
    assert not diff(old, splice(splice(old, 0, 32, []), 288, 0, [0] * 32))


def test_a_diff_does_not_visit_shared_pages():
    hashed = []

    class Key(int):
        def __hash__(self):
            hashed.append(self)
            return int(self)

    old = PMap({Key(n): n for n in range(20_000)})
    new = put(old, [(Key(7000), "x")])
    hashed.clear()
    assert edits(old, new, exact=True) == [("replace", (7000,), 7000, "x")]
    assert len(hashed) < 500


def test_sets_are_replaced_in_public_and_edited_by_member_when_exact():
    old, new = freeze({"s": {1, 2}}), freeze({"s": {2, 3}})
    assert diff(old, new) == [Difference("replace", ("s",), {1, 2}, {2, 3})]
    exact = edits(old, new, exact=True)
    assert exact == [("exclude", ("s",), 1, None), ("include", ("s",), None, 3)]
    assert Diff(exact) == [Difference("remove", ("s", 1), 1, None), Difference("add", ("s", 3), None, 3)]
    with pytest.raises(ValueError, match=r"ag\.diff"):
        Diff(exact).json_patch()


def test_a_diff_prints_on_one_short_line():
    found = diff({"n": {"x": 1}, "k": 1, "z": 0}, {"n": {"x": 1, "y": 2}, "k": 2})
    assert str(found) == "+n.y: 2; k: 1 -> 2; -z: 0"
    assert str(Diff()) == "no change" and not Diff()
    noisy = str(diff({}, {f"\x1b[{n}\n": "\n" * 10_000 for n in range(100)}))
    assert noisy.isprintable() and len(noisy) < 500 and noisy.endswith("and 95 more")


def test_printing_leaves_out_what_a_record_keeps_from_its_repr():
    login = dataclasses.make_dataclass("Login", ["user", ("password", str, dataclasses.field(repr=False))])
    assert str(diff([], freeze([login("me", "hunter2")]))) == "+[0]: Login(user='me')"


def test_odd_opaque_values_count_as_replaced():
    class Array:
        def __eq__(self, other):
            raise ValueError("ambiguous")

    one, two = [], []
    one.append(one)
    two.append(two)
    assert [step.op for step in diff([Array(), one], [Array(), two])] == ["replace", "replace"]


def test_heavy_sharing_and_great_depth_do_not_hang_or_overflow():
    def tower(leaf, height, width):
        for _ in range(height):
            leaf = [leaf] * width
        return leaf

    assert not diff(freeze(tower(0, 60, 2)), freeze(tower(0, 60, 2)))
    found = diff(freeze(tower(0, 60, 2)), freeze(tower(1, 60, 2)))
    assert 0 < len(found) < 200 and len(str(found)) < 2000
    assert len(diff(tower(0, 5000, 1), tower(1, 5000, 1))) == 1


def test_values_at_the_nesting_limit_are_compared_to_the_bottom():
    def deep(leaf):
        for _ in range(100):
            leaf = [leaf, "x"]
        return freeze(leaf)

    assert not diff(deep(0), deep(0))
    assert edits(deep(0), deep(1)) == [("replace", (0,) * 100, 0, 1)]


@pytest.mark.parametrize(
    "edit", [("add", ("a", 2), None, 0), ("remove", ("b",), 0, None), ("include", ("a",), None, 0)]
)
def test_an_edit_that_does_not_fit_is_refused(edit):
    with pytest.raises(ValueError, match="no such place"):
        patch(freeze({"a": [1]}), [edit])


def test_the_json_view_keeps_every_key():
    value = {1: Box({"b", "a"}), "1": b"a", None: [math.inf, NOON, Decimal("1.0"), enum.Enum("E", {"A": "x"}).A]}
    assert to_json(value) == {
        "1 (int)": {"item": ["a", "b"]},
        "1": "YQ==",
        "null": ["Infinity", "2020-01-01T12:00:00+00:00", "1.0", "x"],
    }
