"""`on_cancel`: what a turn keeps when its run is cancelled."""

import threading

import pytest
import trio

import actorgraph as ag
from tests.actors.support import Log, alone, build, hangs, writes


async def speaks(state, ctx):
    for word in ("one", "two", "three"):
        await ctx.emit(word, kind="token")
        await trio.sleep(10)
    return {"log": ["one two three"]}


def keep_words(state, emitted):
    return {"log": [" ".join(event.data for event in emitted)]}


async def cancelled_at(seconds, app):
    async with app.start() as run:
        await trio.sleep(seconds)
        run.cancel()
        return await run.wait()


@pytest.mark.parametrize("isolation", ["shared", "branch"])
@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_the_update_is_committed_and_no_edge_is_followed(depth, isolation, autojump_clock):
    app = build({"a": (speaks, {"on_cancel": keep_words}), "b": writes(x=1)}, "a>b").compile()
    for _ in range(depth):
        app = build({"a": app, "b": writes(x=1), "side": hangs}, "a>b", isolation=isolation).compile()
    result = await cancelled_at(15, app)
    assert (result.status, result.state.log, result.state.x) == ("cancelled", ["one two"], 0)
    assert {turn.status for turn in result.report.turns} == {"cancelled"}


async def test_observers_get_the_change_and_leaving_a_stream_counts(autojump_clock):
    commits = []

    class Audit(ag.Middleware):
        def on_commit(self, run, change):
            commits.append((change.node, change.update))

    app = build({"a": (speaks, {"on_cancel": keep_words}), "tick": writes(5, x=1)}).compile(middleware=[Audit()])
    async with app.stream() as changes:
        await anext(changes)
    assert (changes.result.state.log, commits[-1]) == (["one"], ("a", {"log": ["one"]}))


async def test_a_subgraph_nodes_own_handler_gets_what_its_nodes_emitted(autojump_clock):
    async def handler(state, emitted):
        await trio.sleep(1)
        return {"log": [f"{event.path[0]}/{event.node}:{event.data}" for event in emitted]}

    result = await cancelled_at(15, build({"outer": (alone(speaks), {"on_cancel": handler})}).compile())
    assert result.state.log == ["outer/n:one", "outer/n:two"]


async def test_output_sees_the_kept_update_and_the_childs_other_writes_do_not_go_back(autojump_clock):
    child = build({"a": writes(x=1), "b": (speaks, {"on_cancel": keep_words})}, "a>b").compile()
    assert (await cancelled_at(5, alone(child))).state == Log(log=["one"])
    converted = alone(child, output=lambda state: {"items": [(state.x, *state.log)]})
    assert (await cancelled_at(5, converted)).state == Log(items=[(1, "one")])


async def test_it_gets_only_the_last_attempts_events(autojump_clock):
    async def flaky(state, ctx):
        await ctx.emit(f"attempt {ctx.attempt}")
        await trio.sleep(10)
        raise ValueError

    app = alone(flaky, retry=ag.Retry(delay=10, factor=1), on_cancel=keep_words)
    assert (await cancelled_at(25, app)).state.log == ["attempt 2"]
    assert (await cancelled_at(15, app)).state.log == [""]


async def test_a_def_node_that_returns_after_the_cancel_has_it_called_too():
    started, go_on = trio.Event(), threading.Event()

    def node(state, ctx):
        ctx.sync.emit("one")
        trio.from_thread.run_sync(started.set)
        go_on.wait()
        return {"log": ["whole"]}

    async with alone(node, on_cancel=keep_words).start() as run:
        await started.wait()
        run.cancel()
        go_on.set()
    assert (await run.wait()).state.log == ["one"]


async def test_it_is_not_called_for_a_stop_a_failure_a_lost_race_or_a_paused_turn(autojump_clock):
    calls = []
    options = {"on_cancel": lambda state, emitted: calls.append(emitted)}

    async def fails(state):
        await trio.sleep(1)
        raise ValueError

    async def asks(state, ctx):
        await ctx.interrupt("ok")

    with trio.move_on_after(5):
        await alone(speaks, **options).run()
    with pytest.raises(ag.NodeError):
        await build({"a": (speaks, options), "b": fails}).compile().run()
    await build({"a": (speaks, options), "b": writes(1), "j": (writes(), {"join": "first"})}, "a>j b>j").compile().run()
    await cancelled_at(1, alone(asks, **options))
    assert calls == []


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("handler", "kind"), [(lambda state, emitted: 1 / 0, ag.NodeError), (lambda *_: {"x": "no"}, ag.ValidationError)]
)
async def test_a_handler_that_fails_is_not_silent(nested, handler, kind, autojump_clock):
    app = alone(speaks, on_cancel=handler)
    with pytest.raises(kind):
        await cancelled_at(5, alone(app) if nested else app)


def test_a_handler_of_the_wrong_shape_is_refused():
    with pytest.raises(ag.GraphError, match=r"a function of \(state, emitted\)"):
        alone(speaks, on_cancel=lambda state: None)


@pytest.mark.parametrize("nested", [False, True])
async def test_it_is_not_called_for_a_loser_that_is_still_cleaning_up(nested, autojump_clock):
    async def slow_to_stop(state, ctx):
        await ctx.emit("lost")
        with trio.CancelScope(shield=True):
            await trio.sleep(10)

    nodes = {"a": (slow_to_stop, {"on_cancel": keep_words}), "b": writes(1), "j": (hangs, {"join": "first"})}
    app = build(nodes, "a>j b>j").compile()
    assert (await cancelled_at(5, alone(app) if nested else app)).state.log == []
