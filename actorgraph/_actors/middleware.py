"""The base class of middleware, and calling its `on_` hooks."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

import attrs

from actorgraph._actors.context import Context
from actorgraph._actors.events import Change, RunStatus, describe
from actorgraph._actors.location import Location
from actorgraph._core.commands import Command
from actorgraph._errors import BadType, RunError


@attrs.frozen(kw_only=True)
class RunInfo:
    """A run, as middleware sees it. `path` is empty unless the middleware belongs to a subgraph."""

    run_id: str
    graph: str
    thread_id: str | None
    metadata: Mapping[str, Any]
    path: tuple[str, ...]


class EditInfo(RunInfo):
    """Stands for the run in the hooks that are told of an update between runs."""

    __slots__ = ()


def run_info(where: Location, cls: type[RunInfo] = RunInfo) -> RunInfo:
    return cls(
        run_id=where.run_id, graph=where.graph, thread_id=where.thread_id, metadata=where.metadata, path=where.path
    )


class Middleware:
    """Override what you need. One instance serves all runs of an app, and the turns and commits of its subgraphs.

    The `on_` hooks must be quick. They and the turns share a context per run, so a context variable set in
    `on_start` holds that run's data. A hook that raises fails the run.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for hook in ("on_start", "on_commit", "on_finish"):
            if inspect.iscoroutinefunction(getattr(cls, hook)):
                raise BadType(
                    f"{cls.__name__}.{hook} is async, and would never be awaited. Make it a quick `def`; "
                    "wait in around_turn, or in a subscriber."
                )

    def on_start(self, run: RunInfo) -> None:
        """The run begins."""

    async def around_turn(self, state: Any, ctx: Context, call: Callable[[], Awaitable[Command]]) -> Any:
        """Wrap one turn, with its retries and its handler. Return what a node returns.

        `call()` gives the node's answer as a `Command`. The update of a subgraph maps each field to the tuple of
        values handed back for it. Such a tuple, kept under its field in the update that you return, is still applied
        value by value. A `ValidationError` raised here fails the run as itself, anything else as a `NodeError`.
        """
        return await call()

    def on_commit(self, run: RunInfo, change: Change) -> None:
        """A commit is visible."""

    def on_finish(self, run: RunInfo, status: RunStatus, error: BaseException | None) -> None:
        """The run is over, and none of its turns is running."""


class HookOwner(Protocol):
    """The graph at work that middleware was compiled into. Hooks run in its `context`, and one that raises fails it."""

    context: contextvars.Context
    error: RunError | None

    def fail(self, error: RunError) -> None: ...


class Hooks:
    """Calls the hooks of one graph's own middleware. Only middleware whose `on_start` returned gets the others."""

    def __init__(self, owner: HookOwner, middleware: Sequence[Middleware], info: RunInfo) -> None:
        self._owner, self._info = owner, info
        self._waiting = list(middleware)
        self._started: list[Middleware] = []

    def start(self) -> None:
        """Only the first call does anything."""
        waiting, self._waiting = self._waiting, []
        for middleware in waiting:
            if self._owner.error is None and self._call(middleware.on_start):
                self._started.append(middleware)

    def commit(self, change: Change) -> None:
        for middleware in self._started:
            self._call(middleware.on_commit, change)

    def finish(self, status: RunStatus) -> None:
        while self._started:
            error = self._owner.error
            self._call(self._started.pop().on_finish, "failed" if error else status, error)

    def _call(self, hook: Callable[..., object], *args: object) -> bool:
        if (failure := _call(self._owner.context, hook, self._info, *args)) is not None:
            self._owner.fail(failure)
        return failure is None


def tell_of_edit(middleware: Sequence[Middleware], info: RunInfo, change: Change, status: RunStatus) -> None:
    """Show a stored update as a run with no turns, since `on_commit` may rely on what `on_start` sets up.

    The update cannot be taken back, so a hook that fails hides it from no other. The first failure is then raised.
    """
    context = contextvars.copy_context()
    failures = [_call(context, each.on_start, info) for each in middleware]
    started = [each for each, failure in zip(middleware, failures, strict=True) if failure is None]
    failures += [_call(context, each.on_commit, info, change) for each in started]
    failures += [_call(context, each.on_finish, info, status, None) for each in reversed(started)]
    for failure in filter(None, failures):
        error = RunError(f"The update is stored, so do not repeat it. {failure}", node=change.node)
        error.state = change.after
        raise error from failure.__cause__


def _call(context: contextvars.Context, hook: Callable[..., object], *args: object) -> RunError | None:
    try:
        context.run(hook, *args)
    except Exception as error:
        failure = RunError(f"The middleware hook {hook.__qualname__} failed: {describe(error)}")
        failure.__cause__ = error
        return failure
    return None
