"""`run` and `resume`: driving one run, stopping it in a way that can be resumed, and showing how it ended."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

import attrs
import trio

import actorgraph as ag
from actorgraph._actors.handles import execution_of
from actorgraph._cli import answers, store_urls
from actorgraph._cli.errors import DONE, FAILED, PAUSED, PIPE_CLOSED, CommandError, user_traceback
from actorgraph._cli.progress import Progress
from actorgraph._cli.render import BREAKPOINT, STATUS_STYLES, local_time, question_lines, value_lines
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import Line, lines_of, paint
from actorgraph._values.json_view import to_json

_CODES = {"done": DONE, "paused": PAUSED}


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
    """How a run ended or paused."""

    status: str
    state: Any
    value: Any = None
    interrupts: Sequence[ag.Question] = ()
    error: BaseException | None = None
    due: float | None = None
    awaits: Sequence[str] = ()


def _show_outcome(screen: Screen, arguments: RunArguments, outcome: Outcome, tally: str) -> None:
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
    lines = [line for question in outcome.interrupts for line in question_lines(question)]
    lines += [[("? ", "yellow"), "waits for the signal ", (name, "bold yellow")] for name in outcome.awaits]
    if outcome.due is not None:
        lines.append([("? ", "yellow"), f"a timer is due at {local_time(outcome.due)}"])
    return lines


def _as_json(arguments: RunArguments, outcome: Outcome, unfinished: bool) -> dict[str, Any]:
    error = outcome.error
    return {
        "type": "result",
        "status": outcome.status,
        "thread": arguments.thread,
        "state": to_json(outcome.state),
        "value": to_json(outcome.value),
        "interrupts": to_json(list(outcome.interrupts)),
        "due": outcome.due,
        "awaits": list(outcome.awaits),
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


async def run(screen: Screen, arguments: RunArguments, app: ag.App, input: Any, metadata: Any, discard: bool) -> int:
    """Start a run, and return the exit code."""
    if arguments.store is None or arguments.thread is None:
        return await _Driver(screen, arguments, app, prompts=True).drive(app, input, metadata=metadata)
    async with store_urls.open_store(arguments.store, create=True) as store:
        thread = app.thread(arguments.thread, store)
        with suppress(ag.ThreadNotFound):
            _require_own(await thread.info(), app)
        # A stored run can be answered later, by `resume`. Any other would be lost, so it prompts now.
        driver = _Driver(screen, arguments, app, prompts=not arguments.is_stored)
        try:
            return await driver.drive(thread, input, metadata=metadata, discard=discard)
        except ag.ThreadUnfinished:
            problem = f"The thread {arguments.thread!r} is {(await thread.info()).status}, so it takes no new input."
            resume_hint = "\n".join(paint(line, False) for line in arguments.resume_hint())
            raise CommandError(f"{problem} Add --discard to drop its unfinished work.\n{resume_hint}") from None


async def resume(screen: Screen, arguments: RunArguments, app: ag.App, given: Sequence[str]) -> int:
    """Go on with a thread, and return the exit code."""
    assert arguments.store is not None and arguments.thread is not None
    async with store_urls.open_store(arguments.store, create=False) as store:
        thread = app.thread(arguments.thread, store)
        _require_own(await thread.info(), app)
        values = answers.match_answers(given, (await thread.load()).interrupts) if given else None
        return await _Driver(screen, arguments, app, prompts=not given).drive(thread, ag.Resume(values))


def _require_own(info: ag.ThreadInfo, app: ag.App) -> None:
    if info.graph != app.name:
        raise CommandError(
            f"The thread {info.id!r} belongs to the graph {info.graph!r}, not {app.name!r}. Name another thread or "
            f"target, or if the graph was renamed, compile it with name={info.graph!r}."
        )


class _Driver:
    def __init__(self, screen: Screen, arguments: RunArguments, app: ag.App, *, prompts: bool) -> None:
        self._screen, self._arguments = screen, arguments
        self._prompts = prompts and not arguments.as_json and answers.can_prompt()
        self._progress = Progress(screen, app, as_json=arguments.as_json, quiet=arguments.quiet, full=arguments.full)
        self._scope = trio.CancelScope()
        self._signal = 0
        self._tells_of_timer = arguments.thread is None and not (arguments.as_json or arguments.quiet)
        self._run: ag.Run[Any] | None = None
        self._events: ag.Subscription[ag.Event] | None = None

    async def drive(self, runner: ag.App | ag.Thread[Any], input: Any, **options: Any) -> int:
        if self._arguments.max_steps is not None:
            options["max_steps"] = self._arguments.max_steps
        self._screen.relay_prints()
        with self._stoppable():
            # The subscription outlives the run, so that a stopped one still shows all that it committed.
            async with AsyncExitStack() as subscription:
                try:
                    outcome = await self._follow(runner, input, options, subscription)
                    await self._show_the_rest()
                finally:
                    self._progress.hide_footer()
            if outcome is None:
                self._screen.note([["Stopped before the run began."]])
            else:
                _show_outcome(self._screen, self._arguments, outcome, self._progress.tally)
        if outcome is None or (outcome.status == "stopped" and outcome.error is None):
            return 128 + self._signal if self._signal else PIPE_CLOSED
        return _CODES.get(outcome.status, FAILED)

    async def _follow(self, runner: Any, input: Any, options: Any, subscription: AsyncExitStack) -> Outcome | None:
        try:
            with self._scope:
                async with runner.start(input, replay=0, **options) as run:
                    self._run = run
                    self._events = await subscription.enter_async_context(run.events(overflow="block"))
                    result = await self._run_with_prompts(run, self._events)
                awaits = sorted({wait.name for _, wait in execution_of(run).waits() if wait.for_signal})
                return Outcome(
                    status=result.status,
                    state=result.state,
                    value=result.value,
                    interrupts=result.interrupts,
                    due=result.due,
                    awaits=awaits,
                )
        except (ag.Error, SystemExit, KeyboardInterrupt, BaseExceptionGroup) as error:
            if self._run is not None:
                return Outcome(status="failed", state=self._run.state, error=error)
            if isinstance(error, ag.ValidationError):
                refusal = "No --input was given." if input is None else "The input is refused."
                raise CommandError(f"{refusal} {error.args[0]}") from None
            raise
        return None if self._run is None else Outcome(status="stopped", state=self._run.state)

    async def _run_with_prompts(self, run: ag.Run[Any], events: ag.Subscription[ag.Event]) -> ag.Result[Any]:
        while True:
            changes = self._progress.changes
            self._progress.show_footer()
            await self._show(events)
            result = await run.wait()
            self._progress.hide_footer()
            if not (result.status == "paused" and self._prompts):
                return result
            if not await answers.prompt(self._screen, run, result.interrupts, spaced=self._progress.changes > changes):
                return result

    async def _show(self, events: ag.Subscription[ag.Event]) -> None:
        async for event in events:
            self._progress.take(event)
            if self._tells_of_timer and self._run is not None and (due := execution_of(self._run).due) is not None:
                self._tells_of_timer = False
                self._screen.note([[f"A timer is due at {local_time(due)}. With no --thread, the run waits for it."]])
            await self._screen.wait_for_reader()

    async def _show_the_rest(self) -> None:
        if self._events is not None:
            with suppress(ag.Error):  # the run's own, which has been seen
                await self._show(self._events)

    @contextmanager
    def _stoppable(self) -> Iterator[None]:
        """A signal or a closed pipe cancels the run from outside, which leaves a thread stopped."""
        token = trio.lowlevel.current_trio_token()

        def stop() -> None:
            self._progress.stopping = True
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(self._scope.cancel)

        # A plain handler, unlike trio's receiver, also runs while a node hogs the event loop.
        def on_signal(number: int, _: object) -> None:
            if self._signal and number == signal.SIGINT:
                self._screen.note_now([["Quit without waiting for the running turns."], *self._arguments.resume_hint()])
                os._exit(128 + number)
            self._signal = number
            stop()

        numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is not signal.SIG_IGN]
        before = {number: signal.signal(number, on_signal) for number in numbers}
        self._screen.on_broken = stop
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
