"""Clients that open a stream in mid-answer, or drop and come back."""

import random
from collections.abc import Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio

import actorgraph as ag
from actorgraph._host import tails
from actorgraph.server import _frames
from actorgraph.stores import open_backend
from actorgraph.stores._memory import MemoryBackend
from tests.server.scripted import ALL, Chat, Script, after, caught_up, story
from tests.server.support import APP, T, run, serving, watching


@pytest.fixture
def script():
    return Script()


@asynccontextmanager
async def running(app, **options):
    async with serving([app], **options) as client:
        assert (await client.post(f"{T}/runs", json={"input": {}})).status_code == 202
        yield client


async def test_a_client_that_opens_in_mid_answer_gets_the_running_turns_and_then_the_rest(script):
    async with running(script.graph("ab", "c")) as client:
        await script.say("c", "c1")
        await script.say("a", "a1", "end")
        await script.say("b", "b1")
        await script.say("c", "c2")
        async with watching(client) as watcher:
            await watcher.until("status")
            await script.say("b", "b2", "end")
            await watcher.until("turn_finished")
    assert story(watcher) == "<c c1 <b b1 c2 b2 #2 b>"
    assert [event.get("replayed") for event in watcher.events if event["type"] == "emitted"] == [True] * 3 + [None]


async def test_a_client_with_only_a_seq_gets_anew_each_turn_that_its_state_does_not_show(script):
    async with running(script.graph("abc")) as client:
        await script.say("a", "a1", "end")
        await script.say("b", "b1")
        first = await caught_up(client)
        await script.say("b", "b2", "end")
        await script.say("c", "c1")
        second = await caught_up(client, **after(first, {}))
    assert (story(first), story(second)) == ("<b b1", "<b b1 b2 #2 b> <c c1")
    assert second.of("change", "turn") == second.of("turn_finished", "turn")


async def test_a_client_with_all_ids_goes_on_from_any_event_that_it_last_saw(script):
    async with serving([script.graph("ab", "c")]) as client, watching(client, params=ALL) as whole:
        await client.post(f"{T}/runs", json={"input": {}})
        for line in ("a a1 a2", "c c1", "a end", "b b1", "c c2 end", "b b2 fail"):
            await script.say(*line.split())
        seen = {}
        while (await whole.next())["type"] != "run_finished":
            if whole.events[-1]["type"] not in ("snapshot", "status") and story(whole):
                seen[whole.last_id] = story(whole)
        assert len(seen) == 14
        for id, before in seen.items():
            rest = await caught_up(client, params=ALL, headers={"Last-Event-ID": id})
            assert f"{before} {story(rest)}".strip() == story(whole)


async def test_a_client_that_drops_in_the_middle_of_catching_up_gets_no_part_of_a_finished_turn(script):
    async with running(script.graph("a", "b")) as client:
        await script.say("a", "a1")
        await script.say("b", "b1", "end")
        await script.say("a", "a2")
        await caught_up(client)
        for last, rest in (("snapshot", "<a a1 a2"), ("turn_started", "a1 a2"), ("emitted", "a2")):
            async with watching(client, params=ALL) as first:
                await first.until(last)
            assert story(await caught_up(client, **after(first))) == rest


async def test_a_failed_attempts_tokens_go_only_to_a_client_that_saw_it_begin(script):
    async with running(script.graph("a", retry=ag.Retry(attempts=2, delay=0))) as client:
        await script.say("a", "old")
        first = await caught_up(client, params=ALL)
        await script.say("a", "older", "fail", "new")
        late, back = await caught_up(client), await caught_up(client, **after(first))
    assert (story(late), late.of("turn_started", "attempt")) == ("<a new", [2])
    assert (story(back), back.of("turn_started", "error")) == ("older <a new", ["ConnectionError: down"])


@pytest.mark.parametrize("nested", [False, True])
async def test_a_running_subgraph_is_shown_from_its_beginning(script, nested):
    inner = script.graph("ab")

    async def call(state, ctx):
        await ctx.run("inner", inner, {})

    outer = ag.Graph(Chat).add_node("sub", call if nested else inner).add_node("c", script.node)
    async with running(outer.add_edge(ag.START, "sub").add_edge("sub", "c").compile(name="work")) as client:
        await script.say("a", "a1", "end")
        await script.say("b", "b1")
        assert story(await caught_up(client)) == "<sub <a a1 #inner a> <b b1"
        await script.say("b", "end")
        await script.say("c", "c1")
        assert story(await caught_up(client)) == "<c c1"


async def test_a_turn_that_ended_with_no_commit_is_a_gap_unless_the_client_has_its_place(script):
    async with running(script.graph("a")) as client:
        await script.say("a", "a1")
        first = await caught_up(client, params=ALL)
        async with watching(client) as other:
            await script.say("a", "a3", "ask")
            await other.until("run_finished")
        assert story(await caught_up(client, **after(first))) == "a3 a>"
        assert story(await caught_up(client, params={"since": 0, **ALL})) == "gap"
        assert story(await caught_up(client, params=ALL)) == ""


