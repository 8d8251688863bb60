"""The bytes of a thread: checksummed records, the groups that they form, and the summary.

A group is what one save writes: lines of JSON, in as many records as they need. It counts only once its last
record is there. docs/format.md describes the layout.
"""

import functools
import json
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import attrs

from actorgraph._errors import StoreError

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

FORMAT = 1
RECORD_BYTES = 4 * 2**20

ThreadStatus = Literal["running", "done", "paused", "cancelled", "failed", "stopped"]

_HEADER = struct.Struct(">BBI")
_FIRST, _LAST, _SNAPSHOT = 1, 2, 4
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False).encode


@attrs.frozen
class SnapshotLine:
    """A whole ledger after the commit `seq`. If it `resets`, the lines before it do not lead to it exactly."""

    seq: int
    text: bytes
    resets: bool


Line = bytes | SnapshotLine
"""An entry, or a snapshot."""


@attrs.frozen
class Mark:
    """Comes before a snapshot. `back` is the number of records since the previous snapshot began."""

    seq: int
    back: int | None
    resets: bool


@attrs.frozen(kw_only=True)
class Summary:
    """What is known of a thread without reading it.

    `base` and `snapshot` are the positions of its oldest and newest snapshots. History begins after the commit
    `floor`. `salt` makes its question ids, idempotency keys and checksums its own.
    """

    graph: str
    salt: str
    status: ThreadStatus
    error: str | None = None
    metadata: Any
    updated: float = 0.0
    base: int
    snapshot: int
    floor: int = 0


def dump_line(data: Any) -> bytes:
    return _dumps(data).encode("utf-8", "surrogatepass")


def load_line(line: bytes) -> Any:
    return json.loads(line.decode("utf-8", "surrogatepass"))


def size_of(lines: Iterable[Line]) -> int:
    return sum(len(line if isinstance(line, bytes) else line.text) for line in lines)


def pack(summary: Summary, position: int, snapshot: SnapshotLine | None, entries: Sequence[bytes]) -> list[bytes]:
    """The records of one group that starts at `position`, in the thread that `summary` describes so far."""
    if snapshot is not None:
        mark = Mark(snapshot.seq, position - summary.snapshot if summary.snapshot >= 0 else None, snapshot.resets)
        entries = [dump_line(attrs.asdict(mark)), snapshot.text, *entries]
    body = b"\n".join(entries)
    flags = _FIRST if snapshot is None else _FIRST | _SNAPSHOT
    records: list[bytes] = []
    start = 0
    while len(body) - start > RECORD_BYTES:
        records.append(_seal(flags, summary.salt, position + len(records), body[start : start + RECORD_BYTES]))
        flags, start = flags & ~_FIRST, start + RECORD_BYTES
    records.append(_seal(flags | _LAST, summary.salt, position + len(records), body[start:]))
    return records


class Assembler:
    """Makes lines of consecutive records. A group that its writer never finished is passed over."""

    def __init__(self, salt: str, position: int) -> None:
        self.position = position
        self._salt = salt
        self._parts: list[bytes] = []

    def add(self, record: bytes) -> Sequence[Line]:
        """The lines of the group that this record completes, if it does."""
        flags, body = _unseal(record, self._salt, self.position)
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
            mark = structure(load_line(lines[0]), Mark)
            return [SnapshotLine(mark.seq, lines[1], mark.resets), *lines[2:]]


def peek_mark(record: bytes, salt: str, position: int) -> Mark:
    """The mark of the group that starts with this record."""
    flags, body = _unseal(record, salt, position)
    if not (flags & _FIRST and flags & _SNAPSHOT):
        raise damaged(f"record {position} should begin a snapshot")
    with reading(f"record {position}"):
        return structure(load_line(body.partition(b"\n")[0]), Mark)


def pack_summary(summary: Summary) -> bytes:
    return _seal(0, "", -1, dump_line(attrs.asdict(summary, recurse=False)))


def unpack_summary(data: bytes) -> Summary:
    _, body = _unseal(data, "", -1)
    with reading("the summary"):
        return structure(load_line(body), Summary)


def _seal(flags: int, salt: str, position: int, body: bytes) -> bytes:
    return _HEADER.pack(FORMAT, flags, _checksum(FORMAT, flags, salt, position, body)) + body


def _unseal(record: bytes, salt: str, position: int) -> tuple[int, bytes]:
    what = "the summary" if position < 0 else f"record {position}"
    if len(record) < _HEADER.size:
        raise damaged(f"{what} is cut short")
    version, flags, checksum = _HEADER.unpack_from(record)
    body = record[_HEADER.size :]
    if checksum != _checksum(version, flags, salt, position, body):
        raise damaged(f"{what} fails its checksum")
    if version != FORMAT:
        raise StoreError(
            f"This thread has format version {version}, and this release reads {FORMAT}. Upgrade actorgraph."
        )
    return flags, body


def _checksum(version: int, flags: int, salt: str, position: int, body: bytes) -> int:
    # A record that is whole, but belongs to another place or another thread, fails too.
    return zlib.crc32(body, zlib.crc32(struct.pack(">BBq", version, flags, position) + salt.encode()))


def damaged(what: str) -> StoreError:
    return StoreError(f"The stored thread is damaged: {what}. Restore the store from a backup, or delete the thread.")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Data that passed its checksum and still does not fit was not written by this library."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise damaged(f"{what} is malformed ({type(error).__name__})") from error


def structure(data: Any, cls: type[T]) -> T:
    return _converter().structure(data, cls)


@functools.cache
def _converter() -> "Converter":
    from cattrs import Converter

    def exactly(value: Any, cls: type) -> Any:
        if type(value) is not cls and not (cls is float and type(value) is int):
            raise TypeError(f"expected {cls.__name__}")
        return value

    converter = Converter(forbid_extra_keys=True)
    for cls in (bool, int, float, str):
        converter.register_structure_hook(cls, exactly)
    return converter
