import httpx
import pytest
import trio
from starlette.middleware.cors import CORSMiddleware

import actorgraph as ag
from actorgraph.server import create_app, serve
from tests.server.support import APP, T, hosting, run, serving, work


async def test_another_address_is_refused_before_listening(monkeypatch):
    monkeypatch.setattr(trio, "open_tcp_listeners", lambda *args, **options: pytest.fail("It tried to listen."))
    for bind in ("0.0.0.0", "::", "", "site.invalid"):
        with pytest.raises(ValueError, match="token"):
            await serve([APP], bind=bind, port=0)


async def test_a_web_page_cannot_drive_a_local_server():
    async with serving() as client:
        for headers, error in [
            ({"Host": "site.invalid"}, "bad_host"),
            ({"Host": "localhost.site.invalid"}, "bad_host"),
            ({"Host": "site.invalid@localhost"}, "bad_host"),
            ({"Origin": "http://site.invalid"}, "bad_origin"),
            ({"Origin": "http://127.0.0.1:1"}, "bad_origin"),
            ({"Origin": "null"}, "bad_origin"),
            ({"X-Forwarded-For": "192.0.2.1"}, "forbidden"),
        ]:
            reply = await client.post(f"{T}/runs", headers=headers)
            assert (reply.status_code, reply.json()["error"]) == (403, error)
        assert (await client.get(T)).status_code == 404
        own = {"Host": "[::1]:80", "Origin": "http://[::1]:80"}
        assert (await client.post(f"{T}/runs", headers=own)).status_code == 202


@pytest.mark.parametrize(("token", "status"), [(None, 403), ("secret", 200)])
async def test_a_peer_on_another_machine_needs_a_token_or_hook(token, status):
    # The peer is only a field of the ASGI scope: no socket is involved.
    transport = httpx.ASGITransport(create_app([APP], token=token), client=("192.0.2.1", 1))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        assert (await client.get("/graphs", headers={"Authorization": "Bearer secret"})).status_code == status


async def test_a_token_guards_all_but_the_page_health_and_document():
    async with serving(token="secret") as client:
        for path, operations in (await client.get("/openapi.json")).json()["paths"].items():
            for method in operations:
                reply = await client.request(method, path.format(graph="work", thread="t"))
                assert reply.status_code == (401 if path.startswith("/graphs") else 200)
        for given in (b"Bearer secre", b"Basic secret", b"Bearer \xe9"):
            assert (await client.get("/graphs", headers={"Authorization": given})).status_code == 401
        client.headers.update({"Authorization": "bearer secret", "Host": "site.invalid"})
        assert (await run(client))["status"] == "done"


async def test_the_hook_sees_graph_thread_and_every_action_that_a_request_amounts_to():
    seen = []

    async def authorize(request, graph, thread, action):
        seen.append((request.headers["user"], graph, thread, action))
        return action != "cancel"

    async with serving(authorize=authorize) as client:
        client.headers["user"] = "ada"
        await client.get("/graphs")
        await run(client, mode="ask")
        assert seen == [("ada", None, None, "list"), ("ada", "work", "t", "run"), ("ada", "work", "t", "read")]
        for route, body in [("cancel", {}), ("runs", {"on_busy": "cancel"}), ("runs", {"discard": True})]:
            assert (await client.post(f"{T}/{route}", json=body)).status_code == 403
        await client.post(f"{T}/resume", json={"answers": {"x": 1}})
        assert [entry[3] for entry in seen[-2:]] == ["resume", "answer"]
        assert (await client.get(T)).json()["status"] == "paused"
        assert (await client.get(T, headers={"Host": "site.invalid"})).json()["error"] == "bad_host"


async def test_a_hook_that_breaks_lets_nobody_in_and_tells_only_the_log(caplog):
    async with serving(authorize=lambda *_: {}["private"]) as client:
        reply = await client.get("/graphs")
    assert reply.status_code == 500 and "private" not in reply.text and "private" in caplog.text


async def test_named_hosts_and_origins_are_let_in():
    options = {"allowed_hosts": ["Site.invalid"], "allowed_origins": ["https://page.invalid"]}
    async with serving(authorize=lambda *_: True, **options) as client:
        headers = {"Host": "site.invalid:443", "Origin": "https://page.invalid"}
        assert (await client.get("/graphs", headers=headers)).status_code == 200
        assert (await client.get("/graphs", headers={"Host": "other.invalid"})).status_code == 403


