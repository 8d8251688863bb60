"""The graphs that the command's tests run."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import trio

import actorgraph as ag

HOSTILE = "[bold red]x[/] \x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"


def chain(name, *nodes, schema=None, **options):
    graph = ag.Graph(schema) if schema else ag.Graph()
    graph.add_sequence([(node.__name__, node) for node in nodes])
    graph.add_edge(ag.START, nodes[0].__name__)
    return graph.compile(name=name, **options)


@ag.state
class Order:
    amount: int = ag.field()
    log: Sequence[str] = ag.field(reducer=ag.append)


async def draft(state):
    return {"log": ["drafted"]}


async def approve(state, ctx):
    approved = await ctx.interrupt("approve", {"amount": state.amount}, expect=bool)
    note = await ctx.interrupt("note", "Why?", expect=str)
    return {"log": [f"{approved} {note!r}"]}


async def gate(state, ctx):
    await ctx.emit("at the gate", kind="progress")
    while not Path("open").exists():
        await trio.sleep(0.02)
    return {"log": ["passed"]}


async def hog(state):
    print("hogging")
    while True:
        time.sleep(0.02)


def charge(amount):
    if not Path("mended").exists():
        raise ValueError(f"card declined {HOSTILE}")


def pay(state):
    charge(state.amount)
    return {"log": ["paid"]}


async def leave(state):
    sys.exit(0)


async def same(state):
    return None


async def answer(state):
    return ag.Command(value="first line\nsecond line")


async def noise(state, ctx):
    print("printed")
    ctx.log.info("logged")
    os.write(1, b"written\n")
    subprocess.run([sys.executable, "-c", "print('child')"], check=True)
    return {"n": 1}


async def hostile(state, ctx):
    await ctx.emit(HOSTILE, kind="token")
    await ctx.emit(HOSTILE, kind=HOSTILE)
    return {HOSTILE: HOSTILE, "text": f"{HOSTILE}\n{HOSTILE}\ud800"}


async def hostile_question(state, ctx):
    await ctx.interrupt(HOSTILE, HOSTILE, display=f"{HOSTILE}\nshown with it")


async def speak(state, ctx):
    for word in ("one ", "two ", "three\n", "four"):
        await ctx.emit(word.upper() if ctx.input else word, kind="token")
        await trio.sleep(0.01)


async def speak_and_wait(state, ctx):
    await ctx.emit("half a ", kind="token")
    await ctx.emit("sentence", kind="token")
    while not Path("open").exists():
        await trio.sleep(0.02)


async def vote(state, ctx):
    return {ctx.input: await ctx.interrupt("vote", ctx.input)}


async def step(state):
    return {"n": state["n"] + 1, "padding": f"{state['n']}" * 40}


def fan(name, node, payloads):
    graph = ag.Graph()
    graph.add_node(name, node)
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send(name, payload) for payload in payloads], [name])
    return graph.compile(name=name)


hostile.__name__ = "hostile[red]\x1b[2J"


async def nap(state, ctx):
    await ctx.sleep("follow-up", state["seconds"])


async def listen(state, ctx):
    await ctx.receive("customer")


order = chain("order", draft, approve, schema=Order)
napping, listening = chain("napping", nap), chain("listening", listen)
gated = chain("gated", draft, gate, schema=Order)
hogging = chain("hogging", draft, hog, schema=Order)
failing = chain("failing", draft, pay, schema=Order)
exiting = chain("exiting", leave)
held = chain("held", draft, same, schema=Order, interrupt_before=["same"])
echo = chain("echo", same)
valued = chain("valued", answer)
noisy = chain("noisy", noise)
nasty = chain("nasty", hostile, hostile_question)
speaking = chain("speaking", speak_and_wait)
chorus = fan("speak", speak, [False, True])
votes = fan("vote", vote, ["ann", "bob"])

loop = ag.Graph()
loop.add_node("step", step)
loop.add_edge(ag.START, "step")
loop.add_conditional_edges("step", lambda s: "step" if s["n"] < s["until"] else ag.END, ["step", ag.END])
counter = loop.compile(name="counter")
