"""The time for a page of threads, from a store of 50,000 finished and 5,000 sleeping ones.

Run `python -m benchmarks.listing` in a checkout. It starts the servers on this machine. Each thread is written through
the backend, as running and then as it rests, with one small record each time: a listing reads only summaries.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import trio

import actorgraph as ag
from actorgraph._journal.summary import Summary, ThreadStatus, new_summary, pack_summary
from actorgraph.stores import Backend, open_backend
from tests.servers import PgBouncer, PostgresServer, RedisServer

TARGET_MS = 50
PAGE = 100
DAY = 86_400
NOW = time.time()
STORES = ("sqlite", "postgres", "pgbouncer", "redis", "file")
LISTINGS: dict[str, dict[str, Any]] = {
    "paused": {"status": "paused"},
    "done, of one graph, from the middle": {"status": "done", "graph": "billing", "after": "8"},
    "failed (1 in 1,000)": {"status": "failed"},
    "stopped (none), as recovery asks": {"status": "stopped", "graph": "support"},
    "due now (none), as a timer asks": {"due_before": NOW, "graph": "support", "order": "due"},
    "due within a day": {"due_before": NOW + DAY},
    "newest": {"order": "newest"},
    "newest that are done": {"status": "done", "order": "newest"},
    "updated in the last hour": {"updated_since": NOW - 3600},
    "done over a week ago": {"status": "done", "updated_before": NOW - 7 * DAY},
    "metadata (1 in 100), which has no index": {"metadata": {"tenant": 7}},
    "the newest with that metadata": {"metadata": {"tenant": 7}, "order": "newest"},
}


def threads(finished: int, sleeping: int) -> Iterator[tuple[str, Summary]]:
    rng = random.Random(1)
    for number in rng.sample(range(finished + sleeping), finished + sleeping):
        status: ThreadStatus = "paused" if number >= finished else "done" if number % 1000 else "failed"
        summary = new_summary(rng.choice(["support", "support", "billing"]), status, {"tenant": rng.randrange(100)})
        due = NOW + rng.uniform(3600, 3 * DAY) if status == "paused" else None
        yield rng.randbytes(16).hex(), attrs.evolve(summary, updated=NOW - rng.uniform(0, 30 * DAY), due=due)


async def fill(backend: Backend, waiting: Iterator[tuple[str, Summary]]) -> None:
    async def write() -> None:
        for id, summary in waiting:
            lease = await backend.acquire(id, 60)
            await backend.append(id, lease, 0, b"x", pack_summary(attrs.evolve(summary, status="running", due=None)))
            await backend.append(id, lease, 1, b"x", pack_summary(summary))
            await backend.release(id, lease)

    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(write)


async def measure(url: str, finished: int, sleeping: int) -> dict[str, tuple[int, list[float]]]:
    """For each listing, the threads on its page and the milliseconds of each of nine calls."""
    async with open_backend(url) as backend:
        await fill(backend, threads(finished, sleeping))
    results = {}
    async with ag.open_store(url) as store:
        for name, filters in LISTINGS.items():
            times = []
            for _ in range(9):
                began = time.perf_counter()
                page = await store.threads(limit=PAGE, **filters)
                times.append(1000 * (time.perf_counter() - began))
            results[name] = len(page), times
    return results


@contextmanager
def new_store(kind: str) -> Iterator[str]:
    if kind in ("sqlite", "file"):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            yield f"sqlite:///{folder}/store.db" if kind == "sqlite" else f"file://{folder}"
    elif kind == "pgbouncer":
        with PostgresServer() as postgres, PgBouncer(postgres) as pooler:
            yield pooler.new_store()
    else:
        with RedisServer() if kind == "redis" else PostgresServer() as server:
            yield server.new_store()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="append", choices=STORES, help="Repeatable. Default: sqlite and postgres.")
    parser.add_argument("--finished", type=int, default=50_000)
    parser.add_argument("--sleeping", type=int, default=5_000)
    options = parser.parse_args()
    for kind in options.store or STORES[:2]:
        with new_store(kind) as url:
            results = trio.run(measure, url, options.finished, options.sleeping)
        print(f"{kind}: up to {PAGE} threads; the median and the worst of nine calls, against {TARGET_MS} ms")
        for name, (found, times) in results.items():
            median = statistics.median(times)
            verdict = "met" if median < TARGET_MS else "MISSED"
            print(f"  {name:42}{found:4} threads {median:8.1f} ms {max(times):8.1f} ms  {verdict}", flush=True)


if __name__ == "__main__":
    main()
