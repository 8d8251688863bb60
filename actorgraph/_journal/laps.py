"""Fits a thread's outstanding work to a graph whose loops have changed.

Work carries one lap number for each loop around its node. Each of today's loops continues the stored loop that has the
most nodes in common with it, and keeps its laps. A new loop starts at lap 0, and a node that has joined an old loop is
on the lap that the other work there has reached. So arrivals that would have met at a join still do.

A turn's identity comes from its laps. An outstanding turn keeps the one that it had, and with it its `once` results,
its answers and its idempotency keys.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

import attrs

from actorgraph._core.entries import Spot
from actorgraph._core.ledger import Ledger
from actorgraph._core.order import Order, Origin
from actorgraph._core.work import Epoch, with_name
from actorgraph._errors import MigrationError
from actorgraph._journal.migrations import REMEDY
from actorgraph._plan.loops import Laps, LoopTable

Chains = Mapping[str, tuple[int, ...]]
"""For each node that is in a loop, the loops around it, outermost first."""


def fit_laps(ledger: Ledger, stored: LoopTable | None, loops: LoopTable) -> None:
    """`stored` is None in format version 1. Raises `MigrationError`, changing nothing, if the work cannot be fitted."""
    if not ledger.epochs or any(node not in ledger.rank for e in ledger.epochs.values() for node, _ in e.counts):
        return
    fit = _Inferred(ledger, _chains(loops)) if stored is None else _Matched(ledger, _chains(stored), _chains(loops))
    loses_laps = False
    for epoch in ledger.epochs.values():
        joins = Counter((node, fit.laps(epoch.number, node, laps)) for node, laps in epoch.joins)
        for (node, _), count in joins.items():
            if count > 1:
                raise MigrationError(f"{node!r} holds arrivals from several laps of a loop that is gone. {REMEDY}")
        loses_laps |= fit.drops_a_loop and any(any(laps) for _, laps in epoch.counts)
    # With laps lost, a later turn could get the identity of an earlier one. A new number for its epoch rules that out.
    _Move(ledger, fit.laps, ledger.last_epoch + 1 - min(ledger.epochs) if loses_laps else 0).apply()


def _chains(table: LoopTable) -> Chains:
    around: list[tuple[int, ...]] = []
    for index, (parent, _) in enumerate(table):
        around.append((index,) if parent is None else (*around[parent], index))
    return {node: chain for chain, (_, nodes) in zip(around, table, strict=True) for node in nodes}


class _Matched:
    """Today's laps for stored ones, given the loops of both graphs."""

    def __init__(self, ledger: Ledger, old: Chains, new: Chains) -> None:
        self._old, self._new, self._continues = old, new, _match(old, new)
        self.drops_a_loop = any(
            not {self._continues.get(loop) for loop in new.get(node, ())}.issuperset(chain)
            for node, chain in old.items()
        )
        self._reached: dict[tuple[int, int], int] = {}
        for epoch in ledger.epochs.values():
            for node, laps in sorted(epoch.counts, key=lambda spot: spot[1]):
                self._reached.update(((epoch.number, loop), lap) for loop, lap in self._by_loop(node, laps).items())

    def laps(self, epoch: int, node: str, laps: Laps) -> Laps:
        own, loops = self._by_loop(node, laps), (self._continues.get(loop, -1) for loop in self._new.get(node, ()))
        return tuple(own.get(loop, self._reached.get((epoch, loop), 0)) for loop in loops)

    def _by_loop(self, node: str, laps: Laps) -> dict[int, int]:
        return dict(zip(self._old.get(node, ()), laps, strict=False))


def _match(old: Chains, new: Chains) -> dict[int, int]:
    """For each of today's loops that continues a stored one, that loop."""
    old_sizes, new_sizes = (Counter(loop for chain in chains.values() for loop in chain) for chains in (old, new))
    shared = Counter(pair for node in old.keys() & new.keys() for pair in product(new[node], old[node]))

    def unlikeness(pair: tuple[int, int]) -> tuple[float, tuple[int, int]]:
        return (new_sizes[pair[0]] + old_sizes[pair[1]]) / shared[pair], pair

    found: dict[int, int] = {}
    for loop, earlier in sorted(shared, key=unlikeness):
        if loop not in found and earlier not in found.values():
            found[loop] = earlier
    return found


