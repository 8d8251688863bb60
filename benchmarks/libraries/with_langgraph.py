"""LangGraph: TypedDict state, and no saver unless the task is durable."""

import asyncio
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, StreamWriter

from benchmarks.job import BRANCHES, CHAIN, THREAD_STEPS, Job, transcript
from benchmarks.random_graphs import Chain, Delays, count_varying, edges, entry

LIMIT: Any = {"recursion_limit": 1_000_000}


def run_async(fn: Callable[[Job], Any], job: Job) -> Any:
    return asyncio.run(fn(job))


def extend(old: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*old, *chain.from_iterable(writes)]


class Counter(TypedDict):
    count: int


class Chat(Counter):
    messages: Annotated[list[Any], operator.add]


class DeltaChat(Counter):
    messages: Annotated[list[Any], DeltaChannel(extend)]


class SparseDeltaChat(Counter):
    messages: Annotated[list[Any], DeltaChannel(extend, snapshot_frequency=1000)]


class Conversation(MessagesState):
    count: int


class Batch(TypedDict):
    items: Annotated[list[int], operator.add]


class Reads(TypedDict):
    log: Annotated[list[Any], operator.add]


def in_form(fn: Callable[[Any], Any], asynchronous: bool) -> Any:
    # Under ainvoke, a plain def node or router would be sent to a worker thread.
    async def coroutine(state: Any) -> Any:
        return fn(state)

    return coroutine if asynchronous else fn


def looping(steps: int, asynchronous: bool, router: bool, messages: Sequence[Any] = (), schema: Any = Chat) -> Any:
    def step(state: Any) -> Any:
        count = state["count"] + 1
        update = {"count": count, "messages": [messages[count - 1]]} if messages else {"count": count}
        return update if router else Command(update=update, goto="step" if count < steps else END)

    graph: Any = StateGraph(schema if messages else Counter)
    graph.add_node("step", in_form(step, asynchronous))
    graph.add_edge(START, "step")
    if router:
        graph.add_conditional_edges("step", in_form(lambda s: "step" if s["count"] < steps else END, asynchronous))
    return graph


async def invoke(job: Job, graph: Any, input: Any, asynchronous: bool) -> Any:
    app = graph.compile()
    with job.timed():
        return await app.ainvoke(input, LIMIT) if asynchronous else app.invoke(input, LIMIT)


async def loop(job: Job, asynchronous: bool, router: bool) -> Any:
    return (await invoke(job, looping(job.size, asynchronous, router), {"count": 0}, asynchronous))["count"]


async def def_loop_under_asyncio(job: Job) -> Any:
    return (await invoke(job, looping(job.size, False, False), {"count": 0}, True))["count"]


async def messages(job: Job, asynchronous: bool, router: bool) -> Any:
    graph = looping(job.size, asynchronous, router, job.messages)
    return (await invoke(job, graph, {"count": 0}, asynchronous))["messages"]


async def langchain(job: Job, asynchronous: bool, router: bool) -> Any:
    texts, steps = job.messages, job.size

    def step(state: Any) -> Any:
        count = state["count"] + 1
        update = {"count": count, "messages": [AIMessage(texts[count - 1])]}
        return update if router else Command(update=update, goto="step" if count < steps else END)

    graph: Any = StateGraph(Conversation)
    graph.add_node("step", in_form(step, asynchronous)).add_edge(START, "step")
    if router:
        graph.add_conditional_edges("step", in_form(lambda s: "step" if s["count"] < steps else END, asynchronous))
    state = await invoke(job, graph, {"count": 0, "messages": [("user", "start")]}, asynchronous)
    return transcript(state["messages"])


async def stream(job: Job, asynchronous: bool, router: bool) -> Any:
    app = looping(job.size, asynchronous, router).compile()
    with job.timed():
        if asynchronous:
            return [part["step"]["count"] async for part in app.astream({"count": 0}, LIMIT, stream_mode="updates")]
        return [part["step"]["count"] for part in app.stream({"count": 0}, LIMIT, stream_mode="updates")]


async def tokens(job: Job, waits: bool) -> Any:
    async def speak(state: Counter, writer: StreamWriter) -> None:
        for token in words:
            if waits:
                await asyncio.sleep(0)
            writer(token)

    graph: Any = StateGraph(Counter)
    app, words = graph.add_node("speak", speak).add_edge(START, "speak").compile(), job.tokens
    with job.timed():
        return [token async for token in app.astream({"count": 0}, stream_mode="custom")]


async def fanout(job: Job, asynchronous: bool) -> Any:
    graph: Any = StateGraph(Batch)
    graph.add_node("double", in_form(lambda item: {"items": [2 * item]}, asynchronous))
    graph.add_conditional_edges(START, in_form(lambda _: [Send("double", n) for n in range(job.size)], asynchronous))
    return (await invoke(job, graph, {"items": []}, asynchronous))["items"]


