"""The limits and refusals that all backends share, so that they behave and read alike."""

import errno
import os
from collections.abc import Iterable
from contextlib import ExitStack

from actorgraph._errors import StoreError, ThreadBusy
from actorgraph.stores._backend import Head

LAYOUT = 1
# A read stops after the record that takes it past this many bytes.
READ_BYTES = 8 << 20
# Seconds to wait for a lock that another process holds. It may be frozen, and never let go.
LOCK_SECONDS = 5.0


def busy(thread: str, seconds: float) -> ThreadBusy:
    return ThreadBusy(
        f"Thread {thread!r} is held by another run. Wait for it to end; if it has died, its lease lapses in "
        f"{seconds:.1f} s.",
        retry_after=seconds,
    )


def lease_lost(thread: str) -> StoreError:
    return StoreError(
        f"The lease on thread {thread!r} was released, or lapsed and was taken by another holder, so the write was "
        "refused. Load the thread again; if this process was only slow, open the store with a longer lease."
    )


def misplaced(thread: str, position: int, end: int) -> StoreError:
    return StoreError(
        f"Thread {thread!r} ends at position {end}, so a write for position {position} was refused. "
        "Load the thread again before writing to it."
    )


def trimmed(thread: str, start: int, first: int) -> StoreError:
    return StoreError(f"Thread {thread!r} no longer keeps record {start}. Read from position {first} or later.")


def gap(thread: str, position: int) -> StoreError:
    return StoreError(f"Thread {thread!r} is damaged: record {position} is missing. Restore it from a backup.")


def damaged_head(thread: str, error: StoreError) -> Head:
    # An empty summary would say that the thread was never made, to a wrapping backend that does not copy `damage`.
    return Head(thread, 0, 0, b"damaged", 0.0, damage=str(error))


def lost_head(thread: str) -> Head:
    error = StoreError(f"Thread {thread!r} is damaged: only its entry in the index is left. Restore it from a backup.")
    return damaged_head(thread, error)


def is_out_of_descriptors(error: BaseException, needed: int = 0) -> bool:
    """Whether the error says that no file can be opened, or `needed` files cannot be opened now.

    The second test is for SQLite, the clients of servers and failed imports, whose errors have no `errno`.
    """
    try:
        with ExitStack() as stack:
            for _ in range(needed):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as refusal:
        error = refusal
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def out_of_descriptors(label: str) -> StoreError:
    return StoreError(
        f"{label} cannot be used: there are no file descriptors left. Close some files or connections, or raise the "
        "limit (ulimit -n)."
    )


def out_of_os_threads(label: str) -> StoreError:
    return StoreError(
        f"{label} cannot be used: no OS thread can be started. End some, or raise the limit on processes (ulimit -u) "
        "or on memory."
    )


def not_a_store(label: str) -> StoreError:
    return StoreError(
        f"{label} holds something other than an actorgraph store, and was left untouched. "
        "Name an existing store, or a new or empty place."
    )


def check_layout(label: str, layout: object) -> None:
    if layout != LAYOUT:
        raise StoreError(
            f"{label} has layout version {layout}, and this actorgraph reads version {LAYOUT}. "
            "It was left untouched. Upgrade actorgraph."
        )


def locked(label: str) -> StoreError:
    return StoreError(
        f"{label} has been locked for {LOCK_SECONDS:g} s by another process, which may be frozen in the middle of "
        "a write. Nothing was written. Let that process go on, or end it, and try again."
    )


def read_page(
    thread: str, first: int, end: int, start: int, limit: int, rows: Iterable[tuple[int, bytes]]
) -> list[bytes]:
    """The result of `Backend.read`, for a thread that keeps the records from `first` to `end`.

    `rows` are the `(position, record)` pairs that the store has from `start` on. A gap in them is damage.
    """
    if start < first and end:
        raise trimmed(thread, start, first)
    if (stop := min(end, start + limit)) <= max(start, 0):
        return []
    records: list[bytes] = []
    size = 0
    for position, record in rows:
        if position != start + len(records):
            break
        records.append(record)
        size += len(record)
        if size >= READ_BYTES:
            return records
    if start + len(records) < stop:
        raise gap(thread, start + len(records))
    return records
