"""Puts what the keeper tells of turns into the form in which a journal stores it."""

import traceback
from collections.abc import Sequence

import trio

from actorgraph._actors.alarms import now
from actorgraph._actors.events import Redact
from actorgraph._actors.messages import AttemptFailed, TurnEnded
from actorgraph._core.entries import Address
from actorgraph._errors import redacted
from actorgraph._journal.records import dump_line
from actorgraph._journal.turns import (
    MICROSECONDS,
    Ended,
    ErrorRecord,
    Frame,
    Line,
    Retried,
    dump_ended,
    ended_note,
    retried_note,
)

_MOST_FRAMES = 30
_MOST_CHARACTERS = 4_000
_RUNTIME = ("actorgraph._", "trio.", "outcome.")


def timestamp() -> int:
    return round(now() * MICROSECONDS)


class TurnRecorder:
    """A failed attempt is noted at once, so that a crash does not lose it.

    If a snapshot comes before the end of its turn, it is stored again with that end, since a reader may start there.
    """

    def __init__(self, redact: Redact | None) -> None:
        self._redact = redact
        self._noted: dict[Address, list[Retried]] = {}
        self._before_snapshot: dict[Address, list[Retried]] = {}

    def attempt_note(self, failed: AttemptFailed) -> Line:
        address, start = (*failed.address, failed.turn.id), timestamp() - _ago(failed.started)
        duration, error = _span(failed.ended - failed.started), error_record(failed.error, self._redact)
        retried = Retried(failed.attempt, start, duration, _span(failed.wait), error)
        self._noted.setdefault(address, []).append(retried)
        return retried_note(address, retried)

    def snapshot_taken(self) -> None:
        while self._noted:
            address, attempts = self._noted.popitem()
            self._before_snapshot.setdefault(address, []).extend(attempts)

    def with_facts(self, step: bytes, at: int, end: TurnEnded, status: str, error: BaseException | None) -> bytes:
        """The line of the step that committed a turn at the time `at`, with the turn's facts added."""
        line = b'%b,"ran":[%d,%d,%d]' % (step[:-1], *_ran(end, timestamp() - at))
        if status == "done" and end.attempts == 1:
            return line + b"}"
        return b'%b,"how":%b}' % (line, dump_line(dump_ended(self._how(end, status, error))))

    def end_note(self, path: Sequence[str], end: TurnEnded, status: str, error: BaseException | None) -> Line:
        note = ended_note((*end.address, end.turn.id), (*path, end.turn.node), self._how(end, status, error))
        return {**note, "at": timestamp(), "ran": _ran(end, 0)}

    def _how(self, end: TurnEnded, status: str, error: BaseException | None) -> Ended:
        address = (*end.address, end.turn.id)
        self._noted.pop(address, None)
        record = None if error is None else error_record(error, self._redact)
        return Ended(status, end.attempts, record, self._before_snapshot.pop(address, ()))


def _ran(end: TurnEnded, since_line: int) -> tuple[int, int, int]:
    """How long before its line's time the turn began, how long it took, and the `seq` that it saw."""
    return _ago(end.started) - since_line, _span(end.ended - end.started), end.seen


def _ago(trio_time: float) -> int:
    return _span(trio.current_time() - trio_time)


def _span(seconds: float) -> int:
    return round(min(seconds, 1e12) * MICROSECONDS)  # A wait may be infinite.


def error_record(error: BaseException, redact: Redact | None) -> ErrorRecord:
    """Of a group, this is the first error. The message is cut only after `redact`, which may need all of a secret."""
    frames: list[Frame] = []
    while isinstance(error, BaseExceptionGroup):
        frames += _frames(error)
        error = error.exceptions[0]
    # The runtime's own errors stand for their causes, as when a router or a subgraph's node raised.
    link: BaseException | None = error
    seen = set()
    while link is not None and id(link) not in seen and not (found := _frames(link)):
        seen.add(id(link))
        link = link.__cause__
    message = _message(error) if redact is None else redact(_message(error))
    if len(message) > _MOST_CHARACTERS:
        message = f"{message[:_MOST_CHARACTERS]}…"
    name = next(cls.__name__ for cls in type(error).__mro__ if not _is_private(cls))
    return ErrorRecord(name, message, (*frames, *found)[-_MOST_FRAMES:])


def _message(error: BaseException) -> str:
    try:
        return redacted(error)
    except Exception:  # Its `__str__` is the user's code, and a turn that was skipped must not fail for it.
        return ""


def _is_private(cls: type) -> bool:
    return cls.__name__.startswith("_") and cls.__module__.startswith(_RUNTIME)


def _frames(error: BaseException) -> list[Frame]:
    return [
        Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(_RUNTIME)
    ]
