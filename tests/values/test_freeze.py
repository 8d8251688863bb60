import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import operator
import pathlib
import re
import threading
import types
import uuid

import pytest

from actorgraph._errors import ValidationError
from actorgraph._values.freeze import freeze, thaw
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.patch import put, splice
from actorgraph._values.readonly import FrozenDict, Immutable
from actorgraph._values.vector import PVector

Point = collections.namedtuple("Point", "x y")
Color = enum.Enum("Color", "RED")


class Marker(Immutable):
    __slots__ = ()


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_neither_producer_nor_reader_can_change_a_frozen_value():
    source = {"a": [{"b": {1}}], "t": ([1],), "p": Point([1], 2)}
    frozen = freeze(source)
    assert frozen == source and type(frozen["p"]) is Point
    source["a"][0]["b"].add(2)
    assert frozen["a"] == [{"b": {1}}]
    for change in (frozen["a"].append, frozen["a"][0]["b"].add, frozen["t"][0].append, frozen["p"].x.append):
        with pytest.raises(TypeError, match="return an update"):
            change(1)
    assert json.dumps(freeze({"a": [1]})) == '{"a": [1]}'
    assert freeze(frozen) is frozen


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 1.5, 2j, b"x", range(3), int, len, nested, Color.RED, Marker(), (1, "a"), frozenset({(1,)})),
        *(decimal.Decimal(1), fractions.Fraction(1, 3), uuid.UUID(int=1), pathlib.Path("a"), re.compile("a")),
        *(datetime.datetime(2020, 1, 1), datetime.timedelta(1), datetime.UTC, ipaddress.ip_address("::1")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_immutable_values_pass_as_they_are(value):
    assert freeze([value])[0] is value


@pytest.mark.parametrize(
    "kind", [collections.OrderedDict, lambda d: collections.defaultdict(list, d), types.MappingProxyType]
)
def test_other_dicts_become_read_only_dicts(kind):
    frozen = freeze(kind({"a": [1]}))
    assert type(frozen) is FrozenDict and frozen == {"a": [1]}


def test_an_ordered_dict_keeps_its_own_order():
    source = collections.OrderedDict(a=1, b=[2], c=3)
    source.move_to_end("a")
    assert list(freeze(source)) == ["b", "c", "a"]


@pytest.mark.parametrize("value", [object(), bytearray(), collections.deque(), threading.Lock(), [].append, iter(())])
def test_other_mutable_objects_are_refused_by_path(value):
    with pytest.raises(ValidationError, match=r"f\.a\[1\].*opaque=True.*deps") as caught:
        freeze({"a": [0, value]}, ("f",))
    assert caught.value.path == ("f", "a", 1) and caught.value.value is value


def test_a_subclass_with_attributes_is_refused_rather_than_stripped():
    for base in (list, dict, tuple):
        loose = type("Tagged", (base,), {})()
        loose.tag = 1
        with pytest.raises(ValidationError, match="Tagged"):
            freeze(loose)


def test_mutable_keys_are_refused():
    by_identity = dataclasses.make_dataclass("Handle", ["n"], eq=False)(1)
    for value in ({object(): 1}, {(object(),)}, {by_identity: 1}):
        with pytest.raises(ValidationError, match="mutable"):
            freeze(value)


def test_cycles_and_deep_nesting_name_the_option():
    cycle = {"a": []}
    cycle["a"].append(cycle)
    for value, limit in [(cycle, 100), (nested(101), 100), (nested(10_000), 100), (nested(10_000), 20_000)]:
        with pytest.raises(ValidationError, match="max_nesting") as caught:
            freeze(value, ("f",), limit)
        assert caught.value.path[0] == "f" and len(str(caught.value)) < 200
    assert freeze(nested(100)) == nested(100)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda value: [value],
        lambda value: (value,),
        lambda value: operator.add(PVector(), [value]),
        lambda value: splice(PVector(), 0, 0, [value]),
        lambda value: put(PMap(), [("k", value)]),
        dataclasses.make_dataclass("Box", ["value"]),
    ],
)
def test_wrapping_one_level_at_a_time_meets_the_limit(wrap):
    value = 0
    for _ in range(100):
        value = freeze(wrap(value))
    with pytest.raises(ValidationError, match="max_nesting"):
        freeze(wrap(value))


def test_a_removed_deep_item_no_longer_counts():
    shallow = splice(freeze([nested(99), 1]), 0, 1, [])
    assert freeze([[shallow]]) == [[[1]]]


def test_heavy_sharing_is_frozen_once():
    value = []
    for _ in range(60):
        value = [value, value]
    frozen = freeze(value)
    assert frozen[0] is frozen[1]


def test_a_container_rebuilt_by_a_library_is_not_trusted():
    item = {"a": 1}
    frozen = freeze(type(freeze([]))([item]))
    item["a"] = 2
    assert frozen == [{"a": 1}]


def test_a_mutable_object_added_by_an_operator_is_refused_at_its_place():
    with pytest.raises(ValidationError) as caught:
        freeze(operator.add(freeze(PVector([1])), [object()]), ("f",))
    assert caught.value.path == ("f", 1)


def test_thaw_gives_plain_unshared_data():
    shared, client = freeze([1]), object()
    plain = thaw(PMap({"v": PVector([shared, shared]), "s": PSet([1]), "p": Point(shared, 1), "o": client}))
    plain["v"][0].append(2)
    plain["s"].add(2)
    plain["p"].x.clear()
    assert type(plain) is dict and type(plain["v"]) is list
    assert plain == {"v": [[1, 2], [1]], "s": {1, 2}, "p": Point([], 1), "o": client}
    with pytest.raises(ValueError, match="max_nesting"):
        thaw(nested(10_000))