class _Inferred:
    """As `_Matched`, where the stored loops are unknown. Only the number of a turn's laps tells that they changed.

    In an outermost loop with such a turn, all the work starts again at lap 0. That is right if it is all on one lap.
    """

    def __init__(self, ledger: Ledger, new: Chains) -> None:
        self._new, self._changed, self.drops_a_loop = new, set[tuple[int, tuple[int, ...]]](), False
        for epoch in ledger.epochs.values():
            by_loop: dict[tuple[int, ...], list[Spot]] = {}
            for spot in epoch.counts:
                by_loop.setdefault(new.get(spot[0], ())[:1], []).append(spot)
            for loop, spots in by_loop.items():
                if any(len(laps) != len(new.get(node, ())) for node, laps in spots):
                    _require_one_lap(spots if loop else ())
                    self._changed.add((epoch.number, loop))
                    self.drops_a_loop = True

    def laps(self, epoch: int, node: str, laps: Laps) -> Laps:
        chain = self._new.get(node, ())
        return (0,) * len(chain) if (epoch, chain[:1]) in self._changed else laps


def _require_one_lap(spots: Sequence[Spot]) -> None:
    longest = max((laps for _, laps in spots), key=len, default=())
    for node, laps in spots:
        if laps != longest[: len(laps)]:
            raise MigrationError(
                f"The loops around {node!r} have changed, and the thread has work on several of their laps. {REMEDY}"
            )


class _Move:
    """Gives all that a ledger holds its new laps, and raises the number of each epoch by `shift`."""

    def __init__(self, ledger: Ledger, laps: Callable[[int, str, Laps], Laps], shift: int) -> None:
        self._ledger, self._laps, self._shift = ledger, laps, shift
        self._nodes = {rank: node for node, rank in ledger.rank.items()}
        self._origins: dict[Origin, Origin] = {}

    def apply(self) -> None:
        ledger = self._ledger
        for id, turn in ledger.turns.items():
            order = self._order(turn.order)
            moved = attrs.evolve(turn, epoch=order[0], laps=order[3], order=order)
            ledger.turns[id] = moved if moved.name == turn.name else with_name(moved, turn.name)
        ledger.epochs = {epoch.number: epoch for epoch in map(self._epoch, ledger.epochs.values())}
        ledger.last_epoch += self._shift
        for commit in () if ledger.history is None else ledger.history.commits:
            commit.order = self._order(commit.order)
        for fork in () if ledger.history is None else ledger.history.forks:
            fork.last = max((commit.order for commit in fork.commits.values()), default=())
        ledger.gathered.orders = {path: self._orders(orders) for path, orders in ledger.gathered.orders.items()}
        ledger.handed.orders = self._orders(ledger.handed.orders)
        if ledger.result is not None:
            ledger.result = self._order(ledger.result[0]), ledger.result[1]

    def _epoch(self, epoch: Epoch) -> Epoch:
        spots = {spot: (spot[0], self._laps(epoch.number, *spot)) for spot in epoch.counts}
        counts: dict[Spot, int] = {}
        for spot, count in epoch.counts.items():
            counts[spots[spot]] = counts.get(spots[spot], 0) + count
        joins = {
            spots[spot]: [(self._order(order), strand, value) for order, strand, value in arrivals]
            for spot, arrivals in epoch.joins.items()
        }
        quorums = {spots[spot]: quorum for spot, quorum in epoch.quorums.items()}
        return attrs.evolve(epoch, number=epoch.number + self._shift, counts=counts, joins=joins, quorums=quorums)

    def _orders(self, orders: Iterable[Order]) -> list[Order]:
        """Items of one turn share one order, and still must."""
        moved: dict[Order, Order] = {}
        return [moved.get(order) or moved.setdefault(order, self._order(order)) for order in orders]

    def _order(self, order: Order) -> Order:
        if not order:
            return order
        epoch, depth, rank, laps, *made_by = order
        if made_by:
            made_by[0] = self._origin(made_by[0])
        # An outside message has no laps, and a node that is gone has lost its rank.
        laps = laps if depth < 0 or not rank else self._laps(epoch, self._nodes[rank], laps)
        return epoch + self._shift, depth, rank, laps, *made_by

    def _origin(self, origin: Origin) -> Origin:
        chain, link = [], origin
        while link not in self._origins:  # A chain of Sends may be longer than the stack is deep.
            chain.append(link)
            if link.order is None or len(link.order) == 4:
                break
            link = link.order[4]
        for link in reversed(chain):
            self._origins[link] = Origin(link.name, link.order and self._order(link.order))
        return self._origins[origin]
