import base64
import hashlib
import json
import re
from urllib.parse import quote

import jsonpatch
import jsonschema
import openapi_spec_validator
import pytest
import trio

import actorgraph as ag
from tests.server.support import APP, T, refusal, run, serving, watching, work


@pytest.fixture
async def client():
    async with serving([APP, work("other")], deps="deps") as client:
        yield client


async def test_a_run_returns_at_once_and_makes_its_thread_busy(client):
    reply = await client.post(f"{T}/runs", json={"input": {"mode": "hang"}, "metadata": {"tenant": "a"}})
    assert (reply.status_code, reply.json()["queued"]) == (202, False)
    snapshot = (await client.get(T)).json()
    assert (snapshot["status"], snapshot["next"], snapshot["metadata"]) == ("running", ["step"], {"tenant": "a"})
    busy = await client.post(f"{T}/runs")
    assert refusal(busy) == (409, "thread_busy") and busy.headers["retry-after"] == "1"
    assert refusal(await client.delete(T)) == (409, "thread_busy")
    assert (await client.post(f"{T}/runs", json={"on_busy": "queue"})).json()["queued"]
    reply = await client.post(f"{T}/runs?wait=true", json={"input": {"mode": ""}, "on_busy": "cancel"})
    assert reply.json()["state"]["log"] == ["1"]


async def test_cancel_then_delete(client):
    await client.post(f"{T}/runs", json={"input": {"mode": "hang"}})
    assert (await client.post(f"{T}/cancel")).json() == {"thread": "t", "status": "cancelled"}
    assert (await client.delete(T)).status_code == 204
    assert refusal(await client.get(T)) == (404, "thread_not_found")


async def test_a_failed_run_is_reported_and_needs_resuming_or_discarding(client):
    outcome = await run(client, mode="fail")
    assert outcome["status"] == "failed" and "down" in outcome["error"] and "Traceback" not in outcome["error"]
    assert refusal(await client.post(f"{T}/runs")) == (409, "thread_unfinished")
    assert (await client.post(f"{T}/resume?wait")).json()["status"] == "failed"
    reply = await client.post(f"{T}/runs", json={"input": {"mode": ""}, "discard": True, "wait": True})
    assert reply.json()["status"] == "done"


@pytest.mark.parametrize("route", ["answers", "resume"])
async def test_a_question_takes_one_valid_answer(client, route):
    (question,) = (await run(client, mode="ask"))["interrupts"]

    async def answer(value):
        body = {"id": question["id"], "value": value} if route == "answers" else {"answers": {question["id"]: value}}
        return await client.post(f"{T}/{route}?wait=1", json=body)

    assert refusal(await answer("yes")) == (422, "invalid_answer")
    assert (await answer(False)).json()["state"]["log"] == ["False deps"]
    assert refusal(await answer(True)) == (422, "invalid_answer")


async def test_a_client_that_stops_waiting_does_not_cancel_the_run(client):
    async with watching(client) as watcher:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: run(client, pause=0.3))
            await watcher.until("emitted")
            nursery.cancel_scope.cancel()
        assert (await watcher.until("run_finished"))["status"] == "done"


async def test_pages_of_history_lead_from_each_past_snapshot_to_the_next(client):
    await run(client, left=5)
    state, since, pages = (await client.get(T, params={"at": 0})).json()["state"], 0, []
    while since is not None:
        page = (await client.get(f"{T}/history", params={"since": since, "limit": 2})).json()
        for change in page["changes"]:
            state = jsonpatch.apply_patch(state, change["patch"])
            assert state == (await client.get(T, params={"at": change["seq"]})).json()["state"]
        since = page["next"]
        pages.append([change["seq"] for change in page["changes"]])
    assert pages == [[1, 2], [3, 4], [5]]
    before = [(await client.get(f"{T}/history?since={since}&state")).json()["state"] for since in (3, 5)]
    assert before == [(await client.get(f"{T}?at=3")).json()["state"], None]
    assert refusal(await client.get(f"{T}/history?state&subgraphs")) == (400, "bad_request")
    assert refusal(await client.get(T, params={"at": 6})) == (404, "seq_not_found")


