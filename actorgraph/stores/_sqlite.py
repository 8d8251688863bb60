"""The SQLite backend: one writer, whose transactions each carry all the writes that were waiting."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from actorgraph._errors import Error, StoreError
from actorgraph.stores import _rules
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Driver, Job, T, Work
from actorgraph.stores._holders import Holders
from actorgraph.stores._threaded import Setup

_APPLICATION_ID = int.from_bytes(b"AGph")
# Records sit in a rowid table: WITHOUT ROWID would give each one of over a kilobyte a page to itself.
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
_HEADS = "SELECT name, first, next, CAST(summary AS BLOB), holder, expires FROM threads WHERE next > 0 AND name "
_REMEDIES = {
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_IOERR: "Check that its disk is sound and not full.",
    sqlite3.SQLITE_CANTOPEN: "Check that its folder exists and may be written, and that the path names a file.",
    sqlite3.SQLITE_READONLY: "Check that the file and its folder may be written.",
    sqlite3.SQLITE_TOOBIG: "Store less in one update.",
}


def setup(path: Path) -> Setup:
    holders = Holders(path.with_name(f"{path.name}-holders"))
    return Setup(f"sqlite:///{path}", lambda: _Sqlite(path, holders), 1, 2, group_commit=True, cleanup=holders.close)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class _Sqlite(Driver):
    """A write raises its refusals before it changes anything, so those that share its transaction are unharmed."""

    _db: sqlite3.Connection

    def __init__(self, path: Path, holders: Holders) -> None:
        self._path, self._holders = path, holders
        self._place = f"The SQLite file {str(path)!r}"
        self._connected = False

    def _connect(self) -> None:
        # SQLite takes a file of one byte for an empty one.
        if self._path.is_file() and self._path.stat().st_size == 1:
            raise _rules.foreign(self._place)
        self._db = sqlite3.connect(self._path, timeout=_rules.LOCK_PATIENCE, isolation_level=None)
        try:
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        except sqlite3.Error:
            self._db.close()
            raise
        self._connected = True

    def close(self) -> None:
        if self._connected:
            self._connected = False
            with suppress(sqlite3.Error):
                self._db.close()

    def run(self, work: Work[T]) -> T:
        try:
            return self._transact(work)
        except (sqlite3.Error, OSError) as error:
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
            raise
        return result

    def _write(self) -> sqlite3.Connection:
        if not self._db.in_transaction:
            self._db.execute("BEGIN IMMEDIATE")
        return self._db

    def _explain(self, error: Exception) -> StoreError:
        if _code(error) == sqlite3.SQLITE_BUSY:
            return _rules.locked(self._place)
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return _rules.foreign(self._place)
        code = sqlite3.SQLITE_CANTOPEN if isinstance(error, OSError) else _code(error)
        remedy = _REMEDIES.get(code, "If it is damaged, restore it from a backup.")
        return StoreError(f"{self._place} failed: {error}. {remedy}")

    def _is_empty(self) -> bool:
        application, layout, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or layout or tables):
            return True
        if application != _APPLICATION_ID:
            raise _rules.foreign(self._place)
        _rules.check_layout(self._place, layout)
        return False

    def prepare(self) -> None:
        empty = self._is_empty()
        self._enter_wal()
        if empty:
            db = self._write()
            if self._is_empty():
                for statement in _SCHEMA:
                    db.execute(statement)

    def _enter_wal(self) -> None:
        # When two processes switch at once, SQLite fails one of them without waiting.
        deadline = time.monotonic() + _rules.LOCK_PATIENCE
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.005)

    def _check_free(self, thread: str) -> None:
        row = self._db.execute("SELECT holder, expires FROM threads WHERE name = ?", (thread,)).fetchone()
        if row and (left := self._holders.leased_for(*row)):
            raise _rules.busy(thread, left)

    def _held(self, thread: str, token: int) -> tuple[int, int, int]:
        query = "SELECT id, since, next FROM threads WHERE name = ? AND token = ?"
        row: tuple[int, int, int] | None = self._write().execute(query, (thread, token)).fetchone()
        if row is None:
            raise _rules.lease_lost(thread)
        return row

    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        # The first look needs no write lock, for which a busy holder would make us queue.
        self._check_free(thread)
        holder, db = self._holders.me(), self._write()
        self._check_free(thread)
        db.execute("UPDATE tokens SET last = last + 1")
        token: int = db.execute("SELECT last FROM tokens").fetchone()[0]
        db.execute("INSERT OR IGNORE INTO threads (name) VALUES (?)", (thread,))
        db.execute(
            "UPDATE threads SET token = ?, since = next, holder = ?, expires = ? WHERE name = ?",
            (token, holder, time.time() + seconds, thread),
        )
        return token

    def renew(self, thread: str, token: int, seconds: float) -> None:
        key, _, _ = self._held(thread, token)
        self._db.execute("UPDATE threads SET expires = ? WHERE id = ?", (time.time() + seconds, key))

    def release(self, thread: str, token: int) -> None:
        db = self._write()
        db.execute("DELETE FROM threads WHERE name = ? AND token = ? AND next = 0", (thread, token))
        db.execute("UPDATE threads SET token = NULL, holder = NULL WHERE name = ? AND token = ?", (thread, token))

    def append(self, thread: str, token: int, position: int, record: bytes, summary: bytes | None) -> None:
        db = self._write()
        if db.execute(
            "UPDATE threads SET next = next + 1, summary = coalesce(?, summary) "
            "WHERE name = ? AND token = ? AND next = ?",
            (summary, thread, token, position),
        ).rowcount:
            db.execute("INSERT INTO records SELECT id, ?, ? FROM threads WHERE name = ?", (position, record, thread))
            return
        key, since, end = self._held(thread, token)
        same = "SELECT 1 FROM records WHERE thread = ? AND position = ? AND record = ?"
        if position < since or not db.execute(same, (key, position, record)).fetchone():
            raise _rules.misplaced(thread, position, end)

    def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        self._db.execute("BEGIN")
        row = self._db.execute("SELECT id, first, next FROM threads WHERE name = ? AND next > 0", (thread,)).fetchone()
        if row is None:
            return []
        key, first, end = row
        if start < first:
            raise _rules.trimmed(thread, start, first)
        stop = min(end, start + limit)
        query = (
            "SELECT position, CAST(record AS BLOB) FROM records "
            "WHERE thread = ? AND position >= ? AND position < ? ORDER BY position"
        )
        with closing(self._db.execute(query, (key, start, stop))) as rows:
            return _rules.gather(thread, start, stop, rows)

    def _heads(self, condition: str, *values: object) -> list[Head]:
        return [
            Head(name, first, end, summary, self._holders.leased_for(holder, expires))
            for name, first, end, summary, holder, expires in self._db.execute(_HEADS + condition, values).fetchall()
        ]

    def head(self, thread: str) -> Head | None:
        return next(iter(self._heads("= ?", thread)), None)

    def heads(self, after: str, limit: int) -> list[Head]:
        return self._heads("> ? ORDER BY name LIMIT ?", after, limit)

    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        ends: dict[str, int] = {}
        for at in range(0, len(threads), 500):  # SQLite limits the number of parameters.
            some = threads[at : at + 500]
            marks = ",".join("?" * len(some))
            ends.update(self._db.execute(f"SELECT name, next FROM threads WHERE name IN ({marks})", some))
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
