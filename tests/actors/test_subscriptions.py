from collections.abc import Mapping
from itertools import pairwise

import pytest
import trio

import actorgraph as ag
from tests.actors.building import Tally, chain, drain, fan_out, inbox, keep, loop, one, tick


def seqs(changes):
    return [change.seq for change in changes]


async def test_every_subscriber_sees_the_same_order_from_the_start():
    async with fan_out(100).start({"n": 7}) as run:
        first, second = run.subscribe(), run.subscribe()
        assert first.state == Tally(n=7)
        seen = await drain(first)
        assert await drain(second) == seen
    assert seqs(seen) == list(range(1, 101))
    assert all(earlier.after is later.before for earlier, later in pairwise(seen))


@pytest.mark.parametrize("replay", [0, 1024])
async def test_a_late_subscription_starts_from_the_state_at_the_call(replay, autojump_clock):
    async with loop(4, tick).start(replay=replay) as run:
        await trio.sleep(2.5)
        late = run.subscribe()
        await trio.sleep(1)
        assert late.state.n == 2
        assert seqs(await drain(late)) == [3, 4]


@ag.state
class Inner:
    x: int = 0
    y: int = 0


@ag.state
class Outer:
    inner: Inner = ag.channel()
    facts: Mapping[str, int] = ag.field(reducer=ag.merge)
    n: int = 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fields": ["n"]}, [1]),
        ({"fields": "inner"}, [2, 3]),
        ({"fields": ["inner.y", "facts.k"]}, [3, 4]),
        ({"nodes": "q"}, [2, 4]),
        ({"nodes": ["q"], "fields": ["inner"]}, [2]),
    ],
)
async def test_fields_and_nodes_pick_changes(options, expected):
    updates = [{"n": 1}, {"inner": {"x": 1}}, {"inner": {"y": 1}}, {"facts": {"k": 1}}, {"n": 1}]
    async with ag.open_keeper(Outer()) as keeper:
        live = keeper.subscribe(**options)
        for node, update in zip("pqpqp", updates, strict=True):
            await keeper.update(update, node=node)
    assert seqs(await drain(live)) == expected
    assert seqs(await drain(keeper.subscribe(since=0, **options))) == expected


async def test_a_key_with_a_dot_can_be_watched():
    async with ag.open_keeper({}) as keeper:
        changes = keeper.subscribe(fields=["a.py"])
        await keeper.update({"a.py": 1})
        await keeper.update({"b.py": 1})
    assert seqs(await drain(changes)) == [1]


@pytest.mark.parametrize(
    ("options", "text"),
    [({"fields": ["itmes"]}, "Did you mean 'items'"), ({"overflow": "drop"}, "latest"), ({"buffer": 0}, "at least 1"),
     ({"since": 9}, "from 0 to 0"), ({"since": "0"}, "since must be")],
)  # fmt: skip
async def test_a_bad_option_is_refused_at_the_call(options, text):
    async with chain(one).start() as run:
        with pytest.raises(ValueError, match=text):
            run.subscribe(**options)
        assert run.statistics().subscribers == 0


async def test_a_client_that_comes_back_with_k_gets_exactly_the_rest(autojump_clock):
    async with loop(10, tick).start() as run:
        async with run.subscribe() as changes:
            last = [await anext(changes) for _ in range(3)][-1]
        await trio.sleep(3.5)
        again = run.subscribe(since=last.seq)
        assert again.state is last.after
        assert seqs(await drain(again)) == list(range(4, 11))
    assert await drain(run.subscribe(since=10)) == []


async def test_coming_back_too_late_is_an_error_not_a_hole():
    async with loop(10).start(replay=3) as run:
        await run.wait()
    assert seqs(await drain(run.subscribe(since=7))) == [8, 9, 10]
    with pytest.raises(ag.Lagged, match="replay="):
        run.subscribe(since=6)


async def test_a_subscriber_that_falls_behind_is_dropped_and_the_run_is_unaffected(autojump_clock):
    seen = []
    async with loop(100, tick).start() as run, run.subscribe(buffer=5) as changes:
        await anext(changes)
        assert ((await run.wait()).state.n, trio.current_time()) == (100, 100)
        with pytest.raises(ag.Lagged, match="more than 5"):
            async for change in changes:
                seen.append(change.seq)
    assert seen == [2, 3, 4, 5, 6]


async def staggered(state, ctx):
    await trio.sleep(ctx.input % 200 / 1000)
    return {"n": 1}


@pytest.mark.parametrize(("node", "pause"), [(keep, None), (keep, 0), (staggered, 0.001)])
async def test_a_subscriber_that_keeps_reading_gets_all_of_a_20_000_way_fan_out(node, pause, autojump_clock):
    count = 0
    async with fan_out(20_000, node).start() as run, run.subscribe() as changes:
        async for change in changes:
            count += 1
            assert change.seq == count
            if pause is not None:
                await trio.sleep(pause)
    assert count == 20_000


@pytest.mark.parametrize(("watch", "expected"), [("subscribe", 2000), ("events", 6002)])
async def test_a_reader_keeps_up_with_a_pipeline_whose_commits_trickle_in(watch, expected, autojump_clock):
    graph = ag.Graph(Tally).add_node("work", staggered, concurrency=50).add_node("next", one, join="each")
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("work", i) for i in range(1000)], ["work"])
    count = 0
    async with graph.add_edge("work", "next").compile().start() as run, getattr(run, watch)(buffer=8) as items:
        async for _ in items:
            count += 1
            await trio.sleep(0.1)
    assert count == expected


