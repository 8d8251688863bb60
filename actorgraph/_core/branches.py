"""Branch isolation: its rules, and the record of parallel work that they need.

Under `isolation="branch"`, what a turn reads and where its update goes depend only on the shape of the work, and
never on timing.

**A turn sees what it had to wait for.** Its *past* is:

- for a `Send` or `join="each"` turn, its predecessor and that turn's past;
- for any other turn, every turn of its epoch that could lead to it, whether it did or went elsewhere;
- for the winner of a race, the same, but of the racing turns only the arrivals that it took, with their pasts.

The turn reads its *view*: the state without the commits of its own epoch that are outside its past. Outside updates,
the commits of other epochs and live fields are in every view, and an `Actor` reads the published state.

**Updates apply in graph order**, in every view and in the final state. A turn is deeper than all of its past, so that
order never puts it before a turn that it saw. For the fields that it writes, a commit from outside the epoch is a
*barrier*: earlier commits stay before it and later ones after it. For the order of a mapping state's own keys, every
commit from outside the epoch is one.

**Validators judge** a turn's view with its update, each joined view, and the final state. The published state takes
the commits as they come, unjudged, and is put in graph order when no other turn of the epoch is outstanding.

**Two writes race** if they claim one place and neither is in the other's past. An `overwrite` or `DELETE` of a field
also races with a write that accumulates into it.

Until an epoch forks, each of its turns has every commit in its past. So while no epoch has forked, turns read the
published state, and nothing here is kept. This module holds the data from then on, which the ledger fills. `pasts`
finds the past of a join, and `views` runs the reducers.
"""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import attrs

from actorgraph._core.commands import Part
from actorgraph._core.entries import Write
from actorgraph._core.order import Order
from actorgraph._core.strands import Strand

_SLACK = 64


@attrs.define(eq=False)  # Not frozen: one is built for every commit, and frozen attrs classes are slower to build.
class Commit:
    """A commit that views may have to apply again. One with no `fork` is in every view.

    The parents of its `strand` are the strands of the commits that it directly followed. `actor_claims` has the fields
    in which an `Actor` claimed a place. Its `period` goes up by one whenever the committing epoch changes.
    """

    seq: int
    node: str
    order: Order
    strand: Strand
    updates: Sequence[Part]
    actor_claims: tuple[str, ...]
    fork: "Fork | None"
    period: int = 0


@attrs.define(eq=False)
class Fork:
    """The parallel work of one epoch: from the step that split it, until a commit that has all of it in its past.

    `leaves` are the commits that no other follows yet, and `last` is the last in graph order. What `pasts` and
    `views` keep is derived, and not stored.
    """

    commits: dict[Strand, Commit] = attrs.Factory(dict)
    leaves: set[Strand] = attrs.Factory(set)
    last: Order = ()
    pasts: Any = None
    views: Any = None

    def forget(self) -> None:
        """Let go of the commits, which refer to the fork, so that none waits for the cycle collector."""
        self.commits, self.pasts, self.views = {}, None, None

    def precedes(self, strand: Strand) -> bool:
        """Whether all of its commits are in the past of the turn with this strand."""
        return len(self.leaves) <= len(strand.parents) and self.leaves.issubset(strand.parents)


class History:
    """The state at the time that a graph's first unfinished fork began, and all `commits` since, in commit order.

    `unordered` are the forks whose commits the published state may not have in graph order. `views` keeps the `index`.
    Neither is stored.
    """

    __slots__ = ("_last_fork", "_shared_seq", "commits", "compact_at", "forks", "index", "start", "unordered")

    def __init__(self, start: Any) -> None:
        self.start = start
        self.commits: list[Commit] = []
        self.forks: set[Fork] = set()
        self.unordered: set[Fork] = set()
        self.compact_at = _SLACK
        self.index: Any = None
        self._last_fork: Fork | None = None
        self._shared_seq = 0

    def open_fork(self) -> Fork:
        self.forks.add(fork := Fork())
        return fork

    def close_fork(self, fork: Fork) -> None:
        """Its commits are in every view from now on."""
        self.forks.remove(fork)
        self.unordered.discard(fork)
        for commit in fork.commits.values():
            commit.fork = None
        fork.forget()

    def is_ordered(self) -> bool:
        """Whether the published state is known to have the commits of every fork in graph order."""
        return not self.unordered

    def mark_ordered(self, fork: Fork) -> None:
        """The published state has the fork's commits in graph order, until its next one."""
        self.unordered.discard(fork)

    def next_period(self, order: Order) -> int:
        """The `period` of the next commit, if it has this order."""
        return self.commits[-1].period + (self.commits[-1].order[0] != order[0]) if self.commits else 0

    def add(self, commit: Commit) -> None:
        commit.period = self.next_period(commit.order)
        self.commits.append(commit)
        if (fork := commit.fork) is not None:
            self.unordered.add(fork)
            fork.commits[commit.strand] = commit
            fork.leaves.difference_update(commit.strand.parents)
            fork.leaves.add(commit.strand)
            if fork.last < commit.order:
                fork.last = commit.order
        if fork is not self._last_fork:
            self._last_fork, self._shared_seq = fork, commit.seq - 1

    def at(self, seq: int) -> Commit:
        return self.commits[bisect_left(self.commits, seq, key=attrgetter("seq"))]

    def change_all_views(self, seq: int) -> None:
        """The commit `seq` has changed something that every view shows, such as a live field."""
        self._shared_seq = seq

    def version(self, fork: Fork, seq: int) -> int:
        """The newest commit that may have changed the views of `fork`, given that `seq` is the newest of all."""
        return self._shared_seq if fork is self._last_fork else seq

    def restart(self, start: Any, commits: list[Commit]) -> None:
        """Take the same history, perhaps in a shorter form. That is worth trying again at `compact_at` commits."""
        if commits is not self.commits:
            self.index = None
            for fork in self.forks:
                fork.views = None
        self.start, self.commits, self.compact_at = start, commits, 2 * len(commits) + _SLACK


def actor_claims(write: Write) -> tuple[str, ...]:
    return tuple({str(place[0]): None for place in write.places}) if write.serial else ()
