"""Each type, alone and in each container, goes through input, a stored thread and a server, and stays the same."""

import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import json
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pydantic
import pytest
import trio
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import actorgraph as ag
from tests.server.support import T, serving, watching

seeded = functools.partial(
    settings,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
    phases=[Phase.generate],
)


class Name(str):
    pass


class Count(int):
    pass


class Ratio(float):
    pass


class Blob(bytes):
    pass


class Money(decimal.Decimal):
    pass


class Day(datetime.date):
    pass


class Corner(enum.Enum):
    ORIGIN = (0, 0)
    NAMED = "named"
    DATED = datetime.date(2030, 1, 1)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Aliased(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")


class ShownByAlias(pydantic.BaseModel, serialize_by_alias=True):
    user_id: int = pydantic.Field(serialization_alias="userId")


class Computed(pydantic.BaseModel):
    side: int

    @pydantic.computed_field
    def area(self) -> int:
        return self.side**2


class Nested(pydantic.BaseModel, strict=True):
    squares: list[Computed]
    when: datetime.date
    wait: datetime.timedelta
    score: float


class Open(pydantic.BaseModel, extra="allow"):
    square: Computed


class Binary(pydantic.BaseModel):
    data: bytes
    parts: dict[str, list[bytes]]


class Hiding(pydantic.BaseModel):
    user: str
    note: str = pydantic.Field("", exclude=True)
    token: pydantic.SecretStr


def one_of(*values):
    return st.sampled_from(values)


texts = st.text(max_size=5) | one_of("NaN", "0x10", "$", "a/~b", "\ud800", "x" * 40)
integers = st.integers() | one_of(2**63, 10**5000, -(10**5000))
zones = one_of(None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3, minutes=-30)))
binary = st.binary(max_size=5) | one_of(b"abc", b"YWJj", b"\xff")
squares = st.builds(Computed, side=st.integers(-9, 9))
secrets = st.text(min_size=1, max_size=5).map(pydantic.SecretStr)

