"""The Redis backend. Each operation is one Lua script, so it is atomic and uses the server's clock."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from actorgraph._errors import StoreError
from actorgraph.stores import _remote, _rules
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Setup

_FORM = "redis://[[user]:password@]host[:port][/database number]"
_ACL = (
    "~actorgraph:* +eval +evalsha +select +time +exists +type +unlink +hget +hmget +hset +hsetnx +hdel +zadd +zrem "
    "+zrangebylex"
)
# The first that fits is taken. Redis gives one code, ERR, to SELECT on a cluster and to a script that an ACL stops.
_REMEDIES = {
    redis.OutOfMemoryError: "Give the server more memory, or prune or delete threads.",
    redis.exceptions.NoPermissionError: f"Allow the user all of this in its ACL: {_ACL}",
    redis.ResponseError: (
        "Check that the server is a single one (Redis Cluster is not supported), that it has the URL's database and "
        f"can save to disk, and that the user's ACL allows all of this: {_ACL}"
    ),
    TypeError: "A Redis connection has no such option. Remove it from the URL.",
    Exception: "Check the URL's credentials and options.",
}

# ARGV[1] is the thread and, in a write, ARGV[2] the token. Lua would print a large number with an exponent, so
# numbers go back to Redis through `whole`. Redis does not roll back: every check comes before the first write.
_PRELUDE = """
local STORE, INDEX, THREAD = 'actorgraph:store', 'actorgraph:threads', 'actorgraph:thread:'
local name = ARGV[1]
local meta, records = THREAD .. name, 'actorgraph:records:' .. name
local function whole(number) return string.format('%.0f', number) end
local function now()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end
local function number(field) return tonumber(redis.call('HGET', meta, field) or 0) end
local function held() return redis.call('HGET', meta, 'token') == ARGV[2] end
-- A full server judges a script by its first write, and allows a removal. Leases must work then, to make room.
local function even_if_full() redis.call('HDEL', meta, 'expires') end
-- Whether a thread that has no end was written all the same, and has lost a key, as by eviction.
local function lost()
    return redis.call('EXISTS', records) + #redis.call('ZRANGEBYLEX', INDEX, '[' .. name, '[' .. name) > 0
end
local function describe(thread)
    local found = redis.call('HMGET', THREAD .. thread, 'first', 'end', 'summary', 'expires')
    return {thread, tonumber(found[1] or 0), tonumber(found[2] or 0), found[3] or '', (found[4] or 0) - now()}
end
"""


class _Script:
    def __init__(self, body: str) -> None:
        self.text = _PRELUDE + body
        self.sha = hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest()


# What would fail every use fails here: too strict an ACL at the first line, and a cluster at the two keys of the next.
_PREPARE = _Script("""
describe(name); lost()
if redis.call('EXISTS', STORE, INDEX) == 0 then redis.call('HSET', STORE, 'layout', ARGV[2]) end
return redis.call('TYPE', STORE).ok == 'hash' and redis.call('HGET', STORE, 'layout')
""")
# A token is never less than the clock, so none is used twice even if the server loses its last writes.
_ACQUIRE = _Script("""
local left = number('expires') - now()
if left > 0 and redis.call('HGET', meta, 'attempt') ~= ARGV[2] then return {0, left} end
local time = redis.call('TIME')
local token = whole(math.max((redis.call('HGET', STORE, 'token') or 0) + 1, time[1] * 1000000 + time[2]))
even_if_full()
redis.call('HSET', STORE, 'token', token)
redis.call('HSETNX', STORE, 'layout', ARGV[4])
redis.call('HSET', meta, 'token', token, 'attempt', ARGV[2], 'expires', whole(now() + ARGV[3]),
    'since', whole(number('end')))
return {token, 0}
""")
# From here on a write returns nil for success, -1 for a lost lease, or the thread's end for a wrong position.
_RENEW = _Script("""
if not held() then return -1 end
even_if_full()
redis.call('HSET', meta, 'expires', whole(now() + ARGV[3]))
""")
_RELEASE = _Script("""
if held() then redis.call('HDEL', meta, 'token', 'attempt', 'expires', 'since') end
""")
_APPEND = _Script("""
if not held() then return -1 end
local position, stop = tonumber(ARGV[3]), number('end')
if position ~= stop then
    if position >= number('since') and redis.call('HGET', records, ARGV[3]) == ARGV[4] then return nil end
    return stop
