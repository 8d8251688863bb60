"""One thread's folder in a file store: a label, and its records in a series of short logs.

Writers hold the thread's lock. Readers take none, so that a frozen process can hold up no reader, and a reader no
writer. Files appear and vanish only by rename, and a log only grows, apart from losing a torn tail.

A file is a run of frames: `kind (1 byte) | length (4) | CRC of the body (4) | CRC of those nine bytes (4) | body`.
The header's own CRC is what tells a damaged length from a body that was cut short. It is seeded with the position
of the next record, so a frame that is dropped, repeated or moved is also found out.

A log begins with OPENING, whose body is the summary at that point. A SUMMARY counts only once the RECORD after it
is whole. SEAL ends a log that another one follows.
"""

import os
import shutil
import struct
import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

from actorgraph.stores import _rules

OPENING, SUMMARY, RECORD, SEAL, LABEL = b"O", b"S", b"R", b"Z", b"L"
_FIELDS, _HEADER = struct.Struct("<cII"), struct.Struct("<cIII")
# These bound the work of finding a thread's end, or a record in it.
_LOG_RECORDS, _LOG_BYTES = 1024, 16 << 20
_ID_BYTES = 4 * 512  # The most that a thread id takes in UTF-8.


class Damage(Exception):
    """A file is not as it was written."""


class Frame(NamedTuple):
    kind: bytes
    position: int
    offset: int  # of the body
    length: int
    crc: int

    @property
    def stop(self) -> int:
        return self.offset + self.length


class Extent(NamedTuple):
    """The whole records of a log, from position `start` to `end`. They take up its first `size` bytes."""

    start: int
    end: int
    size: int
    summary: bytes
    sealed: bool = False


def frame(kind: bytes, position: int, body: bytes) -> bytes:
    fields = _FIELDS.pack(kind, len(body), crc32(body))
    return b"".join((fields, crc32(fields, position & 0xFFFFFFFF).to_bytes(4, "little"), body))


def frames(file: BinaryIO, position: int) -> Iterator[Frame]:
    """Walk the headers, up to the end of the file or a frame that was cut short."""
    offset, size = 0, os.fstat(file.fileno()).st_size
    while offset + _HEADER.size <= size:
        file.seek(offset)
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return
        kind, length, crc, check = _HEADER.unpack(header)
        if crc32(header[: _FIELDS.size], position & 0xFFFFFFFF) != check:
            raise Damage(f"the header at byte {offset} of {file.name!r} fails its checksum")
        offset += _HEADER.size + length
        if offset > size:
            return
        yield Frame(kind, position, offset - length, length, crc)
        position += kind == RECORD


def body(file: BinaryIO, found: Frame) -> bytes:
    file.seek(found.offset)
    data = file.read(found.length)
    if crc32(data) != found.crc:
        raise Damage(f"the data at byte {found.offset} of {file.name!r} fails its checksum")
    return data


def scan(file: BinaryIO, start: int, stop: int | None = None) -> Extent:
    """Measure a log that begins at position `start`, or only its part before `stop`."""
    walk = frames(file, start)
    last = summary = offered = next(walk, None)
    if last is None or summary is None or offered is None or last.kind != OPENING:
        raise Damage(f"{file.name!r} has lost its beginning")
    end, sealed = start, False
    for found in walk:
        if end == stop:
            break
        if found.kind == SUMMARY:
            offered = found
        elif found.kind == RECORD:
            last, summary, end = found, offered, end + 1
        else:
            sealed = True
    return Extent(start, end, last.stop, body(file, summary), sealed)


def sync(fd: int) -> None:
    if sys.platform == "linux":
        os.fdatasync(fd)
    else:
        os.fsync(fd)


def sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def put(path: Path, data: bytes) -> None:
    """Create or replace a file, atomically and durably."""
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.draft")
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            sync(file.fileno())
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


