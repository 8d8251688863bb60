"""Compile a state class or a TypedDict into a `Schema`. Each is compiled at its first use, and kept on the class."""

import functools
import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, TypeVar

import attrs

from actorgraph._errors import GraphError
from actorgraph._state.options import FieldOptions, StateOptions, check_nesting, check_on_conflict, takes
from actorgraph._state.reducers import Reducer, ReducerFunction, append_last, merge, replace, resolve_reducer, upsert
from actorgraph._state.schema import Field, Schema
from actorgraph._state.steps import FieldRules
from actorgraph._types.compile import shape_of, spell
from actorgraph._types.containers import empty, options_for
from actorgraph._types.hints import (
    Unresolved,
    hints_of,
    inner_extras,
    is_annotation,
    is_typed_dict,
    local_names,
    unwrap,
)
from actorgraph._types.shapes import ANY, Shape
from actorgraph._values.display import show
from actorgraph._values.freeze import MAX_NESTING
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import ABSENT

S = TypeVar("S")


@attrs.define(eq=False)
class Declaration:
    """What is known of a state class or a TypedDict, and the schemas compiled from it."""

    cls: type
    state_type: Any = None
    options: StateOptions = attrs.field(factory=StateOptions)
    specs: Mapping[str, FieldOptions] = attrs.field(factory=dict)
    # The function that defines the class may yet define what it refers to.
    frames: tuple[types.FrameType, ...] = ()
    _resolved: tuple[dict[str, Any], dict[str, Any]] | None = None
    _schemas: dict[tuple[bool, int], Schema] = attrs.field(factory=dict)

    def schema(self, on_conflict: str | None = None, limit: int | None = None, outer: tuple[type, ...] = ()) -> Schema:
        """The schema under a graph's settings. `outer` has the enclosing classes, if this one is a channel."""
        key = (on_conflict == "last", limit or self.options.max_nesting)
        if key not in self._schemas:
            if self.cls in outer:
                raise GraphError(f"{self.cls.__name__} is a channel of itself. Make it an optional field instead.")
            hints, names = self._resolved or self._resolve()

            def channel(cls: type) -> Schema:
                inner = _declaration(cls)
                return inner.schema(on_conflict, limit or max(key[1], inner.options.max_nesting), (*outer, self.cls))

            fields = _Compiler(self.cls, names, on_conflict, key[1], channel).fields(hints, self.specs)
            options = attrs.evolve(self.options, max_nesting=key[1])
            self._schemas[key] = Schema(options, fields, self.cls, self.state_type, names)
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
        names = {name: value for name, value in names.items() if is_annotation(value)}
        return {name: hints.get(name, Any) for name in self.specs}, names


@attrs.frozen
class _Compiler:
    """Compiles the fields of one class under a graph's settings. `channel` gives the schema of a channel's class."""

    cls: type
    names: Mapping[str, Any]
    on_conflict: str | None
    limit: int
    channel: Callable[[Any], Schema]

    def fields(self, hints: Mapping[str, Any], specs: Mapping[str, FieldOptions]) -> dict[str, Field]:
        """Raises one `GraphError` for all the fields that are declared wrongly."""
        fields, problems = {}, []
        for name, hint in hints.items():
            try:
                fields[name] = self._field(name, hint, specs.get(name, FieldOptions()))
            except Unresolved:
                raise
            except GraphError as error:
                problems += [f"{self.cls.__name__}.{name}: {problem}" for problem in error.problems]
        if problems:
            raise GraphError(*problems)
        return fields

    def _field(self, name: str, hint: Any, spec: FieldOptions) -> Field:
        declared, extras, _ = unwrap(hint)
        spec = _with_extras(spec, [*inner_extras(declared), *extras])
        if spec.channel and not (is_typed_dict(declared) or hasattr(declared, "__ag_state__")):
            problem = f"A channel must be a state class or a TypedDict, not {spell(declared)}."
            raise GraphError(f"{problem} Add @ag.state to it.")
        channel = self.channel(declared) if spec.channel else None
        shape = ANY if channel else shape_of(declared, self.cls, self.names)
        if not spec.opaque:
            _check_freezable(shape)
        reducer = resolve_reducer(spec.reducer, shape)
        has_default = spec.default is not ABSENT or spec.factory is not None
        if is_typed_dict(self.cls) and not (isinstance(reducer, Reducer) or has_default or shape is ANY):
            spec = attrs.evolve(spec, default=empty(shape, ("list", "map", "set")))
        if channel is not None and channel.live:
            raise GraphError(f"Its channel has the live field {min(channel.live)!r}. Move that out of the channel.")
        races = not spec.live and (spec.on_conflict or self.on_conflict) != "last"
        rules = FieldRules(shape, spec.opaque, self.limit, races, spec.live)
        return Field(self.cls, name, declared, attrs.evolve(spec, reducer=reducer), rules, channel)


def _check_freezable(shape: Shape) -> None:
    """Freezing makes a read-only dict of these, which would then never fit its own annotation."""
    for option in shape.options:
        if option.cls in (Counter, OrderedDict, defaultdict) and not options_for(shape, "map"):
            raise GraphError(
                f"A state holds a {option.name} as a read-only dict. Declare it as a dict or a Mapping, which keep "
                "their order, or with ag.field(opaque=True)."
            )


def _with_extras(spec: FieldOptions, extras: list[Any]) -> FieldOptions:
    """Take in the reducer or the `field(...)` of an `Annotated`. Other libraries' extras are left to them."""
    for extra in extras:
        if isinstance(extra, FieldOptions):
            if attrs.astuple(spec, recurse=False)[2:] != attrs.astuple(FieldOptions(), recurse=False)[2:]:
                raise GraphError("Its options are given twice. Put them all in one ag.field(...).")
            given = spec.default is not ABSENT or spec.factory is not None
            spec = attrs.evolve(extra, default=spec.default, factory=spec.factory) if given else extra
        elif _is_reducer(extra):
            if spec.reducer is not None:
                raise GraphError("It has two reducers. Keep one.")
            spec = attrs.evolve(spec, reducer=extra)
        elif callable(extra) and not isinstance(extra, type) and takes(extra, 3):
            raise GraphError(f"{extra!r} is not a reducer. Give a validator as ag.field(validator=...).")
    return spec


def _is_reducer(extra: Any) -> bool:
    if extra in (upsert, append_last) or isinstance(extra, types.FunctionType):
        return True
    return callable(extra) and not isinstance(extra, type) and takes(extra, 2)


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
    reducer = replace if reducer is merge else resolve_reducer(reducer, ANY)
    any_key = Field(None, "", Any, FieldOptions(reducer=reducer), FieldRules(limit=limit, races=races), None)
    return Schema(StateOptions(max_nesting=limit), any_key)


def schema_of_class(cls: Any) -> Schema | None:
    """The schema whose states have this class, if there is one."""
    declaration = cls.declaration if issubclass(cls, MappingState) else getattr(cls, "__ag_state__", None)
    return None if declaration is None else declaration.schema()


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