async def test_a_gap_marks_the_start_of_an_answer_that_is_too_long_to_keep(script, monkeypatch):
    monkeypatch.setattr(tails, "THREAD_BYTES", 20_000)
    async with running(script.graph("a", "b")) as client:
        await script.say("b", "b1")
        async with watching(client, params=ALL) as first:
            await first.until("status")
            await script.say("a", "0")
            await first.until("emitted")
        await script.say("a", *map(str, range(1, 500)))
        late, back = await caught_up(client), await caught_up(client, **after(first))
    kept = late.of("emitted", "data")[1:]
    assert 20 < len(kept) < 100 and kept == [str(n) for n in range(500 - len(kept), 500)]
    assert (story(late), story(back)) == (f"gap <b b1 <a {' '.join(kept)}", f"gap {' '.join(kept)}")


async def test_all_threads_together_keep_within_a_limit(script, monkeypatch):
    monkeypatch.setattr(tails, "TOTAL_BYTES", 20_000)
    monkeypatch.setattr(tails, "KEPT_SECONDS", 0.05)
    async with running(script.graph("a")) as client:
        await script.say("a", *map(str, range(200)))
        with trio.fail_after(30):
            while "gap" not in story(late := await caught_up(client)):
                await trio.sleep(0.02)
    assert 20 < len(late.of("emitted", "data")) < 100 and late.of("emitted", "data")[-1] == "199"


async def test_a_busy_server_that_gathers_tokens_sends_them_all_in_order(monkeypatch):
    async def talk(state, ctx):
        for number in range(300):
            await ctx.emit(str(number) if number % 7 else [number])
            await trio.sleep(0.001)

    for name, value in (("BUSY_TOKENS_A_SECOND", 1), ("FULL_TOKENS_A_SECOND", 1), ("RATE_SECONDS", 0.01)):
        monkeypatch.setattr(_frames, f"_{name}", value)
    app = ag.Graph(Chat).add_node("talk", talk).add_edge(ag.START, "talk").compile(name="work")
    async with serving([app]) as client, watching(client) as watcher:
        await client.post(f"{T}/runs", json={"input": {}})
        await watcher.until("run_finished")
    assert watcher.of("emitted", "data") == [str(number) if number % 7 else [number] for number in range(300)]


async def test_ended_turns_are_forgotten_and_a_gap_says_so(script, monkeypatch):
    monkeypatch.setattr(tails, "KEPT_SECONDS", 0.05)
    async with running(script.graph("ab")) as client:
        await script.say("a", "a1")
        first = await caught_up(client, params=ALL)
        await script.say("a", "a2", "end")
        await script.say("b", "b1")
        with trio.fail_after(30):
            while "a2" in (told := story(await caught_up(client, params={"since": 0}))):
                await trio.sleep(0.02)
        assert told == "gap #1 <b b1" == story(await caught_up(client, **after(first)))


async def test_after_a_restart_a_gap_comes_and_then_the_turn_anew(script):
    async with ag.open_store("memory://") as store:
        async with running(script.graph("a"), store=store) as client:
            await script.say("a", "old")
            first = await caught_up(client, params=ALL)
        async with serving([script.graph("a")], store=store) as client:
            await script.say("a", "new")
            assert story(await caught_up(client, **after(first))) == "gap <a new"


async def test_a_run_that_its_host_began_before_the_server_has_a_gap_for_what_came_first(script):
    async with ag.open_host() as host:
        await host.start(app := script.graph("a"), {}, thread="t")
        await script.say("a", "early")
        async with serving([app], host=host) as client:
            await script.say("a", "late")
            assert story(await caught_up(client)) == "gap <a late"
        await host.cancel(app, "t")


async def test_a_deleted_threads_tokens_reach_no_client_of_the_next_thread_with_its_id():
    async with serving() as client:
        await run(client, left=3)
        await client.delete(T)
        await run(client, left=1)
        assert story(await caught_up(client, params={"since": 0})) == "<step tick #1 step>"


async def test_a_subgraphs_hidden_field_stays_hidden_when_its_changes_are_sent_late(script):
    @ag.state
    class Inner:
        log: Sequence[str] = ag.field(reducer=ag.append)
        key: str = ag.field(default="", output=False)

    inner = ag.Graph(Inner).add_sequence([("a", lambda state: {"key": "hunter2", "log": ["a"]}), ("b", script.node)])
    outer = ag.Graph(Chat).add_node("sub", inner.add_edge(ag.START, "a").compile()).add_edge(ag.START, "sub")
    async with running(outer.compile(name="work")) as client:
        await script.say("b", "b1")
        watcher = await caught_up(client)
    assert "#inner" in story(watcher) and "hunter2" not in repr(watcher.events)


