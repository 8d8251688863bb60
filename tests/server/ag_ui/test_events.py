"""Sequences that the official client accepts, however turns overlap and end."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import pytest
import trio

import actorgraph as ag
from tests.server.ag_ui.support import Chat, alone, echo, essence, front_end, said, speak


async def test_a_run_is_steps_text_and_state_between_its_start_and_its_end(node):
    async def reply(state, ctx):
        await ctx.emit({"done": 0.5}, kind="progress")
        return await echo(state, ctx)

    async with front_end(node, alone(reply)) as ui:
        seen = await ui.say("é\n\ud800", runId="r1")
    assert [event["type"] for event in seen.events] == [
        *("RUN_STARTED", "STATE_SNAPSHOT", "STEP_STARTED", "CUSTOM", "TEXT_MESSAGE_START"),
        *["TEXT_MESSAGE_CONTENT"] * 3,
        *("STATE_DELTA", "TEXT_MESSAGE_END", "STEP_FINISHED", "STATE_SNAPSHOT", "MESSAGES_SNAPSHOT", "RUN_FINISHED"),
    ]
    assert (seen.last["threadId"], seen.last["runId"], seen.of("CUSTOM", "value")) == ("t", "r1", [{"done": 0.5}])
    assert ui.said[1] == "assistant: you said é\n\ud800"


async def test_sends_of_one_node_stream_side_by_side_and_end_in_graph_order(node):
    last_has_spoken = trio.Event()

    async def work(state, ctx):
        if ctx.input < 2:
            await last_has_spoken.wait()
        update = await speak(ctx, f"part {ctx.input} of many")
        last_has_spoken.set()
        return update

    graph = ag.Graph(Chat, isolation="branch").add_node("work", work)
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("work", n) for n in range(3)], ["work"])
    async with front_end(node, graph.compile(name="chat")) as ui:
        seen = await ui.say("go")
    assert ui.said[1:] == [f"assistant: part {n} of many" for n in range(3)]
    assert sorted(said(seen.live)) == sorted(ui.said) and seen.of("STEP_STARTED", "stepName") == ["work"]


async def test_a_retry_takes_back_what_the_failed_attempt_said(node):
    async def flaky(state, ctx):
        await ctx.emit(f"try {ctx.attempt}", kind="thinking")
        update = await speak(ctx, f"attempt {ctx.attempt}")
        if ctx.attempt < 3:
            raise OSError
        return update

    async with front_end(node, alone(flaky, retry=ag.Retry(3, delay=0))) as ui:
        seen = await ui.say("go")
    assert said(seen.live) == ui.said
    assert [text for text in ui.said if text != "reasoning: "] == [
        "user: go",
        "reasoning: try 3",
        "assistant: attempt 3",
    ]


async def test_a_racer_that_is_cancelled_leaves_no_text(node):
    has_begun = trio.Event()

    async def slow(state, ctx):
        await ctx.emit("half a", kind="token")
        has_begun.set()
        await trio.sleep_forever()

    async def quick(state, ctx):
        await has_begun.wait()
        return await speak(ctx, "the winner")

    graph = ag.Graph(Chat, isolation="branch").add_node("slow", slow).add_node("quick", quick)
    graph.add_node("end", lambda state: None, join="first")
    for name in ("slow", "quick"):
        graph.add_edge(ag.START, name).add_edge(name, "end")
    async with front_end(node, graph.compile(name="chat")) as ui:
        seen = await ui.say("go")
    assert "half a" in seen.of("TEXT_MESSAGE_CONTENT", "delta")
    assert ui.said == ["user: go", "assistant: the winner"]


async def test_a_message_from_deep_in_subgraphs_is_shown_once(node):
    app = alone(alone(alone(name="inner"), name="middle"))
    async with front_end(node, app) as ui:
        seen = await ui.say("hi")
    assert seen.of("STEP_STARTED", "stepName") == ["reply", "reply/reply", "reply/reply/reply"]
    assert essence(seen.live) == essence(ui.messages) and ui.said == ["user: hi", "assistant: you said hi"]


async def test_a_stored_text_that_differs_from_the_streamed_one_replaces_it(node):
    async def tidy(state, ctx):
        await speak(ctx, "rough draft")
        return {"messages": [{"role": "assistant", "content": "Final."}, {"role": "assistant", "content": "More."}]}

    async with front_end(node, alone(tidy)) as ui:
        seen = await ui.say("go")
    assert essence(seen.live) == essence(ui.messages) and ui.said[1:] == ["assistant: Final.", "assistant: More."]


@pytest.mark.parametrize("reducer", [None, ag.append_last(3), ag.append])
async def test_any_reducer_of_messages_gets_each_one_once(node, reducer):
    @ag.state
    class State:
        messages: Sequence[Mapping[str, Any]] = ag.field(default=(), reducer=reducer)

    async def reply(state, ctx):
        update = await speak(ctx, "ok")
        return update if reducer else {"messages": [*state.messages, *update["messages"]]}

    async with front_end(node, alone(reply, State)) as ui:
        for text in "abc":
            await ui.say(text)
        stored = (await ui.stored())["state"]["messages"]
    whole = [line for text in "abc" for line in (f"user: {text}", "assistant: ok")]
    assert ui.said == said(stored) == whole[-len(stored) :] and len(stored) in (3, 6)


async def test_a_client_that_falls_behind_still_ends_with_the_whole_reply(node):
    async def flood(state, ctx):
        for _ in range(3000):
            await ctx.emit("x" * 2000, kind="padding")
        return await speak(ctx, "the end")

    async with front_end(node, alone(flood)) as ui:
        body = {"threadId": "t", "runId": "r", "messages": [{"id": "u", "role": "user", "content": "go"}]}
        async with ui.http.stream("POST", "/graphs/chat/ag-ui", json=body) as reply:
            await ui.until("done")
            lines = [line async for line in reply.aiter_lines() if line]
    assert "the end" in lines[-2] and "RUN_FINISHED" in lines[-1]
    assert sum("STEP_STARTED" in line for line in lines) == sum("STEP_FINISHED" in line for line in lines)


def random_graph(chance, depth=0):
    """Branches that stream, think, retry, ask, are skipped and race, in subgraphs too."""

    def speaker(text, pauses, mishap):
        async def speak_slowly(state, ctx):
            for word, pause in zip(text.split(), pauses, strict=True):
                await ctx.emit(word, kind="thinking" if word == "hm" else "token")
                for _ in range(pause):
                    await trio.lowlevel.checkpoint()
            if mishap == "skip" or (mishap == "retry" and ctx.attempt == 1):
                raise OSError
            if mishap == "ask":
                await ctx.interrupt("ok", text, expect=bool)
            return {"messages": [{"role": "assistant", "content": "".join(text.split()[1:])}], "replies": 1}

        return speak_slowly

    graph = ag.Graph(Chat, isolation="branch").add_node(
        "end", lambda state: None, **chance.choice([{}, {"join": "first"}])
    )
    for name in "abc":
        if depth < 2 and chance.random() < 0.3:
            graph.add_node(name, random_graph(chance, depth + 1))
        else:
            pauses, mishap = chance.choices(range(12), k=3), chance.choice(["", "", "retry", "skip", "ask"])
            fn = speaker(f"hm {name} {chance.randrange(2)}", pauses, mishap)
            graph.add_node(name, fn, retry=ag.Retry(2, delay=0), on_error="skip")
        graph.add_edge(ag.START, name).add_edge(name, "end")
    return graph.compile(name="chat")


@pytest.mark.parametrize("seed", range(12))
async def test_on_a_random_graph_the_client_ends_with_what_is_stored(node, seed):
    async with front_end(node, random_graph(random.Random(seed))) as ui:
        for text in "xy":
            seen = await ui.say(text)
            while ui.pending:
                seen = await ui.answer(*[True] * len(ui.pending))
            stored = (await ui.stored())["state"]
            assert [line for line in ui.said if not line.startswith("reasoning")] == said(stored.pop("messages"))
            assert seen.outcome == "success" and seen.live_state == ui.state == stored
