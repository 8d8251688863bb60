"""Adapted nodes whose turn starts again: after an answer, on a fork, in a copy, and after a real kill."""

import asyncio
import operator
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState

import actorgraph as ag
from actorgraph import langchain
from tests.langchain.support import alone, asks_for
from tests.server.support import T, run, serving


class Notes(TypedDict, total=False):
    topic: str
    notes: Annotated[list[str], operator.add]


def researcher(note, wait):
    """A node that calls one graph twice at once. That graph notes its topic, and then awaits `wait(topic)`."""

    async def finish(state):
        return {"messages": [("ai", await wait(state["messages"][0].content))]}

    steps = [("look", langchain.node(lambda s: note(s["messages"][0].content))), ("finish", langchain.node(finish))]
    child = langchain.runnable(ag.Graph(MessagesState).add_sequence(steps).add_edge(START, "look").compile())

    async def node(state):
        inputs = [{"messages": [HumanMessage(topic, id=str(uuid.uuid4()))]} for topic in "ab"]
        results = await asyncio.gather(*map(child.ainvoke, inputs))
        return {"notes": [message.content for result in results for message in result["messages"]]}

    return alone(node, Notes)


def ask(topic):
    return ag.current_context().interrupt("ok", topic)


def by_topic(result):
    return sorted(result.interrupts, key=lambda question: question.payload)


@pytest.mark.parametrize("save", [None, ag.Every(commits=50)])
async def test_a_call_with_new_message_ids_goes_on_after_an_answer_a_prune_and_a_fork(sqlite_url, save):
    looked = []
    async with ag.open_store(sqlite_url) as store:
        thread = researcher(looked.append, ask).thread("t", store, save=save)
        a, b = by_topic(await thread.run(deps={"config": {"configurable": {"request": 1}}}))
        assert (await thread.resume({a.id: "yes"})).interrupts == (b,)
        fork = await thread.fork("f", question=a.id)
        await store.thread("t").prune(keep=0)
        assert (await thread.resume({b.id: "yes"})).state["notes"] == ["a", "yes", "b", "yes"]
        assert (await fork.resume({a.id: "no", b.id: "no"})).state["notes"] == ["a", "no", "b", "no"]
    assert sorted(looked) == ["a", "b"]


async def test_a_copy_of_the_store_goes_on_under_a_host(sqlite_url, file_url):
    looked = []
    app = researcher(looked.append, ask)
    async with ag.open_store(sqlite_url) as store:
        questions = (await app.thread("t", store).run()).interrupts
    subprocess.run([sys.executable, "-m", "actorgraph", "copy", sqlite_url, file_url], check=True, cwd=ROOT)
    async with ag.open_store(file_url) as store, ag.open_host(store) as host:
        for question in questions:
            await host.answer(app, "t", question.id, "yes")
        assert (await host.wait(app, "t")).state["notes"] == ["a", "yes", "b", "yes"]
    assert sorted(looked) == ["a", "b"]


async def test_the_questions_of_called_graphs_are_answered_over_http():
    looked = []
    async with serving({"work": researcher(looked.append, ask)}) as client:
        answers = {question["id"]: question["payload"].upper() for question in (await run(client))["interrupts"]}
        done = (await client.post(f"{T}/resume", json={"answers": answers, "wait": True})).json()
    assert (done["state"]["notes"], sorted(looked)) == (["a", "A", "b", "B"], ["a", "b"])


ROOT = Path(__file__).parents[2]
KILLED = """
import asyncio, os, sys
import actorgraph as ag
from tests.langchain.test_resuming import researcher

async def main():
    both = asyncio.Barrier(2)

    async def die(topic):
        await both.wait()
        os.kill(os.getpid(), 9)

    async with ag.open_store(sys.argv[1]) as store:
        await researcher(lambda topic: None, die).thread("t", store).run()

asyncio.run(main())
"""


