"""A whole ledger as one line. Its size follows the state and the outstanding work, not the history."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Annotated, Any

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Encoder
from actorgraph._core.commands import Part
from actorgraph._core.entries import Address, Asked, Spot, Waiting
from actorgraph._core.handed import Handed
from actorgraph._core.ledger import Ledger
from actorgraph._core.memos import Memo, Memos
from actorgraph._core.order import Order, Origin
from actorgraph._core.signals import Signal, TakenSignal
from actorgraph._core.strands import Strand, shrink
from actorgraph._core.work import Epoch, MigratedTurn, OpenQuorum, Turn, with_name
from actorgraph._journal.blueprint import Blueprint, Stamp
from actorgraph._journal.branches import dump_commits, dump_reads, load_history, load_reads
from actorgraph._journal.changes import Effect, UpdateReader, UpdateWriter, dump_effect, load_effect
from actorgraph._journal.converter import Decoders, Decoding, Encoders, Json, StatePath, StoredAs, dump, load
from actorgraph._journal.entries import dump_asked, load_asked
from actorgraph._journal.sharing import difference, restored, values_of
from actorgraph._state.schema import Schema
from actorgraph._values.compare import edits


class _TableEncoders(Encoders):
    """Turns share strands and origins, so each is stored once, in a table, and referred to by its index."""

    def __init__(self, classes: Classes, ledger: Ledger, schema: Schema) -> None:
        super().__init__(classes)
        self.updates = UpdateWriter(self, schema, ledger.state)
        self.strands = {strand: index for index, strand in enumerate(shrink(_strands_in_use(ledger)))}
        self._origins: dict[Origin, int] = {}
        self.strand_table = [[self.strands[parent] for parent in strand.parents] for strand in self.strands]
        self.origin_table: list[Any] = []  # grows as orders are encoded

    def order(self, order: Order) -> list[Any]:
        if len(order) == 4:
            return list(order)
        new, origin = [], order[4]
        while origin is not None and origin not in self._origins:
            new.append(origin)
            origin = origin.order[4] if origin.order is not None and len(origin.order) > 4 else None
        for origin in reversed(new):
            self.origin_table.append([origin.name, origin.order and self.order(origin.order)])
            self._origins[origin] = len(self._origins)
        return [*order[:4], self._origins[order[4]], order[5]]


class _TableDecoders(Decoders):
    """Reads the tables first. `rank` is today's graph order, in which nodes may have been added or moved."""

    def __init__(self, how: Decoding, data: Any, rank: Mapping[str, int], state: Any) -> None:
        super().__init__(how)
        self.updates = UpdateReader(self, state)
        self._ranks = [rank.get(node, 0) for node in data["nodes"]] or [0]
        self.strands: list[Strand] = []
        self._origins: list[Origin] = []
        for parents in data["strands"]:
            self.strands.append(Strand(tuple([self.strands[index] for index in parents])))
        for name, order in data["origins"]:
            self._origins.append(Origin(name, order and self.order(order)))

    def order(self, data: Any) -> Order:
        epoch, depth, rank, laps, *made_by = data
        order = (epoch, depth, self._ranks[rank], tuple(laps))
        return (*order, self._origins[made_by[0]], made_by[1]) if made_by else order


_Strand = Annotated[Strand, StoredAs(lambda table, strand: table.strands[strand], lambda table, i: table.strands[i])]
_Result = Annotated[Any, StoredAs(lambda encoders, value: encoders.value(value, "result"), Decoders.value)]
_Update = Annotated[Part, StoredAs(lambda table, p: table.updates.dump(p), lambda table, row: table.updates.load(row))]
_Order = Annotated[Order, StoredAs(_TableEncoders.order, _TableDecoders.order)]


@attrs.frozen
class _Epoch:
    number: int
    deepest: int
    joins: dict[Spot, list[tuple[_Order, _Strand, Any]]]
    claims: dict[StatePath, list[tuple[_Strand, str]]]
    isolated: bool = False
    forked: bool = False
    quorums: Sequence[tuple[Spot, float | None, _Strand, bool]] = ()  # a spot, and an `OpenQuorum`


@attrs.frozen(kw_only=True)
class _Snapshot:
    """One ledger. The fields in `COPIED` are the ledger's own, and the others are made from it.

    A subgraph's state `repeats` fields of the last one before it with the same node, and its first state repeats
    fields of its present one. Each has their names, and an effect that leads from those values to its own.
    """

    schema: Stamp
    state: Json
    repeats: Json = None
    first: Json = None
    first_repeats: Json = None
    seq: int
    seen: int
    last_edit: int = 0
    last_turn: int
    last_epoch: int
    nodes: list[str]
    loops: Json = None
    names: Sequence[tuple[int, str]] = ()
    strands: Json
    epochs: list[_Epoch]
    turns: list[tuple[int, str, _Order, _Strand, tuple[Any, ...], int]]
    result: tuple[_Order, Any] | None
    gathered: dict[StatePath, list[tuple[_Order, int]]]
    recent: list[tuple[StatePath, int, str, bool]]
    handed: list[_Update]
    handed_orders: Sequence[_Order] = ()
    start: Effect = ()
    commits: Sequence[tuple[int, str, _Order, _Strand | None, list[_Update], tuple[str, ...]]] = ()
    live: Sequence[tuple[int, str, int, Effect]] = ()
    origins: Json
    children: list[tuple[int, Json]]


