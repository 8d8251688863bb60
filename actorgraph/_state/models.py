"""What a pydantic model or a dataclass says of itself, for use as a state: its fields, aliases and rules."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Optional, get_args, get_origin

import attrs

from actorgraph._errors import GraphError, ValidationError
from actorgraph._state.options import FieldOptions
from actorgraph._types.hints import classify, hints_of, inner_extras, is_typed_dict, unwrap
from actorgraph._types.json_schema import Json
from actorgraph._values.freeze import freeze
from actorgraph._values.langgraph import is_add_messages
from actorgraph._values.readonly import FrozenSet
from actorgraph._values.records import EXTRA, FIELDS_SET, PRIVATE, Layout, is_model_class, layout_of

# The settings of a model that cannot make it refuse or change a value of the declared type.
_INERT_SETTINGS = frozenset(
    {"title", "extra", "frozen", "arbitrary_types_allowed", "validate_assignment", "json_schema_extra"}
    | {"alias_generator", "populate_by_name", "validate_by_name", "validate_by_alias", "serialize_by_alias"}
)


def is_state_model(cls: Any) -> bool:
    """Whether this is a pydantic model or a dataclass."""
    return is_model_class(cls) or (isinstance(cls, type) and dataclasses.is_dataclass(cls))


@attrs.frozen
class Model:
    """A pydantic model or a dataclass.

    `construct(values)` gives an ordinary instance, by the class's own defaults and rules. It `has_rules` if that may
    refuse or change values that fit their types. `defaulted` are the fields that it needs no value for, `aliases` the
    other names that input may use, and `ignored` those that its JSON view adds. `parts` is what every state holds
    besides its fields.
    """

    layout: Layout
    hints: dict[str, Any]
    specs: dict[str, FieldOptions]
    construct: Callable[[dict[str, Any]], Any]
    has_rules: bool
    defaulted: frozenset[str]
    aliases: Mapping[str, str] = attrs.field(factory=dict)
    ignored: frozenset[str] = frozenset()
    parts: Mapping[str, Any] = attrs.field(factory=dict)

    def converts(self, name: str) -> bool:
        """Whether the class itself builds this field from JSON. A strict one takes only Python values."""
        cls: Any = self.layout.cls
        if not self.layout.is_model or cls.model_config.get("strict"):
            return False
        return not any(getattr(extra, "strict", False) for extra in cls.model_fields[name].metadata)

    def json_schema(self, name: str, definitions: str) -> Json | None:
        """Pydantic's JSON Schema for a field, with its constraints. `definitions` is where that will be."""
        if not self.layout.is_model:
            return None
        import pydantic

        cls: Any = self.layout.cls
        info = cls.model_fields[name]
        try:
            hint: Any = Annotated[info.annotation, None, *info.metadata]
            adapter: Any = pydantic.TypeAdapter(hint)
            described: Json = adapter.json_schema(ref_template=f"{definitions}/{{model}}")
        except (RuntimeError, TypeError):  # pydantic's errors for a type that has no JSON form
            return None
        return {**described, "description": info.description} if info.description else described


def read_model(cls: Any, names: Mapping[str, Any]) -> Model:
    """Raises `GraphError` for a class that cannot be a state. `names` are those that its annotations can see."""
    layout: Any = layout_of(cls)
    model = _pydantic(cls, layout) if layout.is_model else _dataclass(cls, layout, names)
    for name, spec in model.specs.items():
        if isinstance(spec.default, FieldOptions):
            raise GraphError(f"{cls.__name__}.{name} has ag.field(...) as its default. Put that in Annotated[T, ...].")
        if spec.default is None:  # `name: str = None` is common, and neither library checks it
            hint, extras, _ = unwrap(model.hints[name])
            model.hints[name] = Annotated[Optional[hint], None, *extras]  # noqa: UP045 - not every hint has `|`
    return model


def _dataclass(cls: Any, layout: Layout, names: Mapping[str, Any]) -> Model:
    hints = hints_of(cls, names, only=cls.__dataclass_fields__)
    if hasattr(cls, "__pydantic_fields__"):
        raise GraphError(f"{cls.__name__} is a pydantic dataclass. Make it a BaseModel, or a standard dataclass.")
    for name in hints.keys() - layout.names:
        if ClassVar not in (hints[name], get_origin(hints[name])):
            raise GraphError(f"{cls.__name__}.{name} is an InitVar, which later states would lack. Make it a field.")
    if not cls.__dataclass_params__.init or cls.__init__.__code__.co_filename != "<string>":
        raise GraphError(f"{cls.__name__} defines __init__, which updates would bypass. Use __post_init__.")
    specs, derived = {}, set()
    for field in dataclasses.fields(cls):
        if field.default_factory is not dataclasses.MISSING:
            specs[field.name] = FieldOptions(factory=field.default_factory)
        else:
            specs[field.name] = FieldOptions() if field.default is dataclasses.MISSING else FieldOptions(field.default)
            derived |= set() if field.init or field.default is not dataclasses.MISSING else {field.name}
    has_rules = hasattr(cls, "__post_init__")

    def construct(values: dict[str, Any]) -> Any:
        # Not through __init__, which would put the fields with init=False back to their defaults.
        instance = layout.build(values, frozen=False)
        if has_rules:
            instance.__post_init__()
        return instance

    return Model(layout, {name: hints[name] for name in specs}, specs, construct, has_rules, frozenset(derived))


