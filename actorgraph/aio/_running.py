"""Runs, streams and subscriptions for asyncio callers. They only forward: all logic stays on the trio side."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Generic, ParamSpec, Self, TypeVar

import actorgraph as ag
from actorgraph._errors import BadType
from actorgraph.aio._bridge import Outcome, TrioJob, call, enter, holding

P = ParamSpec("P")
S = TypeVar("S")
E = TypeVar("E")


class _Items(Generic[E]):
    def __init__(self, source: Any) -> None:
        self._source = source
        self._late: Outcome | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        if self._late is not None:
            late, self._late = self._late, None
            item: E = late.unwrap()
            return item
        job: TrioJob[E] = TrioJob(self._source.__anext__)
        try:
            return await job.result()
        except asyncio.CancelledError:
            # It may have taken an item just before the cancellation got there.
            self._late = job.outcome.result()
            raise


class Stream(_Items[ag.Change[S]]):
    """Every change of a run, in order. Turns wait for a slow reader. Iteration raises the run's error."""

    @property
    def result(self) -> ag.Result[S]:
        """How the run ended. There is one once iteration is over, or the block has been left."""
        result: ag.Result[S] = self._source.result
        return result


class Subscription(_Items[E]):
    """For `async for`. Cancelling a wait loses nothing."""

    @property
    def state(self) -> Any:
        """The snapshot that it starts from."""
        return self._source.state


class Run(Generic[S]):
    """`ag.Run` for asyncio. The calls are the same, except that `statistics` is async."""

    def __init__(self, run: ag.Run[S], holder: TrioJob[None], first_seq: int) -> None:
        self._run, self._holder = run, holder
        self._first_seq: int | None = first_seq

    @property
    def id(self) -> str:
        """The `run_id` of its contexts, events and logs."""
        return self._run.id

    @property
    def state(self) -> S:
        """The newest committed state."""
        return self._run.state

    def subscribe(self, **options: Any) -> AbstractAsyncContextManager[Subscription[ag.Change[S]]]:
        """As `ag.Run.subscribe`. It gives an async iterator of changes, whose `state` is where they start."""
        return self._subscribe(self._run.subscribe, options, self._first_seq)

    def events(self, **options: Any) -> AbstractAsyncContextManager[Subscription[ag.Event]]:
        """As `subscribe`, with every event of the run."""
        return self._subscribe(self._run.events, options, None if self._first_seq is None else 0)

    def cancel(self) -> None:
        """Cancel the running turns, and void all outstanding work and questions. Does not block."""
        self._holder.soon(self._run.cancel)

    async def statistics(self) -> Any:
        """Counts of the turns, joins and subscribers at this moment."""
        return await call(self._run.statistics)

    async def wait(self) -> ag.Result[S]:
        """Wait until the run ends or pauses. Cancelling the wait does not cancel the run."""
        return await call(self._run.wait)

    async def update(self, update: Mapping[str, Any], *, node: str = "outside") -> ag.Change[S]:
        """Commit an update from outside, under the name `node`, and wait until it is visible."""
        return await call(self._run.update, update, node=node)

    async def send(self, node: str, payload: Any = None) -> None:
        """Start one turn of `node`, with `payload` as its `ctx.input`. Waits while the node's mailbox is full."""
        await call(self._run.send, node, payload)

    async def answer(self, id: str, value: Any) -> None:
        """Answer a question. Raises `AnswerError`, changing nothing, if it is unknown, used, late or invalid."""
        await call(self._run.answer, id, value)

    def _subscribe(
        self, subscribe: Callable[..., Any], options: dict[str, Any], since: int | None
    ) -> AbstractAsyncContextManager[Subscription[Any]]:
        if options.get("since") is None:
            options["since"] = since
        made: list[Outcome] = []

        def register() -> None:
            try:
                made.append(Outcome(subscribe(**options)))
            except Exception as error:
                made.append(Outcome(error=error))

        self._holder.soon(register)
        return watch(lambda: made[0].unwrap())


async def run(app: ag.App[S] | ag.Thread[S], input: Any = None, **options: Any) -> ag.Result[S]:
    """`app.run` or `thread.run`. Cancelling the call cancels every turn, and waits until they have ended."""
    result: ag.Result[S] = await call(_runnable(app).run, input, **options)
    return result


@asynccontextmanager
async def stream(app: ag.App[S] | ag.Thread[S], input: Any = None, **options: Any) -> AsyncIterator[Stream[S]]:
    """`app.stream` or `thread.stream`: the changes, and then their `result`. Leaving early cancels the run."""
    async with enter(_runnable(app).stream, input, **options) as changes:
        yield Stream(changes)


@asynccontextmanager
async def start(app: ag.App[S] | ag.Thread[S], input: Any = None, **options: Any) -> AsyncIterator[Run[S]]:
    """`app.start` or `thread.start`. A subscription opened before the block's first `await` misses nothing."""
    async with holding(partial(_held_back, _runnable(app), input, options)) as ((started, gate, seq), holder):
        handle = Run(started, holder, seq)

        def let_go() -> None:
            handle._first_seq = None
            holder.soon(gate.close)

        asyncio.get_running_loop().call_soon(let_go)
        yield handle


@asynccontextmanager
async def _held_back(
    app: Any, input: Any, options: Any
) -> AsyncIterator[tuple[ag.Run[Any], ag.Subscription[Any], int]]:
    """A full subscription holds the turns back, so that the run's replay covers all that the block has not seen."""
    async with app.start(input, **options) as started:
        gate = started.events(overflow="block", buffer=1)
        try:
            yield started, gate, started.statistics().seq
        finally:
            gate.close()


@asynccontextmanager
async def watch(
    fn: Callable[P, AbstractAsyncContextManager[AsyncIterable[E]]], /, *args: P.args, **kwargs: P.kwargs
) -> AsyncIterator[Subscription[E]]:
    """Any subscription, as in `watch(thread.follow, since=0)` or `watch(host.events, "t1")`."""
    async with enter(fn, *args, **kwargs) as source:
        yield Subscription(source)


def open_store(url: str, **options: Any) -> AbstractAsyncContextManager[ag.Store]:
    """`ag.open_store`. Give the store to `app.thread`, and reach its async methods and a thread's with `call`."""
    return enter(ag.open_store, url, **options)


def _runnable(app: Any) -> Any:
    if not isinstance(app, (ag.App, ag.Thread)):
        raise BadType(f"Give graph.compile() or app.thread(id, store), not a {type(app).__name__}.")
    return app
