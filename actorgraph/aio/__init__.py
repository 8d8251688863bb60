"""Graphs from asyncio code, and asyncio libraries from nodes."""

from actorgraph.aio._bridge import call, enter, to_asyncio
from actorgraph.aio._running import Run, open_store, run, start, stream, watch

__all__ = [
    "Run",
    "call",
    "enter",
    "open_store",
    "run",
    "start",
    "stream",
    "to_asyncio",
    "watch",
]
