"""Approvals that edit the arguments, or refuse with a reason."""

import datetime
import json

import pytest

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Say
from tests.agents.support import emitted, history, results, serving, user
from tests.cli.support import cli

DENIED = "Error: The call was denied, so the tool did not run."
EDITED = 'A person changed the arguments to {"amount": 7}.'
ANSWERS = [True, False, {"arguments": {"amount": 7}}, {"refuse": "Too much."}]
TOLD = ["paid 1", f"{DENIED} A person declined it.", f"{EDITED}\npaid 7", f"{DENIED} A person declined it. Too much."]


def paying(*amounts):
    calls = [("pay", {"amount": amount}) for amount in amounts]
    return lambda request: Say("ok") if results(history(request)) else Say(calls=calls)


def pay(amount: int) -> str:
    return f"paid {amount}"


def review(call, ctx):
    return "review"


@pytest.mark.parametrize("nested", [False, True])
async def test_a_review_approves_declines_edits_or_refuses_with_a_reason(provider, sqlite_url, nested):
    app = agents.create_agent(provider.model(paying(1, 2, 3, 4)), [pay], policy=review)
    if nested:
        app = ag.Graph(agents.AgentState).add_node("agent", app).add_edge(ag.START, "agent").compile()
    async with ag.open_store(sqlite_url) as store:
        questions = (await app.thread("t", store).run(user("go"))).interrupts
    for question, answer in zip(questions, ANSWERS, strict=True):
        async with ag.open_store(sqlite_url) as store:
            result = await app.thread("t", store).resume({question.id: answer})
    assert (result.status, results(provider.sent())) == ("done", TOLD)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"arguments": {"amount": "7"}}, "amount: Input should be a valid integer"),
        ({"arguments": {}}, "amount: Field required"),
        ({"arguments": {"amount": float("nan")}}, "one JSON object"),
        ({"arguments": {"amount": datetime.date.min}}, "not JSON serializable"),
        ({"arguments": {"amount": 7}, "refuse": "no"}, "Answer true, false"),
        ({"amount": 7}, "Answer true, false"),
        ({"refuse": False}, "Answer true, false"),
        ({}, "Answer true, false"),
        ("no", "bool"),
        (1, "bool"),
    ],
)
async def test_an_unusable_answer_leaves_the_question_open(gpt, answer, message):
    async with ag.open_store("memory://") as store:
        thread = agents.create_agent(gpt.model(paying(1)), [pay], policy=review).thread("t", store)
        [question] = (await thread.run(user("go"))).interrupts
        with pytest.raises(ag.AnswerError, match=message):
            await thread.resume({question.id: answer})
        assert results((await thread.resume({question.id: True})).state.messages) == ["paid 1"]


async def test_a_plain_approval_takes_no_edit(gpt):
    async with agents.create_agent(gpt.model(paying(1)), [pay], policy=lambda call, ctx: "ask").start(
        user("go")
    ) as run:
        [question] = (await run.wait()).interrupts
        with pytest.raises(ag.AnswerError):
            await run.answer(question.id, ANSWERS[2])
    assert question.expects == "bool"


async def test_an_edit_must_pass_the_policy(gpt):
    def policy(call, ctx):
        if call.arguments["amount"] > 5:
            raise PermissionError("Over the limit.")
        return "review"

    async with agents.create_agent(gpt.model(paying(1)), [pay], policy=policy).start(user("go")) as run:
        await run.answer((await run.wait()).interrupts[0].id, ANSWERS[2])
    assert results(gpt.sent()) == [f"{DENIED} {EDITED} Over the limit."]


async def test_answers_stand_when_the_policy_comes_to_allow_the_calls(gpt):
    app = agents.create_agent(gpt.model(paying(1, 2, 3, 4)), [pay], policy=lambda call, ctx: ctx.deps)
    async with ag.open_store("memory://") as store:
        ids = [question.id for question in (await app.thread("t", store).run(user("go"), deps="review")).interrupts]
        await app.thread("t", store).resume(dict(zip(ids, ANSWERS, strict=True)), deps="allow")
    assert results(gpt.sent()) == TOLD


async def test_an_edit_holds_across_the_tools_own_question_and_shows_in_the_events(gpt):
    async def pay(amount: int, ctx) -> str:
        return f"paid {amount} by {await ctx.interrupt('how', amount, expect=str)}"

    async with ag.open_store("memory://") as store:
        thread = agents.create_agent(gpt.model(paying(1)), [pay], policy=review).thread("t", store)
        async with thread.start(user("go")) as run, run.events() as events:
            await run.answer((await run.wait()).interrupts[0].id, ANSWERS[2])
            [question] = (await run.wait()).interrupts
            async for event in events:
                if calls := emitted([event], "tool_call"):
                    break
        await thread.resume({question.id: "card"})
    assert (calls[0].data["arguments"], results(gpt.sent())) == ({"amount": 7}, [f"{EDITED}\npaid 7 by card"])


PROGRAM = """
import openai
from actorgraph import agents

def pay(amount: int) -> str:
    return f"paid {{amount}}"

def policy(call, ctx):
    return "ask" if call.arguments["amount"] == 5 else "review"

model = agents.OpenAIModel(openai.AsyncOpenAI(base_url={url!r}, api_key="none"), "scripted")
app = agents.create_agent(model, [pay], policy=policy, name="chat")
"""


@pytest.fixture
def program(server, tmp_path):
    server.script = paying(1, 2, 3, 4, 5)
    (tmp_path / "payer.py").write_text(PROGRAM.format(url=server.url))
    return f"{tmp_path / 'payer.py'}:app"


def test_every_answer_works_over_http(gpt, program, tmp_path):
    with serving(program, tmp_path) as client:
        questions = client.post("/t/runs", json={"input": user("go"), "wait": True}).json()["interrupts"]
        assert client.post("/t/answers", json={"id": questions[0]["id"], "value": {"arguments": {}}}).is_client_error
        for question, answer in zip(questions, [*ANSWERS, True], strict=True):
            client.post("/t/answers", json={"id": question["id"], "value": answer, "wait": True}).raise_for_status()
    assert results(gpt.sent()) == [*TOLD, "paid 5"]


async def test_every_answer_works_in_the_command(gpt, program, sqlite_url):
    where = (program, "--store", sqlite_url, "--thread", "t")
    cli("run", *where, "--input", json.dumps(user("go")), code=3)
    async with ag.open_store(sqlite_url) as store:
        questions = (await store.thread("t").load()).interrupts
    texts = [*map(json.dumps, ANSWERS), "y"]
    cli("resume", *where, *(f"--answer={question.id}={text}" for question, text in zip(questions, texts, strict=True)))
    assert results(gpt.sent()) == [*TOLD, "paid 5"]
