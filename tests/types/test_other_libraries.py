"""Values from other libraries, and the messages for those that do not fit."""

import dataclasses
import datetime
import fractions
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

import jsonpatch
import numpy as np
import pydantic
import pytest
from langchain_core.messages import AIMessage

import actorgraph as ag
from tests.server.support import T, run, serving, watching


def app_of(schema, node=lambda state: None):
    return ag.Graph(schema).add_node("n", node).add_edge(ag.START, "n").compile(name="work")


def holding(hint):
    return TypedDict("Holder", {"value": hint})


async def reloaded(app, input=None):
    async with ag.open_store("memory://") as store:
        await app.thread("t", store).run(input)
        return (await app.thread("t", store).load()).state


class Upload(pydantic.BaseModel):
    data: bytes
    token: pydantic.SecretStr


async def test_a_dict_for_a_model_keeps_its_bytes_and_secrets():
    given = {"data": b"abc", "token": pydantic.SecretStr("hunter2")}
    value = (await reloaded(app_of(holding(Upload)), {"value": given}))["value"]
    assert (value.data, value.token.get_secret_value()) == (b"abc", "hunter2")


@pytest.mark.parametrize("data", [b"abc", "abc"])
async def test_a_dict_for_a_model_may_have_no_unknown_key(data):
    with pytest.raises(ag.ValidationError, match="tokn"):
        await app_of(holding(Upload)).run({"value": {"data": data, "token": "a", "tokn": "a"}})


class User(pydantic.BaseModel):
    name: str
    password: str = pydantic.Field("", exclude=True)
    token: pydantic.SecretStr | None = None

    @pydantic.computed_field
    def initial(self) -> str:
        return self.name[0]


async def test_what_a_model_hides_is_stored_but_never_served():
    async def rename(state, ctx):
        user = state["value"][0].model_copy(update={"name": "Bo", "password": "hunter3"})
        await ctx.emit(user)
        return ag.Command(update={"value": [user, User(name="Cy", password="hunter4")]}, value=user)

    app = app_of(holding(list[User]), rename)
    async with ag.open_store("memory://") as store, serving([app], store=store) as client:
        await run(client, value=[{"name": "Al", "password": "hunter1"}])
        async with watching(client) as watcher:
            await watcher.until("snapshot")
            outcome = await run(client, value=[{"name": "Al", "password": "hunter1", "token": "hunter2"}])
            await watcher.until("run_finished")
        history = await client.get(f"{T}/history")
        user = (await app.thread("t", store).load()).state["value"][0]
    assert watcher.state == outcome["state"]
    assert watcher.state["value"][0] == {"name": "Bo", "token": "**********", "initial": "B"}
    assert history.status_code == 200 and "hunter" not in f"{outcome} {watcher.events} {history.text}"
    assert (user.password, user.token.get_secret_value()) == ("hunter3", "hunter2")


@pytest.mark.parametrize("extra", [b"\xff", np.float32(1), 10**5000], ids=["bytes", "numpy", "int"])
def test_a_serializer_masks_its_field_beside_a_value_that_pydantic_has_no_json_for(extra):
    class Card(pydantic.BaseModel):
        number: Annotated[str, pydantic.PlainSerializer(lambda number: number[-4:], when_used="json")]
        extra: Any

    (operation,) = ag.diff({}, {"card": Card(number="11112222", extra=extra)}).json_patch()
    assert json.loads(json.dumps(operation["value"]))["number"] == "2222"


def test_a_diff_has_an_excluded_field_and_its_patch_does_not():
    before, after = ({"user": User(name="Al", password=password)} for password in ("hunter1", "hunter2"))
    changes = ag.diff(before, after)
    assert [change.path for change in changes] == [("user", "password")] and changes.json_patch() == []


