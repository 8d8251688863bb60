import contextvars
import subprocess
import sys
from pathlib import Path

import pytest
import structlog
import trio

import actorgraph as ag
from tests.actors.building import chain, fan_out, loop, one


@pytest.fixture
def lines():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[structlog.contextvars.merge_contextvars, capture])
    yield capture.entries
    structlog.reset_defaults()


@pytest.mark.parametrize("imports", ["pass", "import structlog"])
def test_the_library_prints_nothing_until_structlog_is_configured(imports):
    program = f"""
{imports}
import contextlib, trio, actorgraph as ag
from tests.actors.building import boom, chain, one
with contextlib.suppress(ag.NodeError):
    trio.run(chain(one, boom, retry=ag.Retry(2, delay=0)).run)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


async def test_every_logger_in_a_turn_carries_run_thread_node_and_metadata(lines):
    async def in_task(state, ctx):
        ctx.log.info("mine")
        structlog.get_logger().info("mine")

    def in_thread(state):
        structlog.get_logger().info("mine")

    async with chain(in_task, in_thread).start(metadata={"tenant": "acme"}) as run:
        structlog.get_logger().info("outside")
    mine = [(e["run_id"], e["thread_id"], e["node"], e["tenant"]) for e in lines if e["event"] == "mine"]
    assert mine == [(run.id, None, node, "acme") for node in "aab"]
    assert {"event": "outside", "log_level": "info"} in lines
    assert structlog.contextvars.get_contextvars() == {}


async def test_the_run_is_logged_without_state_values(lines):
    async def leak(state):
        raise ValueError(state.last)

    with pytest.raises(ag.NodeError):
        await chain(lambda state: {"items": [state.last]}, leak).run({"last": "hunter2"})
    assert [(line["event"], line["log_level"], line.get("error")) for line in lines] == [
        ("run started", "info", None),
        ("turn finished", "debug", None),
        ("turn finished", "warning", "ValueError"),
        ("run finished", "error", "NodeError"),
    ]
    assert "hunter2" not in repr(lines)


async def test_metadata_cannot_displace_what_the_runtime_binds(lines):
    await chain(one).run(metadata={"event": 1, "self": 2, "node": 3, "run_id": 4, "status": 5})
    (line,) = [line for line in lines if line["event"] == "turn finished"]
    assert (line["node"], line["status"], type(line["run_id"])) == ("a", "done", str)


variable = contextvars.ContextVar("variable", default="unset")


async def in_task(state):
    seen = variable.get()
    variable.set("leaked")
    await trio.lowlevel.checkpoint()
    return {"n": 1, "items": [seen]}


def in_thread(state):
    seen = variable.get()
    variable.set("leaked")
    return {"n": 1, "items": [seen]}


@pytest.mark.parametrize("app", [loop(20, in_task), loop(20, in_thread), fan_out(20, in_task, concurrency=2)])
async def test_turns_inherit_the_callers_context_variables_and_leak_none(app):
    variable.set("caller")
    assert (await app.run()).state.items == ["caller"] * 20
    assert variable.get() == "caller"
