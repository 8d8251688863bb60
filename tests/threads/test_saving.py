"""When commits are saved, and how much is written and read."""

import json

import pytest
import trio

import actorgraph as ag
from actorgraph._journal import records
from tests.threads.support import Log, asks, build, chain, counter, says, seen


def kilobyte(state):
    return {"log": [f"{state.n:1000}"]}


def commits_in(written):
    return [count for record in written if (count := record.count(b'"effect"'))]


def fan_out(node, width, **options):
    graph = ag.Graph(Log)
    graph.add_node("work", node, **options)
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("work", i) for i in range(width)], ["work"])
    return graph.compile()


async def test_a_commit_is_stored_before_anyone_sees_it_or_a_turn_follows(store, backend, autojump_clock):
    backend.delay = 1

    def stored(state):
        assert sum(commits_in(backend.written)) == state.n
        return {}

    async with counter(5, stored).thread("t", store).stream() as changes:
        async for change in changes:
            assert sum(commits_in(backend.written)) >= change.seq
    assert changes.result.state.n == 5


async def test_concurrent_commits_share_a_write(store, backend, autojump_clock):
    backend.delay = 1
    await fan_out(says("x"), 100).thread("t", store).run()
    assert sum(commits_in(backend.written)) == 100
    assert len(commits_in(backend.written)) <= 2


@pytest.mark.parametrize("given_to", ["thread", "run"])
async def test_every_five_commits_saves_after_five_ten_and_at_the_end(given_to, store, backend):
    save = {given_to: {"save": ag.Every(commits=5)}}
    await counter(12).thread("t", store, **save.get("thread", {})).run(**save.get("run", {}))
    assert commits_in(backend.written) == [5, 5, 2]


async def test_a_slow_store_keeps_the_backlog_bounded(store, backend, autojump_clock):
    backend.delay, backlog = 3, []

    def measure(state):
        backlog.append(state.n - sum(commits_in(backend.written)))
        return {}

    await counter(50, measure).thread("t", store, save=ag.Every(commits=5)).run()
    assert max(backlog) == 4


async def test_every_few_seconds_saves_even_while_nothing_commits(store, autojump_clock):
    thread = chain(a=says("a"), b=says("b", 100)).thread("t", store, save=ag.Every(seconds=5))
    async with thread.start() as run:
        await trio.sleep(4)
        assert (run.state.log, (await thread.load()).seq) == (["a"], 0)
        await trio.sleep(2)
        assert (await thread.load()).seq == 1


@pytest.mark.parametrize("end", ["paused", "failed", "stopped"])
async def test_every_still_saves_when_the_run_ends_early(end, store, autojump_clock):
    async def fail(state):
        raise ValueError

    last = {"paused": asks(), "failed": fail, "stopped": says("b", 9)}[end]
    thread = chain(a=says("a"), b=last).thread("t", store, save=ag.Every(commits=100))
    with trio.move_on_after(1):
        try:
            await thread.run()
        except ag.NodeError:
            assert end == "failed"
    snapshot = await thread.load()
    assert (snapshot.status, snapshot.seq) == (end, 1)


@pytest.mark.parametrize("options", [{}, {"commits": 0}, {"commits": 1.5}, {"seconds": 0}, {"seconds": "1"}])
def test_a_senseless_policy_is_refused(options):
    with pytest.raises(ValueError, match="needs commits"):
        ag.Every(**options)


async def test_storage_is_linear(store, backend):
    await counter(400, kilobyte).thread("t", store).run()
    assert backend.bytes_written < 2_000_000


async def test_a_load_after_100_000_commits_reads_in_proportion_to_the_state(store, backend):
    thread = counter(100_000).thread("t", store, save=ag.Every(commits=10))
    await thread.run(max_steps=100_000)
    assert len(backend.written) > 10_000
    assert (await thread.load()).state.n == 100_000
    assert backend.records_read < 40
    assert backend.bytes_read < 40_000


async def test_many_short_runs_also_earn_a_snapshot(store, backend):
    thread = counter(1, lambda state: {"text": f"{state.n:1000}"}).thread("t", store)
    for _ in range(100):
        await thread.run()
    backend.bytes_read = 0
    await thread.load()
    assert backend.bytes_read < 40_000 < backend.bytes_written / 3


@pytest.mark.parametrize("concurrency", [1, 4])
async def test_a_subgraph_call_does_not_store_the_parents_state_again(concurrency, store, backend, autojump_clock):
    backend.delay = 1
    input = {"log": [f"{i:1000}" for i in range(100)], "text": "x" * 100_000}
    await fan_out(chain(x=says("x", 1), y=says("y")), 30, concurrency=concurrency).thread("t", store).run(input)
    entered = [line for record in backend.written for line in record.split(b"\n") if b'"entered"' in line]
    assert len(entered) == 30
    assert backend.bytes_written < 300_000


async def test_a_subgraph_keeps_its_own_snapshot_of_a_parent_that_moved_on(store, backend, autojump_clock):
    async def remember(state, ctx):
        return {"n": await ctx.interrupt("what I saw", list(state.log))}

    backend.delay = 1
    nodes = {"a": says("a"), "b": says("b", 0.5), "sub": chain(x=remember)}
    thread = build(nodes, ">a >b a>sub").thread("t", store)
    (question,) = (await thread.run({"log": ["p", "q"]})).interrupts
    assert question.payload == ["p", "q", "a"]
    (line,) = [line for record in backend.written for line in record.split(b"\n") if b'"entered"' in line]
    assert json.loads(line[line.index(b'{"entered"') :])["edits"]
    assert (await thread.resume({question.id: 1})).status == "done"


async def test_snapshots_and_big_updates_span_records(store, backend, monkeypatch):
    monkeypatch.setattr(records, "RECORD_BYTES", 700)
    thread = counter(300, kilobyte).thread("t", store)
    async with thread.stream() as changes:
        live = [change async for change in changes]
    assert max(map(len, backend.written)) < 710
    assert (await thread.load()).state == live[-1].after
    assert (await (await thread.fork("u", at=200)).load()).state == live[199].after
    assert seen(await thread.history(since=290)) == seen(live[290:])


async def test_the_default_limit_is_64_mib(store):
    thread = chain(a=says("a")).thread("t", store)
    with pytest.raises(ag.ValidationError, match=r"67,108,864.*max_update_bytes"):
        await thread.run({"text": "x" * 2**26})


def big_thread(store):
    """Its one commit is big enough that the snapshot after it, and a load, are each worked on in an OS thread."""

    async def write(state):
        return {"log": [f"{n:40}" for n in range(20_000)]}

    return chain(write=write).thread("t", store)


async def test_big_saves_and_loads_go_on_while_the_users_calls_hold_every_os_thread(store, autojump_clock):
    limiter = trio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    thread, stuck = big_thread(store), []

    async def give_up():
        await trio.sleep(3600)
        stuck.append(True)
        limiter.release_on_behalf_of("the user")

    limiter.acquire_on_behalf_of_nowait("the user")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(give_up)
        await thread.run()
        assert len((await thread.load()).state.log) == 20_000
        nursery.cancel_scope.cancel()
    assert not stuck


async def test_big_saves_and_loads_do_not_let_a_mock_clock_jump_to_a_timeout(store, autojump_clock):
    thread = big_thread(store)
    with trio.fail_after(1):
        await thread.run()
        await thread.load()
        await thread.history()
