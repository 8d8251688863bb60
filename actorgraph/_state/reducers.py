"""The built-in reducers, the step that each reducer compiles to, and what each expects of JSON input."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs

from actorgraph._errors import GraphError, ValidationError
from actorgraph._state import steps
from actorgraph._state.merge import Merger
from actorgraph._state.messages import MessageList, checked_format
from actorgraph._state.steps import Applied, FieldRules, Step
from actorgraph._state.upsert import Key, Upserter
from actorgraph._types.compile import shape_of
from actorgraph._types.containers import LISTS, MAPS, SETS, item_shape, list_types, options_for
from actorgraph._types.shapes import ANY, MappingOf, Shape
from actorgraph._types.structure import build, build_key
from actorgraph._values.langgraph import is_add_messages
from actorgraph._values.maps import in_order
from actorgraph._values.paths import Path
from actorgraph._values.updates import Marker, Overwrite

ReducerFunction = Callable[[Any, Any], Any]
Kind = Literal["list", "map", "set"]


@attrs.frozen(repr=False)
class Reducer:
    """A built-in reducer. Called as `(old, new)` it returns the frozen result, or raises `ValidationError`."""

    name: str
    compile: Callable[[FieldRules], Step] = attrs.field(eq=False)
    kind: Kind | None = None
    argument: Any = None

    def __call__(self, old: Any, new: Any, /) -> Any:
        plain = {"list": list, "map": dict, "set": set, None: Any}[self.kind]
        rules = FieldRules(shape_of(plain) if isinstance(old, list | dict | set) else ANY)
        if type(new) is Overwrite:
            return rules.admit(new.value, ())
        if self is deep_merge and not isinstance(new, MAPS):
            return rules.admit(new, ())
        return self.compile(rules)(rules.admit(old, ()), new, (), Applied())[0]

    def __repr__(self) -> str:
        return self.name if self.argument is None else f"{self.name}({self.argument!r})"


replace = Reducer("replace", steps.replace_step)
"""Takes the new value. This is the default."""

append = Reducer("append", steps.list_step, "list")
"""Adds items in commit order, or in graph order under branch isolation. Anything but a list is one item."""

gather = Reducer("gather", lambda rules: steps.list_step(rules, gathers=True), "list")
"""Adds items at their place in graph order, whatever the timing. Anything but a list is one item."""

merge = Reducer("merge", lambda rules: Merger(rules, deep=False).step, "map")
"""Sets the given keys of a map. `DELETE` removes a key."""

deep_merge = Reducer("deep_merge", lambda rules: Merger(rules, deep=True).step, "map")
"""Like `merge`, but recurses where both sides are maps."""

union = Reducer("union", steps.union_step, "set")
"""Adds members to a set. Anything but a set or a list is one member."""

add = Reducer("add", lambda rules: steps.fold_step(rules, "add", operator.add))
"""Adds with `+`."""

minimum = Reducer("minimum", lambda rules: steps.fold_step(rules, "minimum", min))
"""Keeps the smaller value. A field that holds None takes the new one."""

maximum = Reducer("maximum", lambda rules: steps.fold_step(rules, "maximum", max))
"""Keeps the larger value. A field that holds None takes the new one."""


def append_last(n: int) -> Reducer:
    """A reducer like `append` that keeps only the last `n` items. Raises `GraphError` unless `n` is at least 1."""
    if type(n) is not int or n < 1:
        raise GraphError(f"append_last needs the number of items to keep, at least 1, not {n!r}.")
    return Reducer("append_last", lambda rules: steps.list_step(rules, keep=n), "list", n)


def upsert(key: Key = "id") -> Reducer:
    """A reducer for a list whose items are replaced by `key`, added, or dropped with `remove(id)`.

    `key` names an item's key or attribute, or is a function of the item.
    """
    if not isinstance(key, str) and not callable(key):
        raise GraphError(f"upsert needs the name of each item's id, as in upsert(key='id'), not {key!r}.")
    return Reducer("upsert", lambda rules: Upserter(rules, key).step, "list", key)


def resolve_reducer(reducer: Any, shape: Shape) -> Any:
    """The built-in that a declared reducer stands for, such as `gather` for `operator.add` on a list."""
    if reducer is None:
        return replace
    if is_add_messages(reducer):
        format = checked_format(reducer)
        return Reducer("add_messages", lambda rules: MessageList(rules, format).step, "list", format)
    if reducer is upsert:
        return upsert()
    if reducer is append_last:
        raise GraphError("append_last needs the number of items to keep. Write ag.append_last(10).")
    if shape is not ANY and reducer in (operator.add, operator.iadd, operator.concat, operator.iconcat):
        return gather if options_for(shape, "list") else add
    if shape is not ANY and reducer in (operator.or_, operator.ior):
        return merge if options_for(shape, "map") else union if options_for(shape, "set") else reducer
    return reducer


def is_messages(reducer: Any) -> bool:
    """Whether a resolved reducer is `add_messages`."""
    return isinstance(reducer, Reducer) and reducer.name == "add_messages"


def id_key(reducer: Any) -> Key | None:
    """Where a resolved reducer finds the id of an item, if it replaces items by their ids."""
    if isinstance(reducer, Reducer) and reducer.name == "upsert":
        key: Key = reducer.argument
        return key
    return "id" if is_messages(reducer) else None


def step_for(reducer: Any, rules: FieldRules) -> Step:
    """The step of a resolved reducer. For an operator on an `Any` field, it picks a built-in by each value's type."""
    if isinstance(reducer, Reducer):
        return reducer.compile(rules)
    if rules.shape is ANY and reducer is operator.add:
        return _by_value([(LISTS, gather.compile(rules))], add.compile(rules))
    if rules.shape is ANY and reducer is operator.or_:
        return _by_value(
            [(MAPS, merge.compile(rules)), (SETS, union.compile(rules))], steps.custom_step(rules, reducer)
        )
    return steps.custom_step(rules, reducer)


