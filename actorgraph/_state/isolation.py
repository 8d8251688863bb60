"""What branch isolation needs of a schema: reducing one field at a time, and judging a state afterwards."""

from collections.abc import Iterable, Mapping
from typing import Any

from actorgraph._state.reducers import Reducer, deep_merge, id_key, merge, replace
from actorgraph._state.schema import Field, Schema
from actorgraph._state.steps import Applied
from actorgraph._types.shapes import too_deep
from actorgraph._values.paths import Path
from actorgraph._values.updates import ABSENT, replaces_whole


def reduce(field: Field, name: str, old: Any, given: Any, offsets: Mapping[Path, int] | None) -> Any:
    """A field's value after one more update, with no validator. `offsets` place its `gather` items from the end."""
    out = Applied((lambda path: offsets.get(path, 0)) if offsets else None, False)
    try:
        return (field.apply_marker if replaces_whole(given) else field.step)(old, given, (name,), out)[0]
    except RecursionError:
        raise too_deep() from None


def judge(schema: Schema, state: Any, names: Iterable[str], path: Path = ()) -> None:
    """Run the validators of these fields, those inside their channels, and the checks. Raises `ValidationError`."""
    values = schema.values(state)
    written = [(name, values.get(name, ABSENT)) for name in names]
    for name, value in written:
        if (channel := schema.field(name).channel) is not None and value is not ABSENT:
            judge(channel, value, channel.values(value), (*path, name))
    if schema.validates:
        schema.validate(state, written, path)


def has_validators(schema: Schema) -> bool:
    channels = (field.channel for field in (schema.fields or {}).values() if field.channel is not None)
    return schema.validates or any(map(has_validators, channels))


def runs_user_code(schema: Schema, update: Any) -> bool:
    """Whether a validator, a check, a custom reducer or `add_messages` would judge by the state that it is given."""
    if schema.validates:
        return True
    for name in update:
        field = schema.field(name, update[name])
        if field.channel is not None or field.messages is not None or not isinstance(field.reducer, Reducer):
            return True
    return False


def accumulations(schema: Schema, updates: Iterable[Any], path: Path = ()) -> tuple[list[Path], list[Path]]:
    """Of the fields that accumulate and can race: those that the updates add to, and those that they overwrite."""
    added, overwritten = list[Path](), list[Path]()
    for update in updates:
        for name, given in update.items():
            field = schema.field(name)
            if not _accumulates(field):
                continue
            if replaces_whole(given):
                overwritten.append((*path, name))
            elif field.channel is None:
                added.append((*path, name))
            else:
                inner = accumulations(field.channel, (given,), (*path, name))
                added, overwritten = added + inner[0], overwritten + inner[1]
    return added, overwritten


def _accumulates(field: Field) -> bool:
    """Whether its writes, or some in its channel, claim no place."""
    if field.channel is not None:
        return any(map(_accumulates, (field.channel.fields or {}).values()))
    reducer = field.reducer
    claims = reducer is replace or reducer is merge or reducer is deep_merge or id_key(reducer) is not None
    return field.rules.races and not (claims and isinstance(reducer, Reducer))
