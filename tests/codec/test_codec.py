import collections
import dataclasses
import datetime
import decimal
import enum
import ipaddress
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actorgraph as ag
from actorgraph._codec.classes import Classes, register
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._journal.converter import Decoders, Decoding, Lost
from actorgraph._journal.migrations import restore
from actorgraph._state.compile import schema_for
from actorgraph._values.compare import edits
from actorgraph._values.freeze import freeze
from actorgraph._values.maps import PMap
from actorgraph._values.patch import patch
from actorgraph._values.updates import TOUCH, Update
from tests.codec.specimens import (
    CLASSES,
    Access,
    Cat,
    Colour,
    Dog,
    Model,
    Pair,
    anatomy,
    few,
    reloaded,
    seeded,
    stored,
    values,
    values_of,
    wire,
)

T = TypeVar("T")


def classes_of(hint):
    return Classes([schema_for(TypedDict("Holder", {"field": hint}))])


def as_class(value, new):
    """Store a value, and load it in a program where `new` has taken the name of its class."""
    new.__qualname__ = type(value).__qualname__
    return Decoder(classes_of(new)).decode(stored(freeze(value), classes_of(type(value))))


@seeded
@given(values)
def test_values_come_back_alike_and_frozen(value):
    back = reloaded(value)
    assert anatomy(back) == anatomy(value)
    assert freeze(back) is back


@seeded
@given(values)
def test_named_values_can_be_built_later_or_written_again(value):
    named = reloaded(value, plain="named")
    assert anatomy(restore(named, CLASSES)) == anatomy(value)
    assert anatomy(Decoder(CLASSES).decode(stored(named, Classes(())))) == anatomy(value)


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(-(10**5000), id="huge"),
        decimal.Decimal("sNaN"),
        {"$": ["tuple", 1]},
        {"$": 0},
        {"\udc00": 1},
        range(1, 2**70, 3),
        ...,
        re.compile(b"a+", re.I),
        ipaddress.ip_interface("10.0.0.1/8"),
        datetime.timezone(datetime.timedelta(hours=1), "CET"),
        pydantic.TypeAdapter(datetime.datetime).validate_python("2024-01-01T00:00:00+02:00"),
        pydantic.HttpUrl("https://example.com/a"),
    ],
)
def test_awkward_values_come_back(value):
    assert anatomy(reloaded(freeze(value))) == anatomy(freeze(value))


def test_the_mutable_values_of_an_opaque_field_come_back_mutable():
    value = [{"a": {1}}, Cat([bytearray(b"x")]), Model(body=[1], more=2)]
    assert anatomy(reloaded(value)) == anatomy(value)
    assert reloaded(value) == value


def test_updates_keep_their_markers():
    update = Update({"a": ag.overwrite((1,)), "b": ag.DELETE, "c": (ag.remove(3), TOUCH)})
    back = reloaded(update)
    assert type(back) is Update and back == update and back["b"] is ag.DELETE


def test_json_like_values_are_stored_as_they_are():
    value = {"role": "user", "parts": ["é", 1, 2.5, None, True, {"$ref": "x"}]}
    assert stored(freeze(value)) == value


def test_what_is_shared_is_stored_once():
    value = freeze(["x" * 1000])
    for _ in range(90):
        value = freeze([value, value])
    encoder, decoder = Encoder(CLASSES), Decoder(CLASSES)
    data = wire([encoder.encode(value, ()) for _ in range(100)])
    assert len(json.dumps(data)) < 4000
    back = [decoder.decode(each) for each in data]
    assert back[0] is back[99] and back[0][0] is back[0][1]


@seeded
@given(st.lists(values_of(few), min_size=2, max_size=3), st.sampled_from([False, True, "named"]))
def test_references_are_right_across_calls(parts, mode):
    encoder, decoder = Encoder(CLASSES), Decoder(CLASSES, mode)
    grown = ()
    for value in parts:
        grown = (value, grown)
        back = decoder.decode(wire(encoder.encode(grown, ())))
        assert anatomy(back) == anatomy(reloaded(grown, plain=mode))


