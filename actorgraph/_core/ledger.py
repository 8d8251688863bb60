"""The ledger: the state of a graph and its outstanding work, moved only by entries.

It decides nothing and knows no topology, so a live run and a replayed journal pass through the same code. Ids
come from counters, so the same entries always give the same ids.
"""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, Literal, Protocol

import attrs

from actorgraph._core.branches import Commit, Fork, History, actor_claims
from actorgraph._core.commands import Part
from actorgraph._core.entries import (
    Address,
    Asked,
    Cleared,
    Entered,
    Fired,
    Forwarded,
    LiveRead,
    Note,
    Question,
    QuorumOpened,
    QuorumTimedOut,
    Spot,
    Step,
    Voided,
    Wait,
    Waiting,
    Write,
)
from actorgraph._core.handed import Handed
from actorgraph._core.memos import Memo, Memos
from actorgraph._core.nested import NestedRun
from actorgraph._core.order import Gathered, Order, Origin
from actorgraph._core.races import Claims, Recent
from actorgraph._core.strands import Strand
from actorgraph._core.work import Epoch, OpenQuorum, Turn
from actorgraph._plan.loops import Laps
from actorgraph._plan.plan import START


@attrs.frozen
class Progress:
    """How far a subgraph has got. See `Ledger` for the fields. `parent_edited` is about the time since its start."""

    done: bool
    state: Any
    value: Any
    handed: tuple[Part, ...]
    first: Any
    seen: int
    parent_edited: bool


class LedgerView(Protocol):
    """A ledger, as code other than the keeper gets it: for reading only."""

    @property
    def state(self) -> Any: ...
    @property
    def seq(self) -> int: ...
    @property
    def value(self) -> Any: ...
    @property
    def turns(self) -> Mapping[int, Turn]: ...
    @property
    def children(self) -> "Mapping[int, LedgerView]": ...
    @property
    def open_questions(self) -> Mapping[str, Asked]: ...
    def questions(self) -> tuple[Question, ...]: ...
    def is_paused(self, turn: Turn) -> bool: ...
    def memo(self, turn: Turn, slot: str) -> Memo | None: ...
    def progress(self, turn: Turn) -> Progress | None: ...
    def count_joins(self) -> int: ...
    def is_isolated(self, turn: Turn) -> bool: ...
    def count_waits(self) -> int: ...
    def resting_status(self) -> Literal["done", "paused", "stopped"]: ...
    def nested_run(self, id: int) -> NestedRun | None: ...
    def waits(self) -> list[tuple[Address, Wait]]: ...
    def view_version(self, turn: Turn) -> int: ...


