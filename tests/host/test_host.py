import asyncio
import gc
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pytest
import trio

import actorgraph as ag


@ag.state
class Chat:
    log: Sequence[str] = ag.field(reducer=ag.append)
    mode: str = ""


async def reply(state, ctx):
    await trio.sleep(5)
    if state.mode == "fail":
        raise OSError("down")
    if state.mode == "ask":
        return {"log": [f"{await ctx.interrupt('ok', expect=bool)} {ctx.deps}"], "mode": ""}
    return {"log": ["reply"]}


def chat(name="chat", **options):
    return ag.Graph(Chat).add_node("reply", reply).add_edge(ag.START, "reply").compile(name=name, **options)


APP = chat()


async def test_a_run_outlives_the_task_that_started_it(host, autojump_clock):
    async with trio.open_nursery() as nursery:
        run = await host.start(APP, {"log": ["hi"]}, thread="t")
        nursery.cancel_scope.cancel()
    assert host.get("t") is run
    assert (await run.wait()).state.log == ["hi", "reply"]
    assert host.get("t") is None


async def test_the_input_is_stored_when_start_returns(host, store, autojump_clock):
    run = await host.start(APP, {"log": ["hi"]})
    snapshot = await store.thread(run.thread_id).load()
    assert (snapshot.status, snapshot.state["log"]) == ("running", ["hi"])


async def test_a_run_fails_alone(host, autojump_clock):
    bad = await host.start(APP, {"mode": "fail"}, thread="bad")
    good = await host.start(APP, {}, thread="good")
    with pytest.raises(ag.NodeError, match="down"):
        await bad.wait()
    assert (await good.wait()).status == "done"
    with pytest.raises(ag.ThreadUnfinished):
        await host.start(APP, {}, thread="bad")


async def test_bad_input_is_refused_by_start_and_frees_the_thread(host, autojump_clock):
    with pytest.raises(ag.ValidationError, match="lgo"):
        await host.start(APP, {"lgo": []}, thread="t")
    assert (await (await host.start(APP, {}, thread="t")).wait()).status == "done"


async def test_a_busy_thread_rejects_by_default_and_takes_input_once_waited_for(host, autojump_clock):
    first = await host.start(APP, {}, thread="t")
    with pytest.raises(ag.ThreadBusy):
        await host.start(APP, {}, thread="t")
    await first.wait()
    assert (await (await host.start(APP, {}, thread="t")).wait()).state.log == ["reply", "reply"]


async def test_queued_runs_return_at_once_and_go_in_order(host, autojump_clock):
    await host.start(APP, {"log": ["0"]}, thread="t")
    runs = [await host.start(APP, {"log": [str(n)]}, thread="t", on_busy="queue") for n in (1, 2, 3)]
    assert trio.current_time() == 0 and all(run.queued for run in runs)
    runs[1].cancel()
    assert (await runs[2].wait()).state.log == ["0", "reply", "1", "reply", "3", "reply"]
    assert trio.current_time() == 15
    with pytest.raises(ag.RunEnded):
        await runs[1].wait()


@pytest.mark.parametrize("on_busy", ["queue", "cancel"])
async def test_bad_input_neither_queues_nor_cancels(host, on_busy, autojump_clock):
    first = await host.start(APP, {}, thread="t")
    with pytest.raises(ag.ValidationError):
        await host.start(APP, {"mode": 3}, thread="t", on_busy=on_busy)
    assert (await first.wait()).status == "done"


@pytest.mark.parametrize("on_busy", ["queue", "cancel"])
async def test_a_bad_save_option_neither_queues_nor_cancels(host, on_busy, autojump_clock):
    first = await host.start(APP, {}, thread="t")
    with pytest.raises(TypeError, match="save"):
        await host.start(APP, {}, thread="t", on_busy=on_busy, save=5)
    assert (await first.wait()).status == "done"


@pytest.mark.parametrize(
    ("call", "arguments"),
    [("start", ()), ("answer", ("t", "q", 1)), ("cancel", ("t",)), ("wait", ("t",)), ("recover", ())],
)
async def test_a_graph_that_is_not_compiled_is_refused(host, call, arguments):
    with pytest.raises(TypeError, match=r"graph\.compile"):
        await getattr(host, call)(ag.Graph(), *arguments)


async def test_on_busy_cancel_replaces_the_run_and_the_queue(host, autojump_clock):
    first = await host.start(APP, {"log": ["a"]}, thread="t")
    queued = await host.start(APP, {"log": ["b"]}, thread="t", on_busy="queue")
    last = await host.start(APP, {"log": ["c"]}, thread="t", on_busy="cancel")
    assert (await first.wait()).status == "cancelled"
    assert (await last.wait()).state.log == ["a", "c", "reply"]
    with pytest.raises(ag.RunEnded):
        await queued.wait()


