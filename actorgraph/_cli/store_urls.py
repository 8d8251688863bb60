"""The store's URL: its default, opening it, and writing it into a command for the user to run."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import actorgraph as ag
from actorgraph._cli.errors import CommandError
from actorgraph.stores._open import SCHEMES, is_local, local_path

DEFAULT_STORE = "sqlite:///actorgraph.db"
STORE_VARIABLE = "ACTORGRAPH_STORE"


def default_store() -> str:
    return os.environ.get(STORE_VARIABLE) or DEFAULT_STORE


def scheme_of(url: str, named: str = "--store") -> str:
    scheme, separator, _ = url.partition("://")
    if not separator or scheme.lower() not in SCHEMES:
        # Anything but a plain path may hold a password.
        name = url if re.fullmatch(r"[\w./~-]+", url) else "runs.db"
        raise CommandError(f"{named} takes a URL: sqlite:///{name}, file:///folder, redis://... or postgresql://...")
    return scheme.lower()


@asynccontextmanager
async def open_store(
    url: str, *, create: bool, lease: float = 10, named: str = "", redact: Callable[[str], str] | None = None
) -> AsyncIterator[ag.Store]:
    """Without `create`, a local store that does not exist is an error, and is not made."""
    scheme_of(url)  # which explains a URL that is none, in the command's terms
    if not create and (path := local_path(url)) and _is_missing_or_empty(path):
        how = f"as {named}" if named else f"with --store or {STORE_VARIABLE}"
        raise CommandError(f"There is no store at {path}. Name the one that the run used, {how}.")
    async with ag.open_store(url, lease=lease, redact=redact) as store:
        yield store


def _is_missing_or_empty(path: Path) -> bool:
    """Opening would make a store of an empty file or folder too."""
    try:
        return not (set(os.listdir(path)) - {"lost+found"} if os.path.isdir(path) else os.path.getsize(path))
    except (FileNotFoundError, NotADirectoryError):
        return True
    except (OSError, ValueError):
        return False  # Opening the store explains these.


def without_password(url: str) -> str:
    if is_local(url):
        return url
    url = re.sub(r"(?i)(?<=[?&])\w*password=[^&]*&?", "", url).rstrip("?&")
    # Up to the last @, which one in the password must not end early. After a port, an @ is part of the options.
    return re.sub(r"(?s)(://[^:/]*):(?!\d+/[^@]*\?).*@", r"\1@", url, count=1).replace("://@", "://")


def store_arguments(url: str) -> list[str]:
    """What another command needs in order to find the same store."""
    return [] if url == default_store() else ["--store", without_password(url)]


def hides_password(url: str) -> bool:
    return url != default_store() and without_password(url) != url


def command_line(*arguments: str) -> str:
    """A line for a shell, that starts this program the way it was started."""
    program = [sys.argv[0]]
    if os.path.basename(sys.argv[0]) == "__main__.py":
        program = [sys.executable, "-m", "actorgraph"]
    elif (found := shutil.which("actorgraph")) and os.path.realpath(found) == os.path.realpath(sys.argv[0]):
        program = ["actorgraph"]
    return " ".join(map(_quote, (*program, *arguments)))


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return (
        "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in os.fsencode(word)) + "'"
    )
