"""A compiled schema and its fields. It makes the first state from input, and each later one from an update.

To follow an update, start at `Schema.step`. It hands each value to its field's step, which freezes the value, checks
its type, reduces it, and records the change as edits. A *channel* is a field that has a schema of its own.
"""

import inspect
import operator
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actorgraph._errors import GraphError, ValidationError, show_path
from actorgraph._state import messages
from actorgraph._state.merge import conform_maps
from actorgraph._state.options import FieldOptions, StateOptions, takes
from actorgraph._state.reducers import Reducer, add, deep_merge, gather, is_messages, replace, step_for, structure_value
from actorgraph._state.steps import Applied, FieldRules, Step
from actorgraph._state.upsert import Index
from actorgraph._state.validators import attribute_for, run_check, run_validator
from actorgraph._types.containers import LISTS, conform, empty, fit, options_for
from actorgraph._types.hints import is_typed_dict
from actorgraph._types.json_schema import Json, JsonSchemaWriter, json_object
from actorgraph._types.shapes import ANY, Shape, misplaced, missing_names, refusal, too_deep, unknown_name
from actorgraph._types.structure import build
from actorgraph._values.display import name_of
from actorgraph._values.json_view import to_json
from actorgraph._values.maps import PMap
from actorgraph._values.patch import drop, put
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.scalars import scalar_of
from actorgraph._values.updates import ABSENT, DELETE, Marker, Overwrite, Sentinel, Update

_new = object.__new__
_UPDATES = frozenset({FrozenDict, dict, Update})
_MARKS = frozenset({Overwrite, Sentinel})


