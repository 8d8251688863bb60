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


def components(successors: Successors) -> Iterator[set[str]]:
    """The strongly connected components, each before those that it leads to (Kosaraju's two passes)."""
    predecessors = reverse(successors)
    taken: set[str] = set()
    for node in reversed(_postorder(successors)):
        if component := reachable(predecessors, [node], taken):
            taken |= component
            yield component


def _postorder(successors: Successors) -> list[str]:
    order: list[str] = []
    seen: set[str] = set()
    stack = [(node, False) for node in successors]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((target, False) for target in successors[node])
    return order
