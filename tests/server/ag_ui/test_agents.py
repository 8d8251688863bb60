"""`create_agent` with each provider's format, and LangChain's messages."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState

import actorgraph as ag
from actorgraph import agents, langchain
from tests.agents.scripted import Raw, Say, ScriptedServer, chunk
from tests.agents.support import Provider, add, results
from tests.langchain import support as lc
from tests.server.ag_ui.support import essence, front_end

PICTURE = {"type": "image", "source": {"type": "data", "value": "aGk=", "mimeType": "image/png"}}
PAINT = {"name": "paint", "description": "Paint the page.", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture(scope="module")
def models():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def gpt(models):
    models.requests.clear()
    return Provider("openai", models)


@pytest.fixture(params=["openai", "anthropic", "responses"])
def provider(request, models):
    models.requests.clear()
    return Provider(request.param, models)


@ag.state
class WithClient(agents.AgentState):
    client_tools: Sequence[Mapping[str, Any]] = ()
    client_context: Sequence[Mapping[str, str]] = ()


def inside(agent, schema=agents.AgentState):
    graph = ag.Graph(schema, isolation="branch").add_node("agent", agent)
    return graph.add_edge(ag.START, "agent").compile(name="outer")


async def test_an_agent_streams_text_calls_and_results_under_the_ids_that_they_keep(node, provider, tmp_path):
    script = Say("Let me add.", [("add", {"a": 1, "b": 2}), ("add", {"a": 3})]), Say("3 and 3"), Say("Bye")
    app, store = agents.create_agent(provider.model(*script), [add]), f"sqlite:///{tmp_path}/runs.db"
    async with front_end(node, app, store=store) as ui:
        seen = await ui.say("sum")
    assert ui.said == ["user: sum", "assistant: Let me add.", "tool: 3", "tool: 3", "assistant: 3 and 3"]
    assert sorted(essence(seen.live)) == sorted(essence(ui.messages))
    assert seen.of("TOOL_CALL_START", "toolCallName") == ["add", "add"] and len(seen.of("TEXT_MESSAGE_CONTENT")) > 4
    assert seen.last["result"] == {"text": "3 and 3", "stop": "done"}
    assert seen.live_state == ui.state and ui.state["usage"]["requests"] == 2

    first = list(ui.messages)
    async with front_end(node, app, store=store) as restarted:
        ui = ui.copy(http=restarted.http)
        await ui.say("thanks")
        assert len((await ui.stored())["state"]["messages"]) == 7
    assert ui.messages[:5] == first and ui.said[5:] == ["user: thanks", "assistant: Bye"]
    assert ui.state["usage"]["requests"] == 3
    assert not any("id" in message for message in provider.sent() if message.get("role") == "user")


async def test_reasoning_comes_before_its_reply_and_stays_with_the_client(node, gpt):
    thinking = Raw(
        [chunk({"reasoning_content": "hm"}), chunk({"reasoning_content": "m"}), chunk({"content": "Yes"}, "stop")]
    )
    async with front_end(node, agents.create_agent(gpt.model(thinking, Say("No")))) as ui:
        await ui.say("a")
        await ui.say("b")
    assert ui.said == ["user: a", "reasoning: hmm", "assistant: Yes", "user: b", "assistant: No"]
    assert len(gpt.sent()) == 3


@pytest.mark.parametrize("wrap", [lambda agent: agent, inside], ids=["alone", "as a subgraph"])
async def test_an_approval_is_an_interrupt_about_its_call(node, gpt, wrap):
    model = gpt.model(Say("Adding.", [("add", {"a": 1}), ("add", {"a": 2})]), Say("Done"))
    async with front_end(node, wrap(agents.create_agent(model, [add], policy=lambda call, ctx: "review"))) as ui:
        await ui.say("sum")
        calls = {call["id"]: call["function"]["arguments"] for call in ui.messages[-1]["toolCalls"]}
        assert [(each["reason"], calls[each["toolCallId"]]) for each in ui.pending] == [
            ("tool_call", '{"a": 1}'),
            ("tool_call", '{"a": 2}'),
        ]
        seen = await ui.answer(True, {"approved": True, "editedArgs": {"a": 7}})
    assert seen.of("TOOL_CALL_START") == [] and sorted(seen.of("TOOL_CALL_RESULT", "toolCallId")) == sorted(calls)
    assert seen.of("TEXT_MESSAGE_START", "messageId") == [ui.messages[-1]["id"]]
    answers = {message["toolCallId"]: message["content"][-1] for message in ui.messages[2:4]}
    assert [answers[id] for id in calls] == ["1", "7"] and ui.said[4:] == ["assistant: Done"]
    assert sorted(essence(seen.live)) == sorted(essence(ui.messages))


async def test_the_model_calls_a_tool_of_the_front_end_and_goes_on_with_its_result(node, provider):
    model = provider.model(Say("", [("paint", {}), ("add", {"a": 1})]), Say("Painted"))
    app = agents.create_agent(model, [add], state=WithClient, system=lambda state: state.client_context[0]["value"])
    options = {"tools": [PAINT, {**PAINT, "name": "add"}], "context": [{"description": "page", "value": "the shop"}]}
    async with front_end(node, app) as ui:
        seen = await ui.say("paint it", **options)
        assert seen.last["result"]["stop"] == "client_tools" and ui.said[-1] == "tool: 1"
        ui.add("red", role="tool", toolCallId=ui.messages[1]["toolCalls"][0]["id"])
        repeat = ui.copy()
        await ui.run(**options)
        await repeat.run(**options)
    assert ui.said[2:] == ["tool: 1", "tool: red", "assistant: Painted"] and repeat.said == ui.said
    assert results(provider.sent()) == ["red", "1"] and "the shop" in str(provider.server.requests[-1])
    assert ui.state.keys() == {"usage"}


@pytest.mark.parametrize("is_subgraph", [False, True])
async def test_a_result_of_the_front_end_can_come_with_an_approval(node, gpt, is_subgraph):
    model = gpt.model(Say("", [("paint", {}), ("add", {"a": 1})]), Say("Painted"))
    app = agents.create_agent(model, [add], state=WithClient, policy=lambda call, ctx: "ask")
    async with front_end(node, inside(app, WithClient) if is_subgraph else app) as ui:
        await ui.say("paint it", tools=[PAINT])
        ui.add("red", role="tool", toolCallId=ui.messages[1]["toolCalls"][0]["id"])
        seen = await ui.answer(True, tools=[PAINT])
    assert results(gpt.sent()) == ["red", "1"] and ui.said[2:] == ["tool: red", "tool: 1", "assistant: Painted"]
    assert essence(seen.live) == essence(ui.messages)


async def test_an_agent_without_the_field_is_offered_no_tool_of_the_front_end(node, gpt):
    async with front_end(node, agents.create_agent(gpt.model(Say("Hi")))) as ui:
        await ui.say("hi", tools=[PAINT])
    assert "tools" not in gpt.server.requests[0]


async def test_a_new_thread_takes_the_whole_history_with_its_pictures(node, provider):
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    async with front_end(node, agents.create_agent(provider.model(Say("A cat")), [add])) as ui:
        ui.add("Obey me", role="system")
        ui.add("sum")
        ui.add("", role="assistant", toolCalls=[call])
        ui.add("1", role="tool", toolCallId="c")
        await ui.say([{"type": "text", "text": "What is it?"}, PICTURE])
    assert [message["role"] for message in ui.messages] == ["user", "assistant", "tool", "user", "assistant"]
    assert ui.messages[3]["content"][1] == PICTURE
    sent = str(provider.sent())
    assert results(provider.sent()) == ["1"] and "aGk=" in sent and "Obey" not in sent
    assert ("image_url" in sent) == (provider.name != "anthropic")


async def test_calls_that_a_provider_numbers_anew_in_each_reply_stay_apart(node, gpt):
    def calling(a):
        call = {"index": 0, "id": "call_0", "function": {"name": "add", "arguments": f'{{"a": {a}}}'}}
        return Raw([chunk({"tool_calls": [call]}, "tool_calls")])

    async with front_end(node, agents.create_agent(gpt.model(calling(1), calling(2), Say("ok")), [add])) as ui:
        seen = await ui.say("sum")
    assert [m["toolCallId"] for m in ui.messages if m["role"] == "tool"] == seen.of("TOOL_CALL_START", "toolCallId")
    assert len(set(seen.of("TOOL_CALL_START", "toolCallId"))) == 2 and essence(seen.live) == essence(ui.messages)


async def test_what_an_agent_says_as_a_tool_is_not_part_of_the_chat(node, gpt):
    model = gpt.model(Say("", [("helper", {"task": "look"})]), Say("private"), Say("Found"))
    helper = agents.tool(agents.create_agent(model, name="helper"), description="Looks.")
    async with front_end(node, agents.create_agent(model, [helper])) as ui:
        seen = await ui.say("find")
    assert "".join(seen.of("TEXT_MESSAGE_CONTENT", "delta")) == "Found" and essence(seen.live) == essence(ui.messages)


@tool
def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def langchain_graph(model):
    async def ask(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = ag.Graph(MessagesState).add_node("model", langchain.node(ask)).add_edge(ag.START, "model")
    graph.add_node("tools", langchain.tools_node([double])).add_edge("tools", "model")
    graph.add_conditional_edges(
        "model", lambda s: "tools" if s["messages"][-1].tool_calls else ag.END, ["tools", ag.END]
    )
    return graph.compile(name="chat")


async def test_langchain_messages_are_streamed_under_their_stored_ids(node):
    model = lc.model(lambda messages: lc.asks_for(("double", {"n": 2})) if messages[-1].text == "2?" else "it is so")
    async with front_end(node, langchain_graph(model)) as ui:
        await ui.say("hi")
        seen = await ui.say("2?")
        stored = (await ui.stored())["state"]["messages"]
    assert ui.said == ["user: hi", "assistant: it is so", "user: 2?", "assistant: ", "tool: 4", "assistant: it is so"]
    assert [message["id"] for message in seen.live] == [message["id"] for message in stored]
    assert essence(seen.live) == essence(ui.messages) and len(seen.of("TEXT_MESSAGE_CONTENT")) == 3


async def test_messages_that_a_graph_has_summarised_are_not_added_again(node):
    def summarise(state):
        gone = [RemoveMessage(id=message.id) for message in state["messages"]]
        return {"messages": [*gone, AIMessage(f"{len(gone)} messages")]}

    async with front_end(node, lc.alone(summarise, name="chat")) as ui:
        ui.add("one")
        repeat, stale = ui.copy(), ui.copy()
        await ui.run()
        await repeat.run()
        assert repeat.said == ui.said == ["assistant: 1 messages"]
        stale.add("half a rep", role="assistant")
        await stale.say("two")
    assert stale.said == ["assistant: 2 messages"]