# An annotation, and values for it.
SHOWN = {
    "bool": (bool, st.booleans()),
    "int": (int, integers),
    "float": (float, st.floats()),
    "complex": (complex, st.complex_numbers()),
    "str": (str, texts),
    "bytes": (bytes, st.binary(max_size=5)),
    "range": (range, st.builds(range, st.integers(-9, 9), st.integers(-9, 9), one_of(1, -2))),
    "date": (datetime.date, st.dates()),
    "time": (datetime.time, st.times(timezones=zones)),
    "datetime": (datetime.datetime, st.datetimes(timezones=zones)),
    "timedelta": (datetime.timedelta, st.timedeltas() | one_of(datetime.timedelta.max, datetime.timedelta(0, 1.5))),
    "timezone": (datetime.timezone, zones.filter(bool)),
    "ZoneInfo": (zoneinfo.ZoneInfo, one_of("UTC", "Europe/Oslo").map(zoneinfo.ZoneInfo)),
    "Decimal": (decimal.Decimal, st.decimals(allow_nan=False)),
    "Fraction": (fractions.Fraction, st.fractions()),
    "UUID": (uuid.UUID, st.uuids()),
    "Pattern": (re.Pattern, one_of(re.compile("a+"), re.compile("(?i)b"))),
    "Path": (pathlib.Path, one_of("a/b", "/", ".").map(pathlib.Path)),
    "PureWindowsPath": (pathlib.PureWindowsPath, one_of("C:\\a").map(pathlib.PureWindowsPath)),
    "IPv6Address": (ipaddress.IPv6Address, st.ip_addresses(v=6)),
    "IPv4Interface": (ipaddress.IPv4Interface, one_of("10.0.0.1/8").map(ipaddress.IPv4Interface)),
    "HttpUrl": (pydantic.HttpUrl, one_of("https://example.com/a?b").map(pydantic.HttpUrl)),
    "PostgresDsn": (pydantic.PostgresDsn, one_of("postgres://u@example.com/d").map(pydantic.PostgresDsn)),
    "int64": (np.int64, st.integers(-(2**63), 2**63 - 1).map(np.int64)),
    "float32": (np.float32, st.floats(width=32).map(np.float32)),
    "float64": (np.float64, st.floats().map(np.float64)),
    "bool_": (np.bool_, st.booleans().map(np.bool_)),
    "datetime64": (np.datetime64, st.dates().map(np.datetime64)),
    "enum": (Corner, st.sampled_from(Corner)),
    "flag": (Access, st.integers(0, 3).map(Access)),
    "Name": (Name, texts.map(Name)),
    "Count": (Count, st.integers().map(Count)),
    "Ratio": (Ratio, st.floats().map(Ratio)),
    "Blob": (Blob, st.binary(max_size=5).map(Blob)),
    "Money": (Money, st.decimals(allow_nan=False).map(Money)),
    "Day": (Day, st.dates().map(lambda day: Day(day.year, day.month, day.day))),
    "Name as str": (str, texts.map(Name)),
    "Count as int": (int, st.integers().map(Count)),
    "Ratio as float": (float, st.floats().map(Ratio)),
    "float64 as float": (float, st.floats().map(np.float64)),
    "str_ as str": (str, st.text("ab").map(np.str_)),
    "Blob as bytes": (bytes, st.binary(max_size=5).map(Blob)),
    "Money as Decimal": (decimal.Decimal, st.decimals(allow_nan=False).map(Money)),
    "Day as date": (datetime.date, st.dates().map(lambda day: Day(day.year, day.month, day.day))),
    "Aliased": (Aliased, st.builds(Aliased, userId=st.integers())),
    "ShownByAlias": (ShownByAlias, st.builds(ShownByAlias, user_id=st.integers())),
    "Computed": (Computed, squares),
    "Nested": (Nested, st.builds(Nested, squares=st.lists(squares, max_size=2))),
    "Open": (Open, st.builds(Open, square=squares, more=st.integers())),
    "RootModel": (pydantic.RootModel[list[Computed]], st.lists(squares).map(pydantic.RootModel[list[Computed]])),
    "Binary": (Binary, st.builds(Binary, data=binary, parts=st.fixed_dictionaries({"a": st.lists(binary)}))),
}
# The server shows only a part of these.
HIDDEN = {
    "SecretStr": (pydantic.SecretStr, secrets),
    "SecretBytes": (pydantic.SecretBytes, st.binary(min_size=1, max_size=5).map(pydantic.SecretBytes)),
    "Hiding": (Hiding, st.builds(Hiding, user=st.text(max_size=5), note=st.text(min_size=1), token=secrets)),
}
CASES = SHOWN | HIDDEN


@functools.cache
def case(name):
    """A graph whose state has the type in each container, and a strategy for its input."""
    hint, values = CASES[name]
    box = dataclasses.make_dataclass("Box", [("item", hint)])
    pair = NamedTuple("Pair", [("item", hint), ("n", int)])  # noqa: UP014
    lists = st.lists(values, max_size=2)
    fields = {
        "alone": (hint, values),
        "optional": (hint | None, st.none() | values),
        "listed": (list[hint], lists),
        "sequence": (Sequence[tuple[hint, ...]], st.lists(lists.map(tuple), max_size=2)),
        "mapped": (Mapping[int, hint], st.dictionaries(st.integers(0, 9), values, max_size=2)),
        "keyed": (TypedDict("Keyed", {"item": hint}), st.fixed_dictionaries({"item": values})),
        "boxed": (box, st.builds(box, values)),
        "paired": (pair, st.builds(pair, values, st.just(1))),
    }
    if not issubclass(hint, pydantic.BaseModel):
        members = values.filter(lambda value: value == value)
        fields["members"] = (frozenset[hint], st.frozensets(members, max_size=1))
        fields["keys"] = (dict[hint, int], st.dictionaries(members, st.just(1), max_size=1))
    state = TypedDict("Holder", {field: annotation for field, (annotation, _) in fields.items()})
    graph = ag.Graph(state).add_node("rest", rest).add_edge(ag.START, "rest")
    return graph.compile(name="work"), st.fixed_dictionaries({field: drawn for field, (_, drawn) in fields.items()})


