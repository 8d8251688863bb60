"""Fields with `input=False` or `output=False`, on every route."""

import dataclasses
import json
from typing import Annotated, TypedDict

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, model_serializer

import actorgraph as ag
from actorgraph.server import create_app
from tests.server.support import T, run, serving, watching

SECRET = "s3cr3t"


@ag.state
class Account:
    name: str = ""
    key: str = ag.field(default=f"{SECRET} default", output=False)
    credit: int = ag.field(default=5, input=False)


@ag.state(check=lambda state: len(state.notes) < 30)
class Desk:
    mode: str = ""
    tokens: int = ag.field(reducer=ag.add, input=False)
    notes: str = ag.field(default=SECRET, reducer=ag.add, output=False)
    account: Account = ag.channel()


class Inner(TypedDict):
    mode: str
    notes: Annotated[str, ag.add]
    draft: Annotated[str, ag.field(output=False)]
    step: int


class Nested(TypedDict):
    own: Annotated[str, ag.field(output=False)]
    step: int


def one(schema, node, name="graph"):
    return ag.Graph(schema).add_node("n", node).add_edge(ag.START, "n").compile(name=name)


NESTED = one(Nested, lambda state: {"own": SECRET, "step": 2})


async def work(state, ctx):
    await ctx.run("nested", NESTED, {})
    if state.mode == "fail":
        return {"notes": SECRET * 9}
    if state.mode == "ask":
        await ctx.interrupt("ok")
    return {"tokens": 3, "account": ag.overwrite(Account(name="Ann", key=SECRET))}


def desk():
    inner = one(Inner, lambda state: {"notes": "!", "draft": SECRET, "step": 1})
    graph = ag.Graph(Desk).add_sequence([("inner", inner), ("work", work)])
    return graph.add_edge(ag.START, "inner").compile(name="work")


async def check_nothing_closed_passes(client):
    """For a server of `desk()`, on a host or on a fleet. Gives the events of its stream."""
    async with watching(client) as watcher:
        paused = await run(client, mode="ask", account={"key": SECRET})
        answer = {"id": paused["interrupts"][0]["id"], "value": True, "wait": True}
        done = (await client.post(f"{T}/answers", json=answer)).json()
        await watcher.until("change", seq=2)
    assert watcher.state == done["state"] == {"mode": "ask", "tokens": 3, "account": {"name": "Ann", "credit": 5}}
    for input, path in [({"tokens": -9}, ["tokens"]), ({"account": {"credit": 9}}, ["account", "credit"])]:
        for thread in (T, f"{T}-new"):
            reply = await client.post(f"{thread}/runs", json={"input": input, "on_busy": "queue"})
            assert (reply.status_code, reply.json()["path"]) == (422, path)
    too_long = [
        await client.post(f"{each}/runs", json={"input": {"notes": "x" * n}}) for each, n in [(T, 25), (f"{T}2", 30)]
    ]
    assert [reply.status_code for reply in too_long] == [422, 422]
    failed = await run(client, mode="fail")
    assert failed["status"] == "failed" and failed["state"]["mode"] == "fail"
    async with watching(client, params={"since": 0}) as replay:
        await replay.until("change", seq=4)
    paths = [
        T,
        f"{T}?at=1",
        f"{T}/history?subgraphs=true",
        f"{T}/turns",
        "/graphs/work",
        "/graphs/work/threads",
        "/openapi.json",
    ]
    read = [(await client.get(path)).raise_for_status().json() for path in paths]
    sent = json.dumps([paused, done, failed, watcher.events, replay.events, read, [each.json() for each in too_long]])
    assert SECRET not in sent
    return watcher.events


async def test_closed_fields_pass_through_no_route_of_a_host():
    async with serving([desk()]) as client:
        events = await check_nothing_closed_passes(client)
    inner = [(event["path"], event["patch"]) for event in events if event["type"] == "subgraph_change"]
    step = {"op": "add", "path": "/step"}
    assert inner == [(["inner"], [{**step, "value": 1}]), (["work", "nested"], [{**step, "value": 2}])]