def test_no_reference_is_followed_past_a_value_whose_class_is_gone():
    encoder, decode = Encoder(CLASSES), Decoders(Decoding(Classes(()), False, False)).value
    first, shared = freeze([0]), freeze([1])
    data = wire([encoder.encode(value) for value in (first, (freeze(Cat(1)), shared), shared, 7)])
    before, lost, after, number = map(decode, data)
    assert (before, type(lost), after, number) == ([0], Lost, lost, 7)


class Text(str):
    pass


class Labelled(str):
    def __init__(self, text):
        self.label = "more than the text"


class Zone(datetime.tzinfo):
    pass


@dataclasses.dataclass
class Unheard:
    x: int


@pytest.mark.parametrize("bad", [Labelled("hunter2"), len, int, Unheard(1), collections.deque()])
def test_what_cannot_come_back_is_refused_by_path(bad):
    with pytest.raises(ag.ValidationError, match=r"field\.a\[1\]\[2\]\.name .*ag\.register") as caught:
        stored(PMap({"a": (0, {2: Cat(bad)})}))
    assert caught.value.path == ("field", "a", 1, 2, "name") and caught.value.value is bad
    assert "hunter2" not in str(caught.value)


def test_a_foreign_time_zone_and_a_cycle_are_refused():
    with pytest.raises(ag.ValidationError, match="ZoneInfo"):
        stored(datetime.datetime(2020, 1, 1, tzinfo=Zone()))
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ag.ValidationError, match="contains itself"):
        stored(cycle)


@pytest.mark.parametrize("wrap", [lambda x: (x,), Cat, lambda x: PMap({1: x})])
def test_whatever_depth_is_written_can_be_read(wrap):
    value, data, depth = 0, None, 0
    with pytest.raises(ag.ValidationError, match="too deeply"):
        while True:
            value = wrap(value)
            data, depth = stored(value), depth + 1
    assert depth > 100 and type(Decoder(CLASSES).decode(data)) is type(value)


def test_plain_builds_no_user_class():
    value = freeze([Cat(Colour.RED), Pair(1, decimal.Decimal(2)), Model(more=Access.READ), {Cat(1), Dog(1)}])
    back = Decoder(Classes(()), plain=True).decode(stored(value))
    assert back[:3] == [{"name": "#f00"}, (1, decimal.Decimal(2)), {"body": None, "count": 0, "more": 1024}]
    assert type(back[1]) is tuple and list(back[3]) == [{"name": 1}] * 2
    with pytest.raises(TypeError, match="read-only"):
        back[0]["name"] = 1


def test_keys_that_are_equal_as_plain_data_are_not_dropped():
    with pytest.raises(ag.StoreError, match="would be lost"):
        reloaded(freeze({Colour.RED: 1, "#f00": 2}), plain=True)


_small = values_of(few)
_members = st.sets(st.one_of(few.map(Cat), few.map(Dog), few.map(Pair)))
_alike = st.tuples(
    _small,
    _members,
    st.dictionaries(few.map(Cat) | few.map(Dog), few.map(Pair)),
    st.builds(lambda a, b: Model(body=Cat(a), more=b), few, _small),
    st.sampled_from([Model(), Model(count=1), Model(count=2, body=1)]),
).map(freeze)


@seeded
@given(_alike, _alike)
def test_stored_edits_apply_in_every_mode(old, new):
    effect = tuple(edits(old, new, exact=True))
    plain, named, typed = (
        patch(reloaded(old, plain=mode), reloaded(effect, plain=mode)) for mode in (True, "named", False)
    )
    assert anatomy(plain) == anatomy(reloaded(new, plain=True))
    assert anatomy(restore(named, CLASSES)) == anatomy(typed) == anatomy(new)


_junk = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 99, 1.5, "", "$", "Cat", "Colour", "record", "enum", "map", "state", "set"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["$", "name", "set"]), inner),
    max_leaves=4,
)


def _slots(data):
    for key in range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ():
        yield data, key
        yield from _slots(data[key])


@seeded
@given(values, _junk)
def test_damaged_data_gives_only_store_errors(value, junk):
    root = [stored(value)]
    for holder, key in list(_slots(root))[:40]:
        intact, holder[key] = holder[key], junk
        for read in (
            lambda: Decoder(CLASSES).decode(root[0]),
            lambda: Decoder(CLASSES, True).decode_state(root[0], None),
            lambda: restore(Decoder(CLASSES, "named").decode(root[0]), CLASSES),
        ):
            try:
                read()
            except ag.StoreError as error:
                assert str(error)
        holder[key] = intact