async def concurrent(job: Job) -> Any:
    async def step(state: Counter) -> Counter:
        await asyncio.sleep(0)
        return {"count": state["count"] + 1}

    graph: Any = StateGraph(Counter)
    app = graph.add_sequence([(name, step) for name in CHAIN]).add_edge(START, CHAIN[0]).compile()
    with job.timed():
        states = await asyncio.gather(*(app.ainvoke({"count": start}) for start in range(job.size)))
    return [state["count"] for state in states]


async def uneven(job: Job, subgraphs: bool) -> Any:
    def waiting(branch: str, delay: float) -> Any:
        async def step(state: Any) -> Any:
            await asyncio.sleep(delay)
            return {branch: state[branch] + 1}

        return step

    def keyed(*keys: str) -> Any:
        return StateGraph(TypedDict("Branches", dict.fromkeys(keys, int)))  # type: ignore[operator]

    graph, ends = keyed(*BRANCHES), []
    for branch, delays in BRANCHES.items():
        nodes = [(f"{branch}{index}", waiting(branch, delay)) for index, delay in enumerate(delays)]
        if subgraphs:
            nodes = [(f"{branch}_graph", keyed(branch).add_sequence(nodes).add_edge(START, nodes[0][0]).compile())]
        graph.add_sequence(nodes).add_edge(START, nodes[0][0])
        ends.append(nodes[-1][0])
    graph.add_node("join", in_form(lambda _: None, True)).add_edge(ends, "join")
    return await invoke(job, graph, dict.fromkeys(BRANCHES, 0), True)


async def run_chain(steps: Chain, delays: Delays) -> Any:
    async def step(name: str, state: Reads) -> Reads:
        await asyncio.sleep(delays[name])
        return {"log": [entry(name, state["log"])]}

    graph: Any = StateGraph(Reads)
    for name in delays:
        graph.add_node(name, partial(step, name))
    for sources, target in [([START], steps[0]), *edges(steps)]:
        graph.add_edge(sources if len(sources) > 1 else sources[0], target)
    return (await graph.compile().ainvoke({"log": []}, LIMIT))["log"]


async def write_threads(job: Job, ids: Sequence[str], steps: int, asynchronous: bool, schema: Any) -> Any:
    # Imported here to keep them out of the memory that other tasks are charged with.
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    graph, path = looping(steps, asynchronous, False, job.blobs[:steps], schema), str(job.folder / "runs.db")
    configs = [{**LIMIT, "configurable": {"thread_id": id}} for id in ids]
    if asynchronous:
        async with AsyncSqliteSaver.from_conn_string(path) as async_saver:
            await async_saver.setup()
            await async_saver.conn.execute("PRAGMA synchronous = FULL")
            app = graph.compile(checkpointer=async_saver)
            with job.timed():
                await asyncio.gather(*(app.ainvoke({"count": 0}, config, durability="sync") for config in configs))
    else:
        with SqliteSaver.from_conn_string(path) as saver, ThreadPoolExecutor() as pool:
            saver.setup()
            saver.conn.execute("PRAGMA synchronous = FULL")
            app = graph.compile(checkpointer=saver)
            with job.timed():
                list(pool.map(lambda config: app.invoke({"count": 0}, config, durability="sync"), configs))
    with SqliteSaver.from_conn_string(path) as saver:
        app = graph.compile(checkpointer=saver)
        return [app.get_state(config).values["messages"] for config in configs]


async def durable(job: Job, asynchronous: bool, schema: Any) -> Any:
    return (await write_threads(job, ["t"], job.size, asynchronous, schema))[0]


async def threads(job: Job, asynchronous: bool, schema: Any) -> Any:
    return await write_threads(job, job.threads, THREAD_STEPS, asynchronous, schema)


async def chat(job: Job, asynchronous: bool) -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    def reply(state: MessagesState) -> Any:
        return {"messages": [AIMessage(state["messages"][-1].content[::-1])]}

    graph: Any = StateGraph(MessagesState).add_node("reply", in_form(reply, asynchronous)).add_edge(START, "reply")
    path, config = str(job.folder / "runs.db"), {"configurable": {"thread_id": "t"}}
    if asynchronous:
        async with AsyncSqliteSaver.from_conn_string(path) as async_saver:
            await async_saver.setup()
            await async_saver.conn.execute("PRAGMA synchronous = FULL")
            app = graph.compile(checkpointer=async_saver)
            with job.timed():
                for text in job.messages:
                    await app.ainvoke({"messages": [HumanMessage(text)]}, config, durability="sync")
    else:
        with SqliteSaver.from_conn_string(path) as saver:
            saver.setup()
            saver.conn.execute("PRAGMA synchronous = FULL")
            app = graph.compile(checkpointer=saver)
            with job.timed():
                for text in job.messages:
                    app.invoke({"messages": [HumanMessage(text)]}, config, durability="sync")
    with SqliteSaver.from_conn_string(path) as saver:
        return transcript(graph.compile(checkpointer=saver).get_state(config).values["messages"])


