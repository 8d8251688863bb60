"""What is done to a node's update before it is applied: copying it, and catching a returned state.

An update waits in the keeper's mailbox while other tasks run, and they may still hold its lists and dicts. So `detach`
copies it. Whatever cannot be frozen is left as it is, for `Schema.apply` to refuse with the full path.
"""

from collections.abc import Mapping
from typing import Any

from actorgraph._errors import ValidationError
from actorgraph._state.model_schema import ModelSchema
from actorgraph._state.reducers import replace
from actorgraph._state.schema import Field, Schema
from actorgraph._state.steps import Applied
from actorgraph._values.compare import edits
from actorgraph._values.freeze import ATOMS, freeze
from actorgraph._values.langgraph import is_overwrite
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import Marker, Overwrite, Update

_put = dict.__setitem__


def detach(schema: Schema, update: Mapping[str, Any]) -> Mapping[str, Any]:
    """A copy of `update` that shares nothing mutable with it, opaque values aside.

    It is read-only, so that `Schema.apply` can keep it as the record of the update.
    """
    copy = FrozenDict(update if type(update) is dict else update.items())
    for name in copy:
        value = copy[name]
        if type(value) in ATOMS:
            continue
        if type(value) is not list and is_overwrite(value):
            value = Overwrite(value.value)
        if name in schema.not_plain:
            _put(copy, name, _for_field(schema.field(name), value, schema.max_nesting))
        else:
            _put(copy, name, _around_markers(value, schema.max_nesting, {}))
    return copy


def _for_field(field: Field, value: Any, limit: int) -> Any:
    if type(value) is Overwrite:
        return Overwrite(_for_field(field, value.value, limit)) if type(value.value) is not Overwrite else value
    if field.channel is not None and isinstance(value, Mapping):
        return value if isinstance(value, field.channel.state_type) else detach(field.channel, value)
    if not field.opaque:
        return _around_markers(value, limit, {})
    # Under an accumulating reducer the items are the opaque values, and not the container that brings them.
    return value.copy() if field.reducer is not replace and type(value) in (list, dict, set) else value


def _around_markers(value: Any, levels_left: int, seen: dict[int, Any]) -> Any:
    """Freeze all but the markers and the containers that hold them. `seen` stops at a container that holds itself."""
    if id(value) in seen:
        return seen[id(value)][1]
    try:
        return freeze(value, (), levels_left, in_state=True)
    except ValidationError as error:
        if not isinstance(error.value, (Marker, Update)):
            return value
    copy = value
    seen[id(value)] = value, copy
    if type(value) is Overwrite:
        copy = Overwrite(_around_markers(value.value, levels_left, seen))
    elif isinstance(value, list) or type(value) is tuple:
        items = [_around_markers(item, levels_left - 1, seen) for item in value]
        copy = items if isinstance(value, list) else tuple(items)
    elif isinstance(value, Mapping):
        copy = {key: _around_markers(item, levels_left - 1, seen) for key, item in value.items()}
    seen[id(value)] = value, copy
    return copy


def echoed(state: object, update: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of `update` that only repeats `state`, if it is that very state or a copy such as `{**state, "n": 1}`.

    In a copy, only containers count: an equal number or string may be the same object by chance.
    """
    if update is state:
        return update
    if len(update) < 2 or not isinstance(state, (dict, Mapping)) or len(update) < len(state):
        return {}
    repeated = {}
    for name, value in state.items():
        if name not in update:
            return {}
        if update[name] is value and type(value) not in ATOMS:
            repeated[name] = value
    return repeated


def changed_fields(schema: ModelSchema, state: Any, instance: Any) -> Mapping[str, Any]:
    """The update for a node that was given `state`, and returned an instance of its class, such as a changed copy."""
    before, after = schema.values(state), schema.given(instance)
    same = {name: before[name] for name in after if not edits(before[name], after[name])}
    require_no_echo(schema, {name: value for name, value in same.items() if schema.field(name).channel is None})
    return {name: value for name, value in after.items() if name not in same}


def require_no_echo(schema: Schema, values: Mapping[str, Any]) -> None:
    """Raise `ValidationError` if writing any of a state's own `values` again would change it."""
    for name, value in values.items():
        field, out = schema.field(name), Applied()
        if field.channel is not None and not isinstance(value, Mapping):
            continue
        field.step(value, value, (name,), out)
        if out.effect:
            raise ValidationError(
                f"The whole state was returned as the update, so the reducer of {name!r} would add the field to "
                "itself. Return only what changed.",
                path=(name,),
                value=value,
            )
