"""The PostgreSQL backend. Each write is one statement, so a client that freezes holds no lock on a thread.

Behind a pooler such as PgBouncer, each transaction may run in another session, which other clients use too. There
nothing is prepared, and each statement has a transaction around it that carries our settings.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any, cast

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from actorgraph._errors import StoreError
from actorgraph.stores import _postgres_batch, _remote, _rules
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import NOT_DONE, Append, Job, Request, Setup, Unreachable
from actorgraph.stores._index import SQL_ORDERS, buckets, indexed, indexed_head, sql_conditions, sql_hints
from actorgraph.stores._query import Query, SortKey, hints_of, sort_key

_FORM = "postgresql://[user[:password]@]host[:port]/database[?option=value]"
# An entry counts only while `indexed` is the digest of the summary, so an earlier release's write leaves its thread
# unindexed. This is the id of such a thread, and otherwise null.
_UNINDEXED = "(CASE WHEN indexed = sha256(summary) THEN NULL ELSE name END)"
_INDEX = f"""
    ALTER TABLE actorgraph_threads
        ADD bucket text COLLATE "C", ADD updated float8, ADD due float8, ADD indexed bytea;
    CREATE INDEX actorgraph_by_id ON actorgraph_threads (bucket, name) WHERE bucket IS NOT NULL;
    CREATE INDEX actorgraph_by_update ON actorgraph_threads (bucket, updated DESC, name) WHERE updated IS NOT NULL;
    CREATE INDEX actorgraph_by_due ON actorgraph_threads (bucket, due, name) WHERE due IS NOT NULL;
    CREATE INDEX actorgraph_unindexed ON actorgraph_threads ({_UNINDEXED}) WHERE {_UNINDEXED} IS NOT NULL;"""
_HAS_INDEX = (
    "EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('actorgraph_threads') AND attname = 'indexed')"
)
_LOCK = f"PERFORM pg_advisory_xact_lock({int.from_bytes(b'actorgr')});"
# Every writer queues behind a change that waits for the table, so it does not wait long.
_BUILD_INDEX = f"""
DO $$ BEGIN
    {_LOCK}
    IF NOT {_HAS_INDEX} AND current_setting('transaction_read_only') = 'off' THEN
        SET LOCAL lock_timeout = '1s';
        {_INDEX}
    END IF;
END $$"""
# Ids are bytea, so that neither the database's encoding nor its collation has a say in them.
_CREATE = f"""
DO $$ BEGIN
    {_LOCK}
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'actorgraph_store') THEN
        CREATE TABLE actorgraph_store AS SELECT {_rules.LAYOUT} AS layout;
        CREATE SEQUENCE actorgraph_tokens;
        CREATE TABLE actorgraph_threads (
            name bytea PRIMARY KEY, id bigint GENERATED ALWAYS AS IDENTITY, first bigint NOT NULL DEFAULT 0,
            next bigint NOT NULL DEFAULT 0, summary bytea NOT NULL DEFAULT '',
            token bigint, since bigint NOT NULL DEFAULT 0, attempt text, expires timestamptz);
        CREATE TABLE actorgraph_records (
            thread bigint, position bigint, record bytea NOT NULL, PRIMARY KEY (thread, position));
        {_INDEX}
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
    UPDATE actorgraph_threads SET next = next + 1, summary = coalesce(%(summary)b::bytea, summary){{}}
    WHERE {_HELD} AND next = %(position)s::bigint RETURNING id)
INSERT INTO actorgraph_records SELECT id, %(position)s::bigint, %(record)b FROM moved"""
_APPEND_PLAIN = _APPEND.format("")
_APPEND_INDEXED = _APPEND.format(""", bucket = nullif(%(bucket)s, ''), updated = %(updated)s, due = %(due)s::float8,
    indexed = CASE WHEN %(bucket)s <> '' THEN sha256(coalesce(%(summary)b::bytea, summary)) END""")
# A row that somebody is writing is skipped, so that this can neither wait nor deadlock.
_REINDEX = """
WITH new AS (
    SELECT name, new.bucket, new.updated, new.due
    FROM unnest(
        %(names)b::bytea[], %(summaries)b::bytea[], %(buckets)s::text[], %(updated)s::float8[], %(due)s::float8[]
    ) AS new (name, summary, bucket, updated, due)
    JOIN actorgraph_threads AS old USING (name, summary)
    WHERE old.name = ANY(%(names)b) FOR UPDATE OF old SKIP LOCKED)
UPDATE actorgraph_threads AS old SET bucket = nullif(new.bucket, ''), updated = new.updated, due = new.due,
    indexed = CASE WHEN new.bucket <> '' THEN sha256(summary) END
FROM new WHERE old.name = new.name AND old.name = ANY(%(names)b)"""
_GRAPH_PREFIXES = """
WITH RECURSIVE found (prefix) AS (
    SELECT (SELECT left(min(bucket), 10) FROM actorgraph_threads WHERE bucket > %(kind)s)
    UNION ALL
    SELECT (SELECT left(min(bucket), 10) FROM actorgraph_threads WHERE bucket > prefix || '~')
    FROM found WHERE left(prefix, 2) = %(kind)s)
