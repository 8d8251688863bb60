"""The decisions of one graph: a message comes in, and a commit and the next turns come out.

Each method first decides, which may raise and changes nothing, then logs entries and applies them to the ledger.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import attrs

from actorgraph._core import live
from actorgraph._core.applying import Applier, without
from actorgraph._core.commands import Outcome
from actorgraph._core.entries import (
    NO_TURN,
    Address,
    Asked,
    Cleared,
    Entered,
    Entry,
    Forwarded,
    LiveRead,
    MemoEntry,
    Nested,
    Note,
    QuorumTimedOut,
    Recorded,
    Spot,
    Step,
    Write,
)
from actorgraph._core.joins import JoinTest
from actorgraph._core.ledger import Ledger
from actorgraph._core.nested import NestedRuns
from actorgraph._core.order import digest
from actorgraph._core.race_check import require_no_race
from actorgraph._core.routing import RunFacts, route
from actorgraph._core.subgraphs import first_state, forward
from actorgraph._core.timers import QuorumDeadline
from actorgraph._core.views import compact
from actorgraph._core.work import Epoch, Turn
from actorgraph._errors import RunEnded, StepLimitError, ValidationError, redacted
from actorgraph._plan.plan import END, START, Child
from actorgraph._values.readonly import FrozenDict


class StateReader(Protocol):
    """A core, as code other than the keeper gets it: for reading only."""

    def read(self, address: Address, turn: Turn) -> Any: ...
    def ordered_state(self) -> Any: ...
    def recall_commit(self, address: Address, turn: Turn, slot: str) -> live.Found | None: ...


class Log(Protocol):
    def __call__(self, *entries: tuple[Address, Entry]) -> None:
        """Told of entries, each with its graph's address, before they are applied. It may refuse all, by raising."""


@attrs.define
class Decision:
    """What followed from one message: the commit, if any, with its state and `seq`, and the turns begun and voided.

    `others` are further commits that came of it, here or in other graphs of the run. A `ctx.commit` may have a
    `refusal`, which is recorded too. `deadlines` are those of the quorums that opened, each with its seconds from now.
    """

    write: Write | None
    state: Any
    seq: int
    began: list[Turn]
    voided: Sequence[Turn] = ()
    others: "Sequence[OtherCommit]" = ()
    refusal: ValidationError | None = None
    deadlines: Sequence[tuple[QuorumDeadline, float]] = ()


@attrs.frozen
class OtherCommit:
    """A commit of the graph at `address`, under the name `node`, made during the turn of that id or during none."""

    address: Address
    node: str
    turn: int | None
    decision: Decision


