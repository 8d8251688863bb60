"""Finding the logs of a store by what their summaries say.

A log is a thread, or one of our own lists of records, such as a saved state. Ours have a reserved id: it begins with
a control character, which tells its kind, and which no thread's id may hold.
"""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import cached_property
from typing import Any, cast

import attrs

from actorgraph._errors import StoreError
from actorgraph._journal.summary import ThreadStatus, metadata_hints, unpack_summary
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.stored import ThreadInfo, info_of
from actorgraph.stores import Backend, Head, IndexedBackend, Query
from actorgraph.stores._query import (
    STATUSES,
    Order,
    SortKey,
    entry_in,
    has_index,
    hints_of,
    is_hinted,
    kind_of,
    passes_times,
    sort_key,
)

_PAGE = 500


@attrs.frozen(kw_only=True)
class Search:
    """What a log must match. A filter that is None matches all.

    `kind` is the control character that begins the reserved ids to find, or "" for the users' threads. `metadata`
    matches a log that has at least these entries. `due_before` includes that time, and `updated_before` does not.
    The order "due" is soonest first, and leaves out the logs that have no due time.
    """

    kind: str = ""
    status: ThreadStatus | None = None
    graph: str | None = None
    metadata: Mapping[str, Any] = attrs.Factory(dict)
    due_before: float | None = None
    updated_since: float | None = None
    updated_before: float | None = None
    order: Order = "id"

    @cached_property
    def query(self) -> Query:
        """The filters that an index can apply. It knows nothing of leases, and of metadata only how it is spelled."""
        statuses = STATUSES if self.status is None else (self.status,)
        return Query(
            kind=self.kind,
            statuses=("running", "stopped") if self.status == "stopped" else statuses,
            graph=self.graph or None,  # A damaged log has no graph, but may still be indexed under one.
            due_before=self.due_before,
            updated_since=self.updated_since,
            updated_before=self.updated_before,
            order=self.order,
            hints=metadata_hints(self.metadata),
        )

    def matches(self, info: ThreadInfo) -> bool:
        return (
            kind_of(info.id) == self.kind
            and self.status in (None, info.status)
            and self.graph in (None, info.graph)
            and passes_times(self.query, info.updated, info.due)
            and all(key in info.metadata and info.metadata[key] == value for key, value in self.metadata.items())
        )

    def sort_key(self, info: ThreadInfo) -> SortKey:
        return sort_key(self.order, info.id, info.updated, info.due)


async def find_logs(
    backend: Backend, search: Search, *, after: str | ThreadInfo | None = None, limit: int | None = None
) -> list[ThreadInfo]:
    """The first `limit` logs that match, from the one that follows `after`. Ids keep their control character.

    `after` may be an id only in the order by id. A log with the status "running" and no lease is found as "stopped".
    One too damaged to describe is found as "failed", with the reason and no graph. One with no summary is not found.
    """
    start = search.sort_key(after) if isinstance(after, ThreadInfo) else (0.0, after) if after else None
    is_indexed, hints = has_index(backend), hints_of(search.query)
    in_order = is_indexed or search.order == "id"
    pages = _indexed_pages(backend, search, start, limit) if is_indexed else _all_pages(backend, start, in_order)
    found: dict[str, ThreadInfo] = {}  # A log that changes between two pages may be on both.
    async with aclosing(pages):
        async for heads in pages:
            for head in heads:
                if kind_of(head.thread) == search.kind and is_hinted(hints, head) and await _exists(backend, head):
                    info = _listed(head)
                    if search.matches(info) and (in_order or start is None or search.sort_key(info) > start):
                        found.setdefault(info.id, info)
                    if in_order and len(found) == limit:
                        return list(found.values())
    return list(found.values()) if in_order else sorted(found.values(), key=search.sort_key)[:limit]


async def has_no_graph(backend: Backend, thread: str) -> bool:
    """Whether the thread is too damaged to describe, so that nobody can tell which graph it belongs to."""
    head = await backend.head(thread)
    return head is not None and await _exists(backend, head) and not _listed(head).graph


async def find_flagged(backend: Backend, prefix: str, graph: str) -> list[str]:
    """The threads of a graph whose `MessageLog` with this prefix is flagged."""
    found = await find_logs(backend, Search(kind=kind_of(prefix), status="paused", graph=graph))
    return [info.metadata["thread"] for info in found]


async def _indexed_pages(
    backend: Backend, search: Search, start: SortKey | None, limit: int | None
) -> AsyncGenerator[list[Head], None]:
    query = search.query
    query = attrs.evolve(query, after=start or query.after, limit=min(limit or _PAGE, _PAGE))
    while heads := await cast(IndexedBackend, backend).find_heads(query):
        yield heads
        if len(heads) < query.limit:
            return
        query = attrs.evolve(query, after=query.sort_key(heads[-1].thread, entry_in(heads[-1])), limit=_PAGE)


async def _all_pages(backend: Backend, start: SortKey | None, by_id: bool) -> AsyncGenerator[list[Head], None]:
    after = start[1] if start and by_id else None
    while heads := await backend.heads(after, _PAGE):
        yield heads
        after = heads[-1].thread


async def _exists(backend: Backend, head: Head) -> bool:
    """False while the first save of a thread is under way, or if that never ended."""
    if head.summary or head.damage:
        return True
    if not kind_of(head.thread):  # A fleet's logs need no summary.
        with suppress(StoreError):
            return await ThreadRef(backend, head.thread, 0, 0).has_lost_summary(head)
    return False


def _listed(head: Head) -> ThreadInfo:
    """Describe a log. A damaged one is listed as failed, so that the others can still be listed and recovered."""
    damage = head.damage
    if damage is None:
        try:
            return info_of(head.thread, unpack_summary(head.summary), bool(head.leased_for))
        except StoreError as error:
            damage = str(error)
    return ThreadInfo(id=head.thread, graph="", status="failed", metadata={}, error=damage, updated=0.0)