async def test_a_paused_thread_is_busy_and_its_queue_moves_after_the_answer(host, autojump_clock):
    paused = await (await host.start(APP, {"mode": "ask"}, thread="t", deps="client")).wait()
    with pytest.raises(ag.ThreadBusy, match="answer"):
        await host.start(APP, {}, thread="t")
    queued = await host.start(APP, {"log": ["next"]}, thread="t", on_busy="queue")
    await trio.sleep(60)
    with pytest.raises(ag.AnswerError):
        await host.answer(APP, "t", paused.interrupts[0].id, "yes")
    await host.answer(APP, "t", paused.interrupts[0].id, True)
    assert (await queued.wait()).state.log == ["True client", "next", "reply"]


async def test_two_answers_at_once_reach_one_run(host, autojump_clock):
    async def ask(state, ctx):
        answer = await ctx.interrupt("q", ctx.input)
        await trio.sleep(1)
        return {"log": [answer]}

    graph = ag.Graph(Chat).add_node("ask", ask)
    app = graph.add_conditional_edges(ag.START, lambda s: [ag.Send("ask", n) for n in (1, 2)], ["ask"]).compile()
    paused = await (await host.start(app, {}, thread="t")).wait()
    async with trio.open_nursery() as nursery:
        for question in paused.interrupts:
            nursery.start_soon(host.answer, app, "t", question.id, f"to {question.payload}")
    done = await host.wait(app, "t")
    assert (done.status, sorted(done.state.log), trio.current_time()) == ("done", ["to 1", "to 2"], 1)


@pytest.mark.parametrize("mode", ["", "ask"])
async def test_cancel_voids_a_running_or_paused_thread(host, mode, autojump_clock):
    await host.start(APP, {"mode": mode}, thread="t")
    await trio.sleep(10 if mode else 1)
    await host.cancel(APP, "t")
    snapshot = await host.wait(APP, "t")
    assert (snapshot.status, snapshot.interrupts, snapshot.next) == ("cancelled", (), ())


async def test_events_go_on_across_runs_and_resume_by_id(host, autojump_clock):
    async with host.events("t") as events:
        for _ in range(2):
            await (await host.start(APP, {}, thread="t")).wait()
        seen = [await anext(events) for _ in range(11)]
    assert [event.id for event in seen] == list(range(1, 12))
    assert [event.seq for event in seen if isinstance(event, ag.Change)] == [1, 2, 3]
    async with host.events("t", since=9) as events:
        assert [await anext(events), await anext(events)] == seen[9:]
    with pytest.raises(ValueError, match="slow"):
        host.events("t", overflow="block")


async def test_max_runs_makes_start_wait(store, autojump_clock):
    async with ag.open_host(store, max_runs=2) as host:
        for _ in range(2):
            await host.start(APP, {})
        with trio.move_on_after(1):
            await host.start(APP, {}, thread="withdrawn")
        await host.start(APP, {})
        assert trio.current_time() == 5
    assert [info.status for info in await store.threads()] == ["done"] * 3


async def test_leaving_drains_and_ends_subscriptions(store, autojump_clock):
    async with ag.open_host(store) as host:
        events = host.events("t")
        await host.start(APP, {}, thread="t", keep_alive=True)
        await host.start(APP, {}, thread="t", on_busy="queue")
    assert (await store.thread("t").load()).state["log"] == ["reply", "reply"]
    assert [event.status async for event in events if event.type == "run_finished"] == ["done", "done"]
    with pytest.raises(ag.RunEnded):
        await host.start(APP, {})


async def test_a_queue_behind_a_pause_does_not_hold_up_closing(store, autojump_clock):
    async with ag.open_host(store) as host:
        await (await host.start(APP, {"mode": "ask"}, thread="t")).wait()
        queued = [await host.start(APP, {}, thread="t", on_busy="queue") for _ in range(2)]
    assert trio.current_time() == 5
    for run in queued:
        with pytest.raises(ag.RunEnded, match="not stored"):
            await run.wait()


async def test_runs_past_the_drain_time_are_stopped_and_recovered(store, autojump_clock):
    async with ag.open_host(store, drain=1) as host:
        await host.start(APP, {}, thread="t")
        await host.start(chat("other"), {}, thread="u")
    assert [info.status for info in await store.threads()] == ["stopped", "stopped"]
    async with ag.open_host(store) as host:
        assert [run.thread_id for run in await host.recover(APP)] == ["t"]
    assert [info.status for info in await store.threads()] == ["done", "stopped"]


