"""Takeover time after SIGKILL, and runs per second with one and two workers.

Run `python -m benchmarks.fleet` in a checkout. It starts PostgreSQL, Temporal's development server and the workers on
this machine, so they all share its cores with the client.
"""

import argparse
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import trio

import actorgraph as ag
from actorgraph.distributed import Client, open_client
from tests.distributed.fleet import MISSING, Process, TemporalServer, command
from tests.servers import PostgresServer

HEARTBEAT = 2
TURNS = 10
AT_ONCE = 32


async def count(state: Any) -> dict[str, int]:
    if state["pause"]:
        await trio.sleep(state["pause"])
    return {"n": state["n"] + 1, "pid": os.getpid()}


graph = ag.Graph(isolation="branch")
graph.add_node("count", count)
graph.add_edge(ag.START, "count")
graph.add_conditional_edges(
    "count", lambda state: "count" if state["n"] < state["turns"] else ag.END, ["count", ag.END]
)
app = graph.compile(name="count")


@contextmanager
def workers(number: int, temporal: str, store: str, queue: str) -> Iterator[dict[int, Process]]:
    where = ["--temporal", temporal, "--store", store, "--queue", queue, "--heartbeat", HEARTBEAT]
    with ExitStack() as stack:
        started = [stack.enter_context(command("worker", "benchmarks.fleet:app", *where)) for _ in range(number)]
        yield {worker.child.pid: worker.expect("Worker ready") for worker in started}


async def takeover(temporal: str, store: str, queue: str, turns_first: int) -> float:
    """Seconds from SIGKILL until the client sees a commit by the other worker."""
    with workers(2, temporal, store, queue) as fleet:
        async with open_client(temporal, store=store, queue=queue) as client:
            run = await client.start(app, {"n": 0, "turns": 9000, "pause": 0.05})
            async with client.store.thread(run.thread_id).follow() as changes:
                for _ in range(turns_first):
                    victim = (await anext(changes)).after["pid"]
                fleet[victim].child.kill()
                killed = time.perf_counter()
                while (await anext(changes)).after["pid"] == victim:
                    pass
                seconds = time.perf_counter() - killed
            await client.cancel(app, run.thread_id)
    return seconds


async def timed_runs(client: Client, runs: int, at_once: int) -> tuple[float, float]:
    """Runs per second, and the median seconds from `start` to the result."""
    left, delays = iter(range(runs)), []

    async def one_after_another() -> None:
        for _ in left:
            began = time.perf_counter()
            result = await (await client.start(app, {"n": 0, "turns": TURNS, "pause": 0})).wait()
            assert (result.status, result.state["n"]) == ("done", TURNS)
            delays.append(time.perf_counter() - began)

    began = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(one_after_another)
    return runs / (time.perf_counter() - began), statistics.median(delays)


async def measure(temporal: str, store: str, kills: int, runs: int) -> None:
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start")
    # Each kill falls at another point between two heartbeats.
    times = [await takeover(temporal, store, f"takeover-{kill}", 5 + 3 * kill) for kill in range(kills)]
    print(f"takeover with a {HEARTBEAT} s heartbeat: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
    for number in (1, 2):
        with workers(number, temporal, store, f"rate-{number}"):
            async with open_client(temporal, store=store, queue=f"rate-{number}") as client:
                _, alone = await timed_runs(client, 20, 1)
                rate, _ = await timed_runs(client, runs, AT_ONCE)
        print(f"{number} worker(s): {rate:.1f} runs/s of {TURNS} turns, {AT_ONCE} at once; {alone * 1000:.0f} ms alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    if min(options.kills, options.runs) < 1:
        parser.error("--kills and --runs must be at least 1")
    if shutil.which("temporal") is None:
        parser.error(MISSING)
    with PostgresServer() as postgres, TemporalServer() as temporal:
        trio.run(measure, temporal.address, postgres.new_store(), options.kills, options.runs)


if __name__ == "__main__":
    main()
