import gc
import importlib
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
import trio
from starlette.applications import Starlette
from starlette.routing import Mount

import actorgraph as ag
from actorgraph.server import create_app, serve
from tests.host.desk import DESK, until
from tests.server.support import APP, T, client_for, hosting, run, serving, stalled, watching, work

ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def server_process(store, drain):
    command = [sys.executable, "-m", "tests.server.process", store, str(drain)]
    process = await trio.lowlevel.open_process(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        with trio.fail_after(90):
            async with client_for((await process.stdout.receive_some()).decode().strip()) as client:
                yield process, client
    finally:
        process.kill()
        await process.wait()
    assert await process.stderr.receive_some() == b""


async def test_sigterm_drains_the_runs_and_closes_even_a_stalled_stream(sqlite_url):
    big = "/graphs/work/threads/big"
    async with server_process(sqlite_url, 60) as (process, client), stalled(client, big), watching(client) as watcher:
        await run(client, big, left=50, size=300_000)
        await client.post(f"{T}/runs", json={"input": {"left": 5, "pause": 0.1}})
        process.send_signal(signal.SIGTERM)
        await watcher.until("run_finished", status="done")
        await watcher.until("closing")
        assert (await watcher.next(), await process.wait(), watcher.seq) == (None, 0, 5)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "stopped"])
async def test_after_a_restart_the_thread_and_its_stream_go_on(sqlite_url, how):
    async with server_process(sqlite_url, 0) as (process, client):
        with suppress(httpx.TransportError):
            async with watching(client) as before:
                await client.post(f"{T}/runs", json={"input": {"left": 30, "pause": 0.02}})
                await before.until("change", seq=3)
                process.send_signal(how)
                while await before.next():
                    pass
        assert await process.wait() == (0 if how == signal.SIGINT else -how)
    assert before.seq < 30
    async with serving(store=sqlite_url) as client:
        async with watching(client, headers={"Last-Event-ID": str(before.seq)}) as after:
            assert (await after.next())["state"] == before.state
            await after.until("status", status="done")
        assert before.of("change") + after.of("change") == list(range(1, 31))
        assert after.state["log"] == [str(n) for n in range(30, 0, -1)]


async def test_a_second_signal_ends_the_drain(sqlite_url):
    async with server_process(sqlite_url, 1000) as (process, client):
        await client.post(f"{T}/runs", json={"input": {"mode": "hang"}})
        process.send_signal(signal.SIGTERM)
        with suppress(httpx.TransportError):
            while (await client.get("/healthz")).status_code == 200:
                pass
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 0
    async with ag.open_store(sqlite_url) as store:
        assert (await store.thread("t").info()).status == "stopped"


async def test_the_app_alone_opens_recovers_and_drains_by_its_lifespan(sqlite_url):
    async with hosting(create_app([APP], store=sqlite_url, drain=0)) as client:
        await client.post(f"{T}/runs", json={"input": {"left": 2, "pause": 0.2}})
    async with hosting(create_app([APP], store=sqlite_url)) as client:
        assert (await client.get("/healthz")).json() == {"status": "ok"}
    async with ag.open_store(sqlite_url) as store:
        assert (await store.thread("t").load()).state["log"] == ["2", "1"]


async def test_a_server_wakes_the_threads_and_runs_the_input_that_the_one_before_it_left(sqlite_url):
    path = "/graphs/desk/threads/t"
    async with serving([DESK], store=sqlite_url) as client:
        await run(client, path, sleep=0.3, wanted=1, timeout=10**6)
        body = {"input": {"log": ["next"], "sleep": 0, "wanted": 0}, "on_busy": "queue"}
        assert (await client.post(f"{path}/runs", json=body)).json()["queued"]
    async with serving([DESK], store=sqlite_url, deps="later") as client, ag.open_store(sqlite_url) as store:
        while ((await client.get(path)).json()["due"] or 0) < time.time() + 10**5:
            await trio.sleep(0.05)
        await store.thread("t").signal("customer", "hello")
        assert await until(store, 4) == ["hello", "handled by later", "next", "handled by later"]


@pytest.mark.parametrize("example", ["mount_starlette", "mount_quart"])
async def test_the_mounted_examples_work_under_their_prefix(example):
    thread = "/agents/graphs/hello/threads/a%2Fb"
    async with hosting(importlib.import_module(f"examples.{example}").site) as client:
        assert "/agents/" in (await client.get("/")).text
        page = await client.get("/agents", follow_redirects=True)
        assert (page.url.path, "content-security-policy" in page.headers) == ("/agents/", True)
        assert (await client.get("/agents/openapi.json")).json()["servers"] == [{"url": "/agents"}]
        async with watching(client, thread) as watcher:
            assert (await run(client, thread, name="Ada"))["thread"] == "a/b"
            await watcher.until("run_finished")
        assert watcher.state["text"] == "Hello, Ada"


async def test_a_mounted_app_that_was_not_started_says_how_to_start_it():
    async with hosting(Starlette(routes=[Mount("/a", create_app([APP]))])) as client:
        reply = await client.post(f"/a{T}/runs")
    assert reply.status_code == 503 and "lifespan=server.lifespan" in reply.json()["message"]


async def test_a_bad_store_or_a_taken_port_is_one_plain_error():
    with pytest.raises(ag.StoreError):
        await serve([APP], store="none://", port=0)
    async with serving() as client:
        with pytest.raises(OSError, match="Choose another"):
            await serve([APP], port=client.base_url.port)


def test_it_serves_outside_the_main_thread():
    async def main():
        async with serving() as client:
            return (await run(client))["status"]

    assert trio.run(trio.to_thread.run_sync, partial(trio.run, main)) == "done"


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['hypercorn'] = None; import actorgraph.server"
    assert "actorgraph[server]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


async def test_more_stopped_threads_than_max_runs_do_not_keep_it_from_starting(autojump_clock):
    apps = [APP, work("other")]
    async with ag.open_store("memory://") as store:
        for number, app in enumerate([APP, *apps]):
            with trio.move_on_after(1):
                await app.thread(f"t{number}", store).run({"pause": 1000})
        began = trio.current_time()
        async with create_app(apps, store=store, max_runs=1).lifespan():
            assert trio.current_time() - began < 1000
            await trio.sleep(3100)
            assert [info.status for info in await store.threads()] == ["done"] * 3


async def test_a_big_body_is_read_while_def_nodes_hold_every_os_thread():
    limiter = trio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    async with serving() as client, limiter:
        assert (await run(client, extra={"text": "x" * 300_000}))["status"] == "done"


async def test_serve_leaves_the_garbage_collector_alone():
    before = gc.get_threshold()
    async with serving():
        assert gc.get_threshold() == before
