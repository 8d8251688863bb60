"""The benchmark harness, on our own workloads at tiny sizes."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from benchmarks import chart, growth, isolation, record, report, waking
from benchmarks.job import WrongResult, sample
from benchmarks.libraries import with_actorgraph, with_floor
from benchmarks.runner import Failed, Samples, measure
from benchmarks.workloads import BURR, FLOOR, LANGGRAPH, OURS, WORKLOADS, Workload, capped, scaling, versus
from tests.servers import find_program

LIBRARIES = {OURS: with_actorgraph, FLOOR: with_floor}
ENTRIES = [entry for workload in WORKLOADS for entry in workload.entries if entry.library in LIBRARIES]


def library(task, fn):
    return SimpleNamespace(__name__="faulty", TASKS={task: {"only": fn}})


@pytest.mark.parametrize(("name", "task"), sorted({(e.library, e.task) for e in ENTRIES if e.task != "postgres"}))
def test_each_task_gives_the_expected_result_and_a_figure(name, task, tmp_path):
    [setup] = LIBRARIES[name].TASKS[task]
    assert "time" in sample(LIBRARIES[name], task, setup, 40, tmp_path)


@pytest.mark.parametrize("task", [task for task in with_actorgraph.TASKS if "/" in task or task == "varying"])
def test_each_task_on_isolation_gives_the_expected_result(task, tmp_path):
    figures = sample(with_actorgraph, task, "defaults", 3 if task.startswith("varying") else 40, tmp_path)
    assert "time" in figures and ("stored" in figures) == task.endswith("/stored")
    assert task == "varying/shared" or not figures.get("varying")


def test_every_shape_is_measured():
    assert set(isolation.SHAPES) == {task.split("/")[1] for task in with_actorgraph.TASKS if task.startswith("shape/")}


def test_storage_that_grows_with_the_square_misses_its_target():
    small, large = {"time": 1, "growth": 0, "stored": 100}, {"time": 10, "growth": 5e6, "stored": 100}
    assert isolation.Growth(small, large, small, large).cells(10)[-1] == "met"
    assert isolation.Growth(small, large, small, large | {"stored": 1000}).cells(10)[-1] == "MISSED"


def test_one_graph_that_varies_misses_the_target_of_none():
    workload = isolation.WORKLOADS[-1]
    outcome = report.Outcome(workload, dict.fromkeys(workload.entries, Samples("", [{"varying": 1}])))
    assert [outcome.verdict(row) for row in workload.rows[:2]] == ["", "MISSED"]


def test_a_wrong_result_is_an_error(tmp_path):
    with pytest.raises(WrongResult, match="gave 39, not 40"):
        sample(library("loop", lambda job: job.size - 1), "loop", "only", 40, tmp_path)


def test_a_weaker_fsync_setting_is_an_error(tmp_path):
    def relaxed(job):
        with closing(sqlite3.connect(job.folder / "x.db")) as db:
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE t (x)")
            db.execute("INSERT INTO t VALUES (1)")
            db.commit()
        return job.blobs

    with pytest.raises(WrongResult, match="not WAL and FULL"):
        sample(library("durable", relaxed), "durable", "only", 1, tmp_path)


@pytest.mark.parametrize("fresh", [False, True])
def test_workers_sample_every_entry_and_leave_no_files(fresh, tmp_path):
    workload = Workload("tiny", "Tiny", scaling("loop", 2, 20, 16), fresh=fresh)
    samples = measure(workload, 2, tmp_path)
    assert [len(samples[entry].of("time")) for entry in workload.entries] == [2, 2]
    assert not list(tmp_path.iterdir())


def test_the_workload_on_postgresql_starts_a_server_of_its_own_and_counts_its_transactions():
    find_program("initdb", "postgresql")
    workload = Workload("tiny", "Tiny", versus("postgres", 40, {}))
    # Not under pytest's folder, which the server's account may not enter.
    [samples] = measure(workload, 1, Path(tempfile.gettempdir())).values()
    assert 0 < samples.of("transactions")[0] < 2


def test_a_worker_that_fails_stops_the_run(tmp_path):
    with pytest.raises(Failed, match="actorgraph failed on unknown"):
        measure(Workload("tiny", "Tiny", versus("unknown", 1, {})), 1, tmp_path)


def test_medians_are_judged_against_targets_and_written_between_the_marks():
    workload = Workload("loop", "A & B", capped(1, versus("loop", 10, {LANGGRAPH: 10, BURR: 1.2})))
    times = [(1, 2, 9), (30, 20, 10), (2, 2, 2)]
    samples = [Samples("sync", [{"time": time} for time in each]) for each in times]
    outcome = report.Outcome(workload, dict(zip(workload.entries, samples, strict=True)))
    assert [outcome.ratio(row) for row in workload.rows] == [None, 10, 1]
    assert [outcome.verdict(row) for row in workload.rows] == ["MISSED", "met", "MISSED"]

    page = report.with_results(f"above\n{report.BEGIN}\nstale\n{report.END}\nbelow", [outcome], "hardware")
    assert page.startswith("above\n") and page.endswith("\nbelow") and "stale" not in page
    assert "| LangGraph (sync) | 20,000.0 ms |" in page
    assert {"A & B", "20,000 ms"} <= set(ElementTree.fromstring(chart.draw([outcome])).itertext())


def test_the_growth_jobs_give_a_figure():
    assert growth.upsert(3, rows=20, commits=5) >= 0 and growth.compile_chain(10) >= 0


async def test_the_waking_benchmark_gives_its_figures(sqlite_url):
    results = await waking.measure(sqlite_url, finished=20, sleeping=5, idle=0.1, wakes=1)
    assert {name: len(figures) for name, figures in results.items()} == {"idle": 1, "timer": 1, "signal": 1}


def test_a_growth_sample_times_the_tree_that_it_is_given(tmp_path):
    (tmp_path / "actorgraph.py").write_text("print(42)\nraise SystemExit")
    assert growth.sample(next(iter(growth.JOBS)), tmp_path) == 42


def test_an_unknown_revision_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="Name a commit"):
        growth.extract("no-such-revision", tmp_path)


async def test_the_record_of_turns_is_small_and_needs_no_write_of_its_own():
    cost = await record.record_cost(steps=50)
    assert 0 < cost.step_bytes <= record.TARGET_BYTES
    assert (cost.writes, cost.writes_of_notes_alone) == (50 + 2, 0)
