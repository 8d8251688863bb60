"""Take instances of users' classes apart, and build them again without running a constructor or validator.

In between, an instance is a *stand-in*: a `Fields`, `Member`, `Custom` or `Named`, which has all that is stored of it.
"""

import contextlib
import enum
import functools
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

import attrs

from actorgraph._codec.classes import Classes, Unstorable, kind_of
from actorgraph._errors import MigrationError, ValidationError
from actorgraph._state.compile import schema_of_class
from actorgraph._state.schema import Schema
from actorgraph._types.hints import SDKS, package_of
from actorgraph._values import records
from actorgraph._values.freeze import freeze, thaw
from actorgraph._values.readonly import FrozenDict, FrozenSet, Immutable
from actorgraph._values.records import EXTRA, FIELDS_SET, PRIVATE, ReadOnly, RecordField, layout_of
from actorgraph._values.scalars import exact_scalar
from actorgraph._values.updates import ABSENT

_REMEDY = "Raise the state's version and add a migration, such as ag.transform_field"


class Fields(FrozenDict[str, Any]):
    """A record, as a read-only mapping of its fields.

    `name` is its stored class, or "" for a state that was stored by position. `notes` is the rest of what was stored.
    It can be a key or a member of a set, where look-alikes of two classes stay apart.
    """

    __slots__ = ("name", "notes")

    def __init__(self, fields: Any = (), name: str = "", notes: Mapping[str, Any] | None = None) -> None:
        super().__init__(fields)
        self.name = name
        self.notes = notes or {}

    def _revised(self, fields: Mapping[str, Any], changed: Iterable[str]) -> "Fields":
        notes = self.notes
        if "set" in notes:  # a pydantic model counts a changed field as set
            notes = {**notes, "set": tuple(sorted({*notes["set"], *changed} & fields.keys()))}
        return Fields(fields, self.name, notes)

    def noting(self, **notes: Any) -> "Fields":
        return Fields(self, self.name, {**self.notes, **notes})

    def _identity(self) -> str:
        return "" if "place" in self.notes else self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Fields) and self._identity() != other._identity():
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        total = 0
        for entry in self.items():
            with contextlib.suppress(TypeError):  # the class may have left such a field out of its own hash
                total ^= hash(entry)
        return total


@attrs.frozen
class Member(Immutable):
    """A member of an enum."""

    name: str
    member: str | None
    value: Any


@attrs.frozen
class Custom(Immutable):
    """An instance of a class that was registered with `encode` and `decode`."""

    name: str
    data: Any = attrs.field(hash=False)


class Named(tuple[Any, ...]):
    """A named tuple. A patched tuple keeps nothing but its class, so each stored class has a subclass of this."""

    __slots__ = ()
    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]

    def entries(self) -> dict[str, Any]:
        return dict(zip(self.fields, self, strict=True))


@functools.lru_cache(maxsize=1024)
def named_class(name: str, fields: tuple[str, ...]) -> type[Named]:
    return type("Named", (Named,), {"__slots__": (), "name": name, "fields": fields})


def stand_in(value: Any, classes: Classes) -> Any:
    """An instance of a user's class as a stand-in, which has a stored form. Raises `Unstorable`."""
    cls: Any = value.__class__ if isinstance(value, ReadOnly) else type(value)
    name, kind = classes.name_of(cls), kind_of(cls)
    if kind == "record":
        fields, notes = _split_record(value, classes)
        return Fields(fields, name, notes)
    if kind == "named":
        if getattr(value, "__dict__", None):
            raise Unstorable("is a named tuple with attributes besides its fields. Use a dataclass.")
        return named_class(name, tuple(cls._fields))(value)
    if kind == "enum":
        return _member(value, name)
    registration: Any = classes.registration(cls)
    classes.note_unshareable()
    try:
        return Custom(name, freeze(registration.encode(value)))
    except Exception as error:
        if registration.implied:
            remedy = f"Call ag.register({cls.__name__}, encode=..., decode=...)."
            raise Unstorable(f"cannot be built again from its plain value. {remedy}") from error
        problem, remedy = f"made the encode function of {name!r} fail", "Return plain data."
        redacted = f"{problem}: {type(error).__name__}. {remedy}"
        raise Unstorable(f"{problem}: {error!r}. {remedy}", redacted=redacted) from error


