"""A store: where threads and saved states live."""

import math
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from datetime import datetime
from typing import Any, TypeVar, get_args, overload

from actorgraph._actors.events import Redact
from actorgraph._actors.runner import frozen_metadata
from actorgraph._bridge.entry import Bridged, bridged
from actorgraph._core.ledger import Ledger
from actorgraph._errors import BadType, BadValue, ThreadNotFound, is_count, is_number
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.summary import ThreadStatus, new_summary
from actorgraph._state.compile import schema_for, schema_of
from actorgraph._threads.cache import CACHE_BYTES, ThreadCache
from actorgraph._threads.journal import ThreadJournal
from actorgraph._threads.lease import ThreadRef, writing
from actorgraph._threads.listing import Search, find_logs
from actorgraph._threads.reader import read_view
from actorgraph._threads.redaction import checked_redact
from actorgraph._threads.stored import StoredThread, ThreadInfo, check_thread_id
from actorgraph.stores import Backend, open_backend
from actorgraph.stores._query import Order

S = TypeVar("S")

# A saved state is a thread of one snapshot. No thread id may hold a control character, so the two never meet.
_SAVED = "\x1f"


class Store(Bridged):
    """Threads and saved states over one backend. Every call raises `StoreError` if that fails."""

    def __init__(
        self, backend: Backend, lease: float, max_update_bytes: int, redact: Redact | None, cache: ThreadCache
    ) -> None:
        self._backend, self._lease, self._max_update_bytes = backend, lease, max_update_bytes
        self._redact, self._cache = redact, cache
        self._last_saved = 0

    def thread(self, id: str) -> StoredThread[Mapping[str, Any]]:
        """A thread as plain data, with no graph."""
        return StoredThread(ref_in(self, id), None)

    async def threads(
        self,
        *,
        status: ThreadStatus | None = None,
        graph: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        due_before: float | datetime | None = None,
        updated_since: float | datetime | None = None,
        updated_before: float | datetime | None = None,
        order: Order = "id",
        after: str | ThreadInfo | None = None,
        limit: int | None = None,
    ) -> list[ThreadInfo]:
        """The threads that match every filter: at most `limit` of them, from the one that follows `after`.

        `metadata` matches a thread that has at least these entries. A time is a Unix time or an aware `datetime`.
        `order` is "id", "newest" (by `updated`) or "due" (soonest first, and only threads that have a due time).
        `after` is the last thread of the page before, or in the order by id its id. A thread too damaged to describe
        is listed as failed, with the reason and no graph.
        """
        if status is not None and status not in get_args(ThreadStatus):
            raise BadValue(f"status must be one of {get_args(ThreadStatus)}, not {status!r}.")
        if not (graph is None or isinstance(graph, str)):
            raise BadType(f"graph must be a graph's name, such as app.name, not a {type(graph).__name__}.")
        if order not in get_args(Order):
            raise BadValue(f"order must be one of {get_args(Order)}, not {order!r}.")
        if limit is not None and not is_count(limit):
            raise BadValue(f"limit must be a whole number of at least 1, not {limit!r}.")
        if after and not isinstance(after, ThreadInfo) and check_thread_id(after) and order != "id":
            raise BadType(f"With order={order!r}, after takes the last ThreadInfo of the page before, not its id.")
        search = Search(
            status=status,
            graph=graph,
            metadata=frozen_metadata(metadata),
            due_before=_unix_time("due_before", due_before),
            updated_since=_unix_time("updated_since", updated_since),
            updated_before=_unix_time("updated_before", updated_before),
            order=order,
        )
        return await find_logs(self._backend, search, after=after, limit=limit)

    async def save(self, state: Any, *, metadata: Mapping[str, Any] | None = None) -> str:
        """Store a bare state, and return a reference to it. Raises `ValidationError` for what cannot be stored."""
        schema = schema_of(state)
        ledger = Ledger(schema.initial(state), {})
        summary = new_summary(schema.name, "done", frozen_metadata(metadata))
        self._last_saved = max(time.time_ns(), self._last_saved + 1)
        ref = f"state-{self._last_saved:016x}{os.urandom(6).hex()}"
        async with writing(self._ref(_SAVED + ref)) as writer:
            journal = ThreadJournal(writer, Blueprint(schema, None, {}), ledger, summary, None)
            journal.start_from_snapshot(resets=False)
            await journal.save()
        return ref

    @overload
    async def load(self, ref: str, schema: type[S]) -> S: ...
    @overload
    async def load(self, ref: str, schema: None = None) -> Mapping[str, Any]: ...
    async def load(self, ref: str, schema: Any = None) -> Any:
        """A saved state, migrated to `schema`, or as a mapping. Raises `ThreadNotFound` or `MigrationError`."""
        try:
            view = await read_view(self._ref(_SAVED + check_thread_id(ref)))
        except ThreadNotFound:
            raise ThreadNotFound(f"The store has no saved state {ref!r}. Give what save() returned.") from None
        typed = schema is not None or view.summary.graph == schema_for(None).name
        blueprint = Blueprint(schema_for(schema), None, {}) if typed else None
        return (await view.load(blueprint)).ledger.state

    async def saved(self, *, metadata: Mapping[str, Any] | None = None) -> list[str]:
        """The references of the saved states that have at least these metadata entries, oldest first."""
        found = await find_logs(self._backend, Search(kind=_SAVED, metadata=frozen_metadata(metadata)))
        return sorted(info.id.removeprefix(_SAVED) for info in found)

    def _ref(self, thread: str) -> ThreadRef:
        return ThreadRef(self._backend, thread, self._lease, self._max_update_bytes, self._redact, self._cache)


