"""One field under branch isolation: its writes as chains in graph order, and the value at the end of each chain.

A view needs the field's value after just the writes in its past. Views mostly begin with the same writes, so chains
share their beginnings, across forks too, and a reducer runs only for the links that no view has needed yet.
"""

from bisect import bisect_right
from collections.abc import Collection
from operator import attrgetter
from typing import Any

import attrs

from actorgraph._core.branches import Commit
from actorgraph._core.order import Order
from actorgraph._state.isolation import reduce
from actorgraph._state.schema import Schema
from actorgraph._values.updates import ABSENT, DELETE

Value = tuple[Any, tuple[int, Order, int, int] | None]
"""A field's value, or ABSENT, and if a write added it to the state as a new key, where that write is in graph order."""

_KEY, _SEQ = attrgetter("key"), attrgetter("commit.seq")


@attrs.define(eq=False)
class FieldWrite:
    """A commit that writes the field. Its `key` is the number of barriers before it, and then its graph order."""

    key: tuple[int, Order]
    commit: Commit


class Link:
    """The last write of a chain. The chain has every write from outside the fork up to the commit `seq`."""

    __slots__ = ("followers", "length", "previous", "seq", "value", "write")
    previous: "Link"
    write: FieldWrite

    def __init__(self, length: int, seq: int, value: Value | None = None) -> None:
        self.length, self.seq, self.value = length, seq, value
        self.followers = 0


class Chains:
    """The chains of one field. `writes` are all of its writes, in commit order.

    `was_deleted` says whether any write, seen or not, is a `DELETE`.
    """

    def __init__(self, schema: Schema, name: str, start: Any) -> None:
        self.writes: list[FieldWrite] = []
        self.was_deleted = False
        self._field, self._name = schema.field(name), name
        self._links: dict[tuple[Link, FieldWrite], Link] = {}
        self._all, self._in_all = Link(0, 0, (start, None)), 0
        self._barriers = self._epoch = 0
        self._last_claim: Order = ()

    def add(self, commit: Commit) -> FieldWrite:
        """Take the next commit that writes the field."""
        write = self._write(commit)
        if write.key[0] != self._barriers:
            self._barriers, self._epoch, self._last_claim = write.key[0], commit.order[0], ()
        if self._name in commit.actor_claims:
            self._last_claim = commit.order
        self.writes.append(write)
        for update, _ in commit.updates:
            self.was_deleted |= update.get(self._name) is DELETE
        return write

    def of_all(self, newest: Commit | None) -> Link:
        """The chain of every write, and of `newest`, which is not committed yet."""
        self._all, self._in_all = self.merge((self._all,), self.writes[self._in_all :]), len(self.writes)
        return self._all if newest is None else self.merge((self._all,), [self._write(newest)])

    def merge(self, links: Collection[Link], more: Collection[FieldWrite] = ()) -> Link:
        """The chain with all the writes of these chains, and `more`."""
        writes = dict.fromkeys(more)
        link = _common_start(links, writes)
        if more:
            first = min(more, key=_KEY).key
            while link.length and not link.write.key < first:
                writes[link.write], link = None, link.previous
        for write in sorted(writes, key=_KEY):
            link = self._links.get((link, write)) or self._extend(link, write)
        return link

    def value(self, link: Link) -> Value:
        """Raises `ValidationError` if the reducer fails. A value is kept only at a chain's end and where it splits."""
        todo, start = [], link
        while start.value is None:
            todo.append(start)
            start = start.previous
        value = start.value
        for each in reversed(todo):
            value = self._reduce(value, each.write.commit)
            if each.followers > 1 or each is link:
                each.value = value
        if todo and start.length and start.followers == 1:
            start.value = None
        return value

    def _reduce(self, value: Value, commit: Commit) -> Value:
        (held, added), name = value, self._name
        for index, (update, offsets) in enumerate(commit.updates):
            if name in update:
                if held is ABSENT:
                    added = commit.period, commit.order, index, list(update).index(name)
                held = reduce(self._field, name, held, update[name], offsets)
        return held, added

    def _write(self, commit: Commit) -> FieldWrite:
        # An Actor reads the newest state, so what it claims must stay after its own earlier claims.
        is_late = self._name in commit.actor_claims and commit.order < self._last_claim
        return FieldWrite((self._barriers + (commit.order[0] != self._epoch or is_late), commit.order), commit)

    def _extend(self, previous: Link, write: FieldWrite) -> Link:
        link = self._links[previous, write] = Link(previous.length + 1, max(previous.seq, write.commit.seq))
        link.previous, link.write = previous, write
        previous.followers += 1
        return link


class ForkChains:
    """One field that a fork has written, as its views need it.

    `own` are the fork's writes, in commit order, and `root` is the chain of all writes before the first of them.
    """

    def __init__(self, chains: Chains) -> None:
        self.chains, self.root = chains, chains.of_all(None)
        self.own: dict[Commit, FieldWrite] = {}
        self._outside: list[FieldWrite] = []
        self._sorted = len(chains.writes)  # The writes from here on may be missing from `_outside`.

    def add(self, commit: Commit) -> None:
        """Take the next commit that writes the field, which is one of the fork's."""
        self.own[commit] = self.chains.add(commit)

    def after(self, link: Link, commit: Commit) -> Link:
        """The chain of `link` with one more of the fork's own commits."""
        return self.chains.merge((link,), [*self._outside_since(link, commit.seq), self.own[commit]])

    def value(self, link: Link) -> Value:
        """The value after the chain of `link` and all writes from outside the fork."""
        return self.chains.value(self.chains.merge((link,), self._outside_since(link, None)))

    def _outside_since(self, link: Link, until: int | None) -> list[FieldWrite]:
        writes, every = self._outside, self.chains.writes
        if len(every) > self._sorted:
            writes += [write for write in every[self._sorted :] if write.commit not in self.own]
            self._sorted = len(every)
        if not writes:
            return writes
        return writes[bisect_right(writes, link.seq, key=_SEQ) : until and bisect_right(writes, until, key=_SEQ)]


def _common_start(links: Collection[Link], passed: dict[FieldWrite, None]) -> Link:
    """The longest chain that all of these begin with. The writes after it are added to `passed`."""
    if len(links) == 1:
        return next(iter(links))
    by_length: dict[int, set[Link]] = {}
    for link in links:
        by_length.setdefault(link.length, set()).add(link)
    layer = by_length.pop(length := max(by_length))
    while by_length or len(layer) > 1:
        passed.update(dict.fromkeys([link.write for link in layer]))
        length -= 1
        layer = {link.previous for link in layer}.union(by_length.pop(length, ()))
    return layer.pop()
