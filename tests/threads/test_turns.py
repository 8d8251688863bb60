"""The record of turns that a thread keeps."""

import json
import time

import attrs
import pytest
import trio

import actorgraph as ag
from tests.threads.support import Log, answering, asks, build, chain, counter, finish, says, stop_after

pytestmark = pytest.mark.usefixtures("either_way")
RETRY = ag.Retry(attempts=3, on=OSError, delay=10)


def fails(times, seconds=0):
    calls = []

    async def flaky(state):
        calls.append(None)
        await trio.sleep(seconds)
        if len(calls) <= times:
            dial(len(calls))
        return {"n": 1}

    return flaky


def dial(number):
    password = "a local value"  # noqa: F841
    raise OSError(f"line {number} is down")


def outline(turns):
    return [("/".join((*turn.path, turn.node)), turn.status) for turn in turns]


def near(seconds):
    return pytest.approx(seconds, abs=0.5)


async def paged(thread, size):
    found = []
    while page := await thread.turns(since=found[-1].number if found else 0, limit=size):
        assert len(page) <= size
        found += page
    return found


async def crash(backend, thread, seconds, input=None, **options):
    async def die():
        await trio.sleep(seconds)
        backend.dies_at = 0

    async with trio.open_nursery() as nursery:
        nursery.start_soon(die)
        with pytest.raises(ag.StoreError):
            await thread.run(input, **options)
    await backend.revive()


async def test_it_has_what_the_reports_of_all_runs_have(store, autojump_clock):
    inner = chain(x=says("x", 2), ask=asks("approve"))
    thread = build({"a": says("a", 1), "sub": inner, "j": says("j", 3)}, ">a >sub a>j sub>j").thread("t", store)
    results = [await thread.run()]
    results += [await thread.resume(answering(results[0]))]
    turns = await thread.turns()

    def facts(turn):
        return turn.node, turn.path, turn.status, turn.attempts, turn.duration, turn.error, turn.diff

    assert list(map(facts, turns)) == [facts(turn) for result in results for turn in result.report.turns]
    assert [turn.number for turn in turns] == [1, 2, 3, 4, 5, 6, 7]
    assert [turn.seq for turn in turns] == [1, 1, None, None, 2, 2, 3]
    assert [turn.waits_for for turn in turns if turn.status == "paused"] == ["approve", None]
    assert [turn.run_id == turns[0].run_id for turn in turns] == [True] * 4 + [False] * 3
    assert [turn.start - turns[0].start for turn in turns] == [near(t) for t in (0, 0, 2, 0, 2, 2, 2)]
    assert await store.thread("t").turns() == turns
    assert json.loads(json.dumps(turns[0].to_json()))["patch"] == [{"op": "add", "path": "/log/0", "value": "a"}]


async def test_runs_turns_and_times_are_those_of_the_live_events(store, autojump_clock):
    thread, began = chain(a=says("a", 5), sub=chain(x=says("x"))).thread("t", store), time.time()
    async with thread.start() as run, run.events() as stream:
        events = [event async for event in stream]
    turns, changes = await thread.turns(), [e for e in events if e.type == "change" and not e.path]
    assert [(t.turn, t.run_id) for t in turns] == [(e.turn, run.id) for e in events if e.type == "turn_finished"]
    assert [change.time for change in await thread.history()] == [change.time for change in changes]
    assert began <= turns[0].start <= changes[0].time - 4
    assert (await thread.update({"n": 1})).time == (await thread.history())[-1].time


async def test_a_change_in_memory_has_a_time_too():
    began = time.time()
    async with chain(a=says("a")).stream() as changes:
        assert [began <= change.time <= time.time() async for change in changes] == [True]


async def test_a_later_success_keeps_every_failed_attempt(store, autojump_clock):
    thread = chain(call=fails(4, seconds=1), options={"call": {"retry": RETRY}}).thread("t", store)
    with pytest.raises(ag.NodeError):
        await thread.run()
    await thread.resume()
    failed, done = await thread.turns()
    assert [(t.status, t.attempts, t.duration, t.seq) for t in (failed, done)] == [
        ("failed", 3, 33, None),
        ("done", 2, 12, 1),
    ]
    assert [(str(f.error), f.start - failed.start, f.duration, f.wait) for f in failed.failures] == [
        ("OSError: line 1 is down", near(0), near(1), 10),
        ("OSError: line 2 is down", near(11), near(1), 20),
        ("OSError: line 3 is down", near(32), near(1), None),
    ]
    assert (failed.error, done.error, len(done.failures)) == (failed.failures[-1].error, None, 1)
    assert [(f.file, f.function) for f in failed.error.frames] == [(__file__, "flaky"), (__file__, "dial")]
    assert failed.error.frames[-1].line == dial.__code__.co_firstlineno + 2
    assert await paged(thread, 1) == [failed, done]


