"""How a run's end is told: its result or its failure, and the way to go on."""

from collections.abc import Sequence
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._cli import store_urls
from actorgraph._cli.errors import user_traceback
from actorgraph._cli.render import BREAKPOINT, STATUS_STYLES, question_lines, value_lines
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line, lines_of
from actorgraph._values.json_view import to_json


@attrs.frozen(kw_only=True)
class RunArguments:
    """What `run` or `resume` was asked to do. `store` and `thread` are both given, or neither."""

    target: str
    store: str | None
    thread: str | None
    max_steps: int | None
    as_json: bool
    quiet: bool
    full: bool

    @property
    def is_stored(self) -> bool:
        return self.store is not None and store_urls.scheme_of(self.store) != "memory"

    def resume_command(self) -> str | None:
        if not self.is_stored or self.store is None or self.thread is None:
            return None
        options = ["--max-steps", str(self.max_steps)] if self.max_steps else []
        options += ["--json"] if self.as_json else []
        store = store_urls.store_arguments(self.store)
        return store_urls.command_line("resume", self.target, "--thread", self.thread, *store, *options)

    def resume_hint(self, questions: Sequence[ag.Question] = ()) -> list[Line]:
        if (command := self.resume_command()) is None:
            return [["This run was not stored. To be able to resume one, run it with --thread NAME."]]
        lines: list[Line] = [["Resume it with:"], ["  ", (command, "bold")]]
        if asked := [question for question in questions if question.name != BREAKPOINT]:
            unique = [question.name for question in asked].count(asked[0].name) == 1 and asked[0].name.isidentifier()
            flag = f"--answer {asked[0].name if unique else asked[0].id}=VALUE"
            lines.append([f"Add {flag}." if self.as_json else f"On a terminal it prompts; elsewhere add {flag}."])
        if self.store is not None and store_urls.hides_password(self.store):
            lines.append([f"Put the store's password back in, or give the URL in {store_urls.STORE_VARIABLE} instead."])
        return lines


@attrs.frozen(kw_only=True)
class Outcome:
    """Where a run came to rest."""

    status: str
    state: Any
    value: Any = None
    interrupts: Sequence[ag.Question] = ()
    error: BaseException | None = None


def show_outcome(screen: Screen, arguments: RunArguments, outcome: Outcome, tally: str) -> None:
    unfinished = outcome.status not in ("done", "cancelled")
    if arguments.as_json:
        screen.show_json(_as_json(arguments, outcome, unfinished))
    elif lines := _outcome_lines(outcome, arguments.full or not screen.is_terminal):
        screen.show(lines if arguments.quiet else [[], *lines])
    if outcome.error is not None:
        screen.note(_failure(outcome.error))
    if unfinished or not (arguments.as_json or arguments.quiet) or arguments.is_stored:
        status = outcome.status.capitalize(), f"bold {STATUS_STYLES.get(outcome.status, '')}"
        thread = f" Thread: {arguments.thread}" if arguments.is_stored else ""
        screen.note([[], [status, (f" after {tally}.{thread}", "dim")]])
    if unfinished:
        screen.note(arguments.resume_hint(outcome.interrupts))


def _outcome_lines(outcome: Outcome, full: bool) -> list[Line]:
    if outcome.status == "done":
        return value_lines(outcome.state if outcome.value is None else outcome.value, full=full)
    return [line for question in outcome.interrupts for line in question_lines(question)]


def _as_json(arguments: RunArguments, outcome: Outcome, unfinished: bool) -> dict[str, Any]:
    error = outcome.error
    return {
        "type": "result",
        "status": outcome.status,
        "thread": arguments.thread,
        "state": to_json(outcome.state),
        "value": to_json(outcome.value),
        "interrupts": to_json(list(outcome.interrupts)),
        "error": error and {"type": type(error).__name__, "message": str(error), "node": getattr(error, "node", None)},
        "resume": arguments.resume_command() if unfinished else None,
    }


def _failure(error: BaseException) -> list[Line]:
    others = error.others if isinstance(error, ag.RunError) else ()
    lines: list[Line] = [[]]
    if trace := user_traceback((error.__cause__ or error) if isinstance(error, ag.Error) else error):
        lines += [*lines_of(trace), []]
    if not isinstance(error, ag.Error):
        return [*lines, [(f"The graph's code ended the run with {error!r}.", "red")]]
    for failure in (error, *others[:5]):
        lines += lines_of(f"{type(failure).__name__}: {failure}", "red")
    if len(others) > 5:
        lines.append([f"And {len(others) - 5:,} more at the same moment."])
    if isinstance(error, ag.StepLimitError):
        lines.append(["Here, --max-steps sets max_steps."])
    return lines