@attrs.define(eq=False)
class Core(Applier):
    """Commits, routes, joins and detects races for one graph or subgraph."""

    log: Log | None = attrs.field(kw_only=True)
    max_pending: int = attrs.field(kw_only=True)
    now: Callable[[], float] = attrs.field(kw_only=True)
    run: RunFacts = attrs.field(kw_only=True)

    def start(self, update: Mapping[str, Any] | None) -> Decision:
        """Route from `START`. A thread's first input is its starting state. A later one is committed, as `update`."""
        state, write = self.ledger.state, None
        if update is not None:
            state, write = self.apply_edit(update)
        routes, result = route(self.plan, START, (), state, Outcome(), self.schema.max_nesting, self.run)
        return self._step(Step(None, START, write, routes, result, isolated=self.isolates()), state, None)

    def update(self, update: Mapping[str, Any], node: str) -> Decision:
        """Commit an outside update. It follows all that is committed, so it races with nothing."""
        state, write = self.apply_edit(update)
        forwarded = forward(self, node, write.update, state)
        decision = self._step(Step(None, node, write, (), forwarded=forwarded), state, None)
        decision.others = _inner_commits(self.ledger, forwarded)
        return decision

    def send(self, node: str, payload: Any) -> Decision:
        """Begin one turn for an outside message."""
        routes = [(node, self.plan.loops.first_laps(node), False, payload)]
        return self._step(Step(None, node, None, routes, isolated=self.isolates()), self.ledger.state, None)

    def commit(self, turn: Turn, outcome: Outcome, seen: int) -> Decision:
        """Commit a turn whose snapshot included the commits up to `seen`."""
        if self.in_common or (self.ledger.history is not None and self.ledger.is_isolated(turn)):
            return self._commit_from_view(turn, outcome, seen)
        state, write = self.apply(self.ledger.state, outcome.updates, turn)
        write.serial = self.plan.vertices[turn.node].is_actor
        # Before its epoch's first fork, a turn that saw every commit has nobody to race with.
        if turn.strand.parents or seen < self.ledger.seq or outcome.seen:
            require_no_race(self, turn, write, seen, outcome.seen or {})
        routes, result = route(self.plan, turn.node, turn.laps, state, outcome, self.schema.max_nesting, self.run)
        return self._step(Step(turn.id, turn.node, write, routes, result), state, turn)

    def _commit_from_view(self, turn: Turn, outcome: Outcome, seen: int) -> Decision:
        """Judge and route in the turn's view, and then apply the same update to the published state."""
        fork, published, is_actor = turn.fork, self.ledger.state, self.plan.vertices[turn.node].is_actor
        has_view = self.needs_view(turn, outcome.updates)
        view = self.view(turn) if has_view else published
        after, write = self.apply(view, outcome.updates, turn)
        write.serial = is_actor
        require_no_race(self, turn, write, seen, outcome.seen or {})
        routes, result = route(self.plan, turn.node, turn.laps, after, outcome, self.schema.max_nesting, self.run)
        outer = live.commits_of_parents(self, *(update for update, _ in write.updates)) if self.in_common else ()
        state, is_whole = after, True
        if view is not published or self.in_common:
            state, write, is_whole = self.on_published(turn, write)
        if fork is None:
            return self._step(Step(turn.id, turn.node, write, routes, result), state, turn, outer)
        history = self.ledger.history
        assert history is not None
        is_ordered = is_whole and fork not in history.unordered and fork.last < turn.order
        needs_order = not (is_ordered and history.is_ordered())
        if needs_order and (ordered := self.in_graph_order(turn, write, state, routes)) is not None:
            state, is_ordered = ordered, True
        if state is not after and self.ends_fork(turn, routes):
            self.judge_joined(fork, state, write)
        step = Step(turn.id, turn.node, write, routes, result)
        decision = self._step(step, state, turn, outer, is_ordered)
        if has_view and not is_actor:
            for successor in decision.began:
                if successor.strand.parents == (turn.strand,):
                    successor.view = self.ledger.view_version(successor), after
        return decision

    def commit_live(
        self, turn: Turn, slot: str, update: Mapping[str, Any], redact: Callable[[str], str] | None
    ) -> Decision:
        """Commit to live fields in the middle of a turn, and record the call, or its refusal, under `slot`."""
        reads, done = [], set[str]()
        for owner, around, names in live.owners(self, turn):
            if slot in owner.ledger.live_reads.get(around.id, ()):
                done |= names  # A subgraph has started afresh, and only its own fields have lost the commit.
            else:
                reads.append((owner.ledger, LiveRead(around.id, slot)))
        memo, outermost = self.ledger.memo(turn, slot), (*self.ledger.address, turn.id)[0]
        update = update if memo is None else memo.value["update"]
        record = Recorded(outermost, slot, FrozenDict(update=update))
        try:
            commits = live.commits_for(self, turn, without(update, done))
            self._log(*((ledger.address, read) for ledger, read in reads), *_steps(commits), ((), record))
        except ValidationError as error:
            refusal = redacted(error) if redact is None else redact(redacted(error))
            self.note(Recorded(outermost, slot, FrozenDict(refusal=refusal, path=error.path)))
            return Decision(None, self.ledger.state, self.ledger.seq, [], refusal=error)
        for ledger, read in reads:
            ledger.note(read)
        self.ledger.note(record)
        return Decision(None, self.ledger.state, self.ledger.seq, [], others=_apply_live(commits))

    def enter(self, turn: Turn, state: Any, seen: int) -> tuple[Ledger, Decision]:
        """Start a turn's subgraph from `state`, made from the commit `seen`. With no `state`, go on where it was."""
        child: Any = self.plan.vertices[turn.node].child
        if state is None:
            ledger = self.ledger.children[turn.id]
            return ledger, self.child(turn, ledger).resume()
        if not child.has_input and self.ledger.last_edit > seen:
            # That edit came after the turn read the state, and too early to be forwarded.
            state, seen = first_state(self.schema, child.schema, turn, self.view(turn)), self.ledger.seq
        inputs = turn.inputs
        value = inputs[0] if len(inputs) == 1 else inputs if any(item is not None for item in inputs) else None
        first = self.child(turn, self.ledger).with_live_fields(state)
        routes, result = route(child.plan, START, (), first, Outcome(value=value), child.schema.max_nesting, self.run)
        self._record(entry := Entered(turn.id, state, seen))
        core = self.child(turn, self.ledger.enter(entry, child.plan.rank))
        return core.ledger, core._step(Step(None, START, None, routes, result, isolated=core.isolates()), state, None)

    def start_nested(
        self, turn: Turn, slot: str, name: str, graph: Child, form: Any, state: Any
    ) -> tuple[Ledger, Decision]:
        """Start the graph of a call of `ctx.run` from `state`. It keeps an earlier start's id and memos."""
        memos, caller = self.ledger.memos, (*self.ledger.address, turn.id)
        runs = memos.nested or NestedRuns()
        id = earlier.id if (earlier := runs.find(caller, slot)) else runs.last_id - 1
        routes, result = route(graph.plan, START, (), state, Outcome(), graph.schema.max_nesting, self.run)
        ledger = Ledger(state, graph.plan.rank, (id,), memos)
        self.note(Nested(id, caller, slot, name, ledger, graph, form))
        isolation = graph.plan.isolation
        isolated = self.ledger.epochs[turn.epoch].isolated if isolation is None else isolation == "branch"
        return ledger, self.nested(graph, ledger)._step(
            Step(None, START, None, routes, result, None, isolated), state, None
        )

    def ask(self, asked: Asked, salt: str) -> Asked:
        """Open a question, and return it with its id."""
        id = digest(salt, asked.slot, self.ledger.memos.asked)[:16]
        self.note(asked := attrs.evolve(asked, question=attrs.evolve(asked.question, id=id)))
        return asked

    def note(self, *entries: Note) -> None:
        """Apply entries that need no decision: all, or none if the log refuses one."""
        self._record(*entries)
        for entry in entries:
            self.ledger.note(entry)

    def clear(self) -> Decision:
        """Void all outstanding work. What isolated branches have committed stays, and is put in graph order."""
        others = self._reorder()
        self.note(Cleared())
        return Decision(None, self.ledger.state, self.ledger.seq, [], others=others)

    def resume(self) -> Decision:
        """Take up a ledger's work: every turn that is not waiting for an answer begins again."""
        ledger = self.ledger
        began = list(ledger.unpaused())
        decision = Decision(None, ledger.state, ledger.seq, began)
        for epoch in list(ledger.epochs.values()):
            epoch.watchers.clear()
            joins = JoinTest(self.plan, ledger, epoch, self._record, began)
            joins.test(list(epoch.joins))
            self._conclude(joins, epoch, decision)
        return decision

    def time_out(self, number: int, spot: Spot) -> Decision:
        """The time of the quorum at `spot`, in the epoch of this number, is up."""
        self.note(QuorumTimedOut(number, spot))
        epoch, decision = self.ledger.epochs[number], Decision(None, self.ledger.state, self.ledger.seq, [])
        joins = JoinTest(self.plan, self.ledger, epoch, self._record, decision.began)
        joins.test([spot])
        self._conclude(joins, epoch, decision)
        return decision

    def read(self, address: Address, turn: Turn) -> Any:
        """The state that a turn of the graph at `address` reads now."""
        return self.of_turn(address, turn).view(turn)

    def recall_commit(self, address: Address, turn: Turn, slot: str) -> live.Found | None:
        """What a turn's call of `ctx.commit` gave, if it has been made. Raises `ValidationError` if it was refused."""
        return live.recall(self.of_turn(address, turn), turn, slot)

    def of_turn(self, address: Address, turn: Turn) -> "Core":
        """The core of the graph at `address`. Raises `RunEnded` unless `turn` is outstanding there."""
        core = self.at(address)
        if core is None or turn.id not in core.ledger.turns:
            raise RunEnded(f"The turn of {turn.node!r} is over, so its context can record nothing more.")
        return core

    def _record(self, *entries: Entry) -> None:
        if self.log is not None:
            self.log(*[(() if isinstance(entry, MemoEntry) else self.ledger.address, entry) for entry in entries])

    def _log(self, *entries: tuple[Address, Entry]) -> None:
        if self.log is not None:
            self.log(*entries)

    def _step(
        self, step: Step, state: Any, turn: Turn | None, outer: Sequence[live.LiveCommit] = (), is_ordered: bool = False
    ) -> Decision:
        """Log and apply a step, with the commits that it makes in `outer` graphs, and fire the joins that it frees."""
        ledger = self.ledger
        if len(ledger.turns) + len(step.routes) - (turn is not None) > self.max_pending:
            raise StepLimitError(
                f"{step.node!r} would make more than {self.max_pending:,} turns outstanding. Send the work in "
                "batches, or raise max_pending.",
                node=step.node,
            )
        if self.log is not None:
            self.log((ledger.address, step), *_steps(outer))
        epoch, began, opened = ledger.advance(step, state)
        decision = Decision(step.write, ledger.state, ledger.seq, began)
        if outer:
            decision.others = _apply_live(outer)
        if ledger.history is not None:
            self._keep_history(step, turn, is_ordered)
        if epoch.frontier is not None:
            epoch.frontier.add((node, laps) for node, laps, _, _ in step.routes)
            if epoch.frontier.is_stale():
                epoch.frontier = None
        if opened or epoch.watchers or self.plan.opens:
            joins = JoinTest(self.plan, ledger, epoch, self._record, began)
            joins.after_step(step.node, turn, opened)
            if epoch.quorums:
                joins.test(
                    list({(node, laps): None for node, laps, _, _ in step.routes if (node, laps) in epoch.quorums})
                )
            self._conclude(joins, epoch, decision)
        return decision

    def _conclude(self, joins: JoinTest, epoch: Epoch, decision: Decision) -> None:
        """Open the quorums whose races the new turns begin. Add their deadlines and the voided turns to `decision`."""
        for entry in joins.open_quorums(self.now) if self.plan.opens else ():
            if entry.due is not None:
                timer = QuorumDeadline(self.ledger.address, epoch.number, entry.spot, entry.due)
                quorum: Any = self.plan.vertices[entry.spot[0]].quorum
                decision.deadlines = [*decision.deadlines, (timer, quorum.within)]
        if joins.voided:
            decision.voided = [*decision.voided, *joins.voided]
            if epoch.fork is not None and epoch.has_one_turn():
                decision.others = [*decision.others, *self._reorder()]

    def _keep_history(self, step: Step, turn: Turn | None, is_ordered: bool) -> None:
        """Bring up to date what is derived from the history, now that it has one more step."""
        history, names = self.ledger.history, self.schema.live
        assert history is not None
        if is_ordered and turn is not None and turn.fork is not None:
            history.mark_ordered(turn.fork)
        if names and step.write and not all(names.isdisjoint(update) for update, _ in step.write.updates):
            history.change_all_views(self.ledger.seq)
        if len(history.commits) > history.compact_at:
            compact(self.schema, history, self.ledger.state)

    def _reorder(self) -> list[OtherCommit]:
        """Put the state in graph order, in a commit of its own, unless that cannot be stored."""
        with suppress(ValidationError):
            if (found := self.reordering()) is not None:
                state, write = found
                self._record(step := Step(NO_TURN, END, write, ()))
                self.ledger.amend(step, state)
                return [OtherCommit(self.ledger.address, END, None, Decision(write, state, self.ledger.seq, []))]
        return []


def _steps(commits: Sequence[live.LiveCommit]) -> list[tuple[Address, Entry]]:
    return [(commit.graph.ledger.address, commit.step) for commit in commits]


def _apply_live(commits: Sequence[live.LiveCommit]) -> list[OtherCommit]:
    found = []
    for commit in commits:
        ledger, step = commit.graph.ledger, commit.step
        ledger.amend(step, commit.state)
        decision = Decision(step.write, ledger.state, ledger.seq, [])
        found.append(OtherCommit(ledger.address, step.node, commit.turn.id, decision))
    return found


def _inner_commits(ledger: Ledger, forwarded: Sequence[Forwarded]) -> list[OtherCommit]:
    found = []
    for edit in forwarded:
        child = ledger.children[edit.turn]
        decision = Decision(edit.step.write, child.state, child.seq, [])
        found += [OtherCommit(child.address, edit.step.node, None, decision)]
        found += _inner_commits(child, edit.step.forwarded or ())
    return found