async def test_recover_keeps_watching(host, store, autojump_clock):
    assert await host.recover(APP, deps="client") == []
    with trio.move_on_after(1):
        await APP.thread("t", store).run({"mode": "ask"})
    await trio.sleep(20)
    (question,) = (await store.thread("t").load()).interrupts
    assert (await (await host.answer(APP, "t", question.id, True)).wait()).state.log == ["True client"]


async def test_recovery_does_not_release_interrupt_before(host, store, autojump_clock):
    graph = ag.Graph(Chat).add_node("slow", reply).add_node("pay", reply)
    app = graph.add_edge(ag.START, "slow").add_edge(ag.START, "pay").compile(interrupt_before=["pay"])
    with trio.move_on_after(1):
        await app.thread("t", store).run({})
    (run,) = await host.recover(app)
    assert [question.node for question in (await run.wait()).interrupts] == ["pay"]


async def test_an_error_in_the_block_comes_out_as_itself_and_stops_the_runs(store, autojump_clock):
    with pytest.raises(KeyError):
        async with ag.open_host(store) as host:
            await host.start(APP, {}, thread="t")
            raise KeyError
    assert (await store.thread("t").info()).status == "stopped"


async def test_a_thread_of_another_graph_is_refused(host, autojump_clock):
    await (await host.start(APP, {}, thread="t")).wait()
    with pytest.raises(ag.GraphError, match="belongs to the graph 'chat'"):
        await host.start(chat("other"), {}, thread="t")


async def test_with_no_store_named_threads_last_and_unnamed_runs_leave_nothing(autojump_clock):
    async with ag.open_host() as host:
        for _ in range(2):
            result = await (await host.start(APP, {}, thread="t")).wait()
        assert result.state.log == ["reply", "reply"]
        state = weakref.ref((await (await host.start(APP, {})).wait()).state)
        await trio.sleep(1)
        gc.collect()
        assert state() is None
        assert [info.id for info in await host.store.threads()] == ["t"]


async def test_a_run_that_the_host_stopped_is_not_reported_as_cancelled(store, autojump_clock):
    async with ag.open_host(store, drain=1) as host:
        run = await host.start(APP, {}, thread="t")
    with pytest.raises(ag.RunEnded, match="stopped"):
        await run.wait()


async def test_events_of_a_closed_host_end_at_once(store):
    async with ag.open_host(store) as host:
        pass
    assert [event async for event in host.events("t")] == []


@pytest.mark.parametrize(("name", "value"), [("dep", 1), ("save", 5), ("discard", True), ("metadata", {"a": 1})])
async def test_recover_refuses_a_bad_option_before_any_thread_has_stopped(host, name, value):
    with pytest.raises(TypeError, match=name):
        await host.recover(APP, **{name: value})


async def test_two_cancels_at_once_both_succeed(host, autojump_clock):
    await host.start(APP, {}, thread="t")
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(host.cancel, APP, "t")
    assert (await host.wait(APP, "t")).status == "cancelled"


async def test_starts_that_cancel_each_other_are_never_told_that_the_thread_is_busy(host, autojump_clock):
    async def start(name):
        with suppress(ag.RunEnded):
            await host.start(APP, {"log": [name]}, thread="t", on_busy="cancel")

    async with trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(start, name)
    done = await host.wait(APP, "t")
    assert (done.status, done.state.log.count("reply")) == ("done", 1)


