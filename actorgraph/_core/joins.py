"""The join rule.

Arrivals over edges with the same node, epoch and laps make one turn, which starts when no outstanding work of that
epoch could still lead to an arrival there with those laps or earlier ones.
"""

from collections.abc import Callable, Iterator

import attrs

from actorgraph._core.entries import Fired, Spot, Voided
from actorgraph._core.frontier import Frontier
from actorgraph._core.ledger import Epoch, Ledger, Turn
from actorgraph._core.pasts import Pasts
from actorgraph._plan.plan import Plan

# Up to this many spots, looking at each is quicker than keeping an index.
_CROWD = 32


@attrs.define(eq=False)
class JoinTest:
    """One pass over joins of an epoch. It adds the turns that it fires to `began`, and lists those that it `voided`."""

    _plan: Plan
    _ledger: Ledger
    _epoch: Epoch
    _record: Callable[[Fired | Voided], None]
    began: list[Turn]
    voided: list[Turn] = attrs.Factory(list)

    def after_step(self, node: str, turn: Turn | None, opened: list[Spot]) -> None:
        """Test the joins that a step opened, and those that watched the spot that it emptied."""
        epoch, left = self._epoch, None if turn is None else (turn.node, turn.laps)
        if opened and (turn is None or (len(turn.order) == 4 and left not in epoch.counts)):
            opened = self._fire_followers(node, opened)
        if epoch.watchers and left is not None and left not in epoch.counts:
            opened += epoch.watchers.pop(left, ())
        self.test(opened)

    def test(self, joins: list[Spot]) -> None:
        """Fire the joins that nothing can reach any more. Each of the others watches one spot that holds it up."""
        for spot in joins:
            if spot not in self._epoch.joins:
                continue
            if spot[0] in self._plan.racers:
                joins += self._void_racers(spot)
            blocker = self._blocker(spot)
            if blocker is None:
                self._fire(spot)
            else:
                self._epoch.watchers.setdefault(blocker, []).append(spot)

    def _fire_followers(self, node: str, joins: list[Spot]) -> list[Spot]:
        """Fire the joins that only `node` leads to, and return the others.

        `node` passed the join test itself, so they need none. A wide fork would otherwise test each branch against
        all the others.
        """
        others = []
        for spot in joins:
            if self._plan.loops.only_after(node, spot[0]):
                self._fire(spot)
            else:
                others.append(spot)
        return others

    def _fire(self, spot: Spot) -> None:
        epoch, racers = self._epoch, self._plan.racers.get(spot[0])
        also, depth = [], 0
        if (fork := epoch.fork) is not None:
            fork.pasts = fork.pasts or Pasts(self._plan, fork)
            arrivals = epoch.joins[spot]
            also = fork.pasts.waited_for(spot, [strand for _, strand, _ in arrivals])
            if racers is not None:
                depth = 1 + max([order[1] for order, _, _ in arrivals] + [commit.order[1] for commit in also])
                also = [commit for commit in also if commit.node not in racers]
        entry = Fired(epoch.number, spot, racers is not None, tuple([commit.seq for commit in also]), depth)
        self._record(entry)
        self.began.append(self._ledger.fire(entry))

    def _blocker(self, spot: Spot) -> Spot | None:
        epoch = self._epoch
        if len(epoch.counts) <= _CROWD:
            return next(self._blockers(spot), None)
        if epoch.frontier is None:
            epoch.frontier = Frontier(self._plan.loops, epoch.counts)
        return epoch.frontier.blocker(spot)

    def _blockers(self, spot: Spot) -> Iterator[Spot]:
        # Newest first: the newest blocker tends to finish last, so the join is tested again least often.
        could_lead = self._plan.loops.could_lead
        return (other for other in reversed(self._epoch.counts) if could_lead(*other, *spot))

    def _void_racers(self, spot: Spot) -> list[Spot]:
        """Void the work that a `join="first"` node would wait for, and return the joins that watched it."""
        spots = tuple(other for other in self._blockers(spot) if other[0] in self._plan.racers[spot[0]])
        if not spots:
            return []
        entry = Voided(self._epoch.number, spots)
        self._record(entry)
        self.voided += self._ledger.void(entry)
        self.began[:] = [turn for turn in self.began if turn.id in self._ledger.turns]
        return [join for other in spots for join in self._epoch.watchers.pop(other, ())]
