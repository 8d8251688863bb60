"""What observers receive."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Literal

import attrs
from typing_extensions import TypeVar

from actorgraph._core.entries import Question
from actorgraph._errors import redacted
from actorgraph._values.compare import Edit
from actorgraph._values.diff import Diff, diff
from actorgraph._values.json_view import to_json

S = TypeVar("S", default=Any)

TurnStatus = Literal["done", "skipped", "handled", "failed", "paused", "cancelled"]
RunStatus = Literal["running", "done", "paused", "cancelled", "failed", "stopped"]

Redact = Callable[[str], str]
"""Rewrites the text of an error, and never raises."""


@attrs.frozen(kw_only=True)
class Event:
    """Something that happened in a run. Each subclass has a `type`, which names it in JSON.

    `id` counts up. `path` names the subgraph nodes around `node`, outermost first. `turn` is the same in all
    events of one turn. An event of the run as a whole has no `node`, `turn` or `attempt`.
    """

    type: ClassVar[str]

    id: int = attrs.field(default=0, eq=False)
    node: str | None = None
    path: tuple[str, ...] = ()
    turn: str | None = attrs.field(default=None, eq=False)
    attempt: int | None = attrs.field(default=None, eq=False)

    def to_json(self) -> dict[str, Any]:
        """The event as JSON-ready data, with its `type`."""
        return {"type": self.type, **{f.name: to_json(getattr(self, f.name)) for f in attrs.fields(type(self))}}


@attrs.frozen(kw_only=True, repr=False)
class Change(Event, Generic[S]):
    """One commit. It unpacks as `(node, before, after)`.

    `update` is the mapping that was applied; for a subgraph that handed back several, a tuple of them; and None
    where `overflow="latest"` merged changes. Within a subgraph, `seq` and the states are that subgraph's own.
    `time` is the Unix time of the commit, or None if it was stored in format version 1.
    """

    type: ClassVar[str] = "change"

    node: str
    seq: int
    before: S
    after: S
    update: Any
    time: float | None = attrs.field(default=None, eq=False)
    _effect: Sequence[Edit] = attrs.field(default=(), eq=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.node, self.before, self.after))

    def __repr__(self) -> str:
        return f"<Change {self.seq} by {self.node!r}: {self.diff}>"

    @property
    def diff(self) -> Diff:
        """What differs between `before` and `after`, worked out when read."""
        return diff(self.before, self.after)

    def to_json(self) -> dict[str, Any]:
        """The change as JSON-ready data, with an RFC 6902 `patch` in place of the states."""
        where = {"id": self.id, "node": self.node, "path": list(self.path), "turn": self.turn, "attempt": self.attempt}
        return {"type": self.type, **where, "seq": self.seq, "time": self.time, "patch": self.diff.json_patch()}


@attrs.frozen(kw_only=True)
class RunStarted(Event):
    """The run began, or went on after a pause."""

    type: ClassVar[str] = "run_started"

    run_id: str


@attrs.frozen(kw_only=True)
class RunFinished(Event):
    """The run ended or paused. `error` describes a failure."""

    type: ClassVar[str] = "run_finished"

    run_id: str
    status: RunStatus
    error: str | None = None


@attrs.frozen(kw_only=True)
class TurnStarted(Event):
    """An attempt began. From the second on, `error` describes how the one before failed; what it emitted is stale."""

    type: ClassVar[str] = "turn_started"

    error: str | None = None


@attrs.frozen(kw_only=True)
class TurnFinished(Event):
    """A turn ended, after `duration` seconds."""

    type: ClassVar[str] = "turn_finished"

    status: TurnStatus
    duration: float
    error: str | None = None


@attrs.frozen(kw_only=True)
class Emitted(Event):
    """What a node passed to `ctx.emit`."""

    type: ClassVar[str] = "emitted"

    kind: str
    data: Any


@attrs.frozen(kw_only=True)
class Interrupted(Event):
    """A turn asked a question and waits for the answer."""

    type: ClassVar[str] = "question"

    question: Question


@attrs.frozen(kw_only=True)
class Gap(Event):
    """Stands for `count` events, up to `id`, that could not be delivered."""

    type: ClassVar[str] = "gap"

    count: int


def describe(error: BaseException | None, redact: Redact | None = None) -> str | None:
    """An error as one piece of text, fit to be stored and sent: it has no traceback, and no value that was refused."""
    if error is not None and redact is not None:
        return redact(describe(error) or "")
    if isinstance(error, BaseExceptionGroup):
        # A node's own nursery wraps even one error, and the group's message says nothing of it.
        more = len(error.exceptions) - 1
        return f"{describe(error.exceptions[0])}{f' (and {more} more)' if more else ''}"
    return None if error is None else f"{type(error).__name__}: {redacted(error)}".removesuffix(": ")
