"""`ctx.run`, with no thread."""

import pytest
import trio

import actorgraph as ag
from tests.actors.support import Log, alone, build, events_of, fails, failure, gives, writes


def asking(steps):
    """A graph that works, asks, and works again. It notes each step that it takes."""

    async def before(state, ctx):
        steps.append(f"before {state.x}")
        await trio.sleep(state.x)

    async def ask(state, ctx):
        return {"log": [await ctx.interrupt("ok", state.x, expect=str)]}

    async def after(state):
        steps.append(f"after {state.x}")
        return ag.Command(value=state.x)

    return build({"before": before, "ask": ask, "after": after}, "before>ask ask>after").compile()


def calls(child, *inputs):
    """A node that runs `child` on all the inputs at once."""

    async def node(state, ctx):
        results = {}

        async def call(x):
            results[x] = await ctx.run(f"call {x}", child, {"x": x})

        async with trio.open_nursery() as nursery:
            for x in inputs:
                nursery.start_soon(call, x)
        return {"items": [(results[x].value, *results[x].state.log) for x in inputs]}

    return node


async def test_it_returns_the_childs_result_and_hands_nothing_back(autojump_clock):
    async def node(state, ctx):
        result = await ctx.run("study", build({"a": gives("a", 2), "b": writes(y=1)}).compile(), {"x": 7})
        assert (result.status, result.value, result.state) == ("done", "a", Log(log=["a"], x=7, y=1))
        assert [(turn.path, turn.node) for turn in result.report.turns] == [(("n", "study"), n) for n in "ba"]

    result = await alone(node).run()
    assert (result.state, [turn.node for turn in result.report.turns]) == (Log(), ["b", "a", "n"])


async def test_its_events_and_the_runs_deps_and_middleware_pass_through(autojump_clock):
    class Count(ag.Middleware):
        paths = ()

        async def around_turn(self, state, ctx, call):
            self.paths += ((*ctx.path, ctx.node),)
            return await call()

    async def speaks(state, ctx):
        await ctx.emit(ctx.deps)
        return {"y": 1}

    app = alone(calls(alone(speaks), 1)).using(count := Count())
    async with app.start(deps="hello") as run, run.events() as events:
        found = [(e.type, e.path, getattr(e, "data", None)) async for e in events if e.type in ("emitted", "change")]
    assert found == [("emitted", ("n", "call 1"), "hello"), ("change", ("n", "call 1"), None), ("change", (), None)]
    assert count.paths == (("n",), ("n", "call 1", "n"))


@pytest.mark.parametrize("wrap", [lambda app: app, alone])
async def test_one_childs_question_stops_no_other_and_each_goes_on_where_it_was(wrap, autojump_clock):
    steps = []
    async with wrap(alone(calls(asking(steps), 1, 50))).start() as run:
        first, second = (await run.wait()).interrupts
        assert (first.path[-2:], first.node, first.payload, second.payload) == (("n", "call 1"), "ask", 1, 50)
        assert (trio.current_time(), run.statistics().paused) == (50, 2)
        await run.answer(second.id, "b")
        assert (await run.wait()).interrupts == (first,)
        await run.answer(first.id, "a")
        result = await run.wait()
    assert result.state.items == [(1, "a"), (50, "b")]
    assert sorted(steps) == ["after 1", "after 50", "before 1", "before 50"]


async def test_a_child_that_is_answered_goes_on_while_another_still_runs(autojump_clock):
    steps = []
    async with alone(calls(asking(steps), 1, 50)).start() as run, run.events() as events:
        question = await anext(event.question async for event in events if isinstance(event, ag.Interrupted))
        await run.answer(question.id, "a")
        await trio.sleep(1)
        assert steps[-1] == "after 1"
        run.cancel()
    assert (await run.wait()).interrupts == ()


@pytest.mark.parametrize("in_subgraph", [False, True])
async def test_a_retry_gets_the_result_of_a_child_that_has_finished(in_subgraph, autojump_clock):
    steps, failures = [], [ValueError()]

    async def step(state):
        steps.append(state.x)

    async def flaky(state):
        if failures:
            raise failures.pop()

    async def node(state, ctx):
        result = await ctx.run("child", alone(step), {"x": len(steps) + 1})
        await (trio.sleep(0) if in_subgraph else flaky(state))
        return {"x": result.state.x}

    code = build({"a": node, "b": flaky}, "a>b").compile() if in_subgraph else node
    assert ((await alone(code, retry=ag.Retry(delay=0)).run()).state.x, steps) == (1, [1])


