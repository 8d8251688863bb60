"""Catching a node that returns the state that it was given, where a reducer would add a field to itself."""

from collections.abc import Mapping
from typing import Any

from actorgraph._errors import ValidationError
from actorgraph._state.freeze import ATOMS
from actorgraph._state.schema import Schema
from actorgraph._state.sites import Applied


def echoed(state: object, update: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of `update` that only repeats `state`, if it is that very state or a copy such as `{**state, "n": 1}`.

    In a copy, only containers count: an equal number or string may be the same object by chance.
    """
    if update is state:
        return update
    if len(update) < 2 or not isinstance(state, Mapping) or len(update) < len(state):
        return {}
    if not all(name in update for name in state):
        return {}
    return {name: value for name, value in state.items() if update[name] is value and type(value) not in ATOMS}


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
