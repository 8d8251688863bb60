"""`ctx.run` on a stored thread."""

from collections.abc import Sequence

import attrs
import pytest
import trio

import actorgraph as ag
from tests.actors.support import alone, build, gives, writes
from tests.actors.test_nested_runs import asking, calls

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.mark.parametrize("wrap", [lambda app: app, alone])
async def test_each_child_resumes_where_it_stopped(autojump_clock, store, wrap):
    steps = []

    def thread():
        return wrap(alone(calls(asking(steps), 1, 50))).thread("t", store)

    first, second = (await thread().run()).interrupts
    assert (await store.thread("t").load()).interrupts == (await thread().load()).interrupts == (first, second)
    await thread().update({"y": 1})
    assert (await thread().resume()).interrupts == (first, second)
    assert (await thread().resume({second.id: "b"})).interrupts == (first,)
    result = await thread().resume({first.id: "a"})
    assert result.state.items == [(1, "a"), (50, "b")]
    assert sorted(steps) == ["after 1", "after 50", "before 1", "before 50"]
    assert [change.node for change in await thread().history()] == ["outside", "n"]


async def test_a_stopped_child_repeats_only_its_unfinished_turn(autojump_clock, store):
    steps = []

    async def step(state, ctx):
        steps.append(ctx.node)
        await trio.sleep(10)
        return {"log": [ctx.node]}

    child = build({"a": step, "b": step, "sub": alone(step), "c": step}, "a>b b>sub sub>c").compile()
    thread = alone(calls(child, 1)).thread("t", store)
    with trio.move_on_after(25):
        await thread.run()
    assert (await thread.resume()).state.items == [(None, "a", "b", "n", "c")]
    assert steps == ["a", "b", "n", "n", "c"]


@attrs.frozen
class Finding:
    text: str


@ag.state
class Study:
    findings: Sequence[Finding] = ag.field(reducer=ag.append)


async def test_classes_that_only_the_child_names_need_no_registering(autojump_clock, store):
    child = build({"find": writes(findings=[Finding("found")])}, schema=Study).compile()

    async def node(state, ctx):
        (finding,) = (await ctx.run("study", child)).state.findings
        answer = await ctx.interrupt("ok", finding.text, expect=int, check=lambda n: n > 0)
        return {"log": [type(finding).__name__], "x": answer}

    thread = build({"n": node, "side": alone(node)}).compile().thread("t", store)
    first, second = (await thread.run()).interrupts
    with pytest.raises(ag.AnswerError):
        await thread.resume({first.id: 0})
    await thread.resume({first.id: 1})
    fork = await thread.fork("f")
    with pytest.raises(ag.ConflictError):
        await fork.resume({second.id: 2})
    assert (await thread.load()).state.log == ["Finding"]


async def test_an_answer_that_fails_a_childs_check_is_asked_anew(autojump_clock, store):
    async def ask(state, ctx):
        return ag.Command(value=await ctx.interrupt("how many", expect=int, check=lambda n: n > 0))

    thread = alone(calls(alone(ask), 1)).thread("t", store)
    (question,) = (await thread.run()).interrupts
    (again,) = (await thread.resume({question.id: 0})).interrupts
    assert again.replaces == question.id
    assert (await thread.resume({again.id: 2})).state.items == [(2,)]


async def test_a_childs_schema_is_migrated_when_it_is_called_again(autojump_clock, store):
    @ag.state
    class Old:
        text: str = ""

    @ag.state(version=2, migrations={1: [ag.rename_field("text", "draft")]})
    class New:
        draft: str = ""

    async def ask(state, ctx):
        await ctx.interrupt("ok")

    def thread(schema, field):
        nodes = {"write": writes(**{field: "hi"}), "ask": ask, "add": adds(field), "again": ask}
        child = build(nodes, "write>ask ask>add add>again", schema).compile()

        async def node(state, ctx):
            return {"log": [getattr((await ctx.run("child", child)).state, field)]}

        return alone(node).thread("t", store)

    def adds(field):
        return lambda state: {field: getattr(state, field) + "!"}

    result = await thread(Old, "text").run()
    for _ in range(2):
        result = await thread(New, "draft").resume({result.interrupts[0].id: None})
    assert result.state.log == ["hi!"]


async def test_a_child_that_has_lost_a_node_says_so(autojump_clock, store):
    (question,) = (await alone(calls(asking([]), 1)).thread("t", store).run()).interrupts
    with pytest.raises(ag.NodeError, match="has work at the node 'ask'"):
        await alone(calls(alone(writes()), 1)).thread("t", store).resume({question.id: "a"})
    assert (await alone(calls(asking([]), 1)).thread("t", store).resume()).state.items == [(1, "a")]


async def test_a_childs_timers_are_the_threads(autojump_clock, store):
    async def naps(state, ctx):
        await ctx.sleep("nap", 100)

    async def asks(state, ctx):
        await ctx.interrupt("opinion")

    nodes = {"nap": naps, "a": asks, "b": gives("b"), "j": (gives("j"), {"join": ag.Quorum(2, within=30)})}
    thread = alone(calls(build(nodes, "nap>a nap>b a>j b>j").compile(), 1)).thread("t", store)
    await thread.run()
    assert [(wait.path, wait.name) for wait in (await thread.load()).waits] == [(("n", "call 1"), "nap")]
    await trio.sleep(100)
    assert (await thread.resume()).due is not None
    await trio.sleep(30)
    assert (await thread.resume()).state.items == [("j", "b", "j")]


async def test_discarding_the_work_drops_the_child(autojump_clock, store):
    steps = []
    thread = alone(calls(asking(steps), 1)).thread("t", store)
    first = await thread.run()
    (question,) = (await thread.run(discard=True)).interrupts
    assert (question.id != first.interrupts[0].id, steps) == (True, ["before 1"] * 2)
