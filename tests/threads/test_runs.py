"""Running on a thread: statuses, resuming, and what survives a restart."""

import datetime
import enum
import math
import time
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict
from zoneinfo import ZoneInfo

import pytest
import trio

import actorgraph as ag
from tests.threads.support import Log, answering, asks, build, chain, counter, finish, says, seen, stop_after

pytestmark = pytest.mark.usefixtures("either_way")


async def broken(state):
    raise ValueError("no luck")


async def thread_that_is(status, store):
    """A thread that has committed a, and a mended graph for it."""
    second = {"done": says("b"), "paused": asks(), "cancelled": asks(), "failed": broken, "stopped": says("b", 9)}
    thread = chain(a=says("a"), b=second[status]).thread("t", store)
    if status == "failed":
        with pytest.raises(ag.NodeError):
            await thread.run()
    elif status == "stopped":
        await stop_after(1, thread)
    else:
        async with thread.start() as run:
            await run.wait()
            if status == "cancelled":
                run.cancel()
    assert (await thread.load()).status == status
    return chain(a=says("a"), b=asks() if status == "paused" else says("b")).thread("t", store)


@pytest.mark.parametrize(("status", "log"), [("done", ["a", "b"]), ("cancelled", ["a"])])
async def test_a_finished_thread_resumes_as_it_stands_and_takes_new_input(status, log, store, autojump_clock):
    thread = await thread_that_is(status, store)
    result = await thread.resume()
    assert (result.status, result.state.log, result.interrupts) == (status, log, ())
    assert (await thread.load()).status == status
    assert (await thread.run({"log": ["in"]})).state.log == [*log, "in", "a", "b"]


@pytest.mark.parametrize("status", ["paused", "failed", "stopped"])
async def test_an_unfinished_thread_refuses_input_and_goes_on_when_resumed(status, store, backend, autojump_clock):
    thread = await thread_that_is(status, store)
    written = len(backend.written)
    with pytest.raises(ag.ThreadUnfinished, match=f"is {status}.*discard=True") as refusal:
        await thread.run({"text": "new"})
    assert ("send a signal" in str(refusal.value)) == (status == "paused")
    assert len(backend.written) == written
    snapshot = await thread.load()
    assert (snapshot.next, snapshot.seq) == (("b",), 1)
    assert (snapshot.error is not None) == (status == "failed")
    result = await thread.resume(answering(snapshot))
    assert (result.status, len(result.state.log), (await thread.info()).error) == ("done", 2, None)


@pytest.mark.parametrize("status", ["paused", "failed", "stopped"])
async def test_discard_voids_unfinished_work_and_keeps_the_state(status, store, autojump_clock):
    await thread_that_is(status, store)
    thread = chain(c=says("c")).thread("t", store)
    result = await thread.run({"text": "new"}, discard=True)
    assert (result.state.log, result.state.text, result.interrupts) == (["a", "c"], "new", ())
    assert (await thread.load()).state == result.state


@pytest.mark.parametrize("status", ["paused", "failed", "stopped"])
async def test_an_unfinished_thread_can_be_cancelled_between_runs(status, store, autojump_clock):
    thread = await thread_that_is(status, store)
    await thread.cancel()
    snapshot = await thread.load()
    assert (snapshot.status, snapshot.next, snapshot.interrupts, snapshot.state.log) == ("cancelled", (), (), ["a"])


async def test_refused_input_discards_nothing(store):
    thread = await thread_that_is("paused", store)
    with pytest.raises(ag.ValidationError):
        await thread.run({"txet": "new"}, discard=True)
    with pytest.raises(ValueError, match="discard"):
        await thread.resume(discard=True)
    assert len((await thread.load()).interrupts) == 1


async def test_a_running_thread_is_busy_for_as_long_as_it_runs(store, autojump_clock):
    thread = chain(a=says("a", 100)).thread("t", store)
    async with thread.start():
        await trio.sleep(95)
        assert (await thread.load()).status == "running"
        for call in (thread.run, thread.resume, thread.delete, thread.cancel, lambda: thread.update({"n": 1})):
            with pytest.raises(ag.ThreadBusy) as busy:
                await call()
            assert 0 < busy.value.retry_after <= 10
    assert (await thread.load()).state == Log(log=["a"])


async def test_a_dead_writers_thread_is_stopped_once_its_lease_lapses(store, backend, autojump_clock):
    thread = counter(10).thread("t", store)
    backend.dies_at = 6
    with pytest.raises(ag.StoreError):
        await thread.run()
    backend.dies_at = None
    assert (await thread.info()).status == "running"
    await trio.sleep(10.1)
    assert [info.id for info in await store.threads(status="stopped")] == ["t"]
    assert (await thread.resume()).state.n == 10


