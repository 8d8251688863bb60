"""The messages that the keeper takes. Each is immutable, and `keeper.py` says what it does."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import attrs

from actorgraph._actors.program import Program
from actorgraph._actors.questions import Ask
from actorgraph._core.commands import Outcome
from actorgraph._core.entries import Address, Answered
from actorgraph._core.work import Turn
from actorgraph._errors import RunError

# From turns.


@attrs.frozen
class WaitingInside:
    """How a subgraph's turn ends when all the turns inside it wait for answers."""


Ending = Outcome | RunError | Ask | WaitingInside | None
"""How a turn ended: with something to commit, an error, a wait of its own or inside it, or None if it was cancelled."""


class TurnEnded(NamedTuple):  # One is built for every turn, in a third of the time of a frozen attrs class.
    """A turn of the graph at `address` is over. Every turn that was delivered to a node sends exactly one.

    `seen` is the `seq` of the state that it read. `error` is what the node raised, and `rescue` says if `on_error` then
    skipped or handled it. With `reserved`, the turn holds room for its change with the `"block"` subscribers.
    `kept` is what its `on_cancel` gave.
    """

    address: Address
    turn: Turn
    ending: Ending
    started: float
    ended: float
    attempts: int = 0
    seen: int = 0
    error: BaseException | None = None
    rescue: Literal["skipped", "handled"] | None = None
    reserved: bool = False
    kept: Outcome | None = None


@attrs.frozen
class AttemptFailed:
    """An attempt of a turn on a thread raised `error`, and the next one follows in `wait` seconds."""

    address: Address
    turn: Turn
    attempt: int
    started: float
    ended: float
    error: Exception
    wait: float


@attrs.frozen
class Record:
    """Keep the result of a `ctx.once` of a turn of the graph at `address`."""

    address: Address
    turn: Turn
    slot: str
    value: Any


@attrs.frozen
class Read:
    """Ask for what a turn reads, while a commit that it would show is not stored yet. The reply has the `seq` too."""

    address: Address
    turn: Turn


@attrs.frozen
class CommitLive:
    """Commit to live fields in the middle of a turn, as `ctx.commit` asks. The reply is what the call found."""

    address: Address
    turn: Turn
    slot: str
    update: Mapping[str, Any]


@attrs.frozen
class Receive:
    """Record the oldest unread signal of this `name` for a turn. With `or_miss`, also record that there is none."""

    address: Address
    turn: Turn
    slot: str
    name: str
    or_miss: bool


@attrs.frozen
class EnterSubgraph:
    """Start a turn's subgraph from `state`, which was made from the parent's commit `seen`.

    If `state` is None, the subgraph goes on where it was. The reply is its scope.
    """

    address: Address
    turn: Turn
    state: Any
    seen: int


@attrs.frozen
class EnterNested:
    """Go on with the graph of a turn's call of `ctx.run`, or else start it from `state`. The reply is its scope."""

    address: Address
    turn: Turn
    slot: str
    name: str
    program: Program
    state: Any


# From outside the run.


@attrs.frozen
class Start:
    """Route from `START`. On a thread that has a state already, `update` is the new input."""

    update: Mapping[str, Any] | None


@attrs.frozen
class Continue:
    """Take up a loaded thread's unfinished work, after closing questions as `Answer` does with `expire`."""

    answers: tuple[Answered, ...]
    release: bool


@attrs.frozen
class Answer:
    """Close questions: those in `answers`, with `expire` the expired ones, and with `release` the breakpoints."""

    answers: tuple[Answered, ...]
    expire: bool = False
    release: bool = False


@attrs.frozen
class Update:
    """Commit an update under the name `node`. The reply is its `Change`."""

    update: Mapping[str, Any]
    node: str


@attrs.frozen
class StartTurn:
    """Start one turn of `node`, as `run.send` asks."""

    node: str
    payload: Any


@attrs.frozen
class Signal:
    """Keep signals, each a name and a value. If they are from the thread's inbox, it is read up to `inbox_read`."""

    signals: tuple[tuple[str, Any], ...]
    inbox_read: int | None = None


@attrs.frozen
class Due:
    """A timer may have come due, or a turn may be waiting for a signal that is unread."""


@attrs.frozen
class SkipWaits:
    """For a test: end every wait and question, as if its time had come."""


@attrs.frozen
class Discard:
    """Void all outstanding work and questions."""


@attrs.frozen
class Leave:
    """The caller has left, so an idle run may end. It changes nothing, and only makes the keeper look."""


FromOutside = Start | Continue | Answer | Update | StartTurn | Signal | Due | SkipWaits | Discard | Leave
FromTurn = Record | Read | CommitLive | Receive | EnterSubgraph | EnterNested
Message = TurnEnded | AttemptFailed | FromTurn | FromOutside
