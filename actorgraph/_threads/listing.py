"""Finding the logs of a store by what their summaries say.

A log is a thread, or one of our own lists of records, such as a saved state. Ours have a reserved id: it begins with
a control character, which tells its kind, and which no thread's id may hold.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import attrs

from actorgraph._errors import StoreError
from actorgraph._journal.summary import ThreadStatus, unpack_summary
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.stored import ThreadInfo, info_of
from actorgraph.stores import Backend, Head

Order = Literal["id", "newest", "due"]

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

    def matches(self, info: ThreadInfo) -> bool:
        return (
            kind_of(info.id) == self.kind
            and self.status in (None, info.status)
            and self.graph in (None, info.graph)
            and (self.order != "due" or info.due is not None)
            and (self.due_before is None or (info.due is not None and info.due <= self.due_before))
            and (self.updated_since is None or info.updated >= self.updated_since)
            and (self.updated_before is None or info.updated < self.updated_before)
            and all(key in info.metadata and info.metadata[key] == value for key, value in self.metadata.items())
        )


def kind_of(id: str) -> str:
    return id[0] if id < " " else ""


async def find_logs(
    backend: Backend, search: Search, *, after: str | None = None, limit: int | None = None
) -> list[ThreadInfo]:
    """The first `limit` logs that match, from the one that follows the id `after`. Ids keep their control character.

    A log with the status "running" and no lease is found as "stopped". One too damaged to describe is found as
    "failed", with the reason and no graph. One with no summary is not found.
    """
    found: list[ThreadInfo] = []
    while heads := await backend.heads(after, _PAGE):
        for head in heads:
            if kind_of(head.thread) == search.kind and await _exists(backend, head):
                if search.matches(info := _listed(head)):
                    found.append(info)
                if search.order == "id" and len(found) == limit:
                    return found
        after = heads[-1].thread
    if search.order != "id":
        found.sort(key=lambda info: (-info.updated if search.order == "newest" else info.due, info.id))
    return found[:limit]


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
