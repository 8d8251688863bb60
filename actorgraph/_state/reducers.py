"""The built-in reducers."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import attrs

from actorgraph._errors import GraphError
from actorgraph._state.merge import Merger
from actorgraph._state.steps import Applied, Site, Step, custom_step, fold_step, list_step, replace_step, union_step
from actorgraph._state.upsert import Key, Upserter
from actorgraph._types.compile import shape_of
from actorgraph._types.containers import LISTS, MAPS, SETS, holders
from actorgraph._types.shapes import ANY, Shape
from actorgraph._values.paths import Path
from actorgraph._values.updates import Overwrite

ReducerFunction = Callable[[Any, Any], Any]
Kind = Literal["list", "map", "set"]


@attrs.frozen(repr=False)
class Reducer:
    """A built-in reducer. Called as `(old, new)` it returns the frozen result, or raises `ValidationError`."""

    name: str
    compile: Callable[[Site], Step] = attrs.field(eq=False)
    kind: Kind | None = None
    argument: Any = None

    def __call__(self, old: Any, new: Any, /) -> Any:
        plain = {"list": list, "map": dict, "set": set, None: Any}[self.kind]
        site = Site(shape_of(plain) if isinstance(old, list | dict | set) else ANY)
        if type(new) is Overwrite:
            return site.admit(new.value, ())
        if self is deep_merge and not isinstance(new, MAPS):
            return site.admit(new, ())
        return self.compile(site)(site.admit(old, ()), new, (), Applied())[0]

    def __repr__(self) -> str:
        return self.name if self.argument is None else f"{self.name}({self.argument!r})"


replace = Reducer("replace", replace_step)
"""Takes the new value. This is the default."""

append = Reducer("append", list_step, "list")
"""Adds items at the end, in commit order. Anything but a list is one item."""

gather = Reducer("gather", lambda site: list_step(site, gathers=True), "list")
"""Adds items at their place in graph order, whatever the timing. Anything but a list is one item."""

merge = Reducer("merge", lambda site: Merger(site, deep=False).step, "map")
"""Sets the given keys of a map. `DELETE` removes a key."""

deep_merge = Reducer("deep_merge", lambda site: Merger(site, deep=True).step, "map")
"""Like `merge`, but recurses where both sides are maps."""

union = Reducer("union", union_step, "set")
"""Adds members to a set. Anything but a set or a list is one member."""

add = Reducer("add", lambda site: fold_step(site, "add", operator.add))
"""Adds with `+`."""

minimum = Reducer("minimum", lambda site: fold_step(site, "minimum", min))
"""Keeps the smaller value. A field that holds None takes the new one."""

maximum = Reducer("maximum", lambda site: fold_step(site, "maximum", max))
"""Keeps the larger value. A field that holds None takes the new one."""


def append_last(n: int) -> Reducer:
    """A reducer like `append` that keeps only the last `n` items. Raises `GraphError` unless `n` is at least 1."""
    if type(n) is not int or n < 1:
        raise GraphError(f"append_last needs the number of items to keep, at least 1, not {n!r}.")
    return Reducer("append_last", lambda site: list_step(site, keep=n), "list", n)


def upsert(key: Key = "id") -> Reducer:
    """A reducer for a list whose items are replaced by `key`, added, or dropped with `remove(id)`.

    `key` names an item's key or attribute, or is a function of the item.
    """
    if not isinstance(key, str) and not callable(key):
        raise GraphError(f"upsert needs the name of each item's id, as in upsert(key='id'), not {key!r}.")
    return Reducer("upsert", lambda site: Upserter(site, key).step, "list", key)


def meaning(reducer: Any, shape: Shape) -> Any:
    """The reducer that a declaration stands for. On a value of any type, an operator stays open until it is used."""
    if reducer is None:
        return replace
    if reducer is upsert:
        return upsert()
    if reducer is append_last:
        raise GraphError("append_last needs the number of items to keep. Write ag.append_last(10).")
    if shape is not ANY and reducer in (operator.add, operator.iadd, operator.concat, operator.iconcat):
        return gather if holders(shape, "list") else add
    if shape is not ANY and reducer in (operator.or_, operator.ior):
        return merge if holders(shape, "map") else union if holders(shape, "set") else reducer
    return reducer


def step_for(reducer: Any, site: Site) -> Step:
    """The step of a reducer that `meaning` gave. An operator still open goes by the values that it meets."""
    if isinstance(reducer, Reducer):
        return reducer.compile(site)
    if site.shape is ANY and reducer is operator.add:
        return _by_value([(LISTS, gather.compile(site))], add.compile(site))
    if site.shape is ANY and reducer is operator.or_:
        return _by_value([(MAPS, merge.compile(site)), (SETS, union.compile(site))], custom_step(site, reducer))
    return custom_step(site, reducer)


def _by_value(choices: list[tuple[Any, Step]], otherwise: Step) -> Step:
    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        for kinds, chosen in choices:
            if isinstance(old, kinds) or isinstance(new, kinds):
                return chosen(old, new, path, out)
        return otherwise(old, new, path, out)

    return step
