"""A process that is killed with its branches half done: `python -m tests.threads.branch_worker URL`."""

import signal
import sys

import trio

import actorgraph as ag
from tests.actors.branching import app_of, try_to_spend


def half_done(halt=None):
    """Each node logs what it read. `b` commits before `a`, and `a2` spends and then calls `halt`."""

    def reads(before=None):
        async def node(state, ctx):
            if before is not None:
                await before(ctx)
            return {"log": [f"{ctx.node}({','.join(entry.partition('(')[0] for entry in state.log)})"]}

        return node

    async def spend(ctx):
        assert await try_to_spend(ctx, 60) == "paid"
        if halt is not None:
            await halt(ctx)

    async def wait_for_b2(ctx):
        await b2_began.wait()

    async def begin(ctx):
        b2_began.set()
        if halt is not None:
            await trio.sleep_forever()

    b2_began = trio.Event()
    nodes = {"a": reads(wait_for_b2), "b": reads(), "a2": reads(spend), "b2": reads(begin), "j": reads()}
    return app_of(nodes, "a>a2 b>b2 a2>j b2>j")


UNBROKEN = ["a()", "b()", "a2(a)", "b2(b)", "j(a,b,a2,b2)"]


async def die(ctx):
    signal.raise_signal(signal.SIGKILL)


async def main(url):
    async with ag.open_store(url, lease=0.3) as store:
        await half_done(die).thread("t", store).run()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
