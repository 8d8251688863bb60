"""From a node's declaration to what its actor runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from actorgraph._actors.actor import Actor
from actorgraph._actors.program import ActorFactory, Function, Node, Program, Subgraph
from actorgraph._actors.runner import program_of
from actorgraph._api.app import App
from actorgraph._api.callables import actor_fault, is_async, makes_actors, read_function
from actorgraph._state.options import takes
from actorgraph._state.schema import Field, Schema
from actorgraph._state.subgraphs import same_reducer


def build_node(name: str, fn: Any, options: Mapping[str, Any], schema: Schema, problems: list[str]) -> Node | None:
    """The node, from options that are each sound. None, with a problem noted, if its code is unusable."""
    found: list[str] = []
    body = _subgraph(program_of(fn), options, schema, found) if isinstance(fn, App) else _code(fn, options, found)
    on_error = options.get("on_error", "fail")
    if callable(on_error):
        if not takes(on_error, 2):
            found.append("has an on_error handler with the wrong signature. It must take (state, error).")
        on_error = Function(on_error, is_async(on_error), True)
    if body is not None:
        found += _clashing_options(body, options)
    problems += [f"Node {name!r} {problem}" for problem in found]
    if body is None:
        return None
    kept = ("retry", "timeout", "concurrency", "limiter", "abandon", "mailbox", "asks_first", "on_cancel")
    node = Node(name=name, body=body, on_error=on_error, **{key: options[key] for key in kept if key in options})
    if options.get("loop") != "asyncio":
        return node
    from actorgraph._api.asyncio_nodes import on_asyncio_loop  # Only such a program pays for importing asyncio.

    return on_asyncio_loop(node)


def pointless_loop(fn: Any, given: Mapping[str, Any]) -> bool:
    """Whether a subgraph was given a `loop`, which would apply only to handlers that it does not have."""
    has_handlers = callable(given.get("on_error")) or callable(given.get("on_cancel"))
    return isinstance(fn, App) and given.get("loop") == "asyncio" and not has_handlers


def _code(fn: Any, options: Mapping[str, Any], found: list[str]) -> Function | ActorFactory | None:
    if "input" in options or "output" in options:
        found.append("has input= or output=, which are for a subgraph. Remove them, or give a compiled App.")
    if makes_actors(fn):
        if (fault := actor_fault(fn)) is not None:
            found.append(f"is an unusable Actor: {fault}")
        return ActorFactory(fn)
    function = read_function(fn)
    if isinstance(fn, Actor):
        found.append("is an Actor instance, which runs would share. Give its class, or a factory.")
    elif hasattr(fn, "add_node"):
        found.append("is a Graph. Give what its compile() returns.")
    elif function is None:
        found.append(
            "has the wrong signature. Give a function of (state) or (state, ctx) that returns its update (to "
            "stream, use ctx.emit rather than yield), an Actor class, or a compiled App."
        )
    return function


def _clashing_options(body: Function | ActorFactory | Subgraph, options: Mapping[str, Any]) -> Iterator[str]:
    threaded = isinstance(body, Function) and not body.is_async
    if threaded and "timeout" in options and not options.get("abandon"):
        yield (
            "is a `def` function with a timeout, but a thread cannot be interrupted. Add abandon=True to leave it "
            "running in the background, or make it `async def`."
        )
    if isinstance(body, Subgraph) and "limiter" in options and _uses(body.program, options["limiter"]):
        yield "holds a limiter that its own nodes wait for, which can deadlock. Keep the limiter on the inner nodes."


def _uses(program: Program, limiter: object) -> bool:
    return any(
        node.limiter is limiter or (isinstance(node.body, Subgraph) and _uses(node.body.program, limiter))
        for node in program.nodes.values()
    )


def _subgraph(child: Program, options: Mapping[str, Any], parent: Schema, found: list[str]) -> Subgraph:
    converters = {key: read_function(options[key]) for key in ("input", "output") if key in options}
    for key, function in converters.items():
        if function is None or function.is_async:
            found.append(f"has an {key}= with the wrong signature. Give a quick `def` of (state) or (state, ctx).")
    declared = [schema.fields for schema in (parent, child.schema) if schema.fields is not None]
    shared = [name for name in declared[0] if all(name in fields for fields in declared)] if declared else None
    # Two schemaless states have one reducer each for all keys, so any name will do.
    clashing = [
        name
        for name in (["*"] if shared is None else shared)
        if not same_reducer(parent.field(name), child.schema.field(name))
    ]
    if "output" not in options:
        found += [
            f"shares {'every key' if shared is None else f'the field {name!r}'} with its parent, but their reducers "
            "differ "
            f"({_reducer(child.schema.field(name))} inside, {_reducer(parent.field(name))} outside). Give both the "
            "same reducer, rename one, or say what goes back with output=."
            for name in clashing
        ]
    return Subgraph(
        child,
        converters.get("input"),
        converters.get("output"),
        None if shared is None else frozenset(shared),
        frozenset(clashing),
    )


def _reducer(field: Field) -> str:
    if field.channel is not None:
        return f"the channel {field.channel.name}"
    name = str(getattr(field.reducer, "__name__", field.reducer))
    return f"{name} on {field.rules.shape.name} with live=True" if field.rules.live else name
