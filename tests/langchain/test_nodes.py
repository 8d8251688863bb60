"""`langchain.node`, `router` and `runnable`."""

import asyncio
import operator
import subprocess
import sys
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime, get_runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, Send, StreamWriter, interrupt

import actorgraph as ag
from actorgraph import aio, langchain
from tests.langchain.support import HELLO, alone, model, watch


class Notes(TypedDict, total=False):
    topic: str
    notes: Annotated[list[str], operator.add]


def plan(state: Notes, config: RunnableConfig) -> Command[Literal["fan", "__end__"]]:
    return Command(update={"notes": Overwrite([config["configurable"]["first"]])}, goto="fan")


async def fan(state: Notes, runtime: Runtime) -> Command[Literal["study"]] | dict:
    await asyncio.sleep(0)
    return Command(goto=[Send("study", {"part": part}) for part in runtime.context["parts"]])


async def study(payload: dict, *, store: BaseStore, writer: StreamWriter):
    writer({"studying": payload["part"]})
    return [{"notes": [payload["part"]]}, Command(update={"notes": [store.get(("facts",), "sky").value["colour"]]})]


def again(state: Notes, config: RunnableConfig):
    return [Send("study", {"part": "more"})] if len(state["notes"]) < config["configurable"]["enough"] else END


def research(graph, node, router):
    for fn in (plan, fan, study):
        graph.add_node(fn.__name__, node(fn))
    graph.add_node("review", node(RunnableLambda(lambda state: {"topic": f"{len(state['notes'])} notes"})))
    graph.add_edge(START, "plan").add_edge("study", "review")
    return graph.add_conditional_edges("review", router(again), ["study", END])


@pytest.mark.parametrize("isolation", ["shared", "branch"])
async def test_nodes_written_for_langgraph_give_the_same_state(isolation):
    store, context, config = InMemoryStore(), {"parts": ["a"]}, {"configurable": {"first": "plan", "enough": 5}}
    store.put(("facts",), "sky", {"colour": "blue"})
    context["parts"] += ["b"] * (isolation == "branch")
    theirs = research(StateGraph(Notes), lambda fn: fn, lambda fn: fn).compile(store=store)
    expected = await aio.to_asyncio(lambda: theirs.ainvoke({"notes": ["old"]}, config, context=context))
    ours = research(ag.Graph(Notes, isolation=isolation), langchain.node, langchain.router).compile()
    result, emitted = await watch(ours, {"notes": ["old"]}, deps={"config": config, "context": context, "store": store})
    assert result.state == expected and len(expected["notes"]) == 5
    assert (emitted[0].kind, emitted[0].data.keys()) == ("custom", {"studying"})


def chats(llm):
    return lambda state: {"messages": [llm.invoke(state["messages"])]}


def chats_async(llm):
    async def node(state):
        return {"messages": [await llm.ainvoke(state["messages"])]}

    return node


def chats_blocking_the_loop(llm):
    async def node(state):
        return {"messages": [llm.invoke(state["messages"])]}

    return node


def chats_as_a_chain(llm):
    return operator.itemgetter("messages") | llm | (lambda reply: {"messages": [reply]})


@pytest.mark.parametrize("make", [chats, chats_async, chats_blocking_the_loop, chats_as_a_chain])
async def test_a_models_tokens_are_emitted_with_no_wiring(make):
    result, emitted = await watch(alone(make(model())), HELLO)
    assert [(event.kind, event.data, event.node) for event in emitted] == [("token", w, "n") for w in ("one", " two")]
    assert result.state["messages"][-1].text == "one two"


