import dataclasses
import datetime
import enum
import uuid
from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, Optional, TypedDict

import jsonschema
import pydantic

import actorgraph as ag
from tests.server.support import serving


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Tree:
    name: str
    child: Optional["Tree"] = None


class Inner(pydantic.BaseModel):
    n: int


class Model(pydantic.BaseModel):
    inner: Inner


class Options(TypedDict):
    deep: bool
    more: NotRequired["Options"]


@ag.state
class Routing:
    agent: str = "a"


@ag.state
class Everything:
    topic: str = ag.field()
    notes: Sequence[str] = ag.field(reducer=ag.gather)
    scores: Mapping[str, float] = ag.field(reducer=ag.merge)
    routing: Routing = ag.channel()
    kind: Literal["x", "y"] = "x"
    colour: Colour = Colour.RED
    pair: tuple[int, str] = (0, "")
    tree: Tree | None = None
    model: Model | None = None
    options: Options | None = None
    day: datetime.date | None = None
    key: uuid.UUID | None = None


GOOD_AND_BAD = {
    "topic": ("t", 1),
    "notes": (["a"], [1]),
    "scores": ({"a": 1.5}, {"a": "b"}),
    "routing": ({"agent": "b"}, {"agnet": "b"}),
    "kind": ("y", "z"),
    "colour": ("red", "blue"),
    "pair": ([1, "a"], [1]),
    "tree": ({"name": "a", "child": {"name": "b"}}, {"name": "a", "child": {}}),
    "model": ({"inner": {"n": 1}}, {"inner": {"n": "x"}}),
    "options": ({"deep": True, "more": {"deep": False}}, {"deep": True, "more": {"deep": 1}}),
    "day": ("2020-01-02", 5),
    "key": (str(uuid.UUID(int=1)), []),
}


def compiled(schema, name):
    async def idle(state):
        return None

    return ag.Graph(schema).add_node("idle", idle).add_edge(ag.START, "idle").compile(name=name)


async def test_the_schema_and_the_server_agree_on_every_kind_of_field():
    async with serving([compiled(Everything, "all"), compiled(None, "free")]) as client:
        schema = (await client.get("/graphs/all")).json()["input_schema"]
        jsonschema.Draft202012Validator.check_schema(schema)
        assert (schema["required"], schema["properties"]["colour"]["default"]) == (["topic"], "red")
        for name, values in GOOD_AND_BAD.items():
            for value, valid in zip(values, (True, False), strict=True):
                input = {"topic": "t", name: value}
                reply = await client.post(f"/graphs/all/threads/{name}{valid}/runs", json={"input": input})
                assert jsonschema.Draft202012Validator(schema).is_valid(input) is valid, input
                assert reply.status_code == (202 if valid else 422), reply.text
        assert (await client.get("/graphs/free")).json()["input_schema"]["type"] == "object"
