"""Classes and strategies that the codec's and the migrations' tests share."""

import dataclasses
import datetime
import enum
import json
import pathlib
import zoneinfo
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import attrs
import pydantic
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import actorgraph as ag
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._state.compile import schema_for
from actorgraph._values.freeze import freeze
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.records import fields_of, is_record
from actorgraph._values.vector import PVector

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None, suppress_health_check=HealthCheck)


class Colour(enum.Enum):
    RED = "#f00"
    BLUE = "#00f"


class Access(enum.Flag):
    READ = 1024
    WRITE = 2048


@dataclasses.dataclass(frozen=True)
class Cat:
    name: Any


@attrs.frozen(cache_hash=True)
class Dog:
    name: Any


class Pair(NamedTuple):
    left: Any
    right: Any = None


class Model(pydantic.BaseModel, extra="allow"):
    body: Any = None
    count: int = 0
    _secret: Any = pydantic.PrivateAttr(default=1)


@ag.state
class Zoo:
    known: Cat | Dog | Pair | Model | Colour | Access | None = None
    anything: Any = None


ZOO = schema_for(Zoo)
CLASSES = Classes([ZOO])


def wire(data):
    return json.loads(json.dumps(data, allow_nan=False, ensure_ascii=False).encode())


def stored(value, classes=CLASSES):
    return wire(Encoder(classes).encode(value, ("field",)))


def reloaded(value, classes=CLASSES, plain=False):
    return Decoder(classes, plain).decode(stored(value, classes))


def anatomy(value):
    """Equal for two values only if they are alike in every respect, types included."""
    if is_record(value):
        hidden = [getattr(value, f"__pydantic_{name}__", None) for name in ("fields_set", "extra", "private")]
        return type(value), anatomy(fields_of(value)), anatomy(hidden)
    if isinstance(value, Mapping):
        return type(value), [(anatomy(key), anatomy(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | PVector | PSet):
        return type(value), [anatomy(item) for item in value]
    if isinstance(value, Set):
        return type(value), sorted((anatomy(item) for item in value), key=repr)
    return type(value), hex(value) if type(value) is int else repr(value)


texts = st.text(st.characters(), max_size=4) | st.sampled_from(["$", "\ud800", "\ud83d\ude00", "é" * 40, "x" * 33])
zones = st.sampled_from([None, datetime.UTC, zoneinfo.ZoneInfo("Europe/Oslo")])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    texts,
    st.binary(max_size=40),
    st.complex_numbers(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    st.ip_addresses(),
    texts.map(pathlib.Path),
    st.sampled_from([*Colour, Access(0), Access.READ, Access.READ | Access.WRITE]),
)
few = st.sampled_from([0, 1, "a", "b", None, Colour.RED])


def values_of(leaves):
    keys = st.recursive(
        leaves,
        lambda inner: st.one_of(inner.map(Cat), inner.map(Dog), inner.map(Pair), st.frozensets(inner)),
        max_leaves=2,
    )

    def containers(inner):
        lists, maps = st.lists(inner, max_size=3), st.dictionaries(st.sampled_from("ab$") | keys, inner, max_size=3)
        members = st.lists(keys, max_size=3)
        models = st.dictionaries(st.sampled_from(["body", "more"]), inner).map(lambda given: Model(**given))
        return st.one_of(
            *(lists.map(family) for family in (list, tuple, PVector)),
            *(maps.map(family) for family in (dict, PMap)),
            *(members.map(family) for family in (set, frozenset, PSet)),
            *(inner.map(cls) for cls in (Cat, Dog, Pair, lambda item: [item, item], lambda item: Zoo(anything=item))),
            models,
        )

    return st.recursive(leaves, containers, max_leaves=8).map(freeze)


values = values_of(scalars)
