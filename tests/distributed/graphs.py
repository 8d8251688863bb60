"""The graphs that the workers serve. Nodes leave their traces in the folder that the metadata names."""

import os
import signal
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import attrs
import trio

import actorgraph as ag
from tests.host.desk import DESK as desk


@attrs.frozen
class Parcel:
    due: date
    sizes: tuple[int, ...] = ()


@ag.state
class Job:
    inputs: Sequence[str] = ag.field(reducer=ag.append)
    n: int = ag.field(reducer=ag.add)
    steps: Sequence[int] = ag.field(reducer=ag.append)
    answers: Mapping[str, int] = ag.field(reducer=ag.merge)
    parcel: Parcel | None = None
    hold_at: int = -1
    fail: bool = False


def trace(ctx, what):
    if "folder" in ctx.metadata:
        with open(Path(ctx.metadata["folder"], "trace"), "a") as file:
            file.write(f"{ctx.thread_id} {what} {os.getpid()}\n")


async def hold(ctx):
    trace(ctx, "held")
    while not Path(ctx.metadata["folder"], "open").exists():
        await trio.sleep(0.05)


async def step(state, ctx):
    if state.n == state.hold_at:
        await hold(ctx)
    if state.fail:
        trace(ctx, "failed")
        raise KeyError("no such thing")
    if state.inputs == ["write a secret"]:
        return {"n": "hunter2"}
    await ctx.emit("token")
    return ag.Command(update={"n": 1, "steps": [state.n]}, value=state.parcel)


async def talk(state, ctx):
    await ctx.emit(f"half by {os.getpid()}", kind="token")
    await hold(ctx)
    await ctx.emit(f"rest by {os.getpid()}", kind="token")
    return {"n": 1}


async def ask(state, ctx):
    answer = await ctx.interrupt("size", state.parcel, expect=int, check=lambda size: size > 0)
    trace(ctx, "answered")
    return {"answers": {str(len(state.answers)): answer}}


async def beside(state, ctx):
    if state.hold_at >= 0:
        await hold(ctx)


async def die(state, ctx):
    if not Path(ctx.metadata["folder"], "open").exists():
        trace(ctx, "died")
        os.kill(os.getpid(), signal.SIGKILL)


async def ask_briefly(state, ctx):
    try:
        await ctx.interrupt("size", expires=0)
    except ag.Expired:
        trace(ctx, "expired")


@ag.state
class Shift:
    log: Sequence[str] = ag.field(reducer=ag.append)
    spent: int = ag.field(reducer=ag.add, live=True)


async def held(state, ctx):
    await ctx.commit({"spent": 60})
    await hold(ctx)
    return {"log": [f"held read {len(state.log)}"]}


async def quick(state):
    return {"log": ["quick"]}


async def follow(state, ctx):
    await hold(ctx)
    return {"log": [f"follow read {len(state.log)}"]}


def build(name, *nodes, **options):
    graph = ag.Graph(Job)
    for node in nodes:
        graph.add_node(node.__name__, node)
        graph.add_edge(ag.START, node.__name__)
    if step in nodes:
        graph.add_conditional_edges("step", lambda state: "step" if state.n % 5 else ag.END, ["step", ag.END])
    return graph.compile(name=name, **options)


counting = build("counting", step)
asking = build("asking", ask, beside)
gated = build("gated", step, interrupt_before=["step"])
unserved = build("unserved", step)
talking = build("talking", talk)
deadly = build("deadly", die)
expiring = build("expiring", ask_briefly, beside)
branches = (
    ag.Graph(Shift, isolation="branch").add_node("held", held).add_sequence([("quick", quick), ("follow", follow)])
)
branching = branches.add_edge(ag.START, "held").add_edge(ag.START, "quick").compile(name="branching")
SERVED = [counting, talking, asking, gated, deadly, expiring, branching, desk]
