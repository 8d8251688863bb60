"""actorgraph through its public API, with `isolation="branch"` and otherwise its defaults."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import trio

import actorgraph as ag
from benchmarks.job import BRANCHES, CHAIN, THREAD_STEPS, Job, transcript
from benchmarks.libraries import actorgraph_shapes, actorgraph_stored
from benchmarks.random_graphs import Chain, Delays, count_varying, edges, entry

Isolation = Literal["shared", "branch"]

run_async = trio.run


@ag.state
class Counter:
    count: int = 0


@ag.state
class Chat:
    count: int = 0
    messages: Sequence[str] = ag.field(reducer=ag.append)


@ag.state
class Log:
    count: int = 0
    messages: Sequence[bytes] = ag.field(reducer=ag.append)


@ag.state
class Batch:
    items: Sequence[int] = ag.field(reducer=ag.gather)


@ag.state
class Branches:
    left: int = 0
    right: int = 0


@ag.state
class Reads:
    log: Sequence[Any] = ag.field(reducer=ag.gather)


def looping(
    schema: type, step: Callable[..., Any], steps: int, isolation: Isolation = "branch", **options: Any
) -> ag.App[Any]:
    graph: ag.Graph[Any] = ag.Graph(schema, isolation=isolation)
    graph.add_node("step", step, **options)
    graph.add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state.count < steps else ag.END, ["step", ag.END])
    return graph.compile()


def counting(steps: int, isolation: Isolation = "branch", **options: Any) -> ag.App[Any]:
    async def step(state: Counter) -> dict[str, int]:
        return {"count": state.count + 1}

    return looping(Counter, step, steps, isolation, **options)


def appending(schema: type, messages: Sequence[Any]) -> ag.App[Any]:
    async def step(state: Chat | Log) -> dict[str, Any]:
        return {"count": state.count + 1, "messages": [messages[state.count]]}

    return looping(schema, step, len(messages))


async def loop(job: Job, isolation: Isolation = "branch") -> Any:
    app = counting(job.size, isolation)
    with job.timed():
        result = await app.run({}, max_steps=job.size)
    return result.state.count


async def def_loop(job: Job) -> Any:
    def step(state: Counter) -> dict[str, int]:
        return {"count": state.count + 1}

    app = looping(Counter, step, job.size)
    with job.timed():
        result = await app.run({}, max_steps=job.size)
    return result.state.count


async def stream(job: Job) -> Any:
    app = counting(job.size)
    with job.timed():
        async with app.stream({}, max_steps=job.size) as changes:
            return [change.after.count async for change in changes]


def under_asyncio(fn: Callable[..., Any], **options: Any) -> Callable[[Job], Any]:
    def run(job: Job) -> Any:
        import asyncio  # Here, to keep it out of the memory that other tasks are charged with.

        return asyncio.run(fn(job, **options))

    return run


async def asyncio_loop(job: Job) -> Any:
    app = counting(job.size, loop="asyncio")
    with job.timed():
        result = await app.run({}, max_steps=job.size)
    return result.state.count


async def tokens(job: Job, waits: bool) -> Any:
    import asyncio

    async def speak(state: Counter, ctx: ag.Context) -> None:
        for token in words:
            if waits:
                await asyncio.sleep(0)
            await ctx.emit(token, kind="token")

    graph = ag.Graph(Counter, isolation="branch").add_node("speak", speak, loop="asyncio")
    app, words = graph.add_edge(ag.START, "speak").compile(), job.tokens
    with job.timed():
        async with app.start({}) as run, run.events() as events:
            return [event.data async for event in events if isinstance(event, ag.Emitted)]


async def messages(job: Job) -> Any:
    app = appending(Chat, job.messages)
    with job.timed():
        result = await app.run({}, max_steps=job.size)
    return list(result.state.messages)


async def langchain(job: Job) -> Any:
    # Imported here to keep them out of the memory that other tasks are charged with.
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState

    class State(MessagesState):
        count: int

    texts, steps = job.messages, job.size

    async def step(state: State) -> dict[str, Any]:
        return {"count": state["count"] + 1, "messages": [AIMessage(texts[state["count"]])]}

    graph = ag.Graph(State, isolation="branch").add_node("step", step).add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["count"] < steps else ag.END, ["step", ag.END])
    app = graph.compile()
    with job.timed():
        result = await app.run({"count": 0, "messages": [("user", "start")]}, max_steps=steps)
    return transcript(result.state["messages"])


async def keep_changes(job: Job) -> Any:
    app = appending(Chat, job.messages)
    with job.timed():
        async with app.stream({}, max_steps=job.size) as changes:
            kept = [change async for change in changes]
    return [change.after.messages[-1] for change in kept]


async def fanout(job: Job, isolation: Isolation = "branch") -> Any:
    async def double(state: Batch, ctx: ag.Context) -> dict[str, list[int]]:
        return {"items": [2 * ctx.input]}

    graph = ag.Graph(Batch, isolation=isolation)
    graph.add_node("double", double)
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("double", item) for item in range(job.size)], ["double"])
    app = graph.compile()
    with job.timed():
        result = await app.run({})
        return list(result.state.items)


async def concurrent(job: Job) -> Any:
    async def step(state: Counter) -> dict[str, int]:
        await trio.sleep(0)
        return {"count": state.count + 1}

    async def run(start: int) -> None:
        counts[start] = (await app.run({"count": start})).state.count

    graph = ag.Graph(Counter, isolation="branch")
    graph.add_sequence([(name, step) for name in CHAIN])
    graph.add_edge(ag.START, CHAIN[0])
    app, counts = graph.compile(), [0] * job.size
    with job.timed():
        async with trio.open_nursery() as nursery:
            for start in range(job.size):
                nursery.start_soon(run, start)
    return counts


async def uneven(job: Job, isolation: Isolation = "branch") -> Any:
    def waiting(branch: str, delay: float) -> Callable[..., Any]:
        async def step(state: Branches) -> dict[str, int]:
            await trio.sleep(delay)
            return {branch: getattr(state, branch) + 1}

        return step

    async def join(state: Branches) -> ag.Command:
        return ag.Command(value={"left": state.left, "right": state.right})

    graph = ag.Graph(Branches, isolation=isolation)
    graph.add_node("join", join)
    for branch, delays in BRANCHES.items():
        nodes = [(f"{branch}{index}", waiting(branch, delay)) for index, delay in enumerate(delays)]
        graph.add_sequence(nodes)
        graph.add_edge(ag.START, nodes[0][0])
        graph.add_edge(nodes[-1][0], "join")
    app = graph.compile()
    with job.timed():
        return (await app.run({})).value


async def run_chain(chain: Chain, delays: Delays, isolation: Isolation) -> Any:
    async def step(state: Reads, ctx: ag.Context) -> dict[str, Any]:
        await trio.sleep(delays[ctx.node])
        return {"log": [entry(ctx.node, state.log)]}

    graph = ag.Graph(Reads, isolation=isolation).add_edge(ag.START, str(chain[0]))
    for name in delays:
        graph.add_node(name, step)
    for sources, target in edges(chain):
        graph.add_edge(sources, target)
    return (await graph.compile().run({})).state.log


async def varying(job: Job, isolation: Isolation = "branch") -> Any:
    return await count_varying(job, partial(run_chain, isolation=isolation))


async def write_threads(job: Job, ids: Sequence[str], steps: int) -> list[list[bytes]]:
    app, url = appending(Log, job.blobs[:steps]), f"sqlite:///{job.folder}/runs.db"
    async with ag.open_store(url) as store:
        with job.timed():
            async with trio.open_nursery() as nursery:
                for id in ids:
                    nursery.start_soon(app.thread(id, store).run, {})
    async with ag.open_store(url) as store:
        return [list((await app.thread(id, store).load()).state.messages) for id in ids]


async def durable(job: Job) -> Any:
    return (await write_threads(job, ["t"], job.size))[0]


async def threads(job: Job) -> Any:
    return await write_threads(job, job.threads, THREAD_STEPS)


async def load(job: Job) -> Any:
    app, path = counting(job.size), job.kept / f"{job.size}.db"
    if not path.exists():
        async with ag.open_store(f"sqlite:///{path}") as store:
            # Only the loading is timed, and an fsync for each commit would take a minute.
            await app.thread("t", store, save=ag.Every(commits=100)).run({}, max_steps=job.size)
    async with ag.open_store(f"sqlite:///{path}") as store:
        with job.timed():
            return (await app.thread("t", store).load()).state.count


_ALSO_SHARED: list[Callable[..., Any]] = [loop, fanout, uneven, varying]
TASKS: dict[str, Any] = {
    "loop": {"defaults": loop},
    "stream": {"defaults": stream},
    "def-loop": {"defaults": def_loop},
    "asyncio-loop": {"defaults": under_asyncio(asyncio_loop)},
    "tokens": {"defaults": under_asyncio(tokens, waits=True)},
    "token-burst": {"defaults": under_asyncio(tokens, waits=False)},
    "messages": {"defaults": messages},
    "langchain": {"defaults": langchain},
    "changes": {"defaults": keep_changes},
    "fanout": {"defaults": fanout},
    "concurrent": {"defaults": concurrent},
    "uneven": {"defaults": uneven},
    "durable": {"defaults": durable},
    "threads": {"defaults": threads},
    "load": {"defaults": load},
    "import": {"defaults": lambda job: job.time_import("actorgraph")},
    "varying": {"defaults": varying},
    **{f"{fn.__name__}/shared": {"defaults": partial(fn, isolation="shared")} for fn in _ALSO_SHARED},
    **actorgraph_shapes.TASKS,
    **actorgraph_stored.TASKS,
}
