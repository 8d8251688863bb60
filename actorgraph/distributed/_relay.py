"""A worker's relay: one log in the store that carries the turn events of all its runs to the front ends.

A record is a batch, with a line for each run: the run's name, and a JSON array of rows. So the store takes a few dozen
writes a second from a worker, however many tokens there are, and a reader decodes only the runs that it follows. A
thread's notes tell where its run is relayed. No commit waits for any of this, and what cannot be written is dropped,
which readers see from the rows' numbers.

A worker trims its log as runs end, and deletes it when it is idle or stops. Any worker deletes one whose lease lapsed.
"""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import attrs
import trio

import actorgraph as ag
from actorgraph.distributed._internals import (
    RELAY,
    Entry,
    Feed,
    Recorder,
    Search,
    find_logs,
    new_summary,
    pack_summary,
    release_lease,
    tails,
    to_json,
    warn,
)
from actorgraph.stores import Backend, Lease

BATCH_SECONDS = 0.02
LEASE_SECONDS = 60.0
MOST_KEPT_SECONDS = 600.0
MOST_KEPT_BYTES = 64 * 2**20
MOST_UNSENT_BYTES = 8 * 2**20

_RETRY_SECONDS = 0.5
_LAST_READ_SECONDS = 0.3
_STOP_SECONDS = 3.0
_ENCODER = json.JSONEncoder(separators=(",", ":"))
_TURN_EVENTS: dict[str, type[ag.Event]] = {cls.type: cls for cls in (ag.Emitted, ag.TurnStarted, ag.TurnFinished)}


class Pointer(NamedTuple):
    """Where a run is relayed: in `log`, from the record `start` on.

    Once the run has finished, `stop` is past its last record and `total` is the number of its last row.
    """

    log: str
    run: str
    start: int
    stop: int | None = None
    total: int | None = None


@attrs.frozen(kw_only=True)
class Committed(ag.Event):
    """Marks the place of a change among the turn events. The change itself is read from the journal."""

    type = "change"


def entries_in(run: str, line: bytes) -> Iterator[Entry]:
    """A row is a number, a seq, a time, a value and the event's other fields, or null to repeat the last row's."""
    cls: type[ag.Event] = Committed
    fields: dict[str, Any] = {}
    for number, seq, time, value, given in json.loads(line):
        if given is not None:
            cls = _TURN_EVENTS.get(given.pop("type"), Committed)
            fields = {**given, "path": tuple(given["path"])}
        yield Entry(ag.Emitted(**fields, data=value) if cls is ag.Emitted else cls(**fields), seq, time, run, number)


class RelayedRun:
    """The `Sink` of one run's `Recorder`. A subgraph's changes do not cross, so it numbers the rows itself."""

    def __init__(self, relay: "Relay", feed: Feed) -> None:
        self.pointer = Pointer(relay.log, Recorder(feed, self).run, relay.position)
        self._relay, self._count = relay, 0
        self._rows: list[str] = []
        self._emitter: tuple[object, ...] = ()

    def add(self, entry: Entry) -> bool:
        event = entry.event
        if entry.number and not isinstance(event, ag.Change):
            self._count += 1
            with suppress(Exception):  # A value that cannot be shown as JSON leaves a gap, and does not fail its node.
                self._add_row(entry, self._count)
        elif isinstance(event, ag.Change) and not event.path:
            self._add_row(entry, 0)
        return False

    def _add_row(self, entry: Entry, number: int) -> None:
        event = entry.event
        emitter: tuple[object, ...] = ()
        if type(event) is ag.Emitted:
            emitter, value = (event.turn, event.attempt, event.kind), _ENCODER.encode(to_json(event.data))
            fields = "null" if emitter == self._emitter else _ENCODER.encode({**_place_of(event), "kind": event.kind})
        elif isinstance(event, ag.Change):
            value, fields = "null", _ENCODER.encode(_place_of(event))
        else:
            value, fields = "null", _ENCODER.encode({k: v for k, v in event.to_json().items() if k != "id"})
        row = f"[{number},{entry.seq},{entry.time:.4f},{value},{fields}]"
        if self._relay.make_room(self, len(row)):
            self._rows.append(row)
            self._emitter = emitter

    def take_line(self) -> str:
        rows, self._rows, self._emitter = self._rows, [], ()
        return f"{self.pointer.run}[{','.join(rows)}]"

    def finished(self) -> Pointer:
        """One record may be on its way to the store, and the rest of the run is then in the next."""
        return self.pointer._replace(stop=self._relay.position + 2, total=self._count)

    def unread(self) -> int:
        return 0

    def drop_slow_tails(self) -> None: ...


def _place_of(event: ag.Event) -> dict[str, Any]:
    return {"type": event.type, "node": event.node, "path": event.path, "turn": event.turn, "attempt": event.attempt}