class Ledger:
    """One graph's state and work. A subgraph has a ledger of its own among `children`, under its turn's id.

    `rank` gives each node's place in graph order. `last_edit` is the `seq` of the newest outside update. There is
    a `history` while any epoch has a fork. `live_reads` has, by turn and slot, the `seq` and the state that each call
    of `ctx.commit` found.

    Of a subgraph, `first` is the state that it started from, if that is known; `seen` the parent's last commit at
    that time; and `handed` its updates for the parent.
    """

    def __init__(self, state: Any, rank: Mapping[str, int], address: Address = (), memos: Memos | None = None) -> None:
        self.state = state
        self.rank = rank
        self.address = address
        self.memos = Memos() if memos is None else memos
        self.seq = 0
        self.last_turn = 0
        self.last_epoch = 0
        self.turns: dict[int, Turn] = {}
        self.epochs: dict[int, Epoch] = {}
        self.gathered = Gathered()
        self.recent = Recent()
        self.result: tuple[Order, Any] | None = None
        self.children: dict[int, Ledger] = {}
        self.handed = Handed()
        self.history: History | None = None
        self.live_reads: dict[int, dict[str, tuple[int, Any]]] = {}
        self.seen = self.last_edit = 0
        self.first: Any = None

    @property
    def value(self) -> Any:
        """Of the values that reached `END` in this run, the last in graph order."""
        return None if self.result is None else self.result[1]

    @property
    def open_questions(self) -> Mapping[str, Asked]:
        return self.memos.open

    def memo(self, turn: Turn, slot: str) -> Memo | None:
        """The result or answer that the turn has recorded under `slot`."""
        return self.memos.slots.get(self.address[0] if self.address else turn.id, {}).get(slot)

    def progress(self, turn: Turn) -> Progress | None:
        """Of the turn's subgraph, if that has begun."""
        if (child := self.children.get(turn.id)) is None:
            return None
        edited, handed = self.last_edit > child.seen, tuple(child.handed.parts)
        return Progress(not child.turns, child.state, child.value, handed, child.first, child.seen, edited)

    def is_isolated(self, turn: Turn) -> bool:
        """Whether branch isolation may have the turn read something other than the published state."""
        if self.history is None:
            return False
        epoch = self.epochs.get(turn.epoch)
        return epoch is not None and epoch.isolated

    def view_version(self, turn: Turn) -> int:
        """The newest commit that may have changed what the turn reads."""
        return self.seq if turn.fork is None or self.history is None else self.history.version(turn.fork, self.seq)

    def count_joins(self) -> int:
        return sum(len(epoch.joins) for epoch in self.epochs.values())

    def count_waits(self) -> int:
        """The turns of the whole run that wait for an answer, a time or a signal."""
        return sum(not _is_for_runs(wait) for found in self.memos.waiting.values() for wait in found.values())

    def is_paused(self, turn: Turn) -> bool:
        """Whether the turn cannot move until an answer, a time or a signal comes."""
        if (wait := self.memos.wait_of((*self.address, turn.id))) is not None:
            runs = map(self.inner, wait.runs if isinstance(wait, Waiting) else ())
            return all(run is not None and run.resting_status() == "paused" for run in runs)
        child = self.children.get(turn.id)
        return child is not None and bool(child.turns) and not any(child.unpaused())

    def unpaused(self) -> Iterator[Turn]:
        """The turns that can move. It is asked at each wake, so a set operation rules out most of a wide fan-out."""
        waiting = self.memos.waiting_in.get(self.address)
        ids = sorted(self.turns.keys() - waiting) if waiting else self.turns
        return (turn for turn in map(self.turns.__getitem__, ids) if not self.is_paused(turn))

    def inner(self, id: int) -> "Ledger | None":
        """The ledger that one step of an address leads to: that of a subgraph, or for a negative id of a nested run."""
        run = self.nested_run(id)
        return self.children.get(id) if run is None else run.ledger

    def share(self, memos: Memos) -> None:
        """Join the run that has these memos."""
        self.memos = memos
        for child in self.children.values():
            child.share(memos)

    def nested_run(self, id: int) -> NestedRun | None:
        return None if self.memos.nested is None else self.memos.nested.by_id.get(id)

    def resting_status(self) -> Literal["done", "paused", "stopped"]:
        """The status while nothing is running."""
        if not self.turns:
            return "done"
        return "stopped" if any(self.unpaused()) else "paused"

    def advance(self, step: Step, state: Any) -> tuple[Epoch, list[Turn], list[Spot]]:
        """Apply a step that leaves `state`. Returns its epoch, the turns it began and the joins it opened."""
        source = self._open_epoch(step) if step.turn is None else self.turns[step.turn]
        epoch = self.epochs[source.epoch]
        if step.turn is not None:
            self._remove(source, epoch, False)
        # Everything still to come in this epoch then follows this turn, in causality and in graph order.
        leading = not epoch.counts and source.depth >= epoch.deepest
        if source.depth > epoch.deepest:
            epoch.deepest = source.depth
        if step.write is not None:
            self.state = state
            self._write(step.write, source, epoch, leading, step.forwarded is not None)
            if self.history is not None:
                self._add_to_history(self.history, step.write, source, epoch)
        if step.forwarded:
            self._forward(step.forwarded)
        if step.result is not None and (self.result is None or self.result[0] < source.order):
            self.result = (source.order, step.result)
        if len(step.routes) == 1 and step.routes[0][2] and not epoch.counts and epoch.fork is None:
            # One edge, and nothing else outstanding for it to wait for.
            node, laps, _, value = step.routes[0]
            epoch.counts[node, laps] = 1
            return epoch, [self._begin(node, laps, epoch, source.depth + 1, (), source.strand, (value,))], []
        began, opened = self._route(step, source, epoch, leading)
        if not epoch.counts:
            self._close(epoch)
        return epoch, began, opened

    def would_fork(self, step: Step) -> bool:
        """Whether the step may start a `history`, which keeps the state that the step leaves."""
        if len(step.routes) < 2:
            return False
        if step.turn is None:
            return step.isolated and self.history is None
        epoch = self.epochs[self.turns[step.turn].epoch]
        # The last turn of a fork may end the old history and start the next in one step.
        return epoch.isolated and (self.history is None or (not epoch.joins and epoch.has_one_turn()))

    def amend(self, step: Step, state: Any) -> None:
        """Apply a step that belongs to no turn's end and no epoch."""
        assert step.write is not None
        self.state, self.seq = state, self.seq + 1
        if self.history is not None:
            self.history.change_all_views(self.seq)
        if self.address and self.address[-1] > 0 and step.write.update:
            self.handed.insert_closed(step.write.updates)

    def fire(self, entry: Fired) -> Turn:
        epoch = self.epochs[entry.epoch]
        arrivals, quorum = epoch.joins.pop(entry.spot), epoch.quorums.pop(entry.spot, None)
        inputs = sorted(arrivals[: 1 + entry.more] if entry.first else arrivals, key=itemgetter(0))
        depth = 1 + (inputs[-1][0][1] if inputs else epoch.deepest)
        if epoch.fork is not None and self.history is not None:
            also = [self.history.at(seq) for seq in entry.also]
            strand = Strand((*(strand for _, strand, _ in inputs), *(commit.strand for commit in also)) or (Strand(),))
            depth = max(depth, entry.depth, *(commit.order[1] + 1 for commit in also))
        elif quorum is not None and not arrivals:
            strand = quorum.strand
        else:
            strand = arrivals[0][1] if len(arrivals) == 1 else Strand(tuple([strand for _, strand, _ in arrivals]))
        return self._begin(*entry.spot, epoch, depth, (), strand, tuple([value for _, _, value in inputs]))

    def void(self, entry: Voided) -> list[Turn]:
        epoch, spots = self.epochs[entry.epoch], set(entry.spots)
        lost = [t for t in self.turns.values() if t.epoch == entry.epoch and (t.node, t.laps) in spots]
        for turn in lost:
            self._remove(turn, epoch, True)
        for spot in spots:
            epoch.joins.pop(spot, None)
            epoch.quorums.pop(spot, None)
            epoch.counts.pop(spot, None)
        return lost

    def enter(self, entry: Entered, rank: Mapping[str, int]) -> "Ledger":
        address = (*self.address, entry.turn)
        if entry.turn in self.children:
            self.memos.start_afresh(address)
        child = self.children[entry.turn] = Ledger(entry.state, rank, address, self.memos)
        child.seen, child.first = entry.seen, entry.state
        return child

    def note(self, entry: Note) -> None:
        match entry:
            case LiveRead(turn, slot):
                self.live_reads.setdefault(turn, {})[slot] = self.seq, self.state
            case QuorumOpened(number, spot, turn, due):
                self.epochs[number].open_quorum(spot, OpenQuorum(due, self.turns[turn].strand))
            case QuorumTimedOut(number, spot):
                self.epochs[number].quorums[spot].timed_out = True
            case Cleared():
                self._clear()
            case _:
                self.memos.apply(entry)

    def questions(self) -> tuple[Question, ...]:
        """The open questions, in the graph order of the turns that asked."""
        opened = sorted(self.memos.open.values(), key=lambda asked: [t.order for t in self.turns_at(asked.address)])
        return tuple(asked.question for asked in opened)

    def waits(self) -> list[tuple[Address, Wait]]:
        """The turns that wait for a time or a signal, in graph order."""
        waiting = (wait for found in self.memos.waiting.values() for wait in found.values())
        found = [(self.turns_at(wait.address), wait) for wait in waiting if isinstance(wait, Waiting) and not wait.runs]
        found.sort(key=lambda each: [turn.order for turn in each[0]])
        return [
            (w.address, Wait(turns[-1].node, tuple(turn.node for turn in turns[:-1]), w.name, w.due, w.for_signal))
            for turns, w in found
        ]

    def turns_at(self, address: Address) -> list[Turn]:
        """The turn at `address`, after the subgraph turns around it. A call of `ctx.run` counts as such a turn."""
        ledger, turns = self, []
        for id in address:
            if (run := self.nested_run(id)) is None:
                turns.append(ledger.turns[id])
            else:
                call = Turn(id, run.name, 0, 0, (), (0, 0, 0, (), run.name, -id), Strand(), (), 0)
                turns += [*self.turns_at(run.caller), call]
            ledger = ledger.inner(id) or ledger
        return turns

    def _clear(self) -> None:
        for turn in list(self.turns.values()):
            self._remove(turn, self.epochs[turn.epoch], True)
        for epoch in list(self.epochs.values()):
            self._close(epoch)

    def _open_epoch(self, step: Step) -> Turn:
        """Open an epoch, and return a stand-in for the outside message as the predecessor of its first turns."""
        number = self.last_epoch = self.last_epoch + 1
        self.epochs[number] = Epoch(number, isolated=step.isolated)
        if step.node == START:
            self.result = None
        return Turn(0, step.node, number, -1, (), (number, -1, 0, ()), Strand(), (), self.seq)

    def _close(self, epoch: Epoch) -> None:
        del self.epochs[epoch.number]
        if epoch.fork is not None:
            self._close_fork(epoch, epoch.fork)
        if not self.epochs:
            self.gathered.orders.clear()
            if self.recent.writes:
                self.recent = Recent()

    def _remove(self, turn: Turn, epoch: Epoch, voided: bool) -> None:
        del self.turns[turn.id]
        spot = (turn.node, turn.laps)
        if (count := epoch.counts[spot]) == 1:
            del epoch.counts[spot]
        else:
            epoch.counts[spot] = count - 1
        child = self.children.pop(turn.id, None) if self.children else None
        if self.live_reads:
            self.live_reads.pop(turn.id, None)
        if self.memos.slots:
            self.memos.forget((*self.address, turn.id), voided=voided, has_child=child is not None)

    def _forward(self, edits: Iterable[Forwarded]) -> None:
        for edit in edits:
            child = self.children[edit.turn]
            child.handed.revise(edit.revised, () if edit.step.write is None else edit.step.write.update)
            if edit.step.write is None:
                child._forward(edit.step.forwarded or ())
            else:
                child.advance(edit.step, edit.state)

    def _write(self, write: Write, source: Turn, epoch: Epoch, leading: bool, is_edit: bool) -> None:
        self.seq += 1
        if is_edit:
            self.last_edit = self.seq
        overlap = len(self.epochs) > 1
        # Writes before the first fork are ancestors of the whole epoch, so they need no claim.
        if source.strand.parents and write.places:
            epoch.claims.record(write.places, source.strand, source.node, write.serial)
        if overlap:
            self.recent.record(write.places, self.seq, source.node, is_edit)
            if self.recent.crowded():
                self.recent.prune(min([turn.born for turn in self.turns.values()], default=0), len(self.turns))
        if write.gathered and not epoch.isolated:
            self.gathered.record(source.order, write.gathered, seal=source.depth < 0 or (leading and not overlap))
        elif write.gathered and self.gathered.orders:
            self.gathered.record(source.order, [(path, None) for path, _ in write.gathered], seal=True)
        if self.address and self.address[-1] > 0 and not is_edit:
            if epoch.fork is None:
                self.handed.append(write.updates)
            else:
                self.handed.insert(write.updates, source.order, actor_claims(write))

    def _add_to_history(self, history: History, write: Write, source: Turn, epoch: Epoch) -> None:
        fork = epoch.fork
        history.add(
            Commit(self.seq, source.node, source.order, source.strand, write.updates, actor_claims(write), fork)
        )
        if fork is not None and not epoch.counts and len(fork.leaves) == 1:
            # Whatever comes next in this epoch has all its commits in its past.
            self._close_fork(epoch, fork)
            epoch.claims, source.strand = Claims(), Strand()

    def _open_fork(self, epoch: Epoch) -> None:
        self.history = self.history or History(self.state)
        epoch.fork = self.history.open_fork()

    def _close_fork(self, epoch: Epoch, fork: Fork) -> None:
        assert self.history is not None
        epoch.fork = None
        if len(self.history.forks) == 1:
            fork.forget()
            self.history = None
        else:
            self.history.close_fork(fork)

    def _route(self, step: Step, source: Turn, epoch: Epoch, leading: bool) -> tuple[list[Turn], list[Spot]]:
        began: list[Turn] = []
        opened: list[Spot] = []
        counts, origin = epoch.counts, None
        if epoch.isolated and epoch.fork is None and len(step.routes) > 1:
            self._open_fork(epoch)
        # In a fork each turn has a strand of its own, since another may have just that turn in its past.
        parents = (source.strand,) if len(step.routes) > 1 or epoch.fork is not None else None
        for position, (node, laps, merges, value) in enumerate(step.routes):
            spot = (node, laps)
            strand = Strand(parents) if parents and not (merges and epoch.fork) else source.strand
            if not merges:
                origin = origin or Origin(source.name, None if leading else source.order)
                began.append(self._begin(node, laps, epoch, source.depth + 1, (origin, position), strand, (value,)))
            elif spot in epoch.joins:
                epoch.joins[spot].append((source.order, strand, value))
                continue
            else:
                epoch.joins[spot] = [(source.order, strand, value)]
                opened.append(spot)
            counts[spot] = counts.get(spot, 0) + 1
        return began, opened

    def _begin(
        self, node: str, laps: Laps, epoch: Epoch, depth: int, made_by: Order, strand: Strand, inputs: Any
    ) -> Turn:
        number = self.last_turn = self.last_turn + 1
        order: Order = (epoch.number, depth, self.rank.get(node, 0), laps)
        order += made_by
        turn = self.turns[number] = Turn(
            number, node, epoch.number, depth, laps, order, strand, inputs, self.seq, epoch.fork
        )
        return turn


def _is_for_runs(wait: Asked | Waiting) -> bool:
    return isinstance(wait, Waiting) and bool(wait.runs)
