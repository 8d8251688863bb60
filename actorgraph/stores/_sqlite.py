"""The SQLite backend: one writer, whose transactions each carry all the writes that were waiting."""

import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from actorgraph._errors import Error, StoreError
from actorgraph.stores import _rules, _sqlite_index
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Driver, Job, Setup, T, Work
from actorgraph.stores._index import indexed
from actorgraph.stores._liveness import HolderLiveness
from actorgraph.stores._query import Query, SortKey
from actorgraph.stores._sqlite_rows import Row, Rows

_APPLICATION_ID = int.from_bytes(b"AGph")
# Records sit in a rowid table: WITHOUT ROWID would give each one of over a kilobyte a page to itself.
# Opening a store compares these definitions with its own, so even their spacing is part of the layout.
_SCHEMA = (
    """CREATE TABLE threads (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, first INTEGER NOT NULL DEFAULT 0,
        next INTEGER NOT NULL DEFAULT 0, token INTEGER, since INTEGER, holder TEXT, expires REAL NOT NULL DEFAULT 0,
        summary BLOB NOT NULL DEFAULT x'')""",
    """CREATE TABLE records (
        thread INTEGER NOT NULL, position INTEGER NOT NULL, record BLOB NOT NULL, UNIQUE (thread, position))""",
    "CREATE TABLE tokens (last INTEGER NOT NULL)",
    "INSERT INTO tokens VALUES (0)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_rules.LAYOUT}",
)
# Naming the summary sets off the index's trigger, so most appends leave it out.
_MOVE = "UPDATE threads SET next = next + 1{} WHERE name = ?1 AND token = ?2 AND next = ?3"
_MOVE_END, _MOVE_END_AND_SUMMARY = _MOVE.format(""), _MOVE.format(", summary = coalesce(?4, summary)")
_ADD_RECORD = "INSERT INTO records VALUES ((SELECT id FROM threads WHERE name = ?), ?, ?)"
# No more is rewritten at once, since other writers must wait meanwhile.
_REWRITE_BYTES = 32 << 20
_READER_MILLISECONDS = 200
_REMEDIES = {
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_IOERR: "Check that its disk is sound and not full.",
    sqlite3.SQLITE_CANTOPEN: "Check that its folder exists and may be written, and that the path names a file.",
    sqlite3.SQLITE_READONLY: "Check that the file and its folder may be written.",
    sqlite3.SQLITE_TOOBIG: "Store less in one update.",
}


# The process and the file of each open connection. A forked child keeps its parent's entries.
_connections: dict[object, tuple[int, Path]] = {}


