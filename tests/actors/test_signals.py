"""`run.signal` and `ctx.receive`, with no thread."""

import pytest
import trio

import actorgraph as ag
from tests.actors.support import alone, build, fails, failure, fan_out, writes


def receives(count=1, **options):
    async def node(state, ctx):
        return {"log": [await ctx.receive("note", **options) for _ in range(count)]}

    return node


async def test_signals_are_taken_once_and_in_order_whenever_they_came(autojump_clock):
    app = build({"wait": writes(5), "a": receives(2), "b": receives()}, "wait>a a>b").compile()
    async with app.start() as run:
        await run.signal("note", "early")
        await run.signal("other", "unread")
        assert (await run.wait()).status == "paused"
        await run.signal("note", "second")
        await run.signal("note", "third")
        result = await run.wait()
    assert (result.status, result.state.log, result.interrupts) == ("done", ["early", "second", "third"], ())


async def test_the_turn_that_has_waited_longest_gets_the_next_signal(autojump_clock):
    async def node(state, ctx):
        await ctx.once("delay", trio.sleep, ctx.input)
        return {"log": [f"{ctx.input}:{await ctx.receive('note')}"]}

    async with fan_out(node, [3, 1, 2]).compile().start() as run:
        for value in "abc":
            await run.wait()
            await run.signal("note", value)
    assert (await run.wait()).state.log == ["1:a", "2:b", "3:c"]


async def test_a_timeout_gives_the_default_and_0_does_not_wait(autojump_clock):
    result = await alone(receives(timeout=0, default="none")).run()
    assert (result.state.log, len(result.report.turns), trio.current_time()) == (["none"], 1, 0)
    result = await alone(receives(2, timeout=30, default="none")).run()
    assert (result.state.log, trio.current_time()) == (["none", "none"], 60)


async def test_a_signal_ends_a_timed_wait_and_a_signal_of_none_is_no_miss(autojump_clock):
    async def node(state, ctx):
        return {"items": [await ctx.receive("note", timeout=30, default="missed")]}

    async with alone(node).start() as run:
        await trio.sleep(10)
        await run.signal("note")
    assert ((await run.wait()).state.items, trio.current_time()) == ([None], 10)


async def test_a_retry_gets_the_same_signal_and_the_same_miss(autojump_clock):
    seen = []

    async def node(state, ctx):
        seen.append([await ctx.receive("note"), await ctx.receive("late", timeout=0, default="missed")])
        if len(seen) == 1:
            raise ValueError("once")

    async with alone(node, retry=ag.Retry(delay=5)).start() as run:
        await run.signal("note", "one")
        await trio.sleep(1)
        await run.signal("note", "two")
        await run.signal("late", "too late")
    assert seen == [["one", "missed"]] * 2


@pytest.mark.parametrize("nested", [False, True])
async def test_a_signal_goes_back_when_its_turn_loses_a_race(nested, autojump_clock):
    async def holds(state, ctx):
        await ctx.receive("note")
        await trio.sleep_forever()

    loser = build({"takes": receives(), "hangs": writes(100)}, "takes>hangs").compile() if nested else holds
    nodes = {"loser": loser, "winner": writes(5), "j": (receives(2), {"join": "first"})}
    async with build(nodes, "loser>j winner>j").compile().start() as run:
        await run.signal("note", "one")
        await run.signal("note", "two")
    assert (await run.wait()).state.log == ["one", "two"]


async def test_a_signal_that_goes_back_wakes_a_turn_that_waits_for_it(autojump_clock):
    async def holds(state, ctx):
        await ctx.receive("note")
        await trio.sleep_forever()

    nodes = {"loser": holds, "winner": writes(5), "j": (writes(), {"join": "first"}), "w": writes(1), "r": receives()}
    async with build(nodes, "loser>j winner>j w>r").compile().start() as run:
        await run.signal("note", "one")
        assert (await run.wait()).state.log == ["one"]


async def test_a_def_node_receives_a_frozen_copy(autojump_clock):
    def node(state, ctx):
        return {"items": [ctx.sync.receive("note")]}

    async with alone(node).start() as run:
        await run.signal("note", value := {"text": ["hi"]})
        value["text"].append("later")
    assert (await run.wait()).state.items == [{"text": ["hi"]}]


