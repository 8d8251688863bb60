"""What `isolation="branch"` costs beside `"shared"`, and what it buys. A missed target is only reported."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from statistics import median

import attrs

from benchmarks import report
from benchmarks.__main__ import PAGE, compare
from benchmarks.runner import FEWEST, Failed, measure
from benchmarks.workloads import BURR, LANGGRAPH, OURS, PACKAGES, PYDANTIC, Entry, Row, Workload

MARKS = "<!-- isolation: begin -->", "<!-- isolation: end -->"
MOST_GROWTH = 16
# A process's peak moves by some pages for no reason of ours, so a smaller rise counts as this much.
LEAST_MEMORY = 1e6
COLUMNS = ("shape", "isolation", "each", "time", "memory", "time, stored", "bytes each", "bytes", "")


def beside_shared(task: str, size: int, most: float) -> tuple[Row, ...]:
    shared = Entry(OURS, f"{task}/shared", size)
    return Row(shared), Row(Entry(OURS, task, size), shared, at_most=most)


_UNEVEN = (Row(Entry(OURS, "uneven/shared", 1)), Row(Entry(OURS, "uneven", 1), at_most=0.22 * 1.03))
_VARYING = (
    Row(Entry(OURS, "varying/shared", 100), figure="varying"),
    Row(Entry(OURS, "varying", 100), figure="varying", at_most=0),
    *(Row(Entry(library, "varying", 100), figure="varying") for library in (LANGGRAPH, PYDANTIC, BURR)),
)
WORKLOADS = (
    Workload("loop", "Loop, 2,000 steps", beside_shared("loop", 2000, 1.1), "step"),
    Workload("fanout", "Fan-out, 10,000 branches", beside_shared("fanout", 10_000, 1.5), "branch"),
    Workload("uneven", "Uneven branches, 220 ms path", _UNEVEN),
    Workload("varying", "Of 100 random graphs, those that vary with timing", _VARYING, fresh=True),
)
SHAPES = (
    "two-steps",
    "diamonds",
    "slow-branch",
    "dead-end",
    "layers",
    "subgraphs",
    "queued-subgraphs",
    "overlapping",
    "burst",
    "crawler",
)


@attrs.frozen
class Growth:
    """The median figures of one shape under one isolation, at two sizes: in memory, and on a stored thread."""

    small: Mapping[str, float]
    large: Mapping[str, float]
    small_stored: Mapping[str, float]
    large_stored: Mapping[str, float]

    def cells(self, size: int) -> Sequence[str]:
        ratios = (
            self.large["time"] / self.small["time"],
            max(self.large["growth"], LEAST_MEMORY) / max(self.small["growth"], LEAST_MEMORY),
            self.large_stored["time"] / self.small_stored["time"],
            10 * self.large_stored["stored"] / self.small_stored["stored"],
        )
        *shown, stored = (f"{ratio:.1f}{report.TIMES}" for ratio in ratios)
        each, verdict = self.large["time"] / (10 * size) * 1e6, "met" if max(ratios) <= MOST_GROWTH else "MISSED"
        return f"{each:,.0f} µs", *shown, f"{self.large_stored['stored']:,.0f}", stored, verdict


def growth_rows(shape: str, size: int, repeats: int, folder: Path) -> Iterator[Sequence[str]]:
    entries = {
        isolation: [
            Entry(OURS, f"shape/{shape}/{isolation}{how}", n) for how in ("", "/stored") for n in (size, 10 * size)
        ]
        for isolation in ("shared", "branch")
    }
    rows = tuple(Row(entry) for found in entries.values() for entry in found)
    samples = measure(Workload(shape, shape, rows, fresh=True), repeats, folder)
    for isolation, found in entries.items():
        medians = [{name: median(samples[each].of(name)) for name in samples[each].figures[0]} for each in found]
        yield f"`{shape}`" if isolation == "shared" else "", isolation, *Growth(*medians).cells(size)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.isolation", description=__doc__)
    names, add = [*(workload.name for workload in WORKLOADS), *SHAPES], parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(names)} (default: all)")
    add("--only", action="append", choices=list(PACKAGES), help="run only this library; may be repeated")
    add("--repeats", type=int, default=15, metavar="N", help=f"samples (default: 15; of a shape, at most {FEWEST})")
    add("--size", type=int, default=1000, metavar="N", help="the smaller size of each shape (default: 1,000)")
    add("--write-docs", action="store_true", help="rewrite the tables on isolation in docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names).difference(names):
        parser.error(f"there is no workload {min(unknown)!r}. Choose from {', '.join(names)}.")
    if min(options.repeats, options.size) < 1:
        parser.error("--repeats and --size must be at least 1.")
    if options.write_docs and (options.names or options.only):
        parser.error("--write-docs needs a full run: leave out the names and --only.")
    options.names = options.names or names
    return options


def run(options: argparse.Namespace, folder: Path) -> str:
    """Print the figures as they come, and return them all as Markdown."""
    libraries, size = options.only or list(PACKAGES), options.size
    print(heading := report.conditions(libraries, folder))
    outcomes = compare([each for each in WORKLOADS if each.name in options.names], libraries, options.repeats, folder)
    caption = (
        f"From {size:,} units of work to {10 * size:,}. Each ratio's target is at most {MOST_GROWTH}{report.TIMES}."
    )
    rows: list[Sequence[str]] = [COLUMNS, ("---", "---", *["--:"] * 6, "---")]
    print(f"\n{caption}\n{report.markdown(rows)}")
    for shape in SHAPES:
        if shape in options.names:
            found = list(growth_rows(shape, size, options.repeats, folder))
            print(report.markdown(found), flush=True)
            rows += found
    return "\n\n".join([heading, report.table(outcomes), caption, report.markdown(rows)])


def main() -> None:
    options = parse()
    try:
        with tempfile.TemporaryDirectory() as folder:
            text = run(options, Path(folder))
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed. Use `make bench-isolation`, or --only {OURS}.")
    except Failed as error:
        sys.exit(str(error))
    if options.write_docs:
        PAGE.write_text(report.between(PAGE.read_text("utf-8"), *MARKS, text), "utf-8")


if __name__ == "__main__":
    main()
