"""The framing of a log file.

A file is a run of frames: `kind (1 byte) | length (4) | CRC of the body (4) | CRC of those nine bytes (4) | body`.
The header's own CRC is what tells a damaged length from a body that was cut short. It is seeded with the position
of the next record, so a frame that is dropped, repeated or moved is also found out.

A log begins with OPENING, whose body is the summary at that point. A SUMMARY counts only once the RECORD after it
is whole. SEAL ends a log that another one follows.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple
from zlib import crc32

OPENING, SUMMARY, RECORD, SEAL, LABEL = b"O", b"S", b"R", b"Z", b"L"
_FIELDS, _HEADER = struct.Struct("<cII"), struct.Struct("<cIII")


class Damage(Exception):
    pass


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
