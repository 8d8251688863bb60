import asyncio
import contextvars

import pytest
import trio

import actorgraph as ag
from actorgraph import aio
from tests.aio.support import app_of, on_asyncio

tenant = contextvars.ContextVar("tenant")


@on_asyncio
async def test_a_node_uses_a_client_that_is_tied_to_the_callers_loop():
    async def shout(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    async def exchange(reader, writer):
        writer.write(f"{tenant.get()}\n".encode())
        return (await reader.readline()).decode()

    async def node(state, ctx):
        return {"reply": await aio.to_asyncio(exchange, *ctx.deps)}

    tenant.set("acme")
    async with await asyncio.start_server(shout, "127.0.0.1", 0) as server:
        connection = await asyncio.open_connection(*server.sockets[0].getsockname())
        assert (await aio.run(app_of(node), deps=connection)).state == {"reply": "ACME\n"}
        connection[1].close()


async def test_under_plain_trio_calls_share_one_loop_and_carry_contextvars():
    async def where():
        return asyncio.get_running_loop(), tenant.get()

    tenant.set("acme")
    loop, seen = await aio.to_asyncio(where)
    assert seen == "acme" and (await aio.to_asyncio(where))[0] is loop


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(3), StopAsyncIteration()])
async def test_an_error_comes_out_as_itself_and_the_loop_lives_on(error):
    async def fail():
        raise error

    with pytest.raises(type(error)) as caught:
        await aio.to_asyncio(fail)
    assert caught.value is error
    assert await aio.to_asyncio(asyncio.sleep, 0, "alive") == "alive"


async def test_trio_cancellation_reaches_asyncio_and_waits_for_its_cleanup():
    cleaned = []

    async def wait():
        try:
            await aio.call(scope.cancel)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.02)
            cleaned.append(True)

    with trio.CancelScope() as scope:
        await aio.to_asyncio(wait)
    assert scope.cancelled_caught and cleaned


async def test_a_cancellation_within_asyncio_is_an_ordinary_error():
    async def cancelled():
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="cancelled by its asyncio loop"):
        await aio.to_asyncio(cancelled)


async def test_asyncio_code_calls_back_into_the_run_to_emit_and_to_ask():
    async def library(ctx):
        await aio.call(ctx.emit, "token")
        return await aio.call(ctx.interrupt, "ok", None)

    async def node(state, ctx):
        return {"ok": await aio.to_asyncio(library, ctx)}

    async with app_of(node).start() as run:
        async with run.events() as events:
            assert [event.data async for event in events if isinstance(event, ag.Emitted)] == ["token"]
        await run.answer((await run.wait()).interrupts[0].id, 7)
        assert (await run.wait()).state == {"ok": 7}


def test_a_loop_that_ends_with_a_run_in_hand_leaves_its_thread_stopped(sqlite_url):
    async def park(started):
        started.set()
        await asyncio.Event().wait()

    async def node(state, ctx):
        await aio.to_asyncio(park, ctx.deps)

    async def serve(started):
        async with aio.open_store(sqlite_url) as store:
            await aio.run(app_of(node).thread("t", store), deps=started)

    async def abandon():
        started = asyncio.Event()
        task = asyncio.create_task(serve(started))
        await started.wait()
        return task

    async def status():
        async with ag.open_store(sqlite_url) as store:
            return (await store.thread("t").info()).status

    assert asyncio.run(abandon()).cancelled()
    assert trio.run(status) == "stopped"