async def test_threads_are_paged_and_filtered(client):
    for name, mode in zip("abc", ("", "ask", ""), strict=True):
        body = {"input": {"mode": mode}, "metadata": {"n": name}, "wait": True}
        await client.post(f"/graphs/work/threads/{name}/runs", json=body)
    await run(client, "/graphs/other/threads/d")

    async def ids(**params):
        page = (await client.get("/graphs/work/threads", params=params)).json()
        return "".join(thread["id"] for thread in page["threads"]), page["next"]

    assert [await ids(), await ids(limit=2), await ids(limit=1, after="b")] == [("abc", None), ("ab", "b"), ("c", None)]
    assert [await ids(status="paused"), await ids(metadata='{"n": "c"}')] == [("b", None), ("c", None)]


async def test_any_text_names_a_thread(client):
    names = ["../x", "a/b", "a%2Fb", "a/history", "A", "a", "线程", "a b?#'*"]
    for name in names:
        assert (await run(client, f"/graphs/work/threads/{quote(name, safe='')}"))["thread"] == name
    assert {t["id"] for t in (await client.get("/graphs/work/threads")).json()["threads"]} == set(names)


async def test_a_thread_is_out_of_reach_through_another_graph(client):
    await run(client)
    other = "/graphs/other/threads/t"
    for method, route in [("GET", ""), ("GET", "/history"), ("GET", "/events"), ("POST", "/cancel"), ("DELETE", "")]:
        assert refusal(await client.request(method, other + route)) == (404, "thread_not_found")
    assert refusal(await client.post(f"{other}/runs")) == (409, "wrong_graph")


def nested(depth):
    return '{"input": {"extra": {"a": %s}}}' % ("[" * depth + "]" * depth)


async def test_bad_bodies_are_refused_with_their_cause_and_store_nothing(client):
    cases = [
        ('{"input": \n}', 400, "line 2 column 1"),
        (b'{"input": "\xff"}', 400, "utf-8"),
        ("[]", 400, "JSON object"),
        ('{"input": []}', 400, "'input' must be a JSON object"),
        ('{"inptu": {}}', 400, "inptu"),
        ('{"wait": "no"}', 400, "boolean"),
        ('{"on_busy": []}', 400, "reject, queue, cancel"),
        ('{"input": {"left": 1, "left": 2}}', 400, "twice"),
        ('{"input": {"pause": NaN}}', 400, "finite"),
        ('{"input": {"pause": 1e999}}', 400, "finite"),
        ('{"input": {"left": ' + "9" * 5000 + "}}", 400, "digits"),
        ('{"input": {"left": "3"}}', 422, "left"),
        ('{"input": {"lgo": []}}', 422, "Did you mean 'log'"),
        (nested(200), 422, "nest"),
        (nested(200).replace("input", "metadata"), 422, "nest"),
        (nested(500_000), 400, "nest"),
    ]
    for body, status, cause in cases:
        reply = await client.post(f"{T}/runs", content=body)
        assert (refusal(reply)[0], cause in reply.json()["message"]) == (status, True), reply.text
    assert refusal(await client.post(f"{T}/runs", data={"a": "b"})) == (415, "unsupported_media_type")
    assert refusal(await client.post(f"{T}/answers", json={"id": "x"})) == (400, "bad_request")
    assert (await client.get("/graphs/work/threads")).json()["threads"] == []


