"""The backend that keeps everything in this process, and times leases by trio's clock."""

import heapq
import itertools

import attrs
import trio
from trio.lowlevel import checkpoint

from actorgraph.stores import _rules
from actorgraph.stores._backend import Head, Lease
from actorgraph.stores._query import IndexEntry, Query, kind_of, needs_due
from actorgraph.stores._waiters import Waiters


@attrs.define
class _Thread:
    records: list[bytes] = attrs.Factory(list)
    first: int = 0
    summary: bytes = b""
    entry: IndexEntry | None = None
    token: int | None = None
    expires: float = 0.0
    since: int = 0  # The records from here on were written under `token`.

    @property
    def end(self) -> int:
        return self.first + len(self.records)

    @property
    def leased_for(self) -> float:
        return 0.0 if self.token is None else max(0.0, self.expires - trio.current_time())


class MemoryBackend:
    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        # The entries of the threads, by kind of id, status, and whether they have a due time.
        self._index: dict[tuple[str, str, bool], dict[str, IndexEntry]] = {}
        self._tokens = itertools.count(1)
        self._waiters = Waiters()

    def __repr__(self) -> str:
        return "<Backend memory://>"

    def _held(self, thread: str, lease: Lease) -> _Thread:
        kept = self._threads.get(thread)
        if kept is None or kept.token != lease.token:
            raise _rules.lease_lost(thread)
        return kept

    def _head(self, thread: str) -> Head:
        kept = self._threads[thread]
        return Head(thread, kept.first, kept.end, kept.summary, kept.leased_for)

    def _end(self, thread: str) -> int:
        return self._threads[thread].end if thread in self._threads else 0

    def _set_entry(self, thread: str, entry: IndexEntry | None) -> None:
        kept = self._threads[thread]
        if (old := kept.entry) is not None:
            del self._index[kind_of(thread), old.status, old.due is not None][thread]
        if entry is not None:
            self._index.setdefault((kind_of(thread), entry.status, entry.due is not None), {})[thread] = entry
        kept.entry = entry

    async def acquire(self, thread: str, seconds: float) -> Lease:
        await checkpoint()
        kept = self._threads.setdefault(thread, _Thread())
        if left := kept.leased_for:
            raise _rules.busy(thread, left)
        kept.token, kept.expires, kept.since = next(self._tokens), trio.current_time() + seconds, kept.end
        return Lease(kept.token)

    async def renew(self, thread: str, lease: Lease, seconds: float) -> None:
        await checkpoint()
        self._held(thread, lease).expires = trio.current_time() + seconds

    async def release(self, thread: str, lease: Lease) -> None:
        await trio.lowlevel.cancel_shielded_checkpoint()
        kept = self._threads.get(thread)
        if kept is not None and kept.token == lease.token:
            kept.token = None
            if not kept.end:
                del self._threads[thread]

    async def append(self, thread: str, lease: Lease, position: int, record: bytes, summary: bytes | None) -> None:
        await checkpoint()
        kept = self._held(thread, lease)
        if position != kept.end:
            if max(kept.since, kept.first) <= position < kept.end and kept.records[position - kept.first] == record:
                return
            raise _rules.misplaced(thread, position, kept.end)
        kept.records.append(record)
        if summary is not None:
            kept.summary = summary
        if summary is not None or not position:
            self._set_entry(thread, IndexEntry.of(kept.summary))
        self._waiters.wake(thread, position + 1)

    async def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        await checkpoint()
        if not self._end(thread):
            return []
        kept = self._threads[thread]
        if start < kept.first:
            raise _rules.trimmed(thread, start, kept.first)
        return kept.records[start - kept.first : start - kept.first + limit]

    async def head(self, thread: str) -> Head | None:
        await checkpoint()
        return self._head(thread) if self._end(thread) else None

    async def heads(self, after: str | None, limit: int) -> list[Head]:
        await checkpoint()
        later = (thread for thread, kept in self._threads.items() if thread > (after or "") and kept.end)
        return [self._head(thread) for thread in heapq.nsmallest(limit, later)]

    async def find_heads(self, query: Query) -> list[Head]:
        await checkpoint()
        keys = (
            query.sort_key(thread, entry)
            for (kind, status, timed), entries in self._index.items()
            if kind == query.kind and status in query.statuses and (timed or not needs_due(query))
            for thread, entry in entries.items()
            if query.matches(thread, entry)
        )
        return [self._head(thread) for _, thread in heapq.nsmallest(query.limit, keys)]

    async def wait(self, thread: str, position: int, seconds: float) -> None:
        with trio.move_on_after(max(seconds, 0)), self._waiters.watch(thread, position) as written:
            self._waiters.wake(thread, self._end(thread))
            await written.wait()

    async def trim(self, thread: str, lease: Lease, first: int) -> None:
        await checkpoint()
        kept = self._held(thread, lease)
        if first > kept.end:
            raise _rules.misplaced(thread, first, kept.end)
        if first > kept.first:
            del kept.records[: first - kept.first]
            kept.first = first

    async def delete(self, thread: str, lease: Lease) -> None:
        await checkpoint()
        self._held(thread, lease)
        self._set_entry(thread, None)
        del self._threads[thread]
