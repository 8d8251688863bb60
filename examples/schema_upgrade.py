"""A thread pauses under one schema, and the next release of the program finishes it under another."""

import tempfile
from typing import Any

import trio

import actorgraph as ag


@ag.state
class OrderV1:
    name: str = ag.field()
    euros: int = 0
    fax: str = ""


@ag.state(
    version=2,
    migrations={
        1: [
            ag.rename_field("name", "customer"),
            ag.rename_field("euros", "cents"),
            ag.transform_field("cents", lambda euros: euros * 100),
            ag.drop_field("fax"),
            ag.add_field("channel", default="phone"),  # what old orders were, whatever new ones default to
        ]
    },
)
class Order:
    customer: str = ag.field()
    cents: int = 0
    channel: str = "web"
    confirmed: bool = False


async def confirm(state: Any, ctx: ag.Context) -> dict[str, bool]:
    return {"confirmed": await ctx.interrupt("confirm", expect=bool)}


def release(schema: type) -> ag.App[Any]:
    graph: ag.Graph[Any] = ag.Graph(schema)
    graph.add_node("confirm", confirm)
    graph.add_edge(ag.START, "confirm")
    return graph.compile(name="orders")


old_app, app = release(OrderV1), release(Order)


async def main(url: str) -> None:
    async with ag.open_store(url) as store:
        paused = await old_app.thread("order", store).run({"name": "Ada", "euros": 12, "fax": "555-0100"})
        print("stored:", paused.state)

    async with ag.open_store(url) as store:
        result = await app.thread("order", store).resume(answers={paused.interrupts[0].id: True})
        print("resumed:", result.state)
        try:
            await old_app.thread("order", store).load()
        except ag.MigrationError as error:
            print("the old release:", error)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, f"sqlite:///{folder}/orders.db")
