"""Cut an update loose from the code that made it.

An update waits in the keeper's mailbox while other tasks run, and they may hold its lists and dicts. Whatever
cannot be frozen is left as it is, for `Schema.apply` to refuse with the full path.
"""

from collections.abc import Mapping
from typing import Any

from actorgraph._errors import ValidationError
from actorgraph._state.freeze import ATOMS, freeze
from actorgraph._state.schema import Schema
from actorgraph._state.updates import Marker, Overwrite, Update


def detach(schema: Schema, update: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `update` that shares nothing mutable with it, opaque values aside."""
    copy = dict(update.items())
    for name, value in copy.items():
        if type(value) in ATOMS:
            continue
        field = None if schema.fields is None else schema.fields.get(name)
        if field is not None and field.channel is not None and isinstance(value, Mapping):
            copy[name] = detach(field.channel, value)
        elif field is None or not field.opaque:
            copy[name] = _around_markers(value, schema.max_nesting)
    return copy


def _around_markers(value: Any, room: int) -> Any:
    try:
        return freeze(value, (), room)
    except ValidationError as error:
        if not isinstance(error.value, (Marker, Update)):
            return value
    if type(value) is Overwrite:
        return Overwrite(_around_markers(value.value, room))
    if type(value) is list:
        return [_around_markers(item, room - 1) for item in value]
    if type(value) in (dict, Update):
        return {key: _around_markers(item, room - 1) for key, item in value.items()}
    return value
