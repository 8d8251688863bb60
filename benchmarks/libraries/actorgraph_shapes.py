"""Shapes of parallel work whose cost could grow faster than their size, under either kind of isolation.

Each runs on a mock clock, so a sleep sets the order and takes no time. Each returns how many units of work its final
state shows, and raises `WrongResult` if an isolated run reads or orders them wrongly.
"""

import random
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import attrs
import trio
from trio.testing import MockClock

import actorgraph as ag
from actorgraph.stores import open_backend
from benchmarks.job import Job, WrongResult

WIDTH = 10


def tally(old: tuple[int, int, bool], new: int) -> tuple[int, int, bool]:
    """An order-sensitive reducer of constant cost: the number of updates, the last, and whether they never fell."""
    count, last, rising = old
    return count + 1, new, rising and new >= last


@ag.state
class Work:
    laps: int = 0
    tally: Any = ag.field(default=(0, 0, True), reducer=tally)
    items: Sequence[int] = ag.field(reducer=ag.append)


@ag.state
class Crawl:
    seen: Set[int] = ag.field(reducer=ag.union, live=True)
    items: Sequence[int] = ag.field(reducer=ag.append)


@attrs.frozen
class Trial:
    """One sample of a shape. If it is `stored`, it runs on a thread in memory, and the records' bytes are counted."""

    job: Job
    isolation: Literal["shared", "branch"]
    stored: bool
    _source: random.Random = attrs.Factory(lambda: random.Random(0))

    def graph(self, schema: type = Work) -> ag.Graph[Any]:
        return ag.Graph(schema, isolation=self.isolation)

    async def sleep(self) -> None:
        await trio.sleep(self._source.random())

    def expect(self, found: Any, isolated: Any) -> None:
        if self.isolation == "branch" and found != isolated:
            raise WrongResult(f"An isolated run gave {found!r:.200}, not {isolated!r:.200}.")

    def tallied(self, state: Work) -> int:
        self.expect(state.tally[2], True)
        return int(state.tally[0])

    async def run(self, graph: ag.Graph[Any], drive: Callable[[ag.Run[Any]], Awaitable[None]] | None = None) -> Any:
        app, job = graph.compile(), self.job
        async with open_backend("memory://") as backend, ag.open_store(backend) as store:
            with job.timed():
                async with (app.thread("t", store) if self.stored else app).start({}, max_steps=10**6) as run:
                    if drive is not None:
                        await drive(run)
                    state = (await run.wait()).state
            if self.stored:
                job.figures["stored"] = sum(map(len, await backend.read("t", 0, 10**9))) / job.size
                if (await app.thread("t", store).load()).state != state:
                    raise WrongResult("The thread loads with another state than its run ended with.")
        return state


async def two_steps(trial: Trial) -> int:
    size = trial.job.size

    async def first(state: Work, ctx: ag.Context) -> ag.Command:
        await trial.sleep()
        return ag.Command(update={"tally": ctx.input}, value=ctx.input)

    async def second(state: Work, ctx: ag.Context) -> dict[str, int]:
        trial.expect(state.tally, (1, ctx.input, True))
        await trial.sleep()
        return {"tally": size + ctx.input}

    graph = trial.graph().add_node("first", first).add_node("second", second, join="each").add_edge("first", "second")
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("first", item) for item in range(size)], ["first"])
    return trial.tallied(await trial.run(graph)) // 2


def looping(trial: Trial, step: Callable[..., Any]) -> ag.Graph[Any]:
    graph = trial.graph().add_node("step", step).add_edge(ag.START, "step")
    return graph.add_conditional_edges("step", lambda s: "step" if s.laps < trial.job.size else ag.END, ["step"])


async def diamonds(trial: Trial) -> int:
    async def head(state: Work) -> dict[str, int]:
        trial.expect(state.tally[0], 2 * state.laps)
        return {"laps": state.laps + 1}

    async def side(state: Work, ctx: ag.Context) -> dict[str, int]:
        await trial.sleep()
        return {"tally": 2 * state.laps + (ctx.node == "right")}

    graph = trial.graph().add_node("head", head).add_edge(ag.START, "head")
    for name in ("left", "right"):
        graph.add_node(name, side).add_edge(name, "head")
    sides = ["left", "right"]
    graph.add_conditional_edges("head", lambda state: sides if state.laps <= trial.job.size else ag.END, sides)
    return trial.tallied(await trial.run(graph)) // 2


