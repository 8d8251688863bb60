import asyncio
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import trio

import actorgraph as ag
from tests.aio.support import app_of

ROOT = Path(__file__).parents[2]

LEFT_OPEN = """
import asyncio, sys, trio
from actorgraph import aio
from tests.aio.support import app_of

async def node(state):
    await {waiting}

async def main():
    global held
    held = aio.open_store(sys.argv[1])
    store = await held.__aenter__()
    held = held, aio.start(app_of(node).thread("t", store))
    run = await held[1].__aenter__()
    await run.update({{"x": 1}})

asyncio.new_event_loop().run_until_complete(main())
"""


@pytest.mark.parametrize("waiting", ["trio.sleep_forever()", "aio.to_asyncio(asyncio.sleep, 999)"])
async def test_the_interpreter_exits_with_a_store_and_a_run_left_open(waiting, sqlite_url):
    # From Python 3.13, asyncio itself warns of any async generator that is left open on a loop that is never closed.
    command = [
        sys.executable,
        "-W",
        "ignore:coroutine method 'aclose'",
        "-c",
        LEFT_OPEN.format(waiting=waiting),
        sqlite_url,
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    async with ag.open_store(sqlite_url) as store:
        snapshot = await store.thread("t").load()
    assert (snapshot.status, snapshot.state) == ("stopped", {"x": 1})


def test_fastapi_under_uvicorn_runs_streams_resumes_and_shuts_down(sqlite_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "tests.aio.web", str(listener.fileno()), sqlite_url]
        server = subprocess.Popen(command, cwd=ROOT, pass_fds=[listener.fileno()], stderr=subprocess.PIPE, text=True)
        base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=base, timeout=60, trust_env=False) as client:
            question = client.post("/ask/t1").json()
            assert client.post("/ask/t1").status_code == 409
            assert client.post(f"/answer/t1/{question}").json() == {"ok": True}
            assert [json.loads(line) for line in client.get("/count").text.splitlines()] == list(range(1, 51))
            with client.stream("GET", "/hang") as response:
                assert next(response.iter_lines()) == "started"
            assert client.get("/hung-up").json() == "stopped"
            assert client.get("/relay").text.split() == [str(n) for n in range(1, 51)]
            with client.stream("GET", "/chat") as response:
                assert next(response.iter_lines()) == "started"
            assert client.get("/chat-hung-up").json() == ["stopped", "cleaned"]
        server.send_signal(signal.SIGINT)
        log = server.communicate(timeout=60)[1]
        assert "Application shutdown complete" in log and "Traceback" not in log
    finally:
        server.kill()
        server.wait()


def python(script, *args, **options):
    command = [sys.executable, "-c", script, *args]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


INTERRUPTED = """
import asyncio, signal, sys, trio
import actorgraph as ag
from tests.aio.support import app_of

async def node(state):
    try:
        # Printed once the node is waiting, or the signal could be raised in the node itself.
        asyncio.get_running_loop().call_soon(lambda: print("waiting", flush=True))
        await asyncio.sleep(999)
    finally:
        await asyncio.sleep(0.01)
        print("cleaned")

async def main():
    async with ag.open_store(sys.argv[1]) as store:
        await app_of(node, loop="asyncio").thread("t", store).run({{}})

signal.signal(signal.SIGINT, signal.default_int_handler)
{run}
"""


@pytest.mark.parametrize(
    ("run", "output"),
    [
        ("asyncio.run(main())", "cleaned\n"),
        ("trio.run(main)", "cleaned\n"),
        ("asyncio.new_event_loop().run_until_complete(main())", ""),  # That loop is never run again.
    ],
)
async def test_ctrl_c_during_an_asyncio_node_leaves_the_thread_stopped(run, output, sqlite_url):
    with python(INTERRUPTED.format(run=run), sqlite_url) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=60)
    assert (process.returncode, out) == (-signal.SIGINT, output) and "KeyboardInterrupt" in errors
    async with ag.open_store(sqlite_url) as store:
        assert (await store.thread("t").info()).status == "stopped"


FORKED = """
import asyncio, multiprocessing, trio
import actorgraph as ag
from tests.aio.support import app_of

async def quick(state):
    return await asyncio.sleep(0, {"ok": True})

def child(store):
    print(asyncio.run(app_of(quick, loop="asyncio").run({})).state["ok"])
    print(trio.run(app_of(quick, loop="asyncio").run, {}).state["ok"])
    try:
        asyncio.run(store.threads())
    except RuntimeError as error:
        print(error)

async def forking(state, ctx):
    process = multiprocessing.get_context("fork").Process(target=child, args=[ctx.deps])
    process.start()
    await asyncio.to_thread(process.join)

async def main():
    async with ag.open_store("memory://") as store:
        await app_of(forking, loop="asyncio").thread("t", store).run({}, deps=store)
        print((await store.thread("t").info()).status)

trio.run(app_of(quick, loop="asyncio").run, {})
asyncio.run(main())
"""


def test_a_forked_child_gets_loops_of_its_own_and_is_refused_the_parents_store():
    with python(FORKED) as process:
        out, errors = process.communicate(timeout=60)
    assert out.splitlines()[:2] == ["True", "True"], errors
    assert "before the process forked" in out and out.endswith("done\n")


async def test_a_loop_that_is_closed_under_a_node_fails_its_turn():
    async def node(state):
        asyncio.get_running_loop().stop()
        await asyncio.Event().wait()

    def abandon():
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        starting = loop.create_task(host.start(app_of(node, loop="asyncio"), {}, thread="t"))
        loop.run_forever()
        loop.close()
        return starting

    async with ag.open_host() as host:
        await trio.to_thread.run_sync(abandon)
        assert "the loop was closed" in (await host.wait(app_of(node), "t")).error