async def test_a_reader_that_only_yields_keeps_up_with_an_endless_source():
    count = 0
    async with loop(2000).start() as run, run.subscribe(buffer=4) as changes:
        async for _ in changes:
            count += 1
            for _ in range(10):
                await trio.lowlevel.checkpoint()
    assert count == 2000


async def test_a_reader_is_not_blamed_for_turns_that_hog_the_event_loop(autojump_clock):
    async def hog(state):
        autojump_clock.jump(1)

    graph = ag.Graph(Tally).add_node("work", one).add_node("hog", hog, join="each").add_edge("work", "hog")
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("work", i) for i in range(100)], ["work"])
    count = 0
    async with graph.compile().start() as run, run.subscribe(buffer=4) as changes:
        async for _ in changes:
            count += 1
            await trio.lowlevel.checkpoint()
    assert count == 200


@pytest.mark.parametrize("reads", [0, 1])
async def test_a_subscriber_that_stalls_in_a_fan_out_is_dropped(reads, autojump_clock):
    async with fan_out(3000).start() as run, run.subscribe() as changes:
        for _ in range(reads):
            await anext(changes)
        assert len((await run.wait()).state.items) == 3000
        await trio.sleep(60)
        with pytest.raises(ag.Lagged):
            await drain(changes)


async def test_a_stalled_subscriber_is_dropped_while_the_fan_out_goes_on(autojump_clock):
    async with fan_out(100, tick, concurrency=2).start() as run, run.subscribe(buffer=4) as changes:
        await anext(changes)
        await trio.sleep(20)
        assert run.statistics().subscribers == 0


async def test_block_makes_turns_wait_and_loses_nothing(autojump_clock):
    async with fan_out(50).start() as run, run.subscribe(buffer=3, overflow="block") as changes:
        await trio.sleep(100)
        assert len(run.state.items) == 3
        assert seqs(await drain(changes)) == list(range(1, 51))


async def test_a_blocking_subscriber_with_a_full_buffer_can_update_and_send(autojump_clock):
    with trio.fail_after(100):
        async with loop(10).start() as run, run.subscribe(buffer=1, overflow="block") as changes:
            await trio.sleep(1)
            await run.update({"last": "mine"})
            await run.send("step")
            assert [change.node for change in await drain(changes)][:3] == ["step", "outside", "step"]


async def test_a_blocking_subscriber_that_leaves_or_never_reads_frees_the_run(autojump_clock):
    with trio.fail_after(100):
        async with loop(50).start() as run:
            run.subscribe(buffer=2, overflow="block")
            async with run.subscribe(buffer=1, overflow="block"):
                await trio.sleep(1)
    assert run.state.n == 50


async def test_a_blocking_reader_in_another_task_outlasts_the_block(autojump_clock):
    seen = []

    async def read(changes):
        async with changes:
            async for change in changes:
                seen.append(change.seq)
                await trio.sleep(1)

    async with trio.open_nursery() as nursery, loop(50).start() as run:
        nursery.start_soon(read, run.subscribe(buffer=2, overflow="block"))
    assert seen == list(range(1, 51))


@pytest.mark.parametrize("buffer", [None, 3])
async def test_latest_merges_changes_and_keeps_the_chain(buffer, autojump_clock):
    seen = []
    async with loop(100, tick).start() as run, run.subscribe(overflow="latest", buffer=buffer) as changes:
        async for change in changes:
            seen.append(change)
            await trio.sleep(10.25)
    assert 5 < len(seen) < 20
    assert (seen[0].before.n, seen[-1].after.n, seen[-1].seq, seen[2].update) == (0, 100, 100, None)
    assert all(earlier.after is later.before for earlier, later in pairwise(seen))


async def test_a_subscriber_that_raises_or_leaves_harms_nobody(autojump_clock):
    async with loop(5, tick).start() as run:
        other = run.subscribe()
        with pytest.raises(KeyError):
            async with run.subscribe(buffer=1, overflow="block") as changes:
                await anext(changes)
                raise KeyError
        assert seqs(await drain(other)) == [1, 2, 3, 4, 5]


async def test_a_cancelled_read_loses_nothing(autojump_clock):
    seen = []
    async with loop(5, tick).start() as run, run.subscribe() as changes:
        while len(seen) < 5:
            with trio.move_on_after(0.25):
                seen.append(await anext(changes))
    assert seqs(seen) == [1, 2, 3, 4, 5]


async def test_a_subscription_is_safe_in_a_generator_that_another_task_closes():
    async def body():
        async with run.subscribe(since=0) as changes:
            async for change in changes:
                yield change.seq

    async with inbox().start(keep_alive=True) as run:
        await run.send("work")
        generator = body()
        with trio.CancelScope():
            assert await anext(generator) == 1
        async with trio.open_nursery() as nursery:
            nursery.start_soon(generator.aclose)
        assert run.statistics().subscribers == 0


async def test_an_unknown_option_is_refused_with_the_one_that_was_meant():
    async with loop(1).start() as run:
        with pytest.raises(ag.Error, match=r"no option 'feilds'.*fields"):
            run.subscribe(feilds=["n"])


async def test_two_tasks_may_share_the_changes_of_one_subscription(autojump_clock):
    got = []

    async def read(changes):
        async for change in changes:
            got.append(change.seq)

    async with loop(6, tick).start() as run, run.subscribe() as changes, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(read, changes)
    assert got == [1, 2, 3, 4, 5, 6]
