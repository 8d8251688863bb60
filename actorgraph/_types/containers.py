"""Which container holds a collection: a read-only built-in for `list`, say, and a persistent one for `Sequence`.

A `kind` is "list", "map" or "set". An `option` is one member of a union, or a whole shape that is no union.
"""

from collections import abc
from collections.abc import Mapping
from typing import Any

from actorgraph._types.shapes import ANY, CollectionOf, MappingOf, Shape, TypedDictOf
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._values.updates import ABSENT
from actorgraph._values.vector import PVector

LISTS = (list, PVector)
MAPS = (dict, PMap, Mapping)
SETS = (set, frozenset, PSet)

# For each kind of collection, the container to use for each annotation.
_CONTAINERS: dict[str, dict[Any, Any]] = {
    "list": {list: FrozenList, abc.MutableSequence: FrozenList, tuple: tuple}
    | dict.fromkeys((abc.Sequence, abc.Reversible, abc.Collection, abc.Iterable, Any), PVector),
    "set": {set: FrozenSet, abc.MutableSet: FrozenSet, frozenset: frozenset}
    | dict.fromkeys((abc.Set, abc.Collection, abc.Iterable, Any), PSet),
    "map": {dict: FrozenDict, abc.MutableMapping: FrozenDict, abc.Mapping: PMap, Any: PMap},
}


def options_for(shape: Shape, kind: str) -> list[Shape]:
    """The options of `shape` that can hold a collection of this kind."""
    collections = CollectionOf, MappingOf, TypedDictOf
    return [s for s in shape.options if s is ANY or (isinstance(s, collections) and s.cls in _CONTAINERS[kind])]


def container_class(option: Shape, kind: str) -> Any:
    """The class in which a collection of this shape is kept."""
    return _CONTAINERS[kind][Any if option is ANY else option.cls]


def list_types(option: Shape) -> tuple[Any, ...]:
    """What counts as several items for a list field. A tuple is one item, unless the field is itself a tuple."""
    return (*LISTS, tuple) if option.cls is tuple else LISTS


def item_shape(option: Shape) -> Shape:
    return option.item if isinstance(option, CollectionOf) else ANY


def conform(value: Any, shape: Shape) -> Any:
    """Move a collection into the container that `shape` calls for. Anything else is returned as it is."""
    if isinstance(value, LISTS) or type(value) is tuple:
        kind = "list"
    elif isinstance(value, SETS):
        kind = "set"
    elif isinstance(value, dict | PMap):
        kind = "map"
    else:
        return value
    found = options_for(shape, kind)
    if len(found) != 1:
        return value
    make = container_class(found[0], kind)
    if type(value) is make or (type(value) is tuple and (make is not PVector or shape is ANY)):
        return value
    return make(value)


def fit(value: Any, shape: Shape, path: Path) -> Any:
    """Check a frozen value. A persistent collection will do for a built-in one, and is copied into it."""
    if shape.test(value):
        return value
    if isinstance(value, PVector | PMap | PSet):
        return shape.check(conform(value, shape), path)
    raise shape.mismatch(value, path)


def empty(shape: Shape, kinds: tuple[str, ...]) -> Any:
    """The empty collection of the first of these kinds that `shape` takes, or ABSENT."""
    for kind in kinds:
        for option in options_for(shape, kind):
            if shape.test(value := container_class(option, kind)(())):
                return value
    return ABSENT
