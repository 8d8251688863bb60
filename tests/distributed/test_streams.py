"""Tokens and turn events, from workers to the clients of front ends."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import actorgraph as ag
from actorgraph._host import tails
from actorgraph.distributed import _mirror, _relay, open_client
from actorgraph.stores import open_backend
from actorgraph.stores._threaded import ThreadedBackend
from tests.distributed.fleet import command
from tests.distributed.graphs import talking
from tests.server.scripted import ALL, Chat, Script, after, caught_up, story
from tests.server.support import T, serving, watching

BOTH_STORES = pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)


@pytest.fixture
def script():
    return Script()


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that the order of events does not depend on how busy the machine is."""
    monkeypatch.setattr(_mirror, "_PATIENCE_SECONDS", 30)
    monkeypatch.setattr("actorgraph.server._stream._ORDER_SECONDS", 30)


@asynccontextmanager
async def front_end(fleet, app):
    async with fleet.client() as client, serving([app], host=client) as http:
        yield http


async def relays(url):
    async with open_backend(url) as backend:
        return [head for head in await backend.heads(None, 100) if "relay" in head.thread]


async def until_no_relay(fleet):
    with trio.fail_after(60):
        while await relays(fleet.url):
            await trio.sleep(0.05)


@BOTH_STORES
async def test_events_cross_in_order_and_a_client_goes_on_at_another_front_end(fleet, script, nursery):
    app = script.graph("ab", retry=ag.Retry(attempts=2, delay=0))
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as one, watching(one, params=ALL) as whole:
        await one.post(f"{T}/runs", json={"input": {}})
        await script.say("a", "old", "fail", "a1")
        await whole.until("emitted", data="a1")
        async with front_end(fleet, app) as other:
            late = await caught_up(other, params=ALL)
            await script.say("a", "a2", "end")
            await script.say("b", "b1", "end")
            await whole.until("run_finished")
        await one.post(f"{T}/runs", json={"input": {"log": ["again"]}})
        async with front_end(fleet, app) as third:
            await script.say("a", "a3", "ask")
            await whole.until("emitted", data="a3")
            middle = after(whole)
            await whole.until("run_finished")
            assert story(await caught_up(third, **middle)) == "a>"
        back = await caught_up(one, **after(late))
    assert story(whole) == "<a old <a a1 a2 #1 a> <b b1 #2 b> #3 <a a3 a>"
    assert (story(late), story(back)) == ("<a a1", "a2 #1 a> <b b1 #2 b> #3 <a a3 a>")
    assert whole.of("change", "turn")[:2] == whole.of("turn_finished", "turn")[:2]
    assert whole.of("turn_started", "error")[:2] == [None, "ConnectionError: down"]


async def test_a_subgraphs_tokens_cross_as_json_and_a_new_front_end_has_a_run_that_just_ended(fleet, nursery):
    async def speak(state, ctx):
        await ctx.emit({"text": "é\n\ud800", "at": (1, 2.5)}, kind="part")
        return {"log": ["said"]}

    inner = ag.Graph(Chat).add_node("speak", speak).add_edge(ag.START, "speak").compile()
    app = ag.Graph(Chat).add_node("sub", inner).add_edge(ag.START, "sub").compile(name="work")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as one, watching(one) as first:
        await one.post(f"{T}/runs", json={"input": {}})
        await first.until("run_finished")
    async with front_end(fleet, app) as other:
        second = await caught_up(other, params={"since": 0})
    for watcher in (first, second):
        assert story(watcher) == "<sub <speak {'text': 'é\\n\\ud800', 'at': [1, 2.5]} speak> #1 sub>"
        assert (watcher.of("emitted", "path"), watcher.of("emitted", "kind")) == ([["sub"]], ["part"])


