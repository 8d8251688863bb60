"""What the indexes of the persistent stores share.

An index puts each thread in a *bucket*, for its kind of id, graph and status, and keeps each bucket sorted by id, by
last update and by due time. A query reads the beginning of each bucket that it allows.

The index only proposes threads. Each is checked against its head, so a wrong entry cannot add a thread to an answer.
So that none is left out, a store knows which threads are *unindexed*: those that an earlier release wrote, and those
that cannot be described. A query reads all of these, and gives an entry to those that can have one.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar
from zlib import crc32

import attrs

from actorgraph._errors import StoreError
from actorgraph.stores._backend import Head
from actorgraph.stores._query import UNREADABLE, IndexEntry, Query, SortKey, entry_in, first_matches, hints_of, kind_of

T = TypeVar("T")

_PAGE = 500
# After building an index, or failing to write to it, a store does neither again for this many seconds.
_PAUSE = 60.0
_LAST_ID = "\U0010ffff" * 512


class Indexed(NamedTuple):
    """An entry as it is stored. The bucket of an unindexed thread is empty."""

    bucket: str
    updated: float
    due: float | None


UNINDEXED = Indexed("", 0.0, None)


def kind_prefix(kind: str) -> str:
    return f"{ord(kind or ' '):02x}"


def graph_prefix(kind: str, graph: str) -> str:
    """The first ten characters of a bucket. Graphs whose names have the same checksum share their buckets."""
    return f"{kind_prefix(kind)}{crc32(graph.encode('utf-8', 'surrogatepass')):08x}"


def indexed(thread: str, summary: bytes) -> Indexed:
    entry = IndexEntry.of(summary)
    if summary and entry == UNREADABLE:
        return UNINDEXED
    return Indexed(graph_prefix(kind_of(thread), entry.graph) + entry.status[0], entry.updated, entry.due)


def indexed_head(head: Head) -> Indexed:
    return UNINDEXED if head.damage else indexed(head.thread, head.summary)


def buckets(query: Query, graph_prefixes: Callable[[str], Iterable[str]]) -> list[str]:
    """The buckets that a query allows. `graph_prefixes` gives those in use that begin with a kind's prefix."""
    if query.graph is None:
        prefixes = graph_prefixes(kind_prefix(query.kind))
    else:
        prefixes = [graph_prefix(query.kind, query.graph)]
    return [prefix + status[0] for prefix in prefixes for status in query.statuses]


SQL_ORDERS = {"id": "name", "newest": "updated DESC, name", "due": "due, name"}


def sql_conditions(query: Query, mark: str) -> tuple[str, dict[str, object]]:
    """A query's conditions within a bucket, and their values. `mark` is the format of a named parameter."""
    number, name = query.after
    values: dict[str, object] = {"after": name, "at": -number if query.order == "newest" else number}
    values |= {"due": query.due_before, "since": query.updated_since, "before": query.updated_before}
    follows = {
        "id": "name > {after}",
        "newest": "updated <= {at} AND (updated < {at} OR name > {after})",
        "due": "due >= {at} AND (due > {at} OR name > {after})",
    }
    filters = {"due": "due <= {due}", "since": "updated >= {since}", "before": "updated < {before}"}
    conditions = [follows[query.order], *(text for key, text in filters.items() if values[key] is not None)]
    return " AND ".join(conditions).format(**{key: mark.format(key) for key in values}), values


def sql_hints(hints: tuple[bytes, ...], test: str) -> tuple[str, dict[str, object]]:
    """The condition that a summary holds one of the hints, and its values. `test` is the format of that for one."""
    values: dict[str, object] = {f"hint{at}": hint for at, hint in enumerate(hints)}
    return f"({' OR '.join(map(test.format, values)) or 'true'})", values


class IndexDriver(ABC):
    """The blocking calls of a store's index."""

    @abstractmethod
    def heads(self, after: str, limit: int) -> list[Head]: ...

    def hinted_heads(self, after: str, limit: int, hints: tuple[bytes, ...]) -> list[Head]:
        """As `heads`, but it may pass over the threads whose summaries hold none of the hints."""
        return self.heads(after, limit)

    @abstractmethod
    def unindexed(self, after: str, limit: int) -> list[Head] | None:
        """A page of the unindexed threads, by id. None means that the store must `build_index` to know which."""

    @abstractmethod
    def build_index(self) -> None:
        """Create the index, or start it afresh. It may leave every thread unindexed."""

    @abstractmethod
    def reindex(self, heads: Sequence[Head]) -> None:
        """Store `indexed_head` of each thread, unless its summary has changed since."""

    @abstractmethod
    def lookup(self, query: Query) -> list[tuple[SortKey, Head | None]] | None:
        """The first `limit` entries that may match, in order, or None if the index is of no use for this query.

        Each has its sort key, and the head of its thread unless that is gone.
        """


