"""A subgraph's state, stored as its difference from states that a reader already has.

Otherwise each of a thousand subgraph turns would store again the long list that they all inherit.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from actorgraph._journal.changes import kept_length
from actorgraph._state.schema import Schema
from actorgraph._values.compare import Edit, edits
from actorgraph._values.freeze import ATOMS
from actorgraph._values.patch import patch, put
from actorgraph._values.readonly import CONTAINERS
from actorgraph._values.records import fields_of, is_record, with_fields

_FEW_EDITS = 8


@attrs.frozen
class Difference:
    """`own` is the state with None in the fields that are `taken` from each source. The `effect` then edits those."""

    own: Any
    taken: list[list[str]]
    effect: list[Edit]


def difference(state: Any, schema: Schema, *sources: Any) -> Difference:
    """A field is taken from a source that has the very value, or else from the first that has one like it."""
    held = [{} if source is None else values_of(source) for source in sources]
    taken, effect = [list[str]() for _ in sources], list[Edit]()
    for name, value in schema.values(state).items():
        candidates = [(values[name], names) for values, names in zip(held, taken, strict=True) if name in values]
        for other, names in sorted(candidates, key=lambda candidate: candidate[0] is not value):
            if (found := _short_edits(other, value, name)) is not None:
                names.append(name)
                effect += found
                break
    blank = [name for names in taken for name in names]
    return Difference(_blanked(state, schema, blank) if blank else state, taken, effect)


def restored(own: Any, taken: Iterable[tuple[str, Any]], effect: Sequence[Edit]) -> Any:
    return patch(_with_values(own, taken), effect)


def values_of(state: Any) -> Mapping[str, Any]:
    return fields_of(state) if is_record(state) else state


def _short_edits(other: Any, value: Any, name: str) -> list[Edit] | None:
    """The edits from `other` to `value`, if they are likely to take less space than `value` itself."""
    if value is other:
        return None if type(value) in ATOMS - {str, bytes} else []
    if type(value) is not type(other):
        return None
    if hasattr(value, "__ag_state__"):
        return edits(other, value, (name,), exact=True)
    if type(value) in (str, bytes) and kept_length(other, value):
        return [("replace", (name,), other, value)]
    if type(value) not in CONTAINERS or 2 * len(value) <= len(other):
        return None
    found = edits(other, value, (name,), exact=True)
    return found if len(found) <= max(len(value) // 2, _FEW_EDITS) else None


def _blanked(state: Any, schema: Schema, names: Iterable[str]) -> Any:
    """The state with None in these fields. A channel keeps its shape, since the codec finds it by position."""
    values, pairs = schema.values(state), []
    for name in names:
        channel = schema.field(name).channel
        pairs.append((name, None if channel is None else _blanked(values[name], channel, channel.values(values[name]))))
    return _with_values(state, pairs)


def _with_values(state: Any, pairs: Iterable[tuple[str, Any]]) -> Any:
    return with_fields(state, dict(pairs)) if is_record(state) else put(state, pairs)
