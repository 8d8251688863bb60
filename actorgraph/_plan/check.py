"""The checks that turn vertices into a plan."""

from collections.abc import Iterable, Iterator, Mapping

from actorgraph._errors import GraphError, suggest
from actorgraph._plan.digraph import Successors, reachable, reverse
from actorgraph._plan.loops import Loops
from actorgraph._plan.plan import END, START, Isolation, Plan, Vertex


def make_plan(name: str, vertices: Mapping[str, Vertex], problems: Iterable[str], isolation: Isolation | None) -> Plan:
    """Build the plan, or raise one `GraphError` with the given problems and those of the topology."""
    successors = {
        node: [target for target in vertex.successors() if target in vertices and target != START]
        for node, vertex in vertices.items()
    }
    inboxes = [node for node, vertex in vertices.items() if vertex.inbox]
    entries = [START, *inboxes]
    firsts = [node for node, vertex in vertices.items() if vertex.join == "first"]
    found = [*problems, *_unknown_targets(vertices), *_unreachable(vertices, successors, entries)]
    contenders = {node: _contenders(node, vertices, successors, entries) for node in firsts}
    for node in firsts:
        found += _stray_racers(node, contenders[node], vertices, successors)
    if found:
        raise GraphError(*dict.fromkeys(found))
    opens: dict[str, tuple[str, ...]] = {}
    for join in (join for join in firsts if vertices[join].quorum is not None):
        for node in contenders[join] or [node for node in successors if join in successors[node] and node != join]:
            opens[node] = (*opens.get(node, ()), join)
    return Plan(
        name=name,
        vertices=vertices,
        rank={node: index for index, node in enumerate(vertices)},
        loops=Loops(successors, inboxes),
        racers={node: _cancellable(node, successors) for node in firsts},
        contenders=contenders,
        opens=opens,
        isolation=isolation,
    )


def _unknown_targets(vertices: Mapping[str, Vertex]) -> Iterator[str]:
    for node, vertex in vertices.items():
        for target in vertex.successors():
            if target == START:
                yield f"{node!r} leads to START, which only begins a run. Lead to the first node instead."
            elif target not in vertices:
                yield (
                    f"{node!r} leads to the unknown node {target!r}.{suggest(target, vertices)} "
                    "Add it with add_node, or correct the name."
                )


def _unreachable(vertices: Mapping[str, Vertex], successors: Successors, entries: list[str]) -> Iterator[str]:
    if entries == [START] and not (vertices[START].edges or vertices[START].routers):
        yield "The graph has no entry. Add an edge from START, or give a node that is fed from outside inbox=True."
        return
    reached = reachable(successors, entries)
    for node in vertices:
        if node not in reached and node != END:
            yield (
                f"{node!r} is unreachable from START. Add an edge to it, list it among a router's targets or a "
                "node's destinations, or give it inbox=True if it is fed only from outside."
            )


def _contenders(
    join: str, vertices: Mapping[str, Vertex], successors: Successors, entries: list[str]
) -> frozenset[str]:
    """The nodes between a race's join and the last node that every way to it passes."""
    predecessors = reverse(successors)
    upstream = reachable(predecessors, predecessors[join], {join, START})
    gates = {node for node in upstream if join not in reachable(successors, entries, {node})}
    racing = reachable(predecessors, predecessors[join], {join, START, *gates})
    return frozenset(racing or _fanned_out(join, vertices, predecessors))


def _stray_racers(
    join: str, racing: frozenset[str], vertices: Mapping[str, Vertex], successors: Successors
) -> Iterator[str]:
    """Cancelling a branch that also leads elsewhere would drop that other work without a word."""
    kind = 'join="first"' if vertices[join].quorum is None else "a quorum"
    for node in vertices:
        for target in successors[node] if node in racing else ():
            if target != join and target not in racing:
                yield (
                    f"{join!r} has {kind}, which cancels {node!r} when another branch wins, but {node!r} "
                    f"also leads to {target!r}. Move that edge after {join!r}, or use the default join."
                )


def _fanned_out(join: str, vertices: Mapping[str, Vertex], predecessors: Successors) -> set[str]:
    """A join with one predecessor races copies of one branch: the chain back to the nearest `Send` target."""
    chain: set[str] = set()
    node = join
    while len(predecessors[node]) == 1 and predecessors[node][0] not in chain:
        node = predecessors[node][0]
        chain.add(node)
        if any(node in vertices[source].choices() for source in predecessors[node]):
            return chain
    return set()


def _cancellable(join: str, successors: Successors) -> frozenset[str]:
    """The nodes from which every path to another node passes through `join`."""
    predecessors = reverse(successors)
    upstream = reachable(predecessors, predecessors[join], {join})
    elsewhere = successors.keys() - upstream - {join}
    return frozenset(upstream - reachable(predecessors, elsewhere, {join}))
