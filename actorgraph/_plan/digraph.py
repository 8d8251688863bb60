"""Walks over a directed graph. None recurses, so a graph may be of any length."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

Successors = Mapping[str, Sequence[str]]


def reverse(successors: Successors) -> dict[str, list[str]]:
    """The same graph with every edge turned round."""
    predecessors: dict[str, list[str]] = {node: [] for node in successors}
    for node, targets in successors.items():
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def reachable(successors: Successors, starts: Iterable[str], avoiding: Collection[str] = ()) -> set[str]:
    """The nodes on paths from `starts`, themselves included, that keep clear of `avoiding`."""
    found: set[str] = set()
    stack = list(starts)
    while stack:
        node = stack.pop()
        if node not in found and node not in avoiding:
            found.add(node)
            stack.extend(successors[node])
    return found


def components(successors: Successors, nodes: Collection[str]) -> Iterator[set[str]]:
    """The strongly connected components among `nodes`, each after those that it leads to (Gabow's single pass)."""
    unseen = set(nodes)
    # The visited nodes that have no component yet, with their positions; and the positions where one may begin.
    pending: list[str] = []
    positions: dict[str, int] = {}
    starts: list[int] = []
    # The path of the search: the position of each node, and its targets yet to try. The root leads to every node.
    path = [(-1, iter(nodes))]
    while path:
        position, targets = path[-1]
        for target in targets:
            if target in unseen:
                unseen.remove(target)
                positions[target] = position = len(pending)
                pending.append(target)
                starts.append(position)
                path.append((position, iter(successors[target])))
                break
            if target in positions:
                while starts[-1] > positions[target]:
                    starts.pop()
        else:
            path.pop()
            if starts and starts[-1] == position:
                starts.pop()
                component = set(pending[position:])
                del pending[position:]
                for node in component:
                    del positions[node]
                yield component
