"""`explore` compares the questions that were asked, and answers them."""

import pytest

import actorgraph as ag
from actorgraph.testing import explore
from tests.actors.support import alone, build, fan_out, writes


def values(report, name):
    return sorted(ag.thaw(variant.value) for variant in report.fields[name])


def nested(app, depth):
    return nested(alone(app), depth - 1) if depth else app


async def ask_about_x(state, ctx):
    await ctx.interrupt("approve", state.x)


async def ask_about_input(state, ctx):
    return {"items": [await ctx.interrupt("approve", ctx.input)]}


@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_it_reports_a_payload_that_depends_on_timing(depth):
    nodes = {"writer": writes(x=1), "ask": ask_about_x}
    report = await explore(nested(build(nodes).compile(), depth))
    name = f"questions.{'n.' * depth}ask.approve"
    assert not report and list(report.fields) == [name]
    assert values(report, name) == [[0], [1]] and "[1] with seed" in str(report)
    assert await explore(nested(build(nodes, "writer>ask").compile(), depth))


async def test_it_reports_a_payload_that_was_answered_on_the_way_to_one_ending():
    app = build({"writer": writes(x=1), "ask": ask_about_x}).compile()
    report = await explore(app, answers={"approve": True})
    assert {result.status for result in report.results.values()} == {"done"}
    assert values(report, "questions.ask.approve") == [[0, 1], [1]]


async def test_it_reports_which_question_was_asked():
    async def ask(state, ctx):
        await ctx.interrupt("late" if state.x else "early")

    report = await explore(build({"writer": writes(x=1), "ask": ask}).compile())
    assert sorted(report.fields) == ["questions.ask.early", "questions.ask.late"]
    assert values(report, "questions.ask.late") == [[], [None]]


async def test_ids_deadlines_and_the_order_of_asking_are_no_difference():
    async def ask(state, ctx):
        await ctx.interrupt("approve", ctx.input, expires=60)

    report = await explore(fan_out(ask, range(4)).compile(), answers={"aprove": True})
    assert report.ok and "'approve'" in str(report) and "answers=" in str(report)


@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_answers_lead_to_a_race_behind_the_questions(depth):
    async def ask(state, ctx):
        return {"y": await ctx.interrupt("first") + await ctx.interrupt("second", expect=int)}

    nodes = {"ask": ask, "a": writes(log=["a"]), "b": writes(log=["b"])}
    app = nested(build(nodes, "ask>a ask>b").compile(), depth)
    assert await explore(app, answers={"first": 1})
    report = await explore(app, answers={"first": 1, "second": 2})
    assert list(report.fields) == ["log"] and {result.state.y for result in report.results.values()} == {3}


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_function_answers_each_question_of_its_name(depth):
    app = nested(fan_out(ask_about_input, [1, 2, 3]).compile(), depth)
    report = await explore(app, answers={"approve": lambda question: question.payload * 10})
    assert report.ok and report.results[0].state.items == [10, 20, 30]


async def test_answered_turns_go_on_in_every_order_and_a_seed_replays_it():
    async def ask(state, ctx):
        await ctx.interrupt("approve")
        return {"log": [ctx.input]}

    app = alone(fan_out(ask, "abc").compile())
    report = await explore(app, seeds=64, answers={"approve": True})
    assert len(report.fields["log"]) == 6
    for variant in report.fields["log"]:
        replay = await explore(app, seeds=variant.seeds, answers={"approve": True})
        assert replay.ok and replay.results[variant.seeds[0]].state.log == variant.value


async def test_a_breakpoint_is_passed_like_a_question():
    app = build({"n": writes(x=1)}).compile(interrupt_before=["n"])
    assert (await explore(app, seeds=1, answers={"interrupt_before": None})).results[0].state.x == 1


async def test_a_failure_behind_a_question_is_reported():
    async def divide(state, ctx):
        return {"y": 1 // await ctx.interrupt("by")}

    assert len((await explore(alone(divide), seeds=3, answers={"by": 0})).failures) == 3


async def test_a_question_that_is_asked_for_ever_is_an_error():
    async def insist(state, ctx):
        while not await ctx.interrupt("approve"):
            pass

    with pytest.raises(ValueError, match="'approve' is still asked after 100 pauses"):
        await explore(alone(insist), answers={"approve": False})


async def test_answers_that_cannot_work_are_refused():
    async def count(state, ctx):
        await ctx.interrupt("count", expect=int)

    async def later(question):
        return 1

    with pytest.raises(ag.AnswerError, match="does not answer the question 'count'"):
        await explore(alone(count), answers={"count": "many"})
    for answers in ([1], {1: 1}, {"count": later}):
        with pytest.raises(TypeError, match="answers maps"):
            await explore(alone(count), answers=answers)
