import json
import tracemalloc

import pytest
import trio

import actorgraph as ag
from tests.actors.building import boom, chain, drain, loop, one


def talker(count):
    async def talk(state, ctx):
        for index in range(count):
            await ctx.emit(index, kind="token")
        return {"n": 1}

    return talk


async def test_events_tell_the_life_of_a_run_in_order():
    async with chain(talker(2)).start() as run:
        events = await drain(run.events())
    kinds = [ag.RunStarted, ag.TurnStarted, ag.Emitted, ag.Emitted, ag.Change, ag.TurnFinished, ag.RunFinished]
    assert [type(event) for event in events] == kinds
    assert [event.id for event in events] == [1, 2, 3, 4, 5, 6, 7]
    assert {(event.node, event.path, event.attempt) for event in events[1:-1]} == {("a", (), 1)}
    assert (events[0].run_id, events[-1].status) == (run.id, "done")
    data = json.loads(json.dumps([event.to_json() for event in events]))
    assert (data[3]["type"], data[3]["kind"], data[3]["data"]) == ("emitted", "token", 1)
    assert data[4]["patch"] == [{"op": "replace", "path": "/n", "value": 1}]


async def test_a_failure_is_announced_before_iteration_raises_it():
    seen = []
    with pytest.raises(ag.NodeError):
        async with chain(boom).start() as run, run.events() as events:
            async for event in events:
                seen.append(event)
    assert [(event.status, "boom" in event.error) for event in seen[-2:]] == [("failed", True)] * 2


async def test_what_is_emitted_cannot_change_afterwards():
    async def node(state, ctx):
        data = [1]
        await ctx.emit(data)
        data.append(2)

    async with chain(node).start() as run:
        assert [e.data for e in await drain(run.events()) if isinstance(e, ag.Emitted)] == [[1]]


async def test_a_subscription_to_changes_gets_no_other_event():
    async with chain(talker(5)).start() as run:
        assert [type(item) for item in await drain(run.subscribe(buffer=1))] == [ag.Change]


async def test_nodes_picks_the_events_of_those_nodes_and_of_the_run():
    async with chain(one, talker(1)).start() as run:
        assert [event.node for event in await drain(run.events(nodes=["b"]))] == [None, "b", "b", "b", "b", None]


async def test_since_goes_on_after_an_event_id_with_a_gap_for_what_is_gone():
    async with chain(talker(15)).start(replay=5) as run:
        await run.wait()
    assert [event.id for event in await drain(run.events(since=17))] == [18, 19, 20]
    gap, *rest = await drain(run.events(since=3))
    assert (type(gap), gap.count, gap.id, [event.id for event in rest]) == (ag.Gap, 12, 15, [16, 17, 18, 19, 20])


async def test_latest_puts_a_gap_in_place_of_the_events_it_drops():
    async with loop(3, talker(20)).start() as run:
        events = run.events(overflow="latest", buffer=4)
        await run.wait()
        seen = await drain(events)
    changes = [event for event in seen if isinstance(event, ag.Change)]
    assert (changes[0].before.n, changes[-1].after.n) == (0, 3)
    others = sum(event.count if isinstance(event, ag.Gap) else 1 for event in seen if event not in changes)
    assert others == seen[-1].id - 3
    assert [event.id for event in seen] == sorted({event.id for event in seen})


async def test_a_reader_gets_every_token_under_the_default_policy():
    async with chain(talker(5000)).start() as run:
        assert [e.data for e in await drain(run.events(buffer=8)) if isinstance(e, ag.Emitted)] == list(range(5000))


@pytest.mark.parametrize("overflow", ["error", "block", "latest"])
async def test_memory_stays_bounded_when_the_consumer_of_40_000_events_stalls(overflow, autojump_clock):
    async def flood(state, ctx):
        for index in range(40_000):
            await ctx.emit(f"{index:10000}")

    tracemalloc.start()
    try:
        async with chain(flood).start() as run, run.events(overflow=overflow) as events:
            await anext(events)
            await trio.sleep(1000)
            peak = tracemalloc.get_traced_memory()[1]
            assert run.statistics().running == (overflow == "block")
            run.cancel()
    finally:
        tracemalloc.stop()
    assert peak < 30_000_000
