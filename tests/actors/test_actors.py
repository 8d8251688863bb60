import pytest
import trio

import actorgraph as ag
from tests.actors.support import alone, build, fails, failure, fan_out, hangs, writes


class Counter(ag.Actor):
    def __init__(self, trace=None, act=None):
        self.trace, self.act, self.count = [] if trace is None else trace, act, 0

    async def on_start(self):
        self.trace.append("start")

    async def receive(self, state, ctx):
        self.count += 1
        self.trace.append(self.count)
        if self.act:
            await self.act(state, ctx)
        return {"x": state.x + 1, "log": [f"{ctx.input}{self.count}"]}

    async def on_stop(self):
        await trio.sleep(1)
        self.trace.append("stop")


async def test_each_run_has_one_instance_from_start_to_stop(autojump_clock):
    trace = []
    app = fan_out(lambda: Counter(trace), "ab").compile()
    await app.run()
    await app.run()
    assert trace == ["start", 1, 2, "stop"] * 2


async def test_parallel_messages_are_handled_in_order_and_never_conflict(autojump_clock):
    async def dawdle(state, ctx):
        await trio.sleep(3 - state.x)

    state = (await fan_out(lambda: Counter(act=dawdle), "abc").compile().run()).state
    assert (state.x, state.log) == (3, ["a1", "b2", "c3"])


async def test_outside_messages_never_conflict(autojump_clock):
    async with alone(Counter).start(keep_alive=True) as run, trio.open_nursery() as nursery:
        for number in range(50):
            nursery.start_soon(run.send, "n", number)
    assert run.state.x == 51


@pytest.mark.parametrize("delay", [0, 5])
async def test_an_actor_still_conflicts_with_another_node(delay, autojump_clock):
    graph = fan_out(Counter, "ab").add_node("other", writes(delay, x=9)).add_edge(ag.START, "other")
    assert set((await failure(graph.compile(), ag.ConflictError)).nodes) == {"n", "other"}


async def test_a_retry_gets_a_fresh_instance(autojump_clock):
    async def stumble(state, ctx):
        if (ctx.input, ctx.attempt) == ("b", 1):
            raise OSError

    trace = []
    result = await fan_out(lambda: Counter(trace, stumble), "abc", retry=ag.Retry()).compile().run()
    assert trace == ["start", 1, 2, "stop", "start", 1, 2, "stop"]
    assert result.state.log == ["a1", "b1", "c2"]


async def test_on_stop_runs_after_a_failure_of_the_actor_or_of_a_sibling(autojump_clock):
    trace = []
    await failure(alone(lambda: Counter(trace, hangs), timeout=1))
    await failure(build({"a": lambda: Counter(trace, hangs), "b": fails(OSError(), 1)}).compile())
    assert trace == ["start", 1, "stop"] * 2


@pytest.mark.parametrize("nested", [False, True])
async def test_on_stop_may_wait_after_either_kind_of_cancellation(nested, autojump_clock):
    trace = []
    app = alone(lambda: Counter(trace, hangs))
    app = alone(app) if nested else app
    with trio.move_on_after(5):
        await app.run()
    async with app.start() as run:
        await trio.sleep(5)
        run.cancel()
    assert trace == ["start", 1, "stop"] * 2


async def test_an_actor_that_gets_no_message_is_never_made(autojump_clock):
    trace = []
    await build({"a": writes()}).add_node("idle", lambda: Counter(trace), inbox=True).compile().run()
    assert trace == []


async def test_a_failed_start_fails_the_turn_and_is_not_stopped(autojump_clock):
    class Broken(Counter):
        async def on_start(self):
            raise OSError("no connection")

    trace = []
    assert "no connection" in str(await failure(alone(lambda: Broken(trace))))
    assert trace == []


@pytest.mark.parametrize(("stop", "cause"), [(fails(OSError()), OSError), (hangs, TimeoutError)])
async def test_a_stop_that_fails_or_hangs_fails_the_run_and_the_others_still_stop(stop, cause, autojump_clock):
    class Broken(Counter):
        on_stop = stop

    trace = []
    error = await failure(build({"a": lambda: Counter(trace), "b": Broken}, "a>b").compile())
    assert (error.node, type(error.__cause__), error.state.x, trace[-1]) == ("b", cause, 2, "stop")


class Deaf(ag.Actor):
    pass


class Blocking(ag.Actor):
    def receive(self, state, ctx):
        pass


class Needy(Counter):
    def __init__(self, client):
        pass


@pytest.mark.parametrize(
    ("actor", "remedy"),
    [(Deaf, "async def receive"), (Blocking, "async def receive"), (Needy, "factory"), (Counter(), "its class")],
)
def test_an_unusable_actor_fails_at_compile(actor, remedy):
    with pytest.raises(ag.GraphError, match=remedy):
        alone(actor)