async def test_no_local_value_and_no_refused_value_is_stored(store, backend, autojump_clock):
    for name, node in {"raises": fails(1), "refused": lambda state: {"n": "a local value"}}.items():
        thread = chain(node=node).thread(name, store)
        with pytest.raises(ag.RunError):
            await thread.run()
    assert [turn.error.type for turn in await thread.turns()] == ["ValidationError"]
    assert b"a local value" not in b"".join(backend.written)


async def test_a_failure_inside_a_subgraph_has_its_path_and_input(store, autojump_clock):
    graph = ag.Graph(Log)
    graph.add_node("work", fails(1))
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("work", {"order": 7})], ["work"])
    thread = build({"outer": chain(inner=graph.compile()), "slow": says("s", 9)}, ">outer >slow").thread("t", store)
    with pytest.raises(ag.NodeError):
        await thread.run()
    turns = await thread.turns()
    assert outline(turns) == [
        ("outer/inner/work", "failed"),
        ("outer/inner", "failed"),
        ("outer", "failed"),
        ("slow", "cancelled"),
    ]
    assert (turns[0].inputs, turns[0].seen) == (({"order": 7},), 0)
    assert {turn.error.frames[-1].function for turn in turns[:3]} == {"dial"}


async def test_skipped_handled_timed_out_and_grouped_errors(store, autojump_clock):
    class Unprintable(Exception):
        __str__ = None

    async def grouped(state):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fails(1), state)

    def raises(error):
        def node(state):
            raise error

        return node

    nodes = {"a": says("a", 9), "b": grouped, "c": raises(Unprintable()), "d": raises(ValueError("x" * 10**6))}
    options = {name: {"on_error": "skip"} for name in nodes} | {"a": {"timeout": 1, "on_error": lambda s, e: {"n": 5}}}
    thread = chain(options=options, **nodes).thread("t", store)
    await thread.run()
    a, b, c, d = turns = await thread.turns()
    assert [turn.status for turn in turns] == ["handled", "skipped", "skipped", "skipped"]
    assert [turn.error.type for turn in turns] == ["TimeoutError", "OSError", "Unprintable", "ValueError"]
    assert (str(a.diff), b.error.frames[-1].function, c.error.message) == ("n: 0 -> 5", "dial", "")
    assert len(d.error.message) == 4_001


async def test_a_router_that_raises_has_its_frames(store, autojump_clock):
    graph = ag.Graph(Log)
    graph.add_node("a", says("a"))
    graph.add_edge(ag.START, "a")
    graph.add_conditional_edges("a", lambda state: dial(1), [ag.END])
    thread = graph.compile().thread("t", store)
    with pytest.raises(ag.RoutingError):
        await thread.run()
    [turn] = await thread.turns()
    assert (turn.error.type, turn.error.frames[-1].function) == ("RoutingError", "dial")


async def test_the_losers_of_a_race_and_stopped_turns_are_cancelled(store, autojump_clock):
    nodes = {"quick": says("q", 1), "slow": chain(x=says("x", 5)), "j": says("j", 5)}
    thread = build(nodes, ">quick >slow quick>j slow>j", options={"j": {"join": "first"}}).thread("t", store)
    await stop_after(3, thread)
    await thread.resume()
    assert [(*line, turn.duration) for turn in await thread.turns() for line in outline([turn])] == [
        ("quick", "done", 1),
        ("slow/x", "cancelled", 1),
        ("slow", "cancelled", 1),
        ("j", "cancelled", 2),
        ("j", "done", 5),
    ]


@pytest.mark.parametrize("between", ["nothing", "update", "prune"])
async def test_a_crash_leaves_broken_turns_that_are_listed_once(store, backend, between, autojump_clock):
    inner = chain(x=says("x", 1), y=fails(1, seconds=9), options={"y": {"retry": RETRY}})
    thread = build({"a": says("a", 2), "sub": inner, "ask": asks()}, ">a a>sub >ask").thread("t", store)
    await crash(backend, thread, 25)
    before = await thread.turns()
    assert outline(before)[-3:] == [("sub/x", "done"), ("sub/y", "broken"), ("sub", "broken")]
    assert [(t.start - before[0].start, t.duration) for t in before[-2:]] == [(near(3), None), (near(2), None)]
    assert [str(failure.error) for failure in before[-2].failures] == ["OSError: line 1 is down"]
    assert await paged(thread, 1) == before

    if between != "nothing":
        await (thread.update({"n": 1}) if between == "update" else thread.prune(keep=9))
    await finish(thread)
    after = await thread.turns()
    assert after[: len(before)] == before and await paged(thread, 1) == after
    assert outline(after[len(before) :]) == [("sub/y", "done"), ("sub", "done"), ("ask", "done")]


async def test_a_running_turn_is_not_taken_for_broken(store, autojump_clock):
    thread = chain(a=says("a"), b=says("b", 5)).thread("t", store)
    async with thread.start():
        await trio.sleep(1)
        assert outline(await store.thread("t").turns()) == [("a", "done")]