async def test_a_model_that_does_not_stream_is_emitted_whole_and_one_tagged_nostream_not_at_all():
    reply = AIMessage([{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": "one two"}])
    _, emitted = await watch(alone(chats(model(lambda _: reply, disable_streaming=True))), HELLO)
    assert [(event.kind, event.data) for event in emitted] == [("thinking", "hm"), ("token", "one two")]
    assert (await watch(alone(chats(model(tags=["nostream"]))), HELLO))[1] == []


async def test_the_config_has_the_callers_callbacks_and_the_threads_id():
    class Spans(BaseCallbackHandler):
        names = ()

        def on_chain_start(self, serialized, inputs, *, name=None, **kwargs):
            self.names += (name,)

        def on_chat_model_start(self, *args, **kwargs):
            self.names += ("model",)

    async def node(state, config):
        await model().ainvoke("hi")
        return {"topic": config["configurable"]["thread_id"]}

    async with ag.open_store("memory://") as store:
        result = await alone(node, Notes).thread("t1", store).run(deps={"config": {"callbacks": [spans := Spans()]}})
    assert (result.state["topic"], spans.names) == ("t1", ("n", "model"))


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_graph_that_a_node_calls_resumes_and_streams_and_asks_the_person(is_async):
    llm = model(lambda messages: f"on {messages[-1].text}")

    def ask(state, config):
        word = ag.current_context().sync.interrupt("ok", state["topic"])
        return {"notes": [word, config["configurable"]["tone"]]}

    graph = ag.Graph(Notes).add_sequence(
        [("look", langchain.node(lambda s: {"notes": [llm.invoke(s["topic"]).text]})), ("ask", langchain.node(ask))]
    )
    child = langchain.runnable(graph.add_edge(START, "look").compile(name="study"))
    inputs, config = [{"topic": topic} for topic in "aab"], {"configurable": {"tone": "dry"}}

    async def calls_async(state):
        results = await asyncio.gather(*(child.ainvoke(each, config) for each in inputs))
        return {"notes": [note for result in results for note in result["notes"]]}

    def calls(state):
        return {"notes": [note for each in inputs for note in child.invoke(each, config)["notes"]]}

    async with ag.open_store("memory://") as store:
        thread = alone(calls_async if is_async else calls, Notes).thread("t", store)
        result, emitted = await watch(thread)
        assert len(result.interrupts) == len(emitted) / 2 == (3 if is_async else 1)
        while result.interrupts:
            result = await thread.resume({result.interrupts[-1].id: "yes"})
    assert result.state["notes"] == [note for topic in "aab" for note in (f"on {topic}", "yes", "dry")]
    assert sorted(llm.calls) == ["a", "a", "b"]


def test_a_runnable_of_a_graph_says_what_to_call_outside_a_node():
    with pytest.raises(RuntimeError, match=r"await app\.run"):
        langchain.runnable(alone(lambda state: None)).invoke({})


@pytest.mark.parametrize(
    ("fn", "remedy"),
    [
        (lambda state: interrupt("ok?"), r"current_context\(\)\.interrupt"),
        (lambda state: get_stream_writer()("x"), "a parameter named writer"),
        (lambda state: get_store(), "a parameter named store"),
        (lambda state: get_runtime().context, "a parameter named runtime"),
        (lambda state: Command(graph=Command.PARENT, goto="x"), "output="),
        (lambda state: Command(resume=1), r"thread\.resume"),
    ],
)
async def test_what_needs_langgraphs_own_runtime_names_our_equivalent(fn, remedy):
    with pytest.raises(ag.NodeError, match=remedy):
        await alone(fn).run()


async def waits(state):
    pass


@pytest.mark.parametrize(
    ("adapt", "given", "remedy"),
    [
        (langchain.node, ToolNode([]), "tools_node"),
        (langchain.node, lambda state, ctx: None, "current_context"),
        (langchain.node, lambda: None, "first argument"),
        (langchain.node, "text", "Give a function"),
        (langchain.node, alone(waits), "without langchain.node"),
        (langchain.router, waits, "quick `def`"),
        (langchain.runnable, ag.Graph(), "compiled graph"),
        (langchain.tools_node, waits, "a list of tools"),
    ],
)
def test_what_cannot_be_adapted_is_refused_with_a_remedy(adapt, given, remedy):
    with pytest.raises(ag.GraphError, match=remedy):
        adapt(given)


def test_it_needs_langchain_core_and_not_langgraph():
    def run(code):
        return subprocess.run([sys.executable, "-c", f"import sys; {code}"], capture_output=True, text=True)

    assert run("import actorgraph.langchain; print('langgraph' in sys.modules)").stdout == "False\n"
    assert (
        "Install actorgraph[langchain]"
        in run("sys.modules['langchain_core'] = None; import actorgraph.langchain").stderr
    )
