"""Resuming a thread that nobody asked to resume, as a host's recovery and a fleet do when its writer has gone.

A takeover is counted in the thread's summary, before any turn starts, if the last writer never stored how its run
ended. An orderly stop does store that, and so is not counted. A turn's commit, at any depth, clears the count.
"""

from collections.abc import Iterator

import attrs

from actorgraph._actors.runner import Resume
from actorgraph._core.ledger import Ledger
from actorgraph._errors import NodeError, ThreadUnfinished
from actorgraph._journal.summary import Summary

MOST_TAKEOVERS = 5


@attrs.frozen
class Takeover(Resume):
    """In place of input: go on with a stopped thread's work, but release no breakpoint and retry no failure."""


@attrs.frozen
class Wake(Takeover):
    """In place of input: go on with a paused thread if it is due, or waits for a signal that has come."""


def require_recoverable(thread: str, summary: Summary) -> None:
    """The thread may have changed after recovery found it stopped, and before it took the lease."""
    if summary.status == "failed" or summary.new_fork:
        raise ThreadUnfinished(f"The thread {thread!r} has failed or is a new fork. Resume it, if it should go on.")


def count_takeovers(summary: Summary, input: object) -> int:
    """The count to store for a run that begins with `input`. One that somebody asked for starts afresh."""
    return summary.takeovers + (summary.status == "running") if isinstance(input, Takeover) else 0


def takeover_failure(takeovers: int, ledger: Ledger) -> NodeError | None:
    """The error that fails a thread in place of one takeover too many."""
    paths = list(dict.fromkeys(_runnable(ledger))) if takeovers > MOST_TAKEOVERS else []
    if not paths:
        return None
    error = NodeError(
        f"The thread was taken over {MOST_TAKEOVERS} times with no commit, while it was running "
        f"{', '.join(repr('/'.join(path)) for path in paths)}. Most likely that code, or another run in the same "
        "process, blocks the event loop for longer than the lease, or kills the process (out of memory, a crash in "
        "native code). Move blocking work to a `def` node, or raise the lease, and then resume the thread.",
        node=paths[0][-1],
    )
    error.within = paths[0][:-1]
    return error


def _runnable(ledger: Ledger) -> Iterator[tuple[str, ...]]:
    """The node of each turn that waits for no answer, after the subgraph nodes around it."""
    for turn in ledger.turns.values():
        if not ledger.is_paused(turn):
            child = ledger.children.get(turn.id)
            for inner in _runnable(child) if child is not None and child.turns else [()]:
                yield (turn.node, *inner)
