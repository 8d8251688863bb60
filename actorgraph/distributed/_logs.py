"""The two logs that stand beside each thread in the store, so that Temporal carries nothing but a thread's id.

Clients append **requests** to one. The worker that holds the thread appends **notes** to the other: what became of each
request and run, together with its cursor, from which any other worker can go on. Neither log has a summary, so
`Store.threads` lists neither. Signals and keys go to the thread's inbox, as on a host.

Three rules make a request take effect exactly once:

1. A client wakes the workflow and then appends, both under the lock of that log, and a worker takes that lock before
   it leaves. So a stored request is served even if its client dies.
2. A worker takes the thread's lease, then that of the notes, and only then reads the cursor. So one that was frozen
   can write to neither.
3. Before it applies a request, a worker notes an intent with how the thread stands. Whoever finds an intent compares
   the thread with it, to tell whether the request took effect.
"""

import json
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import attrs
import trio

import actorgraph as ag
from actorgraph.distributed._internals import FLEET_NOTES, SideLog, acquire_lease, ungrouped
from actorgraph.distributed._relay import Pointer
from actorgraph.distributed._wire import redact_error
from actorgraph.stores import Backend

Note = dict[str, Any]

# The lease on the notes only fences, so it may lapse at once.
_NOTES_LEASE_SECONDS = 0.005
_NOTES_KEPT = 4096
_TRIM_EVERY = 256
_PAGE = 64


@attrs.frozen(kw_only=True)
class Request:
    """What a client asks for. `body` is the encoded input or answers, or for `withdraw` the id of a run.

    `key` is the digest of the caller's, and `trace` has the W3C headers of the caller's trace.
    """

    id: str
    kind: Literal["input", "resume", "answer", "cancel", "withdraw"]
    graph: str
    body: Any = None
    on_busy: str = "reject"
    options: dict[str, Any] = attrs.field(factory=dict)
    key: str | None = None
    trace: dict[str, str] | None = None

    def dump(self) -> bytes:
        # With no key and no trace, it is a request that workers from before those can read too.
        fields = attrs.asdict(self, recurse=False)
        return dump({name: value for name, value in fields.items() if value or name not in ("key", "trace")})


@attrs.define(kw_only=True)
class Cursor:
    """How far the fleet has come with a thread.

    `seen` is the position of the first request with no reply, and `queue` has the position and id of those that wait.
    `run` is the id of the current run; `graph` and `options` are those of the last one. `asked` has the questions
    that notes have announced. `failures` counts the attempts at the thread that have failed since a run last began.
    """

    seen: int = 0
    queue: list[list[Any]] = attrs.field(factory=list)
    intent: dict[str, Any] | None = None
    run: str | None = None
    graph: str = ""
    options: dict[str, Any] = attrs.field(factory=dict)
    asked: list[str] = attrs.field(factory=list)
    failures: int = 0


def dump(data: Any) -> bytes:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")


def _load(record: bytes) -> Any:
    return json.loads(record.decode("utf-8", "surrogatepass"))


async def first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    """Wait until one returns, and cancel the others. Of several errors, one comes out."""
    errors: list[Exception] = []

    async def wait_for(wait: Callable[[], Awaitable[object]]) -> None:
        try:
            await wait()
        except Exception as error:
            errors.append(error)
        nursery.cancel_scope.cancel()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            for wait in waits:
                nursery.start_soon(wait_for, wait)
    if errors:
        raise errors[0]


class Requests(SideLog):
    def __init__(self, backend: Backend, thread: str) -> None:
        super().__init__(backend, "\x1einbox", thread)

    async def post(self, record: bytes, wake: Callable[[], Awaitable[None]]) -> None:
        async with self.locked() as lease:
            await wake()
            await self.backend.append(self.id, lease, await self.end(), record, None)

    async def read(self, position: int) -> Request | None:
        records = await self.backend.read(self.id, position, 1)
        return Request(**_load(records[0])) if records else None

    async def close(self, cursor: Cursor) -> bool:
        """Whether every request has its reply. If so, those that are done with are dropped."""
        async with self.locked() as lease:
            if await self.end() > cursor.seen:
                return False
            if cursor.seen:
                await self.backend.trim(self.id, lease, min([cursor.seen, *(at for at, _ in cursor.queue)]))
            return True


