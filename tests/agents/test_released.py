"""Threads that version 0.1.0 stored go on.

In `fixtures/v1`, that version ran the agent below on one thread for each provider. Its model called `pay` for 1, 2
and 3. The first call ran, and the others wait for approval.
"""

import shutil
from pathlib import Path

import pytest

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Say
from tests.agents.support import Provider, results, user


def pay(amount: int) -> str:
    return f"paid {amount}"


@pytest.mark.parametrize(
    ("stored", "now", "verdict"),
    [("openai", "openai", "ask"), ("anthropic", "anthropic", "allow"), ("openai", "responses", "review")],
)
async def test_a_thread_that_waits_for_approvals_goes_on(server, tmp_path, stored, now, verdict):
    shutil.copytree(Path(__file__).with_name("fixtures") / "v1", tmp_path / "store")
    provider = Provider(now, server)
    app = agents.create_agent(provider.model(Say("ok"), Say("bye")), [pay], policy=lambda call, ctx: verdict)
    async with ag.open_store(f"file://{tmp_path / 'store'}") as store:
        thread = app.thread(stored, store)
        two, three = (await thread.load()).interrupts
        assert (await thread.resume({two.id: True, three.id: False})).value == {"text": "ok", "stop": "done"}
        assert (await thread.run(user("thanks"))).state.usage.requests == 3
    declined = "Error: The call was denied, so the tool did not run. A person declined it."
    assert results(provider.sent()) == ["paid 1", "paid 2", declined]
