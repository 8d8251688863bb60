"""A refused value may be a secret. The caller sees it; what is stored or sent has only its place and type."""

import dataclasses
from typing import Annotated, Any, TypedDict

import attrs
import pydantic
import pytest

import actorgraph as ag
from tests.server.support import T, run, serving, watching

SECRET = "hunter2"


class Login(pydantic.BaseModel):
    pin: int


@dataclasses.dataclass
class Unknown:
    text: str


class Pin:
    def __init__(self, text):
        self.text = text


ag.register(Pin, name="stored_errors.Pin", encode=lambda pin: int(pin.text), decode=Pin)


def summed(old, new):
    return old + int(new)


class Account(TypedDict, total=False):
    pin: int
    role: Annotated[str, ag.field(validator=attrs.validators.in_(["user"]))]
    total: Annotated[int, ag.field(default=0, reducer=summed)]
    least: Annotated[Any, ag.field(default=0, reducer=ag.minimum)]
    anything: Any
    held: Annotated[Any, ag.field(opaque=True)]
    numbered: Annotated[list, ag.upsert(int)]
    named: Annotated[list, ag.upsert(str)]


@ag.state(check=lambda state: not state.word)
class Checked:
    word: str = ""


def validate(state):
    Login.model_validate({"pin": SECRET})


def wrap(state):
    try:
        validate(state)
    except pydantic.ValidationError as error:
        raise RuntimeError(f"No login: {error}") from error


def app_of(node, router=None, schema=Account):
    graph = ag.Graph(schema).add_node("n", node).add_edge(ag.START, "n")
    if router:
        graph.add_conditional_edges("n", router, [ag.END])
    return graph.compile(name="work")


def writing(schema=Account, **update):
    return app_of(lambda state: update, schema=schema)


# A graph that fails, and what its stored error must still say.
FAILURES = {
    "wrong type": (writing(pin=SECRET), "pin cannot take a value of type str"),
    "unknown field": (writing(pim=SECRET), "no field 'pim'"),
    "attrs validator": (writing(role=SECRET), "role cannot take a value of type str"),
    "own reducer": (writing(total=SECRET), "summed raised ValueError"),
    "built-in reducer": (writing(least=SECRET), "least cannot take a value of type str"),
    "check": (writing(Checked, word=SECRET), "word"),
    "unstorable": (writing(anything=Unknown(SECRET)), "anything cannot be stored"),
    "encode function": (writing(held=Pin(SECRET)), "fail: ValueError"),
    "upsert's key": (writing(numbered=[SECRET]), "in each item (ValueError)"),
    "one id twice": (writing(named=ag.overwrite([SECRET, SECRET])), "has the same id"),
    "no update": (app_of(lambda state: SECRET), "returned a value of type str"),
    "pydantic in a node": (app_of(validate), "Login refused pin: int_parsing, got str"),
    "pydantic, quoted": (app_of(wrap), "No login: Login refused pin"),
    "pydantic in a router": (app_of(lambda state: None, validate), "Login refused pin"),
    "unknown route": (app_of(lambda state: None, lambda state: SECRET), "chose a value of type str"),
    "apply in a node": (app_of(lambda state: ag.apply(Checked(), {"word": [SECRET]})), "word cannot take"),
    "in a subgraph": (app_of(writing(pin=SECRET)), "pin cannot take a value of type str"),
    "pydantic in a subgraph": (app_of(app_of(validate)), "Login refused pin"),
}


@pytest.mark.parametrize("name", FAILURES)
async def test_a_refused_value_is_neither_stored_nor_served(name, tmp_path):
    app, expected = FAILURES[name]
    async with ag.open_store((tmp_path / "store").as_uri()) as store, serving([app], store=store) as client:
        outcome = await run(client)
        async with watching(client) as watcher:
            await watcher.until("snapshot")
            await client.post(f"{T}/resume")
            await watcher.until("run_finished")
        stored = (await app.thread("t", store).info()).error
        served = [outcome, watcher.events, (await client.get(T)).text, (await client.get("/graphs/work/threads")).text]
    assert expected in stored and outcome["error"] == stored
    assert SECRET not in f"{stored} {served}"
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"failed" in files and SECRET.encode() not in files


async def test_the_caller_still_sees_the_value():
    with pytest.raises(ag.ValidationError, match=SECRET) as caught:
        await writing(pin=SECRET).run()
    assert caught.value.value == SECRET
