"""Answers to questions, from `--answer` or typed at a prompt."""

import os
import re
import sys
import time
from collections.abc import Sequence
from typing import Any

import trio

import actorgraph as ag
from actorgraph._cli.errors import CommandError
from actorgraph._cli.inputs import read_value
from actorgraph._cli.render import BREAKPOINT, question_lines
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import lines_of

_TRUTH = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_FORMS = {None: "JSON or text", "bool": "y/n", "str": "text", "int": "a whole number", "float": "a number"}
# A terminal silently drops what is typed past this many bytes on a line.
_LINE_LIMIT = 1024 if sys.platform == "darwin" else 4096


def match_answers(given: Sequence[str], questions: Sequence[ag.Question]) -> dict[str, Any]:
    """From `ID=VALUE` or `NAME=VALUE` to values by id."""
    answers: dict[str, Any] = {}
    keys = {key for question in questions for key in (question.id, question.name)}
    for text in given:
        if "=" not in text:
            raise CommandError(f"--answer takes QUESTION=VALUE, not {text!r}. {_list_open(questions)}")
        # A name may hold an = too.
        key = max((key for key in keys if text.startswith(f"{key}=")), key=len, default=text.partition("=")[0])
        found = [q for q in questions if q.id == key] or [q for q in questions if q.name == key]
        if not found:
            raise CommandError(f"{key!r} is not the id or name of an open question. {_list_open(questions)}")
        if len(found) > 1:
            raise CommandError(f"{len(found)} open questions are called {key!r}, so answer by id. {_list_open(found)}")
        if found[0].id in answers:
            raise CommandError(f"The question {key!r} is given two answers. Keep one.")
        answers[found[0].id] = value_of(text[len(key) + 1 :], found[0])
    return answers


def _list_open(questions: Sequence[ag.Question]) -> str:
    listed = ", ".join(f"{question.id} ({question.name})" for question in questions[:10])
    return f"Open: {listed}{', ...' if len(questions) > 10 else ''}." if questions else "No question is open."


def value_of(text: str, question: ag.Question) -> Any:
    """JSON where the text is JSON, and otherwise the text. What the question expects settles the doubtful cases."""
    word, kinds = text.strip(), set((question.expects or "").split(" | "))
    if _takes_yes_or_no(question) and word.lower() in _TRUTH:
        return _TRUTH[word.lower()]
    wants_text = kinds - {"None"} == {"str"}
    if wants_text and not word.startswith('"') and not (word == "null" and "None" in kinds):
        return text
    return read_value(text, f"The answer to {question.name!r}")


def _takes_yes_or_no(question: ag.Question) -> bool:
    """Whether a bool is among what it expects, and nothing that the text "no" could be too."""
    kinds = set(_top_level(question.expects or "").split(" | "))
    return "bool" in kinds and kinds.isdisjoint({"str", "Any", "object", "Literal"})


def _top_level(annotation: str) -> str:
    """The annotation without what is in its square brackets."""
    while annotation != (annotation := re.sub(r"\[[^][]*]", "", annotation)):
        pass
    return annotation


def can_prompt() -> bool:
    return os.isatty(0) and os.isatty(2)


async def prompt(screen: Screen, run: ag.Run[Any], questions: Sequence[ag.Question], *, spaced: bool) -> bool:
    """Ask the first question that is still open, until an answer is accepted. False if none is given."""
    for question in filter(_is_open, questions):
        screen.note([[], *question_lines(question)] if spaced else question_lines(question))
        while _is_open(question):
            text = await _ask(screen, question)
            if text is None:
                screen.note([[]])
                return False
            try:
                await run.answer(question.id, _typed_value(text, question))
            except (ag.AnswerError, CommandError) as refusal:
                screen.note(lines_of(str(refusal), "red", "  "))
            else:
                screen.note([[]])
                return True
    return False


def _is_open(question: ag.Question) -> bool:
    return question.expires is None or question.expires > time.time()


def _typed_value(text: str, question: ag.Question) -> Any:
    if len(os.fsencode(text)) >= _LINE_LIMIT - 1:
        raise CommandError("The terminal may have cut a line this long. Give it with --answer.")
    if (question.name == BREAKPOINT) == bool(text.strip()):
        how = "Press Enter to go on" if question.name == BREAKPOINT else 'Type an answer ("" is empty text)'
        raise CommandError(f"{how}, or press Ctrl-D to leave the question open.")
    if question.expects == "bool" and text.strip().lower() not in _TRUTH:
        raise CommandError("Type y or n.")
    return None if question.name == BREAKPOINT else value_of(text, question)


async def _ask(screen: Screen, question: ag.Question) -> str | None:
    other = "y/n, or JSON" if _takes_yes_or_no(question) else "JSON"
    form = "Enter goes on" if question.name == BREAKPOINT else _FORMS.get(question.expects, other)
    screen.note([["  ", (question.name, "bold"), (f" [{form}]", "dim"), ": "]], end="")
    return await trio.to_thread.run_sync(_read_line, abandon_on_cancel=True)


async def confirm(screen: Screen, question: str) -> bool:
    screen.note([[(question, "bold"), (" [y/N]", "dim"), " "]], end="")
    text = await trio.to_thread.run_sync(_read_line, abandon_on_cancel=True)
    if text is None:
        screen.note([[]])
    return _TRUTH.get((text or "").strip().lower(), False)


def _read_line() -> str | None:
    # Not sys.stdin: a thread that is abandoned while it holds that buffer's lock aborts the interpreter at exit.
    line = b""
    while not line.endswith(b"\n"):
        try:
            piece = os.read(0, 1)
        except OSError:
            return None
        if not piece:
            return None
        line += piece
    return os.fsdecode(line).rstrip("\r\n")
