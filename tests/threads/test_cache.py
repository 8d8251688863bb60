"""A store keeps recently run threads decoded. Such a thread must behave exactly as one that is loaded afresh."""

import dataclasses
import functools
import gc
import heapq
import random
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pytest
import trio
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

import actorgraph as ag
from actorgraph._threads.copying import Copier, Group
from actorgraph.stores import open_backend
from tests.threads.support import Log, Watched, answering, asks, build, chain, says

APP = chain(a=says("a"))


async def nothing(state):
    return None


@pytest.fixture
async def other(backend):
    """The same store, as another process has it."""
    async with ag.open_store(backend) as store:
        yield store


async def records_read_by(backend, call):
    before = backend.records_read
    await call
    return backend.records_read - before


async def next_state(thread, input=None):
    """The state after one more run, which must be what the store then holds."""
    state = (await thread.run(input or {})).state
    assert state == (await thread.load()).state
    return state


async def test_runs_resumes_edits_and_cancels_read_no_records(backend, store):
    thread = chain(a=says("a"), b=asks()).thread("t", store)
    for _ in range(2):
        paused = await thread.run({"n": 1})
        await thread.update({"n": 10})
        await thread.resume(answering(paused))
    await thread.run({})
    await thread.cancel()
    result = await thread.run({})
    assert backend.records_read == 0
    assert (list(result.state.log), result.state.n) == (["a", "ok=True", "a", "ok=True", "a", "a"], 22)


async def test_load_always_reads_the_store(backend, store):
    await APP.thread("t", store).run({})
    assert await records_read_by(backend, APP.thread("t", store).load())


@pytest.mark.parametrize("write", ["run", "update"])
async def test_another_writer_is_seen(store, other, write):
    await APP.thread("t", store).run({"n": 1})
    await getattr(APP.thread("t", other), write)({"n": 10})
    assert (await next_state(APP.thread("t", store))).n == 11


@pytest.mark.parametrize("who", ["store", "other"])
@pytest.mark.parametrize("how", ["run", "fork"])
async def test_a_new_thread_with_the_id_and_length_of_a_deleted_one_is_seen(backend, store, other, who, how):
    await APP.thread("t", store).run({"n": 1})
    end, there = (await backend.head("t")).end, {"store": store, "other": other}[who]
    await there.thread("t").delete()
    await APP.thread("t" if how == "run" else "source", there).run({"n": 2})
    if how == "fork":
        await there.thread("source").fork("t")
    while (await backend.head("t")).end < end:
        await APP.thread("t", other).update({"n": 0})
    assert (await backend.head("t")).end == end
    assert (await next_state(APP.thread("t", store))).n == 2


async def test_a_copy_over_the_thread_that_differs_only_in_its_last_edit_is_seen(backend, store):
    async with open_backend("memory://") as backup, ag.open_store(backup) as elsewhere:
        await APP.thread("t", store).run({})
        await Copier(backend, backup, replace=True, opaque=False).copy(Group("t", ()))
        await APP.thread("t", store).update({"n": 1})
        await APP.thread("t", elsewhere).update({"n": 2})
        await Copier(backup, backend, replace=True, opaque=False).copy(Group("t", ()))
    assert (await next_state(APP.thread("t", store))).n == 2


async def test_a_fork_and_its_source_go_on_apart(store):
    await (source := APP.thread("t", store)).run({"n": 1})
    fork = await source.fork("f")
    assert [(await next_state(each, {"n": n})).n for each, n in [(fork, 10), (source, 100), (fork, 10)]] == [
        11,
        101,
        21,
    ]


@pytest.mark.parametrize("typed", [True, False])
async def test_a_pruned_thread_goes_on_and_stays_pruned(store, other, typed):
    for _ in range(3):
        await APP.thread("t", store).run({"n": 1})
    await (APP.thread("t", store) if typed else other.thread("t")).prune(keep=0)
    assert (await next_state(APP.thread("t", store))).n == 3
    assert [change.seq for change in await store.thread("t").history()] == [6, 7]


