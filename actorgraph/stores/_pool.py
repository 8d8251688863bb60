"""The connections of one store to its server, which the store's OS threads borrow in turn."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

C = TypeVar("C")

# After the server has refused one more connection, no other is tried for this many seconds.
_GROWTH_PAUSE = 2.0


class Pool(Generic[C]):
    """Up to `size` connections, made on demand. If the server allows fewer, borrowers share those that exist."""

    def __init__(self, connect: Callable[[], C], disconnect: Callable[[C], None], size: int) -> None:
        self._connect, self._disconnect, self._size = connect, disconnect, size
        self._changed = threading.Condition()
        self._idle: list[C] = []
        self._borrowers: deque[object] = deque()  # Served in order, so that busy writers cannot starve a reader.
        self._open = self._opening = 0
        self._grow_after = 0.0

    def borrow(self) -> C:
        """Wait for a connection. A failure to connect is raised only if the pool has no other to wait for."""
        while (connection := self._take_or_reserve()) is None:
            try:
                connection = self._connect()
                break
            except Exception:
                if not self._open:
                    raise
            finally:
                self._end_reservation(connected=connection is not None)
        return connection

    def _take_or_reserve(self) -> C | None:
        """Return an idle connection, or None once the caller may make a new one."""
        with self._changed:
            self._borrowers.append(me := object())
            self._changed.wait_for(lambda: self._borrowers[0] is me and (self._idle or self._may_grow()))
            self._borrowers.popleft()
            self._changed.notify_all()
            if self._idle:
                return self._idle.pop()
            self._opening += 1
            return None

    def _may_grow(self) -> bool:
        return self._open + self._opening < self._size and (not self._open or time.monotonic() >= self._grow_after)

    def _end_reservation(self, *, connected: bool) -> None:
        with self._changed:
            self._opening -= 1
            self._open += connected
            if not connected:
                self._grow_after = time.monotonic() + _GROWTH_PAUSE
            self._changed.notify_all()

    def give_back(self, connection: C) -> None:
        with self._changed:
            self._idle.append(connection)
            self._changed.notify_all()

    def discard(self, connection: C) -> None:
        """Close a borrowed connection instead of giving it back."""
        self._disconnect(connection)
        with self._changed:
            self._open -= 1
            self._grow_after = 0.0
            self._changed.notify_all()

    def close_idle(self) -> None:
        with self._changed:
            idle, self._idle = self._idle, []
        for connection in idle:
            self.discard(connection)
