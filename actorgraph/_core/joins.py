"""The join rule.

Arrivals over edges with the same node, epoch and laps make one turn, which starts when no outstanding work of that
epoch could still lead to an arrival there with those laps or earlier ones.

A race does not wait for the work that it may cancel: it voids that once it has its first arrival, or for a quorum
enough of them or no more time. A quorum's spot is open from the start of its race, so it fires even with no arrival.
"""

from collections.abc import Callable, Iterator
from typing import Any

import attrs

from actorgraph._core.entries import Fired, QuorumOpened, Spot, Voided
from actorgraph._core.frontier import Frontier
from actorgraph._core.ledger import Ledger
from actorgraph._core.pasts import Pasts, newest
from actorgraph._core.work import Epoch, Turn
from actorgraph._plan.plan import Plan

# Up to this many spots, looking at each is quicker than keeping an index.
_CROWD = 32


@attrs.define(eq=False)
class JoinTest:
    """One pass over joins of an epoch. It adds the turns that it fires to `began`, and lists those that it `voided`."""

    _plan: Plan
    _ledger: Ledger
    _epoch: Epoch
    _record: Callable[[Fired | Voided | QuorumOpened], None]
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

    def open_quorums(self, now: Callable[[], float]) -> list[QuorumOpened]:
        """Open each quorum, unless it is open, for which one of the turns in `began` competes."""
        plan, epoch, found = self._plan, self._epoch, []
        for turn in self.began:
            for node in plan.opens.get(turn.node, ()) if turn.epoch == epoch.number else ():
                if (spot := (node, plan.loops.soonest(turn.node, turn.laps, node))) not in epoch.quorums:
                    quorum: Any = plan.vertices[node].quorum
                    due = None if quorum.within is None else now() + quorum.within
                    self._record(entry := QuorumOpened(epoch.number, spot, turn.id, due))
                    self._ledger.note(entry)
                    found.append(entry)
        if epoch.frontier is not None:
            epoch.frontier.add(entry.spot for entry in found)
        self.test([entry.spot for entry in found])
        return found

    def test(self, joins: list[Spot]) -> None:
        """Fire the joins that nothing can reach any more. Each of the others watches one spot that holds it up."""
        for spot in joins:
            if spot not in self._epoch.joins:
                continue
            if spot[0] in self._plan.racers and self._is_won(spot):
                joins += self._void_racers(spot)
            blocker = self._blocker(spot)
            if blocker is None:
                self._fire(spot)
            else:
                self._epoch.watchers.setdefault(blocker, []).append(spot)

    def _is_won(self, spot: Spot) -> bool:
        quorum, begun = self._plan.vertices[spot[0]].quorum, self._epoch.quorums.get(spot)
        return quorum is None or len(self._epoch.joins[spot]) >= quorum.n or (begun is not None and begun.timed_out)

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
        epoch, plan, node = self._epoch, self._plan, spot[0]
        is_race, quorum = node in plan.racers, plan.vertices[node].quorum
        more, also, depth = 0 if quorum is None else quorum.n - 1, [], 0
        if (fork := epoch.fork) is not None:
            fork.pasts = fork.pasts or Pasts(plan, fork)
            arrivals = epoch.joins[spot]
            taken = [strand for _, strand, _ in (arrivals[: 1 + more] if is_race else arrivals)]
            also = fork.pasts.waited_for(spot, taken)
            if is_race:
                depth = 1 + max([order[1] for order, _, _ in arrivals] + [c.order[1] for c in also], default=-1)
                also = [commit for commit in also if commit.node not in plan.contenders[node]]
            also = newest(also, taken)
        entry = Fired(epoch.number, spot, is_race, tuple([commit.seq for commit in also]), depth, more)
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
