"""A support desk in a Quart-Trio app, which shares its host with the server that is mounted under /agents.

    python examples/support_desk.py

Open a ticket, and add a message while the specialists are at work, which takes them five seconds:

    curl -d 'My kettle leaks' -H 'Message-Id: 1' http://127.0.0.1:8000/tickets/t1
    curl -d 'It cost 40 euros' -H 'Message-Id: 2' http://127.0.0.1:8000/tickets/t1/messages

Then approve the refund in the inspector, at http://127.0.0.1:8000/agents/. Kill the process at any point and start it
again: the tickets, their messages and their timers are in desk.db.
"""

import os
from collections.abc import Sequence

import hypercorn.trio
import trio
from hypercorn.config import Config
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware
from quart import request
from quart_trio import QuartTrio

import actorgraph as ag
from actorgraph.server import create_app

HOUR = float(os.environ.get("DESK_HOUR", 3600))  # Set it to 1 to see three days pass in 72 seconds.
SPECIALISTS = {"billing": 1, "product": 5, "legal": 600}  # the seconds that each takes


@ag.state
class Ticket:
    messages: Sequence[str] = ag.field(reducer=ag.append)
    opinions: Sequence[str] = ag.field(reducer=ag.append)
    log: Sequence[str] = ag.field(reducer=ag.append)
    approved: bool = False


async def specialist(state: Ticket, ctx: ag.Context) -> ag.Update[Ticket]:
    await trio.sleep(SPECIALISTS[ctx.node])  # in place of a model
    return ag.update(Ticket, opinions=[f"{ctx.node} advises a refund"])


async def read_messages(state: Ticket, ctx: ag.Context) -> ag.Update[Ticket]:
    """Take in what the customer has written meanwhile, so that the approver sees it."""
    messages = []
    while (message := await ctx.receive("customer", timeout=0)) is not None:
        messages.append(message)
    return ag.update(Ticket, messages=messages)


async def approve(state: Ticket, ctx: ag.Context) -> ag.Update[Ticket]:
    try:
        approved = await ctx.interrupt("agent", state.messages, expect=bool, expires=4 * HOUR, wake=True)
    except ag.Expired:
        approved = await ctx.interrupt("manager", state.messages, expect=bool)
    return ag.update(Ticket, approved=approved, log=["refunded" if approved else "declined"])


async def follow_up(state: Ticket, ctx: ag.Context) -> ag.Update[Ticket]:
    await ctx.sleep("three days", 72 * HOUR)
    return ag.update(Ticket, log=["asked whether all is well"])


graph = ag.Graph(Ticket, isolation="branch")
graph.add_node("read_messages", read_messages, join=ag.Quorum(2, within=30))
for name in SPECIALISTS:
    graph.add_node(name, specialist).add_edge(ag.START, name).add_edge(name, "read_messages")
graph.add_node("approve", approve).add_edge("read_messages", "approve")
graph.add_node("follow_up", follow_up).add_edge("approve", "follow_up")
app = graph.compile(name="desk")


def create_site(host: ag.Host) -> TrioDispatcherMiddleware:
    quart = QuartTrio(__name__)

    # The sender may post a message again if our reply is lost. Its id is the key, so a repeat does nothing.
    @quart.post("/tickets/<id>")
    async def open_ticket(id: str) -> dict[str, str]:
        text, key = await request.get_data(as_text=True), request.headers["Message-Id"]
        run = await host.start(app, {"messages": [text]}, thread=id, on_busy="queue", key=key)
        return {"run": run.id}

    @quart.post("/tickets/<id>/messages")
    async def add_message(id: str) -> tuple[str, int]:
        try:
            await host.signal(app, id, "customer", await request.get_data(as_text=True), request.headers["Message-Id"])
        except ag.ThreadNotFound:
            return "There is no such ticket.", 404
        return "", 204

    return TrioDispatcherMiddleware({"/agents": create_app([app], host=host), "": quart})  # type: ignore[dict-item]


async def main() -> None:
    async with ag.open_store("sqlite:///desk.db") as store, ag.open_host(store) as host:
        await host.recover(app)
        config = Config.from_mapping(bind=[os.environ.get("BIND", "127.0.0.1:8000")])
        await hypercorn.trio.serve(create_site(host), config)


if __name__ == "__main__":
    trio.run(main)
