"""Writing to a thread under a lease.

A thread has one writer at a time: whoever holds its lease. The holder renews the lease while it works. If it dies, the
lease lapses and another process may take it, and from then on the store refuses the old holder's writes.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from actorgraph._actors.events import Redact
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._errors import StoreError
from actorgraph._journal.records import SnapshotLine, StoredLine, damaged, implies_summary, pack_group
from actorgraph._journal.summary import Summary, pack_summary, unpack_summary
from actorgraph._threads.cache import ThreadCache
from actorgraph._threads.side_log import release_lease
from actorgraph.stores import Backend, Head, Lease
from actorgraph.stores._threaded import ThreadedBackend


@attrs.frozen
class ThreadRef:
    """Where a thread is stored, with its store's settings. The thread need not exist."""

    backend: Backend
    id: str
    lease_seconds: float
    max_update_bytes: int
    redact: Redact | None = None
    cache: ThreadCache = attrs.field(factory=lambda: ThreadCache(0), eq=False)

    async def summary_in(self, head: Head) -> Summary | None:
        """The thread's summary. It comes with the last record of the first save, so None means no thread yet."""
        if head.summary:
            return unpack_summary(head.summary)
        if await self.has_lost_summary(head):
            raise damaged("its summary is missing")
        return None

    async def has_lost_summary(self, head: Head) -> bool:
        """Whether a thread with no summary once had one, judging by its last few records.

        The very last is not enough, since a snapshot may follow any save.
        """
        start = max(head.first, head.end - 4)
        last = await self.backend.read(self.id, start, head.end - start) if start < head.end else []
        return any(map(implies_summary, last))


class LeasedWriter:
    """Holds a thread's lease, and appends to the thread.

    `end` is the position of the next record. `summary` is the stored one, or None until the thread exists.
    """

    def __init__(self, ref: ThreadRef, lease: Lease, end: int, summary: Summary | None) -> None:
        self.ref, self.end, self.summary = ref, end, summary
        self._lease, self._id = lease, os.urandom(8).hex()
        self._released = trio.Event()
        self._is_held = True

    async def append(
        self, entries: Sequence[bytes], summary: Summary, snapshot: SnapshotLine | None = None, *, last: bool = False
    ) -> Summary:
        """Write the lines as one group, with the summary if that has changed. Returns the summary as it is stored.

        With `last`, only `release` follows, and the store may do that in the same transaction.
        """
        self.summary = await self._write(entries, summary, snapshot, final=True, last=last)
        return self.summary

    async def copy(self, lines: Iterable[StoredLine], summary: Summary) -> None:
        """Create the thread from another's lines. It exists only once all are written."""
        spans: list[tuple[SnapshotLine, list[bytes]]] = []
        for line in lines:
            if isinstance(line, SnapshotLine):
                spans.append((line, []))
            else:
                spans[-1][1].append(line)
        for snapshot, entries in spans[:-1]:
            summary = await self._write(entries, summary, snapshot, final=False)
        await self.append(spans[-1][1], summary, spans[-1][0])

    async def trim(self, summary: Summary) -> None:
        """Store a summary with a later `base`, and then drop the records before that position."""
        await self.append((), summary)
        await self.ref.backend.trim(self.ref.id, self._lease, summary.base)

    async def _write(
        self,
        entries: Sequence[bytes],
        summary: Summary,
        snapshot: SnapshotLine | None,
        *,
        final: bool,
        last: bool = False,
    ) -> Summary:
        *parts, ending = pack_group(summary.salt, self.end, summary.snapshot, snapshot, entries)
        if summary.writer != self._id:
            summary = attrs.evolve(summary, writer=self._id)
        if snapshot is not None:
            summary = attrs.evolve(summary, snapshot=self.end, base=summary.base if summary.base >= 0 else self.end)
        for record in parts:
            await self.ref.backend.append(self.ref.id, self._lease, self.end, record, None)
            self.end += 1
        changed = pack_summary(summary) if final and summary is not self.summary else None
        if last and isinstance(self.ref.backend, ThreadedBackend):
            self._released.set()  # A renewal that comes after this is refused, and that is no loss.
            self._is_held = not await self.ref.backend.append_last(self.ref.id, self._lease, self.end, ending, changed)
        else:
            await self.ref.backend.append(self.ref.id, self._lease, self.end, ending, changed)
        self.end += 1
        return summary

    async def hold_lease(self, on_lost: Callable[[StoreError], None]) -> None:
        """Renew the lease until it is released."""
        while True:
            with trio.move_on_after(self.ref.lease_seconds / 3):
                await self._released.wait()
                return
            try:
                await self.ref.backend.renew(self.ref.id, self._lease, self.ref.lease_seconds)
            except StoreError as error:
                if not self._released.is_set():
                    on_lost(error)
                return

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """Renew the lease during the block. If it is lost all the same, that shows at the next write."""
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.hold_lease, lambda _: None)
                yield
                nursery.cancel_scope.cancel()

    async def release(self) -> None:
        self._released.set()
        if self._is_held:
            await release_lease(self.ref.backend, self.ref.id, self._lease)


async def take_lease(ref: ThreadRef) -> LeasedWriter:
    """Become the thread's one writer, or raise `ThreadBusy`. The caller must renew the lease, and release it."""
    if isinstance(ref.backend, ThreadedBackend):
        lease, head = await ref.backend.acquire_with_head(ref.id, ref.lease_seconds)
    else:
        lease, head = await ref.backend.acquire(ref.id, ref.lease_seconds), None
    try:
        if (head := head or await ref.backend.head(ref.id)) is None or not head.end:
            return LeasedWriter(ref, lease, 0, None)
        return LeasedWriter(ref, lease, head.end, await ref.summary_in(head))
    except BaseException:
        await release_lease(ref.backend, ref.id, lease)
        raise


@asynccontextmanager
async def writing(ref: ThreadRef) -> AsyncIterator[LeasedWriter]:
    """Be the thread's one writer during the block."""
    writer = await take_lease(ref)
    try:
        async with writer.renewing():
            yield writer
    finally:
        await writer.release()
