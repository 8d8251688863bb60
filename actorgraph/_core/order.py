"""Graph order: a total order on turns that does not depend on timing.

An order is the tuple `(epoch, depth, rank of the node, laps)`. A `Send` or `join="each"` turn adds
`(origin, position)`: the turn that made it, and its place in that turn's routing result.
"""

from bisect import bisect_right
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from actorgraph._core.commands import Path

Order = tuple[Any, ...]
_Key = tuple[tuple[Order, ...], tuple[int, ...]]

# A flat key grows with the depth, so only origins above this one have it.
_SHALLOW = 32


def digest(*parts: object) -> str:
    """A short name for `parts` that is the same in every process."""
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Origin:
    """Stands for a predecessor in its successors' orders.

    Siblings share one, so they compare by position without leaving C. Nested tuples would instead recurse once
    per link of a chain of Sends. `order` is None where no other origin can ever meet this one in a comparison.
    """

    __slots__ = ("_before", "_key", "name", "order")

    def __init__(self, name: str, order: Order | None) -> None:
        self.name = name
        self.order = order
        self._before: dict[str, bool] = {}
        self._key: _Key | None = None

    def _flat(self) -> _Key:
        """Sorts as the nested orders would: by the turns on the way up, then by the positions on the way down."""
        if self._key is None:
            order = self.order
            if order is None or len(order) == 4:
                self._key = (order or (),), ()
            else:
                turns, positions = order[4]._flat()
                self._key = (order[:4], *turns), (*positions, order[5])
        return self._key

    def __lt__(self, other: "Origin") -> bool:
        a, b = self, other
        while (before := a._before.get(b.name)) is None:
            x, y = a.order, b.order
            assert x is not None and y is not None
            if x[1] < _SHALLOW and y[1] < _SHALLOW:
                before = a._flat() < b._flat()
                break
            if x[:4] != y[:4] or len(x) == 4 or len(y) == 4 or x[4] is y[4]:
                before = x < y
                break
            a, b = x[4], y[4]
        if a is not self:
            # Parallel chains tie all the way up, so remember the verdict for the next link down.
            self._before[other.name] = before
            other._before[self.name] = not before
        return before


class Gathered:
    """The orders of the items at the end of each `gather` field. The items before those are sealed."""

    __slots__ = ("orders",)

    def __init__(self) -> None:
        self.orders: dict[Path, list[Order]] = {}

    def behind(self, order: Order, path: Path) -> int:
        """How many items must stay behind those that a turn with this order adds."""
        orders = self.orders.get(path)
        if not orders or not order < orders[-1]:
            return 0
        return len(orders) - bisect_right(orders, order)

    def record(self, order: Order, gathered: Iterable[tuple[Path, int | None]], *, seal: bool) -> None:
        """Note added items. `seal` says that nothing can come before them; a count of None seals the field."""
        for path, count in gathered:
            if count is None:
                self.orders.pop(path, None)
                continue
            orders = self.orders.setdefault(path, [])
            at = len(orders) - self.behind(order, path)
            if seal:
                del orders[:at]
            else:
                orders[at:at] = [order] * count
