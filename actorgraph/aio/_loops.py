"""Which event loop takes a call: the one that the caller's work came from, or else one in a daemon thread."""

import asyncio
import atexit
import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar

import trio

_EXIT_SECONDS = 3.0

trio_origin: ContextVar[trio.lowlevel.TrioToken | None] = ContextVar("actorgraph.trio_origin", default=None)
asyncio_origin: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("actorgraph.asyncio_origin", default=None)


class _Background:
    """Each loop starts at its first use and serves the whole process, since stores and clients are tied to it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._trio: tuple[trio.lowlevel.TrioToken, trio.Event, threading.Thread] | None = None
        self.loop: asyncio.AbstractEventLoop | None = None

    def trio_token(self) -> trio.lowlevel.TrioToken:
        with self._lock:
            if self._trio is None:
                ready: Future[trio.lowlevel.TrioToken] = Future()
                stop = trio.Event()
                thread = threading.Thread(target=_run_trio, args=(ready, stop), name="actorgraph trio", daemon=True)
                thread.start()
                self._trio = ready.result(), stop, thread
            return self._trio[0]

    def asyncio_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="actorgraph asyncio", daemon=True).start()
                self.loop = loop
            return self.loop

    def stop(self) -> None:
        """Cancel what was left open, so that its threads are stored as stopped and their leases are free."""
        if self._trio is not None:
            token, stop, thread = self._trio
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(stop.set)
            thread.join(_EXIT_SECONDS)


def _run_trio(ready: Future[trio.lowlevel.TrioToken], stop: trio.Event) -> None:
    async def idle() -> None:
        ready.set_result(trio.lowlevel.current_trio_token())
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
