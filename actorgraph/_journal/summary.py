"""The summary of a thread: what a store keeps beside its records, and replaces with an append."""

import os
import time
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._journal.damage import reading, structure
from actorgraph._journal.records import dump_line, load_line, pack_record, unpack_record

ThreadStatus = Literal["running", "done", "paused", "cancelled", "failed", "stopped"]


@attrs.frozen(kw_only=True)
class Summary:
    """What is known of a thread without reading it.

    `base` and `snapshot` are the positions of its oldest and newest snapshots. History begins after the commit
    `floor`. `salt` makes its question ids, idempotency keys and checksums its own. `takeovers` counts the times that
    it was taken from a lost writer since a turn last committed. `new_fork` is true of a fork until it first runs.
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
    takeovers: int = 0
    new_fork: bool = False


def new_summary(graph: str, status: ThreadStatus, metadata: Mapping[str, Any]) -> Summary:
    """The summary of a thread that has no snapshot yet."""
    return Summary(
        graph=graph,
        salt=os.urandom(16).hex(),
        status=status,
        metadata=dump_metadata(metadata),
        updated=time.time(),
        base=-1,
        snapshot=-1,
    )


def dump_metadata(metadata: Mapping[str, Any]) -> Any:
    return Encoder(Classes(())).encode(metadata, ("metadata",))


def metadata_of(summary: Summary, *, plain: bool = True) -> Mapping[str, Any]:
    metadata: Mapping[str, Any] = Decoder(Classes(()), plain).decode(summary.metadata)
    return metadata


def pack_summary(summary: Summary) -> bytes:
    return pack_record(0, "", -1, dump_line(attrs.asdict(summary, recurse=False)))


def unpack_summary(data: bytes) -> Summary:
    _, body = unpack_record(data, "", -1)
    with reading("the summary"):
        return structure(load_line(body), Summary)
