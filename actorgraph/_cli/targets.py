"""From `FILE.py:app` or `module:app` to a compiled graph."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import actorgraph as ag
from actorgraph._cli.errors import CommandError

_FORMS = "Name a graph as FILE.py:app or module:app."


def load_app(target: str) -> ag.App[Any]:
    """Import the target. With no `:name`, it is the one called `app`, or the only one there is."""
    source, colon, name = target.rpartition(":")
    if not colon or os.path.isfile(target) or "/" in name or "\\" in name:
        source, name = target, ""
    module = _import(source)
    apps = {key: value for key, value in vars(module).items() if isinstance(value, ag.App)}
    offer = f"It has: {', '.join(apps)}." if apps else "It has no compiled graph: add `app = graph.compile()`."
    if not name and len(apps) != 1 and "app" not in apps:
        raise CommandError(f"Say which graph of {source} to use, as {source}:NAME. {offer}")
    name = name or ("app" if "app" in apps else next(iter(apps)))
    found: Any = module
    for step in name.split("."):
        if not hasattr(found, step):
            raise CommandError(f"{source} has no {name!r}. {offer}")
        found = getattr(found, step)
    if isinstance(found, ag.Graph):
        raise CommandError(f"{name!r} in {source} is a Graph. Name what `{name}.compile()` returns. {offer}")
    if not isinstance(found, ag.App):
        raise CommandError(f"{name!r} in {source} is of type {type(found).__name__}, not a compiled graph. {offer}")
    return found


def load_apps(targets: Iterable[str]) -> dict[str, ag.App[Any]]:
    """The targets by their compiled names, which must differ."""
    apps: dict[str, ag.App[Any]] = {}
    for target in targets:
        app = load_app(target)
        if apps.setdefault(app.name, app) is not app:
            raise CommandError(
                f"Two graphs are called {app.name!r}. Give {target} another name, with compile(name=...)."
            )
    return apps


def load_function(target: str) -> Callable[..., Any]:
    """Import `FILE.py:name` or `module:name`."""
    source, _, name = target.rpartition(":")
    if not (source and name.isidentifier()):
        raise CommandError(f"{target!r} names no function. Give FILE.py:NAME or module:NAME.")
    found: Callable[..., Any] | None = getattr(_import(source), name, None)
    if not callable(found):
        raise CommandError(f"{source} has no function {name!r}.")
    return found


def _import(source: str) -> ModuleType:
    is_name = all(part.replace("-", "_").isidentifier() for part in source.split("."))
    is_file = source.endswith(".py") or not is_name
    # As with `python FILE.py`, no __pycache__ appears beside the user's file.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return _import_file(source) if is_file else _import_module(source)
    except CommandError:
        raise
    except SystemExit as error:
        remedy = 'Put what it does as a script under `if __name__ == "__main__":`.'
        raise CommandError(f"{source} exited while it was being imported. {remedy}", cause=error) from None
    except Exception as error:
        raise CommandError(f"Cannot import {source}: {type(error).__name__}: {error}", cause=error) from None
    finally:
        sys.dont_write_bytecode = writes_none


def _import_module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise CommandError(f"There is no module {name!r}, installed or in the current folder. {_FORMS}") from None


def _import_file(source: str) -> ModuleType:
    path = Path(os.path.realpath(os.path.expanduser(source)))
    if not source or not path.is_file():
        raise CommandError(f"{source!r} is a folder. {_FORMS}" if source and path.is_dir() else _missing(source))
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


def _missing(source: str) -> str:
    near = f" Did you mean {source}.py?" if os.path.isfile(f"{source}.py") else ""
    return f"There is no file {source!r}.{near} {_FORMS}"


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
