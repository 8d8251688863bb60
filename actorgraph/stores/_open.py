"""From a URL to an open backend. No message here repeats a URL, since it may hold a password."""

import importlib
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote

from actorgraph._errors import StoreError
from actorgraph.stores import _rules
from actorgraph.stores._backend import Backend
from actorgraph.stores._driver import Setup
from actorgraph.stores._memory import MemoryBackend
from actorgraph.stores._threaded import ThreadedBackend, open_threaded, run_blocking

_FORMS = (
    "Use memory://, file:///folder, sqlite:///relative.db, sqlite:////absolute.db, redis://host:port/0 or "
    "postgresql://user@host:port/database."
)
# For each scheme, the name of both our module and its extra.
_SERVERS = {"redis": "redis", "rediss": "redis", "postgres": "postgres", "postgresql": "postgres"}
_PACKAGES = {"redis": "redis", "postgres": "psycopg"}
_LOCAL_SCHEMES = ("memory", "file", "sqlite")
SCHEMES = (*_LOCAL_SCHEMES, *_SERVERS)


@asynccontextmanager
async def open_backend(url: str) -> AsyncIterator[Backend]:
    """Open the backend that `url` names, creating the store if the place is new or empty.

    Blocks until the store has answered. Raises `StoreError` for a mistyped URL, a missing extra, an unreachable
    server, or a place that holds something else. Leaving the block, even by cancellation, waits for the calls in
    progress and closes every OS thread and connection.
    """
    scheme, rest = _split(url)
    if scheme == "memory":
        if rest:
            raise StoreError("Nothing may follow memory://, which always opens a new, empty store.")
        yield MemoryBackend()
        return
    try:
        # Importing a driver and resolving a path both touch the disk.
        setup = await run_blocking(lambda: _setup(scheme, rest))
    except (OSError, ImportError) as error:
        if _rules.is_out_of_descriptors(error, needed=2):
            raise _rules.out_of_descriptors(f"A {scheme}:// store") from error
        extra = _SERVERS.get(scheme)
        remedy = f"Install it with: pip install 'actorgraph[{extra}]'" if extra else "Check the installation."
        raise StoreError(f"The driver for {scheme}:// cannot be loaded: {error}. {remedy}") from error
    async with open_threaded(setup) as backend:
        yield backend


def _split(url: str) -> tuple[str, str]:
    parts = re.fullmatch(r"([A-Za-z][A-Za-z0-9+]{0,30})://(.*)", url, re.DOTALL) if isinstance(url, str) else None
    if parts is None or "\0" in url:
        raise StoreError(f"This is not the URL of a store. {_FORMS}")
    return parts[1].lower(), parts[2]


def is_local(store: str | Backend) -> bool:
    """Whether a URL or an open backend is known to be a store that other machines cannot reach."""
    if isinstance(store, str):
        return store.partition("://")[0].lower() in _LOCAL_SCHEMES
    return isinstance(store, MemoryBackend) or (isinstance(store, ThreadedBackend) and store.is_local)


def local_path(url: str) -> Path | None:
    """The file or folder that a URL names, or None for a store in memory or on a server."""
    scheme, rest = _split(url)
    return _sqlite_path(rest) if scheme == "sqlite" else _folder_path(rest) if scheme == "file" else None


def _setup(scheme: str, rest: str) -> Setup:
    if scheme == "sqlite":
        from actorgraph.stores import _sqlite

        return _sqlite.setup(_sqlite_path(rest))
    if scheme == "file":
        if sys.platform == "win32":
            raise StoreError("A file:// store needs POSIX file locks, which Windows lacks. Use sqlite:///runs.db.")
        from actorgraph.stores import _files

        return _files.setup(_folder_path(rest))
    if scheme not in _SERVERS:
        raise StoreError(f"There is no store of the kind {scheme}://. {_FORMS}")
    importlib.import_module(_PACKAGES[extra := _SERVERS[scheme]])
    setup: Setup = importlib.import_module(f"actorgraph.stores._{extra}").setup(f"{scheme}://{rest}")
    return setup


def _sqlite_path(rest: str) -> Path:
    if rest in ("/:memory:", ":memory:"):
        raise StoreError("A SQLite store needs a file. For a store in memory, use memory://.")
    if not rest.startswith("/") or rest.endswith("/"):
        raise StoreError("A SQLite URL names a file, as sqlite:///relative.db or sqlite:////absolute.db.")
    return _resolve(rest[1:])


def _folder_path(rest: str) -> Path:
    if not rest or "@" in rest.partition("/")[0]:
        raise StoreError("A file URL names a local folder, as file:///absolute/folder or file://relative/folder.")
    return _resolve(rest.removeprefix("localhost") if rest.startswith("localhost/") else rest)


def _resolve(text: str) -> Path:
    if "?" in text or "%00" in text:
        raise StoreError("The URL of a local store takes a path and no options. Write a ? in the path as %3F.")
    try:
        # Resolved once, so that neither a later chdir nor a second name for the file splits the store in two.
        return Path(os.path.realpath(os.path.expanduser(unquote(text, errors="surrogateescape"))))
    except (OSError, ValueError) as error:
        raise StoreError(f"The store's path cannot be resolved: {error}. Give an absolute path.") from error
