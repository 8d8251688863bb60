"""Asking a question from inside a turn, and judging an answer."""

import inspect
import math
import reprlib
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import attrs
import trio

from actorgraph._actors.messages import Ask, Work
from actorgraph._core.entries import Asked, Declared, Question, built
from actorgraph._errors import AnswerError, BadType, Expired, MigrationError, ValidationError
from actorgraph._state.diff import diff
from actorgraph._state.jsonable import to_json
from actorgraph._state.structure import structure

BREAKPOINT = "interrupt_before"

PLAIN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)}
"""The types that an answer can be checked against by name, with no code from the node."""

_clock_offset: trio.lowlevel.RunVar[float] = trio.lowlevel.RunVar("actorgraph.clock_offset")


class Pause(BaseException):
    """Ends a turn that must wait for an answer. It passes `except Exception`, retries and handlers."""


def now() -> float:
    """Unix time. It also moves with trio's clock, so that a mock clock lets questions expire."""
    try:
        offset = _clock_offset.get()
    except LookupError:
        _clock_offset.set(offset := time.time() - trio.current_time())
    return max(time.time(), offset + trio.current_time())


def has_expired(question: Question) -> bool:
    return question.expires is not None and question.expires <= now()


@attrs.frozen
class Terms:
    """The options of `ctx.interrupt`."""

    expect: Any
    check: Callable[[Any], object] | None
    expires: Any
    display: str | None


def answer_or_pause(work: Work, slot: str, name: str, payload: Any, terms: Terms) -> Any:
    """Return the answer that this very question has received, or ask it."""
    expect, check = terms.expect, terms.check
    if check is not None and (not callable(check) or inspect.iscoroutinefunction(check)):
        raise BadType(f"check takes a plain function of the answer, not {check!r}.")
    if not isinstance(terms.display, str | None):
        raise BadType(f"display takes text, not a {type(terms.display).__name__}. Put data in the payload.")
    memo = work.scope.core.ledger.memos.find(work.address, slot)
    reason = None if memo is None else payload_change(memo.payload, payload, expect)
    if memo is not None and reason is None:
        if memo.expired:
            raise Expired(f"The question {name!r} expired before it was answered.")
        try:
            return judge(name, built(memo.value, expect), expect, check)
        except (AnswerError, MigrationError):
            reason = "The answer does not fit what the node now expects."
    if work.ask is None:
        expects = None if expect is None else expect.__name__ if isinstance(expect, type) else str(expect)
        question = Question(
            "",
            work.turn.node,
            name,
            payload,
            work.scope.path,
            expects,
            _deadline(terms.expires),
            display=None if terms.display is None else str.__str__(terms.display),
            replaces=None if memo is None else memo.question,
            reason=reason,
        )
        is_plain = expect is None or PLAIN_TYPES.get(expects or "") is expect
        declared = None if is_plain else Declared(payload, expect)
        work.ask = Ask(Asked(question, work.address, slot, check is not None or not is_plain, declared), expect, check)
    raise Pause


def payload_change(recorded: Any, payload: Any, expect: Any) -> str | None:
    """How a payload differs from the one that was recorded, in words, or None if it does not."""
    try:
        earlier = built(recorded, expect)
    except MigrationError:
        return "The class of the payload changed."
    if not diff(earlier, payload):
        return None
    # By the JSON view, so that nothing is told here that the payload itself does not show.
    return f"The payload changed: {diff(to_json(earlier), to_json(payload)) or 'in a part that is hidden'}"


def judge(name: str, value: Any, expect: Any, check: Callable[[Any], object] | None) -> Any:
    """The answer as the type that the question expects, or `AnswerError`."""
    refusal = f"{reprlib.repr(value)} does not answer the question {name!r}, which is still open"
    try:
        value = structure(value, Any if expect is None else expect, ("answer",))
    except ValidationError as error:
        raise AnswerError(f"{refusal}. {error}") from None
    try:
        verdict = None if check is None else check(value)
        refused = verdict is not None and not verdict  # raises for an array
    except Exception as error:
        raise AnswerError(f"{refusal}: {error}") from error
    if inspect.iscoroutine(verdict):
        verdict.close()
        raise AnswerError(f"{refusal}: its check is async, and must be a plain function.")
    if refused:
        raise AnswerError(f"{refusal}: its check refused the value.")
    return value


def _deadline(expires: Any) -> float | None:
    if expires is None:
        return None
    asked_at = now()  # The first reading ties the two clocks together, so it must not wait for the answer.
    if isinstance(expires, datetime) and expires.tzinfo is not None:
        return expires.timestamp()
    seconds = expires.total_seconds() if isinstance(expires, timedelta) else expires
    if type(seconds) not in (int, float) or not math.isfinite(seconds):
        raise BadType(f"expires takes seconds, a timedelta or a datetime with a time zone, not {expires!r}.")
    return asked_at + float(seconds)
