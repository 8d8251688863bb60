"""`host.events(since=)` with an id that another host gave out."""

import pytest

import actorgraph as ag

APP = ag.Graph().add_node("step", lambda state: {"n": 1}).add_edge(ag.START, "step").compile()


@pytest.fixture
async def store():
    async with ag.open_store("memory://") as store:
        yield store


async def life(store, *, before=0, after=0, since=0, **options):
    """The events of one host, for a subscriber that comes between these numbers of runs."""
    async with ag.open_host(store, **options) as host:
        for number in range(before + after + 1):
            if number == before:
                events = host.events("t", since=since)
            if number < before + after:
                await (await host.start(APP, {}, thread="t")).wait()
    return [event async for event in events]


@pytest.mark.parametrize("restarts", [1, 2])
@pytest.mark.parametrize("before", [0, 1, 3])
async def test_an_id_from_before_a_restart_gives_a_gap_and_then_all_the_new_events(store, before, restarts):
    for _ in range(restarts):
        old = await life(store, after=2)
    gap, *new = await life(store, before=before, after=3 - before, since=old[9].id)
    assert (type(gap), gap.count, len(new), type(new[0])) == (ag.Gap, 0, 18, ag.RunStarted)
    assert gap.id < new[0].id and old[-1].id < new[0].id < new[-1].id == new[0].id + 17 < 2**53


async def test_the_gap_counts_the_events_that_this_host_has_dropped(store):
    await life(store, after=2)
    gap, *kept = await life(store, before=2, since=10, replay=4)
    assert (gap.count, gap.id, len(kept)) == (8, kept[0].id - 1, 4)


async def test_a_later_host_resumes_by_its_own_ids_and_from_zero_with_no_gap(store):
    await life(store, after=1)
    async with ag.open_host(store) as host:
        run = await host.start(APP, {}, thread="t")
        await run.wait()
        own = [event async for event in run.events(since=0)]
        everything, rest = host.events("t", since=0), host.events("t", since=own[2].id)
        with pytest.raises(ValueError, match="since"):
            host.events("t", since=-1)
    assert len(own) == 6 and [event async for event in everything] == own
    assert [event async for event in rest] == own[3:]
