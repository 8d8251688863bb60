"""docs/api.md pins the public names and signatures. `python -m tests.test_api` writes it anew."""

import ast
import importlib
import inspect
import pkgutil
import subprocess
import sys
import types
import typing
from collections.abc import Awaitable, Callable
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import attrs
import pytest

import actorgraph as ag

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = ["", ".middleware", ".testing", ".stores", ".agents", ".aio", ".langchain", ".server", ".distributed"]
HEAD = """# API reference

Every public name, with its types and the first paragraph of its docstring; `help()` has the rest. What is not here is
private. This page is generated from the code.

- `S` is the type of the graph's state, and a `Migration` is a step for `@ag.state(migrations=…)`.
- `…` is a default that the manual gives.
- `await` and `async with` show how a call is made. The type after `as` is what the block gets.
- A class with no parameters shown is one that you are given, or subclass.
"""
# Any other class is handed to users, or subclassed by them, so its constructor is not public.
BUILT_BY_USERS = {"Command", "Every", "Graph", "Resume", "Retry", "Send", "ThreadBusy", "Head", "Lease"}
BUILT_BY_USERS |= {"AuditLog", "Metrics", "OpenTelemetry", "UpdateSizeLimit", "AnthropicModel", "OpenAIModel"}
BUILT_BY_USERS |= {"OpenAIResponsesModel", "Quorum"}
# These cannot be imported, though what they hold is public.
UNNAMED = [
    "_actors.context.BlockingContext",
    "_values.diff.Difference",
    "_journal.turns.ErrorRecord",
    "distributed._events.Events",
    "_threads.turns.FailedAttempt",
    "_threads.follower.Follower",
    "_journal.turns.Frame",
    "middleware._NodeMetrics",
    "_actors.report.Statistics",
    "_threads.subgraphs.SubgraphSnapshot",
    "_threads.turns.TurnRecord",
    "_actors.report.TurnReport",
    "testing._explore.Variant",
    "_core.entries.Wait",
]
# Private classes in annotations, and what they are to a user.
SHOWN_AS = {
    "CompiledGraph": "App",
    "Defaults": "Mapping[str, Any]",
    "Migration": "Migration",
    "Reducer": "Callable[[Any, Any], Any]",
    "RunHost": "Host | Client",
    "Stream": "Stream",  # those of `aio`
    "Subscription": "Subscription",
}
STANDARD = {"builtins", "collections", "contextlib", "datetime", "typing"}
WIDTH = 100
MARKERS = {
    "START": "Where a run begins, as the source of edges.",
    "END": "Where a branch ends, as a target.",
    "DELETE": "In an update, removes a key or puts a field back to its default.",
}


@cache
def exports():
    """The public names of each module."""
    modules = [importlib.import_module("actorgraph" + suffix) for suffix in MODULES]
    return {module.__name__: {name: getattr(module, name) for name in module.__all__} for module in modules}


@cache
def unnamed():
    classes = [pkgutil.resolve_name(f"actorgraph.{place}") for place in UNNAMED]
    return {cls.__name__.lstrip("_"): cls for cls in classes}


@cache
def listed_classes():
    groups = (*exports().values(), unnamed())
    return {thing: name for names in groups for name, thing in names.items() if inspect.isclass(thing)}


def class_name(cls):
    package = cls.__module__.partition(".")[0]
    if package != "actorgraph":
        return cls.__name__ if package in STANDARD else f"{package}.{cls.__name__}"
    name = listed_classes().get(cls) or SHOWN_AS.get(cls.__name__)
    assert name, f"{cls} is private but in a public signature. Export it, or add it to UNNAMED or SHOWN_AS."
    return name


