"""One sample of one task: its input, its measurement and the check of its result.

This module is loaded beside every library, so it keeps to the standard library.
"""

import cProfile
import gc
import inspect
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.disk import watch_sqlite

CHAIN = ("a", "b", "c", "d", "e")
BRANCHES = {"left": (0.1, 0.01, 0.1, 0.01), "right": (0.01, 0.1, 0.01, 0.1)}
THREAD_STEPS = 20
LAST_RUNS = 10


class WrongResult(Exception):
    """A library did not do the work that the task asks for."""


class Job:
    """`folder` is empty for each sample. `kept` lasts for all samples, for what is slow to prepare."""

    def __init__(self, size: int, folder: Path, kept: Path, profile: cProfile.Profile | None) -> None:
        self.size, self.folder, self.kept, self._profile = size, folder, kept, profile
        self.figures: dict[str, float] = {}

    @cached_property
    def blobs(self) -> list[bytes]:
        """For each step, 200 bytes that do not compress."""
        source = random.Random(0)
        return [source.randbytes(200) for _ in range(self.size)]

    @cached_property
    def messages(self) -> list[str]:
        """For each step, 200 ASCII characters."""
        return [f"{step:0200}" for step in range(self.size)]

    @cached_property
    def tokens(self) -> list[str]:
        return [f"word{index} " for index in range(self.size)]

    @property
    def threads(self) -> list[str]:
        """As many thread ids as make `size` steps in all."""
        return [f"t{index}" for index in range(self.size // THREAD_STEPS)]

    @contextmanager
    def timed(self) -> Iterator[None]:
        # The collector stays on. This only clears away what the previous sample left.
        gc.collect()
        before = _peak_memory()
        with self._profile or nullcontext():
            start = time.perf_counter()
            yield
            self.figures["time"] = time.perf_counter() - start
        peak = _peak_memory()
        self.figures.update(peak=peak, growth=peak - before)

    def time_import(self, module: str) -> bool:
        """Time an import in a fresh interpreter, which may cache bytecode as an installed package does."""
        code = f"from time import perf_counter as now; start = now(); import {module}; print(now() - start)"
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        self.figures["time"] = float(subprocess.check_output([sys.executable, "-c", code], env=environment))
        return True


def transcript(messages: Any) -> Any:
    """The kind and text of each LangChain message, or None unless each has an id of its own."""
    ids = {message.id for message in messages} - {None}
    return [(message.type, message.content) for message in messages] if len(ids) == len(messages) else None


def _chat(job: Job) -> Any:
    return [message for text in job.messages for message in (("human", text), ("ai", text[::-1]))]


def _peak_memory() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux ru_maxrss starts from the parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


_EXPECTED: dict[str, Callable[[Job], Any]] = {
    "loop": lambda job: job.size,
    "def-loop": lambda job: job.size,
    "asyncio-loop": lambda job: job.size,
    "tokens": lambda job: job.tokens,
    "token-burst": lambda job: job.tokens,
    "stream": lambda job: list(range(1, job.size + 1)),
    "messages": lambda job: job.messages,
    "langchain": lambda job: [("human", "start"), *(("ai", text) for text in job.messages)],
    "changes": lambda job: job.messages,
    "fanout": lambda job: [2 * item for item in range(job.size)],
    "concurrent": lambda job: [start + len(CHAIN) for start in range(job.size)],
    "uneven": lambda job: {name: len(delays) for name, delays in BRANCHES.items()},
    "durable": lambda job: job.blobs,
    "threads": lambda job: [job.blobs[:THREAD_STEPS] for _ in job.threads],
    "postgres": lambda job: [job.blobs[:THREAD_STEPS] for _ in job.threads],
    "chat": _chat,
    "chat-end": _chat,
    "load": lambda job: job.size,
    "import": lambda job: True,
    "varying": lambda job: True,
    "shape": lambda job: job.size,
}
_WRITE_TO_DISK = ("durable", "threads", "chat", "chat-end")


def sample(
    library: ModuleType, task: str, setup: str, size: int, kept: Path, profile: cProfile.Profile | None = None
) -> dict[str, float]:
    """Run one set-up once and return its figures. Raises `WrongResult`.

    A task may be written `kind/variant`; all variants of a kind must give the same result.
    """
    fn, kind = library.TASKS[task][setup], task.partition("/")[0]
    with tempfile.TemporaryDirectory(dir=kept) as folder:
        job = Job(size, Path(folder), kept, profile)
        with watch_sqlite() if kind in _WRITE_TO_DISK else nullcontext() as writes:
            result = library.run_async(fn, job) if inspect.iscoroutinefunction(fn) else fn(job)
        who = f"{library.__name__} ({setup}) on {task} at size {size}"
        expected = _EXPECTED[kind](job)
        if result != expected:
            raise WrongResult(f"{who} gave {result!r:.200}, not {expected!r:.200}.")
        if writes is not None:
            if writes.settings != {("wal", 2)}:
                raise WrongResult(f"{who} wrote with (journal_mode, synchronous) {writes.settings}, not WAL and FULL.")
            stored = sum(path.stat().st_size for path in job.folder.rglob("*") if path.is_file())
            job.figures.update(stored=stored / size, transactions=writes.transactions / size)
    return job.figures
