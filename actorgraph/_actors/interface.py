"""What a turn may use of its run. `Scope` provides it."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

import attrs
import trio

from actorgraph._actors.blocking import ThreadPermit
from actorgraph._actors.emit_queue import EmitQueue
from actorgraph._actors.events import Emitted
from actorgraph._actors.location import Location
from actorgraph._actors.messages import FromTurn
from actorgraph._actors.middleware import Middleware
from actorgraph._actors.program import Node, Program
from actorgraph._actors.report import Row
from actorgraph._bridge.loops import TrioLoop
from actorgraph._core.commands import Outcome
from actorgraph._core.ledger import LedgerView
from actorgraph._core.live import Found
from actorgraph._core.work import Turn
from actorgraph._errors import RunError, ValidationError

Unrecorded = dict[str, ValidationError]
"""By slot, why the result of an effect could not be recorded. A retry gets that error instead of a second effect."""


@attrs.frozen
class OuterTurn:
    """What the turns of a subgraph share with the turn that runs it.

    Each list in `emitted` collects events for an `on_cancel`. `kept` gets what their own `on_cancel` functions give.
    Each list in `rows` collects turns for the report of a `ctx.run`, and `on_wake` tells such a call of an answer.
    """

    unrecorded: Unrecorded
    emitted: tuple[list[Emitted], ...]
    kept: list[tuple[Turn, Outcome]]
    rows: tuple[list[Row], ...]
    on_wake: Callable[[], None] | None = None

    def report(self, row: Row) -> None:
        for rows in self.rows:
            rows.append(row)

    def keep(self, turn: Turn, outcome: Outcome) -> None:
        self.kept.append((turn, outcome))


class TurnScope(Protocol):
    """The graph that a turn belongs to. `state` is its newest published state, and `seq` that state's commit.

    `middleware` is all that wraps its turns, outermost first.
    If it `shares_live` fields with its parent, its `state` has stale values for them.
    """

    location: Location
    program: Program
    ledger: LedgerView
    middleware: tuple[Middleware, ...]
    state: Any
    seq: int
    shares_live: bool
    loop: TrioLoop
    outer: OuterTurn | None

    @property
    def max_steps(self) -> int: ...

    @property
    def can_be_signalled(self) -> bool:
        """Whether the run is on a thread, or has a caller who holds it."""

    def fail_run(self, error: RunError) -> None:
        """Give the whole run an error that arose as it was being cancelled."""

    async def read_inbox(self) -> None:
        """Wait until the run has taken in the signals that are stored for its thread."""

    @property
    def nursery(self) -> trio.Nursery | None:
        """Where the graph's turns run."""

    def request(self, message: FromTurn) -> Awaitable[Any]:
        """Send the keeper a message, and wait until its effect is stored. Raises `RunEnded` if the turn is void."""

    async def read(self, turn: Turn) -> tuple[Any, int]:
        """The turn's view, once all that it shows is stored, and the `seq` of the newest commit that it could show."""

    def recall_commit(self, turn: Turn, slot: str) -> Found | None:
        """What a call of `ctx.commit` gave, if it has been made. Raises `ValidationError` if it was refused."""

    def finished_run(self, turn: Turn, slot: str, program: Program) -> LedgerView | None:
        """The ledger of a call of `ctx.run`, if its graph has finished."""

    def announce_attempt(self, turn: Turn, attempt: int, after_error: str | None) -> None:
        """Publish `TurnStarted`."""

    def note_retry(self, turn: Turn, attempt: int, started: float, error: Exception, wait: float) -> None:
        """On a thread, have the keeper record an attempt that has just failed."""

    async def emit(self, turn: Turn, attempt: int, kind: str, data: Any, copies: Iterable[list[Emitted]]) -> None:
        """Publish `Emitted`, and add it to each of `copies`. Waits while a `"block"` subscriber is full."""

    def emit_queue(self, turn: Turn, copies: tuple[list[Emitted], ...]) -> EmitQueue:
        """A way to publish `Emitted` in batches."""

    def thread_permit(self, node: Node) -> Awaitable[ThreadPermit]:
        """Wait until this node may use one more OS thread."""
