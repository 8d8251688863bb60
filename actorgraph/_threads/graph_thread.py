"""Writing to a thread under a graph: preparing a run, and changing the thread between runs.

Each of these takes the thread's lease, loads its ledger into a `ThreadJournal`, and gives both to an `Execution`.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from typing import Any

import attrs

from actorgraph._actors.events import Change, describe
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import checked_answers
from actorgraph._actors.middleware import EditInfo, run_info, tell_of_edit
from actorgraph._actors.program import Program
from actorgraph._actors.runner import Resume, first_ledger, refusing_input
from actorgraph._actors.settings import Settings
from actorgraph._errors import BadValue, Lagged, RunError, ThreadUnfinished
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.converter import Lost
from actorgraph._journal.migrations import require_known, require_resumable
from actorgraph._journal.summary import Summary, ThreadStatus, metadata_of, new_summary
from actorgraph._threads.inbox import Inbox
from actorgraph._threads.journal import Every, ThreadJournal, checked_policy
from actorgraph._threads.lease import LeasedWriter, ThreadRef, take_lease, writing
from actorgraph._threads.reader import read_history, view_of
from actorgraph._threads.takeover import Takeover, Wake, count_takeovers, require_recoverable, takeover_failure


@attrs.frozen
class GraphThread:
    """A thread and its graph. `Thread` is its public face, and `save` the default for its runs."""

    ref: ThreadRef
    program: Program
    blueprint: Blueprint
    save: Every | None

    async def prepare(
        self,
        input: Any,
        settings: Settings,
        options: Mapping[str, Any],
        confirm: Callable[[ThreadJournal], Awaitable[None]] | None = None,
    ) -> Execution:
        """Take the lease and make the run. The caller must then drive it, which stores the input and releases it.

        `confirm` is awaited last, when only it can still refuse the run.
        """
        save = checked_policy(options.get("save", self.save))
        if isinstance(input, Resume) and options.get("discard"):
            raise BadValue("discard=True drops the work that Resume goes on with. Give new input, or omit discard.")
        settings, writer = attrs.evolve(settings, archive=self._archive), await take_lease(self.ref)
        try:
            if writer.summary is None and not isinstance(input, Resume):
                execution, journal = self._create(writer, input, settings, save)
            else:
                # Loading, and judging answers, may take longer than the lease.
                is_quick = not isinstance(input, Resume) and view_of(writer).is_cached(self.blueprint)
                async with nullcontext() if is_quick else writer.renewing():
                    execution, journal = await self._continue(writer, input, settings, save, options)
            if confirm is not None:
                await confirm(journal)
            return execution
        except BaseException:
            await writer.release()
            raise

    async def _continue(
        self, writer: LeasedWriter, input: Any, settings: Settings, save: Every | None, options: Mapping[str, Any]
    ) -> tuple[Execution, ThreadJournal]:
        summary = view_of(writer).summary
        if isinstance(input, Wake) and not await Inbox(self.ref).should_wake(summary):
            raise ThreadUnfinished(f"The thread {self.ref.id!r} has been woken already.")
        discard = self._check_status(summary, input, options)
        journal = await self.load(writer, save, discard=discard, resuming=isinstance(input, Resume))
        if options.get("metadata") is None:
            settings = attrs.evolve(settings, metadata=metadata_of(journal.summary, plain=False))
        else:
            journal.set_metadata(settings.metadata)
        if isinstance(input, Resume):
            return await self._resume(journal, input, settings), journal
        return self._take_input(journal, input, settings), journal

    def _create(
        self, writer: LeasedWriter, input: Any, settings: Settings, save: Every | None
    ) -> tuple[Execution, ThreadJournal]:
        ledger = first_ledger(self.program, input)
        summary = new_summary(self.program.plan.name, "running", settings.metadata)
        journal = ThreadJournal(writer, self.blueprint, ledger, summary, save)
        execution = Execution(self.program, ledger, settings, journal)
        execution.begin(None)
        with refusing_input():
            journal.start_from_snapshot(resets=False)
        journal.log_run(execution.id)
        return execution, journal

    def _check_status(self, summary: Summary, input: Any, options: Mapping[str, Any]) -> bool:
        """Raise if the thread's status rules out this input. Returns whether unfinished work must be voided for it."""
        if isinstance(input, Takeover):
            require_recoverable(self.ref.id, summary)
        if isinstance(input, Resume) or not _is_unfinished(summary):
            return False
        if not options.get("discard"):
            status = _resting_status(summary)
            hint = " To give a message to a node that calls ctx.receive, send a signal." if status == "paused" else ""
            raise ThreadUnfinished(
                f"The thread {self.ref.id!r} is {status}, so it takes no new input. Resume it, or "
                f"pass discard=True to drop its outstanding turns and questions.{hint}"
            )
        return True

    async def load(
        self, writer: LeasedWriter, save: Every | None = None, *, discard: bool = False, resuming: bool = False
    ) -> ThreadJournal:
        """Read the thread, and check that it fits the graph. What is stored changes only with the first save."""
        view, classes = view_of(writer), self.blueprint.classes.revision
        loaded = await view.load_latest(self.blueprint)
        ledger = loaded.ledger
        journal = ThreadJournal(writer, self.blueprint, ledger, view.summary, save, loaded.sizes, loaded.tally, classes)
        if view.summary.status == "running":
            journal.log_crash()
        if discard:
            Execution(self.program, ledger, Settings(), journal).discard()
        require_resumable(ledger, self.blueprint)
        if resuming:
            require_known(ledger.value)
        elif isinstance(ledger.value, Lost):
            ledger.result = None
        if loaded.stale:
            journal.start_from_snapshot(resets=True)
        return journal

    async def _resume(self, journal: ThreadJournal, resume: Resume, settings: Settings) -> Execution:
        execution, summary = Execution(self.program, journal.ledger, settings, journal), journal.summary
        # Release `interrupt_before` breakpoints only if the thread was paused; otherwise the caller never saw them.
        # Nobody asked for a takeover, so it releases none, even if another process has paused the thread meanwhile.
        release = resume.answers is None and summary.status == "paused" and not isinstance(resume, Takeover)
        await execution.take_up(checked_answers(resume.answers), release=release)
        if _is_unfinished(summary) or settings.keep_alive:
            takeovers = count_takeovers(summary, resume)
            journal.set_running(self.program.plan.name, takeovers)
            journal.log_run(execution.id)
            if (failure := takeover_failure(takeovers, journal.ledger)) is not None:
                execution.fail(failure)
        elif summary.status == "cancelled":
            execution.cancel()
        return execution

    def _take_input(self, journal: ThreadJournal, input: Any, settings: Settings) -> Execution:
        execution = Execution(self.program, journal.ledger, settings, journal)
        with refusing_input():
            update = self.program.schema.structure(input)
        execution.begin(update)
        journal.set_running(self.program.plan.name, takeovers=0)
        journal.log_run(execution.id)
        return execution

    async def update(self, update: Mapping[str, Any], node: str) -> Change:
        async with writing(self.ref) as writer:
            journal, middleware = await self.load(writer), self.program.middleware
            # The metadata may hold a class that this process lacks, so it is read only if somebody will see it.
            metadata = metadata_of(journal.summary, plain=False) if middleware else {}
            settings = Settings(metadata=metadata, max_pending=len(journal.ledger.turns))
            execution = Execution(self.program, journal.ledger, settings, journal)
            change = await execution.update_alone(update, node)
            journal.keep_in_cache()
            change = attrs.evolve(change, id=change.seq)
            tell_of_edit(middleware, run_info(execution.location, EditInfo), change, _resting_status(journal.summary))
        return change

    async def cancel(self) -> None:
        async with writing(self.ref) as writer:
            if _is_unfinished(view_of(writer).summary):
                journal = await self.load(writer, discard=True)
                journal.set_status("cancelled")
                await journal.save()
                journal.keep_in_cache()

    async def fail_if_stopped(self, error: RunError) -> None:
        """Store the failure of a run that could not store how it ended."""
        async with writing(self.ref) as writer:
            journal = await self.load(writer)
            if _resting_status(journal.summary) == "stopped":
                journal.set_status("failed", describe(error, journal.redact))
                await journal.save()

    async def _archive(self, since: int, until: int) -> list[Change]:
        """The stored changes that a subscriber's `since=` needs, and its run no longer keeps."""
        changes = await read_history(self.ref, self.blueprint, since, until - since)
        if not changes or (changes[0].seq, changes[-1].seq) != (since + 1, until):
            raise Lagged(f"The changes after {since} are pruned, or not saved yet. Subscribe without since=.")
        return changes


def _resting_status(summary: Summary) -> ThreadStatus:
    """The status as the holder of the lease sees it: a run that is still marked as running has lost its writer."""
    return "stopped" if summary.status == "running" else summary.status


def _is_unfinished(summary: Summary) -> bool:
    return summary.status not in ("done", "cancelled")
