from collections.abc import Mapping

import pytest

import actorgraph as ag
from actorgraph.testing import explore
from tests.actors.branching import Work, app_of, graph_of, signs, try_to_spend


async def reads(state, ctx):
    return {"log": [f"{ctx.node} read {list(state.log)}"], "text": ctx.node}


async def asks(state, ctx):
    await ctx.interrupt("go", (state.log, state.text))
    return await reads(state, ctx)


def tangle(isolation):
    child = ag.Graph(Work)
    child.add_node("x", reads).add_node("y", reads).add_node("z", asks).add_edge("x", "z")
    child.add_edge(ag.START, "x").add_edge(ag.START, "y")
    nodes = {"a": reads, "b": reads, "c": reads, "d": asks, "child": child.compile(), "join": reads}
    return app_of(nodes, "a>c c>join b>d d>join", isolation=isolation)


@pytest.mark.parametrize("answers", [{}, {"go": True}], ids=["paused", "done"])
async def test_an_isolated_graph_has_nothing_to_report(answers):
    report = await explore(tangle("branch"), answers=answers)
    assert report.ok and "isolat" not in str(report)
    assert report.results[0].state.text == ("abxyzcdjoin" if answers else "abc")
    assert {"log", "text", "questions.d.go"} <= (await explore(tangle("shared"), answers=answers)).fields.keys()


async def test_the_keys_of_a_paused_run_are_compared_in_graph_order():
    @ag.state
    class Keys:
        found: Mapping[str, int] = ag.field(reducer=ag.merge)
        last: str = ag.field(default="", on_conflict="last")

    async def add(state, ctx):
        return {"found": {ctx.node: 1}, "last": ctx.node}

    async def wait(state, ctx):
        await ctx.interrupt("go")

    report = await explore(app_of({"a": add, "b": add, "wait": wait}, schema=Keys))
    assert report.ok and (list(report.results[0].state.found), report.results[0].state.last) == (["a", "b"], "b")


@pytest.mark.parametrize("isolation", [None, "shared"])
async def test_isolation_is_suggested_only_to_a_graph_that_names_none(isolation):
    report = await explore(app_of({"a": signs(), "b": signs()}, isolation=isolation))
    assert list(report.fields) == ["log"] and ('isolation="branch"' in str(report)) == (isolation is None)


async def test_a_live_field_is_still_reported():
    async def spend(state, ctx):
        return {"log": [await try_to_spend(ctx, 60)]}

    report = await explore(app_of({"a": spend, "b": spend}))
    assert list(report.fields) == ["log"] and "look for a live field" in str(report)


async def test_a_race_is_still_reported():
    graph = graph_of({"a": signs(), "b": signs(), "use": (signs(), {"join": "first"})}, "a>use b>use")
    assert list((await explore(graph.compile())).fields) == ["log"]
