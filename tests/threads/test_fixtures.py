"""Stores that were written earlier keep opening. Those of format version 1 are never made again.

`redis.jsonl` has the commands that restore what that version left in Redis, with each byte as a Latin-1 character, and
`postgres.sql` the same for PostgreSQL.
"""

import json
import shutil
import time
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from tests.conftest import PERSISTENT
from tests.threads import write_fixtures as v2
from tests.threads.support import Log, answering, build, says

FIXTURES = Path(__file__).parent / "fixtures" / "v1"


def app(calls, looped=False):
    """In the fixtures, j holds the arrival of a while the subgraph waits for an answer."""

    async def a(state):
        calls.append("a")
        return ag.Command(update={"log": ["a"], "n": 1}, value=("from", "a"))

    async def ask(state, ctx):
        await ctx.once("quote", calls.append, "quote")
        return ag.Command(value=await ctx.interrupt("approve", {"sum": 10}, expect=bool))

    async def j(state, ctx):
        return {"log": [f"j {ctx.inputs}"]}

    def graph(nodes, edges, **options):
        """If `looped`, a release has put the graph in a loop, which it never goes round."""
        if not looped:
            return build(nodes, edges, **options)
        nodes = {**nodes, "head": lambda state: None, "tail": lambda state: ag.Command(goto=ag.END)}
        *_, last = edges.split(">")
        edges = " ".join(f"head{edge}" if edge.startswith(">") else edge for edge in edges.split())
        leaves = {"tail": {"destinations": ["head", ag.END]}}
        return build(nodes, f">head {edges} {last}>tail", options=leaves, **options)

    sub = graph({"x": says("x", 0, calls), "ask": ask}, ">x x>ask")
    return graph({"sub": sub, "a": a, "j": j}, ">sub >a sub>j a>j", name="fixture")


@pytest.fixture(params=PERSISTENT)
def v1_url(request, tmp_path):
    if request.param in ("sqlite", "file"):
        return v2.URLS[request.param == "file"].format(shutil.copytree(FIXTURES, tmp_path / "v1"))
    url = request.getfixturevalue(f"{request.param}_url")
    with request.getfixturevalue(f"{request.param}_server").client(url) as client:
        if request.param == "postgres":
            client.execute((FIXTURES / "postgres.sql").read_text())
        else:
            for line in (FIXTURES / "redis.jsonl").read_text().splitlines():
                client.execute_command(*(word.encode("latin-1") for word in json.loads(line)))
    return url


@pytest.mark.parametrize("id", ["entries", "snapshot"])
async def test_a_version_1_thread_paused_in_a_subgraph_with_a_half_full_join_goes_on(v1_url, id):
    calls = []
    async with ag.open_store(v1_url) as store:
        thread = app(calls).thread(id, store)
        snapshot = await thread.load()
        assert (snapshot.status, snapshot.metadata, snapshot.next) == ("paused", {"tenant": "x"}, ("sub",))
        assert snapshot.state == Log(log=["in", "a"], n=1, text="stored")
        result = await thread.resume(answering(snapshot))
        assert result.state.log == ["in", "x", "a", "j [True, ('from', 'a')]"]
        assert (result.status, calls, (await thread.load()).state) == ("done", [], result.state)

        old = [(1, "a", False, None)] if id == "entries" else []
        new = [(2, "ask", True, 1), (3, "sub", True, 1), (4, "j", True, 1)]
        turns = await thread.turns()
        assert [(t.number, t.node, bool(t.start and t.run_id), t.attempts) for t in turns] == old + new
        assert await store.thread(id).turns(since=2, limit=1) == turns[-2:-1]
        assert [change.time is None for change in await thread.history()] == [True] * len(old) + [False, False]


@pytest.mark.parametrize("id", ["entries", "snapshot"])
async def test_a_version_1_thread_goes_on_after_a_release_adds_loops_around_it(id, tmp_path):
    calls = []
    async with ag.open_store(v2.URLS[0].format(shutil.copytree(FIXTURES, tmp_path / "v1"))) as store:
        thread = app(calls, looped=True).thread(id, store)
        result = await thread.resume(answering(await thread.load()))
        assert (result.status, calls, result.state.log[:3]) == ("done", [], ["in", "x", "a"])
        assert list(result.state.log[3:]) == ["j [None, ('from', 'a')]"]


@pytest.fixture(params=["stored", "written now"])
def v2_folder(request, tmp_path):
    if request.param == "stored":
        return shutil.copytree(v2.FOLDER, tmp_path / "v2")
    v2.write_all(tmp_path / "v2")
    return tmp_path / "v2"


@pytest.mark.parametrize("url", v2.URLS)
async def test_version_2_threads_with_waits_signals_and_isolated_branches_go_on(v2_folder, url, autojump_clock):
    calls = []
    async with ag.open_store(url.format(v2_folder)) as store:
        threads = [v2.app(calls).thread(id, store) for id in ("entries", "snapshot")]
        [failure] = [failure for turn in await threads[0].turns() for failure in turn.failures]
        assert (str(failure.error), failure.error.frames[-1].function) == ("OSError: down", "dial")
        assert [(await thread.resume()).due for thread in threads] == [v2.DUE.timestamp()] * 2
        await trio.sleep(v2.DUE.timestamp() - time.time() + 60)
        for thread in threads:
            snapshot = await thread.load()
            assert (snapshot.status, [wait.name for wait in snapshot.waits]) == ("paused", ["nap", "mail"])
            result = await thread.resume(answering(snapshot))
            log = ["in", "a", "x", "approved=True", "woke to a note", "taken", "no more", "j"]
            assert (result.status, list(result.state["log"]), calls) == ("done", log, [])
            assert (await thread.load()).state["text"] == v2.TEXT + "and more"