def _unix_time(name: str, time: float | datetime | None) -> float | None:
    if isinstance(time, datetime) and time.utcoffset() is not None:
        return time.timestamp()
    if time is None:
        return None
    if isinstance(time, bool) or not isinstance(time, int | float) or not (abs(time) < 1e300 or abs(time) == math.inf):
        raise BadValue(f"{name} must be a Unix time or a datetime with a time zone, not {time!r}.")
    return float(time)


def ref_in(store: Store, id: str) -> ThreadRef:
    return store._ref(check_thread_id(id))


def lease_seconds(store: Store) -> float:
    return store._lease


def redact_of(store: Store) -> Redact | None:
    return store._redact


def backend_of(store: Store) -> Backend:
    return store._backend


@bridged
@asynccontextmanager
async def open_store(
    url: str | Backend,
    *,
    lease: float = 10,
    max_update_bytes: int = 64 * 2**20,
    redact: Callable[[str], str] | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> AsyncIterator[Store]:
    """Open `memory://`, `file:///dir`, `sqlite:///runs.db`, `redis://…`, `postgresql://…`, or a `Backend` of your own.

    A dead writer's hold on a thread lapses after `lease` seconds. `redact` rewrites the text of an error before
    it is stored or served. Recently run threads stay decoded in memory, up to `cache_bytes` of their stored size.
    Raises `StoreError` if the store cannot be opened.
    """
    if not is_number(lease, 0) or not 0 < lease < math.inf:
        raise BadValue(f"lease must be a number of seconds above 0, not {lease!r}.")
    if not is_count(max_update_bytes):
        raise BadValue(f"max_update_bytes must be a whole number of at least 1, not {max_update_bytes!r}.")
    if not is_count(cache_bytes, 0):
        raise BadValue(f"cache_bytes must be a whole number, or 0 for no cache, not {cache_bytes!r}.")
    redact = checked_redact(redact)
    async with AsyncExitStack() as stack:
        own: Any = url
        backend = own if hasattr(own, "acquire") else await stack.enter_async_context(open_backend(own))
        cache = stack.enter_context(closing(ThreadCache(cache_bytes)))
        yield Store(backend, lease, max_update_bytes, redact, cache)
