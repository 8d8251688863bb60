"""Random graphs that sleep, receive and race: a thread that is stopped and resumed must do what an unbroken run does.

Only waits take time, and each takes a number of seconds that is a hash of where and when it began. So two things
hardly ever coincide, and the result does not depend on trio's scheduling.
"""

import random
import zlib
from collections.abc import Sequence

import pytest
import trio
import trio.testing

import actorgraph as ag
from tests.actors.support import alone
from tests.actors.test_timers import sleeps
from tests.simulation.test_simulation import SEEDS, seeded_scheduler  # noqa: F401

SPAN = 10**7


@ag.state
class State:
    log: Sequence[str] = ag.field(reducer=ag.append)
    tag: int = 0


def now():
    return round(trio.current_time())


def hashed(*parts):
    return 1 + zlib.crc32(repr(parts).encode()) % SPAN


def waiter(receives):
    async def node(state, ctx):
        place, signal = (state.tag, ctx.path, ctx.node, ctx.inputs), None
        await ctx.sleep("nap", hashed(place, now()))
        if receives:
            signal = await ctx.receive("note", timeout=hashed(now(), place))
        return ag.Command(update={"log": [f"{place} at {now()}: {signal}"]}, value=hashed(place))

    return node


def random_graph(rng, isolation, depth=0):
    """A chain of stages, perhaps in a loop. Each is a node, or branches or Sends that end in a join of some kind."""
    graph = ag.Graph(State, isolation=isolation)

    def add(**options):
        name, code = f"n{len(names)}", waiter(rng.random() < 0.4)
        if depth < 2 and rng.random() < 0.15:
            code = random_graph(rng, isolation, depth + 1)
            options["input"] = lambda state, ctx: {"tag": hashed(state.tag, ctx.inputs)}
        graph.add_node(name, code, **options)
        names.append(name)
        return name

    def stage(source, level):
        if level > 1 or rng.random() < 0.35:
            graph.add_edge(source, last := add())
            return last
        if rng.random() < 0.3:
            ends, sends = [add()], range(rng.randint(1, 3))
            graph.add_conditional_edges(source, lambda _: [ag.Send(ends[0], number) for number in sends], ends)
        else:
            ends = [stage(source, level + 1) for _ in range(rng.randint(2, 3))]
        quorum = ag.Quorum(rng.randint(1, 3), within=rng.choice([None, rng.randint(1, 2 * SPAN)]))
        last = add(join=rng.choice(["all", "first", quorum, quorum]))
        for end in ends:
            graph.add_edge(end, last)
        return last

    names = []
    last = head = stage(ag.START, 2)
    for _ in range(1 if depth else rng.randint(1, 2)):
        last = stage(last, depth)
    if rng.random() < 0.4:
        graph.add_conditional_edges(last, lambda _: head if now() < 6 * SPAN else ag.END, [head])
    return graph.compile()


async def unbroken(app, signals):
    await trio.sleep_until(SPAN)
    async with app.start(keep_alive=True) as run:
        for time in signals:
            await trio.sleep_until(time)
            await run.signal("note", time)
    return (await run.wait()).state.log


async def resume_and_stop(thread, rng):
    """Stop a run after a few scheduling rounds, in which no time passes."""
    with trio.CancelScope() as scope:
        async with thread.start(ag.Resume()):
            for _ in range(rng.randint(0, 12)):
                await trio.lowlevel.checkpoint()
            scope.cancel()


async def jump_ahead(store):
    """Move the mock clock ahead of the real one, and return how far Unix time is from it from then on."""
    probe = alone(sleeps(1))
    await probe.thread("before", store).run()
    await trio.sleep_until(SPAN)
    return (await probe.thread("after", store).run()).due - 1 - SPAN


async def broken(app, signals, rng):
    async with ag.open_store("memory://", cache_bytes=rng.choice([0, 2**20])) as store:
        unix_offset = await jump_ahead(store)
        thread = app.thread("t", store, save=rng.choice([None, ag.Every(commits=3)]))
        result, signals = await thread.run(), list(signals)
        while result.status == "paused":
            due = round(result.due - unix_offset)
            assert due > now()
            if signals and signals[0] < due:
                await trio.sleep_until(time := signals.pop(0))
                with trio.CancelScope() as scope:
                    async with thread.start(ag.Resume()) as run:
                        await run.signal("note", time)
                        scope.cancel()
            else:
                await trio.sleep_until(due)
            if rng.random() < 0.5:
                await resume_and_stop(thread, rng)
            if rng.random() < 0.2:
                await thread.prune(keep=0)
            result = await thread.resume()
        assert (await thread.load()).state == result.state
    return result.state.log


def run(fn, *args):
    return trio.run(fn, *args, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 30)])
def test_stops_and_resumes_change_nothing(seed):
    rng = random.Random(seed)
    trio._core._run._r.seed(seed)
    app = random_graph(rng, rng.choice(["shared", "branch"]))
    signals = sorted(rng.sample(range(SPAN, 6 * SPAN), 5))
    assert run(broken, app, signals, rng) == run(unbroken, app, signals)
