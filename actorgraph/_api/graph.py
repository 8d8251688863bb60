"""The builder."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, Unpack, overload

from actorgraph._actors import langgraph_names
from actorgraph._actors.events import S
from actorgraph._actors.middleware import Middleware
from actorgraph._actors.program import ActorFactory, Node, Program, Subgraph
from actorgraph._api.app import App, middleware_problems
from actorgraph._api.callables import Adapter, RouterAdapter, read_function
from actorgraph._api.nodes import build_node, pointless_loop
from actorgraph._api.options import Defaults, NodeOptions, is_names, sound_options
from actorgraph._errors import GraphError, suggest
from actorgraph._plan.check import make_plan
from actorgraph._plan.plan import END, START, Child, Isolation, Quorum, Router, Vertex
from actorgraph._state.compile import schema_for
from actorgraph._state.langgraph import UnsupportedChannel

OnConflict = Literal["error", "last"]
NodeCode = Callable[..., Any] | App[Any]


class Graph(Generic[S]):
    """Nodes and edges over one state. Nothing is checked until `compile`, which reports every problem at once.

    `schema` is an `@ag.state` class, a `TypedDict`, a pydantic model or a dataclass. Without one the state is a
    mapping, and `reducer` serves every key. `on_conflict="last"` lets the later of two racing writes win.
    `max_nesting` bounds the depth of values.

    With `isolation="branch"`, a turn sees only the work that it waited for, and updates apply in graph order, so the
    result is the same on every schedule. With `"shared"`, a turn reads the newest state. A graph that names neither
    is `"shared"`, or as a subgraph takes its parent's.
    """

    @overload
    def __init__(
        self,
        schema: type[S],
        *,
        isolation: Isolation | None = ...,
        on_conflict: OnConflict = ...,
        max_nesting: int | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: "Graph[Mapping[str, Any]]",
        schema: None = ...,
        *,
        isolation: Isolation | None = ...,
        reducer: Callable[[Any, Any], Any] | None = ...,
        on_conflict: OnConflict = ...,
        max_nesting: int | None = ...,
    ) -> None: ...
    def __init__(
        self,
        schema: Any = None,
        *,
        isolation: Isolation | None = None,
        reducer: Callable[[Any, Any], Any] | None = None,
        on_conflict: OnConflict = "error",
        max_nesting: int | None = None,
    ) -> None:
        if isolation not in (None, "shared", "branch"):
            raise GraphError(f"isolation must be 'branch' or 'shared', not {isolation!r}.")
        self._isolation = isolation
        self._unsupported: tuple[str, ...] = ()
        try:
            self._schema = schema_for(schema, reducer=reducer, on_conflict=on_conflict, max_nesting=max_nesting)
        except UnsupportedChannel as error:
            self._unsupported = error.problems
        self._nodes: dict[str, tuple[Any, Mapping[str, Any]]] = {}
        self._edges: dict[str, list[str]] = {}
        self._routers: dict[str, list[Router]] = {}
        self._problems: list[str] = []

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            langgraph_names.no_attribute(self, name, langgraph_names.GRAPH)

    def add_node(self, name: str, fn: NodeCode, **options: Unpack[NodeOptions]) -> Self:
        """Add a function of `(state)` or `(state, ctx)`, an `Actor` class or factory, or a compiled `App`."""
        if not isinstance(name, str) or name in ("", START, END):
            self._problems.append(f"{name!r} cannot name a node. Give a non-empty string other than START and END.")
        elif name in self._nodes:
            self._problems.append(f"The node {name!r} was added twice. Give each node its own name.")
        else:
            self._nodes[name] = (fn.fn, {**fn.options, **options}) if isinstance(fn, Adapter) else (fn, options)
        return self

    def add_edge(self, source: str | Sequence[str], target: str) -> Self:
        """Lead from `source`, or from each of several, to `target`. Arrivals join without being declared."""
        sources = [source] if isinstance(source, str) else source
        if is_names(sources) and sources and isinstance(target, str):
            for name in sources:
                self._edges.setdefault(name, []).append(target)
        else:
            self._problems.append(
                f"add_edge({source!r}, {target!r}) is unusable. Give a name or several, then one name."
            )
        return self

    def add_sequence(self, nodes: Iterable[tuple[str, NodeCode]]) -> Self:
        """Add nodes, with an edge from each to the next."""
        nodes = list(nodes)
        if not all(isinstance(node, (tuple, list)) and len(node) == 2 for node in nodes):
            self._problems.append("add_sequence takes (name, function) pairs. Give each function a name.")
            return self
        for name, fn in nodes:
            self.add_node(name, fn)
        for (source, _), (target, _) in pairwise(nodes):
            self.add_edge(source, target)
        return self

    def add_conditional_edges(
        self,
        source: str,
        router: Callable[..., Any],
        targets: Sequence[str] | Mapping[Any, str],
        otherwise: str | None = None,
    ) -> Self:
        """After each commit of `source`, go where `router(state)` or `router(state, value)` says.

        It returns a name (or a label, if `targets` maps labels to names), `END`, a `Send`, or a list of those. An
        empty list or None goes to `otherwise`, and without one is a `RoutingError`.
        """
        function = read_function(router, ("value",))
        if function is None or function.is_async:
            self._problems.append(f"The router after {source!r} must be a quick `def` of (state) or (state, value).")
        found = list(targets.values()) if isinstance(targets, Mapping) else targets
        if not (is_names(found) and isinstance(source, str) and isinstance(otherwise, str | None)):
            self._problems.append(
                f"The router after {source!r} has unusable targets. Give node names: one source, a list of targets "
                "or a {label: name} map, and at most one otherwise."
            )
            return self
        labels: dict[Hashable, str] = dict(targets) if isinstance(targets, Mapping) else {t: t for t in targets}
        takes_value = function is not None and function.takes_ctx
        fn = router.fn if isinstance(router, RouterAdapter) else router
        self._routers.setdefault(source, []).append(Router(fn, takes_value, labels, otherwise, fn is not router))
        return self

    @langgraph_names.explaining(langgraph_names.COMPILE)
    def compile(
        self,
        *,
        name: str = "graph",
        middleware: Iterable[Middleware] = (),
        defaults: Defaults | None = None,
        interrupt_before: Iterable[str] = (),
    ) -> App[S]:
        """Check the graph and return it as an immutable `App`. Raises one `GraphError` that lists every problem.

        `defaults` are options for every node. A run pauses before each turn of the nodes in `interrupt_before`.
        """
        if self._unsupported:
            raise GraphError(*self._unsupported, *self._problems)
        middleware, stops = _listed(middleware), _listed(interrupt_before)
        problems = [*self._problems, *middleware_problems(middleware), *self._unknown_names(stops)]
        if not isinstance(name, str) or not name:
            problems.append(f"{name!r} cannot name a graph. Give a non-empty string.")
        if not isinstance(defaults, Mapping | None):
            problems.append('defaults must be a mapping of node options, such as {"timeout": 30}.')
            defaults = None
        shared = sound_options("defaults", defaults or {}, problems, node=False)
        vertices, nodes = {START: self._vertex(START, {}, None)}, {}
        for node_name, (fn, given) in self._nodes.items():
            options = {**shared, **sound_options(f"Node {node_name!r}", given, problems, node=True)}
            options = {key: value for key, value in options.items() if value is not None}
            if pointless_loop(fn, given):
                problems.append(
                    f'Node {node_name!r} is a subgraph, whose nodes choose their own loop. Give them loop="asyncio", '
                    'or compile it with defaults={"loop": "asyncio"}.'
                )
            node = build_node(node_name, fn, {**options, "asks_first": node_name in stops}, self._schema, problems)
            vertices[node_name] = self._vertex(node_name, options, node)
            if node is not None:
                nodes[node_name] = node
        return App(Program(make_plan(name, vertices, problems, self._isolation), self._schema, nodes, middleware))

    def _vertex(self, name: str, options: Mapping[str, Any], node: Node | None) -> Vertex:
        body = node.body if node is not None and isinstance(node.body, Subgraph) else None
        join = options.get("join", "all")
        return Vertex(
            name,
            edges=tuple(dict.fromkeys(self._edges.get(name, ()))),
            routers=tuple(self._routers.get(name, ())),
            destinations=tuple(options.get("destinations", ())),
            join="first" if isinstance(join, Quorum) else join,
            quorum=join if isinstance(join, Quorum) else None,
            inbox=options.get("inbox", False),
            child=None if body is None else self._child(body),
            is_actor=node is not None and isinstance(node.body, ActorFactory),
        )

    def _child(self, body: Subgraph) -> Child:
        schema = body.program.schema
        return Child(
            body.program.plan, schema, body.input is not None, (self._schema.live & schema.live) - body.clashing
        )

    def _unknown_names(self, stops: Sequence[str]) -> Iterable[str]:
        for source in (*self._edges, *self._routers):
            if source == END:
                yield "An edge starts at END, which nothing follows. Start it at a node."
            elif source != START and source not in self._nodes:
                yield (
                    f"An edge starts at the unknown node {source!r}.{suggest(source, self._nodes)} "
                    "Add it with add_node, or correct the name."
                )
        for name in stops:
            if not isinstance(name, str) or name not in self._nodes:
                yield f"interrupt_before names the unknown node {name!r}.{suggest(name, self._nodes)} Correct the name."


def _listed(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
