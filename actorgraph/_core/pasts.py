"""The past of a join under branch isolation: the commits that it waited for and that no arrival brings along.

The index of a fork is built only when one of its joins needs it.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Sequence
from itertools import islice

from actorgraph._core.branches import Commit, Fork
from actorgraph._core.entries import Spot
from actorgraph._core.strands import Strand
from actorgraph._plan.loops import Laps
from actorgraph._plan.plan import Plan


class Pasts:
    """The commits of one fork, by node and laps.

    A commit's *anchor* is the spot of the last ordinary join on its way. Whatever could lead there is in its past.
    """

    def __init__(self, plan: Plan, fork: Fork) -> None:
        self._plan, self._commits = plan, fork.commits
        self._node_bits = 0
        self._laps: dict[str, list[Laps]] = {}
        self._at: dict[Spot, list[Commit]] = {}
        self._anchors: dict[Strand, Spot | None] = {}

    def waited_for(self, join: Spot, arrivals: Sequence[Strand]) -> list[Commit]:
        """Commits that could lead to `join`. With the `arrivals`, they and their pasts are all such commits."""
        self._index_new_commits()
        loops = self._plan.loops
        arrived = [self._commits[strand] for strand in arrivals if strand in self._commits]
        last = max(arrived, key=lambda commit: commit.order[1], default=None)
        anchor = None if last is None else self._anchors[last.strand]
        if last is not None and anchor == _spot(last) and loops.only_after(last.node, join[0]):
            found = list(self._at[_spot(last)])
        else:
            bits = self._node_bits & loops.behind[join[0]] & ~(0 if anchor is None else loops.always_behind(anchor[0]))
            found = [c for node in loops.named(bits) for at in self._between(node, anchor, join) for c in self._at[at]]
        return found

    def _between(self, node: str, anchor: Spot | None, join: Spot) -> list[Spot]:
        """The spots of `node` that could lead to `join` but not to `anchor`. Earlier laps lead wherever later do."""
        could_lead, laps = self._plan.loops.could_lead, self._laps[node]
        end = len(laps)
        if not could_lead(node, laps[-1], *join):
            end = bisect_left(laps, True, key=lambda lap: not could_lead(node, lap, *join))
        start = end
        while start and not (anchor is not None and could_lead(node, laps[start - 1], *anchor)):
            start -= 1
        return [(node, lap) for lap in laps[start:end]]

    def _index_new_commits(self) -> None:
        plan, count = self._plan, len(self._commits) - len(self._anchors)
        for commit in reversed(list(islice(reversed(self._commits.values()), count))):
            spot, parent = _spot(commit), commit.strand.parents[0]
            # A thread may be resumed under a graph that has lost the node, or has other loops around it.
            known = commit.node in plan.vertices and len(spot[1]) == len(plan.loops.first_laps(commit.node))
            is_join = known and len(commit.order) == 4 and commit.node not in plan.racers
            self._anchors[commit.strand] = spot if is_join else self._anchors.get(parent)
            if known:
                if spot not in self._at:
                    insort(self._laps.setdefault(commit.node, []), spot[1])
                    self._node_bits |= 1 << plan.loops.index[commit.node]
                self._at.setdefault(spot, []).append(commit)


def _spot(commit: Commit) -> Spot:
    return commit.node, commit.order[3]


def newest(commits: list[Commit], arrivals: Collection[Strand]) -> list[Commit]:
    """Leave out the arrivals, and the commits that another one directly follows."""
    implied = {*arrivals, *(parent for commit in commits for parent in commit.strand.parents)}
    return [commit for commit in commits if commit.strand not in implied]
