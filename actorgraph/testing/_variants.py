"""Telling apart the results of runs that should be alike."""

from collections.abc import Mapping
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._types.containers import LISTS
from actorgraph._values.records import fields_of, is_record


@attrs.frozen
class Variant:
    """One of the results of a field, and the seeds that give it. `ag.DELETE` stands for a key that is absent."""

    value: Any
    seeds: tuple[int, ...]


def variants(by_seed: Mapping[int, Any]) -> tuple[Variant, ...]:
    """The different values, each with its seeds."""
    groups: list[tuple[Any, list[int]]] = []
    for seed, value in by_seed.items():
        seeds = next((seeds for known, seeds in groups if _alike(known, value)), None)
        if seeds is None:
            groups.append((value, [seed]))
        else:
            seeds.append(seed)
    return tuple(Variant(value, tuple(seeds)) for value, seeds in groups)


def _alike(left: Any, right: Any) -> bool:
    # Unlike ==, a diff takes NaN for itself and does not take True for 1. Both ignore the order of keys.
    return not ag.diff(left, right) and _same_key_order(left, right)


def _same_key_order(left: Any, right: Any) -> bool:
    """Whether the maps inside two equal values, at any depth, have their keys in the same order."""
    pairs = [(left, right)]
    seen: dict[tuple[int, int], object] = {}  # it holds each pair, so that the ids are not reused
    while pairs:
        a, b = pair = pairs.pop()
        if a is b or seen.setdefault((id(a), id(b)), pair) is not pair:
            continue
        if isinstance(a, Mapping):
            if list(a) != list(b):
                return False
            pairs += zip(a.values(), b.values(), strict=True)
        elif isinstance(a, (*LISTS, tuple)):
            pairs += zip(a, b, strict=True)
        elif is_record(a):
            others = fields_of(b)
            pairs += ((value, others[name]) for name, value in fields_of(a).items())
    return True
