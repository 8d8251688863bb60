import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import actorgraph as ag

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
        server.send_signal(signal.SIGINT)
        log = server.communicate(timeout=60)[1]
        assert "Application shutdown complete" in log and "Traceback" not in log
    finally:
        server.kill()
        server.wait()