async def test_bad_paths_and_queries_are_refused(client):
    await run(client)
    threads = "/graphs/work/threads"
    queries = [f"{T}?at=-1", f"{T}?at=x", f"{T}?ta=1", f"{T}/history?limit=0", f"{T}/events?since=1.5"]
    filters = [f"{threads}?{query}" for query in ("status=x", "metadata=a", "after=%00", "limit=1&limit=2")]
    for path in [*queries, *filters, f"{threads}/%00", f"{threads}/%ff", f"{threads}/{'x' * 600}"]:
        assert refusal(await client.get(path)) == (400, "bad_request"), path
    assert refusal(await client.get(f"{T}/events", headers={"Last-Event-ID": "x"})) == (400, "bad_request")
    assert refusal(await client.get("/graphs/none")) == (404, "graph_not_found")
    assert refusal(await client.get("/none")) == (404, "not_found")
    assert refusal(await client.put(T)) == (405, "method_not_allowed")


async def test_a_body_may_have_16_mib_however_it_is_sent(client):
    async def chunks(count):
        for _ in range(count):
            yield b" " * 2**20

    assert refusal(await client.post(f"{T}/runs", content=b" " * (2**24 + 1))) == (413, "too_large")
    assert refusal(await client.post(f"{T}/runs", content=chunks(20))) == (413, "too_large")
    assert (await client.post(f"{T}/runs", content=b"{}".ljust(2**24))).status_code == 202


async def test_any_text_survives_the_round_trip(client):
    text = "a\n\ndata: x\r\u2028\ud800</script>"
    async with watching(client) as watcher:
        await run(client)
        await client.post(f"{T}/runs", content=json.dumps({"input": {"mode": text}}))
        await watcher.until("change", seq=2)
    assert watcher.state["mode"] == text


async def test_the_openapi_document_is_valid_and_true_to_the_replies(client):
    document = (await client.get("/openapi.json")).json()
    openapi_spec_validator.validate(document)
    await run(client)
    (question,) = (await run(client, mode="ask", left=1))["interrupts"]
    checked = 0
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if path.endswith("/events") or method == "delete":
                continue
            body = {"id": question["id"], "value": True, "wait": True} if path.endswith("/answers") else None
            reply = await client.request(method, path.format(graph="work", thread="t"), json=body)
            response = operation["responses"].get(str(reply.status_code), operation["responses"]["default"])
            if schema := response["content"].get("application/json", {}).get("schema"):
                jsonschema.validate(reply.json(), {**schema, "components": document["components"]})
                checked += 1
    assert checked == 16


async def test_the_page_may_run_only_its_own_script(client):
    reply = await client.get("/")
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    script = re.search(r"<script[^>]*>(.*?)</script>", reply.text, re.DOTALL)[1]
    assert base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() in policy


async def test_a_mapping_names_the_graph_in_urls_and_replies():
    async with serving({"a/b": APP}) as client:
        assert (await client.get("/graphs")).json() == {"graphs": [{"name": "a/b"}]}
        assert (await client.get("/graphs/a%2Fb")).json()["topology"] == APP.topology()
        await run(client, "/graphs/a%2Fb/threads/t")
        assert (await client.get("/graphs/a%2Fb/threads/t")).json()["graph"] == "a/b"


async def test_deleting_a_paused_thread_drops_its_queue_and_frees_its_name():
    async with serving() as client:
        await run(client, mode="ask")
        assert (await client.post(f"{T}/runs", json={"input": {"log": ["old"]}, "on_busy": "queue"})).json()["queued"]
        assert (await client.delete(T)).status_code == 204
        assert (await run(client))["state"]["log"] == ["1"]


@pytest.mark.parametrize("body", [{}, {"answers": {}}])
async def test_resuming_with_no_answers_passes_interrupt_before(body):
    graph = ag.Graph().add_node("pay", lambda state: {"paid": True}).add_edge(ag.START, "pay")
    async with serving([graph.compile(name="work", interrupt_before=["pay"])]) as client:
        assert (await run(client))["status"] == "paused"
        assert (await client.post(f"{T}/resume", json={**body, "wait": True})).json()["state"] == {"paid": True}
