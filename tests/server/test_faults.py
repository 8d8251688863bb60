"""Large bodies, forks, expired questions and takeovers, over HTTP."""

import json
import random

import pytest
import trio

import actorgraph as ag
from actorgraph.server import create_app
from tests.host.support import killed_host, shared_store
from tests.server.support import APP, T, run, serving


async def test_half_a_million_empty_objects_are_refused_and_nothing_is_stored():
    async with serving() as client:
        body = json.dumps({"input": {"extra": {"items": [{}] * 500_000}}}, separators=(",", ":"))
        reply = await client.post(f"{T}/runs", content=body)
        assert (reply.status_code, reply.json()["error"]) == (413, "too_large")
        assert "250000" in reply.json()["message"] and "max_body_items" in reply.json()["message"]
        assert (await client.get(T)).status_code == 404
        assert (await run(client, blob='{},["' * 500_000))["status"] == "done"


def some_json(rng, depth):
    def text():
        return "".join(rng.choices('\\",[]{} a\u2022\u225c', k=rng.randrange(5)))

    if not depth:
        return rng.choice([text(), 1, None, [], {}])
    values = [some_json(rng, rng.randrange(depth)) for _ in range(rng.randrange(7))]
    return rng.choice([values, {text(): value for value in values}])


def items_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(1 + items_in(item) for item in inner)


async def test_items_are_counted_exactly_whatever_the_strings_spacing_and_encoding():
    rng = random.Random(0)
    async with serving(max_body_items=100) as client:
        for _ in range(60):
            body = {"value": some_json(rng, 3), "padding": []}
            for total, status in ((100, 400), (101, 413)):
                body["padding"] += [rng.choice(["", 0])] * (total - items_in(body))
                text = json.dumps(body, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
                reply = await client.post(f"{T}/answers", content=text.encode(rng.choice(["utf-8", "utf-16"])))
                assert reply.status_code == status, text
        assert (await client.post(f"{T}/resume", json={"answers": {"a": [""] * 500}})).status_code == 413


async def test_other_tasks_run_between_any_two_large_bodies():
    order = []

    @ag.state
    class Big:
        items: list = ag.field(factory=list)

    class Noting(ag.Middleware):
        def on_start(self, run):
            order.append(ticks)

    async def tick():
        nonlocal ticks
        while True:
            ticks += 1
            await trio.lowlevel.checkpoint()

    async def post(thread):
        async def receive():
            return {"type": "http.request", "body": json.dumps({"input": {"items": [0] * 2000}}).encode()}

        async def send(message):
            assert message.get("status", 202) == 202

        where = {"path": f"/graphs/big/threads/{thread}/runs", "query_string": b"", "client": ("127.0.0.1", 1)}
        await server({"type": "http", "method": "POST", "headers": [(b"host", b"localhost")], **where}, receive, send)

    graph = ag.Graph(Big).add_node("idle", lambda state: None).add_edge(ag.START, "idle")
    server, ticks = create_app([graph.compile(name="big", middleware=[Noting()])]), 0
    async with server.lifespan(), trio.open_nursery() as ticking:
        ticking.start_soon(tick)
        async with trio.open_nursery() as nursery:
            for thread in range(10):
                nursery.start_soon(post, thread)
        ticking.cancel_scope.cancel()
    assert len(order) == 10 and order[-1] - order[0] >= 8


def test_the_limit_on_items_must_be_a_count():
    with pytest.raises(ValueError, match="max_body_items"):
        create_app([APP], max_body_items=0)


async def test_a_server_runs_a_fork_only_when_asked():
    async with ag.open_store("memory://") as store:
        await APP.thread("paid", store).run({})
        await APP.thread("paid", store).fork("t", at=0)
        async with serving(store=store) as client:
            waiting = (await client.get(T)).json()
            assert (waiting["status"], waiting["seq"]) == ("stopped", 0)
            assert (await client.post(f"{T}/resume?wait")).json()["state"]["log"] == ["1"]


async def test_a_server_fails_a_thread_that_five_takeovers_did_not_move():
    async with shared_store() as (backend, store):
        for number in range(6):
            async with killed_host(backend, lease=0.05) as host:
                if not number:
                    await host.start(APP, {"mode": "hang"}, thread="t")
                else:
                    assert await host.recover(APP)
            while (await store.thread("t").info()).status != "stopped":
                await trio.sleep(0.01)
        async with serving(store=store) as client:
            while (thread := (await client.get(T)).json())["status"] == "running":
                await trio.sleep(0.01)
    assert thread["status"] == "failed" and "no commit, while it was running 'step'" in thread["error"]


async def test_a_resume_delivers_expired_to_a_run_that_the_host_keeps_alive():
    async def ask(state, ctx):
        try:
            await ctx.interrupt("ok", expires=0)
        except ag.Expired:
            return {"late": True}

    app = ag.Graph().add_node("ask", ask).add_edge(ag.START, "ask").compile(name="work")
    async with ag.open_host() as host, serving([app], host=host) as client:
        (question,) = (await (await host.start(app, {}, thread="t", keep_alive=True)).wait()).interrupts
        assert (await client.post(f"{T}/answers", json={"id": question.id, "value": 1})).status_code == 422
        assert (await client.post(f"{T}/resume?wait")).json()["state"] == {"late": True}


async def test_replies_have_the_text_that_the_stores_redact_gives():
    async with (
        ag.open_store("memory://", redact=lambda text: text.replace("down", "[hidden]")) as store,
        serving(store=store) as client,
    ):
        replies = [
            await client.post(f"{T}/runs?wait=true", json={"input": {"left": "down"}}),
            await client.post(f"{T}/runs?wait=true", json={"input": {"mode": "fail"}}),
            await client.get(T),
            await client.get("/graphs/work/threads"),
        ]
    assert [reply.status_code for reply in replies] == [422, 200, 200, 200]
    assert all("[hidden]" in reply.text and "down" not in reply.text for reply in replies)