def plain_model(model: Any, classes: Classes) -> tuple[Any, ...] | None:
    """The arguments of the tag "record" for a read-only pydantic model that holds only its fields, or else None.

    They are those that `stand_in` leads to. Messages are most of many threads, and this takes half the time.
    """
    layout = model.__ag_layout__
    if not layout.is_plain_model or tuple(model.__dict__) != layout.names:
        return None
    extra, given = getattr(model, EXTRA, True), model.__pydantic_fields_set__
    if extra or getattr(model, PRIVATE, True) is not None:
        return None
    notes = {} if extra is None else {"extra": ()}
    if given != model.__dict__.keys():
        notes["set"] = tuple(sorted(given))
    name, fields = classes.name_of(layout.cls), FrozenDict(model.__dict__)
    return (name, fields, FrozenDict(notes)) if notes else (name, fields)


def _member(value: Any, name: str) -> Member:
    member = Member(name, value.name, value.value)
    try:
        _build_member(type(value), member)
    except MigrationError:
        raise Unstorable(f"is not a declared member of {name}. Declare it, or use its value.") from None
    # The value is only for a reader without the class. Where it would not do as a key, the name stands in.
    return member if _is_simple(value.value) else Member(name, value.name, value.name)


def _is_simple(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_simple, value))
    scalar = exact_scalar(value.__class__)
    return value is None or type(value) is bool or not (scalar is None or scalar.mutable or scalar.overridable)


