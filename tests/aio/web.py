"""A FastAPI application, served by uvicorn on an inherited socket."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager, suppress

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse

import actorgraph as ag
from actorgraph import aio
from tests.aio.support import app_of, ask, counter


@asynccontextmanager
async def lifespan(web):
    async with aio.open_store(sys.argv[2]) as web.state.store:
        web.state.hung_up = asyncio.Event()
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


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(web)).run([socket.socket(fileno=int(sys.argv[1]))])
