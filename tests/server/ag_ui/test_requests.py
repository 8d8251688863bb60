"""What a request does to its thread: repeats, state, interrupts, failures and disconnects."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic
import pytest
import trio

import actorgraph as ag
from tests.server.ag_ui.support import Chat, alone, echo, front_end, speak


@ag.state
class Limits:
    size: int = 1
    spent: int = ag.field(reducer=ag.add)


@ag.state
class Report:
    topic: str = ""
    big: int = 2**60 + 1
    notes: Sequence[str] = ag.field(reducer=ag.append)
    limits: Limits = ag.channel()
    client_props: Mapping[str, Any] = ag.field(factory=dict)


async def write(state, ctx):
    await ctx.emit(f"On {state.topic}", kind="token")
    return {"notes": [f"{state.topic} {state.limits.size} {dict(state.client_props)}"], "limits": {"spent": 5}}


async def pay(state, ctx):
    await ctx.emit("Shall I?", kind="token")
    yes = await ctx.interrupt("pay", {"topic": state.topic}, expect=bool, display="Pay?")
    if state.topic == "fails":
        raise OSError("the bank is down")
    return {"messages": [{"role": "assistant", "content": f"{yes} {state.topic}"}]}


async def test_any_graph_is_served_by_its_state_and_an_echo_is_not_reduced_again(node):
    async with front_end(node, alone(write, Report)) as ui:
        ui.state = {"topic": "a", "notes": ["first"]}
        await ui.run(forwardedProps={"n": 1})
        ui.state |= {"topic": "b", "limits": {**ui.state["limits"], "size": 2}}
        await ui.run()
        seen = await ui.run()
        assert (await ui.stored())["state"]["big"] == 2**60 + 1
    assert ui.state["notes"] == ["first", "a 1 {'n': 1}", "b 2 {}", "b 2 {}"] and ui.state["limits"]["spent"] == 15
    assert seen.live_state == ui.state and seen.of("CUSTOM") == [] and "client_props" not in ui.state
    assert ui.said == ["assistant: On a", "assistant: On b", "assistant: On b"]


async def test_an_edit_of_a_field_with_a_reducer_is_reported_and_undone(node):
    async with front_end(node, alone(write, Report)) as ui:
        await ui.run()
        ui.state |= {"notes": ["mine"], "limits": {"size": 1, "spent": -100}}
        seen = await ui.run()
    assert seen.of("CUSTOM", "value") == [["notes", "limits.spent"]]
    assert len(ui.state["notes"]) == 2 and ui.state["limits"]["spent"] == 10


async def test_a_request_that_is_sent_twice_runs_once(node):
    async with front_end(node, alone(write, Report)) as ui:
        repeat = ui.copy()
        await ui.run(runId="r")
        await repeat.run(runId="r")
    assert repeat.state == ui.state and len(ui.state["notes"]) == 1


async def test_copies_of_a_message_that_arrive_together_add_it_once(node):
    async with front_end(node, alone()) as ui:
        async with trio.open_nursery() as nursery:
            for run in "abcd":
                body = {"threadId": "t", "runId": run, "messages": [{"id": "u", "role": "user", "content": "hi"}]}
                nursery.start_soon(lambda body=body: ui.http.post("/graphs/chat/ag-ui", json=body))
        await ui.run()
    assert ui.said == ["user: hi", "assistant: you said hi"]


async def test_a_client_with_no_history_gets_it_and_can_say_the_same_again(node):
    async with front_end(node, alone()) as ui:
        assert (await ui.run()).outcome == "success" and (await ui.stored())["error"] == "thread_not_found"
        await ui.http.post(
            "/graphs/chat/threads/t/runs?wait", json={"input": {"messages": [{"role": "user", "content": "yes"}]}}
        )
        assert (await ui.run()).of("STEP_STARTED") == []
        await ui.say("yes")
        reloaded = ui.copy(messages=[], state={})
        await reloaded.say("yes")
    assert reloaded.said == ["user: yes", "assistant: you said yes"] * 3 and reloaded.messages[:4] == ui.messages


def forgetful(is_shown, steps=1):
    """It notes what it was told, asks if told to, and after `steps` commits keeps only its reply."""

    @ag.state
    class Forgetful:
        messages: Sequence[Mapping[str, Any]] = ag.field(reducer=ag.gather, output=is_shown)
        heard: Sequence[str] = ag.field(reducer=ag.append)
        steps: int = ag.field(reducer=ag.add)

    async def forget(state):
        heard = [message["content"] for message in state.messages if message["role"] == "user"]
        return {"heard": heard, "steps": 1, "messages": ag.overwrite([{"role": "assistant", "content": "ok"}])}

    async def ask(state, ctx):
        if state.heard[-1] == "ask":
            await ctx.interrupt("ok")

    graph = ag.Graph(Forgetful, isolation="branch").add_node("forget", forget).add_node("ask", ask)
    graph.add_conditional_edges("forget", lambda state: "forget" if state.steps % steps else "ask", ["forget", "ask"])
    return graph.add_edge(ag.START, "forget").compile(name="chat")


@pytest.mark.parametrize("steps", [1, 210])
async def test_a_message_that_a_hidden_conversation_has_dropped_is_not_added_again(node, steps):
    async with front_end(node, forgetful(False, steps)) as ui:
        await ui.say("a")
        await ui.say("ask")
        assert (await ui.answer(True)).outcome == "success"
        await ui.http.post("/graphs/chat/threads/t/fork", json={"id": "fork"})
        await (ui := ui.copy(thread="fork")).say("b")
    assert ui.state["heard"] == ["a", "ask", "b"]


async def test_a_dropped_message_is_not_added_again_by_a_client_that_missed_its_reply(node):
    async with front_end(node, forgetful(True)) as ui:
        for text in "abc":
            ui.add(text)
            await ui.copy().run()
        assert (await ui.stored())["state"]["heard"] == ["a", "b", "c"]


async def test_an_edited_message_is_refused(node):
    async with front_end(node, alone()) as ui:
        await ui.say("one")
        ui.messages = [{**ui.messages[0], "content": "two"}]
        assert "cannot be edited" in (await ui.run(refused=True)).failure


async def test_a_state_that_is_out_of_date_undoes_nothing(node):
    async def reply(state, ctx):
        return await echo(state, ctx) | ({"topic": "set by the graph"} if state.replies == 1 else {})

    async with front_end(node, alone(reply)) as ui:
        await ui.say("a")
        ui.add("b")
        await ui.copy().run()
        await ui.say("c")
        assert ui.state == {"topic": "set by the graph", "replies": 3}
        await ui.http.post("/graphs/chat/threads/t/update", json={"update": {"topic": "set from outside"}})
        await ui.say("d")
        assert ui.state["topic"] == "set from outside"
        ui.state["topic"] = ""
        await ui.say("e")
    assert ui.state["topic"] == "" and len(ui.messages) == 10


async def test_a_question_is_an_interrupt_and_its_resume_can_be_repeated(node):
    async with front_end(node, alone(pay)) as ui:
        await ui.say("pay")
        (asked,) = ui.pending
        assert (asked["reason"], asked["message"], asked["responseSchema"]) == (
            "confirmation",
            "Pay?",
            {"type": "boolean"},
        )
        assert asked["metadata"]["actorgraph"]["payload"] == {"topic": ""}
        reloaded, repeat = ui.copy(messages=[], pending=[]), ui.copy()
        await reloaded.run()
        assert reloaded.pending == ui.pending
        assert (await ui.answer("perhaps")).outcome == "invalid_answer"
        await ui.answer(False)
        assert (await repeat.answer(False)).outcome == "success"
    assert ui.said == repeat.said == ["user: pay", "assistant: False "]


async def test_a_resume_that_breaks_the_rules_is_an_error_and_changes_nothing(node):
    graph = ag.Graph(Chat, isolation="branch").add_node("a", pay).add_node("b", pay)
    async with front_end(node, graph.add_edge(ag.START, "a").add_edge(ag.START, "b").compile(name="chat")) as ui:
        await ui.say("pay")
        before = await ui.stored()
        refused = [
            await ui.copy(pending=[]).say("something else"),
            await ui.copy(pending=ui.pending[:1]).answer(True),
            await ui.copy(pending=[{"id": "unknown", "reason": ""}]).answer(True),
            await ui.copy(messages=[{"id": "new", "role": "user", "content": "and"}]).answer(True, True),
        ]
        assert [seen.outcome for seen in refused] == ["invalid_answer"] * 4 and await ui.stored() == before
        assert refused[0].last["metadata"]["actorgraph"]["interrupts"] == ui.pending


async def test_a_cancelled_interrupt_cancels_the_run_and_a_message_can_come_with_it(node):
    async with front_end(node, alone(pay)) as ui:
        await ui.say("one")
        assert (await ui.dismiss()).outcome == "cancelled"
        await ui.say("two")
        ui.add("three")
        await ui.dismiss()
        await ui.answer(True)
    assert ui.said == ["user: one", "user: two", "user: three", "assistant: True "]


async def test_an_edit_that_comes_with_an_answer_makes_the_node_ask_anew(node):
    async with front_end(node, alone(pay)) as ui:
        await ui.say("pay")
        ui.state["topic"] = "more"
        assert (await ui.answer(True)).outcome == "interrupt"
        await ui.answer(True)
    assert ui.said[1:] == ["assistant: True more"]


async def test_an_expired_question_is_cancelled_to_go_on_and_a_record_has_a_schema(node):
    class Address(pydantic.BaseModel):
        city: str

    async def ask(state, ctx):
        await ctx.emit("Let me ask.", kind="token")
        try:
            await ctx.interrupt("quick", None, expires=0.001)
        except ag.Expired:
            return {"topic": (await ctx.interrupt("address", "Where?", expect=Address)).city}

    async with front_end(node, alone(ask, Report)) as ui:
        await ui.run()
        assert "expiresAt" in ui.pending[0]
        await trio.sleep(0.002)
        await ui.dismiss()
        assert ui.pending[0]["message"] == "Where?" and "city" in str(ui.pending[0]["responseSchema"])
        await ui.answer({"city": "Oslo"})
    assert ui.state["topic"] == "Oslo" and ui.said == ["assistant: Let me ask."]


async def test_a_failure_is_an_error_and_the_thread_takes_a_retry_or_the_next_message(node):
    faults = ["down", "still down"]

    async def reply(state, ctx):
        update = await echo(state, ctx)
        if state.messages[-1]["content"] == "bad" or (faults and faults.pop(0)):
            raise OSError("the secret is down")
        return update

    storing = ag.open_store("memory://", redact=lambda text: text.replace("secret", "***"))
    async with storing as store, front_end(node, alone(reply), store=store) as ui:
        seen = await ui.say("hi")
        assert seen.outcome == "run_failed" and "*** is down" in seen.last["message"] and ui.said == ["user: hi"]
        assert [(await ui.run()).outcome for _ in range(2)] == ["run_failed", "success"]
        await ui.say("bad")
        await ui.say("good")
    assert ui.said == ["user: hi", "assistant: you said hi", "user: bad", "user: good", "assistant: you said good"]


async def test_a_client_whose_answer_led_to_a_failure_can_go_on(node):
    async with front_end(node, alone(pay)) as ui:
        ui.state = {"topic": "fails"}
        await ui.say("pay")
        assert (await ui.answer(True)).outcome == "run_failed" and ui.pending  # The client keeps them after an error.
        ui.state["topic"] = "works"
        ui.add("again")
        await ui.answer(True)
        await ui.answer(True)
    assert ui.said == ["user: pay", "user: again", "assistant: True works"]


async def test_a_run_outlives_its_client_which_can_come_back_to_it(node):
    may_end = trio.Event()

    async def slow(state, ctx):
        await ctx.emit("one", kind="token")
        await may_end.wait()
        await ctx.emit(" two", kind="token")
        return {"messages": [{"role": "assistant", "content": "one two"}]}

    async def end_once_the_client_is_back():
        body = {"threadId": "t", "runId": "r", "messages": ui.messages}
        async with ui.http.stream("POST", "/graphs/chat/ag-ui", json=body) as reply:
            may_end.set()
            return [line async for line in reply.aiter_lines() if line]

    async with front_end(node, alone(slow)) as ui:
        await ui.say("go", abort_at="TEXT_MESSAGE_CONTENT")
        assert "HTTP 409" in (await ui.copy().say("more", refused=True)).failure
        lines = await end_once_the_client_is_back()
        texts = [json.loads(line[5:])["delta"] for line in lines if "TEXT_MESSAGE_CONTENT" in line]
        assert texts == ["one", " two"] and '"success"' in lines[-1]
        await ui.say("more")
    assert ui.said == ["user: go", "assistant: one two", "user: more", "assistant: one two"]


async def test_stop_cancels_the_run_if_the_url_says_so(node):
    async def slow(state, ctx):
        update = await speak(ctx, "one")
        return update if state.messages[-1]["content"] == "more" else await trio.sleep_forever()

    def keep(state, emitted):
        return {"messages": [{"role": "assistant", "content": emitted[0].data + "…"}]}

    async with front_end(node, alone(slow, on_cancel=keep)) as ui:
        ui.query = "?on_disconnect=cancel"
        await ui.say("go", abort_at="TEXT_MESSAGE_CONTENT")
        await ui.until("cancelled")
        await ui.say("more")
    assert ui.said == ["user: go", "assistant: one…", "user: more", "assistant: one"]


async def test_a_thread_that_sleeps_ends_the_reply_and_says_until_when(node):
    async def nap(state, ctx):
        await ctx.sleep("nap", 3600)

    async with front_end(node, alone(nap)) as ui:
        seen = await ui.say("go")
        assert seen.last["metadata"]["actorgraph"] == {"status": "paused", "due": (await ui.stored())["due"]}


@pytest.mark.parametrize("schema", [None, True], ids=["no schema", "strings"])
async def test_a_graph_with_no_schema_has_a_conversation_and_a_list_of_strings_is_only_state(node, schema):
    @ag.state
    class Lines:
        messages: Sequence[str] = ag.field(reducer=ag.append)

    async def reply(state):
        return {"messages": ["line"] if schema else [*state["messages"], {"role": "assistant", "content": "ok"}]}

    async with front_end(node, alone(reply, schema and Lines)) as ui:
        await ui.say("a")
        await ui.say("b")
    assert ui.state == ({"messages": ["line", "line"]} if schema else {})
    assert ui.said == (["user: a", "user: b"] if schema else ["user: a", "assistant: ok", "user: b", "assistant: ok"])
