"""Finding a thread's row in SQLite, and checking it against the rest of the file.

SQLite has no checksums, and those of the journal cover only records and summaries. A flipped bit elsewhere could hide
a thread, or its last records, with no error. So each such fact is read from two places that must agree: a thread's
row from two indexes of the names, and its bounds from the row and from the index of the records.
"""

import sqlite3
from collections.abc import Generator
from contextlib import closing
from itertools import zip_longest
from typing import NamedTuple

from actorgraph._errors import StoreError
from actorgraph.stores._index import sql_hints

_FIRST_INDEX = "INDEXED BY sqlite_autoindex_threads_1"
HINT = "instr(summary, :{})"
_SECOND = "threads_by_name"
_ROW = """
SELECT name, first, next, CAST(summary AS BLOB), holder, expires,
    (SELECT min(position) FROM records WHERE thread = ?1), (SELECT max(position) + 1 FROM records WHERE thread = ?1)
FROM threads WHERE id = ?1"""


class Row(NamedTuple):
    """A row of `threads`, and the bounds of the records that are there for it (None if there are none)."""

    key: int
    name: str
    first: int
    end: int
    summary: bytes
    holder: str | None
    expires: float
    found_first: int | None
    found_end: int | None

    def is_well_formed(self) -> bool:
        """Damage to a row's header can shift its values into other columns, and leave the last at its default."""
        kinds = ((self.first, int), (self.end, int), (self.summary, bytes), (self.holder, str | None))
        return all(isinstance(value, kind) for value, kind in kinds) and isinstance(self.expires, int | float)

    def covers_its_records(self) -> bool:
        """Whether the row is well formed, and no record lies outside its bounds."""
        if not (self.is_well_formed() and 0 <= self.first <= self.end):
            return False
        if isinstance(self.found_first, int) and isinstance(self.found_end, int):
            return self.first <= self.found_first and self.found_end <= self.end
        return self.found_end is None

    def is_sound(self) -> bool:
        """Whether, besides, its oldest and newest records are there."""
        expected = (None, None) if self.first == self.end else (self.first, self.end)
        return self.covers_its_records() and (self.found_first, self.found_end) == expected

    def damage(self) -> StoreError:
        return StoreError(
            f"Thread {self.name!r} is damaged: its row is malformed, or does not match its records. "
            "Restore the store from a backup, or delete the thread."
        )


class Rows:
    """Lookups on one connection. Call them inside a transaction, so that what they compare is of one moment."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._has_second = db, False

    def add_second_index(self) -> None:
        if not self._has_second:
            self._db.execute(f"CREATE INDEX IF NOT EXISTS {_SECOND} ON threads (name)")

    def forget(self) -> None:
        """A transaction was rolled back, which may have been the one that created the second index."""
        self._has_second = False

    def _second_index(self) -> str:
        """A store gets the second index with its first lease. Until then the table itself is searched."""
        if not self._has_second:
            self._has_second = bool(
                self._db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_SECOND,)).fetchall()
            )
        return f"INDEXED BY {_SECOND}" if self._has_second else "NOT INDEXED"

    def find(self, thread: str) -> Row | None:
        search = "(SELECT id FROM threads {} WHERE name = ?1)"
        query = f"SELECT {search.format(_FIRST_INDEX)}, {search.format(self._second_index())}"
        key, again = self._db.execute(query, (thread,)).fetchone()
        if key != again:
            raise _disagreement(thread)
        return None if key is None else self._row(thread, key)

    def after(self, thread: str) -> Generator[Row, None, None]:
        """The rows that follow this name, in order."""
        query = "SELECT name, id FROM threads {} WHERE name > ? ORDER BY name"
        with (
            closing(self._db.execute(query.format(_FIRST_INDEX), (thread,))) as first,
            closing(self._db.execute(query.format(self._second_index()), (thread,))) as second,
        ):
            for entry, again in zip_longest(first, second):
                if entry != again:
                    raise _disagreement((entry or again)[0])
                yield self._row(*entry)

    def hinted_after(self, thread: str, limit: int, hints: tuple[bytes, ...]) -> list[Row]:
        """The first rows with records that follow this name, and whose summaries hold one of the hints."""
        hinted, values = sql_hints(hints, HINT)
        values |= {"after": thread, "limit": limit}
        search = f"name > :after AND {hinted} AND next IS NOT 0 ORDER BY name LIMIT :limit"
        found = self._db.execute(f"SELECT name, id FROM threads {_FIRST_INDEX} WHERE {search}", values).fetchall()
        # The rows that were passed over are compared in sum.
        values["last"], bound = (found[-1][0], "AND name <= :last") if len(found) == limit else (None, "")
        sums = f"SELECT count(*), total(id) FROM threads {{}} WHERE name > :after {bound}"
        first, second = (
            self._db.execute(sums.format(by), values).fetchall() for by in (_FIRST_INDEX, self._second_index())
        )
        if first != second:
            raise _disagreement(f"a thread after {thread}")
        return [self._row(*entry) for entry in found]

    def _row(self, thread: str, key: int) -> Row:
        found = self._db.execute(_ROW, (key,)).fetchone()
        if found is None or (row := Row(key, *found)).name != thread:
            raise _disagreement(thread)
        return row


def _disagreement(thread: object) -> StoreError:
    return StoreError(
        f"The SQLite store is damaged: its table of threads and the indexes disagree about {thread!r}. "
        "Restore it from a backup."
    )
