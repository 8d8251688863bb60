"""The statements that write to many threads of a PostgreSQL store at once, each in one transaction.

Each has the same conditions as the statement for one thread, and only reports the requests that took effect. It skips
a row that another session has locked, so one thread cannot hold up the others. A request that is left out is then
sent by itself, and gets its own refusal. Repeating any of them after a lost reply changes nothing more.
"""

from collections.abc import Callable, Sequence
from typing import Any

from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Acquire, Append, Release, Request
from actorgraph.stores._index import indexed

Rows = Callable[[str, list[list[Any]]], list[tuple[Any, ...]]]
"""Runs a statement whose parameters are these arrays, named by their numbers from 1."""

_EXPIRY = "clock_timestamp() + make_interval(secs => least(seconds, 1e10))"
# Each row is looked up by its key, so that a plan made for a small table stays good. New rows go in by name, so that
# two such statements cannot wait for each other.
_ACQUIRE = f"""
WITH wanted AS (SELECT * FROM unnest(%(1)b::bytea[], %(2)b::float8[], %(3)b::text[]) AS t (name, seconds, attempt)),
free AS (
    SELECT wanted.* FROM wanted, LATERAL (
        SELECT FROM actorgraph_threads AS old
        WHERE old.name = wanted.name
            AND (token IS NULL OR expires <= clock_timestamp() OR old.attempt = wanted.attempt)
        FOR UPDATE SKIP LOCKED) AS locked),
taken AS (
    UPDATE actorgraph_threads AS old
    SET token = nextval('actorgraph_tokens'), since = next, attempt = free.attempt, expires = {_EXPIRY}
    FROM free WHERE old.name = free.name AND old.name = ANY(%(1)b) RETURNING old.name, token, first, next, summary),
made AS (
    INSERT INTO actorgraph_threads (name, token, attempt, expires)
    SELECT name, nextval('actorgraph_tokens'), attempt, {_EXPIRY} FROM wanted
    WHERE (SELECT id FROM actorgraph_threads AS old WHERE old.name = wanted.name) IS NULL ORDER BY name
    ON CONFLICT DO NOTHING RETURNING name, token, first, next, summary)
SELECT * FROM taken UNION ALL SELECT * FROM made"""
_APPEND = """
WITH held AS (
    SELECT new.* FROM unnest({arrays}) AS new ({columns}), LATERAL (
        SELECT FROM actorgraph_threads AS old
        WHERE old.name = new.name AND old.token = new.token AND next = position FOR UPDATE SKIP LOCKED) AS locked),
moved AS (
    UPDATE actorgraph_threads AS old SET next = next + 1{changes}
    FROM held WHERE old.name = held.name AND old.name = ANY(%(1)b) RETURNING old.name, id, position, record),
added AS (INSERT INTO actorgraph_records SELECT id, position, record FROM moved)
SELECT name FROM moved"""
_ARRAYS, _COLUMNS = "%(1)b::bytea[], %(2)b::bigint[], %(3)b::bigint[], %(4)b::bytea[]", "name, token, position, record"
_APPEND_RECORDS = _APPEND.format(arrays=_ARRAYS, columns=_COLUMNS, changes="")
# An append that leaves the index alone has a null bucket.
_APPEND_SUMMARIES = _APPEND.format(
    arrays=f"{_ARRAYS}, %(5)b::bytea[], %(6)b::text[], %(7)b::float8[], %(8)b::float8[]",
    columns=f"{_COLUMNS}, summary, bucket, updated, due",
    changes=""", summary = coalesce(held.summary, old.summary),
        bucket = nullif(coalesce(held.bucket, old.bucket), ''), updated = coalesce(held.updated, old.updated),
        due = CASE WHEN held.bucket IS NULL THEN old.due ELSE held.due END,
        indexed = CASE WHEN held.bucket IS NULL THEN indexed
            WHEN held.bucket <> '' THEN sha256(coalesce(held.summary, old.summary)) END""",
)
# A thread with no records is left to the statement that also removes its row.
_RELEASE = """
WITH held AS (
    SELECT new.name FROM unnest(%(1)b::bytea[], %(2)b::bigint[]) AS new (name, token), LATERAL (
        SELECT FROM actorgraph_threads AS old
        WHERE old.name = new.name AND old.token = new.token AND next > 0 FOR UPDATE SKIP LOCKED) AS locked)
UPDATE actorgraph_threads AS old SET token = NULL, attempt = NULL, expires = NULL
FROM held WHERE old.name = held.name AND old.name = ANY(%(1)b) RETURNING old.name"""


def write(rows: Rows, requests: Sequence[Request]) -> dict[str, Any]:
    """Send requests of one kind, for different threads. Returns the result of each that took effect, by its thread."""
    writers: dict[type, Any] = {Acquire: _acquire, Append: _append, Release: _release}
    done: dict[str, Any] = writers[type(requests[0])](rows, requests)
    return done


def _acquire(rows: Rows, requests: Sequence[Acquire]) -> dict[str, tuple[int, Head]]:
    found = rows(_ACQUIRE, _arrays([(each.thread.encode(), float(each.seconds), each.attempt) for each in requests]))
    return {
        name.decode(): (token, Head(name.decode(), first, end, summary, 0.0))
        for name, token, first, end, summary in found
    }


def _append(rows: Rows, requests: Sequence[Append]) -> dict[str, None]:
    query, arrays = _APPEND_RECORDS, _arrays([(a.thread.encode(), a.token, a.position, a.record) for a in requests])
    if any(each.changes_index for each in requests):
        entries = [
            (each.summary, *indexed(each.thread, each.summary or b"")) if each.changes_index else (None,) * 4
            for each in requests
        ]
        query, arrays = _APPEND_SUMMARIES, arrays + _arrays(entries)
    return {name.decode(): None for (name,) in rows(query, arrays)}


def _release(rows: Rows, requests: Sequence[Release]) -> dict[str, None]:
    found = rows(_RELEASE, _arrays([(each.thread.encode(), each.token) for each in requests]))
    return {name.decode(): None for (name,) in found}


def _arrays(rows: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))
