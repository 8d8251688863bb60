"""From samples to rows of text, for the terminal and the docs."""

import os
import platform
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

import attrs

from benchmarks.disk import file_system
from benchmarks.runner import Samples
from benchmarks.workloads import FLOOR, OURS, PACKAGES, Entry, Row, Workload

TIMES = "\N{MULTIPLICATION SIGN}"
BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"
COLUMNS = ("library", "median", "each", "spread", "n", "ratio", "target", "")
_FORMATS = {
    "time": lambda value: f"{value * 1e3:,.1f} ms",
    "peak": lambda value: f"{value / 1e6:,.1f} MB peak",
    "growth": lambda value: f"{value / 1e6:,.1f} MB added",
    "stored": lambda value: f"{value:,.0f} B/step",
    "transactions": lambda value: f"{value:.2f} writes/step",
    "varying": lambda value: f"{value:.0f} graphs",
}


@attrs.frozen
class Outcome:
    workload: Workload
    samples: Mapping[Entry, Samples]

    def value(self, entry: Entry, figure: str) -> float:
        return median(self.samples[entry].of(figure))

    def ratio(self, row: Row) -> float | None:
        if row.base is None or row.base not in self.samples or not self.value(row.base, row.figure):
            return None
        return self.value(row.entry, row.figure) / self.value(row.base, row.figure)

    def verdict(self, row: Row) -> str:
        judged = self.ratio(row) if row.base else self.value(row.entry, row.figure)
        if judged is None or (row.at_least is None and row.at_most is None):
            return ""
        return "met" if (row.at_least or 0) <= judged <= (judged if row.at_most is None else row.at_most) else "MISSED"

    def cells(self) -> Iterator[tuple[str, ...]]:
        for row in self.workload.rows:
            values, ratio = self.samples[row.entry].of(row.figure), self.ratio(row)
            value, unit = median(values), self.workload.unit
            yield (
                self._who(row.entry),
                _FORMATS[row.figure](value),
                f"{value / row.entry.size * 1e6:,.1f} µs/{unit}" if unit and row.figure == "time" else "",
                f"{(max(values) - min(values)) / value:.0%}" if value and len(values) > 1 else "",
                str(len(values)),
                "" if ratio is None else f"{ratio:.2f}{TIMES}",
                _target(row),
                self.verdict(row),
            )

    def _who(self, entry: Entry) -> str:
        if entry.library != OURS:
            return f"{label(entry)} ({self.samples[entry].setup})"
        return label(entry) if len({other.size for other in self.samples}) == 1 else f"{OURS}, {entry.size:,}"


def label(entry: Entry) -> str:
    return " + ".join([entry.library, *entry.task.split("/")[1:]])


def _target(row: Row) -> str:
    sign, bound = ("≥", row.at_least) if row.at_least is not None else ("≤", row.at_most)
    if bound is None:
        return ""
    return f"{sign} {bound:g}{TIMES}" if row.base else f"{sign} {_FORMATS[row.figure](bound)}"


def line(cells: Sequence[str]) -> str:
    return "  {:<57}{:>17}{:>18}{:>7}{:>3}{:>9}  {:<11} {}".format(*cells).rstrip()


def conditions(libraries: Iterable[str], folder: Path) -> str:
    """The hardware and the versions. Raises `PackageNotFoundError`."""
    info = Path("/proc/cpuinfo")
    model = info.read_text().partition("model name")[2].partition("\n")[0].strip("\t :") if info.exists() else ""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = [f"{name} {version(name)}" for library in libraries if library != FLOOR for name in PACKAGES[library]]
    return (
        f"{model or platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"{file_system(folder)}; load average {os.getloadavg()[0]:.1f} at the start.\n"
        f"{platform.python_implementation()} {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{', '.join(packages)}."
    )


def with_results(page: str, outcomes: Sequence[Outcome], heading: str) -> str:
    """The page with a new table between its marks."""
    return between(page, BEGIN, END, f"{heading}\n\n{table(outcomes)}")


def between(page: str, begin: str, end: str, text: str) -> str:
    return f"{page[: page.index(begin)]}{begin}\n{text}\n{page[page.index(end) :]}"


def table(outcomes: Sequence[Outcome]) -> str:
    rows: list[Sequence[str]] = [("workload", *COLUMNS), ("---", "---", *["--:"] * 5, "---", "---")]
    for outcome in outcomes:
        rows += [("" if index else outcome.workload.title, *cells) for index, cells in enumerate(outcome.cells())]
    return markdown(rows)


def markdown(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
