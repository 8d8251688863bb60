"""What a reducer works with: the site it writes to, and the record of what it did."""

from collections import abc
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorgraph._errors import ValidationError
from actorgraph._state.diff import Edit, edits
from actorgraph._state.freeze import freeze
from actorgraph._state.maps import PMap, PSet
from actorgraph._state.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._state.shapes import ANY, SCALARS, Items, Keys, Pairs, Path, Shape, refusal
from actorgraph._state.updates import ABSENT, Marker, Overwrite, Remove
from actorgraph._state.vector import PVector

LISTS = (list, PVector)
MAPS = (dict, PMap, Mapping)
SETS = (set, frozenset, PSet)

# For each kind of collection, the container that keeps the promise of each annotation.
_FAMILIES: dict[str, dict[Any, Any]] = {
    "list": {list: FrozenList, abc.MutableSequence: FrozenList, tuple: tuple}
    | dict.fromkeys((abc.Sequence, abc.Reversible, abc.Collection, abc.Iterable, Any), PVector),
    "set": {set: FrozenSet, abc.MutableSet: FrozenSet, frozenset: frozenset}
    | dict.fromkeys((abc.Set, abc.Collection, abc.Iterable, Any), PSet),
    "map": {dict: FrozenDict, abc.MutableMapping: FrozenDict, abc.Mapping: PMap, Any: PMap},
}


class Applied:
    """The outcome of one update.

    `effect` replays it with no reducer. `places` are the places written, changed or not. `gathered` has, for each
    `gather` field, the number of items added, or None if the field was overwritten.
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
    """One field, as its reducer sees it."""

    shape: Shape = ANY
    opaque: bool = False
    limit: int = 100
    races: bool = True

    def admit(self, value: Any, path: Path) -> Any:
        """Freeze a value on its way in."""
        if not self.opaque:
            return freeze(value, path, self.limit)
        if isinstance(value, Marker):
            raise misplaced(value, path)
        return value

    def admit_items(self, items: Any, path: Path) -> Any:
        """Freeze a list of items. In an opaque field only the list is frozen."""
        if self.opaque:
            return FrozenList([self.admit(item, (*path, index)) for index, item in enumerate(items)])
        return freeze(items, path, self.limit)

    def note(self, old: Any, value: Any, path: Path, out: Applied) -> Any:
        """Record the change from `old` to `value`, and return the one to keep."""
        if old is value:
            return old
        if old is ABSENT:
            out.effect.append(("add", path, None, value))
        elif type(value) in SCALARS:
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


def misplaced(marker: Marker, path: Path) -> ValidationError:
    if isinstance(marker, Remove):
        return refusal(path, marker, "ag.remove(id) works only as an item for a field whose reducer is ag.upsert.")
    name = "ag.overwrite" if isinstance(marker, Overwrite) else "ag.DELETE"
    return refusal(path, marker, f"{name} works only on a whole field, or on a key under ag.merge or ag.deep_merge.")


def reworded(error: ValidationError) -> ValidationError:
    """Freezing refuses a marker as an unknown object; say what is really wrong."""
    if isinstance(error.value, Marker) and "opaque" in str(error):
        return misplaced(error.value, error.path)
    return error


def holders(shape: Shape, kind: str) -> list[Shape]:
    """The options of `shape` that can hold a collection of this kind."""
    families = _FAMILIES[kind]
    return [s for s in shape.options if s is ANY or (isinstance(s, Items | Pairs | Keys) and s.cls in families)]


def family(holder: Shape, kind: str) -> Any:
    return _FAMILIES[kind][Any if holder is ANY else holder.cls]


def item_shape(holder: Shape) -> Shape:
    return holder.item if isinstance(holder, Items) else ANY


def conform(value: Any, shape: Shape) -> Any:
    """Move a collection into the container that `shape` promises. Anything else is returned as it is."""
    if isinstance(value, LISTS) or type(value) is tuple:
        kind = "list"
    elif isinstance(value, SETS):
        kind = "set"
    elif isinstance(value, dict | PMap):
        kind = "map"
    else:
        return value
    found = holders(shape, kind)
    if len(found) != 1:
        return value
    make = family(found[0], kind)
    if type(value) is make or (type(value) is tuple and (make is not PVector or shape is ANY)):
        return value
    return make(value)


def fit(value: Any, shape: Shape, path: Path) -> Any:
    """Check a frozen value. A persistent collection will do for a built-in one, and is copied into it."""
    if shape.test(value):
        return value
    if isinstance(value, PVector | PMap | PSet):
        return shape.check(conform(value, shape), path)
    raise shape.fault(value, path)
