"""Outstanding work: turns, and the epochs that they belong to."""

from typing import Any

import attrs

from actorgraph._core.branches import Fork
from actorgraph._core.entries import Spot
from actorgraph._core.frontier import Frontier
from actorgraph._core.order import Order, digest
from actorgraph._core.races import Claims
from actorgraph._core.strands import Strand
from actorgraph._plan.loops import Laps


@attrs.define(eq=False)
class Turn:
    """A turn that has not committed. `born` is the `seq` that made it, so it sees at least that commit.

    An isolated branch has its `fork`. Its `view` is derived: a state that was built for it, after that view's version.
    """

    id: int
    node: str
    epoch: int
    depth: int
    laps: Laps
    order: Order
    strand: Strand
    inputs: tuple[Any, ...]
    born: int
    fork: Fork | None = None
    view: tuple[int, Any] | None = None

    @property
    def name(self) -> str:
        """An identity that, unlike `id`, does not depend on timing."""
        made_by = (self.order[4].name, self.order[5]) if len(self.order) > 4 else ()
        return digest(self.epoch, self.node, self.laps, *made_by)


@attrs.define(eq=False)
class MigratedTurn(Turn):
    """A turn that has kept its name from before the loops around it changed."""

    kept_name: str = attrs.field(kw_only=True)

    @property
    def name(self) -> str:
        return self.kept_name


def with_name(turn: Turn, name: str) -> MigratedTurn:
    return MigratedTurn(*(getattr(turn, field.name) for field in attrs.fields(Turn)), kept_name=name)


@attrs.define(eq=False)
class OpenQuorum:
    """A quorum whose race has begun. If it fires with no arrival, it follows the `strand` of the first racing turn."""

    due: float | None
    strand: Strand
    timed_out: bool = False


@attrs.define(eq=False)
class Epoch:
    """The outstanding work that one outside message caused.

    `counts` has the number of turns at each spot, and one more for arrivals that wait there in `joins`. Counting
    by spot keeps the join test independent of fan-out width. `watchers` are the joins to test again when a spot
    empties. They and the `frontier` index are derived, and not stored. An `isolated` epoch has branch isolation, and
    a `fork` while some of its turns may not see all of its commits.
    """

    number: int
    counts: dict[Spot, int] = attrs.Factory(dict)
    joins: dict[Spot, list[tuple[Order, Strand, Any]]] = attrs.Factory(dict)
    claims: Claims = attrs.Factory(Claims)
    deepest: int = -1
    watchers: dict[Spot, list[Spot]] = attrs.Factory(dict)
    frontier: Frontier | None = None
    isolated: bool = False
    fork: Fork | None = None
    quorums: dict[Spot, OpenQuorum] = attrs.Factory(dict)

    def has_one_turn(self) -> bool:
        """Whether just one turn is outstanding, whatever arrivals are waiting."""
        return len(self.counts) <= len(self.joins) + 1 and sum(self.counts.values()) == len(self.joins) + 1

    def open_quorum(self, spot: Spot, quorum: OpenQuorum) -> None:
        self.quorums[spot] = quorum
        if spot not in self.joins:
            self.joins[spot], self.counts[spot] = [], self.counts.get(spot, 0) + 1