class Field:
    """A compiled field. In a schemaless state one of these serves every key."""

    def __init__(
        self, owner: type | None, name: str, type: Any, spec: FieldOptions, rules: FieldRules, channel: "Schema | None"
    ) -> None:
        self.name, self.type, self.channel = name, type, channel
        self.reducer = reducer = spec.reducer
        self.rules, self.opaque, self.validators = rules, rules.opaque, spec.validators
        self.is_input, self.is_output = spec.input, spec.output
        self._check_reducer()
        self.messages = messages.MessageList(rules, reducer.argument) if is_messages(reducer) else None
        self.step: Step = channel.step if channel else step_for(reducer, rules)
        # The classes of value that `Schema.step` may write itself, with nothing to freeze, check or reduce.
        self.direct = rules.shape.scalars if reducer is replace and channel is None else frozenset()
        self._factory = spec.factory
        # The default, unless it has to be made each time.
        self.constant = ABSENT if spec.factory else self._constant_default(spec.default)
        self.required = owner is not None and not is_typed_dict(owner) and not self.has_default
        self._attribute = attribute_for(owner, name, type) if spec.validators else None

    @property
    def has_default(self) -> bool:
        return self._factory is not None or self.constant is not ABSENT

    def default(self, path: Path) -> Any:
        """The starting value, or ABSENT."""
        if self._factory is None:
            return self.constant
        try:
            value = self._factory()
        except ValidationError:
            raise
        except Exception as error:
            raise refusal(path, None, f"its factory {name_of(self._factory)} raised {error!r}.") from error
        return self._prepare_default(value, path)

    def _prepare_default(self, value: Any, path: Path) -> Any:
        if self.messages is not None:  # A default may be made again in another view, and must get the same ids.
            value = self.messages.with_ids(value, messages.ids_from(f"default {path}"), path)
        return self.prepare(value, path)

    def prepare(self, value: Any, path: Path, *, from_json: bool = False) -> Any:
        """Make a whole value of this field, with no reducer: frozen, checked and in the right container."""
        rules, shape = self.rules, self.rules.shape
        if self.channel is not None:
            return value if type(value) is self.channel.state_type else self.channel.build(value, path)
        if self.messages is not None:
            return self.messages.whole(value, path)
        if type(value) in shape.scalars:
            return value
        value = rules.admit(value, path)
        if from_json and not shape.test(value):
            value = rules.admit(build(value, shape, path), path)
        elif not from_json and self.reducer is replace:
            value = fit(value, shape, path)
        elif not from_json:
            value = shape.check(self._conform(value, path), path)
        return value if self.reducer is replace else self._conform(value, path)

    def structure(self, value: Any, path: Path) -> Any:
        """Turn this field's part of an update that came as JSON into the declared types."""
        if type(value) is Overwrite:
            return Overwrite(self.prepare(value.value, path, from_json=True))
        if isinstance(value, Marker) or self.messages is not None:
            return value
        if self.channel is None:
            return structure_value(value, self.reducer, self.rules.shape, path)
        return self.channel.structure(value, path) if isinstance(value, Mapping | self.channel.state_type) else value

    def _conform(self, value: Any, path: Path) -> Any:
        """Move a whole value into the containers that the reducer would have given it."""
        shape, reducer = self.rules.shape, self.reducer
        if reducer is deep_merge and not self.opaque:
            return conform_maps(value, shape, path=path)
        if isinstance(reducer, Reducer) and reducer.name == "upsert" and isinstance(value, (*LISTS, tuple)):
            Index(value, reducer.argument, path)
        if shape is ANY and not self._accumulates(value):
            return value
        return value if self.opaque and not isinstance(reducer, Reducer) else conform(value, shape)

    def _accumulates(self, value: Any) -> bool:
        """Whether the reducer would add to this value, in a field of any type."""
        found = "list" if isinstance(value, LISTS) else "map" if isinstance(value, Mapping) else "set"
        if self.reducer is operator.add or self.reducer is operator.or_:
            return (found == "list") is (self.reducer is operator.add)
        return isinstance(self.reducer, Reducer) and self.reducer.kind == found

    def apply_marker(self, old: Any, marker: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        """The step for `overwrite` and `DELETE`."""
        if type(marker) is Overwrite:
            value = self.prepare(marker.value, path)
            marker = Overwrite(value)
        elif marker is not DELETE:
            raise misplaced(marker, path)
        elif self.required:
            raise refusal(path, marker, "it has no default to go back to. Give it a value, or declare a default.")
        else:
            value = self.default(path)
        if self.races:
            out.places.append(path)
        out.gathered += [(where, None) for where in self._gathering(path)]
        if value is not ABSENT:
            return self.rules.record_change(old, value, path, out), marker
        if old is not ABSENT:
            out.effect.append(("remove", path, old, None))
        return ABSENT, marker

    @property
    def races(self) -> bool:
        inner = self.channel.fields if self.channel else None
        return any(field.races for field in inner.values()) if inner else self.rules.races

    def _gathering(self, path: Path) -> list[Path]:
        """The `gather` fields that a write of this whole field replaces: itself, or those in its channel."""
        if self.channel is None or self.channel.fields is None:
            return [path] if self.reducer is gather or self.reducer is operator.add else []
        return [where for name, field in self.channel.fields.items() for where in field._gathering((*path, name))]

    def validate(self, state: Any, value: Any, path: Path) -> None:
        for validator in self.validators:
            run_validator(validator, state, self._attribute, value, path)

    def _check_reducer(self) -> None:
        reducer, shape = self.reducer, self.rules.shape
        if not callable(reducer) or not takes(reducer, 2) or inspect.iscoroutinefunction(reducer):
            raise GraphError(f"The reducer {name_of(reducer)} must be a plain function of (old, new), or a built-in.")
        if isinstance(reducer, Reducer) and reducer.kind is not None:
            count = len(options_for(shape, reducer.kind))
            if count == 0 or (count > 1 and reducer.kind != "map"):
                wanted = {"list": "list or Sequence", "map": "dict or Mapping", "set": "set or Set"}[reducer.kind]
                raise GraphError(f"{reducer} needs one {wanted} type, not {shape.name}. Change one or the other.")

    def _constant_default(self, default: Any) -> Any:
        path = (self.name,)
        if default is ABSENT and self.channel is not None:
            if not any(field.required for field in (self.channel.fields or {}).values()):
                self._factory = dict
            return ABSENT
        if default is ABSENT:  # a key of a schemaless state, which has no name here, is simply absent
            return ABSENT if not self.name else _start(self.reducer, self.rules.shape)
        try:
            return self._prepare_default(default, path)
        except ValidationError as error:
            raise GraphError(f"The default does not fit: {error}") from error


class Schema:
    """The compiled form of a state class, of a TypedDict, or of no schema. It holds no state of any run.

    `cls` is the declared class, `state_type` the class of its states, and `names` the local names that its annotations
    can see. `aliases` are other names for fields in input. With no schema, `cls` and `fields` are None, and one
    `Field` serves every key.
    """

    def __init__(
        self,
        options: StateOptions,
        fields: dict[str, Field] | Field,
        cls: type | None = None,
        state_type: Any = PMap,
        names: Mapping[str, Any] | None = None,
    ) -> None:
        self.cls, self.state_type, self.names = cls, state_type, names or {}
        self.name = cls.__name__ if cls else "state"
        self.version, self.migrations, self.max_nesting = options.version, options.migrations, options.max_nesting
        self._checks = options.checks
        self.aliases: Mapping[str, str] = {}
        self._fields = {} if isinstance(fields, Field) else fields
        self._any_key = fields if isinstance(fields, Field) else None
        self.fields: Mapping[str, Field] | None = None if self._any_key else types.MappingProxyType(self._fields)
        self.validates = bool(self._checks) or any(field.validators for field in self._fields.values())
        self._is_record = self.state_type is self.cls
        self._is_mapping = not self._is_record
        every = [self._any_key] if self._any_key else self._fields.values()
        self.has_messages: bool = any(f.messages or (f.channel and f.channel.has_messages) for f in every)
        # The opaque fields and the channels, whose values `detach` cannot simply freeze.
        self.not_plain = frozenset(name for name, field in self._fields.items() if field.opaque or field.channel)
        self.live = frozenset(name for name, field in self._fields.items() if field.rules.live)
        self._constants = {name: field.constant for name, field in self._fields.items()}
        self._without_constant = [field for field in self._fields.values() if field.constant is ABSENT]

    def field(self, name: str, value: Any = None, path: Path = ()) -> Field:
        """The field of this name. Raises `ValidationError`, showing `value`, if there is none."""
        field = self._fields.get(name, self._any_key)
        if field is None:
            raise unknown_name(self.name, self._fields, (*path, name), value)
        if not isinstance(name, str):
            raise refusal((*path, name), value, "the keys of a state are strings. Use a string, or nest the mapping.")
        return field

    def values(self, state: Any) -> Mapping[str, Any]:
        """The top-level fields of a state, by name."""
        return types.MappingProxyType(state.__dict__) if self._is_record else state

    def is_state(self, value: Any) -> bool:
        """Whether this is an instance of the declared class."""
        return self.cls is not None and type(value) is self.state_type

    def with_ids(self, update: Any, new_id: messages.NewId, path: Path = ()) -> Any:
        """An update or an input with the messages of its `add_messages` fields converted, and each given an id."""
        if type(update) is Overwrite:
            return Overwrite(self.with_ids(update.value, new_id, path))
        if not self.has_messages or (type(update) not in _UPDATES and not isinstance(update, Mapping)):
            return update
        found = {}
        for name, value in update.items():
            field = self._fields.get(name, self._any_key)
            if field is not None and (inner := field.messages or field.channel) is not None:
                converted = inner.with_ids(value, new_id, (*path, name))
                if converted is not value:
                    found[name] = converted
        return {**update, **found} if found else update

    def initial(self, input: Any, *, checked_by: "Schema | None" = None, new_id: messages.NewId | None = None) -> Any:
        """The state that starts from `input`, which goes through no reducer. Raises `ValidationError`.

        `checked_by` promises that the values come from a state of that schema. Those whose field is declared
        alike in both are then taken as they are, in constant time. Messages get their ids from `new_id`, or at random.
        """
        if type(input) is self.state_type and self.cls is not None:
            return input
        try:
            if self.has_messages and new_id is not None and input is not None:
                input = self.given(input)
                unchecked = {name: input[name] for name in input if not self._is_alike(name, checked_by)}
                input = {**input, **self.with_ids(unchecked, new_id)}
            if type(input) is self.state_type and not self.has_messages:
                return FieldRules(limit=self.max_nesting + 1).frozen(input, ())
            return self.build({} if input is None else input, (), checked_by=checked_by)
        except RecursionError:
            raise too_deep() from None

    def build(self, input: Any, path: Path, *, checked_by: "Schema | None" = None, into: Any = None) -> Any:
        """Make a state at `path` from starting values; `into` is the blank instance, if there is one already."""
        values = self._constants.copy()
        for name, value in (input if type(input) is dict else self.given(input, path)).items():
            field = self._fields.get(name) or self.field(name, value, path)
            if checked_by is None or not self._is_alike(name, checked_by):
                value = field.prepare(value.value if type(value) is Overwrite else value, (*path, name), from_json=True)
            values[name] = value
        if self.fields is None:
            return PMap(values)
        if self._without_constant:
            self._complete(values, path)
        state = self.assemble(values, into)
        if self.validates:
            self.validate(state, values.items(), path)
        return state

    def _is_alike(self, name: str, other: "Schema | None") -> bool:
        """Whether both schemas have this field, and declare it alike."""
        ours = self._fields.get(name, self._any_key)
        theirs = None if other is None else other._fields.get(name, other._any_key)
        if ours is None or theirs is None:
            return False
        return (ours.type, ours.reducer, ours.opaque) == (theirs.type, theirs.reducer, theirs.opaque)

    def _complete(self, values: dict[str, Any], path: Path) -> None:
        """Run the factories of the fields that are still ABSENT, and leave out the keys that have none."""
        unset = [field for field in self._without_constant if values[field.name] is ABSENT]
        if missing := [field.name for field in unset if field.required]:
            raise missing_names(self.name, missing, path)
        for field in unset:
            if field.has_default:
                values[field.name] = field.default((*path, field.name))
            else:
                del values[field.name]

    def structure(self, update: Any, path: Path = ()) -> Mapping[str, Any]:
        """Turn the JSON-shaped values of a later input into their declared types, ready for `apply`."""
        given = self.given({} if update is None else update, path)
        try:
            return {
                name: self._structure_field(self.field(name, v, path), v, (*path, name)) for name, v in given.items()
            }
        except RecursionError:
            raise too_deep() from None

    def _structure_field(self, field: Field, value: Any, path: Path) -> Any:
        return field.structure(value, path)

    def json_schema(self) -> Json:
        """The JSON Schema of the input that `initial` takes."""
        writer = JsonSchemaWriter()
        return writer.document(self.describe(writer))

    def describe(self, writer: JsonSchemaWriter) -> Json:
        """This state's part of a JSON Schema. A factory's value is not shown, since making one may have effects."""
        if self.fields is None:
            return {"type": "object"}
        properties = {}
        for name, field in self.fields.items():
            properties[name] = self._describe_field(field, writer)
            if field.constant is not ABSENT and field.is_output and not field.channel:
                properties[name] = {**properties[name], "default": to_json(field.constant)}
        required = [name for name, field in self.fields.items() if field.required]
        return {"title": self.name, **json_object(properties, required)}

    def _describe_field(self, field: Field, writer: JsonSchemaWriter) -> Json:
        if field.channel is not None:
            return field.channel.describe(writer)
        return writer.shape(field.rules.shape) if field.messages is None else messages.JSON_SCHEMA

    def apply(
        self, state: Any, update: Any, behind: Callable[[Path], int] | None = None, judged: bool = True
    ) -> Applied:
        """Apply all of `update`, or raise `ValidationError`. `state` is not changed.

        `behind(path)` tells how many items at the end of a `gather` field must stay after the new ones. Unless
        `judged`, no validator or check runs.
        """
        out = Applied(behind, judged)
        try:
            out.state, out.update = self.step(state, {} if update is None else update, (), out)
        except RecursionError:
            raise too_deep() from None
        return out

    def step(self, state: Any, update: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        """Apply an update to each field that it names. This is also the step of a channel that has this schema."""
        if type(update) not in _UPDATES and not isinstance(update, Mapping):
            raise self._not_an_update(update, path)
        if state is ABSENT:
            return self._first_step(update, path, out)
        values = state.__dict__ if self._is_record else state if self._is_mapping else self.values(state)
        changed, frozen = {}, {}
        for name in update:
            new, old = update[name], values.get(name, ABSENT)
            field = self._fields.get(name) or self.field(name, new, path)
            where = (*path, name) if path else (name,)
            # The commonest write, one scalar for another, is recorded here as the step would. NaN is left to that.
            if type(new) in field.direct and type(old) is type(new) and old != new and new == new:
                if field.rules.races:
                    out.places.append(where)
                out.effect.append(("replace", where, old, new))
                changed[name] = new
                continue
            value, given = (field.apply_marker if type(new) in _MARKS else field.step)(old, new, where, out)
            if value is not old:
                changed[name] = value
            if given is not new:
                frozen[name] = given
        if changed:
            if self._is_record:
                state = _new(self.state_type)
                held = state.__dict__
                held |= values
                held |= changed
            else:
                state = self._changed_mapping(state, changed)
            if self.validates and out.judged:
                self.validate(state, changed.items(), path)
        # An update that was detached is its own record.
        return state, update if type(update) is FrozenDict and not frozen else FrozenDict({**update, **frozen})

    def _first_step(self, update: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        """Start a channel that a TypedDict's input left out, and that has a required field."""
        required = {name: value for name, value in update.items() if self.field(name, value, path).required}
        state = self.build(required, path)
        start = len(out.effect)
        state, given = self.step(state, {name: Overwrite(self.values(state)[name]) for name in required}, path, out)
        state, rest = self.step(state, {name: update[name] for name in update if name not in required}, path, out)
        out.effect[start:] = [("add", path, None, state)]
        return state, FrozenDict({name: given[name].value if name in required else rest[name] for name in update})

    def _changed_mapping(self, state: Any, changed: dict[str, Any]) -> Any:
        state = put(state, changed.items()) if self.fields is None else self.state_type(state | changed)
        for value in changed.values():
            if value is ABSENT:
                return drop(state, [name for name in changed if changed[name] is ABSENT])
        return state

    def assign(self, state: Any, values: dict[str, Any]) -> Any:
        """`state` with these values, with no reducer and no check. ABSENT removes a key."""
        if not values:
            return state
        return self.assemble(state.__dict__ | values) if self._is_record else self._changed_mapping(state, values)

    def assemble(self, values: dict[str, Any], into: Any = None) -> Any:
        """A state that holds these values, with no check."""
        if not self._is_record:
            return self.state_type(values)
        state = _new(self.state_type) if into is None else into
        state.__dict__.update(values)
        return state

    def validate(self, state: Any, changed: Iterable[tuple[str, Any]], path: Path) -> None:
        """Run the validators of the changed fields, and then the checks of the class."""
        for name, value in changed:
            if self._fields[name].validators and value is not ABSENT:
                self._fields[name].validate(state, value, (*path, name))
        for check in self._checks:
            run_check(check, state, show_path(path) or self.name, changed, path)

    def given(self, input: Any, path: Path = ()) -> Mapping[str, Any]:
        """The values in an input, by the names of their fields."""
        if self._is_record and isinstance(input, self.state_type):
            return {name: getattr(input, name) for name in self._fields}
        if not isinstance(input, Mapping):
            whole = f", or a {self.name}" if not self._is_mapping else ""
            raise refusal(path, input, f"expected a mapping from field names to values{whole}.")
        return input

    def _not_an_update(self, update: Any, path: Path) -> ValidationError:
        if path:
            remedy = f"Give a mapping or ag.part({self.name}, ...), or replace it all with ag.overwrite(...)."
            return refusal(path, update, f"a channel is updated field by field. {remedy}")
        return refusal(path, update, "an update is a mapping of just the fields that change, or ag.update(...).")


def _start(reducer: Any, shape: Shape) -> Any:
    """What an accumulating field with no default starts from, or ABSENT."""
    if not isinstance(reducer, Reducer) or (reducer.kind is None and reducer is not add):
        return ABSENT
    if reducer.kind is not None:
        return empty(shape, (reducer.kind,))
    if shape is ANY:
        return 0
    for option in shape.options:
        if option.cls is not None and (scalar := scalar_of(option.cls)) and scalar.sums and option.cls is scalar.cls:
            return option.cls()
    return empty(shape, ("list",))
