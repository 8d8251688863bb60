"""docs/api.md pins the public names and signatures. `python -m tests.test_api` writes it anew."""

import importlib
import inspect
import subprocess
import sys
import typing
from functools import cached_property
from pathlib import Path

import attrs

import actorgraph as ag

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = ["", ".middleware", ".testing", ".stores", ".agents", ".aio", ".server", ".distributed"]
HEAD = """# API reference

Every public name, with the first paragraph of its docstring; `help()` has the rest, and the source has the types.
A class with no parameters shown is one that you are given, or subclass. This page is generated from the code.
"""
# Users are handed these records and do not build them, so their constructors are not public.
BUILT_BY_USERS = {"Command", "Every", "Resume", "Retry", "Send", "Head", "Lease", "Tool", "ToolCall", "Reply"}
HANDED_OUT = {"App", "Context", "Diff", "Host", "HostedRun", "Keeper", "Report", "Run", "Store", "StoredThread"}
HANDED_OUT |= {"Stream", "Subscription", "Thread", "Update", "Client", "RemoteRun", "Server", "Exploration"}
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
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    return f"`{prefix}{name}{inspect.Signature(list(parameters(function)))}`"


def class_rows(name, cls):
    ours = [base for base in cls.__mro__[1:] if base.__module__.startswith("actorgraph")]
    public = [base for base in ours if base.__name__ in ag.__all__]
    record = attrs.has(cls) and name not in BUILT_BY_USERS
    shown = not (record or name in HANDED_OUT or issubclass(cls, BaseException) or getattr(cls, "_is_protocol", False))
    title = call(name, cls) if shown and cls.__init__ is not object.__init__ else f"`{name}`"
    inherited = {field.name for base in public if attrs.has(base) for field in attrs.fields(base)}
    fields = [f.name for f in attrs.fields(cls) if f.name[0] != "_" and f.name not in inherited] if record else []
    notes = [summary(cls), f"Extends `{public[0].__name__}`." if public else ""]
    yield title, " ".join([*notes, f"Fields: `{'`, `'.join(fields)}`." if fields else ""]).strip()
    owners = [cls, *(base for base in ours if not any(issubclass(other, base) for other in public))]
    members = {key: value for owner in reversed(owners) for key, value in vars(owner).items() if key[0] != "_"}
    for key, member in members.items():
        if any(hasattr(base, key) for base in public):
            continue
        if inspect.isfunction(member):
            yield call(f"{name}.{key}", member), summary(member)
        elif isinstance(member, (property, cached_property)):
            yield f"`{name}.{key}`", summary(member)


def rows(names):
    for name, thing in names.items():
        if inspect.isclass(thing):
            yield from class_rows(name, thing)
        elif inspect.isfunction(thing):
            yield call(name, thing), summary(thing)
        elif typing.get_origin(thing) is typing.Literal:
            yield f"`{name}`", f"One of `{'`, `'.join(typing.get_args(thing))}`."
        else:
            yield f"`{name}`", "A [reducer](state.md#reducers)." if callable(thing) else MARKERS[name]


def reference():
    lines = [HEAD]
    for suffix in MODULES:
        module = importlib.import_module("actorgraph" + suffix)
        names = {name: getattr(module, name) for name in module.__all__}
        lines += [f"## `{module.__name__}`\n", "| name | what it is |", "|---|---|"]
        lines += [f"| {name} | {' '.join(text.split())} |" for name, text in rows(names)] + [""]
    return "\n".join(lines)


def test_the_public_api_is_as_the_reference_says():
    assert reference().splitlines() == PAGE.read_text(encoding="utf-8").splitlines()


def test_no_public_module_is_missing_from_the_reference():
    found = {path.stem for path in Path(ag.__file__).parent.iterdir() if path.name[0] != "_" and path.stem != "py"}
    assert found == {suffix[1:] for suffix in MODULES[1:]}


def test_importing_the_package_loads_no_extra_and_no_storage():
    code = "import sys, trio; before = set(sys.modules); import actorgraph; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    outside = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert outside <= {"actorgraph", "rpds", "typing_extensions"}
    assert not {"sqlite3", "asyncio", "actorgraph.stores", "actorgraph._journal"} & set(loaded)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
