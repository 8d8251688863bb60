"""Time actorgraph beside other libraries. A missed target is reported; a wrong result is an error."""

import argparse
import cProfile
import pstats
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import attrs

from benchmarks import chart, report
from benchmarks.disk import file_system
from benchmarks.job import sample
from benchmarks.layers import by_layer
from benchmarks.runner import FEWEST, PATIENCE, ROOT, Failed, measure
from benchmarks.worker import load_library
from benchmarks.workloads import FLOOR, OURS, PACKAGES, WORKLOADS, Workload

PAGE = ROOT / "docs" / "performance.md"
NAMES = ", ".join(workload.name for workload in WORKLOADS)


def named(name: str) -> list[Workload]:
    if found := [workload for workload in WORKLOADS if name in (workload.name, workload.name.partition("-")[0])]:
        return found
    raise argparse.ArgumentTypeError(f"there is no workload {name!r}. Choose from {NAMES}.")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=named, metavar="NAME", help=f"{NAMES}; or a first word, such as scale (default: all)")
    add("--only", action="append", choices=list(PACKAGES), help="run only this library and the floors; may be repeated")
    add("--repeats", type=int, default=9, metavar="N", help="samples of each entry (default: 9)")
    add("--profile", type=named, metavar="NAME", help="print a cProfile of actorgraph's main OS thread on a workload")
    add("--folder", type=Path, default=Path("/var/tmp"), help="where databases go, on a real disk (default: /var/tmp)")
    add("--write-docs", action="store_true", help="rewrite the table and the chart of docs/performance.md")
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1.")
    if not options.folder.is_dir() or file_system(options.folder) in ("tmpfs", "ramfs"):
        parser.error(f"{options.folder} is not a folder on a real disk. Name one with --folder.")
    if options.write_docs and (options.names or options.only or options.profile):
        parser.error("--write-docs needs a full run: leave out the names, --only and --profile.")
    if options.write_docs and not all(mark in PAGE.read_text("utf-8") for mark in (report.BEGIN, report.END)):
        parser.error(f"{PAGE} must have the lines {report.BEGIN} and {report.END}, to mark the table's place.")
    return options


def profile(workload: Workload, folder: Path) -> None:
    entry = [entry for entry in workload.entries if entry.library == OURS][-1]
    if entry.task == "import":
        sys.exit('An import runs in another process. Profile it with: python -X importtime -c "import actorgraph"')
    library, profiler = load_library(OURS), cProfile.Profile()
    with tempfile.TemporaryDirectory(dir=folder) as kept:
        sample(library, entry.task, "defaults", min(entry.size, 200), Path(kept))
        sample(library, entry.task, "defaults", entry.size, Path(kept), profiler)
    print(workload.title)
    print(by_layer(pstats.Stats(profiler)))
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(30).sort_stats("cumtime").print_stats(30)


def compare(
    workloads: Sequence[Workload], libraries: Sequence[str], repeats: int, folder: Path
) -> list[report.Outcome]:
    print(f"An entry that has used {PATIENCE} s stops early, with at least {FEWEST} samples: see the column n.")
    print(
        "Spread is (max - min) / median. A ratio is to the row that has none; above 1, a rival takes more than we do."
    )
    print(f"\n{report.line(report.COLUMNS)}")
    outcomes, start = [], time.monotonic()
    for whole in workloads:
        workload = attrs.evolve(whole, rows=tuple(row for row in whole.rows if row.entry.library in libraries))
        if workload.rows:
            print(f"{workload.name}: {workload.title}", flush=True)
            outcomes.append(report.Outcome(workload, measure(workload, repeats, folder)))
            print(*map(report.line, outcomes[-1].cells()), sep="\n", flush=True)
    verdicts = [outcome.verdict(row) for outcome in outcomes for row in outcome.workload.rows]
    print(
        f"\nTargets: {verdicts.count('met')} met, {verdicts.count('MISSED')} missed. {time.monotonic() - start:.0f} s."
    )
    return outcomes


def main() -> None:
    options = parse()
    if options.profile:
        for workload in options.profile:
            profile(workload, options.folder)
        return
    libraries = [*(options.only or PACKAGES), FLOOR]
    workloads = list(dict.fromkeys(workload for found in options.names for workload in found)) or WORKLOADS
    try:
        print(heading := report.conditions(libraries, options.folder))
        outcomes = compare(workloads, libraries, options.repeats, options.folder)
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed. Use `make bench`, or install the extra `bench`, or --only {OURS}.")
    except Failed as error:
        sys.exit(str(error))
    if options.write_docs:
        PAGE.write_text(report.with_results(PAGE.read_text("utf-8"), outcomes, heading), "utf-8")
        PAGE.with_suffix(".svg").write_text(chart.draw(outcomes), "utf-8")


if __name__ == "__main__":
    main()
