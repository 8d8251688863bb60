from contextlib import asynccontextmanager

import pytest
import trio

import actorgraph as ag
from actorgraph.server import _serve, _stream
from tests.server.support import APP, T, Work, run, serving, stalled, watching


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    for name in ("_POLL_SECONDS", "_STALL_SECONDS", "_SILENCE_SECONDS"):
        monkeypatch.setattr(_stream, name, 0.15)


@pytest.fixture
async def store():
    async with ag.open_store("memory://") as store:
        yield store


@pytest.fixture
async def client(store):
    async with serving(store=store) as client:
        yield client


async def test_a_client_that_comes_before_the_thread_sees_all_of_its_runs(client):
    async with watching(client) as watcher:
        await run(client)
        await watcher.until("run_finished")
        kinds = [event["type"] for event in watcher.events if event["type"] != "status"]
        assert kinds == "snapshot run_started turn_started emitted change turn_finished run_finished".split()  # noqa: SIM905
        outcome = await run(client, mode="ask", left=1)
        assert [(await watcher.until("question"))["question"]] == outcome["interrupts"]
        assert (await watcher.until("status", status="paused"))["interrupts"] == outcome["interrupts"]
        await client.post(f"{T}/cancel")
        await watcher.until("status", status="cancelled")
    assert (watcher.of("snapshot"), watcher.of("change"), watcher.state) == ([0], [1, 2], outcome["state"])


@pytest.mark.parametrize("how", [{"params": {"since": 2}}, {"params": {"since": 0}, "headers": {"Last-Event-ID": "2"}}])
async def test_a_client_that_comes_back_with_k_gets_exactly_what_follows(client, how):
    outcome = await run(client, left=5)
    async with watching(client, **how) as watcher:
        await watcher.until("status", status="done")
    assert (watcher.of("snapshot"), watcher.of("snapshot", "status")) == ([2], ["running"])
    assert (watcher.of("change"), watcher.state) == ([3, 4, 5], outcome["state"])


async def test_reconnecting_again_and_again_during_a_run_loses_and_repeats_nothing(store_url):
    async with serving(store=store_url) as client:
        await client.post(f"{T}/runs", json={"input": {"left": 60, "pause": 0.002}})
        seen = []
        while len(seen) < 60:
            async with watching(client, params={"since": len(seen)}) as watcher:
                await watcher.until("change", seq=len(seen) + 6)
            seen += watcher.of("change")
        assert (seen, watcher.state) == (list(range(1, 61)), (await client.get(T)).json()["state"])


@pytest.mark.parametrize("since", [1, 99])
async def test_a_since_that_is_pruned_or_beyond_the_end_gets_a_reset(client, store, since):
    await run(client, left=5)
    await APP.thread("t", store).prune(keep=2)
    async with watching(client, params={"since": since}) as watcher:
        snapshot = await watcher.next()
        assert (snapshot["reset"], snapshot["seq"]) == (True, 5)
        await run(client)
        await watcher.until("change", seq=7)


async def test_what_another_writer_does_is_delivered(sqlite_url):
    async with serving(store=sqlite_url) as client, ag.open_store(sqlite_url) as other, watching(client) as watcher:
        thread = APP.thread("t", other)
        await thread.run({"left": 3})
        await watcher.until("status", status="done")
        await run(client, left=2)
        await thread.update({"log": ["outside"]})
        await thread.run({"mode": "ask"})
        assert len((await watcher.until("status", status="paused"))["interrupts"]) == 1
        assert (watcher.of("change"), watcher.state) == (list(range(1, 9)), (await client.get(T)).json()["state"])
        await thread.delete()
        await watcher.until("deleted")
        assert await watcher.next() is None


async def test_deleting_ends_the_stream(client):
    await run(client)
    async with watching(client) as watcher:
        await client.delete(T)
        await watcher.until("deleted")
        assert await watcher.next() is None