class Relay:
    """`position` is that of the next record in `log`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._running: dict[RelayedRun, None] = {}
        self._unsent: dict[RelayedRun, None] = {}
        self._unsent_bytes = 0
        self._record: bytes | None = None  # kept until it is known to be written, since an append may be repeated
        self._has_rows = trio.Event()
        self._begin_log()

    def _begin_log(self) -> None:
        self.log, self.position = f"{RELAY}:{os.urandom(20).hex()}", 0
        self._lease: Lease | None = None
        self._records: deque[tuple[float, int]] = deque()  # the time and size of each that is kept
        self._ended: deque[tuple[float, int]] = deque()  # the end time and first position of each recent run
        self._renewed_at = 0.0

    def begin_run(self, feed: Feed) -> tuple[RelayedRun, Callable[[], None]]:
        """Relay a run, and return it with what to call when it has ended."""
        self._running[run := RelayedRun(self, feed)] = None

        def end() -> None:
            del self._running[run]
            if run.pointer.log == self.log:
                self._ended.append((trio.current_time(), run.pointer.start))

        return run, end

    def make_room(self, run: RelayedRun, size: int) -> bool:
        """Whether a row of this size can go into the next batch."""
        if self._unsent_bytes + size > MOST_UNSENT_BYTES or run.pointer.log != self.log:
            return False
        self._unsent_bytes += size
        if not self._unsent:
            self._has_rows.set()
        self._unsent[run] = None
        return True

    async def serve(self) -> None:
        """Write until cancelled. Then write the rest, give readers a moment, and delete the log."""
        try:
            tidy_at = 0.0
            while True:
                if self._record is None:
                    with trio.move_on_at(tidy_at):
                        await self._has_rows.wait()
                began = trio.current_time()
                try:
                    await self._write()
                    if began >= tidy_at:
                        tidy_at = began + min(tails.KEPT_SECONDS, LEASE_SECONDS) / 10
                        await self._tidy()
                except Exception as error:  # A fault here must not end the worker and all its runs.
                    warn("turn events not relayed", error=type(error).__name__)
                    await trio.sleep(_RETRY_SECONDS)
                    await self._leave_if_deleted()
                await trio.sleep_until(began + BATCH_SECONDS)
        finally:
            with trio.move_on_after(_STOP_SECONDS, shield=True), suppress(Exception):
                await self._write()
                if self._records:
                    await trio.sleep_until(self._records[-1][0] + _LAST_READ_SECONDS)
                await self._delete()

    async def _write(self) -> None:
        if self._record is None and self._unsent:
            self._record = "\n".join(run.take_line() for run in self._unsent).encode()
            self._unsent, self._unsent_bytes, self._has_rows = {}, 0, trio.Event()
        if self._record is None:
            return
        if self._lease is None:
            self._renewed_at = trio.current_time()
            self._lease = await self._backend.acquire(self.log, LEASE_SECONDS)
        # With this summary the store's index finds the log, as stopped, once its lease has lapsed.
        summary = None if self.position else pack_summary(new_summary("", "running", {}))
        await self._backend.append(self.log, self._lease, self.position, self._record, summary)
        self._records.append((trio.current_time(), len(self._record)))
        self._record, self.position = None, self.position + 1

    async def _tidy(self) -> None:
        """Keep the records of the runs that go on or have just ended, within the limits."""
        now = trio.current_time()
        while self._ended and self._ended[0][0] < now - tails.KEPT_SECONDS:
            self._ended.popleft()
        if self._lease is None:
            return
        starts = [run.pointer.start for run in self._running if run.pointer.log == self.log]
        if not (starts or self._ended or self._unsent):
            await self._delete()
            return
        if now > self._renewed_at + LEASE_SECONDS / 4:
            await self._backend.renew(self.log, self._lease, LEASE_SECONDS)
            self._renewed_at = now
        needed = min([*starts, *(start for _, start in self._ended)], default=self.position)
        first = kept_from = self.position - len(self._records)
        size = sum(size for _, size in self._records)
        while self._records and (
            first < needed or size > MOST_KEPT_BYTES or self._records[0][0] < now - MOST_KEPT_SECONDS
        ):
            first, size = first + 1, size - self._records.popleft()[1]
        if first > kept_from:
            await self._backend.trim(self.log, self._lease, first)

    async def _delete(self) -> None:
        log, lease = self.log, self._lease
        self._begin_log()
        if lease is not None:
            await self._backend.delete(log, lease)

    async def _leave_if_deleted(self) -> None:
        """Another worker deletes the log of one that was frozen or cut off. Later runs then get a new one."""
        with suppress(Exception):
            if self.position and await self._backend.head(self.log) is None:
                for run in self._unsent:
                    run.take_line()
                self._unsent, self._unsent_bytes, self._record, self._has_rows = {}, 0, None, trio.Event()
                self._begin_log()


async def delete_abandoned_relays(backend: Backend) -> None:
    """Now and then, delete the logs of workers that died."""
    while True:
        try:
            for log in await find_logs(backend, Search(kind=RELAY[0], status="stopped")):
                with suppress(ag.ThreadBusy):
                    lease = await backend.acquire(log.id, LEASE_SECONDS / 10)
                    try:
                        await backend.delete(log.id, lease)
                    finally:
                        await release_lease(backend, log.id, lease)
        except Exception as error:
            warn("relays not tidied", error=type(error).__name__)
        await trio.sleep(LEASE_SECONDS / 2)