class ThreadLogs:
    """The files of one thread. Each log is named for the position of its first record."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def exists(self) -> bool:
        return os.path.lexists(self._folder)

    def _path(self, start: int) -> str:
        return f"{self._folder}/{start:016d}.log"

    def _starts(self) -> list[int]:
        names = os.listdir(self._folder)
        starts = sorted(int(name[:-4]) for name in names if name.endswith(".log") and name[:-4].isdecimal())
        if not starts:
            raise Damage(f"{self._folder!r} has no log file")
        return starts

    def label(self) -> tuple[str, int]:
        """The thread's id, and the position of its oldest record."""
        with open(f"{self._folder}/label", "rb") as file:
            found = next(frames(file, 0), None)
            if found is None:
                raise Damage(f"{file.name!r} is cut short")
            data = body(file, found)
        return data[8:].decode(), int.from_bytes(data[:8], "little")

    def label_guesses(self) -> Iterator[bytes]:
        """What the id in a damaged label may have been: the bytes that are there, then those with one bit flipped."""
        with suppress(OSError):
            data = Path(self._folder, "label").read_bytes()[len(frame(LABEL, 0, bytes(8))) :][:_ID_BYTES]
            yield data
            for at, byte in enumerate(data):
                for bit in range(8):
                    yield data[:at] + bytes([byte ^ 1 << bit]) + data[at + 1 :]

    def _write_label(self, thread: str, first: int) -> None:
        put(Path(self._folder, "label"), frame(LABEL, 0, first.to_bytes(8, "little") + thread.encode()))

    def stamp(self) -> object:
        """A value that changes with each append, and is cheaper to get than `tail`."""
        status = os.stat(path := self._path(self._starts()[-1]))
        return path, status.st_size, status.st_mtime_ns

    def tail(self) -> Extent:
        """Measure the newest log."""
        start = self._starts()[-1]
        with open(self._path(start), "rb") as file:
            extent = scan(file, start)
            # The writer may not have flushed what we saw yet, or may have died before it could.
            sync(file.fileno())
        if extent.sealed:
            raise Damage(f"the log file that begins at record {extent.end} is missing from {self._folder!r}")
        return extent

    def rows(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        starts = self._starts()
        for begin in starts[max(0, bisect_right(starts, start) - 1) :]:
            with open(self._path(begin), "rb") as file:
                for found in frames(file, begin):
                    # A crash during a trim can leave two logs that overlap.
                    if found.kind == RECORD and found.position >= start:
                        yield found.position, body(file, found)
                        start = found.position + 1
                        if start >= stop:
                            return

    def create(self, thread: str) -> Extent:
        draft = ThreadLogs(f"{self._folder}.new")
        shutil.rmtree(draft._folder, ignore_errors=True)
        os.mkdir(draft._folder)
        draft._write_label(thread, 0)
        extent = draft._begin(0, b"")
        os.rename(draft._folder, self._folder)
        sync_folder(Path(self._folder).parent)
        return extent

    def _begin(self, start: int, summary: bytes) -> Extent:
        opening = frame(OPENING, start, summary)
        put(Path(self._path(start)), opening)
        return Extent(start, start, len(opening), summary)

    def is_tail(self, extent: Extent) -> bool:
        try:
            return os.stat(self._path(extent.start)).st_size == extent.size
        except FileNotFoundError:
            return False

    def _extend(self, tail: Extent, data: bytes) -> None:
        fd = os.open(self._path(tail.start), os.O_WRONLY)
        try:
            if os.fstat(fd).st_size != tail.size:
                os.ftruncate(fd, tail.size)
                sync(fd)
            done = 0
            while done < len(data):
                done += os.pwrite(fd, memoryview(data)[done:], tail.size + done)
            sync(fd)
        except OSError:
            with suppress(OSError):
                os.ftruncate(fd, tail.size)
            raise
        finally:
            os.close(fd)

    def append(self, tail: Extent, record: bytes, summary: bytes | None) -> Extent:
        if tail.end - tail.start >= _LOG_RECORDS or (tail.size >= _LOG_BYTES and tail.end > tail.start):
            # The next log comes first: a sealed log that none follows means that one was lost.
            full, tail = tail, self._begin(tail.end, tail.summary)
            self._extend(full, frame(SEAL, full.end, b""))
        data = frame(RECORD, tail.end, record)
        if summary is None or summary == tail.summary:
            summary = tail.summary
        else:
            data = frame(SUMMARY, tail.end, summary) + data
        self._extend(tail, data)
        return Extent(tail.start, tail.end + 1, tail.size + len(data), summary)

    def trim(self, thread: str, first: int) -> None:
        starts = self._starts()
        earlier = [start for start in starts if start < first]
        if earlier and first not in starts:
            with open(self._path(earlier[-1]), "rb") as file:
                dropped = scan(file, earlier[-1], first)
                if dropped.end != first:
                    raise _rules.gap(thread, dropped.end)
                file.seek(dropped.size)
                put(Path(self._path(first)), frame(OPENING, first, dropped.summary) + file.read())
        self._write_label(thread, first)
        for start in earlier:
            os.unlink(self._path(start))

    def delete(self) -> None:
        deleted = f"{self._folder}.old"
        shutil.rmtree(deleted, ignore_errors=True)
        if self.exists():
            os.rename(self._folder, deleted)
            sync_folder(Path(self._folder).parent)
            shutil.rmtree(deleted)
