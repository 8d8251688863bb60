"""`add_messages`: against LangGraph itself, and then with what LangGraph has no counterpart of."""

import dataclasses
import random
import subprocess
import sys
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest
import trio
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)
from langgraph.graph import MessagesState, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite
from pydantic import BaseModel, Field

import actorgraph as ag
from actorgraph.testing import explore
from tests.langgraph.sides import Ours, Theirs
from tests.server.support import T, run, serving, watching


class Bare(TypedDict):
    messages: Annotated[list, add_messages]


class Sequenced(TypedDict):
    messages: Annotated[Sequence[BaseMessage], add_messages]


class Formatted(TypedDict):
    messages: Annotated[list, add_messages(format="langchain-openai")]


class Model(BaseModel):
    messages: Annotated[list[BaseMessage], add_messages]


class Ruled(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages] = Field(default_factory=list, max_length=1000)


@dataclasses.dataclass
class Data:
    messages: Annotated[Sequence[AnyMessage], add_messages] = dataclasses.field(default_factory=list)


SCHEMAS = [MessagesState, Bare, Sequenced, Model, Ruled, Data]
CALL = {"name": "look", "args": {"q": ["x"]}, "id": "c1"}


def messages_in(state):
    return ag.get_in(state, "messages")


def comparable(state):
    """Ids that a test gave are short. The others differ by design."""
    found = messages_in(state)
    assert len({message.id for message in found}) == len(found)
    return [(m.__class__, {**m.model_dump(), "id": m.id if m.id and len(m.id) < 9 else None}) for m in found]


def chain(side, schema, *nodes, **options):
    graph = side.Graph(schema, **options).add_sequence([(f"n{index}", node) for index, node in enumerate(nodes)])
    return graph.add_edge(ag.START, "n0")


def writes(value):
    return lambda state: {"messages": value}


def on_both(schema, input, updates):
    """`input` and `updates` are functions, since LangGraph changes the messages that it is given."""
    return [
        comparable(side.run(chain(side, schema, *map(writes, updates())), {"messages": input()}))
        for side in (Ours, Theirs)
    ]


def every_form():
    call = {"id": "c2", "type": "function", "function": {"name": "look", "arguments": '{"q": 1}'}}
    return [
        "text",
        ("ai", "pair"),
        [("system", "s"), {"role": "user", "content": "u", "id": "1", "mood": {"a": [1]}}, ["human", "list"]],
        AIMessage("", tool_calls=[CALL], usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}),
        [ToolMessage("r", tool_call_id="c1", artifact={"rows": [1]}), {"type": "human", "content": "by type"}],
        {"role": "assistant", "content": None, "tool_calls": [call]},
        AIMessageChunk("par", id="2") + AIMessageChunk("t", tool_call_chunks=[{"name": "f", "args": "{}", "id": "c"}]),
        [],
        [HumanMessage("replaced", id="1"), RemoveMessage(id="2")],
        {"role": "remove", "content": "", "id": "1"},
    ]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_form_of_a_message_gives_what_langgraph_gives(schema):
    for steps in (7, 9, 10):
        ours, theirs = on_both(schema, lambda: [("user", "hi"), "again"], lambda: every_form()[:steps])  # noqa: B023
        assert ours == theirs and len(ours) >= 9


@pytest.mark.parametrize("input", ["hi", ("user", "hi"), {"role": "user", "content": "hi"}, []])
def test_the_first_input_takes_shorthand(input):
    ours, theirs = on_both(MessagesState, lambda: input, lambda: ["next"])
    assert ours == theirs


def test_overwriting_gives_what_langgraph_gives():
    def updates():
        return [["a", RemoveMessage(id=REMOVE_ALL_MESSAGES), "b"], "c", Overwrite([HumanMessage("d", id="d")]), "e"]

    for steps in (2, 4):
        ours, theirs = on_both(MessagesState, lambda: "hi", lambda: updates()[:steps])  # noqa: B023
        assert ours == theirs and len(ours) == 2


def test_the_openai_format_gives_what_langgraph_gives():
    def blocks():
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
        return [
            HumanMessage([{"type": "text", "text": "see"}, image]),
            AIMessage([{"type": "tool_use", "id": "c1", "name": "look", "input": {"q": 1}}]),
            HumanMessage([{"type": "tool_result", "tool_use_id": "c1", "content": "r"}, {"type": "text", "text": "t"}]),
        ]

    ours = Ours.run(chain(Ours, Formatted, *map(writes, blocks())), {"messages": "hi"})
    theirs = Theirs.run(chain(Theirs, Formatted, *map(writes, blocks())), {"messages": "hi"})
    for index, message in enumerate(theirs["messages"]):
        message.id = f"message number {index}"  # LangGraph's formatting drops the ids
    assert comparable(ours) == comparable(theirs) and len(ours["messages"]) == 5


