"""A call of `Host.start`, on its way to being a run: it waits for its thread and a slot, and is driven."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.events import describe
from actorgraph._actors.execution import Execution
from actorgraph._actors.runner import Resume
from actorgraph._actors.settings import Settings
from actorgraph._api.app import App
from actorgraph._codec.codec import Encoder
from actorgraph._errors import NodeError, RunEnded, ThreadBusy, ThreadNotFound, ThreadUnfinished
from actorgraph._host import admission
from actorgraph._host.hosted import HostedRun
from actorgraph._host.queues import POLL_SECONDS, Line
from actorgraph._journal.summary import dump_metadata
from actorgraph._threads.leases import writing
from actorgraph._threads.stored import ThreadInfo
from actorgraph._threads.thread import Thread
from actorgraph._values.diff import diff

_NOT_THE_RUNS = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)
_WITHDRAWN = "The run was withdrawn before it began, by a cancel or as the host closed. Its input was not stored."


@attrs.define(eq=False)
class Job:
    run: HostedRun[Any]
    app: App[Any]
    thread: Thread[Any] | None
    line: Line
    input: Any
    settings: Settings
    options: Mapping[str, Any]
    on_busy: admission.OnBusy
    slots: trio.CapacityLimiter
    _leaving: bool = False
    _saw_thread: bool = False

    @property
    def _resuming(self) -> bool:
        return isinstance(self.input, Resume)

    def leave(self) -> None:
        """The host is closing: end with the work in hand, and wait for no answer and no other process."""
        self._leaving = True
        self.line.notify()
        if self.run._begun is not None:
            self.run._begun.leave()

    async def serve(self) -> None:
        """Whatever goes wrong is left in the run, for those who wait for it."""
        run, line = self.run, self.line
        try:
            with run._admission:
                run._begun = await self._admit()
            if run._begun is not None:
                await self._drive(run._begun)
        except Exception as error:
            run._refusal = error
            if run._answered.is_set():
                log_failure("run dropped", self.app, run.thread_id, error)
        finally:
            if run.queued:
                failure = run._begun and run._begun.store_error
                run._refusal = run._refusal or failure or RunEnded(_WITHDRAWN)
            self._let_go()
            self._leave_queue()
            line.notify()
            run._accept()
            run._over.set()

    async def _drive(self, execution: Execution) -> None:
        self.line.feed.skip_to(execution.feed.state, execution.feed.seq)
        if self.run._cancelled:
            execution.cancel()
        if self._leaving:
            execution.leave()
        try:
            await execution.drive()
        except BaseException as error:
            if isinstance(error, Exception) or BaseExceptionGroup("", [error]).subgroup(_NOT_THE_RUNS):
                raise
            await self._fail(execution, error)
        self.line.options = admission.lasting(self.options) if execution.status == "paused" else {}

    async def _fail(self, execution: Execution, cause: BaseException) -> NoReturn:
        """A `sys.exit` must not end the host, nor leave a stopped thread that recovery would run again and again."""
        error = NodeError(f"The graph's own code raised {cause!r}, which ended the run. Catch it there, and resume.")
        execution.explain(error)
        if self.thread is not None:
            with suppress(ThreadBusy, ThreadNotFound):
                async with writing(self.thread._place) as pen:
                    writer, _ = await self.thread._open(pen, None)
                    if writer.summary.status in ("stopped", "running"):
                        writer.set_status("failed", describe(error))
                        await writer.save()
        raise error from cause

    async def _admit(self) -> Execution:
        """Wait for the thread and for a slot, as `on_busy` allows, and prepare the run."""
        replaces = self.on_busy == "cancel" and not self._resuming
        if replaces:
            self.options = {**self.options, "discard": True}
        if self.on_busy == "queue" and not self._resuming:
            if len(self.line.queue) >= admission.MOST_QUEUED:
                raise admission.queue_full()
            self.line.queue.append(self.run)
        while True:
            changed = self.line.changed
            try:
                return await self._begin()
            except ThreadBusy as busy:
                self._let_go()
                displaces = replaces and isinstance(busy, admission.ThreadBusyHere)
                if not (displaces or self.on_busy == "queue"):
                    raise
            if not self.run._answered.is_set():
                await self._try_input()
            await (self.line.clear() if displaces else self._wait_in_queue(changed))

    async def _wait_in_queue(self, changed: trio.Event) -> None:
        self.run._answered.set()
        if self._leaving and not self._is_behind_others():
            raise RunEnded("The host closed while this run was queued, and its input was not stored.")
        # Another process gives no signal when it is done with the thread.
        with trio.move_on_after(POLL_SECONDS if self._resuming or self._leads() else math.inf):
            await changed.wait()

    def _leads(self) -> bool:
        return not self.line.queue or self.line.queue[0] is self.run

    def _is_behind_others(self) -> bool:
        """A resume passes the queue, which may be waiting for just that."""
        return self.line.holder is not None or not (self._resuming or self._leads())

    async def _begin(self) -> Execution:
        # A queued run has been checked once, and need not ask the store while it is plainly not its turn.
        if not (self.run._answered.is_set() and self._is_behind_others()):
            await self._refuse_if_paused()
        if self._is_behind_others():
            raise admission.busy(self.run.thread_id, is_input=not self._resuming)
        self.line.holder = self.run
        await self.slots.acquire_on_behalf_of(self)
        if self._saw_thread:
            self.line.number_after_other_hosts()
        settings = attrs.evolve(self.settings, id=self.run.id, parent_feed=self.line.feed, on_start=self.run._accept)
        try:
            execution = await (self.thread or self.app)._prepare(self.input, settings, self.options)
        except ThreadUnfinished:
            await self._refuse_if_paused()  # it may have paused since we looked
            raise
        self._leave_queue()
        return execution

    async def _refuse_if_paused(self) -> None:
        info = None if self.thread is None else await own_info(self.app, self.thread)
        if info is None and self._saw_thread and self.on_busy == "queue":
            raise admission.deleted_while_queued(self.run.thread_id)
        self._saw_thread = info is not None
        if info is not None and info.status == "paused" and not (self._resuming or self.options.get("discard")):
            raise admission.paused(info.id)

    async def _try_input(self) -> None:
        """Refuse bad input now, before it waits in a queue or costs another run its life."""
        if self.thread is None or self._resuming:
            return
        schema, holder = self.app._program.schema, self.line.holder
        update = schema.structure(self.input)
        dump_metadata(self.settings.metadata)
        with suppress(ThreadNotFound):
            live = holder and holder._begun
            before = live.state if live else (await self.thread.load()).state
            encoder = Encoder(self.thread._blueprint.classes)
            for record in diff(before, schema.apply(before, update).state):
                if record.op != "remove":
                    encoder.encode(record.new, record.path)

    def _let_go(self) -> None:
        if self.line.holder is self.run:
            self.line.holder = None
            with suppress(RuntimeError):  # it may have been cancelled while it waited for the slot
                self.slots.release_on_behalf_of(self)

    def _leave_queue(self) -> None:
        if self.run in self.line.queue:
            self.line.queue.remove(self.run)


async def own_info(app: App[Any], thread: Thread[Any]) -> ThreadInfo | None:
    """The thread, if it exists. Raises `GraphError` if it is another graph's."""
    try:
        info = await thread.info()
    except ThreadNotFound:
        return None
    admission.require_owner(app.name, info)
    return info


def log_failure(what: str, app: App[Any], thread: str | None, error: Exception) -> None:
    if logs.is_configured():
        logs.logger({"graph": app.name, "thread_id": thread}).error(what, error=type(error).__name__)
