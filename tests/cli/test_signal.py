"""`signal`, and what the other commands do with a thread's timers and inbox."""

from pathlib import Path

import pytest
import trio

import actorgraph as ag
from actorgraph._threads.side_log import SideLog
from actorgraph.stores import open_backend
from tests.cli.support import cli, records
from tests.cli.test_copy import Hooked, copy_all
from tests.stores.support import contents

STORE = "sqlite:///actorgraph.db"


async def listen(state, ctx):
    return {"heard": [await ctx.receive("message") for _ in range(state["count"])]}


async def nap(state, ctx):
    await ctx.sleep("follow-up", 3600)


listener = ag.Graph().add_node("listen", listen).add_edge(ag.START, "listen").compile(name="listener")
napper = ag.Graph().add_node("nap", nap).add_edge(ag.START, "nap").compile(name="napper")
LISTENER = f"{__name__}:listener"


def test_signals_reach_a_paused_thread_once_each_and_go_with_its_copy():
    paused = cli("run", LISTENER, "-i", '{"count": 3}', "--thread", "t", code=3)
    assert "waits for the signal message" in paused.stdout
    assert "and waits for 'message'" in cli("signal", "t", "mesage").stderr
    for _ in range(2):
        assert "will wake it" in cli("signal", "t", "message", "hello there", "--key", "k").stderr
    cli("signal", "t", "message", '{"n": 1}')
    cli("copy", STORE, "file://moved")
    for arguments in (["again", "--key", "k"], []):
        cli("signal", "t", "message", *arguments, "--store", "file://moved")
    result = records("resume", LISTENER, "t", "--store", "file://moved")[-1]
    assert result["state"]["heard"] == ["hello there", {"n": 1}, None]


def test_show_counts_the_unread_signals_in_the_inbox_and_in_the_thread():
    cli("run", LISTENER, "-i", '{"count": 1}', "--thread", "t", code=3)
    assert "unread" not in cli("show", "t").stdout
    for name in ("mesage", "mesage", "message"):
        cli("signal", "t", name)
    assert records("show", "t")[0]["unread"] == {"mesage": 2, "message": 1}
    cli("resume", LISTENER, "t")
    for name in ("mesage", "other"):
        cli("signal", "t", name)
    assert "unread    mesage (3), other\n" in cli("show", "t").stdout
    assert records("show", "t", "--at", "0")[0]["unread"] == {}


async def test_a_bad_signal_is_refused():
    async with ag.open_store(STORE) as store:
        await listener.thread("t", store).run({"count": 1})
    for arguments, says in [(["u", "message"], "no thread 'u'"), (["t", "message", "{'a'}"], "double quotes")]:
        assert says in cli("signal", *arguments, code=2).stderr
    assert "name" in cli("signal", "t", "", code=2).stderr
    assert records("resume", LISTENER, "t", code=3)[-1]["awaits"] == records("show", "t")[0]["awaits"] == ["message"]


async def test_a_host_in_another_process_wakes_the_thread():
    async with ag.open_store(STORE, lease=1) as store, ag.open_host(store) as host:
        await listener.thread("t", store).run({"count": 1})
        await host.recover(listener)
        async with store.thread("t").follow() as changes:
            await trio.to_thread.run_sync(cli, "signal", "t", "message", "7")
            with trio.fail_after(60):
                assert (await anext(changes)).after["heard"] == [7]


def test_a_run_that_sleeps_says_until_when():
    assert "a timer is due at 2" in cli("run", f"{__name__}:napper", "--thread", "t", code=3).stdout


@pytest.mark.parametrize("call", range(1, 12))
async def test_a_signal_that_is_taken_during_a_copy_is_in_the_copy_once(call, autojump_clock):
    async def take_the_signal():
        calls.append(None)
        if len(calls) == call:
            async with ag.open_host(store) as host:
                await (await host.start(listener, ag.Resume(), thread="t")).wait()

    async with open_backend("memory://") as source, open_backend("memory://") as target:
        calls = []
        async with ag.open_store(source) as store:
            await listener.thread("t", store).run({"count": 2})
            await store.thread("t").signal("message", "first")
            await copy_all(Hooked(source, "head", take_the_signal), target)
        async with ag.open_store(target) as copied:
            await copied.thread("t").signal("message", "second")
            assert (await listener.thread("t", copied).resume()).state["heard"] == ["first", "second"]


async def test_delete_erases_the_inbox_and_what_a_fleet_keeps_beside_a_thread():
    logs = pytest.importorskip("actorgraph.distributed._logs", exc_type=ImportError)
    async with open_backend("file://store") as backend, ag.open_store(backend) as store:
        await listener.thread("t", store).run({"count": 2})
        await store.thread("t").signal("message", "SECRET", key="k")
        notes = logs.NoteWriter(backend, "t")
        await notes.open()
        notes.add("finished", value="SECRET")
        await notes.flush()
        cli("delete", "t", "--yes", "--store", "file://store")
        assert [head.thread for head in await backend.heads(None, 9)] == [SideLog(backend, "\x1enotes", "t").id]
    assert not any(b"SECRET" in data for data in contents(Path("store")).values() if data)
