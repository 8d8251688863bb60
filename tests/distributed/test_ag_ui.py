from tests.server.ag_ui.support import Chat, alone, essence, front_end, node_process, speak


async def reply(state, ctx):
    yes = await ctx.interrupt("ok", None, expect=bool)
    return await speak(ctx, f"the answer is {yes}") | {"replies": 1}


async def test_a_front_end_of_a_fleet_speaks_ag_ui(fleet, nursery, monkeypatch):
    monkeypatch.setattr("actorgraph.distributed._mirror._PATIENCE_SECONDS", 30)
    monkeypatch.setattr("actorgraph.server._ag_ui.reply._LAST_EVENTS_SECONDS", 30)
    app = alone(alone(reply, Chat, "inner"))
    await nursery.start(lambda task_status: fleet.work(task_status, apps=[app]))
    with node_process() as node:
        async with fleet.client() as client, front_end(node, app, host=client) as ui:
            for text in "ab":
                assert (await ui.say(text)).outcome == "interrupt"
                repeat = ui.copy()
                seen = await ui.answer(text == "a")
            await repeat.answer(False)
    assert (
        ui.said
        == repeat.said
        == ["user: a", "assistant: the answer is True", "user: b", "assistant: the answer is False"]
    )
    assert essence(seen.live) == essence(ui.messages) and seen.live_state == ui.state == {"replies": 2, "topic": ""}
    assert seen.of("TEXT_MESSAGE_CONTENT", "delta") == ["the", " answer", " is", " False"]
