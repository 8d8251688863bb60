"""The conformance checks of an `IndexedBackend`. The docstring of each is the rule it enforces."""

import itertools
from typing import Any, cast

import attrs

from actorgraph._journal.summary import ThreadStatus, new_summary, pack_summary
from actorgraph.stores import IndexedBackend, IndexEntry, Query
from actorgraph.stores._query import STATUSES, first_matches
from actorgraph.testing._trial import Trial, equal, refused, require

# The checks use a kind of id that nothing else does, so that no host that shares the store takes their threads up.
_KIND = "\x02"
_FILTERS: list[dict[str, Any]] = [
    {},
    {"statuses": ("paused",)},
    {"statuses": ("running", "stopped")},
    {"due_before": 20.0},
    {"updated_since": 2.0},
    {"updated_before": 2.0},
    {"statuses": ("paused", "failed"), "due_before": 30.0, "updated_since": 1.0, "updated_before": 3.0},
]


def _summary(t: Trial, status: ThreadStatus, updated: float = 1.0, due: float | None = None, graph: str = "") -> bytes:
    return pack_summary(attrs.evolve(new_summary(t.thread + graph, status, {}), updated=updated, due=due))


async def _found(t: Trial, query: Query) -> list[str]:
    """Page through the answer, and keep the threads of this trial."""
    threads: list[str] = []
    while page := await cast(IndexedBackend, t.backend).find_heads(query):
        require(len(page) <= query.limit, "find_heads returned more than its limit")
        threads += [head.thread for head in page]
        require(len(set(threads)) == len(threads), "find_heads gave a thread twice")
        if len(page) < query.limit:
            break
        query = attrs.evolve(query, after=query.sort_key(page[-1].thread, IndexEntry.of(page[-1].summary)))
    return [thread for thread in threads if thread in t.leases]


async def _queries(t: Trial) -> None:
    """find_heads gives exactly the threads that match, by their sort keys, in full pages."""
    for number, text in enumerate(["a", "B", "é", "\uffff", "\U0001f600", "a ", "%"] * 2):
        thread = f"{_KIND}{t.thread}{text}{number // 7 * '.'}"
        due = None if number % 5 == 0 else 10.0 * (number % 4)
        summary = _summary(t, STATUSES[number % 6], number % 3 + 1, due, "x" * (number % 4 == 0))
        await t.backend.append(thread, await t.acquire(thread), 0, b"x", summary)
    heads = [head for thread in t.leases if (head := await t.backend.head(thread))]
    for filters, graph, order in itertools.product(_FILTERS, (None, t.thread), ("id", "newest", "due")):
        query = attrs.evolve(Query(kind=_KIND, graph=graph, **filters), order=cast(Any, order))
        expected = [head.thread for _, head in first_matches(query, heads)]
        equal(await _found(t, attrs.evolve(query, limit=4)), expected, f"the answer to {query}")
    equal(await _found(t, Query(graph=t.thread)), [], "the threads of another kind")


async def _upkeep(t: Trial) -> None:
    """The index follows each summary at once, ignores an append that is refused or repeated, and forgets at delete."""
    thread = _KIND + t.thread
    paused, due = Query(kind=_KIND, statuses=("paused",)), Query(kind=_KIND, due_before=100.0)

    async def expect(is_paused: bool, is_due: bool, after: str) -> None:
        found = await _found(t, paused), await _found(t, due)
        equal(found, ([thread] * is_paused, [thread] * is_due), f"the paused and the due threads after {after}")

    lease, first = await t.acquire(thread), _summary(t, "paused", due=50.0)
    await t.backend.append(thread, lease, 0, b"first", first)
    await expect(True, True, "the first append")
    await t.backend.append(thread, lease, 1, b"x", None)
    await refused(t.backend.append(thread, lease, 5, b"x", _summary(t, "done")), "append past the end")
    await t.backend.trim(thread, lease, 0)
    await expect(True, True, "an append with no summary, and one that was refused")
    await t.backend.append(thread, lease, 2, b"x", _summary(t, "paused", due=200.0))
    await t.backend.append(thread, lease, 0, b"first", first)
    await expect(True, False, "a later due time, and a repeat of the first append")
    await t.backend.append(thread, lease, 3, b"x", _summary(t, "done"))
    await expect(False, False, "a change of status")
    await t.backend.append(thread, lease, 4, b"x", first)
    await t.backend.delete(thread, lease)
    await expect(False, False, "a delete")


async def _unreadable(t: Trial) -> None:
    """A thread whose summary cannot be read is found as IndexEntry.of describes it: as failed."""
    thread = _KIND + t.thread
    lease = await t.acquire(thread)
    await t.backend.append(thread, lease, 0, b"x", _summary(t, "paused"))
    await t.backend.append(thread, lease, 1, b"x", b"unreadable")
    equal(await _found(t, Query(kind=_KIND, statuses=("failed",))), [thread], "the failed threads")
    equal(await _found(t, Query(kind=_KIND, statuses=("paused",))), [], "the paused threads")


INDEX_CHECKS = (_queries, _upkeep, _unreadable)