@pytest.mark.parametrize("left", [1, 2, 4])
async def test_a_thread_made_anew_behind_the_stream_is_never_patched_onto_the_old(client, store, left):
    await run(client, left=2, log=["old"])
    async with watching(client) as watcher:
        await watcher.next()
        await store.thread("t").delete()
        result = await APP.thread("t", store).run({"left": left})
        with trio.fail_after(30):
            while (event := await watcher.next())["type"] != "deleted" and watcher.state["log"] != result.state.log:
                assert event["type"] != "change" or "old" not in watcher.state["log"]


async def test_only_the_outermost_changes_have_ids():
    outer = ag.Graph(Work).add_node("sub", APP).add_edge(ag.START, "sub").compile(name="work")
    async with serving([outer]) as client, watching(client) as watcher:
        outcome = await run(client, left=2)
        await watcher.until("run_finished")
    assert (watcher.of("subgraph_change", "path"), watcher.of("change")) == ([["sub"], ["sub"]], [1])
    assert watcher.state == outcome["state"]


async def test_a_stalled_client_slows_nobody_and_catches_up_from_the_journal(client):
    async with watching(client) as watcher:
        outcome = await run(client, left=100, size=200_000)
        await trio.sleep(0.4)
        await watcher.until("change", seq=100)
    assert watcher.of("gap", "type") and watcher.of("snapshot") == [0] and watcher.state == outcome["state"]


async def test_a_client_that_never_reads_is_cut(client, monkeypatch):
    monkeypatch.setattr(_serve, "_STALLED_SECONDS", 0.05)
    async with stalled(client) as connection:
        await run(client, left=100, size=200_000)
        await trio.sleep(0.4)
        with trio.fail_after(30):
            assert sum([len(data) async for data in connection]) < 100 * 200_000


async def test_a_wide_fan_out_reaches_a_client_whole():
    async def leaf(state, ctx):
        return {"log": [str(ctx.input)]}

    graph = ag.Graph(Work).add_node("leaf", leaf)
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("leaf", n) for n in range(700)], ["leaf"])
    async with serving([graph.compile(name="work")]) as client, watching(client) as watcher:
        outcome = await run(client)
        await watcher.until("change", seq=700)
    assert watcher.state == outcome["state"]


class Elsewhere:
    """A host with only the interface, whose events leave out two changes in three."""

    def __init__(self, host):
        self.store, self.answer, self.cancel, self.wait, self._host = (
            host.store,
            host.answer,
            host.cancel,
            host.wait,
            host,
        )

    async def start(self, app, input, *, thread, on_busy, metadata, discard):
        return await self._host.start(app, input, thread=thread, on_busy=on_busy, metadata=metadata, discard=discard)

    @asynccontextmanager
    async def events(self, thread):
        async with self._host.events(thread) as self._events:
            yield self

    def __aiter__(self):
        return self

    async def __anext__(self):
        while (event := await anext(self._events)).type not in ("run_started", "run_finished"):
            if event.type == "change" and event.seq % 3 == 0:
                break
        return event


async def test_any_host_will_do_and_the_journal_fills_in_what_it_leaves_out(store):
    async with ag.open_host(store) as host, serving(host=Elsewhere(host)) as client, watching(client) as watcher:
        outcome = await run(client, left=8)
        await watcher.until("status", status="done")
    assert (watcher.of("change"), watcher.state) == (list(range(1, 9)), outcome["state"])


async def test_a_client_that_saw_only_a_snapshot_comes_back_with_its_id_and_misses_nothing(client):
    await run(client, left=2)
    async with watching(client) as first:
        await first.until("snapshot")
    await run(client, left=1)
    async with watching(client, headers={"Last-Event-ID": first.last_id}) as second:
        await second.until("snapshot")
        assert second.last_id is None
        await second.until("status", status="done")
    assert second.of("change") == [3, 4]


async def test_a_client_of_a_thread_that_has_gone_is_reset_to_the_start_of_the_new_one(client):
    async with watching(client, headers={"Last-Event-ID": "2"}) as watcher:
        await run(client, left=5)
        snapshot = await watcher.until("snapshot")
        assert (snapshot["reset"], snapshot["seq"], watcher.last_id) == (True, 0, "0")
        await watcher.until("change", seq=5)
