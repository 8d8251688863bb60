"""What a store must do: keep a list of opaque records for each thread, with one writer at a time."""

from typing import Protocol

import attrs


@attrs.frozen
class Head:
    """Where a thread's records stand.

    `first` is the position of the oldest record kept, and `end` the position the next will get; positions count
    from 0. `summary` is the last one given to `append` (empty before that). `leased_for` is the number of seconds
    until the current lease lapses: 0.0 if nobody holds it, or its holder is known to be dead.

    `damage` is set only by `Backend.heads`, for a thread that cannot be described. It says why, and then only `thread`
    has a meaning.
    """

    thread: str
    first: int
    end: int
    summary: bytes
    leased_for: float
    damage: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Lease:
    """The right to write one thread. `token` grows with each acquire of the thread, also across a delete."""

    token: int


class Backend(Protocol):
    """Storage for the journal. `actorgraph.testing.check_backend` checks an implementation against these rules.

    A thread id is any non-empty text of up to 512 characters, without NUL or lone surrogates. Every failure is a
    `StoreError`. No method blocks the event loop. A write that is cancelled either has no effect, or finishes and
    returns as usual.

    A lease is *current* from `acquire` until it is released or another `acquire` succeeds. Lapsing only allows
    that other `acquire`: until one comes, the holder can still write and renew.
    """

    async def acquire(self, thread: str, seconds: float) -> Lease:
        """Lease a thread, which need not have records. Raises `ThreadBusy` if it is held, even by this process."""

    async def renew(self, thread: str, lease: Lease, seconds: float) -> None:
        """Make the lease lapse `seconds` from now. Raises `StoreError` unless it is current."""

    async def release(self, thread: str, lease: Lease) -> None:
        """Give the lease up. Has no effect unless it is current."""

    async def append(self, thread: str, lease: Lease, position: int, record: bytes, summary: bytes | None) -> None:
        """Add a record and, unless it is None, replace the summary: both or neither, and durable on return.

        Raises `StoreError` unless the lease is current and `position` is the thread's end. Repeating an append that
        took effect (same lease, position and bytes) succeeds and writes nothing.
        """

    async def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        """Return up to `limit` records from `start` on: at least one if there is any, and none for an unknown thread.

        Raises `StoreError` if `start` has been trimmed away, or a record is missing or damaged.
        """

    async def head(self, thread: str) -> Head | None:
        """Describe a thread, or return None if nothing was appended to it since it was last deleted."""

    async def heads(self, after: str | None, limit: int) -> list[Head]:
        """Describe the first `limit` threads that follow the id `after`, in one stable order.

        A damaged thread may be given with `Head.damage` set, so that it does not hide the others.
        """

    async def wait(self, thread: str, position: int, seconds: float) -> None:
        """Block until any process has written the record at `position`, or for `seconds`.

        May return early. Cancellation takes effect at once.
        """

    async def trim(self, thread: str, lease: Lease, first: int) -> None:
        """Drop the records before `first`; positions do not change.

        Raises `StoreError` unless the lease is current and `first` is at most the thread's end.
        """

    async def delete(self, thread: str, lease: Lease) -> None:
        """Remove the records and the summary, and release the lease. Raises `StoreError` unless it is current."""
