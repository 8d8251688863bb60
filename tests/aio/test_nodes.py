"""Nodes with loop="asyncio"."""

import asyncio
import contextvars
import threading

import aiohttp
import anyio
import attrs
import pytest
import sniffio
import trio
from aiohttp import web

import actorgraph as ag
from actorgraph import aio, testing
from tests.aio.support import app_of, on_asyncio

tenant = contextvars.ContextVar("tenant")


def asyncio_app(node, **options):
    return app_of(node, loop="asyncio", **options)


async def emitted_by(app, **options):
    async with app.start({}) as run, run.events(**options) as events:
        return [(event.attempt, event.data) async for event in events if isinstance(event, ag.Emitted)]


async def answer_all(thread, answer):
    """The questions in the order in which they were asked, and the last result."""
    asked, result = [], await thread.run({})
    while result.interrupts:
        (question,) = result.interrupts
        asked.append(question.payload)
        result = await thread.resume({question.id: answer(question.payload)})
    return asked, result


async def where(state):
    return {"loop": id(asyncio.get_running_loop()), "tenant": tenant.get()}


@on_asyncio
async def test_it_runs_on_the_callers_loop_with_its_context_variables_also_in_a_subgraph():
    tenant.set("acme")
    for app in (asyncio_app(where), app_of(asyncio_app(where))):
        assert (await app.run({})).state == await where(None)


async def test_under_trio_nodes_share_one_loop_and_a_jumping_clock_does_not_time_them_out(autojump_clock):
    tenant.set("acme")
    app = asyncio_app(where, timeout=1)
    assert (await app.run({})).state == (await app.run({})).state == await aio.to_asyncio(where, None)


@on_asyncio
async def test_on_a_host_it_runs_on_the_loop_that_opened_the_host_also_after_a_timer_and_a_signal():
    async def node(state, ctx):
        await ctx.sleep("nap", 0.05)
        woke.set()
        await ctx.receive("go")
        received.set()
        return {"loop": id(asyncio.get_running_loop())}

    app, woke, received = asyncio_app(node), asyncio.Event(), asyncio.Event()
    async with ag.open_host() as host:
        await asyncio.to_thread(asyncio.run, host.start(app, {}, thread="t"))
        await woke.wait()
        await host.signal(app, "t", "go", None)
        await received.wait()
        assert (await host.wait(app, "t")).state == {"loop": id(asyncio.get_running_loop())}


def test_libraries_that_detect_the_loop_find_asyncio_also_under_anyio():
    async def node(state):
        await anyio.sleep(0)
        return {"library": sniffio.current_async_library()}

    assert anyio.run(asyncio_app(node).run, {}, backend="trio").state == {"library": "asyncio"}


async def test_a_default_covers_async_code_and_lambdas_and_leaves_the_rest():
    async def on_trio(state):
        await trio.sleep(0)

    graph = ag.Graph().add_edge(ag.START, "a").add_edge("c", "trio").add_node("trio", on_trio, loop="trio")
    graph.add_sequence(
        [
            ("a", lambda state: asyncio.sleep(0.001, {"a": 1})),
            ("b", lambda state: {"b": threading.current_thread().name != "actorgraph asyncio"}),
            ("c", app_of(on_trio)),
        ]
    )
    assert (await graph.compile(defaults={"loop": "asyncio"}).run({})).state == {"a": 1, "b": True}


def test_a_wrong_loop_and_one_on_a_subgraph_are_refused():
    with pytest.raises(ag.GraphError, match='Give "asyncio" or "trio"'):
        app_of(where, loop="uvloop")
    with pytest.raises(ag.GraphError, match="defaults="):
        asyncio_app(app_of(where))


@pytest.mark.parametrize("call", [lambda: asyncio.sleep(0), lambda: asyncio.sleep(1), aiohttp.ClientSession])
async def test_asyncio_code_in_a_trio_node_names_the_option(call):
    async def node(state):
        await call()

    with pytest.raises(ag.NodeError, match='loop="asyncio"'):
        await app_of(node).run({})


