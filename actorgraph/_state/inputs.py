"""Build the values of an update that came as JSON. Their types depend on the reducer that will take them."""

from collections.abc import Mapping
from typing import Any

from actorgraph._errors import ValidationError
from actorgraph._state.reducers import Reducer, deep_merge
from actorgraph._types.containers import LISTS, SETS, holders, item_shape, list_types
from actorgraph._types.shapes import Pairs, Shape
from actorgraph._types.structure import build, build_key
from actorgraph._values.maps import in_order
from actorgraph._values.paths import Path
from actorgraph._values.updates import Marker, Overwrite


def structure_value(value: Any, reducer: Any, shape: Shape, path: Path) -> Any:
    """Build what `reducer` expects for a field of this shape: a whole value, some items, or some keys."""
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
