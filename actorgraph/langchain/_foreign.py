"""LangGraph's public objects, recognised without importing it: a program that gives one has imported it already."""

import dataclasses
import sys
import traceback
import typing
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, Literal

import actorgraph as ag
from actorgraph._actors.outcomes import HandedBack, freeze_answer
from actorgraph._core.commands import Part
from actorgraph._errors import BadCall
from actorgraph._state.schema import Schema

_IN_A_TOOL = "In a tool, add the parameter `runtime: ToolRuntime` and read"
# These read LangGraph's own runtime. Each has its module, and what takes its place.
_EQUIVALENTS = {
    "interrupt": ("types", "ag.current_context().interrupt(name, payload), or .sync.interrupt in a `def`"),
    "get_stream_writer": ("config", "ag.current_context().sync.emit, or in a node a parameter named writer"),
    "get_store": ("config", f'a parameter named store, which gets deps["store"]. {_IN_A_TOOL} runtime.store'),
    "get_runtime": (
        "runtime",
        f'a parameter named runtime, whose context is deps["context"]. {_IN_A_TOOL} runtime.context',
    ),
}


def public(module: str, name: str) -> Any:
    """One of LangGraph's classes or functions, or None if the program has not imported its module."""
    return getattr(sys.modules.get(f"langgraph.{module}"), name, None)


def is_a(value: Any, module: str, name: str) -> bool:
    cls = public(module, name)
    return cls is not None and isinstance(value, cls)


def route_of(choice: Any) -> Any:
    """What a router returned, or a `goto`, with our `Send` in place of LangGraph's."""
    if isinstance(choice, list | tuple):
        return [route_of(each) for each in choice]
    return ag.Send(choice.node, choice.arg) if is_a(choice, "types", "Send") else choice


def answer_of(result: Any, state: Any, schema: Schema) -> Any:
    """What a node returned, as ours would. A list holds several updates and commands, which make one commit."""
    if isinstance(result, ag.Command) or result is None:
        return result
    updates, goto = [], list[Any]()
    for each in result if isinstance(result, list | tuple) else [result]:
        if is_a(each, "types", "Command"):
            _require_plain(each)
            route = route_of(each.goto)
            goto += route if isinstance(route, list) else [route] if route else []
            each = each.update
        updates += _updates_in(each)
    if len(updates) > 1:
        return ag.Command(
            update=HandedBack([part for each in updates for part in _checked(each, state, schema)]), goto=goto or None
        )
    return ag.Command(update=updates[0] if updates else None, goto=goto or None)


def _checked(update: Any, state: Any, schema: Schema) -> Sequence[Part]:
    """One update of several gets the checks and the copy that a lone one would."""
    return freeze_answer(update, state, schema, ag.current_context().node).updates


def _require_plain(command: Any) -> None:
    if command.graph is not None:
        raise BadCall(
            "A node returned Command(graph=...), but a node routes only in its own graph. Set a field instead, and let "
            "the subgraph's output= return ag.Command(goto=...) for it."
        )
    if command.resume is not None:
        raise BadCall("A node returned Command(resume=...). Answer with thread.resume({question.id: value}).")


def _updates_in(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, list | tuple):  # pairs of a field and a value
        return [update for name, value in given for update in _updates_in({name: value})]
    if dataclasses.is_dataclass(given) and not isinstance(given, type):
        given = {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
    elif hasattr(given, "model_fields_set"):
        given = {name: value for name, value in given if value is not None or name in given.model_fields_set}
    if not isinstance(given, Mapping) or not any(is_a(value, "types", "Overwrite") for value in given.values()):
        return [given]
    return [{k: ag.overwrite(v.value) if is_a(v, "types", "Overwrite") else v for k, v in given.items()}]


def destinations_in(annotation: Any) -> Iterator[str]:
    """The nodes that a return annotation such as `Command[Literal["a", "b"]] | dict` names."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is not None and origin is public("types", "Command"):
        yield from _literals(args[0])
    elif origin is not Literal:
        for arg in args:
            yield from destinations_in(arg)


def _literals(annotation: Any) -> Iterator[str]:
    for arg in typing.get_args(annotation):
        yield from [arg] if isinstance(arg, str) else _literals(arg)


def runtime_misuse(error: Exception) -> BadCall | None:
    """If the error came of calling for LangGraph's own runtime, one that names our equivalent."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for name, (module, equivalent) in _EQUIVALENTS.items():
        if (function := public(module, name)) is None:
            continue
        gave_none = name == "get_runtime" and _used_missing_runtime(error, frames, function)
        if gave_none or any(frame.f_code is function.__code__ for frame in frames):
            return BadCall(f"LangGraph's {name}() needs LangGraph's own runtime. Use {equivalent}.")
    return None


def _used_missing_runtime(error: Exception, frames: list[FrameType], get_runtime: Any) -> bool:
    """With no runtime, `get_runtime` returns None. So its caller is the one to fail, or a function that it calls."""
    if not isinstance(error, AttributeError) or error.obj is not None:
        return False
    return hasattr(public("runtime", "Runtime"), error.name or "") and any(
        name == "get_runtime" or frame.f_globals.get(name) is get_runtime
        for frame in frames
        for name in frame.f_code.co_names
    )
