from collections.abc import Sequence

import pytest
import trio

import actorgraph as ag
from tests.actors.support import (
    Log,
    alone,
    build,
    events_of,
    fails,
    failure,
    fan_out,
    gives,
    hangs,
    statuses,
    writes,
)


@ag.state
class Inner:
    log: Sequence[str] = ag.field(reducer=ag.append)
    x: int = 0
    private: str = ""


def inner(fn):
    return build({"n": fn}, schema=Inner).compile()


def nest(app, depth):
    for _ in range(depth):
        app = build({"sub": app}).compile()
    return app


@pytest.mark.parametrize("depth", [1, 2, 40])
async def test_only_the_childs_updates_come_back_from_any_depth(depth, autojump_clock):
    child = nest(alone(writes(log=["c"], total=2)), depth - 1)
    state = (await build({"a": writes(log=["a"], total=1), "sub": child}, "a>sub").compile().run()).state
    assert (state.log, state.total) == (["a", "c"], 3)


async def test_parallel_subgraphs_that_write_apart_do_not_conflict(autojump_clock):
    def copy_to(name):
        async def node(state):
            return {name: state["q"]}

        return build({"n": node}, schema=None).compile()

    app = build({"a": copy_to("x"), "b": copy_to("y")}, schema=None).compile()
    assert (await app.run({"q": 1})).state == {"q": 1, "x": 1, "y": 1}


async def test_parallel_subgraphs_that_write_one_place_conflict(autojump_clock):
    app = build({"a": alone(writes(x=1)), "b": alone(writes(5, x=1))}).compile()
    assert (await failure(app, ag.ConflictError)).nodes == ("a", "b")


async def test_updates_are_applied_one_by_one_in_one_commit(autojump_clock):
    steps = {"a": writes(k={"x": 1}), "b": writes(k=0), "c": writes(k={"y": 2})}
    child = build(steps, "a>b b>c", schema=None, reducer=ag.deep_merge).compile()
    app = build({"sub": child}, schema=None, reducer=ag.deep_merge).compile()
    async with app.stream({"k": {"z": 0}}) as changes:
        assert [(node, after) async for node, _, after in changes] == [("sub", {"k": {"y": 2}})]


async def test_the_child_reads_shared_fields_and_keeps_its_own(autojump_clock):
    async def node(state):
        return {"x": state.x + 1, "private": "mine"}

    assert (await alone(inner(node)).run({"x": 4, "y": 2})).state == Log(x=5, y=2)


async def test_gathered_items_keep_graph_order_inside_and_outside(autojump_clock):
    async def item(state, ctx):
        await trio.sleep(9 - ctx.input)
        return {"items": [ctx.input]}

    child = ag.Graph(Log).add_node("item", item)
    child.add_conditional_edges(ag.START, lambda _, base: [ag.Send("item", base + i) for i in range(3)], ["item"])
    result = await fan_out(nest(child.compile(), 1), [0, 3, 6]).compile().run({"items": ["input"]})
    assert result.state.items == ["input", *range(9)]


async def test_a_sent_mapping_sets_the_childs_fields_and_is_its_input(autojump_clock):
    async def node(state, ctx):
        return {"log": [f"{state.private} {state.x} {ctx.input['private']}"]}

    app = fan_out(inner(node), [{"private": "a"}, {"private": "b", "x": 2}]).compile()
    state = (await app.run({"x": 1})).state
    assert (sorted(state.log), state.x) == (["a 1 a", "b 2 b"], 1)


async def test_a_sent_state_is_where_the_child_starts(autojump_clock):
    async def node(state):
        return {"log": [f"{state.private} {state.x}"]}

    assert (await fan_out(inner(node), [Inner(private="a")]).compile().run({"x": 1})).state.log == ["a 0"]


async def test_a_child_may_know_only_part_of_a_channel(autojump_clock):
    @ag.state
    class OnlyX:
        x: int = 0

    @ag.state
    class Child:
        part: OnlyX = ag.channel()

    @ag.state
    class Parent:
        part: Log = ag.channel()

    async def node(state):
        return {"part": {"x": state.part.x + 1}}

    app = build({"sub": build({"n": node}, schema=Child).compile()}, schema=Parent).compile()
    assert (await app.run({"part": {"x": 1, "y": 5}})).state.part == Log(x=2, y=5)


async def test_a_sent_mapping_with_an_unknown_field_is_refused(autojump_clock):
    error = await failure(fan_out(inner(hangs), [{"privat": "a"}]).compile(), ag.ValidationError)
    assert error.node == "n" and "'private'" in str(error)


