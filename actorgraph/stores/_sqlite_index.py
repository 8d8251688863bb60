"""The index of a SQLite store: a table with an entry for each thread.

Triggers mark a thread as unindexed when anything else changes its summary, so they also cover earlier releases.
SQLite has no checksums, and a flipped bit in an index could hide a thread. So each index exists twice, and every
search reads both.
"""

import heapq
import sqlite3
from typing import Any

from actorgraph._errors import StoreError
from actorgraph.stores._backend import Head
from actorgraph.stores._index import SQL_ORDERS, UNINDEXED, Indexed, buckets, indexed_head, sql_conditions, sql_hints
from actorgraph.stores._query import Query, SortKey, hints_of, needs_due, sort_key
from actorgraph.stores._sqlite_rows import HINT

_INDEXES = {
    "id": "(bucket, name)",
    "newest": "(bucket, updated DESC, name)",
    "due": "(bucket, due, name, updated) WHERE due IS NOT NULL",
}
# `next` is the thread's end after the append that came with the entry. The trigger leaves that entry alone.
SCHEMA = (
    """CREATE TABLE entries (
        thread INTEGER PRIMARY KEY, name TEXT, bucket TEXT, updated REAL, due REAL, next INTEGER)""",
    *(f"CREATE INDEX entries_{by}_{copy} ON entries {on}" for by, on in _INDEXES.items() for copy in (1, 2)),
    """CREATE TRIGGER summary_changed AFTER UPDATE OF summary ON threads
        WHEN (old.next = 0 OR old.summary IS NOT new.summary) AND (old.next = new.next
            OR NOT EXISTS (SELECT 1 FROM entries WHERE thread = new.id AND next = new.next))
        BEGIN REPLACE INTO entries VALUES (new.id, new.name, '', 0, NULL, 0); END""",
    "CREATE TRIGGER thread_deleted AFTER DELETE ON threads BEGIN DELETE FROM entries WHERE thread = old.id; END",
)
_PUT = "REPLACE INTO entries SELECT id, name, ?, ?, ?, ? FROM threads WHERE name = ? AND "


class Entries:
    """The index on one connection. Call its methods inside a transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._exists = db, False

    def exists(self) -> bool:
        if not self._exists:
            self._exists = bool(self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'entries'").fetchall())
        return self._exists

    def forget(self) -> None:
        """A transaction was rolled back, which may have been the one that created the index."""
        self._exists = False

    def create(self) -> None:
        if not self.exists():
            for statement in SCHEMA:
                self._db.execute(statement)
            self._db.execute("INSERT INTO entries SELECT id, name, '', 0, NULL, 0 FROM threads WHERE next IS NOT 0")

    def put_before_append(self, thread: str, token: int, position: int, entry: Indexed) -> None:
        """Has no effect if the append will be refused."""
        self._db.execute(_PUT + "token = ? AND next = ?", (*entry, position + 1, thread, token, position))

    def put(self, head: Head) -> None:
        if (entry := indexed_head(head)) == UNINDEXED:
            self._db.execute(_PUT + "1", (*entry, 0, head.thread))
        else:
            self._db.execute(_PUT + "summary = ?", (*entry, 0, head.thread, head.summary))

    def unindexed(self, after: str, limit: int) -> list[str]:
        search = "bucket = '' AND name > :after ORDER BY name LIMIT :limit"
        return [name for (name,) in self._select("name", "id", search, {"after": after, "limit": limit})]

    def lookup(self, query: Query) -> list[SortKey]:
        by_update = query.order == "newest" or (query.updated_since, query.updated_before) != (None, None)
        by = "due" if needs_due(query) else "newest" if by_update else "id"
        columns = {"id": "name, 0, 0", "newest": "name, updated, 0", "due": "name, updated, due"}[by]
        conditions, values = sql_conditions(query, ":{}")
        if hints_of(query):
            hinted, hints = sql_hints(hints_of(query), HINT)
            conditions, values = (
                f"{conditions} AND (SELECT {hinted} FROM threads WHERE id = thread) IS NOT 0",
                values | hints,
            )
        search = f"bucket = :bucket AND {conditions} ORDER BY {SQL_ORDERS[query.order]} LIMIT {query.limit}"
        rows = (
            row
            for bucket in buckets(query, self._graph_prefixes)
            for row in self._select(columns, by, search, {**values, "bucket": bucket})
        )
        return heapq.nsmallest(query.limit, (sort_key(query.order, *row) for row in rows))

    def _graph_prefixes(self, kind: str) -> list[str]:
        search = "bucket > :after AND bucket < :kind || '~' ORDER BY bucket LIMIT 1"
        prefixes, after = [], kind
        while rows := self._select("substr(bucket, 1, 10)", "id", search, {"after": after, "kind": kind}):
            prefixes.append(rows[0][0])
            after = rows[0][0] + "~"
        return prefixes

    def _select(self, columns: str, by: str, search: str, values: dict[str, Any]) -> list[Any]:
        first, second = (
            self._db.execute(f"SELECT {columns} FROM entries INDEXED BY entries_{by}_{copy} WHERE {search}", values)
            for copy in (1, 2)
        )
        if (rows := first.fetchall()) != second.fetchall():
            raise StoreError(
                "The SQLite store is damaged: the two copies of its index disagree. Restore it from a backup, or "
                "have the index rebuilt: sqlite3 FILE \"REINDEX; UPDATE entries SET bucket = ''\"."
            )
        return rows
