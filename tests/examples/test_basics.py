import asyncio
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import actorgraph as ag

ROOT = Path(__file__).parents[2]
TANGLED = "def tangled(x):\n" + "".join(f"    if x == {n}:\n        return 'é'\n" for n in range(12))


@pytest.fixture(scope="module")
def app():
    return runpy.run_path(str(ROOT / "examples" / "code_review.py"))["app"]


def run_example(name, *args):
    command, env = [sys.executable, ROOT / "examples" / name, *args], {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return {"path": str(folder)}


def test_the_minimal_example_prints_each_change_and_the_report():
    *changes, report = run_example("minimal.py").stdout.splitlines()
    assert [line.split()[0] for line in changes] == ["search", "search", "write"]
    assert report == "web on actors, docs on actors"


def test_the_race_example_catches_the_race_and_shows_the_cure():
    caught, cured = run_example("race.py").stdout.splitlines()
    assert caught.startswith("Caught: 'count' was written by")
    assert cured.endswith("the count is 2.")


def test_the_branches_of_the_budget_example_stay_within_it():
    bought, spent = run_example("budget.py").stdout.splitlines()
    assert bought.count(",") == 2 and "blogs. Skipped" in bought and spent == "Spent 95 of 100."


def test_the_review_prints_changes_and_then_a_ranked_summary(tmp_path):
    write(tmp_path, {"a.py": "import os\ndef f(): pass\n", "pkg/b.py": TANGLED, "notes.txt": "def"})
    done = run_example("code_review.py", tmp_path)
    changes, _, summary = done.stdout.partition("\n\n")
    assert (done.returncode, done.stderr, len(changes.splitlines())) == (0, "", 10)
    assert summary.splitlines()[:5] == [
        "Files reviewed: 2. Lines: 27. Findings: 3.",
        "",
        "Files, by points",
        "   4  pkg/b.py (highest complexity 13, 1 without a docstring)",
        "   1  a.py (highest complexity 1, 1 without a docstring)",
    ]


def test_the_folder_of_make_demo_gives_output_short_enough_to_follow():
    folder = re.search(r"^DEMO_FOLDER = (.+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    done = run_example("code_review.py", ROOT / folder)
    assert "Most imported" in done.stdout
    assert 20 < len(done.stdout.splitlines()) < 80


def test_the_review_of_a_missing_path_fails_with_one_line(tmp_path):
    done = run_example("code_review.py", tmp_path / "gone")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "No such file" in line and "gone" in line


async def test_a_second_review_on_a_thread_gives_what_a_first_would(app, tmp_path):
    first = write(tmp_path / "one", {"a.py": TANGLED, "bad.py": "def"})
    second = write(tmp_path / "two", {"b.py": "def f(): pass\n"})
    async with ag.open_store("memory://") as store:
        await app.thread("t", store).run(first)
        for input in (second, first, {"path": str(tmp_path / "two" / "b.py")}):
            assert (await app.thread("t", store).run(input)).state == (await app.run(input)).state


async def test_the_review_of_an_empty_folder_says_so(app, tmp_path):
    assert (await app.run({"path": str(tmp_path)})).state.summary == f"There are no Python files under {tmp_path}."


@pytest.mark.parametrize(
    "source",
    [
        TANGLED.encode("utf-8-sig"),
        TANGLED.replace("\n", "\r\n").encode(),
        TANGLED.replace("\n", "\r").encode(),
        f"# coding: latin-1\n{TANGLED}".encode("latin-1"),
    ],
    ids=["bom", "crlf", "cr", "cookie"],
)
async def test_the_review_reads_a_file_as_python_does(app, tmp_path, source):
    write(tmp_path, {"a.py": source})
    state = (await app.run({"path": str(tmp_path / "a.py")})).state
    assert (state.unread, state.metrics) == ([], {"a.py": {"complexity": 13, "undocumented": 1, "imports": []}})


async def test_the_review_reports_what_it_cannot_read_and_goes_on(app, tmp_path):
    bad = {"bytes.py": b"x = '\xe9'", "deep.py": "x = " + "-" * 100_000 + "1", "nul.py": b"\0", "syntax.py": "\ndef"}
    (tmp_path / "link.py").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe.py")
    state = (await app.run(write(tmp_path, {**bad, "good.py": "x = '\\d'"}))).state
    assert [problem.partition(":")[0] for problem in state.unread] == sorted([*bad, "link.py", "pipe.py"])
    assert list(state.metrics) == ["good.py"]
    assert "syntax.py:2: invalid syntax" in state.summary


async def test_the_review_skips_hidden_folders_and_virtual_environments(app, tmp_path):
    files = {".git/a.py": "", "env/pyvenv.cfg": "", "env/lib/b.py": "", "src/c.py": ""}
    assert (await app.run(write(tmp_path / ".hidden-root", files))).state.files == ["src/c.py"]


async def test_the_review_ranks_ties_by_name_and_escapes_control_characters(app, tmp_path):
    files = dict.fromkeys(["c.py", "a.py", "b\x1b{0}.py"], "class A: pass")
    rows = (await app.run(write(tmp_path, files))).state.summary.splitlines()[3:6]
    assert [row.split()[1] for row in rows] == ["a.py", "b\\x1b{0}.py", "c.py"]


async def test_the_review_of_asyncio_is_the_same_each_time(app):
    folder = Path(asyncio.__file__).parent
    first, second = [(await app.run({"path": str(folder)})).state for _ in range(2)]
    assert first == second
    assert (len(first.metrics), first.unread) == (len(list(folder.rglob("*.py"))), [])
