"""The stored times at which a run goes on by itself. The core has no clock, so its keeper says when one has come."""

from collections.abc import Iterator

import attrs

from actorgraph._core.entries import Address, Asked, Spot, Waiting
from actorgraph._core.ledger import Ledger


@attrs.frozen
class QuorumDeadline:
    """The quorum at `spot`, in the graph at `address`, fires at the Unix time `due` with what it has."""

    address: Address
    epoch: int
    spot: Spot
    due: float


Timer = Waiting | Asked | QuorumDeadline


def due_of(timer: Timer) -> float | None:
    """The Unix time of a timer, or None for a wait or a question that only somebody else can end."""
    if isinstance(timer, Asked):
        return timer.question.expires if timer.wake else None
    return timer.due


def timers_of(root: Ledger) -> Iterator[Timer]:
    """All the timers of a run, those in its subgraphs included."""
    for waits in root.memos.waiting.values():
        yield from (wait for wait in waits.values() if due_of(wait) is not None)
    nested = () if root.memos.nested is None else root.memos.nested.by_id.values()
    ledgers = [root, *(run.ledger for run in nested if run.ledger is not None)]
    for ledger in ledgers:
        ledgers += ledger.children.values()
        for epoch in ledger.epochs.values():
            found = ((spot, quorum.due) for spot, quorum in epoch.quorums.items() if not quorum.timed_out)
            yield from (QuorumDeadline(ledger.address, epoch.number, spot, due) for spot, due in found if due)


def is_pending(root: Ledger, timer: Timer) -> bool:
    if not isinstance(timer, QuorumDeadline):
        return root.memos.wait_of(timer.address) is timer
    ledger: Ledger | None = root
    for turn in timer.address:
        ledger = ledger and ledger.inner(turn)
    epoch = None if ledger is None else ledger.epochs.get(timer.epoch)
    quorum = None if epoch is None else epoch.quorums.get(timer.spot)
    return quorum is not None and quorum.due == timer.due and not quorum.timed_out
