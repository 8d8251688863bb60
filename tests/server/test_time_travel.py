"""Turns, forks, updates, signals and keys over HTTP."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages

import actorgraph as ag
from tests.server.support import T, refusal, run, serving, watching, work
from tests.server.tickets import TICKETS, check_a_ticket, redact

THREADS = "/graphs/work/threads"


async def test_a_ticket_is_signalled_inspected_forked_and_edited_on_a_host():
    async with ag.open_store("memory://", redact=redact) as store, serving([TICKETS], store=store) as client:
        await check_a_ticket(client)


@pytest.mark.parametrize("limit", [1, 3, 100])
async def test_turns_are_paged_from_either_end_even_after_a_prune(limit):
    async def numbers(order, cursor):
        found, query = [], {"order": order, "limit": limit}
        while True:
            page = (await client.get(f"{T}/turns", params=query)).json()
            assert 0 < len(page["turns"]) <= limit
            found += [turn["seq"] for turn in page["turns"]]
            if page["next"] is None:
                return found
            query[cursor] = page["next"]

    async with ag.open_store("memory://") as store, serving(store=store) as client:
        await run(client, left=9)
        assert await numbers("oldest", "since") == (await numbers("newest", "before"))[::-1] == [*range(1, 10)]
        await store.thread("t").prune(keep=4)
        assert await numbers("newest", "before") == [9, 8, 7, 6]


async def test_threads_are_listed_newest_first_and_a_page_outlives_its_last_thread():
    async def page(**query):
        found = (await client.get(THREADS, params={"order": "newest", **query})).json()
        return [thread["id"] for thread in found["threads"]], found["next"]

    async with serving() as client:
        for name in ("b", "c:1", "a"):
            await run(client, f"{THREADS}/{name}")
        first, cursor = await page(limit=2)
        middle = (await client.get(f"{THREADS}/c:1")).json()["updated"]
        assert [await page(updated_since=middle), await page(updated_before=middle)] == [(first, None), (["b"], None)]
        await client.delete(f"{THREADS}/c:1")
        assert (first, await page(after=cursor)) == (["a", "c:1"], (["b"], None))
        for query in ("order=newest&after=b", "order=due&after=nan:b", "updated_since=x", f"due_before={'9' * 400}"):
            assert refusal(await client.get(f"{THREADS}?{query}")) == (400, "bad_request")


async def test_open_questions_are_listed_newest_first_for_the_threads_that_may_be_read():
    async with serving(
        authorize=lambda request, graph, thread, action: "who" not in request.headers or thread != "c"
    ) as client:
        for name, mode in zip("abcd", ("ask", "", "ask", "ask"), strict=True):
            await run(client, f"{THREADS}/{name}", mode=mode)
        client.headers["who"] = "guest"
        first = (await client.get("/graphs/work/questions?limit=2")).json()
        rest = (await client.get("/graphs/work/questions", params={"after": first["next"]})).json()
    listed = [(each["thread"]["id"], each["question"]["name"]) for each in first["questions"] + rest["questions"]]
    assert (listed, rest["next"]) == ([("d", "ok"), ("a", "ok")], None)


async def test_bad_forks_updates_and_signals_are_refused_and_change_nothing():
    async with serving([work(), work("other")]) as client:
        await run(client)
        await client.post(f"{THREADS}/busy/runs", json={"input": {"mode": "hang"}})
        for path, body, expected in [
            (f"{T}/fork", {"id": "t"}, (409, "thread_exists")),
            (f"{T}/fork", {"id": ""}, (400, "bad_request")),
            (f"{T}/fork", {"at": 9}, (404, "seq_not_found")),
            (f"{T}/fork", {"question": "x"}, (404, "question_not_found")),
            (f"{T}/fork", {"question": "x", "at": 0}, (400, "bad_request")),
            (f"{T}/update", {}, (400, "bad_request")),
            (f"{T}/update", {"update": {"log": []}, "overwrite": {"log": []}}, (400, "bad_request")),
            (f"{T}/update", {"overwrite": {"log": 3}}, (422, "invalid_input")),
            (f"{T}/update", {"overwrite": {"lgo": []}}, (422, "invalid_input")),
            (f"{THREADS}/busy/update", {"update": {"left": 1}}, (409, "thread_busy")),
            (f"{T}/signals", {}, (400, "bad_request")),
            (f"{T}/signals", {"name": "\n"}, (400, "bad_request")),
            (f"{T}/signals", {"name": "go", "key": ""}, (400, "bad_request")),
            (f"{T}/runs", {"key": "k" * 513}, (400, "bad_request")),
        ]:
            assert refusal(await client.post(path, json=body)) == expected, (path, body)
        for route, body in [("fork", {}), ("update", {"update": {"left": 1}}), ("signals", {"name": "go"})]:
            for thread in (f"{THREADS}/none", "/graphs/other/threads/t"):
                assert refusal(await client.post(f"{thread}/{route}", json=body)) == (404, "thread_not_found")
        assert refusal(await client.get("/graphs/other/threads/t/turns")) == (404, "thread_not_found")
        assert [each["id"] for each in (await client.get(THREADS)).json()["threads"]] == ["busy", "t"]
        assert (await client.get(T)).json()["seq"] == 1


async def test_a_key_is_refused_where_a_repeat_would_take_effect_again():
    async with serving() as client:
        await run(client)
        client.headers["Idempotency-Key"] = "k"
        for route, body, remedy in [("update", {"update": {"log": ["x"]}}, "'overwrite'"), ("fork", {}, "'id'")]:
            reply = await client.post(f"{T}/{route}", json=body)
            assert refusal(reply) == (400, "bad_request") and remedy in reply.json()["message"]
        for status in (201, 409):
            assert (await client.post(f"{T}/update", json={"overwrite": {"log": ["x"]}})).status_code == 200
            assert (await client.post(f"{T}/fork", json={"id": "u"})).status_code == status
        assert (await client.get(T)).json()["state"]["log"] == ["x"]
        assert [each["id"] for each in (await client.get(THREADS)).json()["threads"]] == ["t", "u"]


async def test_a_refusal_of_a_huge_name_is_short_and_keeps_its_remedy():
    async with serving() as client:
        await run(client)
        message = (await client.post(f"{T}/fork", json={"question": "x" * 100_000})).json()["message"]
    assert len(message) < 5000 and message.startswith("The thread has never") and message.endswith("not its name.")


async def test_an_update_reaches_a_stream():
    async with serving() as client, watching(client) as watcher:
        await run(client)
        await client.post(f"{T}/update", json={"update": {"log": ["more"]}})
        assert (await watcher.until("change", seq=2))["node"] == "outside"
    assert watcher.state["log"] == ["1", "more"]


@ag.state
class Item:
    id: int
    text: str


@ag.state
class Kinds:
    items: Sequence[Item] = ag.field(reducer=ag.upsert("id"))
    total: int = ag.field(reducer=ag.add)
    tags: frozenset[str] = ag.field(reducer=ag.union)


class Chat(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


@pytest.mark.parametrize(
    ("schema", "first", "later"),
    [
        (
            Kinds,
            {"items": [{"id": 1, "text": "a"}], "total": 2, "tags": ["a"]},
            {"items": [{"id": 2, "text": "b"}], "total": 2, "tags": ["b"]},
        ),
        (Chat, {"messages": [{"role": "user", "content": "a"}]}, {"messages": [{"role": "ai", "content": "b"}]}),
        (None, {"a": [1]}, {"a": [2]}),
    ],
)
async def test_a_state_that_was_read_can_be_written_back_whatever_its_reducers(schema, first, later):
    app = ag.Graph(schema).add_node("n", lambda state: None).add_edge(ag.START, "n").compile(name="work")
    async with serving([app]) as client:
        state = (await run(client, **first))["state"]
        assert (await run(client, **later))["state"] != state
        (await client.post(f"{T}/update", json={"overwrite": state})).raise_for_status()
        assert (await client.get(T)).json()["state"] == state
