"""Strict types, and building them from JSON."""

import dataclasses
import datetime
import enum
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    Protocol,
    TypedDict,
    TypeVar,
)
from uuid import UUID

import anthropic
import attrs
import httpx2
import openai
import pydantic
import pytest
from anthropic.types import MessageParam, TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from typing_extensions import TypeAliasType

import actorgraph as ag
from actorgraph._state.compile import schema_for
from actorgraph._types.structure import structure

T = TypeVar("T")
Json = int | list["Json"] | dict[str, "Json"]
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Node(TypedDict):
    name: str
    children: "NotRequired[list[Node]]"


class Box(TypedDict, Generic[T]):
    item: T


class Upper(Protocol):
    def upper(self): ...


class Colour(enum.Enum):
    RED = "red"
    ONE = 1


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclasses.dataclass
class Doc:
    title: str
    seen: datetime.date | None = None


@attrs.define
class Hit:
    doc: Doc
    score: float = attrs.field(default=0.0, validator=attrs.validators.ge(0))


class Model(pydantic.BaseModel):
    n: int
    when: datetime.date | None = None


def holder(hint, **options):
    namespace = {"__annotations__": {"x": hint}, "__module__": __name__, "x": ag.field(**options)}
    return ag.state(type("Holder", (), namespace))


@pytest.mark.parametrize(
    ("hint", "right", "wrong"),
    [
        (int, [3], ["3", True, 3.0, None]),
        (float, [3, 3.5], [True, "3"]),
        (bool, [True], [1, "no"]),
        (Optional[str], [None, "a"], [1]),  # noqa: UP045
        (Literal[1, "a"], [1, "a"], [True, "b", [1]]),
        (Annotated[int, "a remark"], [1], ["1"]),
        (NewType("Id", int), [1], ["1"]),
        (TypeVar("Text", bound=str), ["a"], [1]),
        (list[int], [[], [1]], [(1,), [True], "1"]),
        (Sequence[str], [["a"], ("a",)], ["abc", {"a"}, [1]]),
        (Iterable[str], [["a"], {"a"}], ["abc", 1]),
        (Set[int], [{1}, frozenset({1})], [[1], {"1"}]),
        (tuple[int, str], [(1, "a")], [(1,), ("a", 1), [1, "a"]]),
        (tuple[int, ...], [(), (1, 2)], [(1, "a")]),
        (Mapping[str, int], [{"a": 1}], [{1: 1}, {"a": "1"}, [("a", 1)]]),
        (Node, [{"name": "a", "children": [{"name": "b"}]}], [{}, {"name": "a", "children": [{"nmae": "b"}]}]),
        (Box[int], [{"item": 1}], [{"item": "1"}]),
        (Json, [1, [{"a": [2]}]], [[{"a": ["2"]}]]),
        (Pair[int], [(1, 2)], [(1, "2")]),
        (Upper, ["a"], [1]),
        (Callable[[int], int], [abs], [1]),
        (type[Exception], [ValueError], [int, 1]),
        (Doc, [Doc("a")], [{"title": "a"}]),
        (Colour, [Colour.RED], ["red"]),
    ],
)
def test_an_update_is_checked_strictly(hint, right, wrong):
    state = holder(hint)(x=right[0])
    for value in right:
        assert ag.apply(state, {"x": value}).x == value
    for value in wrong:
        with pytest.raises(ag.ValidationError):
            ag.apply(state, {"x": value})


def test_a_recursive_alias_is_followed():
    if sys.version_info >= (3, 12):
        scope = {"__name__": __name__}
        exec("type Tree[T] = T | list[Tree[T]]", scope)
        tree = scope["Tree"][int]
    else:
        tree = TypeAliasType("Tree", "int | list[Tree]")  # noqa: F821
    assert structure([1, [2]], tree) == [1, [2]]
    with pytest.raises(ag.ValidationError) as caught:
        structure([1, ["2"]], tree)
    assert caught.value.path == (1, 0)


@pytest.mark.parametrize(
    ("hint", "data", "value"),
    [
        (Hit, {"doc": {"title": "a", "seen": "2024-01-02"}}, Hit(Doc("a", datetime.date(2024, 1, 2)))),
        (Model, {"n": 1, "when": "2024-01-02"}, Model(n=1, when=datetime.date(2024, 1, 2))),
        (Doc | Hit | None, {"title": "a"}, Doc("a")),
        (set[tuple[int, str]], [[1, "a"]], {(1, "a")}),
        (Point, [1, 2], Point(1, 2)),
        (dict[int, Colour], {"1": "red"}, {1: Colour.RED}),
        (datetime.datetime, "2024-01-02T03:04:05Z", datetime.datetime(2024, 1, 2, 3, 4, 5, tzinfo=datetime.UTC)),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Decimal, "0.10", Decimal("0.10")),
        (Path, "a/b", Path("a/b")),
        (bytes, "aGk=", b"hi"),
        (Box[Path], {"item": "a"}, {"item": Path("a")}),
    ],
)
def test_input_from_json_is_built_into_the_declared_type(hint, data, value):
    for built in (structure(data, hint), schema_for(holder(hint)).initial({"x": data}).x):
        assert built == value
        assert isinstance(built, type(value))