@pytest.mark.parametrize("takes_effect", [False, True])
@pytest.mark.parametrize("call", range(1, 7))
@pytest.mark.parametrize("write", ["run", "update"])
async def test_a_write_that_fails_at_any_call_leaves_only_what_was_stored(backend, store, write, call, takes_effect):
    await (thread := APP.thread("t", store)).run({"n": 1})
    backend.dies_at, backend.takes_effect = backend.calls + call, takes_effect
    with suppress(ag.StoreError):
        await getattr(thread, write)({"n": 10})
    await backend.revive()
    stored = await thread.load()
    change = await thread.update({"n": 100})
    assert (change.before, change.seq) == (stored.state, stored.seq + 1)


@pytest.mark.parametrize("seconds", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("save", [None, ag.Every(commits=100)])
async def test_a_run_that_is_cancelled_in_a_save_leaves_only_what_was_stored(
    backend, store, autojump_clock, seconds, save
):
    await (thread := chain(a=says("a"), b=says("b", 1)).thread("t", store, save=save)).run({})
    backend.delay = 1
    with trio.move_on_after(seconds):
        await thread.run({"n": 1})
    stored = await thread.load()
    assert (await thread.update({"n": 1})).before == stored.state
    assert list((await thread.resume()).state.log) == ["a", "b", "a", "b"]


async def test_refused_input_leaves_nothing_and_voids_nothing(store):
    paused = await (thread := chain(a=asks()).thread("t", store)).run({})
    with pytest.raises(ag.ValidationError):
        await thread.run({"n": "one"}, discard=True)
    assert list((await thread.resume(answering(paused))).state.log) == ["ok=True"]


async def test_a_run_that_exits_in_a_reducer_leaves_only_what_was_stored(store):
    @ag.state
    class Fragile:
        n: int = ag.field(default=0, reducer=lambda old, new: sys.exit() if new == 13 else old + new)

    def adds(n):
        async def node(state):
            return {"n": n}

        return node

    thread = build({"a": adds(1), "b": adds(13)}, ">a >b", Fragile).thread("t", store)
    with pytest.raises(SystemExit):
        await thread.run({})
    stored = await thread.load()
    assert (await thread.update({"n": 1})).before == stored.state


async def test_another_app_migrates_the_thread_and_the_first_is_then_refused(store):
    @ag.state(version=2, migrations={1: [ag.rename_field("n", "total")]})
    class Newer:
        log: Sequence[str] = ag.field(reducer=ag.gather)
        total: int = ag.field(reducer=ag.add)
        text: str = ""

    await APP.thread("t", store).run({"n": 1})
    assert (await next_state(chain(Newer, a=says("a")).thread("t", store), {"total": 1})).total == 2
    with pytest.raises(ag.MigrationError):
        await APP.thread("t", store).run({})


async def test_an_app_that_lacks_the_paused_node_is_refused(store):
    await chain(a=asks()).thread("t", store).run({})
    with pytest.raises(ag.MigrationError):
        await chain(b=asks()).thread("t", store).resume()


async def test_a_returned_message_cannot_be_changed_and_the_callers_own_is_not_shared(backend, store):
    thread, mine = chain(MessagesState, a=nothing).thread("t", store), AIMessage("hi", additional_kwargs={"k": [1]})
    await thread.run({"messages": []})
    [returned] = (await thread.run({"messages": [mine]})).state["messages"]
    mine.content = "changed"
    mine.additional_kwargs["k"].append(2)
    returned.model_copy().content = "changed"
    with pytest.raises(AttributeError):
        returned.content = "changed"
    with pytest.raises(TypeError):
        returned.additional_kwargs["k"].append(2)
    [message] = (await thread.run({})).state["messages"]
    assert (message.content, message.additional_kwargs, backend.records_read) == ("hi", {"k": [1]}, 0)


@ag.state
class Loose:
    queue: list[int] = ag.field(factory=list)
    text: str = ""
    anything: Any = None
    scratch: Any = ag.field(default=None, opaque=True)


LOOSE = chain(Loose, a=nothing)


async def test_a_returned_list_that_heapq_changes_is_not_kept(store):
    heapq.heappop((await LOOSE.thread("t", store).run({"queue": [1, 2]})).state.queue)
    assert (await next_state(LOOSE.thread("t", store))).queue == [1, 2]


@pytest.mark.parametrize("earlier", ["none", "cached", "stored"])
async def test_a_list_that_a_node_changes_with_heapq_is_not_kept(store, other, earlier):
    async def node(state):
        if state.text == "push":
            heapq.heappush(state.queue, 1)  # No update has this, so it is never stored.
        return {"queue": [*state.queue, 2]} if state.text == "add" else None

    app = chain(Loose, a=node)
    if earlier != "none":
        await app.thread("t", store if earlier == "cached" else other).run({})
    await app.thread("t", store).run({"text": "push"})
    assert (await next_state(app.thread("t", store), {"text": "add"})).queue == [2]


@pytest.mark.parametrize("make", [lambda: [1], lambda: bytearray(b"1"), lambda: ([1],)])
async def test_an_opaque_value_that_is_changed_in_place_is_not_kept(store, make):
    thread = LOOSE.thread("t", store)
    state = (await thread.run({"scratch": make()})).state
    for _ in range(2):  # The first value was written, and the second was loaded.
        (state.scratch[0] if type(state.scratch) is tuple else state.scratch).append(2)
        state = await next_state(thread)
        assert state.scratch == make()


async def test_a_subclass_of_a_scalar_comes_back_as_its_base(store):
    class Text(str):
        pass

    await LOOSE.thread("t", store).run({"anything": [Text("a")]})
    assert type((await next_state(LOOSE.thread("t", store))).anything[0]) is str


async def test_a_cached_property_is_computed_again(store):
    @ag.register(name="test_cache.Lazy")
    @dataclasses.dataclass
    class Lazy:
        @functools.cached_property
        def notes(self):
            return []

    state = (await LOOSE.thread("t", store).run({"anything": Lazy()})).state
    for _ in range(2):
        state.anything.notes.append(1)
        state = await next_state(LOOSE.thread("t", store))
        assert state.anything.notes == []


async def test_a_cached_property_of_the_state_is_computed_again(store):
    @dataclasses.dataclass
    class Lazy:
        n: int = 0

        @functools.cached_property
        def notes(self):
            return []

    thread = chain(Lazy, a=nothing).thread("t", store)
    (await thread.run({})).state.notes.append(1)
    assert (await next_state(thread)).notes == []


async def test_a_class_that_is_registered_again_takes_the_place_of_the_old_one(store):
    def define():
        @ag.register(name="test_cache.Cell")
        @dataclasses.dataclass
        class Cell:
            n: int

        return Cell

    await LOOSE.thread("t", store).run({"anything": define()(1)})
    newer = define()
    assert isinstance((await next_state(LOOSE.thread("t", store))).anything, newer)


async def test_a_recorded_result_that_the_node_changes_is_not_kept(store):
    class Pile(deque):
        pass

    ag.register(Pile, name="test_cache.Pile", encode=list, decode=Pile)

    async def node(state, ctx):
        pile = await ctx.once("pile", Pile)
        pile.append(1)
        await ctx.interrupt("ok")
        return {"n": len(pile)}

    thread = chain(a=node).thread("t", store)
    assert (await thread.resume(answering(await thread.run({})))).state.n == 1


async def test_the_least_recently_used_threads_make_room(backend):
    async with ag.open_store(backend, cache_bytes=250_000) as store:
        for id in "abac":
            await APP.thread(id, store).run({"text": id * 100_000})
        await APP.thread("huge", store).run({"text": "x" * 300_000})
        reads = [await records_read_by(backend, APP.thread(id, store).run({})) for id in ["huge", *"acb"]]
    assert list(map(bool, reads)) == [True, False, False, True]


async def test_with_no_cache_every_run_reads(backend):
    async with ag.open_store(backend, cache_bytes=0) as store:
        await APP.thread("t", store).run({})
        assert await records_read_by(backend, APP.thread("t", store).run({}))


@pytest.mark.parametrize("size", [-1, 1.5, None, True])
async def test_a_bad_cache_size_is_refused(size):
    with pytest.raises(ValueError, match="cache_bytes"):
        async with ag.open_store("memory://", cache_bytes=size):
            pass


@pytest.mark.parametrize("how", ["delete", "close"])
async def test_a_state_is_freed_when_its_thread_is_deleted_or_its_store_closed(how):
    async with ag.open_store("memory://") as store:
        members = weakref.ref((await LOOSE.thread("t", store).run({"anything": {1}})).state.anything)
        gc.collect()
        assert members() is not None
        if how == "delete":
            await store.thread("t").delete()
            gc.collect()
            assert members() is None
    gc.collect()
    assert members() is None


async def test_a_graph_that_is_compiled_for_one_run_is_freed_with_what_it_holds(store):
    async def run_once():
        def router(state):
            return ag.END

        graph = ag.Graph(Log).add_node("a", nothing).add_edge(ag.START, "a")
        await graph.add_conditional_edges("a", router, [ag.END]).compile().thread("t", store).run({})
        return weakref.ref(router)

    router = await run_once()
    await APP.thread("next", store).run({})
    gc.collect(), gc.collect()  # The first frees the graph, and the second what a weak table kept for it.
    assert router() is None


def busy_app(isolation):
    """What it does depends on `text`: it may ask, receive, fail, fan out or call a subgraph."""

    async def left(state, ctx):
        await trio.sleep(1)
        spent = await ctx.once("once", lambda: state.n)
        answer = await ctx.interrupt("left", state.n) if "q" in state.text else None
        return {"log": [f"left {spent} {answer} {len(state.log)}"], "n": 1}

    async def right(state, ctx):
        await trio.sleep(2)
        signal = await ctx.receive("s", timeout=0) if "s" in state.text else None
        if "f" in state.text:
            raise ValueError("failed")
        return {"log": [f"right {signal} {len(state.log)}"]}

    async def join(state, ctx):
        if "r" in state.text:
            await ctx.run("nested", child, {})
        return ag.Command(update={"log": ["join"]}, goto="child" if "c" in state.text else ag.END, value=state.n)

    child = chain(ask=asks("inner"))
    graph = ag.Graph(Log, isolation=isolation).add_node("left", left).add_node("right", right).add_node("child", child)
    graph.add_node("join", join, destinations=["child", ag.END])
    return graph.add_edge(ag.START, "left").add_edge(ag.START, "right").add_edge(["left", "right"], "join").compile()


async def act(source, thread, backend):
    """Do one thing at random, and return what a caller sees of it."""
    action, input = source.randrange(16), {"n": 1, "text": "".join(source.sample("qsfrc......", 3))}
    if action < 6:
        return await thread.run(input, discard=action < 3)
    if action < 10:
        return await thread.resume(answering(await thread.load(), action) if action < 9 else None)
    if action == 10:
        change = await thread.update(input)
        return change.seq, change.before, change.after
    if action == 11:
        return await thread.signal("s", source.random())
    if action == 12:
        with trio.move_on_after(source.choice([0.5, 1.5])):
            return await thread.run(input, discard=True)
        return None
    if action == 13:
        backend.dies_at, backend.takes_effect = backend.calls + source.randint(1, 2), source.random() < 0.5
        return await thread.update(input)
    return await source.choice([thread.cancel, thread.cancel, functools.partial(thread.prune, keep=2), thread.delete])()


async def play(seed, cache_bytes):
    source, app, seen = random.Random(seed), busy_app("branch" if seed % 2 else "shared"), []
    async with open_backend("memory://") as inner:
        backend = Watched(inner)
        async with (
            ag.open_store(backend, cache_bytes=cache_bytes) as mine,
            ag.open_store(backend, cache_bytes=0) as far,
        ):
            for _ in range(30):
                thread = app.thread("t", mine if source.random() < 0.9 else far)
                try:
                    found = await act(source, thread, backend)
                except ag.Error as error:
                    found = type(error)
                await backend.revive()
                if isinstance(found, ag.Result):
                    found = found.status, found.state, found.value, [(q.name, q.payload) for q in found.interrupts]
                seen.append(found)
            with suppress(ag.ThreadNotFound):
                seen += [(change.seq, change.node, change.after) for change in await thread.history(subgraphs=True)]
                turns = await thread.turns()  # Those that are cancelled together end in any order.
                seen += [turn.number for turn in turns], sorted((t.node, t.status, t.seq or 0) for t in turns)
    return seen, backend.records_read


@pytest.mark.parametrize("seed", range(12))
async def test_random_use_goes_the_same_with_and_without_the_cache(seed, autojump_clock):
    (cached, few), (fresh, many) = await play(seed, 2**20), await play(seed, 0)
    assert cached == fresh and few < many
