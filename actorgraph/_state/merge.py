"""The step of `merge` and `deep_merge`."""

from typing import Any

import attrs

from actorgraph._state.steps import Applied, FieldRules
from actorgraph._types.containers import MAPS, container_class, fit
from actorgraph._types.shapes import ANY, Shape, TypedDictOf, refusal, wrong_container
from actorgraph._values.maps import PMap
from actorgraph._values.patch import drop, put
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.scalars import PRIMITIVES
from actorgraph._values.updates import ABSENT, DELETE, TOUCH, Overwrite


def _level(shape: Shape, outer: Any) -> tuple[Shape, Any]:
    """The shape and the container class of a map. Under `Any`, it takes the class of the map around it, `outer`."""
    if len(shape.maps) != 1:
        return ANY, FrozenDict
    (option,) = shape.maps
    return option, outer if option is ANY else container_class(option, "map")


def conform_maps(value: Any, shape: Shape, outer: Any = PMap, path: Path = ()) -> Any:
    """Move a frozen map, and the maps in it, into the containers that `deep_merge` would give them."""
    if not isinstance(value, dict | PMap):
        return value
    option, make = _level(shape, outer)
    if make is PMap and type(value) is PMap:
        return value
    return make(
        {k: conform_maps(item, option.child(k, item, (*path, k)), make, (*path, k)) for k, item in value.items()}
    )


@attrs.frozen
class Merger:
    """Its methods take and return the same as a step. `outer` is the container class of the enclosing map."""

    rules: FieldRules
    deep: bool

    def step(self, old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        shape = self.rules.shape
        if not isinstance(new, MAPS):
            if not self.deep and (new is not None or shape is ANY):
                raise refusal(path, new, "merge takes a mapping. Give one, or use ag.overwrite.")
            return self._leaf(old, new, path, out, shape, PMap)
        if not self.deep and old is not ABSENT and old is not None and not isinstance(old, MAPS):
            raise wrong_container("mapping", old, new, path)
        return self._map(old, new, path, out, shape, PMap)

    def _leaf(self, old: Any, new: Any, path: Path, out: Applied, shape: Shape, outer: Any) -> tuple[Any, Any]:
        rules, marked = self.rules, type(new) is Overwrite
        value = rules.admit(new.value if marked else new, path)
        if marked and self.deep and not rules.opaque:
            value = conform_maps(value, shape, outer, path)
        value = fit(value, shape, path)
        if rules.races:
            out.places.append(path)
        return rules.record_change(old, value, path, out), Overwrite(value) if marked else value

    def _map(self, old: Any, new: Any, path: Path, out: Applied, shape: Shape, outer: Any) -> tuple[Any, Any]:
        if len(path) > self.rules.limit:
            limit = self.rules.limit
            raise refusal(path, new, f"it contains itself, or nests more than {limit} deep. See max_nesting.")
        if not shape.maps:
            raise shape.mismatch(new, path)
        option, make = _level(shape, outer)
        if self.deep and not new and self.rules.races:
            out.places.append((*path, TOUCH))
        fresh, start = not isinstance(old, dict | PMap), len(out.effect)
        changed, dropped, given = self._keys({} if fresh else old, new, path, out, option, make)
        if fresh:
            del out.effect[start:]  # a new map is one edit, not one for each key
            value = self.rules.record_change(old, make(changed), path, out)
        else:
            value = put(old, changed.items()) if changed else old
            value = drop(value, dropped) if dropped else value
        if len(shape.maps) > 1 or (fresh and isinstance(option, TypedDictOf)):
            shape.check(value, path)
        unmarked = fresh and all(item is changed.get(key, ABSENT) for key, item in given.items())
        return value, value if unmarked else FrozenDict(given)

    def _keys(
        self, old: Any, new: Any, path: Path, out: Applied, option: Shape, make: Any
    ) -> tuple[dict[Any, Any], list[Any], dict[Any, Any]]:
        changed, dropped, given = {}, [], {}
        for key, item in new.items():
            if type(key) not in PRIMITIVES:
                key = self.rules.frozen(key, path)
            where, before = (*path, key), old.get(key, ABSENT)
            shape = option.child(key, item, where)
            if item is DELETE:
                given[key] = self._delete(before, where, out, option)
                if before is not ABSENT:
                    dropped.append(key)
                continue
            descend = self.deep and type(item) not in PRIMITIVES and isinstance(item, MAPS)
            value, given[key] = (self._map if descend else self._leaf)(before, item, where, out, shape, make)
            if value is not before:
                changed[key] = value
        return changed, dropped, given

    def _delete(self, before: Any, path: Path, out: Applied, option: Shape) -> Any:
        if isinstance(option, TypedDictOf) and path[-1] in option.required:
            raise refusal(path, DELETE, f"{option.name} requires this key. Give it a value, or mark it NotRequired.")
        if self.rules.races:
            out.places.append(path)
        if before is not ABSENT:
            out.effect.append(("remove", path, before, None))
        return DELETE