async def test_a_killed_workers_answer_ends_in_a_gap_and_begins_anew(fleet, sqlite_url):
    workers, path = fleet.workers(2), "/graphs/talking/threads/t"
    async with front_end(fleet, talking) as http, watching(http, path, params=ALL) as watcher:
        await http.post(f"{path}/runs", json={"input": {}, "metadata": fleet.metadata})
        dead = int((await watcher.until("emitted"))["data"].split()[-1])
        (abandoned,), before = await relays(fleet.url), after(watcher)
        workers.pop(dead).child.kill()
        await watcher.until("emitted")
        fleet.release()
        await watcher.until("run_finished")
        back = await caught_up(http, path=path, **before)
    ((pid, survivor),) = workers.items()
    assert story(watcher) == f"<talk half by {dead} gap <talk half by {pid} rest by {pid} #1 talk>"
    assert story(back) == story(watcher).partition(f"{dead} ")[2]
    assert len(set(watcher.of("turn_started", "turn"))) == 1
    survivor.child.terminate()
    await trio.to_thread.run_sync(survivor.child.wait, 60)
    assert [head.thread for head in await relays(fleet.url)] == [abandoned.thread]
    with command("copy", fleet.url, sqlite_url) as copy:
        assert await trio.to_thread.run_sync(copy.child.wait, 60) == 0
    assert await relays(sqlite_url) == []


@BOTH_STORES
async def test_a_relay_is_not_listed_and_goes_when_its_worker_is_idle(fleet, script, nursery, monkeypatch):
    app = script.graph("a")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as http, watching(http) as watcher:
        for word in ("hunter1", "hunter2"):
            await http.post(f"{T}/runs", json={"input": {}})
            await script.say("a", word)
            await watcher.until("emitted", data=word)
            assert [thread["id"] for thread in (await http.get("/graphs/work/threads")).json()["threads"]] == ["t"]
            await script.say("a", "end")
            await watcher.until("run_finished")
            with monkeypatch.context() as later:
                later.setattr(tails, "KEPT_SECONDS", 0.2)
                await until_no_relay(fleet)
    assert "hunter" not in await fleet.stored() and "gap" not in story(watcher)


async def test_a_worker_deletes_the_relay_of_one_that_is_gone_but_not_of_one_that_lives(fleet, nursery, monkeypatch):
    async def never(self):
        raise ag.StoreError("The worker is cut off.")

    def begin_another_log(self):
        begin_log(self)
        has_new_log.set()

    begin_log, has_new_log = _relay.Relay._begin_log, trio.Event()
    monkeypatch.setattr(_relay, "LEASE_SECONDS", 5)
    app = (script := Script()).graph("a")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as http, watching(http) as watcher:
        await http.post(f"{T}/runs", json={"input": {}})
        await trio.sleep(8)  # long enough for a lease to lapse and be found, if it were not renewed
        await script.say("a", "alive")
        await watcher.until("emitted")
        assert len(await relays(fleet.url)) == 1
        monkeypatch.setattr(_relay.Relay, "_begin_log", begin_another_log)
        with monkeypatch.context() as cut_off:
            cut_off.setattr(_relay.Relay, "_tidy", never)
            await until_no_relay(fleet)
        monkeypatch.setattr(_mirror, "_PATIENCE_SECONDS", 0.05)
        await script.say("a", "lost", "end")
        await watcher.until("run_finished")
        with trio.fail_after(60):
            await has_new_log.wait()
        monkeypatch.setattr(_mirror, "_PATIENCE_SECONDS", 30)
        await http.post(f"{T}/runs", json={"input": {}})
        await script.say("a", "back", "end")
        await watcher.until("run_finished")
    assert story(watcher) == "<a alive #1 gap #2 <a back #3 a>"


async def test_a_relay_that_cannot_be_written_holds_up_no_commit_and_leaves_a_gap(fleet, script, nursery, monkeypatch):
    append, flowing = ThreadedBackend.append, trio.Event()

    async def stuck(self, thread, *arguments):
        if "relay" in thread:
            await flowing.wait()
        await append(self, thread, *arguments)

    monkeypatch.setattr(ThreadedBackend, "append", stuck)
    monkeypatch.setattr(_relay, "MOST_UNSENT_BYTES", 1000)
    monkeypatch.setattr(_mirror, "_PATIENCE_SECONDS", 0.05)
    app = script.graph("ab")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as http, watching(http) as watcher:
        await http.post(f"{T}/runs", json={"input": {}})
        await script.say("a", "a1", "x" * 2000, "a2", "end")
        await watcher.until("change", seq=1)
        flowing.set()
        await watcher.until("turn_started", node="b")
        back = await caught_up(http, params=ALL, headers={"Last-Event-ID": "1"})
    assert (story(watcher), story(back)) == ("#1 <a a1 gap a2 a> <b", "gap <a a1 a2 a> <b")


