"""`run` and `resume`: driving one run, and stopping it in a way that can be resumed."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

import trio

import actorgraph as ag
from actorgraph._cli import answers, store_urls
from actorgraph._cli.errors import DONE, FAILED, PAUSED, PIPE_CLOSED, CommandError
from actorgraph._cli.outcome import Outcome, RunArguments, show_outcome
from actorgraph._cli.progress import Progress
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import paint

_CODES = {"done": DONE, "paused": PAUSED}


async def run(screen: Screen, arguments: RunArguments, app: ag.App, input: Any, metadata: Any, discard: bool) -> int:
    """Start a run, and return the exit code."""
    if arguments.store is None or arguments.thread is None:
        return await _Driver(screen, arguments, app, prompts=True).drive(app, input, metadata=metadata)
    async with store_urls.open_store(arguments.store, create=True) as store:
        thread = app.thread(arguments.thread, store)
        with suppress(ag.ThreadNotFound):
            _require_own(await thread.info(), app)
        # A run that is kept can wait for `resume`. Any other would be lost, so it asks now.
        driver = _Driver(screen, arguments, app, prompts=not arguments.is_stored)
        try:
            return await driver.drive(thread, input, metadata=metadata, discard=discard)
        except ag.ThreadUnfinished:
            problem = f"The thread {arguments.thread!r} is {(await thread.info()).status}, so it takes no new input."
            resume_hint = "\n".join(paint(line, False) for line in arguments.resume_hint())
            raise CommandError(f"{problem} Add --discard to void its unfinished work.\n{resume_hint}") from None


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
                show_outcome(self._screen, self._arguments, outcome, self._progress.tally)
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
                return Outcome(
                    status=result.status, state=result.state, value=result.value, interrupts=result.interrupts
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