def _split_record(record: Any, classes: Classes) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The fields of a record, and notes on whatever else it takes to build it again."""
    cls = record.__class__
    notes: dict[str, Any] = {}
    if (schema := schema_of_class(cls)) is not None:
        place = classes.place_of(cls)
        return schema.values(record), {"version": schema.version} | ({} if place is None else {"place": place})
    layout: Any = layout_of(cls)
    fields, hidden = records.fields_of(record), records.hidden_parts(record)
    hidden.pop("__orig_class__", None)  # left by `Box[int](...)`, and no part of the value
    if layout.is_model:
        if hidden.get(PRIVATE) is None:
            hidden.pop(PRIVATE, None)
        if (extra := record.__pydantic_extra__) is not None:
            if twice := extra.keys() & layout.names:
                raise Unstorable(f"has both a field and an extra called {min(twice)!r}. Drop the extra.")
            notes["extra"] = tuple(extra)
        if record.__pydantic_fields_set__ != fields.keys():
            notes["set"] = tuple(sorted(record.__pydantic_fields_set__))
    if unset := tuple(name for name in layout.names if name not in fields):
        notes["unset"] = unset
    if hidden:
        notes["hidden"] = FrozenDict(hidden)
    if not isinstance(record, ReadOnly):
        notes["mutable"] = True
    if layout.cached or "mutable" in notes:
        classes.note_unshareable()
    return fields, notes


def class_for(classes: Classes, kind: str, name: str, place: str | None = None) -> Any:
    cls = classes.find(name, place)
    if (kind_of(cls) or "custom") != kind:
        raise MigrationError(f"The class {name!r} is of another kind than when it was stored. {_REMEDY}.")
    return cls


def _check_fields(name: str, stored: Collection[str], declared: Collection[str]) -> None:
    for field in stored:
        if field not in declared:
            raise MigrationError(
                f"The stored {name} has the field {field!r}, which the class no longer has. Put it back, or raise the "
                "state's version and add a migration: ag.drop_field, ag.rename_field or ag.transform_field."
            )


def _missing_field(name: str, field: str) -> MigrationError:
    return MigrationError(
        f"The stored {name} lacks the field {field!r}, which has no default. Give it one, or raise the state's "
        "version and add a migration: ag.add_field, ag.rename_field or ag.transform_field."
    )


def build_state(schema: Schema, stored: Mapping[str, Any], version: int) -> Any:
    """A state with these values, which are taken on trust, and with the defaults of the fields that it has gained."""
    if version != schema.version:
        raise MigrationError(f"The stored {schema.name} has version {version}, but the class has {schema.version}.")
    declared = schema.fields or {}
    _check_fields(schema.name, stored, declared)
    values = dict(stored)
    for name, field in declared.items():
        if name not in values and field.required:
            raise _missing_field(schema.name, name)
        try:
            if name not in values and (default := field.default((name,))) is not ABSENT:
                values[name] = default
        except ValidationError as error:
            raise MigrationError(f"The stored {schema.name} lacks the field {name!r}: {error}") from error
    return schema.assemble(values)


def build_record(cls: Any, stored: Fields) -> Any:
    notes = stored.notes
    if (schema := schema_of_class(cls)) is not None:
        return build_state(schema, stored, notes.get("version", 1))
    layout: Any = layout_of(cls)
    frozen = not notes.get("mutable")
    # An SDK's classes are not the user's to migrate, and keep a field that they do not know as an extra.
    extras = stored if layout.is_model and package_of(cls) in SDKS else notes.get("extra", ())
    _check_fields(stored.name, stored, (*layout.names, *extras) if layout.is_model else layout.names)
    parts = {name: stored[name] for name in layout.names if name in stored}
    if len(parts) < len(layout.names):
        for name in layout.names:
            if name not in parts and name not in notes.get("unset", ()):
                default = _default(cls, name, layout.fields[name], parts)
                parts[name] = freeze(default) if frozen else default
        parts = {name: parts[name] for name in layout.names if name in parts}
    hidden = notes.get("hidden", {})
    if not layout.has_dict:
        _check_fields(stored.name, hidden, layout.slots)
    parts = {**parts, **{name: part for name, part in hidden.items() if name not in parts}}
    if layout.is_model:
        parts.update(_model_parts(layout, stored, frozen=frozen))
    return layout.build(parts, frozen=frozen)


def _model_parts(layout: Any, stored: Fields, *, frozen: bool) -> dict[str, Any]:
    mapping: Any = FrozenDict if frozen else dict
    parts: dict[str, Any] = {FIELDS_SET: (FrozenSet if frozen else set)(stored.notes.get("set", stored))}
    if EXTRA in layout.slots:
        extra = {name: value for name, value in stored.items() if name not in layout.names}
        allowed = extra or "extra" in stored.notes or layout.cls.model_config.get("extra") == "allow"
        parts[EXTRA] = mapping(extra) if allowed else None
    private = stored.notes.get("hidden", {}).get(PRIVATE)
    for name, attribute in layout.cls.__private_attributes__.items():
        if name not in (private or ()):
            default = attribute.default_factory() if attribute.default_factory else attribute.get_default()
            if default is not sys.modules["pydantic_core"].PydanticUndefined:
                private = {**(private or {}), name: freeze(default) if frozen else default}
    if private is not None or PRIVATE in layout.slots:
        parts[PRIVATE] = None if private is None else mapping(private)
    return parts


def _default(cls: type, name: str, field: RecordField, earlier: Mapping[str, Any]) -> Any:
    """The value of a field that the class has gained since the instance was stored."""
    if field.default is None:
        raise _missing_field(cls.__name__, name)
    return field.default(earlier)


def build_named(cls: Any, stored: Mapping[str, Any]) -> Any:
    _check_fields(cls.__name__, stored, cls._fields)
    items = [
        stored[name] if name in stored else freeze(_default(cls, name, records.declared_fields(cls)[name], stored))
        for name in cls._fields
    ]
    return tuple.__new__(cls, items)


def _build_member(cls: Any, stored: Member) -> Any:
    """By name, since `auto()` renumbers members. A combination of flags is named as "A|B"."""
    members = cls.__members__
    if stored.member in members:
        return members[stored.member]
    if issubclass(cls, enum.Flag):
        names = stored.member.split("|") if stored.member else []
        if names and all(name in members for name in names):
            return cls(sum(members[name].value for name in names))
        try:
            if (flag := cls(stored.value)).name == stored.member:
                return flag
        except (ValueError, TypeError):
            pass
    raise MigrationError(f"The enum {stored.name} no longer has the member {stored.member}. {_REMEDY}.")


def build(stored: Fields | Member | Named | Custom, classes: Classes) -> Any:
    """The instance for a stand-in whose parts are already built. Raises `MigrationError`."""
    if isinstance(stored, Fields):
        cls = class_for(classes, "record", stored.name, stored.notes.get("place"))
        if "mutable" in stored.notes or ((layout := layout_of(cls)) is not None and layout.cached):
            classes.note_unshareable()
        return build_record(cls, stored)
    if isinstance(stored, Member):
        return _build_member(class_for(classes, "enum", stored.name), stored)
    if isinstance(stored, Named):
        row = build_named(cls := class_for(classes, "named", stored.name), stored.entries())
        if cls._fields[: len(stored)] != stored.fields:  # stored edits go by index, and would land on the wrong field
            problem = f"{cls.__name__} was stored with the fields {stored.fields}."
            raise MigrationError(f"{problem} Put them back in that order.")
        return row
    registration: Any = classes.registration(class_for(classes, "custom", stored.name))
    classes.note_unshareable()
    try:
        return registration.decode(thaw(stored.data))
    except Exception as error:
        raise MigrationError(
            f"The decode function of {stored.name!r} raised {error!r}. Make it accept what was stored earlier."
        ) from error
