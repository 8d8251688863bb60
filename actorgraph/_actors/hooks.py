"""Calling the `on_` hooks of middleware."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from actorgraph._actors.events import RunStatus, describe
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
        try:
            scope.context.run(hook, info, *args)
        except Exception as error:
            failure = RunError(f"The middleware hook {hook.__qualname__} failed: {describe(error)}")
            failure.__cause__ = error
            scope.fail(failure)
            return False
        return True
