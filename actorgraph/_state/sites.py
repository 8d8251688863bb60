"""What a reducer works with: the site it writes to, and the record of what it did."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorgraph._types.errors import misplaced
from actorgraph._types.shapes import ANY, Shape
from actorgraph._values.compare import Edit, edits
from actorgraph._values.freeze import MAX_NESTING, freeze
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenList
from actorgraph._values.scalars import PRIMITIVES
from actorgraph._values.updates import ABSENT, Marker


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

    def admit(self, value: Any, path: Path) -> Any:
        """Freeze a value on its way in."""
        if not self.opaque:
            return freeze(value, path, self.limit, in_state=True)
        if isinstance(value, Marker):
            raise misplaced(value, path)
        return value

    def admit_items(self, items: Any, path: Path) -> Any:
        """Freeze a list of items. In an opaque field only the list is frozen."""
        if self.opaque:
            return FrozenList([self.admit(item, (*path, index)) for index, item in enumerate(items)])
        return freeze(items, path, self.limit, in_state=True)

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
