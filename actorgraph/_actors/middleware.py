"""The base class of middleware."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from actorgraph._actors.events import Change, RunStatus
from actorgraph._core.commands import Command
from actorgraph._errors import BadType

if TYPE_CHECKING:
    from actorgraph._actors.context import Context


@attrs.frozen(kw_only=True)
class RunInfo:
    """A run, as middleware sees it. `path` is empty unless the middleware belongs to a subgraph."""

    run_id: str
    graph: str
    thread_id: str | None
    metadata: Mapping[str, Any]
    path: tuple[str, ...]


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

    async def around_turn(self, state: Any, ctx: "Context", call: Callable[[], Awaitable[Command]]) -> Any:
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
