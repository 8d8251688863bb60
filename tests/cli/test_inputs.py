"""What the command reads: JSON, targets, answers and store URLs."""

from pathlib import Path

import pytest

import actorgraph as ag
from actorgraph._cli.answers import value_of
from actorgraph._cli.errors import CommandError
from actorgraph._cli.inputs import read_object
from actorgraph._cli.store_urls import without_password
from tests.cli.support import cli, records


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_reads_the_same_however_it_was_saved(bom, newline, encoding):
    text = f'{bom}{{{newline}"a": "é线😀 \\"a\\": NaN [",{newline}"b": [{{"a": 1}}, {{"a": 2e3}}]}}{newline}'
    Path("in.json").write_bytes(text.encode(encoding))
    assert read_object("@in.json", "--input") == {"a": 'é线😀 "a": NaN [', "b": [{"a": 1}, {"a": 2000}]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\r\n  "a": 1\r\n  "b": 2}', "line 3, column 3: Expecting ','"),
        ('{\n "a": tru}'.encode("utf-16"), "line 2, column 7: Expecting value"),
        (b'{"a": {"b": 1,\n "\\u0062": 2}}', "line 2, column 2: The key .* is repeated"),
        (b'{"a" 1, "b": 1, "b": 2}', "column 6: Expecting ':'"),
        (b'{"a": 1,}', "no comma before"),
        (b'{"a": [1, ]}', "no comma before"),
        (rb'{"a": "C:\data"}', "Write a backslash"),
        (rb'{"a": "C:\users"}', "Write a backslash"),
        (b"{'a': 1}", "double quotes"),
        (b'{"a": 1', "ends too soon"),
        (b'{"a": 1}\n{"a": 2}', "line 2, column 1: .* one JSON object"),
        (b'{"a": NaN}', "column 7: NaN"),
        (b'{"a": -1e999}', "column 7: -1e999"),
        pytest.param(b'{"a": ' + b"9" * 5000 + b"}", "column 7: 999", id="digits"),
        pytest.param(b'{"a":' + b"[" * 100_000, "column 261: .* nests", id="nesting"),
        (b'\xef\xbb\xbf{\n"a": "caf\xe9"}', "line 2, column 10: The byte 0xe9"),
        (b"[1]", "must be a JSON object"),
        (b" \n", "is empty"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(data, message):
    Path("in.json").write_bytes(data)
    with pytest.raises(CommandError, match=f"in.json.*{message}"):
        read_object("@in.json", "--input")


@pytest.mark.parametrize(("given", "message"), [("@gone.json", "Cannot read gone.json"), ("flows.py", "@flows.py")])
def test_a_misnamed_file_is_explained(given, message):
    with pytest.raises(CommandError, match=message):
        read_object(given, "--input")


@pytest.mark.parametrize(
    ("text", "expects", "value"),
    [
        ("No", "bool", False),
        ("true", None, True),
        ("true", "str", "true"),
        ("[sic", "str", "[sic"),
        ('""', "str", ""),
        ("007", None, "007"),
        ("null", "str | None", None),
        ('{"a": 1}', "Edit", {"a": 1}),
    ],
)
def test_an_answer_is_read_as_its_question_expects(text, expects, value):
    assert value_of(text, ag.Question("id", "node", "name", None, expects=expects)) == value


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:p@s/s?w@db:5432/runs", "postgresql://me@db:5432/runs"),
        ("postgresql://me:p?s=w@db/runs", "postgresql://me@db/runs"),
        ("postgresql://db:5432/runs?password=a@b&sslmode=require", "postgresql://db:5432/runs?sslmode=require"),
        ("redis://:secret@db:6379/0", "redis://db:6379/0"),
        ("sqlite:///a:b@c.db", "sqlite:///a:b@c.db"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown):
    assert without_password(url) == shown


FLOW = """
from __future__ import annotations
import dataclasses
import actorgraph as ag
{imports}
print("importing")

@dataclasses.dataclass
class Point:
    x: int

@ag.state
class State:
    point: Point | None = None

graph = ag.Graph(State)
graph.add_node("move", lambda state: {{"point": Point(state.point.x + STEP)}})
graph.add_edge(ag.START, "move")
app = graph.compile()
"""


@pytest.mark.parametrize(
    ("file", "imports", "target"),
    [
        ("a b:é/my-flow.v2.py", "from steps import STEP", "a b:é/my-flow.v2.py:app"),
        ("plain/json.py", "from steps import STEP", "plain/json.py"),
        ("package/flow.py", "from .steps import STEP", "package/flow.py:app"),
        ("package/flow.py", "from .steps import STEP", "package.flow:app"),
    ],
)
def test_a_target_imports_as_it_would_from_python(file, imports, target):
    path = Path(file)
    path.parent.mkdir()
    path.write_text(FLOW.format(imports=imports))
    path.with_name("steps.py").write_text("STEP = 2")
    if "package" in file:
        path.with_name("__init__.py").touch()
    assert records("run", target, "-i", '{"point": {"x": 1}}', "--thread", "t")[-1]["state"] == {"point": {"x": 3}}


@pytest.mark.parametrize(
    ("target", "source", "message"),
    [
        ("gone.py:app", "", "There is no file 'gone.py'"),
        ("gone.too:app", "", "There is no module 'gone.too'"),
        ("flows.py:oder", "", "has no 'oder'. It has: order, "),
        ("flows.py", "", "Say which graph"),
        ("flows.py:loop", "", "loop.compile()"),
        ("flows.py:HOSTILE", "", "not a compiled graph"),
        ("bad:app", "import gone", 'bad.py", line 1, in <module>'),
        ("bad.py:app", "def f(:", "SyntaxError"),
        ("bad.py:app", "raise SystemExit(0)", "__main__"),
    ],
)
def test_a_bad_target_is_explained(target, source, message):
    Path("bad.py").write_text(source)
    refused = cli("run", target, code=2)
    assert message in refused.stderr and "_cli" not in refused.stderr and "importlib" not in refused.stderr