@pytest.mark.parametrize("body", [0, -1, True, [], ["nope"], ["map", 1], ["bytes", "!"], ["ZoneInfo", "../x"], "x"])
def test_malformed_tags_are_store_errors(body):
    with pytest.raises(ag.StoreError, match="damaged"):
        Decoder(CLASSES).decode({"$": body})


def test_a_stored_name_imports_nothing():
    with pytest.raises(ag.MigrationError, match="not known"):
        Decoder(CLASSES).decode({"$": ["record", "this.s", {}]})
    assert "this" not in sys.modules


def test_loading_runs_no_constructor_or_validator():
    @dataclasses.dataclass
    class Doubled:
        x: int

        def __post_init__(self):
            self.x *= 2
            self.derived = [self.x]

    class Checked(pydantic.BaseModel):
        x: Annotated[int, pydantic.AfterValidator(lambda x: x * 2)]

    root = pydantic.RootModel[list[int]]
    value = freeze([Doubled(1), Checked(x=1), root([1])])
    back = reloaded(value, classes_of(Doubled | Checked | root))
    assert back == value and back[0].derived == [2] and back[1].x == 2


def _variants(**fields):
    """A dataclass, an attrs class, a model and a named tuple with these fields; `...` means no default."""
    body = {"__annotations__": dict.fromkeys(fields, Any), "__module__": __name__}
    body |= {name: default for name, default in fields.items() if default is not ...}
    defaults = [default for default in fields.values() if default is not ...]
    return [
        dataclasses.dataclass(type("Note", (), dict(body))),
        attrs.define(type("Note", (), dict(body))),
        type(pydantic.BaseModel)("Note", (pydantic.BaseModel,), dict(body)),
        collections.namedtuple("Note", list(fields), defaults=defaults),
    ]


@pytest.mark.parametrize("kind", range(4))
def test_a_changed_class_is_filled_in_or_refused(kind):
    old = _variants(a=..., b=...)[kind](a=1, b=2)
    grown = _variants(a=..., b=..., c=3)[kind]
    assert as_class(old, grown) == grown(a=1, b=2)
    with pytest.raises(ag.MigrationError, match="'b', which the class no longer has"):
        as_class(old, _variants(a=...)[kind])
    with pytest.raises(ag.MigrationError, match="'c', which has no default"):
        as_class(old, _variants(a=..., b=..., c=...)[kind])


def test_a_reordered_named_tuple_is_refused():
    class Swapped(NamedTuple):
        right: Any
        left: Any

    with pytest.raises(ag.MigrationError, match="order"):
        as_class(Pair(1, 2), Swapped)


def test_enum_members_are_found_by_name():
    assert as_class(Colour.BLUE, enum.Enum("Colour", "GREEN BLUE")).name == "BLUE"
    assert as_class(Access.READ | Access.WRITE, enum.Flag("Access", "RUN READ WRITE")).name == "READ|WRITE"
    with pytest.raises(ag.MigrationError, match="member BLUE"):
        as_class(Colour.BLUE, enum.Enum("Colour", {"NAVY": "#00f"}))


def test_registration_counts_at_once_and_brings_in_what_it_names():
    class LateMood(enum.Enum):
        GOOD = object()

    @dataclasses.dataclass
    class LateComer:
        moods: "dict[str, LateMood]"

    classes, value = Classes(()), freeze(LateComer({"a": LateMood.GOOD}))
    with pytest.raises(ag.ValidationError):
        stored(value, classes)
    assert register(LateComer) is LateComer
    assert reloaded(value, classes) == value
    assert reloaded(value, classes, plain=True) == {"moods": {"a": "GOOD"}}


def test_any_class_can_be_registered_with_functions():
    @register(name="test.Tank", encode=lambda tank: [1 / tank.level], decode=lambda data: Tank(1 / data.pop()))
    class Tank:
        def __init__(self, level):
            self.level = level

    assert reloaded(Tank(2)).level == 2 and reloaded(Tank(2), plain=True) == [0.5]
    with pytest.raises(ag.ValidationError, match="ZeroDivisionError"):
        stored(Tank(0))
    with pytest.raises(ag.MigrationError, match="decode function"):
        Decoder(CLASSES).decode({"$": ["custom", "test.Tank", []]})