async def test_what_a_nested_run_stored_is_withheld_since_nothing_tells_what_it_hides():
    async def ask(state, ctx):
        await ctx.interrupt("ok")

    async def call(state, ctx):
        await ctx.run("nested", one(Nested, ask), {"own": SECRET})

    async with serving([one(None, call, "work")]) as client:
        await run(client)
        assert (await client.get(T)).json()["subgraphs"] == [{"path": ["n", "nested"], "next": ["n"], "state": None}]
        inner = (await client.get(f"{T}/turns")).json()["turns"][0]
    assert (inner["path"], inner["status"], inner["inputs"], inner["patch"]) == (["n", "nested"], "paused", None, None)


async def test_the_input_schema_offers_only_open_fields():
    async with serving([desk()]) as client:
        schema = (await client.get("/graphs/work")).json()["input_schema"]
    assert list(schema["properties"]) == ["mode", "notes", "account"]
    assert list(schema["properties"]["account"]["properties"]) == ["name", "key"]
    assert not jsonschema.Draft202012Validator(schema).is_valid({"tokens": 1})


async def test_the_schema_of_a_question_has_no_default_of_a_hidden_field():
    async def ask(state, ctx):
        await ctx.interrupt("edit", expect=Desk)

    async with serving([one(Desk, ask, "work")]) as client:
        described = json.dumps((await run(client))["interrupts"][0]["schema"])
    assert '"notes"' in described and '"default": 5' in described and SECRET not in described


async def test_python_callers_are_not_restricted():
    assert (await desk().run({"tokens": 4})).state == Desk(
        tokens=7, notes=f"{SECRET}!", account=Account(name="Ann", key=SECRET)
    )


class Owner(BaseModel):
    name: str


class Model(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    size: int = Field(1, ge=1, description="How many")
    owner: Owner | None = None
    is_admin: Annotated[bool, ag.field(input=False)] = Field(False, alias="isAdmin")
    api_key: Annotated[str, ag.field(output=False)] = Field("", alias="apiKey")


@dataclasses.dataclass
class Data:
    size: int = 1
    owner: Owner | None = None
    is_admin: Annotated[bool, ag.field(input=False)] = False
    api_key: Annotated[str, ag.field(output=False)] = ""


@pytest.mark.parametrize(("cls", "admin"), [(Model, "isAdmin"), (Data, "is_admin")])
async def test_models_are_served_and_an_alias_opens_nothing(cls, admin):
    async with serving([one(cls, lambda state: {"api_key": SECRET, "size": 2}, "work")]) as client:
        async with watching(client) as watcher:
            done = await run(client, owner={"name": "Ann"})
            await watcher.until("change")
        assert watcher.state == done["state"] == {"size": 2, "owner": {"name": "Ann"}, admin: False}
        for key in ("is_admin", admin):
            for route, part in [("runs", "input"), ("update", "update"), ("update", "overwrite")]:
                assert (await client.post(f"{T}/{route}", json={part: {key: True}})).status_code == 422
        body = {"overwrite": {"owner": {"name": "Bo"}, "api_key": SECRET * 2}}
        assert [step["value"] for step in (await client.post(f"{T}/update", json=body)).json()["patch"]] == ["Bo"]
        fits = jsonschema.Draft202012Validator((await client.get("/graphs/work")).json()["input_schema"]).is_valid
    assert fits({"owner": {"name": "Bo"}}) and not fits({"owner": {"name": 1}}) and not fits({"is_admin": True})
    assert fits({"size": 0}) is (cls is Data)


async def test_a_graph_with_no_schema_keeps_the_fields_of_its_subgraphs_closed():
    async with serving([one(None, NESTED, "work")]) as client:
        assert (await run(client))["state"] == {"step": 2}


def test_a_mark_that_cannot_be_enforced_is_refused():
    @ag.state
    class Holder:
        accounts: list[Account] = ag.field(factory=list)

    class Renaming(Model):
        @model_serializer
        def shown(self):
            return {"key": self.api_key}

    for cls, said in [(Holder, r"Account\.key.*ag\.channel"), (Renaming, "model_serializer")]:
        with pytest.raises(ValueError, match=said):
            create_app([one(cls, lambda state: None)])