async def echo(state, ctx):
    return ag.Command(value=ctx.input)


async def test_values_pass_in_and_out(autojump_clock):
    assert (await build({"a": gives("a"), "sub": alone(echo)}, "a>sub").compile().run()).value == "a"


async def test_several_arrivals_reach_the_child_together(autojump_clock):
    app = build({"a": gives("a", 1), "b": gives("b"), "sub": alone(echo)}, "a>sub b>sub").compile()
    assert (await app.run()).value == ("a", "b")


async def test_input_and_output_map_the_states_and_nothing_else_goes_back(autojump_clock):
    async def double(state):
        return {"x": state.x * 2, "log": ["inside"]}

    graph = fan_out(
        inner(double),
        [1, 2],
        input=lambda state, ctx: {"x": state.y + ctx.input},
        output=lambda state, ctx: {"items": [(ctx.input, state.x)]},
    )
    assert (await graph.compile().run({"y": 10})).state == Log(y=10, items=[(1, 22), (2, 24)])


@pytest.mark.parametrize(
    ("answer", "log", "x"),
    [(None, ["c"], 1), ({}, [], 0), (ag.Command(), ["c"], 1), (ag.Command(update={"log": ["own"]}), ["own"], 1)],
)
async def test_what_output_returns_decides_what_goes_back(answer, log, x, autojump_clock):
    state = (await alone(inner(writes(log=["c"], x=1)), output=lambda _: answer).run()).state
    assert (state.log, state.x) == (log, x)


async def test_output_hands_off_to_another_node(autojump_clock):
    options = {"output": lambda state: ag.Command(goto=state.private), "destinations": ["billing"]}
    graph = build({"triage": (inner(writes(log=["triage"], private="billing")), options), "no": hangs}, "triage>no")
    graph.add_node("billing", inner(writes(log=["billing"])))
    assert (await graph.compile().run()).state.log == ["triage", "billing"]


@ag.state
class Replacing:
    log: Sequence[str] = ()


@pytest.mark.parametrize("settings", [{"schema": Replacing}, {"schema": None}])
def test_a_shared_field_with_another_reducer_fails_at_compile(settings):
    with pytest.raises(ag.GraphError, match=r"'log'.*reducers differ.*output="):
        alone(build({"n": hangs}, **settings).compile())


@pytest.mark.parametrize(
    ("inside", "outside"), [({"schema": Replacing}, {}), ({"schema": None}, {"schema": None, "reducer": ag.append})]
)
async def test_output_bridges_different_reducers_only_if_it_names_the_field(inside, outside, autojump_clock):
    child = build({"n": writes(log=["c"])}, **inside).compile()
    app = build({"sub": (child, {"output": lambda _: {"log": ["out"]}})}, **outside).compile()
    assert ag.get_in((await app.run({"log": ["a"]})).state, ["log"], None) == ["a", "out"]
    app = build({"sub": (child, {"output": lambda _: None})}, **outside).compile()
    assert (await failure(app, ag.ValidationError)).path == ("log",)


async def test_a_channel_is_shared_field_by_field(autojump_clock):
    @ag.state
    class Outer:
        part: Log = ag.channel()

    def child(**update):
        return build({"n": writes(part=update)}, schema=Outer).compile()

    app = build({"a": child(x=1, total=1), "b": child(y=2, total=1)}, schema=Outer).compile()
    assert (await app.run({"part": {"total": 5}})).state.part == Log(x=1, y=2, total=7)


def test_a_limiter_around_and_inside_a_subgraph_fails_at_compile():
    limiter = trio.CapacityLimiter(1)
    with pytest.raises(ag.GraphError, match="deadlock"):
        alone(nest(alone(hangs, limiter=limiter), 1), limiter=limiter)


@pytest.mark.parametrize(("node", "kind"), [(fails(OSError()), ag.NodeError), (writes(x="a"), ag.ValidationError)])
async def test_a_childs_error_comes_out_as_itself_and_nothing_is_handed_back(node, kind, autojump_clock):
    child = build({"a": writes(y=1), "bad": node}, "a>bad").compile()
    error = await failure(build({"outer": nest(child, 1)}).compile(), kind)
    assert (error.node, error.within, error.state) == ("bad", ("outer", "sub"), Log())
    assert statuses(error.report)["outer/sub/bad"] == "failed"