class Notes(SideLog):
    """Reads the notes from `position` on. `cursor`, and the `pointer` to a relay, are those of the last record read."""

    def __init__(self, backend: Backend, thread: str) -> None:
        super().__init__(backend, FLEET_NOTES, thread)
        self.position, self.cursor = 0, Cursor()
        self.pointer: Pointer | None = None
        self.unread: deque[Note] = deque()

    async def seek(self) -> None:
        """Go to the end."""
        if end := await self.end():
            self.position = end - 1
            await self.read()
        self.unread.clear()

    async def read(self) -> bool:
        """Add the next notes to `unread`, and say whether there was any record."""
        try:
            records = await self.backend.read(self.id, self.position, _PAGE)
        except ag.StoreError:
            if (head := await self.backend.head(self.id)) is None or head.first <= self.position:
                raise
            raise ag.Lagged("The thread was deleted, or has had too many runs since. Load it instead.") from None
        for record in map(_load, records):
            self.cursor = Cursor(**record["cursor"])
            self.pointer = Pointer(*record["relay"]) if record.get("relay") else None
            self.unread += record["notes"]
        self.position += len(records)
        return bool(records)


class NoteWriter(Notes):
    """Collects notes, and writes them in one record with the cursor as it then is. Errors go through `redact`."""

    def __init__(self, backend: Backend, thread: str, redact: Callable[[str], str] | None = None) -> None:
        super().__init__(backend, thread)
        self._redact = redact

    async def open(self) -> None:
        self._lease = await acquire_lease(self.backend, self.id, _NOTES_LEASE_SECONDS)
        await self.rewind()

    async def rewind(self) -> None:
        """Forget what has not been written, and read the cursor again."""
        self._unsent: list[Note] = []
        self.position, self.cursor, self.pointer = 0, Cursor(), None
        await self.seek()
        self._failures_written = self.cursor.failures

    def add(self, type: str, **details: Any) -> None:
        if "error" in details and self._redact is not None:
            details["error"] = redact_error(details["error"], self._redact)
        if type == "finished" and self.pointer is not None and self.pointer.total is None:
            self.pointer = None  # The worker that relayed the run did not see it to its end.
        self._unsent.append({"type": type, **details})

    def point_to(self, pointer: Pointer, seq: int) -> None:
        self.pointer = pointer
        self.add("relayed", pointer=pointer, seq=seq)

    def reply(self, request: Request, at: int, type: str, **details: Any) -> None:
        """Say what became of the request at the position `at`, and be done with it."""
        cursor = self.cursor
        cursor.seen, cursor.intent = max(cursor.seen, at + 1), None
        cursor.queue = [entry for entry in cursor.queue if entry[0] != at]
        self.add(type, request=request.id, **details)

    async def flush(self, *, force: bool = False) -> None:
        if not (self._unsent or force or self.cursor.failures != self._failures_written):
            return
        cursor = attrs.asdict(self.cursor, recurse=False)
        record = dump({"cursor": cursor, "notes": self._unsent, "relay": self.pointer})
        await self.backend.append(self.id, self._lease, self.position, record, None)
        self._unsent, self._failures_written = [], self.cursor.failures
        self.position += 1
        if self.position > _NOTES_KEPT and self.position % _TRIM_EVERY == 0:
            await self.backend.trim(self.id, self._lease, self.position - _NOTES_KEPT)

    async def erase(self, refusal: dict[str, Any]) -> None:
        """Refuse what is queued, and keep only the cursor, with none of the user's data."""
        await self.open()
        cursor = self.cursor
        for at, id in cursor.queue:
            self.add("refused", request=id, error=refusal)
            if cursor.intent is not None and cursor.intent["at"] == at:
                cursor.intent = None
        cursor.queue, self.pointer = [], None
        if self.position:
            await self.flush(force=True)
            await self.backend.trim(self.id, self._lease, self.position - 1)