async def test_dropping_at_random_in_parallel_answers_misses_and_repeats_nothing(sqlite_url):
    async def talk(state, ctx):
        for number in range(30):
            await ctx.emit(f"{ctx.node}{state.log.count(ctx.node)}.{number}")
            await trio.sleep(0.002)
        return {"log": [ctx.node]}

    graph, rng, watchers = ag.Graph(Chat), random.Random(0), []
    for name in "ab":
        graph.add_node(name, talk).add_edge(ag.START, name)
        graph.add_conditional_edges(
            name, lambda s, name=name: name if s.log.count(name) < 4 else ag.END, [name, ag.END]
        )
    async with serving([graph.compile(name="work")], store=sqlite_url) as client, watching(client, params=ALL) as whole:
        await client.post(f"{T}/runs", json={"input": {}})
        await whole.until("emitted")
        id, before = whole.last_id, story(whole)
        while sum(len(watcher.of("turn_finished", "node")) for watcher in watchers) < 8:
            async with watching(client, params=ALL, headers={"Last-Event-ID": id}) as watcher:
                for _ in range(rng.randrange(1, 40)):
                    if (await watcher.next()).get("status") == "done" and watcher.seq == 8:
                        break
            watchers.append(watcher)
            id = watcher.last_id or id
        await whole.until("run_finished")
    assert f"{before} {story(*watchers)}" == story(whole)


async def test_a_node_that_emits_in_a_tight_loop_reaches_a_client_whole():
    async def flood(state, ctx):
        for number in range(6000):
            await ctx.emit(number)

    app = ag.Graph(Chat).add_node("flood", flood).add_edge(ag.START, "flood").compile(name="work")
    async with serving([app]) as client, watching(client) as watcher:
        await client.post(f"{T}/runs", json={"input": {}})
        await watcher.until("turn_finished")
    assert watcher.of("emitted", "data") == list(range(6000))


@pytest.mark.parametrize("id", ["x", "-1", "1:zz", "1:0123456789ab", "9" * 100])
async def test_an_id_that_no_event_could_have_is_refused(id):
    async with serving() as client:
        reply = await client.get(f"{T}/events", headers={"Last-Event-ID": id})
    assert reply.status_code == 400 and "Last-Event-ID" in reply.json()["message"]


async def test_only_a_client_that_asks_for_a_stream_is_told_of_a_store_fault_in_one():
    class Down:
        def __getattr__(self, name):
            return getattr(backend, name)

        async def head(self, thread):
            raise ag.StoreError("The store is down.")

    async with (
        open_backend("memory://") as backend,
        ag.open_store(Down()) as store,
        ag.open_host(store) as host,
        serving([APP], host=host) as client,
    ):
        assert (await client.get(f"{T}/events")).status_code == 503
        async with watching(client, headers={"Accept": "text/event-stream"}) as watcher:
            assert (await watcher.next())["error"] == "store_error" and await watcher.next() is None


async def test_the_tokens_of_a_thread_that_another_process_deleted_are_forgotten_at_its_next_run():
    async with ag.open_store("memory://") as store, serving(store=store) as client:
        await run(client, left=3)
        await store.thread("t").delete()
        await run(client, left=1)
        assert story(await caught_up(client, params={"since": 0})) == "<step tick #1 step>"


async def test_a_stream_does_not_wait_for_the_changes_of_a_thread_that_another_process_replaced():
    async with ag.open_store("memory://") as store, serving(store=store) as client:
        await run(client, left=3)
        await store.thread("t").delete()
        await APP.thread("t", store).run({"left": 1})
        assert story(await caught_up(client, params={"since": 0})) == "gap #1"


@pytest.mark.parametrize("params", [{}, ALL])
@pytest.mark.parametrize("is_watched", [False, True])
async def test_a_forgotten_turn_that_ended_with_no_commit_is_still_a_gap(script, monkeypatch, params, is_watched):
    monkeypatch.setattr(tails, "KEPT_SECONDS", 0.02)
    async with running(script.graph("ab")) as client, AsyncExitStack() as stack:
        async with watching(client, params=params) as first:
            await first.until("status")
            await script.say("a", "end")
            await first.until("change")
        async with AsyncExitStack() as briefly:
            other = await (stack if is_watched else briefly).enter_async_context(watching(client))
            await other.until("status")
            await script.say("b", "b1", "ask")
            await other.until("run_finished")
        await trio.sleep(0.2)
        async with watching(client, **after(first, params)) as back:
            await client.post(f"{T}/cancel", json={})
            await back.until("status", status="cancelled")
    assert story(back) == "gap"


async def test_catching_up_with_many_turns_does_not_read_the_journal_again_for_each(monkeypatch):
    read, reads = MemoryBackend.read, []

    async def counted(self, *arguments):
        reads.append(len(records := await read(self, *arguments)))
        return records

    async with serving() as client:
        await run(client, left=200)
        monkeypatch.setattr(MemoryBackend, "read", counted)
        watcher = await caught_up(client, params=ALL, headers={"Last-Event-ID": "0"})
    assert story(watcher) == " ".join(f"<step tick #{seq} step>" for seq in range(1, 201))
    assert sum(reads) < 5 * 200
