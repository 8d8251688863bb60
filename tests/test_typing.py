"""mypy and pyright accept right use of the API and reject wrong use. Each checker runs once, over every file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import script_of, text_of

ROOT = Path(__file__).parent.parent

SCHEMA = """
from collections.abc import Mapping, Sequence

import actorgraph as ag

@ag.state
class Routing:
    next_agent: str = ""

@ag.state(check=lambda state: state.n >= 0)
class State:
    topic: str = ag.field()
    n: int = ag.field(reducer=ag.add, validator=ag.in_range(0, 9))
    notes: Sequence[str] = ag.field(reducer=ag.append_last(3))
    tasks: Sequence[Mapping[str, str]] = ag.field(reducer=ag.upsert(key="id"))
    scores: Mapping[str, int] = ag.field(reducer=ag.merge)
    routing: Routing = ag.channel()

state = State(topic="t")
"""

UPDATES = """
def node(state: State) -> ag.Update[State]:
    return ag.update(State, n=1, notes=[state.topic], routing=ag.part(Routing, next_agent="a"))

markers = ag.update(State, topic=ag.DELETE, notes=ag.overwrite([]), tasks=[ag.remove("a")], scores={"a": ag.DELETE})
after: State = ag.apply(ag.apply(state, markers), {"n": 1})
"""

# Whole programs, in which no checker may find fault.
ACCEPTED = {"updates": SCHEMA + UPDATES, "readme": script_of(text_of(ROOT / "README.md"))}

# Lines that follow SCHEMA. Each checker must fault that line, and no other.
REJECTED = {
    "wrong_name": 'ag.update(State, topci="t")',
    "wrong_type": 'ag.update(State, n="1")',
    "wrong_name_in_channel": 'ag.update(State, routing=ag.part(Routing, next="a"))',
    "wrong_schema": "wrong: ag.Update[State] = ag.update(Routing)",
    "assignment": 'state.topic = "u"',
    "append": 'state.notes.append("a")',
    "item_assignment": 'state.scores["a"] = 1',
}


def output_of(folder, *arguments):
    env = {**os.environ, "MYPYPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy(folder):
    output = output_of(folder, "mypy", "--strict", "--follow-imports=silent", "--output=json", ".")
    found = [json.loads(line) for line in output.splitlines() if line]
    return [(each["file"], each["line"], each["message"]) for each in found if each["severity"] == "error"]


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    found = json.loads(output_of(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))
    errors = [each for each in found["generalDiagnostics"] if each["severity"] == "error"]
    return [(each["file"], each["range"]["start"]["line"] + 1, each["message"]) for each in errors]


@pytest.fixture(scope="module", params=[mypy, pyright])
def faults(request, tmp_path_factory):
    """For each file, the checker's messages by line."""
    folder = tmp_path_factory.mktemp("typing")
    programs = ACCEPTED | {name: f"{SCHEMA}{line}\n" for name, line in REJECTED.items()}
    for name, program in programs.items():
        (folder / f"{name}.py").write_text(program)
    by_file = {name: {} for name in programs}
    for file, line, message in request.param(folder):
        by_file[Path(file).stem][line] = message
    return by_file


@pytest.mark.parametrize("name", ACCEPTED)
def test_right_use_is_accepted(faults, name):
    assert faults[name] == {}


@pytest.mark.parametrize("name", REJECTED)
def test_wrong_use_is_rejected(faults, name):
    assert list(faults[name]) == [SCHEMA.count("\n") + 1]
