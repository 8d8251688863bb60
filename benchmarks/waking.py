"""What an idle host costs, and how soon it wakes a thread, beside 50,000 finished and 5,000 sleeping threads.

Run `python -m benchmarks.waking` in a checkout, on Linux. The store is filled as in `benchmarks.listing`. The host
recovers the graph, in a process of its own, so it learns of timers and signals only through the store.
"""

import argparse
import os
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import trio

import actorgraph as ag
from actorgraph.stores import open_backend
from benchmarks.listing import fill, new_store, threads
from tests.distributed.fleet import Process

TARGET_CORE_PERCENT, TARGET_SECONDS = 2, 1


async def wait(state: Any, ctx: ag.Context) -> dict[str, float]:
    sent = await ctx.receive("go", timeout=state["timeout"])
    return {"woke": time.time(), "sent": sent}


app = ag.Graph(isolation="branch").add_node("wait", wait).add_edge(ag.START, "wait").compile(name="support")


async def host(url: str) -> None:
    async with ag.open_store(url) as store, ag.open_host(store) as host:
        await host.recover(app)
        print("ready", flush=True)
        await trio.sleep_forever()


def cpu_seconds(pid: int) -> float:
    """Of all the OS threads of a process."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def delay(store: ag.Store, id: str, by_signal: bool) -> float:
    """Seconds from the due time, or from the call that signals, until the node runs again."""
    thread, pause = app.thread(id, store), random.uniform(0.6, 1.6)
    async with thread.follow() as changes:
        due = (await thread.run({"timeout": None if by_signal else pause})).due
        if by_signal:
            await trio.sleep(pause)
            await thread.signal("go", time.time())
        state = (await anext(changes)).after
    return float(state["woke"] - (due or state["sent"]))


async def measure(url: str, finished: int, sleeping: int, idle: float, wakes: int) -> dict[str, list[float]]:
    async with open_backend(url) as backend:
        await fill(backend, threads(finished, sleeping))
    with Process(sys.executable, "-m", "benchmarks.waking", "--host", url) as process:
        pid = process.expect("ready").child.pid
        before = cpu_seconds(pid)
        await trio.sleep(idle)
        results = {"idle": [100 * (cpu_seconds(pid) - before) / idle]}
        async with ag.open_store(url) as store:
            for name in ("timer", "signal"):
                results[name] = [await delay(store, f"{name}-{n}", name == "signal") for n in range(wakes)]
    return results


def verdict(figure: float, target: float) -> str:
    return "met" if figure < target else "MISSED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="append", choices=("sqlite", "postgres", "redis", "file"), help="Repeatable.")
    parser.add_argument("--finished", type=int, default=50_000)
    parser.add_argument("--sleeping", type=int, default=5_000)
    parser.add_argument("--idle", type=float, default=30, help="Seconds for which the idle host is measured.")
    parser.add_argument("--wakes", type=int, default=15, help="Threads woken by a timer, and as many by a signal.")
    parser.add_argument("--host", metavar="URL", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.host:
        trio.run(host, options.host)
    for kind in options.store or ("sqlite", "postgres"):
        with new_store(kind) as url:
            results = trio.run(measure, url, options.finished, options.sleeping, options.idle, options.wakes)
        (percent,) = results.pop("idle")
        print(f"{kind}: an idle host uses {percent:.2f}% of a core  {verdict(percent, TARGET_CORE_PERCENT)}")
        for name, delays in results.items():
            figures = f"{1000 * statistics.median(delays):.0f} ms, at worst {1000 * max(delays):.0f} ms"
            print(f"  a {name} wakes its thread in {figures}  {verdict(max(delays), TARGET_SECONDS)}", flush=True)


if __name__ == "__main__":
    main()
