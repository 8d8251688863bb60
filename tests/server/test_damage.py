"""Threads that cannot be read."""

import sqlite3
from contextlib import closing

from tests.server.support import refusal, run, serving

THREADS = "/graphs/work/threads"


def damage(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute(statement).rowcount


async def test_a_thread_that_has_lost_its_graph_is_listed_and_deleted_by_those_who_may_use_any_graph(tmp_path):
    def authorize(request, graph, thread, action):
        return graph is not None or "admin" in request.headers

    async def ids(query=""):
        return [each["id"] for each in (await client.get(f"{THREADS}{query}")).json()["threads"]]

    async with serving(store=f"sqlite:///{tmp_path}/runs.db", authorize=authorize) as client:
        for name in "ab":
            await run(client, f"{THREADS}/{name}")
        assert await ids() == ["a", "b"]
        damage(tmp_path / "runs.db", "UPDATE threads SET summary = x'00' WHERE name = 'a'")
        assert (await ids(), await ids("?damaged")) == (["b"], [])
        assert refusal(await client.delete(f"{THREADS}/a")) == (403, "forbidden")
        client.headers["admin"] = "yes"
        assert await ids("?damaged") == ["a"]
        assert refusal(await client.get(f"{THREADS}?damaged&status=done")) == (400, "bad_request")
        assert (await client.delete(f"{THREADS}/a")).status_code == 204
        assert (await ids(), await ids("?damaged")) == (["b"], [])


async def test_one_damaged_thread_does_not_hide_the_questions_of_the_others(tmp_path):
    async with serving(store=f"sqlite:///{tmp_path}/runs.db") as client:
        await run(client, f"{THREADS}/a", mode="ask")
        damage(tmp_path / "runs.db", "UPDATE records SET record = x'00'")
        await run(client, f"{THREADS}/b", mode="ask")
        assert refusal(await client.get(f"{THREADS}/a")) == (503, "store_error")
        listed = (await client.get("/graphs/work/questions")).json()["questions"]
    assert [each["thread"]["id"] for each in listed] == ["b"]
