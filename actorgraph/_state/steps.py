"""The steps of the reducers for single values, lists and sets, and of a user's own reducer."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import attrs

from actorgraph._errors import ValidationError, redacted, redacting
from actorgraph._types.containers import LISTS, SETS, conform, family, fit, holders, item_shape, list_types
from actorgraph._types.errors import misplaced, not_a, refusal
from actorgraph._types.shapes import ANY, Items, Pairs, Shape
from actorgraph._values.compare import Edit, edits
from actorgraph._values.containers import extend, include, splice
from actorgraph._values.display import name_of, show, show_type
from actorgraph._values.freeze import MAX_NESTING, freeze
from actorgraph._values.maps import in_order
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict, FrozenList
from actorgraph._values.scalars import PRIMITIVES
from actorgraph._values.updates import ABSENT, DELETE, Marker


class Applied:
    """The outcome of one update.

    `effect` replays it with no reducer. `places` are the places written, changed or not. `gathered` has, for each
    `gather` field, the number of items added, or None if the field was overwritten. `update` is the update as it
    was given, frozen. `behind` is the argument of `Schema.apply`, carried here for the steps to use.
    """

    __slots__ = ("behind", "effect", "gathered", "places", "state", "update")
    state: Any
    update: Mapping[str, Any]

    def __init__(self, behind: Callable[[Path], int] | None = None) -> None:
        self.behind = behind
        self.effect: list[Edit] = []
        self.places: list[Path] = []
        self.gathered: list[tuple[Path, int | None]] = []


Step = Callable[[Any, Any, Path, Applied], tuple[Any, Any]]
"""From the old value (or ABSENT) and what the update gives: the new value, and what was given, frozen.

