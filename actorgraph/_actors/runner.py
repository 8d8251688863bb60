"""The three ways to run, shared by `App` and `Thread`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, TypedDict

import attrs
import trio

from actorgraph._actors.events import S
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import Run, Stream
from actorgraph._actors.program import Program
from actorgraph._actors.report import Result
from actorgraph._actors.settings import Settings
from actorgraph._core.ledger import Ledger
from actorgraph._errors import BadType, BadValue, ValidationError, is_count, suggest
from actorgraph._plan.plan import START
from actorgraph._state.messages import ids_from
from actorgraph._values.freeze import freeze

REPLAY = 1024

LIMITS = ("max_steps", "max_pending", "report_size")
_DEFAULTS = Settings()


@attrs.frozen
class Resume:
    """In place of input: go on with a thread's unfinished work, with `answers` by question id."""

    answers: Mapping[str, Any] | None = None


class RunOptions(TypedDict, total=False):
    """The options of `run`, `stream` and `start`.

    `metadata` is read-only data for nodes and logs, stored with a thread. `deps` reaches nodes as it is.
    `max_steps` (10,000) bounds the longest chain of turns, and `max_pending` (1,000,000) the turns outstanding at
    once. The report keeps the last `report_size` turns (10,000, or 1,000 with `keep_alive`).
    """

    metadata: Mapping[str, Any] | None
    deps: Any
    max_steps: int
    max_pending: int
    report_size: int


class Runner(ABC, Generic[S]):
    """Runs a graph."""

    _program: Program
    _option_names: frozenset[str] = RunOptions.__optional_keys__

    @abstractmethod
    async def _prepare(self, input: Any, settings: Settings, options: Mapping[str, Any]) -> Execution:
        """Check the input and make the run, which the caller must then drive."""

    async def _run(self, input: Any, options: Mapping[str, Any]) -> Result[S]:
        execution = await self._prepare(input, checked_settings(options, self._option_names), options)
        await execution.drive()
        return execution.result()

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def _stream(self, input: Any, options: Mapping[str, Any]) -> AsyncIterator[Stream[S]]:
        execution = await self._prepare(input, checked_settings(options, self._option_names), options)
        async with driving(execution, Execution.cancel):
            yield Stream(execution)

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def _start(
        self, input: Any, keep_alive: bool, replay: int, options: Mapping[str, Any]
    ) -> AsyncIterator[Run[S]]:
        settings = checked_settings(options, self._option_names, keep_alive, replay, open=True)
        execution = await self._prepare(input, settings, options)
        async with driving(execution, Execution.leave):
            yield Run(execution)


def program_of(runner: Runner[Any]) -> Program:
    """For the package's own use, since an `App` has no public attribute for it."""
    return runner._program


def checked_settings(
    options: Mapping[str, Any], names: frozenset[str], keep_alive: bool = False, replay: int = 0, *, open: bool = False
) -> Settings:
    """The settings of a run that may have the options in `names`."""
    if not is_count(replay, 0):
        raise BadValue(f"replay must be a whole number, 0 or more, not {replay!r}.")
    if not (options or keep_alive or replay or open):
        return _DEFAULTS
    given: dict[str, Any] = {"report_size": 1_000} if keep_alive else {}
    for name, value in options.items():
        if name not in names:
            raise BadType(f"A run has no option {name!r}.{suggest(name, names)}")
        if name in LIMITS and not is_count(value):
            raise BadValue(f"{name} must be a whole number of at least 1, not {value!r}.")
        if name in RunOptions.__optional_keys__:
            given[name] = frozen_metadata(value) if name == "metadata" else value
    return Settings(**given, replay=replay, open=open, keep_alive=keep_alive)


def prepare_in_memory(program: Program, input: Any, settings: Settings) -> Execution:
    """Make a run that has no thread."""
    if isinstance(input, Resume):
        raise BadType("Only a thread can be resumed. Run the graph with app.thread(id, store).")
    execution = Execution(program, first_ledger(program, input, settings.id), settings)
    execution.begin(None)
    return execution


def first_ledger(program: Program, input: Any, run_id: str | None = None) -> Ledger:
    """The input's messages get their ids from `run_id`, or at random."""
    with refusing_input():
        return Ledger(
            program.schema.initial(input, new_id=None if run_id is None else ids_from(run_id)), program.plan.rank
        )


@contextmanager
def refusing_input() -> Iterator[None]:
    """Name `START` as the node of a `ValidationError` from the block."""
    try:
        yield
    except ValidationError as error:
        error.node = START
        raise


def frozen_metadata(metadata: Any) -> Mapping[str, Any]:
    if metadata is not None and not (isinstance(metadata, Mapping) and all(isinstance(key, str) for key in metadata)):
        raise BadType(f"metadata must be a mapping with string keys, not {metadata!r}.")
    frozen: Mapping[str, Any] = freeze(dict(metadata or {}), ("metadata",))
    return frozen


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def driving(execution: Execution, on_leaving: Callable[[Execution], None]) -> AsyncIterator[None]:
    """Drive a run beside the caller's block.

    Nothing here waits before the block begins, so what the block subscribes to first misses nothing. An error from
    the block stops the run and comes out as itself. The run's error comes out only if nobody has seen it.
    """
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(execution.drive, name="actorgraph run")
            try:
                yield
            finally:
                execution.feed.unblock()
            on_leaving(execution)
    if not execution.feed.error_seen:
        execution.feed.raise_error()
