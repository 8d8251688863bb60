"""Compile a declared state into a `Schema`. Each is compiled at its first use, and kept on the class."""

import functools
import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, TypeVar, get_args, get_origin

import attrs

from actorgraph._errors import GraphError
from actorgraph._state.langgraph import UnsupportedChannel, without_channel
from actorgraph._state.messages import langchain
from actorgraph._state.model_schema import ModelSchema
from actorgraph._state.models import Model, is_state_model, read_model
from actorgraph._state.options import FieldOptions, StateOptions, check_nesting, check_on_conflict, takes
from actorgraph._state.reducers import Reducer, ReducerFunction, append_last, merge, replace, resolve_reducer, upsert
from actorgraph._state.schema import Field, Schema
from actorgraph._state.steps import FieldRules
from actorgraph._types.compile import shape_of, spell
from actorgraph._types.containers import empty, options_for
from actorgraph._types.hints import (
    Unresolved,
    bound_hints,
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
from actorgraph._values.langgraph import is_add_messages
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import ABSENT

S = TypeVar("S")


@attrs.define(eq=False)
class Declaration:
    """What is known of a declared state, and the schemas compiled from it. `arguments` are a generic class's."""

    cls: type
    state_type: Any = None
    options: StateOptions = attrs.field(factory=StateOptions)
    specs: Mapping[str, FieldOptions] = attrs.field(factory=dict)
    # The function that defines the class may yet define what it refers to.
    frames: tuple[types.FrameType, ...] = ()
    arguments: tuple[Any, ...] = ()
    _model: Model | None = None
    _resolved: tuple[dict[str, Any], dict[str, Any]] | None = None
    _schemas: dict[tuple[bool, int], Schema] = attrs.field(factory=dict)

    @property
    def declared(self) -> Any:
        """The class, with its type arguments."""
        return self.cls[self.arguments] if self.arguments else self.cls  # type: ignore[index]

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
            if self._model is None:
                self._schemas[key] = Schema(options, fields, self.cls, self.state_type, names)
            else:
                self._schemas[key] = ModelSchema(options, fields, self._model, names)
            self._resolved, self.frames = (hints, names), ()
        return self._schemas[key]

    def _resolve(self) -> tuple[dict[str, Any], dict[str, Any]]:
        names = local_names(self.cls, self.frames)
        if is_typed_dict(self.cls):
            return bound_hints(self.declared, hints_of(self.cls, names)), names
        if self.state_type is None:
            self._model = model = read_model(self.cls, names)
            self.specs, names = model.specs, {name: value for name, value in names.items() if is_annotation(value)}
            return model.hints if model.layout.is_model else bound_hints(self.declared, model.hints), names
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
        fields, problems, kinds = {}, [], set()
        for name, hint in hints.items():
            try:
                fields[name] = self._field(name, hint, specs.get(name, FieldOptions()))
            except Unresolved:
                raise
            except GraphError as error:
                problems += [f"{self.cls.__name__}.{name}: {problem}" for problem in error.problems]
                kinds.add(type(error))
        if problems:
            raise (UnsupportedChannel if kinds == {UnsupportedChannel} else GraphError)(*problems)
        return fields

    def _field(self, name: str, hint: Any, spec: FieldOptions) -> Field:
        declared, extras, _ = unwrap(hint)
        spec = _with_extras(spec, [*inner_extras(declared), *extras])
        if spec.channel and not (is_typed_dict(get_origin(declared) or declared) or hasattr(declared, "__ag_state__")):
            problem = f"A channel must be a state class or a TypedDict, not {spell(declared)}."
            raise GraphError(f"{problem} Add @ag.state to it.")
        channel = self.channel(declared) if spec.channel else None
        shape = ANY if channel else shape_of(declared, self.cls, self.names)
        if is_add_messages(spec.reducer):
            shape = _messages_shape(shape)
        if not spec.opaque:
            _check_freezable(shape)
        reducer = resolve_reducer(spec.reducer, shape)
        has_default = spec.default is not ABSENT or spec.factory is not None
        if not hasattr(self.cls, "__ag_state__") and not (isinstance(reducer, Reducer) or has_default or shape is ANY):
            spec = attrs.evolve(spec, default=empty(shape, ("list", "map", "set")))
        if channel is not None and channel.live:
            raise GraphError(f"Its channel has the live field {min(channel.live)!r}. Move that out of the channel.")
        races = not spec.live and (spec.on_conflict or self.on_conflict) != "last"
        rules = FieldRules(shape, spec.opaque, self.limit, races, spec.live)
        return Field(self.cls, name, declared, attrs.evolve(spec, reducer=reducer), rules, channel)


def _messages_shape(declared: Shape) -> Shape:
    """Always a list of messages, as on LangGraph, since parts of LangChain take no other sequence."""
    if not options_for(declared, "list"):
        raise GraphError(f"add_messages needs a list or a Sequence, not {declared.name}. Use list[AnyMessage].")
    messages: Any = list[langchain().BaseMessage]  # type: ignore[misc]
    return shape_of(messages | None if declared is not ANY and declared.test(None) else messages)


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
    for extra in map(without_channel, extras):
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
        return _unpickle, (self.declaration.declared, dict(self))


def _unpickle(cls: type, values: dict[str, Any]) -> Any:
    return _declaration(cls).state_type(values)


def _declaration(declared: Any) -> Declaration:
    cls: Any = get_origin(declared) or declared
    if isinstance(declared, type) and "__ag_state__" in vars(cls):
        found: Declaration = vars(cls)["__ag_state__"]
        return found
    if not (is_typed_dict(cls) or is_state_model(cls)):
        if isinstance(declared, type) and cls is not dict:
            raise GraphError(
                f"{cls.__name__} is not a state schema. Decorate it with @ag.state, or make it a TypedDict, a "
                "pydantic model or a dataclass."
            )
        raise GraphError(
            f"{show(declared)} is not a state schema. Give an @ag.state class, a TypedDict, a pydantic model, a "
            "dataclass, or no schema."
        )
    # Kept on the class, so that they live as long as that does. Type arguments need not be hashable.
    if "__ag_declarations__" not in vars(cls):
        cls.__ag_declarations__ = []
    known: list[Declaration] = cls.__ag_declarations__
    for found in known:
        if found.arguments == get_args(declared):
            return found
    found = Declaration(cls, None, getattr(cls, "__ag_options__", StateOptions()), arguments=get_args(declared))
    if is_typed_dict(cls):
        found.state_type = type(spell(declared), (MappingState,), {"__slots__": (), "declaration": found})
    known.append(found)
    return found


def schema_for(
    cls: Any, *, reducer: ReducerFunction | None = None, on_conflict: str | None = None, max_nesting: int | None = None
) -> Schema:
    """The schema of a declared state, or for None of a schemaless state. Raises `GraphError`."""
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
    if isinstance(state, type) or not (hasattr(state, "__ag_state__") or is_state_model(state.__class__)):
        raise GraphError(
            f"{show(state)} is not a state. Give an instance of an @ag.state class, a pydantic model or a dataclass, "
            "or a mapping."
        )
    return schema_for(state.__class__, reducer=reducer)


def apply(state: S, update: Mapping[str, Any] | None, reducer: ReducerFunction | None = None) -> S:
    """Return the state after `update`, leaving `state` as it was.

    `reducer` serves every key of a state with no schema. Raises `ValidationError` if any part is refused.
    """
    schema = schema_of(state, reducer)
    result: S = schema.apply(schema.initial(state), update).state
    return result
