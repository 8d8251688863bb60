import copy
import gc
import json
import operator
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorgraph._values.freeze import freeze
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.patch import drop, exclude, include, put, splice
from actorgraph._values.paths import get_in
from actorgraph._values.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._values.vector import PVector

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
sizes = st.sampled_from([0, 1, 2, 31, 32, 33, 70, 1100])
# -1 and -2 have the same hash, and 1, 1.0 and True are one key.
keys = st.integers(-2, 1200) | st.sampled_from([-1, -2, 1.0, True, "a", "b", None, (1, 2)])
batches = st.lists(keys, max_size=5) | st.builds(lambda at, n: list(range(at, at + n)), st.integers(0, 1200), sizes)


@seeded
@given(sizes, st.lists(st.tuples(st.floats(0, 1), sizes, sizes), max_size=12), st.sampled_from([PVector, FrozenList]))
def test_sequences_equal_a_list_and_keep_old_versions(size, steps, kind):
    versions = [(kind(range(size)), list(range(size)))]
    for number, (where, remove, add) in enumerate(steps):
        seq, plain = versions[-1]
        index, items = int(where * len(plain)), [(number, n) for n in range(add)]
        versions.append((splice(seq, index, remove, items), plain[:index] + items + plain[index + remove :]))
    for seq, plain in versions:
        assert type(seq) is kind
        assert seq == plain and plain == seq and len(seq) == len(plain)
        assert list(reversed(seq)) == plain[::-1]
        assert all(seq[n] == plain[n] for n in range(-len(plain), len(plain), 7))


@seeded
@given(st.slices(100))
def test_a_vector_slices_like_a_list(window):
    assert splice(PVector(range(90)), 90, 0, range(90, 100))[window] == list(range(100))[window]


def test_a_vector_grown_one_item_at_a_time_indexes_like_a_list():
    vector = PVector()
    for n in range(3000):
        vector = splice(vector, n, 0, [n])
    assert [vector[n] for n in range(3000)] == list(range(3000))
    assert 2999 in vector and vector.index(40) == 40
    with pytest.raises(IndexError):
        vector[3000]


@seeded
@given(sizes, st.lists(st.tuples(st.booleans(), batches), max_size=12), st.sampled_from([PMap, FrozenDict]))
def test_maps_equal_a_dict_in_order_and_keep_old_versions(size, steps, kind):
    versions = [(kind(dict.fromkeys(range(size))), dict.fromkeys(range(size)))]
    for number, (adding, batch) in enumerate(steps):
        mapping, plain = versions[-1]
        if adding:
            versions.append((put(mapping, [(key, number) for key in batch]), plain | dict.fromkeys(batch, number)))
        else:
            gone = set(batch)
            versions.append((drop(mapping, batch), {key: item for key, item in plain.items() if key not in gone}))
    for mapping, plain in versions:
        assert type(mapping) is kind
        assert mapping == plain and plain == mapping and len(mapping) == len(plain)
        assert repr(mapping) == repr(plain)
        assert list(reversed(mapping)) == list(reversed(plain)) and list(mapping.values()) == list(plain.values())
        assert all(mapping.get(key, "no") == plain.get(key, "no") for key in [1.0, "a", *range(-2, 1200, 13), -1])


@seeded
@given(st.lists(st.tuples(st.booleans(), batches), max_size=10), st.sampled_from([PSet, FrozenSet, frozenset]))
def test_sets_equal_a_set_and_keep_old_versions(steps, kind):
    versions = [(kind(), set())]
    for adding, batch in steps:
        held, plain = versions[-1]
        after = (include(held, batch), plain | set(batch)) if adding else (exclude(held, batch), plain - set(batch))
        versions.append(after)
    for held, plain in versions:
        assert type(held) is kind
        assert held == plain and plain == held and set(held) == plain


