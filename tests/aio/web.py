"""A FastAPI application, served by uvicorn on an inherited socket."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse

import actorgraph as ag
from actorgraph import aio
from tests.aio.support import app_of, ask, counter


@asynccontextmanager
async def lifespan(web):
    async with ag.open_store(sys.argv[2]) as web.state.store, aiohttp.ClientSession() as web.state.session:
        web.state.hung_up, web.state.chat_ended, web.state.notes = asyncio.Event(), asyncio.Event(), []
        yield


web = FastAPI(lifespan=lifespan)


@web.post("/ask/{thread}")
async def start(thread: str):
    try:
        return (await aio.run(app_of(ask).thread(thread, web.state.store))).interrupts[0].id
    except ag.ThreadUnfinished as error:
        raise HTTPException(409, str(error)) from None


@web.post("/answer/{thread}/{id}")
async def answer(thread: str, id: str):
    result = await aio.run(app_of(ask).thread(thread, web.state.store), ag.Resume({id: True}))
    return ag.thaw(result.state)


@web.get("/count")
async def count():
    async def lines():
        async with aio.stream(counter(50), {"n": 0}) as changes:
            async for change in changes:
                yield f"{change.after['n']}\n"

    return StreamingResponse(lines())


@web.get("/hang")
async def hang():
    async def node(state, ctx):
        await ctx.emit("started")
        await aio.to_asyncio(asyncio.Event().wait)

    async def lines():
        try:
            async with aio.start(app_of(node).thread("hang", web.state.store)) as run, run.events() as events:
                async for event in events:
                    if isinstance(event, ag.Emitted):
                        yield f"{event.data}\n"
        finally:
            web.state.hung_up.set()

    return StreamingResponse(lines())


@web.get("/hung-up")
async def hung_up():
    await web.state.hung_up.wait()
    return (await aio.call(web.state.store.thread("hang").info)).status


async def tokens(runner):
    async with runner.start() as run, run.events() as events:
        async for event in events:
            if isinstance(event, ag.Emitted):
                yield event.data


@web.get("/relay")
async def relay(request: Request):
    """An asyncio node calls this very server, through a session that was made in the lifespan."""

    async def node(state, ctx):
        async with web.state.session.get(str(request.url_for("count"))) as response:
            async for line in response.content:
                await ctx.emit(line)

    return StreamingResponse(tokens(app_of(node, loop="asyncio")))


@web.get("/chat")
async def chat():
    async def node(state, ctx):
        try:
            await ctx.emit("started\n")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            web.state.notes.append("cleaned")

    async def lines():
        try:
            async for line in tokens(app_of(node, loop="asyncio").thread("chat", web.state.store)):
                yield line
        finally:
            web.state.chat_ended.set()

    return StreamingResponse(lines())


@web.get("/chat-hung-up")
async def chat_hung_up():
    await web.state.chat_ended.wait()
    return [(await web.state.store.thread("chat").info()).status, *web.state.notes]


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(web)).run([socket.socket(fileno=int(sys.argv[1]))])
