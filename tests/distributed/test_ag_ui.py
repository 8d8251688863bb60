"""AG-UI through a fleet's front end, with the official client."""

from functools import partial

import pytest

from tests.langchain import support as lc
from tests.server.ag_ui.support import Chat, alone, essence, front_end, node_process, speak
from tests.server.ag_ui.test_agents import langchain_graph


@pytest.fixture(scope="module")
def node():
    with node_process() as process:
        yield process


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine does not make the tokens late."""
    monkeypatch.setattr("actorgraph.distributed._mirror._PATIENCE_SECONDS", 30)
    monkeypatch.setattr("actorgraph.server._ag_ui.reply._LAST_EVENTS_SECONDS", 30)


async def reply(state, ctx):
    yes = await ctx.interrupt("ok", None, expect=bool)
    return await speak(ctx, f"it is {yes}") | {"replies": 1}


async def test_a_subgraph_asks_and_streams_and_a_repeat_adds_nothing(fleet, nursery, node):
    app = alone(alone(reply, Chat, "inner"))
    await nursery.start(partial(fleet.work, apps=[app]))
    async with fleet.client() as client, front_end(node, app, host=client) as ui:
        for text in "ab":
            assert (await ui.say(text)).outcome == "interrupt"
            repeat = ui.copy()
            seen = await ui.answer(text == "a")
        await repeat.answer(False)
    assert ui.said == repeat.said == ["user: a", "assistant: it is True", "user: b", "assistant: it is False"]
    assert seen.of("TEXT_MESSAGE_CONTENT", "delta") == ["it", " is", " False"]
    assert essence(seen.live) == essence(ui.messages) and seen.live_state == ui.state == {"replies": 2, "topic": ""}


async def test_langchain_messages_keep_their_ids(fleet, nursery, node):
    app = langchain_graph(lc.model(lambda said: lc.asks_for(("double", {"n": 2})) if len(said) == 1 else "it is 4"))
    await nursery.start(partial(fleet.work, apps=[app]))
    async with fleet.client() as client, front_end(node, app, host=client) as ui:
        seen = await ui.say("2?")
        stored = (await ui.stored())["state"]["messages"]
    assert ui.said == ["user: 2?", "assistant: ", "tool: 4", "assistant: it is 4"]
    assert [message["id"] for message in seen.live] == [message["id"] for message in stored]
    assert seen.of("TEXT_MESSAGE_CONTENT", "delta") == ["it", " is", " 4"]
