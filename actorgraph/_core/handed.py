"""The updates that an unfinished subgraph holds for its parent."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from actorgraph._core.commands import Part
from actorgraph._core.order import Order
from actorgraph._values.readonly import FrozenDict


class Handed:
    """`parts` are in the order in which the parent will apply them.

    While isolated branches run, the last of them are *open*: they have `orders`, and a new part may go between them.
    """

    __slots__ = ("orders", "parts")

    def __init__(self, parts: Iterable[Part] = (), orders: Iterable[Order] = ()) -> None:
        self.parts, self.orders = list(parts), list(orders)

    def append(self, parts: Iterable[Part]) -> None:
        """Add parts that follow all others."""
        self.parts += [part for part in parts if part[0]]
        self.orders.clear()

    def insert(self, parts: Iterable[Part], order: Order, actor_claims: Collection[str]) -> None:
        """Add the parts of a parallel turn at their place in graph order, but after what its `Actor` had read."""
        if actor_claims and self.orders and order < self.orders[-1]:
            self.close(actor_claims)
        new, at = [part for part in parts if part[0]], bisect_right(self.orders, order)
        index = len(self.parts) - len(self.orders) + at
        self.parts[index:index], self.orders[at:at] = new, [order] * len(new)

    def insert_closed(self, parts: Iterable[Part]) -> None:
        """Add parts that nothing later may get ahead of."""
        index = len(self.parts) - len(self.orders)
        self.parts[index:index] = parts

    def revise(self, revised: Iterable[tuple[int, Mapping[str, Any]]], edited: Collection[str]) -> None:
        """Replace updates by index, or add one at the end, for an outside update that wrote the `edited` fields."""
        names = set(edited)
        for index, update in revised:
            if index < len(self.parts):
                self.parts[index] = (update, self.parts[index][1])
            else:
                self.parts.append((update, None))
                self.orders += self.orders[-1:]
                names.update(update)
        self.close(names)

    def close(self, fields: Collection[str]) -> None:
        """Move the writes of these fields out of the open parts, so that later writes come after them."""
        index = len(self.parts) - len(self.orders)
        closed, still_open = self.parts[:index], []
        for (update, offsets), order in zip(self.parts[index:], self.orders, strict=True):
            closed.append((FrozenDict({name: update[name] for name in update if name in fields}), offsets))
            if rest := {name: update[name] for name in update if name not in fields}:
                still_open.append(((FrozenDict(rest), offsets), order))
        self.parts = [*(part for part in closed if part[0]), *(part for part, _ in still_open)]
        self.orders = [order for _, order in still_open]
