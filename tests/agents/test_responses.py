"""What is particular to the Responses API. The tests that take `provider` run on it too."""

import pytest

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Raw, Say, message_item, reasoning_item, response_events
from tests.agents.support import add, emitted, results, user, watch

CALL = {"type": "function_call", "id": "fc_0", "call_id": "x", "name": "add", "arguments": '{"a": 1}'}


def reply(*items, **options):
    return Raw(list(response_events(list(items), **options)))


async def two_runs(app):
    async with ag.open_store("memory://") as store:
        return [(await app.thread("t", store).run(user(text))).value for text in ("one", "two")]


async def test_reasoning_goes_back_with_its_items_from_a_stored_thread(responses, sqlite_url):
    items = [reasoning_item(0), {**message_item(0, "Adding."), "phase": "commentary"}, CALL]
    step = reply({**items[0], "status": None}, *items[1:], deltas=[("reasoning_summary_text", "hm")])
    app = agents.create_agent(responses.model(step, Say("ok")), [add], policy=lambda call, ctx: "ask")
    async with ag.open_store(sqlite_url) as store:
        result, events = await watch(app.thread("t", store), user("hi"))
    async with ag.open_store(sqlite_url) as store:
        await app.thread("t", store).resume({result.interrupts[0].id: True})
    assert responses.sent()[1:] == [*items, {"type": "function_call_output", "call_id": "x", "output": "1"}]
    assert [event.data for event in emitted(events, "thinking")] == ["hm"]
    assert responses.server.requests[0]["store"] is False


@pytest.mark.parametrize(("store", "kinds"), [(False, ["function_call"]), (True, ["reasoning", "function_call"])])
async def test_reasoning_that_is_only_an_id_goes_back_only_if_the_provider_stored_it(responses, store, kinds):
    model = responses.model(reply({**reasoning_item(0), "encrypted_content": None}, CALL), Say("ok"), store=store)
    await agents.create_agent(model, [add]).run(user("hi"))
    assert [item["type"] for item in responses.sent()[1:-1]] == kinds


@pytest.mark.parametrize(
    ("reason", "stop"), [("max_output_tokens", "length"), ("content_filter", "refusal"), ("novel", "length")]
)
async def test_a_reply_that_is_cut_off_while_reasoning_does_not_spoil_the_thread(responses, reason, stop):
    app = agents.create_agent(responses.model(reply(reasoning_item(0), incomplete=reason), Say("ok")))
    assert await two_runs(app) == [{"text": "", "stop": stop}, {"text": "ok", "stop": "done"}]


@pytest.mark.parametrize("missing", ["the events of items", "the last list"])
async def test_items_are_taken_from_whichever_event_has_them(responses, missing):
    *events, last = response_events([message_item(0, "ok")])
    step = [last] if missing == "the events of items" else [*events, {**last, "response": {"output": []}}]
    assert (await agents.create_agent(responses.model(Raw(step))).run(user("hi"))).value["text"] == "ok"


async def test_commentary_is_not_part_of_the_answer(responses):
    step = reply({**message_item(0, "Hm."), "phase": "commentary"}, {**message_item(1, "4"), "phase": "final_answer"})
    assert (await agents.create_agent(responses.model(step)).run(user("hi"))).value["text"] == "4"


ERROR = {"code": "server_error", "message": "Oops"}


@pytest.mark.parametrize(
    "event", [{"type": "error", **ERROR}, {"type": "response.failed", "response": {"error": ERROR}}]
)
async def test_a_failed_response_gives_the_providers_reason(responses, event):
    with pytest.raises(ag.NodeError, match=r"IncompleteReply.*Oops"):
        await agents.create_agent(responses.model(Raw([event])), retry=None).run(user("hi"))


async def test_a_chat_completions_thread_goes_on(gpt, responses):
    parts = [{"type": "text", "text": "Sum?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    script = [Say("Adding.", [("add", {"a": 1})]), Say("1"), Say("ok")]
    async with ag.open_store("memory://") as store:
        for provider, content in ((gpt, parts), (responses, "Thanks")):
            result = await agents.create_agent(provider.model(*script), [add]).thread("t", store).run(user(content))
    assert (result.value["text"], results(responses.sent())) == ("ok", ["1"])
    kinds = [item.get("role") or item["type"] for item in responses.sent()]
    assert kinds == ["user", "assistant", "function_call", "function_call_output", "assistant", "user"]


@pytest.mark.parametrize("name", ["input", "previous_response_id", "conversation"])
def test_a_second_source_of_history_is_refused(responses, name):
    with pytest.raises(ag.GraphError, match=f"{name}="):
        responses.model(**{name: "x"})
