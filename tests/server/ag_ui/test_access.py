"""The server's rules hold on this route too."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pytest
import trio
from starlette.routing import Router

import actorgraph as ag
from actorgraph.server import create_app
from tests.middleware.test_opentelemetry import Tracing
from tests.server.ag_ui.support import FrontEnd, alone, front_end, speak
from tests.server.ag_ui.test_requests import pay
from tests.server.support import hosting, serving
from tests.server.test_tracing import traced

URL = "/graphs/chat/ag-ui"
BODY = {"threadId": "t", "runId": "r", "messages": [{"id": "u", "role": "user", "content": "hi"}]}


@ag.state
class Closed:
    messages: Sequence[Mapping[str, Any]] = ag.field(reducer=ag.gather, output=False)
    key: str = ag.field(default="", output=False)
    role: str = ag.field(default="guest", input=False)
    plan: str = ag.field(default="", input=False, output=False)
    count: int = 0


async def whisper(state, ctx):
    await ctx.emit("a secret thought", kind="thinking")
    await ctx.emit({"text": "a secret result"}, kind="tool_result")
    update = await speak(ctx, "a secret reply") | {"count": len(state.messages)}
    return ag.Command(update=update | {"plan": "a secret plan"}, value="a secret reply")


@pytest.mark.parametrize(
    "app", [alone(whisper, Closed), alone(alone(whisper, Closed), Closed)], ids=["root", "subgraph"]
)
async def test_nothing_of_a_hidden_field_is_sent(node, app):
    async with front_end(node, app) as ui:
        ui.state = {"key": "a secret key"}
        events = (await ui.say("a")).events + (await ui.say("b")).events
    assert "secret" not in json.dumps(events)
    assert ui.state == {"role": "guest", "count": 3} and ui.said == ["user: a", "user: b"]


async def test_a_right_guess_at_a_hidden_value_is_treated_like_any_other(node):
    async with front_end(node, alone(whisper, Closed)) as ui:
        ui.state = {"key": "old"}
        await ui.say("a")
        await ui.http.post("/graphs/chat/threads/t/update", json={"update": {"key": "new"}})
        for guess in ("old", "old", "other"):
            ui.state["key"] = guess
            assert (await ui.say("b")).of("CUSTOM") == []


async def test_a_closed_field_cannot_be_written(node):
    async with front_end(node, alone(whisper, Closed)) as ui:
        ui.state = {"role": "admin"}
        assert (await ui.say("a")).of("CUSTOM", "value") == [["role"]] and ui.state["role"] == "guest"
        for state, problem in (({"plan": "mine"}, "input=False"), ({"typo": 1}, "typo"), ({"count": "x"}, "count")):
            failure = (await ui.copy(state=state, messages=list(BODY["messages"])).run(refused=True)).failure
            assert "HTTP 422" in failure and problem in failure
        await ui.copy(messages=list(BODY["messages"])).run()
        assert (await ui.stored())["state"]["count"] == 3


async def test_the_hook_is_asked_about_the_bodys_thread_and_each_thing_that_the_request_does(node):
    asked, forbidden = [], set()

    def authorize(request, graph, thread, action):
        asked.append((graph, thread, action))
        return action not in forbidden

    async def actions(request):
        asked.clear()
        await request
        assert {each[:2] for each in asked} == {("chat", "t")}
        return {each[2] for each in asked}

    async with front_end(node, alone(pay), token="sesame", authorize=authorize) as ui:
        assert "HTTP 401" in (await ui.copy().say("a", refused=True)).failure
        ui.headers = {"Authorization": "Bearer sesame"}
        for action in ("read", "run"):
            forbidden = {action}
            assert "HTTP 403" in (await ui.copy().say("a", refused=True)).failure
        forbidden = set()
        assert await actions(ui.say("a")) == {"read", "run"}
        assert await actions(ui.copy(pending=[]).run()) == {"read"}
        assert "HTTP 403" in (await ui.copy(state={"topic": "x"}).answer(True, refused=True)).failure
        assert await actions(ui.answer(True)) == {"read", "resume", "answer"}
        await ui.say("b")
        assert await actions(ui.dismiss()) == {"read", "cancel"}
        assert await actions(ui.copy(query="?on_disconnect=cancel").say("c")) == {"read", "run", "cancel"}


async def test_runs_and_resumes_get_the_applications_metadata_and_deps_and_the_requests_trace(node):
    async def reply(state, ctx):
        await ctx.interrupt("ok", ctx.deps)
        return await speak(ctx, f"{ctx.metadata['user']} {ctx.deps}")

    def run_options(request, graph, thread, action):
        return {"metadata": {"user": request.headers["x-user"]}, "deps": "a database"}

    tracing = Tracing()
    async with front_end(node, alone(reply).using(tracing.middleware), run_options=run_options) as ui:
        ui.headers = {"X-User": "ann", **traced(7)}
        await ui.say("hi")
        assert ui.pending[0]["message"] == "a database"
        await ui.answer(None)
    assert ui.said[-1] == "assistant: ann a database"
    assert [span.context.trace_id for span in tracing.spans if span.name == "chat"] == [7, 7]


async def test_a_bad_body_is_refused_as_on_other_routes_and_a_newer_clients_field_is_not():
    video = {"type": "video", "source": {"type": "url", "value": "film.mp4"}}
    refusals = [
        ({**BODY, "threadId": None}, 400, "threadId"),
        ({**BODY, "threadId": "\n"}, 400, "id"),
        ({**BODY, "messages": [{"role": "user"}]}, 400, "messages.0"),
        ({**BODY, "state": []}, 400, "state"),
        ({**BODY, "messages": [{"id": "u", "role": "user", "content": [video]}]}, 422, "video"),
        ({**BODY, "forwardedProps": [0] * 200}, 413, "max_body_items"),
        ({**BODY, "forwardedProps": "x" * 2000}, 413, "max_body_bytes"),
    ]
    async with serving([alone(), alone(name="other")], max_body_items=100, max_body_bytes=1000) as http:
        for body, status, cause in refusals:
            reply = await http.post(URL, json=body)
            assert reply.status_code == status and cause in reply.json()["message"]
        assert (await http.post("/graphs/none/ag-ui", json=BODY)).status_code == 404
        assert "RUN_FINISHED" in (await http.post(URL, json={**BODY, "new": 1})).text
        assert (await http.post("/graphs/other/ag-ui", json=BODY)).json()["error"] == "thread_not_found"
        described = (await http.get("/openapi.json")).json()["paths"]["/graphs/{graph}/ag-ui"]["post"]
    assert described["requestBody"]["content"]["application/json"]["schema"]["required"] == list(BODY)


async def test_without_the_extra_the_route_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ag_ui", None)
    async with serving([alone()]) as http:
        reply = await http.post(URL, json=BODY)
    assert reply.status_code == 501 and "actorgraph[ag-ui]" in reply.json()["message"]


async def test_a_server_that_closes_ends_the_reply_and_the_next_one_finishes_the_run(node, tmp_path):
    is_talking, seen = trio.Event(), []

    async def reply(state, ctx):
        update = await speak(ctx, "one two")
        if not is_talking.is_set():
            is_talking.set()
            await trio.sleep_forever()
        return update

    async def talk():
        seen.append(await ui.say("go"))

    app, store = alone(reply), f"sqlite:///{tmp_path}/runs.db"
    async with trio.open_nursery() as nursery, ag.open_store(store) as opened:
        server = create_app([app], store=opened, drain=0)
        async with hosting(without_lifespan(server)) as http:
            ui = FrontEnd(node, http)
            async with server.lifespan():
                nursery.start_soon(talk)
                await is_talking.wait()
    assert seen[0].last["type"] == "RUN_ERROR" and ui.said == ["user: go"]
    async with front_end(node, app, store=store) as restarted:
        await (ui := ui.copy(http=restarted.http)).run()
    assert ui.said == ["user: go", "assistant: one two"]


def without_lifespan(server):
    async def mounted(scope, receive, send):
        await (server if scope["type"] == "http" else Router())(scope, receive, send)

    return mounted
