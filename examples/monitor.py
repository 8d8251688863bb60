"""A long-lived run, fed from outside, with an Actor that remembers: python examples/monitor.py

run.send ─► detect ─► alert, for a reading far above the recent ones
"""

from collections import deque
from collections.abc import Sequence
from statistics import median

import trio

import actorgraph as ag

READINGS = [20.0, 21.0, 19.0, 20.0, 64.0, 21.0, 20.0, 55.0, 19.0]


@ag.state
class Watch:
    latest: float | None = None
    seen: int = ag.field(reducer=ag.add)
    alerts: Sequence[str] = ag.field(reducer=ag.append_last(100))  # bounded, since the run may never end


class Detect(ag.Actor):
    """Takes one reading at a time. Its window is private, and no part of the state."""

    async def on_start(self) -> None:
        self.window: deque[float] = deque(maxlen=5)

    async def receive(self, state: Watch, ctx: ag.Context[None, float]) -> ag.Command:
        usual = median(self.window or [ctx.input])
        self.window.append(ctx.input)
        return ag.Command(
            update=ag.update(Watch, latest=ctx.input, seen=1),
            goto="alert" if ctx.input > 2 * usual else ag.END,
            value=f"{ctx.input:g} where {usual:g} is usual",
        )


async def alert(state: Watch, ctx: ag.Context[None, str]) -> ag.Update[Watch]:
    return ag.update(Watch, alerts=[ctx.input])


graph = ag.Graph(Watch)
graph.add_node("detect", Detect, inbox=True, mailbox=4, destinations=["alert"])
graph.add_node("alert", alert)
app = graph.compile(name="monitor")


async def show(changes: ag.Subscription[ag.Change[Watch]]) -> None:
    async with changes:
        async for change in changes:
            print("alert:", change.after.alerts[-1])


async def main() -> None:
    async with trio.open_nursery() as nursery, app.start(keep_alive=True) as run:
        nursery.start_soon(show, run.subscribe(fields=["alerts"]))
        for reading in READINGS:
            await run.send("detect", reading)  # waits while the mailbox is full
    print(f"{run.state.seen} readings, the last {run.state.latest}")


if __name__ == "__main__":
    trio.run(main)