async def rest(state):
    return None


def content(value, hint):
    """What must survive. NaN equals itself here, and each value of the type under test must have the declared class."""
    if isinstance(value, pydantic.BaseModel):
        return value.__class__, [(name, content(item, hint)) for name, item in value]
    if dataclasses.is_dataclass(value):
        return value.__class__, content(value.item, hint)
    if isinstance(value, Mapping):
        return [(content(key, hint), content(item, hint)) for key, item in value.items()]
    if isinstance(value, Sequence | frozenset) and not isinstance(value, str | bytes | range):
        return isinstance(value, tuple), [content(item, hint) for item in value]
    if isinstance(value, complex):
        return content(value.real, float), content(value.imag, float)
    return isinstance(value, hint), value if value == value else "NaN"


def same(left, right, name):
    """Not an `assert`, whose report would have to print integers that Python refuses to print."""
    hint = CASES[name][0]
    return all(content(left[field], hint) == content(right[field], hint) for field in {*left, *right})


@pytest.mark.parametrize("name", CASES)
@seeded(max_examples=8)
@given(data=st.data())
def test_what_a_run_accepts_a_thread_stores_and_neither_changes(name, data):
    app, inputs = case(name)
    first, later = data.draw(inputs), data.draw(inputs)
    kept = copy.deepcopy(first)

    async def main():
        assert same((await app.run(first)).state, kept, name)
        async with ag.open_store("memory://") as store:
            for input in (first, later):
                await app.thread("t", store).run(input)
                assert same((await app.thread("t", store).load()).state, input, name)

    trio.run(main)
    assert same(first, kept, name)


@pytest.mark.parametrize("name", CASES)
@seeded(max_examples=2)
@given(data=st.data())
def test_what_the_server_shows_it_takes_back(name, data):
    app, inputs = case(name)
    drawn = data.draw(st.lists(inputs, min_size=3, max_size=3))

    async def main():
        async with ag.open_store("memory://") as store, serving([app], store=store) as client:
            await app.thread("t", store).run(drawn[0])
            async with watching(client) as watcher:
                await watcher.until("snapshot")
                for input in drawn:
                    await app.thread("source", store).run(input)
                    shown = (await client.get("/graphs/work/threads/source")).json()["state"]
                    # httpx's own JSON cannot carry a lone surrogate.
                    reply = await client.post(f"{T}/runs?wait", content=json.dumps({"input": shown}))
                    assert reply.json()["state"] == shown
                    await watcher.until("run_finished")
                    assert watcher.state == shown
                    assert name in HIDDEN or same((await app.thread("t", store).load()).state, input, name)

    trio.run(main)


@pytest.mark.parametrize("name", CASES)
@seeded(max_examples=8)
@given(data=st.data())
def test_a_dict_for_a_model_gives_what_model_validate_gives(name, data):
    hint, values = CASES[name]
    value = data.draw(values)
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    model = pydantic.create_model("Model", __config__=config, item=hint, anything=Any)
    input = {"item": value, "anything": value}
    app = ag.Graph(TypedDict("Holder", {"model": model})).add_node("rest", rest).add_edge(ag.START, "rest").compile()
    try:
        expected = model.model_validate(input)
    except pydantic.ValidationError:
        with pytest.raises(ag.ValidationError):
            trio.run(app.run, {"model": input})
    else:
        assert same(trio.run(app.run, {"model": input}).state, {"model": expected}, name)