end
if position == 0 then redis.call('ZADD', INDEX, 0, name) end
redis.call('HSET', records, ARGV[3], ARGV[4])
redis.call('HSET', meta, 'end', whole(position + 1))
if ARGV[5] then redis.call('HSET', meta, 'summary', ARGV[5]) end
""")
_TRIM = _Script("""
if not held() then return -1 end
local first, kept = tonumber(ARGV[3]), number('first')
if first > number('end') then return number('end') end
for position = kept, first - 1 do redis.call('HDEL', records, whole(position)) end
if first > kept then redis.call('HSET', meta, 'first', ARGV[3]) end
""")
_DELETE = _Script("""
if not held() then return (ARGV[3] == '0' or redis.call('EXISTS', meta) == 1) and -1 end
redis.call('UNLINK', meta, records)
redis.call('ZREM', INDEX, name)
""")
_READ = _Script("""
if number('end') == 0 and lost() then return nil end
local found, size = {}, 0
for position = tonumber(ARGV[2]), math.min(number('end'), ARGV[2] + ARGV[3]) - 1 do
    local record = redis.call('HGET', records, whole(position))
    if not record then break end
    found[#found + 1] = record
    size = size + #record
    if size >= tonumber(ARGV[4]) then break end
end
return {number('first'), number('end'), found}
""")
_HEAD = _Script("""
if number('end') == 0 and lost() then return nil end
return describe(name)
""")
_HEADS = _Script("""
local found = redis.call('ZRANGEBYLEX', INDEX, '(' .. name, '+', 'LIMIT', 0, ARGV[2])
for at, thread in ipairs(found) do found[at] = describe(thread) end
return found
""")
_ENDS = _Script("""
local found = {}
for at, thread in ipairs(ARGV) do found[at] = tonumber(redis.call('HGET', THREAD .. thread, 'end') or 0) end
return found
""")


def setup(url: str) -> Setup:
    server = _remote.parse(url, _FORM)
    options = None
    with suppress(ValueError):
        # The client would take anything but a number for database 0.
        if re.fullmatch(r"(/\d*)?/?", urlsplit(url).path):
            options = parse_url(server.url)  # type: ignore[no-untyped-call]
    if options is None:
        raise StoreError(f"The store's URL is malformed. Write it as {_FORM}.")
    pool = _remote.Pool(lambda: _connect(options), _disconnect, server.max_connections)
    return _remote.setup(server, pool, _RedisDriver)


def _connect(given: dict[str, Any]) -> Any:
    options: dict[str, Any] = {
        "socket_connect_timeout": _remote.CONNECT_SECONDS,
        "socket_timeout": _remote.REPLY_SECONDS,
        "protocol": 2,
        **given,
        "decode_responses": False,
        "encoding": "utf-8",
        "retry": Retry(NoBackoff(), 0),
    }
    # Something that accepts connections and never greets is as unreachable as a closed port.
    patience, options["socket_timeout"] = options["socket_timeout"], options["socket_connect_timeout"]
    connection = options.pop("connection_class", redis.Connection)(**options)
    try:
        connection.connect()
    except BaseException:
        _disconnect(connection)
        raise
    connection.socket_timeout = patience
    connection.update_current_socket_timeout(patience)
    return connection


def _disconnect(connection: Any) -> None:
    with suppress(redis.RedisError, OSError):
        connection.disconnect()


def _evicted(thread: str) -> StoreError:
    return StoreError(
        f"Thread {thread!r} is damaged: one of its keys is gone. Restore it from a backup or delete it, and check "
        "that the server has maxmemory-policy noeviction."
    )


def _head(row: Sequence[Any]) -> Head:
    thread, first, end, summary, left = row
    return Head(thread.decode(), first, end, summary, max(0, left) / 1000)


def _milliseconds(seconds: float) -> int:
    return round(min(seconds, 1e10) * 1000)


class _RedisDriver(_remote.RemoteDriver[Any]):
    def _is_dropped(self, error: Exception) -> bool:
        dropped = isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError | OSError)
        return dropped and not isinstance(error, redis.AuthenticationError)

    def _remedy(self, error: Exception) -> str:
        return next(remedy for kind, remedy in _REMEDIES.items() if isinstance(error, kind))

    def _call(self, script: _Script, *arguments: object) -> Any:
        self._connection.send_command("EVALSHA", script.sha, 0, *arguments)
        try:
            return self._connection.read_response()
        except redis.exceptions.NoScriptError:
            self._connection.send_command("EVAL", script.text, 0, *arguments)
            return self._connection.read_response()

    def _write(self, script: _Script, thread: str, token: int, number: int, *more: bytes) -> None:
        refusal = self._call(script, thread, token, number, *more)
        if refusal is not None:
            raise _rules.lease_lost(thread) if refusal < 0 else _rules.misplaced(thread, number, refusal)

    def prepare(self) -> None:
        label = f"The key space 'actorgraph:' of {self._server.label}"
        layout = self._call(_PREPARE, "", _rules.LAYOUT)
        if layout is None or not layout.isdigit():
            raise _rules.not_a_store(label)
        _rules.check_layout(label, int(layout))

    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        token, left = self._call(_ACQUIRE, thread, attempt, _milliseconds(seconds), _rules.LAYOUT)
        if left:
            raise _rules.busy(thread, left / 1000)
        return int(token)

    def renew(self, thread: str, token: int, seconds: float) -> None:
        self._write(_RENEW, thread, token, _milliseconds(seconds))

    def release(self, thread: str, token: int) -> None:
        self._call(_RELEASE, thread, token)

    def append(self, thread: str, token: int, position: int, record: bytes, summary: bytes | None) -> None:
        self._write(_APPEND, thread, token, position, record, *([] if summary is None else [summary]))

    def read(self, thread: str, start: int, limit: int) -> list[bytes]:
        if (found := self._call(_READ, thread, start, limit, _rules.READ_BYTES)) is None:
            raise _evicted(thread)
        first, end, records = found
        return _rules.read_page(thread, first, end, start, limit, enumerate(records, start))

    def head(self, thread: str) -> Head | None:
        if (found := self._call(_HEAD, thread)) is None:
            raise _evicted(thread)
        head = _head(found)
        return head if head.end else None

    def heads(self, after: str, limit: int) -> list[Head]:
        heads = [_head(row) for row in self._call(_HEADS, after, limit)]
        return [head if head.end else _rules.damaged_head(head.thread, _evicted(head.thread)) for head in heads]

    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        return dict(zip(threads, self._call(_ENDS, *threads), strict=True))

    def trim(self, thread: str, token: int, first: int) -> None:
        self._write(_TRIM, thread, token, first)

    def delete(self, thread: str, token: int) -> None:
        # After a lost reply, finding the thread gone is success.
        self._write(_DELETE, thread, token, int(self._repeating))
