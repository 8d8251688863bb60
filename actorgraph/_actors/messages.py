"""A turn in hand, and the messages that the keeper takes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import attrs
import trio

from actorgraph._actors.mailbox import Reply
from actorgraph._core.commands import Outcome
from actorgraph._core.entries import Address, Asked
from actorgraph._core.ledger import Turn
from actorgraph._errors import RunError

if TYPE_CHECKING:
    from actorgraph._actors.context import Context
    from actorgraph._actors.node import NodeActor
    from actorgraph._actors.scope import Scope


@attrs.frozen
class Ask:
    """A question on its way to the keeper, which gives it its id, with the means to judge an answer.

    Where there is nothing to judge by, `names` may still name the class of an answer.
    """

    entry: Asked
    expect: Any
    check: Callable[[Any], object] | None
    names: Any = None


@attrs.frozen
class Parked:
    """A subgraph has nothing left that can move."""


Ending = Outcome | RunError | Ask | Parked


class Work:
    """A turn, from its delivery to a node actor until the keeper settles it.

    It is posted to the keeper with its `end` set: an outcome to commit, an error, a question, or None if it was
    cancelled. `state` is its snapshot and `seen` the `seq` of that. `edits_seen` is as `Seen.edits`. `reserved` says
    that it holds room with the `"block"` subscribers, and `probing` that it runs only to find its question.
    """

    __slots__ = ("actor", "ask", "attempt", "cancel_scope", "child", "ctx", "edits_seen", "end", "ended", "error",
                 "probing", "rescue", "reserved", "scope", "seen", "started", "state", "turn")  # fmt: skip

    def __init__(self, scope: "Scope", actor: "NodeActor", turn: Turn) -> None:
        self.scope = scope
        self.actor = actor
        self.turn = turn
        self.end: Ending | None = None
        self.attempt = self.seen = self.edits_seen = 0
        self.state: Any = None
        self.started = self.ended = 0.0
        self.rescue: Literal["skipped", "handled"] | None = None
        self.error: BaseException | None = None
        self.ask: Ask | None = None
        self.ctx: Context | None = None
        self.child: Scope | None = None
        self.cancel_scope: trio.CancelScope | None = None
        self.reserved = self.probing = False

    @property
    def address(self) -> Address:
        return (*self.scope.core.ledger.address, self.turn.id)

    def label(self) -> str:
        """The `turn` of its events."""
        return f"{self.scope.turn_prefix}{self.turn.id}"

    def is_outstanding(self) -> bool:
        """False once the turn, or a subgraph turn around it, has been voided."""
        scope = self.scope
        return self.turn.id in scope.core.ledger.turns and (scope.owner is None or scope.owner.is_outstanding())

    def where(self) -> dict[str, Any]:
        """The fields that place this turn's next event."""
        scope = self.scope
        return {
            "id": scope.run.feed.last_id + 1,
            "node": self.turn.node,
            "path": scope.path,
            "turn": self.label(),
            "attempt": self.attempt,
        }


@attrs.frozen
class Call:
    """Run `decide` in the keeper. It returns what to do once its entries are saved, whose result is the reply.

    An `outside` call is refused once the run stops, and skipped if its caller has gone.
    """

    decide: Callable[[], Callable[[], Any]]
    reply: Reply[Any]
    outside: bool


Errand = Callable[[], object]
"""Something for the keeper to do once all before it is saved."""

Message = Work | Call | Errand
