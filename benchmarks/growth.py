"""CPU time of two jobs whose cost could grow with size: `upsert` in many runs, and compiling nested loops.

Run `python -m benchmarks.growth` in a checkout. With `--against REVISION`, the code of that git revision is timed
too. Each sample has a process of its own, and the two sides take turns, so that a busy machine slows both alike.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import trio

import actorgraph as ag

ROOT = Path(__file__).resolve().parents[1]
ROWS = 1000
COMMITS = 200


@ag.state
class Table:
    rows: Sequence[Mapping[str, int]] = ag.field(reducer=ag.upsert)
    commits: int = ag.field(reducer=ag.add)


def upsert(runs: int, rows: int = ROWS, commits: int = COMMITS) -> float:
    """Seconds a commit, while `runs` runs of one graph each replace one row after another of their own list.

    The clock starts at the first turn, by which time every run has checked its input.
    """
    started: list[float] = []

    async def write(state: Table) -> dict[str, Any]:
        if not started:
            started.append(time.process_time())
        return {"rows": {"id": state.commits % rows, "done": 1}, "commits": 1}

    graph = ag.Graph(Table).add_node("write", write).add_edge(ag.START, "write")
    graph.add_conditional_edges("write", lambda state: "write" if state.commits < commits else ag.END, ["write"])
    app, tables = graph.compile(), []

    async def run() -> None:
        tables.append((await app.run({"rows": [{"id": id, "done": 0} for id in range(rows)]})).state)

    async def together() -> None:
        async with trio.open_nursery() as nursery:
            for _ in range(runs):
                nursery.start_soon(run)

    trio.run(together)
    seconds = time.process_time() - started[0]
    if any(table.rows != [{"id": id, "done": int(id < commits)} for id in range(rows)] for table in tables):
        sys.exit("The upsert runs gave a wrong result.")
    return seconds / (runs * commits)


def compile_chain(length: int) -> float:
    """Seconds to compile a chain in which each node may step back, so that each begins another inner loop."""

    async def nothing(state: Any) -> None:
        return None

    graph = ag.Graph().add_edge(ag.START, "n0")
    for n in range(length):
        graph.add_node(f"n{n}", nothing, destinations=[f"n{m}" for m in (n + 1, n - 1) if 0 <= m < length])
    start = time.process_time()
    graph.compile()
    return time.process_time() - start


JOBS: dict[str, Callable[[], float]] = {
    "an `upsert` commit, 50 runs at once": lambda: upsert(50),
    "an `upsert` commit, 100 runs at once": lambda: upsert(100),
    "compiling 1,000 nodes that may each step back": lambda: compile_chain(1000),
}


def sample(job: str, tree: Path) -> float:
    """Time a job in a new process, which imports actorgraph from `tree`."""
    command = [sys.executable, "-P", __file__, "--job", job]
    return float(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(tree)}))


def extract(revision: str, folder: Path) -> None:
    command = ["git", "archive", "--end-of-options", revision, "actorgraph"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"git has no actorgraph at {revision!r}. Name a commit, a tag or a branch of this checkout.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")


def compare(trees: Mapping[str, Path], repeats: int) -> None:
    times: dict[tuple[str, str], list[float]] = {(job, side): [] for job in JOBS for side in trees}
    for repeat in range(repeats):
        for job, side in reversed(times) if repeat % 2 else times:
            times[job, side].append(sample(job, trees[side]))
    print(f"| median CPU time (least to most) | {' | '.join(trees)} |\n|---|{'--:|' * len(trees)}")
    for job in JOBS:
        print(f"| {job} | {' | '.join(shown(times[job, side]) for side in trees)} |")


def shown(seconds: Sequence[float]) -> str:
    median = statistics.median(seconds)
    scale, unit = (1e6, "µs") if median < 0.01 else (1e3, "ms")
    return f"{median * scale:,.0f} {unit} ({min(seconds) * scale:,.0f} to {max(seconds) * scale:,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--against", metavar="REVISION", help="a git revision to time beside this checkout")
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="samples of each job (default: 5)")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1.")
    if options.job:
        print(JOBS[options.job]())
    elif options.against is None:
        compare({"this checkout": ROOT}, options.repeats)
    else:
        with tempfile.TemporaryDirectory() as folder:
            extract(options.against, Path(folder))
            compare({"this checkout": ROOT, options.against: Path(folder)}, options.repeats)


if __name__ == "__main__":
    main()
