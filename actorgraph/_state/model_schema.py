"""The schema of a state that is the user's own pydantic model or dataclass.

A state is a read-only instance of that class. The class's *rules* are its validators, its constraints and its
`__post_init__`. They run on the input, and on the state after each update. What they change on the way, such as text
that a validator strips, becomes part of the update, so that loading a thread or applying the update in another view
needs no rule. In return they must accept their own result as it is, which `validate` checks.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from actorgraph._errors import ValidationError, pydantic_problems, redacting, show_path
from actorgraph._state.messages import NewId
from actorgraph._state.models import Model
from actorgraph._state.options import StateOptions
from actorgraph._state.reducers import replace
from actorgraph._state.schema import Field, Schema
from actorgraph._state.steps import Applied
from actorgraph._types.json_schema import Json, JsonSchemaWriter
from actorgraph._types.shapes import missing_names, refusal
from actorgraph._values.compare import edits
from actorgraph._values.display import show
from actorgraph._values.paths import Path
from actorgraph._values.records import PRIVATE, hidden_parts
from actorgraph._values.updates import ABSENT, DELETE, Overwrite


class ModelSchema(Schema):
    def __init__(self, options: StateOptions, fields: dict[str, Field], model: Model, names: Mapping[str, Any]) -> None:
        super().__init__(options, fields, model.layout.cls, model.layout.read_only, names)
        self._model, self._is_mapping, self.aliases = model, False, model.aliases
        self.validates = self.validates or model.has_rules

    def values(self, state: Any) -> Mapping[str, Any]:
        # Not `__dict__`: the class may have slots, or a cached property that must not reach the next state.
        return {name: getattr(state, name) for name in self._fields}

    def assemble(self, values: dict[str, Any], into: Any = None) -> Any:
        return self._model.layout.build(
            {name: values[name] for name in self._fields} | {**self._model.parts}, frozen=True
        )

    def _changed_mapping(self, state: Any, changed: dict[str, Any]) -> Any:
        return self.assemble({**self.values(state), **changed})

    def is_state(self, value: Any) -> bool:
        return isinstance(value, self._model.layout.cls)

    def given(self, input: Any, path: Path = ()) -> Mapping[str, Any]:
        if self.is_state(input):
            # As on LangGraph, a None that nobody set is no value.
            unset = self._fields.keys() - getattr(input, "model_fields_set", self._fields)
            values = {name: getattr(input, name, ABSENT) for name in self._fields}
            return {name: v for name, v in values.items() if v is not ABSENT and not (v is None and name in unset)}
        values = {}
        for key, value in super().given(input, path).items():
            name = self.aliases.get(key, key)
            if name in values:
                raise refusal((*path, key), value, f"{name!r} is given twice, by its name or its aliases. Keep one.")
            if key not in self._model.ignored:
                values[name] = value
        return values

    # The first state.

    def initial(self, input: Any, *, checked_by: Schema | None = None, new_id: NewId | None = None) -> Any:
        # A read-only instance may be any frozen copy, such as a payload, so it is not taken on trust.
        return super().initial(
            self.given(input) if self.is_state(input) else input, checked_by=checked_by, new_id=new_id
        )

    def build(self, input: Any, path: Path, *, checked_by: Schema | None = None, into: Any = None) -> Any:
        model, values = self._model, {}
        for name, value in self.given(input, path).items():
            field, value = self.field(name, value, path), value.value if type(value) is Overwrite else value
            is_ready = self._converts(field) or self._is_alike(name, checked_by)
            values[name] = value if is_ready else field.prepare(value, (*path, name), from_json=True)
        unset = [field for name, field in self._fields.items() if name not in values and name not in model.defaulted]
        if missing := [field.name for field in unset if field.required]:
            raise missing_names(self.name, missing, path)
        values |= {field.name: field.default((*path, field.name)) for field in unset}
        made = self._construct(values, path)
        if missing := [name for name in self._fields if name not in made]:
            raise missing_names(self.name, missing, path, "set it in __post_init__")
        kept = {n: v for n, v in values.items() if self._is_alike(n, checked_by) and not _differ(v, made[n])}
        state = self.assemble({n: kept[n] if n in kept else self._whole(n, v, path) for n, v in made.items()})
        if self.validates:
            self.validate(state, self.values(state).items(), path)
        return state

    def _whole(self, name: str, value: Any, path: Path) -> Any:
        return self._fields[name].prepare(value, (*path, name), from_json=True)

    def _converts(self, field: Field) -> bool:
        return field.channel is None and field.messages is None and self._model.converts(field.name)

    def _structure_field(self, field: Field, value: Any, path: Path) -> Any:
        left_to_pydantic = field.reducer is replace and self._converts(field) and not field.rules.live
        return value if left_to_pydantic else field.structure(value, path)

    def _describe_field(self, field: Field, writer: JsonSchemaWriter) -> Json:
        own = self._model.json_schema(field.name, f"#/properties/{field.name}/$defs") if self._converts(field) else None
        return own or super()._describe_field(field, writer)

    # Later states.

    def step(self, state: Any, update: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if not isinstance(update, Mapping):
            raise self._not_an_update(update, path)
        if not self._model.has_rules:
            try:
                return super().step(state, update, path, out)
            except ValidationError:
                if not (out.judged and self._model.layout.is_model):
                    raise
                out.restart()  # Pydantic may yet convert what did not fit.
        if out.judged and not self.live.issuperset(update):
            update = self._by_the_rules(state, update, path, out)
        return super().step(state, update, path, out)

    def _by_the_rules(self, state: Any, update: Mapping[str, Any], path: Path, out: Applied) -> dict[str, Any]:
        """`update` with whatever the class makes of the state that it leads to."""
        held, update, reduced = self.values(state), dict(update), {}
        for name, given in update.items():
            field, where = self.field(name, given, path), (*path, name)
            if given is DELETE:
                reduced[name] = field.apply_marker(held[name], given, where, Applied())[0]
            elif type(given) is Overwrite:
                reduced[name] = given.value if self._converts(field) else field.prepare(given.value, where)
            elif field.reducer is replace and field.channel is None:
                reduced[name] = given
            else:
                given = field.structure(given, where) if self._converts(field) else given
                reduced[name], update[name] = field.step(held[name], given, where, Applied(out.behind, False))
        values = {**held, **reduced}
        for name, value in self._construct(values, path).items():
            field = self._fields[name]
            if not field.rules.live and _differ(values[name], value):
                update[name] = value if field.reducer is replace and field.channel is None else Overwrite(value)
        return update

    def validate(self, state: Any, changed: Iterable[tuple[str, Any]], path: Path) -> None:
        if self._model.has_rules:
            values = self.values(state)
            for name, value in self._construct(values, path).items():
                if _differ(values[name], value):
                    raise self._unstable((*path, name), values[name], value)
        super().validate(state, changed, path)

    def _construct(self, values: Mapping[str, Any], path: Path) -> dict[str, Any]:
        """The fields of the instance that the class makes of these values."""
        model, constants = self._model, self._constants
        if model.layout.is_model:  # Pydantic does not validate a default, which may well be invalid.
            values = {name: v for name, v in values.items() if v is not constants[name] or name not in model.defaulted}
        try:
            instance = model.construct(dict(values))
        except Exception as error:  # a validator may raise anything
            raise self._refused(error, path) from error
        hidden = hidden_parts(instance)
        before, after = model.parts.get(PRIVATE) or {}, hidden.pop(PRIVATE, None) or {}
        for name in (*hidden, *(name for name in after if edits(before.get(name, ABSENT), after[name]))):
            raise ValidationError(
                f"{self.name} sets the attribute {name!r}, which is no field, so it would be neither stored nor kept "
                "up to date. Make it a field, a property or a functools.cached_property.",
                path=(*path, name),
            )
        return {name: value for name in self._fields if (value := getattr(instance, name, ABSENT)) is not ABSENT}

    def _refused(self, error: Any, path: Path) -> ValidationError:
        if (problems := pydantic_problems(error)) is None:
            lead = f"{self.name} refused the state"
            return redacting(ValidationError(f"{lead}: {error!r}", path=path), f"{lead} with {type(error).__name__}.")
        first = error.errors(include_url=False)[0]
        if not first["loc"]:
            return redacting(ValidationError(f"{self.name} refused the state: {first['msg']}", path=path), problems)
        where = (*path, self.aliases.get(first["loc"][0], first["loc"][0]), *first["loc"][1:])
        return refusal(where, first["input"], f"{first['msg']}.", f"{self.name} refused it ({first['type']}).")

    def _unstable(self, path: Path, old: Any, new: Any) -> ValidationError:
        lead = f"The validators or __post_init__ of {self.name} would change {show_path(path)}"
        rest = (
            "in a state that is already made. They must leave their own results as they are, and cannot change a live "
            "field or what parallel branches add up to. Derive such a value in a property, or set it in a node."
        )
        error = ValidationError(f"{lead} from {show(old)} to {show(new)} {rest}", path=path, value=old)
        return redacting(error, f"{lead} {rest}")


def _differ(old: Any, new: Any) -> bool:
    """Whether validation changed a value. An int will do for a float, or adding one would become an overwrite."""
    return not all(type(a) is int and type(b) is float and a == b for _, _, a, b in edits(old, new))
