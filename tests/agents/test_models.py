import subprocess
import sys

import openai
import pytest

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Raw, Say, Status, chunk, message_events, message_item, reasoning_item
from tests.agents.support import add, emitted, happened, results, system_of, user, watch

AT_ONCE = ag.Retry(attempts=2, delay=0, on=agents.IncompleteReply)


def alone(node):
    return ag.Graph(agents.AgentState).add_node("reply", node).add_edge(ag.START, "reply").compile()


def test_importing_the_package_loads_no_sdk():
    code = "import sys, actorgraph.agents; print({'openai', 'anthropic', 'mcp', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


async def test_a_model_node_streams_tokens_and_adds_a_message_and_usage(provider):
    result, events = await watch(alone(provider.model(Say("Hello, wörld"))), user("hi"))
    assert [event.data for event in emitted(events, "token")] == ["Hel", "lo,", " wö", "rld"]
    content = "Hello, wörld" if provider.sdk is openai else [{"type": "text", "text": "Hello, wörld"}]
    items = {"output": [reasoning_item(0), message_item(0, content)]} if provider.name == "responses" else {}
    assert result.state.messages[1:] == [{"role": "assistant", "content": content, **items}]
    assert result.state.usage == agents.Usage(requests=1, input_tokens=10, cached_tokens=4, output_tokens=5)
    assert result.value == {"text": "Hello, wörld", "stop": "done"}


async def test_the_system_prompt_and_parameters_are_sent_and_not_stored(provider):
    result = await alone(provider.model(Say("ok"), system="Be brief.", service_tier="auto")).run(user("hi"))
    [request] = provider.server.requests
    assert (request["model"], request["service_tier"], "tools" in request) == ("scripted", "auto", False)
    assert system_of(request) == "Be brief."
    assert [message["role"] for message in result.state.messages] == ["user", "assistant"]


async def test_a_client_can_come_from_deps(provider):
    provider.server.script = [Say("ok")]
    app = alone(provider.kind(lambda deps: deps, "scripted"))
    assert (await app.run(user("hi"), deps=provider.client())).value["text"] == "ok"
    with pytest.raises(ag.NodeError, match=r"got NoneType.*deps="):
        await app.run(user("hi"))


def test_a_blocking_client_the_other_providers_client_and_reserved_parameters_are_refused(gpt, claude):
    for client in (openai.OpenAI(base_url=gpt.server.url, api_key="none"), claude.client()):
        with pytest.raises(ag.GraphError, match=r"needs an openai\.AsyncOpenAI"):
            agents.OpenAIModel(client, "scripted")
    for params in ({"stream": False}, {"tools": []}, {"n": 2}):
        with pytest.raises(ag.GraphError, match=f"{next(iter(params))}="):
            gpt.model(**params)


async def test_ask_takes_a_prompt_and_gives_calls_without_running_them(provider):
    model = provider.model(Say("Adding.", [("add", {"a": 1})]))

    async def node(state, ctx):
        reply = await model.ask(ctx, "sum", tools=[add])
        assert reply.calls == [agents.ToolCall("call_0_0", "add", {"a": 1})]
        return ag.Command(update={"usage": reply.usage}, value=[reply.text, reply.stop])

    result = await alone(node).run()
    assert (result.value, result.state.usage.requests) == (["Adding.", "tools"], 1)
    assert provider.sent() == user("sum")["messages"]


async def test_a_429_is_retried_by_the_client(provider):
    result = await agents.create_agent(provider.model(Status(429), Say("ok"))).run(user("hi"))
    assert (result.value["text"], result.state.usage.requests, len(provider.server.requests)) == ("ok", 1, 2)


async def test_a_lasting_429_fails_the_run_with_the_clients_error(provider):
    with pytest.raises(ag.NodeError) as caught:
        await agents.create_agent(provider.model(lambda request: Status(429))).run(user("hi"))
    assert isinstance(caught.value.__cause__, provider.sdk.RateLimitError)
    assert len(provider.server.requests) == 3


@pytest.mark.parametrize("end", ["cut", "early", "error"])
async def test_a_stream_that_stops_midway_commits_nothing_and_is_asked_again(provider, end):
    model = provider.model(Say("half of this is lost", end=end), Say("whole"))
    result, events = await watch(agents.create_agent(model, retry=AT_ONCE), user("hi"))
    assert (result.value["text"], len(result.state.messages)) == ("whole", 2)
    assert {event.attempt for event in emitted(events, "token")} == {1, 2}
    assert "".join(event.data for event in emitted(events, "token") if event.attempt == 2) == "whole"


async def test_without_retry_a_cut_stream_fails_the_run(provider):
    with pytest.raises(ag.NodeError) as caught:
        await alone(provider.model(Say("half of this is lost", end="cut"))).run(user("hi"))
    assert isinstance(caught.value.__cause__, agents.IncompleteReply)
    assert len(caught.value.state.messages) == 1


async def test_a_reply_that_the_server_aborted_is_incomplete(gpt):
    with pytest.raises(ag.NodeError, match="IncompleteReply"):
        await alone(gpt.model(Raw([chunk({"content": "hal"}), chunk({}, "abort")]))).run(user("hi"))


