"""The holder of a thread's lease, which appends groups of lines to the store."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import attrs
import trio

from actorgraph._errors import StoreError
from actorgraph._journal.records import SnapshotLine, StoredLine, pack_group
from actorgraph._journal.summary import Summary, pack_summary
from actorgraph._threads.place import Place
from actorgraph.stores import Lease


class Pen:
    """A lease, and the end of the thread that it may append to. `summary` is None until the thread exists."""

    def __init__(self, place: Place, lease: Lease, end: int, summary: Summary | None) -> None:
        self.place = place
        self.lease = lease
        self.end = end
        self.summary = summary
        self._released = trio.Event()

    async def append(self, entries: Sequence[bytes], summary: Summary, snapshot: SnapshotLine | None = None) -> None:
        """Write one group, and with its last record the summary, if that has changed."""
        self.summary = await self._write(entries, summary, snapshot, final=True)

    async def copy(self, lines: Iterable[StoredLine], summary: Summary) -> None:
        """Make a thread of another's lines. It exists only once all are written."""
        spans: list[tuple[SnapshotLine, list[bytes]]] = []
        for line in lines:
            if isinstance(line, SnapshotLine):
                spans.append((line, []))
            else:
                spans[-1][1].append(line)
        for snapshot, entries in spans[:-1]:
            summary = await self._write(entries, summary, snapshot, final=False)
        await self.append(spans[-1][1], summary, spans[-1][0])

    async def _write(
        self, entries: Sequence[bytes], summary: Summary, snapshot: SnapshotLine | None, *, final: bool
    ) -> Summary:
        place = self.place
        *parts, last = pack_group(summary.salt, self.end, summary.snapshot, snapshot, entries)
        if snapshot is not None:
            summary = attrs.evolve(summary, snapshot=self.end, base=summary.base if summary.base >= 0 else self.end)
        for record in parts:
            await place.backend.append(place.thread, self.lease, self.end, record, None)
            self.end += 1
        changed = pack_summary(summary) if final and summary is not self.summary else None
        await place.backend.append(place.thread, self.lease, self.end, last, changed)
        self.end += 1
        return summary

    async def hold_lease(self, on_lost: Callable[[StoreError], None]) -> None:
        """Renew the lease until it is released."""
        place = self.place
        while True:
            with trio.move_on_after(place.lease_seconds / 3):
                await self._released.wait()
                return
            try:
                await place.backend.renew(place.thread, self.lease, place.lease_seconds)
            except StoreError as error:
                if not self._released.is_set():
                    on_lost(error)
                return

    async def release(self) -> None:
        """Never fails: a lease that cannot be released lapses."""
        self._released.set()
        with trio.CancelScope(shield=True), suppress(StoreError):
            await self.place.backend.release(self.place.thread, self.lease)
