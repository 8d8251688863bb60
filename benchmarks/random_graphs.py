"""Random graphs of nested forks and joins, which every library can express, and a count of those that vary with timing.

Each node reads a log, sleeps, and adds its name with the names that it read. This module is loaded beside every
library, so it keeps to the standard library.
"""

import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

from benchmarks.job import Job

TIMINGS, LONGEST_SLEEP = 5, 0.004

Entry = tuple[str, tuple[str, ...]]
Delays = Mapping[str, float]


class Fork(NamedTuple):
    branches: "Sequence[Chain]"


Chain = Sequence[str | Fork]
"""Nodes and forks in sequence. A fork has a node on each side."""


def random_chain(source: random.Random, names: Iterator[str], levels: int, forks: bool) -> Chain:
    chain: list[str | Fork] = [next(names)]
    if forks:
        nested = [levels > 1 and source.random() < 0.25 for _ in range(source.randint(2, 3))]
        chain += [Fork([random_chain(source, names, levels - 1, each) for each in nested]), next(names)]
    return chain + [next(names) for _ in range(source.randint(0, 2))]


def edges(chain: Chain) -> Iterator[tuple[list[str], str]]:
    """Each node after the first, with the nodes that it waits for. It comes after those."""
    for before, step in pairwise(chain):
        if isinstance(step, Fork):
            for branch in step.branches:
                yield [str(before)], str(branch[0])
                yield from edges(branch)
        else:
            yield [str(branch[-1]) for branch in before.branches] if isinstance(before, Fork) else [before], step


def ancestors(chain: Chain) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {str(chain[0]): set()}
    for sources, target in edges(chain):
        found[target] = set(sources).union(*(found[source] for source in sources))
    return found


def entry(name: str, log: Iterable[Entry]) -> Entry:
    return name, tuple(sorted(other for other, _ in log))


async def count_varying(job: Job, run: Callable[[Chain, Delays], Awaitable[Any]]) -> bool:
    """Run `job.size` graphs under several timings, and count those whose logs differ, in any order of the entries.

    Returns whether, in every run, each node ran once and read all of its ancestors.
    """
    varying, is_right = 0, True
    with job.timed():
        for seed in range(job.size):
            source, results = random.Random(seed), set()
            chain = random_chain(source, (f"n{number}" for number in count()), 2, True)
            expected = ancestors(chain)
            for _ in range(TIMINGS):
                log = sorted(await run(chain, {name: source.uniform(0, LONGEST_SLEEP) for name in expected}))
                is_right &= [name for name, _ in log] == sorted(expected)
                is_right &= all(expected[name].issubset(read) for name, read in log)
                results.add(tuple(log))
            varying += len(results) > 1
    job.figures["varying"] = varying
    return is_right