async def test_simultaneous_failures_all_know_where_they_were(autojump_clock):
    error = await failure(nest(build({"a": fails(OSError(), 1), "b": fails(OSError(), 1)}).compile(), 1))
    assert sorted((e.within, e.node) for e in (error, *error.others)) == [(("sub",), "a"), (("sub",), "b")]


async def test_a_retried_subgraph_starts_afresh_and_repeats_no_effect(autojump_clock):
    effects, errors = [], [ConnectionError()]

    async def pay():
        effects.append("paid")

    async def first(state, ctx):
        await ctx.once("pay", pay)
        return {"log": [f"saw {len(state.log)}"]}

    async def second(state):
        if errors:
            raise errors.pop()

    app = alone(build({"a": first, "b": second}, "a>b").compile(), retry=ag.Retry(on=ConnectionError))
    result = await app.run()
    assert (result.state.log, effects) == (["saw 0"], ["paid"])
    assert [turn.node for turn in result.report.turns] == ["a", "b", "a", "b", "n"]


async def test_a_handler_gets_the_childs_error_and_its_open_question_is_void(autojump_clock):
    async def ask(state, ctx):
        await ctx.interrupt("ok?")

    child = build({"ask": ask, "bad": fails(OSError(), 1)}).compile()
    result = await alone(child, on_error=lambda state, error: {"log": [error.node]}).run()
    assert (result.status, result.interrupts, result.state.log) == ("done", (), ["bad"])


async def test_a_subgraph_may_time_out_at_the_moment_that_it_commits(autojump_clock):
    async def step(state):
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        return {"total": 1}

    app = alone(build({"a": step, "b": hangs}, "a>b").compile(), timeout=1, on_error="skip")
    for _ in range(40):
        result = await app.run()
        assert (result.state.total, statuses(result.report)["n"]) == (0, "skipped")


async def test_nothing_runs_once_a_cancelled_consumer_has_left(autojump_clock):
    ticks = []

    async def tick(state):
        while True:
            await trio.sleep(1)
            ticks.append(trio.current_time())

    with trio.move_on_after(2.5):
        async with nest(alone(tick), 3).stream() as changes:
            async for _ in changes:
                pass
    await trio.sleep(10)
    assert ticks == [1, 2]


async def test_tokens_and_changes_reach_the_parents_events_with_their_path(autojump_clock):
    async def talk(state, ctx):
        await ctx.emit("hi", kind="token")

    events = await events_of(nest(alone(talk), 2))
    assert [(e.path, e.node, e.data) for e in events if isinstance(e, ag.Emitted)] == [(("sub", "sub"), "n", "hi")]
    assert [len(e.path) for e in events if isinstance(e, ag.Change)] == [2, 1, 0]


async def test_a_question_passes_through_and_the_child_goes_on_where_it_was(autojump_clock):
    async def ask(state, ctx):
        return {"x": await ctx.interrupt("how many?")}

    async with nest(build({"a": gives("a"), "ask": ask}, "a>ask").compile(), 2).start() as run:
        (question,) = (await run.wait()).interrupts
        assert (question.path, question.node, run.state.log) == (("sub", "sub"), "ask", [])
        await run.answer(question.id, 3)
        result = await run.wait()
    assert (result.state.x, result.state.log) == (3, ["a"])
    assert [turn.node for turn in result.report.turns].count("a") == 1


async def test_deps_metadata_and_the_step_limit_reach_the_child(autojump_clock):
    async def look(state, ctx):
        return ag.Command(value=(ctx.deps, ctx.metadata["tenant"], ctx.path))

    assert (await nest(alone(look), 1).run(deps=7, metadata={"tenant": "t"})).value == (7, "t", ("sub",))
    with pytest.raises(ag.StepLimitError) as caught:
        await nest(build({"a": writes()}).add_edge("a", "a").compile(), 1).run(max_steps=5)
    assert caught.value.within == ("sub",)


def test_subgraphs_are_drawn_nested():
    app = build({"outer": nest(build({"leaf": hangs}).compile(), 1)}).compile()
    assert app.topology()["nodes"][0]["graph"]["nodes"][0]["graph"]["nodes"][0]["name"] == "leaf"
    for picture in (app.mermaid(), app.dot()):
        lines = [next(line for line in picture.splitlines() if f'"{name}"' in line) for name in ("outer", "sub")]
        assert picture.count("subgraph ") == 2 and '"leaf"' in picture
        assert len(lines[0]) - len(lines[0].lstrip()) < len(lines[1]) - len(lines[1].lstrip())