def spelled(hint):
    """A type with its aliases written out. `repr` would name private modules, and differs between Pythons."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, (str, typing.ForwardRef)):
        return getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, (list, tuple)):
        return f"[{', '.join(map(spelled, hint))}]"
    if isinstance(hint, (typing.ParamSpecArgs, typing.ParamSpecKwargs)):
        return repr(hint)
    if isinstance(hint, (typing.TypeVar, typing.ParamSpec)):
        return hint.__name__.removesuffix("_co")
    if origin in (typing.Union, types.UnionType):
        members = sorted(dict.fromkeys(map(spelled, args)), key="None".__eq__)
        return " | ".join(members).replace('"] | Literal["', '", "')
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(literal, args))}]"
    if origin is not None:
        return class_name(origin) + (spelled(args) if args else "")
    return {None: "None", type(None): "None", ...: "...", typing.Self: "Self"}.get(hint) or class_name(hint)


def literal(value):
    if isinstance(value, str):
        return f'"{value}"'
    return repr(value) if value == () or isinstance(value, (int, float, type(None))) else "…"


def summary(thing):
    return " ".join(inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0].split())


def parameters(function):
    """Each as it is written in a signature, with `**options` spelled out."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self" and p.name[0] != "_"]
    has_star = False
    for parameter, following in pairwise([*found, None]):
        kind, hint = parameter.kind, parameter.annotation
        is_options = typing.get_origin(hint) is typing.Unpack
        if (kind is parameter.KEYWORD_ONLY or is_options) and not has_star:
            yield "*"
        has_star |= kind >= parameter.VAR_POSITIONAL
        if is_options:
            options = typing.get_type_hints(typing.get_args(hint)[0])
            yield from (f"{name}: {spelled(option)} = …" for name, option in options.items())
            continue
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(kind, "")
        default = "" if parameter.default is parameter.empty else f" = {literal(parameter.default)}"
        yield f"{stars}{parameter.name}: {spelled(hint)}{default}"
        if kind is parameter.POSITIONAL_ONLY and (following is None or following.kind is not kind):
            yield "/"


def manner(function):
    """What stands before a call, and what after."""
    returns = inspect.signature(function).return_annotation
    kind = typing.get_origin(returns) or returns
    if inspect.iscoroutinefunction(function):
        return "await ", f" -> {spelled(returns)}"
    if kind is Awaitable:
        return "await ", f" -> {spelled(typing.get_args(returns)[0])}"
    if inspect.isasyncgenfunction(inspect.unwrap(function)) or kind is typing.get_origin(typing.AsyncContextManager):
        return "async with ", f" as {spelled(typing.get_args(returns)[0])}".removesuffix(" as None")
    if hasattr(kind, "__aenter__") and kind is not typing.Any:
        return "async with ", f" as {spelled(returns)}"
    return "", f" -> {spelled(returns)}"


def call(name, function):
    """On one line if that is short, or else with the parameters on a line of their own, or on a line each."""
    is_class = inspect.isclass(function)
    before, after = ("", "") if is_class else manner(function)
    found = list(parameters(function.__init__ if is_class else function))
    inside = ", ".join(found)
    if len(f"{before}{name}({inside}){after}") > WIDTH:
        lines = [inside] if len(inside) < WIDTH - 4 else [f"{parameter}," for parameter in found]
        inside = "".join(f"\n    {line}" for line in lines) + "\n"
    return f"{before}{name}({inside}){after}"


def attributes(cls):
    """The types of the public ones that this class declares or assigns, in order."""
    if attrs.has(cls):
        return {field.name: field.type for field in attrs.fields(cls) if not field.inherited and field.name[0] != "_"}
    found = {}
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
        for target in (part for whole in targets for part in getattr(whole, "elts", [whole])):
            owner, _, name = ast.unparse(target).rpartition(".")
            if owner != "self" or not name.isidentifier() or name[0] == "_" or name in found:
                continue
            if isinstance(node, ast.AnnAssign):
                found[name] = eval(ast.unparse(node.annotation), vars(inspect.getmodule(cls)))
            else:
                assert name in cls.__init__.__annotations__, f"Annotate self.{name} in {cls}."
                found[name] = cls.__init__.__annotations__[name]
    return found