@pytest.mark.parametrize("schema", [None, holding(str), holding(Any)])
async def test_the_text_of_a_langchain_message_is_stored_as_a_str(schema):
    value = (await reloaded(app_of(schema, lambda state: {"value": AIMessage("hi").text})))["value"]
    assert (type(value), value) == (str, "hi")


class Tagged(str):
    def __init__(self, text):
        self.tag = object()


async def test_a_subclass_loses_its_attributes_only_where_its_base_is_declared():
    ag.register(dataclasses.make_dataclass("Unrelated", [("text", str)]))
    assert type((await reloaded(app_of(holding(str)), {"value": Tagged("a")}))["value"]) is str
    for hint in (Any, Tagged):
        with pytest.raises(ag.ValidationError, match=r"ag\.register"):
            await reloaded(app_of(holding(hint)), {"value": Tagged("a")})


class Matrix(np.ndarray):
    """Registered in place of `ndarray`, since a registration lasts for the whole process."""


ag.register(Matrix, encode=Matrix.tolist, decode=lambda items: np.array(items).view(Matrix))


def sending(payload):
    async def total(state, ctx):
        await ctx.interrupt("go")
        return {"total": int(ctx.input["rows"].sum())}

    graph = ag.Graph().add_node("total", total)
    return graph.add_conditional_edges(ag.START, lambda state: ag.Send("total", {"rows": payload}), ["total"]).compile()


async def test_a_registered_array_is_a_payload_that_its_sender_cannot_change():
    rows = np.arange(4).view(Matrix)
    async with sending(rows).start() as running:
        (question,) = (await running.wait()).interrupts
        rows[0] = 100
        await running.answer(question.id, True)
        assert (await running.wait()).state["total"] == 6


async def test_a_registered_array_is_a_payload_that_outlasts_a_pause():
    app = sending(np.arange(4).view(Matrix))
    async with ag.open_store("memory://") as store:
        (question,) = (await app.thread("t", store).run()).interrupts
        assert (await app.thread("t", store).resume({question.id: True})).state["total"] == 6


async def test_an_array_is_refused_with_the_remedy_for_its_place():
    class Unregistered(np.ndarray):
        pass

    with pytest.raises(ag.ValidationError, match=r"ag\.register\(Unregistered, encode="):
        await sending(np.arange(4).view(Unregistered)).run()
    with pytest.raises(ag.ValidationError, match=r"ag\.field\(opaque=True\)"):
        await app_of(None, lambda state: {"value": [np.arange(4).view(Matrix)]}).run()


@pytest.mark.parametrize("value", [datetime.timedelta(days=1, microseconds=1), 10**5000], ids=["timedelta", "int"])
async def test_a_value_in_a_patch_can_be_given_as_input(value):
    patch = json.loads(json.dumps(ag.diff({}, {"value": value}).json_patch()))
    assert (await app_of(holding(type(value))).run(jsonpatch.apply_patch({}, patch))).state["value"] == value


UNION = """
from collections.abc import Set
from typing import Annotated, TypedDict
import trio, actorgraph as ag

class State(TypedDict):
    tags: Annotated[Set[str], ag.union]

async def main():
    app = ag.Graph(State).add_node("n", lambda state: {"tags": set("ijklmnop")}).add_edge(ag.START, "n").compile()
    async with ag.open_store("memory://") as store:
        await app.thread("t", store).run({"tags": set("abcdefgh")})
        print(*(await app.thread("t", store).run({"tags": frozenset("qrstuvwx")})).state["tags"], sep="")
    print(*ag.apply({}, {"tags": set("abcdefgh")}, reducer=ag.union)["tags"], sep="")

trio.run(main)
"""


def test_the_order_of_a_union_does_not_depend_on_the_hash_seed():
    def order(seed):
        return subprocess.check_output([sys.executable, "-c", UNION], env={**os.environ, "PYTHONHASHSEED": seed})

    assert order("1") == order("2")