COPIED = ("seq", "seen", "last_edit", "last_turn", "last_epoch", "result")


@attrs.frozen
class _Memos:
    slots: list[tuple[int, str, _Result, Any, bool, str | None]]  # turn, slot, a `Memo`
    open: list[Annotated[Asked, StoredAs(dump_asked, load_asked)]]
    asked: int
    waits: Sequence[Waiting] = ()
    unread: Sequence[Signal] = ()
    taken: Sequence[TakenSignal] = ()
    signals: int = 0
    inbox_read: int = 0
    reserved: Sequence[TakenSignal] = ()


def dump_snapshot(ledger: Ledger, blueprint: Blueprint, known: Any = None) -> dict[str, Any]:
    """`known` is a state that the reader will have. Raises `ValidationError` for a value that cannot be stored."""
    memos, classes = ledger.memos, blueprint.classes
    slots: Any = [
        (turn, slot, *attrs.astuple(memo, recurse=False))
        for turn, found in memos.slots.items()
        for slot, memo in found.items()
    ]
    # Receivers come in the order in which they began to wait, which is the order in which they get signals.
    waits = [
        w for found in memos.waiting.values() for w in found.values() if isinstance(w, Waiting) and not w.for_signal
    ]
    waits += [wait for found in memos.receivers.values() for wait in found.values()]
    signals = memos.signals
    unread, taken = list(chain(*signals.unread.values())), list(chain(*signals.taken.values()))
    asked, reserved = list(memos.open.values()), signals.all_reserved()
    stored = _Memos(slots, asked, memos.asked, waits, unread, taken, signals.count, signals.inbox_read, reserved)
    return {**dump_ledger(ledger, blueprint, classes, known), "memos": dump(stored, _Memos, Encoders(classes))}


def load_memos(data: Any, how: Decoding) -> Memos:
    data["slots"] = [[*row, None][:6] for row in data["slots"]]  # Format version 1 lacks the last item.
    stored, memos = load(data, _Memos, Decoders(how)), Memos()
    for row in stored.slots:
        memos.slots.setdefault(row[0], {})[row[1]] = Memo(*row[2:])
    for wait in list[Asked | Waiting](stored.open) + list(stored.waits):
        memos.apply(wait)
    memos.asked = stored.asked
    for each in stored.reserved:
        memos.slots.setdefault(each.address[0], {})
    memos.signals.restore(stored.unread, stored.reserved, stored.taken, stored.signals, stored.inbox_read)
    return memos


def load_ledger(
    data: Any,
    how: Decoding,
    schema: Schema | None,
    rank: Mapping[str, int],
    address: Address,
    memos: Memos,
    sibling: Any,
) -> Ledger:
    """The ledger of a snapshot, without its subgraphs, which may each need another `Decoding`.

    `sibling` is the state whose fields it may repeat.
    """
    data["recent"] = [[*row, False][:4] for row in data["recent"]]  # Format version 1 lacks the last item.
    states = Decoders(how).state
    state = _completed(states.decode_state(data["state"], schema), sibling, data.get("repeats"), how)
    ledger, stored = Ledger(state, rank, address, memos), load(data, _Snapshot, _TableDecoders(how, data, rank, state))
    if stored.first is not None:
        ledger.first = _completed(states.decode_state(stored.first, schema), state, stored.first_repeats, how)
    for name in COPIED:
        setattr(ledger, name, getattr(stored, name))
    for each in stored.epochs:
        epoch = Epoch(
            each.number, dict.fromkeys(each.joins, 1), each.joins, deepest=each.deepest, isolated=each.isolated
        )
        for path, writers in each.claims.items():
            epoch.claims.put(path, writers)
        epoch.quorums = {spot: OpenQuorum(due, strand, timed_out) for spot, due, strand, timed_out in each.quorums}
        ledger.epochs[each.number] = epoch
    if forked := [each.number for each in stored.epochs if each.forked]:
        load_history(ledger, forked, stored.start, stored.commits)
    load_reads(ledger, stored.live)
    ledger.handed = Handed(stored.handed, stored.handed_orders)
    for id, node, order, strand, inputs, born in stored.turns:
        number, depth, _, laps = order[:4]
        ledger.turns[id] = Turn(id, node, number, depth, laps, order, strand, inputs, born, ledger.epochs[number].fork)
        counts = ledger.epochs[number].counts
        counts[node, laps] = counts.get((node, laps), 0) + 1
    ledger.turns.update((id, with_name(ledger.turns[id], name)) for id, name in stored.names)
    for path, runs in stored.gathered.items():
        ledger.gathered.orders[path] = [item for order, count in runs for item in [order] * count]
    for path, seq, node, is_edit in stored.recent:
        ledger.recent.put(path, (seq, node, is_edit))
    return ledger


