"""A schema: makes the first state from input, and each later one from an update."""

import types
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from actorgraph._errors import ValidationError, redacting, show_path
from actorgraph._state.fields import Field
from actorgraph._state.inputs import structure_update
from actorgraph._state.sites import Applied
from actorgraph._types.errors import missing_names, refusal, reworded, unknown_name
from actorgraph._values.containers import drop, put
from actorgraph._values.display import name_of, show, show_type
from actorgraph._values.freeze import freeze
from actorgraph._values.maps import PMap
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import ABSENT, Overwrite, Sentinel, Update

if TYPE_CHECKING:
    from actorgraph._state.lookup import Declaration

_new = object.__new__
_UPDATES = frozenset({FrozenDict, dict, Update})
_MARKS = frozenset({Overwrite, Sentinel})


class Schema:
    """The compiled form of a state class, of a TypedDict, or of no schema. It holds no state of any run."""

    def __init__(
        self, declaration: "Declaration | None", fields: dict[str, Field] | None, any_key: Field | None, limit: int
    ) -> None:
        self.cls = declaration.cls if declaration else None
        self.name = declaration.cls.__name__ if declaration else "state"
        self.version = declaration.version if declaration else 1
        self.migrations = declaration.migrations if declaration else {}
        self.max_nesting = limit
        self.fields: Mapping[str, Field] | None = None if fields is None else types.MappingProxyType(fields)
        self.state_type: Any = declaration.state_type if declaration else PMap
        self._fields, self._any_key = fields or {}, any_key
        self._checks = declaration.checks if declaration else ()
        self._validates = bool(self._checks) or any(field.validators for field in self._fields.values())
        self._is_record = self.state_type is self.cls
        # The opaque fields and the channels, whose values `detach` cannot simply freeze.
        self.not_plain = frozenset(name for name, field in self._fields.items() if field.opaque or field.channel)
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

    def initial(self, input: Any, *, checked_by: "Schema | None" = None) -> Any:
        """The state that starts from `input`, which goes through no reducer. Raises `ValidationError`.

        `checked_by` promises that the values come from a state of that schema. Those whose field is declared
        alike in both are then taken as they are, in constant time.
        """
        if type(input) is self.state_type and self.cls is not None:
            return input
        try:
            if type(input) is self.state_type:
                return freeze(input, (), self.max_nesting + 1, in_state=True)
            return self.build({} if input is None else input, (), checked_by=checked_by)
        except (ValidationError, RecursionError) as error:
            raise reworded(error) from error.__cause__

    def build(self, input: Any, path: Path, *, checked_by: "Schema | None" = None, into: Any = None) -> Any:
        """Make a state at `path` from starting values; `into` is the blank instance, if there is one already."""
        values = self._constants.copy()
        for name, value in (input if type(input) is dict else self._given(input, path)).items():
            field = self._fields.get(name) or self.field(name, value, path)
            if checked_by is None or not _alike(field, checked_by._fields.get(name, checked_by._any_key)):
                value = field.settle(value.value if type(value) is Overwrite else value, (*path, name), from_json=True)
            values[name] = value
        if self.fields is None:
            return PMap(values)
        if self._without_constant:
            self._complete(values, path)
        state = self._make(values, into)
        if self._validates:
            self._validate(state, values.items(), path)
        return state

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

    def structure(self, update: Any) -> Mapping[str, Any]:
        """Turn the JSON-shaped values of a later input into their declared types, ready for `apply`."""
        try:
            return structure_update(self, self._given({} if update is None else update, ()), ())
        except RecursionError as error:
            raise reworded(error) from None

    def apply(self, state: Any, update: Any, behind: Callable[[Path], int] | None = None) -> Applied:
        """Apply all of `update`, or raise `ValidationError`. `state` is not changed.

        `behind` tells, for a `gather` field, how many of its items the new ones go ahead of.
        """
        out = Applied(behind)
        try:
            out.state, out.update = self.step(state, {} if update is None else update, (), out)
        except (ValidationError, RecursionError) as error:
            raise reworded(error) from error.__cause__
        return out

    def step(self, state: Any, update: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        """The step of the whole state, and so also that of a channel."""
        if type(update) not in _UPDATES and not isinstance(update, Mapping):
            raise self._not_an_update(update, path)
        if state is ABSENT:
            return self._first_step(update, path, out)
        values = state.__dict__ if self._is_record else state
        changed, frozen = {}, {}
        for name in update:
            new, old = update[name], values.get(name, ABSENT)
            field = self._fields.get(name) or self.field(name, new, path)
            where = (*path, name) if path else (name,)
            # The commonest write, one scalar for another, is recorded here as the step would. NaN is left to that.
            if type(new) in field.direct and type(old) is type(new) and old != new and new == new:
                if field.site.races:
                    out.places.append(where)
                out.effect.append(("replace", where, old, new))
                changed[name] = new
                continue
            value, given = (field.mark if type(new) in _MARKS else field.step)(old, new, where, out)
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
            if self._validates:
                self._validate(state, changed.items(), path)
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
        gone = [name for name in changed if changed[name] is ABSENT]
        state = put(state, changed.items()) if self.fields is None else self.state_type(state | changed)
        return drop(state, gone) if gone else state

    def _make(self, values: dict[str, Any], into: Any) -> Any:
        if not self._is_record:
            return self.state_type(values)
        state = _new(self.state_type) if into is None else into
        state.__dict__.update(values)
        return state

    def _validate(self, state: Any, changed: Iterable[tuple[str, Any]], path: Path) -> None:
        for name, value in changed:
            if self._fields[name].validators and value is not ABSENT:
                self._fields[name].validate(state, value, (*path, name))
        for check in self._checks:
            what = f"The check {name_of(check)} refused {show_path(path) or self.name}"
            try:
                verdict = check(state)
            except Exception as error:
                raise _check_failed(what, changed, repr(error), f"it raised {type(error).__name__}.", path) from error
            try:
                passed = verdict is None or bool(verdict)
            except Exception as error:
                why = (
                    f"it returned {show_type(verdict)}, which is neither true nor false. Return a bool, as .all() does."
                )
                raise _check_failed(what, changed, why, why, path) from error
            if not passed:
                raise _check_failed(what, changed, f"it returned {verdict!r}.", "it returned a false value.", path)

    def _given(self, input: Any, path: Path) -> Mapping[str, Any]:
        if self._is_record and isinstance(input, self.state_type):
            return {name: getattr(input, name) for name in self._fields}
        if not isinstance(input, Mapping):
            whole = f", or a {self.name}" if self._is_record else ""
            raise refusal(path, input, f"expected a mapping from field names to values{whole}.")
        return input

    def _not_an_update(self, update: Any, path: Path) -> ValidationError:
        if path:
            remedy = f"Give a mapping or ag.part({self.name}, ...), or replace it all with ag.overwrite(...)."
            return refusal(path, update, f"a channel is updated field by field. {remedy}")
        return refusal(path, update, "an update is a mapping of just the fields that change, or ag.update(...).")


def _alike(field: Field, other: Field | None) -> bool:
    return other is not None and (field.type, field.reducer, field.opaque) == (other.type, other.reducer, other.opaque)


def _check_failed(
    what: str, changed: Iterable[tuple[str, Any]], why: str, redacted: str, path: Path
) -> ValidationError:
    values = {name: value for name, value in changed if value is not ABSENT}
    error = ValidationError(f"{what} with {show(values)}: {why}", path=path, value=values)
    return redacting(error, f"{what} after a change to {', '.join(values) or 'its fields'}: {redacted}")
