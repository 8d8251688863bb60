"""Server-sent events as bytes: their ids, and the frames that wait for one client."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any, Self

import trio

import actorgraph as ag
from actorgraph._host.backlog import Position
from actorgraph._values.json_view import to_json
from actorgraph.server._replies import dumps
from actorgraph.server._requests import bad_request

_FULL_BYTES = 2**18
_WORTH_A_WRITE_BYTES = 2**14
_BUSY_TOKENS_A_SECOND, _FULL_TOKENS_A_SECOND = 1000, 8000
_LONGEST_PAUSE_SECONDS = 0.06
_RATE_SECONDS = 0.2
_ID = re.compile(r"([0-9]{1,30})(?:([:~])(?:([0-9a-f]{12}):([0-9]{1,18}))?)?")


def event_id(seq: int, run: str, number: int, exact: bool) -> str:
    """The id that gives a client's `Position` back. A change's is its `seq` alone."""
    return f"{seq}{':' if exact else '~'}{f'{run}:{number}' if run else ''}"


def position_in(id: str, all_ids: bool) -> Position:
    """A `seq` alone is an exact position only for a client that would have had a later id from any later event."""
    if (parts := _ID.fullmatch(id)) is None:
        raise bad_request(f"The header 'Last-Event-ID' must be a seq or the id of an event, not {id[:80]!r}.")
    exact = parts[2] == ":" or (all_ids and not parts[2])
    return Position(seq=int(parts[1]), run=parts[3] or "", number=int(parts[4] or 0), exact=exact)


class Pace:
    """How long all of a server's streams pause between two writes.

    A write costs many times what a token does. So the more `tokens` the server sends, the more of them share one.
    """

    def __init__(self) -> None:
        self.tokens = 0
        self._counted_from, self._pause = -math.inf, 0.0

    def pause(self, now: float) -> float:
        if (seconds := now - self._counted_from) >= _RATE_SECONDS:
            rate, self.tokens, self._counted_from = self.tokens / seconds, 0, now
            share = min(rate / _FULL_TOKENS_A_SECOND, 1) if rate >= _BUSY_TOKENS_A_SECOND else 0
            self._pause = share * _LONGEST_PAUSE_SECONDS
        return self._pause

    def count_token(self) -> None:
        self.tokens += 1


class Outbox:
    """The frames that wait for one client. `put` never waits, so call `wait_until_not_full` first."""

    def __init__(self, pace: Pace) -> None:
        self._pace, self._wrote_at = pace, -math.inf
        self._wakes_at_bytes = 0
        # A comment, so that proxies pass the headers on while there is nothing else to send.
        self._data = bytearray(b": open\n\n")
        self._closed = False
        self._changed = trio.lowlevel.ParkingLot()
        self._emitter: tuple[object, ...] = ()
        self._emitter_json = b""

    @property
    def is_full(self) -> bool:
        return len(self._data) >= _FULL_BYTES

    async def wait_until_not_full(self) -> None:
        while self.is_full:
            await self._changed.park()

    def put(self, event: Mapping[str, Any], *, id: int | str | None = None, at: float | None = None) -> None:
        self._add(event["type"], id, dumps({**event, "time": at or time.time()}))

    def put_emitted(self, event: ag.Emitted, id: str | None, at: float) -> None:
        """As `put`, several times as fast for tokens, which differ from each other only in their data."""
        if (emitter := (event.turn, event.attempt, event.kind, event.node, event.path)) != self._emitter:
            fields = {name: value for name, value in event.to_json().items() if name not in ("id", "data")}
            self._emitter, self._emitter_json = emitter, dumps(fields)[:-1]
        self._pace.count_token()
        data = dumps(to_json(event.data))
        self._add("emitted", id, b'%b,"data":%b,"time":%.6f}' % (self._emitter_json, data, at))

    def _add(self, type: str, id: int | str | None, data: bytes) -> None:
        if not self._closed:
            head = f"event: {type}\n" if id is None else f"event: {type}\nid: {id}\n"
            self._data += b"%bdata: %b\n\n" % (head.encode(), data)
            if len(self._data) >= self._wakes_at_bytes:
                self._changed.unpark_all()

    def close(self, last: Mapping[str, Any]) -> None:
        self._wakes_at_bytes = 0
        self.put(last)
        self._closed = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        now = trio.current_time()
        until = self._wrote_at + self._pace.pause(now)
        if now < until and len(self._data) < _WORTH_A_WRITE_BYTES and not self._closed:
            self._wakes_at_bytes = _WORTH_A_WRITE_BYTES
            with trio.CancelScope(deadline=until):
                await self._changed.park()
            self._wakes_at_bytes = 0
        while not self._data:
            if self._closed:
                raise StopAsyncIteration
            await self._changed.park()
        self._wrote_at = trio.current_time()
        data, self._data = bytes(self._data), bytearray()
        if self._changed:
            self._changed.unpark_all()
        return data
