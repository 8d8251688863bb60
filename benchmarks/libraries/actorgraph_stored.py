"""actorgraph on stored threads: a chat on SQLite, and concurrent loops on PostgreSQL."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import trio

import actorgraph as ag
from benchmarks.job import LAST_RUNS, THREAD_STEPS, Job, transcript


@ag.state
class Log:
    count: int = 0
    messages: Sequence[bytes] = ag.field(reducer=ag.append)


async def chat(job: Job, only_last: bool) -> Any:
    # Imported here to keep them out of the memory that other tasks are charged with.
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.graph import MessagesState

    async def reply(state: MessagesState) -> dict[str, Any]:
        return {"messages": [AIMessage(state["messages"][-1].content[::-1])]}

    async def say(texts: Sequence[str]) -> None:
        for text in texts:
            await app.thread("t", store).run({"messages": [HumanMessage(text)]})

    app = ag.Graph(MessagesState, isolation="branch").add_node("reply", reply).add_edge(ag.START, "reply").compile()
    url, start = f"sqlite:///{job.folder}/runs.db", -LAST_RUNS if only_last else 0
    async with ag.open_store(url) as store:
        await say(job.messages[:start])
        with job.timed():
            await say(job.messages[start:])
    async with ag.open_store(url) as store:
        return transcript((await app.thread("t", store).load()).state["messages"])


async def on_postgres(job: Job) -> Any:
    from benchmarks import postgres

    async def step(state: Log) -> dict[str, Any]:
        return {"count": state.count + 1, "messages": [blobs[state.count]]}

    async def run_all(ids: Sequence[str]) -> None:
        async with trio.open_nursery() as nursery:
            for id in ids:
                nursery.start_soon(app.thread(id, store).run, {})

    graph = ag.Graph(Log, isolation="branch").add_node("step", step).add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda s: "step" if s.count < THREAD_STEPS else ag.END, ["step", ag.END])
    app, blobs = graph.compile(), job.blobs
    with postgres.new_database(job) as url:
        async with ag.open_store(url) as store:
            await run_all(postgres.warm_up_ids(job))
            with postgres.timed(job, url):
                await run_all(job.threads)
        async with ag.open_store(url) as store:
            return [list((await app.thread(id, store).load()).state.messages) for id in job.threads]


TASKS = {
    "chat": {"defaults": partial(chat, only_last=False)},
    "chat-end": {"defaults": partial(chat, only_last=True)},
    "postgres": {"defaults": on_postgres},
}
