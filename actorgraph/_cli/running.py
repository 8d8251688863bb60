"""`run` and `resume`: driving one run, and stopping it in a way that can be resumed."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

import trio

import actorgraph as ag
from actorgraph._cli import answers, places
from actorgraph._cli.ending import Ending, Job, tell
from actorgraph._cli.problems import DONE, FAILED, PAUSED, PIPE_CLOSED, Problem
from actorgraph._cli.progress import Progress
from actorgraph._cli.screen import Screen
from actorgraph._cli.text import paint

_CODES = {"done": DONE, "paused": PAUSED}


async def run(screen: Screen, job: Job, app: ag.App, input: Any, metadata: Any, discard: bool) -> int:
    """Start a run, and return the exit code."""
    if job.store is None or job.thread is None:
        return await _Driver(screen, job, app, prompts=True).drive(app, input, metadata=metadata)
    async with places.open_store(job.store, create=True) as store:
        thread = app.thread(job.thread, store)
        with suppress(ag.ThreadNotFound):
            _require_own(await thread.info(), app)
        # A run that is kept can wait for `resume`. Any other would be lost, so it asks now.
        driver = _Driver(screen, job, app, prompts=not job.is_kept)
        try:
            return await driver.drive(thread, input, metadata=metadata, discard=discard)
        except ag.ThreadUnfinished:
            problem = f"The thread {job.thread!r} is {(await thread.info()).status}, so it takes no new input."
            way_on = "\n".join(paint(line, False) for line in job.way_on())
            raise Problem(f"{problem} Add --discard to void its unfinished work.\n{way_on}") from None


async def resume(screen: Screen, job: Job, app: ag.App, given: Sequence[str]) -> int:
    """Go on with a thread, and return the exit code."""
    assert job.store is not None and job.thread is not None
    async with places.open_store(job.store, create=False) as store:
        thread = app.thread(job.thread, store)
        _require_own(await thread.info(), app)
        values = answers.match_answers(given, (await thread.load()).interrupts) if given else None
        return await _Driver(screen, job, app, prompts=not given).drive(thread, ag.Resume(values))


def _require_own(info: ag.ThreadInfo, app: ag.App) -> None:
    if info.graph != app.name:
        raise Problem(
            f"The thread {info.id!r} belongs to the graph {info.graph!r}, not {app.name!r}. Name another thread or "
            f"target, or if the graph was renamed, compile it with name={info.graph!r}."
        )


class _Driver:
    def __init__(self, screen: Screen, job: Job, app: ag.App, *, prompts: bool) -> None:
        self._screen, self._job = screen, job
        self._prompts = prompts and not job.as_json and answers.can_prompt()
        self._progress = Progress(screen, app, as_json=job.as_json, quiet=job.quiet, full=job.full)
        self._scope = trio.CancelScope()
        self._signal = 0
        self._run: ag.Run[Any] | None = None
        self._events: ag.Subscription[ag.Event] | None = None

    async def drive(self, runner: ag.App | ag.Thread[Any], input: Any, **options: Any) -> int:
        if self._job.max_steps is not None:
            options["max_steps"] = self._job.max_steps
        self._screen.relay_prints()
        with self._stoppable():
            # The subscription outlives the run, so that a stopped one still shows all that it committed.
            async with AsyncExitStack() as subscription:
                try:
                    ending = await self._follow(runner, input, options, subscription)
                    await self._show_the_rest()
                finally:
                    self._progress.rest()
            if ending is None:
                self._screen.note([["Stopped before the run began."]])
            else:
                tell(self._screen, self._job, ending, self._progress.tally)
        if ending is None or (ending.status == "stopped" and ending.error is None):
            return 128 + self._signal if self._signal else PIPE_CLOSED
        return _CODES.get(ending.status, FAILED)

    async def _follow(self, runner: Any, input: Any, options: Any, subscription: AsyncExitStack) -> Ending | None:
        try:
            with self._scope:
                async with runner.start(input, replay=0, **options) as run:
                    self._run = run
                    self._events = await subscription.enter_async_context(run.events(overflow="block"))
                    result = await self._converse(run, self._events)
                return Ending(
                    status=result.status, state=result.state, value=result.value, interrupts=result.interrupts
                )
        except (ag.Error, SystemExit, KeyboardInterrupt, BaseExceptionGroup) as error:
            if self._run is not None:
                return Ending(status="failed", state=self._run.state, error=error)
            if isinstance(error, ag.ValidationError):
                refusal = "No --input was given." if input is None else "The input is refused."
                raise Problem(f"{refusal} {error.args[0]}") from None
            raise
        return None if self._run is None else Ending(status="stopped", state=self._run.state)

    async def _converse(self, run: ag.Run[Any], events: ag.Subscription[ag.Event]) -> ag.Result[Any]:
        while True:
            changes = self._progress.changes
            self._progress.go_on()
            await self._show(events)
            result = await run.wait()
            self._progress.rest()
            if not (result.status == "paused" and self._prompts):
                return result
            if not await answers.prompt(self._screen, run, result.interrupts, spaced=self._progress.changes > changes):
                return result

    async def _show(self, events: ag.Subscription[ag.Event]) -> None:
        async for event in events:
            self._progress.take(event)
            await self._screen.room()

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
                self._screen.note_now([["Quit without waiting for the running turns."], *self._job.way_on()])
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
