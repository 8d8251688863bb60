"""The decisions of one graph: a message comes in, and a commit and the next turns come out.

Each method first decides, which may raise and changes nothing, then logs entries and applies them to the ledger.

The join rule: arrivals over edges with the same node, epoch and laps make one turn, which starts when no
outstanding work of that epoch could still lead to an arrival there with those laps or earlier ones.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from actorgraph._core.commands import Offsets, Outcome, Path, Seen
from actorgraph._core.entries import (
    Address,
    Answered,
    Asked,
    Cleared,
    Entered,
    Entry,
    Fired,
    Forwarded,
    Recorded,
    Spot,
    Step,
    Voided,
    Write,
)
from actorgraph._core.frontier import Frontier
from actorgraph._core.ledger import Epoch, Ledger, Turn
from actorgraph._core.order import Order
from actorgraph._core.routing import route
from actorgraph._core.subgraphs import forward
from actorgraph._errors import RoutingError, StepLimitError, suggest
from actorgraph._plan.plan import START, Plan
from actorgraph._state.readonly import FrozenDict
from actorgraph._state.schema import Schema

Log = Callable[[Address, Entry], None]
"""Told of each entry before it is applied. It may refuse one that holds a value, by raising."""

_NO_UPDATE: Sequence[tuple[Mapping[str, Any], None]] = ((FrozenDict(), None),)

# Up to this many spots, looking at each is quicker than keeping an index.
_CROWD = 32


@attrs.define
class Decision:
    """What followed from one message: the commit, if any, with its state and `seq`, and the turns begun and voided.

    `inner` has what an outside update did in each unfinished subgraph, under the id of its turn.
    """

    write: Write | None
    state: Any
    seq: int
    began: list[Turn]
    voided: Sequence[Turn] = ()
    inner: "Sequence[tuple[int, Decision]]" = ()


@attrs.define(eq=False)
class Core:
    """Commits, routes, joins and detects races for one graph or subgraph."""

    plan: Plan
    schema: Schema
    ledger: Ledger
    log: Log | None
    max_pending: int
    _frontiers: dict[int, Frontier] = attrs.field(init=False, factory=dict)

    def start(self, update: Mapping[str, Any] | None) -> Decision:
        """Begin a run. `update` is a thread's later input, which is a commit by `START`; the first is in the state."""
        state, write = self.ledger.state, None
        if update is not None:
            state, write = self._apply(((update, None),), None)
        routes, result = route(self.plan, START, (), state, Outcome(), self.schema.max_nesting)
        return self._step(Step(None, START, write, routes, result), state, None)

    def update(self, update: Mapping[str, Any], node: str) -> Decision:
        """Commit an outside update. It follows all that is committed, so it races with nothing."""
        state, write = self._apply(((update, None),), None)
        forwarded = forward(self.plan, self.schema, self.ledger, node, write.update, write.update, state)
        decision = self._step(Step(None, node, write, (), forwarded=forwarded), state, None)
        decision.inner = _inner_decisions(self.ledger, forwarded)
        return decision

    def send(self, node: str, payload: Any) -> Decision:
        """Begin one turn for an outside message."""
        self.require_node(node)
        routes = [(node, self.plan.loops.first_laps(node), False, payload)]
        return self._step(Step(None, node, None, routes), self.ledger.state, None)

    def require_node(self, node: str) -> None:
        if node == START or node not in self.plan.vertices:
            nodes = list(self.plan.vertices)[1:]
            raise RoutingError(f"There is no node {node!r} to send to.{suggest(node, nodes)} The nodes are {nodes}.")

    def commit(self, turn: Turn, outcome: Outcome, seen: int, serial: bool) -> Decision:
        """Commit a turn whose snapshot included the commits up to `seen`. `serial` marks an `Actor`."""
        state, write = self._apply(outcome.updates, turn.order)
        write.serial = serial
        # Before its epoch's first fork, a turn that saw every commit has nobody to race with.
        if turn.strand.parents or seen < self.ledger.seq or outcome.seen:
            self._require_no_race(turn, write, seen, outcome.seen or {})
        routes, result = route(self.plan, turn.node, turn.laps, state, outcome, self.schema.max_nesting)
        return self._step(Step(turn.id, turn.node, write, routes, result), state, turn)

    def enter(self, entry: Entered, plan: Plan, schema: Schema, value: Any) -> tuple[Ledger, Decision]:
        """Start a turn's subgraph afresh, with `value` as the input of its first turns."""
        routes, result = route(plan, START, (), entry.state, Outcome(value=value), schema.max_nesting)
        self._record(entry)
        child = self.child(plan, schema, self.ledger.enter(entry, plan.rank))
        return child.ledger, child._step(Step(None, START, None, routes, result), entry.state, None)

    def child(self, plan: Plan, schema: Schema, ledger: Ledger) -> "Core":
        return Core(plan, schema, ledger, self.log, self.max_pending)

    def note(self, entry: Asked | Answered | Recorded | Cleared) -> None:
        """Apply an entry that needs no decision."""
        self._record(entry)
        self.ledger.note(entry)

    def resume(self) -> Decision:
        """Take up a ledger's work: every turn that is not waiting for an answer begins again."""
        ledger = self.ledger
        began = [turn for turn in ledger.turns.values() if not ledger.is_paused(turn)]
        decision = Decision(None, ledger.state, ledger.seq, began)
        for epoch in list(ledger.epochs.values()):
            epoch.watchers.clear()
            self._test_joins(epoch, list(epoch.joins), decision)
        return decision

    def _record(self, entry: Entry) -> None:
        if self.log is not None:
            self.log(self.ledger.address, entry)

    def _require_no_race(self, turn: Turn, write: Write, seen: int, by_field: Mapping[str, Seen]) -> None:
        ledger = self.ledger
        if write.places and turn.strand.parents:
            ledger.epochs[turn.epoch].claims.check(write.places, turn.strand, turn.node, write.serial)
        if write.places and ledger.recent.writes:
            ledger.recent.check(write.places, lambda field: by_field.get(field) or Seen(seen), turn.node)

    def _apply(self, updates: Sequence[tuple[Any, Offsets | None]], order: Order | None) -> tuple[Any, Write]:
        ledger = self.ledger
        if len(updates) != 1 or updates[0][1] or ledger.address:
            return self._apply_each(updates, order)
        behind = partial(ledger.gathered.behind, order) if ledger.gathered.orders and order else None
        applied = self.schema.apply(ledger.state, updates[0][0], behind)
        return applied.state, Write(((applied.update, None),), applied.effect, applied.places, applied.gathered)

    def _apply_each(self, updates: Sequence[tuple[Any, Offsets | None]], order: Order | None) -> tuple[Any, Write]:
        """Apply updates one by one, noting where gathered items go so that a parent can place them alike."""
        state = self.ledger.state
        if not updates:
            return state, Write(_NO_UPDATE, (), (), ())
        parts, effect, places, gathered = [], [], [], []
        sealed: set[Path] = set()

        def behind(given: Offsets | None, placed: dict[Path, int], path: Path) -> int:
            later = 0 if order is None or path in sealed else self.ledger.gathered.behind(order, path)
            count = later + (given.get(path, 0) if given else 0)
            if count:
                placed[path] = count
            return count

        for update, given in updates:
            placed: dict[Path, int] = {}
            applied = self.schema.apply(state, update, partial(behind, given, placed))
            state = applied.state
            parts.append((applied.update, placed or None))
            effect += applied.effect
            places += applied.places
            gathered += applied.gathered
            sealed.update(path for path, count in applied.gathered if count is None)
        return state, Write(parts, effect, list(dict.fromkeys(places)), gathered)

    def _step(self, step: Step, state: Any, turn: Turn | None) -> Decision:
        ledger = self.ledger
        if len(ledger.turns) + len(step.routes) - (turn is not None) > self.max_pending:
            raise StepLimitError(
                f"{step.node!r} would make more than {self.max_pending:,} turns outstanding. Send the work in "
                "batches, or raise max_pending.",
                node=step.node,
            )
        if self.log is not None:
            self.log(ledger.address, step)
        epoch, began, joins = ledger.advance(step, state)
        decision = Decision(step.write, ledger.state, ledger.seq, began)
        if self._frontiers and (frontier := self._frontiers.get(epoch.number)) is not None:
            frontier.add((node, laps) for node, laps, _, _ in step.routes)
            if frontier.is_stale():
                del self._frontiers[epoch.number]
        if joins or epoch.watchers:
            self._advance_joins(step.node, turn, epoch, joins, decision)
        return decision

    def _advance_joins(self, node: str, turn: Turn | None, epoch: Epoch, joins: list[Spot], decision: Decision) -> None:
        """Test the joins that a step opened, and those that watched the spot that it emptied."""
        left = None if turn is None else (turn.node, turn.laps)
        if joins and (turn is None or (len(turn.order) == 4 and left not in epoch.counts)):
            joins = self._fire_followers(node, epoch, joins, decision)
        if epoch.watchers and left is not None and left not in epoch.counts:
            joins += epoch.watchers.pop(left, ())
        if joins:
            self._test_joins(epoch, joins, decision)

    def _fire_followers(self, node: str, epoch: Epoch, joins: list[Spot], decision: Decision) -> list[Spot]:
        """Fire the joins that only `node` leads to, and return the others.

        `node` passed the join test itself, so they need none. A wide fork would otherwise test each branch against
        all the others.
        """
        others = []
        for spot in joins:
            if self.plan.loops.only_after(node, spot[0]):
                self._fire(epoch, spot, decision)
            else:
                others.append(spot)
        return others

    def _fire(self, epoch: Epoch, spot: Spot, decision: Decision) -> None:
        entry = Fired(epoch.number, spot, spot[0] in self.plan.racers)
        self._record(entry)
        decision.began.append(self.ledger.fire(entry))

    def _test_joins(self, epoch: Epoch, joins: list[Spot], decision: Decision) -> None:
        """Fire the joins that nothing can reach any more. Each of the others watches one spot that holds it up."""
        for spot in joins:
            if spot not in epoch.joins:
                continue
            if spot[0] in self.plan.racers:
                joins += self._void_racers(epoch, spot, decision)
            blocker = self._blocker(epoch, spot)
            if blocker is None:
                self._fire(epoch, spot, decision)
            else:
                epoch.watchers.setdefault(blocker, []).append(spot)

    def _blocker(self, epoch: Epoch, spot: Spot) -> Spot | None:
        if len(epoch.counts) <= _CROWD:
            return next(self._blockers(epoch, spot), None)
        if epoch.number not in self._frontiers:
            self._frontiers[epoch.number] = Frontier(self.plan.loops, epoch.counts)
        return self._frontiers[epoch.number].blocker(spot)

    def _blockers(self, epoch: Epoch, spot: Spot) -> Iterator[Spot]:
        # Newest first: the newest blocker tends to finish last, so the join is tested again least often.
        could_lead = self.plan.loops.could_lead
        return (other for other in reversed(epoch.counts) if could_lead(*other, *spot))

    def _void_racers(self, epoch: Epoch, spot: Spot, decision: Decision) -> list[Spot]:
        """Void the work that a `join="first"` node would wait for, and return the joins that watched it."""
        spots = tuple(other for other in self._blockers(epoch, spot) if other[0] in self.plan.racers[spot[0]])
        if not spots:
            return []
        entry = Voided(epoch.number, spots)
        self._record(entry)
        lost = self.ledger.void(entry)
        decision.voided = [*decision.voided, *lost]
        decision.began = [turn for turn in decision.began if turn.id in self.ledger.turns]
        return [join for other in spots for join in epoch.watchers.pop(other, ())]


def _inner_decisions(ledger: Ledger, forwarded: Sequence[Forwarded]) -> list[tuple[int, Decision]]:
    found = []
    for edit in forwarded:
        child = ledger.children[edit.turn]
        inner = _inner_decisions(child, edit.step.forwarded or ())
        found.append((edit.turn, Decision(edit.step.write, child.state, child.seq, [], inner=inner)))
    return found