def _pydantic(cls: Any, layout: Layout) -> Model:
    if cls.__pydantic_root_model__:
        raise GraphError(f"{cls.__name__} is a RootModel, which has no named fields. Use a BaseModel.")
    if not cls.__pydantic_complete__ and cls.model_rebuild(raise_errors=False) is False:
        raise GraphError(f"{cls.__name__} names a type that is not defined yet. Define it, then call model_rebuild().")
    fields = cls.model_fields
    hints = {name: Annotated[_checkable(cls, info.annotation), None, *info.metadata] for name, info in fields.items()}
    computed = cls.model_computed_fields
    return Model(
        layout,
        hints,
        {name: _model_spec(info) for name, info in fields.items()},
        functools.partial(cls.model_validate, by_name=True),
        _has_rules(cls),
        frozenset(name for name, info in fields.items() if not info.is_required()),
        _aliases(cls),
        frozenset({*computed, *(info.alias for info in computed.values() if info.alias)}),
        _model_parts(cls),
    )


def _model_spec(info: Any) -> FieldOptions:
    if info.default_factory is None:
        return FieldOptions() if info.is_required() else FieldOptions(info.default)
    return FieldOptions(
        factory=_needs_other_fields if info.default_factory_takes_validated_data else info.default_factory
    )


def _needs_other_fields() -> Any:
    raise ValueError("A default that is made from other fields serves only the first input. Give a value.")


def _aliases(cls: Any) -> dict[str, str]:
    found = {}
    for name, info in cls.model_fields.items():
        shown = [info.serialization_alias] if cls.model_config.get("serialize_by_alias") else []
        for alias in (*getattr(info.validation_alias, "choices", [info.validation_alias]), *shown):
            if isinstance(alias, str) and alias != name:
                if alias in cls.model_fields:
                    raise GraphError(f"{cls.__name__}.{name} has the alias {alias!r}, which is a field. Rename one.")
                found[alias] = name
    return found


def _model_parts(cls: Any) -> dict[str, Any]:
    private = {}
    for name, attribute in cls.__private_attributes__.items():
        value = attribute.default_factory() if attribute.default_factory else attribute.get_default()
        try:
            if type(value).__name__ != "PydanticUndefinedType":
                private[name] = freeze(value, in_state=True)
        except ValidationError:
            raise GraphError(
                f"{cls.__name__}.{name} holds a mutable {type(value).__name__}. Pass clients and other live objects "
                "in deps."
            ) from None
    return {
        FIELDS_SET: freeze(FrozenSet(cls.model_fields)),
        EXTRA: freeze({}) if cls.model_config.get("extra") == "allow" else None,
        PRIVATE: freeze(private) if cls.__private_attributes__ else None,
    }


def _has_rules(cls: Any) -> bool:
    found = cls.__pydantic_decorators__
    if found.validators or found.field_validators or found.root_validators or found.model_validators:
        return True
    if cls.__pydantic_post_init__ or cls.__pydantic_custom_init__ or not cls.model_config.keys() <= _INERT_SETTINGS:
        return True
    for info in cls.model_fields.values():
        extras = (*info.metadata, *inner_extras(info.annotation))
        if not all(isinstance(extra, FieldOptions) or callable(extra) for extra in info.metadata):
            return True
        if info.validate_default or not (any(map(is_add_messages, extras)) or _is_only_a_type(info.annotation)):
            return True
    return False


def _is_only_a_type(hint: Any) -> bool:
    """Whether pydantic takes every instance of this type as it is."""
    if get_origin(hint) is Annotated:
        return False
    kind, origin, arguments = classify(hint)
    if kind in ("alias", "text", "variable", "new_type") or is_typed_dict(origin) or _validates_itself(origin):
        return False
    return kind == "literal" or all(map(_is_only_a_type, arguments))


def _validates_itself(cls: Any) -> bool:
    return inspect.isclass(cls) and hasattr(cls, "__get_pydantic_core_schema__") and not is_model_class(cls)


def _checkable(cls: Any, hint: Any) -> Any:
    """`hint`, or `Any` where pydantic keeps values of another type than it names, as for `EmailStr`."""

    def keeps_another(hint: Any) -> bool:
        if isinstance(hint, type) and issubclass(hint, enum.Enum):
            return bool(cls.model_config.get("use_enum_values"))
        return _validates_itself(hint) or any(map(keeps_another, get_args(hint)))

    return Any if keeps_another(hint) else hint
