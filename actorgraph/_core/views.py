"""The states that the turns of a fork read, and the published state in graph order. `branches` has the rules.

All that is kept here is derived from the history, and only when it is asked for.
"""

from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._core.branches import Commit, Fork, History
from actorgraph._core.chains import Chains, ForkChains, Link, Value
from actorgraph._core.strands import Strand
from actorgraph._errors import ValidationError
from actorgraph._state.schema import Schema
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import ABSENT

Links = dict[str, Link]
"""For each field that a past has written, the chain of those writes."""


class FieldIndex:
    """A history's commits by field, live fields aside. All of its forks share it, so each commit is indexed once."""

    def __init__(self, schema: Schema, start: Any) -> None:
        self._schema, self._start = schema, schema.values(start)
        self._chains: dict[str, Chains] = {}
        self._written: dict[Fork, dict[str, ForkChains]] = {}
        self._count = 0

    def written(self, fork: Fork, commits: list[Commit]) -> Mapping[str, ForkChains]:
        """The fields that `fork` has written, given that the history now has these `commits`."""
        for commit in commits[self._count :]:
            for name in _fields(commit):
                if name not in self._schema.live:
                    self._add(name, commit)
        self._count = len(commits)
        return self._written.get(fork, {})

    def names(self) -> KeysView[str]:
        return self._chains.keys()

    def chains(self, name: str) -> Chains:
        if name not in self._chains:
            self._chains[name] = Chains(self._schema, name, self._start.get(name, ABSENT))
        return self._chains[name]

    def _add(self, name: str, commit: Commit) -> None:
        if commit.fork is None:
            self.chains(name).add(commit)
            return
        written = self._written.setdefault(commit.fork, {})
        if name not in written:
            written[name] = ForkChains(self.chains(name))
        written[name].add(commit)


class Views:
    """The views of one fork. Each method may run reducers, and raises `ValidationError` if one fails."""

    def __init__(self, schema: Schema, history: History, fork: Fork) -> None:
        self._schema, self._history, self._fork = schema, history, fork
        history.index = history.index or FieldIndex(schema, history.start)
        self._index: FieldIndex = history.index
        self._links: dict[Strand, Links] = {}
        self._floor: tuple[int, Any, dict[str, Value]] = (-1, None, {})

    def view(self, strand: Strand, published: Any, version: int) -> Any:
        """What the turn with this strand reads."""
        parents = [parent for parent in strand.parents if parent in self._fork.commits]
        if not parents:
            return self._without_the_fork(published, version)[0]
        if self._fork.precedes(strand):
            return published if self._history.is_ordered() else self.in_graph_order(published, None)
        (floor, new_keys), written = self._without_the_fork(published, version), self.written()
        links = self._merged([self._links_of(parent, written) for parent in parents], written)
        return self._with(floor, new_keys | {name: written[name].value(link) for name, link in links.items()})

    def in_graph_order(self, published: Any, newest: Commit | None) -> Any:
        """The published state with all commits in graph order, among them `newest`, which is not committed yet."""
        last = set() if newest is None else {name for name in _fields(newest) if name not in self._schema.live}
        fields = {name: self._index.chains(name) for name in (*self.written(), *last)}
        ends = {name: chains.of_all(newest if name in last else None) for name, chains in fields.items()}
        values = {name: fields[name].value(link) for name, link in ends.items()}
        return self._with(published, self._values_of_others(fields) | values)

    def written(self) -> Mapping[str, ForkChains]:
        """The fields that the fork has written, live ones aside."""
        return self._index.written(self._fork, self._history.commits)

    def writers(self, name: str) -> Iterator[Commit]:
        """The fork's commits that write a field, newest first."""
        field = self.written().get(name)
        return reversed({} if field is None else field.own)

    def _values_of_others(self, own: Collection[str]) -> dict[str, Value]:
        """The fields that only other epochs have written. One whose reducer fails is for its own epoch to report."""
        values = {}
        for name in self._index.names() - own:
            with suppress(ValidationError):
                chains = self._index.chains(name)
                values[name] = chains.value(chains.of_all(None))
        return values

    def _without_the_fork(self, published: Any, version: int) -> tuple[Any, dict[str, Value]]:
        """The view of a turn that has none of the fork's commits in its past, and the keys that others added to it."""
        if self._floor[0] != version:
            values = {name: field.value(field.root) for name, field in self.written().items()}
            values |= self._values_of_others(values)
            new_keys = {name: value for name, value in values.items() if value[1] is not None}
            self._floor = version, self._with(published, values), new_keys
        return self._floor[1:]

    def _links_of(self, strand: Strand, written: Mapping[str, ForkChains]) -> Links:
        """The chains of a commit and its past. A past may be very long, so this does not recurse."""
        commits, known, stack = self._fork.commits, self._links, [strand]
        while stack:
            commit = commits[stack[-1]]
            parents = [parent for parent in commit.strand.parents if parent in commits]
            if missing := [parent for parent in parents if parent not in known]:
                stack += missing
            elif stack.pop() not in known:
                links = known[commit.strand] = self._merged([known[parent] for parent in parents], written)
                for name in _fields(commit):
                    if (field := written.get(name)) is not None:
                        links[name] = field.after(links.get(name, field.root), commit)
        return known[strand]

    def _merged(self, pasts: list[Links], written: Mapping[str, ForkChains]) -> Links:
        if len(pasts) == 1:
            return dict(pasts[0])
        ends: dict[str, set[Link]] = {}
        for links in pasts:
            for name, link in links.items():
                ends.setdefault(name, set()).add(link)
        return {name: written[name].chains.merge(found) for name, found in ends.items()}

    def _with(self, state: Any, values: Mapping[str, Value]) -> Any:
        """`state` with these values. The keys of a mapping come in the order that graph order would give them."""
        schema, held = self._schema, self._schema.values(state)
        kept = {name: value for name, (value, added) in values.items() if added is None}
        new = sorted((added, name, value) for name, (value, added) in values.items() if added is not None)
        if any(value is not ABSENT and self._index.chains(name).was_deleted for name, value in kept.items()):
            # A commit that this state must not show has deleted the key, which goes back to where it was.
            found = {**held, **kept}
            keys = [*(name for name in schema.values(self._history.start) if name in found), *found]
            state = schema.assemble({name: found[name] for name in keys if found[name] is not ABSENT})
        state = schema.assign(state, {**kept, **{name: ABSENT for _, name, _ in new}})
        return schema.assign(state, {name: value for _, name, value in new})


