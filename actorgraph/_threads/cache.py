"""Recently written threads, kept decoded so that the next run need not read them again.

A cached thread must be just what a load would give. So:

- It is used only while the store has the same summary and the same end. The summary has the id of the last writer, and
  a writer only ever appends, so no other writer, copy or new thread of that name can lead to the same two.
- It is used only under the blueprint that wrote it, and while no class has been registered since.
- Only the state is shared, and that is immutable. Each use gets a ledger of its own, so a run that fails changes
  nothing here.
- A thread is not kept if the codec has met a value that may change in place, or come back as another.
"""

import weakref
from collections import OrderedDict
from collections.abc import Iterator
from itertools import starmap
from typing import Any

import attrs

from actorgraph._core.ledger import Ledger
from actorgraph._errors import ValidationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.checkpoint import Checkpoint
from actorgraph._journal.replay import Loaded
from actorgraph._journal.summary import Summary
from actorgraph._journal.turns import Tally
from actorgraph._state.schema import Schema
from actorgraph._values.readonly import FrozenList
from actorgraph._values.records import layout_of

CACHE_BYTES = 16 * 2**20

_OVERHEAD_BYTES = 1024  # counted for each thread, besides its lines


class ListCopies:
    """Each list field of a state with a copy of it, since `heapq` can change even a read-only list."""

    def __init__(self, state: Any, schema: Schema) -> None:
        self._pairs = [(each, list(each)) for each in _lists(state, schema)]

    def are_intact(self) -> bool:
        return all(starmap(_is_intact, self._pairs))


@attrs.frozen
class _Entry:
    """The blueprint is held weakly: a program may compile a graph for each run, and its size is not counted."""

    end: int
    summary: Summary
    blueprint: weakref.ref[Blueprint]
    registrations: int
    checkpoint: Checkpoint
    lists: ListCopies
    sizes: tuple[int, int]
    tally: Tally


class ThreadCache:
    """The least recently written threads make room. Each counts as the bytes that a load of it would read."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._entries: OrderedDict[str, _Entry] = OrderedDict()

    def has(self, thread: str, end: int, summary: Summary, blueprint: Blueprint) -> bool:
        entry = self._entries.get(thread)
        if entry is None or (entry.end, entry.summary, entry.blueprint()) != (end, summary, blueprint):
            return False
        return entry.registrations == blueprint.classes.registrations and entry.lists.are_intact()

    def find(self, thread: str, end: int, summary: Summary, blueprint: Blueprint) -> Loaded | None:
        """What a load of the thread would give, if that is known."""
        if not self.has(thread, end, summary, blueprint):
            return None
        entry = self._entries[thread]
        return Loaded(entry.checkpoint.restore(blueprint), False, False, entry.sizes, attrs.evolve(entry.tally))

    def keep(self, thread: str, end: int, summary: Summary, blueprint: Blueprint, loaded: Loaded) -> None:
        """`loaded` is what the thread's records up to `end` hold, all of whose values are immutable."""
        self.drop(thread)
        cost = _cost(loaded.sizes)
        if not summary.writer or cost > self._limit or _has_cached_property(blueprint.schema):
            return
        if (checkpoint := _checkpoint(loaded.ledger, blueprint)) is None:
            return
        lists, registrations = ListCopies(checkpoint.state, blueprint.schema), blueprint.classes.registrations
        held = weakref.ref(blueprint)
        entry = _Entry(end, summary, held, registrations, checkpoint, lists, loaded.sizes, loaded.tally)
        self._entries[thread] = entry
        self._used += cost
        while self._used > self._limit:
            self.drop(next(iter(self._entries)))

    def drop(self, thread: str) -> None:
        if (entry := self._entries.pop(thread, None)) is not None:
            self._used -= _cost(entry.sizes)

    def close(self) -> None:
        self._entries.clear()
        self._limit = self._used = 0


def _cost(sizes: tuple[int, int]) -> int:
    return sum(sizes) + _OVERHEAD_BYTES


def _checkpoint(ledger: Ledger, blueprint: Blueprint) -> Checkpoint | None:
    try:
        return Checkpoint.of(ledger, blueprint)
    except ValidationError:
        return None


def _has_cached_property(schema: Schema) -> bool:
    """The codec meets only a state's fields, so it cannot tell of this."""
    if (layout := layout_of(schema.state_type)) is not None and layout.cached:
        return True
    return any(_has_cached_property(field.channel) for field in (schema.fields or {}).values() if field.channel)


def _lists(state: Any, schema: Schema) -> Iterator[list[Any]]:
    for name, value in schema.values(state).items():
        if type(value) is FrozenList:
            yield value
        elif (channel := schema.field(name).channel) is not None:
            yield from _lists(value, channel)


def _is_intact(held: list[Any], copy: list[Any]) -> bool:
    try:
        return held == copy  # Items that are the same object are not compared.
    except Exception:
        return False
