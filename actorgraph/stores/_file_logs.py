"""One thread's folder in a file store: a label, and its records in a series of short logs.

Writers hold the thread's lock. Readers take none, so that a frozen process can hold up no reader, and a reader no
writer. Files appear and vanish only by rename, and a log only grows, apart from losing a torn tail.
"""

import os
import shutil
import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from actorgraph.stores import _rules
from actorgraph.stores._frames import LABEL, OPENING, RECORD, SEAL, SUMMARY, Damage, Extent, body, frame, frames, scan

# These bound the work of finding a thread's end, or a record in it.
_LOG_RECORDS, _LOG_BYTES = 1024, 16 << 20
_ID_BYTES = 4 * 512  # The most that a thread id takes in UTF-8.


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
        """Something cheap that differs after an append."""
        status = os.stat(path := self._path(self._starts()[-1]))
        return path, status.st_size, status.st_mtime_ns

    def tail(self) -> Extent:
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
