"""A stored thread's last turns, with their durations and the frames of their errors."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import actorgraph as ag
from actorgraph._cli.render import STATUS_STYLES, local_time
from actorgraph._cli.text import Line, lines_of, pad, widest
from actorgraph._threads.turns import TurnRecord

_PAGE = 1000
_INDENT = " " * 6


async def last_turns(thread: ag.StoredThread[Any], seq: int, count: int) -> list[TurnRecord]:
    """The last turns that ended before any commit after `seq`.

    A turn's number is usually near its commit's, so reading starts there, and goes back only if it finds too few.
    """
    back = count
    while count:
        found = await _last_since(thread, max(0, seq - back), seq, count)
        if len(found) == count or back >= seq:
            return found
        back *= 8
    return []


async def _last_since(thread: ag.StoredThread[Any], since: int, seq: int, count: int) -> list[TurnRecord]:
    found: deque[TurnRecord] = deque(maxlen=count)
    while page := await thread.turns(since=since, limit=_PAGE):
        for turn in page:
            if not turn.path and (turn.seq or 0) > seq:
                return list(found)
            found.append(turn)
        since = page[-1].number
    return list(found)


def turn_lines(turns: Sequence[TurnRecord]) -> Iterator[Line]:
    names = ["/".join((*turn.path, turn.node)) for turn in turns]
    width, digits = widest(["NODE", *names]) + 2, max(4, len(str(turns[-1].number)))
    yield [(f"{'TURN':>{digits}}  {pad('NODE', width)}{'STATUS':11}{'STARTED':19}{'TOOK':>10}", "dim")]
    for turn, name in zip(turns, names, strict=True):
        began = "" if turn.start is None else local_time(turn.start)
        notes = [f"{turn.attempts} attempts"] if (turn.attempts or 1) > 1 else []
        notes += [f"waits for {turn.waits_for}"] if turn.waits_for else []
        yield [
            (f"{turn.number:>{digits}}  ", "dim"),
            (pad(name, width), "bold"),
            (pad(turn.status, 11), STATUS_STYLES.get(turn.status, "")),
            f"{began:19}{_duration(turn.duration):>10}  {', '.join(notes)}".rstrip(),
        ]
        yield from _error_lines(turn)


def _error_lines(turn: TurnRecord) -> Iterator[Line]:
    for number, attempt in enumerate(turn.failures, 1):
        if attempt.wait is not None:
            first_line = str(attempt.error).partition("\n")[0]
            yield [_INDENT, (f"attempt {number}, after {_duration(attempt.duration)}: {first_line}", "dim")]
    if turn.error is not None:
        for frame in turn.error.frames:
            yield [_INDENT, f'File "{frame.file}", line {frame.line}, in {frame.function}']
        yield from lines_of(str(turn.error), "red", _INDENT)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"
