"""Parallel branches share one budget, and each reserves its cost before it spends: python examples/budget.py"""

from collections.abc import Sequence

import trio

import actorgraph as ag

PRICES = {"patents": 40, "journals": 40, "news": 40, "blogs": 15}


@ag.state(check=lambda study: study.spent <= study.limit)
class Study:
    limit: int = 100
    spent: int = ag.field(reducer=ag.add, live=True)  # every branch sees the others' spending at once
    bought: Sequence[str] = ag.field(reducer=ag.append)
    skipped: Sequence[str] = ag.field(reducer=ag.append)


async def buy(source: str) -> str:
    """Stands for a call that costs money."""
    await trio.sleep(0.01)
    return source


async def search(study: Study, ctx: ag.Context[None, str]) -> ag.Update[Study]:
    try:
        await ctx.commit(ag.update(Study, spent=PRICES[ctx.input]))  # a retry or a resume does not reserve again
    except ag.ValidationError:
        return ag.update(Study, skipped=[ctx.input])
    return ag.update(Study, bought=[await ctx.once("buy", buy, ctx.input)])


graph = ag.Graph(Study, isolation="branch").add_node("search", search, retry=ag.Retry(attempts=3))
graph.add_conditional_edges(ag.START, lambda study: [ag.Send("search", source) for source in PRICES], ["search"])
app = graph.compile(name="budget")


async def main() -> None:
    study = (await app.run()).state  # which branch goes without depends on timing, but the limit always holds
    print(f"Bought {', '.join(study.bought)}. Skipped {', '.join(study.skipped)}.")
    print(f"Spent {study.spent} of {study.limit}.")


if __name__ == "__main__":
    trio.run(main)
