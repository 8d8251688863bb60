import operator
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest
import trio

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Say
from tests.agents.support import add, emitted, history, results, system_of, user, watch

ADD = Say(calls=[("add", {"a": 1})])
INTERRUPTED = "Error: This call was interrupted and has no result. It may or may not have taken effect."


@ag.state
class Team(agents.AgentState):
    answers: Sequence[str] = ag.field(reducer=ag.gather)


async def keep(state, ctx):
    return {"answers": [value["text"] for value in ctx.inputs]}


def one_call_then_text(request):
    return Say("sum") if results(history(request)[-1:]) else ADD


async def test_the_iteration_limit_counts_per_run_and_leaves_every_call_answered(provider, sqlite_url):
    app = agents.create_agent(provider.model(lambda request: ADD), [add], max_iterations=2)
    async with ag.open_store(sqlite_url) as store:
        for runs in (1, 2, 3):
            result = await app.thread("t", store).run(user("go"))
            assert result.value == {"text": None, "stop": "max_iterations"}
            assert result.state.usage.requests == len(results(result.state.messages)) == 2 * runs
        assert (await app.thread("t", store).load()).state == result.state


async def test_a_pause_does_not_reset_the_iteration_limit(gpt, sqlite_url):
    app = agents.create_agent(gpt.model(lambda request: ADD), [add], max_iterations=2, policy=lambda call, ctx: "ask")
    async with ag.open_store(sqlite_url) as store:
        result = await app.thread("t", store).run(user("go"))
        for _ in range(2):
            result = await app.thread("t", store).resume({result.interrupts[0].id: True})
    assert (result.value["stop"], len(gpt.server.requests)) == ("max_iterations", 2)


async def test_the_stop_condition_is_tested_after_each_round_of_results(provider):
    model = provider.model(lambda request: ADD)
    app = agents.create_agent(model, [add], stop_when=lambda state: state.usage.output_tokens >= 15)
    result = await app.run(user("go"))
    assert (result.value, results(result.state.messages)) == ({"text": None, "stop": "stop_when"}, ["1"] * 3)


async def test_the_prompt_and_the_history_can_follow_from_a_state_of_ones_own(provider):
    app = agents.create_agent(
        provider.model(ADD, ADD, Say("ok")),
        [add],
        state=Team,
        system=lambda state: f"Known: {state.answers[0]}",
        history=lambda state: state.messages[-3:],
    )
    result = await app.run({**user("go"), "answers": ["x"]})
    request = provider.server.requests[-1]
    assert system_of(request) == "Known: x"
    assert (results(history(request)), len(result.state.messages)) == (["1"], 6)


@pytest.mark.parametrize(
    "options", [{"max_iterations": 0}, {"state": dict}, {"policy": "ask"}, {"stop_when": keep}, {"concurrency": 0}]
)
def test_a_bad_option_is_refused_by_name(gpt, options):
    with pytest.raises(ag.GraphError, match=next(iter(options))):
        agents.create_agent(gpt.model(), **options)


async def test_a_nested_agent_streams_through_its_parent_and_hands_back_each_message_once(provider):
    async def greet(state):
        return ag.Command(update=user("go"), value=99)

    agent = agents.create_agent(provider.model(one_call_then_text), [add], max_iterations=2)
    graph = ag.Graph(Team).add_sequence([("greet", greet), ("agent", agent), ("keep", keep)])
    result, events = await watch(graph.add_edge(ag.START, "greet").compile(), None)
    assert (len(result.state.messages), result.state.usage.requests, result.state.answers) == (4, 2, ["sum"])
    assert [(event.path, event.node, event.data) for event in emitted(events, "token")] == [
        (("agent",), "model", "sum")
    ]


async def test_an_agent_nests_in_a_typed_dict_graph(gpt):
    class Chat(TypedDict):
        messages: Annotated[list, operator.add]

    graph = ag.Graph(Chat).add_node("agent", agents.create_agent(gpt.model(ADD, Say("ok")), [add]))
    result = await graph.add_edge(ag.START, "agent").compile().run(user("go"))
    assert [message["role"] for message in result.state["messages"]] == ["user", "assistant", "tool", "assistant"]


