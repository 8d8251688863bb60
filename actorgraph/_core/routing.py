"""Where a commit leads: edges, routers and `goto`, turned into routes."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from actorgraph._core.commands import Outcome, Send
from actorgraph._core.entries import Route
from actorgraph._errors import RoutingError, redacting, suggest
from actorgraph._plan.loops import Laps
from actorgraph._plan.plan import END, START, Plan, Router, Vertex
from actorgraph._values.display import show, show_type
from actorgraph._values.freeze import freeze

Targets = tuple[str | Send, ...]

RunFacts = tuple[Any, str | None]
"""A run's `deps` and its thread's id."""


def route(
    plan: Plan, node: str, laps: Laps, state: Any, outcome: Outcome, nesting: int, run: RunFacts
) -> tuple[list[Route], Any]:
    """The routes out of a turn that leaves `state`, and its value if that reaches `END`."""
    vertex = plan.vertices[node]
    if outcome.goto is not None:
        targets = _go_to(vertex, outcome.goto)
    else:
        targets = vertex.edges
        for router in vertex.routers:
            targets += _ask(router, node, state, outcome.value, run)
        if not targets:
            return [], outcome.value
    routes: list[Route] = []
    result = None
    for target in targets if len(targets) == 1 else _without_repeats(targets):
        if not isinstance(target, str):
            payload = freeze(target.payload, ("payload",), nesting)
            routes.append((target.node, plan.loops.follow(node, laps, target.node), False, payload))
        elif target == END:
            result = outcome.value
        else:
            merges = plan.vertices[target].join != "each"
            routes.append((target, plan.loops.follow(node, laps, target), merges, outcome.value))
    return routes, result


def require_node(plan: Plan, node: str) -> None:
    """Raise `RoutingError` unless an outside message can be sent to `node`."""
    if node == START or node not in plan.vertices:
        nodes = list(plan.vertices)[1:]
        raise RoutingError(f"There is no node {node!r} to send to.{suggest(node, nodes)} The nodes are {nodes}.")


def _without_repeats(targets: Targets) -> Iterable[str | Send]:
    """A node that is named twice gets one arrival. Every `Send` counts."""
    return {target if isinstance(target, str) else index: target for index, target in enumerate(targets)}.values()


def _go_to(vertex: Vertex, goto: Any) -> Targets:
    choices = goto if isinstance(goto, (list, tuple)) else [goto]
    if not choices:
        raise RoutingError(
            f"{vertex.name!r} returned an empty goto. Use goto=END to end this branch, or leave goto out to follow "
            "the node's edges.",
            node=vertex.name,
        )
    allowed: dict[Hashable, str] = {name: name for name in vertex.destinations}
    return tuple([_resolve(choice, allowed, vertex.name, "goto", "destinations") for choice in choices])


def _ask(router: Router, node: str, state: Any, value: Any, run: RunFacts) -> Targets:
    try:
        if router.takes_value:
            answer = router.fn(state, value)
        else:
            answer = router.fn(state, *run) if router.takes_run else router.fn(state)
    except Exception as error:
        raise RoutingError(f"The router after {node!r} raised {error!r}. Nothing was committed.", node=node) from error
    if type(answer) is str and answer in router.targets:
        return (router.targets[answer],)
    if (answer is None or isinstance(answer, (list, tuple))) and _labelled(answer, router.targets) is None:
        if answer:
            return tuple([_resolve(choice, router.targets, node, "router", "targets") for choice in answer])
        if router.otherwise is None:
            raise RoutingError(
                f"The router after {node!r} returned {answer!r}, so the work has nowhere to go. Pass otherwise= to "
                "add_conditional_edges, or return END.",
                node=node,
            )
        return (router.otherwise,)
    return (_resolve(answer, router.targets, node, "router", "targets"),)


def _labelled(label: Any, allowed: Mapping[Hashable, str]) -> str | None:
    try:
        return allowed.get(label)
    except TypeError:
        return None


def _resolve(choice: Any, allowed: Mapping[Hashable, str], node: str, chooser: str, listed: str) -> str | Send:
    sent = isinstance(choice, Send)
    label = choice.node if sent else choice
    target = _labelled(label, allowed)
    # Where a word is both a label and a name, a router means the label and a Send means the node.
    as_name = isinstance(label, str) and (target is None or (sent and target != label))
    if as_name and (label == END or label in allowed.values()):
        target = str.__str__(label)
    if target is None:
        chose, fault = f"The {chooser} of {node!r} chose", f"which is not among its {listed} {list(allowed)}."
        remedy = f"Return one of them, END, a Send or a list of those, or add it to {listed}."
        shown = show(label)
        hint = suggest(label if isinstance(label, str) else shown, allowed)
        error = RoutingError(f"{chose} {shown}, {fault}{hint} {remedy}", node=node)
        raise redacting(error, f"{chose} {show_type(label)}, {fault}{hint} {remedy}")
    if not sent:
        return target
    if target == END:
        raise RoutingError(f"The {chooser} of {node!r} made a Send to END. Return END itself.", node=node)
    return choice if target is label else Send(target, choice.payload)
