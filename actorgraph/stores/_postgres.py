"""The PostgreSQL backend. Each write is one statement, so a client that freezes holds no lock on a thread.

Behind a pooler such as PgBouncer, each transaction may run in another session, which other clients use too. There
nothing is prepared, and each statement has a transaction around it that carries our settings.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from actorgraph._errors import StoreError
from actorgraph.stores import _remote, _rules
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Setup

_FORM = "postgresql://[user[:password]@]host[:port]/database[?option=value]"
# Ids are bytea, so that neither the database's encoding nor its collation has a say in them.
_CREATE = f"""
DO $$ BEGIN
    PERFORM pg_advisory_xact_lock({int.from_bytes(b"actorgr")});
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'actorgraph_store') THEN
        CREATE TABLE actorgraph_store AS SELECT {_rules.LAYOUT} AS layout;
        CREATE SEQUENCE actorgraph_tokens;
        CREATE TABLE actorgraph_threads (
            name bytea PRIMARY KEY, id bigint GENERATED ALWAYS AS IDENTITY, first bigint NOT NULL DEFAULT 0,
            next bigint NOT NULL DEFAULT 0, summary bytea NOT NULL DEFAULT '',
            token bigint, since bigint NOT NULL DEFAULT 0, attempt text, expires timestamptz);
        CREATE TABLE actorgraph_records (
            thread bigint, position bigint, record bytea NOT NULL, PRIMARY KEY (thread, position));
    END IF;
END $$"""
_SETTINGS = """
SELECT set_config('lock_timeout', '{patience:.0f}', {local}),
    CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', {local}) END"""
# A stricter isolation level would fail a renewal that meets an append, and adds nothing to single statements.
_SESSION = f"SET default_transaction_isolation = 'read committed'; {_SETTINGS}"
# The server ends the transaction of a client that freezes in it, before those who wait for its locks give up.
_BEGIN = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '3s'; {_SETTINGS}"
_LEFT = "coalesce(greatest(0, extract(epoch FROM expires - clock_timestamp())), 0)::float8"
_EXPIRY = "clock_timestamp() + make_interval(secs => least(%(seconds)s::float8, 1e10))"
_HELD = "name = %(name)s AND token = %(token)s"
_ACQUIRE = f"""
INSERT INTO actorgraph_threads AS old (name, token, attempt, expires)
VALUES (%(name)s, nextval('actorgraph_tokens'), %(attempt)s, {_EXPIRY})
ON CONFLICT (name) DO UPDATE
SET token = nextval('actorgraph_tokens'), since = old.next, attempt = excluded.attempt, expires = {_EXPIRY}
WHERE old.token IS NULL OR old.expires <= clock_timestamp() OR old.attempt = excluded.attempt
RETURNING token"""
_RELEASE = f"""
WITH unused AS (DELETE FROM actorgraph_threads WHERE {_HELD} AND next = 0 RETURNING 1)
UPDATE actorgraph_threads SET token = NULL, attempt = NULL, expires = NULL
WHERE {_HELD} AND NOT EXISTS (SELECT FROM unused)"""
_APPEND = f"""
WITH moved AS (
    UPDATE actorgraph_threads SET next = next + 1, summary = coalesce(%(summary)b::bytea, summary)
    WHERE {_HELD} AND next = %(position)s::bigint RETURNING id)
INSERT INTO actorgraph_records SELECT id, %(position)s::bigint, %(record)b FROM moved"""
_REPEATED = f"""
SELECT next, EXISTS (
    SELECT FROM actorgraph_records
    WHERE thread = id AND position = %(position)s AND position >= since AND record = %(record)b)
FROM actorgraph_threads WHERE {_HELD}"""
_READ = """
SELECT first, next, position, record FROM actorgraph_threads LEFT JOIN LATERAL (
    SELECT position, record, sum(octet_length(record)) OVER (ORDER BY position) - octet_length(record) AS before
    FROM actorgraph_records WHERE thread = id AND position >= %(start)s AND position < least(next, %(stop)s)
) AS found ON before < %(budget)s
WHERE name = %(name)s AND next > 0 ORDER BY position"""
_HEADS = f"SELECT name, first, next, summary, {_LEFT} FROM actorgraph_threads WHERE next > 0 AND name "
_TRIM = f"""
WITH moved AS (
    UPDATE actorgraph_threads SET first = CASE WHEN %(first)s > next THEN first ELSE greatest(first, %(first)s) END
    WHERE {_HELD} RETURNING id, first, next),
dropped AS (DELETE FROM actorgraph_records USING moved WHERE thread = id AND position < first)
SELECT next FROM moved"""
_DELETE = f"""
WITH gone AS (DELETE FROM actorgraph_threads WHERE {_HELD} RETURNING id),
dropped AS (DELETE FROM actorgraph_records USING gone WHERE thread = id)
SELECT id FROM gone"""
# By SQLSTATE, or its class.
_REMEDIES = {
    "53": "Give the server more disk space or memory, or prune or delete threads.",
    "55P03": "Another session holds a lock on the store's tables. End its transaction and try again.",
    "42501": "Grant this user the use of the actorgraph_ tables and, to create them, CREATE on the schema.",
}


