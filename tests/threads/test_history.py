"""Reading, editing, forking, pruning, deleting and following a stored thread."""

import dataclasses

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.threads.support import Log, answering, asks, build, chain, counter, finish, says, seen

pytestmark = pytest.mark.usefixtures("either_way")


async def take(changes, count):
    return [(await anext(changes)).seq for _ in range(count)]


async def test_history_equals_what_was_seen_live_from_any_commit(store):
    thread, live = counter(4).thread("t", store), []
    for _ in range(2):
        async with thread.stream() as changes:
            live += [change async for change in changes]
    for since in range(11):
        for limit in (None, 0, 1, 3):
            assert seen(await thread.history(since=since, limit=limit)) == seen(live[since:][:limit])


async def test_load_shows_the_thread_after_any_commit(store, autojump_clock):
    thread = build({"a": says("a", 1), "b": says("b", 2), "j": asks()}, ">a >b a>j b>j").thread("t", store)
    await finish(thread, {"text": "in"})
    snapshots = [await thread.load(at=seq) for seq in range(4)]
    assert [(s.seq, s.status, s.next, len(s.state.log), len(s.interrupts)) for s in snapshots] == [
        (0, "stopped", ("a", "b"), 0, 0),
        (1, "stopped", ("b",), 1, 0),
        (2, "paused", ("j",), 2, 1),
        (3, "done", (), 3, 0),
    ]
    assert snapshots[0].state == Log(text="in")
    assert snapshots[3] == await thread.load()


@pytest.mark.parametrize("bad", [-1, 4, "1", True, 1.0])
async def test_a_commit_that_does_not_exist_is_refused(bad, store):
    thread = counter(3).thread("t", store)
    await thread.run()
    for call in (lambda: thread.load(bad), lambda: thread.fork("u", at=bad)):
        with pytest.raises(ValueError, match="no seq"):
            await call()
    with pytest.raises(ValueError, match=r"since|no seq"):
        await thread.follow(since=bad).__aenter__()
    assert len(await store.threads()) == 1


async def test_an_update_between_runs_is_a_commit_that_a_paused_turn_then_sees(store):
    async def ask(state, ctx):
        await ctx.interrupt("ok")
        return {"log": [state.text], "text": "mine"}

    thread = chain(ask=ask).thread("t", store)
    paused = await thread.run({"n": 1})
    with pytest.raises(ag.ValidationError):
        await thread.update({"text": "lost", "n": "x"})
    change = await thread.update({"text": "edited", "n": 2}, node="editor")
    assert (change.seq, change.node, change.after.n) == (1, "editor", 3)
    assert seen(await thread.history()) == seen([change])
    assert (await thread.load()).status == "paused"
    assert (await thread.resume(answering(paused))).state.log == ["edited"]


@pytest.mark.parametrize("later", [False, True])
async def test_a_fork_at_a_pause_can_be_answered_differently(later, store):
    thread = chain(a=says("a"), b=asks()).thread("t", store)
    paused = await thread.run(metadata={"k": 1})
    if later:
        await thread.resume(answering(paused, "yes"))
    fork = await thread.fork("u", at=1)
    assert (fork.id, (await fork.info()).status, (await fork.info()).metadata) == ("u", "paused", {"k": 1})
    assert (await fork.resume(answering(paused, "no"))).state.log == ["a", "ok=no"]
    assert (await thread.resume(None if later else answering(paused, "yes"))).state.log == ["a", "ok=yes"]
    await thread.delete()
    assert [change.node for change in await fork.history()] == ["a", "b"]


async def test_a_fork_never_overwrites_a_thread(store):
    one, two = counter(1).thread("one", store), counter(2).thread("two", store)
    await one.run()
    await two.run()
    for id in ("one", "two"):
        with pytest.raises(ag.StoreError, match="exists already"):
            await one.fork(id)
    assert (await two.load()).state.n == 2


@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize("keep", [0, 1, 5])
async def test_prune_forgets_old_changes_and_keeps_the_work(keep, with_graph, store):
    thread = build({"a": says("a"), "b": says("b"), "c": asks(), "j": says("j")}, ">a a>b >c b>j c>j")
    thread = thread.thread("t", store)
    await thread.run()
    before, history = await thread.load(), await thread.history()
    await (thread if with_graph else store.thread("t")).prune(keep=keep)
    kept = history[max(0, 2 - keep) :]
    assert await thread.load() == before
    assert seen(await thread.history()) == seen(await (await thread.fork("u")).history()) == seen(kept)
    if keep < 2:
        with pytest.raises(ValueError, match="pruned"):
            await thread.load(at=0)
    assert (await finish(thread)).state.log == ["a", "ok=True", "b", "j"]


async def test_prune_frees_space(store, backend):
    thread = counter(50).thread("t", store)
    await thread.run()
    await thread.prune(keep=0)
    head = await backend.head("t")
    assert head.end - head.first <= 2


async def test_a_load_that_a_prune_overtakes_starts_again(store, backend):
    thread = counter(5).thread("t", store)
    await thread.run()

    async def prune_first(*args):
        del backend.read
        await thread.prune(keep=0)
        return await backend.read(*args)

    backend.read = prune_first
    assert (await thread.load()).state.n == 5


async def test_a_deleted_thread_is_gone_and_its_id_is_free(store):
    thread = chain(a=asks()).thread("t", store)
    old = await thread.run()
    await thread.delete()
    await thread.delete()
    assert await store.threads() == []
    await thread.run()
    with pytest.raises(ag.AnswerError):
        await thread.resume(answering(old))


