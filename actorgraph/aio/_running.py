"""Runs and stores as functions, which do what the ordinary API does under asyncio."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import actorgraph as ag
from actorgraph._actors.report import Statistics
from actorgraph._bridge.to_trio import require_asyncio
from actorgraph._errors import BadType
from actorgraph.aio._calls import Subscription, enter

S = TypeVar("S")


class Stream(Subscription[ag.Change[S]]):
    """What `aio.stream` gives."""

    @property
    def result(self) -> ag.Result[S]:
        result: ag.Result[S] = self._source.result
        return result


class Run(ag.Run[S]):
    """What `aio.start` gives. The calls are those of `ag.Run`, except that `statistics` is async."""

    def __init__(self, run: ag.Run[S]) -> None:
        vars(self).update(vars(run))

    async def statistics(self) -> Statistics:  # type: ignore[override]
        """Counts of the turns, joins and subscribers at this moment."""
        return super().statistics()


async def run(app: ag.App[S] | ag.Thread[S], input: Any = None, **options: Any) -> ag.Result[S]:
    """`app.run` or `thread.run`."""
    result: ag.Result[S] = await _runnable(app).run(input, **options)
    return result


@asynccontextmanager
async def stream(app: ag.App[S] | ag.Thread[S], input: Any = None, **options: Any) -> AsyncIterator[Stream[S]]:
    """`app.stream` or `thread.stream`."""
    async with _runnable(app).stream(input, **options) as changes:
        yield Stream(changes)


@asynccontextmanager
async def start(app: ag.App[S] | ag.Thread[S], input: Any = None, **options: Any) -> AsyncIterator[Run[S]]:
    """`app.start` or `thread.start`."""
    async with _runnable(app).start(input, **options) as started:
        yield Run(started)


def open_store(url: str, **options: Any) -> AbstractAsyncContextManager[ag.Store]:
    """`ag.open_store`."""
    return enter(ag.open_store, url, **options)


def _runnable(app: Any) -> Any:
    if not isinstance(app, (ag.App, ag.Thread)):
        raise BadType(f"Give graph.compile() or app.thread(id, store), not a {type(app).__name__}.")
    require_asyncio()
    return app
