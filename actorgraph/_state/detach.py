"""Cut an update loose from the code that made it.

An update waits in the keeper's mailbox while other tasks run, and they may hold its lists and dicts. Whatever
cannot be frozen is left as it is, for `Schema.apply` to refuse with the full path.
"""

from collections.abc import Mapping
from typing import Any

from actorgraph._errors import ValidationError
from actorgraph._state.fields import Field
from actorgraph._state.freeze import ATOMS, freeze
from actorgraph._state.reducers import replace
from actorgraph._state.schema import Schema
from actorgraph._state.updates import Marker, Overwrite, Update


def detach(schema: Schema, update: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `update` that shares nothing mutable with it, opaque values aside."""
    copy = update.copy() if type(update) is dict else dict(update.items())
    for name, value in copy.items():
        if type(value) not in ATOMS:
            copy[name] = _for_field(None if schema.fields is None else schema.fields.get(name), value, schema)
    return copy


def _for_field(field: Field | None, value: Any, schema: Schema) -> Any:
    if type(value) is Overwrite:
        return Overwrite(_for_field(field, value.value, schema)) if type(value.value) is not Overwrite else value
    if field is not None and field.channel is not None and isinstance(value, Mapping):
        return value if isinstance(value, field.channel.state_type) else detach(field.channel, value)
    if field is None or not field.opaque:
        return _around_markers(value, schema.max_nesting, {})
    # Under an accumulating reducer the items are the opaque values, and not the container that brings them.
    return value.copy() if field.reducer is not replace and type(value) in (list, dict, set) else value


def _around_markers(value: Any, room: int, seen: dict[int, Any]) -> Any:
    """`seen` has the copy of each container met, or while that is being made the container: it may hold itself."""
    if id(value) in seen:
        return seen[id(value)][1]
    try:
        return freeze(value, (), room)
    except ValidationError as error:
        if not isinstance(error.value, (Marker, Update)):
            return value
    copy = value
    seen[id(value)] = value, copy
    if type(value) is Overwrite:
        copy = Overwrite(_around_markers(value.value, room, seen))
    elif isinstance(value, list) or type(value) is tuple:
        items = [_around_markers(item, room - 1, seen) for item in value]
        copy = items if isinstance(value, list) else tuple(items)
    elif isinstance(value, Mapping):
        copy = {key: _around_markers(item, room - 1, seen) for key, item in value.items()}
    seen[id(value)] = value, copy
    return copy
