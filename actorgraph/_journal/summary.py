"""The summary of a thread: what a store keeps beside its records, and replaces with an append."""

import os
import time
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._journal.converter import Json, dump, load
from actorgraph._journal.records import dump_line, load_line, pack_record, reading, unpack_record
from actorgraph._values.readonly import FrozenDict

ThreadStatus = Literal["running", "done", "paused", "cancelled", "failed", "stopped"]


@attrs.frozen(kw_only=True)
class Summary:
    """What is known of a thread without reading it.

    `base` and `snapshot` are the positions of its oldest and newest snapshots. History begins after the commit
    `floor`. `salt` makes its question ids, idempotency keys and checksums its own. `takeovers` counts how often its
    writer died and another took over, since a turn last committed. `new_fork` marks a fork that has not run yet.
    `due` is the Unix time when a host should resume the thread, and `awaits` names the signals that should. The
    thread has taken in its inbox's signals up to the position `inbox_read`, and holds `unread` of them. It has taken
    its queued input up to the position `queue_read`, the last as the commit `queued_seq`. `writer` is random, and
    changes with the first write under each lease.
    """

    graph: str
    salt: str
    status: ThreadStatus
    error: str | None = None
    metadata: Json
    updated: float = 0.0
    base: int
    snapshot: int
    floor: int = 0
    takeovers: int = 0
    new_fork: bool = False
    due: float | None = None
    awaits: tuple[str, ...] = ()
    inbox_read: int = 0
    unread: int = 0
    queue_read: int = 0
    queued_seq: int = 0
    writer: str = ""


def new_summary(graph: str, status: ThreadStatus, metadata: Mapping[str, Any]) -> Summary:
    """The summary of a thread that has no snapshot yet."""
    salt, stored = os.urandom(16).hex(), dump_metadata(metadata)
    return Summary(graph=graph, salt=salt, status=status, metadata=stored, updated=time.time(), base=-1, snapshot=-1)


def dump_metadata(metadata: Mapping[str, Any]) -> Any:
    return Encoder(Classes(())).encode(FrozenDict(metadata), ("metadata",))


def metadata_of(summary: Summary, *, plain: bool = True) -> Mapping[str, Any]:
    metadata: Mapping[str, Any] = Decoder(Classes(()), plain).decode(summary.metadata)
    return metadata


def metadata_hints(metadata: Mapping[str, Any]) -> tuple[bytes, ...]:
    """Texts of which a packed summary holds at least one if its metadata has these entries, or none if that is unknown.

    A value that is stored under the key "$" may equal anything. Otherwise a string has one spelling, and a whole
    number may also be spelled as a float or a bool.
    """
    for key, value in metadata.items():
        if type(value) is str:
            return b'$"', dump_line({key: value})[2:-1]
        if type(value) in (int, bool) and abs(value) < 10**15:
            others = {0: [b"false", b"-0.0"], 1: [b"true"]}.get(value, [])
            spellings = [b"%d," % value, b"%d}" % value, b"%d.0" % value, *others]
            return b'$"', *(dump_line(key)[1:] + b":" + spelling for spelling in spellings)
    return ()


def pack_summary(summary: Summary) -> bytes:
    return pack_record(0, "", -1, dump_line(dump(summary, Summary)))


def unpack_summary(data: bytes) -> Summary:
    _, body = unpack_record(data, "", -1)
    with reading("the summary"):
        return load(load_line(body), Summary)