@pytest.mark.parametrize("seed", range(40))
def test_random_updates_give_what_langgraph_gives_or_fail_on_both(seed):
    source, state, theirs = random.Random(seed), Model(messages=[]), []
    for step in range(40):
        ids = [str(source.randrange(25)) for _ in range(source.randrange(5))]
        update = [RemoveMessage(id=id) if source.random() < 0.2 else AIMessage(f"{step % 3}", id=id) for id in ids]
        try:
            theirs = add_messages(theirs, update)
        except ValueError:
            with pytest.raises(ag.ValidationError, match="no message has that id"):
                ag.apply(state, {"messages": update})
        else:
            state = ag.apply(state, {"messages": update})
        assert state.messages == theirs


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_thread_with_a_subgraph_gives_what_langgraph_gives(schema):
    def converse(side):
        def trim(state):
            return {"messages": [RemoveMessage(id=message.id) for message in messages_in(state)[:-3]]}

        child = chain(side, schema, lambda state: {"messages": [*messages_in(state), AIMessage("", tool_calls=[CALL])]})
        ask = side.asking(lambda state: {"messages": ("user", side.interrupt("ok?"))})
        steps = side.converse(
            chain(side, schema, child.compile(), ask, trim), {"messages": "a"}, "b", {"messages": "c"}
        )
        return [(comparable(state), questions) for state, questions in steps]

    assert converse(Ours) == converse(Theirs)


@pytest.mark.parametrize("bad", [3, None, {"content": "no role"}, ("wizard", "hi"), [ag.DELETE]])
async def test_what_is_no_message_is_refused_with_the_forms(bad):
    with pytest.raises(ag.ValidationError, match=r"From 'n0': messages.*(\(role, text\) pair|DELETE)"):
        await chain(Ours, MessagesState, writes(bad)).compile().run()


@pytest.mark.parametrize("schema", SCHEMAS)
async def test_a_subgraph_shares_its_parents_read_only_list(schema):
    seen = []

    async def note(state):
        seen.append(messages_in(state))

    await chain(Ours, schema, note, chain(Ours, schema, note).compile()).compile().run({"messages": "hi"})
    assert seen[0] is seen[1] and isinstance(seen[0], list)
    with pytest.raises(AttributeError, match="read-only"):
        seen[1][0].content = "changed"


def branches(*, notes_ids=False, **updates):
    """Parallel nodes and a join. Each is followed by one that may note the id of the last message in its view."""
    graph = ag.Graph(MessagesState, isolation="branch").add_node("join", writes([]))
    for name, update in updates.items():
        graph.add_node(name, update).add_node(
            f"{name}2", lambda state: {"messages": state["messages"][-1].id * notes_ids}
        )
        graph.add_edge(ag.START, name).add_edge(name, f"{name}2").add_edge(f"{name}2", "join")
    return graph.compile()


async def test_an_id_is_the_same_in_every_view_and_on_every_schedule():
    child = chain(Ours, MessagesState, writes("inner")).compile()
    found = await explore(branches(a=writes("a"), b=child, notes_ids=True), {"messages": "hi"}, seeds=8)
    assert found.ok
    for result in found.results.values():
        _, a, b, seen_a, seen_b = result.state["messages"]
        assert (a.content, b.content, seen_a.content, seen_b.content) == ("a", "inner", a.id, b.id)


async def test_branches_that_repeat_the_history_do_not_race_or_undo_a_change():
    def repeat(state):
        return {"messages": [*state["messages"], AIMessage("new")]}

    app = branches(a=writes([RemoveMessage(id="1"), AIMessage("edited", id="2")]), b=repeat, c=repeat)
    found = await explore(app, {"messages": [HumanMessage("one", id="1"), AIMessage("two", id="2")]}, seeds=8)
    assert found.ok
    assert [message.content for message in found.results[0].state["messages"][:3]] == ["edited", "new", "new"]


@pytest.mark.parametrize("other", [AIMessage("other", id="1"), RemoveMessage(id="1")])
async def test_two_writes_of_one_id_race_and_so_does_removing_all(other):
    input = {"messages": [HumanMessage("one", id="1"), "two"]}
    for first, second in [(RemoveMessage(id="1"), other), ([RemoveMessage(id=REMOVE_ALL_MESSAGES), "x"], "new")]:
        found = await explore(branches(a=writes(first), b=writes(second)), input, seeds=6)
        assert [type(error) for error in found.failures.values()] == [ag.ConflictError] * 6


