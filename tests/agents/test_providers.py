"""What real providers send, and what they refuse."""

import jsonschema
import mcp
import pytest
from mcp import types
from mcp.server import Server

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Raw, Say, Status, chunk, message_events
from tests.agents.support import add, emitted, results, user, watch

CALL = {"index": 0, "id": "x", "function": {"name": "add", "arguments": '{"a": 1}'}}


def stream(*deltas, finish="stop"):
    return Raw([*map(chunk, deltas), chunk({}, finish)])


def texts(events, kind):
    return "".join(event.data for event in emitted(events, kind))


def demanding(step, **fields):
    """A server that plays `step`, and then insists on these fields in the message that it sent."""

    def script(request):
        if len(request["messages"]) == 1:
            return step
        sent = {name: value for name, value in request["messages"][1].items() if name not in ("role", "tool_calls")}
        return Say("ok") if sent == {"content": None, **fields} else Status(400, f"got {sent}")

    return script


async def test_reasoning_details_go_back_as_whole_signed_blocks_from_a_stored_thread(gpt, sqlite_url):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "data": data, "index": 0} for data in ("AA", "BB")]
    step = stream(
        {"reasoning": "ha", "reasoning_details": [{**block, "text": "ha", "signature": ""}]},
        {"reasoning": "ha", "reasoning_details": [{**block, "text": "ha", "signature": None}]},
        {"reasoning": None, "reasoning_details": [{**block, "signature": "one"}]},
        {"reasoning_details": [{**block, "text": "so", "signature": "two"}]},
        {"reasoning_details": sealed, "tool_calls": [CALL]},
        {"reasoning_details": []},
    )
    whole = [{**block, "text": "haha", "signature": "one"}, {**block, "text": "so", "signature": "two"}, *sealed]
    model = gpt.model(demanding(step, reasoning="haha", reasoning_details=whole))
    app = agents.create_agent(model, [add], policy=lambda call, ctx: "ask")
    async with ag.open_store(sqlite_url) as store:
        result, events = await watch(app.thread("t", store), user("hi"))
        assert (await app.thread("t", store).resume({result.interrupts[0].id: True})).value["text"] == "ok"
    assert texts(events, "thinking") == "hahaso"


@pytest.mark.parametrize(
    ("deltas", "fields"),
    [
        ([{"reasoning_content": ""}, {"reasoning_content": None}], {"reasoning_content": ""}),
        ([{"opaque": "ab"}, {"opaque": "cd"}], {"opaque": "abcd"}),
        ([{"name": "bot", "role": "assistant"}] * 2, {"name": "bot"}),
        ([{"extra": {"a": {"sig": "s"}}}, {"extra": {"n": 0}}], {"extra": {"a": {"sig": "s"}, "n": 0}}),
        (
            [{"annotations": [{"url": "a"}]}, {"annotations": [{"url": "b"}]}],
            {"annotations": [{"url": "a"}, {"url": "b"}]},
        ),
        ([{"refusal": "", "function_call": None, "index": 0, "tool_calls": []}], {}),
    ],
    ids=["empty reasoning", "text", "a repeated label", "an object", "a list", "padding"],
)
async def test_the_fields_of_a_message_that_we_do_not_know_go_back(gpt, deltas, fields):
    model = gpt.model(demanding(stream(*deltas, {"tool_calls": [CALL]}), **fields))
    assert (await agents.create_agent(model, [add]).run(user("hi"))).value["text"] == "ok"


async def test_content_in_parts_keeps_its_text_and_its_thinking(gpt):
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    parts = ["", [thought("h")], [thought("m"), {"type": "text", "text": "Fo"}], "ur"]
    model = gpt.model(stream(*({"content": part} for part in parts)))
    result, events = await watch(agents.create_agent(model), user("hi"))
    assert (result.value["text"], texts(events, "token"), texts(events, "thinking")) == ("Four", "Four", "hm")
    assert result.state.messages[1]["content"] == [thought("hm"), {"type": "text", "text": "Four"}]


async def test_thinking_that_comes_in_two_fields_is_emitted_once(gpt):
    model = gpt.model(stream({"reasoning": "hm", "reasoning_content": "hm"}, {"content": "ok"}))
    assert texts((await watch(agents.create_agent(model), user("hi")))[1], "thinking") == "hm"


@pytest.mark.parametrize("finish", [None, ""])
async def test_a_stream_that_ends_properly_needs_no_finish_reason(gpt, finish):
    model = gpt.model(stream({"tool_calls": [CALL]}, finish=finish), stream({"content": "ok"}, finish=finish))
    result = await agents.create_agent(model, [add], retry=None).run(user("hi"))
    assert (result.value, results(result.state.messages)) == ({"text": "ok", "stop": "done"}, ["1"])


