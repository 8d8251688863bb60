"""The Redis backend. Each operation is one Lua script, so it is atomic and uses the server's clock."""

import hashlib
import heapq
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from actorgraph._errors import StoreError
from actorgraph.stores import _redis_index, _remote, _rules
from actorgraph.stores._backend import Head
from actorgraph.stores._driver import Setup
from actorgraph.stores._index import buckets, indexed, indexed_head
from actorgraph.stores._query import Query, SortKey

_FORM = "redis://[[user]:password@]host[:port][/database number]"
_ACL = (
    "~actorgraph:* +eval +evalsha +select +time +exists +type +unlink +hget +hmget +hset +hsetnx +hdel +zadd +zrem "
    "+zrangebylex +zcard +zunionstore"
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
local STORE, THREADS, THREAD = 'actorgraph:store', 'actorgraph:threads', 'actorgraph:thread:'
local INDEX, UNINDEXED = 'actorgraph:index', 'actorgraph:unindexed'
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
local function has(set, member) return #redis.call('ZRANGEBYLEX', set, '[' .. member, '[' .. member) > 0 end
-- Whether a thread that has no end was written all the same, and has lost a key, as by eviction.
local function lost() return redis.call('EXISTS', records) > 0 or has(THREADS, name) end
local function describe(thread)
    local found = redis.call('HMGET', THREAD .. thread, 'first', 'end', 'summary', 'expires')
    return {thread, tonumber(found[1] or 0), tonumber(found[2] or 0), found[3] or '', (found[4] or 0) - now()}
end
-- `entry` has the thread's members of the index without its id, and none if it is to be unindexed.
local function set_entry(thread, entry)
    local old = redis.call('HGET', THREAD .. thread, 'entry') or ''
    if entry == '' then redis.call('ZADD', UNINDEXED, 0, thread) end
    for prefix in entry:gmatch('%S+') do redis.call('ZADD', INDEX, 0, prefix .. thread) end
    for prefix in old:gmatch('%S+') do
        if not entry:find(prefix, 1, true) then redis.call('ZREM', INDEX, prefix .. thread) end
    end
    if entry ~= '' then redis.call('ZREM', UNINDEXED, thread) end
    redis.call('HSET', THREAD .. thread, 'entry', entry)
end
local function add_to_count(more)
    redis.call('HSET', STORE, 'count', whole((redis.call('HGET', STORE, 'count') or 0) + more))
end
-- An earlier release keeps no index. That it has taken a lease shows in `token`, which then differs from `indexed`;
-- that it has made a thread under an older lease shows in `count`. The empty members show that no set was evicted.
local function tokens_agree()
    local found = redis.call('HMGET', STORE, 'token', 'indexed')
    return (found[1] or '0') == found[2]
end
local function index_is_whole()
    local count = redis.pcall('ZCARD', THREADS)
    return tokens_agree() and count == tonumber(redis.call('HGET', STORE, 'count'))
        and has(INDEX, '') and has(UNINDEXED, '')
end
"""


class _Script:
    def __init__(self, body: str) -> None:
        self.text = _PRELUDE + body
        self.sha = hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest()


# What would fail every use fails here: too strict an ACL at the first line, and a cluster at the two keys of the next.
_PREPARE = _Script("""
describe(name); lost()
if redis.call('EXISTS', STORE, THREADS) == 0 then
    redis.call('HSET', STORE, 'layout', ARGV[2], 'indexed', 0, 'count', 0)
    redis.pcall('ZADD', INDEX, 0, ''); redis.pcall('ZADD', UNINDEXED, 0, '')
end
return redis.call('TYPE', STORE).ok == 'hash' and redis.call('HGET', STORE, 'layout')
""")
# A token is never less than the clock, so none is used twice even if the server loses its last writes.
_ACQUIRE = _Script("""
local left = number('expires') - now()
if left > 0 and redis.call('HGET', meta, 'attempt') ~= ARGV[2] then return {0, left} end
local time = redis.call('TIME')
local token = whole(math.max((redis.call('HGET', STORE, 'token') or 0) + 1, time[1] * 1000000 + time[2]))
even_if_full()
if tokens_agree() then redis.call('HSET', STORE, 'indexed', token) end
redis.call('HSET', STORE, 'token', token)
redis.call('HSETNX', STORE, 'layout', ARGV[4])
redis.call('HSET', meta, 'token', token, 'attempt', ARGV[2], 'expires', whole(now() + ARGV[3]),
    'since', whole(number('end')), 'indexing', token)
return {token, 0}
""")
# From here on a write returns nil for success, -1 for a lost lease, or the thread's end for a wrong position.
_RENEW = _Script("""
if not held() then return -1 end
even_if_full()
redis.call('HSET', meta, 'expires', whole(now() + ARGV[3]))
""")
_RELEASE = _Script("""
if held() then redis.call('HDEL', meta, 'token', 'attempt', 'expires', 'since', 'indexing') end
""")
_APPEND = _Script("""
if not held() then return -1 end
local position, stop = tonumber(ARGV[3]), number('end')
if position ~= stop then
    if position >= number('since') and redis.call('HGET', records, ARGV[3]) == ARGV[4] then return nil end
    return stop
end
if position == 0 then
    add_to_count(redis.call('ZADD', THREADS, 0, name))
    -- Then an earlier release has deleted it, which may have made up in `count` for one that it made.
    if has(UNINDEXED, name) then redis.call('HDEL', STORE, 'indexed') end
end
if ARGV[5] then set_entry(name, ARGV[5]) end
redis.call('HSET', records, ARGV[3], ARGV[4])
redis.call('HSET', meta, 'end', whole(position + 1))
if ARGV[6] then redis.call('HSET', meta, 'summary', ARGV[6]) end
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
local entry = redis.call('HGET', meta, 'entry') or ''
redis.call('UNLINK', meta, records)
add_to_count(-redis.call('ZREM', THREADS, name))
redis.call('ZREM', UNINDEXED, name)
for prefix in entry:gmatch('%S+') do redis.call('ZREM', INDEX, prefix .. name) end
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
local found = redis.call('ZRANGEBYLEX', THREADS, '(' .. name, '+', 'LIMIT', 0, ARGV[2])
for at, thread in ipairs(found) do found[at] = describe(thread) end
return found
""")
_UNINDEXED = _Script("""
if not index_is_whole() then return nil end
local found = redis.call('ZRANGEBYLEX', UNINDEXED, '(' .. name, '+', 'LIMIT', 0, ARGV[2])
for at, thread in ipairs(found) do
    if not has(THREADS, thread) then return nil end
    found[at] = describe(thread)
end
return found
""")
# The old members stay, since another process may be in the middle of a query.
_BUILD_INDEX = _Script("""
if index_is_whole() and #redis.call('ZRANGEBYLEX', UNINDEXED, '(', '+', 'LIMIT', 0, 1) == 0 then return nil end
local count = redis.call('ZUNIONSTORE', UNINDEXED, 1, THREADS)
redis.call('ZADD', INDEX, 0, ''); redis.call('ZADD', UNINDEXED, 0, '')
redis.call('HSET', STORE, 'indexed', redis.call('HGET', STORE, 'token') or 0, 'count', whole(count))
""")
# A thread stays unindexed while an earlier release may write to it.
_REINDEX = _Script("""
for at = 1, #ARGV, 3 do
    local thread, summary, entry = unpack(ARGV, at, at + 2)
    local found = redis.call('HMGET', THREAD .. thread, 'summary', 'token', 'indexing')
    local settled = (found[1] or '') == summary and (not found[2] or found[2] == found[3])
    if has(THREADS, thread) and (entry == '' or settled) then set_entry(thread, entry) end
end
""")
_GRAPH_PREFIXES = _Script("""
local found, after = {}, 'i' .. name
while true do
    local member = redis.call('ZRANGEBYLEX', INDEX, '(' .. after, '(i' .. name .. '~', 'LIMIT', 0, 1)[1]
    if not member then return found end
    found[#found + 1], after = member:sub(2, 11), member:sub(1, 11) .. '~'
end
""")
_MEMBERS = _Script("""
local found = {}
for at = 2, #ARGV, 2 do
    found[#found + 1] = redis.call('ZRANGEBYLEX', INDEX, ARGV[at], ARGV[at + 1], 'LIMIT', 0, ARGV[1])
end
return found
""")
# Takes pairs of a member and its thread. It drops the members of threads that an earlier release has deleted.
_DESCRIBE = _Script("""
local found = {}
for at = 1, #ARGV, 2 do
    local member, thread = ARGV[at], ARGV[at + 1]
    local entry = redis.call('HGET', THREAD .. thread, 'entry') or ''
    local exists, current = has(THREADS, thread), entry:find(member:sub(1, #member - #thread), 1, true)
    if not current and (entry ~= '' or not exists) then redis.pcall('ZREM', INDEX, member) end
    found[#found + 1] = (exists or current) and describe(thread) or false
end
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


def _listed(row: Sequence[Any]) -> Head:
    head = _head(row)
    return head if head.end else _rules.damaged_head(head.thread, _evicted(head.thread))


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

    def _write(self, script: _Script, thread: str, token: int, number: int, *more: bytes | str) -> None:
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
        if summary is None and position:
            self._write(_APPEND, thread, token, position, record)
        else:
            entry = _redis_index.prefixes(indexed(thread, summary or b""))
            self._write(_APPEND, thread, token, position, record, entry, summary or b"")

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
        return [_listed(row) for row in self._call(_HEADS, after, limit)]

    def unindexed(self, after: str, limit: int) -> list[Head] | None:
        rows = self._call(_UNINDEXED, after, limit)
        return None if rows is None else [_listed(row) for row in rows]

    def build_index(self) -> None:
        self._call(_BUILD_INDEX, "")

    def reindex(self, heads: Sequence[Head]) -> None:
        rows = ((head.thread, head.summary, _redis_index.prefixes(indexed_head(head))) for head in heads)
        self._call(_REINDEX, *chain.from_iterable(rows))

    def lookup(self, query: Query) -> list[tuple[SortKey, Head | None]]:
        wanted = buckets(query, lambda kind: map(bytes.decode, self._call(_GRAPH_PREFIXES, kind)))
        limit = query.limit if _redis_index.order_to_read(query) == query.order else -1
        spans = chain.from_iterable(_redis_index.bounds(query, bucket) for bucket in wanted)
        members = map(bytes.decode, chain.from_iterable(self._call(_MEMBERS, limit, *spans)))
        keyed = ((_redis_index.sort_key_of(query, member), member) for member in members)
        first = heapq.nsmallest(query.limit, (pair for pair in keyed if pair[0] > query.after))
        rows = self._call(_DESCRIBE, *chain.from_iterable((member, key[1]) for key, member in first)) if first else []
        return [(key, row and _listed(row)) for (key, _), row in zip(first, rows, strict=True)]

    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        return dict(zip(threads, self._call(_ENDS, *threads), strict=True))

    def trim(self, thread: str, token: int, first: int) -> None:
        self._write(_TRIM, thread, token, first)

    def delete(self, thread: str, token: int) -> None:
        # After a lost reply, finding the thread gone is success.
        self._write(_DELETE, thread, token, int(self._repeating))