@pytest.mark.parametrize(
    ("apps", "options", "cause"),
    [
        (APP, {}, "list"),
        ([], {}, "no graph"),
        ([ag.Graph()], {}, "compile"),
        ({"a": APP, "b": work()}, {}, "each other's threads"),
        ([APP], {"token": ""}, "empty"),
        ([APP], {"allowed_hosts": ["site.invalid"]}, "token"),
        ([APP], {"store": "memory://", "host": object()}, "not both"),
        ([APP], {"deps": 1, "host": object()}, "workers"),
        ([APP], {"drain": -1}, "drain"),
        ([APP], {"authorize": bool, "extra_actions": ["froks"]}, "fork"),
        ([APP], {"extra_actions": ["fork"]}, "authorize"),
        ([APP], {"run_options": {}}, "function"),
    ],
)
def test_bad_options_are_refused(apps, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        create_app(apps, **options)


async def test_misuse_in_a_hook_is_the_servers_fault_and_its_text_is_withheld():
    async with serving(authorize=lambda *_: ag.Every(commits="private")) as client:
        reply = await client.get("/graphs")
    assert (reply.status_code, reply.json()["error"]) == (500, "internal") and "private" not in reply.text


EXTRA = [
    ("signal", "POST", f"{T}/signals", {"name": "go"}),
    ("update", "POST", f"{T}/update", {"update": {"left": 2}}),
    ("fork", "POST", f"{T}/fork", {"id": "copy"}),
    ("frames", "GET", f"{T}/turns?frames=true", None),
]


@pytest.mark.parametrize("listed", [(), ("signal", "frames"), ("update", "fork")])
async def test_a_hook_that_allows_everything_gets_only_the_extra_actions_that_are_listed(listed):
    async with serving(authorize=lambda *_: True, extra_actions=listed) as client:
        await run(client)
        for action, method, path, body in EXTRA:
            reply = await client.request(method, path, json=body)
            assert reply.is_success if action in listed else reply.status_code == 403 and "extra_actions" in reply.text


async def test_each_extra_action_is_the_hooks_to_refuse_and_a_fork_is_checked_for_both_threads():
    refused = set()
    hook = {"authorize": lambda request, graph, thread, action: (thread, action) not in refused}
    async with serving(**hook, extra_actions=[action for action, *_ in EXTRA]) as client:
        await run(client)
        for action, method, path, body in EXTRA:
            refused = {("t", action)}
            assert (await client.request(method, path, json=body)).status_code == 403
        for check in [("t", "read"), ("copy", "fork"), ("copy", "run")]:
            refused = {check}
            assert (await client.post(f"{T}/fork", json={"id": "copy"})).status_code == 403
        assert (await client.get("/graphs/work/threads/copy")).status_code == 404


async def test_the_application_fixes_a_runs_metadata_and_deps_from_the_request():
    async def run_options(request, graph, thread, action):
        return {"metadata": {"tenant": "a", action: request.headers["user"]}, "deps": request.headers["user"]}

    async with serving(run_options=run_options, deps="default") as client:
        body = {"input": {"mode": "ask", "left": 2}, "metadata": {"tenant": "b", "topic": "x"}, "wait": True}
        asked = (await client.post(f"{T}/runs", json=body, headers={"user": "ada"})).json()["interrupts"][0]["id"]
        body = {"id": asked, "value": True, "wait": True}
        asked = (await client.post(f"{T}/answers", json=body, headers={"user": "bob"})).json()["interrupts"][0]["id"]
        await client.post(f"{T}/resume", json={"answers": {asked: False}, "wait": True}, headers={"user": "cy"})
        thread = (await client.get(T)).json()
    assert thread["state"]["log"] == ["True bob", "False cy"]
    assert thread["metadata"] == {"tenant": "a", "topic": "x", "run": "ada", "answer": "bob", "resume": "cy"}


async def test_a_fork_has_the_applications_metadata_before_it_runs():
    def run_options(request, graph, thread, action):
        return {"metadata": {"tenant": thread.partition(":")[0], "action": action}}

    async def listed(tenant):
        found = await client.get("/graphs/work/threads", params={"metadata": f'{{"tenant": "{tenant}"}}'})
        return [thread["id"] for thread in found.json()["threads"]]

    async with serving(run_options=run_options) as client:
        await client.post("/graphs/work/threads/a:1/runs", json={"metadata": {"topic": "x"}, "wait": True})
        fork = (await client.post("/graphs/work/threads/a:1/fork", json={"id": "b:1"})).json()
        assert fork["metadata"] == {"tenant": "b", "action": "run", "topic": "x"}
        assert [await listed("a"), await listed("b")] == [["a:1"], ["b:1"]]


@pytest.mark.parametrize("returned", [None, {"tenant": "a"}, {"metadata": "a"}])
async def test_a_mistake_in_run_options_starts_no_run(returned, caplog):
    async with serving(run_options=lambda *_: returned) as client:
        assert (await client.post(f"{T}/runs")).status_code == 500 and "run_options" in caplog.text
        assert (await client.get(T)).status_code == 404


async def test_a_listed_origin_gets_cors_headers_even_on_a_refusal_and_no_other_does():
    preflight = {"Access-Control-Request-Method": "DELETE", "Access-Control-Request-Headers": "authorization"}
    async with serving(token="secret", allowed_origins=["https://Page.invalid/", "*"]) as client:
        client.headers["Origin"] = "https://page.invalid"
        replies = [await client.options(T, headers=preflight), await client.get(T)]
        allowed = [(reply.status_code, reply.headers["access-control-allow-origin"]) for reply in replies]
        assert allowed == [(200, "https://page.invalid"), (401, "https://page.invalid")]
        client.headers["Origin"] = "https://other.invalid"
        for reply in (await client.options(T, headers=preflight), await client.get(T)):
            assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers


async def test_an_app_that_adds_its_own_cors_middleware_gets_each_header_once():
    origins = ["https://page.invalid"]
    async with hosting(CORSMiddleware(create_app([APP], allowed_origins=origins), origins)) as client:
        reply = await client.get("/graphs", headers={"Origin": origins[0]})
    assert reply.headers.get_list("access-control-allow-origin") == origins


@pytest.mark.parametrize("options", [{}, {"token": "secret", "allowed_hosts": ["site.invalid"]}, {"authorize": max}])
async def test_a_probe_may_name_any_host(options):
    async with serving(**options) as client:
        client.headers["Host"] = "pod-7.invalid:8000"
        assert [(await client.get(path)).status_code for path in ("/healthz", "/openapi.json")] == [200, 403]
