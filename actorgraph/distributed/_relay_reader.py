"""Reading the workers' relays in a front end. One task follows each log, for all the runs that are wanted from it."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import trio

import actorgraph as ag
from actorgraph.distributed._internals import Entry
from actorgraph.distributed._relay import Pointer, entries_in
from actorgraph.stores import Backend

_PAGE = 64
# A store's `wait` may be a tenth of a second late, so a log that has just had records is asked directly.
_POLL_SECONDS, _POLL_FOR_SECONDS = 0.01, 1.0
_WAIT_SECONDS = 5.0
_RETRY_SECONDS = 0.5


class FollowedRun:
    """The `entries` of one run that have been read and not yet taken. `on_entries` is called when more have come."""

    def __init__(self, pointer: Pointer, on_entries: Callable[[], None]) -> None:
        self.pointer, self.on_entries = pointer, on_entries
        self.name = pointer.run.encode()
        self.entries: deque[Entry] = deque()

    def entries_in(self, record: bytes) -> list[Entry]:
        line = next((line for line in record.split(b"\n") if line.startswith(self.name)), None)
        return [] if line is None else list(entries_in(self.pointer.run, line[len(self.name) :]))


class _LogReader:
    """Gives each record from `position` on to its `runs`."""

    def __init__(self, backend: Backend, log: str, position: int) -> None:
        self.position, self.scope = position, trio.CancelScope()
        self.runs: dict[bytes, list[FollowedRun]] = {}
        self._backend, self._log = backend, log

    async def follow(self) -> None:
        with self.scope:
            last_record_at = trio.current_time()
            while True:
                try:
                    start, records = await _read(self._backend, self._log, self.position, _PAGE)
                    self.position = start + len(records)
                    if records:
                        self._hand_out(records)
                        last_record_at = trio.current_time()
                    if trio.current_time() > last_record_at + _POLL_FOR_SECONDS:
                        await self._backend.wait(self._log, self.position, _WAIT_SECONDS)
                    elif len(records) < _PAGE:
                        await trio.sleep(_POLL_SECONDS)
                except ag.StoreError:
                    await trio.sleep(_RETRY_SECONDS)

    def _hand_out(self, records: list[bytes]) -> None:
        moved: dict[FollowedRun, None] = {}
        for line in b"\n".join(records).split(b"\n"):
            at = line.find(b"[")
            for run in self.runs.get(line[:at], ()):
                run.entries += entries_in(run.pointer.run, line[at:])
                moved[run] = None
        for run in moved:
            run.on_entries()


async def _read(backend: Backend, log: str, start: int, limit: int) -> tuple[int, list[bytes]]:
    """Some records from `start` on, or from the first that is kept, with the position that they begin at."""
    while True:
        try:
            return start, await backend.read(log, start, limit)
        except ag.StoreError:
            if (head := await backend.head(log)) is None or head.first <= start:
                raise
            start = head.first


class RelayReaders:
    """The logs that a client reads."""

    def __init__(self, backend: Backend, nursery: trio.Nursery) -> None:
        self._backend, self._nursery = backend, nursery
        self._readers: dict[str, _LogReader] = {}

    async def join(self, run: FollowedRun) -> None:
        """Give the run all that its log has of it so far, and the rest as it comes, until `leave`."""
        log = run.pointer.log
        head = None if log in self._readers else await self._backend.head(log)
        if (reader := self._readers.get(log)) is None:
            end = run.pointer.start if head is None else head.end
            reader = self._readers[log] = _LogReader(self._backend, log, end)
            self._nursery.start_soon(reader.follow, name="actorgraph relay reader")
        reader.runs.setdefault(run.name, []).append(run)
        position, stop, earlier = run.pointer.start, min(reader.position, run.pointer.stop or reader.position), []
        while position < stop:
            position, records = await _read(self._backend, log, position, min(stop - position, _PAGE))
            for record in records[: max(stop - position, 0)]:
                earlier += run.entries_in(record)
            position += len(records) or stop
        run.entries.extendleft(reversed(earlier))

    def leave(self, run: FollowedRun) -> None:
        with suppress(KeyError, ValueError):  # It may never have got as far as joining.
            reader = self._readers[run.pointer.log]
            reader.runs[run.name].remove(run)
            if not reader.runs[run.name]:
                del reader.runs[run.name]
            if not reader.runs:
                self._readers.pop(run.pointer.log).scope.cancel()
