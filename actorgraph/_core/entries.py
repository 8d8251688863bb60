"""The entries that move a ledger forward. They are plain data, and a journal stores exactly these.

Applying an entry needs no reducer, router, node or topology.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from actorgraph._core.commands import Part, Path
from actorgraph._plan.loops import Laps
from actorgraph._values.compare import Edit

Address = tuple[int, ...]
"""A turn's id after those of the subgraph turns around it, outermost first. See also `nested`."""

Spot = tuple[str, Laps]
"""Where in an epoch work stands: a node, and the laps."""

Route = tuple[str, Laps, bool, Any]
"""The target, the laps there, whether the arrival merges with others, and the value that it carries."""

NO_TURN = 0
"""The `turn` of a commit that neither ends a turn nor opens an epoch: it writes live fields, or only reorders."""


# Not frozen, here and in `Step`: one is built for every commit, and frozen attrs classes are slower to build.
@attrs.define
class Write:
    """The state side of a commit. `serial` says that the node is an `Actor`.

    With `reorders`, which is not stored, the effect also puts earlier commits in graph order. On a thread, the
    journal fills in the Unix `time` that it stores.
    """

    updates: Sequence[Part]
    effect: Sequence[Edit]
    places: Sequence[Path]
    gathered: Sequence[tuple[Path, int | None]]
    serial: bool = False
    reorders: bool = False
    time: float | None = None

    @property
    def update(self) -> Any:
        """The update as `Change` shows it: one mapping, or a tuple of those that a subgraph handed back."""
        if len(self.updates) == 1:
            return self.updates[0][0]
        return tuple(update for update, _ in self.updates)


@attrs.define
class Step:
    """A turn ends, or with no `turn` an epoch opens. It is a commit if it has a `write`.

    `result` is a value that reached `END`. An outside update has `forwarded`: what it does to unfinished subgraphs.
    An epoch that opens `isolated` has branch isolation.
    """

    turn: int | None
    node: str
    write: Write | None
    routes: Sequence[Route]
    result: Any = None
    forwarded: "Sequence[Forwarded] | None" = None
    isolated: bool = False


@attrs.frozen
class Forwarded:
    """What an outside update does to the subgraph of `turn`.

    `step` is the subgraph's own commit, with no `write` if it inherits none of the fields. It leaves `state`, which
    is not stored. `revised` replaces, by index, updates that the subgraph holds for its parent, or adds one.
    """

    turn: int
    step: Step
    revised: Sequence[tuple[int, Mapping[str, Any]]]
    state: Any


@attrs.frozen
class Fired:
    """The arrivals at a spot become a turn: all of them, or only the `first` and, for a quorum, up to `more` others.

    Under branch isolation the turn `also` follows the commits of these `seq`, which it waited for, and has at least
    this `depth`.
    """

    epoch: int
    spot: Spot
    first: bool
    also: tuple[int, ...] = ()
    depth: int = 0
    more: int = 0


@attrs.frozen
class QuorumOpened:
    """The racing turn `turn` has begun, so the quorum at `spot` will fire, at the Unix time `due` if not sooner."""

    epoch: int
    spot: Spot
    turn: int
    due: float | None


@attrs.frozen
class QuorumTimedOut:
    """The quorum at `spot` waits for no more arrivals."""

    epoch: int
    spot: Spot


@attrs.frozen
class Voided:
    """The work at these spots lost a race to a `join="first"` node."""

    epoch: int
    spots: tuple[Spot, ...]


@attrs.frozen
class Entered:
    """A turn starts its subgraph afresh, from `state`, having seen the parent's commits up to `seen`."""

    turn: int
    state: Any
    seen: int


@attrs.frozen
class Cleared:
    """All outstanding work and all questions are void."""


