"""Records: instances of dataclasses, attrs classes, pydantic models and state classes, and read-only copies of them.

A read-only copy is an instance of a generated subclass whose `__class__` reports the original. So `isinstance`,
`==` and `repr` are unchanged, and whatever builds a new instance from it builds an ordinary, mutable one.
"""

import abc
import copy
import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping
from types import MemberDescriptorType
from typing import Any, ClassVar, NoReturn

import attrs

from actorgraph._values.langgraph import is_add_messages
from actorgraph._values.readonly import REMEDY, FrozenDict, FrozenSet
from actorgraph._values.updates import ABSENT

EXTRA = "__pydantic_extra__"
PRIVATE = "__pydantic_private__"
FIELDS_SET = "__pydantic_fields_set__"
_CACHED_HASH = "_attrs_cached_hash"


@attrs.frozen
class RecordField:
    """One field of a record class or a named tuple, whichever library declared it.

    `hint` is the type that the library knows, if any. `argument` is the constructor's name for the field, or None if
    it takes none. `default` makes the default from the fields before it, and is None if there is none.
    """

    hint: Any
    argument: str | None
    default: Callable[[Mapping[str, Any]], Any] | None
    in_repr: bool = True

    @property
    def required(self) -> bool:
        return self.argument is not None and self.default is None


def declared_fields(cls: Any) -> dict[str, RecordField]:
    """The fields of a record class or a named tuple, in order. Any other class has none."""
    if attrs.has(cls):
        return {field.name: _attrs_field(cls, field) for field in attrs.fields(cls)}
    if dataclasses.is_dataclass(cls):
        return {field.name: _dataclass_field(field) for field in dataclasses.fields(cls)}
    if is_model_class(cls):
        return {name: _model_field(name, info) for name, info in cls.model_fields.items()}
    return {name: _tuple_field(cls, name) for name in cls._fields} if is_named_tuple(cls) else {}


def _attrs_field(cls: type, field: Any) -> RecordField:
    def default(earlier: Mapping[str, Any]) -> Any:
        value = field.default
        if hasattr(value, "takes_self"):
            so_far = [_required_layout(cls).build(earlier, frozen=False)] if value.takes_self else []
            value = value.factory(*so_far)
        return field.converter(value) if callable(field.converter) else value

    argument = field.alias if field.init else None
    return RecordField(field.type or Any, argument, None if field.default is attrs.NOTHING else default, field.repr)


def _dataclass_field(field: Any) -> RecordField:
    def default(earlier: Mapping[str, Any]) -> Any:
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()

    required = field.default is field.default_factory is dataclasses.MISSING
    return RecordField(Any, field.name if field.init else None, None if required else default, field.repr)


def _model_field(name: str, info: Any) -> RecordField:
    def default(earlier: Mapping[str, Any]) -> Any:
        return info.get_default(call_default_factory=True, validated_data=earlier)

    return RecordField(info.annotation, name, None if info.is_required() else default, info.repr)


def _tuple_field(cls: Any, name: str) -> RecordField:
    return RecordField(Any, name, (lambda earlier: cls._field_defaults[name]) if name in cls._field_defaults else None)


def is_model_class(cls: Any) -> bool:
    """Whether this is a pydantic model. If pydantic has not been imported, nothing is."""
    pydantic = sys.modules.get("pydantic.main")
    is_subclass = pydantic is not None and isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)
    return is_subclass and hasattr(cls, "model_fields")


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


class Layout:
    """Where the instances of one record class keep their attributes."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.names = tuple(declared_fields(cls))
        self.is_model = is_model_class(cls)
        self.is_state = getattr(cls, "__ag_state__", None) is not None
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        self.slots = {name: member for name, member in members.items() if isinstance(member, MemberDescriptorType)}
        self.has_dict = cls.__dictoffset__ != 0
        # What is computed from the fields is left behind, because a copy may have other fields.
        cached = {name for name, member in members.items() if isinstance(member, functools.cached_property)}
        for base in cls.__mro__:
            defaults = getattr(vars(base).get("__getattr__"), "__globals__", {})
            cached.update(defaults.get("cached_properties", ()))  # attrs turns them into slots
        self.cached = cached - set(self.names)
        is_plain = not self.cached and self.slots.keys() == {EXTRA, PRIVATE, FIELDS_SET}
        self.is_plain_model = self.is_model and is_plain

    @functools.cached_property
    def fields(self) -> dict[str, RecordField]:
        """Read only once there is an instance, since pydantic may complete a model's fields until then."""
        return declared_fields(self.cls)

    @functools.cached_property
    def message_fields(self) -> frozenset[str]:
        """A model's fields under `add_messages` that are shown as their messages are, and not by pydantic.

        Pydantic would show each as the declared class, and so drop the tool calls from a `list[BaseMessage]`.
        """
        cls: Any = self.cls
        if not self.is_model or cls.__pydantic_decorators__.model_serializers:
            return frozenset()
        serializers = cls.__pydantic_decorators__.field_serializers.values()
        custom = {name for serializer in serializers for name in serializer.info.fields}
        return frozenset(
            name
            for name, info in cls.model_fields.items()
            if any(map(is_add_messages, info.metadata))
            and not (info.exclude or custom & {name, "*"} or cls.model_config.get("serialize_by_alias"))
        )

    def read(self, record: Any) -> dict[str, Any]:
        """Every attribute that the instance holds, whether a field or not."""
        parts = dict(record.__dict__) if self.has_dict else {}
        for name, slot in self.slots.items():
            try:
                parts[name] = slot.__get__(record)
            except AttributeError:
                continue
        for name in self.cached:
            parts.pop(name, None)
        if _CACHED_HASH in parts:
            parts[_CACHED_HASH] = None
        return parts

    def build(self, parts: Mapping[str, Any], *, frozen: bool) -> Any:
        """An instance that holds `parts`. No `__init__`, validator or `__setattr__` runs."""
        record: Any = object.__new__(self.read_only if frozen else self.cls)
        if not self.has_dict:
            for name, part in parts.items():
                self.slots[name].__set__(record, part)
            return record
        held = record.__dict__
        held.update(parts)
        for name, slot in self.slots.items():
            if name in held:
                slot.__set__(record, held.pop(name))
        return record

    @functools.cached_property
    def read_only(self) -> type:
        cls = self.cls
        if self.is_state:
            return cls
        namespace = {
            "__slots__": ("_ag_depth",),
            "__class__": property(lambda self: cls),
            "__module__": cls.__module__,
            "__qualname__": cls.__qualname__,
            "__hash__": cls.__hash__,
            "__ag_layout__": self,
        }
        if self.is_model:
            namespace["__eq__"] = lambda self, other: copy.copy(self) == other
            namespace["model_construct"] = cls.model_construct  # type: ignore[attr-defined]
        # The class's own metaclass is passed over: it would register the subclass, or build a second schema.
        maker: Any = abc.ABCMeta if isinstance(cls, abc.ABCMeta) else type
        return maker.__new__(type(cls), cls.__name__, (ReadOnly, cls), namespace)  # type: ignore[no-any-return]