@pytest.mark.parametrize(
    ("hint", "data", "path"),
    [
        (int, "3", ()),
        (bool, "no", ()),
        (list[str], "abc", ()),
        (set[str], "abc", ()),
        (Colour, True, ()),
        (bytes, "not base64", ()),
        (Decimal, "much", ()),
        (tuple[int, int], [1], ()),
        (dict[int, str], {"x": "a"}, ("x",)),
        (dict[int, str], {"1": "a", 1: "b"}, ()),
        (list[Doc], [{"title": "a", "titel": "b"}], (0, "titel")),
        (Hit | None, {"doc": {"title": 1}}, ("doc", "title")),
        (Hit, {"doc": {}}, ("doc", "title")),
        (Hit, {"doc": {"title": "a"}, "score": -1}, ()),
        (Model, {"n": "3"}, ()),
        (Model, {"n": 3, "m": 4}, ()),
        (Doc | dataclasses.make_dataclass("Book", ["title"]), {"title": "a"}, ()),
    ],
)
def test_building_from_json_is_strict(hint, data, path):
    with pytest.raises(ag.ValidationError) as caught:
        structure(data, hint, ("answer",))
    assert caught.value.path == ("answer", *path)


@pytest.mark.parametrize(
    ("hint", "reducer", "data", "value"),
    [
        (list[Doc], ag.append, {"title": "a"}, [Doc("a")]),
        (Sequence[Doc], ag.upsert("title"), [{"title": "a"}, ag.remove("b")], [Doc("a")]),
        (set[Path], ag.union, ["a"], {Path("a")}),
        (dict[int, Doc], ag.merge, {"1": {"title": "a"}, "2": ag.DELETE}, {1: Doc("a")}),
        (Mapping[str, dict[int, Path]], ag.deep_merge, {"a": {"1": "b"}}, {"a": {1: Path("b")}}),
        (Decimal, ag.add, "0.5", Decimal("0.5")),
        (list[Path], ag.append, ag.overwrite(["a"]), [Path("a")]),
    ],
)
def test_later_input_is_built_for_its_reducer(hint, reducer, data, value):
    schema = schema_for(holder(hint, reducer=reducer))
    assert schema.apply(schema.initial(None), schema.structure({"x": data})).state.x == value


def sent_by(client_class, call):
    """The messages in the request that a real client makes, caught before it leaves the process."""
    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        return httpx2.Response(200, json={})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    with client_class(api_key="unused", base_url="http://127.0.0.1", http_client=http) as client:
        call(client)
    return bodies[0]["messages"]


def openai_messages():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    reply = ChatCompletionMessage(role="assistant", tool_calls=[call])
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        reply,
        reply.model_dump(),
        {"role": "assistant", "content": None, "tool_calls": reply.tool_calls},
        {"role": "tool", "tool_call_id": "1", "name": "f", "content": "42"},
    ]


def anthropic_messages():
    blocks = [TextBlock(type="text", text="Hi"), ToolUseBlock(type="tool_use", id="1", name="f", input={"a": [1]})]
    return [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": blocks},
        {"role": "assistant", "content": [block.model_dump() for block in blocks]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "42"}]},
    ]


@pytest.mark.parametrize("family", [list, Sequence])
@pytest.mark.parametrize(
    ("hint", "make", "client", "create"),
    [
        (ChatCompletionMessageParam, openai_messages, openai.OpenAI, lambda client: client.chat.completions.create),
        (MessageParam, anthropic_messages, anthropic.Anthropic, lambda client: client.messages.create),
    ],
)
def test_sdk_messages_are_stored_and_their_client_takes_them_as_they_are(family, hint, make, client, create):
    def send(messages):
        return sent_by(client, lambda opened: create(opened)(model="m", max_tokens=1, messages=messages))

    state = ag.apply(holder(family[hint], reducer=ag.append)(x=make()), {"x": make()})
    assert state.x == make() * 2
    assert send(state.x) == send(make() * 2)
    for wrong in ({"role": "usr", "content": "a"}, {"role": "user"}, {"role": "user", "content": 1}, "a", Model(n=1)):
        with pytest.raises(ag.ValidationError):
            ag.apply(state, {"x": [wrong]})


def test_a_fault_in_a_tagged_union_is_located_in_the_member_that_was_meant():
    with pytest.raises(ag.ValidationError, match=r"x\[0\]\.tool_call_id"):
        ag.apply(
            holder(list[ChatCompletionMessageParam], reducer=ag.append)(), {"x": [{"role": "tool", "content": ""}]}
        )


def test_a_model_does_not_stand_in_for_the_applications_own_typed_dict():
    class Counted(TypedDict):
        n: int
        when: Any

    with pytest.raises(ag.ValidationError, match="expected Counted"):
        ag.apply(holder(list[Counted], reducer=ag.append)(), {"x": [Model(n=1)]})