@attrs.frozen
class Question:
    """What a turn asked with `ctx.interrupt`. Answer it by `id`.

    `path` names the subgraph nodes around `node`. `expects` is the name of the answer's type, if one was given,
    and `expires` a Unix time. `display` is text to show with it. A question that is asked anew, because the answer to
    an earlier one no longer counts, has that one's id in `replaces` and says why in `reason`. `schema` is the JSON
    Schema of an answer, where the name in `expects` is not simply bool, int, float, str, list or dict.
    """

    id: str
    node: str
    name: str
    payload: Any
    path: tuple[str, ...] = ()
    expects: str | None = None
    expires: float | None = None
    display: str | None = attrs.field(default=None, kw_only=True)
    replaces: str | None = attrs.field(default=None, kw_only=True)
    reason: str | None = attrs.field(default=None, kw_only=True)
    schema: Any = attrs.field(default=None, kw_only=True, eq=False, repr=False)


@attrs.frozen(eq=False)
class Declared:
    """A value, with what may name its class where no schema does: an `expect=` type, or the function that gave it.

    A process that loads such a value does not know the class until the node's code names it again. So a turn takes
    the value with `built`.
    """

    value: Any
    source: Any

    def build(self, source: Any) -> Any:
        return self.value


def built(value: Any, source: Any) -> Any:
    """A recorded value, as an instance of the class that `source` names if it was stored as one."""
    return value.build(source) if isinstance(value, Declared) else value


@attrs.frozen
class Asked:
    """The turn at `address` waits. `checked` says that only the node's own code can judge an answer.

    `declared` is the question's payload again, if `expect=` may name its class. With `wake`, the run goes on by itself
    when the question expires.
    """

    question: Question
    address: Address
    slot: str
    checked: bool
    declared: Any = None
    wake: bool = False

    @property
    def payload(self) -> Any:
        """The payload as it is recorded."""
        return self.question.payload if self.declared is None else self.declared


@attrs.frozen
class Answered:
    """A question is closed, by `value` or because it `expired`."""

    id: str
    value: Any
    expired: bool = False


@attrs.frozen
class Recorded:
    """A side effect gave `value`, somewhere within the outermost turn `turn`."""

    turn: int
    slot: str
    value: Any


@attrs.frozen
class LiveRead:
    """A call of `ctx.commit`, by this turn or in its subgraph, finds the graph's live fields as they are now."""

    turn: int
    slot: str


@attrs.frozen
class Wait:
    """A turn of `node` that is in `ctx.sleep` or, if it waits `for_signal`, in `ctx.receive`.

    `name` is the name that it gave the call, `due` the Unix time when it goes on in any case, and `path` names the
    subgraph nodes around it.
    """

    node: str
    path: tuple[str, ...]
    name: str
    due: float | None
    for_signal: bool


@attrs.frozen
class Waiting:
    """The turn at `address` waits until the Unix time `due`, or `for_signal` until one of this `name` comes.

    Or else it waits until one of its nested `runs` can move.
    """

    address: Address
    slot: str
    name: str
    due: float | None
    for_signal: bool
    runs: tuple[int, ...] = ()


@attrs.frozen(eq=False)
class Nested:
    """A call of `ctx.run` starts its graph from `ledger`, or goes on from there under a new schema. See `NestedRun`."""

    id: int
    caller: Address
    slot: str
    name: str
    ledger: Any
    graph: Any
    form: Any


@attrs.frozen
class Woken:
    """The time that the turn at `address` waited for has come."""

    address: Address


@attrs.frozen
class Signalled:
    """A signal has come, and is unread."""

    name: str
    value: Any


@attrs.frozen
class Reserved:
    """The turn at `address` waits no more: the oldest unread signal of the name that it waited for is kept for it."""

    address: Address


@attrs.frozen
class Taken:
    """The turn at `address` takes the signal that is reserved for its `slot`, or else the oldest of this `name`."""

    address: Address
    slot: str
    name: str


@attrs.frozen
class InboxRead:
    """The signals of the thread's inbox, up to this `position`, are in the entries so far."""

    position: int


@attrs.frozen
class Forked:
    """The entries so far were copied from another thread, whose signals are not this one's."""


MemoEntry = Asked | Answered | Recorded | Waiting | Woken | Signalled | Reserved | Taken | InboxRead | Forked | Nested
"""The entries that concern the whole run, whichever graph they come from."""

Note = MemoEntry | LiveRead | QuorumOpened | QuorumTimedOut | Cleared
"""The entries that begin no turn and commit nothing."""

Entry = Step | Fired | Voided | Entered | Note
