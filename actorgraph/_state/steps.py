"""Steps: a *step* is a reducer compiled for one field, which also freezes, checks and records what it writes.

Here are those for single values, lists, sets and a user's own reducer. `merge` and `upsert` have the others.
"""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import attrs

from actorgraph._errors import ValidationError, redacted, redacting
from actorgraph._types.containers import LISTS, SETS, conform, container_class, fit, item_shape, list_types, options_for
from actorgraph._types.shapes import ANY, CollectionOf, MappingOf, Shape, misplaced, refusal, wrong_container
from actorgraph._values.compare import Edit, edits
from actorgraph._values.display import name_of, show, show_type
from actorgraph._values.freeze import MAX_NESTING, freeze
from actorgraph._values.maps import in_order
from actorgraph._values.patch import extend, include, splice
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict, FrozenList
from actorgraph._values.scalars import PRIMITIVES
from actorgraph._values.updates import ABSENT, DELETE, Marker


class Applied:
    """The outcome of one update.

    `state` is the new state, and `update` the update as it was given, frozen. `effect` has the edits that repeat the
    change without a reducer. `places` are the paths that were written, changed or not, for finding conflicts.
    `gathered` has, for each `gather` field, the number of items added, or None if the field was overwritten. `behind`
    and `judged` are arguments of `Schema.apply`, carried here for the steps to use.
    """

    __slots__ = ("behind", "effect", "gathered", "judged", "places", "state", "update")
    state: Any
    update: Mapping[str, Any]

    def __init__(self, behind: Callable[[Path], int] | None = None, judged: bool = True) -> None:
        self.behind, self.judged = behind, judged
        self.effect: list[Edit] = []
        self.places: list[Path] = []
        self.gathered: list[tuple[Path, int | None]] = []

    def restart(self) -> None:
        """Forget what was recorded, so that a refused update can be tried again in another form."""
        self.effect, self.places, self.gathered = [], [], []


Step = Callable[[Any, Any, Path, Applied], tuple[Any, Any]]
"""`step(old, given, path, out)` returns the new value and a frozen copy of `given`, and records the change in `out`.

`old` is ABSENT if there is no value yet. If nothing changed, the new value is `old` itself."""


@attrs.frozen
class FieldRules:
    """What a step must know of its field. `limit` is max_nesting; `races` is whether parallel writes conflict."""

    shape: Shape = ANY
    opaque: bool = False
    limit: int = MAX_NESTING
    races: bool = True
    live: bool = False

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

    def record_change(self, old: Any, value: Any, path: Path, out: Applied) -> Any:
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


def replace_step(rules: FieldRules) -> Step:
    shape, scalars, races = rules.shape, rules.shape.scalars, rules.races

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if races:
            out.places.append(path)
        if type(new) not in scalars:
            new = fit(rules.admit(new, path), shape, path)
        return rules.record_change(old, new, path, out), new

    return step


def fold_step(rules: FieldRules, name: str, combine: Callable[[Any, Any], Any]) -> Step:
    """For `add`, `minimum` and `maximum`. Where there is no value yet, the first is taken as it is."""
    shape, scalars = rules.shape, rules.shape.scalars

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if type(new) not in scalars:
            new = rules.admit(new, path)
            if not isinstance(new, timedelta):
                new = fit(new, shape, path)
        try:
            value = new if old is ABSENT or old is None else combine(old, new)
        except Exception as error:
            reason = f"{name} cannot combine it with"
            raise refusal(path, new, f"{reason} {show(old)} ({error}).", f"{reason} {show_type(old)}.") from error
        if type(value) not in scalars:
            value = rules.admit(value, path)
            value = shape.check(value if shape is ANY else conform(value, shape), path)
        return rules.record_change(old, value, path, out), new

    return step


