"""What a thread's record of turns costs, and how storage grows with a large value that changes little.

Run `python -m benchmarks.record` in a checkout. The record is measured on the records that a store was given.
"""

import operator
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict

import trio

import actorgraph as ag
from actorgraph._journal.records import GroupReader, dump_line, load_line
from actorgraph._journal.summary import unpack_summary
from actorgraph._journal.turns import is_note
from actorgraph.stores import open_backend

TARGET_BYTES = 100
KB = "x" * 1000


class State(TypedDict, total=False):
    n: int
    added: Annotated[str, operator.add]
    text: str


class Cost(NamedTuple):
    """`step_bytes` is the most that the record added to a step, and `run_bytes` what it added besides."""

    step_bytes: int
    run_bytes: int
    writes: int
    snapshots: int
    writes_of_notes_alone: int


Write = Callable[[Any], dict[str, Any]]
GROWTH: dict[str, tuple[Write, str, tuple[int, ...]]] = {
    "1 kB added to a `str` under `operator.add`": (lambda state: {"added": KB}, "", (400, 4000)),
    "a `str` replaced by one that is 1 kB longer": (lambda state: {"text": state["text"] + KB}, "", (400, 4000)),
    '`{**state, "n": n + 1}` beside 1 MB': (dict, KB * 1000, (50, 500)),
}


def loop(steps: int, write: Write) -> ag.App[Any]:
    async def step(state: State) -> dict[str, Any]:
        return {**write(state), "n": state["n"] + 1}

    graph = ag.Graph(State, isolation="branch").add_node("step", step).add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["n"] < steps else ag.END, ["step", ag.END])
    return graph.compile()


async def record_cost(steps: int) -> Cost:
    async with open_backend("memory://") as backend, ag.open_store(backend) as store:
        await loop(steps, lambda state: {}).thread("t", store).run({"n": 0})
        head = await backend.head("t")
        assert head is not None
        reader = GroupReader(unpack_summary(head.summary).salt, 0)
        groups = [reader.add((await backend.read("t", at, 1))[0]) for at in range(head.end)]
    entries = [[load_line(line) for line in group if isinstance(line, bytes)] for group in groups]
    has_snapshot = [len(found) < len(group) for found, group in zip(entries, groups, strict=True)]
    lines = [line for found in entries for line in found]
    return Cost(
        step_bytes=max(len(dump_line(line)) - len(dump_line(_without_record(line))) for line in lines if "ran" in line),
        run_bytes=sum(len(dump_line(line)) + 1 for line in lines if is_note(line)),
        writes=len(groups),
        snapshots=sum(has_snapshot[1:]),
        writes_of_notes_alone=sum(bool(found) and all(map(is_note, found)) for found in entries[1:]),
    )


def _without_record(line: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in line.items() if key not in ("at", "ran", "how")}


async def growth(write: Write, text: str, steps: int) -> tuple[int, float]:
    """The bytes of a closed SQLite store, and the seconds of the quickest of five loads."""
    with tempfile.TemporaryDirectory() as folder:
        async with ag.open_store(f"sqlite:///{folder}/runs.db") as store:
            thread, times = loop(steps, write).thread("t", store), []
            # The report would keep every version of the string in memory.
            result = await thread.run({"n": 0, "text": text}, report_size=1)
            for _ in range(5):
                start = time.perf_counter()
                state = (await thread.load()).state
                times.append(time.perf_counter() - start)
            assert state == result.state
        return sum(file.stat().st_size for file in Path(folder).glob("runs.db*") if file.is_file()), min(times)


async def main() -> None:
    cost = await record_cost(steps := 2000)
    verdict = "met" if cost.step_bytes <= TARGET_BYTES else "MISSED"
    print(f"The record adds at most {cost.step_bytes} bytes to a step (target {TARGET_BYTES}: {verdict}),")
    print(f"and {cost.run_bytes} to a run. {steps} steps took {cost.writes} writes: one each, the start, the end and")
    print(f"{cost.snapshots} snapshots. {cost.writes_of_notes_alone} writes held only the record.\n")
    print("| each step | steps | on disk | load |\n|---|--:|--:|--:|")
    for name, (write, text, sizes) in GROWTH.items():
        for size in sizes:
            size_on_disk, seconds = await growth(write, text, size)
            print(f"| {name} | {size:,} | {size_on_disk / 1e6:.1f} MB | {seconds * 1e3:.0f} ms |", flush=True)


if __name__ == "__main__":
    trio.run(main)
