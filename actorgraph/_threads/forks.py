"""What a fork of a thread is made of."""

from collections.abc import Sequence

import attrs

from actorgraph._errors import BadValue
from actorgraph._journal.entries import FORKED
from actorgraph._journal.records import SnapshotLine, StoredLine, dump_line, load_line, reading
from actorgraph._journal.replay import Replay
from actorgraph._journal.summary import Summary, ThreadStatus, new_summary
from actorgraph._threads.reader import View, decode, rebuild


async def fork_of(view: View, at: int | None, question: str | None) -> tuple[list[StoredLine], Summary]:
    """The lines and the summary of a fork: at the commit `at`, at a question, or else of the whole thread."""
    source = view.summary
    lines, is_past = await view.lines(source.base, at)
    if question is not None:
        count = await decode(lines, lambda lines: _count_up_to(question, lines))
        lines, is_past = lines[:count], count < len(lines)
    ledger = (await decode(lines, lambda lines: rebuild(None, is_past, lines))).ledger
    status: ThreadStatus = source.status
    error = source.error
    if is_past or status == "running":
        status, error = ledger.resting_status(), None
    if ledger.memos.signals.count or ledger.memos.signals.inbox_read:
        lines.append(dump_line(FORKED))
    fresh = new_summary(source.graph, status, {})
    return lines, attrs.evolve(fresh, metadata=source.metadata, floor=source.floor, error=error, new_fork=True)


def _count_up_to(question: str, lines: Sequence[StoredLine]) -> int:
    """How many lines show the thread with this question open, and with all that went on before anybody acted on it."""
    replay, is_open = None, False
    for index, line in enumerate(lines):
        if isinstance(line, SnapshotLine):
            replay = Replay.from_snapshot(None, line) if replay is None or line.resets else replay
        elif replay is not None:
            with reading("an entry"):
                entry = load_line(line)
                if is_open and ("run" in entry or "answered" in entry or "forwarded" in entry):
                    return index
                replay.apply_line(entry)
        was_open, is_open = is_open, replay is not None and question in replay.ledger.open_questions
        if was_open and not is_open:
            return index
    if not is_open:
        raise BadValue(
            f"The thread has never asked {question!r}, or that part is pruned. Give the id of a question, not its name."
        )
    return len(lines)
