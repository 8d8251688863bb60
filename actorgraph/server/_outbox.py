"""The frames that wait for one client."""

import time
from collections.abc import Mapping
from typing import Any, Self

import trio

from actorgraph.server._replies import dumps

_FULL_BYTES = 2**18


class Outbox:
    """`put` never waits, so call `wait_until_not_full` first. Each step of iteration takes all waiting frames."""

    def __init__(self) -> None:
        # A comment, so that proxies pass the headers on while there is nothing else to send.
        self._data = bytearray(b": open\n\n")
        self._closed = False
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def is_full(self) -> bool:
        return len(self._data) >= _FULL_BYTES

    async def wait_until_not_full(self) -> None:
        while self.is_full:
            await self._changed.park()

    def put(self, event: Mapping[str, Any], *, seq: int | None = None, at: float | None = None) -> None:
        if not self._closed:
            data = dumps({**event, "time": at or time.time()})
            id = b"" if seq is None else b"id: %d\n" % seq
            self._data += b"event: %b\n%bdata: %b\n\n" % (event["type"].encode(), id, data)
            self._changed.unpark_all()

    def close(self, last: Mapping[str, Any]) -> None:
        self.put(last)
        self._closed = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._data:
            if self._closed:
                raise StopAsyncIteration
            await self._changed.park()
        data, self._data = bytes(self._data), bytearray()
        self._changed.unpark_all()
        return data
