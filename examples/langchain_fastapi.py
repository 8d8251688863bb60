"""A LangChain agent behind FastAPI. It streams its tokens, and asks a person before it refunds.

    pip install '.[langchain]' langgraph langchain-openai fastapi uvicorn
    python examples/langchain_fastapi.py

    curl -N localhost:8000/chats/c1/messages --json '{"text": "Refund 20 euros for order 7"}'
    curl -N localhost:8000/chats/c1/answers --json '{"question": "ID", "approved": true}'

Each reply is JSON, one object a line: {"token": ...}, or {"question": ID, "refund": ...}. The chat is stored, so the
server may restart before the answer comes.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import tools_condition

import actorgraph as ag
from actorgraph import langchain


@tool
async def refund(order: int, euros: int) -> str:
    """Refund an order."""
    # The run pauses here. After the answer, the tool starts again from its top and this call returns.
    if not await ag.current_context().interrupt("refund", {"order": order, "euros": euros}, expect=bool):
        return "A person refused the refund."
    return f"Refunded {euros} euros for order {order}."


def create_agent(model: BaseChatModel) -> ag.App[Any]:
    async def assistant(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.bind_tools([refund]).ainvoke(state["messages"])]}

    graph = ag.Graph(MessagesState, isolation="branch")
    graph.add_node("assistant", langchain.node(assistant))
    graph.add_node("tools", langchain.tools_node([refund], handle_tool_errors=True))
    graph.add_edge(ag.START, "assistant").add_edge("tools", "assistant")
    graph.add_conditional_edges("assistant", tools_condition, ["tools", ag.END])
    return graph.compile(name="support")


async def lines(run: ag.Run[Any]) -> AsyncIterator[str]:
    try:
        async with run.events(since=0) as events:  # The run began before this reader: see `replay` below.
            async for event in events:
                if isinstance(event, ag.Emitted) and event.kind == "token":
                    yield json.dumps({"token": event.data}) + "\n"
        for question in (await run.wait()).interrupts:
            yield json.dumps({"question": question.id, "refund": ag.thaw(question.payload)}) + "\n"
    except ag.RunError:
        yield json.dumps({"error": "The assistant failed. Send another message."}) + "\n"


def create_web(model: BaseChatModel, store_url: str) -> FastAPI:
    agent = create_agent(model)

    @asynccontextmanager
    async def lifespan(web: FastAPI) -> AsyncIterator[None]:
        # A run on a host goes on when its client hangs up, and `recover` resumes those that a crash has stopped.
        async with ag.open_store(store_url) as store, ag.open_host(store, replay=4096) as web.state.host:
            await web.state.host.recover(agent)
            yield

    web = FastAPI(lifespan=lifespan)

    @web.post("/chats/{chat}/messages")
    async def message(chat: str, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
        start = partial(web.state.host.start, agent, {"messages": [("user", text)]}, thread=chat)
        try:
            run = await start()
        except (ag.ThreadBusy, ag.ThreadUnfinished):
            if (await web.state.host.store.thread(chat).info()).status != "failed":
                raise HTTPException(409, "This chat is replying, or waits for an answer.") from None
            run = await start(discard=True)
        return StreamingResponse(lines(run), media_type="application/x-ndjson")

    @web.post("/chats/{chat}/answers")
    async def answer(
        chat: str, question: Annotated[str, Body()], approved: Annotated[bool, Body()]
    ) -> StreamingResponse:
        try:
            run = await web.state.host.answer(agent, chat, question, approved)
        except (ag.AnswerError, ag.ThreadNotFound):
            raise HTTPException(404, "This chat has no such open question.") from None
        return StreamingResponse(lines(run), media_type="application/x-ndjson")

    return web


if __name__ == "__main__":
    from langchain_openai import ChatOpenAI

    uvicorn.run(create_web(ChatOpenAI(model=os.environ["OPENAI_MODEL"]), "sqlite:///chats.db"))