async def test_a_follower_waits_for_the_thread_and_goes_on_across_runs(store, autojump_clock):
    thread = counter(2, seconds=1).thread("t", store)

    async def write():
        await thread.run()
        await trio.sleep(100)
        await thread.run()

    async with thread.follow() as changes, trio.open_nursery() as nursery:
        assert changes.state is None
        nursery.start_soon(write)
        found = []
        while len(found) < 5:
            with trio.move_on_after(0.3):
                found.append(await anext(changes))
    assert seen(found) == seen(await thread.history())
    assert [change async for change in changes] == []


async def test_a_follower_starts_from_now_or_after_since(store):
    thread = counter(3).thread("t", store)
    await thread.run()
    async with thread.follow() as now, thread.follow(since=1) as earlier:
        assert (now.state.n, earlier.state.n) == (3, 1)
        await thread.update({"n": 1})
        assert (await take(now, 1), await take(earlier, 3)) == ([4], [2, 3, 4])


async def test_a_follower_outlives_a_prune_unless_it_loses_changes(store):
    thread = counter(3).thread("t", store)
    await thread.run()
    async with thread.follow() as changes:
        await thread.prune(keep=0)
        await thread.run()
        assert await take(changes, 4) == [4, 5, 6, 7]
        await thread.run()
        await thread.prune(keep=0)
        with pytest.raises(ag.Lagged, match="pruned"):
            await anext(changes)


@pytest.mark.parametrize("made_anew", [False, True])
async def test_a_follower_learns_that_the_thread_was_deleted(made_anew, store):
    thread = counter(2).thread("t", store)
    await thread.run()
    async with thread.follow() as changes:
        await thread.delete()
        if made_anew:
            await counter(9).thread("t", store).run()
        with pytest.raises(ag.ThreadNotFound):
            await anext(changes)


async def test_a_follower_of_a_half_written_fork_waits_quietly(store, backend):
    lease = await backend.acquire("t", 10)
    await backend.append("t", lease, 0, b"the start of a fork", None)
    async with store.thread("t").follow() as changes, trio.open_nursery() as nursery:
        nursery.start_soon(anext, changes)
        with trio.fail_after(30):
            await wait_all_tasks_blocked()
        await backend.release("t", lease)
        await counter(1).thread("t", store).run()


async def test_threads_are_listed_by_status_graph_and_metadata(store):
    await counter(1).thread("a", store).run(metadata={"tenant": "x", "tags": ["p"]})
    await counter(1).thread("b", store).run(metadata={"tenant": "y"})
    await chain(a=asks()).thread("c", store).run(metadata={"tenant": "x"})
    await store.save({"n": 1}, metadata={"tenant": "x"})

    async def ids(**filters):
        return "".join(info.id for info in await store.threads(**filters))

    assert (await ids(), await ids(status="paused"), await ids(graph="counter")) == ("abc", "c", "ab")
    assert (await ids(metadata={"tenant": "x"}), await ids(metadata={"tags": ["p"]}, status="done")) == ("ac", "a")
    assert (await ids(metadata={"absent": None}), await ids(after="a", limit=1)) == ("", "b")
    with pytest.raises(ValueError, match="paused"):
        await ids(status="pasued")
    await counter(1).thread("c", store).run(discard=True)
    assert await ids(graph="counter") == "abc"


@dataclasses.dataclass
class Point:
    x: int


@ag.state
class Drawing(Log):
    at: Point | None = None


async def test_a_thread_reads_as_plain_data_with_no_graph(store, autojump_clock):
    async def late(state, ctx):
        await trio.sleep(1)
        await ctx.interrupt("late", Point(2))

    child = build({"late": late, "early": asks("early")}, ">late >early", Drawing)
    await chain(Drawing, a=says("a"), sub=child).thread("t", store).run({"at": Point(1)})
    snapshot = await store.thread("t").load()
    assert ag.thaw(snapshot.state) == {"log": ["a"], "n": 0, "text": "", "at": {"x": 1}}
    assert (snapshot.status, snapshot.next) == ("paused", ("sub",))
    assert [(q.name, q.payload) for q in snapshot.interrupts] == [("late", {"x": 2}), ("early", None)]
    assert [change.after for change in await store.thread("t").history()] == [snapshot.state]


async def test_a_bare_state_is_saved_found_and_loaded(store):
    state = Drawing(log=["a"], at=Point(1))
    refs = [await store.save(state, metadata={"k": 1}), await store.save({"pair": (1, 2)}, metadata={"k": 2})]
    assert (await store.saved(), await store.saved(metadata={"k": 2})) == (refs, refs[1:])
    assert await store.load(refs[0], Drawing) == state
    assert (await store.load(refs[0]))["at"] == {"x": 1}
    assert await store.load(refs[1]) == {"pair": (1, 2)}
    with pytest.raises(ag.MigrationError):
        await store.load(refs[1], Drawing)
    with pytest.raises(ag.ThreadNotFound, match="saved state"):
        await store.load("state-0", Drawing)


async def test_a_damaged_summary_is_listed_as_failed_and_hides_no_other_thread():
    async with open_backend("memory://") as backend, ag.open_store(backend) as store:
        for id in "ab":
            await counter(1).thread(id, store).run()
        lease = await backend.acquire("a", 10)
        await backend.append("a", lease, (await backend.head("a")).end, b"x", b"not a summary")
        damaged, whole = await store.threads()
    assert (damaged.id, damaged.status, whole.status) == ("a", "failed", "done")
    assert "damaged" in damaged.error


async def test_misuse_is_both_an_actorgraph_error_and_the_built_in_one(store):
    thread = counter(1).thread("t", store)
    await thread.run()
    for call, kind in [(thread.load(at=99), ValueError), (thread.run(max_stpes=1), TypeError)]:
        with pytest.raises(kind) as caught:
            await call
        assert isinstance(caught.value, ag.Error)