async def test_a_childs_error_is_raised_in_the_node_and_a_retry_goes_on_from_the_failed_turn(autojump_clock):
    steps, failures = [], [ValueError("once")]

    async def flaky(state, ctx):
        steps.append(ctx.node)
        if failures and ctx.node == "b":
            raise failures.pop()

    child = build({"a": flaky, "b": flaky}, "a>b").compile()

    async def node(state, ctx):
        await ctx.run("child", child)

    await alone(node, retry=ag.Retry(on=ValueError)).run()
    assert steps == ["a", "b", "b"]
    child = alone(fails(KeyError("k")))
    cause = (await failure(alone(node))).__cause__
    assert (cause.node, cause.within, type(cause.__cause__)) == ("n", ("child",), KeyError)


async def test_a_child_that_failed_or_was_left_does_not_keep_a_paused_turn_busy(autojump_clock):
    async def node(state, ctx):
        with pytest.raises(ag.NodeError):
            await ctx.run("fails", alone(fails(ValueError())))
        with trio.move_on_after(1):
            await ctx.run("left", alone(writes(100)))
        return {"log": (await ctx.run("asks", asking([]))).state.log}

    async with alone(node).start() as run:
        await run.answer((await run.wait()).interrupts[0].id, "a")
        assert (await run.wait()).state.log == ["a"]


async def test_the_question_of_a_child_goes_when_its_caller_loses_a_race(autojump_clock):
    nodes = {"loser": calls(asking([]), 1), "winner": writes(5), "j": (writes(x=1), {"join": "first"})}
    for app in (race := build(nodes, "loser>j winner>j").compile(), alone(race)):
        result = await app.run()
        assert (result.status, result.interrupts, result.state.x) == ("done", (), 1)


async def test_the_callers_own_question_and_its_childs_are_both_answered(autojump_clock):
    async def node(state, ctx):
        async def own():
            await trio.sleep(5)
            answers.append(await ctx.interrupt("own"))

        answers = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(own)
            answers += [*(await ctx.run("first", alone(writes(10, log=["slow"])))).state.log]
        return {"log": [*sorted(answers), *(await ctx.run("second", asking([]))).state.log]}

    async with alone(node).start() as run:
        for answer in "ab":
            (question,) = (await run.wait()).interrupts
            await run.answer(question.id, answer)
        assert (await run.wait()).state.log == ["a", "slow", "b"]


async def test_a_child_sleeps_receives_and_runs_graphs_of_its_own(autojump_clock):
    async def waits(state, ctx):
        await ctx.sleep("nap", 10)
        return {"log": [await ctx.receive("note")]}

    async def middle(state, ctx):
        return {"log": (await ctx.run("inner", alone(waits))).state.log}

    async with alone(calls(alone(middle), 1)).start() as run:
        assert ((await run.wait()).status, trio.current_time()) == ("paused", 10)
        await run.signal("note", "hi")
        assert (await run.wait()).state.items == [(None, "hi")]


async def test_a_child_takes_its_callers_isolation(autojump_clock):
    child = build({"a": gives("a", 2), "b": gives("b", 1)}).compile()
    for isolation, log in (("branch", ("a", "b")), ("shared", ("b", "a"))):
        result = await build({"n": calls(child, 1)}, isolation=isolation).compile().run()
        assert result.state.items == [("b", *log)]


async def test_a_def_node_runs_a_graph(autojump_clock):
    def node(state, ctx):
        return {"log": ctx.sync.run("child", asking([])).state.log}

    async with alone(node).start() as run:
        await run.answer((await run.wait()).interrupts[0].id, "a")
        assert (await run.wait()).state.log == ["a"]


async def test_each_turn_of_a_child_has_its_own_label(autojump_clock):
    app = build({"a": calls(alone(writes()), 1, 2), "b": calls(alone(writes()), 1)}, "a>b").compile()
    labels = [event.turn for event in await events_of(app) if isinstance(event, ag.TurnStarted)]
    assert len(set(labels)) == len(labels) == 5


@pytest.mark.parametrize(
    ("child", "input", "message"),
    [(ag.Graph(), None, "compile()"), (writes(), None, "compiled graph"), (alone(writes()), {"z": 1}, "'z'")],
)
async def test_a_bad_call_is_refused(child, input, message):
    async def node(state, ctx):
        await ctx.run("child", child, input)

    assert message in str(await failure(alone(node)))
