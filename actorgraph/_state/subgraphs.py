"""The fields that a subgraph's state shares with its parent's, and how an edit of the parent's applies to them."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actorgraph._errors import ValidationError
from actorgraph._state.reducers import Reducer, deep_merge, id_key, merge, replace
from actorgraph._state.schema import Field, Schema
from actorgraph._state.steps import Applied
from actorgraph._state.upsert import id_of
from actorgraph._types.containers import LISTS
from actorgraph._values.compare import edits
from actorgraph._values.readonly import FrozenDict, FrozenList
from actorgraph._values.records import is_named_tuple
from actorgraph._values.updates import ABSENT, DELETE, Overwrite, Remove, replaces_whole

Update = Mapping[str, Any]


def with_parent_values(child: Schema, state: Any, names: Iterable[str], parent: Schema, parent_state: Any) -> Any:
    """The child's `state`, with the parent's values for these fields. That is how a child reads shared live fields."""
    values = parent.values(parent_state)
    return child.assign(state, {name: values[name] for name in names if name in values})


def same_reducer(outer: Field, inner: Field) -> bool:
    """Whether an update of the child's field `inner` means the same for the parent's field `outer`."""
    if outer.rules.live != inner.rules.live or (outer.rules.live and outer.type != inner.type):
        return False
    if outer.channel is None or inner.channel is None:
        return outer.channel is inner.channel and bool(outer.reducer == inner.reducer)
    fields = outer.channel.fields or {}
    return all(name in fields and same_reducer(fields[name], f) for name, f in (inner.channel.fields or {}).items())


def inherited_values(parent: Schema, child: Schema, state: Any) -> dict[str, Any]:
    """The parent's values for the fields that the child has too, also within channels of different classes."""
    values = parent.values(state)
    if child.fields is None:
        return dict(values)
    return {name: _inherited(parent.field(name), f, values[name]) for name, f in child.fields.items() if name in values}


def _inherited(outer: Field, inner: Field, value: Any) -> Any:
    if outer.channel is None or inner.channel is None or outer.channel.cls is inner.channel.cls:
        return value
    return inherited_values(outer.channel, inner.channel, value)


def for_child(parent: Schema, child: Schema, edit: Update, after: Any) -> dict[str, Any]:
    """An edit of the parent, which left it as `after`, as an update of those of its fields that the child has too.

    Where the child's field would take the update in another way, it is set to the parent's new value instead.
    """
    values, update = parent.values(after), {}
    for name, given in edit.items():
        if child.fields is not None and name not in child.fields:
            continue
        outer, inner = parent.field(name), child.field(name)
        if name not in values:
            update[name] = DELETE
        elif outer.channel and inner.channel and not replaces_whole(given):
            update[name] = for_child(outer.channel, inner.channel, given, values[name])
        elif not replaces_whole(given) and same_reducer(outer, inner):
            update[name] = given
        else:
            update[name] = Overwrite(_inherited(outer, inner, values[name]))
    return update


def after_edit(schema: Schema, updates: Sequence[Update], edit: Update, before: Any, after: Any) -> list[Update]:
    """Revise `updates`, which were made before `edit` but will be applied after it, so that they do not undo it.

    What the edit replaced is taken out of them. Where a write cannot be taken apart, that part of the edit is
    repeated in one more update at the end. `before` and `after` are the states on either side of the edit. An update
    that needs no change is returned as the same object.
    """
    revised, again, old, new = list(updates), {}, schema.values(before), schema.values(after)
    for name, given in edit.items():
        writers = [index for index, update in enumerate(revised) if name in update]
        if not writers:
            continue
        written = [revised[index][name] for index in writers]
        kept, repeated = _revise(schema.field(name), written, given, old.get(name, ABSENT), new.get(name, ABSENT))
        for index, value in zip(writers, kept, strict=True):
            if value is not revised[index][name]:
                revised[index] = _present({**revised[index], name: value})
        again[name] = repeated
    return [*revised, last] if (last := _present(again)) else revised


def _revise(field: Field, written: list[Any], given: Any, before: Any, after: Any) -> tuple[list[Any], Any]:
    """What is left of each write of one field, and what to repeat of the edit. ABSENT stands for nothing."""
    reducer = field.reducer
    if reducer is operator.or_ and all(isinstance(each, Mapping) for each in (given, *written)):
        reducer = merge
    if replaces_whole(given) or (reducer is replace and field.channel is None):
        return [ABSENT] * len(written), ABSENT
    if any(map(replaces_whole, written)):
        return written, given
    if field.channel is not None:
        revised = after_edit(field.channel, written, given, before, after)
        return [each or ABSENT for each in revised[: len(written)]], next(iter(revised[len(written) :]), ABSENT)
    if reducer is merge or reducer is deep_merge:
        return _without_keys(written, given, deep=reducer is deep_merge)
    if not isinstance(reducer, Reducer):
        return written, given if _is_repeatable(field, written, given, before, after) else ABSENT
    if (key := id_key(reducer)) is not None:
        return _without_ids(written, given, key), ABSENT
    return written, ABSENT


def _without_keys(written: list[Any], given: Any, *, deep: bool) -> tuple[list[Any], Any]:
    if not isinstance(given, Mapping):
        return [ABSENT] * len(written), ABSENT
    if not all(isinstance(each, Mapping) for each in written):
        return written, given
    kept, again = [dict(each) for each in written], {}
    for key, item in given.items():
        writers = [each for each in kept if key in each]
        left, again[key] = _without_keys([each[key] for each in writers], item if deep else None, deep=deep)
        for each, value in zip(writers, left, strict=True):
            each[key] = value
    left = [(_present(new) or ABSENT) if old.keys() & given else old for old, new in zip(written, kept, strict=True)]
    return left, _present(again) or ABSENT


def _without_ids(written: list[Any], given: Any, key: Any) -> list[Any]:
    def by_id(items: Any) -> list[tuple[Any, Any]]:
        items = items if isinstance(items, (*LISTS, tuple)) and not is_named_tuple(type(items)) else [items]
        return [(item.value if type(item) is Remove else id_of(item, key, ()), item) for item in items]

    edited = dict(by_id(given))
    return [FrozenList([item for id, item in by_id(each) if id not in edited]) or ABSENT for each in written]


def _is_repeatable(field: Field, written: list[Any], given: Any, before: Any, after: Any) -> bool:
    """Whether a user's reducer takes `given` a second time with no effect, as one that replaces things does.

    That must also hold with the writes ahead of the edit. A sum that the edit brought to its limit fails there.
    """

    def step(value: Any, update: Any) -> Any:
        return field.step(value, update, (field.name,), Applied())[0]

    try:
        in_order = functools.reduce(step, [*written, given], before)
        return not any(edits(value, step(value, given)) for value in (after, in_order))
    except ValidationError:
        return False


def _present(entries: Mapping[Any, Any]) -> Mapping[Any, Any]:
    return FrozenDict({key: value for key, value in entries.items() if value is not ABSENT})