async def test_a_front_end_needs_only_the_released_calls_of_a_backend(fleet, script, nursery):
    class Released:
        def __init__(self, backend):
            for name in ("acquire", "renew", "release", "append", "read", "head", "heads", "wait", "trim", "delete"):
                setattr(self, name, getattr(backend, name))

    app = script.graph("a")
    async with open_backend(fleet.url) as backend, ag.open_store(Released(backend)) as store:
        await nursery.start(partial(fleet.work, apps=[app], store=Released(backend)))
        async with (
            open_client(fleet.temporal, store=store, queue=fleet.queue) as client,
            serving([app], host=client) as http,
            watching(http) as watcher,
        ):
            await http.post(f"{T}/runs", json={"input": {}})
            await script.say("a", "a1", "end")
            await watcher.until("run_finished")
    assert story(watcher) == "<a a1 #1 a>"


async def test_a_deleted_threads_tokens_reach_no_client_of_the_next_thread_with_its_id(fleet, script, nursery):
    app = script.graph("a")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as http:
        for word in ("old", "new"):
            async with watching(http, params={"since": 0}) as watcher:
                await http.post(f"{T}/runs", json={"input": {}})
                await script.say("a", word, "end")
                await watcher.until("run_finished")
                assert story(watcher) == story(await caught_up(http, params={"since": 0})) == f"<a {word} #1 a>"
                assert (await http.delete(T)).status_code == 204
                await watcher.until("deleted")


@pytest.fixture
def slow_to_see_a_delete(monkeypatch):
    """A front end's copy of a thread then outlives the thread, as it does for a moment on a busy machine."""
    monkeypatch.setattr("actorgraph._threads.follower._POLL_SECONDS", 600)


@pytest.mark.usefixtures("slow_to_see_a_delete")
@pytest.mark.parametrize("comes", ["before the run", "in mid-turn"])
@pytest.mark.parametrize("is_watched", [False, True])
async def test_a_thread_that_another_front_end_deletes_and_makes_anew_streams_whole(
    fleet, script, nursery, is_watched, comes
):
    app = script.graph("ab")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as one, front_end(fleet, app) as other:

        async def run_anew():
            await other.post(f"{T}/runs", json={"input": {}})
            await script.say("a", "new")

        async with watching(one) as first:
            await other.post(f"{T}/runs", json={"input": {}})
            await script.say("a", "old", "end")
            await script.say("b", "end")
            await first.until("run_finished")
            if is_watched:
                assert (await other.delete(T)).status_code == 204
                await first.until("deleted")
        assert (await other.delete(T)).status_code in (204, 404)
        if comes == "in mid-turn":
            await run_anew()
        async with watching(one, params={"since": 0}) as second:
            if comes == "before the run":
                await run_anew()
            await second.until("emitted")
            await script.say("a", "end")
            await script.say("b", "b1", "end")
            await second.until("run_finished")
    assert story(second) == "<a new #1 a> <b b1 #2 b>"


@pytest.mark.usefixtures("slow_to_see_a_delete")
async def test_a_client_that_stays_gets_a_new_threads_tokens_only_after_its_state(fleet, script, nursery, monkeypatch):
    monkeypatch.setattr("actorgraph.server._stream._POLL_SECONDS", 600)
    app = script.graph("a")
    await nursery.start(partial(fleet.work, apps=[app]))
    async with front_end(fleet, app) as http, fleet.client() as client, watching(http) as watcher:
        await client.start(app, {}, thread="t")
        await script.say("a", "old", "end")
        await watcher.until("status", status="done")
        await client.wait(app, "t")
        await client.store.thread("t").delete()
        await client.start(app, {}, thread="t")
        await script.say("a", "new")
        with trio.fail_after(60):
            while (last := await watcher.next())["type"] not in ("deleted", "emitted"):
                pass
        await script.say("a", "end")
    # It is told of the delete only if the front end looks before the thread is made anew.
    assert last["type"] == "deleted" or (last["data"], watcher.seq, watcher.state) == ("new", 0, {"log": []})
