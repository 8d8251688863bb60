"""Review the Python files under a path: python examples/code_review.py [PATH]

find ─► one turn for each file and analysis, all in parallel ─► rank
"""

import argparse
import ast
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import trio

import actorgraph as ag

MAX_COMPLEXITY = 10
TOP = 10
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case, ast.comprehension)
PARSING = threading.Lock()  # warning filters are global, and some releases of Python cannot parse in two threads


@ag.state
class Review:
    path: str = ag.field()
    # The graph works out the rest, so a server takes none of it as input.
    files: Sequence[str] = ag.field(default=(), input=False)
    findings: Sequence[Mapping[str, Any]] = ag.field(reducer=ag.gather, input=False)  # in file order at any timing
    unread: Sequence[str] = ag.field(reducer=ag.gather, input=False)
    metrics: Mapping[str, Mapping[str, Any]] = ag.field(reducer=ag.deep_merge, input=False)  # by file, then by measure
    lines: int = ag.field(reducer=ag.add, input=False)
    summary: str = ag.field(default="", input=False)


def find(state: Review) -> ag.Update[Review]:
    """List the files, leaving out hidden folders and virtual environments. A `def` node runs in a thread."""
    root = Path(state.path)
    if not root.is_dir():
        root.stat()  # a missing path fails the run
        return new_review([root.name], unread=[])
    files: list[str] = []
    errors: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=errors.append):
        folders[:] = [name for name in folders if not is_skipped(Path(folder, name))]
        files += [Path(folder, name).relative_to(root).as_posix() for name in names if name.endswith(".py")]
    unread = [f"{os.path.relpath(error.filename, root)}: {error.strerror}" for error in errors]
    return new_review(sorted(files), sorted(unread))


def new_review(files: list[str], unread: list[str]) -> ag.Update[Review]:
    """A thread keeps its state between runs, so replace the totals of an earlier review instead of adding to them."""
    totals = {"findings": [], "unread": unread, "metrics": {}, "lines": 0}
    return ag.update(Review, files=files, summary="", **{name: ag.overwrite(value) for name, value in totals.items()})


def is_skipped(folder: Path) -> bool:
    return folder.name.startswith(".") or any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def read(state: Review, ctx: ag.Context[None, str]) -> ag.Command:
    """Parse one file, and send an outline of it to each analysis."""
    root, file = Path(state.path), ctx.input
    path = root / file if root.is_dir() else root
    try:
        if path.exists() and not path.is_file():
            raise ValueError("not a regular file")
        source = path.read_bytes()  # given bytes, the parser honours a BOM and a coding line
        with PARSING, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "strerror", None) or getattr(error, "msg", None) or str(error) or "nested too deeply"
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        return ag.Command(update={"unread": [f"{file}{line}: {reason}"]}, goto="rank")
    outline = {"file": file, "definitions": list(definitions(tree)), "imports": sorted(set(imported(tree)))}
    return ag.Command(update={"lines": len(source.splitlines())}, goto=[ag.Send(name, outline) for name in ANALYSES])


def definitions(tree: ast.Module) -> Iterator[dict[str, Any]]:
    pending: list[tuple[ast.AST, str, bool]] = [(tree, "", True)]
    while pending:
        node, prefix, public = pending.pop()
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            name, public = prefix + node.name, public and not node.name.startswith("_")
            paths = 1 + sum(map(decisions, node.body)) if isinstance(node, FUNCTIONS) else 0
            yield {"name": name, "line": node.lineno, "paths": paths, "bare": public and not ast.get_docstring(node)}
            prefix, public = f"{name}.", public and isinstance(node, ast.ClassDef)
        pending += [(child, prefix, public) for child in ast.iter_child_nodes(node)][::-1]


def decisions(statement: ast.AST) -> int:
    """Count branches and boolean operators. A nested function is counted on its own."""
    count, pending = 0, [statement]
    while pending:
        if not isinstance(node := pending.pop(), FUNCTIONS):
            count += len(node.values) - 1 if isinstance(node, ast.BoolOp) else isinstance(node, BRANCHES)
            pending += ast.iter_child_nodes(node)
    return count


def imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


async def complexity(state: Review, ctx: ag.Context) -> ag.Update[Review]:
    file, found = ctx.input["file"], ctx.input["definitions"]
    findings = [
        finding(file, d, f"has complexity {d['paths']}", d["paths"] - MAX_COMPLEXITY)
        for d in found
        if d["paths"] > MAX_COMPLEXITY
    ]
    worst = max((d["paths"] for d in found), default=0)
    return ag.update(Review, findings=findings, metrics={file: {"complexity": worst}})


async def docstrings(state: Review, ctx: ag.Context) -> ag.Update[Review]:
    file = ctx.input["file"]
    findings = [finding(file, d, "has no docstring", 1) for d in ctx.input["definitions"] if d["bare"]]
    return ag.update(Review, findings=findings, metrics={file: {"undocumented": len(findings)}})


async def imports(state: Review, ctx: ag.Context) -> ag.Update[Review]:
    return ag.update(Review, metrics={ctx.input["file"]: {"imports": ctx.input["imports"]}})


def finding(file: str, definition: Mapping[str, Any], problem: str, points: int) -> dict[str, Any]:
    return {"file": file, "line": definition["line"], "text": f"{definition['name']} {problem}", "points": points}


async def rank(state: Review) -> ag.Command:
    """Runs once, when no other turn could still lead here. The join needs no declaration."""
    points: Counter[str] = Counter()
    for found in state.findings:
        points[found["file"]] += found["points"]
    modules = Counter(name for metrics in state.metrics.values() for name in metrics["imports"])
    worst = sorted(state.findings, key=lambda found: -found["points"])[:TOP]
    row = "{points:4}  {file} (highest complexity {complexity}, {undocumented} without a docstring)"
    sections = {
        "Files, by points": [row.format(points=n, file=file, **state.metrics[file]) for file, n in top(points)],
        "Worst findings": ["{points:4}  {file}:{line}: {text}".format(**found) for found in worst],
        "Most imported": [f"{n:4}  {name}" for name, n in top(modules)],
        "Could not be read": [f"      {problem}" for problem in state.unread],
    }
    totals = f"Files reviewed: {len(state.metrics)}. Lines: {state.lines:,}. Findings: {len(state.findings):,}."
    text = [totals if state.files else f"There are no Python files under {state.path}."]
    for title, rows in sections.items():
        text += ["", title, *rows] if rows else []
    summary = "\n".join(map(printable, text))
    return ag.Command(update=ag.update(Review, summary=summary), value=summary)


def top(counts: Counter[str]) -> list[tuple[str, int]]:
    """The highest counts. Ties go by name, so that the order of commits does not show."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:TOP]


def printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


ANALYSES = {"complexity": complexity, "docstrings": docstrings, "imports": imports}

graph = ag.Graph(Review, isolation="branch")
graph.add_node("find", find)
graph.add_node("read", read, concurrency=8, destinations=[*ANALYSES, "rank"])
for name, analysis in ANALYSES.items():
    graph.add_node(name, analysis)
graph.add_node("rank", rank)
graph.add_edge(ag.START, "find")
graph.add_conditional_edges("find", lambda s: [ag.Send("read", file) for file in s.files], ["read"], otherwise="rank")
graph.add_edge(list(ANALYSES), "rank")
app = graph.compile(name="code_review")


async def main(path: str) -> None:
    async with app.stream({"path": path}) as changes:
        async for change in changes:
            print(f"[{change.seq:4}] {change.node:10} {str(change.diff)[:100]}", flush=True)
    print(f"\n{changes.result.state.summary}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rank Python files by complexity and missing docstrings.")
    parser.add_argument("path", nargs="?", default=".", help="a folder or one file (default: the current folder)")
    try:
        trio.run(main, parser.parse_args().path)
    except ag.RunError as error:
        sys.exit(f"Cannot review that path: {error.__cause__ or error}")
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
