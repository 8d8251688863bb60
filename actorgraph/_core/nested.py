"""The graphs that nodes run with `ctx.run`.

A nested run has a ledger of its own, like a subgraph. But it must outlive a retry of any subgraph around its caller, as
a `ctx.once` result does. So it stands beside the outermost turns: its address is one negative id, and it is dropped
when the outermost turn around its caller ends.

Only the caller's code knows the graph. After a load, a run is therefore *unbound* until that call is made again: its
ledger shows the outstanding work, with plain data for values, and takes no steps.
"""

from typing import Any

import attrs

from actorgraph._core.entries import Address, Nested
from actorgraph._plan.plan import Child


@attrs.define(eq=False)
class NestedRun:
    """What the turn at `caller` runs under `slot`. It has no `ledger` if it must start afresh.

    `graph` is None while it is unbound. `form` belongs to the journal, and is what that needs in order to store it.
    """

    id: int
    caller: Address
    slot: str
    name: str
    ledger: Any
    graph: Child | None
    form: Any

    def has_begun(self) -> bool:
        """False too if its first step was refused."""
        return self.ledger is not None and bool(self.ledger.last_epoch)

    def is_finished(self) -> bool:
        return self.has_begun() and not self.ledger.turns

    def bind(self, ledger: Any, graph: Child | None, form: Any) -> None:
        self.ledger, self.graph, self.form = ledger, graph, form


class NestedRuns:
    """The nested runs `by_id`, and by the outermost turn around their callers. `last_id` counts down."""

    __slots__ = ("_by_turn", "by_id", "last_id")

    def __init__(self, last_id: int = 0) -> None:
        self.by_id: dict[int, NestedRun] = {}
        self._by_turn: dict[int, dict[str, NestedRun]] = {}
        self.last_id = last_id

    def find(self, caller: Address, slot: str) -> NestedRun | None:
        return self._by_turn.get(caller[0], {}).get(slot)

    def add(self, entry: Nested) -> None:
        run = NestedRun(entry.id, entry.caller, entry.slot, entry.name, entry.ledger, entry.graph, entry.form)
        self.by_id[run.id] = self._by_turn.setdefault(run.caller[0], {})[run.slot] = run
        self.last_id = min(self.last_id, entry.id)

    def within(self, address: Address) -> list[NestedRun]:
        """Those that the turn at `address` has called, or a turn of its subgraph."""
        return [run for run in self._by_turn.get(address[0], {}).values() if run.caller[: len(address)] == address]

    def remove(self, run: NestedRun) -> None:
        del self.by_id[run.id], self._by_turn[run.caller[0]][run.slot]
        if not self._by_turn[run.caller[0]]:
            del self._by_turn[run.caller[0]]
