"""What a turn may use of its run. `Scope` provides it."""

from collections.abc import Awaitable
from typing import Any, Protocol

import trio

from actorgraph._actors.blocking import ThreadPermit
from actorgraph._actors.location import Location
from actorgraph._actors.messages import FromTurn
from actorgraph._actors.middleware import Middleware
from actorgraph._actors.program import Node, Program
from actorgraph._core.ledger import LedgerView, Turn
from actorgraph._core.live import Found
from actorgraph._errors import ValidationError

Unrecorded = dict[str, ValidationError]
"""By slot, why the result of an effect could not be recorded. A retry gets that error instead of a second effect."""


class TurnScope(Protocol):
    """The graph that a turn belongs to. `state` is its newest published state, and `seq` that state's commit.

    `middleware` is all that wraps its turns, outermost first. `unrecorded` belongs to the outermost turn around it.
    If it `shares_live` fields with its parent, its `state` has stale values for them.
    """

    location: Location
    program: Program
    ledger: LedgerView
    middleware: tuple[Middleware, ...]
    state: Any
    seq: int
    shares_live: bool
    unrecorded: Unrecorded | None

    @property
    def nursery(self) -> trio.Nursery | None:
        """Where the graph's turns run."""

    def request(self, message: FromTurn) -> Awaitable[Any]:
        """Send the keeper a message, and wait until its effect is stored. Raises `RunEnded` if the turn is void."""

    async def read(self, turn: Turn) -> tuple[Any, int]:
        """The turn's view, once all that it shows is stored, and the `seq` of the newest commit that it could show."""

    def recall_commit(self, turn: Turn, slot: str) -> Found | None:
        """What a call of `ctx.commit` gave, if it has been made. Raises `ValidationError` if it was refused."""

    def announce_attempt(self, turn: Turn, attempt: int, after_error: str | None) -> None:
        """Publish `TurnStarted`."""

    async def emit(self, turn: Turn, attempt: int, kind: str, data: Any) -> None:
        """Publish `Emitted`. Waits while a `"block"` subscriber is full."""

    def thread_permit(self, node: Node) -> Awaitable[ThreadPermit]:
        """Wait until this node may use one more OS thread."""
