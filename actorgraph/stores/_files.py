"""The file backend: a folder of logs for each thread, and a lease file that is locked during each write."""

import errno
import hashlib
import heapq
import math
import os
import re
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from actorgraph._errors import StoreError
from actorgraph.stores import _rules
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Driver, Setup, T, Work
from actorgraph.stores._file_index import TOKEN_BYTE, Marker, Markers
from actorgraph.stores._file_logs import Damage, Extent, ThreadLogs, put, sync_folder
from actorgraph.stores._index import UNINDEXED, indexed, indexed_head
from actorgraph.stores._liveness import HolderLiveness, try_lock, unlock_and_close
from actorgraph.stores._query import Query, SortKey, needs_due, sort_key

_MARKER = "actorgraph-store"
_LEASE = struct.Struct("<Qd16s")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _LeaseRecord(NamedTuple):
    """A lease file's content. It is never synced to disk, since a power cut ends its holder too."""

    token: int | None = None
    expires: float = 0.0
    holder: str | None = None


class _Writing(NamedTuple):
    token: int
    since: int  # The records from here on were written under `token`.
    tail: Extent | None


class _Shared:
    """What the drivers of one store have in common."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.holders = HolderLiveness(root / "holders")
        self.markers = Markers(root)
        self.writing: dict[str, _Writing] = {}  # An entry is used only under its thread's lock.
        self.ids: dict[str, str] = {}  # by key


def setup(root: Path) -> Setup:
    shared = _Shared(root)
    return Setup(f"file://{root}", lambda: _FileDriver(shared), 8, 4, is_local=True, cleanup=shared.holders.close)


def _key(thread: str) -> str:
    return hashlib.sha256(thread.encode()).hexdigest()[:40]


def _damaged(error: Exception) -> StoreError:
    return StoreError(f"A thread is damaged: {error}. Restore its folder from a backup.")


def _read_lease(fd: int) -> _LeaseRecord:
    data = os.pread(fd, _LEASE.size, 0)
    if len(data) < _LEASE.size:
        return _LeaseRecord()
    token, expires, holder = _LEASE.unpack(data)
    return _LeaseRecord(token, expires, holder.hex())


def _write_lease(fd: int, token: int, seconds: float, holder: str) -> None:
    if os.pwrite(fd, _LEASE.pack(token, time.time() + seconds, bytes.fromhex(holder)), 0) < _LEASE.size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class _FileDriver(Driver):
    def __init__(self, shared: _Shared) -> None:
        self._shared, self._root, self._markers = shared, str(shared.root), shared.markers
        self._label = f"The folder {self._root!r}"
        self._polled: dict[str, tuple[object, int]] = {}

    def run(self, work: Work[T]) -> T:
        try:
            return work(self)
        except OSError as error:
            if _rules.is_out_of_descriptors(error):
                raise _rules.out_of_descriptors(self._label) from error
            remedy = "Free some space on its disk." if error.errno in _FULL else "Check the path and its permissions."
            raise StoreError(f"{self._label} failed: {error}. {remedy}") from error
        except Damage as error:
            raise _damaged(error) from None

    def prepare(self) -> None:
        root = self._shared.root
        if root.exists() and not root.is_dir():
            raise _rules.not_a_store(f"The path {self._root!r}")
        created = [folder for folder in (root, *root.parents) if not folder.exists()]
        root.mkdir(parents=True, exist_ok=True)
        # The marker is written first. If another process is creating the store, only its draft can be here yet.
        names = [name for name in os.listdir(root) if name != "lost+found" and not name.startswith(f"{_MARKER}.")]
        if not names:
            put(root / _MARKER, b"actorgraph files %d\n" % _rules.LAYOUT)
        marker = (root / _MARKER).read_bytes() if (root / _MARKER).is_file() else b""
        if not (layout := re.fullmatch(rb"actorgraph files (\d{1,9})\s*", marker)):
            raise _rules.not_a_store(self._label)
        _rules.check_layout(self._label, int(layout[1]))
        for folder in (root / "leases", root / "threads"):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                created.append(folder)
        for parent in {folder.parent for folder in created}:
            sync_folder(parent)
        if not names:
            self._markers.set_complete(0)

    def _logs(self, key: str) -> ThreadLogs:
        return ThreadLogs(f"{self._root}/threads/{key}")

    def _lease_path(self, thread: str) -> str:
        return f"{self._root}/leases/{_key(thread)}"

    @contextmanager
    def _locked(self, thread: str, flags: int = 0) -> Iterator[int]:
        deadline = time.monotonic() + _rules.LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fd = os.open(self._lease_path(thread), os.O_RDWR | flags, 0o666)
            except FileNotFoundError:
                if flags:
                    raise
                raise _rules.lease_lost(thread) from None
            try:
                # A release removes the file, and a lock on a removed file keeps nobody out.
                if try_lock(fd) and os.fstat(fd).st_nlink:
                    yield fd
                    return
            finally:
                unlock_and_close(fd)
            time.sleep(0.0005)
        raise _rules.locked(f"Thread {thread!r} in {self._root!r}")

    @contextmanager
    def _held(self, thread: str, token: int) -> Iterator[int]:
        with self._locked(thread) as fd:
            if _read_lease(fd).token != token:
                raise _rules.lease_lost(thread)
            yield fd

    def _current_lease(self, thread: str) -> _LeaseRecord:
        try:
            with open(self._lease_path(thread), "rb", buffering=0) as file:
                return _read_lease(file.fileno())
        except FileNotFoundError:
            return _LeaseRecord()

    def _leased_for(self, thread: str) -> float:
        claim = self._current_lease(thread)
        return self._shared.holders.leased_for(claim.holder, claim.expires)

    def _next_token(self) -> int:
        # An append is atomic, so the offset at which it ends is a counter. A lock could be kept by a frozen process.
        with open(f"{self._root}/tokens", "ab", buffering=0) as file:
            file.write(TOKEN_BYTE)
            return file.tell()

    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        # Check without the lock first, so that a thread that is busy writing is refused at once.
        if not (left := self._leased_for(thread)):
            with self._locked(thread, os.O_CREAT) as fd:
                if not (left := self._leased_for(thread)):
                    token = self._next_token()
                    _write_lease(fd, token, seconds, self._shared.holders.own_name())
                    return token
        raise _rules.busy(thread, left)

    def renew(self, thread: str, token: int, seconds: float) -> None:
        with self._held(thread, token) as fd:
            _write_lease(fd, token, seconds, self._shared.holders.own_name())

    def _drop_lease(self, thread: str) -> None:
        self._shared.writing.pop(thread, None)
        os.unlink(self._lease_path(thread))

    def release(self, thread: str, token: int) -> None:
        try:
            with self._held(thread, token):
                self._drop_lease(thread)
        except StoreError:
            if self._current_lease(thread).token == token:
                raise

    def append(self, thread: str, token: int, position: int, record: bytes, summary: bytes | None) -> None:
        logs, writing = self._logs(_key(thread)), self._shared.writing
        with self._held(thread, token):
            known = writing.get(thread)
            since, tail = known[1:] if known and known.token == token else (None, None)
            if tail is None or not logs.is_tail(tail):
                tail = logs.tail() if logs.exists() else None
            end = tail.end if tail else 0
            since = end if since is None else since
            if position != end:
                if since <= position < end and next(logs.rows(position, end), None) == (position, record):
                    return
                raise _rules.misplaced(thread, position, end)
            writing[thread] = _Writing(token, since, None)  # After a failure, only the disk knows the tail.
            with self._moving_marker(thread, tail.summary if tail and end else None, summary):
                writing[thread] = _Writing(token, since, logs.append(tail or logs.create(thread), record, summary))

    @contextmanager
    def _moving_marker(self, thread: str, before: bytes | None, after: bytes | None) -> Iterator[None]:
        """Keep the index right around an append. `before` is None for the thread's first."""
        old = new = None
        if before is None or after is not None:
            old = None if before is None else Marker(_key(thread), indexed(thread, before))
            new = Marker(_key(thread), indexed(thread, after or b""))
        if new and new != old:
            self._markers.add([new])
        yield
        if old and old != new:
            self._markers.remove(old)

    def _read_unlocked(self, key: str, look: Callable[[ThreadLogs], T]) -> T | None:
        """Read without a lock. A writer's trim, delete or repair can look like damage, but only for a moment."""
        logs = self._logs(key)
        for pause in (0.0, 0.001, 0.005, 0.02):
            if not logs.exists():
                return None
            with suppress(Damage, OSError, StoreError):
                return look(logs)
            time.sleep(pause)
        try:
            return look(logs) if logs.exists() else None
        except FileNotFoundError as error:
            raise Damage(f"{error.filename!r} is missing") from None
        except OSError as error:
            if error.errno in (errno.EIO, errno.ENOTDIR):
                raise Damage(f"the folder {key!r} in {self._root!r} cannot be read ({error})") from None
            raise

    def _bounds(self, thread: str, logs: ThreadLogs) -> tuple[int, Extent]:
        (labelled, first), tail = logs.label(), logs.tail()
        if labelled != thread:
            raise Damage(f"the folder of {thread!r} in {self._root!r} holds the thread {labelled!r}")
        if first > tail.end:
            raise _rules.gap(thread, tail.end)
        return first, tail

    def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        def look(logs: ThreadLogs) -> list[bytes]:
            first, tail = self._bounds(thread, logs)
            rows = logs.rows(start, min(tail.end, start + limit))
            return _rules.read_page(thread, first, tail.end, start, limit, rows)

        return self._read_unlocked(_key(thread), look) or []

    def head(self, thread: str) -> Head | None:
        bounds = self._read_unlocked(_key(thread), lambda logs: self._bounds(thread, logs))
        if bounds is None or not bounds[1].end:
            return None
        first, tail = bounds
        return Head(thread, first, tail.end, tail.summary, self._leased_for(thread))

    def _identify(self, key: str) -> str | None:
        """The id of the thread in a folder, or None if it has just been deleted. A lost id gives the folder's name."""
        try:
            return self._read_unlocked(key, lambda logs: logs.label()[0])
        except Damage:
            guesses = (guess.decode(errors="replace") for guess in self._logs(key).label_guesses())
            return next((guess for guess in guesses if _key(guess) == key), ascii(key)[1:-1])

    def _listed(self, thread: str, key: str) -> Head | None:
        try:
            if key != _key(thread):
                raise Damage(f"the folder {f'{self._root}/threads/{key}'!r} has lost its label, or was renamed")
            return self.head(thread)
        except Damage as error:
            return _rules.damaged_head(thread, _damaged(error))
        except StoreError as error:
            return _rules.damaged_head(thread, error)

    def _ids(self) -> dict[str, str]:
        """The id of every thread, by its key."""
        known, ids = self._shared.ids, {}
        for key in os.listdir(f"{self._root}/threads"):
            if "." not in key and (thread := known.get(key) or self._identify(key)):
                ids[key] = thread
        # A folder whose id is lost is looked at again each time, since it may have been restored.
        self._shared.ids = {key: thread for key, thread in ids.items() if thread != key}
        return ids

    def heads(self, after: str, limit: int) -> list[Head]:
        later = [(thread, key) for key, thread in self._ids().items() if thread > after]
        heapq.heapify(later)
        heads: list[Head] = []
        while later and len(heads) < limit:
            if head := self._listed(*heapq.heappop(later)):
                heads.append(head)
        return heads

    def unindexed(self, after: str, limit: int) -> list[Head] | None:
        if (markers := self._markers.unindexed()) is None:
            return None
        later = sorted((thread, marker) for thread, marker in self._identified(markers) if thread > after)
        return list(islice(filter(None, (self._marked(*each) for each in later)), limit))

    def build_index(self) -> None:
        last = self._markers.last_token()
        if not any(map(self._may_write_unindexed, os.listdir(f"{self._root}/leases"))):
            heads = ((key, self._listed(thread, key)) for key, thread in self._ids().items())
            self._markers.add(Marker(key, indexed_head(head)) for key, head in heads if head)
            self._markers.set_complete(last)

    def _may_write_unindexed(self, key: str) -> bool:
        """Whether a live process of an earlier release has this lease, even a lapsed one, or may be taking it."""
        with suppress(FileNotFoundError), open(f"{self._root}/leases/{key}", "rb", buffering=0) as file:
            was_locked = not try_lock(file.fileno(), shared=True)
            token, _, holder = _read_lease(file.fileno())
            if token is None or not self._shared.holders.leased_for(holder, math.inf):
                return was_locked
            return not self._markers.is_ours(token)
        return False

    def reindex(self, heads: Sequence[Head]) -> None:
        """Only damage is left to note: other markers are put right when they are read."""
        keys = (_key(head.thread) for head in heads if indexed_head(head) == UNINDEXED)
        self._markers.add(Marker(key, UNINDEXED) for key in keys if self._logs(key).exists())

    def lookup(self, query: Query) -> list[tuple[SortKey, Head | None]] | None:
        # Damage counts as failure, and shows only in a thread's own files. And a search of every status could miss a
        # marker that moves meanwhile, which matters only by id: otherwise its thread has moved in the order too.
        if "failed" in query.statuses and query.order == "id" and not needs_due(query):
            return None
        if (markers := self._markers.matching(query)) is None:
            return None
        keyed = ((sort_key(query.order, id, *marker.entry[1:]), marker) for id, marker in self._identified(markers))
        first = heapq.nsmallest(query.limit, (pair for pair in keyed if pair[0] > query.after), key=lambda p: p[0])
        return [(key, self._marked(key[1], marker)) for key, marker in first]

    def _identified(self, markers: list[Marker]) -> Iterator[tuple[str, Marker]]:
        for marker in markers:
            thread = self._shared.ids.get(marker.key) or self._identify(marker.key)
            if thread is None:
                self._put_right(None, marker)
                continue
            if thread != marker.key:
                self._shared.ids[marker.key] = thread
            yield thread, marker

    def _marked(self, thread: str, marker: Marker) -> Head | None:
        head = self._listed(thread, marker.key)
        if head is None or (not head.damage and indexed_head(head) != marker.entry):
            self._put_right(thread, marker)
        return head

    def _put_right(self, thread: str | None, marker: Marker) -> None:
        """Replace a marker that is out of date, unless its thread is leased. `thread` is None if it was gone."""
        path = f"{self._root}/leases/{marker.key}"
        with suppress(OSError, StoreError, Damage):
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            try:
                if try_lock(fd) and os.fstat(fd).st_nlink and _read_lease(fd).token is None:
                    try:
                        self._replace_marker(thread or self._identify(marker.key), marker)
                    finally:
                        os.unlink(path)
            finally:
                unlock_and_close(fd)

    def _replace_marker(self, thread: str | None, marker: Marker) -> None:
        head = None if thread is None else self._listed(thread, marker.key)
        right = [Marker(marker.key, indexed_head(head))] if head else []
        if marker not in right:
            self._markers.add(right)
            self._markers.remove(marker)

    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        polled = {}
        for thread in threads:
            if stamp := self._read_unlocked(key := _key(thread), ThreadLogs.stamp):
                if (seen := self._polled.get(thread)) and seen[0] == stamp:
                    polled[thread] = seen
                elif tail := self._read_unlocked(key, ThreadLogs.tail):
                    polled[thread] = stamp, tail.end
        self._polled = polled
        return {thread: end for thread, (_, end) in polled.items()}

    def trim(self, thread: str, token: int, first: int) -> None:
        logs = self._logs(_key(thread))
        with self._held(thread, token):
            kept, end = (logs.label()[1], logs.tail().end) if logs.exists() else (0, 0)
            if first > end:
                raise _rules.misplaced(thread, first, end)
            if known := self._shared.writing.get(thread):
                self._shared.writing[thread] = known._replace(tail=None)
            if first > kept:
                logs.trim(thread, first)

    def delete(self, thread: str, token: int) -> None:
        with self._held(thread, token):
            head = self._listed(thread, _key(thread))
            self._logs(_key(thread)).delete()
            if head:
                self._markers.remove(Marker(_key(thread), indexed_head(head)))
            self._drop_lease(thread)
