"""What a snapshot holds for branch isolation and live fields.

Earlier states are stored as the edits that lead to them from the present one, so they cost only what differs.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from actorgraph._core.branches import Commit, History
from actorgraph._core.ledger import Ledger
from actorgraph._core.order import Order
from actorgraph._core.strands import Strand
from actorgraph._state.schema import Schema
from actorgraph._values.compare import Edit, edits
from actorgraph._values.patch import patch
from actorgraph._values.updates import ABSENT

StoredCommit = tuple[int, str, Order, Strand | None, list[Any], tuple[str, ...]]
"""A `Commit`, with a strand only if it belongs to an unfinished fork."""

StoredRead = tuple[int, str, int, Sequence[Edit]]
"""A turn, a slot, the `seq` that its `ctx.commit` found, and the edits to the live fields from the row before."""


def dump_commits(history: History | None) -> list[StoredCommit]:
    commits = () if history is None else history.commits
    return [(c.seq, c.node, c.order, c.strand if c.fork else None, list(c.updates), c.actor_claims) for c in commits]


def load_history(ledger: Ledger, forked: Iterable[int], start: Sequence[Edit], commits: Iterable[StoredCommit]) -> None:
    """Give the ledger its history, and a fork to each of the `forked` epochs."""
    history = ledger.history = History(patch(ledger.state, start))
    for number in forked:
        ledger.epochs[number].fork = history.open_fork()
    for seq, node, order, strand, updates, claims in commits:
        fork = ledger.epochs[order[0]].fork if strand else None
        history.add(Commit(seq, node, order, strand or Strand(), updates, claims, fork))
    history.change_all_views(ledger.seq)


def dump_reads(ledger: Ledger, schema: Schema) -> list[StoredRead]:
    found = [
        (seq, turn, slot, state) for turn, reads in ledger.live_reads.items() for slot, (seq, state) in reads.items()
    ]
    rows, later = list[StoredRead](), ledger.state
    for seq, turn, slot, state in sorted(found, key=lambda read: -read[0]):
        values = schema.values(state)
        earlier = schema.assign(later, {name: values.get(name, ABSENT) for name in sorted(schema.live)})
        rows.append((turn, slot, seq, edits(later, earlier, exact=True)))
        later = earlier
    return rows


def load_reads(ledger: Ledger, rows: Iterable[StoredRead]) -> None:
    state = ledger.state
    for turn, slot, seq, effect in rows:
        state = patch(state, effect)
        ledger.live_reads.setdefault(turn, {})[slot] = seq, state
