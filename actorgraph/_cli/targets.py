"""From `FILE.py:app` or `module:app` to a compiled graph."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import actorgraph as ag
from actorgraph._cli.problems import Problem

_FORMS = "Name a graph as FILE.py:app or module:app."


def load_app(target: str) -> ag.App[Any]:
    """Import the target. With no `:name`, it is the one called `app`, or the only one there is."""
    place, colon, name = target.rpartition(":")
    if not colon or os.path.isfile(target) or "/" in name or "\\" in name:
        place, name = target, ""
    module = _import(place)
    apps = {key: value for key, value in vars(module).items() if isinstance(value, ag.App)}
    offer = f"It has: {', '.join(apps)}." if apps else "It has no compiled graph: add `app = graph.compile()`."
    if not name and len(apps) != 1 and "app" not in apps:
        raise Problem(f"Say which graph of {place} to use, as {place}:NAME. {offer}")
    name = name or ("app" if "app" in apps else next(iter(apps)))
    found: Any = module
    for step in name.split("."):
        if not hasattr(found, step):
            raise Problem(f"{place} has no {name!r}. {offer}")
        found = getattr(found, step)
    if isinstance(found, ag.Graph):
        raise Problem(f"{name!r} in {place} is a Graph. Name what `{name}.compile()` returns. {offer}")
    if not isinstance(found, ag.App):
        raise Problem(f"{name!r} in {place} is of type {type(found).__name__}, not a compiled graph. {offer}")
    return found


def load_apps(targets: Iterable[str]) -> dict[str, ag.App[Any]]:
    """The targets by their compiled names, which must differ."""
    apps: dict[str, ag.App[Any]] = {}
    for target in targets:
        app = load_app(target)
        if apps.setdefault(app.name, app) is not app:
            raise Problem(f"Two graphs are called {app.name!r}. Give {target} another name, with compile(name=...).")
    return apps


def _import(place: str) -> ModuleType:
    is_name = all(part.replace("-", "_").isidentifier() for part in place.split("."))
    is_file = place.endswith(".py") or not is_name
    # As with `python FILE.py`, no __pycache__ appears beside the user's file.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return _import_file(place) if is_file else _import_module(place)
    except Problem:
        raise
    except SystemExit as error:
        remedy = 'Put what it does as a script under `if __name__ == "__main__":`.'
        raise Problem(f"{place} exited while it was being imported. {remedy}", cause=error) from None
    except Exception as error:
        raise Problem(f"Cannot import {place}: {type(error).__name__}: {error}", cause=error) from None
    finally:
        sys.dont_write_bytecode = writes_none


def _import_module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Problem(f"There is no module {name!r}, installed or in the current folder. {_FORMS}") from None


def _import_file(place: str) -> ModuleType:
    path = Path(os.path.realpath(os.path.expanduser(place)))
    if not place or not path.is_file():
        raise Problem(f"{place!r} is a folder. {_FORMS}" if place and path.is_dir() else _missing(place))
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and module.__dict__.get("__file__") == str(path):
            return module
    _search_first(path.parent)
    if dotted := _name_in_package(path):
        return importlib.import_module(dotted)
    # Under its own name, a sibling that imports it gets this very module.
    name = path.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    # Dataclasses and string annotations look their module up while it runs.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _missing(place: str) -> str:
    near = f" Did you mean {place}.py?" if os.path.isfile(f"{place}.py") else ""
    return f"There is no file {place!r}.{near} {_FORMS}"


def _name_in_package(path: Path) -> str | None:
    """The dotted name of a file inside a package, whose root is made importable so that relative imports work."""
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    if root == path.parent or path.suffix != ".py" or not path.stem.isidentifier():
        return None
    _search_first(root)
    spec = importlib.util.find_spec(parts[0])
    return ".".join(parts) if spec and spec.origin == str(root / parts[0] / "__init__.py") else None


def _search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