def test_a_check_that_returns_an_array_fails_validation():
    @ag.state(check=lambda state: np.array(state.scores) > 0)
    class Scores:
        scores: Sequence[int] = (1,)

    with pytest.raises(ag.ValidationError, match=r"numpy\.ndarray.*\.all\(\)"):
        ag.apply(Scores(), {"scores": [1, 2]})


@pytest.mark.parametrize("verdict", [np.False_, np.array([False]), np.array([True, False])], ids=repr)
async def test_a_validator_that_returns_a_false_numpy_value_refuses(verdict):
    schema = holding(Annotated[int, ag.field(validator=lambda state, attribute, value: verdict)])
    with pytest.raises(ag.ValidationError, match="the validator"):
        await app_of(schema).run({"value": 1})


async def test_an_answer_whose_check_returns_an_array_leaves_the_question_open():
    async def ask(state, ctx):
        return {"value": await ctx.interrupt("scores", check=lambda scores: np.array(scores) > 0)}

    async with ag.open_store("memory://") as store:
        thread = app_of(None, ask).thread("t", store)
        (question,) = (await thread.run()).interrupts
        with pytest.raises(ag.AnswerError):
            await thread.resume({question.id: [1, 2]})
        assert (await thread.resume({question.id: [1]})).state["value"] == [1]


class Address(TypedDict):
    city: str


class LooseAddress(TypedDict):
    city: NotRequired[str]


@pytest.mark.parametrize(
    ("hint", "value", "message", "mended"),
    [
        (bool, np.True_, r"expected bool, got numpy\.bool.*\.item\(\)", (bool, np.True_.item())),
        (int, np.int64(1), r"expected int, got numpy\.int64.*\.item\(\)", (int, np.int64(1).item())),
        (Address, {}, r"'value\.city'.*NotRequired", (LooseAddress, {})),
        (datetime.date, "31/01/2030", 'ISO 8601.*"2030-01-31"', (datetime.date, "2030-01-31")),
        (datetime.date | None, "31/01/2030", 'ISO 8601.*"2030-01-31"', (datetime.date | None, "2030-01-31")),
        (datetime.timedelta, "1h", "a number of seconds", (datetime.timedelta, 3600)),
    ],
)
async def test_a_refusal_names_the_cause_and_a_remedy_that_works(hint, value, message, mended):
    with pytest.raises(ag.ValidationError, match=message):
        await app_of(holding(hint)).run({"value": value})
    assert (await app_of(holding(mended[0])).run({"value": mended[1]})).status == "done"


ENCRYPTING = """
import codecs, sys, pydantic, trio, actorgraph as ag

ag.register(
    pydantic.SecretStr,
    encode=lambda secret: codecs.encode(secret.get_secret_value(), "rot13"),
    decode=lambda text: pydantic.SecretStr(codecs.decode(text, "rot13")),
)

async def main():
    async with ag.open_store(sys.argv[1]) as store:
        print((await store.load(await store.save({"key": pydantic.SecretStr("hunter2")})))["key"].get_secret_value())

trio.run(main)
"""


def test_a_registered_secret_is_stored_by_its_own_functions(file_url, tmp_path):
    assert subprocess.check_output([sys.executable, "-c", ENCRYPTING, file_url], text=True) == "hunter2\n"
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"uhagre2" in files and b"hunter2" not in files


@pytest.mark.parametrize(
    ("hint", "taken", "refused"),
    [
        (np.float32, 1e30, 1e300),
        (np.float32, 1, True),
        (fractions.Fraction, "1e-300", "1e-5000"),
        (fractions.Fraction, "1E300", "1E5_000"),
    ],
)
async def test_a_number_that_its_type_would_change_or_labour_over_is_refused(hint, taken, refused):
    app = app_of(holding(hint))
    assert (await app.run({"value": taken})).state["value"] == hint(taken)
    with pytest.raises(ag.ValidationError, match=f"not a valid {hint.__name__}"):
        await app.run({"value": refused})