class _Shared:
    """What the drivers of one store have in common."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.holders = HolderLiveness(path.with_name(f"{path.name}-holders"))
        self.closing = threading.Lock()
        self.prepared = False  # Whether the file is known to be a store of ours.


def setup(path: Path) -> Setup:
    # SQLite's record of the locks that it holds is copied by a fork, and the locks are not. Even a new connection in
    # the child would rely on that record, and the parent would delete the write-ahead log from under it.
    if any(pid != os.getpid() and used == path for pid, used in _connections.copy().values()):
        raise StoreError(
            f"The SQLite file {str(path)!r} was open when this process was forked, so SQLite could lose what this "
            "process writes. Start it with multiprocessing.get_context('spawn'), or fork before opening the store."
        )
    shared = _Shared(path)
    connect = partial(_SqliteDriver, shared)
    return Setup(f"sqlite:///{path}", connect, 1, 2, group_commit=True, is_local=True, cleanup=shared.holders.close)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class _SqliteDriver(Driver):
    """A write raises its refusals before it changes anything, so those that share its transaction are unharmed."""

    _db: sqlite3.Connection

    def __init__(self, shared: _Shared) -> None:
        self._shared, self._path, self._holders = shared, shared.path, shared.holders
        self._label = f"The SQLite file {str(shared.path)!r}"
        self._connected = False
        self._is_deleting = self._has_deleted = False  # In this transaction, and ever.

    def _connect(self) -> None:
        # SQLite takes a file of one byte for an empty one.
        if self._path.is_file() and self._path.stat().st_size == 1:
            raise _rules.not_a_store(self._label)
        _connections[self] = os.getpid(), self._path
        self._db = sqlite3.connect(self._path, timeout=_rules.LOCK_SECONDS, isolation_level=None)
        try:
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA cell_size_check = ON")
            self._db.execute("PRAGMA secure_delete = ON")
            self._db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        except BaseException:
            self._db.close()
            raise
        self._rows, self._entries, self._connected = Rows(self._db), _sqlite_index.Entries(self._db), True

    def close(self) -> None:
        if self._connected:
            self._connected = False
            if self._has_deleted:
                with suppress(sqlite3.Error):
                    self._erase_deleted(thoroughly=True)
            # SQLite moves the log into the file when the last connection closes. Of two that close at once, neither
            # is the last; nor is any of ours while another store has the file open.
            with self._shared.closing, suppress(sqlite3.Error), closing(self._db):
                if self._shared.prepared:
                    self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        _connections.pop(self, None)

    def run(self, work: Work[T]) -> T:
        try:
            return self._transact(work)
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:  # SQLite's message may quote damaged text.
            raise self._explain(error) from error

    def run_all(self, jobs: Sequence[Job]) -> None:
        if len(jobs) > 1:
            try:
                self._transact(lambda _: self._run_together(jobs))
                return
            except Exception as error:
                if _code(error) == sqlite3.SQLITE_BUSY:
                    for job in jobs:
                        job.error = self._explain(error)
                    return
                # All were rolled back, perhaps for one that is too big for the disk. Each now gets its own try.
        super().run_all(jobs)

    def _run_together(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            try:
                job.value = job.work(self)
            except Error as refusal:
                job.error = refusal

    def _transact(self, work: Work[T]) -> T:
        if not self._connected:
            self._connect()
        try:
            result = work(self)
            self._db.commit()
        except BaseException:
            self._db.rollback()
            self._rows.forget()
            self._entries.forget()
            raise
        if self._is_deleting:
            self._is_deleting, self._has_deleted = False, True
            with suppress(sqlite3.Error):  # The threads are gone. The next delete tries again.
                self._erase_deleted(thoroughly=False)
        return result

    def _erase_deleted(self, *, thoroughly: bool) -> None:
        """Shrink the file, and empty the write-ahead log, which still holds what was deleted.

        When SQLite moves rows between pages, it may leave a copy behind. Only rewriting the file is thorough.
        """
        pages, free, page_size, shrinks = self._db.execute(
            "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size, pragma_auto_vacuum"
        ).fetchone()
        # Other writers wait for both of these steps, and the second waits for every reader.
        self._db.execute(f"PRAGMA busy_timeout = {_READER_MILLISECONDS}")
        try:
            # A file that an earlier release made must be rewritten once before it can shrink.
            if (thoroughly or (not shrinks and 4 * free >= pages)) and (pages - free) * page_size <= _REWRITE_BYTES:
                self._db.execute("PRAGMA auto_vacuum = FULL")
                self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {_rules.LOCK_SECONDS * 1000:.0f}")

    def _write(self) -> sqlite3.Connection:
        if not self._db.in_transaction:
            self._db.execute("BEGIN IMMEDIATE")
        return self._db

    def _read(self) -> Rows:
        if not self._db.in_transaction:
            self._db.execute("BEGIN")
        return self._rows

    def _explain(self, error: Exception) -> StoreError:
        if _code(error) == sqlite3.SQLITE_BUSY:
            return _rules.locked(self._label)
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return _rules.not_a_store(self._label)
        code = sqlite3.SQLITE_CANTOPEN if isinstance(error, OSError) else _code(error)
        # A connection opens three files: the database, its log and the log's index.
        if code == sqlite3.SQLITE_CANTOPEN and _rules.is_out_of_descriptors(error, needed=3):
            return _rules.out_of_descriptors(self._label)
        remedy = _REMEDIES.get(code, "If it is damaged, restore it from a backup.")
        return StoreError(f"{self._label} failed: {error}. {remedy}")

    def _is_empty(self) -> bool:
        application, layout, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or layout or tables):
            return True
        if application != _APPLICATION_ID:
            raise _rules.not_a_store(self._label)
        _rules.check_layout(self._label, layout)
        return False

    def prepare(self) -> None:
        empty = self._is_empty()
        if empty:
            self._db.execute("PRAGMA auto_vacuum = FULL")
        else:
            self._check_tables()
        self._enter_wal()
        if empty:
            db = self._write()
            if self._is_empty():
                for statement in _SCHEMA:
                    db.execute(statement)
                self._entries.create()
        self._shared.prepared = True

    def _check_tables(self) -> None:
        """A table's definition is stored as text, and with a flipped bit it may be valid and mean something else."""
        found = {text for (text,) in self._db.execute("SELECT sql FROM sqlite_master")}
        expected = _SCHEMA if found.isdisjoint(_sqlite_index.SCHEMA) else _SCHEMA + _sqlite_index.SCHEMA
        if any(statement.startswith("CREATE") and statement not in found for statement in expected):
            raise StoreError(f"{self._label} is damaged: a table is missing or altered. Restore it from a backup.")

    def _enter_wal(self) -> None:
        # When two processes switch at once, SQLite fails one of them without waiting.
        deadline = time.monotonic() + _rules.LOCK_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.005)

    def _check_free(self, thread: str) -> Row | None:
        row = self._read().find(thread)
        if row and row.is_well_formed() and (left := self._holders.leased_for(row.holder, row.expires)):
            raise _rules.busy(thread, left)
        return row

    def _held(self, thread: str, token: int) -> tuple[int, int, int]:
        query = "SELECT id, since, next FROM threads WHERE name = ? AND token = ?"
        row: tuple[int, int, int] | None = self._write().execute(query, (thread, token)).fetchone()
        if row is None:
            raise _rules.lease_lost(thread)
        return row

    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        return self.acquire_with_head(thread, seconds, attempt)[0]

    def acquire_with_head(self, thread: str, seconds: float, attempt: str) -> tuple[int, Head | None]:
        has_holder = "SELECT 1 FROM threads WHERE name = ? AND holder IS NOT NULL"
        if not self._db.in_transaction and self._db.execute(has_holder, (thread,)).fetchall():
            # Check without the write lock first, so that a thread that is busy writing is refused at once.
            self._check_free(thread)
            self._db.rollback()
        holder, db = self._holders.own_name(), self._write()
        row = self._check_free(thread)
        match db.execute("SELECT last + 1 FROM tokens").fetchall():
            case [(int(token),)]:
                db.execute("UPDATE tokens SET last = ?", (token,))
            case _:
                raise StoreError(f"{self._label} is damaged: it has lost its lease counter. Restore it from a backup.")
        self._rows.add_second_index()
        if row is None:
            db.execute("INSERT INTO threads (name) VALUES (?)", (thread,))
        db.execute(
            "UPDATE threads SET token = ?, since = next, holder = ?, expires = ? WHERE name = ?",
            (token, holder, time.time() + seconds, thread),
        )
        if row is None:
            return token, Head(thread, 0, 0, b"", seconds)
        return token, Head(thread, row.first, row.end, row.summary, seconds) if row.is_sound() else None

    def renew(self, thread: str, token: int, seconds: float) -> None:
        key, _, _ = self._held(thread, token)
        self._db.execute("UPDATE threads SET expires = ? WHERE id = ?", (time.time() + seconds, key))

    def release(self, thread: str, token: int) -> None:
        db = self._write()
        unused = "next = 0 AND NOT EXISTS (SELECT 1 FROM records WHERE thread = threads.id)"
        db.execute(f"DELETE FROM threads WHERE name = ? AND token = ? AND {unused}", (thread, token))
        db.execute("UPDATE threads SET token = NULL, holder = NULL WHERE name = ? AND token = ?", (thread, token))

    def append(self, thread: str, token: int, position: int, record: bytes, summary: bytes | None) -> None:
        db = self._write()
        if summary is None and position:
            moved = db.execute(_MOVE_END, (thread, token, position))
        else:
            if self._entries.exists():
                self._entries.put_before_append(thread, token, position, indexed(thread, summary or b""))
            moved = db.execute(_MOVE_END_AND_SUMMARY, (thread, token, position, summary))
        if moved.rowcount:
            db.execute(_ADD_RECORD, (thread, position, record))
            return
        key, since, end = self._held(thread, token)
        same = "SELECT 1 FROM records WHERE thread = ? AND position = ? AND record = ?"
        if position < since or not db.execute(same, (key, position, record)).fetchone():
            raise _rules.misplaced(thread, position, end)

    def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        row = self._read().find(thread)
        if row and not row.covers_its_records():  # One that is missing is reported below, by its position.
            raise row.damage()
        if row is None:
            return []
        query = (
            "SELECT position, CAST(record AS BLOB) FROM records "
            "WHERE thread = ? AND position >= ? AND position < ? ORDER BY position"
        )
        with closing(self._db.execute(query, (row.key, start, min(row.end, start + limit)))) as rows:
            # Damage can leave a NULL in any column, and SQLite skips a test for one that the schema forbids.
            present = (found for found in rows if found[1] is not None)
            return _rules.read_page(thread, row.first, row.end, start, limit, present)

    def _head(self, row: Row) -> Head:
        return Head(row.name, row.first, row.end, row.summary, self._holders.leased_for(row.holder, row.expires))

    def head(self, thread: str) -> Head | None:
        row = self._read().find(thread)
        if row and not row.is_sound():
            raise row.damage()
        return self._head(row) if row and row.end else None

    def heads(self, after: str, limit: int) -> list[Head]:
        heads: list[Head] = []
        with closing(self._read().after(after)) as rows:
            while len(heads) < limit and (row := next(rows, None)):
                if not row.is_sound():
                    heads.append(_rules.damaged_head(row.name, row.damage()))
                elif row.end:
                    heads.append(self._head(row))
        return heads

    def hinted_heads(self, after: str, limit: int, hints: tuple[bytes, ...]) -> list[Head]:
        rows = self._read().hinted_after(after, limit, hints)
        return [self._head(row) if row.is_sound() else _rules.damaged_head(row.name, row.damage()) for row in rows]

    def _listed(self, thread: str) -> Head | None:
        row = self._rows.find(thread)
        if row and not row.is_sound():
            return _rules.damaged_head(thread, row.damage())
        return self._head(row) if row and row.end else None

    def unindexed(self, after: str, limit: int) -> list[Head] | None:
        self._read()
        if not self._entries.exists():
            return None
        return [self._listed(name) or _rules.lost_head(name) for name in self._entries.unindexed(after, limit)]

    def build_index(self) -> None:
        self._write()
        self._rows.add_second_index()
        self._entries.create()

    def reindex(self, heads: Sequence[Head]) -> None:
        if self._entries.exists():
            self._write()
            for head in heads:
                self._entries.put(head)

    def lookup(self, query: Query) -> list[tuple[SortKey, Head | None]]:
        self._read()
        return [(key, self._listed(key[1]) or _rules.lost_head(key[1])) for key in self._entries.lookup(query)]

    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        ends: dict[str, int] = {}
        for at in range(0, len(threads), 500):  # SQLite limits the number of parameters.
            some = threads[at : at + 500]
            marks = ",".join("?" * len(some))
            query = f"SELECT name, ifnull(CAST(next AS INTEGER), 0) FROM threads WHERE name IN ({marks})"
            ends.update(self._db.execute(query, some))
        return ends

    def trim(self, thread: str, token: int, first: int) -> None:
        key, _, end = self._held(thread, token)
        if first > end:
            raise _rules.misplaced(thread, first, end)
        self._db.execute("DELETE FROM records WHERE thread = ? AND position < ?", (key, first))
        self._db.execute("UPDATE threads SET first = max(first, ?) WHERE id = ?", (first, key))

    def delete(self, thread: str, token: int) -> None:
        key, _, _ = self._held(thread, token)
        self._db.execute("DELETE FROM records WHERE thread = ?", (key,))
        self._db.execute("DELETE FROM threads WHERE id = ?", (key,))
        self._is_deleting = True