@pytest.mark.parametrize(
    "step",
    [Raw([]), Raw([{**chunk({"content": "\ndata: [DONE]\n"}), "usage": {"completion_tokens": 1}}], whole=False)],
    ids=["nothing but the end", "the end only in the text"],
)
async def test_a_stream_with_no_finish_reason_is_not_whole_without_a_reply_and_an_end(gpt, step):
    with pytest.raises(ag.NodeError, match="ended before its reply did"):
        await agents.create_agent(gpt.model(step), retry=None).run(user("hi"))


@pytest.mark.parametrize(
    ("finish", "stop"), [("model_length", "length"), ("MAX_TOKENS", "length"), ("end_turn", "done"), ("STOP", "done")]
)
async def test_other_servers_words_for_the_end_are_understood(gpt, finish, stop):
    result = await agents.create_agent(gpt.model(stream({"content": "so"}, finish=finish))).run(user("hi"))
    assert result.value == {"text": "so", "stop": stop}


@pytest.mark.parametrize("reason", ["novel", "schema_enforcement_failed"])
async def test_an_unknown_stop_reason_is_named_and_runs_no_call(gpt, claude, reason):
    use = {"type": "tool_use", "id": "x", "name": "add", "input": {"a": 1}}
    steps = {gpt: stream({"tool_calls": [CALL]}, finish=reason), claude: Raw(list(message_events([(use, [])], reason)))}
    for provider, step in steps.items():
        with pytest.raises(ag.NodeError, match=f"IncompleteReply.*{reason!r}") as caught:
            await agents.create_agent(provider.model(lambda request, s=step: s), [add], retry=None).run(user("hi"))
        assert len(caught.value.state.messages) == 1


def piece(name, arguments, **marks):
    return {"id": "", **marks, "function": {"name": name, "arguments": arguments}}


def one() -> int:
    return 1


@pytest.mark.parametrize(
    ("chunks", "told"),
    [
        ([[piece("add", '{"a": 1}'), piece("add", '{"a": 2}')]], ["1", "2"]),
        ([[piece("add", '{"a": 1}')], [piece("add", '{"a": 1}')]], ["1", "1"]),
        ([[piece("add", '{"a": 1}', index=0)], [piece("add", '{"a": 2}', index=0)]], ["1", "2"]),
        ([[piece("add", "")], [piece("", '{"a": 1}')], [piece("add", "")], [piece("", '{"a": 2}')]], ["1", "2"]),
        ([[piece("one", "")], [piece("add", '{"a": 2}')]], ["1", "2"]),
        ([[piece("one", ""), piece("one", "")]], ["1", "1"]),
        ([[piece("add", '{"a"')], [piece("add", ": 3}")], [piece("add", "")]], ["3"]),
        ([[piece("add", '{"a": 3}', index=0)], [piece("add", "", index=0)]], ["3"]),
        ([[piece("a", "", index=0)], [piece("dd", '{"a": 3}', index=0)]], ["3"]),
        ([[piece("add", {"a": 3})]], ["3"]),
    ],
)
async def test_calls_with_empty_ids_are_neither_merged_nor_split(gpt, chunks, told):
    model = gpt.model(stream(*({"tool_calls": calls} for calls in chunks)), Say("ok"))
    await agents.create_agent(model, [add, one]).run(user("hi"))
    assert results(gpt.sent()) == told


def offered(request):
    tools = [tool.get("function", tool) for tool in request["tools"]]
    return [tool.get("parameters") or tool["input_schema"] for tool in tools]


async def test_tuples_are_offered_in_a_schema_that_providers_accept(provider):
    def route(start: tuple[float, float], stops: list[tuple[str, int]] | None = None, none: tuple[()] = ()) -> str:
        return repr((start, stops))

    arguments = {"start": [1.5, 2.5], "stops": [["a", 1]]}
    await agents.create_agent(provider.model(Say(calls=[("route", arguments)]), Say("ok")), [route]).run(user("hi"))
    assert results(provider.sent()) == ["((1.5, 2.5), [('a', 1)])"]
    schema = jsonschema.Draft202012Validator(offered(provider.server.requests[0])[0])
    assert [schema.is_valid(given) for given in (arguments, {"start": [1, 2, 3]})] == [True, False]


def mcp_client(schemas, result=lambda name: {"content": [{"type": "text", "text": name}]}):
    async def list_tools(ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=s) for name, s in schemas.items()])

    async def call_tool(ctx, params):
        return types.CallToolResult(**result(params.name))

    return mcp.Client(Server("test", on_list_tools=list_tools, on_call_tool=call_tool))


async def call_each(provider, client):
    async with client:
        tools = await agents.mcp_tools(client)
        model = provider.model(Say(calls=[(tool.name, {}) for tool in tools]), Say("ok"))
        await agents.create_agent(model, tools).run(user("hi"))
    return [tool.name for tool in tools], results(provider.sent())