async def test_a_kill_repeats_no_finished_turn_of_the_graphs_that_a_node_called(file_url):
    async def finish(topic):
        return "done"

    assert subprocess.run([sys.executable, "-c", KILLED, file_url], cwd=ROOT).returncode == -9
    looked = []
    async with ag.open_store(file_url) as store:
        result = await researcher(looked.append, finish).thread("t", store).resume()
    assert (result.state["notes"], looked) == (["a", "done", "b", "done"], [])


async def test_calls_that_differ_only_in_their_config_keep_their_own_results():
    def sign(state, config):
        return {"topic": config["configurable"]["by"]}

    child, order = langchain.runnable(alone(sign, Notes)), ["x", "y"]

    def node(state):
        order.reverse()
        notes = [f"{by} {child.invoke({}, {'configurable': {'by': by}})['topic']}" for by in order]
        if ag.current_context().attempt == 1:
            raise ConnectionError
        return {"notes": notes}

    result = await alone(node, Notes, retry=ag.Retry(attempts=2, delay=0)).run()
    assert result.state["notes"] == ["x x", "y y"]


async def test_two_graphs_that_nothing_tells_apart_are_refused():
    def calling(*names):
        graphs = [langchain.runnable(alone(lambda s: {"topic": "t"}, Notes, name)) for name in names]
        return alone(lambda state: {"notes": [graph.invoke({})["topic"] for graph in graphs]}, Notes)

    with pytest.raises(ag.NodeError, match=r"compile\(name="):
        await calling("same", "same").run()
    assert (await calling("one", "other").run()).state["notes"] == ["t", "t"]


async def test_a_called_graph_takes_the_callers_whole_state_and_gives_a_copy():
    class Draft(TypedDict):
        topic: str
        words: list[str]

    child = langchain.runnable(alone(lambda state: {"words": [state["topic"]]}, Draft))

    def node(state):
        words = child.invoke(state)["words"]
        words.append("more")
        return {"notes": words}

    assert (await alone(node, Notes).run({"topic": "t", "notes": ["old"]})).state["notes"] == ["old", "t", "more"]
    with pytest.raises(ag.NodeError, match="topik"):
        await alone(lambda state: child.invoke({"topik": "t"}), Notes).run()


async def test_the_caller_catches_what_a_node_of_the_called_graph_raised():
    child = langchain.runnable(alone(lambda state: 1 / 0, Notes))

    async def node(state):
        try:
            await child.ainvoke({})
        except ZeroDivisionError:
            return {"topic": "caught"}

    assert (await alone(node, Notes).run()).state["topic"] == "caught"


async def test_each_of_several_updates_is_checked_as_a_lone_one_is():
    with pytest.raises(ag.RunError, match="notes"):
        await alone(lambda state: [{"topic": "t"}, state], Notes).run({"notes": ["once"]})


@pytest.mark.parametrize("is_async", [False, True])
async def test_tools_that_each_need_an_approval_are_each_run_once(sqlite_url, is_async):
    paid = []

    async def pay_async(euros: int) -> str:
        """Pay."""
        if euros:
            await ask(euros)
        paid.append(euros)
        await asyncio.sleep(0.02)
        return "paid"

    def pay(euros: int) -> str:
        """Pay."""
        if euros:
            ag.current_context().sync.interrupt("ok", euros)
        paid.append(euros)
        return "paid"

    fn = pay_async if is_async else pay
    app = ag.Graph(MessagesState).add_node("tools", langchain.tools_node([fn])).add_edge(START, "tools").compile()
    asked = []
    async with ag.open_store(sqlite_url) as store:
        thread = app.thread("t", store)
        result = await thread.run({"messages": [asks_for(*[(fn.__name__, {"euros": n}) for n in range(4)])]})
        while result.interrupts:
            asked.append(result.interrupts[0].payload)
            result = await thread.resume({result.interrupts[0].id: True})
    assert (sorted(asked), sorted(paid)) == ([1, 2, 3], [0, 1, 2, 3])
    assert [message.tool_call_id for message in result.state["messages"][1:]] == [f"call {n}" for n in range(4)]
