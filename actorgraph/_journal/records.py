"""The bytes of a thread: checksummed records, and the groups that they form.

A group is what one save writes: lines of JSON, in as many records as they need. It counts only once its last
record is there. docs/format.md describes the layout.
"""

import json
import struct
import zlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs

from actorgraph._errors import StoreError
from actorgraph._journal.converter import load
from actorgraph._journal.turns import Tally

FORMAT = 2
"""The version that is written. Each version only adds keys and entries to the one before, so one reader serves all."""

RECORD_BYTES = 4 * 2**20

_HEADER = struct.Struct(">BBI")
_FIRST, _LAST, _SNAPSHOT = 1, 2, 4
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False).encode
_loads = json.JSONDecoder().decode


@attrs.frozen
class SnapshotLine:
    """A whole ledger after the commit `seq`. `resets` means that replaying the lines before it gives another one."""

    seq: int
    text: bytes
    resets: bool
    tally: Tally


StoredLine = bytes | SnapshotLine
"""An entry, or a snapshot."""


@attrs.frozen
class SnapshotMark:
    """The line before a snapshot. `back` is the number of records since the previous snapshot's group began."""

    seq: int
    back: int | None
    resets: bool
    turns: int | None = None
    run: str | None = None

    def tally(self) -> Tally:
        """Format version 1 has no count. Its turns take the numbers of their commits."""
        return Tally(self.seq if self.turns is None else self.turns, self.run)


class Damaged(StoreError):
    """One thread cannot be read, though its store works."""


def damaged(what: str) -> StoreError:
    return Damaged(f"The stored thread is damaged: {what}. Restore the store from a backup, or delete the thread.")


class reading(AbstractContextManager[None]):
    """Reports any error as damage to `what`: data that passed its checksum and still does not fit is not ours."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, StoreError):
            raise damaged(f"{self._what} is malformed ({type(error).__name__})") from error


def dump_line(data: Any) -> bytes:
    return _dumps(data).encode("utf-8", "surrogatepass")


def load_line(line: bytes) -> Any:
    return _loads(line.decode("utf-8", "surrogatepass"))


def size_of(lines: Iterable[StoredLine]) -> int:
    return sum(len(line if isinstance(line, bytes) else line.text) for line in lines)


def pack_group(
    salt: str, position: int, last_snapshot: int, snapshot: SnapshotLine | None, entries: Sequence[bytes]
) -> list[bytes]:
    """The records of one group that starts at `position`. `last_snapshot` is a position too, or -1 for none."""
    if snapshot is not None:
        back = position - last_snapshot if last_snapshot >= 0 else None
        mark = SnapshotMark(snapshot.seq, back, snapshot.resets, snapshot.tally.turns, snapshot.tally.run)
        entries = [dump_line(attrs.asdict(mark)), snapshot.text, *entries]
    body = b"\n".join(entries)
    flags = _FIRST if snapshot is None else _FIRST | _SNAPSHOT
    records: list[bytes] = []
    start = 0
    while len(body) - start > RECORD_BYTES:
        records.append(pack_record(flags, salt, position + len(records), body[start : start + RECORD_BYTES]))
        flags, start = flags & ~_FIRST, start + RECORD_BYTES
    records.append(pack_record(flags | _LAST, salt, position + len(records), body[start:]))
    return records


class GroupReader:
    """Joins consecutive records into groups, and splits those into lines. It skips a group that was left unfinished."""

    def __init__(self, salt: str, position: int) -> None:
        self.position = position
        self._salt = salt
        self._parts: list[bytes] = []

    def add(self, record: bytes) -> Sequence[StoredLine]:
        """The lines of the group that this record completes, if it does."""
        flags, body = unpack_record(record, self._salt, self.position)
        if not (flags & _FIRST or self._parts):
            raise damaged(f"record {self.position} continues nothing")
        self._parts = [body] if flags & _FIRST else [*self._parts, body]
        self.position += 1
        if not flags & _LAST:
            return ()
        text, self._parts = b"".join(self._parts), []
        lines = text.split(b"\n") if text else []
        if not flags & _SNAPSHOT:
            return lines
        with reading(f"record {self.position - 1}"):
            mark = load(load_line(lines[0]), SnapshotMark)
            return [SnapshotLine(mark.seq, lines[1], mark.resets, mark.tally()), *lines[2:]]


def read_snapshot_mark(record: bytes, salt: str, position: int) -> SnapshotMark:
    """The mark of the group that starts with this record."""
    flags, body = unpack_record(record, salt, position)
    if not (flags & _FIRST and flags & _SNAPSHOT):
        raise damaged(f"record {position} should begin a snapshot")
    with reading(f"record {position}"):
        return load(load_line(body.partition(b"\n")[0]), SnapshotMark)


def implies_summary(record: bytes) -> bool:
    """Whether this record is of a group with no snapshot. Only a thread that already has a summary gets those."""
    return len(record) >= _HEADER.size and 1 <= record[0] <= FORMAT and not record[1] & _SNAPSHOT


def pack_record(flags: int, salt: str, position: int, body: bytes) -> bytes:
    return _HEADER.pack(FORMAT, flags, _checksum(FORMAT, flags, salt, position, body)) + body


def unpack_record(record: bytes, salt: str, position: int) -> tuple[int, bytes]:
    what = "the summary" if position < 0 else f"record {position}"
    if len(record) < _HEADER.size:
        raise damaged(f"{what} is cut short")
    version, flags, checksum = _HEADER.unpack_from(record)
    body = record[_HEADER.size :]
    if checksum != _checksum(version, flags, salt, position, body):
        raise damaged(f"{what} fails its checksum")
    if not 1 <= version <= FORMAT:
        raise StoreError(
            f"This thread has format version {version}, and this release reads up to {FORMAT}. Upgrade actorgraph."
        )
    return flags, body


def _checksum(version: int, flags: int, salt: str, position: int, body: bytes) -> int:
    # A record that is whole, but belongs at another position or to another thread, fails too.
    return zlib.crc32(body, zlib.crc32(struct.pack(">BBq", version, flags, position) + salt.encode()))