SELECT prefix FROM found WHERE left(prefix, 2) = %(kind)s"""
# With `bucket = wanted`, the planner could walk the primary key through every finished thread, in search of a few.
_LOOKUP = f"""
SELECT updated, due, name, first, next, summary, {_LEFT} FROM unnest(%(buckets)s::text[]) AS wanted, LATERAL (
    SELECT * FROM (SELECT * FROM actorgraph_threads WHERE bucket = ANY(ARRAY[wanted]) AND {{conditions}} {{fence}}) AS t
    ORDER BY bucket, {{order}} LIMIT {{limit}}
) AS found ORDER BY {{order}} LIMIT {{limit}}"""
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
_HEADS = f"SELECT name, first, next, summary, {_LEFT} FROM actorgraph_threads WHERE next > 0 AND "
_HINT = "position(%({})b IN summary) > 0"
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
    found = _remote.setup(server, pool, partial(_PostgresDriver, Event()))
    return attrs.evolve(found, writers=found.writers - 1, batches=True)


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
    def __init__(self, has_index: Event, server: _remote.Server, pool: _remote.Pool[_Connection]) -> None:
        super().__init__(server, pool)
        self._has_index = has_index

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

    def run_batch(self, jobs: Sequence[Job]) -> None:
        kinds: dict[type, dict[str, Job]] = {}
        for job in jobs:
            request = cast(Request, job.work)
            job.value = NOT_DONE
            if self._has_index.is_set() or not (type(request) is Append and request.changes_index):
                kinds.setdefault(type(request), {}).setdefault(request.thread, job)
        for by_thread in kinds.values():
            try:
                done = self.run(partial(self._write_batch, [job.work for job in by_thread.values()]))
            except Unreachable as error:
                for job in jobs:
                    job.error = error if job.value is NOT_DONE else None
                return
            except Exception:  # It may be for one of them alone, as when that is too big for the disk.
                continue
            for thread, value in done.items():
                by_thread[thread].value = value

    def _write_batch(self, requests: Sequence[Any], _: object) -> dict[str, Any]:
        def rows(query: str, arrays: list[list[Any]]) -> list[tuple[Any, ...]]:
            return self._connection.request(query, {str(at): each for at, each in enumerate(arrays, 1)}).fetchall()

        return _postgres_batch.write(rows, requests)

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
        self._finds_index()

    def _finds_index(self) -> bool:
        if not self._has_index.is_set() and self._rows(f"SELECT {_HAS_INDEX}")[0][0]:
            self._has_index.set()
        return self._has_index.is_set()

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
        query, entry = _APPEND_PLAIN, {}
        if (summary is not None or not position) and self._has_index.is_set():
            query, entry = _APPEND_INDEXED, indexed(thread, summary or b"")._asdict()
        if self._count(query, thread, token=token, position=position, record=record, summary=summary, **entry):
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
        return next(iter(self._heads("name = %(name)s", thread)), None)

    def heads(self, after: str, limit: int) -> list[Head]:
        return self._heads("name > %(name)s ORDER BY name LIMIT %(limit)s", after, limit=limit)

    def hinted_heads(self, after: str, limit: int, hints: tuple[bytes, ...]) -> list[Head]:
        hinted, values = sql_hints(hints, _HINT)
        return self._heads(f"name > %(name)s AND {hinted} ORDER BY name LIMIT {limit}", after, **values)

    def unindexed(self, after: str, limit: int) -> list[Head] | None:
        if not self._finds_index():
            return None
        return self._heads(f"{_UNINDEXED} > %(name)s ORDER BY {_UNINDEXED} LIMIT {limit}", after)

    def build_index(self) -> None:
        self._connection.request(_BUILD_INDEX)

    def reindex(self, heads: Sequence[Head]) -> None:
        if self._finds_index():
            rows = [(head.thread.encode(), head.summary, *indexed_head(head)) for head in heads]
            columns = zip(("names", "summaries", "buckets", "updated", "due"), zip(*rows, strict=True), strict=True)
            self._connection.request(_REINDEX, {name: list(column) for name, column in columns})

    def lookup(self, query: Query) -> list[tuple[SortKey, Head | None]]:
        wanted = buckets(query, lambda kind: [prefix for (prefix,) in self._rows(_GRAPH_PREFIXES, kind=kind)])
        conditions, values = sql_conditions(query, "%({})s")
        hinted, hints = sql_hints(hints_of(query), _HINT)
        conditions, values = f"{conditions} AND {hinted}", values | hints
        # The fence has the threads that are due found first, and then sorted.
        fence = "OFFSET 0" if query.due_before is not None and query.order != "due" else ""
        text = _LOOKUP.format(conditions=conditions, fence=fence, order=SQL_ORDERS[query.order], limit=query.limit)
        rows = self._connection.request(text, {**values, "after": query.after[1].encode(), "buckets": wanted})
        return [
            (sort_key(query.order, name.decode(), updated, due), Head(name.decode(), *rest))
            for updated, due, name, *rest in rows.fetchall()
        ]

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
