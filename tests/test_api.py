"""docs/api.md pins the public names and signatures. `python -m tests.test_api` writes it anew."""

import ast
import importlib
import inspect
import pkgutil
import subprocess
import sys
import typing
from collections.abc import Awaitable
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import attrs

import actorgraph as ag

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = ["", ".middleware", ".testing", ".stores", ".agents", ".aio", ".langchain", ".server", ".distributed"]
HEAD = """# API reference

Every public name, with the first paragraph of its docstring; `help()` has the rest, and the source has the types. What
is not here is private. A class with no parameters shown is one that you are given, or subclass. `…` is a default that
the manual gives. This page is generated from the code.
"""
# Any other class is handed to users, or subclassed by them, so its constructor is not public.
BUILT_BY_USERS = {"Command", "Every", "Graph", "Resume", "Retry", "Send", "ThreadBusy", "Head", "Lease"}
BUILT_BY_USERS |= {"AuditLog", "Metrics", "OpenTelemetry", "UpdateSizeLimit", "AnthropicModel", "OpenAIModel"}
BUILT_BY_USERS |= {"OpenAIResponsesModel", "Quorum"}
# These have no public name, though what they hold is public.
UNNAMED = {
    "Diff[i]": "_values.diff.Difference",
    "Report.turns[i]": "_actors.report.TurnReport",
    "Run.statistics()": "_actors.report.Statistics",
    "StoredThread.follow()": "_threads.follower.Follower",
    "Snapshot.waits[i]": "_core.entries.Wait",
    "StoredThread.turns()[i]": "_threads.turns.TurnRecord",
    "StoredThread.turns()[i].failures[j]": "_threads.turns.FailedAttempt",
    "StoredThread.turns()[i].error": "_journal.turns.ErrorRecord",
    "StoredThread.turns()[i].error.frames[j]": "_journal.turns.Frame",
    "Snapshot.subgraphs[i]": "_threads.subgraphs.SubgraphSnapshot",
    "Context.sync": "_actors.context.BlockingContext",
    "Metrics.nodes[name]": "middleware._NodeMetrics",
    "Exploration.fields[name][i]": "testing._explore.Variant",
    "Client.events()": "distributed._events.Events",
}
MARKERS = {
    "START": "Where a run begins, as the source of edges.",
    "END": "Where a branch ends, as a target.",
    "DELETE": "In an update, removes a key or puts a field back to its default.",
}


class Spelled(str):
    __repr__ = str.__str__


def summary(thing):
    text = inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0]
    return " ".join(text.split()).replace("|", "\\|")


def parameters(function):
    """Without annotations, which each Python prints in its own way, and with `**options` spelled out."""
    for parameter in inspect.signature(function).parameters.values():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (options,) = typing.get_args(parameter.annotation)
            for name in options.__annotations__:
                yield inspect.Parameter(name, parameter.KEYWORD_ONLY, default=Spelled("…"))
        elif parameter.name != "self" and not parameter.name.startswith("_"):
            default = parameter.default
            if not (default is parameter.empty or default == () or isinstance(default, (int, float, str, type(None)))):
                default = Spelled("…")
            yield parameter.replace(annotation=parameter.empty, default=default)


def call(name, function):
    returns = getattr(function, "__annotations__", {}).get("return")
    kind = typing.get_origin(returns) or returns
    if inspect.iscoroutinefunction(function) or kind is Awaitable:
        name = f"await {name}"
    elif inspect.isasyncgenfunction(inspect.unwrap(function)) or hasattr(kind, "__aenter__"):
        name = f"async with {name}"
    return f"`{name}{inspect.Signature(list(parameters(function)))}`"


def attributes(cls):
    """The public ones that this class declares or assigns, in order."""
    tree = ast.parse(inspect.getsource(cls))
    stored = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    names = [field.name for field in attrs.fields(cls) if not field.inherited] if attrs.has(cls) else []
    names += [node.attr for node in stored if ast.unparse(node.value) == "self"]
    return [name for name in dict.fromkeys(names) if name[0] != "_"]


def class_rows(name, cls, exported):
    bases = [base for base in cls.__mro__[1:] if base in exported or base.__module__ == "collections.abc"]
    owners = [base for base in cls.__mro__ if base.__module__.startswith("actorgraph")]
    owners = [owner for owner in owners if not any(owner in base.__mro__ for base in bases)]
    inherited = {key for base in bases if base in exported for key in attributes(base)}
    own = [key for owner in owners for key in attributes(owner) if key not in inherited]
    notes = [summary(cls), *[f"Extends `{base.__name__}`." for base in bases if base in exported][:1]]
    if own and not (name in BUILT_BY_USERS and attrs.has(cls)):
        notes.append(f"Attributes: `{'`, `'.join(own)}`.")
    yield call(name, cls) if name in BUILT_BY_USERS else f"`{name}`", " ".join(notes)
    members = {key: value for owner in reversed(owners) for key, value in vars(owner).items() if key[0] != "_"}
    for key, member in members.items():
        if any(hasattr(base, key) for base in bases):
            continue
        if inspect.isfunction(member):
            yield call(f"{name}.{key}", member), summary(member)
        elif isinstance(member, (property, cached_property)):
            yield f"`{name}.{key}`", summary(member)


def reducer_summary(name, reducer):
    """The string that follows its assignment in the source."""
    pairs = pairwise(ast.parse(inspect.getsource(inspect.getmodule(type(reducer)))).body)
    (text,) = (text for line, text in pairs if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == name)
    return f"A reducer. {text.value.value}"


def rows(names):
    exported = [thing for thing in (*names.values(), *(getattr(ag, name) for name in ag.__all__)) if callable(thing)]
    for name, thing in names.items():
        if inspect.isclass(thing):
            yield from class_rows(name, thing, exported)
        elif inspect.isfunction(thing):
            yield call(name, thing), summary(thing)
        else:
            yield f"`{name}`", reducer_summary(name, thing) if callable(thing) else MARKERS[name]


def sections():
    for suffix in MODULES:
        module = importlib.import_module("actorgraph" + suffix)
        yield f"`{module.__name__}`", list(rows({name: getattr(module, name) for name in module.__all__}))
    unnamed = {name: pkgutil.resolve_name(f"actorgraph.{place}") for name, place in UNNAMED.items()}
    yield "Values with no public class", list(rows(unnamed))


def reference():
    lines = [HEAD]
    for title, found in sections():
        lines += [f"## {title}\n", "| name | what it is |", "|---|---|"]
        lines += [f"| {name} | {text} |" for name, text in found] + [""]
    return "\n".join(lines)


def test_the_public_api_is_as_the_reference_says():
    assert reference().splitlines() == PAGE.read_text(encoding="utf-8").splitlines()


def test_every_row_of_the_reference_says_something():
    assert [name for _, found in sections() for name, text in found if not text or text[0] == " "] == []


def test_no_public_module_is_missing_from_the_reference():
    found = {path.stem for path in Path(ag.__file__).parent.iterdir() if path.name[0] != "_" and path.stem != "py"}
    assert found == {suffix[1:] for suffix in MODULES[1:]}


def test_importing_the_package_loads_no_extra_and_no_storage():
    code = "import sys, trio; before = set(sys.modules); import actorgraph; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    outside = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert outside <= {"actorgraph", "rpds", "typing_extensions"}
    assert not {"sqlite3", "asyncio", "actorgraph.stores", "actorgraph._codec", "actorgraph._journal"} & set(loaded)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
