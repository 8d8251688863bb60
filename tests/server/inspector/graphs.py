"""The graphs that the page is tried on, and a server for them: python graphs.py PORT STORE [TOKEN PREFIX]

A turn that calls `gate` waits until a file of that name exists in the current folder, so a test can look meanwhile.
"""

import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs
import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.routing import Mount

import actorgraph as ag
from actorgraph.server import create_app, serve
from tests.threads.test_fixtures import app as fixture

MARKUP = "<img src=x onerror=alert(1)></script>"


async def gate(name):
    while not await trio.Path(name).exists():
        await trio.sleep(0.02)


@ag.state
class Study:
    topic: str = ag.field()
    width: int = ag.field(default=3, validator=ag.in_range(1, 20_000))
    tone: Literal["plain", "formal"] = "plain"
    notes: Sequence[str] = ag.field(reducer=ag.gather)
    report: str = ""


async def idle(state):
    return None


def research():
    async def search(state, ctx):
        await gate("search")
        return {"notes": [f"note {ctx.input}"]}

    async def cite(state, ctx):
        await ctx.emit(f"attempt {ctx.attempt}", kind="token")
        if ctx.attempt == 1:
            raise ConnectionError("the index is busy")

    async def write(state, ctx):
        for token in ("Act", "ors ", "win"):
            await ctx.emit(token, kind="token")
        await gate("write")
        return {"report": f"On {state.topic}"}

    graph = ag.Graph(Study).add_node("plan", idle).add_node("search", search).add_node("write", write)
    graph.add_node("cite", cite, retry=ag.Retry(attempts=2, delay=0.05))
    graph.add_conditional_edges("plan", lambda s: [ag.Send("search", n) for n in range(s.width)], ["search"])
    graph.add_edge(ag.START, "plan").add_edge("plan", "cite").add_edge(["search", "cite"], "write")
    return graph.compile(name="research")


def single(name, node, *, called="only"):
    return ag.Graph().add_node(called, node).add_edge(ag.START, called).compile(name=name)


@attrs.frozen
class Verdict:
    approved: bool
    amount: int
    note: str | None = None


async def ask(state, ctx):
    kinds = {"bool": bool, "int": int, "str": str, "list": list[int], "choice": Literal["red", "blue"]}
    kinds |= {"optional": str | None, "either": str | int, "any": None, "record": Verdict}
    answer = await ctx.interrupt(
        "pick", {"about": MARKUP}, expect=kinds[state["kind"]], check=lambda a: a != 13, display=f"Shown: {MARKUP}"
    )
    return {"answer": attrs.asdict(answer) if isinstance(answer, Verdict) else answer}


def approvals():
    async def approve(state, ctx):
        try:
            answer = await ctx.interrupt("pay?", f"Invoice {ctx.input}", expect=bool, expires=state.get("expires"))
        except ag.Expired:
            answer = "expired"
        return {ctx.input: answer}

    graph = ag.Graph(isolation="branch").add_node("approve", approve)
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("approve", name) for name in s["bills"]], ["approve"])
    graph.add_node("busy", partial(_hold, "busy"))
    graph.add_conditional_edges(ag.START, lambda s: "busy" if "busy" in s else ag.END, ["busy", ag.END])
    return graph.compile(name="approvals")


def payment():
    async def pay(state, ctx):
        return {"paid": await ctx.interrupt("pay?", f"{state['amount']} euros", expect=bool)}

    return single("payment", pay)


def ticket():
    async def listen(state, ctx):
        return {"heard": await ctx.receive("customer")}

    async def follow_up(state, ctx):
        await ctx.sleep("follow-up", timedelta(days=3))

    graph = ag.Graph(isolation="branch").add_sequence([("listen", listen), ("follow_up", follow_up)])
    return graph.add_edge(ag.START, "listen").compile(name="ticket")


@ag.state
class Order:
    customer: str | None = None
    currency: str = ag.field(default="EUR", validator=attrs.validators.matches_re("[A-Z]{3}"))
    log: Sequence[str] = ag.field(reducer=ag.append)
    total: int = 0


def rate_of(currency):
    return {"EUR": 1, "USD": 2}[currency]


