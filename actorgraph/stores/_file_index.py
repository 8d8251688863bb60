"""The index of a file store: for each thread an empty file, its *marker*, whose name is the entry.

A writer adds the new marker before an append, and removes the old one after it. So a crash can leave a marker too
many, but never one too few.

An earlier release writes no markers. But each lease adds a byte to the file `tokens`, and that release adds another
byte than we do. The file `index/complete` says up to which token its leases have been accounted for.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from actorgraph.stores._file_logs import put, sync_folder
from actorgraph.stores._index import UNINDEXED, Indexed, graph_prefix, kind_prefix
from actorgraph.stores._query import Query, needs_due, passes_times

TOKEN_BYTE = b"+"


class Marker(NamedTuple):
    key: str  # The name of the thread's folder.
    entry: Indexed

    def name(self) -> str:
        return _with_checksum(f"{self.key}_{self.entry.bucket}_{self.entry.updated!r}_{self.entry.due!r}")

    def folder(self) -> str:
        bucket = self.entry.bucket
        return _folder(bucket[:2], bucket[-1], self.entry.due is not None) if bucket else "unindexed"


def _folder(kind: str, status: str, timed: bool) -> str:
    return f"{kind}{status}-due" if timed else kind + status


def _with_checksum(text: str) -> str:
    return f"{text}_{crc32(os.fsencode(text)):08x}"


def _checked(name: str) -> str | None:
    return name[:-9] if _with_checksum(name[:-9]) == name else None


class Markers:
    """Its methods may be called from any OS thread."""

    def __init__(self, root: Path) -> None:
        self._index, self._tokens = root / "index", root / "tokens"
        self._checked = (0, 0)  # Every token between these two is known to be ours.
        self._parsed: dict[str, dict[str, Marker]] = {}  # by folder and name

    def add(self, markers: Iterable[Marker]) -> None:
        changed = set()
        for marker in markers:
            if not (folder := self._index / marker.folder()).is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                changed |= {self._index.parent, self._index}
            os.close(os.open(folder / marker.name(), os.O_WRONLY | os.O_CREAT, 0o666))
            changed.add(folder)
        for folder in changed:
            sync_folder(folder)

    def remove(self, marker: Marker) -> None:
        with suppress(OSError):
            os.unlink(self._index / marker.folder() / marker.name())

    def last_token(self) -> int:
        return self._tokens.stat().st_size if self._tokens.exists() else 0

    def is_ours(self, token: int) -> bool:
        with open(self._tokens, "rb") as file:
            return os.pread(file.fileno(), 1, max(token - 1, 0)) == TOKEN_BYTE

    def set_complete(self, token: int) -> None:
        self._index.mkdir(exist_ok=True)
        for path in self._index.glob("*/*"):
            if _checked(path.name) is None:
                path.unlink(missing_ok=True)
        put(self._index / "complete", _with_checksum(str(token)).encode())

    def is_complete(self) -> bool:
        try:
            text = _checked((self._index / "complete").read_text("latin-1"))
        except FileNotFoundError:
            return False
        if text is None or (token := int(text)) > (last := self.last_token()):
            return False
        since, checked = self._checked
        start = checked if since == token and checked <= last else token
        if start < last:
            with open(self._tokens, "rb") as file:
                if os.pread(file.fileno(), last - start, start).strip(TOKEN_BYTE):
                    return False
        self._checked = token, last
        return True

    def unindexed(self) -> list[Marker] | None:
        return self._read(Marker("", UNINDEXED).folder()) if self.is_complete() else None

    def matching(self, query: Query) -> list[Marker] | None:
        """The markers that pass a query's filters, or None if one is damaged."""
        prefix = "" if query.graph is None else graph_prefix(query.kind, query.graph)
        found: list[Marker] = []
        for folder in _folders(query):
            if (markers := self._read(folder)) is None:
                return None
            found += (m for m in markers if m.entry.bucket.startswith(prefix) and passes_times(query, *m.entry[1:]))
        return found

    def _read(self, folder: str) -> list[Marker] | None:
        known, parsed = self._parsed.get(folder, {}), {}
        with suppress(FileNotFoundError):
            for name in os.listdir(self._index / folder):
                if (marker := known.get(name) or _parse(name)) is None:
                    with suppress(OSError):
                        os.unlink(self._index / "complete")
                    return None
                parsed[name] = marker
        self._parsed[folder] = parsed
        return list(parsed.values())


def _folders(query: Query) -> Iterator[str]:
    for status in query.statuses:
        for timed in (True,) if needs_due(query) else (True, False):
            yield _folder(kind_prefix(query.kind), status[0], timed)


def _parse(name: str) -> Marker | None:
    if (text := _checked(name)) is None:
        return None
    key, bucket, updated, due = text.rsplit("_", 3)
    return Marker(key, Indexed(bucket, float(updated), None if due == "None" else float(due)))