async def test_a_run_stops_when_it_finds_its_lease_taken(store, backend, autojump_clock):
    async with chain(a=says("a", 100)).thread("t", store).start() as run:
        await trio.sleep(1)
        await backend.revive()
        await chain(a=says("other")).thread("t", store).resume()
        with trio.fail_after(5), pytest.raises(ag.StoreError, match="lease"):
            await run.wait()
    assert (await store.thread("t").load()).state["log"] == ["other"]


async def test_a_missing_thread_is_not_found_and_is_not_made_by_asking(store):
    thread = chain(a=says("a")).thread("t", store)
    calls = [thread.load, thread.history, thread.resume, thread.info, thread.cancel, lambda: thread.update({})]
    for call in [*calls, lambda: thread.fork("u"), lambda: thread.prune(keep=1)]:
        with pytest.raises(ag.ThreadNotFound, match="'t'"):
            await call()
    with pytest.raises(ag.ValidationError):
        await thread.run({"n": "one"})
    assert await store.threads() == []


async def test_only_the_branch_that_had_not_committed_runs_again(store, autojump_clock):
    calls = []
    nodes = {name: says(name, 9 if name == "b" else 1, calls) for name in "abcd"}
    thread = build({**nodes, "j": says("j")}, ">a >b >c >d a>j b>j c>j d>j").thread("t", store)
    await stop_after(5, thread)
    calls.clear()
    assert (await thread.resume()).state.log == ["a", "b", "c", "d", "j"]
    assert calls == ["b"]


async def test_a_mended_node_runs_again_and_its_conditional_edges_are_honoured(store):
    calls = []

    def app(second):
        graph = ag.Graph(Log)
        graph.add_sequence([("a", says("a", 0, calls)), ("b", second)])
        graph.add_edge(ag.START, "a")
        graph.add_node("yes", says("yes"))
        graph.add_node("no", says("no"))
        graph.add_conditional_edges("b", lambda state: "yes" if "b" in state.log else "no", ["yes", "no"])
        return graph.compile()

    with pytest.raises(ag.NodeError):
        await app(broken).thread("t", store).run()
    assert "no luck" in (await store.thread("t").info()).error
    assert (await app(says("b")).thread("t", store).resume()).state.log == ["a", "b", "yes"]
    assert calls == ["a"]


async def test_loading_runs_no_reducer_router_or_node(store):
    calls = []

    def stamp(old, new):
        calls.append("reducer")
        return [*old, (new, time.perf_counter_ns())]

    graph = ag.Graph(TypedDict("Stamped", {"log": Annotated[list, ag.field(reducer=stamp, factory=list)]}))
    graph.add_node("a", says("a", 0, calls))
    graph.add_conditional_edges(ag.START, lambda state: calls.append("router") or "a", ["a"])
    thread = graph.compile().thread("t", store)
    live = (await thread.run()).state
    assert calls == ["router", "a", "reducer"]
    assert (await thread.load()).state == (await thread.history())[-1].after == live
    assert len(calls) == 3


async def test_a_later_input_is_a_commit_and_a_second_run_gathers_after_the_first(store, autojump_clock):
    thread = build({"a": says("a", 2), "b": says("b", 1)}, ">a >b").thread("t", store)
    await thread.run({"log": ["one"], "n": 1})
    async with thread.stream({"log": ["two"], "n": 1}) as changes:
        assert [(change.seq, change.node) async for change in changes] == [(3, ag.START), (4, "b"), (5, "a")]
    assert (await thread.load()).state == Log(log=["one", "a", "b", "two", "a", "b"], n=2)


@ag.register(name="test_runs.Colour")
class Colour(enum.Enum):
    RED = 1


async def test_values_come_back_with_equal_value_and_type(store):
    when = datetime.datetime(2024, 3, 1, tzinfo=ZoneInfo("Europe/Paris"))
    values = [(1, 2), frozenset({(1, 2)}), {(3, 4)}, b"\0\n", 2**70, math.nan, Decimal("1.10"), uuid.UUID(int=7)]
    values += [Path("a/b"), Colour.RED, when, {1: "a", (2,): None}, "\ud800\n", {"$": ["tuple", 1]}, {"$": 0}]

    async def send(state):
        return ag.Command(update={"written": values}, value=values)

    async def ask(state, ctx):
        kept = await ctx.once("keep", lambda: ctx.input)
        return {"sent": ctx.input, "kept": kept, "answer": await ctx.interrupt("q", values)}

    thread = chain(None, send=send, ask=ask).thread("t", store)
    paused = await thread.run({"input": values})
    live = paused.state["input"]
    await thread.resume(answering(paused, values))
    loaded = [*(await thread.load()).state.values(), (await thread.load(1)).interrupts[0].payload]
    assert len(loaded) == 6
    for found in loaded:
        assert [(type(value), repr(value)) for value in found] == [(type(value), repr(value)) for value in live]


