"""Find the schema of a class, or of a state. Each is compiled at its first use, and kept on the class."""

import functools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, TypeVar

import attrs

from actorgraph._errors import GraphError
from actorgraph._state.compiling import Source, compile_fields
from actorgraph._state.fields import Field, Spec, check_on_conflict
from actorgraph._state.reducers import ReducerFunction, meaning, merge, replace
from actorgraph._state.schema import Schema
from actorgraph._state.sites import Site
from actorgraph._types.hints import hints_of, is_typed_dict, local_names
from actorgraph._types.shapes import ANY
from actorgraph._values.display import show
from actorgraph._values.freeze import MAX_NESTING
from actorgraph._values.readonly import FrozenDict

S = TypeVar("S")


@attrs.define(eq=False)
class Declaration:
    """What is known of a state class or a TypedDict, and the schemas compiled from it."""

    cls: type
    specs: Mapping[str, Spec] = attrs.field(factory=dict)
    checks: tuple[Callable[[Any], object], ...] = ()
    version: int = 1
    migrations: Mapping[int, Any] = attrs.field(factory=dict)
    max_nesting: int = MAX_NESTING
    # The function that defines the class may yet define what it refers to.
    frames: tuple[types.FrameType, ...] = ()
    state_type: Any = None
    _resolved: tuple[dict[str, Any], dict[str, Any]] | None = None
    _schemas: dict[tuple[bool, int], Schema] = attrs.field(factory=dict)

    def schema(self, on_conflict: str | None = None, limit: int | None = None, outer: tuple[type, ...] = ()) -> Schema:
        """The schema under a graph's settings. `outer` has the classes that are compiling it as their channel."""
        key = (on_conflict == "last", limit or self.max_nesting)
        if key not in self._schemas:
            if self.cls in outer:
                raise GraphError(f"{self.cls.__name__} is a channel of itself. Make it an optional field instead.")
            hints, names = self._resolved or self._resolve()

            def channel(cls: type) -> Schema:
                inner = _declaration(cls)
                return inner.schema(on_conflict, limit or max(key[1], inner.max_nesting), (*outer, self.cls))

            fields = compile_fields(Source(self.cls, names, on_conflict, key[1], channel), hints, self.specs)
            self._schemas[key] = Schema(self, fields, None, key[1])
            self._resolved, self.frames = (hints, names), ()
        return self._schemas[key]

    def _resolve(self) -> tuple[dict[str, Any], dict[str, Any]]:
        names = local_names(self.cls, self.frames)
        if is_typed_dict(self.cls):
            return hints_of(self.cls, names), names
        for base in reversed(self.cls.__mro__[1:]):
            if (inherited := vars(base).get("__ag_state__")) is not None and inherited._resolved:
                names = {**inherited._resolved[1], **names}
        hints = hints_of(self.cls, names, only=self.specs)
        # A function's other variables must not live as long as the class does.
        return {name: hints.get(name, Any) for name in self.specs}, {k: v for k, v in names.items() if _is_type(v)}


def _is_type(value: object) -> bool:
    return isinstance(value, type) or type(value).__module__ in ("typing", "typing_extensions", "types")


class MappingState(FrozenDict[str, Any]):
    """The state of a TypedDict schema. Each TypedDict has its own subclass, by which a state knows its reducers."""

    __slots__ = ()
    declaration: ClassVar[Declaration]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.declaration.cls, dict(self))


def _unpickle(cls: type, values: dict[str, Any]) -> Any:
    return _declaration(cls).state_type(values)


def _declaration(cls: Any) -> Declaration:
    if is_typed_dict(cls):
        # Kept on the class, so that it lives as long as that does. A TypedDict inherits no attributes.
        if "__ag_mapping__" not in vars(cls):
            made = Declaration(cls)
            made.state_type = type(cls.__name__, (MappingState,), {"__slots__": (), "declaration": made})
            cls.__ag_mapping__ = made
        found: Declaration = cls.__ag_mapping__
    elif isinstance(cls, type) and "__ag_state__" in vars(cls):
        found = vars(cls)["__ag_state__"]
    elif isinstance(cls, type) and cls is not dict:
        raise GraphError(f"{cls.__name__} is not a state schema. Decorate it with @ag.state, or make it a TypedDict.")
    else:
        raise GraphError(f"{show(cls)} is not a state schema. Give an @ag.state class, a TypedDict, or no schema.")
    return found


def check_nesting(limit: object) -> None:
    if type(limit) is not int or limit < 1:
        raise GraphError(f"max_nesting must be a whole number, at least 1, not {limit!r}.")


def schema_for(
    cls: Any, *, reducer: ReducerFunction | None = None, on_conflict: str | None = None, max_nesting: int | None = None
) -> Schema:
    """The schema of a state class, of a TypedDict, or for None of a schemaless state. Raises `GraphError`."""
    check_on_conflict(on_conflict)
    if max_nesting is not None:
        check_nesting(max_nesting)
    if cls is None:
        make = _schemaless if isinstance(reducer, Hashable) else _schemaless.__wrapped__
        return make(reducer, on_conflict != "last", max_nesting or MAX_NESTING)
    declaration = _declaration(cls)
    if reducer is not None:
        raise GraphError(f"reducer= is for a state with no schema. Give the fields of {cls.__name__} their own.")
    return declaration.schema(on_conflict, max_nesting)


@functools.lru_cache(maxsize=32)
def _schemaless(reducer: Any, races: bool, limit: int) -> Schema:
    # To merge the whole state as one map is to replace each of its keys.
    reducer = replace if reducer is merge else meaning(reducer, ANY)
    any_key = Field("", Any, reducer, Spec(), Site(limit=limit, races=races), None)
    return Schema(None, None, any_key, limit)


def schema_of(state: Any, reducer: ReducerFunction | None = None) -> Schema:
    """The schema that a state came from. A plain mapping has none. Raises `GraphError` for anything else."""
    if isinstance(state, MappingState) and reducer is None:
        return state.declaration.schema()
    if isinstance(state, Mapping):
        return schema_for(None, reducer=reducer)
    if isinstance(state, type) or not hasattr(state, "__ag_state__"):
        raise GraphError(f"{show(state)} is not a state. Give an instance of an @ag.state class, or a mapping.")
    return schema_for(type(state), reducer=reducer)


def apply(state: S, update: Mapping[str, Any] | None, reducer: ReducerFunction | None = None) -> S:
    """Return the state after `update`, leaving `state` as it was.

    `reducer` serves every key of a state with no schema. Raises `ValidationError` if any part is refused.
    """
    schema = schema_of(state, reducer)
    result: S = schema.apply(schema.initial(state), update).state
    return result
