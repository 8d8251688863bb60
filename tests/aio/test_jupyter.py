"""Cells in a real Jupyter kernel."""

import os
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

SETUP = """
import asyncio
from contextlib import AsyncExitStack
import actorgraph as ag

async def node(state, ctx):
    await ctx.emit(asyncio.get_running_loop() is loop)
    if state["hang"] and not go.is_set():
        await go.wait()
    return {"ok": await ctx.interrupt("ok")}

async def tick():
    "ipykernel acts on Stop only when something next wakes its loop, whatever the cell awaits."
    while True:
        await asyncio.sleep(0.05)

ticker = asyncio.create_task(tick())
app = ag.Graph().add_node("node", node, loop="asyncio").add_edge(ag.START, "node").compile()
loop, go, stack = asyncio.get_running_loop(), asyncio.Event(), AsyncExitStack()
store = await stack.enter_async_context(ag.open_store("sqlite:///runs.db"))
"""

WATCH = """
async with app.thread("{id}", store).start({{"hang": {hang}}}) as run, run.events() as events:
    async for event in events:
        if isinstance(event, ag.Emitted):
            print(event.data, flush=True)
"""


@pytest.fixture
def cell(tmp_path):
    """Runs a cell and gives what it printed. With `interrupt`, it presses Stop at the first output."""

    def run(code, interrupt=False):
        printed = []

        def on_message(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                if interrupt and len(printed) == 1:
                    manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=on_message, timeout=60, stop_on_error=False)["content"]
        assert reply["status"] == ("error" if interrupt else "ok"), reply
        return "".join(printed).strip()

    manager = KernelManager(connection_file=str(tmp_path / "kernel.json"), ip="127.0.0.1")
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "IPYTHONDIR": str(tmp_path)}
    manager.start_kernel(cwd=tmp_path, env=env)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_cells_share_a_store_and_the_stop_button_leaves_a_thread_that_resumes(cell):
    cell(SETUP)
    assert cell(WATCH.format(id="a", hang=False)) == "True"
    cell('thread = app.thread("a", store); (question,) = (await thread.load()).interrupts')
    assert cell('print((await thread.resume({question.id: 7})).state["ok"])') == "7"

    cell(WATCH.format(id="b", hang=True), interrupt=True)
    assert cell('thread = app.thread("b", store); print((await thread.info()).status)') == "stopped"
    assert cell("go.set(); print((await thread.resume()).status)") == "paused"

    cell("go.clear(); host = await stack.enter_async_context(ag.open_host(store))")
    cell('run = await host.start(app, {"hang": True}, thread="c")')
    assert cell("go.set(); print((await run.wait()).status); await stack.aclose()") == "paused"
