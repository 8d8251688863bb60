"""Trio code from asyncio, and asyncio code from trio. The ordinary API needs none of this to work under asyncio."""

from actorgraph.aio._calls import call, enter, to_asyncio, watch
from actorgraph.aio._running import Run, open_store, run, start, stream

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
