"""The base class of middleware."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from actorgraph._actors.events import Change, RunStatus
from actorgraph._core.commands import Command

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

    def on_start(self, run: RunInfo) -> None:
        """The run begins."""

    async def around_turn(self, state: Any, ctx: "Context", call: Callable[[], Awaitable[Command]]) -> Any:
        """Wrap one turn, with its retries and its handler. Return what a node returns.

        `call()` gives the node's answer as a `Command`. The update of a subgraph maps each field to the tuple of
        values handed back for it; return it unchanged, or return another.
        """
        return await call()

    def on_commit(self, run: RunInfo, change: Change) -> None:
        """A commit is visible."""

    def on_finish(self, run: RunInfo, status: RunStatus, error: BaseException | None) -> None:
        """The run is over, and none of its turns is running."""
