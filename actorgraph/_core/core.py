"""The decisions of one graph: a message comes in, and a commit and the next turns come out.

Each method first decides, which may raise and changes nothing, then logs entries and applies them to the ledger.

The join rule: arrivals over edges with the same node, epoch and laps make one turn, which starts when no
outstanding work of that epoch could still lead to an arrival there with those laps or earlier ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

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
from actorgraph._core.order import Order, digest
from actorgraph._core.routing import route
from actorgraph._core.subgraphs import first_state, forward
from actorgraph._errors import StepLimitError
from actorgraph._plan.plan import START, Child, Plan
from actorgraph._state.schema import Schema
from actorgraph._values.readonly import FrozenDict


class Log(Protocol):
    def __call__(self, address: Address, *entries: Entry) -> None:
        """Told of entries before they are applied. It may refuse those that hold a value, by raising."""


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
        forwarded = forward(self.plan, self.schema, self.ledger, node, write.update, state)
        decision = self._step(Step(None, node, write, (), forwarded=forwarded), state, None)
        decision.inner = _inner_decisions(self.ledger, forwarded)
        return decision

    def send(self, node: str, payload: Any) -> Decision:
        """Begin one turn for an outside message."""
        routes = [(node, self.plan.loops.first_laps(node), False, payload)]
        return self._step(Step(None, node, None, routes), self.ledger.state, None)

    def commit(self, turn: Turn, outcome: Outcome, seen: int) -> Decision:
        """Commit a turn whose snapshot included the commits up to `seen`."""
        state, write = self._apply(outcome.updates, turn.order)
        write.serial = self.plan.vertices[turn.node].is_actor
        # Before its epoch's first fork, a turn that saw every commit has nobody to race with.
        if turn.strand.parents or seen < self.ledger.seq or outcome.seen:
            self._require_no_race(turn, write, seen, outcome.seen or {})
        routes, result = route(self.plan, turn.node, turn.laps, state, outcome, self.schema.max_nesting)
        return self._step(Step(turn.id, turn.node, write, routes, result), state, turn)

    def enter(self, turn: Turn, state: Any, seen: int) -> tuple[Ledger, Decision]:
        """Start a turn's subgraph from `state`, made from the commit `seen`. With no `state`, go on where it was."""
        child: Any = self.plan.vertices[turn.node].child
        if state is None:
            ledger = self.ledger.children[turn.id]
            return ledger, self._for_child(child, ledger).resume()
        if not child.has_input and self.ledger.last_edit > seen:
            # That edit came after the turn read the state, and too early to be forwarded.
            state, seen = first_state(self.schema, child.schema, turn, self.ledger.state), self.ledger.seq
        inputs = turn.inputs
        value = inputs[0] if len(inputs) == 1 else inputs if any(item is not None for item in inputs) else None
        routes, result = route(child.plan, START, (), state, Outcome(value=value), child.schema.max_nesting)
        self._record(entry := Entered(turn.id, state, seen))
        ledger = self.ledger.enter(entry, child.plan.rank)
        return ledger, self._for_child(child, ledger)._step(Step(None, START, None, routes, result), state, None)

    def inner(self, address: Address) -> "Core | None":
        """The core of the subgraph at `address`, or None if a turn around it is over."""
        if not address:
            return self
        ledger = self.ledger.children.get(address[0])
        child = None if ledger is None else self.plan.vertices[self.ledger.turns[address[0]].node].child
        return None if ledger is None or child is None else self._for_child(child, ledger).inner(address[1:])

    def _for_child(self, child: Child, ledger: Ledger) -> "Core":
        return Core(child.plan, child.schema, ledger, self.log, self.max_pending)

    def ask(self, asked: Asked, salt: str) -> Asked:
        """Open a question, and return it with its id."""
        id = digest(salt, asked.slot, self.ledger.memos.asked)[:16]
        self.note(asked := attrs.evolve(asked, question=attrs.evolve(asked.question, id=id)))
        return asked

    def note(self, *entries: Asked | Answered | Recorded | Cleared) -> None:
        """Apply entries that need no decision: all, or none if the log refuses one."""
        self._record(*entries)
        for entry in entries:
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

    def _record(self, *entries: Entry) -> None:
        if self.log is not None:
            self.log(self.ledger.address, *entries)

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
        if epoch.frontier is not None:
            epoch.frontier.add((node, laps) for node, laps, _, _ in step.routes)
            if epoch.frontier.is_stale():
                epoch.frontier = None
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
        if epoch.frontier is None:
            epoch.frontier = Frontier(self.plan.loops, epoch.counts)
        return epoch.frontier.blocker(spot)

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