# httpx2 leaves one generator of its transport for trio to close.
@pytest.mark.filterwarnings("error", "ignore:Async generator 'httpcore2:ResourceWarning")
@pytest.mark.parametrize("waiting_for", ["the server", "a subscriber"])
async def test_cancelling_closes_the_request(provider, waiting_for):
    app = alone(provider.model(Say("on and " * 20, end="hang")))
    options = {"buffer": 1, "overflow": "block"} if waiting_for == "a subscriber" else {}
    async with app.start(user("hi")) as run, run.events(**options) as events:
        async for event in events:
            if isinstance(event, ag.Emitted):
                break
        await happened(provider.server.hanging)
        run.cancel()
        await happened(provider.server.hung_up)
    assert (await run.wait()).status == "cancelled"
    assert len(run.state.messages) == 1


@pytest.mark.parametrize("text", ["I cannot help.", ""])
async def test_a_refusal_is_reported_and_the_conversation_can_go_on(provider, text):
    filtered = Raw([chunk({}, "content_filter")]) if provider.name == "openai" and not text else None
    app = agents.create_agent(provider.model(filtered or Say(text, end="refusal"), Say("ok")))
    async with ag.open_store("memory://") as store:
        thread = app.thread("t", store)
        assert (await thread.run(user("bad"))).value == {"text": text, "stop": "refusal"}
        assert (await thread.run(user("good"))).value == {"text": "ok", "stop": "done"}


async def test_the_calls_of_a_reply_that_ran_out_of_tokens_do_not_run(provider):
    model = provider.model(Say("So", [("add", {"a": 1}), ("add", '{"a": 12')], end="length"))
    result = await agents.create_agent(model, [add]).run(user("hi"))
    assert result.value == {"text": "So", "stop": "length"}
    assert ["did not run" in text for text in results(result.state.messages)] == [True, True]


@pytest.mark.parametrize(
    "marks",
    [
        [{"index": 0}, {"index": 1}],
        [{"index": 0, "id": "x"}, {"index": 1, "id": "x"}],
        [{"index": 0, "id": "x"}, {"index": 0, "id": "y"}],
        [{"id": "x"}, {"id": "y"}],
    ],
    ids=["no ids", "one id", "one index", "no index"],
)
async def test_calls_are_told_apart_however_a_compatible_server_marks_them(gpt, marks):
    calls = [{**mark, "function": {"name": "add", "arguments": f'{{"a": {n}}}'}} for n, mark in enumerate(marks)]
    step = Raw([*(chunk({"tool_calls": [call]}) for call in calls), chunk({}, "stop")])
    await agents.create_agent(gpt.model(step, step, Say("ok")), [add]).run(user("hi"))
    assert results(gpt.sent()) == ["0", "1", "0", "1"]


async def test_reasoning_and_extra_fields_of_a_call_go_back_to_a_compatible_server(gpt):
    call = {"index": 0, "id": "x", "function": {"name": "add", "arguments": '{"a": 1}'}, "extra_content": {"sig": "s"}}
    step = Raw([chunk({"reasoning_content": "hm"}), chunk({"tool_calls": [call]}, "tool_calls")])
    _, events = await watch(agents.create_agent(gpt.model(step, Say("ok")), [add]), user("hi"))
    assert [event.data for event in emitted(events, "thinking")] == [gpt.sent()[1]["reasoning_content"]] == ["hm"]
    assert gpt.sent()[1]["tool_calls"][0]["extra_content"] == {"sig": "s"}


async def test_signed_thinking_and_the_providers_own_tools_go_back_when_it_pauses(claude):
    thought = [{"type": "thinking_delta", "thinking": "hm"}, {"type": "signature_delta", "signature": "s"}]
    search = {"type": "server_tool_use", "id": "x", "name": "web_search", "input": {}}
    query = [{"type": "input_json_delta", "partial_json": '{"query": "q"}'}]
    blocks = [({"type": "thinking", "thinking": "", "signature": ""}, thought), (search, query)]
    model = claude.model(Raw(list(message_events(blocks, "pause_turn"))), Say("ok"))
    assert (await agents.create_agent(model).run(user("hi"))).value == {"text": "ok", "stop": "done"}
    signed = {"type": "thinking", "thinking": "hm", "signature": "s"}
    assert claude.sent()[1:] == [{"role": "assistant", "content": [signed, {**search, "input": {"query": "q"}}]}]


async def test_input_that_is_no_conversation_is_refused_before_any_request(gpt):
    app = agents.create_agent(gpt.model())
    for messages in (["hi"], [{"content": "hi"}]):
        with pytest.raises(ag.ValidationError, match="messages"):
            await app.run({"messages": messages})
    with pytest.raises(ag.NodeError, match="no message to reply to"):
        await app.run()
    assert gpt.server.requests == []


async def test_bare_text_in_a_list_is_refused_before_it_spoils_a_thread(provider):
    with pytest.raises(ag.ValidationError, match="bare text"):
        await agents.create_agent(provider.model()).run(user(["hi"]))