@on_asyncio
async def test_real_aiohttp_streams_through_a_session_of_the_caller_and_a_timeout_hangs_up():
    async def serve(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"one\n")
        if request.query["attempt"] == "1":
            try:
                await asyncio.Event().wait()
            finally:
                hung_up.set()
        await response.write(b"two\n")
        return response

    async def node(state, ctx):
        async with ctx.deps.get("/", params={"attempt": ctx.attempt}) as response:
            async for line in response.content:
                await ctx.emit(line)

    hung_up, app = asyncio.Event(), asyncio_app(node, timeout=2, retry=ag.Retry(2, delay=0))
    runner = web.ServerRunner(web.Server(serve, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(f"http://127.0.0.1:{runner.addresses[0][1]}") as session:
        async with app.start({}, deps=session) as run, run.events() as events:
            seen = [(event.attempt, event.data) async for event in events if isinstance(event, ag.Emitted)]
        await hung_up.wait()
    await runner.cleanup()
    assert seen == [(1, b"one\n"), (2, b"one\n"), (2, b"two\n")]


@on_asyncio
async def test_every_call_of_the_context_can_be_awaited_and_a_resume_repeats_no_effect(sqlite_url):
    @ag.state
    class State:
        spent: int = ag.field(default=0, reducer=ag.add, live=True)
        seen: tuple = ()

    async def pay(amount):
        await ag.current_context().emit("paying")
        paid.append(asyncio.get_running_loop())
        return amount

    async def node(state, ctx):
        amounts = await asyncio.gather(ctx.once("pay", pay, 1), ctx.once("pay", lambda: pay(2)))
        change = await ctx.commit({"spent": sum(amounts)})
        await ctx.sleep("nap", 0)
        missed = await ctx.receive("note", 0, "none")
        return {"seen": (*amounts, change.after.spent, missed, await ctx.interrupt("ok"))}

    paid, app = [], ag.Graph(State).add_node("node", node, loop="asyncio").add_edge(ag.START, "node").compile()
    async with ag.open_store(sqlite_url) as store:
        _, result = await answer_all(app.thread("t", store), lambda _: "yes")
    assert result.state == State(spent=3, seen=(1, 2, 3, "none", "yes")) and paid == [asyncio.get_running_loop()] * 2


async def gathered(calls):
    return await asyncio.gather(*calls)


async def swallowed(calls):
    return await asyncio.gather(*calls, return_exceptions=True)


async def grouped(calls):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call) for call in calls]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [gathered, swallowed, grouped])
@on_asyncio
async def test_questions_side_by_side_are_asked_in_order_and_each_gets_its_answer(together, caplog):
    async def approve(item):
        return await ag.current_context().interrupt("approve", item, check=lambda answer: answer != "?")

    async def node(state):
        return {"answers": await together([approve(item) for item in "abcd"])}

    async with ag.open_store("memory://") as store:
        asked, result = await answer_all(asyncio_app(node).thread("t", store), str.upper)
    assert asked == list("abcd") and list(result.state["answers"]) == list("ABCD") and not caplog.records


@on_asyncio
async def test_graphs_run_side_by_side_from_a_node_and_one_question_stops_no_other():
    async def asking(state, ctx):
        return {"ok": await ctx.interrupt("ok")}

    async def on_trio(state, ctx):
        await ctx.once("nap", trio.sleep, 0.02)
        finished.append(ctx.path)

    async def node(state, ctx):
        first, _ = await asyncio.gather(ctx.run("a", asyncio_app(asking), {}), ctx.run("b", app_of(on_trio), {}))
        return first.state

    finished = []
    async with ag.open_store("memory://") as store:
        thread = asyncio_app(node).thread("t", store)
        (question,) = (await thread.run({})).interrupts
        assert len(finished) == 1
        assert (await thread.resume({question.id: 1})).state == {"ok": 1} and len(finished) == 1


@pytest.mark.parametrize("call", ["once", "key"])
async def test_tasks_side_by_side_cannot_share_a_name_but_one_after_another_can(call):
    async def use(ctx):
        await ctx.once("pay", asyncio.sleep, 0) if call == "once" else ctx.idempotency_key("pay")
        await asyncio.sleep(0.01)

    async def in_turn(state, ctx):
        await use(ctx)
        await asyncio.create_task(use(ctx))
        await asyncio.create_task(use(ctx))
        await use(ctx)

    async def at_once(state, ctx):
        await asyncio.gather(use(ctx), use(ctx))

    await asyncio_app(in_turn).run({})
    with pytest.raises(ag.NodeError, match="side by side"):
        await asyncio_app(at_once).run({})


