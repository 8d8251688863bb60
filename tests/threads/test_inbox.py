"""What a thread's inbox stores: signals, queued input and keys."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import date
from itertools import count
from typing import Annotated

import pydantic
import pytest
import trio

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.host.desk import DESK, desk, log_of, until
from tests.host.support import killed_host
from tests.threads.support import Watched


@dataclass
class Unregistered:
    text: str


@pytest.fixture
async def host(store):
    async with ag.open_host(store) as host:
        yield host


async def stored_bytes(backend):
    heads = await backend.heads(None, 100)
    return repr([await backend.read(head.thread, head.first, 10_000) for head in heads if head.thread < " "])


async def queue(host, text, **options):
    return await host.start(DESK, {"log": [text]}, thread="t", on_busy="queue", **options)


# Signals.


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (("missing", "customer", 1), ag.ThreadNotFound, "no thread"),
        (("t", "", 1), ValueError, "cannot name a signal"),
        (("t", 5, 1), TypeError, "must be a str"),
        (("t", "customer", Unregistered("x")), ag.ValidationError, "Unregistered"),
        (("t", "customer", "x" * 10_000), ag.ValidationError, "the limit is 5,000"),
        (("t", "customer", 1, 7), TypeError, "key is a str"),
        (("t", "customer", 1, ""), ValueError, "1 to 512"),
    ],
    ids=["thread", "name", "type of name", "value", "size", "type of key", "key"],
)
async def test_a_bad_signal_is_refused_and_stores_nothing(backend, arguments, error, text):
    async with ag.open_store(backend, max_update_bytes=5_000) as store, ag.open_host(store) as host:
        await DESK.thread("t", store).run({})
        with pytest.raises(error, match=text):
            await host.signal(DESK, *arguments)
        with pytest.raises(ag.GraphError, match="belongs to"):
            await host.signal(desk("other"), "t", "customer", 1)
    assert [head.thread for head in await backend.heads(None, 10)] == ["t"]


async def test_a_signal_keeps_its_types_and_its_size_is_judged_by_its_sender(backend, store):
    async def receive(state, ctx):
        day, text = await ctx.receive("it")
        return {"seen": [day, len(text)]}

    app = ag.Graph().add_node("receive", receive).add_edge(ag.START, "receive").compile()
    await app.thread("t", store).run({})
    await store.thread("t").signal("it", (date(2030, 1, 2), "x" * 9_000))
    async with ag.open_store(backend, max_update_bytes=5_000) as strict:
        assert (await app.thread("t", strict).resume()).state["seen"] == [date(2030, 1, 2), 9_000]


async def test_a_full_inbox_refuses_all_but_the_signal_that_is_awaited(host, store, autojump_clock):
    await (await host.start(DESK, {"wanted": 1}, thread="t")).wait()
    for n in range(1000):
        await store.thread("t").signal("stray", n)
    with pytest.raises(ag.ThreadBusy, match="1,000 unread signals"):
        await host.signal(DESK, "t", "stray", 0, key="late")
    await host.signal(DESK, "t", "customer", "hello")
    assert (await host.wait(DESK, "t")).state.log == ["hello", "handled"]
    await host.signal(DESK, "t", "customer", "again", key="late")
    assert (await DESK.thread("t", store).run({})).state.log[-2:] == ["again", "handled"]


async def test_messages_that_come_before_during_and_after_a_pause_are_each_received_once(store_url):
    async with ag.open_store(store_url) as store, ag.open_host(store) as host, ag.open_host(store) as other:
        await DESK.thread("t", store).run({})
        await other.signal(DESK, "t", "customer", "before")
        run = await host.start(DESK, {"wanted": 4, "work": 0.05}, thread="t")
        await other.signal(DESK, "t", "customer", "running")
        assert (await run.wait()).status == "paused"
        await host.signal(DESK, "t", "customer", "paused")
        await store.thread("t").signal("customer", "with no host")
        assert await until(store, 6) == ["handled", "before", "running", "paused", "with no host", "handled"]


async def test_signals_from_two_processes_at_once_all_arrive_in_their_senders_order(store_url):
    async def send(name):
        async with ag.open_store(store._backend if store_url == "memory://" else store_url) as own:
            for n in range(4):
                await own.thread("t").signal("customer", f"{name}{n}", key=f"{name}{n}")
                await own.thread("t").signal("customer", "shared", key="shared")

    async with ag.open_store(store_url) as store, ag.open_host(store) as host, trio.open_nursery() as nursery:
        await host.recover(DESK)
        await host.start(DESK, {"wanted": 9}, thread="t")
        for name in "ab":
            nursery.start_soon(send, name)
        log = await until(store, 10)
    assert log.count("shared") == 1
    for name in "ab":
        assert [text for text in log if text[0] == name] == [f"{name}{n}" for n in range(4)]


async def test_the_inbox_is_trimmed_as_it_is_read(backend, host, autojump_clock):
    await host.start(DESK, {"wanted": 1, "work": 1}, thread="t")
    queued = await host.start(DESK, {"log": ["secret input"], "wanted": 0}, thread="t", on_busy="queue")
    await host.signal(DESK, "t", "customer", "secret signal")
    assert (await stored_bytes(backend)).count("secret") == 2
    await queued.wait()
    assert "secret" not in await stored_bytes(backend)


async def test_the_inbox_goes_with_the_thread_and_is_not_copied_by_a_fork(store_url):
    async with ag.open_store(store_url) as store:
        thread = DESK.thread("t", store)
        async with ag.open_host(store) as host:
            await (await host.start(DESK, {"ask": True}, thread="t", key="first")).wait()
            await host.signal(DESK, "t", "customer", "old", key="event")
            await queue(host, "old")
        fork = await thread.fork("fork")
        assert (await fork.run({"ask": False, "wanted": 1, "timeout": 0}, discard=True)).state.log[0] == "nothing"
        await fork.delete()
        await thread.delete()
        assert await store._backend.heads(None, 10) == []
        async with ag.open_host(store) as host:
            assert await host.recover(DESK) == []
            await host.start(DESK, {"wanted": 1}, thread="t", key="first")
            await host.signal(DESK, "t", "customer", "new", key="event")
            assert await until(store, 2) == ["new", "handled"]


async def test_a_thread_that_was_restored_without_its_inbox_gets_new_messages(backend, host, store, autojump_clock):
    for text in ("one", "two"):
        await host.start(DESK, {"wanted": 1}, thread="t", key=text)
        await host.signal(DESK, "t", "customer", text)
        await trio.sleep(5)
        for head in await backend.heads(None, 10):
            if head.thread != "t":
                await backend.delete(head.thread, await backend.acquire(head.thread, 1))
    assert await log_of(store) == ["one", "handled", "two", "handled"]


async def test_a_run_that_does_not_use_the_inbox_does_not_touch_it(backend, autojump_clock):
    class OnlyThreads:
        def __getattr__(self, name):
            async def call(id, *arguments):
                assert id == "t"
                return await getattr(backend, name)(id, *arguments)

            return call

    async with ag.open_store(OnlyThreads()) as store, ag.open_host(store) as host:
        (question,) = (await (await host.start(DESK, {"ask": True}, thread="t")).wait()).interrupts
        await trio.sleep(60)
        assert (await (await host.answer(DESK, "t", question.id, True)).wait()).status == "done"


# Queued input.


@pytest.mark.parametrize("ending", ["kill", "drain"])
async def test_queued_input_runs_once_and_in_order_after_a_restart(backend, store, ending, autojump_clock):
    async with killed_host(backend) if ending == "kill" else ag.open_host(store, drain=1) as first:
        await first.start(DESK, {"work": 5}, thread="t", deps="first")
        runs = [await queue(first, text, deps="first", metadata={"from": text}) for text in "ab"]
    with pytest.raises(ag.RunEnded, match="waits in its inbox"):
        await runs[0].wait()
    async with ag.open_host(store) as one, ag.open_host(store) as two:
        for host in (one, two):
            await host.recover(DESK, deps="later")
        await trio.sleep(60)
    assert await log_of(store) == ["handled by later", "a", "handled by later", "b", "handled by later"]
    assert (await store.thread("t").info()).metadata == {"from": "b"}


async def test_recovered_input_keeps_its_run_id_and_its_limits(store, autojump_clock):
    async def spin(state):
        await trio.sleep(5)

    graph = ag.Graph().add_node("spin", spin).add_edge(ag.START, "spin")
    app = graph.add_conditional_edges("spin", lambda s: "spin" if s["loop"] else ag.END, ["spin", ag.END]).compile()
    async with ag.open_host(store, drain=0) as host:
        await host.start(app, {"loop": False}, thread="t")
        queued = await host.start(app, {"loop": True}, thread="t", on_busy="queue", max_steps=3)
    async with ag.open_host(store) as host:
        _, adopted = await host.recover(app)
        assert adopted.id == queued.id
        with pytest.raises(ag.StepLimitError, match="3"):
            await adopted.wait()


async def test_input_runs_in_the_host_that_queued_it_and_in_one_order(store, autojump_clock):
    async with ag.open_host(store) as one, ag.open_host(store) as two:
        for host in (one, two):
            await host.recover(DESK, deps="recovery")
        await one.start(DESK, {"work": 30}, thread="t")
        runs = [await queue(host, text, deps=text) for host, text in ((two, "a"), (one, "b"), (two, "c"))]
        await runs[-1].wait()
    assert await log_of(store) == ["handled", *(line for text in "abc" for line in (text, f"handled by {text}"))]


async def test_input_that_is_queued_all_at_once_all_runs(store_url):
    async with ag.open_store(store_url) as store, ag.open_host(store) as host:
        async with trio.open_nursery() as nursery:
            for n in range(20):
                nursery.start_soon(queue, host, str(n))
        log = (await host.wait(DESK, "t")).state.log
    assert (sorted(map(int, log[::2])), log[1::2]) == (list(range(20)), ["handled"] * 20)


async def test_waiting_for_a_thread_includes_its_first_input_while_that_is_queued(autojump_clock):
    async with open_backend("memory://") as backend, ag.open_store(backend) as store, ag.open_host(store) as host:
        await backend.acquire("t", 5)  # by a process that died before its first write
        await queue(host, "first")
        assert (await host.wait(DESK, "t")).state.log == ["first", "handled"]


async def test_a_host_that_does_not_recover_runs_the_input_that_was_left_before_its_own(store, autojump_clock):
    async with ag.open_host(store) as host:
        (question,) = (await (await host.start(DESK, {"ask": True}, thread="t")).wait()).interrupts
        await queue(host, "left")
    await DESK.thread("t", store).resume({question.id: True})
    async with ag.open_host(store) as host:
        result = await (await queue(host, "new", deps="bob")).wait()
    assert result.state.log == ["handled", "left", "handled by bob", "new", "handled by bob"]


async def test_queued_input_waits_behind_a_sleep(host, store, autojump_clock):
    await host.start(DESK, {"sleep": 100}, thread="t")
    queued = await host.start(DESK, {"log": ["next"], "sleep": 0}, thread="t", on_busy="queue")
    assert ((await queued.wait()).state.log, round(trio.current_time())) == (["handled", "next", "handled"], 100)


@pytest.mark.parametrize("how", ["run.cancel", "host.cancel", "on_busy", "failure", "elsewhere"])
async def test_input_that_was_withdrawn_or_dropped_does_not_come_back(store, how, autojump_clock):
    async with ag.open_host(store) as host, ag.open_host(store) as other:
        await host.start(DESK, {"work": 5, "fail": how == "failure"}, thread="t")
        queued = await queue(other if how == "elsewhere" else host, "unwanted")
        if how == "run.cancel":
            queued.cancel()
        elif how == "on_busy":
            await host.start(DESK, {}, thread="t", on_busy="cancel")
        elif how != "failure":
            await host.cancel(DESK, "t")
        with pytest.raises((ag.RunEnded, ag.ThreadUnfinished)):
            await queued.wait()
    await DESK.thread("t", store).cancel()
    async with ag.open_host(store) as host:
        assert await host.recover(DESK) == []
    assert "unwanted" not in await log_of(store)


async def test_the_limit_on_a_queue_counts_every_host(store, autojump_clock):
    await DESK.thread("t", store).run({"ask": True})
    async with ag.open_host(store, drain=0) as one, ag.open_host(store, drain=0) as two:
        for n in range(1000):
            await queue(one, str(n))
        with pytest.raises(ag.ThreadBusy, match="1000 runs are queued"):
            await queue(two, "one too many")


async def test_a_request_that_the_inbox_cannot_hold_is_queued_in_memory_in_its_place(backend, autojump_clock):
    big = {"about": "x" * 9_000}
    async with ag.open_store(backend, max_update_bytes=5_000) as store, ag.open_host(store) as host:
        await host.start(DESK, {"work": 5}, thread="t")
        runs = [await queue(host, "a"), await queue(host, "b", metadata=big), await queue(host, "c")]
        with pytest.raises(ag.ValidationError, match="the limit is 5,000"):
            await queue(host, "d", metadata=big, key="event")
        assert (await runs[-1].wait()).state.log[1::2] == ["a", "b", "c"]


async def test_input_that_can_be_stored_only_once_it_is_converted_outlasts_a_restart(store, autojump_clock):
    class Sender(pydantic.BaseModel):
        name: Annotated[str, pydantic.BeforeValidator(lambda given: getattr(given, "text", given))]

    @ag.state
    class Mail:
        sender: Sender | None = None

    async def slow(state):
        await trio.sleep(5)

    app = ag.Graph(Mail).add_node("slow", slow).add_edge(ag.START, "slow").compile()
    async with ag.open_host(store, drain=0) as host:
        await host.start(app, {}, thread="t")
        await host.start(app, {"sender": {"name": Unregistered("ann")}}, thread="t", on_busy="queue")
    async with ag.open_host(store) as host:
        await host.recover(app)
        assert (await host.wait(app, "t")).state.sender == Sender(name="ann")


async def test_queued_input_outlasts_an_outage_of_the_store(backend, store, autojump_clock):
    (question,) = (await DESK.thread("t", store).run({"ask": True})).interrupts
    async with ag.open_store(watched := Watched(backend)) as own, ag.open_host(own) as host:
        queued = await queue(host, "next")
        watched.dies_at = 0
        await DESK.thread("t", store).resume({question.id: True})
        await trio.sleep(60)
        await watched.revive()
        assert (await queued.wait()).state.log == ["handled", "next", "handled"]


async def test_a_host_that_was_cut_off_does_not_run_what_another_has_run(backend, host, store, autojump_clock):
    (question,) = (await DESK.thread("t", store).run({"ask": True})).interrupts
    async with ag.open_store(watched := Watched(backend)) as own, ag.open_host(own) as silent:
        queued = await queue(silent, "next")
        watched.dies_at = 0
        await host.recover(DESK)
        await host.answer(DESK, "t", question.id, True)
        await trio.sleep(60)
        watched.dies_at = None
        with pytest.raises(ag.RunEnded, match="another has started"):
            await queued.wait()
    assert await log_of(store) == ["handled", "next", "handled"]


# Keys.


@pytest.mark.parametrize("on_busy", ["reject", "queue", "cancel"])
async def test_a_key_that_is_posted_again_gives_the_first_run(host, store, on_busy, autojump_clock):
    async def post(host, text="a", key="event"):
        return await host.start(DESK, {"log": [text], "work": 5}, thread="t", on_busy=on_busy, key=key)

    first = await post(host)
    assert await post(host, "changed") is first
    async with ag.open_host(store) as other:
        during = await post(other)
        assert (await during.wait()).state == (await first.wait()).state
        await (await post(host, "b", "next event")).wait()
        after = await post(other)
        result = await after.wait()
    assert (during.id, after.id, after.queued, after.thread_id) == (first.id, first.id, False, "t")
    assert (result.status, result.state.log) == ("done", ["a", "handled"])
    assert await log_of(store) == ["a", "handled", "b", "handled"]
    with pytest.raises(RuntimeError, match="through the host"):
        await after.update({})


@pytest.mark.parametrize("on_busy", ["reject", "queue", "cancel"])
async def test_a_key_that_is_posted_to_two_hosts_at_once_has_one_effect(store_url, on_busy):
    async def post(host):
        while True:
            with suppress(ag.ThreadBusy):
                return ids.append((await host.start(DESK, {"log": ["a"]}, thread="t", on_busy=on_busy, key="event")).id)

    ids = []
    async with ag.open_store(store_url) as store:
        async with ag.open_host(store) as one, ag.open_host(store) as two:
            async with trio.open_nursery() as nursery:
                for host in (one, two) * 3:
                    nursery.start_soon(post, host)
            await until(store, 2)
        assert (len(set(ids)), await log_of(store)) == (1, ["a", "handled"])


async def test_a_repeated_key_tells_of_a_first_run_that_is_queued_paused_failed_or_withdrawn(
    host, store, autojump_clock
):
    async def post(host, key, **input):
        return await host.start(DESK, input, thread="t", on_busy="queue", key=key)

    async with ag.open_host(store) as other:
        paused = await (await post(host, "asks", ask=True)).wait()
        assert (await (await post(other, "asks")).wait()).interrupts == paused.interrupts
        (await post(host, "withdrawn")).cancel()
        await post(host, "fails", fail=True)
        failing = await post(other, "fails")
        assert failing.queued
        await host.answer(DESK, "t", paused.interrupts[0].id, True)
        with pytest.raises(ag.RunError, match="down"):
            await failing.wait()
        with pytest.raises(ag.RunEnded, match="withdrawn"):
            await (await post(other, "withdrawn")).wait()


@pytest.mark.parametrize("recovers", [True, False])
async def test_a_repeated_key_follows_its_run_through_a_takeover(backend, host, recovers, autojump_clock):
    async with killed_host(backend) as first:
        await first.start(DESK, {"work": 5}, thread="t", key="event")
    if recovers:
        await host.recover(DESK)
    run = await host.start(DESK, {"work": 5}, thread="t", key="event")
    with nullcontext() if recovers else pytest.raises(ag.RunEnded, match="has stopped"):
        assert (await run.wait()).state.log == ["handled"]


async def test_a_start_that_is_refused_does_not_use_its_key_up(host, store, autojump_clock):
    first = await host.start(DESK, {"work": 5}, thread="t")
    with pytest.raises(ag.ThreadBusy):
        await host.start(DESK, {"log": ["a"]}, thread="t", key="event")
    await first.wait()
    with pytest.raises(ag.ValidationError):
        await host.start(DESK, {"lgo": ["a"]}, thread="t", key="event")
    await (await host.start(DESK, {"log": ["a"]}, thread="t", key="event")).wait()
    assert await log_of(store) == ["handled", "a", "handled"]


@pytest.mark.parametrize("tenths", range(0, 30, 4))
async def test_a_keyed_start_that_is_cancelled_and_repeated_has_one_effect(backend, store, tenths, autojump_clock):
    slow = Watched(backend)
    slow.delay = 1
    async with ag.open_store(slow) as own, ag.open_host(own) as host:
        with trio.move_on_after(tenths / 10):
            await queue(host, "a", key="event")
        await (await queue(host, "a", key="event")).wait()
    assert await log_of(store) == ["a", "handled"]


async def test_signals_and_starts_share_their_keys(host, store, autojump_clock):
    await host.start(DESK, {"wanted": 1}, thread="t", key="one")
    await host.signal(DESK, "t", "customer", "repeat", key="one")
    await host.signal(DESK, "t", "customer", "hello", key="two")
    with pytest.raises(ag.RunEnded, match="came with a signal"):
        await (await queue(host, "repeat", key="two")).wait()
    await trio.sleep(60)
    assert await log_of(store) == ["hello", "handled"]


async def test_the_last_thousand_keys_are_remembered(host, store, autojump_clock):
    async def post(n):
        await (await host.start(DESK, {"log": ["a"]}, thread="t", key=str(n))).started()
        return (await host.wait(DESK, "t")).seq

    await DESK.thread("t", store).run({})
    for n in range(1090):
        await store.thread("t").signal("customer", key=str(n)) if n < 990 else await post(n)
    seq = (await store.thread("t").load()).seq
    await host.start(DESK, {}, thread="t", key="90")
    assert await post(1089) == seq
    assert await post(0) > seq


@pytest.mark.parametrize("options", [{"input": {}}, {"input": ag.Resume(), "thread": "t"}], ids=["unnamed", "resume"])
async def test_a_key_needs_new_input_and_a_named_thread(host, options):
    with pytest.raises(ValueError, match="named thread"):
        await host.start(DESK, key="event", **options)


# A crash at every call to the store.


@pytest.mark.parametrize("takes_effect", [False, True])
async def test_each_message_takes_effect_once_wherever_its_process_dies(backend, store, takes_effect, autojump_clock):
    async def send_all(host):
        await host.start(DESK, {"log": ["first"], "wanted": 2, "sleep": 1}, thread="t", key="1")
        await host.signal(DESK, "t", "customer", "a", key="2")
        await host.start(DESK, {"log": ["second"], "wanted": 0}, thread="t", on_busy="queue", key="3")
        await trio.sleep(2)
        await host.signal(DESK, "t", "customer", "b", key="4")
        await trio.sleep(3)

    for dies_at in count(1):
        doomed = Watched(backend)
        doomed.dies_at, doomed.takes_effect = dies_at, takes_effect
        async with ag.open_store(doomed, lease=1) as own, ag.open_host(own, drain=0) as host:
            with suppress(ag.StoreError):
                await send_all(host)
        autojump_clock.jump(6)
        async with ag.open_host(store) as host:
            await host.recover(DESK)
            await send_all(host)
        assert await log_of(store) == ["first", "a", "b", "handled", "second", "handled"], dies_at
        await store.thread("t").delete()
        if doomed.calls < dies_at:
            break
    assert dies_at > 100
