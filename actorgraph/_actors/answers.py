"""Checking answers before anything changes."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from actorgraph._actors.context import context_of
from actorgraph._actors.messages import Ask, Work
from actorgraph._actors.node import NodeActor
from actorgraph._actors.program import Subgraph
from actorgraph._actors.questions import PLAIN_TYPES, Pause, has_expired, judge, payload_change
from actorgraph._actors.scope import Scope
from actorgraph._actors.subgraph import child_scope
from actorgraph._actors.turn import timed_call
from actorgraph._core.commands import Command
from actorgraph._core.core import Core
from actorgraph._core.entries import Answered, Asked, Declared
from actorgraph._core.memos import Memos
from actorgraph._errors import AnswerError, ValidationError
from actorgraph._state.diff import diff
from actorgraph._state.freeze import freeze
from actorgraph._state.jsonable import to_json
from actorgraph._state.structure import structure


async def vet(root: Scope, answers: Mapping[str, Any]) -> list[Answered]:
    """The entries for these answers, or `AnswerError` if any one of them is unknown, used, late or invalid."""
    memos = root.core.ledger.memos
    questions = [(require_open(memos, id), value) for id, value in answers.items()]
    entries = []
    for asked, value in questions:
        ask = root.run.keeper.asks.get(asked.question.id) or await _rules(root, asked)
        value = judge(asked.question.name, value, ask.expect, ask.check)
        entries.append(Answered(asked.question.id, _storable(value, ask.expect or ask.names)))
    return entries


def record(core: Core, entry: Answered) -> None:
    try:
        core.note(entry)
    except ValidationError as error:
        raise AnswerError(f"The answer cannot be stored, so the question is still open. {error}") from None


def require_open(memos: Memos, id: str) -> Asked:
    asked = memos.open.get(id) if isinstance(id, str) else None
    if asked is None:
        listed = ", ".join(f"{known!r} ({a.question.name})" for known, a in list(memos.open.items())[:5])
        remedy = f"Answer by the id of an open one: {listed}." if listed else "No question is open."
        raise AnswerError(f"The question {id!r} is unknown, or has been answered already. {remedy}")
    if has_expired(asked.question):
        raise AnswerError(f"The question {asked.question.name!r} has expired. Resume without an answer to it.")
    return asked


async def _rules(root: Scope, asked: Asked) -> Ask:
    """How to judge an answer to a question from an earlier run.

    Code is not stored, so a `check` or a class can be had only from the node. Its turn runs up to the question,
    with no events and no new `once` effects. If it no longer asks that question there is nothing to judge by, and
    the answer will not be used: the real turn asks anew.
    """
    if not asked.checked:
        return Ask(asked, PLAIN_TYPES.get(asked.question.expects or ""), None)
    work = _stand_in(root, asked.address[0])
    for turn in asked.address[1:]:
        work = _stand_in(child_scope(work, work.scope.core.ledger.children[work.turn.id]), turn)
    try:
        await _rehearse(work, 0)
    except (Pause, Exception):
        pass
    except BaseExceptionGroup as group:
        if group.split((Pause, Exception))[1] is not None:
            raise
    finally:
        with suppress(Exception):
            await work.actor.stop()
    ask = work.ask
    if ask is None or ask.entry.slot != asked.slot:
        return Ask(asked, None, None)
    if payload_change(asked.payload, ask.entry.question.payload, ask.expect):
        # The answer will not be used, but it may be of the expected class, and must be stored.
        return Ask(asked, None, None, names=ask.expect)
    return ask


async def _rehearse(work: Work, index: int) -> Command:
    """Middleware takes part: the question may be its own, and then the node must not run before the answer."""
    scope = work.scope
    if index < len(scope.middleware):
        call = partial(_rehearse, work, index + 1)
        answer = await scope.middleware[index][0].around_turn(scope.state, context_of(work), call)
    elif isinstance(work.actor.node.body, Subgraph):
        raise Pause
    else:
        answer = await timed_call(work)
    return answer if isinstance(answer, Command) else Command(update=answer)


def _stand_in(scope: Scope, turn_id: int) -> Work:
    turn = scope.core.ledger.turns[turn_id]
    work = Work(scope, NodeActor(scope, scope.program.nodes[turn.node]), turn)
    work.probing, work.attempt = True, 1
    return work


def _storable(value: Any, expect: Any) -> Any:
    """Prefer a JSON form that gives the value back, since that still loads when the class of the answer has changed."""
    if expect is not None:
        with suppress(ValidationError):
            plain = freeze(to_json(value))
            rebuilt = structure(plain, expect, ())
            if rebuilt == value and not diff(rebuilt, value):
                return plain
        return Declared(value, expect)
    return value