@pytest.mark.parametrize(
    ("cls", "options"), [(3, {}), (Text, {}), (Text, {"encode": str}), (Cat, {"name": ""}), (Cat, {"encode": str})]
)
def test_a_bad_registration_is_refused(cls, options):
    with pytest.raises(ag.GraphError):
        register(cls, **options)


def test_two_classes_with_one_name_are_refused_until_one_is_renamed():
    one, other = (dataclasses.make_dataclass("Twin", ["x"]) for _ in range(2))
    classes = classes_of(one | other)
    with pytest.raises(ag.ValidationError, match=r"each called 'Twin'.*name="):
        stored(freeze(one(1)), classes)
    register(other, name="test.OtherTwin")
    assert reloaded(freeze([one(1), other(1)]), classes) == [one(1), other(1)]


def test_subclasses_of_an_annotated_class_are_stored():
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

    class Box(pydantic.BaseModel, Generic[T]):
        item: T

    call = {"name": "f", "args": {"a": 1}, "id": "1"}
    value = freeze([HumanMessage("hi"), AIMessage("", tool_calls=[call]), Box[int](item=1)])
    data = stored(value, classes_of(Sequence[BaseMessage | Box]))
    assert anatomy(Decoder(classes_of(Sequence[BaseMessage | Box])).decode(data)) == anatomy(value)


_SDK = """
import json, sys, typing
from anthropic.types import Message, MessageParam
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._state.compile import schema_for

class Chat(typing.TypedDict):
    openai: list[ChatCompletionMessageParam]
    anthropic: list[MessageParam]

call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
reply = ChatCompletionMessage.construct(role="assistant", tool_calls=[call], novel=1)
blocks = Message.construct(content=[{"type": "tool_use", "id": "1", "name": "f", "input": {"a": [1]}}]).content
schema = schema_for(Chat)
state = schema.initial({"openai": [reply], "anthropic": [{"role": "assistant", "content": blocks}]})
"""


def test_provider_messages_come_back_in_another_process():
    scope = {"__name__": __name__}
    exec(_SDK, scope)
    data = Encoder(Classes([scope["schema"]])).encode_state(scope["state"], scope["schema"])
    check = """
back = Decoder(Classes([schema])).decode_state(json.load(sys.stdin), schema)
assert back == state and isinstance(back["openai"][0], ChatCompletionMessage)
assert back["openai"][0].to_dict() == reply.to_dict()
"""
    subprocess.run([sys.executable, "-c", _SDK + check], input=json.dumps(data), text=True, check=True)


def _nested(outer, inner):
    channel = ag.state(type(inner, (), {"__annotations__": {"n": int}, "n": 0}))
    extra = TypedDict(f"{inner}Dict", {"m": int})  # noqa: UP013
    hints = {"sub": channel, "extra": extra, "log": Sequence[str]}
    body = {"sub": ag.channel(), "extra": ag.channel(), "log": ag.field(reducer=ag.append)}
    return schema_for(ag.state(type(outer, (), {"__annotations__": hints, **body})))


def test_states_and_channels_are_stored_by_position():
    old, new = _nested("Old", "OldSub"), _nested("New", "NewSub")
    given = {"sub": {"n": 1}, "extra": {"m": 2}, "log": ["a"]}
    state, expected = old.initial(given), new.initial(given)
    encoder = Encoder(Classes([old]))
    whole, parts = wire([encoder.encode_state(state, old), encoder.encode((state, state.sub, state.extra), ())])
    decoder = Decoder(Classes([new]))
    assert anatomy(decoder.decode_state(whole, new)) == anatomy(expected)
    assert anatomy(decoder.decode(parts)) == anatomy((expected, expected.sub, expected.extra))
    assert Decoder(Classes(()), True).decode_state(whole, None) == given
    named = Decoder(Classes(()), "named").decode_state(whole, None)
    assert Encoder(Classes(())).encode(named) == whole


def test_a_schemaless_state_stays_persistent():
    schema = schema_for(None)
    state = schema.initial({"$": [1]})
    assert anatomy(Decoder(CLASSES).decode_state(Encoder(CLASSES).encode_state(state, schema), schema)) == anatomy(
        state
    )