async def test_a_turn_that_had_failed_before_a_crash_is_not_broken(store, backend, autojump_clock):
    thread = chain(sub=chain(x=fails(1)), options={"sub": {"retry": attrs.evolve(RETRY, on=Exception)}}).thread(
        "t", store
    )
    await crash(backend, thread, 1)
    assert outline(turns := await thread.turns()) == [("sub/x", "failed"), ("sub", "broken")]
    assert await paged(thread, 1) == turns


async def test_under_every_the_record_is_saved_with_the_commits(store, backend, autojump_clock):
    thread = counter(10, seconds=1).thread("t", store, save=ag.Every(commits=4))
    await crash(backend, thread, 6.5)
    await thread.resume()
    turns = await thread.turns()
    assert [turn.seq for turn in turns] == [1, 2, 3, 4, None, 5, 6, 7, 8, 9, 10]
    assert turns[4].status == "broken"


async def test_a_fork_has_the_turns_up_to_its_commit_and_then_its_own(store, autojump_clock):
    thread = chain(a=says("a"), ask=asks(), b=says("b")).thread("t", store)
    await finish(thread)
    fork = await thread.fork("f", at=1)
    assert await fork.turns() == (await thread.turns())[:2]
    await finish(fork)
    assert [(t.number, t.node, t.status) for t in await fork.turns(since=1)] == [
        (2, "ask", "paused"),
        (3, "ask", "done"),
        (4, "b", "done"),
    ]


@pytest.mark.parametrize("plain", [False, True])
async def test_a_prune_keeps_the_turns_that_led_to_the_kept_changes(store, plain, autojump_clock):
    thread = chain(a=says("a"), b=says("b"), sub=chain(x=fails(1))).thread("t", store)
    with pytest.raises(ag.NodeError):
        await thread.run()
    await thread.resume()
    turns, pruned = await thread.turns(), store.thread("t") if plain else thread
    for keep, kept in [(9, turns), (1, turns[2:]), (0, [])]:
        await pruned.prune(keep=keep)
        assert await thread.turns() == kept
    await thread.run()
    assert (await thread.turns())[0].number == len(turns) + 1


async def test_a_page_of_a_long_thread_reads_little_of_it(store, backend, autojump_clock):
    thread = counter(1500).thread("t", store)
    await thread.run()
    backend.bytes_read = 0
    assert [turn.seq for turn in await thread.turns(since=1490, limit=3)] == [1491, 1492, 1493]
    assert backend.bytes_read < backend.bytes_written / 4
    assert [turn.number for turn in await paged(thread, 700)] == list(range(1, 1501))


async def test_bad_arguments_are_refused(store, autojump_clock):
    with pytest.raises(ValueError, match="whole numbers"):
        await store.thread("t").turns(since=-1)
    with pytest.raises(ag.ThreadNotFound):
        await store.thread("t").turns()


async def test_waits_are_named_and_a_turn_that_woke_is_broken_from_then(store, backend, autojump_clock):
    async def later(state, ctx):
        await ctx.sleep("nap", 10)
        await trio.sleep(50)

    thread = build({"sub": chain(later=later), "busy": says("b", 20)}, ">sub >busy").thread("t", store)
    await crash(backend, thread, 30)
    turns = await thread.turns()
    assert [(t.node, t.status, t.waits_for, t.start - turns[0].start) for t in turns] == [
        ("later", "paused", "nap", near(0)),
        ("sub", "paused", None, near(0)),
        ("busy", "done", None, near(0)),
        ("later", "broken", None, near(10)),
        ("sub", "broken", None, near(10)),
    ]


async def test_what_on_cancel_keeps_is_the_commit_of_a_cancelled_turn(store, autojump_clock):
    options = {"a": {"on_cancel": lambda state, emitted: {"text": "half"}}}
    thread = chain(a=says("a", 9), options=options).thread("t", store)
    async with thread.start() as run:
        await trio.sleep(1)
        run.cancel()
    [turn] = await thread.turns()
    assert (turn.status, turn.seq, turn.duration, str(turn.diff)) == ("cancelled", 1, 1, "text: '' -> 'half'")


async def test_the_turns_of_a_nested_run_are_there_and_can_be_broken(store, backend, autojump_clock):
    child = chain(x=says("x", 1), y=says("y", 9))

    async def caller(state, ctx):
        await ctx.run("child", child, {})

    thread = chain(caller=caller).thread("t", store)
    await crash(backend, thread, 2)
    await thread.resume()
    assert outline(turns := await thread.turns()) == [
        ("caller/child/x", "done"),
        ("caller/child/y", "broken"),
        ("caller", "broken"),
        ("caller/child/y", "done"),
        ("caller", "done"),
    ]
    assert await paged(thread, 1) == turns