@on_asyncio
async def test_a_task_left_by_a_failed_attempt_cannot_touch_the_next():
    async def late(ctx):
        await retried.wait()
        await ctx.emit("stale")

    async def node(state, ctx):
        if ctx.attempt == 1:
            left.append(asyncio.create_task(late(ctx)))
            raise OSError
        retried.set()
        await asyncio.wait(left)
        await ctx.emit("fresh")

    left, retried = [], asyncio.Event()
    assert await emitted_by(asyncio_app(node, retry=ag.Retry(2, delay=0))) == [(2, "fresh")] and left[0].cancelled()


@on_asyncio
async def test_a_call_after_the_turn_is_refused():
    async def late(ctx):
        await ended.wait()
        await ctx.once("pay", int)

    async def node(state, ctx):
        left.append(asyncio.create_task(late(ctx)))

    left, ended = [], asyncio.Event()
    await asyncio_app(node).run({})
    ended.set()
    with pytest.raises(ag.RunEnded, match="Await its tasks"):
        await left[0]


@on_asyncio
async def test_a_task_that_the_turn_did_not_start_can_use_its_context():
    async def worker():
        ctx, done = await jobs.get()
        await ctx.emit("worker")
        done.set_result(await ctx.once("pay", asyncio.sleep, 0, 5))

    async def node(state, ctx):
        jobs.put_nowait((ctx, done := asyncio.Future()))
        await ctx.emit(await done)

    jobs = asyncio.Queue()
    assert (await asyncio.gather(emitted_by(asyncio_app(node)), worker()))[0] == [(1, "worker"), (1, 5)]


@pytest.mark.parametrize("options", [{"buffer": 16}, {"buffer": 16, "overflow": "block"}, {}], ids=str)
@pytest.mark.parametrize("reader", [asyncio.run, lambda call: trio.run(lambda: call)], ids=["asyncio", "trio"])
def test_events_keep_their_order_and_their_data_at_the_call(options, reader):
    async def node(state, ctx):
        reused = []
        for n in range(1500):
            reused[:] = [n]
            if n % 100 == 99:
                await asyncio.to_thread(ctx.sync.emit, reused)
            elif n % 100 == 50:
                ctx.sync.emit(reused)
            else:
                await ctx.emit(reused)

    assert [data[0] for _, data in reader(emitted_by(asyncio_app(node), **options))] == list(range(1500))


async def test_an_event_from_asyncio_is_like_one_from_trio():
    async def node(state, ctx):
        await ctx.emit("one", kind="token")
        await ctx.emit({"n": [2]})

    async def events_on(loop):
        async with app_of(app_of(node, loop=loop)).start({}) as run, run.events() as events:
            return [event async for event in events if type(event) is ag.Emitted]

    first, second = await events_on("asyncio")
    assert [attrs.asdict(first), attrs.asdict(second)] == list(map(attrs.asdict, await events_on("trio")))
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        first.data = "other"


@on_asyncio
async def test_each_lone_event_is_delivered_while_the_node_waits():
    async def node(state, ctx):
        for n in range(20):
            await ctx.emit(n)
            assert await echoes.get() == n

    echoes = asyncio.Queue()
    async with asyncio_app(node).start() as run, run.events() as events:
        async for event in events:
            if isinstance(event, ag.Emitted):
                echoes.put_nowait(event.data)
    assert run.statistics().finished == 1


@on_asyncio
async def test_a_full_subscriber_holds_the_node_back_and_a_cancel_frees_it():
    async def node(state, ctx):
        while True:
            await ctx.emit("more")
            sent.append(1)

    sent = []
    async with asyncio_app(node).start() as run, run.events(overflow="block", buffer=8):
        while len(sent) < 1000:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        run.cancel()
        assert (await run.wait()).status == "cancelled" and len(sent) <= 1008


async def test_mistakes_in_a_call_are_raised_in_the_node():
    async def node(state, ctx):
        with pytest.raises(ag.ValidationError):
            await ctx.emit(threading.Lock())
        with pytest.raises(TypeError, match="must be a str"):
            await ctx.once(int, int)
        with pytest.raises(RuntimeError, match="would block"):
            ctx.sync.interrupt("ok")
        return {"ok": True}

    assert (await asyncio_app(node).run({})).state == {"ok": True}