async def test_a_value_that_cannot_be_stored_is_refused_by_path_and_nothing_is_applied(store):
    @ag.state
    class Holder:
        n: int = 0
        things: Any = ag.field(default=None, opaque=True)

    async def hold(state):
        return {"n": 1, "things": {"lock": object()}}

    thread = chain(Holder, hold=hold).thread("t", store)
    with pytest.raises(ag.ValidationError) as caught:
        await thread.run()
    assert (caught.value.node, caught.value.path, caught.value.state) == ("hold", ("things", "lock"), Holder())
    assert (await thread.load()).state == Holder()


async def test_an_update_over_the_limit_is_refused_and_names_the_option(backend):
    async with ag.open_store(backend, max_update_bytes=2000) as store:
        thread = chain(a=says("a"), b=says("b" * 2000)).thread("t", store)
        for call in (lambda: thread.run({"text": "x" * 2000}), thread.run, lambda: thread.update({"log": "x" * 2000})):
            with pytest.raises(ag.ValidationError, match=r"2,000.*max_update_bytes"):
                await call()
        assert (await thread.load()).state == Log(log=["a"])
        big = counter(100, lambda state: {"log": [f"{state.n:100}"]}).thread("big", store)
        assert (await big.run()).state == (await big.load()).state


async def test_a_half_full_join_survives_a_restart(store):
    async def a(state):
        return ag.Command(value="from a")

    async def b(state, ctx):
        return ag.Command(value=await ctx.interrupt("what"))

    async def j(state, ctx):
        return ag.Command(update={"log": ctx.inputs}, value=len(ctx.inputs))

    thread = build({"a": a, "b": b, "j": j}, ">a >b a>j b>j").thread("t", store)
    result = await thread.resume(answering(await thread.run(), "from b"))
    assert (result.state.log, result.value) == (["from a", "from b"], 2)
    assert (await thread.resume()).value == 2


async def test_a_join_carries_nothing_over_from_an_earlier_run(store):
    async def j(state, ctx):
        return {"log": ["+".join(ctx.inputs)]}

    graph = ag.Graph(Log)
    graph.add_node("a", lambda state: ag.Command(value="a"))
    graph.add_node("b", lambda state: ag.Command(value="b"))
    graph.add_node("j", j)
    graph.add_conditional_edges(ag.START, lambda state: state.text, ["a", "b"])
    graph.add_edge(["a", "b"], "j")
    thread = graph.compile().thread("t", store)
    await thread.run({"text": "a"})
    assert (await thread.run({"text": "b"})).state.log == ["a", "b"]


async def test_the_same_fan_out_gives_fresh_results_on_each_lap(store):
    tickets = iter(range(9))

    async def work(state, ctx):
        await trio.sleep(0.001 * ctx.input)
        return {"log": [f"{state.n}:{await ctx.once('ticket', next, tickets) // 2}"]}

    async def gate(state, ctx):
        await ctx.interrupt("again")
        return {"n": 1}

    def spread(state):
        return [ag.Send("work", 0), ag.Send("work", 1)] if state.n < 2 else ag.END

    graph = ag.Graph(Log)
    graph.add_sequence([("work", work), ("gate", gate)])
    graph.add_conditional_edges(ag.START, spread, ["work"])
    graph.add_conditional_edges("gate", spread, ["work", ag.END])
    assert (await finish(graph.compile().thread("t", store))).state.log == ["0:0", "0:0", "1:1", "1:1"]


async def test_graph_order_survives_a_restart(store, autojump_clock):
    async def spread(state, ctx):
        return ag.Command(goto=[ag.Send("work", f"{ctx.input}{i}") for i in range(3)])

    async def work(state, ctx):
        if ctx.input in ("x0", "x2", "y1"):
            await ctx.interrupt("ok")
        return {"log": [ctx.input]}

    graph = ag.Graph(Log)
    graph.add_node("spread", spread, destinations=["work"])
    graph.add_node("work", work)
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("spread", x) for x in "xy"], ["spread"])
    thread = graph.compile().thread("t", store)
    for question in reversed((await thread.run()).interrupts):
        result = await thread.resume({question.id: True})
    assert result.state.log == ["x0", "x1", "x2", "y0", "y1", "y2"]


@ag.state
class Places:
    text: str = ""
    tree: Mapping[str, Any] = ag.field(reducer=ag.deep_merge)
    rows: Sequence[dict] = ag.field(reducer=ag.upsert(key="id"))


def writes(update, *, ask=False):
    async def node(state, ctx):
        if ask:
            await ctx.interrupt("ok")
        return update

    return node


