"""A compiled graph, and a keeper with no graph."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import attrs

from actorgraph._actors import langgraph_names
from actorgraph._actors.events import S
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import Keeper, Run, Stream
from actorgraph._actors.middleware import Middleware
from actorgraph._actors.program import Program
from actorgraph._actors.report import Result
from actorgraph._actors.runner import REPLAY, Runner, RunOptions, checked_settings, driving, prepare_in_memory
from actorgraph._actors.settings import Settings
from actorgraph._bridge.entry import Bridged, bridged
from actorgraph._errors import GraphError
from actorgraph._plan import draw
from actorgraph._plan.loops import Loops
from actorgraph._plan.plan import START, Plan, Vertex
from actorgraph._state.compile import schema_of

if TYPE_CHECKING:
    from actorgraph._journal.blueprint import Blueprint
    from actorgraph._threads.journal import Every
    from actorgraph._threads.store import Store
    from actorgraph._threads.thread import Thread


class App(Bridged, Runner[S]):
    """A compiled graph. It is immutable, and serves any number of concurrent runs."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._home = None  # It belongs to no event loop.

    def __repr__(self) -> str:
        return f"<App {self.name!r} with {len(self._program.nodes)} nodes>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            langgraph_names.no_attribute(self, name, langgraph_names.APP)

    @property
    def name(self) -> str:
        """What `compile` was given. Stored threads, logs and routes carry it."""
        return self._program.plan.name

    @property
    def schema(self) -> type[S] | None:
        """The class of the state, if there is one."""
        return self._program.schema.cls

    async def run(self, input: Any = None, **options: Unpack[RunOptions]) -> Result[S]:
        """Run until the graph is done or paused. Raises one `RunError` if it fails.

        Cancelling the call cancels every turn. When it returns or raises, no task is left.
        """
        return await self._run(input, options)

    def stream(self, input: Any = None, **options: Unpack[RunOptions]) -> AbstractAsyncContextManager[Stream[S]]:
        """Run, and give every change to `async for`. Leaving the block early cancels the run."""
        return self._stream(input, options)

    def start(
        self, input: Any = None, *, keep_alive: bool = False, replay: int = REPLAY, **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[Run[S]]:
        """Run beside the block. Leaving it waits until the run ends or pauses, and raises a failure that nobody saw.

        With `keep_alive`, an idle run waits for messages until the block ends. The last `replay` changes, and as
        many events, are kept for `since=`.
        """
        return self._start(input, keep_alive, replay, options)

    def thread(self, id: str, store: "Store", *, save: "Every | None" = None) -> "Thread[S]":
        """This graph on a stored thread. Each commit is stored before anyone sees it, unless `save` relaxes that."""
        # Imported here and below, so that a program without storage does not load it.
        from actorgraph._threads.thread import open_thread

        return open_thread(store, id, self._program, self._blueprint, save)

    def using(self, *middleware: Middleware) -> "App[S]":
        """The same graph, with more middleware around what it has."""
        if problems := middleware_problems(middleware):
            raise GraphError(*problems)
        return App(attrs.evolve(self._program, middleware=(*middleware, *self._program.middleware)))

    def topology(self) -> dict[str, Any]:
        """The `name`, `nodes` and `edges` as JSON-ready data. A subgraph's own is the `graph` of its node."""
        return draw.outline(self._program.plan)

    def mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        return draw.mermaid(self._program.plan)

    def dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return draw.dot(self._program.plan)

    @cached_property
    def _blueprint(self) -> "Blueprint":
        from actorgraph._threads.blueprints import blueprint_of

        return blueprint_of(self._program)

    async def _prepare(self, input: Any, settings: Settings, options: Mapping[str, Any]) -> Execution:
        return prepare_in_memory(self._program, input, settings)


def middleware_problems(middleware: Iterable[object]) -> list[str]:
    return [
        f"{item!r} is not middleware. Give an instance of a subclass of ag.Middleware."
        for item in middleware
        if not isinstance(item, Middleware)
    ]


@bridged
@asynccontextmanager
async def open_keeper(initial: S, reducer: Callable[[Any, Any], Any] | None = None) -> AsyncIterator[Keeper[S]]:
    """Shared live state for any tasks, with no graph.

    `initial` is an instance of a state class, or a mapping, for whose keys `reducer` serves. Leaving the block
    ends every subscription, and later updates raise `RunEnded`.
    """
    plan = Plan("keeper", {START: Vertex(START)}, {}, Loops({START: []}, ()), {}, {}, {}, None)
    program = Program(plan, schema_of(initial, reducer), {}, ())
    execution = prepare_in_memory(program, initial, checked_settings({}, frozenset(), keep_alive=True, replay=REPLAY))
    async with driving(execution, Execution.leave):
        yield Keeper(execution)
