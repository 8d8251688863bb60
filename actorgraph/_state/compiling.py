"""Read the fields of a state class or a TypedDict."""

import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorgraph._errors import GraphError
from actorgraph._state.fields import Field, Spec, takes
from actorgraph._state.reducers import Reducer, append_last, meaning, upsert
from actorgraph._state.schema import Schema
from actorgraph._state.sites import Site
from actorgraph._types.compile import shape_of, spell
from actorgraph._types.containers import empty, holders
from actorgraph._types.hints import Unresolved, inner_extras, is_typed_dict, unwrap
from actorgraph._types.shapes import ANY, Shape
from actorgraph._values.updates import ABSENT


@attrs.frozen
class Source:
    """A class, and the settings under which its fields are compiled."""

    cls: type
    names: Mapping[str, Any]
    on_conflict: str | None
    limit: int
    channel: Callable[[Any], Schema]


def compile_fields(source: Source, hints: Mapping[str, Any], specs: Mapping[str, Spec]) -> dict[str, Field]:
    """Raises one `GraphError` for all the fields that are declared wrongly."""
    fields, problems = {}, []
    for name, hint in hints.items():
        try:
            fields[name] = _field(source, name, hint, specs.get(name, Spec()))
        except Unresolved:
            raise
        except GraphError as error:
            problems += [f"{source.cls.__name__}.{name}: {problem}" for problem in error.problems]
    if problems:
        raise GraphError(*problems)
    return fields


def _field(source: Source, name: str, hint: Any, spec: Spec) -> Field:
    declared, extras, _ = unwrap(hint)
    spec = _with_extras(spec, [*inner_extras(declared), *extras])
    if spec.channel and not (is_typed_dict(declared) or hasattr(declared, "__ag_state__")):
        raise GraphError(f"A channel must be a state class or a TypedDict, not {spell(declared)}. Add @ag.state to it.")
    channel = source.channel(declared) if spec.channel else None
    shape = ANY if channel else shape_of(declared, source.cls, source.names)
    if not spec.opaque:
        _check_freezable(shape)
    reducer = meaning(spec.reducer, shape)
    is_mapping = is_typed_dict(source.cls)
    if is_mapping and not isinstance(reducer, Reducer) and spec.default is ABSENT and spec.factory is None:
        spec = attrs.evolve(spec, default=ABSENT if shape is ANY else empty(shape, ("list", "map", "set")))
    site = Site(shape, spec.opaque, source.limit, races=(spec.on_conflict or source.on_conflict) != "last")
    field = Field(name, declared, reducer, spec, site, channel)
    field.required = not is_mapping and not field.has_default
    if spec.validators:
        field.attribute = _attribute(source.cls, name, declared)
    return field


def _check_freezable(shape: Shape) -> None:
    """Freezing makes a read-only dict of these, which would then never fit its own annotation."""
    for option in shape.options:
        if option.cls in (Counter, OrderedDict, defaultdict) and not holders(shape, "map"):
            raise GraphError(
                f"A state holds a {option.name} as a read-only dict. Declare it as a dict or a Mapping, which keep "
                "their order, or with ag.field(opaque=True)."
            )


def _with_extras(spec: Spec, extras: list[Any]) -> Spec:
    """Take in the reducer or the `field(...)` of an `Annotated`. Other libraries' extras are left to them."""
    for extra in extras:
        if isinstance(extra, Spec):
            if attrs.astuple(spec, recurse=False)[2:] != attrs.astuple(Spec(), recurse=False)[2:]:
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


def _attribute(cls: type, name: str, declared: Any) -> Any:
    """What attrs validators expect as their second argument."""
    if attrs.has(cls):
        return attrs.fields_dict(cls)[name]
    (attribute,) = attrs.fields(attrs.make_class("holder", {"value": attrs.field(type=declared)}))
    return attribute.evolve(name=name, alias=name)