@pytest.mark.parametrize("inside", ["sleep", "once"])
@pytest.mark.parametrize("nested", [False, True])
@on_asyncio
async def test_a_cancel_waits_for_the_cleanup_and_on_cancel_keeps_all_that_was_emitted(inside, nested):
    async def hang():
        waiting.set()
        await asyncio.Event().wait()

    async def node(state, ctx):
        await ctx.emit("one")
        await ctx.emit("two")
        try:
            await (hang() if inside == "sleep" else ctx.once("hang", hang))
        finally:
            await asyncio.sleep(0.02)
            cleaned.append(True)

    async def keep(state, emitted):
        return await asyncio.sleep(0.001, {"text": " ".join(event.data for event in emitted)})

    waiting, cleaned, app = asyncio.Event(), [], asyncio_app(node, on_cancel=keep)
    async with (app_of(app) if nested else app).start() as run:
        await waiting.wait()
        run.cancel()
        assert (await run.wait()).state == {"text": "one two"} and cleaned


async def test_a_timeout_within_asyncio_cancels_a_call_and_the_turn_goes_on():
    async def node(state, ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.once("slow", asyncio.sleep, 99), 0.01)
        return {"n": await ctx.once("quick", int)}

    assert (await asyncio_app(node).run({})).state == {"n": 0}


async def test_an_effect_that_completes_in_spite_of_a_timeout_is_not_repeated():
    async def pay():
        try:
            await asyncio.sleep(99)
        except asyncio.CancelledError:
            paid.append(1)
        return "paid"

    async def node(state, ctx):
        return {"receipt": await ctx.once("pay", pay)}

    paid = []
    result = await asyncio_app(node, timeout=1, retry=ag.Retry(2, delay=0)).run({})
    assert result.state == {"receipt": "paid"} and paid == [1]


async def test_a_cancellation_within_asyncio_is_a_failure_that_an_asyncio_handler_gets():
    async def node(state):
        asyncio.current_task().cancel()
        await asyncio.sleep(99)

    async def handle(state, error):
        return await asyncio.sleep(0.001, {"error": str(error), "node": ag.current_context().node})

    state = (await asyncio_app(node, on_error=handle).run({})).state
    assert "cancelled by its asyncio loop" in state["error"] and state["node"] == "node"


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
@on_asyncio
async def test_a_request_to_exit_comes_out_of_the_run_and_not_out_of_the_loop(error):
    async def node(state):
        raise error

    with pytest.raises(error):
        await asyncio_app(node).run({})


@on_asyncio
async def test_an_actor_lives_on_the_loop_and_middleware_wraps_it():
    class Fetcher(ag.Actor):
        def __init__(self):
            sessions.append(aiohttp.ClientSession())

        async def receive(self, state, ctx):
            return {"tenant": tenant.get()}

        async def on_stop(self):
            await sessions[0].close()

    class Around(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            tenant.set("acme")
            return await call()

    sessions = []
    assert (await asyncio_app(Fetcher).using(Around()).run({})).state == {"tenant": "acme"} and sessions[0].closed


async def test_it_can_use_the_ordinary_api_on_a_store_from_trio():
    async def inner(state):
        return {"node": ag.current_context().thread_id}

    async def node(state, ctx):
        return (await asyncio_app(inner).thread("inner", ctx.deps).run({})).state

    async with ag.open_store("memory://") as store:
        assert (await asyncio_app(node).run({}, deps=store)).state == {"node": "inner"}


async def test_explore_gives_the_same_report_however_long_a_node_takes():
    def racing(delay):
        async def write(state):
            await asyncio.sleep(delay)
            return {"flag": True}

        async def read(state):
            return {"saw": state.get("flag", False)}

        graph = ag.Graph().add_node("write", write).add_node("read", read)
        return graph.add_edge(ag.START, "write").add_edge(ag.START, "read").compile(defaults={"loop": "asyncio"})

    quick, slow = [await testing.explore(racing(delay), {}, seeds=12) for delay in (0, 0.02)]
    assert not quick.ok and [r.state for r in quick.results.values()] == [r.state for r in slow.results.values()]