async def test_a_queue_waits_for_a_run_elsewhere_and_for_its_question(host, store, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(APP.thread("t", store).run, {"mode": "ask"})
        await trio.sleep(1)
        queued = [await host.start(APP, {"log": [name]}, thread="t", on_busy="queue") for name in "ab"]
    await trio.sleep(30)
    (question,) = (await store.thread("t").load()).interrupts
    await host.answer(APP, "t", question.id, False)
    assert (await queued[1].wait()).state.log == ["False None", "a", "reply", "b", "reply"]


async def test_a_run_queued_behind_one_that_fails_is_refused(host, autojump_clock):
    await host.start(APP, {"mode": "fail"}, thread="t")
    queued = await host.start(APP, {}, thread="t", on_busy="queue")
    with pytest.raises(ag.ThreadUnfinished, match="failed"):
        await queued.wait()


@pytest.mark.parametrize("error", [SystemExit(2), asyncio.CancelledError()], ids=repr)
async def test_a_node_that_exits_fails_alone_and_is_not_recovered(host, store, error, autojump_clock):
    calls = []

    async def leave(state):
        calls.append(1)
        if len(calls) == 1:
            raise error

    app = ag.Graph().add_node("leave", leave).add_edge(ag.START, "leave").compile()
    await host.recover(app)
    other = await host.start(APP, {}, thread="other")
    with pytest.raises(ag.NodeError, match=type(error).__name__) as caught:
        await (await host.start(app, {"n": 1}, thread="t")).wait()
    assert (caught.value.__cause__, caught.value.state) == (error, {"n": 1})
    await trio.sleep(60)
    assert ((await store.thread("t").info()).status, calls, (await other.wait()).status) == ("failed", [1], "done")
    assert (await (await host.start(app, ag.Resume(), thread="t")).wait()).status == "done"


async def test_a_node_that_exits_is_named_even_in_a_subgraph_beside_other_turns(host, autojump_clock):
    async def leave(state):
        await trio.sleep(1)
        raise SystemExit

    child = ag.Graph(Chat).add_node("leave", leave).add_edge(ag.START, "leave").compile()
    graph = ag.Graph(Chat).add_node("reply", reply).add_node("sub", child)
    with pytest.raises(ag.NodeError) as caught:
        await (await host.start(graph.add_edge(ag.START, "reply").add_edge(ag.START, "sub").compile())).wait()
    assert (caught.value.node, caught.value.within) == ("leave", ("sub",))


@dataclass
class Unregistered:
    n: int


@pytest.mark.parametrize("on_busy", ["queue", "cancel"])
@pytest.mark.parametrize("place", ["input", "metadata"])
async def test_what_cannot_be_stored_neither_queues_nor_cancels(host, place, on_busy, autojump_clock):
    async def slow(state):
        await trio.sleep(5)

    app = ag.Graph().add_node("slow", slow).add_edge(ag.START, "slow").compile()
    run = await host.start(app, {"old": 1}, thread="t")
    with pytest.raises(ag.ValidationError, match="cannot be stored"):
        await host.start(app, thread="t", on_busy=on_busy, **{place: {"a": Unregistered(1)}})
    assert (await run.wait()).status == "done"


async def test_queued_input_does_not_bring_a_deleted_thread_back(host, store, autojump_clock):
    await (await host.start(APP, {"mode": "ask"}, thread="t")).wait()
    queued = [await host.start(APP, {}, thread="t", on_busy="queue") for _ in range(2)]
    await store.thread("t").delete()
    for run in queued:
        with pytest.raises(ag.ThreadNotFound, match="deleted"):
            await run.wait()
    assert await store.threads() == []


async def test_delete_drops_the_queue_and_frees_the_name_at_once(host, autojump_clock):
    await (await host.start(APP, {"mode": "ask"}, thread="t")).wait()
    queued = [await host.start(APP, {"log": ["old"]}, thread="t", on_busy="queue") for _ in range(2)]
    await host.delete("t")
    assert (await (await host.start(APP, {}, thread="t")).wait()).state.log == ["reply"]
    for run in queued:
        with pytest.raises(ag.ThreadNotFound, match="deleted"):
            await run.wait()
    await host.delete("never made")


async def test_delete_leaves_nothing_of_the_thread_to_replay(host, autojump_clock):
    state = weakref.ref((await (await host.start(APP, {"log": ["private"]}, thread="t")).wait()).state)
    await host.delete("t")
    await trio.sleep(1)
    gc.collect()
    assert state() is None
    async with host.events("t", since=0) as events:
        assert events.state is None
        await host.start(APP, {}, thread="t")
        gap, started = await anext(events), await anext(events)
    assert (type(gap), gap.count, type(started), started.id) == (ag.Gap, 5, ag.RunStarted, 6)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_delete_refuses_a_running_thread_and_keeps_its_queue(host, store, elsewhere, autojump_clock):
    async with ag.open_host(store) as other:
        await (other if elsewhere else host).start(APP, {}, thread="t")
        queued = await host.start(APP, {}, thread="t", on_busy="queue")
        with pytest.raises(ag.ThreadBusy):
            await host.delete("t")
        assert (await queued.wait()).state.log == ["reply", "reply"]


async def test_a_refused_resume_is_not_pointed_to_on_busy(host, autojump_clock):
    await host.start(APP, {}, thread="t")
    with pytest.raises(ag.ThreadBusy, match="Wait for it, or cancel it"):
        await host.start(APP, ag.Resume(), thread="t")
