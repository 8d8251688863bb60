"""A whole ledger as one line. Its size follows the state and the outstanding work, not the history."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Encoder
from actorgraph._codec.declared import dump_recorded
from actorgraph._core.ledger import Epoch, Ledger, Turn
from actorgraph._core.memos import Memo, Memos
from actorgraph._core.order import Order, Origin
from actorgraph._core.strands import Strand, shrink
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.pieces import Decode, dump_asked, dump_updates, load_asked, load_path, load_updates


def dump_snapshot(ledger: Ledger, blueprint: Blueprint) -> dict[str, Any]:
    """Raises `ValidationError` for a value that cannot be stored."""
    memos, encoder = ledger.memos, Encoder(blueprint.classes)
    dump = partial(dump_recorded, encoder)
    slots = [
        [turn, slot, dump(memo.value, "result"), dump(memo.payload, "payload"), memo.expired, memo.question]
        for turn, found in memos.slots.items()
        for slot, memo in found.items()
    ]
    questions = [dump_asked(encoder, asked) for asked in memos.open.values()]
    return {
        **_Dump(ledger, blueprint, blueprint.classes).ledger(),
        "memos": {"slots": slots, "open": questions, "asked": memos.asked},
    }


def load_memos(data: Any, decode: Decode) -> Memos:
    memos = Memos()
    for turn, slot, value, payload, *rest in data["slots"]:
        memos.slots.setdefault(turn, {})[slot] = Memo(decode(value), decode(payload), *rest)
    for asked in data["open"]:
        memos.ask(load_asked(decode, asked))
    memos.asked = data["asked"]
    return memos


class _Dump:
    """Strands and origins are shared, so they go in tables and are referred to by index."""

    def __init__(self, ledger: Ledger, blueprint: Blueprint, classes: Classes) -> None:
        self._ledger, self._blueprint, self._classes = ledger, blueprint, classes
        self._keys, self._values = Encoder(classes), Encoder(classes)
        self._strands = {strand: index for index, strand in enumerate(shrink(self._live_strands()))}
        self._origins: dict[Origin, int] = {}
        self._origin_rows: list[Any] = []

    def ledger(self, *, with_first: bool = False) -> dict[str, Any]:
        ledger, blueprint, keys, states = self._ledger, self._blueprint, self._keys, Encoder(self._classes)
        return {
            "schema": blueprint.stamp,
            "state": states.encode_state(ledger.state, blueprint.schema),
            "first": states.encode_state(ledger.first, blueprint.schema) if with_first else None,
            "seq": ledger.seq,
            "seen": ledger.seen,
            "last_edit": ledger.last_edit,
            "last_turn": ledger.last_turn,
            "last_epoch": ledger.last_epoch,
            "nodes": list(ledger.rank),
            "strands": [[self._strands[parent] for parent in strand.parents] for strand in self._strands],
            "epochs": [self._epoch(epoch) for epoch in ledger.epochs.values()],
            "turns": [self._turn(turn) for turn in ledger.turns.values()],
            "result": ledger.result and [self._order(ledger.result[0]), self._value(ledger.result[1])],
            "gathered": [
                [keys.encode_path(path), self._runs(orders)] for path, orders in ledger.gathered.orders.items()
            ],
            "recent": [[keys.encode_path(place), *write] for place, write in ledger.recent.writes.items()],
            "handed": dump_updates(keys, ledger.handed),
            "origins": self._origin_rows,
            "children": [
                [turn, self._child(ledger.turns[turn].node, child)] for turn, child in ledger.children.items()
            ],
        }

    def _child(self, node: str, ledger: Ledger) -> dict[str, Any]:
        """Its first state is kept only where it is needed: to tell whether `input=` still gives the same."""
        plan: Any = self._blueprint.plan
        with_first = plan.vertices[node].child.has_input and ledger.first is not None
        return _Dump(ledger, self._blueprint.children[node], self._classes).ledger(with_first=with_first)

    def _live_strands(self) -> Iterator[Strand]:
        yield from (turn.strand for turn in self._ledger.turns.values())
        for epoch in self._ledger.epochs.values():
            yield from (strand for arrivals in epoch.joins.values() for _, strand, _ in arrivals)
            yield from (strand for writers in epoch.claims.writes.values() for strand, _ in writers)

    def _epoch(self, epoch: Epoch) -> dict[str, Any]:
        joins = [
            [spot, [[self._order(order), self._strands[strand], self._value(value)] for order, strand, value in found]]
            for spot, found in epoch.joins.items()
        ]
        claims = [
            [self._keys.encode_path(place), [[self._strands[strand], node] for strand, node in writers]]
            for place, writers in epoch.claims.writes.items()
        ]
        return {"number": epoch.number, "deepest": epoch.deepest, "joins": joins, "claims": claims}

    def _turn(self, turn: Turn) -> list[Any]:
        inputs = [self._value(value) for value in turn.inputs]
        return [turn.id, turn.node, self._order(turn.order), self._strands[turn.strand], inputs, turn.born]

    def _runs(self, orders: list[Order]) -> list[Any]:
        """Items that are ahead of all outstanding work are as good as sealed, and are left out."""
        ledger = self._ledger
        waiting = [order for e in ledger.epochs.values() for found in e.joins.values() for order, _, _ in found]
        first = min([order[:2] for order in [*waiting, *(turn.order for turn in ledger.turns.values())]], default=())
        runs = (list(run) for _, run in groupby((order for order in orders if order[:2] >= first), key=id))
        return [[self._order(run[0]), len(run)] for run in runs]

    def _value(self, value: Any) -> Any:
        return self._values.encode(value, ("payload",))

    def _order(self, order: Order) -> list[Any]:
        if len(order) == 4:
            return list(order)
        chain, origin = [], order[4]
        while origin is not None and origin not in self._origins:
            chain.append(origin)
            origin = origin.order[4] if origin.order is not None and len(origin.order) > 4 else None
        for origin in reversed(chain):
            self._origin_rows.append([origin.name, origin.order and self._order(origin.order)])
            self._origins[origin] = len(self._origins)
        return [*order[:4], self._origins[order[4]], order[5]]


class Load:
    """Fills an empty ledger with the work of a snapshot, in the order in which `_Dump` wrote it."""

    def __init__(self, ledger: Ledger, data: Any, keys: Decode, values: Decode) -> None:
        self._ledger, self._data, self._keys, self._values = ledger, data, keys, values
        # Nodes may have been added or moved since.
        self._ranks = [ledger.rank.get(node, 0) for node in data["nodes"]] or [0]
        self._strands: list[Strand] = []
        self._origins: list[Origin] = []

    def work(self) -> None:
        ledger, data, keys = self._ledger, self._data, self._keys
        ledger.seq, ledger.seen = int(data["seq"]), int(data["seen"])
        ledger.last_turn, ledger.last_epoch = int(data["last_turn"]), int(data["last_epoch"])
        ledger.last_edit = int(data.get("last_edit", 0))
        for parents in data["strands"]:
            self._strands.append(Strand(tuple([self._strands[index] for index in parents])))
        for name, order in data["origins"]:
            self._origins.append(Origin(name, order and self._order(order)))
        for epoch in data["epochs"]:
            ledger.epochs[epoch["number"]] = self._epoch(epoch)
        for row in data["turns"]:
            self._add_turn(*row)
        if data["result"] is not None:
            ledger.result = (self._order(data["result"][0]), self._values(data["result"][1]))
        for path, runs in data["gathered"]:
            orders = [item for order, count in runs for item in [self._order(order)] * count]
            ledger.gathered.orders[load_path(keys, path)] = orders
        for place, seq, node, *is_edit in data["recent"]:
            ledger.recent.put(load_path(keys, place), (seq, node, any(is_edit)))
        ledger.handed = load_updates(keys, data["handed"])

    def _epoch(self, data: Any) -> Epoch:
        epoch = Epoch(data["number"], deepest=data["deepest"])
        for (node, laps), arrivals in data["joins"]:
            spot = (node, tuple(laps))
            epoch.joins[spot] = [(self._order(o), self._strands[s], self._values(value)) for o, s, value in arrivals]
            epoch.counts[spot] = 1
        for place, writers in data["claims"]:
            epoch.claims.put(load_path(self._keys, place), [(self._strands[strand], node) for strand, node in writers])
        return epoch

    def _add_turn(self, id: int, node: str, stored: Any, strand: int, inputs: Any, born: int) -> None:
        order = self._order(stored)
        epoch, depth, _, laps = order[:4]
        values = tuple([self._values(value) for value in inputs])
        self._ledger.turns[id] = Turn(id, node, epoch, depth, laps, order, self._strands[strand], values, born)
        counts = self._ledger.epochs[epoch].counts
        counts[node, laps] = counts.get((node, laps), 0) + 1

    def _order(self, data: Any) -> Order:
        epoch, depth, rank, laps, *made_by = data
        order = (epoch, depth, self._ranks[rank], tuple(laps))
        return (*order, self._origins[made_by[0]], made_by[1]) if made_by else order
