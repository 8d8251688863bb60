from typing import Annotated, TypedDict

import pytest

import actorgraph as ag
from actorgraph.testing import run_node
from tests.actors.support import Log, alone, fails, writes


async def test_the_record_has_all_that_the_node_did():
    async def node(state, ctx):
        await ctx.emit("hi", kind="token")
        update = {"total": ctx.input * ctx.deps, "log": [ctx.node, ctx.metadata["who"]]}
        return ag.Command(update=update, goto=["next", ag.Send("other", 1)], value="v")

    result = await run_node(node, Log(total=1), input=2, deps=3, metadata={"who": "me"})
    assert result.update == {"total": 6, "log": ["node", "me"]}
    assert result.state == Log(total=7, log=["node", "me"])
    assert (result.goto, result.value, result.question) == (["next", ag.Send("other", 1)], "v", None)
    assert [(event.kind, event.data) for event in result.emitted] == [("token", "hi")]


async def test_a_def_node_may_return_nothing_and_emit_more_than_a_buffer_holds():
    def node(state, ctx):
        for number in range(1500):
            ctx.sync.emit(number)

    result = await run_node(node, {"a": 1})
    assert (result.update, result.state, result.goto) == ({}, {"a": 1}, None)
    assert [event.data for event in result.emitted] == list(range(1500))


class Tally(TypedDict):
    total: Annotated[int, ag.add]


async def test_a_mapping_follows_its_schema():
    node = writes(total=2)
    assert (await run_node(node, {"total": 1})).state == {"total": 2}
    typed = (await run_node(node, {"total": 1}, schema=Tally)).state
    assert typed == {"total": 3}
    assert (await run_node(node, typed)).state == {"total": 5}


async def test_an_actor_is_started_and_stopped():
    calls = []

    class Greeter(ag.Actor):
        async def on_start(self):
            self.word = "hello"

        async def receive(self, state, ctx):
            return {"log": [self.word]}

        async def on_stop(self):
            calls.append("stop")

    assert ((await run_node(Greeter, Log())).state.log, calls) == (["hello"], ["stop"])


async def order(state, ctx):
    size = await ctx.interrupt("size", expect=int)
    if await ctx.interrupt("pay", {"size": size}):
        await ctx.emit("paid")
        return {"x": size}
    return None


async def test_questions_are_answered_by_name_and_the_rest_stay_open():
    result = await run_node(order, Log(), answers={"size": 3})
    assert (result.question.name, result.question.payload, result.state) == ("pay", {"size": 3}, Log())
    result = await run_node(order, Log(), answers={"pay": True, "size": 3})
    assert (result.question, result.state.x, [event.data for event in result.emitted]) == (None, 3, ["paid"])


async def test_an_answer_is_used_once():
    async def nag(state, ctx):
        while not await ctx.interrupt("sure?"):
            pass

    assert (await run_node(nag, Log(), answers={"sure?": False})).question.name == "sure?"


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        (order, ag.AnswerError),
        (fails(OSError()), ag.NodeError),
        (writes(x="one"), ag.ValidationError),
        (lambda a, b, c: None, ag.GraphError),
        (alone(writes()), TypeError),
    ],
)
async def test_it_raises_what_a_run_would(node, kind):
    with pytest.raises(kind):
        await run_node(node, Log(), answers={"size": "large"})


async def follow_up(state, ctx):
    notes = [await ctx.receive("note", timeout=3600, default="silence") for _ in range(2)]
    await ctx.sleep("cool off", 3 * 86_400)
    try:
        return {"log": [*notes, await ctx.interrupt("close?", expires=60, wake=True)]}
    except ag.Expired:
        return {"log": [*notes, "expired"]}


async def test_a_node_stops_at_a_wait_unless_its_time_is_up():
    result = await run_node(follow_up, Log(), signals={"note": ["hi"]})
    assert (result.wait.name, result.wait.for_signal, result.update) == ("note", True, {})
    result = await run_node(follow_up, Log(), signals={"note": ["hi", "bye"]})
    assert (result.wait.name, result.wait.for_signal) == ("cool off", False)
    result = await run_node(follow_up, Log(), time_up=["note", "cool off"])
    assert (result.wait, result.question.name) == (None, "close?")
    result = await run_node(follow_up, Log(), signals={"note": ["hi"]}, time_up=["note", "cool off", "close?"])
    assert result.state.log == ["hi", "silence", "expired"]


async def test_signals_must_be_lists():
    with pytest.raises(TypeError, match="a list of values"):
        await run_node(follow_up, Log(), signals={"note": "hi"})
