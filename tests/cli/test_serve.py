import json
import os
import signal
import socket
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.cli.support import PATIENCE, cli, records, started

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body, token):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    with DIRECT.open(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=PATIENCE) as reply:
        return json.load(reply)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_serve_keeps_its_threads_in_the_default_store_and_ends_at_a_signal(stop):
    env = {"ACTORGRAPH_TOKEN": "a-long-enough-token"}
    with started("serve", "flows.py:order", "flows.py:echo", "--port", "0", "--lease", "5", env=env) as server:
        line = server.stdout.readline().decode()
        assert line.startswith("Serving order, echo at http://127.0.0.1:"), server.stderr.read()
        runs = line.split()[-1].rstrip("/") + "/graphs/order/threads/t/runs"
        with pytest.raises(urllib.error.HTTPError, match="401"):
            post(runs, {"input": {"amount": 5}}, "wrong")
        post(runs, {"input": {"amount": 5}}, env["ACTORGRAPH_TOKEN"])
        while records("show", "t")[0]["status"] == "running":
            pass
        server.send_signal(stop)
        assert server.wait(PATIENCE) == 0
        assert b"Traceback" not in server.stderr.read()
    assert records("resume", "flows.py:order", "t", "-a", "approve=y", code=3)[-1]["interrupts"][0]["name"] == "note"


def test_serve_takes_a_limit_on_the_items_of_a_request():
    env = {"ACTORGRAPH_TOKEN": "a-long-enough-token"}
    with started("serve", "flows.py:order", "--port", "0", "--max-body-items", "1", env=env) as server:
        runs = server.stdout.readline().decode().split()[-1].rstrip("/") + "/graphs/order/threads/t/runs"
        with pytest.raises(urllib.error.HTTPError, match="413"):
            post(runs, {"input": {"amount": 5}}, env["ACTORGRAPH_TOKEN"])


def test_serve_takes_a_function_that_redacts_errors_and_a_root_path():
    Path("clean.py").write_text("def redact(text):\n    return 'withheld'\n")
    options = ["--port", "0", "--redact", "clean.py:redact", "--root-path", "/agents/"]
    with started("serve", "flows.py:failing", *options) as server:
        runs = server.stdout.readline().decode().split()[-1].rstrip("/") + "/agents/graphs/failing/threads/t/runs"
        assert post(runs, {"input": {"amount": 5}, "wait": True}, "")["error"] == "withheld"


def test_a_port_that_is_taken_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("serve", "flows.py:order", "--port", str(taken.getsockname()[1]), code=1)
    assert "--port" in refused.stderr and "Traceback" not in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve flows.py:order --host 0.0.0.0 --port 0", "--token"),
        ("serve flows.py:order --redact flows.py", "FILE.py:NAME"),
        ("serve flows.py:order --redact flows.py:none", "no function 'none'"),
        ("serve flows.py:order --redact os:getpid", "--redact takes a plain function"),
        ("serve flows.py:order --store memory:// --root-path agents", "'/agents'"),
        ("serve flows.py:order --queue q", "needs --temporal"),
        ("serve flows.py:order --tls-ca flows.py", "--tls-ca needs --temporal"),
        ("serve flows.py:order --temporal address", "needs --queue"),
        ("serve flows.py:order --temporal address --queue q", "postgresql://"),
        ("serve flows.py:order --store runs.db", "sqlite:///runs.db"),
        ("worker flows.py:order --store memory:// --queue q", "--temporal"),
        ("worker flows.py:order --temporal address --queue q", "--store"),
        ("worker flows.py:order --temporal address --store memory://", "--queue"),
        ("worker flows.py:order --temporal address --store sqlite:///a.db --queue q", "postgresql://"),
        ("worker flows.py:order --temporal address --store memory:// --queue q --max-runs 0", "--max-runs"),
    ],
)
def test_bad_usage_of_a_service_starts_nothing(arguments, message):
    assert message in cli(*arguments.split(), code=2).stderr
    assert os.listdir() == ["flows.py"]


def test_the_command_makes_the_garbage_collector_run_less_often():
    Path("threshold.py").write_text(
        "import gc, actorgraph as ag\n"
        "graph = ag.Graph().add_node('look', lambda state: {'young': gc.get_threshold()[0]})\n"
        "app = graph.add_edge(ag.START, 'look').compile(name='gc')\n"
    )
    with started("serve", "threshold.py", "--port", "0") as server:
        runs = server.stdout.readline().decode().split()[-1].rstrip("/") + "/graphs/gc/threads/t/runs"
        assert post(runs, {"wait": True}, "")["state"] == {"young": 20_000}