def _completed(own: Any, source: Any, repeats: Any, how: Decoding) -> Any:
    if repeats is None:
        return own
    names, effect = repeats
    return restored(own, [(name, values_of(source)[name]) for name in names], load_effect(Decoders(how), effect))


def _dump_state(state: Any, schema: Schema, source: Any, states: Encoder, classes: Classes) -> tuple[Any, Any]:
    """The state without the fields that it repeats from `source`, and what `_completed` needs to put them back."""
    found = difference(state, schema, source)
    repeats = [found.taken[0], dump_effect(Encoders(classes), found.effect)] if found.taken[0] else None
    return states.encode_state(found.own, schema), repeats


def dump_ledger(
    ledger: Ledger, blueprint: Blueprint, classes: Classes, sibling: Any = None, with_first: bool = False
) -> Any:
    schema = blueprint.schema
    encoders, states = _TableEncoders(classes, ledger, schema), Encoder(classes)
    state, repeats = _dump_state(ledger.state, schema, sibling, states, classes)
    first = _dump_state(ledger.first, schema, ledger.state, states, classes) if with_first else (None, None)
    stored = _Snapshot(
        schema=blueprint.stamp,
        state=state,
        repeats=repeats,
        first=first[0],
        first_repeats=first[1],
        nodes=list(ledger.rank),
        loops=blueprint.loops,
        names=[(turn.id, turn.name) for turn in ledger.turns.values() if isinstance(turn, MigratedTurn)],
        strands=encoders.strand_table,
        epochs=[_dump_epoch(epoch) for epoch in ledger.epochs.values()],
        turns=[(t.id, t.node, t.order, t.strand, t.inputs, t.born) for t in ledger.turns.values()],
        gathered={path: _unsealed_runs(ledger, orders) for path, orders in ledger.gathered.orders.items()},
        recent=[(path, *write) for path, write in ledger.recent.writes.items()],
        handed=ledger.handed.parts,
        handed_orders=ledger.handed.orders,
        start=() if ledger.history is None else edits(ledger.state, ledger.history.start, exact=True),
        commits=dump_commits(ledger.history),
        live=dump_reads(ledger, schema),
        origins=encoders.origin_table,
        children=list(_dump_children(ledger, blueprint, classes)),
        **{name: getattr(ledger, name) for name in COPIED},
    )
    return dump(stored, _Snapshot, encoders)


def _dump_epoch(epoch: Epoch) -> _Epoch:
    quorums = [(spot, quorum.due, quorum.strand, quorum.timed_out) for spot, quorum in epoch.quorums.items()]
    return _Epoch(
        epoch.number, epoch.deepest, epoch.joins, epoch.claims.writes, epoch.isolated, bool(epoch.fork), quorums
    )


def _dump_children(ledger: Ledger, blueprint: Blueprint, classes: Classes) -> Iterator[tuple[int, Any]]:
    plan: Any = blueprint.plan
    siblings: dict[str, Any] = {}
    for turn, child in ledger.children.items():
        node = ledger.turns[turn].node
        # A subgraph's first state is needed only to tell whether `input=` still gives the same.
        needs_first = plan.vertices[node].child.has_input and child.first is not None
        yield turn, dump_ledger(child, blueprint.children[node], classes, siblings.get(node), needs_first)
        siblings[node] = child.state


def _strands_in_use(ledger: Ledger) -> Iterator[Strand]:
    yield from (turn.strand for turn in ledger.turns.values())
    for epoch in ledger.epochs.values():
        yield from (strand for arrivals in epoch.joins.values() for _, strand, _ in arrivals)
        yield from (strand for writers in epoch.claims.writes.values() for strand, _ in writers)
        yield from (quorum.strand for quorum in epoch.quorums.values())
        yield from () if epoch.fork is None else epoch.fork.commits


def _unsealed_runs(ledger: Ledger, orders: list[Order]) -> list[tuple[Order, int]]:
    """The orders of a `gather` field's items, with counts. Items ahead of all outstanding work cannot move any more."""
    waiting = [order for epoch in ledger.epochs.values() for found in epoch.joins.values() for order, _, _ in found]
    first = min([order[:2] for order in [*waiting, *(turn.order for turn in ledger.turns.values())]], default=())
    runs = (list(run) for _, run in groupby((order for order in orders if order[:2] >= first), key=id))
    return [(run[0], len(run)) for run in runs]