def orders():
    async def receive(state):
        return {"log": ["received"]}

    async def reserve(state):
        return {"log": ["reserved"]}

    async def charge(state, ctx):
        return {"total": ctx.input["price"] * rate_of(state.currency)}

    async def confirm(state):
        receipt = "\n".join([f"Total: {state.total} {state.currency}", *(f"Term {n}." for n in range(2000))])
        return ag.Command(update={"log": ["confirmed"]}, value=receipt)

    billing = ag.Graph(Order).add_node("reserve", reserve).add_node("charge", charge).add_edge(ag.START, "reserve")
    billing.add_conditional_edges("reserve", lambda s: [ag.Send("charge", {"price": 21})], ["charge"])
    graph = ag.Graph(Order, isolation="branch")
    graph.add_sequence([("receive", receive), ("billing", billing.compile()), ("confirm", confirm)])
    return graph.add_edge(ag.START, "receive").compile(name="orders")


async def fragile(state, ctx):
    await ctx.emit(MARKUP, kind=MARKUP)
    if not await trio.Path("mended").exists():
        raise RuntimeError(MARKUP)
    return {"__proto__": {"polluted": MARKUP}, "constructor": {"prototype": {"polluted": 1}}, "a/b~": 2**70 + 1}


@ag.state
class Count:
    to: int = ag.field()
    hold: int = -1
    n: int = 0
    seen: Sequence[int] = ag.field(reducer=ag.append)
    bulk: Mapping[str, Any] = ag.field(factory=dict)


def counter():
    async def step(state):
        if state.n == state.hold:
            await gate("step")
        return {"n": state.n + 1, "seen": [state.n + 1]}

    graph = ag.Graph(Count).add_node("step", step).add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda s: "step" if s.n < s.to else ag.END, ["step", ag.END])
    return graph.compile(name="counter")


def wide():
    async def one(state):
        await trio.sleep(0.1)
        return {"total": 1}

    graph = ag.Graph(reducer=ag.add).add_node("one", one)
    graph.add_conditional_edges(ag.START, lambda s: [ag.Send("one", n) for n in range(10_000)], ["one"])
    return graph.compile(name="wide")


def nested():
    inner = single("inner", lambda state: None, called="leaf")
    middle = ag.Graph().add_node("deep", inner).add_node("hold", partial(_hold, "hold"))
    middle.add_edge(ag.START, "deep").add_edge("deep", "hold")
    graph = ag.Graph().add_node("draft", idle).add_node("team", middle.compile()).add_node("judge", idle)
    graph.add_edge(ag.START, "draft").add_edge("draft", "team").add_edge("team", "judge").add_edge("draft", "judge")
    graph.add_conditional_edges("judge", lambda s: "good", {"again": "draft", "good": ag.END})
    return graph.compile(name="nested")


def delegating():
    async def delegate(state, ctx):
        await ctx.run("helper", single("helper", lambda state: rate_of("GBP"), called="convert"), {})

    return single("delegating", delegate, called="lead")


async def _hold(name, state):
    await gate(name)


APPS = [research(), counter(), wide(), nested(), single("ask", ask), single("fragile", fragile, called=MARKUP)]
APPS += [approvals(), payment(), ticket(), orders(), delegating(), single("slow", partial(_hold, "slow"))]
APPS += [fixture([])]


def renaming_runs(app):
    """If a file "rename-runs" exists, a run's id in the stream is not that in its stored turns, as on a fleet."""

    async def renamed(scope, receive, send):
        async def send_renamed(message):
            if "body" in message and scope["path"].endswith("/events") and Path("rename-runs").exists():
                message = {**message, "body": message["body"].replace(b'"run_id":"', b'"run_id":"fleet-')}
            await send(message)

        await app(scope, receive, send_renamed)

    return renamed


def authorize(request, graph, thread, action):
    """A file named "no-ACTION" forbids that action."""
    return not Path(f"no-{action}").exists()


async def main(port, store, token=None, prefix=None):
    async with trio.open_nursery() as nursery:
        if prefix is None:
            url = await nursery.start(partial(serve, APPS, port=int(port), store=store, drain=0))
        else:
            access = {
                "token": token or None,
                "authorize": authorize,
                "extra_actions": ["signal", "update", "fork", "frames"],
            }
            server, config = create_app(APPS, store=store, **access), hypercorn.Config()
            config.bind = [f"127.0.0.1:{port}"]
            site = Starlette(routes=[Mount(prefix, renaming_runs(server))], lifespan=server.lifespan)
            url = (await nursery.start(hypercorn.trio.serve, site, config))[0] + prefix
        print(url, flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
