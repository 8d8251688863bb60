"""What an update does to one graph's state, worked out before anything changes.

The simple case is a turn that reads the published state. A turn reads a *view* instead if it is isolated and some
epoch has forked, or if its graph is a subgraph that has live fields in common with its parent.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import attrs

from actorgraph._core.branches import Commit, Fork, actor_claims
from actorgraph._core.commands import Offsets, Part, Path
from actorgraph._core.entries import Address, Route, Write
from actorgraph._core.ledger import Ledger
from actorgraph._core.views import Views
from actorgraph._core.work import Turn
from actorgraph._errors import ValidationError
from actorgraph._plan.plan import Child, Plan
from actorgraph._state.isolation import has_validators, judge, runs_user_code
from actorgraph._state.schema import Schema
from actorgraph._state.subgraphs import with_parent_values
from actorgraph._values.compare import edits
from actorgraph._values.readonly import FrozenDict

NO_UPDATE: Sequence[Part] = ((FrozenDict(), None),)

# Putting a commit in graph order reduces every deeper commit again. A branch that is more levels than this behind
# finished work would pay that at each step, so it waits until it joins or ends.
_FAR_BEHIND = 16


@attrs.define(eq=False)
class Applier:
    """One graph with its ledger. No method changes the ledger.

    A subgraph has the `parent` graph and the turn there that runs it, and the names of the live fields `in_common` with
    that graph. Their values in its own ledger are stale, and are never read.
    """

    plan: Plan
    schema: Schema
    ledger: Ledger
    parent: "tuple[Self, Turn] | None" = None
    in_common: frozenset[str] = frozenset()

    def child(self, turn: Turn, ledger: Ledger) -> Self:
        """The subgraph of `turn`."""
        inner: Any = self.plan.vertices[turn.node].child
        return attrs.evolve(
            self, plan=inner.plan, schema=inner.schema, ledger=ledger, parent=(self, turn), in_common=inner.live
        )

    def nested(self, graph: Child, ledger: Ledger) -> Self:
        """A graph that `ctx.run` runs."""
        return attrs.evolve(
            self, plan=graph.plan, schema=graph.schema, ledger=ledger, parent=None, in_common=graph.live
        )

    def at(self, address: Address) -> Self | None:
        """The subgraph at `address`, or None if a turn around it is over, or it is in a nested run that is unbound."""
        if not address:
            return self
        if address[0] < 0:
            run = self.ledger.nested_run(address[0])
            return None if run is None or run.graph is None else self.nested(run.graph, run.ledger).at(address[1:])
        ledger = self.ledger.children.get(address[0])
        return None if ledger is None else self.child(self.ledger.turns[address[0]], ledger).at(address[1:])

    def isolates(self) -> bool:
        """Whether new work gets branch isolation. A subgraph that names no isolation takes that of its turn."""
        if self.plan.isolation is not None or self.parent is None:
            return self.plan.isolation == "branch"
        parent, turn = self.parent
        return parent.ledger.epochs[turn.epoch].isolated

    # Reading.

    def view(self, turn: Turn, *, judged: bool = True) -> Any:
        """The state that `turn` reads now. Raises `ValidationError` if it joins branches whose sum is refused."""
        ledger, fork = self.ledger, turn.fork
        if not ledger.is_isolated(turn) or self.plan.vertices[turn.node].is_actor:
            return self.with_live_fields(ledger.state)
        if fork is None:
            return self.with_live_fields(self.ordered_state())
        version = ledger.view_version(turn)
        if turn.view is not None and turn.view[0] == version:
            return self.with_live_fields(turn.view[1])
        is_joined = len(turn.strand.parents) > 1
        try:
            state = self.views(fork).view(turn.strand, ledger.state, version)
            if judged and is_joined and has_validators(self.schema):
                judge(self.schema, self.with_live_fields(state), self.views(fork).written())
        except ValidationError as error:
            error.add_note(f"This came of applying, in graph order, the updates that {turn.node!r} waited for.")
            raise
        if judged or not is_joined:
            turn.view = version, state
        return self.with_live_fields(state)

    def ordered_state(self) -> Any:
        """The published state with the half-done branches of every epoch in graph order, unless a reducer fails."""
        history, state = self.ledger.history, self.ledger.state
        for fork in () if history is None else history.unordered:
            with suppress(ValidationError):
                return self.views(fork).in_graph_order(state, None)
        return state

    def views(self, fork: Fork) -> Views:
        if fork.views is None:
            assert self.ledger.history is not None
            fork.views = Views(self.schema, self.ledger.history, fork)
        views: Views = fork.views
        return views

    def with_live_fields(self, state: Any) -> Any:
        """`state` with the parent's newest values for the live fields in common."""
        if not self.in_common or self.parent is None:
            return state
        parent = self.parent[0]
        newest = parent.with_live_fields(parent.ledger.state)
        return with_parent_values(self.schema, state, self.in_common, parent.schema, newest)

    # Applying.

    def apply(self, state: Any, updates: Sequence[Part], turn: Turn | None, judged: bool = True) -> tuple[Any, Write]:
        """Apply updates as one commit, of `turn` or from outside. Raises `ValidationError` if they are refused."""
        ledger = self.ledger
        if len(updates) != 1 or updates[0][1] or ledger.address:
            return self._apply_each(state, updates, turn, judged)
        behind = partial(self._behind, turn) if ledger.gathered.orders else None
        applied = self.schema.apply(state, updates[0][0], behind, judged)
        return applied.state, Write(((applied.update, None),), applied.effect, applied.places, applied.gathered)

    def apply_edit(self, update: Mapping[str, Any]) -> tuple[Any, Write]:
        """Apply an outside update. It is judged in graph order, and not for a fault of half-done branches."""
        state = self.ledger.state
        parts: Sequence[Part] = ((update, None),)
        ordered = self.ordered_state() if has_validators(self.schema) else state
        try:
            applied = self.apply(ordered, parts, None)
            if ordered is state:
                return applied
            parts = applied[1].updates  # as the state's class has converted them
        except ValidationError:
            if self.ledger.history is None or self._passes(ordered):
                raise
        return self.apply(state, parts, None, judged=False)

    def _passes(self, state: Any) -> bool:
        try:
            judge(self.schema, state, self.schema.values(state))
        except ValidationError:
            return False
        return True

    def _behind(self, turn: Turn | None, path: Path) -> int:
        """How many items of a `gather` field must stay behind those that `turn` adds."""
        if turn is None or self.ledger.epochs[turn.epoch].isolated:
            return 0
        return self.ledger.gathered.behind(turn.order, path)

    def _apply_each(self, state: Any, updates: Sequence[Part], turn: Turn | None, judged: bool) -> tuple[Any, Write]:
        """Apply updates one by one, noting where gathered items go so that a parent can place them alike."""
        if not updates:
            return state, Write(NO_UPDATE, (), (), ())
        parts, effect, places, gathered = [], [], [], []
        sealed: set[Path] = set()
        # What isolated branches hand back was judged only as a whole.
        as_a_whole = judged and len(updates) > 1 and turn is not None and self._has_isolation(turn)

        def behind(given: Offsets | None, placed: dict[Path, int], path: Path) -> int:
            count = (0 if path in sealed else self._behind(turn, path)) + (given.get(path, 0) if given else 0)
            if count:
                placed[path] = count
            return count

        for update, given in updates:
            placed: dict[Path, int] = {}
            applied = self.schema.apply(state, update, partial(behind, given, placed), judged and not as_a_whole)
            state = applied.state
            parts.append((applied.update, placed or None))
            effect += applied.effect
            places += applied.places
            gathered += applied.gathered
            sealed.update(path for path, count in applied.gathered if count is None)
        if as_a_whole:
            judge(self.schema, state, dict.fromkeys(name for update, _ in parts for name in update))
        return state, Write(parts, effect, list(dict.fromkeys(places)), gathered)

    def _has_isolation(self, turn: Turn) -> bool:
        child = self.plan.vertices[turn.node].child
        return self.ledger.epochs[turn.epoch].isolated or (child is not None and _names_isolation(child.plan))

    # Publishing the commit of a turn that read a view.

    def needs_view(self, turn: Turn, updates: Sequence[Part]) -> bool:
        """Whether any of the user's code will see the turn's view with its update, and so it has to be built."""
        if self.in_common or self.plan.vertices[turn.node].routers:
            return True
        return len(updates) != 1 or runs_user_code(self.schema, updates[0][0])

    def on_published(self, turn: Turn, write: Write) -> tuple[Any, Write, bool]:
        """Apply to the published state what was accepted in a view, and say whether all of it could be applied.

        A reducer may fail in an order that only timing produced. Its field then waits to be put in graph order.
        """
        parts = [(without(update, self.in_common), offsets) for update, offsets in write.updates]
        try:
            state, again = self.apply(self.ledger.state, parts, turn, judged=False)
        except ValidationError:
            if turn.fork is None:
                raise
            live = [(without(update, update.keys() - self.schema.live), None) for update, _ in parts]
            state, again = self.apply(self.ledger.state, live, turn, judged=False)
            return state, Write(parts, again.effect, write.places, again.gathered, write.serial), False
        again.serial = write.serial
        return state, again, True

    def in_graph_order(self, turn: Turn, write: Write, state: Any, routes: Sequence[Route]) -> Any:
        """`state`, which has `write`, in graph order if the time has come for that. Otherwise None."""
        fork, epoch = turn.fork, self.ledger.epochs[turn.epoch]
        if fork is None or not epoch.has_one_turn():
            return None
        if routes and epoch.deepest - turn.depth > _FAR_BEHIND and not self._releases_a_join(turn, routes):
            return None
        assert self.ledger.history is not None
        seq, period = self.ledger.seq + 1, self.ledger.history.next_period(turn.order)
        commit = Commit(seq, turn.node, turn.order, turn.strand, write.updates, actor_claims(write), fork, period)
        try:
            state = self.views(fork).in_graph_order(state, commit)
        except ValidationError as error:
            if self.ends_fork(turn, routes):
                error.add_note("This came of applying the updates of all branches in graph order.")
                raise
            return None
        write.effect, write.reorders = edits(self.ledger.state, state, exact=True), True
        return state

    def ends_fork(self, turn: Turn, routes: Sequence[Route]) -> bool:
        """Whether the state after this commit is the last of its epoch, or in the view of all turns to come."""
        epoch = self.ledger.epochs[turn.epoch]
        if turn.fork is None or epoch.joins or not epoch.has_one_turn():
            return False
        return not routes or turn.fork.precedes(turn.strand)

    def judge_joined(self, fork: Fork, state: Any, write: Write) -> None:
        """Raise `ValidationError` if the state with all the commits of a fork, `write` the last, is refused."""
        if not has_validators(self.schema):
            return
        names = {*self.views(fork).written(), *(name for update, _ in write.updates for name in update)}
        try:
            judge(self.schema, self.with_live_fields(state), sorted(names))
        except ValidationError as error:
            error.add_note("This came of applying the updates of all branches in graph order.")
            raise

    def _releases_a_join(self, turn: Turn, routes: Sequence[Route]) -> bool:
        could_lead, waiting = self.plan.loops.could_lead, self.ledger.epochs[turn.epoch].joins
        return any(not any(could_lead(node, laps, *join) for node, laps, _, _ in routes) for join in waiting)

    def reordering(self) -> tuple[Any, Write] | None:
        """A commit that only puts the state in graph order, or None if that would change nothing."""
        state = self.ordered_state()
        effect = edits(self.ledger.state, state, exact=True)
        return (state, Write(NO_UPDATE, effect, (), (), reorders=True)) if effect else None


def without(update: Mapping[str, Any], names: Any) -> Mapping[str, Any]:
    return FrozenDict({name: value for name, value in update.items() if name not in names}) if names else update


def _names_isolation(plan: Plan) -> bool:
    inner = (vertex.child.plan for vertex in plan.vertices.values() if vertex.child is not None)
    return plan.isolation == "branch" or any(map(_names_isolation, inner))