async def test_waiting_for_ever_where_nobody_can_signal_is_an_error():
    assert "nobody can signal this run" in str(await failure(alone(receives())))


async def test_a_bad_signal_is_refused_and_the_run_goes_on(monkeypatch):
    async with alone(receives()).start() as run:
        for name, kind in [(3, TypeError), ("", ValueError), ("a\nb", ValueError), ("x" * 257, ValueError)]:
            with pytest.raises(kind, match="signal"):
                await run.signal(name, 1)
        with pytest.raises(ag.ValidationError):
            await run.signal("note", object())
        await run.signal("note", "fine")
    assert (await run.wait()).state.log == ["fine"]
    with pytest.raises(ag.RunEnded):
        await run.signal("note", "late")


async def test_unread_signals_have_a_limit():
    async with alone(receives()).start() as run:
        for _ in range(10_000):
            await run.signal("misspelt")
        with pytest.raises(RuntimeError, match="10,000 unread signals"):
            await run.signal("misspelt")
        await run.signal("note", "one that is awaited still gets in")
    assert (await run.wait()).status == "done"


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("naps", [False, True])
async def test_a_signal_that_wakes_a_turn_which_no_longer_receives_stays_unread(nested, naps, autojump_clock):
    async def unless_closed(state, ctx):
        if not state.x:
            await ctx.receive("note")
        elif naps:
            await ctx.sleep("nap", 100)

    app = build({"a": unless_closed, "w": writes(1), "b": receives(timeout=50, default="lost")}, "w>b").compile()
    async with (alone(app) if nested else app).start() as run:
        await trio.sleep(2)
        await run.update({"x": 1})
        await run.signal("note", "one")
    assert (await run.wait()).state.log == ["one"]


async def test_a_subgraph_that_has_failed_takes_no_signal_while_its_handler_runs(autojump_clock):
    async def handler(state, error):
        await trio.sleep(10)

    child = build({"a": receives(), "b": fails(ValueError(), 1)}).compile()
    nodes = {"child": (child, {"on_error": handler}), "after": receives(timeout=0, default="lost")}
    async with build(nodes, "child>after").compile().start() as run:
        await trio.sleep(5)
        await run.signal("note", "one")
    assert (await run.wait()).state.log == ["one"]


async def test_a_race_in_a_retried_subgraph_gives_back_no_signal_of_a_turn_with_the_same_id(autojump_clock):
    delays, failures = [1, 3], [ValueError("once")]

    async def varies(state):
        await trio.sleep(delays.pop(0))

    async def flaky(state):
        await trio.sleep(5)
        if failures:
            raise failures.pop()

    nodes = {"p": varies, "q": writes(2), "takes": receives(), "flaky": flaky, "loser": writes(100)}
    nodes |= {"winner": writes(9), "j": (writes(), {"join": "first"})}
    child = build(nodes, "p>takes takes>flaky q>loser q>winner loser>j winner>j").compile()
    nodes = {"child": (child, {"retry": ag.Retry(delay=0)}), "after": receives(timeout=0, default="none")}
    async with build(nodes, "child>after").compile().start() as run:
        await run.signal("note", "one")
    assert (await run.wait()).state.log == ["one", "none"]


@pytest.mark.parametrize("rounds", range(4))
async def test_a_turn_that_is_woken_as_its_subgraph_starts_does_not_wait_for_its_siblings(rounds, autojump_clock):
    async def never_ends(state, ctx):
        await ctx.receive("first")
        await trio.sleep_forever()

    app = alone(build({"a": never_ends, "b": receives(), "j": (writes(), {"join": "first"})}, "a>j b>j").compile())
    for _ in range(10):  # trio shuffles its tasks.
        with trio.fail_after(1):
            async with app.start() as run:
                await run.wait()
                await run.signal("first")
                for _ in range(rounds):
                    await trio.lowlevel.checkpoint()
                await run.signal("note", "one")
        assert (await run.wait()).state.log == ["one"]
