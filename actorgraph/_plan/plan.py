"""A checked graph as plain data."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Final, Literal

import attrs

from actorgraph._plan.loops import Loops
from actorgraph._state.schema import Schema

START: Final = "__start__"
END: Final = "__end__"

Isolation = Literal["shared", "branch"]
JoinMode = Literal["all", "each", "first"]


@attrs.frozen
class Quorum:
    """As `join="first"`, but for the first `n` arrivals.

    Once a racing turn has begun, the node also starts with what it has when no more can come, or `within` seconds after
    that beginning. So `ctx.inputs` may have fewer than `n` values, or none.
    """

    n: int
    within: float | None = None


@attrs.frozen
class Router:
    """Conditional edges. `targets` maps each label that `fn` may return to a node.

    After the state, `fn` may take the value of the turn, or else the `deps` and the thread id of the run.
    """

    fn: Callable[..., Any]
    takes_value: bool
    targets: Mapping[Hashable, str]
    otherwise: str | None
    takes_run: bool = False


@attrs.frozen
class Child:
    """The graph that a subgraph node runs. One that `has_input` starts from what its `input=` gives.

    `live` names the live fields that it has in common with its parent.
    """

    plan: "Plan"
    schema: Schema
    has_input: bool
    live: frozenset[str]


@attrs.frozen
class Vertex:
    """A node's place in the graph, or that of `START`. One with a `quorum` has `join="first"`."""

    name: str
    edges: tuple[str, ...] = ()
    routers: tuple[Router, ...] = ()
    destinations: tuple[str, ...] = ()
    join: JoinMode = "all"
    inbox: bool = False
    child: Child | None = None
    is_actor: bool = False
    quorum: Quorum | None = None

    def choices(self) -> list[str]:
        """The targets that a router or a `goto` may pick."""
        routed = [t for router in self.routers for t in (*router.targets.values(), router.otherwise) if t is not None]
        return [*routed, *self.destinations]

    def successors(self) -> list[str]:
        """Every node that a turn here may lead to directly."""
        return [target for target in dict.fromkeys((*self.edges, *self.choices())) if target != END]


@attrs.frozen(eq=False)
class Plan:
    """A graph that passed its checks.

    `vertices` holds `START` and then the nodes in the order they were added, which `rank` numbers. `racers`
    gives, for each `join="first"` node, the nodes whose work it may cancel, and `racing` all of those. Of them, the
    `contenders` are on the competing branches, and not ahead of the point where those part. `opens` gives the quorums
    in which a node contends. `isolation` is None if the graph names none.
    """

    name: str
    vertices: Mapping[str, Vertex]
    rank: Mapping[str, int]
    loops: Loops
    racers: Mapping[str, frozenset[str]]
    contenders: Mapping[str, frozenset[str]]
    opens: Mapping[str, tuple[str, ...]]
    isolation: Isolation | None
    racing: frozenset[str] = attrs.field(init=False)

    @racing.default
    def _all_racers(self) -> frozenset[str]:
        return frozenset().union(*self.racers.values())