async def test_loose_mcp_schemas_are_offered_in_a_form_that_providers_accept(provider):
    word = {"type": "string"}
    lists = {
        "bare": {"type": ["array", "null"], "default": {"type": "array"}},
        "pair": {"type": "array", "items": [word, word]},
        "items": {"$ref": "#/$defs/deep"},
    }
    schemas = {
        "bare": {"type": "object"},
        "lists": {"type": "object", "properties": lists, "$defs": {"deep": {"anyOf": [{"type": "array"}]}}},
        "either": {"type": "object", "oneOf": [{"properties": {key: word}, "required": [key]} for key in "ab"]},
    }
    assert (await call_each(provider, mcp_client(schemas)))[1] == list(schemas)
    _, mended, either = offered(provider.server.requests[0])
    assert mended["properties"]["bare"]["default"] == {"type": "array"}
    assert (either["properties"], "oneOf" in either["description"]) == ({"a": word, "b": word}, True)


@pytest.mark.parametrize(
    ("texts", "structured", "told"),
    [
        (["Found 1."], {"rows": [1]}, 'Found 1.\n{"rows": [1]}'),
        (['{\n "rows": [1]}'], {"rows": [1]}, '{\n "rows": [1]}'),
        (["tea"], {"result": "tea"}, "tea"),
        (["1", "a"], {"result": [1, "a"]}, "1\na"),
        (["1"], {"result": [1, 2]}, '1\n{"result": [1, 2]}'),
        ([], {"result": []}, '{"result": []}'),
    ],
)
async def test_an_mcp_result_gives_its_text_and_its_structured_content_once(gpt, texts, structured, told):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structured_content": structured}
    assert (await call_each(gpt, mcp_client({"find": {"type": "object"}}, lambda name: result)))[1] == [told]


async def test_an_mcp_error_with_no_content_says_that_it_failed(provider):
    client = mcp_client({"fail": {"type": "object"}}, lambda name: {"content": [], "is_error": True})
    assert (await call_each(provider, client))[1] == ["Error: The tool failed, and gave no reason."]


async def test_mcp_names_that_would_collide_stay_distinct_in_any_order(gpt):
    own = ["a.b", "a_b", "a/b", "c.d", "x" * 64 + "1", "x" * 64 + "2"]
    names, told = await call_each(gpt, mcp_client({name: {"type": "object"} for name in own}))
    assert (told, names[1], names[3]) == (own, "a_b", "c_d")
    gpt.server.requests.clear()
    assert (await call_each(gpt, mcp_client({name: {"type": "object"} for name in own[::-1]})))[0] == names[::-1]


def answered(**result):
    use = {"type": "tool_use", "id": "x", "name": "add", "input": {}}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": "\n\n"}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", **result}]},
    ]


@pytest.mark.parametrize(
    "stored",
    [
        answered(content="", is_error=True),
        answered(is_error=True),
        answered(content=" \n"),
        answered(content=[{"type": "text", "text": " "}], is_error=True),
        [{"role": "assistant", "content": " "}, {"role": "user", "content": "\n"}],
        [{"role": "assistant", "content": [{"type": "thinking", "thinking": "cut o", "signature": ""}]}],
        [{"role": "assistant", "content": [{"type": "text", "text": "Let me search. "}]}],
    ],
)
async def test_a_stored_history_that_anthropic_would_refuse_is_mended(claude, stored):
    messages = [*user("hi")["messages"], *stored]
    result = await agents.create_agent(claude.model(Say("ok")), system=" ").run({"messages": messages})
    assert (result.value["text"], result.state.messages[:-1]) == ("ok", messages)


async def test_a_blank_message_does_not_make_anthropic_continue_its_last_reply(claude):
    async with ag.open_store("memory://") as store:
        thread = agents.create_agent(claude.model(Say("Hello"), Say("Yes?"))).thread("t", store)
        await thread.run(user("hi"))
        await thread.run(user(" "))
    assert [message["role"] for message in claude.sent()] == ["user", "assistant", "user"]


async def test_sampling_parameters_reach_anthropic(claude):
    model = claude.model(Say("ok"), temperature=0, top_k=5, extra_body={"top_p": 0.5})
    await agents.create_agent(model).run(user("hi"))
    assert claude.server.requests[0].items() >= {"temperature": 0, "top_k": 5, "top_p": 0.5}.items()


async def test_the_default_max_tokens_leaves_room_beside_a_thinking_budget(claude):
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    await agents.create_agent(claude.model(Say("ok"), thinking=thinking)).run(user("hi"))
    assert claude.server.requests[0]["max_tokens"] == 34_096
    with pytest.raises(ag.NodeError, match="max_tokens must be greater"):
        await agents.create_agent(claude.model(thinking=thinking, max_tokens=2000)).run(user("hi"))


async def test_a_messages_stream_that_ends_properly_needs_no_stop_reason(claude):
    step = Raw(list(message_events([({"type": "text", "text": "ok"}, [])], None)))
    assert (await agents.create_agent(claude.model(step), retry=None).run(user("hi"))).value["stop"] == "done"