async def test_parallel_agents_pause_resume_and_keep_their_messages_together_over_two_runs(provider, sqlite_url):
    model = provider.model(one_call_then_text)
    graph = ag.Graph(Team).add_node("keep", keep)
    for name in ("left", "right"):
        graph.add_node(name, agents.create_agent(model, [add], max_iterations=2, policy=lambda call, ctx: "ask"))
        graph.add_edge(ag.START, name).add_edge(name, "keep")
    app = graph.compile()
    for runs in (1, 2):
        async with ag.open_store(sqlite_url) as store:
            asked = {q.path[0]: q.id for q in (await app.thread("t", store).run(user("go"))).interrupts}
            await app.thread("t", store).resume({asked["right"]: False})
            state = (await app.thread("t", store).resume({asked["left"]: True})).state
        assert (len(state.messages), state.usage.requests, state.answers) == (7 * runs, 4 * runs, ["sum"] * 2 * runs)
        assert results(state.messages[-6:-3]) == ["1"]
        assert "declined" in results(state.messages[-3:])[0]


async def test_one_agent_serves_many_sends_each_with_its_own_conversation(gpt):
    agent = agents.create_agent(gpt.model(lambda request: Say(history(request)[-1]["content"].upper())))
    graph = ag.Graph(Team).add_node("agent", agent).add_node("keep", keep).add_edge("agent", "keep")
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("agent", user(text)) for text in "abc"], ["agent"])
    state = (await graph.compile().run()).state
    assert (state.answers, state.usage.requests) == (["A", "B", "C"], 3)


class Stuck:
    """An agent whose first call hangs until `free` is set, and whose second is quick."""

    def __init__(self, provider):
        self.free, self.added = trio.Event(), 0
        calls = [("hang", {}), ("add", {"a": 1})]
        self.app = agents.create_agent(provider.model(Say(calls=calls), Say("ok")), [self.hang, self.add])

    async def hang(self) -> str:
        await self.free.wait()
        return "freed"

    async def add(self, a: int) -> int:
        self.added += 1
        return a


async def one_result(run):
    async with run.subscribe(nodes=["tool"]) as changes:
        await anext(changes)


async def test_after_a_cancelled_call_the_next_message_is_sent_with_a_valid_history(provider, sqlite_url):
    app = Stuck(provider).app
    async with ag.open_store(sqlite_url) as store:
        async with app.thread("t", store).start(user("go")) as run:
            await one_result(run)
            run.cancel()
        assert results((await app.thread("t", store).load()).state.messages) == ["1"]
        assert (await app.thread("t", store).run(user("never mind"))).value["text"] == "ok"
    assert results(provider.sent()) == [INTERRUPTED, "1"]
    assert provider.sent()[-1] == {"role": "user", "content": "never mind"}


@pytest.mark.parametrize("then", ["resume", "discard"])
async def test_a_stopped_thread_resumes_only_the_unfinished_call_or_goes_on_without_it(provider, sqlite_url, then):
    stuck = Stuck(provider)
    async with ag.open_store(sqlite_url) as store:
        thread = stuck.app.thread("t", store)
        with trio.CancelScope() as scope:
            async with thread.start(user("go")) as run:
                await one_result(run)
                scope.cancel()
        stuck.free.set()
        result = await (thread.resume() if then == "resume" else thread.run(user("next"), discard=True))
    assert (result.value["text"], stuck.added) == ("ok", 1)
    assert results(provider.sent()) == ["freed" if then == "resume" else INTERRUPTED, "1"]


async def test_a_message_that_arrives_during_a_call_is_sent_after_the_results(provider):
    stuck = Stuck(provider)
    async with stuck.app.start(user("go")) as run:
        await one_result(run)
        await run.update(user("hurry"))
        stuck.free.set()
    assert results(provider.sent()) == ["freed", "1"]
    assert provider.sent()[-1] == {"role": "user", "content": "hurry"}


async def test_text_that_cannot_be_encoded_does_not_spoil_a_thread(provider, sqlite_url):
    async with ag.open_store(sqlite_url) as store:
        await agents.create_agent(provider.model(Say("ok"))).thread("t", store).run(user("é😀\ud800"))
    assert provider.sent() == user("é😀\ufffd")["messages"]