class ReadOnly:
    """The first base of each read-only record class."""

    __slots__ = ()
    __ag_layout__: ClassVar[Layout]

    def __init_subclass__(cls) -> None:
        """Keep the record's own hook, which may register subclasses or require arguments, from running."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return cls.__ag_layout__.cls(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"State is read-only, so {type(self).__name__}.{name} cannot be set: {REMEDY}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"State is read-only, so {type(self).__name__}.{name} cannot be deleted: {REMEDY}")

    def __copy__(self) -> Any:
        layout = self.__ag_layout__
        parts = layout.read(self)
        parts.update({name: copy.copy(parts[name]) for name in (EXTRA, PRIVATE, FIELDS_SET) if name in parts})
        return layout.build(parts, frozen=False)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Any:
        layout = self.__ag_layout__
        return layout.build(copy.deepcopy(layout.read(self), memo), frozen=False)

    def __reduce_ex__(self, protocol: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _unpickle, (self.__class__, self.__ag_layout__.read(self))


def _unpickle(cls: type, parts: dict[str, Any]) -> Any:
    return _required_layout(cls).build(parts, frozen=True)


@functools.lru_cache(maxsize=4096)
def layout_of(cls: type) -> Layout | None:
    """The layout of a record class, or of its read-only subclass. None for any other class."""
    if issubclass(cls, ReadOnly):
        return cls.__ag_layout__
    return Layout(cls) if attrs.has(cls) or dataclasses.is_dataclass(cls) or is_model_class(cls) else None


def _required_layout(cls: type) -> Layout:
    layout = layout_of(cls)
    if layout is None:
        raise TypeError(f"{cls.__name__} is not a dataclass, an attrs class or a pydantic model.")
    return layout


def is_record(value: object) -> bool:
    """Whether this is an instance of a dataclass, an attrs class, a pydantic model or a state class."""
    cls: type = type(value)
    return layout_of(cls) is not None


def fields_of(record: Any) -> dict[str, Any]:
    """A record's fields by name, in order, with a pydantic model's extras last."""
    layout = _required_layout(type(record))
    if layout.is_model:
        held = record.__dict__
        return {name: held[name] for name in layout.names if name in held} | (record.__pydantic_extra__ or {})
    return {name: value for name in layout.names if (value := getattr(record, name, ABSENT)) is not ABSENT}


def hidden_parts(record: Any) -> dict[str, Any]:
    """What a record holds besides its fields, such as private attributes."""
    layout = _required_layout(type(record))
    if layout.is_state:
        return {}
    shown = {*layout.names, EXTRA, FIELDS_SET}
    return {name: part for name, part in layout.read(record).items() if name not in shown}


def with_fields(record: Any, changes: Mapping[str, Any]) -> Any:
    """A read-only copy of a frozen record with other, already frozen, values. No `__init__` or validator runs.

    A pydantic model counts the changed fields as set. Raises AttributeError for a name that is no field.
    """
    layout = _required_layout(type(record))
    if layout.is_state and not layout.slots and changes.keys() <= record.__dict__.keys():
        state: Any = object.__new__(layout.cls)
        state.__dict__.update(record.__dict__, **changes)
        return state
    parts = layout.read(record)
    for name, value in changes.items():
        if name in layout.names:
            parts[name] = value
        elif parts.get(EXTRA) is not None:
            parts[EXTRA] = FrozenDict(parts[EXTRA] | {name: value})
        else:
            raise AttributeError(f"{layout.cls.__name__} has no field {name!r}.")
    if layout.is_model:
        parts[FIELDS_SET] = FrozenSet(parts[FIELDS_SET] | set(changes))
    return layout.build(parts, frozen=True)
