import threading

import pytest
import trio

import actorgraph as ag
from tests.actors.building import Tally, chain, drain, forever, inbox, one, tick


async def test_keep_alive_holds_an_idle_run_for_messages(autojump_clock):
    async with inbox().start(keep_alive=True) as run:
        changes = run.subscribe()
        for payload in "ab":
            await trio.sleep(1000)
            await run.send("work", payload)
            assert (await run.wait()).state.items[-1] == payload
    assert [change.after.items for change in await drain(changes)] == [["a"], ["a", "b"]]


async def test_send_returns_once_accepted_and_leaving_waits_for_its_turn(autojump_clock):
    async with inbox(tick).start(keep_alive=True) as run:
        await run.send("work")
        assert (trio.current_time(), run.state.n) == (0, 0)
    assert run.state.n == 1


async def test_a_run_that_is_over_refuses_messages_and_names_the_remedy():
    async with chain(one).start() as run:
        await run.wait()
        with pytest.raises(ag.RunEnded, match="keep_alive=True"):
            await run.send("a")
    with pytest.raises(ag.RunEnded):
        await run.update({"n": 1})


async def test_a_bad_message_is_refused_and_the_run_goes_on():
    async with inbox(mailbox=1).start(keep_alive=True) as run:
        with pytest.raises(ag.RoutingError, match="Did you mean 'work'"):
            await run.send("wrok")
        with pytest.raises(ag.ValidationError, match="payload"):
            await run.send("work", threading.Lock())
        for update in ({"n": "3"}, {"n": 1, "nope": 1}, [("n", 1)]):
            with pytest.raises(ag.ValidationError) as caught:
                await run.update(update, node="me")
            assert caught.value.node == "me"
        await run.send("work", 1)
    assert run.state == Tally(items=[1])


async def test_a_payload_is_cut_loose_from_its_sender():
    payload = [1]
    async with inbox().start(keep_alive=True) as run:
        await run.send("work", payload)
        payload.append(2)
    assert run.state.items == [[1]]


@pytest.mark.parametrize(("options", "times"), [({"concurrency": 1}, [0, 0, 0, 1, 2]), ({}, [0, 0, 1, 1, 2])])
async def test_send_waits_while_the_mailbox_is_full(options, times, autojump_clock):
    accepted = []
    async with inbox(tick, mailbox=2, **options).start(keep_alive=True) as run:
        for _ in range(5):
            await run.send("work")
            accepted.append(trio.current_time())
    assert (accepted, run.state.n) == (times, 5)


async def test_cancelled_sends_take_no_room(autojump_clock):
    async with inbox(tick, mailbox=1).start(keep_alive=True) as run:
        for rounds in [0, 1, 2, 3] * 10:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run.send, "work")
                nursery.start_soon(run.send, "work")
                for _ in range(rounds):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            await run.wait()
        start = trio.current_time()
        await run.send("work")
        assert trio.current_time() == start
        await run.send("work")
        assert trio.current_time() == start + 1


async def test_a_sender_that_never_pauses_does_not_keep_the_block_from_ending(autojump_clock):
    accepted = []

    async def produce():
        with pytest.raises(ag.RunEnded):
            while True:
                accepted.append(await run.send("work"))

    with trio.fail_after(100):
        async with trio.open_nursery() as nursery, inbox(tick, mailbox=2, concurrency=1).start(keep_alive=True) as run:
            nursery.start_soon(produce)
            await trio.sleep(2.5)
    assert run.state.n == len(accepted) == 5


async def test_a_send_while_actors_are_stopping_is_refused(autojump_clock):
    class Slow(ag.Actor):
        async def receive(self, state, ctx):
            return None

        async def on_stop(self):
            await trio.sleep(2)

    graph = ag.Graph(Tally).add_node("a", one).add_node("b", Slow).add_node("idle", one, inbox=True)
    async with graph.add_edge(ag.START, "a").add_edge("a", "b").compile().start() as run:
        await trio.sleep(1)
        with pytest.raises(ag.RunEnded):
            await run.send("idle")
    assert (await run.wait()).status == "done"


@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_update_from_on_stop_is_refused(cancelled, autojump_clock):
    refused = []

    class Last(ag.Actor):
        async def receive(self, state, ctx):
            if cancelled:
                run.cancel()

        async def on_stop(self):
            with pytest.raises(ag.RunEnded) as caught:
                await run.update({"n": 1})
            refused.append(caught.value)

    async with chain(Last).start() as run:
        pass
    assert (len(refused), run.state.n) == (1, 0)


async def test_an_update_goes_through_reducers_and_later_turns_read_it(autojump_clock):
    async def read(state):
        return {"last": state.n}

    async with chain(tick, read).start() as run:
        change = await run.update({"n": 10}, node="operator")
        assert (change.node, change.seq, change.after) == ("operator", 1, run.state)
    assert run.state == Tally(n=11, last=11)


async def test_wait_never_gives_a_state_older_than_an_update_that_returned():
    async with inbox().start(keep_alive=True) as run, run.subscribe(buffer=1):
        await run.wait()
        for n in range(1, 5):
            await run.update({"n": 1})
            assert (await run.wait()).state.n == n


async def test_a_node_may_update_its_own_run():
    async def node(state):
        await run.update({"n": 5})

    async with chain(node).start() as run:
        pass
    assert run.state.n == 5


async def test_cancel_releases_a_waiting_sender(autojump_clock):
    async def cancel():
        await trio.sleep(1)
        run.cancel()

    async with inbox(forever, mailbox=1).start(keep_alive=True) as run, trio.open_nursery() as nursery:
        nursery.start_soon(cancel)
        await run.send("work")
        with pytest.raises(ag.RunEnded, match="was cancelled"):
            await run.send("work")
