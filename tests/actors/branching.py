"""States, nodes and graphs for the tests of branch isolation and live fields."""

from collections.abc import Sequence, Set
from itertools import pairwise

import attrs
import trio

import actorgraph as ag
from tests.actors.support import build


def concatenate(old, new):
    return old + new


@ag.state
class Work:
    log: Sequence[str] = ag.field(reducer=ag.append)
    text: str = ag.field(default="", reducer=concatenate)
    total: int = ag.field(reducer=ag.add)
    amount: int = 0
    spent: int = ag.field(reducer=ag.add, live=True, validator=attrs.validators.le(100))
    claimed: Set[str] = ag.field(reducer=ag.union, live=True)


def graph_of(nodes, edges="", schema=Work, isolation="branch", **settings):
    return build(nodes, edges, schema, isolation=isolation, **settings)


def app_of(nodes, edges="", schema=Work, isolation="branch", **settings):
    return graph_of(nodes, edges, schema, isolation, **settings).compile()


def signs(after=0, *, saw=None, asks=False, **update):
    """A node that adds its name to `log`. It keeps in `saw`, under its name, the `log` that it last read."""

    async def node(state, ctx):
        if asks:
            await ctx.interrupt(ctx.node)
        if saw is not None:
            saw[ctx.node] = list(state.log)
        await trio.sleep(after)
        return {"log": [ctx.node], **update}

    return node


async def try_to_spend(ctx, amount):
    try:
        await ctx.commit({"spent": amount})
    except ag.ValidationError:
        return "refused"
    return "paid"


async def changes_of(app, input=None):
    async with app.stream(input) as stream:
        return [change async for change in stream]


def assert_unbroken(changes):
    assert all((b.seq, b.before) == (a.seq + 1, a.after) for a, b in pairwise(changes))
