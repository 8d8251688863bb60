"""Structure an update that came as JSON. What a value should be depends on the reducer that will take it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from actorgraph._errors import ValidationError
from actorgraph._state.reducers import Reducer, deep_merge
from actorgraph._types.containers import LISTS, SETS, holders, item_shape, list_types
from actorgraph._types.shapes import Pairs, Shape
from actorgraph._types.structure import build, build_key
from actorgraph._values.maps import in_order
from actorgraph._values.paths import Path
from actorgraph._values.updates import Marker, Overwrite

if TYPE_CHECKING:
    from actorgraph._state.fields import Field
    from actorgraph._state.schema import Schema


def structure_update(schema: "Schema", update: Mapping[str, Any], path: Path) -> dict[str, Any]:
    return {name: _field(schema.field(name, value, path), value, (*path, name)) for name, value in update.items()}


def _field(field: "Field", value: Any, path: Path) -> Any:
    reducer, shape = field.reducer, field.site.shape
    if type(value) is Overwrite:
        return Overwrite(field.settle(value.value, path, from_json=True))
    if isinstance(value, Marker):
        return value
    if field.channel is not None:
        given = field.channel.values(value) if isinstance(value, field.channel.state_type) else value
        return structure_update(field.channel, given, path) if isinstance(given, Mapping) else value
    if not isinstance(reducer, Reducer):
        try:
            return _value(value, shape, path)
        except ValidationError:
            return value  # a user's reducer may take a type other than the field's
    if reducer.kind is None:
        return _value(value, shape, path)
    if reducer.kind == "map":
        return _map(value, shape, path, reducer is deep_merge)
    (holder,) = holders(shape, reducer.kind)
    many = (*LISTS, *SETS) if reducer.kind == "set" else list_types(holder)
    if isinstance(value, many):
        return [_value(item, item_shape(holder), (*path, at)) for at, item in enumerate(in_order(value))]
    return _value(value, item_shape(holder), path)


def _value(value: Any, shape: Shape, path: Path) -> Any:
    if type(value) is Overwrite:
        return Overwrite(build(value.value, shape, path))
    return value if isinstance(value, Marker) else build(value, shape, path)


def _map(value: Any, shape: Shape, path: Path, deep: bool) -> Any:
    if not isinstance(value, Mapping) or not shape.maps:
        return _value(value, shape, path)
    holder = shape.maps[0]
    if len(shape.maps) > 1 or holder.cls is None:
        return value
    built = {}
    for key, item in value.items():
        if isinstance(holder, Pairs):
            key = build_key(key, holder, (*path, key))
        inner = holder.child(key, item, (*path, key))
        built[key] = _map(item, inner, (*path, key), deep) if deep else _value(item, inner, (*path, key))
    return built