def compact(schema: Schema, history: History, published: Any) -> None:
    """Apply to the history's start the commits that no unfinished fork can get ahead of, and forget them.

    Otherwise the history would grow for as long as one fork is paused, or the forks of many epochs overlap.
    """
    if 2 * sum(len(fork.commits) for fork in history.forks) > len(history.commits):
        history.restart(history.start, history.commits)
        return
    settled: dict[str, list[Commit]] = {}
    contested: dict[str, Commit] = {}
    for commit in history.commits:
        for name in _fields(commit):
            if commit.fork is not None:
                contested.setdefault(name, commit)
            elif name not in contested:
                settled.setdefault(name, []).append(commit)
    start, values = schema.values(history.start), {}
    for name, commits in settled.items():
        if name not in contested or name in schema.live:
            values[name] = schema.values(published).get(name, ABSENT)
            continue
        chains = Chains(schema, name, start.get(name, ABSENT))
        for commit in commits:
            chains.add(commit)
        with suppress(ValidationError):
            values[name] = chains.value(chains.of_all(None))[0]
    history.restart(schema.assign(history.start, values), list(_remaining(history.commits, values, contested)))


def _remaining(commits: Iterable[Commit], applied: Collection[str], since: Mapping[str, Commit]) -> Iterator[Commit]:
    """The commits without their writes of the `applied` fields that came before each field's commit in `since`."""
    for commit in commits:
        if commit.fork is not None:
            yield commit
            continue
        kept = {n for n in _fields(commit) if n not in applied or (n in since and since[n].seq < commit.seq)}
        parts = [(FrozenDict({n: v for n, v in update.items() if n in kept}), at) for update, at in commit.updates]
        if kept:
            yield attrs.evolve(commit, updates=parts)


def _fields(commit: Commit) -> Iterable[str]:
    updates = commit.updates
    return updates[0][0] if len(updates) == 1 else dict.fromkeys(name for update, _ in updates for name in update)