def setup(url: str) -> Setup:
    server = _remote.parse(url, _FORM)
    options = None
    with suppress(psycopg.Error, ValueError):  # The client's message would quote the URL.
        options = conninfo_to_dict(server.url)
    if options is None:
        raise StoreError(
            f"The store's URL is malformed, or has an option that libpq does not know. Write it as {_FORM}, "
            "and percent-encode any of @ / ? # % in the password."
        )
    defaults = {"connect_timeout": _remote.CONNECT_SECONDS, "fallback_application_name": "actorgraph"}
    settings = {**defaults, **options, "client_encoding": "utf8"}
    pool = _remote.Pool(lambda: _connect(settings), _Connection.close, server.max_connections)
    return _remote.setup(server, pool, _PostgresDriver)


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    pooled: bool  # Whether it leads to a pooler, and not to a session of our own.
    _cursor: psycopg.Cursor[tuple[Any, ...]]

    def configure(self) -> None:
        self._cursor = self.cursor(binary=True)
        # A pooler greets its clients with a process id of its own making.
        self.pooled = self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,)
        if self.pooled:
            self.prepare_threshold = None
        else:
            self.execute(_SESSION.format(patience=_rules.LOCK_SECONDS * 1000, local="false"))

    def request(self, query: str, values: dict[str, object] | None = None) -> psycopg.Cursor[tuple[Any, ...]]:
        """Run and commit one statement under our settings. After an error, the connection is only fit to be closed."""
        if not self.pooled:
            return self._cursor.execute(query, values)
        self.execute(_BEGIN.format(patience=_rules.LOCK_SECONDS * 1000, local="true"))
        self._cursor.execute(query, values)
        self.execute("COMMIT")  # Unlike `commit`, this reports a session that the server has ended as such.
        return self._cursor

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        # libpq has no limit on the wait for a reply, and TCP keepalives do not notice a frozen server or proxy.
        return super().wait(gen, interval, _remote.REPLY_SECONDS if timeout is None else timeout)


def _connect(options: dict[str, Any]) -> _Connection:
    connection = _Connection.connect(autocommit=True, **options)
    try:
        connection.configure()
    except BaseException:
        connection.close()
        raise
    return connection


class _PostgresDriver(_remote.RemoteDriver[_Connection]):
    def _is_dropped(self, error: Exception) -> bool:
        if not isinstance(error, psycopg.Error):
            return isinstance(error, OSError)
        if error.sqlstate is None:
            return isinstance(error, psycopg.OperationalError)
        return error.sqlstate.startswith(("08", "57P", "40", "25006", "25P03"))

    def _remedy(self, error: Exception) -> str:
        state = getattr(error, "sqlstate", None) or ""
        return _REMEDIES.get(state) or _REMEDIES.get(state[:2], "Check the URL, and the server's log.")

    def _rows(self, query: str, thread: str = "", **values: object) -> list[tuple[Any, ...]]:
        return self._connection.request(query, {"name": thread.encode(), **values}).fetchall()

    def _count(self, query: str, thread: str, **values: object) -> int:
        return self._connection.request(query, {"name": thread.encode(), **values}).rowcount

    def prepare(self) -> None:
        label = f"The database {self._server.label}, in its actorgraph_ tables,"
        layouts = []
        with suppress(psycopg.errors.DuplicateTable, psycopg.errors.UndefinedColumn):
            if self._rows("SELECT to_regclass('actorgraph_store') IS NULL")[0][0]:
                self._connection.request(_CREATE)
            layouts = self._rows("SELECT layout FROM actorgraph_store")
        if len(layouts) != 1:
            raise _rules.not_a_store(label)
        _rules.check_layout(label, layouts[0][0])

    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        while not (rows := self._rows(_ACQUIRE, thread, seconds=seconds, attempt=attempt)):
            for (left,) in self._rows(f"SELECT {_LEFT} FROM actorgraph_threads WHERE name = %(name)s", thread):
                if left:
                    raise _rules.busy(thread, left)
        return int(rows[0][0])

    def renew(self, thread: str, token: int, seconds: float) -> None:
        query = f"UPDATE actorgraph_threads SET expires = {_EXPIRY} WHERE {_HELD}"
        if not self._count(query, thread, token=token, seconds=seconds):
            raise _rules.lease_lost(thread)

    def release(self, thread: str, token: int) -> None:
        self._count(_RELEASE, thread, token=token)

    def append(self, thread: str, token: int, position: int, record: bytes, summary: bytes | None) -> None:
        if self._count(_APPEND, thread, token=token, position=position, record=record, summary=summary):
            return
        rows = self._rows(_REPEATED, thread, token=token, position=position, record=record)
        if not rows:
            raise _rules.lease_lost(thread)
        end, repeated = rows[0]
        if not repeated:
            raise _rules.misplaced(thread, position, end)

    def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        rows = self._rows(_READ, thread, start=start, stop=start + limit, budget=_rules.READ_BYTES)
        first, end = rows[0][:2] if rows else (0, 0)
        return _rules.read_page(thread, first, end, start, limit, (row[2:] for row in rows))

    def _heads(self, condition: str, thread: str, **values: object) -> list[Head]:
        return [Head(name.decode(), *rest) for name, *rest in self._rows(_HEADS + condition, thread, **values)]

    def head(self, thread: str) -> Head | None:
        return next(iter(self._heads("= %(name)s", thread)), None)

    def heads(self, after: str, limit: int) -> list[Head]:
        return self._heads("> %(name)s ORDER BY name LIMIT %(limit)s", after, limit=limit)

    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        query = "SELECT name, next FROM actorgraph_threads WHERE name = ANY(%(names)b)"
        return {name.decode(): end for name, end in self._rows(query, names=[thread.encode() for thread in threads])}

    def trim(self, thread: str, token: int, first: int) -> None:
        rows = self._rows(_TRIM, thread, token=token, first=first)
        if not rows:
            raise _rules.lease_lost(thread)
        if first > rows[0][0]:
            raise _rules.misplaced(thread, first, rows[0][0])

    def delete(self, thread: str, token: int) -> None:
        # After a lost reply, finding the thread gone is success.
        if not self._count(_DELETE, thread, token=token) and (not self._repeating or self.ends([thread])):
            raise _rules.lease_lost(thread)
