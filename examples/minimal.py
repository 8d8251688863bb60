"""Two searches run in parallel, and a writer starts once both have committed."""

from collections.abc import Sequence

import trio

import actorgraph as ag


@ag.state
class Research:
    topic: str = ag.field()  # no default: required input
    notes: Sequence[str] = ag.field(reducer=ag.gather)  # in the order of the Sends, whichever finishes first
    report: str = ""


async def search(state: Research, ctx: ag.Context) -> ag.Update[Research]:
    return ag.update(Research, notes=[f"{ctx.input} on {state.topic}"])


async def write(state: Research) -> ag.Update[Research]:
    return ag.update(Research, report=", ".join(state.notes))


graph = ag.Graph(Research, isolation="branch")
graph.add_node("search", search)
graph.add_node("write", write)
graph.add_conditional_edges(ag.START, lambda state: [ag.Send("search", x) for x in ("web", "docs")], ["search"])
graph.add_edge("search", "write")
app = graph.compile(name="minimal")


async def main() -> None:
    async with app.stream({"topic": "actors"}) as changes:
        async for node, before, after in changes:
            print(node, ag.diff(before, after))
    print(changes.result.state.report)


if __name__ == "__main__":
    trio.run(main)
