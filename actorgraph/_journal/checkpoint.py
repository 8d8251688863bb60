"""A ledger at one moment, held in memory so that it can be restored without decoding its state."""

from typing import Any

import attrs

from actorgraph._core.ledger import Ledger
from actorgraph._core.nested import NestedRuns
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.nested import dump_whole_snapshot
from actorgraph._journal.records import SnapshotLine, dump_line
from actorgraph._journal.replay import Replay
from actorgraph._journal.snapshot import COPIED
from actorgraph._journal.turns import Tally

_MOST_WORK = 100


@attrs.frozen
class Checkpoint:
    """`work` is a snapshot that refers to `state` for its fields. With no work outstanding, it is a private ledger."""

    state: Any
    work: bytes | Ledger

    @classmethod
    def of(cls, ledger: Ledger, blueprint: Blueprint) -> "Checkpoint | None":
        """None if the outstanding work would take long to encode. Raises `ValidationError` if it cannot be encoded."""
        memos = ledger.memos
        if not (ledger.epochs or memos.slots or memos.signals.count_unread()):
            return cls(ledger.state, _copy_of_idle(ledger))
        if ledger.children or (memos.nested and memos.nested.by_id) or _amount_of_work(ledger) > _MOST_WORK:
            return None
        return cls(ledger.state, dump_line(dump_whole_snapshot(ledger, blueprint, known=ledger.state)))

    def restore(self, blueprint: Blueprint) -> Ledger:
        """A new ledger each time."""
        if isinstance(self.work, Ledger):
            return _copy_of_idle(self.work)
        return Replay.from_snapshot(blueprint, SnapshotLine(0, self.work, False, Tally()), self.state).finish()[0]


def _amount_of_work(ledger: Ledger) -> int:
    arrivals = sum(len(found) for epoch in ledger.epochs.values() for found in epoch.joins.values())
    return len(ledger.turns) + arrivals + (0 if ledger.history is None else len(ledger.history.commits))


def _copy_of_idle(ledger: Ledger) -> Ledger:
    """All that such a ledger has, besides its state and its result, is counters."""
    copy, memos = Ledger(ledger.state, ledger.rank), ledger.memos
    for name in COPIED:
        setattr(copy, name, getattr(ledger, name))
    copy.memos.asked, copy.memos.nested = memos.asked, memos.nested and NestedRuns(memos.nested.last_id)
    copy.memos.signals.restore((), (), (), memos.signals.count, memos.signals.inbox_read)
    return copy