def class_entries(name, cls):
    """The class, and then each of its own members."""
    bases = [base for base in cls.__mro__[1:] if base in listed_classes() or base.__module__ == "collections.abc"]
    owners = [base for base in cls.__mro__ if base.__module__.startswith("actorgraph")]
    owners = [owner for owner in owners if not any(owner in base.__mro__ for base in bases)]
    parents = [base for base in bases if base in listed_classes()]
    inherited = {key for base in parents for key in attributes(base)}
    own = {key: hint for owner in owners for key, hint in attributes(owner).items() if key not in inherited}
    generic = [base for base in vars(cls).get("__orig_bases__", ()) if base.__module__ == "collections.abc"]
    notes = [summary(cls), *[f"Extends `{spelled(base)}`." for base in (*parents, *generic)[:1]]]
    yield call(name, cls) if name in BUILT_BY_USERS else name, " ".join(notes)
    if not (name in BUILT_BY_USERS and attrs.has(cls)):
        yield from ((f"{name}.{key}: {spelled(hint)}", None) for key, hint in own.items())
    members = {key: value for owner in reversed(owners) for key, value in vars(owner).items() if key[0] != "_"}
    for key, member in members.items():
        if any(hasattr(base, key) for base in bases):
            continue
        if inspect.isfunction(member):
            yield call(f"{name}.{key}", member), summary(member)
        elif isinstance(member, (property, cached_property)):
            getter = member.fget if isinstance(member, property) else member.func
            yield f"{name}.{key}: {spelled(getter.__annotations__['return'])}", summary(member)


def reducer_summary(name, reducer):
    """The string that follows its assignment in the source."""
    pairs = pairwise(ast.parse(inspect.getsource(inspect.getmodule(type(reducer)))).body)
    (text,) = (text for line, text in pairs if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == name)
    return text.value.value


def groups(names):
    """A module's entries under their headings. An entry is a signature, and what it is: None for an attribute."""
    found = {"Functions": [], "Reducers": [], "Markers": []}
    errors = []
    for name, thing in names.items():
        if inspect.isclass(thing) and issubclass(thing, Exception):
            errors += class_entries(name, thing)
        elif inspect.isclass(thing):
            found[f"`{name}`"] = list(class_entries(name, thing))
        elif inspect.isfunction(thing):
            found["Functions"].append((call(name, thing), summary(thing)))
        elif callable(thing):
            found["Reducers"].append((name, reducer_summary(name, thing)))
        else:
            found["Markers"].append((name, MARKERS[name]))
    return {title: entries for title, entries in {**found, "Errors": errors}.items() if entries}


def sections():
    for module, names in exports().items():
        yield f"`{module}`", groups(names)
    yield "Types that you are given but cannot import", groups(unnamed())


def markdown(title, entries):
    lines = [f"### {title}\n"]
    if title[0] == "`":
        (signature, text), *entries = entries
        lines += [f"```py\n{signature}\n```\n"] * signature.endswith(")") + [f"{text}\n"]
    for signature, text in entries:
        if "\n" in signature:
            lines += [f"- {line}" if not i else f"  {line}" for i, line in enumerate(["```py", *signature.split("\n")])]
            lines += ["  ```", f"  {text}"]
        else:
            lines.append(f"- `{signature}`" + (f"\\\n  {text}" if text else ""))
    return "\n".join(lines).rstrip() + "\n"


def reference():
    parts = [HEAD]
    for title, found in sections():
        parts += [f"## {title}\n", *(markdown(*group) for group in found.items())]
    return "\n".join(parts)


def test_the_public_api_is_as_the_reference_says():
    assert reference().splitlines() == PAGE.read_text(encoding="utf-8").splitlines()


def test_every_entry_of_the_reference_says_something():
    entries = [entry for _, found in sections() for group in found.values() for entry in group]
    assert [name for name, text in entries if text is not None and text[:1] in ("", " ")] == []


def test_a_type_is_spelled_with_public_names_only():
    assert (
        spelled(None | Callable[[ag.Result[int]], typing.Literal["a"]])
        == 'Callable[[Result[int]], Literal["a"]] | None'
    )
    with pytest.raises(AssertionError, match="is private"):
        spelled(list[pkgutil.resolve_name("actorgraph._core.ledger.Ledger")])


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