async def beside(trial: Trial, seconds: float) -> int:
    """A loop beside one turn that takes `seconds`, and whose update comes second in graph order."""

    async def step(state: Work) -> dict[str, int]:
        trial.expect(state.tally[0], state.laps)
        return {"laps": state.laps + 1, "tally": state.laps}

    async def other(state: Work) -> dict[str, int]:
        await trio.sleep(seconds)
        return {"tally": 0}

    return trial.tallied(await trial.run(looping(trial, step).add_node("other", other).add_edge(ag.START, "other"))) - 1


async def layers(trial: Trial) -> int:
    async def step(state: Work, ctx: ag.Context) -> dict[str, int]:
        number = int(ctx.node[1:])
        trial.expect(state.tally[0], number - number % WIDTH)
        await trial.sleep()
        return {"tally": number}

    graph, names = trial.graph(), [f"n{number}" for number in range(trial.job.size)]
    for before, layer in pairwise([[ag.START], *(names[at : at + WIDTH] for at in range(0, len(names), WIDTH))]):
        for name in layer:
            graph.add_node(name, step).add_edge(before, name)
    return trial.tallied(await trial.run(graph))


async def subgraphs(trial: Trial, concurrency: int | None) -> int:
    size = trial.job.size

    async def fill(state: Work) -> dict[str, list[int]]:
        return {"items": list(range(size))}

    async def add(state: Work, ctx: ag.Context) -> dict[str, list[int]]:
        trial.expect(len(state.items), size)
        await trial.sleep()
        return {"items": [size + ctx.input]}

    child = ag.Graph(Work).add_node("add", add).add_edge(ag.START, "add").compile()
    graph = trial.graph().add_node("fill", fill).add_edge(ag.START, "fill")
    graph.add_node("child", child, concurrency=concurrency)
    graph.add_conditional_edges("fill", lambda _: [ag.Send("child", item) for item in range(size)], ["child"])
    items = (await trial.run(graph)).items
    trial.expect(items, list(range(2 * size)))
    return len(set(items)) - size


async def messages(trial: Trial, interval: float) -> int:
    """Outside messages, `interval` seconds apart. Each forks, joins, and is at work for about half a minute."""

    async def receive(state: Work, ctx: ag.Context) -> ag.Command:
        return ag.Command(value=ctx.input)

    async def side(state: Work, ctx: ag.Context) -> dict[str, list[int]]:
        await trio.sleep(10)
        await trial.sleep()
        return {"items": [2 * ctx.input + (ctx.node == "right")]}

    async def join(state: Work) -> dict[str, int]:
        await trio.sleep(20)
        return {"tally": 0}

    async def drive(run: ag.Run[Any]) -> None:
        for item in range(trial.job.size):
            await run.send("receive", item)
            await trio.sleep(interval)

    graph = trial.graph().add_node("receive", receive, inbox=True).add_node("join", join)
    for name in ("left", "right"):
        graph.add_node(name, side).add_edge("receive", name).add_edge(name, "join")
    state = await trial.run(graph, drive)
    return trial.tallied(state) if sorted(state.items) == list(range(2 * trial.job.size)) else -1


async def crawler(trial: Trial) -> int:
    """Page n links to pages 2n and 2n + 1, modulo the size, so two pages link to each."""
    size = trial.job.size

    async def visit(state: Crawl, ctx: ag.Context) -> ag.Command | None:
        page = ctx.input
        if page in (await ctx.commit({"seen": page})).before.seen:
            return None
        await trial.sleep()
        return ag.Command(update={"items": page}, goto=[ag.Send("visit", (2 * page + n) % size) for n in (0, 1)])

    graph = trial.graph(Crawl).add_node("visit", visit, destinations=["visit"])
    graph.add_conditional_edges(ag.START, lambda _: ag.Send("visit", 0), ["visit"])
    items = (await trial.run(graph)).items
    return len(items) if sorted(items) == list(range(size)) else -1


SHAPES: Mapping[str, Callable[[Trial], Awaitable[int]]] = {
    "two-steps": two_steps,
    "diamonds": diamonds,
    "slow-branch": partial(beside, seconds=1),
    "dead-end": partial(beside, seconds=0),
    "layers": layers,
    "subgraphs": partial(subgraphs, concurrency=None),
    "queued-subgraphs": partial(subgraphs, concurrency=WIDTH),
    "overlapping": partial(messages, interval=0.1),
    "burst": partial(messages, interval=0),
    "crawler": crawler,
}


def _sample(shape: str, isolation: Any, stored: bool, job: Job) -> int:
    return trio.run(SHAPES[shape], Trial(job, isolation, stored), clock=MockClock(autojump_threshold=0))


TASKS = {
    f"shape/{shape}/{isolation}{'/stored' * stored}": {"defaults": partial(_sample, shape, isolation, stored)}
    for shape in SHAPES
    for isolation in ("shared", "branch")
    for stored in (False, True)
}