@pytest.mark.parametrize("update", [{"text": "x"}, {"tree": {"a": {"b": 1}, "e": {}}}, {"rows": [{"id": (1, 2)}]}])
async def test_a_race_is_detected_across_a_restart_and_a_sequence_is_none(update, store):
    nodes = {"a": writes(update), "b": writes(update, ask=True)}
    with pytest.raises(ag.ConflictError) as caught:
        await finish(build(nodes, ">a >b", Places).thread("race", store))
    assert caught.value.nodes == ("a", "b")
    with pytest.raises(ag.ConflictError):
        await build(nodes, ">a >b", Places).thread("race", store).resume()
    ordered = build({**nodes, "c": writes(None), "d": writes(None)}, ">a >c a>d a>b c>b d>b", Places)
    assert (await finish(ordered.thread("ordered", store))).status == "done"


async def test_a_paused_subgraph_cannot_overwrite_a_commit_that_it_never_saw(store):
    child = chain(Places, a=writes({"text": "child"}, ask=True))
    nodes = {"sub": child, "other": writes({"text": "sent"})}
    thread = build(nodes, ">sub", Places, {"other": {"inbox": True}}).thread("t", store)
    async with thread.start() as run:
        await run.wait()
        await run.send("other")
    with pytest.raises(ag.ConflictError):
        await finish(thread)


async def test_a_race_for_first_stays_decided_after_a_restart(store, autojump_clock):
    nodes = {"slow": asks("slow"), "fast": says("fast", 1), "j": asks("j")}
    thread = build(nodes, ">slow >fast slow>j fast>j", options={"j": {"join": "first"}}).thread("t", store)
    await thread.run()
    assert [question.name for question in (await thread.load()).interrupts] == ["j"]
    assert (await finish(thread)).state.log == ["fast", "j=True"]


async def test_a_stopped_subgraph_goes_on_inside_itself(store, autojump_clock):
    calls = []
    child = chain(x=says("x", 1, calls), y=says("y", 9, calls))
    thread = chain(a=says("a"), sub=chain(inner=child), z=says("z")).thread("t", store)
    await stop_after(5, thread)
    assert (await thread.load()).state.log == ["a"]
    assert (await thread.resume()).state.log == ["a", "x", "y", "z"]
    assert calls == ["x", "y", "y"]


async def test_a_subgraph_whose_first_step_was_refused_does_not_pass_for_finished(store):
    child = ag.Graph(Log)
    child.add_node("x", says("x"))
    child.add_conditional_edges(ag.START, lambda state: [ag.Send("x", i) for i in range(3)], ["x"])
    thread = chain(sub=child.compile()).thread("t", store)
    with pytest.raises(ag.StepLimitError):
        await thread.run(max_pending=2)
    assert (await thread.resume()).state.log == ["x", "x", "x"]


async def test_a_message_is_stored_when_send_returns(store, backend, autojump_clock):
    async def inbox(state, ctx):
        await trio.sleep(9)
        return {"log": [ctx.input]}

    app = build({"a": says("a"), "inbox": inbox}, ">a", options={"inbox": {"inbox": True}})
    thread = app.thread("t", store, save=ag.Every(commits=100))
    with pytest.raises(ag.StoreError):
        async with thread.start(keep_alive=True) as run:
            await run.wait()
            await run.send("inbox", "letter")
            backend.dies_at = 0
    await backend.revive()
    assert (await thread.resume()).state.log == ["a", "letter"]


async def test_metadata_is_kept_until_a_run_gives_other_and_deps_are_never_stored(store):
    async def note(state, ctx):
        return {"log": [f"{ctx.thread_id} {ctx.metadata['tenant']} {ctx.deps is None}"]}

    thread = chain(note=note).thread("t", store)
    await thread.run(metadata={"tenant": "x"}, deps=object())
    await thread.run()
    assert (await thread.run(metadata={"tenant": "y"})).state.log == ["t x False", "t x True", "t y True"]
    assert (await thread.load()).metadata == {"tenant": "y"}


async def test_stream_and_start_take_resume(store):
    thread = chain(a=asks("a"), b=asks("b")).thread("t", store)
    async with thread.stream(ag.Resume(answers=answering(await thread.run()))) as changes:
        assert [change.node async for change in changes] == ["a"]
    async with thread.start(ag.Resume(answers=answering(changes.result))) as run:
        assert (await run.wait()).state.log == ["a=True", "b=True"]


async def test_a_subscription_reaches_into_the_journal(store):
    thread = counter(5).thread("t", store)
    await thread.run()
    async with thread.start() as run, run.subscribe(since=2) as changes:
        assert changes.state.n == 2
        found = [change async for change in changes]
    assert seen(found) == seen(await thread.history(since=2))
    assert [change.seq for change in found] == list(range(3, 12))
    await thread.prune(keep=1)
    async with thread.start() as run:
        with pytest.raises(ag.Lagged, match="pruned"):
            await run.subscribe(since=2).__aenter__()
