"""The tasks that wait for a thread's next record."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Waiters:
    def __init__(self) -> None:
        self._by_thread: dict[str, dict[trio.Event, int]] = {}

    def threads(self) -> list[str]:
        """The threads waited for. Unlike the rest, this may be called from any OS thread."""
        return list(self._by_thread.copy())

    @contextmanager
    def watch(self, thread: str, position: int) -> Iterator[trio.Event]:
        event = trio.Event()
        waiting = self._by_thread.setdefault(thread, {})
        waiting[event] = position
        try:
            yield event
        finally:
            del waiting[event]
            if not waiting:
                del self._by_thread[thread]

    def wake(self, thread: str, end: float) -> None:
        if thread in self._by_thread:
            for event, position in self._by_thread[thread].items():
                if position < end:
                    event.set()