class Call(Protocol):
    def __call__(self, work: Callable[[IndexDriver], T], /) -> Awaitable[T]: ...


class Finder:
    """Answers queries through a store's readers, and keeps its index up through the writers.

    A store whose index cannot be written, such as a read-only one, gives the same answers by reading more.
    """

    def __init__(self, read: Call, write: Call) -> None:
        self._read, self._write = read, write
        self._build_after = self._write_after = self._scan_until = -math.inf

    async def find(self, query: Query) -> list[Head]:
        found = None
        # With no filter, the threads themselves are in the right order.
        is_plain = query == Query(kind=query.kind, after=query.after, limit=query.limit, hints=hints_of(query))
        if not is_plain and time.monotonic() >= self._scan_until:
            unindexed = await self._unindexed_matches(query)
            found = None if unindexed is None else await self._look_up(query, unindexed)
        return await self._scan(query) if found is None else found

    async def _unindexed_matches(self, query: Query) -> list[Head] | None:
        found: list[Head] = []
        after = ""
        while (heads := await self._unindexed(after)) is not None:
            await self._reindex([head for head in heads if indexed_head(head) != UNINDEXED])
            found = [head for _, head in first_matches(query, found + heads)]
            if len(heads) < _PAGE:
                return found
            after = heads[-1].thread
        return None

    async def _unindexed(self, after: str) -> list[Head] | None:
        heads = await self._read(lambda driver: driver.unindexed(after, _PAGE))
        if heads is not None or after or time.monotonic() < self._build_after:
            return heads
        self._build_after = time.monotonic() + _PAUSE
        await self._try_write(lambda driver: driver.build_index())
        return await self._read(lambda driver: driver.unindexed(after, _PAGE))

    async def _look_up(self, query: Query, unindexed: list[Head]) -> list[Head] | None:
        heads, page = {head.thread: head for head in unindexed}, query
        while (rows := await self._entries(page)) is not None:
            proposed = [head for _, head in rows if head is not None]
            await self._note_damage(proposed)
            found = first_matches(query, list((heads | {head.thread: head for head in proposed}).values()))
            if len(rows) < page.limit or (len(found) == query.limit and found[-1][0] <= rows[-1][0]):
                return [head for _, head in found]
            heads = {head.thread: head for _, head in found}
            page = attrs.evolve(query, after=rows[-1][0], limit=max(query.limit, _PAGE))
        return None

    async def _entries(self, query: Query) -> list[tuple[SortKey, Head | None]] | None:
        return await self._read(lambda driver: driver.lookup(query))

    async def _scan(self, query: Query) -> list[Head]:
        """Read the heads of the query's kind. Every store sorts ids by code point, so those are all together."""
        after = chr(ord(query.kind or " ") - 1) + _LAST_ID if query.kind != "\x01" else ""
        size = _PAGE
        if query.order == "id":
            after, size = max(after, query.after[1]), min(query.limit, _PAGE)
        found: list[tuple[SortKey, Head]] = []
        while heads := await self._heads(after, size, hints_of(query)):
            await self._note_damage(heads)
            found = sorted(found + first_matches(query, heads), key=lambda pair: pair[0])[: query.limit]
            after, size = heads[-1].thread, _PAGE
            if kind_of(after) != query.kind or (query.order == "id" and len(found) == query.limit):
                break
        return [head for _, head in found]

    async def _heads(self, after: str, limit: int, hints: tuple[bytes, ...]) -> list[Head]:
        return await self._read(lambda it: it.hinted_heads(after, limit, hints) if hints else it.heads(after, limit))

    async def _note_damage(self, heads: list[Head]) -> None:
        """Make damaged threads unindexed, so that a query for the failed ones finds them from now on."""
        if damaged := [head for head in heads if head.summary and entry_in(head) == UNREADABLE]:
            await self._reindex(damaged)
            self._scan_until = self._write_after  # It has passed, unless the index could not be told.

    async def _reindex(self, heads: list[Head]) -> None:
        if heads:
            await self._try_write(lambda driver: driver.reindex(heads))

    async def _try_write(self, work: Callable[[IndexDriver], None]) -> None:
        if time.monotonic() >= self._write_after:
            try:
                await self._write(work)
            except StoreError:
                self._write_after = time.monotonic() + _PAUSE