def list_step(rules: FieldRules, *, gathers: bool = False, keep: int | None = None) -> Step:
    """For `append`, `append_last` and `gather`."""
    (option,) = options_for(rules.shape, "list")
    make, item = container_class(option, "list"), item_shape(option)
    gathers = gathers and not rules.live
    lists, scalars, test = list_types(option), item.scalars, item.test

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if isinstance(new, lists):
            items = new = rules.admit_items(new, path)
            for each in items:
                if type(each) not in scalars and not test(each):
                    raise option.mismatch(make(items), path)
        else:
            new = item.check(rules.admit(new, path), path)
            items = (new,)
        if keep is not None and len(items) > keep:
            items = items[-keep:]
        if gathers and items:
            out.gathered.append((path, len(items)))
        if type(old) is not make and not isinstance(old, lists):
            if old is not ABSENT and old is not None:
                raise wrong_container("list", old, new, path)
            return rules.record_change(old, make(items), path, out), new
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


def union_step(rules: FieldRules) -> Step:
    (option,) = options_for(rules.shape, "set")
    make, item = container_class(option, "set"), item_shape(option)

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if isinstance(new, LISTS):
            items = new = rules.admit_items(new, path)
        elif isinstance(new, SETS):
            items = new = frozenset(rules.admit_items(new, path)) if rules.opaque else rules.admit(new, path)
        else:
            new = rules.admit(new, path)
            items = (new,)
        try:
            members = dict.fromkeys(item.check(member, path) for member in in_order(items))
        except TypeError as error:
            raise refusal(path, new, f"the members of a set must be hashable ({error}).") from error
        if old is ABSENT or old is None:
            return rules.record_change(old, make(members), path, out), new
        if not isinstance(old, SETS):
            raise wrong_container("set", old, new, path)
        added = [member for member in members if member not in old]
        out.effect += [("include", path, None, member) for member in added]
        return (include(old, added) if added else old), new

    return step


def custom_step(rules: FieldRules, reducer: Callable[[Any, Any], Any]) -> Step:
    """For a user's reducer. What it is given may be of any type; what it returns must fit the field.

    Where there is no value yet, the first is taken as it is: a made-up start such as 0 would be wrong for `max`.
    """
    shape = rules.shape

    def step(old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        new = _admit_with_markers(new, path, rules)
        try:
            value = new if old is ABSENT else reducer(old, new)
        except Exception as error:
            problem = f"its reducer {name_of(reducer)} raised {type(error).__name__}"
            rule = "(A reducer returns a new value and changes no argument.)"
            raise refusal(path, new, f"{problem}: {error} {rule}", f"{problem}. {rule}") from error
        value = rules.admit(value, path)
        if shape is not ANY and not rules.opaque:
            value = conform(value, shape)
        start = len(out.effect)
        value = rules.record_change(old, value, path, out)
        if not all(_edit_fits(edit, shape, len(path)) for edit in out.effect[start:]) and not shape.test(value):
            mismatch = shape.mismatch(value, path)
            source = f"That came from the reducer {name_of(reducer)}."
            if old is ABSENT:
                source = f"It has no value yet, so the reducer {name_of(reducer)} did not run. Give it a default."
            redacting(mismatch, f"{redacted(mismatch)} ({source})").args = (f"{mismatch.args[0]} ({source})",)
            raise mismatch
        return value, new

    return step


def _admit_with_markers(new: Any, path: Path, rules: FieldRules) -> Any:
    """Freeze around any markers, which a user's reducer may hand on to a built-in one."""
    if isinstance(new, Marker):
        return new if new is DELETE else type(new)(rules.admit(new.value, path))
    try:
        return rules.admit(new, path)
    except ValidationError as error:
        if not isinstance(error.value, Marker) or not isinstance(new, Mapping | list):
            raise
    if isinstance(new, list):
        return FrozenList([_admit_with_markers(item, (*path, at), rules) for at, item in enumerate(new)])
    return FrozenDict({key: _admit_with_markers(item, (*path, key), rules) for key, item in new.items()})


def _edit_fits(edit: Edit, shape: Shape, depth: int) -> bool:
    """Whether an edit surely keeps a value within `shape`, told without looking at the rest of the value."""
    op, path, _, new = edit
    for key in path[depth:]:
        if shape is ANY:
            return True
        if isinstance(shape, CollectionOf):
            shape = shape.item
        elif isinstance(shape, MappingOf) and shape.key.test(key):
            shape = shape.value
        else:
            return False
    if op == "include":
        return shape is ANY or (isinstance(shape, CollectionOf) and shape.item.test(new))
    return op in ("remove", "exclude") or shape.test(new)
