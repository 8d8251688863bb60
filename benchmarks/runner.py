"""Takes a workload's samples in rounds, from a process for each entry. Only one process works at a time."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import attrs

from benchmarks.workloads import Entry, Workload

ROOT = Path(__file__).parent.parent
# An entry that has used this many seconds stops early, though never short of FEWEST samples.
PATIENCE, FEWEST = 6, 3
# A set-up is sampled no further once its best time is this many times that of the library's best set-up.
# One sample may be unlucky, so the first round asks for a wider gap.
OUTRUN_AT_ONCE, OUTRUN = 1.8, 1.15


class Failed(Exception):
    """A library's process ended with an error, such as a wrong result."""


@attrs.frozen
class Samples:
    setup: str
    figures: list[dict[str, float]]

    def of(self, figure: str) -> list[float]:
        return [sample[figure] for sample in self.figures]


@attrs.frozen
class Worker:
    entry: Entry
    process: subprocess.Popen[str]

    def read(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise Failed(f"{self.entry.library} failed on {self.entry.task}. Its error is printed above.")

    def sample(self, setup: str, size: int) -> Any:
        print(json.dumps([setup, size]), file=self.process.stdin, flush=True)
        return self.read()


@contextmanager
def warmed_worker(entry: Entry, folder: Path, warm_size: int) -> Iterator[tuple[Worker, list[str]]]:
    with tempfile.TemporaryDirectory(prefix="actorgraph-bench-", dir=folder) as kept:
        command = [sys.executable, "-m", "benchmarks.worker", entry.library, entry.task, kept]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            worker = Worker(entry, process)
            setups = worker.read()
            for setup in setups:
                worker.sample(setup, warm_size)
            yield worker, setups


class Contender:
    """An entry's samples so far, for each set-up that may still prove its fastest."""

    def __init__(self, entry: Entry, folder: Path, fresh: bool, stack: ExitStack) -> None:
        self._entry, self._folder = entry, folder
        self._worker = None
        self._samples: dict[str, list[dict[str, float]]] = {}
        self._seconds = 0.0
        if not fresh:
            self._worker, setups = stack.enter_context(warmed_worker(entry, folder, min(entry.size, 200)))
            self._samples = {setup: [] for setup in setups}

    def take_turn(self, round: int) -> None:
        if round >= FEWEST and self._seconds > PATIENCE:
            return
        start = time.monotonic()
        if self._worker:
            for setup, samples in self._samples.items():
                samples.append(self._worker.sample(setup, self._entry.size))
            best = {setup: min(sample["time"] for sample in samples) for setup, samples in self._samples.items()}
            limit = (OUTRUN if round else OUTRUN_AT_ONCE) * min(best.values())
            self._samples = {setup: samples for setup, samples in self._samples.items() if best[setup] <= limit}
        else:
            # A process's peak memory never falls, so the warm-up is the smallest there is.
            with warmed_worker(self._entry, self._folder, 1) as (worker, [setup]):
                self._samples.setdefault(setup, []).append(worker.sample(setup, self._entry.size))
        self._seconds += time.monotonic() - start

    def fastest(self) -> Samples:
        return min((Samples(*item) for item in self._samples.items()), key=lambda samples: median(samples.of("time")))


def measure(workload: Workload, repeats: int, folder: Path) -> dict[Entry, Samples]:
    """Blocks until all samples are taken. Raises `Failed`."""
    with ExitStack() as stack:
        contenders = {entry: Contender(entry, folder, workload.fresh, stack) for entry in workload.entries}
        order = list(contenders.values())
        for round in range(min(repeats, FEWEST) if workload.fresh else repeats):
            for contender in order:
                contender.take_turn(round)
            order.append(order.pop(0))
        return {entry: contender.fastest() for entry, contender in contenders.items()}
