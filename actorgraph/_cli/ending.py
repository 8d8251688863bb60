"""How a run's end is told: its result or its failure, and the way to go on."""

from collections.abc import Sequence
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._cli import places
from actorgraph._cli.problems import user_traceback
from actorgraph._cli.render import BREAKPOINT, STATUS_STYLES, question_lines, value_lines
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line, lines_of
from actorgraph._values.json_view import to_json


@attrs.frozen(kw_only=True)
class Job:
    """What `run` or `resume` was asked to do. `store` and `thread` are both given, or neither."""

    target: str
    store: str | None
    thread: str | None
    max_steps: int | None
    as_json: bool
    quiet: bool
    full: bool

    @property
    def is_kept(self) -> bool:
        return self.store is not None and places.scheme_of(self.store) != "memory"

    def resume_command(self) -> str | None:
        if not self.is_kept or self.store is None or self.thread is None:
            return None
        options = ["--max-steps", str(self.max_steps)] if self.max_steps else []
        options += ["--json"] if self.as_json else []
        store = places.store_arguments(self.store)
        return places.command_line("resume", self.target, "--thread", self.thread, *store, *options)

    def way_on(self, questions: Sequence[ag.Question] = ()) -> list[Line]:
        if (command := self.resume_command()) is None:
            return [["This run was not stored. To be able to resume one, run it with --thread NAME."]]
        lines: list[Line] = [["Resume it with:"], ["  ", (command, "bold")]]
        if asked := [question for question in questions if question.name != BREAKPOINT]:
            unique = [question.name for question in asked].count(asked[0].name) == 1 and asked[0].name.isidentifier()
            flag = f"--answer {asked[0].name if unique else asked[0].id}=VALUE"
            lines.append([f"Add {flag}." if self.as_json else f"On a terminal it prompts; elsewhere add {flag}."])
        if self.store is not None and places.hides_password(self.store):
            lines.append([f"Put the store's password back in, or give the URL in {places.STORE_VARIABLE} instead."])
        return lines


@attrs.frozen(kw_only=True)
class Ending:
    """Where a run came to rest."""

    status: str
    state: Any
    value: Any = None
    interrupts: Sequence[ag.Question] = ()
    error: BaseException | None = None


def tell(screen: Screen, job: Job, ending: Ending, tally: str) -> None:
    unfinished = ending.status not in ("done", "cancelled")
    if job.as_json:
        screen.show_json(_as_json(job, ending, unfinished))
    elif lines := _outcome(ending, job.full or not screen.is_terminal):
        screen.show(lines if job.quiet else [[], *lines])
    if ending.error is not None:
        screen.note(_failure(ending.error))
    if unfinished or not (job.as_json or job.quiet) or job.is_kept:
        status = ending.status.capitalize(), f"bold {STATUS_STYLES.get(ending.status, '')}"
        thread = f" Thread: {job.thread}" if job.is_kept else ""
        screen.note([[], [status, (f" after {tally}.{thread}", "dim")]])
    if unfinished:
        screen.note(job.way_on(ending.interrupts))


def _outcome(ending: Ending, full: bool) -> list[Line]:
    if ending.status == "done":
        return value_lines(ending.state if ending.value is None else ending.value, full=full)
    return [line for question in ending.interrupts for line in question_lines(question)]


def _as_json(job: Job, ending: Ending, unfinished: bool) -> dict[str, Any]:
    error = ending.error
    return {
        "type": "result",
        "status": ending.status,
        "thread": job.thread,
        "state": to_json(ending.state),
        "value": to_json(ending.value),
        "interrupts": to_json(list(ending.interrupts)),
        "error": error and {"type": type(error).__name__, "message": str(error), "node": getattr(error, "node", None)},
        "resume": job.resume_command() if unfinished else None,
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
