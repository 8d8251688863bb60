"""Becoming a thread's one writer, and staying it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from actorgraph._actors.exception_groups import ungrouped
from actorgraph._threads.pen import Pen
from actorgraph._threads.place import Place
from actorgraph._threads.reader import summary_of


async def take_pen(place: Place) -> Pen:
    """Become the thread's one writer, or raise `ThreadBusy`."""
    pen = Pen(place, await place.backend.acquire(place.thread, place.lease_seconds), 0, None)
    try:
        if (head := await place.backend.head(place.thread)) is not None:
            pen.end, pen.summary = head.end, await summary_of(place, head)
    except BaseException:
        await pen.release()
        raise
    return pen


@asynccontextmanager
async def renewing(pen: Pen) -> AsyncIterator[None]:
    """Keep the lease from lapsing. If it is lost all the same, that shows at the next write."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pen.hold_lease, lambda _: None)
            yield
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def writing(place: Place) -> AsyncIterator[Pen]:
    pen = await take_pen(place)
    try:
        async with renewing(pen):
            yield pen
    finally:
        await pen.release()
