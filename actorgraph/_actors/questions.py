"""Questions and answers: whether a turn must ask, how an answer is judged, and which questions a resume closes."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._actors.alarms import Deadline, now
from actorgraph._core.entries import Address, Answered, Asked, Declared, Question, Waiting, built
from actorgraph._core.memos import Memo
from actorgraph._errors import AnswerError, BadType, BadValue, Expired, MigrationError, ValidationError
from actorgraph._types.compile import shape_of
from actorgraph._types.json_schema import JsonSchemaWriter
from actorgraph._types.structure import structure
from actorgraph._values.diff import diff
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json

BREAKPOINT = "interrupt_before"

# An answer can be checked against these by the type's stored name, with no code from the node.
_PLAIN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)}


class Pause(BaseException):
    """Ends a turn that waits for an answer, a time or a signal. It passes `except Exception`, retries and handlers."""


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
    """The ending of a turn that waits for an answer, a time or a signal. At `deadline` it starts over by itself."""

    entry: Asked | Waiting
    rules: Rules = Rules()
    deadline: Deadline | None = None


@attrs.frozen
class Interrupt:
    """The arguments of one call of `ctx.interrupt`."""

    name: str
    payload: Any
    rules: Rules
    expires: Any
    display: str | None
    wake: bool

    def __attrs_post_init__(self) -> None:
        check = self.rules.check
        if check is not None and (not callable(check) or inspect.iscoroutinefunction(check)):
            raise BadType(f"check takes a plain function of the answer, not {check!r}.")
        if self.wake and self.expires is None:
            raise BadValue("wake=True resumes the turn when its question expires, so give expires= too.")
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
            return None, "The node now expects another kind of answer."

    def ask(self, path: tuple[str, ...], address: Address, slot: str, **anew: str | None) -> Ask:
        """The question of the turn at `address`. `path` ends with its node. `anew` has `replaces` and `reason`."""
        expect, display = self.rules.expect, None if self.display is None else str.__str__(self.display)
        expects = None if expect is None else expect.__name__ if isinstance(expect, type) else str(expect)
        deadline = None if self.expires is None else Deadline.of(self.expires, "expires")
        if deadline is not None and self.wake:
            deadline.require_a_date("expires")
        expires = None if deadline is None else deadline.due
        is_plain = expect is None or _PLAIN_TYPES.get(expects or "") is expect
        shown = {"display": display, "schema": None if is_plain else _schema_of(expect), **anew}
        question = Question("", path[-1], self.name, self.payload, path[:-1], expects, expires, **shown)
        declared = None if is_plain else Declared(self.payload, expect)
        asked = Asked(question, address, slot, self.rules.check is not None or not is_plain, declared, bool(self.wake))
        return Ask(asked, self.rules, deadline if self.wake else None)


def _schema_of(expect: Any) -> Any:
    """None for a type that cannot be described, which can still be answered with an instance of it."""
    writer = JsonSchemaWriter()
    try:
        return freeze(to_json(writer.document(writer.shape(shape_of(expect)))))
    except Exception:
        return None


def checked_signal_name(name: object) -> str:
    if not isinstance(name, str):
        raise BadType(f"A signal's name must be a str, not {reprlib.repr(name)}.")
    if not (0 < len(name) <= 256 and name.isprintable()):
        raise BadValue(f"{reprlib.repr(name)} cannot name a signal. Give 1 to 256 printable characters.")
    return str.__str__(name)


def stored_rules(asked: Asked) -> Rules | None:
    """The rules of a question from an earlier run, or None if only its node's code has them."""
    return None if asked.checked else Rules(_PLAIN_TYPES.get(asked.question.expects or ""))


def rehearsed_rules(asked: Asked, ask: Ask | None) -> Rules:
    """The rules of a question from an earlier run, given what its turn asks now.

    If that is another question there is nothing to judge by. The answer will not be used: the real turn asks anew.
    """
    if ask is None or not isinstance(ask.entry, Asked) or ask.entry.slot != asked.slot:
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
