"""Two parallel branches write one field. That is an error on every schedule, and a reducer is the cure."""

from typing import Any

import trio

import actorgraph as ag


@ag.state
class Racy:
    count: int = 0


@ag.state
class Summed:
    count: int = ag.field(reducer=ag.add)


async def read_and_write(state: Racy) -> ag.Update[Racy]:
    await trio.sleep(0.01)  # both read 0, so both write 1
    return ag.update(Racy, count=state.count + 1)


async def add_one(state: Summed) -> ag.Update[Summed]:
    await trio.sleep(0.01)
    return ag.update(Summed, count=1)


def two_branches(schema: type, node: Any) -> ag.App:
    graph: ag.Graph = ag.Graph(schema, isolation="branch")
    for name in ("left", "right"):
        graph.add_node(name, node)
        graph.add_edge(ag.START, name)
    return graph.compile()


async def main() -> None:
    try:
        await two_branches(Racy, read_and_write).run()
    except ag.ConflictError as error:
        print(f"Caught: {error}")
    result = await two_branches(Summed, add_one).run()
    print(f"With ag.add, the count is {result.state.count}.")


if __name__ == "__main__":
    trio.run(main)
