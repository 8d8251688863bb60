"""Following a stored thread, from any process."""

from collections import deque
from typing import Any, Generic, Self

import trio

from actorgraph._actors.events import Change, S
from actorgraph._bridge.entry import Bridged
from actorgraph._errors import Lagged, StoreError, ThreadNotFound
from actorgraph._journal.blueprint import Blueprint
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.reader import ChangeReader, View, read_unleased, read_view

_POLL_SECONDS = 1.0


class Follower(Bridged, Generic[S]):
    """A subscription to a stored thread, for `async with` around `async for`.

    It goes on across runs until the caller leaves, and waits for a thread that does not exist yet. It reads only as
    fast as the caller does, so it never lags or slows a run. `state` is the snapshot that it starts from, or None if
    the thread does not exist yet. Iteration raises `ThreadNotFound` if the thread is deleted, and `Lagged` if
    changes that it has not read are pruned. It holds no nursery or cancel scope, and cancelling a wait loses nothing.
    """

    def __init__(self, ref: ThreadRef, blueprint: Blueprint | None, since: int | None) -> None:
        self.state: Any = None
        self._ref, self._blueprint, self._seq = ref, blueprint, since
        self._salt: str | None = None
        self._changes: ChangeReader | None = None
        self._ready: deque[Change[S]] = deque()
        self._closed = False

    async def __aenter__(self) -> Self:
        await self._advance()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._changes, self._closed = None, True
        self._ready.clear()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change[S]:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if self._closed:
                raise StopAsyncIteration
            if (position := await self._advance()) is not None and not self._ready:
                await self._ref.backend.wait(self._ref.id, position, _POLL_SECONDS)
        return self._ready.popleft()

    def _take_ready(self) -> deque[Change[S]]:
        """For an asyncio reader, to which the rest of a page crosses at once."""
        ready, self._ready = self._ready, deque()
        return ready

    async def _advance(self) -> int | None:
        """Read a page. Returns the position to wait for, if there is no more to read."""
        try:
            return await read_unleased(self._ref, self._read)
        except ThreadNotFound:
            if self._salt is not None:
                raise
            self._seq = self._seq or 0
            # A fork or a big first save may be under way, and have written records already.
            head = await self._ref.backend.head(self._ref.id)
            return 0 if head is None or head.summary else head.end

    async def _is_deleted(self) -> bool:
        """Whether the thread that it follows is gone, which a wait for changes finds out only at its next poll."""
        try:
            return self._salt is not None and self._salt != (await read_view(self._ref)).summary.salt
        except ThreadNotFound:
            return True

    async def _read(self, view: View) -> int | None:
        if self._salt not in (None, view.summary.salt):
            raise ThreadNotFound(f"The thread {view.ref.id!r} was deleted and made anew. Follow it from the start.")
        if self._changes is None or self._changes.position < view.summary.base:
            self._changes = await self._begin(view)
        changes = self._changes
        if changes.has_more(view):
            try:
                self._ready += await changes.page(view)
            except StoreError:
                self._changes = None
                raise
            self._seq = changes.seq
        return None if changes.has_more(view) else view.end

    async def _begin(self, view: View) -> ChangeReader:
        if self._seq is not None and self._seq < view.summary.floor:
            raise Lagged(
                f"The changes after {self._seq} were pruned, up to {view.summary.floor}. Follow without since=, and "
                "start from .state."
            )
        if self._salt is None or self._seq is None:
            ledger = (await view.load(self._blueprint, self._seq)).ledger
            self.state, self._seq, self._salt = ledger.state, ledger.seq, view.summary.salt
        return await view.changes(self._blueprint, self._seq)