async def on_postgres(job: Job, asynchronous: bool, pooled: bool, schema: Any, shared: bool = True) -> Any:
    """A saver sends one request at a time, even with a pool. Unless it is `shared`, each thread has its own."""
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool, ConnectionPool

    from benchmarks import postgres

    def config(id: str) -> Any:
        return {**LIMIT, "configurable": {"thread_id": id}}

    def run(id: str) -> Any:
        return (apps[id].ainvoke if asynchronous else apps[id].invoke)({"count": 0}, config(id), durability="sync")

    def compiled(saver: Callable[[], Any]) -> dict[str, Any]:
        ids = [*postgres.warm_up_ids(job), *job.threads]
        if shared:
            return dict.fromkeys(ids, graph.compile(checkpointer=saver()))
        return {id: graph.compile(checkpointer=saver()) for id in ids}

    graph = looping(THREAD_STEPS, asynchronous, False, job.blobs[:THREAD_STEPS], schema)
    pool = {"min_size": 10, "open": False, "kwargs": {"autocommit": True, "row_factory": dict_row}}
    with postgres.new_database(job) as url, PostgresSaver.from_conn_string(url) as reader:
        reader.setup()
        if asynchronous:
            async with AsyncConnectionPool(url, **pool) if pooled else AsyncPostgresSaver.from_conn_string(url) as made:
                apps = compiled(lambda: AsyncPostgresSaver(made) if pooled else made)
                await asyncio.gather(*map(run, postgres.warm_up_ids(job)))
                with postgres.timed(job, url):
                    await asyncio.gather(*map(run, job.threads))
        else:
            opening = ConnectionPool(url, **pool) if pooled else PostgresSaver.from_conn_string(url)
            with opening as made, ThreadPoolExecutor() as os_threads:
                apps = compiled(lambda: PostgresSaver(made) if pooled else made)
                list(os_threads.map(run, postgres.warm_up_ids(job)))
                with postgres.timed(job, url):
                    list(os_threads.map(run, job.threads))
        app = graph.compile(checkpointer=reader)
        return [app.get_state(config(id)).values["messages"] for id in job.threads]


def postgres_forms(schema: Any) -> dict[str, Any]:
    return (
        forms(on_postgres, pooled=False, schema=schema)
        | forms(on_postgres, ", pool", pooled=True, schema=schema)
        | forms(on_postgres, ", pool, a saver each", pooled=True, schema=schema, shared=False)
    )


def forms(fn: Callable[..., Any], note: str = "", **options: Any) -> dict[str, Any]:
    return {f"{name}{note}": partial(fn, asynchronous=name == "async", **options) for name in ("sync", "async")}


def loop_forms(fn: Callable[..., Any]) -> dict[str, Any]:
    return forms(fn, ", Command", router=False) | forms(fn, ", router", router=True)


TASKS = {
    "loop": loop_forms(loop),
    "loop/async router": {"written as ours is": partial(loop, asynchronous=True, router=True)},
    "def-loop": {
        "sync, Command": partial(loop, asynchronous=False, router=False),
        "sync, router": partial(loop, asynchronous=False, router=True),
    },
    "def-loop/ainvoke": {"def nodes, Command": def_loop_under_asyncio},
    "asyncio-loop": {
        "async, Command": partial(loop, asynchronous=True, router=False),
        "async, router": partial(loop, asynchronous=True, router=True),
    },
    "asyncio-loop/async router": {"written as ours is": partial(loop, asynchronous=True, router=True)},
    "tokens": {"custom stream": partial(tokens, waits=True)},
    "token-burst": {"custom stream": partial(tokens, waits=False)},
    "stream": loop_forms(stream),
    "messages": loop_forms(messages),
    "messages/async router": {"written as ours is": partial(messages, asynchronous=True, router=True)},
    "langchain": loop_forms(langchain),
    "fanout": forms(fanout),
    "concurrent": {"async": concurrent},
    "uneven": {"async": partial(uneven, subgraphs=False)},
    "uneven/subgraphs": {"async": partial(uneven, subgraphs=True)},
    "durable": forms(durable, schema=Chat),
    "durable/DeltaChannel": forms(durable, schema=DeltaChat)
    | forms(durable, ", snapshot_frequency=1000", schema=SparseDeltaChat),
    "threads": forms(threads, schema=Chat),
    "threads/DeltaChannel": forms(threads, schema=DeltaChat),
    "chat": forms(chat),
    "postgres": postgres_forms(Chat),
    "postgres/DeltaChannel": postgres_forms(DeltaChat),
    "varying": {"async": partial(count_varying, run=run_chain)},
    "import": {"langgraph.graph": lambda job: job.time_import("langgraph.graph")},
}
