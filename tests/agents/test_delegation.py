"""An agent as the tool of another, and keeping a partial reply."""

import pydantic
import pytest

import actorgraph as ag
from actorgraph import agents
from tests.actors.support import alone, writes
from tests.agents.scripted import Say, Status
from tests.agents.support import add, emitted, history, results, user, watch


def team(provider, inner, tasks=("sum",), **options):
    """A boss that gives each task to a helper, whose model says `inner(request)`."""

    def script(request):
        if "helper" not in str(request.get("tools")):
            return inner(request)
        return Say("all done") if results(history(request)) else Say(calls=[("helper", {"task": t}) for t in tasks])

    model = provider.model(script)
    helper = agents.create_agent(model, [add], name="helper", **options)
    return agents.create_agent(model, [agents.tool(helper, description="Does sums.")])


def adds(request):
    found = results(history(request))
    return Say(f"it is {found[0]}") if found else Say(calls=[("add", {"a": len(history(request)[0]["content"])})])


async def test_its_answer_tokens_and_usage_reach_the_caller(provider):
    result, events = await watch(team(provider, adds), user("go"))
    assert (results(result.state.messages), result.value["text"]) == (["it is 3"], "all done")
    assert "".join(e.data for e in emitted(events, "token") if e.path == ("tool", "helper")) == "it is 3"
    assert result.state.usage.requests == len(provider.server.requests) == 4
    assert provider.sent(1) == [{"role": "user", "content": "sum"}]


async def test_the_approvals_of_parallel_helpers_reach_the_person_and_no_request_is_repeated(provider, sqlite_url):
    async def go_on(answers=None):
        async with ag.open_store(sqlite_url) as store:
            thread = team(provider, adds, ["a", "bb"], policy=lambda call, ctx: "ask").thread("t", store)
            return await (thread.run(user("go")) if answers is None else thread.resume(answers))

    first, second = (await go_on()).interrupts
    assert (first.path, first.payload["arguments"], second.payload["arguments"]) == (
        ("tool", "helper"),
        {"a": 1},
        {"a": 2},
    )
    assert (await go_on({second.id: True})).interrupts == (first,)
    result = await go_on({first.id: False})
    assert [text[:30] for text in results(result.state.messages)] == ["it is Error: The call was deni", "it is 2"]
    assert result.state.usage.requests == len(provider.server.requests) == 6


async def test_a_typed_answer_comes_as_json(gpt):
    class Sum(pydantic.BaseModel):
        total: int

    app = team(gpt, lambda request: Say(calls=[("final_answer", {"total": 3})]), final_answer=Sum)
    assert results((await app.run(user("go"))).state.messages) == ['{"total":3}']


@pytest.mark.parametrize(
    ("then", "options", "told"),
    [(Status(400), {}, "The agent failed. BadRequestError"), (Say(), {"max_iterations": 1}, "max_iterations")],
)
async def test_a_helper_that_fails_or_stops_early_is_reported_with_its_usage(gpt, then, options, told):
    app = team(gpt, lambda request: then if results(history(request)) else adds(request), **options)
    result = await app.run(user("go"))
    (text,) = results(result.state.messages)
    assert (text.startswith("Error: "), told in text, result.state.usage.requests) == (True, True, 3)


def test_it_needs_an_agent_and_a_description(gpt):
    with pytest.raises(ag.GraphError, match="description="):
        agents.tool(agents.create_agent(gpt.model()))
    with pytest.raises(ag.GraphError, match=r"awaits ctx\.run"):
        agents.tool(alone(writes()), description="No agent.")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("keep", [False, True])
async def test_stop_keeps_the_partial_reply_if_asked_and_the_chat_goes_on(provider, sqlite_url, nested, keep):
    app = agents.create_agent(provider.model(Say("one two", end="hang"), Say("ok")), keep_partial=keep)
    if nested:
        app = ag.Graph(agents.AgentState).add_node("agent", app).add_edge(ag.START, "agent").compile()
    async with ag.open_store(sqlite_url) as store:
        async with app.thread("t", store).start(user("count")) as run, run.events() as events:
            seen = await anext(event.data async for event in events if isinstance(event, ag.Emitted))
            run.cancel()
            seen += "".join([event.data async for event in events if isinstance(event, ag.Emitted)])
        assert (await app.thread("t", store).run(user("go on"))).value["text"] == "ok"
    replies = [message["content"] for message in provider.sent() if message["role"] == "assistant"]
    assert replies == ([seen] if keep else [])
