"""The step of `upsert`."""

import bisect
import sys
from collections.abc import Callable, Hashable
from typing import Any

from actorgraph._state.steps import Applied, FieldRules
from actorgraph._types.containers import MAPS, container_class, item_shape, list_types, options_for
from actorgraph._types.shapes import refusal, wrong_container
from actorgraph._values.display import name_of, show
from actorgraph._values.patch import splice
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenList
from actorgraph._values.updates import ABSENT, Remove
from actorgraph._values.vector import PVector

Key = str | Callable[[Any], Hashable]

_WORTH_KEEPING = 16
_FIRST_SWEEP = 16


def id_of(item: Any, key: Key, path: Path) -> Hashable:
    try:
        found: Hashable = key(item) if callable(key) else item[key] if isinstance(item, MAPS) else getattr(item, key)
        hash(found)
    except Exception as error:
        reason = f"upsert needs a hashable {name_of(key)} in each item"
        raise refusal(path, item, f"{reason} ({error!r}).", f"{reason} ({type(error).__name__}).") from error
    if found is None:
        raise refusal(path, item, f"upsert cannot tell items apart whose {name_of(key)} is None. Give each its own.")
    return found


class Index:
    """The position of each id: its serial number, less the earlier ones removed. So a removal renumbers nothing."""

    __slots__ = ("removed", "serials")

    def __init__(self, items: Any, key: Key, path: Path) -> None:
        self.serials: dict[Hashable, int] = {}
        self.removed: list[int] = []
        for position, item in enumerate(items):
            found = id_of(item, key, (*path, position))
            if self.serials.setdefault(found, position) != position:
                reason = "an earlier item has the {}. Drop one."
                raise refusal((*path, position), item, reason.format(f"id {show(found)}"), reason.format("same id"))

    def position(self, id: Hashable) -> int | None:
        serial = self.serials.get(id)
        return None if serial is None else serial - bisect.bisect_left(self.removed, serial)

    def add(self, id: Hashable) -> None:
        self.serials[id] = len(self.serials) + len(self.removed)

    def remove(self, id: Hashable) -> None:
        bisect.insort(self.removed, self.serials.pop(id))


class Indexes:
    """The index of each list that one field's `upsert` made, so that the next commit need not read the list again.

    A list carries its own index, so the two are freed together and any number of runs can each have one. A tuple can
    carry nothing, so its index waits in a table until nothing else refers to the tuple.

    An index is taken out while in use, with one atomic `pop`, so a failed update or another OS thread never sees one
    half changed.
    """

    def __init__(self) -> None:
        self._table: dict[int, tuple[Any, Index]] = {}
        self._sweep_at = _FIRST_SWEEP

    def take(self, value: Any) -> Index | None:
        if not isinstance(value, FrozenList | PVector):
            entry = self._table.pop(id(value), None)
            return entry and entry[1]
        carried = getattr(value, "_index", None)
        index: Index | None = carried.pop(self, None) if carried else None
        if index is not None:
            value._index = None  # subscribers may keep every old list
        return index

    def keep_if_worth_it(self, value: Any, index: Index) -> None:
        if len(value) < max(_WORTH_KEEPING, len(index.removed)):
            return
        if isinstance(value, FrozenList | PVector):
            value._index = {self: index}  # another field may hold the same list, and have another key
            return
        self._table[id(value)] = value, index  # holding the tuple keeps its id from being reused
        if len(self._table) > self._sweep_at:
            for key, entry in self._table.copy().items():
                if sys.getrefcount(entry[0]) <= 2:  # the entry, and this call
                    self._table.pop(key, None)
            self._sweep_at = _FIRST_SWEEP + 2 * len(self._table)


class Upserter:
    """The step of one field."""

    def __init__(self, rules: FieldRules, key: Key) -> None:
        (option,) = options_for(rules.shape, "list")
        self._rules, self._key = rules, key
        self._make, self._item = container_class(option, "list"), item_shape(option)
        self._lists = list_types(option)
        self._indexes = Indexes()

    def step(self, old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if isinstance(new, self._lists):
            items = [self._admit(item, (*path, at)) for at, item in enumerate(new)]
            given = FrozenList(items)
        else:
            given = self._admit(new, path)
            items = [given]
        if isinstance(old, self._lists):
            return self._write(old, items, path, out), given
        if old is not ABSENT and old is not None:
            raise wrong_container("list", old, given, path)
        start = len(out.effect)
        value = self._write(self._make(()), items, path, out)
        del out.effect[start:]  # a new list is one edit, not one for each item
        return self._rules.record_change(old, value, path, out), given

    def _admit(self, item: Any, path: Path) -> Any:
        if type(item) is Remove:
            return Remove(self._rules.admit(item.value, path))
        return self._item.check(self._rules.admit(item, path), path)

    def _write(self, value: Any, items: list[Any], path: Path, out: Applied) -> Any:
        index = self._indexes.take(value) or Index(value, self._key, path)
        value = write_items(self._rules, self._key, value, index, items, path, out)
        self._indexes.keep_if_worth_it(value, index)
        return value


def write_items(rules: FieldRules, key: Key, value: Any, index: Index, items: Any, path: Path, out: Applied) -> Any:
    """The list `value` with each item added, replaced or removed. `index` is brought up to date."""
    for item in items:
        found = id_of(item, _removed_id if type(item) is Remove else key, path)
        if rules.races:
            out.places.append((*path, found))
        at = index.position(found)
        if type(item) is Remove:
            if at is not None:
                out.effect.append(("remove", (*path, at), value[at], None))
                index.remove(found)
                value = splice(value, at, 1, ())
        elif at is None:
            out.effect.append(("add", (*path, len(value)), None, item))
            index.add(found)
            value = splice(value, len(value), 0, (item,))
        elif rules.record_change(before := value[at], item, (*path, at), out) is not before:
            value = splice(value, at, 1, (item,))
    return value


def _removed_id(marker: Remove) -> Any:
    return marker.value
