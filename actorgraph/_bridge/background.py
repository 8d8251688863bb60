"""The trio loop for asyncio callers, and the asyncio loop for trio callers. Each runs in a daemon thread."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context

import trio

from actorgraph._bridge.loops import AsyncioLoop, TrioLoop, this_trio_loop

_EXIT_SECONDS = 3.0
_POLL_SECONDS = 0.5


class _Background:
    """Each loop starts at its first use and serves the whole process, since stores and clients are tied to it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._trio: tuple[TrioLoop, trio.Event, threading.Thread] | None = None
        self._asyncio: AsyncioLoop | None = None
        self._watched: dict[Callable[[], None], AsyncioLoop] = {}
        self._is_watching = self._exiting = False

    def trio_loop(self) -> TrioLoop:
        with self._lock:
            if self._trio is None:
                ready: Future[TrioLoop] = Future()
                stop = trio.Event()
                thread = _start("actorgraph trio", _run_trio, ready, stop)
                self._trio = ready.result(), stop, thread
            return self._trio[0]

    def asyncio_loop(self) -> AsyncioLoop:
        with self._lock:
            if self._asyncio is None:
                loop = asyncio.new_event_loop()
                _start("actorgraph asyncio", loop.run_forever)
                self._asyncio = AsyncioLoop(loop)
            return self._asyncio

    def is_gone(self, loop: AsyncioLoop) -> bool:
        """Whether it will never run again."""
        return loop.loop.is_closed() or loop.is_inherited or (self._exiting and not loop.loop.is_running())

    def watch(self, loop: AsyncioLoop, on_gone: Callable[[], None]) -> None:
        """A loop that is closed with tasks pending tells nobody, so one OS thread polls. A timer each would be slow."""
        if loop is not self._asyncio:
            self._watched[on_gone] = loop
            if not self._is_watching:
                self._is_watching = True
                _start("actorgraph watcher", self._poll)

    def unwatch(self, on_gone: Callable[[], None]) -> None:
        self._watched.pop(on_gone, None)

    def _poll(self) -> None:
        never = threading.Event()  # Not `time.sleep`, which an application's tests may replace while this runs.
        while not never.wait(_POLL_SECONDS):
            self._report_gone()

    def _report_gone(self) -> None:
        for on_gone, loop in self._watched.copy().items():
            if self.is_gone(loop):
                self.unwatch(on_gone)
                on_gone()

    def stop(self) -> None:
        """Cancel what was left open, so that its threads are stored as stopped and their leases are free."""
        self._exiting = True
        if self._trio is not None:
            loop, stop, thread = self._trio
            loop.post(stop.set)
            thread.join(_EXIT_SECONDS)


def _start(name: str, *call: object) -> threading.Thread:
    thread = threading.Thread(target=Context().run, args=call, name=name, daemon=True)
    thread.start()
    return thread


def _run_trio(ready: Future[TrioLoop], stop: trio.Event) -> None:
    async def idle() -> None:
        ready.set_result(this_trio_loop())
        await stop.wait()

    try:
        trio.run(idle)
    except BaseException as error:
        if ready.done():
            raise
        ready.set_exception(error)


background = _Background()
atexit.register(background.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background.forget)
