import pytest
import trio

import actorgraph as ag
from tests.actors.building import Tally, drain, live_tasks


async def test_many_tasks_share_one_state_and_a_reader_sees_every_update(autojump_clock):
    seen = []

    async def read(changes):
        async for change in changes:
            seen.append(change.after.n)
            await trio.sleep(0.001)

    async with trio.open_nursery() as readers, ag.open_keeper(Tally()) as keeper:
        readers.start_soon(read, keeper.subscribe())
        async with trio.open_nursery() as writers:
            for _ in range(3000):
                writers.start_soon(keeper.update, {"n": 1})
    assert (keeper.state.n, seen) == (3000, list(range(1, 3001)))


async def test_a_mapping_takes_one_reducer_and_is_frozen_on_the_way_in():
    initial = {"a": {"x": 1}}
    async with ag.open_keeper(initial, reducer=ag.deep_merge) as keeper:
        initial["a"]["x"] = 9
        node, before, after = await keeper.update({"a": {"y": 2}}, node="who")
    assert (node, before, after) == ("who", {"a": {"x": 1}}, {"a": {"x": 1, "y": 2}})
    with pytest.raises(TypeError):
        keeper.state["a"]["x"] = 2


async def test_concurrent_updates_of_one_field_do_not_conflict():
    async with ag.open_keeper(Tally()) as keeper, trio.open_nursery() as nursery:
        changes = keeper.subscribe()
        for value in range(5):
            nursery.start_soon(keeper.update, {"last": value})
    assert sorted(change.after.last for change in await drain(changes)) == [0, 1, 2, 3, 4]


async def test_a_reducer_that_raises_refuses_that_update_alone():
    async with ag.open_keeper({"n": 8}, reducer=lambda old, new: old // new) as keeper:
        with pytest.raises(ag.ValidationError):
            await keeper.update({"n": 0})
        assert (await keeper.update({"n": 2})).seq == 1
    assert keeper.state == {"n": 4}


async def test_an_update_that_is_cancelled_beforehand_is_not_applied():
    async with ag.open_keeper(Tally()) as keeper:
        with trio.move_on_after(0):
            await keeper.update({"n": 1})
    assert keeper.state.n == 0


async def test_leaving_ends_subscriptions_and_refuses_updates():
    before = live_tasks()
    async with trio.open_nursery() as nursery, ag.open_keeper(Tally()) as keeper:
        nursery.start_soon(drain, keeper.subscribe())
    assert live_tasks() == before
    with pytest.raises(ag.RunEnded) as caught:
        await keeper.update({"n": 1})
    assert "keep_alive" not in str(caught.value)


async def test_an_exception_from_the_block_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with ag.open_keeper({}):
            raise KeyError