@pytest.mark.parametrize("combine", [operator.or_, operator.and_, operator.sub, operator.xor, operator.le, operator.gt])
def test_set_operators_work_both_ways(combine):
    assert combine(PSet([1, 2]), {2, 3}) == combine({1, 2}, {2, 3}) == combine({1, 2}, PSet([2, 3]))


def test_operators_stay_persistent_and_freeze_what_they_add():
    item = {"a": [1]}
    vector, mapping = freeze(PVector([0]) + [item]), freeze(PMap({"z": 0}) | {"k": item})  # noqa: RUF005
    item["a"].append(2)
    assert (type(vector), type(mapping)) == (PVector, PMap)
    assert vector == [0, {"a": [1]}] and mapping == {"z": 0, "k": {"a": [1]}}
    assert json.dumps(operator.add([9], vector)) == '[9, 0, {"a": [1]}]'
    assert json.dumps({"y": 1} | mapping) == '{"y": 1, "z": 0, "k": {"a": [1]}}'


@pytest.mark.parametrize(
    ("kind", "plain"),
    [(PVector, [1]), (FrozenList, [1]), (PMap, {1: 2}), (FrozenDict, {1: 2}), (PSet, {1}), (FrozenSet, {1})],
)
def test_every_mutation_is_refused_and_copies_are_plain(kind, plain):
    value = kind(plain)
    harmless = {*dir(tuple), *dir(frozenset), "__reversed__", "get", "items", "keys", "values", "fromkeys"}
    for name in set(dir(type(plain))) - harmless:
        with pytest.raises(TypeError, match="return an update"):
            getattr(value, name)(1)
    assert value == plain and repr(value) == repr(plain)
    for made in (value.copy(), copy.copy(value), copy.deepcopy(value)):
        assert type(made) is type(plain) and made == plain
    restored = pickle.loads(pickle.dumps(value))
    assert type(restored) is kind and restored == plain


def test_order_does_not_depend_on_the_hash_seed():
    script = """
from actorgraph._values.patch import include, put
from actorgraph._values.maps import PMap, PSet
mapping = PMap()
for key in ["c", "a", "b", *map(str, range(100))]:
    mapping = put(mapping, [(key, 0)])
print(*mapping, *include(PSet("cab") | {"z", "y", "x"}, {"q", "p"}))
"""
    for seed in "012":
        env = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
        assert printed.stdout.split() == [*"cab", *map(str, range(100)), *"cabxyzpq"]


def reachable_bytes(*roots):
    sizes, waiting = {}, list(roots)
    while waiting:
        found = waiting.pop()
        if id(found) not in sizes and not isinstance(found, type):
            sizes[id(found)] = sys.getsizeof(found)
            waiting += gc.get_referents(found)
    return sum(sizes.values())


def test_memory_stays_flat_under_endless_adding_and_removing():
    def churn(mapping, vector, numbers):
        for n in numbers:
            mapping = drop(put(mapping, [(n, n)]), [n - 100])
            vector = splice(splice(vector, 100, 0, [n]), 0, 1, [])
        return mapping, vector

    early = churn(PMap({"kept": 0}), PVector(range(100)), range(3000))
    mapping, vector = churn(*early, range(3000, 30_000))
    assert list(mapping) == ["kept", *vector] == ["kept", *range(29_900, 30_000)]
    assert reachable_bytes(mapping, vector) < reachable_bytes(*early) * 1.2
    assert len(mapping._index) == 101  # the trie is native, so its size is not counted above


def test_get_in_follows_steps_or_a_dotted_string():
    state = PMap({"a": PVector([freeze({"b": None, 3: "x"})]), "s": "text"})
    assert get_in(state, ("a", 0, "b"), 5) is None
    assert get_in(state, "a.-1.3") == "x"
    assert get_in(state, ()) is state
    assert [get_in(state, path, 5) for path in ("a.1", "s.0", "a.count", ["no", "b"])] == [5] * 4
    with pytest.raises(TypeError, match="dotted string"):
        get_in(state, 0)
