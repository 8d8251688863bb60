"""pydantic-graph, with instrumentation off. It is async only, and its nodes change one state object in place."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

from pydantic_graph import (
    BaseNode,
    End,
    GraphBuilder,
    GraphRunContext,
    reduce_dict_update,
    reduce_list_append,
    reduce_null,
)

from benchmarks.job import BRANCHES, CHAIN, Job
from benchmarks.random_graphs import Chain, Delays, count_varying, edges, entry


def run_async(fn: Callable[[Job], Any], job: Job) -> Any:
    return asyncio.run(fn(job))


@dataclass
class Chat:
    count: int = 0
    messages: list[Any] = field(default_factory=list)


@dataclass
class Plan:
    steps: int
    messages: Sequence[str] = ()


@dataclass
class Step(BaseNode[Chat, Plan, None]):
    async def run(self, ctx: GraphRunContext[Chat, Plan]) -> "Step | End[None]":
        return Step() if await advance(ctx) else End(None)


async def advance(ctx: Any) -> bool:
    state, plan = ctx.state, ctx.deps
    if plan.messages:
        state.messages.append(plan.messages[state.count])
    state.count += 1
    return bool(state.count < plan.steps)


def builder() -> Any:
    return GraphBuilder(name="benchmark", state_type=Chat, auto_instrument=False)


async def iterate(job: Job, classes: bool, plan: Plan) -> Chat:
    g, state = builder(), Chat()
    if classes:
        g.add(g.node(Step), g.edge_from(g.start_node).to(Step))
    else:
        step = g.step(advance)
        decision = g.decision().branch(g.match(bool, matches=bool).to(step)).branch(g.match(bool).to(g.end_node))
        g.add(g.edge_from(g.start_node).to(step), g.edge_from(step).to(decision))
    graph = g.build()
    with job.timed():
        await graph.run(state=state, deps=plan, inputs=Step() if classes else None)
    return state


async def loop(job: Job, classes: bool) -> Any:
    return (await iterate(job, classes, Plan(job.size))).count


async def messages(job: Job, classes: bool) -> Any:
    return (await iterate(job, classes, Plan(job.size, job.messages))).messages


async def fanout(job: Job) -> Any:
    async def double(ctx: Any) -> Any:
        return 2 * ctx.inputs

    g = builder()
    step, join = g.step(double), g.join(reduce_list_append, initial_factory=list)
    g.add(g.edge_from(g.start_node).map().to(step), g.edge_from(step).to(join), g.edge_from(join).to(g.end_node))
    graph = g.build()
    with job.timed():
        items = await graph.run(state=Chat(), inputs=range(job.size))
    # Its join collects in order of completion. The others keep the order of the input, but we do not charge for that.
    return sorted(items)


async def concurrent(job: Job) -> Any:
    async def step(ctx: Any) -> Any:
        await asyncio.sleep(0)
        ctx.state.count += 1
        return ctx.state.count

    g = builder()
    for source, target in pairwise([g.start_node, *(g.step(step, node_id=name) for name in CHAIN), g.end_node]):
        g.add_edge(source, target)
    graph = g.build()
    with job.timed():
        return await asyncio.gather(*(graph.run(state=Chat(start)) for start in range(job.size)))


async def uneven(job: Job) -> Any:
    def waiting(branch: str, delay: float) -> Any:
        async def step(ctx: Any) -> Any:
            await asyncio.sleep(delay)
            return {branch: ctx.inputs[branch] + 1}

        return step

    g = builder()
    join = g.join(reduce_dict_update, initial_factory=dict)
    for branch, delays in BRANCHES.items():
        steps = [g.step(waiting(branch, delay), node_id=f"{branch}{index}") for index, delay in enumerate(delays)]
        for source, target in pairwise([g.start_node, *steps, join]):
            g.add_edge(source, target)
    g.add_edge(join, g.end_node)
    graph = g.build()
    with job.timed():
        return await graph.run(state=Chat(), inputs=dict.fromkeys(BRANCHES, 0))


async def run_chain(chain: Chain, delays: Delays) -> Any:
    def node(name: str) -> Any:
        async def step(ctx: Any) -> None:
            read = entry(name, ctx.state.messages)
            await asyncio.sleep(delays[name])
            ctx.state.messages.append(read)

        return step

    g, state, targets = builder(), Chat(), dict[str, list[Any]]()
    steps = {name: g.step(node(name), node_id=name) for name in delays}
    for sources, name in edges(chain):
        target = steps[name]
        if len(sources) > 1:
            target = g.join(reduce_null, initial=None, node_id=f"before_{name}", preferred_parent_fork="closest")
            g.add_edge(target, steps[name])
        for source in sources:
            targets.setdefault(source, []).append(target)
    g.add(*(g.edge_from(steps[source]).to(*found) for source, found in targets.items()))
    g.add(g.edge_from(g.start_node).to(steps[str(chain[0])]), g.edge_from(steps[str(chain[-1])]).to(g.end_node))
    await g.build().run(state=state)
    return state.messages


def forms(fn: Callable[..., Any]) -> dict[str, Any]:
    return {"node classes": partial(fn, classes=True), "steps": partial(fn, classes=False)}


TASKS = {
    "loop": forms(loop),
    "messages": forms(messages),
    "fanout": {"steps": fanout},
    "concurrent": {"steps": concurrent},
    "uneven": {"steps": uneven},
    "varying": {"steps": partial(count_varying, run=run_chain)},
    "import": {"pydantic_graph": lambda job: job.time_import("pydantic_graph")},
}
