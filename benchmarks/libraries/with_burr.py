# mypy: disable-error-code="no-untyped-call, override"
"""Burr: untyped state, no tracker, no hooks, and conditions as functions, not parsed expressions."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from burr.core import ApplicationBuilder, Condition, GraphBuilder, State, action, default
from burr.core.parallelism import MapActions, MapStates, RunnableGraph

from benchmarks.job import CHAIN, Job
from benchmarks.random_graphs import Chain, Delays, Fork, count_varying, entry


def run_async(fn: Callable[[Job], Any], job: Job) -> Any:
    return asyncio.run(fn(job))


def as_action(fn: Callable[[Any], Any], keys: list[str], asynchronous: bool) -> Any:
    async def coroutine(state: Any) -> Any:
        return fn(state)

    return action(reads=keys, writes=keys)(coroutine if asynchronous else fn)


def application(graph: Any, entry: str, **state: Any) -> Any:
    builder: Any = ApplicationBuilder()
    return builder.with_graph(graph).with_entrypoint(entry).with_state(State(state)).build()


def looping(steps: int, asynchronous: bool, messages: Sequence[str] = ()) -> Any:
    def count(state: Any) -> Any:
        return state.update(count=state["count"] + 1)

    def append(state: Any) -> Any:
        return state.update(count=state["count"] + 1).append(messages=messages[state["count"]])

    start: dict[str, Any] = {"count": 0, "messages": []} if messages else {"count": 0}
    step = as_action(append if messages else count, list(start), asynchronous)
    more = Condition.lmda(lambda state: state["count"] < steps, ["count"])
    graph = GraphBuilder().with_actions(step=step, done=as_action(lambda state: state, [], asynchronous))
    return application(
        graph.with_transitions(("step", "step", more), ("step", "done", default)).build(), "step", **start
    )


async def finish(job: Job, app: Any, asynchronous: bool) -> Any:
    with job.timed():
        return (await app.arun(halt_after=["done"]) if asynchronous else app.run(halt_after=["done"]))[2]


async def loop(job: Job, asynchronous: bool) -> Any:
    return (await finish(job, looping(job.size, asynchronous), asynchronous))["count"]


async def messages(job: Job, asynchronous: bool) -> Any:
    return (await finish(job, looping(job.size, asynchronous, job.messages), asynchronous))["messages"]


async def stream(job: Job, asynchronous: bool) -> Any:
    app = looping(job.size, asynchronous)
    with job.timed():
        if asynchronous:
            return [state["count"] async for _, _, state in app.aiterate(halt_before=["done"])]
        return [state["count"] for _, _, state in app.iterate(halt_before=["done"])]


class Spread(MapStates):
    def __init__(self, size: int) -> None:
        super().__init__()
        double = as_action(lambda state: state.update(item=2 * state["item"]), ["item"], self.is_async())
        # Given a bare action, Burr would build this graph again for each branch.
        self._branch = RunnableGraph(GraphBuilder().with_actions(double=double).build(), "double", ["double"])
        self._size = size

    @property
    def reads(self) -> list[str]:
        return []

    @property
    def writes(self) -> list[str]:
        return ["items"]

    def action(self, state: Any, inputs: Any) -> Any:
        return self._branch

    def states(self, state: Any, context: Any, inputs: Any) -> Any:
        return (State({"item": item}) for item in range(self._size))

    def reduce(self, state: Any, results: Any) -> Any:
        return state.update(items=[result["item"] for result in results])


class AsyncSpread(Spread):
    def is_async(self) -> bool:
        return True

    async def reduce(self, state: Any, results: Any) -> Any:
        return state.update(items=[result["item"] async for result in results])


async def fanout(job: Job, asynchronous: bool) -> Any:
    graph = GraphBuilder().with_actions(done=(AsyncSpread if asynchronous else Spread)(job.size)).build()
    return (await finish(job, application(graph, "done"), asynchronous))["items"]


async def concurrent(job: Job) -> Any:
    @action(reads=["count"], writes=["count"])
    async def step(state: Any) -> Any:
        await asyncio.sleep(0)
        return state.update(count=state["count"] + 1)

    async def run(start: int) -> Any:
        # An application holds the state of one run, so each run needs its own. The graph is shared.
        return (await application(graph, CHAIN[0], count=start).arun(halt_after=[CHAIN[-1]]))[2]["count"]

    builder = GraphBuilder().with_actions(**dict.fromkeys(CHAIN, step))
    graph = builder.with_transitions(*pairwise(CHAIN)).build()
    with job.timed():
        return await asyncio.gather(*map(run, range(job.size)))


class Branches(MapActions):
    """Burr has no parallel edges. Each branch is an application of its own, and this action merges their logs."""

    def __init__(self, graphs: Sequence[Any]) -> None:
        super().__init__()
        self._graphs = graphs

    @property
    def reads(self) -> list[str]:
        return ["log"]

    @property
    def writes(self) -> list[str]:
        return ["log"]

    def is_async(self) -> bool:
        return True

    def actions(self, state: Any, inputs: Any, context: Any) -> Any:
        yield from self._graphs

    async def reduce(self, state: Any, results: Any) -> Any:
        added = [result["log"][len(state["log"]) :] async for result in results]
        return state.update(log=sum(added, state["log"]))


def chain_graph(chain: Chain, delays: Delays) -> Any:
    def node(name: str) -> Any:
        async def step(state: Any) -> Any:
            await asyncio.sleep(delays[name])
            return state.append(log=entry(name, state["log"]))

        return action(reads=["log"], writes=["log"])(step)

    actions = {
        f"step{index}": Branches([chain_graph(branch, delays) for branch in step.branches])
        if isinstance(step, Fork)
        else node(step)
        for index, step in enumerate(chain)
    }
    graph = GraphBuilder().with_actions(**actions).with_transitions(*pairwise(actions)).build()
    return RunnableGraph(graph, "step0", list(actions)[-1:])


async def run_chain(chain: Chain, delays: Delays) -> Any:
    whole = chain_graph(chain, delays)
    return (await application(whole.graph, whole.entrypoint, log=[]).arun(halt_after=whole.halt_after))[2]["log"]


def forms(fn: Callable[..., Any]) -> dict[str, Any]:
    return {name: partial(fn, asynchronous=name == "async") for name in ("sync", "async")}


TASKS = {
    "loop": forms(loop),
    "stream": forms(stream),
    "messages": forms(messages),
    "fanout": forms(fanout),
    "concurrent": {"async": concurrent},
    "varying": {"async, sub-applications": partial(count_varying, run=run_chain)},
    "import": {"burr.core": lambda job: job.time_import("burr.core")},
}
