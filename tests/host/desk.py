"""A graph that sleeps, receives and asks, and a program that hosts it until it is killed at a given write."""

import os
import signal
import sys
from collections.abc import Sequence

import trio

import actorgraph as ag
from actorgraph.stores import open_backend

LEASE = 1


@ag.state
class Ticket:
    log: Sequence[str] = ag.field(reducer=ag.append)
    work: float = 0
    sleep: float = 0
    wanted: int = 0
    timeout: float | None = None
    ask: bool = False
    fail: bool = False


async def handle(state, ctx):
    await trio.sleep(state.work)
    if state.fail:
        raise OSError("down")
    if state.ask:
        await ctx.interrupt("ok", expect=bool)
    if state.sleep:
        await ctx.sleep("follow up", state.sleep)
    got = [await ctx.receive("customer", timeout=state.timeout, default="nothing") for _ in range(state.wanted)]
    return {"log": [*got, "handled" if ctx.deps is None else f"handled by {ctx.deps}"], "ask": False}


def desk(name="desk", **options):
    return ag.Graph(Ticket).add_node("handle", handle).add_edge(ag.START, "handle").compile(name=name, **options)


DESK = desk()


async def log_of(store, thread="t"):
    return list((await store.thread(thread).load()).state["log"])


async def until(store, length, thread="t"):
    """The thread's log, once it is this long."""
    with trio.fail_after(60):
        while True:
            if await store.threads() and len(log := await log_of(store, thread)) >= length:
                return log
            await trio.sleep(0.02)


class Doomed:
    """Kills the process just before or after a write to a log whose id contains `log`."""

    def __init__(self, backend, when, log):
        self._backend, self._when, self._log = backend, when, log

    def __getattr__(self, name):
        return getattr(self._backend, name)

    async def append(self, id, *arguments):
        self._die("before", id)
        await self._backend.append(id, *arguments)
        self._die("after", id)

    def _die(self, when, id):
        if when == self._when and (id == self._log or (id < " " and id[1:].startswith(f"{self._log}:"))):
            os.kill(os.getpid(), signal.SIGKILL)


async def main(url, action, when, log):
    async with (
        open_backend(url) as backend,
        ag.open_store(Doomed(backend, when, log), lease=LEASE) as store,
        ag.open_host(store) as host,
    ):
        if action == "signal":
            await host.signal(DESK, "t", "customer", "hello", key="event")
        elif action == "start":
            await host.start(DESK, {"log": ["next"]}, thread="t", on_busy="queue", key="event")
        else:
            await host.recover(DESK)
        print("ready", flush=True)
        await trio.sleep_forever()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