def _by_value(choices: list[tuple[Any, Step]], otherwise: Step) -> Step:
    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        for kinds, chosen in choices:
            if isinstance(old, kinds) or isinstance(new, kinds):
                return chosen(old, new, path, out)
        return otherwise(old, new, path, out)

    return step


def structure_value(value: Any, reducer: Any, shape: Shape, path: Path) -> Any:
    """Build from JSON what `reducer` expects for a field of this shape: a whole value, some items, or some keys."""
    if not isinstance(reducer, Reducer):
        try:
            return _structure_one(value, shape, path)
        except ValidationError:
            return value  # a user's reducer may take a type other than the field's
    if reducer.kind is None:
        return _structure_one(value, shape, path)
    if reducer.kind == "map":
        return _structure_map(value, shape, path, reducer is deep_merge)
    (option,) = options_for(shape, reducer.kind)
    many = (*LISTS, *SETS) if reducer.kind == "set" else list_types(option)
    if isinstance(value, many):
        return [_structure_one(item, item_shape(option), (*path, at)) for at, item in enumerate(in_order(value))]
    return _structure_one(value, item_shape(option), path)


def _structure_one(value: Any, shape: Shape, path: Path) -> Any:
    if type(value) is Overwrite:
        return Overwrite(build(value.value, shape, path))
    return value if isinstance(value, Marker) else build(value, shape, path)


def _structure_map(value: Any, shape: Shape, path: Path, deep: bool) -> Any:
    if not isinstance(value, Mapping) or not shape.maps:
        return _structure_one(value, shape, path)
    option = shape.maps[0]
    if len(shape.maps) > 1 or option.cls is None:
        return value
    built = {}
    for key, item in value.items():
        if isinstance(option, MappingOf):
            key = build_key(key, option, (*path, key))
        where = (*path, key)
        inner = option.child(key, item, where)
        built[key] = _structure_map(item, inner, where, deep) if deep else _structure_one(item, inner, where)
    return built