A step returns the old object itself when nothing changed."""


@attrs.frozen
class Site:
    """One field, as its reducer sees it. `limit` is its max_nesting; with `races`, the places written are noted."""

    shape: Shape = ANY
    opaque: bool = False
    limit: int = MAX_NESTING
    races: bool = True

    def frozen(self, value: Any, path: Path) -> Any:
        """`value` frozen, even for an opaque field. A marker inside it is refused as misplaced."""
        try:
            return freeze(value, path, self.limit, in_state=True)
        except ValidationError as error:
            if isinstance(error.value, Marker):
                raise misplaced(error.value, error.path) from None
            raise

    def admit(self, value: Any, path: Path) -> Any:
        """A new value as the field keeps it: frozen, unless the field is opaque."""
        if not self.opaque:
            return self.frozen(value, path)
        if isinstance(value, Marker):
            raise misplaced(value, path)
        return value

    def admit_items(self, items: Any, path: Path) -> Any:
        """Freeze a list of items. In an opaque field only the list is frozen."""
        if self.opaque:
            return FrozenList([self.admit(item, (*path, index)) for index, item in enumerate(items)])
        return self.frozen(items, path)

    def note(self, old: Any, value: Any, path: Path, out: Applied) -> Any:
        """Record the change from `old` to `value`, and return the one to keep."""
        if old is value:
            return old
        if old is ABSENT:
            out.effect.append(("add", path, None, value))
        elif type(value) in PRIMITIVES:
            if type(old) is type(value) and old == value:
                return old
            out.effect.append(("replace", path, old, value))
        elif self.opaque:
            out.effect.append(("replace", path, old, value))
        elif found := edits(old, value, path, exact=True):
            out.effect += found
        else:
            return old
        return value


def replace_step(site: Site) -> Step:
    shape, scalars, races = site.shape, site.shape.scalars, site.races

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if races:
            out.places.append(path)
        if type(new) not in scalars:
            new = fit(site.admit(new, path), shape, path)
        return site.note(old, new, path, out), new

    return step


def fold_step(site: Site, name: str, combine: Callable[[Any, Any], Any]) -> Step:
    """For `add`, `minimum` and `maximum`. Where there is no value yet, the first is taken as it is."""
    shape, scalars = site.shape, site.shape.scalars

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if type(new) not in scalars:
            new = site.admit(new, path)
            if not isinstance(new, timedelta):
                new = fit(new, shape, path)
        try:
            value = new if old is ABSENT or old is None else combine(old, new)
        except Exception as error:
            reason = f"{name} cannot combine it with"
            raise refusal(path, new, f"{reason} {show(old)} ({error}).", f"{reason} {show_type(old)}.") from error
        if type(value) not in scalars:
            value = site.admit(value, path)
            value = shape.check(value if shape is ANY else conform(value, shape), path)
        return site.note(old, value, path, out), new

    return step


def list_step(site: Site, *, gathers: bool = False, keep: int | None = None) -> Step:
    """For `append`, `append_last` and `gather`."""
    (holder,) = holders(site.shape, "list")
    make, item = family(holder, "list"), item_shape(holder)
    lists, scalars, test = list_types(holder), item.scalars, item.test

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if isinstance(new, lists):
            items = new = site.admit_items(new, path)
            for each in items:
                if type(each) not in scalars and not test(each):
                    raise holder.fault(make(items), path)
        else:
            new = item.check(site.admit(new, path), path)
            items = (new,)
        if keep is not None and len(items) > keep:
            items = items[-keep:]
        if gathers and items:
            out.gathered.append((path, len(items)))
        if type(old) is not make and not isinstance(old, lists):
            if old is not ABSENT and old is not None:
                raise not_a("list", old, new, path)
            return site.note(old, make(items), path, out), new
        if not items:
            return old, new
        if keep is not None:
            old = _drop_oldest(old, len(old) + len(items) - keep, path, out)
        later = out.behind(path) if gathers and out.behind is not None else 0
        index = at = len(old) - later
        for each in items:
            out.effect.append(("add", (*path, index), None, each))
            index += 1
        return splice(old, at, 0, items) if later else extend(old, items), new

    return step


def _drop_oldest(old: Any, count: int, path: Path, out: Applied) -> Any:
    if count <= 0:
        return old
    out.effect += [("remove", (*path, 0), item, None) for item in old[:count]]
    return splice(old, 0, count, ())


def union_step(site: Site) -> Step:
    (holder,) = holders(site.shape, "set")
    make, item = family(holder, "set"), item_shape(holder)

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if isinstance(new, LISTS):
            items = new = site.admit_items(new, path)
        elif isinstance(new, SETS):
            items = new = frozenset(site.admit_items(new, path)) if site.opaque else site.admit(new, path)
        else:
            new = site.admit(new, path)
            items = (new,)
        try:
            members = dict.fromkeys(item.check(member, path) for member in in_order(items))
        except TypeError as error:
            raise refusal(path, new, f"the members of a set must be hashable ({error}).") from error
        if old is ABSENT or old is None:
            return site.note(old, make(members), path, out), new
        if not isinstance(old, SETS):
            raise not_a("set", old, new, path)
        added = [member for member in members if member not in old]
        out.effect += [("include", path, None, member) for member in added]
        return (include(old, added) if added else old), new

    return step


def custom_step(site: Site, reducer: Callable[[Any, Any], Any]) -> Step:
    """For a user's reducer. What it is given may be of any type; what it returns must fit the field.

    Where there is no value yet, the first is taken as it is: a made-up start such as 0 would be wrong for `max`.
    """
    shape = site.shape

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        new = _admit_with_markers(new, path, site)
        try:
            value = new if old is ABSENT else reducer(old, new)
        except Exception as error:
            problem = f"its reducer {name_of(reducer)} raised {type(error).__name__}"
            rule = "(A reducer returns a new value and changes no argument.)"
            raise refusal(path, new, f"{problem}: {error} {rule}", f"{problem}. {rule}") from error
        value = site.admit(value, path)
        if shape is not ANY and not site.opaque:
            value = conform(value, shape)
        start = len(out.effect)
        value = site.note(old, value, path, out)
        if not all(_edit_fits(edit, shape, len(path)) for edit in out.effect[start:]) and not shape.test(value):
            fault = shape.fault(value, path)
            source = f"That came from the reducer {name_of(reducer)}."
            if old is ABSENT:
                source = f"It has no value yet, so the reducer {name_of(reducer)} did not run. Give it a default."
            redacting(fault, f"{redacted(fault)} ({source})").args = (f"{fault.args[0]} ({source})",)
            raise fault
        return value, new

    return step


def _admit_with_markers(new: Any, path: Path, site: Site) -> Any:
    """Freeze around any markers, which a user's reducer may hand on to a built-in one."""
    if isinstance(new, Marker):
        return new if new is DELETE else type(new)(site.admit(new.value, path))
    try:
        return site.admit(new, path)
    except ValidationError as error:
        if not isinstance(error.value, Marker) or not isinstance(new, Mapping | list):
            raise
    if isinstance(new, list):
        return FrozenList([_admit_with_markers(item, (*path, at), site) for at, item in enumerate(new)])
    return FrozenDict({key: _admit_with_markers(item, (*path, key), site) for key, item in new.items()})


def _edit_fits(edit: Edit, shape: Shape, depth: int) -> bool:
    """Whether an edit surely keeps a value within `shape`, told without looking at the rest of the value."""
    op, path, _, new = edit
    for key in path[depth:]:
        if shape is ANY:
            return True
        if isinstance(shape, Items):
            shape = shape.item
        elif isinstance(shape, Pairs) and shape.key.test(key):
            shape = shape.value
        else:
            return False
    if op == "include":
        return shape is ANY or (isinstance(shape, Items) and shape.item.test(new))
    return op in ("remove", "exclude") or shape.test(new)
