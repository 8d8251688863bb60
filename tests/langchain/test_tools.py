"""`langchain.tools_node`, beside LangGraph's `ToolNode`."""

import asyncio
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime, tools_condition
from langgraph.runtime import get_runtime
from langgraph.runtime import get_runtime as renamed
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

import actorgraph as ag
from actorgraph import aio, langchain
from tests.langchain.support import HELLO, asks_for, model, said, watch


class Chat(MessagesState):
    user: str


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@tool
async def look_up(keys: list[str], config: RunnableConfig) -> dict:
    """Look up."""
    await asyncio.sleep(0.01)
    keys.sort()
    return dict.fromkeys(keys, config["configurable"]["unit"])


@tool
def greet(user: Annotated[str, InjectedState("user")], state: Annotated[dict, InjectedState]) -> str:
    """Greet."""
    return f"{user}, {len(state['messages'])} messages"


@tool
def recall(store: Annotated[BaseStore, InjectedStore()], runtime: ToolRuntime[dict, dict]) -> str:
    """Recall."""
    return f"{store.get(('facts',), 'sky').value} {runtime.context} {runtime.tool_call_id} {runtime.state['user']}"


@tool
def rename(name: str, id: Annotated[str, InjectedToolCallId]) -> Command:
    """Rename."""
    return Command(update={"user": name, "messages": [ToolMessage("renamed", tool_call_id=id)]})


@tool
def fails() -> str:
    """Fail."""
    raise KeyError("gone")


TOOLS = [add, look_up, greet, recall, rename, fails]
STORE = InMemoryStore()
STORE.put(("facts",), "sky", {"colour": "blue"})
DEPS = {"config": {"configurable": {"unit": "kg"}}, "context": {"tier": 1}, "store": STORE}
INPUT = {**HELLO, "user": "Al"}


def agent(graph, node, tools, *calls):
    llm = model(lambda messages: asks_for(*calls) if len(messages) == 1 else "all done")

    async def ask(state):
        return {"messages": [await llm.ainvoke(state["messages"])]}

    graph.add_node("ask", node(ask)).add_node("tools", tools).add_edge(START, "ask").add_edge("tools", "ask")
    return graph.add_conditional_edges("ask", tools_condition, ["tools", END])


def ours(*calls, tools=TOOLS, **options):
    graph = ag.Graph(Chat, isolation="branch")
    return agent(graph, langchain.node, langchain.tools_node(tools, **options), *calls).compile()


async def both(*calls, **options):
    app = agent(StateGraph(Chat), lambda fn: fn, ToolNode(TOOLS, **options), *calls).compile(store=STORE)
    theirs = await aio.to_asyncio(lambda: app.ainvoke(INPUT, DEPS["config"], context=DEPS["context"]))
    async with ag.open_store("memory://") as store:
        await ours(*calls, **options).thread("t", store).run(INPUT, deps=DEPS)
        return theirs, (await ours().thread("t", store).load()).state


@pytest.mark.parametrize(
    "calls",
    [
        [("look_up", {"keys": ["b", "a"]}), ("add", {"a": 1, "b": 2})],
        [("greet", {"user": "forged by the model"}), ("recall", {})],
        [("add", {"a": 1, "b": 2}), ("rename", {"name": "Bo"}), ("greet", {})],
    ],
)
async def test_a_tool_calling_agent_ends_as_on_langgraph(calls):
    theirs, state = await both(*calls)
    assert (said(state["messages"]), state["user"]) == (said(theirs["messages"]), theirs["user"])
    assert [message.status for message in state["messages"][2:-1]] == ["success"] * len(calls)


async def test_the_model_is_told_of_an_unknown_tool_and_of_bad_arguments():
    theirs, state = await both(("sub", {}), ("add", {"a": "one", "b": 2}))
    unknown, invalid = state["messages"][2:4]
    assert [m.status for m in theirs["messages"][2:4]] == [unknown.status, invalid.status] == ["error"] * 2
    assert "look_up" in unknown.text and "a: Input should be a valid integer" in invalid.text


@pytest.mark.parametrize("handle", [True, KeyError, (KeyError,), "sorry", lambda error: f"no {error}"])
async def test_an_error_that_is_handled_goes_to_the_model(handle):
    theirs, state = await both(("fails", {}), handle_tool_errors=handle)
    expected, message = theirs["messages"][2], state["messages"][2]
    assert (message.status, message.text) == (expected.status, expected.text.partition("\n")[0])


@pytest.mark.parametrize("handle", [None, False, ValueError])
async def test_any_other_error_fails_the_run(handle):
    with pytest.raises(ag.NodeError, match="KeyError: 'gone'"):
        await ours(("fails", {}), ("add", {"a": 1, "b": 2}), handle_tool_errors=handle).run(INPUT)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tool_can_ask_for_approval_even_if_errors_are_handled(is_async):
    async def pay_async(euros: int) -> str:
        """Pay."""
        return "paid" if await ag.current_context().interrupt("pay", euros) else "refused"

    def pay(euros: int) -> str:
        """Pay."""
        return "paid" if ag.current_context().sync.interrupt("pay", euros) else "refused"

    fn = pay_async if is_async else pay
    async with ag.open_store("memory://") as store:
        thread = ours((fn.__name__, {"euros": 5}), tools=[fn], handle_tool_errors=True).thread("t", store)
        (question,) = (await thread.run(INPUT)).interrupts
        result, emitted = await watch(thread, ag.Resume({question.id: True}))
    assert (question.payload, result.state["messages"][2].text) == (5, "paid")
    assert "".join(event.data for event in emitted) == "all done"


def tier_of(runtime):
    return runtime.context["tier"]


@pytest.mark.parametrize("handle", [None, True])
@pytest.mark.parametrize(
    "read", [lambda: get_runtime().context, lambda: renamed().store, lambda: tier_of(get_runtime()), get_store]
)
async def test_a_tool_that_needs_langgraphs_runtime_is_told_of_tool_runtime(read, handle):
    async def search() -> str:
        """Search."""
        return read()

    with pytest.raises(ag.NodeError, match="In a tool, add the parameter `runtime: ToolRuntime`"):
        await ours(("search", {}), tools=[search], handle_tool_errors=handle).run(INPUT, deps=DEPS)


async def test_another_use_of_none_is_not_blamed_on_langgraphs_runtime():
    async def pay() -> str:
        """Pay."""
        return await ag.current_context().interrupt("pay", {}.get("order").total)

    with pytest.raises(ag.NodeError, match="AttributeError: 'NoneType' object has no attribute 'total'"):
        await ours(("pay", {}), tools=[pay]).run(INPUT)
