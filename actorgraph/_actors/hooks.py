"""Calling the `on_` hooks of middleware."""

from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from typing import TYPE_CHECKING

from actorgraph._actors.events import Change, RunStatus, describe
from actorgraph._actors.middleware import Middleware, RunInfo
from actorgraph._errors import RunError

if TYPE_CHECKING:
    from actorgraph._actors.scope import Scope


class Hooks:
    """The middleware that one scope owns. Its hooks run in that scope's context, and one that raises fails it."""

    def __init__(self, scope: "Scope", middleware: Sequence[Middleware]) -> None:
        self._scope = scope
        self._waiting = list(middleware)
        self._started: list[Middleware] = []
        self._finished = False

    def start(self) -> None:
        """Only the first call does anything."""
        waiting, self._waiting = self._waiting, []
        for middleware in waiting:
            if self._scope.error is None and self.tell(middleware.on_start):
                self._started.append(middleware)

    def finish(self, status: RunStatus) -> None:
        while self._started:
            error = self._scope.error
            self.tell(self._started.pop().on_finish, "failed" if error else status, error)
        self._finished = True

    def tell(self, hook: Callable[..., object], *args: object) -> bool:
        """Returns whether the hook succeeded."""
        if self._finished:
            # The keeper may still hold a commit of a subgraph that was cancelled.
            return False
        scope, run = self._scope, self._scope.run
        graph = scope.program.plan.name
        info = RunInfo(run_id=run.id, graph=graph, thread_id=run.thread_id, metadata=run.metadata, path=scope.path)
        if (failure := _call(scope.context, hook, info, *args)) is not None:
            scope.fail(failure)
        return failure is None


class EditInfo(RunInfo):
    """Stands for the run in the hooks that are told of an update between runs."""

    __slots__ = ()


def tell_of_edit(middleware: Sequence[Middleware], info: EditInfo, change: Change, status: RunStatus) -> None:
    """Show a stored update as a run with no turns, since `on_commit` may rely on what `on_start` sets up.

    The update cannot be taken back, so a hook that fails hides it from no other. The first failure is then raised.
    """
    context = copy_context()
    failures = [_call(context, each.on_start, info) for each in middleware]
    started = [each for each, failure in zip(middleware, failures, strict=True) if failure is None]
    failures += [_call(context, each.on_commit, info, change) for each in started]
    failures += [_call(context, each.on_finish, info, status, None) for each in reversed(started)]
    for failure in filter(None, failures):
        error = RunError(f"The update is stored, so do not repeat it. {failure}", node=change.node)
        error.state = change.after
        raise error from failure.__cause__


def _call(context: Context, hook: Callable[..., object], *args: object) -> RunError | None:
    try:
        context.run(hook, *args)
    except Exception as error:
        failure = RunError(f"The middleware hook {hook.__qualname__} failed: {describe(error)}")
        failure.__cause__ = error
        return failure
    return None