async def test_ids_never_repeat_across_runs_threads_forks_sends_and_nested_runs():
    child = chain(Ours, MessagesState, writes("same")).compile()

    async def nest(state, ctx):
        runs = [await ctx.run("child", child, {"messages": "same"}) for _ in range(2)]
        return {"messages": [message for each in runs for message in each.state["messages"]]}

    graph = ag.Graph(MessagesState, isolation="branch").add_node("child", child).add_node("nest", nest)
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("child")] * 2, ["child"]).add_edge("child", "nest")
    app, input = graph.compile(), {"messages": "same"}
    states = [(await app.run(input)).state for _ in range(2)]
    async with ag.open_store("memory://") as store:
        states.append((await app.thread("other", store).run(input)).state)
        thread = app.thread("t", store)
        await thread.run(input)
        await thread.update(input)
        await thread.run(input)
        states.append((await (await thread.fork("copy")).run(input)).state)
    ids = [message.id for state in states for message in state["messages"]]
    assert len(ids) == len(set(ids)) == 7 * 6 + 1


async def test_ids_hold_when_a_turn_starts_over_and_under_middleware():
    class Live(TypedDict):
        messages: Annotated[list, ag.field(reducer=add_messages, live=True)]

    class Prefix(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            return {"messages": ["before", *(await call()).update["messages"]]}

    seen = []

    async def node(state, ctx):
        seen.append((await ctx.commit({"messages": "live"})).after["messages"][0].id)
        await ctx.interrupt("ok")
        return {"messages": ["own"]}

    async with ag.open_store("memory://") as store:
        thread = chain(Ours, Live, node).compile(middleware=[Prefix()]).thread("t", store)
        done = await thread.resume({(await thread.run({})).interrupts[0].id: True})
    assert [message.content for message in done.state["messages"]] == ["live", "before", "own"]
    assert set(seen) == {done.state["messages"][0].id}


async def test_an_edit_at_a_pause_reaches_a_subgraph_and_outlasts_it():
    async def ask(state, ctx):
        await ctx.interrupt("ok")
        return {"messages": f"saw {state['messages'][0].content}"}

    child = chain(Ours, MessagesState, writes(AIMessage("inner", id="1")), ask).compile()
    async with ag.open_store("memory://") as store:
        thread = chain(Ours, MessagesState, child).compile().thread("t", store)
        paused = await thread.run({"messages": AIMessage("first", id="1")})
        await thread.update({"messages": [AIMessage("edited", id="1"), "added"]})
        done = await thread.resume({paused.interrupts[0].id: True})
    assert [message.content for message in done.state["messages"]] == ["edited", "added", "saw edited"]


async def test_another_process_loads_messages_with_nothing_registered(tmp_path):
    url = f"sqlite:///{tmp_path}/db"
    async with ag.open_store(url) as store:
        await chain(Ours, Bare, *map(writes, every_form())).compile().thread("t", store).run({})
    program = f"""
import trio, typing, actorgraph as ag
from langgraph.graph import add_messages
State = typing.TypedDict("State", {{"messages": typing.Annotated[list, add_messages]}})
async def main():
    async with ag.open_store({url!r}) as store:
        thread = ag.Graph(State).add_node("n", lambda state: None).add_edge(ag.START, "n").compile().thread("t", store)
        print(*{{message.type: 0 for message in (await thread.load()).state["messages"]}})
trio.run(main)
"""
    loaded = await trio.run_process([sys.executable, "-c", program], capture_stdout=True, stderr=subprocess.STDOUT)
    assert loaded.stdout.split() == [b"human", b"ai", b"system", b"tool"]


@pytest.mark.parametrize("schema", [MessagesState, Model, Ruled, Data])
async def test_the_server_takes_json_messages_and_takes_back_what_it_shows(schema):
    async with serving({"work": chain(Ours, schema, lambda state: {"messages": every_form()[3]}).compile()}) as client:
        async with watching(client) as watcher:
            await run(client, messages=[{"role": "user", "content": "hi"}, ["ai", "hello"]])
            shown = (await run(client, messages="more"))["state"]["messages"]
            await watcher.until("change", seq=3)
        assert watcher.state["messages"] == shown
        assert [message["type"] for message in shown] == ["human", "ai", "ai", "human", "ai"]
        assert shown[2]["tool_calls"][0]["args"] == CALL["args"]
        assert (await run(client, f"{T}2", messages=shown))["state"]["messages"][:5] == shown
        refused = await client.post(f"{T}/runs", json={"input": {"messages": [{"role": "wizard", "content": ""}]}})
        assert (refused.status_code, refused.json()["path"]) == (422, ["messages", 0])
        assert (await client.get("/graphs/work")).json()["input_schema"]["properties"]["messages"]["type"] == "array"
