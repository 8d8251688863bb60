"""Questions and answers: whether a turn must ask, how an answer is judged, and which questions a resume closes."""

import inspect
import math
import reprlib
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import attrs
import trio

from actorgraph._core.entries import Address, Answered, Asked, Declared, Question, built
from actorgraph._core.memos import Memo
from actorgraph._errors import AnswerError, BadType, Expired, MigrationError, ValidationError
from actorgraph._types.structure import structure
from actorgraph._values.diff import diff
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json

BREAKPOINT = "interrupt_before"

# An answer can be checked against these by the type's stored name, with no code from the node.
_PLAIN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)}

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
class Rules:
    """What an answer must pass. If they are not `binding`, any answer passes, and `expect` only names its class."""

    expect: Any = None
    check: Callable[[Any], object] | None = None
    binding: bool = True

    def judge(self, name: str, value: Any) -> Any:
        """Return the answer as the type that the question `name` expects, or raise `AnswerError`."""
        refusal = f"{reprlib.repr(value)} does not answer the question {name!r}, which is still open"
        try:
            value = structure(value, self.expect if self.binding and self.expect is not None else Any, ("answer",))
        except ValidationError as error:
            raise AnswerError(f"{refusal}. {error}") from None
        try:
            verdict = None if self.check is None else self.check(value)
            refused = verdict is not None and not verdict  # raises for an array
        except Exception as error:
            raise AnswerError(f"{refusal}: {error}") from error
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise AnswerError(f"{refusal}: its check is async, and must be a plain function.")
        if refused:
            raise AnswerError(f"{refusal}: its check refused the value.")
        return value

    def entry(self, question: Question, value: Any) -> Answered:
        """Judge an answer, and make its entry. JSON data is preferred, since it loads even if the class changes."""
        value = self.judge(question.name, value)
        if self.expect is None:
            return Answered(question.id, value)
        with suppress(ValidationError):
            plain = freeze(to_json(value))
            rebuilt = structure(plain, self.expect, ())
            if rebuilt == value and not diff(rebuilt, value):
                return Answered(question.id, plain)
        return Answered(question.id, Declared(value, self.expect))


@attrs.frozen
class Ask:
    """How a turn ends that asks a question. The keeper gives the question its id."""

    entry: Asked
    rules: Rules


@attrs.frozen
class Interrupt:
    """The arguments of one call of `ctx.interrupt`."""

    name: str
    payload: Any
    rules: Rules
    expires: Any
    display: str | None

    def __attrs_post_init__(self) -> None:
        check = self.rules.check
        if check is not None and (not callable(check) or inspect.iscoroutinefunction(check)):
            raise BadType(f"check takes a plain function of the answer, not {check!r}.")
        if not isinstance(self.display, str | None):
            raise BadType(f"display takes text, not a {type(self.display).__name__}. Put data in the payload.")

    def answer(self, memo: Memo) -> tuple[Any, str | None]:
        """The recorded answer, or the reason why it does not count for this call. Raises `Expired` if none came."""
        if (reason := _payload_change(memo.payload, self.payload, self.rules.expect)) is not None:
            return None, reason
        if memo.expired:
            raise Expired(f"The question {self.name!r} expired before it was answered.")
        try:
            return self.rules.judge(self.name, built(memo.value, self.rules.expect)), None
        except (AnswerError, MigrationError):
            return None, "The answer does not fit what the node now expects."

    def ask(self, path: tuple[str, ...], address: Address, slot: str, **anew: str | None) -> Ask:
        """The question of the turn at `address`. `path` ends with its node. `anew` has `replaces` and `reason`."""
        expect, display = self.rules.expect, None if self.display is None else str.__str__(self.display)
        expects = None if expect is None else expect.__name__ if isinstance(expect, type) else str(expect)
        expires = _deadline(self.expires)
        question = Question("", path[-1], self.name, self.payload, path[:-1], expects, expires, display=display, **anew)
        is_plain = expect is None or _PLAIN_TYPES.get(expects or "") is expect
        declared = None if is_plain else Declared(self.payload, expect)
        return Ask(Asked(question, address, slot, self.rules.check is not None or not is_plain, declared), self.rules)


def stored_rules(asked: Asked) -> Rules | None:
    """The rules of a question from an earlier run, or None if only its node's code has them."""
    return None if asked.checked else Rules(_PLAIN_TYPES.get(asked.question.expects or ""))


def rehearsed_rules(asked: Asked, ask: Ask | None) -> Rules:
    """The rules of a question from an earlier run, given what its turn asks now.

    If that is another question there is nothing to judge by. The answer will not be used: the real turn asks anew.
    """
    if ask is None or ask.entry.slot != asked.slot:
        return Rules()
    if _payload_change(asked.payload, ask.entry.question.payload, ask.rules.expect):
        return Rules(ask.rules.expect, binding=False)
    return ask.rules


def require_open(open: Mapping[str, Asked], id: str) -> Asked:
    """The open question with this id. Raises `AnswerError` if it is unknown, answered or expired."""
    asked = open.get(id) if isinstance(id, str) else None
    if asked is None:
        listed = ", ".join(f"{known!r} ({a.question.name})" for known, a in list(open.items())[:5])
        remedy = f"Answer by the id of an open one: {listed}." if listed else "No question is open."
        raise AnswerError(f"The question {id!r} is unknown, or has been answered already. {remedy}")
    if has_expired(asked.question):
        raise AnswerError(f"The question {asked.question.name!r} has expired. Resume without an answer to it.")
    return asked


def closing_entries(
    open: Mapping[str, Asked], answers: Iterable[Answered], *, expire: bool, release: bool
) -> list[Answered]:
    """`answers`, and with `expire` an entry for each expired question, and with `release` one for each breakpoint."""
    entries = {require_open(open, entry.id).question.id: entry for entry in answers}
    for id, asked in open.items() if expire else ():
        if has_expired(asked.question):
            entries.setdefault(id, Answered(id, None, expired=True))
        elif release and asked.question.name == BREAKPOINT:
            entries.setdefault(id, Answered(id, None))
    return list(entries.values())


def _payload_change(recorded: Any, payload: Any, expect: Any) -> str | None:
    """How a payload differs from the one that was recorded, in words, or None if it does not."""
    try:
        earlier = built(recorded, expect)
    except MigrationError:
        return "The class of the payload changed."
    if not diff(earlier, payload):
        return None
    # By the JSON view, so that nothing is told here that the payload itself does not show.
    return f"The payload changed: {diff(to_json(earlier), to_json(payload)) or 'in a part that is hidden'}"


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
