"""The optional part of a backend: finding threads by what their summaries say, without reading every head."""

import heapq
import math
from typing import Literal, Protocol, Self, get_args

import attrs

from actorgraph._errors import StoreError
from actorgraph._journal.records import load_line, unpack_record
from actorgraph._journal.summary import ThreadStatus
from actorgraph.stores._backend import Backend, Head

Order = Literal["id", "newest", "due"]
SortKey = tuple[float, str]

STATUSES: tuple[ThreadStatus, ...] = get_args(ThreadStatus)
_PAGE = 500


@attrs.frozen
class IndexEntry:
    """What an index keeps of a thread's summary. The times are Unix times."""

    status: ThreadStatus
    graph: str
    updated: float
    due: float | None

    @classmethod
    def of(cls, summary: bytes) -> Self:
        """Read the summary that was given to `append`. One that is empty or unreadable counts as failed."""
        try:
            data = load_line(unpack_record(summary, "", -1)[1])
            due = data.get("due")
            if data["status"] in STATUSES and isinstance(data["graph"], str):
                return cls(data["status"], data["graph"], float(data["updated"]), None if due is None else float(due))
        except (StoreError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
            pass
        return cls("failed", "", 0.0, None)


UNREADABLE = IndexEntry.of(b"")


@attrs.frozen(kw_only=True)
class Query:
    """Which threads to find. `matches` and `sort_key` define the answer, and the fields say the same to an index.

    `kind` is the control character with which the ids begin, or "" for ids that begin with none. `due_before`
    includes that time, and `updated_before` does not. `after` is a sort key. The order "due" leaves out the threads
    that have no due time.
    """

    kind: str = ""
    statuses: tuple[ThreadStatus, ...] = STATUSES
    graph: str | None = None
    due_before: float | None = None
    updated_since: float | None = None
    updated_before: float | None = None
    order: Order = "id"
    after: SortKey = (-math.inf, "")
    limit: int = _PAGE
    _hints: tuple[bytes, ...] = ()

    def matches(self, thread: str, entry: IndexEntry) -> bool:
        """Whether the thread passes every filter, and sorts after `after`."""
        return (
            kind_of(thread) == self.kind
            and entry.status in self.statuses
            and self.graph in (None, entry.graph)
            and passes_times(self, entry.updated, entry.due)
            and self.sort_key(thread, entry) > self.after
        )

    def sort_key(self, thread: str, entry: IndexEntry) -> SortKey:
        """The id, after 0 for the order "id", the negated `updated` for "newest", or `due`."""
        return sort_key(self.order, thread, entry.updated, entry.due)


class IndexedBackend(Backend, Protocol):
    """A backend with an index, which it changes in the same atomic step as the summary."""

    async def find_heads(self, query: Query) -> list[Head]:
        """The heads of the first `query.limit` threads that match the query, by their sort keys."""


def kind_of(thread: str) -> str:
    return thread[0] if thread < " " else ""


def sort_key(order: Order, thread: str, updated: float, due: float | None) -> SortKey:
    return 0.0 if order == "id" else -updated if order == "newest" else due or 0.0, thread


def needs_due(query: Query) -> bool:
    return query.order == "due" or query.due_before is not None


def passes_times(query: Query, updated: float, due: float | None) -> bool:
    return (
        (due is not None or not needs_due(query))
        and (query.due_before is None or due is None or due <= query.due_before)
        and (query.updated_since is None or updated >= query.updated_since)
        and (query.updated_before is None or updated < query.updated_before)
    )


def hints_of(query: Query) -> tuple[bytes, ...]:
    """If there are any, a built-in backend may pass over each thread whose summary holds none of these texts."""
    return query._hints


def is_hinted(hints: tuple[bytes, ...], head: Head) -> bool:
    return not hints or any(map(head.summary.__contains__, hints))


def entry_in(head: Head) -> IndexEntry:
    return UNREADABLE if head.damage else IndexEntry.of(head.summary)


def has_index(backend: Backend) -> bool:
    """Whether `find_heads` comes from the same object as `heads`.

    A wrapper may forward every name that it does not know. If it has a `heads` of its own, it changes ids or
    summaries, and the index beneath it does not describe its threads.
    """
    owner = getattr(getattr(backend, "find_heads", None), "__self__", None)
    return owner is not None and owner is getattr(backend.heads, "__self__", None)


def first_matches(query: Query, heads: list[Head]) -> list[tuple[SortKey, Head]]:
    """The answer to the query among these heads."""
    described = ((head, entry_in(head)) for head in heads if is_hinted(hints_of(query), head))
    found = [(query.sort_key(h.thread, entry), h) for h, entry in described if query.matches(h.thread, entry)]
    return heapq.nsmallest(query.limit, found, key=lambda pair: pair[0])
