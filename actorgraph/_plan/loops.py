"""Loops, laps, and the question behind every join: could that work still arrive here?

A loop is a strongly connected component. Its heads are its nodes entered from outside, and an edge from inside
to a head is a back edge. Without the back edges, the components that remain are its inner loops.

A turn carries one lap number for each loop it is in, outermost first: 0 on entering, one more over a back edge
(inner laps start again), dropped on leaving. Laps compare as tuples, and every cycle raises them. So "could lead
to" is a strict order on (node, laps), and joins that wait on it cannot wait on each other.
"""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain, count
from operator import eq

from actorgraph._plan.digraph import Successors, components, reverse

Laps = tuple[int, ...]

LoopTable = list[tuple[int | None, list[str]]]
"""For each loop: the index of the loop around it, which comes earlier, and its nodes that are in no inner loop."""


class Loops:
    """The loops of one graph. `behind` has, for each node, a bit at the `index` of every node that leads to it."""

    def __init__(self, successors: Successors, inboxes: Collection[str]) -> None:
        self._successors = successors
        self._predecessors = reverse(successors)
        self.nodes = list(successors)
        self.index = {node: index for index, node in enumerate(successors)}
        self._bit = {node: 1 << index for node, index in self.index.items()}
        upstream = self._survey(self._predecessors, set(successors), ())
        self.behind: dict[str, int] = {}
        # As `behind`, without the nodes that share a loop with it.
        self._upstream: dict[str, int] = {}
        for component, bits, _ in upstream:
            self.behind.update(dict.fromkeys(component, bits))
            self._upstream.update(dict.fromkeys(component, bits & ~sum(map(self._bit.__getitem__, component))))
        self._within: dict[str, tuple[int, ...]] = {}
        # For the whole graph and then each loop around a node: a bit for each node that it leads to in there,
        # without a back edge of that loop.
        self._ahead: dict[str, tuple[int, ...]] = {}
        # The nodes in a loop with several heads, where the way from one node to another may cost several laps.
        self._tangled: set[str] = set()
        back_edges = self._nest(inboxes)
        self._hops = {
            (a, b): (kept := self._shared(a, b), (a, b) in back_edges, (0,) * (len(self._within[b]) - kept))
            for a in successors
            for b in successors[a]
        }
        self._soonest: dict[str, dict[str, tuple[int, Laps]]] = {}

    def first_laps(self, node: str) -> Laps:
        """The laps of a turn that comes from outside the graph."""
        return (0,) * len(self._within[node])

    def table(self) -> LoopTable:
        """The same in every process."""
        table: LoopTable = []
        indexes: dict[int, int] = {}
        for node in sorted(node for node, within in self._within.items() if within):
            index = None
            for loop in self._within[node]:
                if loop not in indexes:
                    indexes[loop] = len(table)
                    table.append((index, []))
                index = indexes[loop]
            table[indexes[self._within[node][-1]]][1].append(node)
        return table

    def follow(self, source: str, laps: Laps, target: str) -> Laps:
        """The laps after one hop."""
        kept, back, zeros = self._hops[source, target]
        if back:
            return (laps[0] + 1,) if kept == 1 and not zeros else (*laps[: kept - 1], laps[kept - 1] + 1, *zeros)
        return laps[:kept] + zeros

    def only_after(self, source: str, target: str) -> bool:
        """Whether `target` has nothing to wait for once `source` has nothing, and no turn left on that lap."""
        return (
            len(self._predecessors[target]) == 1
            and self._hops[source, target][0] == len(self._within[source])
            and source not in self._tangled
        )

    def always_behind(self, node: str) -> int:
        """The bits of nodes whose work could lead to `node`, whatever the laps of either."""
        return 0 if node in self._tangled else self._upstream[node]

    def named(self, bits: int) -> Iterator[str]:
        """The nodes that have these bits."""
        while bits:
            index = bits.bit_length() - 1
            bits ^= 1 << index
            yield self.nodes[index]

    def could_lead(self, source: str, laps: Laps, target: str, target_laps: Laps) -> bool:
        """Whether work at `source` could arrive at `target` with `target_laps` or earlier ones."""
        shared = self._shared(source, target)
        if self._ahead[source][shared] >> self.index[target] & 1:
            soonest = laps[:shared]
        elif shared:
            soonest = (*laps[: shared - 1], laps[shared - 1] + 1)
        else:
            return False
        if soonest > target_laps:
            return False
        return target not in self._tangled or self.soonest(source, laps, target) <= target_laps

    def soonest(self, source: str, laps: Laps, target: str) -> Laps:
        """The earliest laps with which work at `source` can arrive at `target`, to which it must lead."""
        if source not in self._soonest:
            self._soonest[source] = self._search(source)
        kept, gained = self._soonest[source][target]
        return (*map(int.__add__, laps[:kept], gained), *gained[kept:])

    def _search(self, source: str) -> dict[str, tuple[int, Laps]]:
        """For each node that `source` leads to: how many laps survive the cheapest path, and the laps it adds."""
        least: dict[str, Laps] = {}
        frontier = deque([(source, self.first_laps(source))])
        while frontier:
            node, laps = frontier.popleft()
            for target in self._successors[node]:
                reached = self.follow(node, laps, target)
                if target not in least or reached < least[target]:
                    least[target] = reached
                    frontier.append((target, reached))
        return {
            target: (min(self._shared(source, target), _first_gain(gained) + 1), gained)
            for target, gained in least.items()
        }

    def _shared(self, a: str, b: str) -> int:
        x, y = self._within[a], self._within[b]
        return len(x) if x == y else sum(map(eq, x, y))

    def _nest(self, inboxes: Collection[str]) -> set[tuple[str, str]]:
        """Fill in the loops around each node, and return the back edges.

        Loops can nest as deep as the graph is long, and a node is visited once for each loop around it. So what a
        loop's nodes have in common is built once for the loop, and whole sets are handled in single calls.
        """
        numbers = count()
        back_edges: set[tuple[str, str]] = set()
        # The whole graph and then each loop: its nodes but the heads, the heads, and its `_within` and `_ahead`.
        regions: list[tuple[set[str], set[str], tuple[int, ...], tuple[int, ...]]]
        regions = [(set(self._successors), set(), (), ())]
        while regions:
            body, outer_heads, within, ahead = regions.pop()
            loops = []
            entered: set[str] = set()
            for component, bits, targets in self._survey(self._successors, body, outer_heads):
                entered |= targets - component
                if targets.isdisjoint(component):
                    (node,) = component
                    self._within[node], self._ahead[node] = within, (*ahead, bits)
                else:
                    loops.append((component, bits))
            for loop, bits in loops:
                # An inbox counts as an entrance only where there is no other: a second head would move the
                # branch behind it a lap ahead of its siblings.
                heads = loop & entered or loop.intersection(inboxes)
                if len(heads) > 1:
                    self._tangled |= loop
                back_edges.update((a, head) for head in heads for a in self._predecessors[head] if a in loop)
                regions.append((loop - heads, heads, (*within, next(numbers)), (*ahead, bits)))
        return back_edges

    def _survey(
        self, edges: Successors, body: set[str], heads: Collection[str]
    ) -> Iterator[tuple[set[str], int, set[str]]]:
        """Each component of a region, with the bits of all that it leads to there, and its direct targets.

        Only edges that end in `body` count, so each head is a component by itself.
        """
        ahead: dict[str, int] = {}
        for component in chain(components(edges, body), ({head} for head in heads)):
            targets = body.intersection(chain.from_iterable(map(edges.__getitem__, component)))
            bits = sum(map(self._bit.__getitem__, targets))
            for target in targets - component:
                bits |= ahead[target]
            ahead.update(dict.fromkeys(component, bits))
            yield component, bits, targets


def _first_gain(laps: Laps) -> int:
    return next((level for level, lap in enumerate(laps) if lap), len(laps))
